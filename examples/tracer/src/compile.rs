//! Turns a probe into a program that writes an event to a ring buffer.

use cranelift_bpf::Result;
use cranelift_bpf::btf::Btf;
use cranelift_bpf::build::{Body, Shape};
use cranelift_bpf::prelude::*;

use crate::probe::{COMM_BYTES, Condition, Field, Number, Probe};

const COMM: Shape = Shape::Text(COMM_BYTES as u32);

/// `kernel` gives the types of the task's fields. The loader finds their offsets, so the object
/// also works on other kernels.
pub fn compile(probe: &Probe, kernel: Btf) -> Result<Vec<u8>> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    module.set_kernel_types(kernel);
    let events = module.ring_buffer("events", 1 << 18)?;
    let bytes: usize = probe.outputs.iter().map(|(_, field)| field.bytes()).sum();
    module.program("probe", &probe.section, |b| {
        b.at_line("probe", 1, &probe.text);
        for condition in &probe.conditions {
            let holds = b.scope(|b| holds(b, condition));
            b.exit_unless(holds, 0);
        }
        b.emit(events, Shape::Bytes(bytes as u32), |b, event| {
            let mut next = event.address();
            for (_, field) in &probe.outputs {
                write(b, field, next);
                next = b.ins().iadd_imm_u(next, field.bytes() as i64);
            }
        });
    })?;
    module.finish()?.emit()
}

fn holds(b: &mut Body, condition: &Condition) -> Value {
    match condition {
        Condition::Number(number, relation, constant) => {
            let value = value_of(b, number);
            b.test(value, *relation, *constant)
        }
        Condition::Comm { name, is_equal } => {
            let comm = b.temporary(COMM);
            b.copy_comm(comm);
            let is_same = b.text_equals(comm, name);
            b.test(is_same, IntCC::Equal, u8::from(*is_equal))
        }
    }
}

fn write(b: &mut Body, field: &Field, address: Value) {
    match field {
        Field::Comm => {
            let place = b.place(address, COMM);
            b.copy_comm(place);
        }
        Field::Number(number) => {
            let (place, value) = (b.place(address, Shape::S64), value_of(b, number));
            b.set(place, "", value);
        }
    }
}

fn value_of(b: &mut Body, number: &Number) -> Value {
    match number {
        Number::Pid => b.pid(),
        Number::Uid => b.uid(),
        &Number::Argument(index) => b.argument(index.into()),
        Number::Result => b.result(),
        Number::Task(path) => {
            let task = b.task();
            b.read(task, "task_struct", path)
        }
    }
}
