//! Small programs that show each behaviour of the interpreter.

mod budget;
mod calls;
mod maps;
mod memory;
mod packets;
mod routing;
mod tasks;
mod tracing;

use cranelift_bpf_asm::Reg::*;
use cranelift_bpf_asm::{AluOp, CallTarget, Endianness, Inst, Operand, Reg, Size, WideImm, Width};
use cranelift_bpf_interpreter::{Cause, Fault, Machine, MapId, MapKind, MapSpec};

const ORDERS: [Endianness; 2] = [Endianness::Little, Endianness::Big];

fn machine() -> Machine {
    Machine::new(Endianness::Little)
}

fn mov(dst: Reg, src: Reg) -> Inst {
    Inst::Mov {
        width: Width::W64,
        dst,
        src: Operand::Reg(src),
    }
}

fn set(dst: Reg, value: i32) -> Inst {
    Inst::Mov {
        width: Width::W64,
        dst,
        src: Operand::Imm(value),
    }
}

fn add(dst: Reg, value: i32) -> Inst {
    Inst::Alu {
        op: AluOp::Add,
        width: Width::W64,
        dst,
        src: Operand::Imm(value),
    }
}

fn wide(dst: Reg, imm: WideImm) -> Inst {
    Inst::LoadImm64 { dst, imm }
}

fn load(size: Size, dst: Reg, base: Reg, offset: i16) -> Inst {
    Inst::Load {
        size,
        dst,
        base,
        offset,
    }
}

fn store(size: Size, base: Reg, offset: i16, value: i32) -> Inst {
    Inst::Store {
        size,
        base,
        offset,
        src: Operand::Imm(value),
    }
}

fn helper(number: i32) -> Inst {
    Inst::Call(CallTarget::Helper(number))
}

fn call(offset: i32) -> Inst {
    Inst::Call(CallTarget::Local(offset))
}

/// Runs `insts` with an exit after them.
fn run(machine: &mut Machine, insts: &[Inst], args: &[u64]) -> Result<u64, Fault> {
    let program = machine.load(&[insts, &[Inst::Exit]].concat(), 0)?;
    machine.run(program, args)
}

fn cause(result: Result<u64, Fault>) -> Cause {
    result.unwrap_err().cause
}

/// What one helper gives for these arguments.
fn ask(machine: &mut Machine, number: i32, args: &[u64]) -> i64 {
    run(machine, &[helper(number)], args).unwrap() as i64
}

fn buffer(machine: &mut Machine, bytes: &[u8]) -> u64 {
    machine.memory_mut().allocate(bytes.to_vec())
}

/// A new map, and the pointer by which programs know it.
fn new_map(machine: &mut Machine, kind: MapKind, [key, value, entries]: [u32; 3]) -> (MapId, u64) {
    let id = machine
        .create_map(MapSpec::new(kind, key, value, entries))
        .unwrap();
    let pointer = run(
        machine,
        &[wide(R0, WideImm::MapByIndex(id.index() as i32))],
        &[],
    );
    (id, pointer.unwrap())
}
