//! Computes a number again, in a way that shows its range to the verifier.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value};

use super::values::{narrowed_like, plus, replace_operand, widened};
use crate::analysis::accesses::{LastTurn, Span};
use crate::clif::{before, is_truth};
use crate::value::numbers::truncated;
use crate::verifier::accesses::plan::Clamp;

pub(super) fn clamp_operand(
    func: &mut Function,
    &Clamp {
        inst,
        value,
        span,
        is_signed,
        is_foreign,
    }: &Clamp,
) {
    let mut cursor = before(func, inst);
    let wide = widened(&mut cursor, value, is_signed);
    let wide = if is_foreign {
        clamp_by_jumps(&mut cursor, wide, span)
    } else {
        let above = clamp(&mut cursor, wide, span);
        plus(&mut cursor, above, span.min)
    };
    let clamped = narrowed_like(&mut cursor, wide, value);
    replace_operand(func, inst, value, clamped);
}

/// A divisor of zero gives a limit that no number exceeds.
pub(super) fn clamp_remainder(func: &mut Function, inst: Inst) {
    let &[dividend, divisor] = func.dfg.inst_args(inst) else {
        return;
    };
    let mut cursor = before(func, inst);
    let remainder = cursor.ins().urem(dividend, divisor);
    let most = cursor.ins().iadd_imm_s(divisor, -1);
    func.replace(inst).umin(remainder, most);
}

/// Adds a test that holds whenever the loop's own does.
pub(super) fn test_last_turn(func: &mut Function, turn: &LastTurn) {
    let tested = func.dfg.inst_args(turn.branch)[0];
    let is_boolean = is_truth(func, tested) && func.dfg.value_type(tested) == I8;
    let mut cursor = before(func, turn.branch);
    let own = match is_boolean {
        true => tested,
        false => cursor.ins().icmp_imm_u(IntCC::NotEqual, tested, 0),
    };
    let (cond, join) = match turn.edge {
        0 => (turn.cond, Opcode::Band),
        _ => (turn.cond.complement(), Opcode::Bor),
    };
    let ty = cursor.func.dfg.value_type(turn.value);
    let limit = cursor
        .ins()
        .iconst(ty, truncated(ty, turn.limit as u64) as i64);
    let added = cursor.ins().icmp(cond, turn.value, limit);
    let (both, dfg) = cursor.ins().Binary(join, I8, added, own);
    dfg.inst_args_mut(turn.branch)[0] = if turn.is_equivalent {
        added
    } else {
        dfg.first_result(both)
    };
}

/// How far `value` is above the least of `span`, in a form whose range the verifier sees.
pub(super) fn clamp(cursor: &mut FuncCursor, value: Value, span: Span) -> Value {
    let above = plus(cursor, value, -span.min);
    let mask = (span.width() + 1).next_power_of_two() - 1;
    // The mask also keeps the nonsense that the side never taken would teach from reaching `value`.
    let masked = cursor.ins().band_imm_u(above, mask as i64);
    if mask == span.width() {
        return masked;
    }
    let most = cursor.ins().iconst(I64, span.width() as i64);
    cursor.ins().umin(masked, most)
}

/// The same number, with both its range and all that the verifier knew of it.
fn clamp_by_jumps(cursor: &mut FuncCursor, value: Value, span: Span) -> Value {
    // In a sum, the nonsense that a side never taken would teach does not reach `value`.
    let raised = plus(cursor, value, 1);
    let [least, most] = [span.min, span.max].map(|it| cursor.ins().iconst(I64, it + 1));
    let above = cursor.ins().smax(raised, least);
    let within = cursor.ins().smin(above, most);
    plus(cursor, within, -1)
}

/// The same number, built from constants by one branch for each bit, so that the verifier knows it on each path.
pub(super) fn made_exact(cursor: &mut FuncCursor, value: Value, most: u64) -> Value {
    let mut exact = cursor.ins().iconst(I64, 0);
    for bit in (0..64 - most.leading_zeros()).map(|it| 1 << it) {
        let (is_set, more) = (
            cursor.ins().band_imm_u(value, bit),
            cursor.ins().iadd_imm_u(exact, bit),
        );
        exact = cursor.ins().select(is_set, more, exact);
    }
    exact
}
