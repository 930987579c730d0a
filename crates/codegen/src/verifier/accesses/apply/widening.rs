//! Makes the verifier forget a loop's parameter in each turn, and tells it the range again.

use std::cmp::Ordering;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Function, InstBuilder, Type, Value};
use rustc_hash::FxHashMap;

use super::imports::Imports;
use super::values::plus;
use crate::analysis::accesses::{Shown, Widened};
use crate::clif::before;
use crate::unit::Intrinsic;
use crate::verifier::accesses::offsets::Parts;

/// The verifier would remember a zero. No mask has this bit.
const NOT_ZERO: i64 = 1 << 30;

/// A new parameter takes the place of the old, which is computed from it.
pub(super) fn widen(
    func: &mut Function,
    imports: &mut Imports,
    &Widened { param, shown }: &Widened,
    parts: &FxHashMap<Value, Parts>,
) {
    let (header, ty) = (
        func.dfg.value_def(param).unwrap_block(),
        func.dfg.value_type(param),
    );
    let first = (func.layout.first_inst(header)).expect("a block has a terminator");
    let (passed, parts) = (func.dfg.replace_block_param(param, ty), parts.get(&param));
    let (number, mut cursor) = (parts.map_or(passed, |it| it[1]), before(func, first));
    let mut value = match shown {
        Some(shown) => in_its_range(&mut cursor, imports, number, shown),
        None => imports.through(&mut cursor, Intrinsic::Forget, number),
    };
    if let Some(&[start, _]) = parts {
        value = cursor.ins().iadd(start, value);
    }
    let last = func.dfg.value_def(value).unwrap_inst();
    func.dfg.clear_results(last);
    (func.dfg).make_inst_results_reusing(last, ty, [Some(param)].into_iter());
}

fn in_its_range(
    cursor: &mut FuncCursor,
    imports: &mut Imports,
    number: Value,
    shown: Shown,
) -> Value {
    let (span, ty) = (shown.span, cursor.func.dfg.value_type(number));
    let above = plus(cursor, number, -span.min);
    let word = resized(cursor, above, I32);
    let marked = cursor.ins().bor_imm_u(word, NOT_ZERO);
    let forgotten = imports.through(cursor, Intrinsic::Forget, marked);
    let mut word = cursor.ins().band_imm_u(forgotten, shown.mask() as i64);
    if !shown.is_mask() {
        let most = cursor.ins().iconst(I32, span.width() as i64);
        word = cursor.ins().umin(word, most);
    }
    let above = resized(cursor, word, ty);
    plus(cursor, above, span.min)
}

fn resized(cursor: &mut FuncCursor, value: Value, ty: Type) -> Value {
    match cursor.func.dfg.value_type(value).bits().cmp(&ty.bits()) {
        Ordering::Less => cursor.ins().uextend(ty, value),
        Ordering::Equal => value,
        Ordering::Greater => cursor.ins().ireduce(ty, value),
    }
}
