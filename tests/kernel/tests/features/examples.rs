//! The two example tools, run in guests.

use std::sync::Mutex;

use anyhow::Result;
use cranelift_bpf::{Feature, KernelVersion};
use guest::{Guest, Kernel, built};

const RULES: &str = include_str!("../../../../examples/firewall/example.rules");

/// An interface has one XDP program at a time.
static LOOPBACK: Mutex<()> = Mutex::new(());

#[test]
fn the_firewall_filters_the_loopback_interface() -> Result<()> {
    let before_6_12 = [
        Feature::LessThanJumps,
        Feature::Jump32,
        Feature::FetchAtomics,
    ];
    for (kernel, features) in [
        // Debian's 6.1 has the long jump by a backport.
        (
            Kernel::V6_1,
            [&before_6_12[..], &[Feature::LongJump]].concat(),
        ),
        (
            Kernel::V6_12,
            Feature::ALL
                .iter()
                .copied()
                .filter(|it| it.first_kernel() <= KernelVersion::new(6, 12))
                .collect(),
        ),
    ] {
        let (guest, _turn) = (kernel.guest(), LOOPBACK.lock());
        guest.install(built("firewall")?)?;
        guest.write_file("/tmp/rules", RULES.as_bytes())?;
        let packets = [
            ("127.0.0.2:1000", "127.0.0.1:53", true),
            ("127.0.0.3:1000", "127.0.0.1:53", false),
            ("127.0.0.4:1000", "127.0.0.1:53", false),
            ("127.66.1.2:1000", "127.0.0.1:80", false),
            ("[::1]:1000", "[::1]:6010", false),
            ("127.67.1.2:1000", "127.0.0.1:80", true),
        ];
        let arrives = |from: &str, to: &str| guest.send_udp(from.parse()?, to.parse()?, b"hello");

        let firewall = guest.spawn(&["firewall", "/tmp/rules", "attach", "lo"])?;
        firewall.wait_for_output("filtering lo")?;
        for (from, to, passes) in packets {
            assert_eq!(arrives(from, to)?, passes, "Linux {kernel}: {from} to {to}");
        }
        for counter in ["resolver: 1", "dns: 2", "blocked: 1", "x11: 1", "other: "] {
            firewall.wait_for_output(counter)?;
        }
        firewall.interrupt()?;
        let probed = format!("the kernel has {features:?}\n");
        assert_eq!(firewall.wait()?.stderr, probed);
        for (from, to, _) in packets {
            assert!(
                arrives(from, to)?,
                "Linux {kernel}: {from} to {to}, with no firewall"
            );
        }
    }
    Ok(())
}

#[test]
fn the_firewall_takes_ten_thousand_rules() -> Result<()> {
    let rule = |number: u32| {
        let (network, port) = (
            format!("127.{}.{}.0/24", 1 + number / 250, number % 250),
            1000 + number,
        );
        match number % 4 {
            0 => format!("drop tcp to {network} port {port}\n"),
            1 => format!("pass from {network} count passed\n"),
            _ => format!("drop udp from {network} port {port}-{}\n", port + 9),
        }
    };
    let rules: String = (0..10_000).map(rule).collect();
    for guest in [Kernel::V6_1, Kernel::V6_12].map(Kernel::guest) {
        let _turn = LOOPBACK.lock();
        guest.install(built("firewall")?)?;
        guest.write_file("/tmp/many.rules", rules.as_bytes())?;
        let firewall = guest.spawn(&["firewall", "/tmp/many.rules", "attach", "lo"])?;
        firewall.wait_for_output("filtering lo")?;
        for (port, passes) in [
            (10_998, true),
            (10_999, false),
            (11_008, false),
            (11_009, true),
        ] {
            let (from, to) = (
                "127.40.249.1:1000".parse()?,
                format!("127.0.0.1:{port}").parse()?,
            );
            assert_eq!(guest.send_udp(from, to, b"hello")?, passes, "{port}");
        }
        firewall.interrupt()?;
        firewall.wait()?;
    }
    Ok(())
}

#[test]
fn one_tracer_object_reports_a_process_on_two_kernels() -> Result<()> {
    const PROBE: &str = "tracepoint:sched_process_exec if comm == true and uid == 0 \
                         print pid comm task->tgid task->real_parent->tgid";
    let guests: [&Guest; 2] = [Kernel::V6_1.guest(), Kernel::V6_12.guest()];
    guests.into_iter().try_for_each(install_tracer)?;
    guests[0]
        .run(&["tracer", PROBE, "--save", "/tmp/probe.o"])?
        .success()?;
    guests[1].write_file("/tmp/probe.o", &guests[0].read_file("/tmp/probe.o")?)?;

    for guest in guests {
        let tracer = guest.spawn(&["tracer", PROBE, "--load", "/tmp/probe.o", "--count", "1"])?;
        tracer.wait_for_output("tracing")?;
        guest.run(&["false"])?;
        let process = guest.spawn(&["true"])?;
        let pid = process.pid();
        process.wait()?.success()?;
        let output = tracer.wait()?.success()?;
        let expected = format!("pid={pid} comm=true task->tgid={pid} task->real_parent->tgid=1");
        assert_eq!(
            output.lines().nth(1),
            Some(&*expected),
            "Linux {}",
            guest.kernel()
        );
    }
    Ok(())
}

#[test]
fn the_tracer_reads_arguments_and_results() -> Result<()> {
    let guest = Kernel::V6_12.guest();
    install_tracer(guest)?;
    for (probe, expected) in [
        // The exit status is in the second byte.
        ("kprobe:do_exit if comm == false print arg0", "arg0=256"),
        (
            "kretprobe:__x64_sys_access if comm == false and result < 0 print result",
            "result=-2",
        ),
    ] {
        let tracer = guest.spawn(&["tracer", probe, "--count", "1"])?;
        tracer.wait_for_output("tracing")?;
        // Its dynamic linker looks for a list of libraries to preload, which does not exist.
        guest.run(&["false"])?;
        assert_eq!(tracer.wait()?.success()?.lines().nth(1), Some(expected));
    }
    Ok(())
}

fn install_tracer(guest: &Guest) -> Result<()> {
    guest.install(built("tracer")?)?;
    guest.install("true")?;
    guest.install("false")
}
