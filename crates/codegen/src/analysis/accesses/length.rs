//! The values that are the packet's length, from a check of which the verifier learns nothing.

use cranelift_codegen::ir::{Opcode, Value};

use super::{Accesses, Origin, Pointer, Site};
use crate::clif::{is_merge, operands_of};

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

    pub(super) fn lengths_before(&self, site: Site) -> impl Iterator<Item = Value> {
        self.latest_before(&self.lengths, site)
    }
}
