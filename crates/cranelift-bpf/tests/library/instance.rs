//! A module in the interpreter.

use cranelift_bpf::btf::{Btf, TypeId};
use cranelift_bpf::prelude::*;

use crate::support::*;

fn task(types: &mut Btf, fields: [&str; 2]) -> TypeId {
    let word = types.unsigned(4);
    types
        .structure("task", &fields.map(|name| (name, word)))
        .unwrap()
}

#[test]
fn a_field_is_where_the_kernel_has_it_or_faults_when_reached() {
    let mut module = new_module();
    let root = task(module.types_mut(), ["pid", "flags"]);
    let pid = module.declare_field_offset(root, "pid").unwrap();
    program(&mut module, "main", "syscall", |_, b, task| {
        let (read, skip) = (b.create_block(), b.create_block());
        b.ins().brif(task, read, &[], skip, &[]);
        b.switch_to_block(skip);
        b.ins().return_(&[task]);
        b.switch_to_block(read);
        let offset = b.address_of(pid);
        let address = b.ins().iadd(task, offset);
        b.ins().uload32(MemFlagsData::new(), address, 0)
    });
    let compiled = module.finish().unwrap();
    assert!(compiled.has_core_relocations());
    assert!(!new_module().finish().unwrap().has_core_relocations());

    let run = |mut instance: cranelift_bpf::Instance| {
        assert_eq!(instance.run("main", &[0]).unwrap(), 0);
        let task = instance
            .machine()
            .memory_mut()
            .allocate_kernel(vec![1, 0, 0, 0, 2, 0, 0, 0]);
        instance.run("main", &[task])
    };
    let (mut moved, mut lacking) = (Btf::new(), Btf::new());
    task(&mut moved, ["flags", "pid"]);
    task(&mut lacking, ["flags", "state"]);
    assert_eq!(run(compiled.interpreter().unwrap()).unwrap(), 1);
    assert_eq!(run(compiled.interpreter_for(&moved).unwrap()).unwrap(), 2);
    assert_refused(
        run(compiled.interpreter_for(&lacking).unwrap()),
        &["no `task.pid`"],
    );
}

#[test]
fn a_run_reports_its_lines() {
    let mut module = new_module();
    program(&mut module, "main", "syscall", |module, b, count| {
        let (again, done) = (b.create_block(), b.create_block());
        let left = b.append_block_param(again, I64);
        b.set_srcloc(module.source_location("loop.txt", 1, 0, ""));
        b.ins().brif(count, again, &[count.into()], done, &[]);
        b.switch_to_block(again);
        b.set_srcloc(module.source_location("loop.txt", 2, 0, ""));
        b.call_helper(Helper::GetPrandomU32, &[]);
        b.set_srcloc(module.source_location("loop.txt", 3, 0, ""));
        let left = b.ins().iadd_imm_s(left, -1);
        b.ins().brif(left, again, &[left.into()], done, &[]);
        b.switch_to_block(done);
        b.set_srcloc(module.source_location("loop.txt", 4, 0, ""));
        b.call_helper(Helper::KtimeGetNs, &[])
    });
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    let mut run = |count, records_path| {
        instance.machine().settings_mut().records_path = records_path;
        instance.run("main", &[count]).unwrap();
        assert_eq!(instance.last_line().unwrap().line, 4);
        assert!(instance.executed() > 3 * count);
        let lines: Vec<_> = instance.path().iter().map(|line| line.line).collect();
        (lines, instance.machine().is_path_cut())
    };
    assert_eq!(run(2, false), (vec![], false));
    assert_eq!(run(0, true), (vec![1, 4], false));
    assert_eq!(run(2, true), (vec![1, 2, 3, 2, 3, 4], false));
    let (lines, is_cut) = run(600_000, true);
    assert!(is_cut && lines.len() == 1 << 20);
}

#[test]
fn a_missing_helper_is_named() {
    let mut module = new_module();
    program(&mut module, "main", "syscall", |_, b, _| {
        b.call_helper(Helper::Jiffies64, &[])
    });
    let compiled = module.finish().unwrap();
    assert_refused(
        compiled.interpreter().unwrap().run("main", &[0]),
        &["`bpf_jiffies64`"],
    );
}
