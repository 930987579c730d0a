//! Arguments, results and the kernel's fields, for each kind of probe.

use std::process::Command;

use anyhow::Result;
use cranelift_bpf::build::{Body, Shape};
use cranelift_bpf::prelude::*;
use guest::{Guest, Kernel};
use kernel_tests::in_repository;

use crate::{KERNELS, output_of, types_of};

const WORDS: usize = 8;

/// A program that saves what `values` gives in the map `seen`, if the task is called `comm`.
fn recorder(
    libbpf: u32,
    section: &str,
    comm: &str,
    values: impl FnOnce(&mut Body) -> Vec<Value>,
) -> Result<Vec<u8>> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    module.set_kernel_types(types_of(Kernel::V6_12));
    module.set_libbpf_version(1, libbpf);
    let words = module.array(Shape::S64, WORDS as u32);
    let seen = module.map("seen", MapType::Array, Shape::U32, words, 1)?;
    module.program("probe", section, |b| {
        let name = b.temporary(Shape::Text(16));
        b.copy_comm(name);
        let is_wanted = b.starts_with(name, comm);
        b.exit_unless(is_wanted, 0);
        let (values, words) = (values(b), b.lookup(seen, 0));
        b.exit_unless(words, 0);
        for (index, value) in values.into_iter().enumerate() {
            b.set(words, &format!("[{index}]"), value);
        }
    })?;
    Ok(module.finish()?.emit()?)
}

fn seen(guest: &Guest, elf: &[u8], command: &[&str]) -> Result<Vec<i64>> {
    let object = guest.load(elf)?;
    object.attach("probe")?;
    guest.run(command)?;
    let bytes = object.map("seen")?.get(&[0; 4])?.unwrap();
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&it| i64::from_le_bytes(it))
        .collect())
}

fn arguments(count: usize) -> impl FnOnce(&mut Body) -> Vec<Value> {
    move |b| (0..count).map(|index| b.argument(index)).collect()
}

fn executable(source: &str, libraries: &[&str]) -> Result<Vec<u8>> {
    let binary = tempfile::NamedTempFile::new()?.into_temp_path();
    output_of(
        Command::new("gcc")
            .args(["-O2", "-static", "-o"])
            .arg(&binary)
            .arg(in_repository("tests/kernel/tests/tools").join(source))
            .args(libraries),
    );
    Ok(std::fs::read(binary)?)
}

#[test]
fn a_process_is_probed_by_usdt_and_past_its_registers() -> Result<()> {
    let probes = executable("probes.c", &[])?;
    let (usdt, fired) = (
        "usdt//bin/probes:test:fired",
        [-5, 0x34, -2, 1 << 40, 0, 0, 0, 0],
    );
    for guest in [Kernel::V5_10, Kernel::V6_1, Kernel::V6_12].map(Kernel::guest) {
        guest.write_file("/bin/probes", &probes)?;
        let seen = |section, values: Box<dyn FnOnce(&mut Body) -> _>| {
            seen(guest, &recorder(7, section, "probes", values)?, &["probes"])
        };
        assert_eq!(
            seen(usdt, Box::new(arguments(5)))?,
            fired,
            "{}",
            guest.kernel()
        );
        assert_eq!(
            seen("uprobe//bin/probes:eight", Box::new(arguments(8)))?,
            [1, 2, 3, 4, 5, 6, 7, 8]
        );
        assert_eq!(
            seen(
                "uretprobe//bin/probes:eight",
                Box::new(|b| vec![b.result()])
            )?[0],
            36
        );
    }

    // Debian's libbpf is 1.1, whose table has the older layout.
    let guest = Kernel::V6_12.guest();
    let attach = executable("attach.c", &["-lbpf", "-lelf", "-lz"])?;
    guest.write_file("/bin/attach", &attach)?;
    guest.write_file("/tmp/usdt.o", &recorder(1, usdt, "probes", arguments(5))?)?;
    let output = guest.run(&["attach", "/tmp/usdt.o", "/bin/probes"])?;
    assert_eq!(output.success()?, "v1.1 -5 52 -2 1099511627776 0 0 0 0");
    Ok(())
}

#[test]
fn the_kernel_is_probed_by_each_kind_of_program() -> Result<()> {
    type Values = fn(&mut Body) -> Vec<Value>;
    let first: Values = |b| vec![b.argument(0)];
    let result: Values = |b| vec![b.result()];
    let code: Values = |b| {
        let task = b.argument(0);
        vec![b.read(task, "task_struct", "exit_code")]
    };
    let fields: Values = |b| {
        let task = b.task();
        let paths = [
            "real_parent->tgid",
            "in_execve",
            "real_parent->in_execve",
            "absent|exit_signal",
            "real_parent->real_parent->mm->map_count",
        ];
        let mut values = Vec::from(paths.map(|path| b.read(task, "task_struct", path)));
        values.push(b.has_field("task_struct", "state|__state"));
        values
    };
    let priority: Values = |b| {
        let context = b.context();
        vec![b.read(context, "trace_event_raw_sched_process_template", "prio")]
    };
    // `false` exits with 1, and its dynamic linker looks for a file that does not exist.
    let cases: [(&str, Values, &[i64]); 12] = [
        ("kprobe/do_exit", first, &[256]),
        ("fentry/do_exit", first, &[256]),
        ("ksyscall/exit_group", first, &[1]),
        ("tracepoint/syscalls/sys_enter_exit_group", first, &[1]),
        ("tracepoint/syscalls/sys_exit_access", result, &[-2]),
        ("kretsyscall/access", result, &[-2]),
        ("fexit/__x64_sys_access", result, &[-2]),
        ("tracepoint/sched/sched_process_exit", priority, &[120]),
        ("tp_btf/sched_process_exit", code, &[256]),
        ("raw_tp/sched_process_exit", code, &[256]),
        (
            "lsm/bprm_committed_creds",
            |b| {
                let program = b.argument(0);
                vec![b.read(program, "linux_binprm", "argc")]
            },
            &[2],
        ),
        ("tp_btf/sched_process_exec", fields, &[1, 1, 0, 17, 0, 1]),
    ];
    for guest in KERNELS.map(Kernel::guest) {
        guest.install("false")?;
        for (section, values, expected) in cases {
            let found = seen(
                guest,
                &recorder(7, section, "false", values)?,
                &["false", "one"],
            )?;
            assert_eq!(
                &found[..expected.len()],
                expected,
                "{section} on {}",
                guest.kernel()
            );
        }
    }
    Ok(())
}
