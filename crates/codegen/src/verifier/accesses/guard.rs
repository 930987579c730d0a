//! Finds the accesses that need a guard, and lets neighbours share one.

use cranelift_codegen::ir::Value;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Reviewer;
use super::plan::{Base, End, Enforcement, Root, SizeLimit, Together};
use crate::WarningKind;
use crate::analysis::accesses::{
    Address, Extent, Holdings, MOST_PACKET_OFFSET, Pointer, Reach, Site, Span, Term,
};
use crate::mir::ENTRY;
use crate::unit::Callee;

/// How many earlier guards of one address are looked at.
const MOST_EARLIER: usize = 8;

/// Accesses that go through one pointer, before it is known what they need.
struct Group {
    address: Address,
    uses: Vec<(Reach, i64)>,
    /// From the root and the terms to the first byte, and to the end of the last fixed size.
    bytes: Span,
    tests_null: bool,
    /// How many calls there are before it. A call may end the program, so none may come between a
    /// guard and an access that makes it stricter.
    calls_before: usize,
}

impl Reviewer<'_> {
    pub(super) fn place_guards(&mut self, holdings: &Holdings) {
        let accesses = self.accesses;
        let mut groups: Vec<Group> = Vec::new();
        let mut by_address = FxHashMap::<(Value, SmallVec<[Term; 2]>), Vec<usize>>::default();
        let mut null_guards = FxHashMap::<Value, Vec<Site>>::default();
        let ends_program =
            |call: &&_| !matches!(accesses.callee(**call), None | Some(Callee::Intrinsic(_)));
        let calls: Vec<u32> = (accesses
            .calls
            .iter()
            .filter(ends_program)
            .map(|&it| accesses.site(it).position))
        .collect();
        for reach in &accesses.reaches {
            let (address, site) = (accesses.address(reach.pointer), accesses.site(reach.inst));
            if accesses.origin(reach.pointer).object().is_none() {
                self.warn_of_unknown_object(reach, &address);
                continue;
            }
            let may_be_null = !accesses.is_seen_not_null(address.root, site);
            if !may_be_null
                && (self.is_seen_in_bounds(reach, &address)
                    || self.add_to_length_test(reach, &address))
            {
                continue;
            }
            let distance = address.offset + i64::from(reach.offset);
            let bytes = Span {
                min: distance,
                max: distance + i64::from(reach.extent.fixed().unwrap_or(0)),
            };
            let calls_before = calls.partition_point(|&it| it < site.position);
            let earlier = by_address
                .entry((address.root, address.terms.clone()))
                .or_default();
            let can_share = |&&index: &&usize| {
                let group = &groups[index];
                let first = accesses.site(group.uses[0].0.inst);
                let is_beside = first.block() == site.block() && group.calls_before == calls_before;
                is_beside
                    || (accesses.dominates(first, site)
                        && bytes.lies_within(group.bytes.min, group.bytes.max))
            };
            let is_fixed = reach.extent.fixed().is_some();
            if let Some(&index) = earlier
                .iter()
                .rev()
                .take(MOST_EARLIER)
                .find(can_share)
                .filter(|_| is_fixed)
            {
                let group = &mut groups[index];
                group.bytes = group.bytes.union(bytes);
                group.uses.push((*reach, distance));
                continue;
            }
            earlier.extend(is_fixed.then_some(groups.len()));
            let guarded = null_guards.entry(address.root).or_default();
            let tests_null = may_be_null
                && !(guarded.iter().rev().take(MOST_EARLIER))
                    .any(|&it| accesses.dominates(it, site));
            guarded.extend(tests_null.then_some(site));
            groups.push(Group {
                address,
                uses: vec![(*reach, distance)],
                bytes,
                tests_null,
                calls_before,
            });
        }
        for group in groups {
            let tested = group.tests_null.then_some(group.address.root);
            let mut base = self.guard(group, holdings);
            // An old verifier would follow both sides of a second test for null, and find a leak.
            if let Enforcement::Guard(releases) = &mut base.enforcement {
                let site = accesses.site(base.at);
                for release in releases {
                    let guards = null_guards.get(&release.value).map_or(&[][..], |it| it);
                    let is_own = |it: Site| it != site || tested == Some(release.value);
                    release.may_be_null &= !(guards.iter().take(MOST_EARLIER))
                        .any(|&it| accesses.dominates(it, site) && is_own(it));
                }
            }
            self.review.plan.bases.push(base);
        }
    }

    fn warn_of_unknown_object(&mut self, reach: &Reach, address: &Address) {
        if !reach.is_argument || reach.extent != Extent::Fixed(0) {
            if address.terms.is_empty() && self.is_from_kernel(address.root) {
                return;
            }
            self.warn(
                WarningKind::Unguarded,
                reach.inst,
                "this access has no guard, since the object that its pointer leads into is not known here",
                "check it yourself, or take the pointer from a slot, data, a lookup or the context in this function",
            );
        }
    }

    /// Whether it is loaded from the context or from the kernel's objects, which the verifier checks by type.
    fn is_from_kernel(&self, mut pointer: Value) -> bool {
        let accesses = self.accesses;
        for _ in 0..MOST_EARLIER {
            let Some(inst) = accesses.func.dfg.value_def(pointer).inst() else {
                break;
            };
            match (
                accesses.func.dfg.insts[inst].opcode().can_load(),
                accesses.callee(inst),
            ) {
                (_, Some(Callee::External { .. })) => return true,
                (true, _) if accesses.ty(pointer).bits() == 64 => {
                    pointer = accesses.address(accesses.func.dfg.inst_args(inst)[0]).root
                }
                _ => break,
            }
            if let Some(object) = accesses.origin(pointer).object() {
                return matches!(object, Pointer::Context | Pointer::Kernel);
            }
        }
        false
    }

    /// The sizes that the verifier sees, and those that it allows at most.
    pub(super) fn sizes(&self, reach: &Reach) -> (Span, i64) {
        let accesses = self.accesses;
        match reach.extent {
            Extent::Fixed(size) => (
                Span {
                    min: size.into(),
                    max: size.into(),
                },
                0,
            ),
            Extent::Operand { index, least } => {
                let size = accesses.func.dfg.inst_args(reach.inst)[index];
                (
                    Span::of(&accesses.bounds(size, accesses.site(reach.inst), false).seen),
                    least.into(),
                )
            }
        }
    }

    pub(super) fn room(&self, pointer: Value) -> Option<i64> {
        match self.accesses.origin(pointer).object()? {
            Pointer::Bytes { size, .. } => Some(size.into()),
            Pointer::Packet(_) => Some(MOST_PACKET_OFFSET),
            _ => None,
        }
    }

    pub(super) fn is_seen_in_bounds(&self, reach: &Reach, address: &Address) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let Some(room) = self
            .room(reach.pointer)
            .filter(|_| reach.extent != Extent::Fixed(0))
        else {
            return true;
        };
        let (sizes, least) = self.sizes(reach);
        let offset = accesses.bounds(reach.pointer, site, true);
        let fits = Span::of(&offset.seen)
            .plus(reach.offset.into())
            .lies_within(0, room - sizes.max.clamp(0, room + 1));
        sizes.lies_within(least, room)
            && ((offset.exact && !self.needs_base_within(reach.pointer))
                || address.terms.is_empty()
                || self.terms_as_written(address).min >= 0)
            && match accesses.origin(reach.pointer).object() {
                Some(Pointer::Packet(_)) => {
                    (fits
                        || offset.exact
                            && Span::of(&offset.seen).plus(reach.offset.into()).min >= 0
                        || offset.exact
                            && accesses.origin(reach.pointer).offset().is_none()
                            && reach.offset >= 0)
                        && accesses.is_seen_in_packet(
                            reach.pointer,
                            reach.offset.into(),
                            sizes.max,
                            site,
                        )
                }
                _ => fits,
            }
    }

    fn guard(&mut self, group: Group, holdings: &Holdings) -> Base {
        let Group {
            address,
            uses,
            bytes,
            tests_null,
            ..
        } = group;
        let (accesses, reach) = (self.accesses, uses[0].0);
        let (site, origin) = (accesses.site(reach.inst), accesses.origin(address.root));
        let is_packet = origin.is_in_packet();
        let room = self
            .room(address.root)
            .filter(|_| uses.iter().any(|it| it.0.extent != Extent::Fixed(0)));

        // A chosen pointer into the packet has no start to count from, but needs none if it is near.
        let at = accesses.bounds(address.root, site, true);
        let at_span = Span::of(&at.seen);
        let is_whole = origin.offset().is_some()
            || room.is_none()
            || (is_packet
                && address.terms.is_empty()
                && (at_span
                    .plus(bytes.min)
                    .lies_within(0, MOST_PACKET_OFFSET - bytes.max)
                    || at.exact && bytes.min >= 0));
        let mut terms = Span::of(&accesses.bounds_of_terms(&address, site).seen);
        let root = if is_whole {
            Root::Whole(address.root)
        } else {
            self.review.plan.trace(accesses, address.root);
            terms = Span {
                min: terms.min.saturating_add(at_span.min),
                max: terms.max.saturating_add(at_span.max),
            };
            Root::Parted(address.root)
        };
        let mut base = Base {
            at: reach.inst,
            root,
            terms: address.terms,
            uses,
            enforcement: Enforcement::Guard(self.releases(holdings, site)),
            tests_null,
            limit: None,
            shift: 0,
            unit: 1,
            is_exact: false,
            size: None,
            end: None,
        };
        let Some(room) = room else {
            return base;
        };
        let start = origin.offset().map_or(0, i64::from);
        let (sizes, least) = self.sizes(&reach);
        let allowed = Span {
            min: -start - bytes.min,
            max: room - start - bytes.max - least,
        };
        let is_anywhere = is_whole && origin.offset().is_none();
        // A limit also makes the variable part positive, as the verifier wants.
        let may_be_negative = terms.min < 0 && terms.width() > 0;
        if !is_anywhere && (may_be_negative || !terms.lies_within(allowed.min, allowed.max)) {
            base.limit = Some(allowed);
            terms = Span {
                min: terms.min.max(allowed.min),
                max: terms.max.min(allowed.max),
            };
        } else if !is_anywhere && !base.terms.is_empty() {
            let is_negative = if is_packet {
                allowed.min > 0
            } else {
                terms.min < 0 && self.needs_base_within(address.root)
            };
            base.shift = if is_negative { terms.min } else { 0 };
        }
        let mut furthest = bytes.max;
        if let Extent::Operand { index, .. } = reach.extent {
            let together = room - start - bytes.max;
            let span = Span {
                min: least,
                max: together.saturating_sub(terms.min).clamp(
                    0,
                    if sizes.min >= 0 {
                        sizes.max.max(least)
                    } else {
                        room
                    },
                ),
            };
            let is_related = terms.max.saturating_add(span.max) > together;
            let together = Together::new(together, terms, span).filter(|_| is_related);
            if is_packet || (is_related && together.is_none()) {
                self.warn(
                    WarningKind::Unguarded,
                    reach.inst,
                    "the verifier cannot follow a guard of this buffer, whose size and place both vary",
                    "give it a constant size, or leave room for the greatest size after the greatest offset",
                );
            } else {
                base.limit = base.limit.or(together.map(|_| terms));
                base.size = (together.is_some() || !sizes.lies_within(span.min, span.max))
                    .then_some(SizeLimit {
                        operand: index,
                        span,
                        together,
                    });
            }
            furthest += least;
        }
        if is_packet {
            let context = accesses.func.dfg.block_params(accesses.graph.blocks[ENTRY])[0];
            let in_context = accesses
                .context
                .and_then(|it| it.packet)
                .map(|fields| End::InContext(context, fields));
            base.end = (accesses.end_at(&reach).map(End::Loaded).or(in_context))
                .map(|end| (end, furthest));
        }
        base
    }
}
