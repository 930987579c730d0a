//! Chooses the side of a branch that the verifier should follow first.
//!
//! ```text
//! if w1 <= 100 goto +1
//! w1 = 100
//! ```
//!
//! It follows the fallthrough first, and here knows a constant on it. That decides later jumps and
//! so becomes precise, and all that follows is walked again for the range. A constant that comes
//! second lies within the range, and is pruned.

use super::precise::Precise;
use super::{Callers, Subject, as_callees};
use crate::job::Job;
use crate::mir::{Addr, Allocated, Block, BlockId, Constant, Exit, Inst, Op, Src, Unary, bit};
use crate::{CompiledFunction, RelocationTarget};

/// Each may double the verifier's work. With fewer in a program, it is not worth a jump for each.
const MANY_CHOICES: usize = 8;

/// A block that ends in a branch, and the index of one of its sides.
type Side = (BlockId, usize);

/// For each function, the sides on which a number that may decide a jump is not a constant, while
/// on the other it is.
pub(crate) fn wide_sides(
    jobs: &[Job],
    bottom_up: &[usize],
    built: &[(Allocated, CompiledFunction)],
) -> Vec<Vec<Side>> {
    let choices = |(code, _): &(Allocated, _)| sides_without(code, |_, _| true);
    let mut sides = Vec::from_iter(built.iter().map(choices));
    keep_where_many(&mut sides, jobs, bottom_up, built);
    if sides.iter().all(Vec::is_empty) {
        return sides;
    }
    let callees = as_callees(jobs, bottom_up, built);
    for (index, sides) in sides.iter_mut().enumerate().filter(|it| !it.1.is_empty()) {
        let (job, code) = (&jobs[index], &built[index].0);
        let callbacks = job.callbacks();
        let subject = Subject {
            callers: Callers {
                result_decides: job.interface.has_callers,
                ..Callers::default()
            },
            ..Subject::new(job, code, &callbacks, &callees)
        };
        let precise = Precise::new(subject);
        *sides = sides_without(code, |arm, index| {
            let (op, later) = (arm.insts[index].op, arm.insts[index + 1..].iter().rev());
            let after = later.fold(precise.at_end(arm), |after, it| {
                precise.before(it.op, after)
            });
            after & op.dst().map_or(subject.word_of(op), bit) != 0
        });
    }
    keep_where_many(&mut sides, jobs, bottom_up, built);
    sides
}

/// The sides opposite an arm that only moves values, with a constant among them that `matters`.
fn sides_without(code: &Allocated, matters: impl Fn(&Block, usize) -> bool) -> Vec<Side> {
    const MOST_MOVES: usize = 6;
    let sets_constant = |branch: &Block, side: BlockId| {
        let arm = &code.blocks[side];
        // A side that only skips the arm keeps what was set before the branch.
        let is_skipped =
            matches!(arm.exit, Exit::Jump(it) if branch.exit.successors().contains(&it));
        let replaces_constant = |inst: &Inst| {
            let mut earlier = branch.insts.iter().rev().take(MOST_MOVES);
            let last = earlier.find(|it| it.op.dst().is_some() && it.op.dst() == inst.op.dst());
            is_skipped && last.is_some_and(is_constant)
        };
        matches!(arm.exit, Exit::Jump(_))
            && arm.insts.len() <= MOST_MOVES
            && arm.insts.iter().all(|it| is_constant(it) || is_move(it))
            && (arm.insts.iter().enumerate())
                .any(|(at, it)| is_constant(it) && !replaces_constant(it) && matters(arm, at))
    };
    let wide_side = |&id: &BlockId| match code.blocks[id].exit {
        exit if exit.compare().is_some_and(|it| it.is_in_table) => None,
        Exit::Branch(_, sides) => match sides.map(|it| sets_constant(&code.blocks[id], it)) {
            [false, true] => Some((id, 0)),
            [true, false] => Some((id, 1)),
            _ => None,
        },
        _ => None,
    };
    code.order.iter().filter_map(wide_side).collect()
}

fn is_constant(inst: &Inst) -> bool {
    match inst.op {
        Op::Const { value, .. } => matches!(value, Constant::Int(..)),
        Op::Store { addr, src, .. } => matches!((addr, src), (Addr::Slot(..), Src::Imm(_))),
        _ => false,
    }
}

fn is_move(inst: &Inst) -> bool {
    match inst.op {
        Op::Unary { op, .. } => op == Unary::Copy,
        op => matches!(op, Op::Spill { .. } | Op::Fill { .. }),
    }
}

/// Forgets the sides of each function that is part of no program with many. A static function is
/// walked at each call.
fn keep_where_many(
    sides: &mut [Vec<Side>],
    jobs: &[Job],
    bottom_up: &[usize],
    built: &[(Allocated, CompiledFunction)],
) {
    if sides.iter().all(Vec::is_empty) {
        return;
    }
    let entered = |index: usize| entered(&jobs[index], &built[index].0);
    let mut counts = Vec::from_iter(sides.iter().map(Vec::len));
    for &index in bottom_up {
        let within = entered(index).map(|callee| counts[callee]);
        counts[index] = within.fold(counts[index], usize::saturating_add);
    }
    for &index in bottom_up.iter().rev() {
        entered(index).for_each(|callee| counts[callee] = counts[callee].max(counts[index]));
        if counts[index] < MANY_CHOICES {
            sides[index].clear();
        }
    }
}

/// The callee of each call that the verifier steps into, and the callbacks.
fn entered<'a>(job: &'a Job, code: &'a Allocated) -> impl Iterator<Item = usize> + 'a {
    let called = code
        .callees()
        .filter_map(|it| match code.tables.references[it] {
            RelocationTarget::Function(callee) => Some(callee),
            _ => None,
        });
    let is_entered = |&it: &usize| job.interfaces.get(it).is_some_and(|it| !it.is_global);
    called.filter(is_entered).chain(job.callbacks())
}
