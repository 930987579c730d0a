//! The values that are the packet's length, from a check of which the verifier learns nothing.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::{Accesses, MOST_PACKET_OFFSET, Origin, Pointer, Site, Span};
use crate::clif::{definition, is_merge, operands_of};

pub(super) const MOST_PACKET_LENGTH: i64 = i32::MAX as i64;

impl Accesses<'_> {
    pub(super) fn is_packet_start(&self, value: Value, epoch: u32) -> bool {
        self.is_as_loaded(value, Pointer::Packet(epoch))
    }

    pub(super) fn is_packet_end(&self, value: Value, epoch: u32) -> bool {
        self.is_as_loaded(value, Pointer::PacketEnd(epoch))
    }

    fn is_as_loaded(&self, value: Value, object: Pointer) -> bool {
        self.origin(value) == Origin::start_of(object, false) && !is_merge(self.func, value)
    }

    /// The packet's end and a pointer into it, if `value` is their difference.
    pub(super) fn as_packet_length(&self, value: Value) -> Option<(Value, Value)> {
        let [end, from] = operands_of(self.func, value, Opcode::Isub)?;
        let (Pointer::PacketEnd(a), Pointer::Packet(b)) =
            (self.origin(end).object()?, self.origin(from).object()?)
        else {
            return None;
        };
        (a == b && self.is_packet_end(end, a) && !self.origin(from).may_be_null())
            .then_some((end, from))
    }

    pub(super) fn is_packet_distance(&self, value: Value) -> bool {
        let is_in_packet = |it| self.origin(it).is_in_packet();
        operands_of(self.func, value, Opcode::Isub)
            .is_some_and(|it| it.into_iter().all(is_in_packet))
    }

    pub(super) fn distances_before(&self, site: Site) -> impl Iterator<Item = Value> {
        self.latest_before(&self.distances, site)
    }

    /// A pointer into the packet, and a short length that leads from it to the `end`.
    pub fn way_to_end(&self, end: Value, site: Site) -> Option<[Value; 2]> {
        self.lengths_before(site).find_map(|length| {
            let (_, from) = self.as_packet_length(length).filter(|it| it.0 == end)?;
            let span = Span::of(&self.bounds(length, site, true).actual);
            (span.lies_within(0, MOST_PACKET_OFFSET)).then_some([from, length])
        })
    }

    /// The least that checks of other values have shown a length to be.
    pub(super) fn checked_length(
        &self,
        length: Value,
        (end, from): (Value, Value),
        site: Site,
    ) -> Option<i64> {
        // Either may be the context's word, which is widened to be compared.
        let is_same = |a, b| self.narrowest(a) == self.narrowest(b);
        let (base, offset) = self.address(from).base;
        let by_pointers = (self
            .checks_of_pointer(base, site)
            .chain(self.checks_against_end(site)))
        .filter_map(|check| {
            let (checked, reached) = self.address(check.lhs).base;
            let gap = i64::from(check.cond == IntCC::UnsignedLessThan);
            (is_same(checked, base) && is_same(check.rhs?, end)).then_some(reached + gap - offset)
        });
        let of_whole = match self.origin(from).object()? {
            Pointer::Packet(epoch) if self.is_packet_start(from, epoch) => {
                (self.least_low_part(length, site)).or(self.has_bytes(epoch, site).then_some(1))
            }
            _ => None,
        };
        by_pointers.chain(of_whole).max().filter(|&it| it > 0)
    }

    /// A length that is cut to a byte or two is no greater for it.
    fn least_low_part(&self, length: Value, site: Site) -> Option<i64> {
        let limits = self.checks_of(length, site).filter_map(|check| {
            let is_part = matches!(definition(self.func, self.narrowest(check.lhs))?,
                InstructionData::Unary { opcode: Opcode::Ireduce, arg } if arg == length);
            let limit = self.signed(check.rhs?).filter(|&it| is_part && it >= 0)?;
            match check.cond.unsigned() {
                IntCC::UnsignedGreaterThanOrEqual => Some(limit),
                cond => (cond == IntCC::UnsignedGreaterThan).then_some(limit + 1),
            }
        });
        limits.max()
    }

    /// Whether the packet's start has been found not to be its end.
    pub(super) fn has_bytes(&self, epoch: u32, site: Site) -> bool {
        self.checks_unequal_to_end(site).any(|it| {
            self.is_packet_start(it.lhs, epoch)
                && it.rhs.is_some_and(|it| self.is_packet_end(it, epoch))
        })
    }

    /// Whether a check of a length shows that `pointer` has not passed the end.
    pub(super) fn is_within_a_length(&self, pointer: Value, epoch: u32, site: Site) -> bool {
        let (base, offset) = self.address(pointer).base;
        self.lengths_before(site).any(|length| {
            self.as_packet_length(length).is_some_and(|(end, from)| {
                from == base
                    && self.is_packet_end(end, epoch)
                    && Span::of(&self.bounds(length, site, true).actual).min >= offset
            })
        })
    }

    pub(super) fn lengths_before(&self, site: Site) -> impl Iterator<Item = Value> {
        self.latest_before(&self.lengths, site)
    }
}
