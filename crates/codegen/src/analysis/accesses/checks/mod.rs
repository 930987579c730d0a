//! What the branches, selects and conditional traps have compared, and where that holds.

mod collect;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::extremes::Reversible;
use super::{Accesses, Site};
use crate::clif::{
    constant, constant_divisor, constant_factor, definition, edges, is_equality, is_logic,
    is_merge, is_truth, operands_of, unchecked_opcode, unextended, word_operation,
};
use crate::collections::Lists;
use crate::mir::BlockId;
use crate::target::Quirk;
use crate::unit::Intrinsic;

/// Only the latest checks of a value are read, which keeps the time linear.
const MOST_READ: usize = 32;

/// A join of more ways than this is not searched for checks that they all make.
const MOST_WAYS: usize = 4;

/// How many instructions lie between a compared value and another that learns from it.
pub(super) const MOST_LINKS: usize = 3;

type Ways = SmallVec<[Site; MOST_WAYS]>;

/// `lhs cond rhs` holds at `from`, and in what that dominates.
#[derive(Clone, Copy)]
pub(super) struct Check {
    pub cond: IntCC,
    pub lhs: Value,
    /// None is zero.
    pub rhs: Option<Value>,
    pub from: Site,
    /// It follows from a test of something else, so the verifier learns nothing of `lhs`.
    pub is_hidden: bool,
    /// The block that is entered by this edge alone. With an edge and no block, it holds on the edge alone.
    block: Option<BlockId>,
}

impl Check {
    pub fn hidden(cond: IntCC, lhs: Value, rhs: Option<Value>, from: Site) -> Self {
        Self {
            cond,
            lhs,
            rhs,
            from,
            is_hidden: true,
            block: None,
        }
    }
}

/// What a test has shown of a number, besides any range.
#[derive(Clone, Copy)]
pub(super) enum Bits {
    /// It has no bit of this mask.
    Clear(u64),
    NoMultipleOf(u64),
}

/// A comparison that gave `is_true` in what `block` dominates, after `branch`.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub comparison: Inst,
    pub is_true: bool,
    pub branch: Inst,
    pub block: BlockId,
}

pub(super) struct Checks {
    /// By the value that is compared, and by those from which that is made reversibly.
    of_numbers: Lists<Check>,
    /// Those that show a pointer to lie before another, by its base and by its root.
    of_pointers: Lists<Check>,
    /// The last of those that were against the packet's end.
    against_end: Vec<Check>,
    unequal_to_end: Vec<Check>,
    /// Those that compare two numbers, in the order of their positions.
    comparisons: Vec<Check>,
    /// In the same order, if the function has the packet's length.
    outcomes: Vec<Outcome>,
}

/// The last few that come before `site`.
fn latest(all: &[Check], site: Site) -> &[Check] {
    let earlier = &all[..all.partition_point(|it| it.from.position <= site.position)];
    &earlier[earlier.len().saturating_sub(MOST_READ)..]
}

impl Accesses<'_> {
    fn checks(&self) -> &Checks {
        self.checks.get_or_init(|| collect::collect(self))
    }

    fn holding<'c>(
        &'c self,
        all: &'c [Check],
        site: Site,
    ) -> impl DoubleEndedIterator<Item = &'c Check> {
        latest(all, site)
            .iter()
            .filter(move |check| match (check.from.edge, check.block) {
                (Some(_), _) if check.from == site => true,
                (Some(_), block) => {
                    block.is_some_and(|it| self.graph.cfg.dominates(it, site.block()))
                }
                (None, _) => {
                    check.from.position < site.position && self.dominates(check.from, site)
                }
            })
    }

    /// The checks that hold at `site` and say something of `value`, the earliest first.
    pub(super) fn checks_of(
        &self,
        value: Value,
        site: Site,
    ) -> impl DoubleEndedIterator<Item = &Check> {
        self.holding(self.checks().of_numbers.of(value), site)
    }

    /// Those that show a pointer that was made from `from` to be below another, or not above it.
    pub(super) fn checks_of_pointer(
        &self,
        from: Value,
        site: Site,
    ) -> impl Iterator<Item = &Check> {
        self.holding(self.checks().of_pointers.of(from), site).rev()
    }

    /// The last few comparisons of two numbers that hold at `site`, each both ways round.
    pub(super) fn comparisons_holding_at(&self, site: Site) -> impl Iterator<Item = &Check> {
        self.holding(&self.checks().comparisons, site)
    }

    /// The comparison that the block's branch tests, or the two that it joins.
    pub fn comparisons_of(&self, block: BlockId) -> impl Iterator<Item = Inst> {
        let tested = match self.func.dfg.insts[self.terminator(block)] {
            InstructionData::Brif { arg, .. } => Some(arg),
            _ => None,
        };
        let joined = tested.and_then(|it| {
            operands_of(self.func, it, Opcode::Band)
                .or_else(|| operands_of(self.func, it, Opcode::Bor))
        });
        let insts = (tested.into_iter().chain(joined.into_iter().flatten()))
            .filter_map(|it| self.func.dfg.value_def(it).inst());
        insts.filter(|&it| self.func.dfg.insts[it].opcode() == Opcode::Icmp)
    }

    pub(super) fn outcomes(&self) -> &[Outcome] {
        &self.checks().outcomes
    }

    pub(super) fn checks_against_end(&self, site: Site) -> impl Iterator<Item = &Check> {
        self.holding(&self.checks().against_end, site).rev()
    }

    pub(super) fn checks_unequal_to_end(&self, site: Site) -> impl Iterator<Item = &Check> {
        self.holding(&self.checks().unequal_to_end, site).rev()
    }

    /// Whether some test or bound has a form that only the optimiser brings into sight.
    pub fn has_hidden_checks(&self) -> bool {
        let func = self.func;
        let is_respelt = |value| {
            let mut flags = self.choices(value).take(MOST_READ).peekable();
            is_logic(func, value)
                || (flags.peek().is_some() && flags.all(|it| is_logic(func, it.0)))
        };
        let is_hidden = |check: &Check| {
            let is_limit = matches!(
                word_operation(func, check.lhs),
                Some((Opcode::Umin | Opcode::Bor, ..))
            );
            is_respelt(check.lhs) || (check.cond == IntCC::Equal && is_limit)
        };
        let hides_one = |inst| match func.dfg.insts[inst] {
            InstructionData::BranchTable { arg, .. } => is_respelt(arg),
            data => data.opcode() == Opcode::Bmask || unchecked_opcode(data.opcode()).is_some(),
        };
        self.checks().of_numbers.all().iter().any(is_hidden) || self.instructions().any(hides_one)
    }

    pub(super) fn equates_packet_end(&self) -> bool {
        !self.ends.is_empty() && !self.checks().unequal_to_end.is_empty()
    }

    /// Whether some paths to `site` may have bounded `value`, though not all of them by one check.
    pub fn is_checked_on_the_way(&self, value: Value, site: Site) -> bool {
        let all = self.checks().of_numbers.of(value);
        latest(all, site)
            .iter()
            .any(|check| !is_equality(check.cond) && !self.dominates(check.from, site))
    }

    /// The edges into a join of a few paths.
    fn ways_into(&self, block: BlockId) -> Option<Ways> {
        let (func, preds) = (self.func, self.graph.cfg.preds(block));
        if !(2..=MOST_WAYS).contains(&preds.len()) || self.graph.cfg.is_header(block) {
            return None;
        }
        let way = |&pred| {
            let branch = self.terminator(pred);
            let mut indices = (edges(func, branch).iter().enumerate())
                .filter(|(_, edge)| edge.block(&func.dfg.value_lists) == self.graph.blocks[block]);
            let (site, first) = (self.site(branch), indices.next()?.0);
            Some(indices.next().map_or(site.along(first), |_| site))
        };
        preds.iter().map(way).collect()
    }

    /// The edges into the last join before `site`, if each has checked `value` in its own way.
    pub(super) fn ways_with_checks(&self, value: Value, site: Site) -> Option<Ways> {
        self.ways_with(self.checks().of_numbers.of(value), value, site)
    }

    /// The same for the pointers that are made from `base`.
    pub(super) fn ways_with_pointer_checks(&self, base: Value, site: Site) -> Option<Ways> {
        self.ways_with(self.checks().of_pointers.of(base), base, site)
    }

    fn ways_with(&self, checks: &[Check], value: Value, site: Site) -> Option<Ways> {
        let cfg = &self.graph.cfg;
        checks.get(1)?;
        let above = std::iter::successors(Some(site.block()), |&it| Some(cfg.idom(it)));
        let mut joins = (above.take(MOST_WAYS)).take_while(|&it| it > self.home(value));
        let join = joins.find(|&it| cfg.preds(it).len() > 1)?;
        let parting = self.site(self.terminator(cfg.idom(join))).position;
        let is_checked = |&way: &Site| {
            (self.holding(checks, way).next_back()).is_some_and(|it| it.from.position >= parting)
        };
        self.ways_into(join).filter(|it| it.iter().all(is_checked))
    }

    /// Whether the verifier may know something of `value` on one path to `site`, and not on another.
    pub fn depends_on_the_path(&self, value: Value, site: Site) -> bool {
        let is_ever_checked = !latest(self.checks().of_numbers.of(value), site).is_empty();
        (is_ever_checked || is_merge(self.func, value))
            && self.checks_of(value, site).next().is_none()
    }

    fn is_test_for_zero(&self, check: &Check) -> bool {
        is_equality(check.cond)
            && check
                .rhs
                .is_none_or(|it| constant(self.func, it) == Some(0))
    }

    /// Whether `value` is tested anywhere, other than for zero.
    pub fn is_ever_limited(&self, value: Value) -> bool {
        let all = self.checks().of_numbers.of(value);
        all.len() > MOST_READ || !all.iter().all(|it| self.is_test_for_zero(it))
    }

    /// The comparisons of `value`, or of what is made from it, anywhere.
    pub(super) fn any_checks_of(&self, value: Value) -> impl Iterator<Item = &Check> {
        self.checks().of_numbers.of(value).iter().take(MOST_READ)
    }

    /// The conditions of the last few tests of `value` itself before `site`, on any path.
    fn tests_before(&self, value: Value, site: Site) -> impl Iterator<Item = IntCC> {
        let all = latest(self.checks().of_numbers.of(value), site).iter();
        all.filter(move |it| it.lhs == value).map(|it| it.cond)
    }

    pub fn is_limited_before(&self, value: Value, site: Site) -> bool {
        !self.tests_before(value, site).all(is_equality)
    }

    /// Whether a 64-bit jump may have tested an `i32` that was widened with zeros.
    pub(super) fn has_lost_signed_range(&self, value: Value, site: Site) -> bool {
        let is_widened = |it: &Check| it.lhs != value && self.narrowest(it.lhs) == value;
        (self.target.has_quirk(Quirk::Jump64LosesSignedWord)
            && self.tests_before(value, site).any(is_equality))
            || (self.target.has_quirk(Quirk::WidenedTestLosesSignedWord)
                && latest(self.checks().of_numbers.of(value), site)
                    .iter()
                    .any(is_widened))
    }

    /// The edges of `branch` on which a comparison that `is_wanted` would contradict what else is known.
    pub fn impossible_edges(
        &self,
        branch: Inst,
        is_wanted: impl Fn(IntCC, Option<BlockId>) -> bool,
    ) -> impl Iterator<Item = usize> {
        (self.comparisons_at(branch))
            .filter(move |it| is_wanted(it.cond, it.block))
            .filter(|it| self.cannot_hold(it, it.from))
            .filter_map(|it| Some(it.from.edge? as usize))
    }

    /// The same for the way past a conditional trap.
    pub fn always_traps(&self, trap: Inst) -> bool {
        let next = self.func.layout.next_inst(trap).map(|it| self.site(it));
        (self.comparisons_at(trap)).any(|it| next.is_some_and(|next| self.cannot_hold(it, next)))
    }

    /// `site` is the first place at which `check` holds.
    fn cannot_hold(&self, check: &Check, site: Site) -> bool {
        let before = check.from.before();
        let is_known =
            self.is_narrowed(check.lhs, before) || self.checks_of(check.lhs, site).nth(1).is_some();
        is_known && self.is_contradicted(check.lhs, site)
    }

    fn comparisons_at(&self, inst: Inst) -> impl Iterator<Item = &Check> {
        let (all, position) = (&self.checks().comparisons, self.site(inst).position);
        (all[all.partition_point(|it| it.from.position < position)..].iter())
            .take_while(move |it| it.from.position == position)
    }

    /// Whether a check has shown `value` to be zero at `site`, or not to be.
    pub fn nullness(&self, value: Value, site: Site) -> Option<bool> {
        self.checks_of(value, site).find_map(|check| {
            (check.lhs == value && self.is_test_for_zero(check))
                .then_some(check.cond == IntCC::Equal)
        })
    }

    /// The number whose remainder or masked bits `check` compares with zero, and what that shows of it.
    pub(super) fn as_test_of_bits(&self, check: &Check) -> Option<(Value, Bits)> {
        let (opcode, [number, by], _) = word_operation(self.func, check.lhs)?;
        let whole = unextended(self.func, number);
        let is_zero = check.rhs.is_none_or(|it| self.signed(it) == Some(0));
        (is_zero && self.origin(whole).object().is_none()).then_some(())?;
        let unit = match (opcode, self.signed(by)?) {
            (Opcode::Urem | Opcode::Srem, unit @ 2..) => unit as u64,
            (Opcode::Band, mask @ 1..) if (mask as u64 + 1).is_power_of_two() => mask as u64 + 1,
            // It has the upper bits, and so sets a limit.
            (Opcode::Band, mask) if mask < 0 && check.cond == IntCC::Equal => {
                return Some((number, Bits::Clear(constant(self.func, by)?)));
            }
            _ => return None,
        };
        match check.cond {
            // No change of width touches the lowest byte.
            IntCC::Equal => {
                (unit.is_power_of_two() && unit <= 256).then_some((whole, Bits::Clear(unit - 1)))
            }
            _ => check
                .is_unequal()
                .then_some((number, Bits::NoMultipleOf(unit))),
        }
    }

    /// The operands of `value` whose range follows from its own, given that of any other operand.
    pub(super) fn reversible_operands(&self, value: Value) -> [Option<Value>; 2] {
        let is_variable =
            |&it: &Value| constant(self.func, it).is_none() && self.ty(it).bits() <= 64;
        match definition(self.func, value) {
            _ if let Some((operand, 1..)) = constant_factor(self.func, value) => {
                [Some(operand), None]
            }
            _ if let Some((operand, _, false)) = constant_divisor(self.func, value) => {
                [Some(operand), None]
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce,
                arg,
            }) => [Some(arg), None],
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd | Opcode::Isub,
                args,
            }) => args.map(Some),
            Some(InstructionData::Call { .. }) => [self.operand_of(value, Intrinsic::Forget), None],
            _ => [self.as_reversible(value).map(|it| it.0), None],
        }
        .map(|it| it.filter(is_variable))
    }

    /// The one variable from which `value` is made, and how.
    pub(super) fn as_reversible(&self, value: Value) -> Option<(Value, Reversible)> {
        let (opcode, operand, constant) = match definition(self.func, value)? {
            InstructionData::Unary { opcode, arg } => (opcode, arg, None),
            InstructionData::Binary { opcode, args } => (opcode, args[0], self.signed(args[1])),
            _ => return None,
        };
        let bits = Some(self.ty(value).bits()).filter(|&it| it <= 64)?;
        let operation = Reversible::new(opcode, bits, constant)?;
        (self.origin(operand).object().is_none() && !is_truth(self.func, operand))
            .then_some((operand, operation))
    }
}
