//! Refuses a program that can trap when nothing says what it should then return.

use cranelift_bpf_codegen::body::instructions;
use cranelift_bpf_codegen::unit::UnitFunction;
use cranelift_codegen::ir::{self, InstructionData, Opcode};

use crate::imports::called_intrinsic;
use crate::symbols::Symbols;
use crate::{Division, Intrinsic};

/// Whether the function at `start`, or any that it refers to, has an instruction that may trap.
///
/// It skips and marks the functions in `is_seen`, which can be used again after a `false`.
pub(super) fn may_trap(
    start: usize,
    is_seen: &mut [bool],
    unit: &[UnitFunction],
    symbols: &Symbols,
    division: Division,
) -> bool {
    let mut pending = vec![start];
    while let Some(index) = pending.pop() {
        if std::mem::replace(&mut is_seen[index], true) {
            continue;
        }
        let body = &unit[index].body;
        if unit[index].guards || instructions(body).any(|inst| is_trapping(body, inst, division)) {
            return true;
        }
        pending.extend(symbols.referred_to(body));
    }
    false
}

fn is_trapping(body: &ir::Function, inst: ir::Inst, division: Division) -> bool {
    let dfg = &body.dfg;
    match dfg.insts[inst] {
        // The end of a cleanup only goes on with another trap.
        InstructionData::Trap { .. } => {
            let before = body.layout.prev_inst(inst);
            before.and_then(|it| called_intrinsic(body, it)) != Some(Intrinsic::ResumeTrap)
        }
        InstructionData::Binary {
            opcode: Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem,
            args: [_, divisor],
        } => division == Division::Trapping && !is_positive_constant(dfg, divisor),
        other => other.opcode().can_trap(),
    }
}

fn is_positive_constant(dfg: &ir::DataFlowGraph, value: ir::Value) -> bool {
    let inst = dfg
        .value_is_valid(value)
        .then(|| dfg.value_def(value).inst());
    match inst.flatten().map(|inst| dfg.insts[inst]) {
        Some(InstructionData::UnaryImm { imm, .. }) => {
            imm.sign_extend_from_width(dfg.value_type(value).bits().min(64))
                .bits()
                > 0
        }
        _ => false,
    }
}
