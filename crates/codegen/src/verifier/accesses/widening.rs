//! Widens the loops whose paths are too many for the verifier.
//!
//! At each header it is made to forget the numbers that the loop carries, and is told their true
//! ranges. All paths through a turn then end in one state, and a counter tells the turns apart.

use cranelift_codegen::ir::{Inst, Opcode, Value};

use super::Reviewer;
use super::needed::tested_operands;
use super::operands::is_within_object;
use super::plan::Forgotten;
use super::work::{Estimate, Work};
use crate::analysis::accesses::{Accesses, Invariants, Loop, Reach};
use crate::clif::{definition, operands_of, unextended};

/// The estimate from which a function's loops are widened. The kernel allows a million.
const MUCH_WORK: u64 = 100_000;

/// Widening costs slots, so it must cut the estimate by this factor.
const LEAST_GAIN: u64 = 16;

/// The verifier walks each turn a few times, so with more a widened function would not load either.
const MOST_WIDENED_WORK: u64 = 200_000;

/// What the first estimate takes a loop's turns to be, if no counter shows them.
const USUAL_TURNS: u32 = 64;

/// From this estimate on, loops are widened even where that cannot be shown to do no harm.
const HOPELESS_WORK: u64 = 1 << 30;

/// How a function's loops are to be widened.
pub(crate) struct Widening {
    /// The counters that stay as they are.
    pub(super) steady: Vec<Value>,
    pub(super) invariants: Invariants,
    /// As it is, the function would surely be refused.
    pub(super) is_needed: bool,
}

fn is_costly(it: Estimate) -> bool {
    it.as_written >= MUCH_WORK.max(it.by_turns.saturating_mul(LEAST_GAIN))
}

impl Reviewer<'_> {
    pub(super) fn find_costly_loops(&self) -> Option<Widening> {
        let accesses = self.accesses;
        let first = accesses.headers().next()?;
        let only_counts = accesses.headers().nth(1).is_none()
            && accesses.params(first).all(|it| accesses.is_counter(it));
        let seems_costly = !only_counts
            && self.may_count_every_loop()
            && is_costly(Work::new(accesses, &accesses.loops(Some(USUAL_TURNS))?).estimate());
        seems_costly.then(|| self.widening_if(is_costly))?
    }

    /// For an access that may be safe by what only the loops' invariants show, and that the verifier may refuse.
    pub(super) fn widening_for_proofs(&self) -> Option<Widening> {
        let accesses = self.accesses;
        let ends_at_a_variable = |header| accesses.ends_at_a_variable(header);
        let may_be_needed = !self.unproved.is_empty() || accesses.headers().any(ends_at_a_variable);
        let loops = may_be_needed.then(|| accesses.loops(Some(USUAL_TURNS)))??;
        // Through counted turns the verifier follows the range of an offset by itself.
        let is_uncounted = |it: &&Loop| accesses.most_turns(it.header, |_| true).is_none();
        let uncounted = Vec::from_iter(loops.iter().filter(is_uncounted));
        let is_doubtful = |reach: &&Reach| {
            let site = accesses.site(reach.inst);
            let is_exact = || {
                reach.extent.fixed().is_some() && accesses.bounds(reach.pointer, site, true).exact
            };
            match accesses.may_be_in_packet(reach.pointer) {
                true => loops.first().is_some_and(|it| it.header <= site.block()),
                false => uncounted.iter().any(|it| it.blocks.contains(site.block())) && !is_exact(),
            }
        };
        // The verifier knows such an index in each turn, but not which turn is the last.
        let runs_on = |reach: &Reach| {
            let block = accesses.site(reach.inst).block();
            (loops.iter()).any(|it| it.blocks.contains(block) && ends_at_a_variable(it.header))
                && is_within_object(accesses, reach, &accesses.address(reach.pointer))
                    == Some(false)
        };
        let is_wanted =
            self.unproved.iter().any(is_doubtful) || accesses.reaches.iter().any(runs_on);
        (is_wanted && self.may_count_every_loop()).then(|| self.widening_if(|_| true))?
    }

    fn may_count_every_loop(&self) -> bool {
        let accesses = self.accesses;
        let is_open = |it| accesses.may_be_open(it) && accesses.most_turns(it, |_| true).is_none();
        (accesses.headers()).all(|it| accesses.may_be_counted(it) && !is_open(it))
    }

    /// By the true ranges, which take long to find and give a better estimate.
    fn widening_if(&self, is_wanted: fn(Estimate) -> bool) -> Option<Widening> {
        let mut accesses = Accesses::among(
            self.accesses.packet_keepers,
            self.member,
            self.accesses.environment,
            self.isa.target,
        );
        accesses.find_invariants(&Invariants::default());
        let loops = accesses.loops(None)?;
        let work = Work::new(&accesses, &loops);
        let steady = |it: &Loop| {
            let is_last =
                it.parent.is_none() && loops.iter().all(|other| other.header <= it.header);
            (self.accesses.plain_counter(it.header))
                .filter(|&counter| is_last || !work.outlasts(counter, it))
        };
        let estimate = work.estimate();
        (is_wanted(estimate) && estimate.by_turns <= MOST_WIDENED_WORK).then(|| Widening {
            steady: loops.iter().filter_map(steady).collect(),
            invariants: accesses.invariants(),
            is_needed: estimate.as_written >= HOPELESS_WORK,
        })
    }

    /// Gives nothing if some loop cannot be counted.
    pub(super) fn widen_loops(&mut self) -> Option<()> {
        let (accesses, plan) = (self.accesses, &mut self.review.plan);
        let loops = accesses.loops(None)?;
        let work = Work::new(accesses, &loops);
        for it in &loops {
            if !accesses.params(it.header).any(|it| accesses.is_steady(it)) {
                plan.uncounted.push(accesses.as_uncounted(it)?);
            }
            let decisive = accesses
                .params(it.header)
                .filter(|&it| work.is_decisive(it));
            for widened in decisive.filter_map(|it| accesses.widened(it)) {
                if accesses.origin(widened.param).object().is_some() {
                    plan.trace(accesses, widened.param);
                }
                plan.widened.push(widened);
            }
        }
        for inst in accesses.instructions() {
            let innermost = loops
                .iter()
                .rfind(|it| it.blocks.contains(accesses.site(inst).block()));
            plan.forgotten.extend(
                innermost
                    .into_iter()
                    .flat_map(|it| limits_in(accesses, it, inst)),
            );
        }
        Some(())
    }
}

/// The limits that a loop has from outside. Each comparison with a cursor would leave one another range.
fn limits_in(accesses: &Accesses, within: &Loop, inst: Inst) -> impl Iterator<Item = Forgotten> {
    let (func, tested) = (accesses.func, tested_operands(accesses.func, inst));
    let is_inside = move |value| within.blocks.contains(accesses.home(value));
    let is_loaded =
        |value| definition(func, unextended(func, value)).is_some_and(|it| it.opcode().can_load());
    // A new verifier carries a bound of a sum with a constant back to its term.
    let is_from_outside = move |value| match operands_of(func, value, Opcode::Iadd) {
        Some([term, by]) if accesses.signed(by).is_some() => !is_inside(term),
        _ => !is_inside(value),
    };
    let is_lasting = |&it: &Value| {
        accesses.ty(it).bits() <= 64
            && accesses.signed(it).is_none()
            && accesses.origin(it).object().is_none()
            && !(is_inside(it) && is_loaded(it))
    };
    let relates_numbers = matches!(*tested, [a, b] if a != b)
        && tested.iter().all(is_lasting)
        && tested.iter().any(|&it| accesses.origin(it).is_number());
    (tested
        .iter()
        .filter(move |&&it| relates_numbers && is_from_outside(it)))
    .map(move |&value| Forgotten {
        inst,
        value,
        earlier: None,
    })
}
