//! Finds the packet pointers that a check covers in truth, and gives no range for the verifier.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData, Value};

use super::plan::{BareCheck, Handover, MovedEnd, Trailer};
use crate::analysis::accesses::{Accesses, MOST_PACKET_OFFSET, Pointer, Reach, Span};
use crate::clif::is_equality;

/// The other function cannot check the pointer again, since it does not know that the check would hold.
pub(super) fn handover(accesses: &Accesses, inst: Inst, pointer: Value) -> Option<Handover> {
    if !accesses.may_be_in_packet(pointer) {
        return None;
    }
    let near = accesses.checked_neighbour(pointer, accesses.site(inst))?;
    let (checked, distance) = (near.base, near.distance);
    let (_, term) = accesses.as_moved(checked)?;
    let sum = accesses.func.dfg.value_def(checked).inst()?;
    // The verifier sees as much, once the term has its clamp.
    let span = Span::of(&accesses.bounds(term.value, accesses.site(sum), true).actual);
    let is_near = (span.plus(distance.min(0))).lies_within(0, MOST_PACKET_OFFSET);
    // A check with no constant gives no range that could be lost.
    ((is_near || near.checked <= 0) && !term.is_subtracted).then_some(Handover {
        inst,
        pointer,
        checked,
        term: usize::from(accesses.func.dfg.inst_args(sum)[1] == term.value),
        distance,
    })
}

/// For `p < end` or its opposite, with no constant in `p`. That gives no range, and takes away any
/// that `p` had if it fails.
pub(super) fn bare_check(
    accesses: &Accesses,
    inst: Inst,
    may_hand_over: bool,
) -> Option<BareCheck> {
    let InstructionData::IntCompare { cond, args, .. } = accesses.func.dfg.insts[inst] else {
        return None;
    };
    let side = match cond {
        IntCC::UnsignedLessThan | IntCC::UnsignedGreaterThanOrEqual => 0,
        IntCC::UnsignedGreaterThan | IntCC::UnsignedLessThanOrEqual => 1,
        _ => return None,
    };
    let [pointer, end] = [side, 1 - side].map(|it| accesses.origin(args[it]));
    let is_bare = matches!(end.object(), Some(Pointer::PacketEnd(_)))
        && accesses.ty(args[0]) == I64
        && !pointer.may_be_null()
        && (pointer.offset())
            .map_or_else(|| accesses.address(args[side]).offset == 0, |it| it == 0);
    let may_wrap = match pointer.object() {
        _ if !is_bare => return None,
        // Within this span `p + 1` does not wrap in the interpreter, and a kernel refuses any offset with which it would.
        Some(Pointer::Packet(_)) => {
            let offset = accesses.bounds(args[side], accesses.site(inst), true);
            !Span::of(&offset.actual).lies_within(0, 1 << 62)
        }
        None if accesses.is_from_parameter(args[side]) => true,
        _ => return None,
    };
    // Within one function, each access can be given a check of its own instead.
    (!may_wrap || may_hand_over || pointer.object().is_none()).then_some(BareCheck {
        inst,
        side,
        may_wrap,
    })
}

/// The outcome of a check that an earlier one implies. The verifier would follow its failure too,
/// on which the pointer loses its range.
pub(super) fn implied_check(accesses: &Accesses, inst: Inst) -> Option<(Inst, bool)> {
    let InstructionData::IntCompare {
        cond, args: [a, b], ..
    } = accesses.func.dfg.insts[inst]
    else {
        return None;
    };
    let (cond, sides) = match accesses.origin(a).object()? {
        Pointer::PacketEnd(_) => (cond.swap_args(), [b, a]),
        _ => (cond, [a, b]),
    };
    let (is_strict, outcome) = match cond {
        IntCC::UnsignedLessThan => (true, true),
        IntCC::UnsignedLessThanOrEqual => (false, true),
        IntCC::UnsignedGreaterThan => (false, false),
        IntCC::UnsignedGreaterThanOrEqual => (true, false),
        _ => return None,
    };
    (accesses.ty(a) == I64 && accesses.is_checked_before(sides, is_strict, accesses.site(inst)))
        .then_some((inst, outcome))
}

/// For a comparison of a pointer with `end - n`, on which the verifier allows no arithmetic.
pub(super) fn moved_end(accesses: &Accesses, inst: Inst) -> Option<MovedEnd> {
    let InstructionData::IntCompare { cond, args, .. } = accesses.func.dfg.insts[inst] else {
        return None;
    };
    let is_end = |it: &Value| matches!(accesses.origin(*it).object(), Some(Pointer::PacketEnd(_)));
    let side = args.iter().position(is_end)?;
    let (end, by) = accesses.as_moved(args[side])?;
    let pointer = args[1 - side];
    accesses.origin(pointer).is_in_packet().then_some(())?;
    let [offset, distance] = [pointer, by.value]
        .map(|it| Span::of(&accesses.bounds(it, accesses.site(inst), true).actual));
    // Then neither side wraps.
    let is_near = |it: Span| it.lies_within(-MOST_PACKET_OFFSET, MOST_PACKET_OFFSET);
    let is_earlier = match by.is_subtracted {
        true => distance.min >= 0,
        false => distance.max <= 0,
    };
    let (may_wrap, is_order) = (
        !is_near(offset),
        cond == cond.unsigned() && !is_equality(cond),
    );
    (is_near(distance) && (!may_wrap || (is_earlier && is_order))).then_some(MovedEnd {
        may_wrap,
        inst,
        side,
        end,
        by,
    })
}

/// For an access at `end - n`, if the packet's length is at hand and has a bound.
pub(super) fn trailer(accesses: &Accesses, reach: &Reach) -> Option<Trailer> {
    let Pointer::PacketEnd(_) = accesses.origin(reach.pointer).object()? else {
        return None;
    };
    let address = accesses.address(reach.pointer);
    let [from, length] = accesses.way_to_end(address.root, accesses.site(reach.inst))?;
    Some(Trailer {
        reach: *reach,
        address,
        from,
        length,
    })
}
