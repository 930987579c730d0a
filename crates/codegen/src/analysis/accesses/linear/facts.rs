//! The sums that are known to be at most zero: by a check, or by how a value is computed.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::values::whole;
use super::{Part, Prover, Sum, Variable};
use crate::analysis::accesses::checks::Check;
use crate::analysis::accesses::length::MOST_PACKET_LENGTH;
use crate::clif::{constant_divisor, definition};

/// Only the latest checks of a value are facts.
const MOST_CHECKS: usize = 6;
const MOST_PACKET_CHECKS: usize = 2;

impl Prover<'_, '_> {
    pub(super) fn facts_about(&mut self, part: Part) -> Vec<Sum> {
        let Part { variable, span, .. } = part;
        let supposed = (self.inductions.iter().flat_map(|it| &it.supposed))
            .filter(|it| it.factor_of(variable) != 0);
        let mut facts = Vec::from_iter(supposed.cloned());
        match variable {
            Variable::Number { value, is_signed } => {
                self.add_checks(value, is_signed, &mut facts);
                self.add_definition(value, &mut facts);
                facts.extend(self.never_turns_back(value, is_signed));
                // An offset that has been checked is too small to wrap in an `i32`.
                if span.max > MOST_PACKET_LENGTH {
                    let offsets = self.checked_offsets().into_iter();
                    facts.extend(offsets.filter_map(|it| it.moved(-MOST_PACKET_LENGTH)));
                }
            }
            Variable::Place(root) => {
                self.add_ends(root, &mut facts);
                let accesses = self.accesses;
                for distance in self.sites().flat_map(|it| accesses.distances_before(it)) {
                    facts.extend(self.least_of(distance));
                }
            }
            Variable::PacketLength => {
                let accesses = self.accesses;
                for length in self.sites().flat_map(|it| accesses.lengths_before(it)) {
                    self.add_checks(length, true, &mut facts);
                    facts.extend(self.least_of(length));
                }
                if self
                    .epoch
                    .is_some_and(|it| accesses.has_bytes(it, self.site))
                {
                    facts.extend(Sum::of_constant(1).plus(-1, &self.packet_length()));
                }
                if accesses.checks_against_end(self.site).next().is_some()
                    && self.takes_rare_facts()
                {
                    let (offsets, length) = (self.checked_offsets(), self.packet_length());
                    facts.extend(offsets.into_iter().filter_map(|it| it.plus(-1, &length)));
                }
            }
        }
        if let Some(start) = self.start
            && !self.inductions.is_empty()
            && self.takes_rare_facts()
        {
            self.add_ends(start, &mut facts);
        }
        self.add_products(part, &mut facts);
        facts
    }

    /// The fact that `less` is at most `greater`.
    pub fn ordered(&mut self, [less, greater]: [Value; 2], is_signed: bool) -> Option<Sum> {
        self.number(less, is_signed)?
            .plus(-1, &self.number(greater, is_signed)?)
    }

    /// Whether `a cond b` is true. Two numbers are found to differ only by their order.
    pub fn compares(&mut self, cond: IntCC, [a, b]: [Value; 2]) -> bool {
        let gap = i64::from(cond == cond.without_equal());
        let orders: &[_] = match cond.without_equal().unsigned() {
            IntCC::UnsignedLessThan => &[[a, b]],
            IntCC::UnsignedGreaterThan => &[[b, a]],
            IntCC::NotEqual => &[[a, b], [b, a]],
            _ => &[],
        };
        orders.iter().any(|&pair| {
            let excess = self.ordered(pair, cond != cond.unsigned());
            excess.is_some_and(|it| self.is_at_most(&it, -gap))
        })
    }

    /// How far from the packet's start its latest checks have reached.
    fn checked_offsets(&mut self) -> Vec<Sum> {
        let (accesses, Some(epoch)) = (self.accesses, self.epoch) else {
            return Vec::new();
        };
        let checks = (accesses.checks_against_end(self.site)).take(MOST_PACKET_CHECKS);
        let offsets = checks.filter_map(|check| {
            let address = accesses.address(check.lhs);
            (accesses.is_packet_start(address.root, epoch)
                && accesses.is_packet_end(check.rhs?, epoch))
            .then(|| self.offset(&address).filter(|it| it.span().is_some()))?
        });
        offsets.collect()
    }

    fn least_of(&mut self, value: Value) -> Option<Sum> {
        Sum::of_constant(self.spans(value)?[1].min).plus(-1, &self.number(value, true)?)
    }

    fn add_checks(&mut self, value: Value, is_signed: bool, facts: &mut Vec<Sum>) {
        let (accesses, mut read) = (self.accesses, SmallVec::<[&Check; 8]>::new());
        for check in self
            .sites()
            .flat_map(|it| accesses.checks_of(value, it).rev())
        {
            // The range has all that a comparison of the value itself with a constant says.
            let is_in_range =
                check.lhs == value && check.rhs.is_none_or(|it| accesses.signed(it).is_some());
            if !is_in_range
                && read.len() < MOST_CHECKS
                && !read.iter().any(|&it| std::ptr::eq(it, check))
            {
                read.push(check);
                self.add_check(check, is_signed, facts);
            }
        }
    }

    /// `is_signed` is how an equality is best read.
    fn add_check(&mut self, check: &Check, is_signed: bool, facts: &mut Vec<Sum>) -> Option<()> {
        let (cond, [lhs, rhs]) = (check.cond, [check.lhs, check.rhs?]);
        let sides = match cond.without_equal().unsigned() {
            IntCC::UnsignedLessThan => [lhs, rhs],
            IntCC::UnsignedGreaterThan => [rhs, lhs],
            IntCC::Equal => {
                let difference = self.ordered([lhs, rhs], is_signed)?;
                facts.extend([difference.times(-1)?, difference]);
                return Some(());
            }
            _ => {
                let short = self.stops_short(check, is_signed);
                facts.push(short.or_else(|| self.ordered_strictly([lhs, rhs], is_signed))?);
                return Some(());
            }
        };
        let excess = self.ordered(sides, cond != cond.unsigned())?;
        facts.push(self.at_most(excess, -i64::from(cond == cond.without_equal()))?);
        Some(())
    }

    /// The fact that `sum` is at most `most`. One that goes in steps may stop short of that.
    pub(super) fn at_most(&mut self, sum: Sum, most: i64) -> Option<Sum> {
        let short = (self.progression(&sum))
            .and_then(|(one, step)| most.checked_sub(one)?.checked_rem_euclid(step));
        sum.moved(short.unwrap_or(0) - most)
    }

    /// Of two numbers that differ, one that is no greater is less.
    fn ordered_strictly(&mut self, pair: [Value; 2], is_signed: bool) -> Option<Sum> {
        let difference = (self.is_deep() || self.takes_rare_facts())
            .then(|| self.ordered(pair, is_signed))??;
        let excesses = [difference.clone(), difference.times(-1)?];
        excesses.into_iter().find(|it| self.holds(it))?.moved(1)
    }

    /// The most that a constant mask takes from a number.
    fn most_masked(&self, [number, mask]: [Value; 2]) -> Option<i64> {
        let (accesses, cleared) = (self.accesses, !self.accesses.signed(mask)?);
        let bits = accesses.bounds(number, self.site, false).actual.bits.max();
        i64::try_from(bits & cleared as u64).ok()
    }

    fn add_definition(&mut self, value: Value, facts: &mut Vec<Sum>) -> Option<()> {
        let func = self.accesses.func;
        let own = |this: &Self, is_signed: bool| {
            whole(value, is_signed, this.spans(value)?[usize::from(is_signed)])
        };
        let (opcode, args) = match definition(func, value)? {
            InstructionData::Binary { opcode, args } => (opcode, args),
            InstructionData::Unary {
                opcode: Opcode::Ireduce,
                arg,
            } => {
                facts.push(own(self, false)?.plus(-1, &self.number(arg, false)?)?);
                return Some(());
            }
            _ => return None,
        };
        match opcode {
            _ if let Some((dividend, divisor, reads_sign)) = constant_divisor(func, value) => {
                let (least, dividend) = (
                    self.spans(dividend)?[1].min,
                    self.number(dividend, reads_sign)?,
                );
                if reads_sign && least.max(dividend.span()?.min) < 0 {
                    return None;
                }
                let remainder = dividend.clone().plus(-divisor, &own(self, false)?)?;
                facts.extend([remainder.times(-1)?, remainder.moved(1 - divisor)?]);
                // It says less, but may be what each turn of a loop keeps.
                if self.is_deep() {
                    let is_less = divisor > 1 && least > 0;
                    facts.push(
                        own(self, false)?
                            .plus(-1, &dividend)?
                            .moved(is_less.into())?,
                    );
                }
            }
            Opcode::Umin | Opcode::Smin | Opcode::Band | Opcode::Umax | Opcode::Smax => {
                let is_signed = matches!(opcode, Opcode::Smin | Opcode::Smax);
                let factor = if matches!(opcode, Opcode::Umax | Opcode::Smax) {
                    -1
                } else {
                    1
                };
                let own = own(self, is_signed)?;
                // Rounding down takes away less than the unit.
                if let (Opcode::Band, Some(most @ ..0x10000)) = (opcode, self.most_masked(args)) {
                    let lost = self.number(args[0], false).and_then(|it| it.plus(-1, &own));
                    facts.extend(lost.and_then(|it| it.moved(-most)));
                }
                for operand in args {
                    let excess =
                        (self.number(operand, is_signed)).and_then(|it| own.clone().plus(-1, &it));
                    facts.extend(excess.and_then(|it| it.times(factor)));
                }
            }
            Opcode::Urem if self.spans(args[1])?[0].min > 0 => {
                let excess =
                    |this: &mut Self, it| own(this, false)?.plus(-1, &this.number(it, false)?);
                facts.extend(excess(self, args[1]).and_then(|it| it.moved(1)));
                facts.extend(excess(self, args[0]));
            }
            _ => {}
        }
        Some(())
    }
}
