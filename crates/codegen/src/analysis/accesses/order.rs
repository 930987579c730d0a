//! Which of two variables is the greater in truth, and how far apart they are.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::bounds::Question;
use super::checks::{Check, MOST_LINKS};
use super::counters::Carried;
use super::operations::extend;
use super::{Accesses, Site};
use crate::clif::{definition, is_merge, operands_of, unextended};
use crate::mir::BlockId;
use crate::value::{Interval, Order};

/// A merge of more values than this is in no order.
const MOST_CHOICES: usize = 4;

/// How many of the edges into a block are searched.
pub(super) const MOST_EDGES: usize = 8;

/// How one number is known not to exceed another.
#[derive(Clone, Copy)]
pub(super) struct Below {
    pub is_signed: bool,
    pub is_strict: bool,
}

impl Below {
    const OR_EQUAL: Self = Self {
        is_signed: false,
        is_strict: false,
    };
}

impl Check {
    /// Whether its two sides differ.
    pub fn is_unequal(&self) -> bool {
        self.cond != IntCC::Equal && self.cond == self.cond.without_equal()
    }

    /// Its right side, if the left does not exceed that.
    pub(super) fn limit(&self) -> Option<(Value, Below)> {
        let below = Below {
            is_signed: self.cond != self.cond.unsigned(),
            is_strict: self.is_unequal(),
        };
        let is_limit = self.cond.without_equal().unsigned() == IntCC::UnsignedLessThan;
        Some((self.rhs.filter(|_| is_limit)?, below))
    }
}

impl Accesses<'_> {
    /// What the checks have shown `value` not to exceed, the latest first.
    pub(super) fn limits(&self, value: Value, site: Site) -> impl Iterator<Item = (Value, Below)> {
        let checks = self.checks_of(value, site).rev();
        (checks.filter(move |it| it.lhs == value)).filter_map(Check::limit)
    }

    /// The same without a sign, where a check may have widened it with zeros. A limit may have another type.
    pub(super) fn unsigned_limits(
        &self,
        value: Value,
        site: Site,
    ) -> impl Iterator<Item = (Value, Below)> {
        let number = self.narrowest(value);
        let checks = self.checks_of(number, site).rev();
        (checks.filter(move |it| self.narrowest(it.lhs) == number))
            .filter_map(Check::limit)
            .filter(|it| !it.1.is_signed)
    }

    /// What `value` was before it was widened with zeros.
    pub(super) fn narrowest(&self, value: Value) -> Value {
        (0..MOST_LINKS).fold(value, |value, _| match definition(self.func, value) {
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) => arg,
            _ => value,
        })
    }

    pub(super) fn checked_order(&self, [less, greater]: [Value; 2], site: Site) -> Option<Below> {
        let mut limits = self.limits(less, site);
        limits.find(|it| it.0 == greater).map(|it| it.1)
    }

    pub(super) fn are_unequal(&self, [a, b]: [Value; 2], site: Site) -> bool {
        (self.checks_of(a, site)).any(|it| (it.lhs, it.rhs) == (a, Some(b)) && it.is_unequal())
    }

    pub(super) fn is_from_before(&self, value: Value, header: BlockId) -> bool {
        self.home(value) < header || self.signed(value).is_some()
    }

    /// Whether `value`, which a loop's way round uses, is the same in each of its turns.
    pub(super) fn is_invariant(&self, value: Value, header: BlockId) -> bool {
        let is_from_before = |it| self.is_from_before(it, header);
        is_from_before(value)
            || operands_of(self.func, value, Opcode::Iadd)
                .is_some_and(|it| it.into_iter().all(is_from_before))
    }

    /// The choices of a select, or of a parameter that no loop carries, if they are few.
    pub fn few_choices(&self, value: Value) -> Option<impl Iterator<Item = (Value, Site)>> {
        let count = self.choices(value).take(MOST_CHOICES + 1).count();
        ((1..=MOST_CHOICES).contains(&count) && self.header_of(value).is_none())
            .then(|| self.choices(value))
    }

    /// What `value` is where `merged` is chosen along `edge`. Selects on one condition choose together.
    pub(super) fn choice_beside(&self, value: Value, merged: Value, edge: Site) -> Option<Value> {
        let condition = |it| match definition(self.func, it)? {
            InstructionData::Ternary { args, .. } if is_merge(self.func, it) => Some(args[0]),
            _ => None,
        };
        let is_twin = condition(value).is_some_and(|it| condition(merged) == Some(it));
        let mut choices = self.choices(value).take(MOST_EDGES);
        let found = choices.find(|it| it.1 == edge || (is_twin && it.1.edge == edge.edge));
        found.map(|it| it.0)
    }
}

impl Question<'_, '_> {
    /// The true range of a number that is read without its sign.
    pub fn unsigned(&mut self, value: Value, site: Site) -> Interval {
        let range = self.of_number(value, site, site).actual;
        extend(range, self.accesses.ty(value), false).interval(Order::U64)
    }

    pub fn is_natural(&mut self, value: Value, site: Site) -> bool {
        self.unsigned(value, site).max >> (self.accesses.ty(value).bits() - 1) == 0
    }

    /// How `less` stays below `greater`, by a check or by the way in which it is made.
    pub fn order(&mut self, [less, greater]: [Value; 2], now: Site) -> Option<Below> {
        let accesses = self.accesses;
        let is_part = match definition(accesses.func, less) {
            Some(InstructionData::Binary { opcode, args }) => match opcode {
                Opcode::Band | Opcode::Umin => args.contains(&greater),
                Opcode::Urem | Opcode::Udiv | Opcode::Ushr => args[0] == greater,
                _ => false,
            },
            _ => self.is_least_choice([less, greater]),
        };
        (accesses.checked_order([less, greater], now)).or(is_part.then_some(Below::OR_EQUAL))
    }

    /// As in `less = greater < 32 ? greater : 32`.
    fn is_least_choice(&mut self, [less, greater]: [Value; 2]) -> bool {
        let accesses = self.accesses;
        let is_chosen =
            (accesses.few_choices(less)).is_some_and(|mut it| it.any(|it| it.0 == greater));
        is_chosen
            && accesses.choices(less).all(|(choice, edge)| {
                choice == greater
                    || (accesses.checked_order([choice, greater], edge))
                        .is_some_and(|it| !it.is_signed)
                    || self.unsigned(choice, edge).max <= self.unsigned(greater, edge).min
            })
    }

    /// The same without their signs. It also sees through an extension or a subtraction that both have had.
    pub fn unsigned_order(&mut self, pair: [Value; 2], now: Site) -> Option<Below> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        if let Some(below) = self.order(pair, now) {
            return (!below.is_signed || self.is_natural(pair[0], now)).then_some(below);
        }
        let mut limits = accesses.unsigned_limits(pair[0], now);
        if let Some((_, below)) =
            limits.find(|it| accesses.narrowest(it.0) == accesses.narrowest(pair[1]))
        {
            return Some(below);
        }
        let [a, b] = [definition(func, pair[0])?, definition(func, pair[1])?];
        match (a.opcode(), a, b) {
            _ if a.opcode() != b.opcode() => None,
            (
                Opcode::Uextend | Opcode::Sextend,
                InstructionData::Unary { arg: a, .. },
                InstructionData::Unary { arg: b, .. },
            ) if accesses.ty(a) == accesses.ty(b) => self.unsigned_order([a, b], now),
            (
                Opcode::Isub,
                InstructionData::Binary {
                    args: [a, base], ..
                },
                InstructionData::Binary {
                    args: [b, other], ..
                },
            ) if base == other => {
                let is_signed = accesses.checked_order([base, a], now)?.is_signed;
                (accesses.checked_order([a, b], now)).filter(|it| it.is_signed == is_signed)
            }
            _ => None,
        }
    }

    /// The greatest value of `to - from`, which may wrap, if something ties the two together.
    pub fn most_between(&mut self, [from, to]: [Value; 2], now: Site) -> Option<u64> {
        self.most_as_written([from, to], now).or_else(|| {
            let mut choices = self.accesses.few_choices(from)?;
            choices.try_fold(0, |most, (choice, edge)| {
                Some(self.most_as_written([choice, to], edge)?.max(most))
            })
        })
    }

    fn most_as_written(&mut self, [from, to]: [Value; 2], now: Site) -> Option<u64> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let rest = |result, opcode, first| match operands_of(func, result, opcode)? {
            [a, b] if a == first => Some(b),
            [a, b] => (b == first && opcode == Opcode::Iadd).then_some(a),
        };
        let checked = || {
            let mut tested = accesses
                .checks_of(to, now)
                .map(|it| unextended(func, it.lhs));
            tested.find(|&it| operands_of(func, it, Opcode::Isub) == Some([to, from]))
        };
        if from == to {
            return Some(0);
        } else if let Some(back @ ..0) =
            rest(from, Opcode::Iadd, to).and_then(|it| accesses.signed(it))
        {
            return Some(back.unsigned_abs());
        }
        let distance = (rest(to, Opcode::Iadd, from))
            .or_else(|| rest(from, Opcode::Isub, to))
            .or_else(checked)?;
        Some(self.unsigned(distance, now).max)
    }

    /// How many steps of one a counter can take before it meets the limit of a `test` that holds on the way round.
    pub fn most_steps(&mut self, counter: Carried, test: &Check) -> Option<u64> {
        let (accesses, limit) = (self.accesses, test.rhs?);
        let ends = match counter.step? {
            1 => [counter.start, limit],
            -1 => [limit, counter.start],
            _ => return None,
        };
        // A test after the step would miss a limit that the counter starts at.
        let is_met = test.is_unequal()
            && accesses.is_invariant(limit, counter.header)
            && (test.lhs == counter.value
                || (test.lhs == counter.next && accesses.are_unequal(ends, counter.entrance)));
        // A counter that may wrap comes to every number.
        let is_byte = accesses.ty(limit) == I8 && test.cond == IntCC::NotEqual;
        is_met.then(|| {
            (self.most_between(ends, counter.entrance)).or(is_byte.then_some(u8::MAX.into()))
        })?
    }
}
