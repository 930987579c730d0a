//! An atomic `and`, `or` or `xor` whose result is used, for a JIT that has none for arenas.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{self, AtomicRmwOp, Inst, InstBuilder, InstructionData, TrapCode};

use crate::clif::import_intrinsic;
use crate::job::Callees;
use crate::unit::Intrinsic;

/// Replaces `inst`, if it is one, by a loop around a compare-and-swap. The verifier needs a bound,
/// so the loop traps if another CPU wins once the program's loop budget is spent.
pub(super) fn retry_until_exchanged(func: &mut ir::Function, callees: &mut Callees, inst: Inst) {
    let InstructionData::AtomicRmw {
        op: op @ (AtomicRmwOp::And | AtomicRmwOp::Or | AtomicRmwOp::Xor),
        args: [pointer, x],
        flags,
        ..
    } = func.dfg.insts[inst]
    else {
        return;
    };
    let (ty @ (I32 | I64), Some(block)) = (func.dfg.value_type(x), func.layout.inst_block(inst))
    else {
        return;
    };
    let (flags, result) = (func.dfg.mem_flags[flags], func.dfg.first_result(inst));
    let can_loop = import_intrinsic(
        func,
        callees,
        Intrinsic::CanLoop,
        &[],
        &[ir::AbiParam::new(I8)],
    );
    let [attempt, retry, spent, done] = [(); 4].map(|()| func.dfg.make_block());
    let expected = func.dfg.append_block_param(attempt, ty);
    func.layout.split_block(done, inst);
    for new in [attempt, retry, spent] {
        func.layout.insert_block(new, done);
    }

    let mut at = FuncCursor::new(func).at_bottom(block);
    at.use_srcloc(inst);
    let first = at.ins().load(ty, flags, pointer, 0);
    at.ins().jump(attempt, &[first.into()]);

    at.goto_bottom(attempt);
    let new = match op {
        AtomicRmwOp::And => at.ins().band(expected, x),
        AtomicRmwOp::Or => at.ins().bor(expected, x),
        _ => at.ins().bxor(expected, x),
    };
    let found = at.ins().atomic_cas(flags, pointer, expected, new);
    let is_done = at.ins().icmp(IntCC::Equal, found, expected);
    at.ins().brif(is_done, done, &[], retry, &[]);

    at.goto_bottom(retry);
    let call = at.ins().call(can_loop, &[]);
    let may_retry = at.func.dfg.first_result(call);
    (at.ins()).brif(may_retry, attempt, &[found.into()], spent, &[]);

    at.goto_bottom(spent);
    at.ins().trap(TrapCode::STACK_OVERFLOW);

    func.dfg.clear_results(inst);
    func.dfg.change_to_alias(result, found);
    func.layout.remove_inst(inst);
}
