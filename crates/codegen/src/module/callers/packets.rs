//! Finds the functions that rely on their callers' checks of the packet.

use cranelift_codegen::ir::{Opcode, Value};

use super::Callers;
use super::passed::Packet;
use super::values::results;
use crate::analysis::accesses::{Accesses, Origin, Reach};
use crate::clif::{operands_of, unextended};

/// Whether each function does, itself or in a callee.
pub(super) fn readers(callers: &Callers) -> Vec<bool> {
    let mut reads = vec![false; callers.module.members.len()];
    for &index in callers.module.bottom_up {
        let (accesses, packet) = (callers.accesses(index), callers.passed()[index].packet);
        let mut calls = callers.module.members[index].local_calls();
        let hands_on = |(callee, args): (usize, &[Value])| {
            reads[callee] && args.iter().any(|&it| accesses.is_from_parameter(it))
        };
        reads[index] = packet != Packet::None
            && (has_hidden_access(accesses, packet)
                || returns_a_length(accesses)
                || calls.any(hands_on));
    }
    reads
}

/// Such an access loads only with a second check, and that needs the packet's end and what the callers know.
fn has_hidden_access(accesses: &Accesses, packet: Packet) -> bool {
    let is_hidden = |reach: &Reach| {
        let (address, site) = (accesses.address(reach.pointer), accesses.site(reach.inst));
        let size = reach.extent.fixed().map_or(1, i64::from);
        let is_fixed = !accesses.is_indexed(reach) && accesses.header_of(address.root).is_none();
        accesses.origin(reach.pointer) == Origin::Unknown
            && !(is_fixed && packet == Packet::WithRange)
            && accesses.is_from_parameter(reach.pointer)
            && !accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site)
            && accesses.end_beyond(reach, &address, size).is_none()
    };
    accesses.reaches.iter().any(is_hidden)
}

fn returns_a_length(accesses: &Accesses) -> bool {
    let numbers = results(accesses).map(|it| unextended(accesses.func, it.1));
    let mut pairs = numbers.filter_map(|it| operands_of(accesses.func, it, Opcode::Isub));
    pairs.any(|pair| pair.iter().all(|&it| accesses.is_from_parameter(it)))
}
