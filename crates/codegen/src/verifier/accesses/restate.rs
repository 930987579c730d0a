//! Finds what is true and would not be seen, where the verifier needs it. No result changes.

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{Inst, InstructionData};

use super::Reviewer;
use super::plan::{Base, End, Enforcement, Root};
use crate::analysis::accesses::{Address, Extent, MOST_PACKET_OFFSET, Pointer, Reach, Span};
use crate::clif::{constant, definition};
use crate::value::{Known, Range};

/// The verifier refuses a greater offset or size, whatever the object.
const MOST_OFFSET: i64 = 1 << 29;

/// The verifier cannot go round a loop more often than this.
const MOST_TURNS: i64 = 1 << 19;

impl Reviewer<'_> {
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
            let address = accesses.address(reach.pointer);
            has_index |= !address.terms.is_empty() || reach.extent.fixed().is_none();
            if !is_guarded {
                self.restate_access(reach, &address);
            }
        }
        let has_loops = !accesses.graph.cfg.cycles.is_empty();
        for branch in (accesses
            .graph
            .blocks
            .keys()
            .filter(|_| has_index || has_loops))
        .map(|it| accesses.terminator(it))
        {
            self.restate_branch(branch, has_index);
        }
    }

    fn restate_access(&mut self, reach: &Reach, address: &Address) {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let root = accesses.origin(address.root);
        let distance = address.offset + i64::from(reach.offset);
        let (start, room) = match (root.object(), root.offset()) {
            (Some(Pointer::Bytes { size, .. }), Some(at)) => {
                (i64::from(at) + distance, Some(i64::from(size)))
            }
            (Some(Pointer::Packet(_)), Some(at)) => {
                (i64::from(at) + distance, Some(MOST_PACKET_OFFSET))
            }
            _ => (distance, None),
        };
        let terms = accesses.bounds_of_terms(address, site);
        let Some(size) = self.restate_size(
            reach,
            room.map(|it| {
                it - start
                    .saturating_add(Span::of(&terms.actual).max)
                    .clamp(0, it)
            }),
        ) else {
            return;
        };
        let mut base = Base {
            at: reach.inst,
            root: Root::Whole(address.root),
            terms: address.terms.clone(),
            uses: vec![(*reach, distance)],
            enforcement: Enforcement::Restated,
            tests_null: false,
            limit: None,
            size: None,
            end: None,
        };
        let mut is_rebuilt = false;
        if !address.terms.is_empty() {
            let fits = |span: Span| match room {
                Some(room) => span.plus(start).lies_within(0, room - size),
                None => {
                    span == Span::of(&terms.actual) && span.lies_within(-MOST_OFFSET, MOST_OFFSET)
                }
            };
            let as_written = match room {
                Some(_) => Span::of(&accesses.bounds(reach.pointer, site, true).seen)
                    .plus(i64::from(reach.offset) - start),
                None => self.terms_as_written(address),
            };
            if !terms.exact && !fits(as_written) {
                is_rebuilt = fits(Span::of(&terms.actual));
                base.limit =
                    (is_rebuilt && !fits(Span::of(&terms.seen))).then(|| Span::of(&terms.actual));
                self.review.wants_optimiser |= !is_rebuilt && room.is_some();
            }
        }
        let is_packet = matches!(root.object(), Some(Pointer::Packet(_)) | None);
        let can_skip = !reach.is_argument && reach.extent.fixed().is_some();
        if is_packet
            && (is_rebuilt
                || !accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site))
        {
            base.end = (accesses
                .end_beyond(reach, address, size)
                .filter(|_| can_skip))
            .map(|end| (End::Loaded(end), distance + size));
            // A pointer that is computed afresh has lost the range that a check gave it.
            is_rebuilt = base.end.is_some()
                || (is_rebuilt
                    && root.object().is_none()
                    && !accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site));
        }
        if is_rebuilt {
            self.review.plan.bases.push(base);
        }
    }

    /// What the verifier knows of the variables when the last is added.
    fn terms_as_written(&self, address: &Address) -> Span {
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
    fn restate_size(&mut self, reach: &Reach, room: Option<i64>) -> Option<i64> {
        let (index, least) = match reach.extent {
            Extent::Fixed(size) => return Some(size.into()),
            Extent::Operand { index, least } => (index, i64::from(least)),
        };
        let accesses = self.accesses;
        let size = accesses.bounds(
            accesses.func.dfg.inst_args(reach.inst)[index],
            accesses.site(reach.inst),
            false,
        );
        let (actual, seen) = (Span::of(&size.actual), Span::of(&size.seen));
        if !actual.lies_within(least, room.unwrap_or(MOST_OFFSET)) {
            self.review.wants_optimiser |= room.is_some() && !size.exact;
            return None;
        }
        let clamps = &mut self.review.plan.clamps;
        // Two buffers may share a size.
        if !size.exact
            && !seen.lies_within(least, room.unwrap_or(actual.max))
            && clamps
                .last()
                .is_none_or(|it| (it.0, it.1) != (reach.inst, index))
        {
            clamps.push((reach.inst, index, actual, false));
        }
        Some(actual.max)
    }

    fn restate_branch(&mut self, branch: Inst, has_index: bool) {
        let (accesses, site) = (self.accesses, self.accesses.site(branch));
        let InstructionData::Brif { arg, .. } = accesses.func.dfg.insts[branch] else {
            return;
        };
        let Some(InstructionData::IntCompare { cond, args, .. }) = definition(accesses.func, arg)
        else {
            return;
        };
        if args
            .iter()
            .any(|&it| accesses.ty(it).bits() > 64 || accesses.origin(it).object().is_some())
        {
            return;
        }
        match args.map(|it| constant(accesses.func, it)) {
            // Some verifiers follow an edge that no value takes, with a range that is nonsense.
            [None, Some(limit)]
                if has_index
                    && self.review.plan.chains.is_empty()
                    && accesses.is_narrowed(args[0], site) =>
            {
                let is_dead = |cond| accesses.rules_out(args[0], cond, limit, site);
                let taken = [cond.complement(), cond].into_iter().position(is_dead);
                self.review
                    .plan
                    .decided
                    .extend(taken.map(|edge| (branch, edge)));
            }
            [None, None] if accesses.graph.cfg.cycle_around(site.block()).is_some() => {
                let comparison = accesses.func.dfg.value_def(arg).unwrap_inst();
                let is_signed = cond != cond.unsigned();
                let sides =
                    args.map(|it| accesses.bounds(it, accesses.site(comparison), is_signed));
                let is_countable =
                    |range: &Range| Span::of(range).lies_within(-MOST_TURNS, MOST_TURNS);
                let is_hidden =
                    |it: &Known| !it.exact && is_countable(&it.actual) && !is_countable(&it.seen);
                if let Some(limit) = (0..2).find(|&it| is_hidden(&sides[it]) && sides[1 - it].exact)
                {
                    (self.review.plan.clamps).push((
                        comparison,
                        limit,
                        Span::of(&sides[limit].actual),
                        is_signed,
                    ));
                }
            }
            _ => {}
        }
    }
}
