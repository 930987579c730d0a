//! The range of a value at one place: what is true, and what the verifier sees.
//!
//! It is computed when it is asked for, from the operands and the checks. What is true of an
//! operand holds wherever it was learned. The verifier knows only what it knew of the operand when
//! the value was computed.
//!
//! Only the low bits of a narrow value's range mean anything. A pointer's range is its offset.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I16;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, StackSlot, Value, ValueDef};
use rustc_hash::FxHashMap;

use super::checks::{Bits, Check, MOST_LINKS};
use super::length::MOST_PACKET_LENGTH;
use super::operations::{
    admits, before_division, before_scaling, binary, bits_counted, both, either, extend, extended,
    followed, magnitude, refined, seen_if, without_last_multiple,
};
use super::{Accesses, Address, Site, Span};
use crate::clif::{
    constant, constant_divisor, constant_factor, definition, is_merge, is_sum, word_operation,
};
use crate::target::Quirk;
use crate::unit::Intrinsic;
use crate::value::numbers::{jump_cond, truncated, width};
use crate::value::{Known, Range, Tnum};

/// How many values one question looks at, and how deep. Beyond that nothing is known.
const MOST_STEPS: u32 = 400;
const MOST_THOROUGH_STEPS: u32 = 4 * MOST_STEPS;
const MOST_DEPTH: u32 = 48;

/// Each question earns some steps, and may spend what earlier ones left. So a large function cannot
/// ask many of the longest.
const STEPS_EARNED: u32 = 24;
pub(super) const FIRST_SAVINGS: u32 = 8 * MOST_STEPS;

/// An answer that took fewer steps is found again as quickly as it would be looked up.
const STEPS_WORTH_KEEPING: u32 = 6;

/// The bounds that took long to find, by the value and the two places that they were asked for.
pub(super) type Answers = FxHashMap<(Value, Site, Site), Known>;

pub(super) struct Question<'a, 'b> {
    pub accesses: &'a Accesses<'b>,
    pub steps: u32,
    allowed: u32,
    depth: u32,
    /// How often a limit has left something unknown.
    cuts: u32,
    /// What the parameters of the loops that are being looked at are supposed to be.
    pub supposed: Vec<(Value, Known)>,
    /// The answers that rest on that.
    answers: Answers,
    /// The supposition holds only in one turn, and so says nothing of what other parameters keep from earlier ones.
    pub is_of_one_turn: bool,
    /// The local arrays whose writes are being looked at.
    pub arrays: Vec<StackSlot>,
    /// An index has seemed to leave a table of constants.
    pub has_left_a_table: bool,
    /// Such an index is taken to stay within it, for a range that is then put to the proof.
    pub is_guessing: bool,
    /// The place of which it is asked whether the checks on the way there can all hold.
    doubted: Option<Site>,
    is_contradicted: bool,
}

impl<'b> Accesses<'b> {
    pub(super) fn question(&self) -> Question<'_, 'b> {
        let (earned, most) = match self.is_thorough {
            true => (MOST_THOROUGH_STEPS, MOST_THOROUGH_STEPS),
            false => (STEPS_EARNED, MOST_STEPS),
        };
        let savings = self.savings.get().saturating_add(earned);
        let steps = savings.min(most);
        self.savings.set(savings - steps);
        Question {
            accesses: self,
            steps,
            allowed: steps,
            depth: 0,
            cuts: 0,
            supposed: Vec::new(),
            answers: Answers::default(),
            is_of_one_turn: false,
            arrays: Vec::new(),
            has_left_a_table: false,
            is_guessing: false,
            doubted: None,
            is_contradicted: false,
        }
    }

    /// The range of a number, extended to 64 bits, or the offset of a pointer into its object.
    pub fn bounds(&self, value: Value, site: Site, is_signed: bool) -> Known {
        extended(
            self.question().of(value, site, site),
            self.ty(value),
            is_signed,
        )
    }

    /// The range of a number, in a turn in which a loop's parameter is as `supposed`.
    pub(super) fn bounds_if(&self, supposed: (Value, Known), value: Value, site: Site) -> Known {
        let mut question = self.question();
        question.supposed.push(supposed);
        question.is_of_one_turn = true;
        question.of_number(value, site, site)
    }

    /// The range that the sum of an address's variables would have, if it were computed at `site`.
    pub fn bounds_of_terms(&self, address: &Address, site: Site) -> Known {
        self.question().of_terms(address, site)
    }

    /// Whether the checks of `value` show that `site` is never reached.
    pub fn is_contradicted(&self, value: Value, site: Site) -> bool {
        let mut question = self.question();
        question.doubted = Some(site);
        question.of(value, site, site);
        question.is_contradicted
    }

    /// Whether anything may be known of `value` beyond its type. This is quicker than its bounds.
    pub fn is_narrowed(&self, value: Value, site: Site) -> bool {
        let is_computed = definition(self.func, value)
            .is_none_or(|it| !it.opcode().can_load() && !it.opcode().is_call());
        is_computed
            || self
                .checks_of(value, site)
                .any(|it| !matches!(it.cond, IntCC::NotEqual))
    }

    /// The outcome that `lhs cond rhs` always has, if the verifier would learn no bound from the
    /// test: it sees that outcome too, or the test is for equality.
    pub fn outcome(&self, lhs: Value, cond: IntCC, rhs: u64, site: Site) -> Option<bool> {
        let (ty, before) = (self.ty(lhs), self.question().of(lhs, site, site));
        let is_ruled_out = |cond| {
            let excludes = |range| !admits(range, ty, cond, Known::constant(rhs).actual);
            !before.exact
                && excludes(before.actual)
                && (cond == JumpCond::Eq || excludes(before.seen))
        };
        let ruled_out = [cond, cond.complement()]
            .map(jump_cond)
            .into_iter()
            .position(is_ruled_out);
        ruled_out.map(|it| it == 1)
    }

    /// Whether an old verifier may know less of the result than the operands' ranges would give.
    fn may_lose_range(&self, opcode: Opcode, args: [Value; 2]) -> bool {
        match opcode {
            // It follows a product only if its second factor is a constant, which a counter may not be.
            Opcode::Imul => args.iter().all(|&it| self.signed(it).is_none()),
            // It may know less of a sum's bits than its range shows.
            Opcode::Bor | Opcode::Bxor => {
                self.target.has_quirk(Quirk::RightShiftRoundsLowerHalf)
                    && self.ty(args[0]).bits() == 64
                    && is_sum(self.func, args[0])
            }
            _ => false,
        }
    }

    /// The range of a number read without its sign, and with it.
    pub fn both_bounds(&self, value: Value, site: Site) -> [Known; 2] {
        let known = self.question().of(value, site, site);
        [false, true].map(|is_signed| extended(known, self.ty(value), is_signed))
    }
}

impl Drop for Question<'_, '_> {
    fn drop(&mut self) {
        let savings = &self.accesses.savings;
        savings.set(savings.get().saturating_add(self.steps));
    }
}

impl Question<'_, '_> {
    pub fn has_most_steps_left(&self) -> bool {
        2 * self.steps > self.allowed && 2 * self.depth < MOST_DEPTH
    }

    /// Asks on the supposition that a loop's parameter is as `known`.
    pub fn supposing<T>(
        &mut self,
        param: Value,
        known: Known,
        ask: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.supposed.push((param, known));
        let outer = std::mem::take(&mut self.answers);
        let answer = ask(self);
        self.answers = outer;
        self.supposed.pop();
        answer
    }

    fn with_answers<T>(&mut self, work: impl FnOnce(&mut Answers) -> T) -> T {
        match self.supposed.is_empty() {
            true => work(&mut self.accesses.answers.borrow_mut()),
            false => work(&mut self.answers),
        }
    }

    /// What is true of `value` at `now`, and what the verifier knew of it at `then`.
    pub fn of(&mut self, value: Value, now: Site, then: Site) -> Known {
        let accesses = self.accesses;
        let (ty, origin) = (accesses.ty(value), accesses.origin(value));
        if let Some(number) = constant(accesses.func, value) {
            return Known::constant(truncated(ty, number));
        } else if let Some(offset) = origin.offset() {
            return Known::constant(offset as u64);
        } else if ty.bits() > 64 {
            return Known::NOTHING;
        }
        // A value may be reached along very many ways, through operands and through checks.
        let key = (self.doubted != Some(now)).then_some((value, now, then));
        if let Some(known) = key.and_then(|key| self.with_answers(|it| it.get(&key).copied())) {
            return known;
        } else if self.steps == 0 || self.depth == MOST_DEPTH {
            self.cuts += 1;
            return Known::NOTHING;
        }
        let (steps, cuts) = (self.steps, self.cuts);
        (self.steps, self.depth) = (self.steps - 1, self.depth + 1);
        let known = self.checked_value(value, now, then);
        self.depth -= 1;
        let is_whole = self.steps > 0 && cuts == self.cuts;
        if let Some(key) = key.filter(|_| is_whole && steps - self.steps >= STEPS_WORTH_KEEPING) {
            self.with_answers(|it| it.insert(key, known));
        }
        known
    }

    fn checked_value(&mut self, value: Value, now: Site, then: Site) -> Known {
        let accesses = self.accesses;
        let (ty, origin) = (accesses.ty(value), accesses.origin(value));
        let mut whole = None;
        let mut known = match accesses.func.dfg.value_def(value) {
            ValueDef::Result(inst, 0) if !is_merge(accesses.func, value) => {
                self.of_result(inst, value, now)
            }
            _ => {
                let mut known = self.of_choice(value);
                whole = Some(known.actual);
                if let Some(arm) = self.arm_taken(value, now) {
                    known.actual = both(self.of(arm, now, now).actual, known.actual, ty);
                }
                self.before_the_last_turn(value, known, [now, then])
            }
        };
        if origin.object().is_none() {
            if let Some(ways) = accesses.ways_with_checks(value, now) {
                known = self.checked_on_each_way(known, value, &ways, then);
            }
            let mut derived = None;
            // One range cannot hold a narrow number on both sides of zero less a gap, so an earlier
            // check may say more after a later one.
            let checks = || accesses.checks_of(value, now);
            let is_twice = ty.bits() < 64 && checks().nth(1).is_some();
            for check in checks().chain(is_twice.then(checks).into_iter().flatten()) {
                let is_known_then =
                    !check.is_hidden && (check.from.position < then.position || check.from == then);
                known = self.checked(known, value, check, is_known_then, &mut derived, now);
                known.actual = self.below_later_limits(known.actual, value, check, now);
            }
            known = whole
                .and_then(|it| self.at_whole_steps(value, &it, known))
                .unwrap_or(known);
            // The loss is on both sides of the test, and so outlasts their join. What was computed
            // from the value before the test may be scheduled after it.
            if ty.bits() == 32
                && !known.exact
                && Span::of(&extend(known.seen, ty, true)).min < 0
                && accesses.has_lost_signed_range(value, now)
            {
                known.seen = Range::ANY;
            }
        } else if accesses.is_thorough
            && let Some(most) = self.greatest_offset(value, now)
        {
            known.actual = (known.actual).intersect(Range::between(i64::MIN as u64, most as u64));
        }
        known
    }

    /// The verifier follows each way on its own, and so knows at least what it does on the worst.
    fn checked_on_each_way(
        &mut self,
        mut known: Known,
        value: Value,
        ways: &[Site],
        then: Site,
    ) -> Known {
        let ty = self.accesses.ty(value);
        let on_ways = ways.iter().map(|&it| self.of(value, it, it));
        if let Some(any) = on_ways.reduce(|a, b| either(a, b, ty)) {
            known.actual = both(any.actual, known.actual, ty);
            if ways.iter().all(|it| it.position < then.position) {
                known.seen = both(any.seen, known.seen, ty);
            }
        }
        known
    }

    pub fn of_terms(&mut self, address: &Address, site: Site) -> Known {
        (address.terms.iter()).fold(Known::constant(0), |sum, term| {
            let op = if term.is_subtracted {
                AluOp::Sub
            } else {
                AluOp::Add
            };
            followed(op, Width::W64, sum, self.of(term.value, site, site))
        })
    }

    /// The range of an operand. That of a pointer is of no use, except to another pointer.
    pub fn of_number(&mut self, value: Value, now: Site, then: Site) -> Known {
        match self.accesses.origin(value).object() {
            Some(_) => Known::NOTHING,
            None => self.of(value, now, then),
        }
    }

    pub fn of_chosen(&mut self, merged: Value, choice: Value, edge: Site) -> Known {
        match self.accesses.origin(merged).object() {
            Some(_) => self.of(choice, edge, edge),
            None => self.of_number(choice, edge, edge),
        }
    }

    /// `derived` is the last value made from `value` that was compared, and its range. One jump may
    /// test both ends of a sum, and neither end alone bounds a term.
    fn checked(
        &mut self,
        mut known: Known,
        value: Value,
        check: &Check,
        is_known_then: bool,
        derived: &mut Option<(Value, Range)>,
        now: Site,
    ) -> Known {
        let is_doubted = self.doubted == Some(now) && self.supposed.is_empty();
        let (ty, cond) = (self.accesses.ty(value), jump_cond(check.cond));
        // The other side is not asked about this check in turn.
        let before = check.from.before();
        let rhs = check.rhs.map_or(Known::constant(0), |rhs| {
            self.of_number(rhs, before, before)
        });
        // Where both sides are constants on each path, no path gets past the jump with another.
        let is_known_then = is_known_then || (known.exact && rhs.exact && !check.is_hidden);
        if check.lhs != value {
            if let Some((_, bits)) =
                (self.accesses.as_test_of_bits(check)).filter(|it| it.0 == value)
            {
                known.actual = match bits {
                    Bits::Clear(mask) => both(Tnum::new(mask, 0).into(), known.actual, ty),
                    Bits::NoMultipleOf(unit) => without_last_multiple(known.actual, unit, ty),
                };
                return known;
            }
            let compared = match *derived {
                Some((lhs, range)) if lhs == check.lhs => range,
                _ => self.of_number(check.lhs, before, before).actual,
            };
            let compared = refined(compared, self.accesses.ty(check.lhs), cond, rhs.actual);
            *derived = Some((check.lhs, compared));
            if let Some(range) = self.reversed(check.lhs, compared, value, before, MOST_LINKS) {
                self.is_contradicted |=
                    is_doubted && !admits(known.actual, ty, JumpCond::Eq, range);
                known.actual = both(range, known.actual, ty);
                // If both are constants on each path, the jump is decided.
                if known.exact
                    && (rhs.exact || rhs.seen == rhs.actual)
                    && is_known_then
                    && self.of_number(check.lhs, before, before).exact
                {
                    known.seen = both(range, known.seen, ty);
                }
            }
            return known;
        }
        self.is_contradicted |= is_doubted && !admits(known.actual, ty, cond, rhs.actual);
        let is_all_seen = known.seen == known.actual && rhs.seen == rhs.actual;
        known.actual = refined(known.actual, ty, cond, rhs.actual);
        let is_followed = match cond {
            _ if self.accesses.is_widened()
                && check
                    .rhs
                    .is_some_and(|it| self.accesses.signed(it).is_none()) =>
            {
                false
            }
            JumpCond::Ne => {
                known.exact || !self.accesses.target.has_quirk(Quirk::NotEqualLeavesRange)
            }
            _ => !self.may_have_wrapped(value, known, check),
        };
        if is_known_then && is_followed && (known.exact || rhs.exact) {
            known.seen = if is_all_seen {
                known.actual
            } else {
                refined(known.seen, ty, cond, rhs.seen)
            };
        }
        known
    }

    /// Whether `check` reads the sign of a sum that an earlier test of a term may have left just past the greatest number.
    fn may_have_wrapped(&self, sum: Value, known: Known, check: &Check) -> bool {
        let (accesses, ty) = (self.accesses, self.accesses.ty(sum));
        let is_limited = |term| accesses.is_limited_before(term, check.from);
        let has_both_ends = || {
            let [seen, all] = [known.seen, Range::ANY].map(|it| Span::of(&extend(it, ty, true)));
            seen == all
        };
        check.cond != check.cond.unsigned()
            && !known.exact
            && ty.bits() >= 32
            && accesses.target.has_quirk(Quirk::WrappedRangeIgnoresLimit)
            && matches!(word_operation(accesses.func, sum),
                Some((Opcode::Iadd | Opcode::Isub, terms, _)) if terms.into_iter().any(is_limited))
            && has_both_ends()
    }

    /// The range of `wanted`, if `value` is made from it and lies in `range`.
    fn reversed(
        &mut self,
        value: Value,
        range: Range,
        wanted: Value,
        site: Site,
        links: usize,
    ) -> Option<Range> {
        if value == wanted {
            return Some(range);
        }
        let (accesses, links) = (self.accesses, links.checked_sub(1)?);
        let (data, ty) = (definition(accesses.func, value)?, accesses.ty(value));
        let operands = accesses.reversible_operands(value).into_iter().enumerate();
        operands
            .filter_map(|(index, it)| Some((index, it?)))
            .find_map(|(index, operand)| {
                let of_operand = match data {
                    _ if let Some((_, factor)) = constant_factor(accesses.func, value) => {
                        let whole = self.of_number(operand, site, site).actual;
                        before_scaling(range, whole, factor, ty)?
                    }
                    _ if let Some((_, divisor, false)) = constant_divisor(accesses.func, value) => {
                        before_division(range, divisor, ty)?
                    }
                    _ if let Some((_, operation)) = accesses.as_reversible(value) => {
                        let results = Span::of(&extend(range, ty, true));
                        let Span { min, max } = operation.operands(ty.bits(), results)?;
                        Range::between(min as u64, max as u64)
                    }
                    InstructionData::Binary { opcode, args } => {
                        let other = self.of_number(args[1 - index], site, site).actual;
                        match (opcode, index) {
                            (Opcode::Iadd, _) => {
                                Range::apply(AluOp::Sub, width(ty), &range, &other)
                            }
                            (_, 0) => Range::apply(AluOp::Add, width(ty), &range, &other),
                            _ => Range::apply(AluOp::Sub, width(ty), &other, &range),
                        }
                    }
                    InstructionData::Call { .. } => range,
                    // The operand is known again only if nothing was cut off.
                    _ if data.opcode() == Opcode::Ireduce => {
                        let whole = extend(
                            self.of_number(operand, site, site).actual,
                            accesses.ty(operand),
                            false,
                        );
                        whole
                            .is_unsigned(ty.bits())
                            .then(|| extend(range, ty, false))?
                    }
                    _ => {
                        let is_signed = data.opcode() == Opcode::Sextend;
                        both(
                            range,
                            extend(Range::ANY, accesses.ty(operand), is_signed),
                            ty,
                        )
                    }
                };
                self.reversed(operand, of_operand, wanted, site, links)
            })
    }

    fn of_result(&mut self, inst: Inst, result: Value, now: Site) -> Known {
        let accesses = self.accesses;
        let (ty, then) = (accesses.ty(result), accesses.site(inst));
        if accesses.origin(result).object().is_some()
            && let Some((from, by)) = accesses.as_moved(result)
        {
            let op = if by.is_subtracted {
                AluOp::Sub
            } else {
                AluOp::Add
            };
            return followed(
                op,
                Width::W64,
                self.of(from, now, then),
                self.of_number(by.value, now, then),
            );
        }
        if let InstructionData::Load { opcode, .. } = accesses.func.dfg.insts[inst] {
            return self.of_load(inst, opcode, ty, now);
        }
        if let Some(pointers) = accesses.as_distance(result) {
            let [a, b] = pointers.map(|it| self.of(it, now, then));
            return Known::hidden(followed(AluOp::Sub, Width::W64, a, b).actual);
        }
        let mut operand = |value| self.of_number(value, now, then);
        match accesses.func.dfg.insts[inst] {
            _ if let Some((end, from)) = accesses.as_packet_length(result) => {
                let whole = Known::hidden(Range::between(0, MOST_PACKET_LENGTH as u64));
                let any = followed(AluOp::Sub, Width::W64, whole, self.of(from, now, then)).actual;
                let checked = (accesses.checked_length(result, (end, from), now))
                    .map(|least| Range::between(least as u64, i64::MAX as u64));
                Known::hidden(checked.map_or(any, |it| any.intersect(it)))
            }
            InstructionData::IntCompare { .. } => Known::visible(Range::unsigned(1)),
            InstructionData::Unary { opcode, arg } => match opcode {
                Opcode::Uextend | Opcode::Sextend => {
                    let is_signed = opcode == Opcode::Sextend;
                    let mut known = extended(operand(arg), accesses.ty(arg), is_signed);
                    known.actual = self.as_read(known.actual, arg, is_signed, now);
                    known
                }
                // A sum of `i16`s may leave a carry above it, and a byte's extension takes off only a few.
                Opcode::Ireduce if accesses.ty(arg) == I16 && is_sum(accesses.func, arg) => {
                    let sum = operand(arg);
                    seen_if(sum.exact, sum)
                }
                Opcode::Ireduce => operand(arg),
                Opcode::Ineg => {
                    let negated = followed(AluOp::Sub, width(ty), Known::constant(0), operand(arg));
                    seen_if(negated.exact || ty.bits() == 64, negated)
                }
                Opcode::Bnot => {
                    let ones = Known::constant(truncated(ty, u64::MAX));
                    Known::hidden(binary(Opcode::Bxor, ty, operand(arg), ones).actual)
                }
                Opcode::Iabs => magnitude(ty, operand(arg)),
                Opcode::Clz | Opcode::Ctz | Opcode::Popcnt => {
                    bits_counted(opcode, ty, operand(arg))
                }
                _ => Known::NOTHING,
            },
            InstructionData::Binary { opcode, args } => {
                let [a, mut b] = args.map(operand);
                if matches!(opcode, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr) {
                    b = extended(b, accesses.ty(args[1]), false);
                }
                let mut known = binary(opcode, ty, a, b);
                if accesses.may_lose_range(opcode, args) {
                    known = seen_if(known.exact, known);
                }
                // A check, or what is supposed of a loop's first turns, may rule a path out.
                if a.actual.is_empty() {
                    known.actual = a.actual;
                } else if let Some(range) = self.of_related(opcode, args, now) {
                    known.actual = both(range, known.actual, ty);
                }
                known
            }
            _ if let Some(operand) = accesses.operand_of(result, Intrinsic::Opaque) => {
                self.of(operand, now, then)
            }
            _ if let Some(operand) = accesses.operand_of(result, Intrinsic::Forget) => {
                Known::hidden(self.of(operand, now, then).actual)
            }
            _ => Known::NOTHING,
        }
    }
}
