//! Finds the numbers whose true range must be shown before the access that needs it: on their way
//! into a packet pointer, into another function, or into a sum with what is not known here.

use cranelift_codegen::ir::types::{I16, I32};
use cranelift_codegen::ir::{AbiParam, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use rustc_hash::FxHashMap;

use super::buffers::related_buffer;
use super::packet::{bare_check, handover, implied_check, moved_end};
use super::plan::{Clamp, Plan};
use super::restate::MOST_OFFSET;
use crate::analysis::accesses::{
    Accesses, Address, Extent, MOST_PACKET_OFFSET, Pointer, Reach, Site, Span,
};
use crate::analysis::needs::MOST_PACKET_STEP;
use crate::clif::{definition, is_merge, is_sum, keeps_bounds, operands_of, unextended};
use crate::unit::Callee;
use crate::value::{Known, Range};

/// How many instructions back from an access a number is looked for.
const MOST_DEPTH: usize = 8;

const MOST_PARTS: usize = 32;

/// What the numbers that are being looked at go into.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Another function, or a packet pointer.
    Operand,
    Index,
    /// An index that may leave its object by all that we know. The verifier must do better, with its parts.
    UnprovedIndex,
}

struct Finder<'a> {
    accesses: &'a Accesses<'a>,
    /// Whether a part of each value that has been taken apart got a clamp.
    visited: FxHashMap<Value, bool>,
    purpose: Purpose,
    plan: Plan,
}

pub(super) fn find(accesses: &Accesses, is_global: &[bool], returns_to_callers: bool) -> Plan {
    let mut finder = Finder {
        accesses,
        visited: FxHashMap::default(),
        purpose: Purpose::Operand,
        plan: Plan::default(),
    };
    let dfg = &accesses.func.dfg;
    let is_static =
        |call| matches!(accesses.callee(call), Some(Callee::Local(it)) if !is_global[it]);
    let may_hand_over = returns_to_callers || accesses.calls.iter().any(|&it| is_static(it));
    for inst in accesses.instructions() {
        let is_passed = match dfg.insts[inst].opcode() {
            Opcode::Iadd | Opcode::Isub => {
                let sum = dfg.first_result(inst);
                if let Some((from, term)) = accesses.as_moved(sum)
                    && accesses.signed(term.value).is_none()
                    && accesses.may_be_in_packet(from)
                    && !is_short_step(accesses, inst, term.value)
                {
                    finder.show(inst, term.value, MOST_PACKET_OFFSET, MOST_DEPTH);
                }
                false
            }
            Opcode::Icmp => {
                if let Some(moved) = moved_end(accesses, inst) {
                    finder.plan.moved_ends.push(moved);
                } else if let Some(decided) = implied_check(accesses, inst) {
                    finder.plan.decided.push(decided);
                } else {
                    finder
                        .plan
                        .bare_checks
                        .extend(bare_check(accesses, inst, may_hand_over));
                }
                false
            }
            Opcode::Call => is_static(inst),
            Opcode::Return => returns_to_callers,
            _ => false,
        };
        for &value in dfg.inst_args(inst).iter().filter(|_| is_passed) {
            finder.show(inst, value, MOST_OFFSET, MOST_DEPTH);
            (finder.plan.handovers).extend(handover(accesses, inst, value));
        }
    }
    for reach in &accesses.reaches {
        finder.purpose = Purpose::Index;
        let address = accesses
            .origin(reach.pointer)
            .offset()
            .is_none()
            .then(|| accesses.address(reach.pointer));
        let is_within = address
            .as_ref()
            .and_then(|it| is_within_object(accesses, reach, it));
        if is_within == Some(true) {
            continue;
        } else if let Extent::Operand { index, .. } = reach.extent {
            finder.show_parts_if_open(reach.inst, dfg.inst_args(reach.inst)[index]);
        }
        if let Some(address) = address {
            if is_within == Some(false) {
                finder.purpose = Purpose::UnprovedIndex;
            }
            for term in &address.terms {
                finder.show_parts_if_open(reach.inst, term.value);
            }
            finder.show_terms_of_choices(address.root);
            // Of a sum of two unknown values, either may be the offset.
            if accesses.origin(address.root).object().is_none() {
                finder.show_parts(address.base.0, MOST_DEPTH);
            }
        }
    }
    finder.plan
}

impl Finder<'_> {
    fn may_hide_range(&self, value: Value, user: Inst) -> bool {
        let accesses = self.accesses;
        accesses.ty(value).bits() <= 64
            && accesses.origin(value).object().is_none()
            && accesses.signed(value).is_none()
            && accesses.is_narrowed(value, accesses.site(user))
    }

    /// The clamp that would show all that is true of `value`, if the verifier sees less, and whether
    /// its range says little more than a narrow type would.
    fn look_at(&self, inst: Inst, value: Value) -> (Option<Clamp>, bool) {
        let [unsigned, signed] = self.accesses.both_bounds(value, self.accesses.site(inst));
        if unsigned.exact {
            return (None, false);
        }
        let width = |range: &Range| Span::of(range).width();
        let size = |it: &Known| (width(&it.actual), Span::of(&it.actual).max.unsigned_abs());
        let is_signed = size(&signed) < size(&unsigned);
        let span = Span::of(&if is_signed { signed } else { unsigned }.actual);
        let is_hidden = width(&unsigned.seen).min(width(&signed.seen)) > span.width();
        // A clamp keeps one reading of a narrow number. Its choices, each on its path, keep both.
        let other = if is_signed { unsigned } else { signed };
        let clamp = Clamp {
            is_foreign: self.accesses.ty(value).bits() <= 16
                && is_merge(self.accesses.func, value)
                && width(&other.actual) > span.width(),
            ..Clamp::new(inst, value, span, is_signed)
        };
        // A shift narrows even a number of which nothing is known.
        let is_shifted = is_shifted(self.accesses.func, value);
        (
            is_hidden.then_some(clamp),
            is_shifted || width(&unsigned.actual) >= u8::MAX.into(),
        )
    }

    /// Clamps `value` if it is within `most` of zero, or else what it is made from. Tells whether it did.
    fn show(&mut self, user: Inst, value: Value, most: i64, depth: usize) -> bool {
        if !self.may_hide_range(value, user) {
            return false;
        }
        let (clamp, is_unbounded) = self.look_at(user, value);
        let clamp = clamp.filter(|it| it.span.lies_within(-most, most));
        let site = self.accesses.site(user);
        // A clamp of the whole would leave the verifier no more than we know.
        let is_foreign = match (clamp.is_some(), is_unbounded) {
            _ if clamp.as_ref().is_some_and(|it| it.is_foreign) => true,
            (false, false) => self.purpose == Purpose::UnprovedIndex,
            (true, false) | (false, true) if self.purpose == Purpose::Operand => {
                self.has_foreign_part(value, None, &mut { MOST_PARTS })
            }
            _ => self.is_open(value, site),
        };
        // A clamp of its parts would hide that it is a counter.
        let is_whole = clamp.is_some()
            && (self.accesses.is_counter(value) || self.accesses.is_stepped_counter(value));
        if is_foreign && !is_whole && self.show_parts(value, depth) {
            return true;
        }
        // Where nothing leads, the span is nonsense.
        let mut clamp = clamp.filter(|_| !self.accesses.is_contradicted(value, site));
        let is_shown = clamp.is_some();
        // In a widened loop a mask is best, since each jump leaves the verifier another path.
        if let Some(Clamp { span, .. }) = &mut clamp
            && self.accesses.is_widened()
            && most == MOST_PACKET_OFFSET
        {
            *span = span.as_mask().unwrap_or(*span);
        }
        // The verifier may know a signed range of the word, which its zero extension would lose.
        let keeps_sign = |span: Span| {
            is_foreign && self.accesses.ty(value) == I32 && span.max <= i32::MAX.into()
        };
        self.plan.clamps.extend(clamp.map(|it| Clamp {
            is_foreign,
            is_signed: it.is_signed || keeps_sign(it.span),
            ..it
        }));
        is_shown
    }

    /// Whether the verifier may know more of `value` at `site` than we do.
    fn is_open(&self, value: Value, site: Site) -> bool {
        self.purpose == Purpose::UnprovedIndex
            || self.has_foreign_part(value, Some(site), &mut { MOST_PARTS })
    }

    /// Whether a part of it comes from another function or another turn of a loop, or is checked in
    /// its own way on each path to `site`.
    fn has_foreign_part(&self, value: Value, site: Option<Site>, steps: &mut usize) -> bool {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let Some(left) = steps.checked_sub(1) else {
            return false;
        };
        *steps = left;
        match dfg.value_def(value) {
            // It knows nothing of a difference of pointers.
            _ if accesses.origin(value).object().is_some() => false,
            _ if site.is_some_and(|it| accesses.is_checked_on_the_way(value, it)) => true,
            _ if accesses.header_of(value).is_some() => !accesses.is_widened(),
            _ if is_merge(accesses.func, value) && accesses.choices(value).next().is_some() => {
                (accesses.choices(value).take(MOST_PARTS))
                    .any(|it| self.has_foreign_part(it.0, site, steps))
            }
            ValueDef::Result(inst, _) if keeps_bounds(dfg.insts[inst].opcode()) => {
                (dfg.inst_args(inst).iter()).any(|&it| self.has_foreign_part(it, site, steps))
            }
            ValueDef::Result(inst, _) => matches!(accesses.callee(inst), Some(Callee::Local(_))),
            _ => true,
        }
    }

    /// An access restates the whole of its index, if this function knows all that there is to know of it.
    fn show_parts_if_open(&mut self, user: Inst, value: Value) {
        if self.may_hide_range(value, user) && self.is_open(value, self.accesses.site(user)) {
            self.show_parts(value, MOST_DEPTH);
        }
    }

    /// The same for the pointers among which `root` is chosen.
    fn show_terms_of_choices(&mut self, root: Value) {
        let accesses = self.accesses;
        for (choice, _) in accesses.few_choices(root).into_iter().flatten() {
            let address = accesses.address(choice);
            let sum = accesses.func.dfg.value_def(address.base.0).inst();
            for (sum, term) in sum.into_iter().cycle().zip(&address.terms) {
                self.show_parts_if_open(sum, term.value);
            }
        }
    }

    fn show_parts(&mut self, value: Value, depth: usize) -> bool {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let Some(depth) = depth.checked_sub(1) else {
            return false;
        };
        if let Some(&is_shown) = self.visited.get(&value) {
            return is_shown;
        }
        self.visited.insert(value, false);
        let mut is_shown = false;
        let mut show = |user, part| is_shown |= self.show(user, part, MOST_OFFSET, depth);
        match dfg.value_def(value) {
            ValueDef::Result(inst, _) if is_merge(accesses.func, value) => {
                dfg.inst_args(inst)[1..]
                    .iter()
                    .for_each(|&arm| show(inst, arm));
            }
            ValueDef::Result(inst, _) if keeps_bounds(dfg.insts[inst].opcode()) => {
                dfg.inst_args(inst).iter().for_each(|&it| show(inst, it));
                (self.plan.narrowings).extend(may_keep_a_carry(accesses, inst).then_some(inst));
            }
            ValueDef::Result(inst, _)
                if let Some([_, divisor]) = operands_of(accesses.func, value, Opcode::Urem) =>
            {
                // The verifier may know the divisor, as it does one that the loader sets.
                is_shown = self.purpose == Purpose::UnprovedIndex
                    && accesses.signed(divisor).is_none()
                    && accesses.ty(value).bits() <= 64;
                self.plan.remainders.extend(is_shown.then_some(inst));
            }
            ValueDef::Param(..)
                if !accesses.is_widened() || accesses.header_of(value).is_none() =>
            {
                let count = if accesses.is_counter(value) {
                    1
                } else {
                    usize::MAX
                };
                for (choice, edge) in accesses.choices(value).take(count) {
                    let branch = accesses.terminator(edge.block());
                    // Another branch may share a table.
                    if dfg.insts[branch].opcode() != Opcode::BrTable {
                        show(branch, choice);
                    }
                }
            }
            _ => {}
        }
        self.visited.insert(value, is_shown);
        is_shown
    }
}

/// Whether `inst` narrows an `i16` that is a sum, or that another function has left unextended.
fn may_keep_a_carry(accesses: &Accesses, inst: Inst) -> bool {
    let func = accesses.func;
    let InstructionData::Unary {
        opcode: Opcode::Ireduce,
        arg,
    } = func.dfg.insts[inst]
    else {
        return false;
    };
    let declared = match func.dfg.value_def(arg) {
        ValueDef::Param(_, index) if accesses.is_parameter(arg) => func.signature.params.get(index),
        ValueDef::Result(call, index) if let Some(Callee::Local(_)) = accesses.callee(call) => {
            (func.dfg.call_signature(call))
                .and_then(|it| func.dfg.signatures[it].returns.get(index))
        }
        _ => None,
    };
    declared == Some(&AbiParam::new(I16)) || (accesses.ty(arg) == I16 && is_sum(func, arg))
}

/// Whether the verifier sees enough of a step through the packet, which a check must follow anyway.
fn is_short_step(accesses: &Accesses, sum: Inst, step: Value) -> bool {
    let seen = accesses.bounds(step, accesses.site(sum), true).seen;
    Span::of(&seen).lies_within(0, MOST_PACKET_STEP.into())
}

/// The variables of the addresses that may leave their objects, by all that this function shows.
pub(crate) fn unproved_terms(accesses: &Accesses) -> impl Iterator<Item = Value> {
    let of_reach = |reach: &Reach| {
        let address = accesses.address(reach.pointer);
        let is_unbounded = || {
            let terms = accesses.bounds_of_terms(&address, accesses.site(reach.inst));
            !Span::of(&terms.actual).lies_within(0, MOST_OFFSET)
        };
        let is_unproved = !address.terms.is_empty()
            && accesses.origin(reach.pointer).object() != Some(Pointer::Arena)
            && is_within_object(accesses, reach, &address).map_or_else(is_unbounded, |it| !it);
        is_unproved.then_some(address.terms).into_iter().flatten()
    };
    accesses
        .reaches
        .iter()
        .flat_map(of_reach)
        .map(|it| it.value)
}

/// Whether an index is known to stay in an object of a known size. The access then restates all of it.
pub(crate) fn is_within_object(
    accesses: &Accesses,
    reach: &Reach,
    address: &Address,
) -> Option<bool> {
    is_within_if(accesses, reach, address, true)
}

/// The same, where the verifier may be made to forget what is a constant on each path, or may not.
pub(super) fn is_within_if(
    accesses: &Accesses,
    reach: &Reach,
    address: &Address,
    is_remembered: bool,
) -> Option<bool> {
    let (origin, site) = (accesses.origin(address.root), accesses.site(reach.inst));
    let Pointer::Bytes { size, .. } = origin.object().filter(|_| !address.terms.is_empty())? else {
        return None;
    };
    let Some(extent) = reach.extent.fixed() else {
        return related_buffer(accesses, reach, address).map(|_| true);
    };
    let max = i64::from(size) - i64::from(extent);
    let Some(start) = origin.offset() else {
        let offset = Span::of(&accesses.bounds(reach.pointer, site, true).actual);
        return (!offset.plus(reach.offset.into()).lies_within(0, max)).then_some(false);
    };
    let wanted =
        Span { min: 0, max }.plus(-(i64::from(start) + address.offset + i64::from(reach.offset)));
    let mut terms = accesses.bounds_of_terms(address, site);
    terms.exact &= is_remembered;
    Some(
        accesses
            .terms_within(address, &terms, wanted, site)
            .is_some(),
    )
}

fn is_shifted(func: &Function, value: Value) -> bool {
    let opcode = definition(func, unextended(func, value)).map(|it| it.opcode());
    matches!(opcode, Some(Opcode::Ishl | Opcode::Ushr | Opcode::Sshr))
}
