//! Reports each file that is removed, with the process that does it and its parent.

use cranelift_bpf::btf::Btf;
use cranelift_bpf::build::Shape::{Text, U32};
use cranelift_bpf::prelude::*;

fn compile(kernel: Btf) -> cranelift_bpf::Result<CompiledModule> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    module.set_kernel_types(kernel);
    let fields = [("pid", U32), ("parent", U32), ("path", Text(128))];
    let event = module.record("event", &fields)?;
    let events = module.ring_buffer("events", 1 << 16)?;

    let section = "tracepoint/syscalls/sys_enter_unlinkat";
    module.program("on_unlink", section, |b| {
        b.emit(events, event, |b, event| {
            let (pid, task) = (b.pid(), b.task());
            let parent = b.read(task, "task_struct", "real_parent->tgid");
            b.set(event, "pid", pid);
            b.set(event, "parent", parent);
            let (buffer, path) = (b.field(event, "path"), b.argument(1));
            b.copy_user_text(buffer, path);
        });
    })?;
    module.finish()
}

fn main() -> anyhow::Result<()> {
    let compiled = compile(Btf::parse(&std::fs::read("/sys/kernel/btf/vmlinux")?)?)?;
    let mut object = aya::Ebpf::load(&compiled.emit()?)?;
    let program = object.program_mut("on_unlink").unwrap();
    let program: &mut aya::programs::TracePoint = program.try_into()?;
    program.load()?;
    program.attach("syscalls", "sys_enter_unlinkat")?;
    println!("tracing");

    let mut events = aya::maps::RingBuf::try_from(object.map_mut("events").unwrap())?;
    loop {
        while let Some(bytes) = events.next() {
            println!("{}", compiled.decode("event", &bytes)?);
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

#[test]
fn a_removal_is_reported() -> anyhow::Result<()> {
    let mut kernel = Btf::new();
    let int = kernel.signed(4);
    let parent = kernel.structure("task_struct___parent", &[("tgid", int)])?;
    let pointer = kernel.pointer(parent);
    kernel.structure("task_struct", &[("tgid", int), ("real_parent", pointer)])?;

    let compiled = compile(kernel.clone())?;
    let mut instance = compiled.interpreter_for(&kernel)?;
    let task = instance.kernel_struct("task_struct", &[("real_parent->tgid", 1.into())])?;
    let world = instance.machine().environment_mut();
    (world.task, world.pid_tgid) = (task, 42 << 32);

    let path = instance.user_text("/tmp/a");
    instance.run_probe("on_unlink", &[0, path])?;
    let event = compiled.decode("event", &instance.map("events")?.take_records()[0])?;
    assert_eq!(event.to_string(), r#"{pid: 42, parent: 1, path: "/tmp/a"}"#);
    Ok(())
}
