//! Makes one check of the packet's length do for the later ones that fail to the same place.
//!
//! ```text
//! if p + 14 > end goto pass          if p + 34 > end goto pass
//! if p[12] != 8 goto pass      =>    if p[12] != 8 goto pass
//! if p + 34 > end goto pass
//! ```

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;

use super::address::Place;
use super::body::{Atom, Body};
use super::chain::Test;
use super::effect::Effect;

/// Only the first checks of a pointer are remembered, which keeps the time linear.
const MOST_CHECKS: usize = 16;

/// It is passed if `base + offset` is below `end`, or is not above it.
#[derive(Clone, Copy)]
struct Check {
    test: Test,
    sum: Value,
    base: Value,
    offset: i64,
    cond: IntCC,
    end: Value,
}

/// The function has been swept. Tells whether any check was dropped.
pub(super) fn merge_checks(body: &mut Body) -> bool {
    let (mut is_merged, mut chains) = (EntitySet::new(), Vec::new());
    for first in body.tests().filter_map(|it| Check::of(body, it)) {
        if !is_merged.contains(first.test.inst) {
            let mut later = later_checks(body, first);
            later.retain(|it| is_merged.insert(it.test.inst));
            chains.extend(later.last().copied().map(|last| (first, last, later)));
        }
    }
    for (first, last, later) in &chains {
        let sum = (body.before(first.test.inst).ins()).iadd_imm_s(first.base, last.offset);
        first.test.require(body, last.cond, sum, first.end);
        later.iter().for_each(|it| it.test.pass(body));
    }
    !chains.is_empty()
}

/// How many bytes the checks have shown to lie after each pointer.
pub(super) struct CheckedBytes(FxHashMap<Value, Vec<(Inst, i64)>>);

impl CheckedBytes {
    pub fn new(body: &Body) -> Self {
        let mut by_base = FxHashMap::<Value, Vec<_>>::default();
        for check in body.tests().filter_map(|it| Check::of(body, it)) {
            let checks = by_base.entry(check.base).or_default();
            let from = check.test.next(body).filter(|_| checks.len() < MOST_CHECKS);
            checks.extend(from.map(|from| (from, check.offset)));
        }
        Self(by_base)
    }

    /// Whether `place` is known to be in the packet at `inst`.
    pub fn has(&self, body: &Body, place: Place, inst: Inst) -> bool {
        let Atom::Value(base) = place.base else {
            return false;
        };
        let mut checks = self.0.get(&base).into_iter().flatten();
        checks.any(|&(from, bytes)| place.end() <= bytes && body.dominates(from, inst))
    }
}

impl Check {
    fn of(body: &Body, test: Test) -> Option<Self> {
        let (cond, [sum, end]) = match test.requirement(body)? {
            (cond, args) if cond.without_equal() == IntCC::UnsignedLessThan => (cond, args),
            (cond, [end, sum]) if cond.without_equal() == IntCC::UnsignedGreaterThan => {
                (cond.swap_args(), [sum, end])
            }
            _ => return None,
        };
        let (base, offset) = body.displaced(sum);
        (offset > 0 && body.is_loaded_word(end) && body.may_be_in_packet(base, offset as u64))
            .then_some(Self {
                test,
                sum,
                base,
                offset,
                cond,
                end,
            })
    }
}

/// The checks that `first` can stand in for, each of more bytes than the one before.
fn later_checks(body: &Body, first: Check) -> Vec<Check> {
    let (mut later, mut is_pointer) = (Vec::<Check>::new(), false);
    for (inst, test) in first.test.onward(body) {
        is_pointer |= accesses(body, inst, first.base);
        later.extend(test.and_then(|it| Check::of(body, it)).filter(|it| {
            (it.base, it.end) == (first.base, first.end)
                && it.offset > later.last().unwrap_or(&first).offset
        }));
    }
    // If these are numbers after all, a check may bound its sum for another use.
    if !is_pointer && (later.iter().chain([&first])).any(|it| body.uses[it.sum] > 1) {
        later.clear();
    }
    later
}

/// Whether `inst` loads or stores at a constant distance from `base`.
fn accesses(body: &Body, inst: Inst, base: Value) -> bool {
    let (Effect::Load(access) | Effect::Store(access)) = body.effect(inst) else {
        return false;
    };
    let field = (body.as_sum(access.pointer)).filter(|&[_, by]| body.is_core_value(by));
    body.displaced(field.map_or(access.pointer, |it| it[0])).0 == base
}
