//! Keeps old verifiers from taking two turns of a loop for one.
//!
//! They report an endless loop where the registers are as they were, and every number elsewhere is imprecise.
//! A counter that is spilled, or is in a caller's frame, is precise only after a jump on it has been decided.

use cranelift_bpf_asm::Reg;

use crate::analysis::needs::{CountedLoops, is_exit};
use crate::analysis::ranges::without_steps;
use crate::mir::{Allocated, CallKind, Cfg, Def, Exit, Op, Side, Src, Ssa, Test, VReg};

/// Marks the counter in each test against a variable that leaves a loop, unless another test of that loop is decided.
pub(crate) fn mark_counters(ssa: &mut Ssa, cfg: &Cfg) {
    // The verifier must see the turns of such a loop converge, which a precise counter prevents.
    let has_budget =
        (ssa.blocks.values()).any(|it| matches!(it.exit, Exit::Branch(Test::BudgetSpent, _)));
    let may_iterate = |op| matches!(op, Op::Call { kind: CallKind::Linked(it), .. } if !ssa.tables.is_function(it));
    if has_budget || ssa.live_insts().any(|it| may_iterate(it.op)) {
        return;
    }
    let counted = CountedLoops::new(ssa, cfg);
    for id in ssa.blocks.keys() {
        if let Some(mut test) = ssa.blocks[id].exit.compare()
            && let Src::Reg(rhs) = test.rhs
            && is_exit(ssa, cfg, id)
            && !counted.is_within_one(id)
            && ssa.int_value(rhs).is_none()
        {
            let mut sides = [(Side::Left, test.lhs), (Side::Right, rhs)].into_iter();
            test.counter = sides.find(|it| is_counter(ssa, cfg, it.1)).map(|it| it.0);
            ssa.blocks[id].exit.set_compare(test);
        }
    }
}

/// Whether it is made from a loop's number that starts at a constant, and that each turn steps.
fn is_counter(ssa: &Ssa, cfg: &Cfg, reg: VReg) -> bool {
    let counter = without_steps(ssa, reg);
    let Def::Param(header, index) = ssa.vregs[counter].def else {
        return false;
    };
    let mut passed = cfg.arguments(ssa, header, index);
    cfg.is_header(header)
        && passed.next().is_some_and(|it| ssa.int_value(it).is_some())
        && passed.any(|it| it != counter && without_steps(ssa, it) == counter)
}

/// Takes the marks from the loops that surely keep their counters in the registers of the running function.
pub(crate) fn unmark_counters_in_sight(code: &mut Allocated) {
    let hides_one = |op: Op<Reg>| match op {
        Op::Call {
            kind: CallKind::Linked(callee),
            ..
        } => code.tables.is_function(callee),
        _ => matches!(op, Op::Spill { .. }),
    };
    let blocks = code.blocks.values();
    let hiding = blocks.filter(|block| block.insts.iter().any(|it| hides_one(it.op)));
    let deepest = hiding.map(|it| it.loop_depth).max().unwrap_or(0);
    for block in code
        .blocks
        .values_mut()
        .filter(|it| it.loop_depth > deepest)
    {
        if let Some(mut test) = block.exit.compare() {
            test.counter = None;
            block.exit.set_compare(test);
        }
    }
}
