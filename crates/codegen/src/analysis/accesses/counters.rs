//! The parameters of a loop that move in equal steps, and the tests by which they end it.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::checks::Check;
use super::{Accesses, Site, Span};
use crate::clif::definition;
use crate::mir::BlockId;
use crate::value::Known;

/// How many of a header's parameters are looked at.
const MOST_PARAMS: usize = 8;

/// Each turn leaves the verifier a pending branch or two, and it allows 8,192.
const MOST_TURNS: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub value: Value,
    pub header: BlockId,
    pub start: Value,
    pub step: i64,
    /// The sum of `value` and `step`.
    pub next: Value,
    pub latch: Site,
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
    pub(super) fn counter(&self, value: Value) -> Option<Counter> {
        let (header, mut choices) = (self.header_of(value)?, self.choices(value));
        let [Some((start, entrance)), Some((next, latch)), None] = [(); 3].map(|()| choices.next())
        else {
            return None;
        };
        let InstructionData::Binary {
            opcode,
            args: [from, by],
        } = definition(self.func, next)?
        else {
            return None;
        };
        let by = i64::from(i32::try_from(self.signed(by)?).ok()?);
        let step = match opcode {
            Opcode::Iadd => by,
            Opcode::Isub => -by,
            _ => return None,
        };
        let is_loop = entrance.block() < header && self.graph.cfg.dominates(header, latch.block());
        (is_loop && from == value && step != 0).then_some(Counter {
            value,
            header,
            start,
            step,
            next,
            latch,
        })
    }

    pub(super) fn counters(&self, header: BlockId) -> impl Iterator<Item = Counter> {
        let params = self.func.dfg.block_params(self.graph.blocks[header]).iter();
        params.take(MOST_PARAMS).filter_map(|&it| self.counter(it))
    }

    /// A test against a constant that would end a loop, whose own tests a verifier decides only if
    /// it follows comparisons of two variables and `!=`.
    pub fn hidden_last_turn(&self, header: BlockId) -> Option<LastTurn> {
        let mut hidden = Vec::new();
        for counter in self
            .counters(header)
            .filter(|it| self.origin(it.value).object().is_none())
        {
            for check in self
                .checks_of(counter.value, counter.latch)
                .filter(|it| !it.is_hidden)
            {
                let is_exact = |it| self.bounds(it, check.from.before(), true).exact;
                let exact = [is_exact(check.lhs), check.rhs.is_none_or(is_exact)];
                let onward = if counter.step > 0 {
                    IntCC::UnsignedLessThan
                } else {
                    IntCC::UnsignedGreaterThan
                };
                match (check.cond, exact) {
                    (IntCC::NotEqual, [true, true]) => return None,
                    (IntCC::NotEqual, _) => hidden.push((counter, check)),
                    (cond, _) if cond.without_equal().unsigned() != onward => {}
                    (_, [false, false]) => hidden.push((counter, check)),
                    _ => return None,
                }
            }
        }
        (hidden.into_iter()).find_map(|(counter, check)| self.last_turn(counter, check))
    }

    /// Whether `value` is a counter whose start and step are from 0 to `most`.
    pub fn rises_slowly(&self, value: Value, most: i64) -> bool {
        let is_small = |number| (0..=most).contains(&number);
        (self.counter(value))
            .is_some_and(|it| is_small(it.step) && self.signed(it.start).is_some_and(is_small))
    }

    fn last_turn(&self, counter: Counter, check: &Check) -> Option<LastTurn> {
        let (site, is_signed) = (check.from, check.cond != check.cond.unsigned());
        let (branch, edge) = (self.terminator(site.block()), site.edge? as usize);
        let span = |known: Known| Span::of(&known.actual);
        let limits = span((check.rhs).map_or(Known::constant(0), |it| {
            self.bounds(it, site.before(), is_signed)
        }));
        let starts = span(self.bounds(counter.start, site.before(), is_signed));
        let gap = i64::from(check.cond == check.cond.without_equal());
        let is_ordered = match check.cond {
            IntCC::NotEqual if counter.step < 0 && limits == (Span { min: 0, max: 0 }) => true,
            IntCC::NotEqual => self.prover(site, None).stops_short(check, false).is_some(),
            _ => true,
        };
        let (cond, limit, first) = match counter.step > 0 {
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
        (is_sound && limit.abs_diff(first) <= MOST_TURNS * counter.step.unsigned_abs()).then_some(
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
