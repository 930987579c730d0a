//! Finds the uses of a helper's result or of the packet that no check at all comes before,
//! and the lengths that none limits.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, StackSlot, Value};
use rustc_hash::FxHashSet;

use super::Reviewer;
use crate::WarningKind;
use crate::analysis::accesses::{MOST_PACKET_OFFSET, Origin, Pointer, Reach, Site, Span};
use crate::clif::{access_type, constant, constant_factor, definition, is_merge};
use crate::facts::Prototype;
use crate::mir::{BlockId, blocks_between};
use crate::target::Quirk;
use crate::unit::Callee;
use crate::value::low_mask;
use crate::value::numbers::{bytes_swapped, truncated};

/// How many values of an offset are read, and how many instructions of one length.
const MOST_PARTS: usize = 32;
const MOST_LEVELS: u32 = 6;

/// What has been done with the pointers that need a check, up to some position.
#[derive(Default)]
struct Looks {
    /// The results of helpers that have been tested, or passed to where a test may be.
    tested: EntitySet<Value>,
    /// How far into the packet any comparison with its end has reached.
    furthest: i64,
    /// The slots that get other values than constants, once that has been asked.
    varying: Option<FxHashSet<StackSlot>>,
    /// One warning is enough for the packet.
    has_warned: bool,
    /// The last cycle that has been read ahead.
    cycle: Option<(BlockId, BlockId)>,
}

impl Reviewer<'_> {
    pub(super) fn find_missing_checks(&mut self) {
        let accesses = self.accesses;
        let needs_check = |origin: Origin| origin.may_be_null() || origin.is_in_packet();
        let mut reaches = (accesses.reaches.iter())
            .filter(|it| needs_check(accesses.origin(it.pointer)))
            .peekable();
        let mut looks = Looks::default();
        for inst in accesses.instructions() {
            if reaches.peek().is_none() {
                break;
            }
            while let Some(reach) = reaches.next_if(|it| it.inst == inst) {
                self.check_was_made(reach, &mut looks);
            }
            self.note_looks(inst, &mut looks);
        }
    }

    pub(super) fn find_far_offset(&mut self) {
        let accesses = self.accesses;
        let is_far = |reach: &&Reach| {
            let origin = accesses.origin(reach.pointer);
            origin.is_in_packet()
                && origin.offset().is_none()
                && self.has_raw_length(reach.pointer, &mut { MOST_PARTS })
                && !Span::of(
                    &accesses
                        .bounds(reach.pointer, accesses.site(reach.inst), true)
                        .actual,
                )
                .lies_within(0, MOST_PACKET_OFFSET - 1)
        };
        if let Some(reach) = accesses.reaches.iter().find(is_far) {
            self.warn(
                WarningKind::FarPacketOffset,
                reach.inst,
                "a length from the packet may take this pointer more than 65,535 bytes in, where no check counts",
                "compare the length with a constant, such as 1500, before it is added, or turn guards on",
            );
        }
    }

    /// Whether on some path a term of `value` is 16 bits of the packet, which nothing limits.
    fn has_raw_length(&self, value: Value, steps: &mut usize) -> bool {
        let accesses = self.accesses;
        let (Some(left), false) = (
            steps.checked_sub(1),
            accesses.origin(value).object().is_none() && accesses.is_ever_limited(value),
        ) else {
            return false;
        };
        *steps = left;
        match definition(accesses.func, value) {
            // A select may be a clamp.
            None => accesses
                .choices(value)
                .take(MOST_PARTS)
                .any(|it| self.has_raw_length(it.0, steps)),
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            }) if accesses.ty(value).bits() >= 32 => args
                .into_iter()
                .rev()
                .any(|it| self.has_raw_length(it, steps)),
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) => self.has_raw_length(arg, steps),
            _ => self
                .raw_bits(value, MOST_LEVELS)
                .is_some_and(|it| it & 0xffff == 0xffff),
        }
    }

    /// The bits that may be set in a number that is put together from bytes of the packet.
    fn raw_bits(&self, value: Value, levels: u32) -> Option<u64> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        let levels = levels
            .checked_sub(1)
            .filter(|_| ty.bits() <= 64 && !accesses.is_ever_limited(value))?;
        let bits = match definition(accesses.func, value)? {
            InstructionData::Load { opcode, arg, .. }
                if matches!(accesses.origin(arg).object()?, Pointer::Packet(_)) =>
            {
                low_mask(access_type(opcode, ty).bits())
            }
            InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Ireduce,
                arg,
            } => self.raw_bits(arg, levels)?,
            InstructionData::Unary {
                opcode: Opcode::Bswap,
                arg,
            } => bytes_swapped(ty, self.raw_bits(arg, levels)?),
            InstructionData::Binary {
                opcode: Opcode::Bor,
                args: [a, b],
            } => self.raw_bits(a, levels)? | self.raw_bits(b, levels)?,
            _ => {
                let (operand, factor) =
                    constant_factor(accesses.func, value).filter(|it| it.1.count_ones() == 1)?;
                self.raw_bits(operand, levels)? << factor.trailing_zeros()
            }
        };
        Some(truncated(ty, bits))
    }

    /// What comes later in a loop may have run in the turn before, unless it always follows `access`.
    fn note_earlier_turns(&self, access: Site, looks: &mut Looks) {
        let accesses = self.accesses;
        let cycle = accesses.graph.cfg.cycle_around(access.block());
        let unread = cycle.filter(|&it| looks.cycle.replace(it) != Some(it));
        let blocks = unread.into_iter().flat_map(blocks_between);
        for inst in
            blocks.flat_map(|it| accesses.func.layout.block_insts(accesses.graph.blocks[it]))
        {
            if !accesses.dominates(access, accesses.site(inst)) {
                self.note_looks(inst, looks);
            }
        }
    }

    fn note_looks(&self, inst: Inst, looks: &mut Looks) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let stored = match dfg.insts[inst] {
            InstructionData::Load { .. }
            | InstructionData::UnaryImm { .. }
            | InstructionData::Unary {
                opcode: Opcode::Uextend,
                ..
            } => return,
            InstructionData::Store { .. } => 1,
            _ => usize::MAX,
        };
        for value in dfg.inst_values(inst).take(stored) {
            let origin = accesses.origin(value);
            if origin.may_be_null() && dfg.insts[inst].opcode() != Opcode::Iadd {
                looks.tested.insert(accesses.address(value).root);
            }
            let reached = match (origin.object(), dfg.insts[inst]) {
                (Some(Pointer::PacketEnd(_)), InstructionData::IntCompare { args, .. }) => {
                    let other = accesses.origin(args[usize::from(args[0] == value)]);
                    other.offset().map_or(i64::MAX, |it| i64::from(it) + 1)
                }
                // It may be checked elsewhere, or against another pointer that was.
                (Some(Pointer::Packet(_)), InstructionData::IntCompare { args, .. })
                    if args
                        .iter()
                        .any(|&it| accesses.origin(it).object().is_none()) =>
                {
                    i64::MAX
                }
                (Some(Pointer::PacketEnd(_)), _) => i64::MAX,
                (Some(Pointer::Packet(_) | Pointer::Context), _)
                    if matches!(accesses.callee(inst), Some(Callee::Local(_))) =>
                {
                    i64::MAX
                }
                (Some(Pointer::Packet(_)), InstructionData::Store { .. }) => i64::MAX,
                _ => continue,
            };
            looks.furthest = looks.furthest.max(reached);
        }
    }

    /// Whether it is a lookup in an array whose key a new verifier may know.
    fn may_be_seen_to_hit(&self, call: Inst, looks: &mut Looks) -> bool {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let stores_a_variable = |it: &&Reach| match func.dfg.insts[it.inst] {
            InstructionData::Store { args, .. } => {
                constant(func, args[0]).is_none() && !is_merge(func, args[0])
            }
            _ => it.writes,
        };
        let &[map, key] = func.dfg.inst_args(call) else {
            return false;
        };
        let varying = || {
            let writes = accesses.reaches.iter().filter(stores_a_variable);
            writes
                .filter_map(|it| self.accesses.slot_of(it.pointer))
                .collect()
        };
        !accesses.target.has_quirk(Quirk::ConstantKeyMayMiss)
            && (accesses.map_shape(map))
                .is_some_and(|it| matches!(it.kind, "array" | "percpu_array"))
            && (self.accesses.slot_of(key))
                .is_some_and(|it| !looks.varying.get_or_insert_with(varying).contains(&it))
    }

    fn check_was_made(&mut self, reach: &Reach, looks: &mut Looks) {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let root = accesses.address(reach.pointer).root;
        if let Some(call) = accesses.func.dfg.value_def(root).inst()
            && let Some(Prototype { name, .. }) = accesses.prototype(call)
        {
            if !looks.tested.contains(root) {
                self.note_earlier_turns(site, looks);
            }
            if (looks.tested.insert(root) || accesses.nullness(root, site) == Some(true))
                && !self.may_be_seen_to_hit(call, looks)
            {
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!(
                        "the result of `bpf_{name}` may be null here, and is used with no check"
                    ),
                    "branch on it first, as `continue_if` does, or turn guards on",
                );
            }
        } else if looks.furthest < i64::MAX
            && !looks.has_warned
            && !accesses.origin(root).may_be_null()
        {
            let start = Span::of(&accesses.bounds(reach.pointer, site, true).actual)
                .min
                .max(0);
            let end = start.saturating_add(
                i64::from(reach.offset) + i64::from(reach.extent.fixed().unwrap_or(0)),
            );
            if end > looks.furthest {
                self.note_earlier_turns(site, looks);
            }
            if end > looks.furthest {
                looks.has_warned = true;
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!("this reaches {end} bytes into the packet, with no check that it has as many"),
                    format!("first compare its start plus {end} with its end, or turn guards on"),
                );
            }
        }
    }
}
