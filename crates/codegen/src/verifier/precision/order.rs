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

use cranelift_codegen::entity::SecondaryMap;

use super::precise::Precise;
use super::{Callers, Subject, as_callees};
use crate::job::Job;
use crate::mir::{
    Addr, Allocated, Block, BlockId, CALLER_SAVED, Constant, ENTRY, Exit, Inst, Op, Places, Src,
    Unary, bit,
};
use crate::{CompiledFunction, RelocationTarget};

/// Each may double the verifier's work. With fewer in a program, it is not worth a jump for each.
const MANY_CHOICES: usize = 8;

const MOST_IN_ARM: usize = 6;

/// A block that ends in a branch, and the index of one of its sides.
type Side = (BlockId, usize);

/// For each function, the sides on which a number that may decide a jump is not a constant, while
/// on the other it is.
pub(crate) fn wide_sides(
    jobs: &[Job],
    bottom_up: &[usize],
    built: &[(Allocated, CompiledFunction)],
) -> Vec<Vec<Side>> {
    let choices = |(code, _): &(Allocated, _)| {
        sides_opposite(code, |arm, _| arm.insts.iter().any(is_constant))
    };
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
        let (precise, constants) = (Precise::new(subject), constants_at_starts(subject));
        *sides = sides_opposite(code, |arm, join| {
            constants_after(subject, arm, 0) & precise.at_start(join) & !constants[join] != 0
        });
    }
    keep_where_many(&mut sides, jobs, bottom_up, built);
    sides
}

/// The sides opposite an arm that only moves values and `is_narrow`, which is told where the arm leads.
fn sides_opposite(code: &Allocated, is_narrow: impl Fn(&Block, BlockId) -> bool) -> Vec<Side> {
    let is_narrow = |side: BlockId| {
        let arm = &code.blocks[side];
        arm.insts.len() <= MOST_IN_ARM
            && arm.insts.iter().all(|it| is_constant(it) || is_move(it))
            && matches!(arm.exit, Exit::Jump(join) if is_narrow(arm, join))
    };
    let wide_side = |&id: &BlockId| match code.blocks[id].exit {
        exit if exit.compare().is_some_and(|it| it.is_in_table) => None,
        Exit::Branch(_, sides) => match sides.map(is_narrow) {
            [false, true] => Some((id, 0)),
            [true, false] => Some((id, 1)),
            _ => None,
        },
        _ => None,
    };
    code.order.iter().filter_map(wide_side).collect()
}

/// The places that hold some constant on each way to a block, other than round a loop. No order helps those.
fn constants_at_starts(subject: Subject) -> SecondaryMap<BlockId, Places> {
    let (code, mut at_start) = (subject.code, SecondaryMap::with_default(Places::MAX));
    let mut forwards = code.order.clone();
    forwards.sort_by_key(|&id| (code.blocks[id].place, id));
    at_start[ENTRY] = 0;
    for id in forwards {
        let at_end = constants_after(subject, &code.blocks[id], at_start[id]);
        (code.blocks[id].exit.successors().iter()).for_each(|&next| at_start[next] &= at_end);
    }
    at_start
}

fn constants_after(subject: Subject, block: &Block, before: Places) -> Places {
    block.insts.iter().fold(before, |constants, inst| {
        let (op, word) = (inst.op, subject.word_of(inst.op));
        let (read, written) = match (op, op.dst()) {
            (Op::Call { .. }, _) => return constants & !CALLER_SAVED,
            (_, Some(dst)) => (op.registers() | word, bit(dst)),
            (_, None) => (op.registers(), word),
        };
        match is_constant(inst) || (is_move(inst) && read & constants != 0) {
            true => constants | written,
            false => constants & !written,
        }
    })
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
