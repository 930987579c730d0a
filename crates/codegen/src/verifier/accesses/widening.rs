//! Widens the loops whose paths are too many for the verifier.
//!
//! At each header it is made to forget the numbers that the loop carries, and is told their true
//! ranges. All paths through a turn then end in one state, and a counter tells the turns apart.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Value};

use super::Reviewer;
use super::needed::tested_operands;
use super::plan::{Forgotten, Widened};
use super::restate::MOST_OFFSET;
use super::work::Work;
use crate::analysis::accesses::{Accesses, Loop, Reach, Span};
use crate::clif::{definition, unextended};
use crate::unit::{Callee, Intrinsic};

/// The estimate from which a function's loops are widened. The kernel allows a million.
const MUCH_WORK: u64 = 100_000;

/// Widening costs slots, so it must cut the estimate by this factor.
const LEAST_GAIN: u64 = 16;

/// The verifier walks each turn a few times, so with more a widened function would not load either.
const MOST_WIDENED_WORK: u64 = 200_000;

/// What the first estimate takes a loop's turns to be, if no counter shows them.
const USUAL_TURNS: u32 = 64;

/// From this estimate on, nothing is lost by forgetting an index into an object that is not known.
const HOPELESS_WORK: u64 = 1 << 30;

/// How a function's loops are to be widened.
pub(crate) struct Widening {
    /// The counters that stay as they are.
    pub(super) steady: Vec<Value>,
    /// As it is, the function would surely be refused.
    is_needed: bool,
}

fn is_costly(work: &Work) -> bool {
    work.as_written() >= MUCH_WORK.max(work.by_turns().saturating_mul(LEAST_GAIN))
}

impl Reviewer<'_> {
    pub(super) fn find_costly_loops(&self) -> Option<Widening> {
        let accesses = self.accesses;
        accesses.headers().next()?;
        if (accesses.headers())
            .any(|it| accesses.may_be_open(it) && accesses.most_turns(it, |_| true).is_none())
            || !is_costly(&Work::new(accesses, &accesses.loops(Some(USUAL_TURNS))?))
        {
            return None;
        }
        let mut accesses = Accesses::new(self.member, accesses.environment, accesses.target);
        accesses.find_invariants();
        let loops = accesses.loops(None)?;
        let work = Work::new(&accesses, &loops);
        let steady = |it: &Loop| {
            let is_last =
                it.parent.is_none() && loops.iter().all(|other| other.header <= it.header);
            (self.accesses.plain_counter(it.header))
                .filter(|&counter| is_last || !work.outlasts(counter, it))
        };
        (is_costly(&work) && work.by_turns() <= MOST_WIDENED_WORK).then(|| Widening {
            steady: loops.iter().filter_map(steady).collect(),
            is_needed: work.as_written() >= HOPELESS_WORK,
        })
    }

    /// Gives nothing if some loop cannot be counted.
    pub(super) fn widen_loops(&mut self) -> Option<()> {
        let (accesses, plan) = (self.accesses, &mut self.review.plan);
        let loops = accesses.loops(None)?;
        let work = Work::new(accesses, &loops);
        for it in &loops {
            let params = (accesses.func.dfg).block_params(accesses.graph.blocks[it.header]);
            if !params.iter().any(|&it| accesses.is_steady(it)) {
                plan.uncounted.push(accesses.as_uncounted(it)?);
            }
            for &param in params.iter().filter(|&&it| work.is_decisive(it)) {
                let Some(shown) = accesses.widened(param) else {
                    continue;
                };
                if accesses.origin(param).object().is_some() {
                    plan.trace(accesses, param);
                }
                plan.widened.push(Widened { param, shown });
            }
        }
        plan.forgotten = limits_in(accesses, &loops).collect();
        Some(())
    }

    /// Whether the verifier sees all that it needs, from the first loop on.
    pub(super) fn needs_nothing_forgotten(&self, widening: &Widening) -> bool {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let after = accesses.graph.reached_from(func, accesses.headers());
        let forgotten = made_from_forgotten(accesses);
        let may_be_passed = |call, value| match accesses.callee(call) {
            Some(Callee::Local(_) | Callee::External { .. }) => {
                !forgotten.contains(value)
                    && (accesses.origin(value).is_number() || self.is_one_pointer(value, call))
            }
            _ => true,
        };
        // The verifier refuses even to add a number that may be far from zero.
        let moves_too_far = |inst, &result: &Value| {
            accesses.as_moved(result).is_some_and(|(from, by)| {
                forgotten.contains(by.value)
                    && accesses.origin(from).object().is_some()
                    && !Span::of(&accesses.bounds(by.value, accesses.site(inst), true).seen)
                        .lies_within(-MOST_OFFSET, MOST_OFFSET)
            })
        };
        let is_followed = |inst: Inst| {
            (accesses.reaches_of(inst).iter()).all(|it| self.is_seen_safe(it, widening))
                && func
                    .dfg
                    .inst_args(inst)
                    .iter()
                    .all(|&it| may_be_passed(inst, it))
                && !func
                    .dfg
                    .inst_results(inst)
                    .iter()
                    .any(|it| moves_too_far(inst, it))
        };
        let blocks = after.iter().map(|it| accesses.graph.blocks[it]);
        blocks
            .flat_map(|it| func.layout.block_insts(it))
            .all(is_followed)
    }

    fn is_seen_safe(&self, reach: &Reach, widening: &Widening) -> bool {
        let (accesses, address) = (self.accesses, self.accesses.address(reach.pointer));
        match accesses.origin(reach.pointer).object() {
            None if self.is_safe_with_no_object(reach, &address) => true,
            None => {
                let is_bounded = || {
                    !accesses.may_be_in_packet(reach.pointer)
                        && (self.terms_as_written(&address)).lies_within(-MOST_OFFSET, MOST_OFFSET)
                };
                widening.is_needed
                    && reach.extent.fixed().is_some()
                    && (accesses.is_parameter(address.root)
                        || self.is_one_pointer(reach.pointer, reach.inst))
                    && (address.terms.is_empty() || is_bounded())
            }
            Some(_) => {
                accesses.is_seen_not_null(address.root, accesses.site(reach.inst))
                    && self.is_seen_in_bounds(reach, &address)
                    && !self.needs_exact_place(reach)
            }
        }
    }
}

/// What a loop compares with a variable, and has from outside. Each outcome would leave it another range.
fn limits_in(accesses: &Accesses, loops: &[Loop]) -> impl Iterator<Item = Forgotten> {
    accesses.instructions().flat_map(move |inst| {
        let block = accesses.site(inst).block();
        let innermost = loops.iter().rfind(|it| it.blocks.contains(block));
        let tested = tested_operands(accesses.func, inst);
        let is_variable = |&it: &Value| {
            accesses.ty(it).bits() <= 64
                && accesses.signed(it).is_none()
                && accesses.origin(it).object().is_none()
        };
        let relates_numbers = matches!(*tested, [a, b] if a != b)
            && tested.iter().all(is_variable)
            && tested.iter().any(|&it| accesses.origin(it).is_number());
        // What each turn loads anew is always of the same range.
        let is_fresh = |&it: &Value| {
            innermost.is_some_and(|within| within.blocks.contains(accesses.home(it)))
                && definition(accesses.func, unextended(accesses.func, it))
                    .is_some_and(|it| it.opcode().can_load())
        };
        let relates_numbers = relates_numbers && !tested.iter().any(is_fresh);
        let is_limit = move |&&value: &&Value| {
            relates_numbers && innermost.is_some_and(|it| !it.blocks.contains(accesses.home(value)))
        };
        (tested.iter().filter(is_limit)).map(move |&value| Forgotten {
            inst,
            value,
            earlier: None,
        })
    })
}

fn made_from_forgotten(accesses: &Accesses) -> EntitySet<Value> {
    let (dfg, mut found) = (&accesses.func.dfg, EntitySet::new());
    for &block in accesses.graph.blocks.values() {
        for &param in dfg.block_params(block) {
            if accesses.choices(param).any(|it| found.contains(it.0)) {
                found.insert(param);
            }
        }
        for inst in accesses.func.layout.block_insts(block) {
            let opcode = dfg.insts[inst].opcode();
            let is_made = match accesses.callee(inst) {
                Some(Callee::Intrinsic(Intrinsic::Forget)) => true,
                Some(Callee::Intrinsic(Intrinsic::Opaque)) | None if !opcode.can_load() => {
                    dfg.inst_args(inst).iter().any(|&it| found.contains(it))
                }
                _ => false,
            };
            found.extend(dfg.inst_results(inst).iter().copied().filter(|_| is_made));
        }
    }
    found
}
