//! Finds the calls of `memcpy` and its like that the verifier cannot follow through the packet.
//!
//! A check at `start + n` gives `start` no range. So each byte needs a check, in a function that has the packet's end.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, Opcode};

use crate::abi::Routine;
use crate::analysis::accesses::{Accesses, Extent, MOST_PACKET_OFFSET, Pointer, Reach, Span};

/// In the order of the function.
pub(super) fn find(accesses: &Accesses) -> Vec<(Inst, Routine)> {
    let as_copy = |reach: &Reach| {
        let (Extent::Operand { index, .. }, Pointer::Packet(_)) =
            (reach.extent, accesses.origin(reach.pointer).object()?)
        else {
            return None;
        };
        let (call, site) = (reach.inst, accesses.site(reach.inst));
        let routine = accesses
            .routine(call)
            .filter(|_| is_well_formed(accesses, call))?;
        let size = accesses.func.dfg.inst_args(call)[index];
        let sizes = Span::of(&accesses.bounds(size, site, false).seen);
        let is_seen = sizes.lies_within(0, MOST_PACKET_OFFSET)
            && accesses.is_seen_in_packet(reach.pointer, 0, sizes.max, site);
        (!is_seen).then_some((call, routine))
    };
    let mut copies = Vec::from_iter(accesses.reaches.iter().filter_map(as_copy));
    copies.dedup();
    copies
}

/// Any other is left for the lowering to refuse.
fn is_well_formed(accesses: &Accesses, call: Inst) -> bool {
    let dfg = &accesses.func.dfg;
    let (&[to, from, _], results) = (dfg.inst_args(call), dfg.inst_results(call)) else {
        return false;
    };
    let takes_value = accesses.routine(call) == Some(Routine::Fill);
    dfg.insts[call].opcode() == Opcode::Call
        && accesses.ty(to) == I64
        && (accesses.ty(from) == I64 || (takes_value && accesses.ty(from).bits() < 64))
        && results.len() <= 1
        && results
            .iter()
            .all(|&it| [I32, I64].contains(&accesses.ty(it)))
}
