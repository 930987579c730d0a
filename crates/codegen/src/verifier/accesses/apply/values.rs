//! Small steps that the changes share.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Type, Value};

pub(super) fn plus(cursor: &mut FuncCursor, value: Value, by: i64) -> Value {
    if by == 0 {
        value
    } else {
        cursor.ins().iadd_imm_s(value, by)
    }
}

pub(super) fn widened(cursor: &mut FuncCursor, value: Value, is_signed: bool) -> Value {
    match cursor.func.dfg.value_type(value) {
        I64 => value,
        _ if is_signed => cursor.ins().sextend(I64, value),
        _ => cursor.ins().uextend(I64, value),
    }
}

pub(super) fn narrowed_like(cursor: &mut FuncCursor, wide: Value, like: Value) -> Value {
    match cursor.func.dfg.value_type(like) {
        I64 => wide,
        ty => cursor.ins().ireduce(ty, wide),
    }
}

pub(super) fn zero(cursor: &mut FuncCursor, ty: Type) -> Value {
    let low = cursor
        .ins()
        .iconst(if ty.bits() > 64 { I64 } else { ty }, 0);
    if ty.bits() > 64 {
        cursor.ins().uextend(ty, low)
    } else {
        low
    }
}

pub(super) fn replace_operand(func: &mut Function, inst: Inst, old: Value, new: Value) {
    // Another branch may share these lists.
    let dfg = &mut func.dfg;
    dfg.insts[inst] = dfg.insts[inst].deep_clone(&mut dfg.value_lists);
    dfg.map_inst_values(inst, |it| if it == old { new } else { it });
}
