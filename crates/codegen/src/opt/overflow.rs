//! Parts checked arithmetic into the plain operation and a comparison, which every pass and
//! analysis follows.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Value};

use crate::clif::{before, constant, instructions, unchecked_opcode};
use crate::value::numbers::{sign_extended, truncated};

pub(super) fn part_checked_arithmetic(func: &mut Function) {
    let checked = instructions(func).filter_map(|inst| {
        let plain = unchecked_opcode(func.dfg.insts[inst].opcode())?;
        (func.dfg.ctrl_typevar(inst).bits() <= 64).then_some((inst, plain))
    });
    let checked = Vec::from_iter(checked);
    for &(inst, plain) in &checked {
        let (data, results) = (func.dfg.insts[inst], func.dfg.inst_results(inst).to_vec());
        let &[x, y] = func.dfg.inst_args(inst) else {
            continue;
        };
        let is_swapped =
            plain != Opcode::Isub && constant(func, y).is_none() && constant(func, x).is_some();
        let [x, y] = if is_swapped { [y, x] } else { [x, y] };
        let ty = func.dfg.value_type(x);
        func.dfg.clear_results(inst);
        let mut at = before(func, inst);
        let flag = if plain == Opcode::Imul && ty != I64 && constant(at.func, y).is_none() {
            multiply_widely(&mut at, data.opcode(), [x, y], results[0])
        } else {
            at.ins().with_result(results[0]).Binary(plain, ty, x, y);
            overflows(&mut at, data.opcode(), [x, y], results[0])
        };
        if let InstructionData::IntAddTrap { code, .. } = data {
            at.ins().trapnz(flag, code);
        } else {
            func.dfg.change_to_alias(results[1], flag);
        }
        func.layout.remove_inst(inst);
    }
    if !checked.is_empty() {
        func.dfg.resolve_all_aliases();
    }
}

/// One product of the extended factors gives both the `result` and the flag.
fn multiply_widely(
    at: &mut FuncCursor,
    opcode: Opcode,
    factors: [Value; 2],
    result: Value,
) -> Value {
    let (ty, is_signed) = (
        at.func.dfg.value_type(factors[0]),
        opcode == Opcode::SmulOverflow,
    );
    let [x, y] = factors.map(|it| match is_signed {
        true => at.ins().sextend(I64, it),
        false => at.ins().uextend(I64, it),
    });
    let product = at.ins().imul(x, y);
    at.ins().with_result(result).ireduce(ty, product);
    if is_signed {
        let kept = at.ins().sextend(I64, result);
        return at.ins().icmp(IntCC::NotEqual, product, kept);
    }
    compare(
        at,
        IntCC::UnsignedGreaterThan,
        product,
        truncated(ty, u64::MAX).into(),
    )
}

/// With a constant `y` it is a limit on `x`, which a range may decide.
fn overflows(at: &mut FuncCursor, opcode: Opcode, [x, y]: [Value; 2], result: Value) -> Value {
    let ty = at.func.dfg.value_type(x);
    let (unsigned, all_ones) = (
        constant(at.func, y).map(|it| truncated(ty, it)),
        truncated(ty, u64::MAX),
    );
    let signed = unsigned.map(|it| i128::from(sign_extended(ty, it) as i64));
    let (least, most) = (-i128::from(all_ones / 2) - 1, i128::from(all_ones / 2));
    let [low, high] = match (opcode, signed) {
        (Opcode::UaddOverflow | Opcode::UaddOverflowTrap, _) => {
            return match unsigned {
                Some(term) => compare(at, IntCC::UnsignedGreaterThan, x, (all_ones - term).into()),
                None => at.ins().icmp(IntCC::UnsignedLessThan, result, y),
            };
        }
        (Opcode::UsubOverflow, _) => return at.ins().icmp(IntCC::UnsignedLessThan, x, y),
        (Opcode::SaddOverflow, Some(term)) => [least - term, most - term],
        (Opcode::SaddOverflow, None) => return has_odd_sign(at, result, [x, y]),
        (Opcode::SsubOverflow, Some(term)) => [least + term, most + term],
        (Opcode::SsubOverflow, None) => return has_odd_sign(at, x, [y, result]),
        (Opcode::UmulOverflow, _) if let Some(factor @ 1..) = unsigned => {
            return compare(
                at,
                IntCC::UnsignedGreaterThan,
                x,
                (all_ones / factor).into(),
            );
        }
        (Opcode::UmulOverflow, _) => return at.ins().umul_overflow(x, y).1,
        (_, Some(factor @ 1..)) => [least / factor, most / factor],
        _ => return at.ins().smul_overflow(x, y).1,
    };
    let is_below = (low > least).then(|| compare(at, IntCC::SignedLessThan, x, low));
    let is_above = (high < most).then(|| compare(at, IntCC::SignedGreaterThan, x, high));
    match (is_below, is_above) {
        (Some(is_below), Some(is_above)) => at.ins().bor(is_below, is_above),
        (one, other) => (one.or(other)).unwrap_or_else(|| at.ins().iconst(I8, 0)),
    }
}

fn compare(at: &mut FuncCursor, cond: IntCC, x: Value, limit: i128) -> Value {
    let ty = at.func.dfg.value_type(x);
    let limit = at.ins().iconst(ty, truncated(ty, limit as u64) as i64);
    at.ins().icmp(cond, x, limit)
}

/// Whether the sign of `odd` differs from that of both the `others`.
fn has_odd_sign(at: &mut FuncCursor, odd: Value, others: [Value; 2]) -> Value {
    let [a, b] = others.map(|it| at.ins().bxor(odd, it));
    let both = at.ins().band(a, b);
    compare(at, IntCC::SignedLessThan, both, 0)
}
