//! Computes a number again, in a way that shows its range to the verifier.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;

use super::imports::Imports;
use super::values::{narrowed_like, plus, replace_operand, widened};
use crate::analysis::accesses::Span;
use crate::clif::before;
use crate::unit::Intrinsic;
use crate::verifier::accesses::plan::{Clamp, Forgotten};

pub(super) fn clamp_operand(func: &mut Function, imports: &mut Imports, it: &Clamp) {
    let clamped = clamped(func, imports, it);
    replace_operand(func, it.inst, it.value, clamped);
}

pub(super) fn clamped(
    func: &mut Function,
    imports: &mut Imports,
    &Clamp {
        made_at,
        value,
        span,
        is_signed,
        is_foreign,
        unit,
        ..
    }: &Clamp,
) -> Value {
    let mut cursor = before(func, made_at);
    let wide = widened(&mut cursor, value, is_signed);
    let wide = if is_foreign {
        clamp_by_jumps(&mut cursor, wide, span)
    } else {
        let above = clamp(&mut cursor, imports, wide, span, unit);
        plus(&mut cursor, above, span.min)
    };
    narrowed_like(&mut cursor, wide, value)
}

/// The `clamps` then take what stands for the number.
pub(super) fn forget(
    func: &mut Function,
    imports: &mut Imports,
    uses: &[Forgotten],
    clamps: &mut [Clamp],
) {
    let mut results = FxHashMap::default();
    for it in uses {
        let result = match it.earlier {
            Some(earlier) => results[&(earlier, it.value)],
            None => imports.through(&mut before(func, it.inst), Intrinsic::Forget, it.value),
        };
        results.insert((it.inst, it.value), result);
        let operands = func.dfg.inst_args_mut(it.inst).iter_mut();
        operands
            .filter(|old| **old == it.value)
            .for_each(|old| *old = result);
    }
    for clamp in clamps {
        clamp.value = *results
            .get(&(clamp.inst, clamp.value))
            .unwrap_or(&clamp.value);
    }
}

/// Lowering must not find that the narrowing reads none of the extension.
pub(super) fn extend_first(func: &mut Function, imports: &mut Imports, narrowing: Inst) {
    let half = func.dfg.inst_args(narrowing)[0];
    let mut cursor = before(func, narrowing);
    let whole = widened(&mut cursor, half, true);
    func.dfg.inst_args_mut(narrowing)[0] = imports.through(&mut cursor, Intrinsic::Opaque, whole);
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

/// How far `value` is above the least of `span`, in a form whose range the verifier sees.
pub(super) fn clamp(
    cursor: &mut FuncCursor,
    imports: &mut Imports,
    value: Value,
    span: Span,
    unit: u64,
) -> Value {
    let mut above = plus(cursor, value, -span.min);
    let mask = span.mask(unit);
    if mask <= span.width() {
        return cursor.ins().band_imm_u(above, mask as i64);
    }
    // The mask keeps the nonsense that the side never taken would teach from reaching `value`. So
    // lowering must not find it idle.
    if above == value {
        above = imports.through(cursor, Intrinsic::Opaque, value);
    }
    let masked = cursor.ins().band_imm_u(above, mask as i64);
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
pub(super) fn made_exact(cursor: &mut FuncCursor, value: Value, most: u64, unit: u64) -> Value {
    let mut exact = cursor.ins().iconst(I64, 0);
    for bit in (unit.ilog2()..64 - most.leading_zeros()).map(|it| 1 << it) {
        let (is_set, more) = (
            cursor.ins().band_imm_u(value, bit),
            cursor.ins().iadd_imm_u(exact, bit),
        );
        exact = cursor.ins().select(is_set, more, exact);
    }
    exact
}
