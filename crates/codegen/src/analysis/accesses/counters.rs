//! The parameters of a loop that each turn changes, and the tests by which they end it.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::{SmallVec, smallvec};

use super::checks::Check;
use super::{Accesses, Site, Span};
use crate::clif::{constant_factor, definition, operands_of, unextended};
use crate::mir::BlockId;
use crate::value::{Known, Tnum};

/// How many of a header's parameters are looked at.
const MOST_PARAMS: usize = 8;

/// How many joins of paths may lie between a counter's step and its loop's end.
const MOST_JOINS: u32 = 2;

/// How many paths may meet at each of those.
const MOST_PATHS: usize = 16;

/// How many values a parameter's low bits are traced through.
const MOST_TERMS: usize = 32;

/// Each turn leaves the verifier a pending branch or two, and it allows 8,192.
pub(crate) const MOST_TURNS: u64 = 4096;

/// A parameter of a loop that has one way in and one way round.
#[derive(Clone, Copy)]
pub(super) struct Carried {
    pub value: Value,
    pub header: BlockId,
    pub start: Value,
    pub entrance: Site,
    /// What the next turn gets.
    pub next: Value,
    pub latch: Site,
    /// What each turn adds, if that is a constant. It is then a counter.
    pub step: Option<i64>,
}

/// `value cond limit` holds whenever `branch` takes the edge that stays in its loop.
pub(crate) struct LastTurn {
    pub branch: Inst,
    pub edge: usize,
    pub cond: IntCC,
    pub value: Value,
    pub limit: i64,
    /// It holds only then, and so can stand for the branch's own test.
    pub is_equivalent: bool,
}

impl Accesses<'_> {
    pub(super) fn carried(&self, value: Value) -> Option<Carried> {
        let (header, mut choices) = (self.header_of(value)?, self.choices(value));
        let [Some((start, entrance)), Some((next, latch)), None] = [(); 3].map(|()| choices.next())
        else {
            return None;
        };
        let step = self
            .step_between([value, next], MOST_JOINS)
            .filter(|&it| it != 0);
        let is_loop = entrance.block() < header && self.graph.cfg.dominates(header, latch.block());
        is_loop.then_some(Carried {
            value,
            header,
            start,
            entrance,
            next,
            latch,
            step,
        })
    }

    /// The constant that every path adds to `value` to give `next`.
    fn step_between(&self, [value, next]: [Value; 2], joins: u32) -> Option<i64> {
        let by = |opcode| {
            let [_, by] = operands_of(self.func, next, opcode).filter(|it| it[0] == value)?;
            Some(i64::from(i32::try_from(self.signed(by)?).ok()?))
        };
        (by(Opcode::Iadd).or_else(|| Some(-by(Opcode::Isub)?))).or_else(|| {
            let joins = joins.checked_sub(1)?;
            let is_join =
                self.header_of(next).is_none() && self.choices(next).nth(MOST_PATHS).is_none();
            let paths = is_join.then(|| self.choices(next))?;
            let mut steps = paths.map(|it| self.step_between([value, it.0], joins));
            let first = steps.next()??;
            steps.all(|it| it == Some(first)).then_some(first)
        })
    }

    pub fn is_counter(&self, value: Value) -> bool {
        self.step_of(value).is_some()
    }

    /// Whether it is what the next turn gets of a counter.
    pub fn is_stepped_counter(&self, value: Value) -> bool {
        let stepped =
            operands_of(self.func, value, Opcode::Iadd).and_then(|it| self.carried(it[0]));
        stepped.is_some_and(|it| it.next == value && it.step.is_some())
    }

    /// The constant that each turn adds to a loop's parameter.
    pub fn step_of(&self, value: Value) -> Option<i64> {
        self.carried(value)?.step
    }

    /// The lowest bits of a loop's parameter, as far as no turn changes them.
    pub(super) fn low_bits_of_turns(&self, param: Value, is_exact: bool) -> Option<Tnum> {
        self.header_of(param)?;
        let counter = (self.carried(param)).and_then(|it| Some((self.signed(it.start), it.step?)));
        match counter {
            Some((Some(start), step)) => {
                let kept = (1 << step.trailing_zeros()) - 1;
                Some(Tnum::new(!start as u64 & kept, start as u64 & kept))
            }
            Some(_) if is_exact => None,
            _ => Some(Tnum::new(self.unit(param) - 1, 0)),
        }
    }

    /// A power of two, up to a word's size, that divides a parameter in every turn, or its offset.
    pub(super) fn unit(&self, param: Value) -> u64 {
        let is_pointer = self.origin(param).object().is_some();
        let mut terms: SmallVec<[Value; 8]> = smallvec![param];
        let (mut done, mut bits) = (0, 8);
        while let Some(&term) = terms.get(done).filter(|_| bits & 1 == 0) {
            done += 1;
            let (origin, mut parts) = (self.origin(term), SmallVec::<[Value; 4]>::new());
            parts.extend(self.choices(term).take(MOST_TERMS).map(|it| it.0));
            let mask = || self.signed(operands_of(self.func, term, Opcode::Band)?[1]);
            let factor = || constant_factor(self.func, term).map(|it| it.1);
            match definition(self.func, term).map(|it| (it.opcode(), it)) {
                _ if terms.len() + parts.len() > MOST_TERMS => return 1,
                _ if !origin.is_number() && !is_pointer => return 1,
                _ if let Some(offset) = origin.offset() => bits |= i64::from(offset),
                _ if !parts.is_empty() => {}
                _ if let Some(number) = self.signed(term).or_else(mask).or_else(factor) => {
                    bits |= number
                }
                _ if let Some((from, by)) = self.as_moved(term) => parts.extend([from, by.value]),
                Some((Opcode::Iadd | Opcode::Isub | Opcode::Uextend | Opcode::Sextend, data))
                    if (data.arguments(&self.func.dfg.value_lists).iter())
                        .all(|&it| self.origin(it).is_number()) =>
                {
                    parts.extend_from_slice(data.arguments(&self.func.dfg.value_lists));
                }
                _ => return 1,
            }
            parts.retain(|it| !terms.contains(it));
            terms.extend(parts);
        }
        1 << bits.trailing_zeros()
    }

    pub(super) fn all_carried(&self, header: BlockId) -> impl Iterator<Item = Carried> {
        self.params(header)
            .take(MOST_PARAMS)
            .filter_map(|it| self.carried(it))
    }

    /// A test against a constant that would end a loop, whose own tests a verifier decides only if
    /// it follows comparisons of two variables and `!=`.
    pub fn hidden_last_turn(&self, header: BlockId) -> Option<LastTurn> {
        let mut hidden = Vec::new();
        for counter in self.all_carried(header) {
            let (Some(step), None) = (counter.step, self.origin(counter.value).object()) else {
                continue;
            };
            for check in self
                .checks_of(counter.value, counter.latch)
                .filter(|it| !it.is_hidden)
            {
                let onward = if step > 0 {
                    IntCC::UnsignedLessThan
                } else {
                    IntCC::UnsignedGreaterThan
                };
                match (check.cond, self.exact_sides(check)) {
                    (IntCC::NotEqual, [true, true]) => return None,
                    (IntCC::NotEqual, _) => hidden.push((counter, check)),
                    (cond, _) if cond.without_equal().unsigned() != onward => {}
                    (_, [false, false]) => hidden.push((counter, check)),
                    _ => return None,
                }
            }
        }
        hidden
            .into_iter()
            .find_map(|(counter, check)| self.last_turn(counter, check))
    }

    /// A loop goes on while `a != 0` and `a == b`, as one that compares texts does. A verifier that knows
    /// `b` to be zero may still take both ways on, and would follow the loop past the end of its text.
    pub fn implied_by_equality(&self, header: BlockId) -> Option<LastTurn> {
        let latch = self.all_carried(header).next()?.latch;
        let is_nonzero = |value, site: Site| {
            let known = self.bounds(value, site.before(), false);
            known.actual.is_nonzero(self.ty(value).bits())
        };
        let is_loaded = |value| {
            definition(self.func, unextended(self.func, value))
                .is_some_and(|it| it.opcode().can_load())
        };
        let mut equalities = (self.comparisons_holding_at(latch))
            .filter(|it| it.cond == IntCC::Equal && it.from.block() >= header);
        equalities.find_map(|check| {
            let (site, branch) = (check.from, self.terminator(check.from.block()));
            let is_implied = self.site(branch) == site.before()
                && is_loaded(check.lhs)
                && is_nonzero(check.rhs?, site)
                && self.signed(check.rhs?).is_none()
                && !is_nonzero(check.lhs, site);
            is_implied.then_some(LastTurn {
                branch,
                edge: site.edge? as usize,
                cond: IntCC::NotEqual,
                value: check.lhs,
                limit: 0,
                is_equivalent: false,
            })
        })
    }

    /// What each counter or stock that the loop tests starts from, and on which edge.
    pub fn starts_of_tested_counters(
        &self,
        header: BlockId,
    ) -> impl Iterator<Item = (Value, Site)> {
        let is_spent = |it: &Carried| {
            operands_of(self.func, it.next, Opcode::Isub).is_some_and(|[from, _]| from == it.value)
        };
        self.all_carried(header)
            .filter(move |it| it.step.is_some() || is_spent(it))
            .filter(|it| {
                self.checks_of(it.value, it.latch)
                    .any(|check| !ends_by_wrapping(it, check))
            })
            .map(|it| (it.start, it.entrance))
    }

    /// The tests of a loop's counters that hold on its way round.
    fn counter_limits(&self, header: BlockId) -> impl Iterator<Item = &Check> {
        let counters = self.all_carried(header).filter(|it| it.step.is_some());
        counters.flat_map(|it| self.checks_of(it.value, it.latch))
    }

    /// A limit of one of those that is a number, and no constant on each path.
    pub fn variable_limit(&self, header: BlockId) -> Option<Value> {
        self.counter_limits(header).find_map(|check| {
            let limit = check.rhs.filter(|&it| self.origin(it).object().is_none())?;
            (!self.bounds(limit, check.from.before(), true).exact)
                .then(|| unextended(self.func, limit))
        })
    }

    /// Whether a loop goes on until a counter equals a variable that has a short range, or reaches it by its step.
    pub fn ends_at_a_variable(&self, header: BlockId) -> bool {
        self.counter_limits(header).any(|check| {
            let span = |limit| Span::of(&self.bounds(limit, check.from.before(), false).actual);
            (check.cond == IntCC::NotEqual || self.is_stepped_counter(check.lhs))
                && check
                    .rhs
                    .is_some_and(|it| (1..MOST_TURNS).contains(&span(it).width()))
        })
    }

    /// A counter that ends its loop, and that starts from a constant and is tested only against such.
    pub fn plain_counter(&self, header: BlockId) -> Option<Value> {
        let is_variable = |it| self.signed(it).is_none() && self.origin(it).object().is_none();
        let is_plain = |it: &Carried| {
            it.step.is_some()
                && self.signed(it.start).is_some()
                && !self
                    .any_checks_of(it.value)
                    .any(|it| it.rhs.is_some_and(is_variable))
                && self.checks_of(it.value, it.latch).any(|it| !it.is_hidden)
                && self.most_turns(header, |other| other == it.value).is_some()
        };
        self.all_carried(header).find(is_plain).map(|it| it.value)
    }

    /// Whether a counter itself is compared with a limit that is a constant on each path, and cannot step over that.
    pub fn has_plain_limit(&self, header: BlockId) -> bool {
        self.all_carried(header).any(|counter| {
            let is_limit = |it: &Check| {
                [counter.value, counter.next].contains(&it.lhs)
                    && !it.is_hidden
                    && match (it.cond.without_equal().unsigned(), counter.step) {
                        (IntCC::NotEqual, Some(step)) => step.abs() == 1,
                        (IntCC::UnsignedLessThan, Some(1..))
                        | (IntCC::UnsignedGreaterThan, Some(..0)) => true,
                        _ => false,
                    }
                    && self.exact_sides(it)[1]
            };
            self.tests_of(counter).any(is_limit)
        })
    }

    /// Whether the loop tests a counter that is a constant on each path.
    pub fn has_exact_counter(&self, header: BlockId) -> bool {
        self.all_carried(header).any(|it| {
            it.step.is_some()
                && self.checks_of(it.value, it.latch).next().is_some()
                && self.bounds(it.value, it.latch, true).exact
        })
    }

    fn exact_sides(&self, check: &Check) -> [bool; 2] {
        let is_exact = |it| self.bounds(it, check.from.before(), true).exact;
        [is_exact(check.lhs), check.rhs.is_none_or(is_exact)]
    }

    /// Whether `value` is a counter whose start and step are from 0 to `most`.
    pub fn rises_slowly(&self, value: Value, most: i64) -> bool {
        let is_small = |number| (0..=most).contains(&number);
        (self.carried(value)).is_some_and(|it| {
            it.step.is_some_and(is_small) && self.signed(it.start).is_some_and(is_small)
        })
    }

    fn last_turn(&self, counter: Carried, check: &Check) -> Option<LastTurn> {
        let (site, is_signed) = (check.from, check.cond != check.cond.unsigned());
        let step = counter.step?;
        let (branch, edge) = (self.terminator(site.block()), site.edge? as usize);
        let span = |known: Known| Span::of(&known.actual);
        let limits = span((check.rhs).map_or(Known::constant(0), |it| {
            self.bounds(it, site.before(), is_signed)
        }));
        let starts = span(self.bounds(counter.start, site.before(), is_signed));
        let gap = i64::from(check.cond == check.cond.without_equal());
        let is_ordered = match check.cond {
            IntCC::NotEqual if step < 0 && limits == (Span { min: 0, max: 0 }) => true,
            IntCC::NotEqual => self.prover(site, None).stops_short(check, false).is_some(),
            _ => true,
        };
        let (cond, limit, first) = match step > 0 {
            true => (
                IntCC::SignedLessThanOrEqual,
                limits.max.checked_sub(gap)?,
                starts.min,
            ),
            false => (
                IntCC::SignedGreaterThanOrEqual,
                limits.min.checked_add(gap)?,
                starts.max,
            ),
        };
        let half = 1 << (self.ty(check.lhs).bits().min(32) - 1);
        let (least, most) = if is_signed {
            (-half, half - 1)
        } else {
            (0, 2 * half - 1)
        };
        let tested = *self.func.dfg.inst_args(branch).first()?;
        let is_alone = tested == check.lhs
            || matches!(definition(self.func, tested), Some(InstructionData::IntCompare { args, .. }) if args.contains(&check.lhs));
        let is_sound = self.site(branch) == site.before()
            && is_ordered
            && limits.lies_within(least, i64::MAX)
            && (least..=most).contains(&limit);
        (is_sound && limit.abs_diff(first) <= MOST_TURNS * step.unsigned_abs()).then_some(
            LastTurn {
                branch,
                edge,
                cond: if is_signed { cond } else { cond.unsigned() },
                value: check.lhs,
                limit,
                is_equivalent: is_alone && limits.min == limits.max,
            },
        )
    }
}

/// As in `for (i = n - 1; i < n; i--)`. No start shows the verifier where that ends.
fn ends_by_wrapping(counter: &Carried, check: &Check) -> bool {
    counter.step.is_some_and(|it| it < 0) && check.limit().is_some_and(|it| !it.1.is_signed)
}
