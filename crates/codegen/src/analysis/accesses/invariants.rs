//! The true ranges of all the loops' parameters together, as a fixed point.
//!
//! The induction that a question makes is quicker, but it takes one parameter at a time.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value};
use rustc_hash::FxHashMap;

use super::checks::Check;
use super::counters::Carried;
use super::operations::{both, extend};
use super::{Accesses, Site, Span};
use crate::clif::operands_of;
use crate::value::{Known, Range};

/// Ranges give turns, which bound what the loops add up, which gives more ranges.
const PASSES: usize = 2;

const MOST_PARAMS: usize = 128;

/// In these a range grows only as far as it must, or to a limit.
const EARLY_ROUNDS: usize = 5;

/// A range that has not settled after so many rounds is given up.
const MOST_ROUNDS: usize = 12;

/// Supposing that a number stays within this shows that its steps do not wrap.
const FAR: i64 = 1 << 29;

#[derive(Default)]
pub(crate) struct Invariants(FxHashMap<Value, Known>);

#[derive(Clone, Copy)]
struct Param {
    value: Value,
    is_signed: bool,
    /// It holds whatever is supposed of the others.
    proved: Known,
    supposed: Span,
}

impl Accesses<'_> {
    /// From now on a question may also take all the steps that it needs. The `earlier` ranges were
    /// found before changes that keep what each value is.
    pub fn find_invariants(&mut self, earlier: &Invariants) {
        self.is_thorough = true;
        self.header_checks = self.checks_of_every_turn();
        if !self.header_checks.is_empty() {
            self.checks.take();
        }
        self.forget_answers();
        let as_param = |value| {
            let (mut proved, ty) = (self.question().of_choice(value), self.ty(value));
            proved.actual = (earlier.0.get(&value))
                .map_or(proved.actual, |it| both(it.actual, proved.actual, ty));
            Param {
                value,
                is_signed: ty.bits() >= 32,
                proved,
                supposed: Span { min: 0, max: 0 },
            }
        };
        let mut params = Vec::from_iter(self.params_of_loops().map(as_param));
        // No question may make an induction of its own, and keep it, while ranges are only supposed.
        self.invariants = params.iter().map(|it| (it.value, it.proved)).collect();
        params.truncate(MOST_PARAMS);
        let are_known = params.iter().all(|it| earlier.0.contains_key(&it.value));
        for _ in 0..PASSES {
            let before = (self.invariants.clone(), self.progress.len());
            if !are_known {
                self.find_fixed_point(&mut params);
            }
            self.forget_answers();
            self.find_progress();
            params.iter_mut().for_each(|it| self.narrow_by_turns(it));
            if (&self.invariants, self.progress.len()) == (&before.0, before.1) {
                break;
            }
        }
    }

    pub fn invariants(&self) -> Invariants {
        Invariants(self.invariants.clone())
    }

    fn find_fixed_point(&mut self, params: &mut [Param]) {
        if self.ascend(params) {
            (params.iter_mut()).for_each(|it| it.proved = self.invariants[&it.value]);
        }
        (params.iter()).for_each(|it| _ = self.invariants.insert(it.value, it.proved));
        self.forget_answers();
        let widest = self.invariants.clone();
        params.iter_mut().for_each(|it| self.narrow(it));
        if self.invariants != widest {
            params.iter_mut().for_each(|it| self.narrow(it));
        }
    }

    fn narrow_by_turns(&mut self, param: &mut Param) {
        let header = self.home(param.value);
        let known = (self.question()).within_its_turns(param.value, header, param.proved);
        param.proved.actual = known.actual;
        self.invariants.insert(param.value, param.proved);
        self.forget_answers();
    }

    /// For a function that has been widened: what the verifier has forgotten is not worth any steps.
    pub fn follow_only_counters(&mut self) {
        self.is_thorough = true;
        let others = self.params_of_loops().filter(|&it| !self.is_counter(it));
        self.invariants = others.map(|it| (it, Known::NOTHING)).collect();
    }

    fn params_of_loops(&self) -> impl Iterator<Item = Value> {
        let params = self.headers().flat_map(|it| self.params(it));
        params.filter(|&it| self.ty(it).bits() <= 64 && self.origin(it).offset().is_none())
    }

    pub(super) fn forget_answers(&mut self) {
        self.spans.get_mut().clear();
        self.settled.get_mut().clear();
        self.answers.get_mut().clear();
        self.doubtful_lengths.take();
    }

    fn suppose(&mut self, param: &mut Param, span: Span) {
        let range = Range::between(span.min as u64, span.max as u64);
        let actual = both(range, param.proved.actual, self.ty(param.value));
        param.supposed = span;
        self.invariants.insert(
            param.value,
            Known {
                actual,
                ..param.proved
            },
        );
        self.forget_answers();
    }

    /// Widens the ranges from those of the first turn. Tells whether they then hold in every turn.
    fn ascend(&mut self, params: &mut [Param]) -> bool {
        for param in params.iter_mut() {
            let first = self.passed_to(param, true);
            self.suppose(param, first);
        }
        (0..MOST_ROUNDS).any(|round| {
            let mut is_settled = true;
            for param in params.iter_mut() {
                let (was, found) = (param.supposed, self.passed_to(param, false));
                let span = self.widened_to(param, found, round < EARLY_ROUNDS);
                if span != was {
                    is_settled = false;
                    self.suppose(param, span);
                }
            }
            is_settled
        })
    }

    /// At first a range goes only to the next limit that the parameter is compared with, if any.
    fn widened_to(&self, param: &Param, found: Span, is_early: bool) -> Span {
        let (was, all) = (param.supposed, self.span_of(param, param.proved.actual));
        let stops = match is_early {
            true => self.limits_of(param),
            false => vec![-FAR, 0, FAR],
        };
        let otherwise = if is_early { found } else { all };
        let below = stops.iter().copied().filter(|&it| it <= found.min).max();
        let above = stops.iter().copied().filter(|&it| it >= found.max).min();
        let mut span = was;
        if found.min < was.min {
            span.min = below.unwrap_or(otherwise.min).max(all.min);
        }
        if found.max > was.max {
            span.max = above.unwrap_or(otherwise.max).min(all.max);
        }
        span
    }

    /// Just beyond what it, its next value or a sum with either is compared with, and any invariant that it is taken from.
    fn limits_of(&self, param: &Param) -> Vec<i64> {
        let mut limits = Vec::new();
        let Some(Carried {
            value,
            next,
            latch,
            header,
            ..
        }) = self.carried(param.value)
        else {
            return limits;
        };
        let ends_the_loop = |check: &Check| self.dominates(check.from, latch);
        for check in [value, next]
            .into_iter()
            .flat_map(|it| self.any_checks_of(it))
        {
            let whole = operands_of(self.func, check.lhs, Opcode::Isub);
            let whole = whole
                .map(|it| it[0])
                .filter(|&it| self.is_invariant(it, header));
            let most = |it| Span::of(&self.bounds(it, check.from.before(), true).actual).max;
            limits.extend(whole.map(most));
            let known = match check.rhs {
                None => Known::constant(0),
                Some(it) if self.signed(it).is_some() || ends_the_loop(check) => {
                    self.bounds(it, check.from.before(), param.is_signed)
                }
                // It may only be following the parameter.
                Some(_) => continue,
            };
            let Span { min, max } = Span::of(&known.actual);
            let (below, above) = ([min, min.saturating_sub(1)], [max, max.saturating_add(1)]);
            match check.cond.without_equal().unsigned() {
                IntCC::UnsignedLessThan if min < max => limits.extend(above),
                IntCC::UnsignedGreaterThan if min < max => limits.extend(below),
                _ => limits.extend(below.into_iter().chain(above)),
            }
        }
        limits
    }

    /// A parameter that some turns only hand on would keep any range, so it starts again from its first.
    fn narrow(&mut self, param: &mut Param) {
        param.supposed = self.span_of(param, param.proved.actual);
        let (any, first) = (self.passed_to(param, false), self.passed_to(param, true));
        self.suppose(param, first);
        let least = self.passed_to(param, false);
        let sides = [
            least,
            Span {
                max: any.max,
                ..least
            },
            Span {
                min: any.min,
                ..least
            },
        ];
        let holds = |this: &mut Self, param: &mut Param, span: Span| {
            this.suppose(param, span);
            this.passed_to(param, false).lies_within(span.min, span.max)
        };
        if !sides.into_iter().any(|it| holds(self, param, it)) {
            self.suppose(param, any);
        }
        param.proved = self.invariants[&param.value];
    }

    fn span_of(&self, param: &Param, range: Range) -> Span {
        Span::of(&extend(range, self.ty(param.value), param.is_signed))
    }

    /// What the edges into its loop pass to `param`, and unless `only_first`, those round it.
    fn passed_to(&self, param: &Param, only_first: bool) -> Span {
        let (header, all) = (
            self.home(param.value),
            self.span_of(param, param.proved.actual),
        );
        let choices = (self.choices(param.value)).filter(|it| !only_first || it.1.block() < header);
        let spans = choices.filter_map(|(choice, edge)| {
            let range = self.question().of_chosen(param.value, choice, edge).actual;
            let span = (!range.is_empty()).then(|| self.span_of(param, range))?;
            Some(match only_first {
                true => span,
                false => self.by_relations(param, choice, edge, span),
            })
        });
        let within = |it: Span| Span {
            min: it.min.max(all.min),
            max: it.max.min(all.max),
        };
        (spans
            .reduce(Span::union)
            .map(within)
            .filter(|it| it.min <= it.max))
        .unwrap_or(all)
    }

    /// Brings each end of `span` back within what is supposed, if comparisons show that `choice` is.
    fn by_relations(&self, param: &Param, choice: Value, edge: Site, mut span: Span) -> Span {
        let wanted = param.supposed;
        if span.lies_within(wanted.min, wanted.max) || !self.origin(choice).is_number() {
            return span;
        }
        let mut prover = self.prover(edge, None);
        let Some(sum) = prover.number(choice, param.is_signed) else {
            return span;
        };
        if span.max > wanted.max && prover.is_at_most(&sum, wanted.max) {
            span.max = wanted.max;
        }
        // A count that falls may reach zero, if the test that ends its loop comes after.
        let mut ends = [wanted.min, wanted.min.min(0)].into_iter();
        let least = ends.find(|&it| span.min < it && prover.is_at_least(&sum, it));
        span.min = least.unwrap_or(span.min);
        span
    }
}
