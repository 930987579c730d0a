//! Gives a counter to a loop that ends when one pointer meets or passes another.
//!
//! The verifier takes both ways at a comparison of two pointers, so it would follow such a loop
//! past the end of the object. Iterators over slices have this form.

mod find;
mod rewrite;
mod sums;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Value};
use rustc_hash::FxHashMap;

use self::find::find;
use self::rewrite::{compare_distances, count_differences, count_down, count_up};
use self::sums::{Sum, is_near_an_object};
use super::body::Body;
use crate::clif::is_equality;
use crate::mir::BlockId;

/// A loop whose `branch` tests whether the pointer has come to its end.
struct Walk {
    header: BlockId,
    entrance: BlockId,
    branch: Inst,
    /// How the counter compares with the distance where the test holds.
    condition: IntCC,
    is_order: bool,
    /// The pointers' own test is kept too, since their sums might wrap or a later test builds on it.
    keeps_test: bool,
    /// The counter's test follows from that only for an address, which never wraps.
    needs_access: bool,
    end: Value,
    pointer: Value,
    start: Value,
    step: i64,
    /// One that the loop has already, as `enumerate` gives it.
    counter: Option<Value>,
    /// How many bytes the pointer has moved when the test finds it at the end.
    distance: Sum,
    /// How far ahead of the pointer the test looks.
    lead: i64,
    /// It walks back from a variable place. The verifier follows that only as an offset from the end.
    counts_down: bool,
}

impl Walk {
    /// From the start to the end.
    fn whole(&self) -> Sum {
        Sum {
            constant: self
                .distance
                .constant
                .wrapping_add(self.lead * self.step.signum()),
            ..self.distance.clone()
        }
    }
}

pub(super) fn has_walks(body: &Body) -> bool {
    body.headers().any(|it| find(body, it).is_some())
}

/// The function has been swept. Tells whether any loop was changed.
pub(super) fn count_walks(body: &mut Body) -> bool {
    let mut walks: Vec<_> = body.headers().filter_map(|it| find(body, it)).collect();
    if !walks.is_empty() {
        let [accessed, passed] = addresses(body);
        walks.retain(|it| {
            let is_pointer = || passed.contains(it.pointer) || is_near_an_object(body, it.start, 0);
            accessed.contains(it.pointer) || (!it.needs_access && is_pointer())
        });
        compare_distances(body, &walks);
        let tests = equalities(body);
        for walk in &mut walks {
            walk.keeps_test |= tests.get(&body.displaced(walk.end)) > Some(&1);
        }
    }
    let count = |walk: &Walk| match walk.counts_down {
        true => (walk.pointer, count_down(body, walk)),
        false => (walk.pointer, count_up(body, walk)),
    };
    let counters = FxHashMap::from_iter(walks.iter().map(count));
    if !counters.is_empty() {
        count_differences(body, &counters);
    }
    !walks.is_empty()
}

/// The values to which a load or a store adds at most a constant, and those to which a call does.
fn addresses(body: &Body) -> [EntitySet<Value>; 2] {
    let [mut accessed, mut passed] = [(); 2].map(|()| EntitySet::new());
    for inst in body.instructions() {
        let args = body.func.dfg.inst_args(inst);
        let (set, used) = match body.func.dfg.insts[inst] {
            InstructionData::Store { .. } => (&mut accessed, &args[1..]),
            InstructionData::Load { .. } => (&mut accessed, args),
            InstructionData::Call { .. } => (&mut passed, args),
            _ => continue,
        };
        set.extend(used.iter().map(|&it| body.displaced(it).0));
    }
    [accessed, passed]
}

/// How often each value, plus a constant, is tested for equality with another.
fn equalities(body: &Body) -> FxHashMap<(Value, i64), u32> {
    let mut counts = FxHashMap::default();
    for inst in body.instructions() {
        if let InstructionData::IntCompare { cond, args, .. } = body.func.dfg.insts[inst]
            && is_equality(cond)
            && body.int(args[1]).is_none()
        {
            (args.iter()).for_each(|&it| *counts.entry(body.displaced(it)).or_default() += 1);
        }
    }
    counts
}
