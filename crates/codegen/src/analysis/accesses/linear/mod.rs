//! Proves that one offset is no further on than another, by the comparisons that hold at a place.
//!
//! The goal and each fact are sums that are at most zero. A fact is subtracted from the goal so
//! that a variable cancels, until the ranges of the others suffice. The verifier sees none of this.

mod facts;
mod induction;
mod loops;
mod places;
mod products;
mod progress;
mod sum;
mod values;

use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::induction::Induction;
pub(super) use self::progress::Cursor;
pub(super) use self::sum::Sum;
use self::sum::{Part, Variable};
use super::order::MOST_EDGES;
use super::{Accesses, Address, Site, Span};
use crate::clif::is_merge;
use crate::value::{Known, Range};

/// How far a prover may go.
#[derive(Clone, Copy, PartialEq)]
struct Effort {
    /// How often it gathers the facts about a variable, for a goal and for a step of an induction.
    steps: u32,
    steps_along_an_edge: u32,
    /// How many facts one proof may rest on.
    depth: u32,
    /// How many goals it tries by induction.
    inductions: u32,
}

const QUICK: Effort = Effort {
    steps: 48,
    steps_along_an_edge: 32,
    depth: 4,
    inductions: 3,
};

/// It also tries more kinds of argument, and one induction may rest on another.
const DEEP: Effort = Effort {
    steps: 384,
    steps_along_an_edge: 256,
    depth: 6,
    inductions: 12,
};

/// Rare kinds of fact would take the steps that a proof by the usual ones needs, so they get a search of their own.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    Usual { has_left_out: bool },
    WithRareFacts,
}

type Variables = SmallVec<[Variable; 8]>;

pub(super) struct Prover<'a, 'b> {
    accesses: &'a Accesses<'b>,
    site: Site,
    /// The edge along which a merged value is supposed to have been chosen.
    edge: Option<Site>,
    /// That of the packet whose length is a variable.
    epoch: Option<u32>,
    /// A pointer to its start that the goal was made from. Its checks tell of the length.
    start: Option<Value>,
    /// What each value was taken apart into, so that it cancels against itself, with the depth that was left.
    sums: FxHashMap<(Value, Option<Site>), (u32, Sum)>,
    follows_loops: bool,
    effort: Effort,
    /// The one that is under way.
    search: Option<Search>,
    /// The goals that have been tried by induction, and whether each holds.
    tried: Vec<(Sum, bool)>,
    /// Those whose steps this prover is to make.
    inductions: Vec<Induction>,
    inductions_left: u32,
    /// The variables of the facts that proofs have rested on.
    used: Vec<Part>,
    steps: u32,
    depth: u32,
}

impl<'b> Accesses<'b> {
    pub(super) fn prover(&self, site: Site, epoch: Option<u32>) -> Prover<'_, 'b> {
        self.prover_with(if self.is_widened() { DEEP } else { QUICK }, site, epoch)
    }

    fn prover_with(&self, effort: Effort, site: Site, epoch: Option<u32>) -> Prover<'_, 'b> {
        Prover {
            accesses: self,
            site,
            edge: None,
            epoch,
            start: None,
            sums: FxHashMap::default(),
            follows_loops: true,
            effort,
            search: None,
            inductions: Vec::new(),
            inductions_left: effort.inductions,
            tried: Vec::new(),
            used: Vec::new(),
            steps: effort.steps,
            depth: effort.depth,
        }
    }

    /// The true span of the variables of `address`, which are `known` by their ranges, if it lies in `wanted`.
    pub fn terms_within(
        &self,
        address: &Address,
        known: &Known,
        wanted: Span,
        site: Site,
    ) -> Option<Span> {
        let span = Span::of_multiples(&known.actual);
        if span.lies_within(wanted.min, wanted.max) {
            return Some(span);
        }
        let mut prover = self.prover(site, None);
        let terms = prover.offset(address)?.moved(-address.offset)?;
        let both = Span {
            min: span.min.max(wanted.min),
            max: span.max.min(wanted.max),
        };
        // The range of the whole says nothing of a sum that is only congruent to it.
        terms.span()?;
        let is_proved = both.min <= both.max
            && (both.max == span.max || prover.stays_up_to(&terms, &known.actual, both.max))
            && (both.min == span.min || prover.stays_down_to(&terms, both.min));
        // The verifier needs no relation between what are constants on each path.
        (is_proved && !(known.exact && prover.used.iter().all(|it| prover.is_exact(it))))
            .then_some(both)
    }

    /// The true span of a size, which is `known` by its range. As a sum it may lie closer.
    pub fn span_of_size(&self, size: Value, known: &Known, site: Site) -> Span {
        let (range, sum) = (
            Span::of_multiples(&known.actual),
            self.prover(site, None).number(size, false),
        );
        sum.and_then(|it| it.span()).map_or(range, |it| Span {
            min: it.min.max(range.min).max(0),
            max: it.max.min(range.max),
        })
    }

    /// The true spans of the variables of `address` and of `size`, which have these by their ranges,
    /// if the buffer lies in `wanted`.
    pub fn buffer_within(
        &self,
        address: &Address,
        size: Value,
        [terms, sizes]: [Span; 2],
        wanted: Span,
        site: Site,
    ) -> Option<[Span; 2]> {
        let mut prover = self.prover(site, None);
        let start = prover.offset(address)?.moved(-address.offset)?;
        let end = prover.number(size, false)?.plus(1, &start)?;
        let (first, least) = (
            terms.min.max(wanted.min),
            Some(sizes.min).filter(|&it| it >= 0)?,
        );
        let terms_within = Span {
            min: first,
            max: terms.max.min(wanted.max - least),
        };
        let sizes_within = Span {
            min: least,
            max: sizes.max.min(wanted.max.checked_sub(first)?),
        };
        (start.span().is_some()
            && first <= terms_within.max
            && (first == terms.min || prover.is_at_least(&start, first))
            && prover.is_at_most(&end, wanted.max))
        .then_some([terms_within, sizes_within])
    }
}

impl Prover<'_, '_> {
    /// Gives the next goal all its steps, whatever a failed one has taken.
    pub fn start_afresh(&mut self) {
        self.steps = self.effort.steps;
    }

    fn is_deep(&self) -> bool {
        self.effort == DEEP
    }

    pub fn is_at_most(&mut self, sum: &Sum, most: i64) -> bool {
        let goal = sum.clone().plus(-1, &Sum::of_constant(most));
        goal.is_some_and(|it| self.holds(&it))
    }

    /// A number that goes in steps need only fall short of the first that it has beyond `most`.
    fn stays_up_to(&mut self, sum: &Sum, range: &Range, most: i64) -> bool {
        let by_steps = (self.progression(sum)).and_then(|(one, step)| {
            most.checked_add(one.checked_sub(most + 1)?.checked_rem_euclid(step)?)
        });
        self.is_at_most(
            sum,
            (most | Span::clear_bits(range)).max(by_steps.unwrap_or(most)),
        )
    }

    fn stays_down_to(&mut self, sum: &Sum, least: i64) -> bool {
        let by_steps = (self.progression(sum)).and_then(|(one, step)| {
            least.checked_sub((least - 1).checked_sub(one)?.checked_rem_euclid(step)?)
        });
        self.is_at_least(sum, by_steps.unwrap_or(least))
    }

    /// By the factors, and the bits that are known of the variables.
    pub fn is_multiple(&self, sum: &Sum, unit: i64) -> bool {
        let is_multiple = |part: &Part| {
            let Variable::Number { value, is_signed } = part.variable else {
                return false;
            };
            let own =
                Span::clear_bits(&self.accesses.bounds(value, self.site, is_signed).actual) + 1;
            own.checked_mul(part.factor)
                .is_some_and(|it| it % unit == 0)
        };
        sum.constant % unit == 0
            && sum
                .parts
                .iter()
                .all(|it| it.factor % unit == 0 || is_multiple(it))
    }

    /// Whether each variable is a constant on each path, and the verifier takes no path that never runs.
    pub fn is_followed(&self, sum: &Sum) -> bool {
        sum.parts.iter().all(|it| match it.variable {
            Variable::Number { value, is_signed } => {
                let known = self.accesses.bounds(value, self.site, is_signed);
                known.exact && known.seen == known.actual
            }
            _ => false,
        })
    }

    fn is_exact(&self, part: &Part) -> bool {
        matches!(part.variable, Variable::Number { value, .. } if self.accesses.bounds(value, self.site, true).exact)
    }

    /// The places at which the checks hold that may be used.
    fn sites(&self) -> impl Iterator<Item = Site> + use<> {
        self.edge.into_iter().chain([self.site])
    }

    pub fn is_at_least(&mut self, sum: &Sum, least: i64) -> bool {
        let goal = Sum::of_constant(least).plus(-1, sum);
        goal.is_some_and(|it| self.holds(&it))
    }

    /// Whether `goal` is at most zero.
    fn holds(&mut self, goal: &Sum) -> bool {
        if self.search.is_some() {
            return self.holds_by_any_depth(goal);
        }
        let before = (self.steps, self.inductions_left);
        self.search = Some(Search::Usual {
            has_left_out: false,
        });
        let mut holds = self.holds_by_any_depth(goal);
        if !holds && self.search == Some(Search::Usual { has_left_out: true }) {
            let after = (self.steps, self.inductions_left);
            (self.steps, self.inductions_left) = before;
            self.search = Some(Search::WithRareFacts);
            self.tried.retain(|it| it.1);
            holds = self.holds_by_any_depth(goal);
            (self.steps, self.inductions_left) = after;
        }
        self.search = None;
        holds
    }

    fn takes_rare_facts(&mut self) -> bool {
        if let Some(Search::Usual { has_left_out }) = &mut self.search {
            *has_left_out = true;
        }
        self.search == Some(Search::WithRareFacts)
    }

    /// Short proofs are tried first, since the steps may run out.
    fn holds_by_any_depth(&mut self, goal: &Sum) -> bool {
        let (most, goal) = (self.depth, &goal.clone().reduced());
        let holds =
            (most.min(1)..=most).any(|depth| self.holds_within(goal, depth, &mut Vec::new(), &[]));
        self.depth = most;
        holds
    }

    /// `cancelled` has the variables that are gone, and that no later fact may bring back. The facts
    /// about those that are `exhausted` have been tried in another order.
    fn holds_within(
        &mut self,
        goal: &Sum,
        depth: u32,
        cancelled: &mut Vec<Variable>,
        exhausted: &[Variable],
    ) -> bool {
        match goal.span() {
            Some(span) if span.max <= 0 => return true,
            Some(span) if span.min <= 0 && depth > 0 => {}
            _ => return false,
        }
        let (accesses, mut exhausted) = (self.accesses, Variables::from_slice(exhausted));
        let has_lengths = accesses.has_lengths()
            || accesses.equates_packet_end()
            || (goal.factor_of(Variable::PacketLength) != 0
                && !self.inductions.is_empty()
                && self.takes_rare_facts());
        let mut parts =
            (goal.parts.iter()).filter(|it| has_lengths || it.variable != Variable::PacketLength);
        parts.any(|&part| {
            let is_fresh = !exhausted.contains(&part.variable);
            let is_chosen = (part.variable.value()).is_some_and(|it| is_merge(accesses.func, it));
            if self.steps == 0 || !(is_fresh || is_chosen) {
                return false;
            }
            self.steps -= 1;
            cancelled.push(part.variable);
            let holds = (is_fresh
                && self.holds_by_a_fact(part, goal, depth - 1, cancelled, &exhausted))
                || (is_chosen && self.holds_for_each_choice(part, goal, depth - 1, cancelled))
                || (is_fresh && self.holds_on_each_way(part, goal, depth - 1, cancelled));
            cancelled.pop();
            exhausted.push(part.variable);
            holds
        })
    }

    fn holds_by_a_fact(
        &mut self,
        part: Part,
        goal: &Sum,
        depth: u32,
        cancelled: &mut Vec<Variable>,
        exhausted: &Variables,
    ) -> bool {
        self.depth = depth;
        let facts = self.facts_about(part);
        let fact = facts.iter().find(|fact| {
            let mut exhausted = exhausted.clone();
            exhausted.retain(|it| fact.factor_of(*it) == 0);
            without(part, goal, fact).is_some_and(|rest| {
                cancelled.iter().all(|&it| rest.factor_of(it) == 0)
                    && self.holds_within(&rest, depth, cancelled, &exhausted)
            })
        });
        self.used.extend(fact.iter().flat_map(|it| &it.parts));
        fact.is_some()
    }

    fn holds_for_each_choice(
        &mut self,
        part: Part,
        goal: &Sum,
        depth: u32,
        cancelled: &mut Vec<Variable>,
    ) -> bool {
        let (accesses, outer) = (self.accesses, self.edge);
        let Some(value) = part.variable.value() else {
            return false;
        };
        if accesses.header_of(value).is_some() {
            return self.holds_in_every_turn(part, goal);
        }
        let mut choices = accesses.choices(value);
        let holds = (1..=MOST_EDGES)
            .contains(&accesses.choices(value).take(MOST_EDGES + 1).count())
            && choices.all(|(_, edge)| {
                (self.edge, self.depth) = (Some(edge), depth);
                self.as_chosen(goal, value, edge)
                    .is_some_and(|it| self.holds_within(&it, depth, cancelled, &[]))
            });
        self.edge = outer;
        holds
    }

    /// By the checks that the paths to a join have made, each in its own way.
    fn holds_on_each_way(
        &mut self,
        part: Part,
        goal: &Sum,
        depth: u32,
        cancelled: &[Variable],
    ) -> bool {
        let (accesses, outer) = (self.accesses, self.edge);
        let site = outer.unwrap_or(self.site);
        let value = match part.variable.value() {
            Some(value) => self.is_deep().then_some(value),
            None => accesses.lengths_before(site).next(),
        };
        let ways = (value.and_then(|it| accesses.ways_with_checks(it, site)))
            .filter(|_| part.variable != Variable::PacketLength || self.takes_rare_facts());
        let holds = ways.is_some_and(|ways| {
            // The variable itself is still to be cancelled.
            let mut cancelled = cancelled[..cancelled.len() - 1].to_vec();
            ways.into_iter().all(|way| {
                self.edge = Some(way);
                self.holds_within(goal, depth, &mut cancelled, &[])
            })
        });
        self.edge = outer;
        holds
    }

    /// What `goal` comes to on `edge`, where each variable that is chosen with `merged` is what the edge passes.
    fn as_chosen(&mut self, goal: &Sum, merged: Value, edge: Site) -> Option<Sum> {
        let accesses = self.accesses;
        self.substituted(goal, |it| {
            accesses.choice_beside(it.variable.value()?, merged, edge)
        })
    }

    /// `sum`, with each variable that is given a value replaced by that, as it is known here.
    fn substituted(
        &mut self,
        sum: &Sum,
        value_for: impl Fn(&Part) -> Option<Value>,
    ) -> Option<Sum> {
        // All go before any comes, which may be one of them with another span.
        let mut rest = sum.clone();
        rest.parts.retain(|it| value_for(it).is_none());
        let mut replaced = sum.parts.iter().filter_map(|it| Some((it, value_for(it)?)));
        replaced.try_fold(rest, |sum, (part, value)| {
            let new = match part.variable {
                Variable::Number { is_signed, .. } => {
                    self.number(value, is_signed || self.is_better_signed(part, value))?
                }
                _ => self.place(value)?,
            };
            sum.plus(part.factor, &new)
        })
    }

    /// A merged number that is checked to be natural reads the same with its sign, and its `choice` may
    /// be a little below zero. That is not so of a loop's parameter, which stands for other turns too.
    fn is_better_signed(&self, part: &Part, choice: Value) -> bool {
        let accesses = self.accesses;
        part.variable
            .value()
            .is_some_and(|it| accesses.header_of(it).is_none())
            && part.span.max >> (accesses.ty(choice).bits() - 1) == 0
            && (self.spans(choice)).is_some_and(|[unsigned, signed]| {
                signed.min < 0 && signed.width() <= unsigned.width()
            })
    }
}

/// A goal that implies `goal`, given `fact`, and that lacks the variable of `part`.
fn without(part: Part, goal: &Sum, fact: &Sum) -> Option<Sum> {
    let own = fact.factor_of(part.variable);
    if own.signum() != part.factor.signum() {
        return None;
    }
    // Among whole numbers, `goal <= 0` follows from `scale * goal < scale`.
    let scale = own.checked_abs()?;
    (goal.times(scale)?.moved(1 - scale)?).plus(-part.factor.checked_abs()?, fact)
}
