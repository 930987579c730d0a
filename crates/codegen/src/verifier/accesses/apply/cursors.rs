//! Compares, subtracts and follows pointers by their offsets.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, InstBuilder, Value};
use rustc_hash::FxHashMap;

use super::values::plus;
use crate::clif::{before, constant, signed_order};
use crate::verifier::accesses::offsets::Parts;
use crate::verifier::accesses::plan::{Cursors, Displaced};

pub(super) fn use_offsets(func: &mut Function, cursors: &Cursors, parts: &FxHashMap<Value, Parts>) {
    for &(inst, [a, b], limit) in &cursors.pairs {
        let (mut cursor, offset) = (before(func, inst), |it: Displaced| parts[&it.base][1]);
        let (lhs, rhs) = match limit {
            0 => (moved(&mut cursor, offset(a), a.by - b.by), offset(b)),
            _ => (offset(a), moved(&mut cursor, offset(b), b.by - a.by)),
        };
        match func.dfg.insts[inst].cond_code() {
            Some(cond) => func.replace(inst).icmp(signed_order(cond), lhs, rhs),
            None => func.replace(inst).isub(lhs, rhs),
        };
    }
    for &(inst, operand, Displaced { base, by }) in &cursors.uses {
        let ([start, offset], mut cursor) = (parts[&base], before(func, inst));
        let sum = cursor.ins().iadd(start, offset);
        let pointer = plus(&mut cursor, sum, by);
        func.dfg.inst_args_mut(inst)[operand] = pointer;
    }
}

fn moved(cursor: &mut FuncCursor, offset: Value, by: i64) -> Value {
    match constant(cursor.func, offset) {
        Some(offset) => cursor.ins().iconst(I64, by.wrapping_add_unsigned(offset)),
        None => plus(cursor, offset, by),
    }
}
