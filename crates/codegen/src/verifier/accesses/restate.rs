//! Finds what is true and would not be seen, where the verifier needs it. No result changes.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::Reviewer;
use super::buffers::related_buffer;
use super::plan::{Base, Clamp, End, Enforcement, Root};
use crate::Feature;
use crate::analysis::accesses::{
    Address, Extent, MOST_PACKET_OFFSET, Origin, Pointer, Reach, Site, Span, Term,
};
use crate::clif::{constant, definition, operands_of, unextended};
use crate::target::Quirk;
use crate::unit::{Callee, Role};
use crate::value::Known;

/// The verifier refuses a greater offset or size, whatever the object.
pub(super) const MOST_OFFSET: i64 = 1 << 29;

/// How many earlier accesses may share their pointer with a later one.
const MOST_RECENT: usize = 4;

/// How many instructions such a pointer may be kept for, beyond its block.
const MOST_SHARED_STEPS: u32 = 24;

/// Where an access lies, apart from the variables of its address.
#[derive(Clone, Copy)]
struct Place {
    /// From the object's start if it has `room`, or else from the address's root.
    start: i64,
    room: Option<i64>,
    is_known: bool,
    may_be_packet: bool,
}

impl Place {
    fn new(root: Origin, distance: i64) -> Self {
        let (at, room) = match (root.object(), root.offset()) {
            (Some(Pointer::Bytes { size, .. }), Some(at)) => (at, Some(i64::from(size))),
            (Some(Pointer::Packet(_)), Some(at)) => (at, Some(MOST_PACKET_OFFSET)),
            _ => (0, None),
        };
        Self {
            start: i64::from(at) + distance,
            room,
            is_known: root.object().is_some(),
            may_be_packet: matches!(root.object(), Some(Pointer::Packet(_)) | None),
        }
    }

    /// The bytes that are left after the greatest of the variables' sums.
    fn room_after(self, terms: Span) -> Option<i64> {
        let taken = self.start.saturating_add(terms.max);
        self.room.map(|room| room - taken.clamp(0, room))
    }
}

impl<'a> Reviewer<'a> {
    pub(super) fn restate(&mut self) {
        let (accesses, mut has_index) = (self.accesses, false);
        for reach in &accesses.reaches {
            let origin = accesses.origin(reach.pointer);
            let is_fixed = origin.offset().is_some() && reach.extent.fixed().is_some();
            let is_guarded = self.member.is_guarded && origin.object().is_some();
            match origin.object() {
                Some(Pointer::Packet(_)) | None => {}
                Some(Pointer::Bytes { .. }) if !is_fixed => {}
                _ => continue,
            }
            has_index = has_index || accesses.is_indexed(reach);
            if !is_guarded {
                self.restate_access(reach, &accesses.address(reach.pointer));
            }
        }
        self.hand_over_tested_pointers();
        (self.review.plan.length_tests).retain(|it| !it.uses.is_empty());
        if !accesses.graph.cfg.cycles.is_empty() && !accesses.is_widened() {
            self.restate_loops();
        }
        let has_tests = !self.review.plan.length_tests.is_empty();
        if (has_index || has_tests) && self.review.plan.chains.is_empty() {
            self.decide_comparisons();
        }
        if has_index && self.member.is_optimised && accesses.target.has(Feature::Jump32) {
            self.find_naturals();
        }
    }

    /// To keep a range through a sign extension may take four instructions, and through the other none.
    fn find_naturals(&mut self) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let is_natural = |&inst: &Inst| match dfg.insts[inst] {
            InstructionData::Unary {
                opcode: Opcode::Sextend,
                arg,
            } => {
                let site = accesses.site(inst);
                [arg, dfg.first_result(inst)].map(|it| accesses.ty(it)) == [I32, I64]
                    && accesses.is_narrowed(arg, site)
                    && Span::of(&accesses.bounds(arg, site, true).seen).min >= 0
            }
            _ => false,
        };
        self.review.plan.naturals = accesses.instructions().filter(is_natural).collect();
    }

    /// Whether it is a program that never holds anything, and has no cleanup.
    fn may_end_anywhere(&self) -> bool {
        let (accesses, member) = (self.accesses, self.member);
        let takes_nothing = |&call: &Inst| match accesses.callee(call) {
            Some(Callee::Helper { .. }) => accesses
                .prototype(call)
                .is_some_and(|it| it.custody.is_none()),
            Some(Callee::Local(_) | Callee::External { .. }) => false,
            _ => true,
        };
        matches!(member.function.role, Role::Program { .. })
            && !(member.calls.has_scopes || member.function.throws)
            && accesses.calls.iter().all(takes_nothing)
    }

    fn restate_access(&mut self, reach: &'a Reach, address: &Address) {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        if self.add_to_length_test(reach, address) {
            return;
        }
        let whole = related_buffer(accesses, reach, address);
        if let Some(base) = whole.or_else(|| self.element_with_pointer(reach, address)) {
            return self.review.plan.bases.push(base);
        }
        let distance = address.offset + i64::from(reach.offset);
        let place = Place::new(accesses.origin(address.root), distance);
        let terms = accesses.bounds_of_terms(address, site);
        let Some(size) = self.restate_size(reach, place.room_after(Span::of(&terms.actual))) else {
            return;
        };
        let mut base = Base::restated(reach, address);
        let mut is_rebuilt = !address.terms.is_empty()
            && self.restate_terms(reach, address, &terms, place, size, &mut base);
        let can_skip = !reach.is_argument && reach.extent.fixed().is_some();
        let is_seen = || {
            accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site)
                || accesses.is_checked_on_each_path(reach, address, size)
        };
        // A second check helps only a pointer whose offset the verifier now knows better.
        let is_checked_as_it_is = || {
            (address.terms.is_empty() || Span::of(&terms.seen) == self.terms_as_written(address))
                && accesses.is_checked_in_packet(reach.pointer, reach.offset.into(), size, site)
        };
        if place.may_be_packet && (is_rebuilt || !(is_checked_as_it_is() || is_seen())) {
            base.end = (accesses
                .end_beyond(reach, address, size)
                .filter(|_| can_skip))
            .map(|end| (End::Loaded(end), distance + size));
            self.review.plan.may_trap |=
                base.end.is_some() && *self.may_end.get_or_init(|| self.may_end_anywhere());
            (self.unproved).extend((base.end.is_none() && place.is_known).then_some(reach));
            // A pointer that is computed afresh has lost the range that a check gave it.
            is_rebuilt = base.end.is_some() || (is_rebuilt && !place.is_known && !is_seen());
        }
        if is_rebuilt {
            self.add_or_share(base, reach, address, size);
        }
    }

    /// Whether the address must be computed afresh. If its variables need a clamp too, `base` gets it.
    fn restate_terms(
        &mut self,
        reach: &'a Reach,
        address: &Address,
        terms: &Known,
        place: Place,
        size: i64,
        base: &mut Base,
    ) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let (Place { start, room, .. }, by_ranges) = (place, Span::of(&terms.actual));
        let fits = |span: Span| match room {
            Some(room) => span.plus(start).lies_within(0, room - size),
            None => span == by_ranges && span.lies_within(-MOST_OFFSET, MOST_OFFSET),
        };
        let as_written = match room {
            Some(_) => Span::of(&accesses.bounds(reach.pointer, site, true).seen)
                .plus(i64::from(reach.offset) - start),
            None => self.terms_as_written(address),
        };
        // The verifier wants the variable part of an offset to be positive by itself, and in
        // the packet the constant part too.
        let is_accepted = |span: Span| {
            fits(span)
                && match room {
                    Some(_) => span.min >= 0 && (!place.may_be_packet || start >= 0 || terms.exact),
                    None => {
                        terms.exact
                            || span.plus(start).min < 0
                            || (span.min >= 0
                                && (start >= 0 || !accesses.may_be_in_packet(reach.pointer)))
                    }
                }
        };
        if is_accepted(as_written) {
            return false;
        }
        let seen = Span::of(&terms.seen);
        let may_stay = terms.exact && !(seen.min < 0 && self.needs_base_within(reach.pointer));
        // A clamp would make the verifier forget the very number, or what only it knows of the object.
        let keeps_range = terms.exact || room.is_none();
        if keeps_range && !may_stay && fits(seen) && !is_accepted(seen) {
            base.shift = seen.min;
            return true;
        }
        let within = room.and_then(|room| {
            let wanted = Span {
                min: 0,
                max: room - size,
            };
            accesses.terms_within(address, terms, wanted.plus(-start), site)
        });
        // The verifier may follow a counter through turns that never come.
        if terms.exact && terms.seen == terms.actual && (within.is_none() || fits(by_ranges)) {
            return false;
        }
        let mut actual = within.unwrap_or(by_ranges);
        // No path leads here, though the verifier may find one. Any offset will do.
        if !fits(actual)
            && room.is_some()
            && (address.terms.iter()).any(|it| accesses.is_contradicted(it.value, site))
        {
            actual = Span {
                min: -start,
                max: -start,
            };
        }
        if !fits(actual) {
            self.unproved.extend(room.map(|_| reach));
            // The verifier may know more, and then has no negative variable to object to.
            let is_shifted = start > 0
                && actual.min < 0
                && !accesses.may_be_in_packet(reach.pointer)
                && (actual.lies_within(-MOST_OFFSET, MOST_OFFSET)
                    || address.terms.iter().any(|it| self.is_lowered(it)));
            base.shift = if is_shifted { -start } else { 0 };
            return is_shifted;
        }
        if let Some(room) = room {
            actual = loosened(actual, start >= 0, room - size - start);
        }
        base.limit = (!is_accepted(seen)).then_some(actual);
        base.unit = 1 << (actual.min | (Span::clear_bits(&terms.actual) + 1)).trailing_zeros();
        true
    }

    /// Whether it is subtracted, or has had a constant taken from it.
    fn is_lowered(&self, term: &Term) -> bool {
        let (accesses, value) = (self.accesses, unextended(self.accesses.func, term.value));
        let by = |opcode| accesses.signed(operands_of(accesses.func, value, opcode)?[1]);
        term.is_subtracted
            || by(Opcode::Iadd).is_some_and(|it| it < 0)
            || by(Opcode::Isub).is_some_and(|it| it > 0)
    }

    /// Whether the register that an access goes through may not point before the object, even by a constant.
    pub(super) fn needs_base_within(&self, pointer: Value) -> bool {
        self.accesses.target.has_quirk(Quirk::BaseMustLieWithin)
            && !self.accesses.may_be_in_slot(pointer)
    }

    /// A load and a store of one element need one clamp, and the fields of a header one check.
    fn add_or_share(&mut self, mut base: Base, reach: &Reach, address: &Address, size: i64) {
        let (accesses, may_trap) = (self.accesses, self.review.plan.may_trap);
        let mut recent = self.review.plan.bases.iter_mut().rev().take(MOST_RECENT);
        let site = accesses.site(base.at);
        let is_near = |earlier: Site| {
            earlier.block() == site.block() || site.position - earlier.position <= MOST_SHARED_STEPS
        };
        let serves = |it: &&mut Base| {
            let is_alike = matches!((&it.enforcement, it.root), (Enforcement::Restated, Root::Whole(root)) if root == address.root)
                && accesses.dominates(accesses.site(it.at), site)
                && (&it.terms, it.limit, it.shift) == (&base.terms, base.limit, base.shift)
                && it.size.is_none();
            is_alike
                && match (it.end, base.end) {
                    (None, None) => {
                        (it.limit.is_some() || it.shift != 0) && is_near(accesses.site(it.at))
                    }
                    // A check that skips an access serves no other.
                    (Some((_, checked)), Some((_, needed))) if may_trap => {
                        let earlier = Reach {
                            inst: it.at,
                            ..*reach
                        };
                        it.uses[0].0.epoch == reach.epoch
                            && (needed <= checked
                                || accesses.end_beyond(&earlier, address, size).is_some())
                    }
                    _ => false,
                }
        };
        let Some(earlier) = recent.find(serves) else {
            return self.review.plan.bases.push(base);
        };
        earlier.uses.append(&mut base.uses);
        if let (Some((_, checked)), Some((_, needed))) = (&mut earlier.end, base.end) {
            *checked = needed.max(*checked);
        }
    }

    /// What the verifier knows of the variables when the last is added.
    pub(super) fn terms_as_written(&self, address: &Address) -> Span {
        let sum = self
            .accesses
            .func
            .dfg
            .value_def(address.base.0)
            .unwrap_inst();
        Span::of(
            &self
                .accesses
                .bounds_of_terms(address, self.accesses.site(sum))
                .seen,
        )
    }

    /// The greatest size of the access, if it has one.
    fn restate_size(&mut self, reach: &'a Reach, room: Option<i64>) -> Option<i64> {
        let (index, least) = match reach.extent {
            Extent::Fixed(size) => return Some(size.into()),
            Extent::Operand { index, least } => (index, i64::from(least)),
        };
        let accesses = self.accesses;
        let value = accesses.func.dfg.inst_args(reach.inst)[index];
        let size = accesses.bounds(value, accesses.site(reach.inst), false);
        let (mut actual, seen) = (Span::of(&size.actual), Span::of(&size.seen));
        if room.is_some_and(|room| !actual.lies_within(least, room)) && !size.exact {
            actual = accesses.span_of_size(value, &size, accesses.site(reach.inst));
        }
        if !actual.lies_within(least, room.unwrap_or(MOST_OFFSET)) {
            (self.unproved).extend(room.filter(|_| !size.exact).map(|_| reach));
            return None;
        }
        if !size.exact && !seen.lies_within(least, room.unwrap_or(actual.max)) {
            if let Some(room) = room.filter(|_| !accesses.may_be_in_packet(reach.pointer)) {
                actual = loosened(actual, false, room);
            }
            self.review
                .plan
                .clamps
                .push(Clamp::new(reach.inst, value, actual, false));
        }
        Some(actual.max)
    }

    /// Some verifiers follow an edge that no value takes, with a range that is nonsense.
    fn decide_comparisons(&mut self) {
        let accesses = self.accesses;
        let dfg = &accesses.func.dfg;
        let kept = FxHashSet::from_iter(
            self.review
                .plan
                .length_tests
                .iter()
                .map(|it| it.passed.test.inst),
        );
        for inst in accesses.instructions() {
            let tested = match dfg.insts[inst] {
                InstructionData::Brif { arg, .. } => arg,
                InstructionData::IntCompare { .. } => dfg.first_result(inst),
                InstructionData::CondTrap { opcode, .. } if accesses.always_traps(inst) => {
                    self.review
                        .plan
                        .decided
                        .push((inst, opcode == Opcode::Trapnz));
                    continue;
                }
                _ => continue,
            };
            let Some(InstructionData::IntCompare { cond, args, .. }) =
                definition(accesses.func, tested)
            else {
                let impossible = accesses
                    .impossible_edges(inst, |cond, _| cond == IntCC::Equal)
                    .next();
                (self.review.plan.decided).extend(impossible.map(|edge| (inst, edge == 1)));
                continue;
            };
            let site = accesses.site(inst);
            let comparison = dfg.value_def(tested).unwrap_inst();
            if inst != comparison && accesses.site(comparison).position + 1 == site.position {
                continue;
            }
            let (value, cond, limit) = match args.map(|it| constant(accesses.func, it)) {
                [None, Some(limit)] => (args[0], cond, limit),
                [Some(limit), None] => (args[1], cond.swap_args(), limit),
                _ => continue,
            };
            if self.is_plain_number(value)
                && accesses.is_narrowed(value, site)
                && !kept.contains(&comparison)
            {
                let outcome = accesses.outcome(value, cond, limit, site);
                self.review
                    .plan
                    .decided
                    .extend(outcome.map(|it| (inst, it)));
            }
        }
    }

    pub(super) fn is_plain_number(&self, value: Value) -> bool {
        self.accesses.ty(value).bits() <= 64 && self.accesses.origin(value).object().is_none()
    }
}

/// A mask is shorter than a clamp. And the looser a clamp, the fewer paths take its other side.
fn loosened(span: Span, may_be_zero: bool, most: i64) -> Span {
    let from_zero = (span.as_mask()).filter(|it| may_be_zero && it.min == 0 && it.max <= most);
    from_zero.unwrap_or(Span {
        max: most.min(span.min + span.mask(1) as i64),
        ..span
    })
}
