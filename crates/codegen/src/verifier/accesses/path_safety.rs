//! Whether the accesses after some place are safe for the verifier, whichever path leads to them.
//!
//! Once it has forgotten a number, it takes jumps that it could have ruled out. So nothing after
//! them may be safe only on some paths, as a pointer is that was checked where a flag was set.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, StackSlot, Value};
use rustc_hash::FxHashSet;

use super::Reviewer;
use super::operands::is_within_if;
use super::plan::Forgotten;
use crate::analysis::accesses::{Address, Extent, Pointer, Reach, Site, Span, Varieties};
use crate::clif::unextended;
use crate::mir::BlockId;
use crate::unit::{Callee, Symbol};

impl Reviewer<'_> {
    /// The `places` are in order. What is forgotten there tells nothing of the pointers that are made before the block `settled`.
    pub(super) fn is_safe_on_every_path_from(
        &self,
        places: &[Forgotten],
        varieties: &Varieties,
        settled: BlockId,
    ) -> bool {
        let (accesses, Some(first)) = (self.accesses, places.first()) else {
            return false;
        };
        let (cfg, site) = (&accesses.graph.cfg, accesses.site(first.inst));
        let mut homes = EntitySet::new();
        homes.extend(places.iter().map(|it| accesses.site(it.inst).block()));
        let after = accesses.graph.reached_from(accesses.func, homes.iter());
        let follows = |inst| {
            let other = accesses.site(inst);
            after.contains(other.block())
                || (homes.contains(other.block()) && other.position > site.position)
        };
        // A loop's exit may lie among its blocks in the order.
        let last = (cfg.cycle_around(site.block())).map_or(site.block(), |it| it.1);
        let mut later = accesses.reaches.iter().filter(|it| follows(it.inst));
        let earlier = (accesses.reaches.iter())
            .filter(|it| !follows(it.inst) && accesses.site(it.inst).block() <= last);
        let Some(doubtful) = self.doubtful_slots(earlier, site) else {
            return false;
        };
        let is_sure = |pointer| match self.accesses.slot_of(pointer) {
            Some(slot) => !doubtful.contains(&slot),
            None => {
                doubtful.is_empty()
                    || !accesses.may_be_in_slot(pointer)
                    || accesses.origin(pointer).object().is_none()
            }
        };
        let passes_sure_pointers = |&call: &Inst| {
            !matches!(
                accesses.callee(call),
                Some(Callee::Local(_) | Callee::External { .. })
            ) || (accesses.func.dfg.inst_args(call).iter()).all(|&it| {
                accesses.origin(it).is_number() || (self.is_one_pointer(it, call) && is_sure(it))
            })
        };
        later.all(|it| {
            let address = accesses.address(it.pointer);
            let is_settled =
                accesses.home(address.root) < settled && self.is_of_fixed_field(it, &address);
            (it.writes || is_sure(it.pointer))
                && (is_settled || self.is_safe_on_every_path(it, &address, varieties))
        }) && (accesses.calls.iter().filter(|&&it| follows(it))).all(passes_sure_pointers)
    }

    /// Those that only some paths to `site` have written, if all are known. Old verifiers refuse a read
    /// of bytes that nothing has written, and any may find a pointer there.
    fn doubtful_slots<'a>(
        &self,
        earlier: impl Iterator<Item = &'a Reach>,
        site: Site,
    ) -> Option<FxHashSet<StackSlot>> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let [mut doubtful, mut filled] = [(); 2].map(|()| FxHashSet::default());
        for write in earlier.filter(|it| it.writes && accesses.may_be_in_slot(it.pointer)) {
            let slot = self.accesses.slot_of(write.pointer);
            let is_number = match func.dfg.insts[write.inst] {
                InstructionData::Store { args, .. } => accesses.origin(args[0]).is_number(),
                _ => write.is_argument,
            };
            let is_whole =
                |it: &StackSlot| write.extent.fixed() == Some(func.sized_stack_slots[*it].size);
            if accesses.dominates(accesses.site(write.inst), site) {
                match slot.filter(|it| is_number && is_whole(it)) {
                    Some(slot) => _ = filled.insert(slot),
                    None => _ = slot.map(|it| filled.remove(&it)),
                }
            } else if !(is_number && filled.contains(&slot?)) {
                doubtful.insert(slot?);
            }
        }
        Some(doubtful)
    }

    fn is_safe_on_every_path(
        &self,
        reach: &Reach,
        address: &Address,
        varieties: &Varieties,
    ) -> bool {
        let accesses = self.accesses;
        let may_be_forgotten = accesses.origin(address.root).offset().is_none()
            || address.terms.iter().any(|it| varieties.has_many(it.value));
        match accesses.origin(reach.pointer).object() {
            None => self.is_safe_with_no_object(reach, address),
            Some(Pointer::Bytes { .. })
                if !address.terms.is_empty()
                    && !may_be_forgotten
                    && self.is_of_fixed_field(reach, address) =>
            {
                accesses.is_seen_not_null(address.root, accesses.site(reach.inst))
            }
            // Only at a constant offset may it meet a pointer, or a byte that nothing has written.
            Some(_)
                if may_be_forgotten
                    && accesses.may_be_in_slot(reach.pointer)
                    && !(reach.writes && matches!(reach.extent.fixed(), Some(..8))) =>
            {
                false
            }
            Some(_) if self.member.is_guarded => true,
            Some(_) => {
                accesses.is_seen_not_null(address.root, accesses.site(reach.inst))
                    && (self.is_seen_in_bounds(reach, address)
                        || is_within_if(accesses, reach, address, !may_be_forgotten) == Some(true)
                        || self.has_room_for_its_size(reach))
            }
        }
    }

    pub(super) fn is_safe_with_no_object(&self, reach: &Reach, address: &Address) -> bool {
        self.is_one_pointer(reach.pointer, reach.inst)
            && (!self.accesses.is_indexed(reach) || self.is_of_fixed_field(reach, address))
    }

    /// Whether only constants are added to its root. The loader makes one of a field's offset.
    fn is_of_fixed_field(&self, reach: &Reach, address: &Address) -> bool {
        let accesses = self.accesses;
        let symbol = |value| accesses.symbol(unextended(accesses.func, value));
        reach.extent.fixed().is_some()
            && (address.terms.iter())
                .all(|it| matches!(symbol(it.value), Some(Symbol::Core { .. })))
    }

    /// Whether a buffer at a fixed place is as large as its size may be in truth.
    pub(super) fn has_room_for_its_size(&self, reach: &Reach) -> bool {
        let (accesses, origin) = (self.accesses, self.accesses.origin(reach.pointer));
        let (
            Extent::Operand { index, least },
            Some(Pointer::Bytes { size: room, .. }),
            Some(start),
        ) = (reach.extent, origin.object(), origin.offset())
        else {
            return false;
        };
        let size = accesses.bounds(
            accesses.func.dfg.inst_args(reach.inst)[index],
            accesses.site(reach.inst),
            false,
        );
        Span::of(&size.actual).lies_within(least.into(), i64::from(room) - i64::from(start))
    }

    pub(super) fn is_one_pointer(&self, pointer: Value, user: Inst) -> bool {
        let accesses = self.accesses;
        !accesses.depends_on_the_path(accesses.address(pointer).root, accesses.site(user))
    }
}
