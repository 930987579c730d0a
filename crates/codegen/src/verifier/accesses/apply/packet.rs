//! Puts checks of the packet in the forms that give a pointer its range.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{BlockArg, Function, Inst, InstBuilder, InstructionData, Value};
use rustc_hash::FxHashMap;

use super::values::{plus, replace_operand, widened, zero};
use crate::analysis::accesses::Reach;
use crate::clif::{before, constant, split_after};
use crate::verifier::accesses::plan::{BareCheck, Handover, LengthTest, MovedEnd, Trailer};

/// `p < end` becomes `p + 1 <= end`, and `p + 1 != 0` besides if that sum may wrap.
pub(super) fn compare_next_byte(func: &mut Function, check: &BareCheck) {
    let InstructionData::IntCompare { cond, mut args, .. } = func.dfg.insts[check.inst] else {
        return;
    };
    let mut cursor = before(func, check.inst);
    let next = plus(&mut cursor, args[check.side], 1);
    args[check.side] = next;
    let holds_within = cond == cond.without_equal();
    let cond = match cond {
        IntCC::UnsignedLessThan => IntCC::UnsignedLessThanOrEqual,
        IntCC::UnsignedGreaterThan => IntCC::UnsignedGreaterThanOrEqual,
        _ => cond.without_equal(),
    };
    if !check.may_wrap {
        func.replace(check.inst).icmp(cond, args[0], args[1]);
        return;
    }
    let compared = cursor.ins().icmp(cond, args[0], args[1]);
    let is_whole = (cursor.ins()).icmp_imm_u(oriented(IntCC::NotEqual, holds_within), next, 0);
    join_checks(func, check.inst, [compared, is_whole], holds_within);
}

/// `cond` for a check that holds within the packet, and its opposite for one that holds beyond.
fn oriented(cond: IntCC, holds_within: bool) -> IntCC {
    if holds_within {
        cond
    } else {
        cond.complement()
    }
}

fn join_checks(func: &mut Function, inst: Inst, [a, b]: [Value; 2], hold_within: bool) {
    match hold_within {
        true => func.replace(inst).band(a, b),
        false => func.replace(inst).bor(a, b),
    };
}

/// `p > end - n` becomes `p + n > end`, or `p > end` besides if that sum may wrap.
pub(super) fn move_pointer_instead(
    func: &mut Function,
    &MovedEnd {
        inst,
        side,
        end,
        by,
        may_wrap,
    }: &MovedEnd,
) {
    let pointer = func.dfg.inst_args(inst)[1 - side];
    let number = constant(func, by.value);
    let mut cursor = before(func, inst);
    let moved = match (by.is_subtracted, number) {
        (true, _) => cursor.ins().iadd(pointer, by.value),
        (false, Some(number)) => plus(&mut cursor, pointer, -(number as i64)),
        (false, None) => cursor.ins().isub(pointer, by.value),
    };
    let cond = cursor.func.dfg.insts[inst]
        .cond_code()
        .expect("it is a comparison");
    let cond = if side == 0 { cond.swap_args() } else { cond };
    if !may_wrap {
        func.replace(inst).icmp(cond, moved, end);
        return;
    }
    let compared = cursor.ins().icmp(cond, moved, end);
    let holds_within = cond.without_equal() == IntCC::UnsignedLessThan;
    let unmoved = oriented(IntCC::UnsignedLessThanOrEqual, holds_within);
    let unmoved = cursor.ins().icmp(unmoved, pointer, end);
    join_checks(func, inst, [unmoved, compared], holds_within);
}

/// `end - p < n` becomes `p + n > end`, and the accesses that it covers go through that `p`.
pub(super) fn test_pointer_instead(func: &mut Function, LengthTest { passed, uses }: &LengthTest) {
    let test = &passed.test;
    let mut cursor = before(func, test.inst);
    let [mut pointer, end] = [test.past.root, test.end].map(|it| widened(&mut cursor, it, false));
    for &term in &test.past.terms {
        let term = widened(&mut cursor, term, false);
        pointer = cursor.ins().iadd(pointer, term);
    }
    let past = plus(&mut cursor, pointer, test.past.offset);
    let cond = match test.outcome {
        true => IntCC::UnsignedLessThanOrEqual,
        false => IntCC::UnsignedGreaterThan,
    };
    func.replace(test.inst).icmp(cond, past, end);
    access_through(func, pointer, 0, uses);
}

/// Each access lies at its own distance from `pointer + shift`.
pub(super) fn access_through(
    func: &mut Function,
    pointer: Value,
    shift: i64,
    uses: &[(Reach, i64)],
) {
    for &(reach, distance) in uses {
        let by = shift + distance - i64::from(reach.offset);
        let moved = plus(&mut before(func, reach.inst), pointer, by);
        func.dfg.inst_args_mut(reach.inst)[reach.operand] = moved;
    }
}

/// `end - n` becomes `from + (length - n)`.
pub(super) fn count_forwards(func: &mut Function, it: &Trailer) {
    let (mut cursor, mut offset) = (before(func, it.reach.inst), it.length);
    for term in &it.address.terms {
        offset = match term.is_subtracted {
            true => cursor.ins().isub(offset, term.value),
            false => cursor.ins().iadd(offset, term.value),
        };
    }
    let sum = cursor.ins().iadd(it.from, offset);
    let pointer = plus(&mut cursor, sum, it.address.offset);
    func.dfg.inst_args_mut(it.reach.inst)[it.reach.operand] = pointer;
}

/// `start + n` becomes `(start + (n - c)) + c`, since a check gives a range only to the last `c` bytes.
pub(super) fn hand_over(func: &mut Function, handovers: &[Handover]) {
    let mut least: FxHashMap<Value, i64> = FxHashMap::default();
    for handover in handovers {
        let distance = least.entry(handover.checked).or_default();
        *distance = handover.distance.min(*distance);
    }
    let mut lowest: FxHashMap<Value, Value> = FxHashMap::default();
    for &Handover {
        inst,
        pointer,
        checked,
        term,
        distance,
    } in handovers
    {
        let least = least[&checked];
        let lowest = *lowest.entry(checked).or_insert_with(|| {
            let sum = func.dfg.value_def(checked).unwrap_inst();
            let [from, term] = [1 - term, term].map(|it| func.dfg.inst_args(sum)[it]);
            let mut cursor = before(func, sum);
            let offset = plus(&mut cursor, term, least);
            let lowest = cursor.ins().iadd(from, offset);
            let rest = cursor.ins().iconst(I64, -least);
            func.replace(sum).iadd(lowest, rest);
            lowest
        });
        let moved = plus(&mut before(func, inst), lowest, distance - least);
        replace_operand(func, inst, pointer, moved);
    }
}

/// The jump is never taken. Unlike a trap, it may be made while a lock or a record is held.
pub(super) fn skip_if(func: &mut Function, access: Inst, is_beyond: Value) {
    let (location, ty) = (func.srcloc(access), func.dfg.ctrl_typevar(access));
    let (Some(from), Some(join)) = (func.layout.inst_block(access), split_after(func, access))
    else {
        return;
    };
    let made = func.dfg.make_block();
    func.layout.split_block(made, access);
    func.dfg.make_inst_results(access, ty);
    let results = func.dfg.inst_results(access).to_vec();
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(made);
    cursor.ins().jump(
        join,
        &Vec::from_iter(results.iter().map(|&it| BlockArg::Value(it))),
    );
    cursor.goto_bottom(from);
    let mut zeros = Vec::new();
    for result in results {
        let ty = cursor.func.dfg.value_type(result);
        zeros.push(BlockArg::Value(zero(&mut cursor, ty)));
    }
    cursor.ins().brif(is_beyond, join, &zeros, made, &[]);
}
