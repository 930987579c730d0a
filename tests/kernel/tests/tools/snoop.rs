//! opensnoop, execsnoop and runqlat.

use std::fs;
use std::process::Command;

use anyhow::Result;
use guest::{Kernel, built};
use kernel_tests::in_repository;
use object::{Object, ObjectSection, SectionKind};
use snoop::{compile, execsnoop, opensnoop, runqlat};

use crate::{KERNELS, output_of, types_of};

#[test]
fn each_is_short_and_takes_no_more_slots_than_its_twin_in_c() -> Result<()> {
    let (folder, kernel) = (tempfile::tempdir()?, Kernel::V6_12);
    let btf = folder.path().join("vmlinux.btf");
    fs::write(&btf, kernel.guest().vmlinux_btf()?)?;
    let header = output_of(
        Command::new("/usr/sbin/bpftool")
            .args(["btf", "dump", "file"])
            .arg(&btf)
            .args(["format", "c"]),
    );
    fs::write(folder.path().join("vmlinux.h"), header)?;
    let slots = |elf: &[u8]| -> u64 {
        let file = object::File::parse(elf).unwrap();
        file.sections()
            .filter(|it| it.kind() == SectionKind::Text)
            .map(|it| it.size() / 8)
            .sum()
    };
    let tools: [(&str, fn(&mut _) -> _); 3] = [
        ("opensnoop", opensnoop::tool),
        ("execsnoop", execsnoop::tool),
        ("runqlat", runqlat::tool),
    ];
    let mut figures = Vec::new();
    for (name, tool) in tools {
        let twin = output_of(
            Command::new("clang-22")
                .args([
                    "--target=bpfel",
                    "-mcpu=v3",
                    "-O2",
                    "-g",
                    "-w",
                    "-D__TARGET_ARCH_x86",
                    "-c",
                    "-o",
                    "-",
                    "-I",
                ])
                .arg(folder.path())
                .arg(in_repository(&format!("tests/kernel/tests/tools/{name}.c"))),
        );
        kernel.guest().load(&twin)?;
        let compiled = compile(tool, types_of(kernel))?;
        assert_eq!(compiled.warnings(), [], "{name}");
        let lines = fs::read_to_string(in_repository(&format!("examples/snoop/src/{name}.rs")))?
            .lines()
            .count();
        let (ours, theirs) = (slots(&compiled.emit()?), slots(&twin));
        println!("{name}: {lines} lines, {ours} slots against clang's {theirs}");
        compiled
            .functions()
            .iter()
            .filter(|_| ours > theirs)
            .for_each(|it| println!("{}", compiled.listing(it)));
        figures.push((lines, ours, theirs));
    }
    assert!(
        figures
            .iter()
            .all(|&(lines, ours, theirs)| lines <= 60 && ours <= theirs)
    );
    Ok(())
}

#[test]
fn each_reports_in_a_guest() -> Result<()> {
    for guest in KERNELS.map(Kernel::guest) {
        guest.install(built("snoop")?)?;
        guest.install("cat")?;
        let tools = ["opensnoop", "execsnoop", "runqlat"]
            .map(|tool| guest.spawn(&["snoop", tool]).unwrap());
        tools
            .iter()
            .try_for_each(|tool| tool.wait_for_output("tracing").map(drop))?;
        let cat = guest.spawn(&["/bin/cat", "/no/such/file", "b c"])?;
        let pid = cat.pid();
        cat.wait()?;
        tools[0].wait_for_output(&format!(
            r#"{{pid: {pid}, result: -2, flags: 0, comm: "cat", path: "/no/such/file"}}"#
        ))?;
        tools[1].wait_for_output(&format!(
            r#"pid {pid} parent 1 "/bin/cat" "/bin/cat" "/no/such/file" "b c""#
        ))?;
        tools[2].wait_for_output(" us: ")?;
    }
    Ok(())
}

#[test]
fn opensnoop_joins_a_call_with_its_result() -> Result<()> {
    let compiled = compile(opensnoop::tool, types_of(Kernel::V6_12))?;
    let mut instance = compiled.interpreter()?;
    let world = instance.machine().environment_mut();
    (world.pid_tgid, world.comm) = (7 << 32 | 8, "cat".into());
    let path = instance.user_text("/etc/passwd");
    instance.run_probe("enter_openat", &[3, path, 0o100])?;
    instance.run_return_probe("exit_openat", &[], -13i64 as u64)?;
    instance.run_return_probe("exit_openat", &[], 0)?;
    let records = instance.map("events")?.take_records();
    let events = Vec::from_iter(
        records
            .iter()
            .map(|it| compiled.decode("event", it).unwrap().to_string()),
    );
    assert_eq!(
        events,
        [r#"{pid: 7, result: -13, flags: 64, comm: "cat", path: "/etc/passwd"}"#]
    );
    Ok(())
}

#[test]
fn execsnoop_reads_the_parent_where_another_kernel_has_it() -> Result<()> {
    let (compiled, kernel) = (
        compile(execsnoop::tool, types_of(Kernel::V6_12))?,
        types_of(Kernel::V6_1),
    );
    let mut instance = compiled.interpreter_for(&kernel)?;
    let task = instance.kernel_struct("task_struct", &[("real_parent->tgid", 41.into())])?;
    instance.machine().environment_mut().task = task;
    let [path, first, second] = ["/bin/ls", "ls", "-l"].map(|text| instance.user_text(text));
    for (list, count) in [
        (vec![first, second, 0], 2),
        ([first, second].repeat(15), 20),
    ] {
        let list = instance.user_words(&list);
        instance.run_probe("enter_execve", &[path, list])?;
        let event = compiled.decode("event", &instance.map("events")?.take_records()[0])?;
        let expected = format!(
            r#"{{pid: 0, parent: 41, count: {count}, path: "/bin/ls", arguments: ["ls", "-l", "#
        );
        assert!(event.to_string().starts_with(&expected), "{event}");
    }
    Ok(())
}

#[test]
fn runqlat_counts_waits_whatever_the_state_is_called() -> Result<()> {
    let compiled = compile(runqlat::tool, types_of(Kernel::V6_12))?;
    Kernel::V5_10.guest().load(&compiled.emit()?)?;
    for (kernel, state) in [(Kernel::V5_10, "state"), (Kernel::V6_1, "__state")] {
        let kernel = types_of(kernel);
        let mut instance = compiled.interpreter_for(&kernel)?;
        let mut task = |pid: u32, is_asleep: u8| {
            instance.kernel_struct(
                "task_struct",
                &[("pid", pid.into()), (state, is_asleep.into())],
            )
        };
        let (running, sleeping) = (task(1, 0)?, task(2, 1)?);
        instance.run_probe("sched_wakeup", &[sleeping])?;
        for (micros, from, to) in [
            (5, running, sleeping),
            (1 << 40, sleeping, running),
            (1 << 41, sleeping, sleeping),
        ] {
            instance.machine().environment_mut().time_ns = 1000 * micros;
            instance.run_probe("sched_switch", &[0, from, to])?;
        }
        let counts = Vec::from_iter(instance.data("slots")?.iter().copied().step_by(8));
        assert_eq!((counts[2], counts[25], counts.iter().sum()), (1, 1, 2));
    }
    Ok(())
}
