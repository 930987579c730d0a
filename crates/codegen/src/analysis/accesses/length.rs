//! What a check against the packet's length shows in truth. The verifier learns nothing from one.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::sums::Sum;
use super::{Accesses, Address, Pointer, Reach, Site};
use crate::clif::{definition, is_merge, operands_of};

/// How many lengths before an access are tried.
const MOST_LENGTHS: usize = 4;

/// How many choices a limit is followed through.
const MOST_CHOICES: usize = 8;

impl Accesses<'_> {
    /// The packet's end and a pointer that was made from its start, if `value` is their difference.
    pub(super) fn as_packet_length(&self, value: Value) -> Option<(Value, Value)> {
        let [end, from] = operands_of(self.func, value, Opcode::Isub)?;
        let (Pointer::PacketEnd(a), Pointer::Packet(b)) =
            (self.origin(end).object()?, self.origin(from).object()?)
        else {
            return None;
        };
        let is_as_loaded = [end, self.address(from).root].iter().all(|&it| {
            let origin = self.origin(it);
            origin.offset() == Some(0) && !origin.may_be_null() && !is_merge(self.func, it)
        });
        (a == b && is_as_loaded).then_some((end, from))
    }

    /// The packet's end, if its length covers `size` bytes at an access that is counted from its start.
    pub(super) fn end_by_length(
        &self,
        reach: &Reach,
        address: &Address,
        size: i64,
    ) -> Option<Value> {
        let site = self.site(reach.inst);
        self.lengths_before(site).find_map(|length| {
            let (end, _) = self.as_packet_length(length)?;
            let mut excess = Sum::default();
            self.add_address(&mut excess, address, 1, site)?;
            excess.constant += i64::from(reach.offset) + size;
            excess.include((end, true), -1);
            let is_current = self.origin(end).object() == Some(Pointer::PacketEnd(reach.epoch));
            (is_current && self.is_ruled_out(&excess, length, site)).then_some(end)
        })
    }

    /// Whether `excess` is at most zero: by the range of `length`, or by a check of that or of another part.
    fn is_ruled_out(&self, excess: &Sum, length: Value, site: Site) -> bool {
        let mut checks = (excess.parts.iter().map(|it| it.0.0).chain([length]))
            .flat_map(|it| self.checks_of(it, site));
        self.is_at_most_zero(excess, site)
            || self.is_below_length(excess, site)
            || checks.any(|check| {
                let (is_signed, mut excess) = (check.cond != check.cond.unsigned(), excess.clone());
                let (less, greater) = match (check.cond.without_equal().unsigned(), check.rhs) {
                    (IntCC::UnsignedLessThan, Some(rhs)) => (check.lhs, rhs),
                    (IntCC::UnsignedGreaterThan, Some(rhs)) => (rhs, check.lhs),
                    _ => return false,
                };
                excess.constant -= i64::from(check.cond == check.cond.without_equal());
                (is_signed || self.is_natural(greater, site))
                    && self
                        .add_number(&mut excess, (less, is_signed), -1, site)
                        .is_some()
                    && self
                        .leaves_nothing(&excess, (greater, is_signed), site, &mut { MOST_CHOICES })
            })
    }

    /// Whether it is the same number with a sign and without, as a length less what has been skipped is.
    fn is_natural(&self, value: Value, site: Site) -> bool {
        let by_range = |it| {
            self.small_span(it, true, site)
                .is_some_and(|it| it.min >= 0)
        };
        let by_difference = || {
            let [whole, part] = operands_of(self.func, value, Opcode::Isub)?;
            let mut excess = Sum::default();
            self.add_number(&mut excess, (whole, true), -1, site)?;
            Some(
                by_range(part)
                    && self.leaves_nothing(&excess, (part, true), site, &mut { MOST_CHOICES }),
            )
        };
        by_range(value) || by_difference() == Some(true)
    }

    fn is_at_most_zero(&self, sum: &Sum, site: Site) -> bool {
        self.greatest(sum, site).is_some_and(|most| most <= 0)
    }

    /// Whether `sum + added` is at most zero, for each of the numbers that `added` is chosen from.
    fn leaves_nothing(
        &self,
        sum: &Sum,
        added: (Value, bool),
        site: Site,
        choices: &mut usize,
    ) -> bool {
        let mut whole = sum.clone();
        if self.add_number(&mut whole, added, 1, site).is_some()
            && (self.is_at_most_zero(&whole, site) || self.is_below_length(&whole, site))
        {
            return true;
        }
        let mut chosen = Sum::default();
        let (Some(()), Some(left)) = (
            self.add_number(&mut chosen, added, 1, site),
            choices.checked_sub(1),
        ) else {
            return false;
        };
        let (&[((value, is_signed), 1)], ..=0) = (&chosen.parts[..], chosen.constant) else {
            return false;
        };
        *choices = left;
        let mut leaves_nothing =
            |it, site| self.leaves_nothing(sum, (it, is_signed), site, choices);
        match definition(self.func, value) {
            Some(InstructionData::Binary {
                opcode: Opcode::Umin,
                args,
            }) if !is_signed => args.into_iter().any(|it| leaves_nothing(it, site)),
            _ if self.header_of(value).is_some() => false,
            _ => {
                let mut all = self.choices(value).peekable();
                all.peek().is_some() && all.all(|(choice, edge)| leaves_nothing(choice, edge))
            }
        }
    }

    /// Whether a sum from which the packet's length is taken is at most zero, by the range of a length.
    fn is_below_length(&self, sum: &Sum, site: Site) -> bool {
        self.lengths_before(site).any(|length| {
            let (mut sum, span) = (sum.clone(), self.small_span(length, true, site));
            span.is_some_and(|span| {
                sum.constant -= span.min;
                self.add_number(&mut sum, (length, true), 1, site).is_some()
                    && self.is_at_most_zero(&sum, site)
            })
        })
    }

    fn lengths_before(&self, site: Site) -> impl Iterator<Item = Value> {
        let made = |length| self.site(self.func.dfg.value_def(length).unwrap_inst());
        let earlier = self
            .lengths
            .partition_point(|&it| made(it).position < site.position);
        let latest = self.lengths[..earlier].iter().rev().take(MOST_LENGTHS);
        latest
            .copied()
            .filter(move |&it| self.dominates(made(it), site))
    }
}
