//! Proves that one offset is no further on than another, by the comparisons that hold at a place.
//!
//! The goal and each fact are sums that are at most zero. A fact is subtracted from the goal so
//! that a variable cancels, until the ranges of the others suffice. The verifier sees none of this.

mod facts;
mod loops;
mod sum;
mod values;

use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;

pub(super) use self::sum::Sum;
use self::sum::{Part, Variable};
use super::{Accesses, Address, Site, Span};
use crate::clif::is_merge;
use crate::value::Known;

/// How often a prover gathers the facts about a variable, and how many facts one proof may rest on.
const MOST_STEPS: u32 = 48;
const MOST_DEPTH: u32 = 4;

const MOST_CHOICES: usize = 8;

pub(super) struct Prover<'a, 'b> {
    accesses: &'a Accesses<'b>,
    site: Site,
    /// The edge along which a merged value is supposed to have been chosen.
    edge: Option<Site>,
    /// That of the packet whose length is a variable.
    epoch: Option<u32>,
    /// What each value was taken apart into, so that it cancels against itself, with the depth that was left.
    sums: FxHashMap<(Value, Option<Site>), (u32, Sum)>,
    follows_loops: bool,
    steps: u32,
    depth: u32,
}

impl<'b> Accesses<'b> {
    pub(super) fn prover(&self, site: Site, epoch: Option<u32>) -> Prover<'_, 'b> {
        Prover {
            accesses: self,
            site,
            edge: None,
            epoch,
            sums: FxHashMap::default(),
            follows_loops: true,
            steps: MOST_STEPS,
            depth: MOST_DEPTH,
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
        let span = Span::of(&known.actual);
        if span.lies_within(wanted.min, wanted.max) {
            return Some(span);
        } else if known.exact {
            // The verifier needs no relation between what are constants on each path.
            return None;
        }
        let mut prover = self.prover(site, None);
        let terms = prover.offset(address)?.moved(-address.offset)?;
        let both = Span {
            min: span.min.max(wanted.min),
            max: span.max.min(wanted.max),
        };
        // The range of the whole says nothing of a sum that is only congruent to it.
        terms.span()?;
        (both.min <= both.max
            && (both.max == span.max || prover.is_at_most(&terms, both.max))
            && (both.min == span.min || prover.is_at_least(&terms, both.min)))
        .then_some(both)
    }
}

impl Prover<'_, '_> {
    pub fn is_at_most(&mut self, sum: &Sum, most: i64) -> bool {
        let goal = sum.clone().plus(-1, &Sum::of_constant(most));
        goal.is_some_and(|it| self.holds(&it))
    }

    /// Whether each variable is a constant on each path, and the verifier takes no path that never runs.
    pub fn is_followed(&self, sum: &Sum) -> bool {
        sum.parts.iter().all(|it| match it.variable {
            Variable::Number { value, is_signed } => {
                let known = self.accesses.bounds(value, self.site, is_signed);
                known.exact && known.seen == known.actual
            }
            Variable::PacketLength => false,
        })
    }

    fn is_at_least(&mut self, sum: &Sum, least: i64) -> bool {
        let goal = Sum::of_constant(least).plus(-1, sum);
        goal.is_some_and(|it| self.holds(&it))
    }

    /// Whether `goal` is at most zero. Short proofs are tried first, since the steps may run out.
    fn holds(&mut self, goal: &Sum) -> bool {
        let most = self.depth;
        let holds =
            (most.min(1)..=most).any(|depth| self.holds_within(goal, depth, &mut Vec::new()));
        self.depth = most;
        holds
    }

    /// `cancelled` has the variables that are gone, and that no later fact may bring back.
    fn holds_within(&mut self, goal: &Sum, depth: u32, cancelled: &mut Vec<Variable>) -> bool {
        match goal.span() {
            Some(span) if span.max <= 0 => return true,
            Some(span) if span.min <= 0 && depth > 0 => {}
            _ => return false,
        }
        goal.parts.iter().any(|&part| {
            let Some(steps) = self.steps.checked_sub(1) else {
                return false;
            };
            self.steps = steps;
            cancelled.push(part.variable);
            self.depth = depth - 1;
            let facts = self.facts_about(part);
            let mut rests = facts.iter().filter_map(|fact| without(part, goal, fact));
            let holds = rests.any(|rest| {
                cancelled.iter().all(|&it| rest.factor_of(it) == 0)
                    && self.holds_within(&rest, depth - 1, cancelled)
            }) || self.holds_for_each_choice(part, goal, depth - 1, cancelled);
            cancelled.pop();
            holds
        })
    }

    fn holds_for_each_choice(
        &mut self,
        part: Part,
        goal: &Sum,
        depth: u32,
        cancelled: &mut Vec<Variable>,
    ) -> bool {
        let (accesses, outer) = (self.accesses, self.edge);
        let Variable::Number { value, is_signed } = part.variable else {
            return false;
        };
        if !is_merge(accesses.func, value) || accesses.header_of(value).is_some() {
            return false;
        }
        let rest = goal
            .clone()
            .plus(-part.factor, &Sum::of_variable(part.variable, part.span));
        let mut choices = accesses.choices(value);
        let holds = (1..=MOST_CHOICES)
            .contains(&accesses.choices(value).take(MOST_CHOICES + 1).count())
            && choices.all(|(choice, edge): (Value, Site)| {
                (self.edge, self.depth) = (Some(edge), depth);
                let chosen = self.number(choice, is_signed).zip(rest.clone());
                (chosen.and_then(|(chosen, rest)| rest.plus(part.factor, &chosen)))
                    .is_some_and(|it| self.holds_within(&it, depth, cancelled))
            });
        self.edge = outer;
        holds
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
