//! What the stack slots hold. An element of a local array is one of the numbers that were stored
//! to such an element, though the verifier forgets each.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, StackSlot, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bounds::Question;
use super::operations::either;
use super::{Accesses, Pointer, Reach, Region, Span};
use crate::abi::Routine;
use crate::clif::definition;
use crate::unit::{Callee, Intrinsic};
use crate::value::{Known, Range};

/// Nothing is known of a slot that more instructions write.
const MOST_WRITES: usize = 16;

/// No slot is larger than such a period.
const MOST_PERIOD_BITS: u32 = 30;

#[derive(Default)]
pub(crate) struct Contents {
    pub holds_pointers: bool,
    /// The words that are loaded from at a fixed offset, as bits.
    pub loaded_words: u64,
    is_indexed: bool,
    /// Its address is used for more than its reaches.
    escapes: bool,
    writes: SmallVec<[Reach; 2]>,
}

pub(super) type Slots = FxHashMap<StackSlot, Contents>;

/// The bytes that an access may reach.
struct Element {
    /// The first and the last of them.
    span: Span,
    size: i64,
    /// Its offset is `phase` and a multiple of `period`, which is a power of two.
    phase: i64,
    period: i64,
}

impl Element {
    /// How far `other` is ahead, within the period that they share, and that period.
    fn gap_to(&self, other: &Self) -> (i64, i64) {
        let period = self.period.min(other.period);
        (other.phase.wrapping_sub(self.phase) & (period - 1), period)
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        let (gap, period) = self.gap_to(other);
        (gap >= self.size && gap + other.size <= period)
            || self.span.max < other.span.min
            || other.span.max < self.span.min
    }

    /// Whether both are the same bytes if they share any.
    fn is_in_step_with(&self, other: &Self) -> bool {
        let (gap, period) = self.gap_to(other);
        gap == 0 && self.size == other.size && self.size <= period
    }
}

pub(crate) fn word_at(offset: i64) -> u64 {
    1 << (offset / 8).clamp(0, 63)
}

impl Accesses<'_> {
    pub fn slot_of(&self, pointer: Value) -> Option<StackSlot> {
        let Pointer::Bytes {
            region: Region::Slot,
            ..
        } = self.origin(pointer).object()?
        else {
            return None;
        };
        match definition(self.func, self.address(pointer).root)? {
            InstructionData::StackAddr { stack_slot, .. } => Some(stack_slot),
            _ => None,
        }
    }

    pub fn contents(&self, slot: StackSlot) -> Option<&Contents> {
        self.slots.get_or_init(|| self.survey_slots()).get(&slot)
    }

    fn survey_slots(&self) -> Slots {
        let (dfg, mut all) = (&self.func.dfg, Slots::default());
        for reach in self.reaches.iter().filter(|it| !it.is_argument) {
            let Some(slot) = self.slot_of(reach.pointer) else {
                continue;
            };
            let (contents, offset) = (
                all.entry(slot).or_default(),
                self.origin(reach.pointer).offset(),
            );
            contents.is_indexed |= offset.is_none();
            contents.writes.extend(reach.writes.then_some(*reach));
            if let InstructionData::Store { args, .. } = dfg.insts[reach.inst] {
                contents.holds_pointers |= self.origin(args[0]).object().is_some();
            } else if let Some(offset) = offset {
                contents.loaded_words |= word_at(i64::from(offset) + i64::from(reach.offset));
            }
        }
        let has_arrays = all.values().any(|it| it.is_indexed);
        for inst in self.instructions().take_while(|_| has_arrays) {
            for (operand, value) in dfg.inst_values(inst).enumerate() {
                if let Some(slot) = self.slot_of(value) {
                    all.entry(slot).or_default().escapes |= !self.keeps_to(slot, inst, operand);
                } else if let Some(slot) = self.slot_given_back(value) {
                    all.entry(slot).or_default().escapes = true;
                }
            }
        }
        all
    }

    /// `memcpy` and its like give their destination back.
    fn slot_given_back(&self, result: Value) -> Option<StackSlot> {
        let call = self.func.dfg.value_def(result).inst()?;
        self.routine(call).filter(|&it| it != Routine::Compare)?;
        self.slot_of(*self.func.dfg.inst_args(call).first()?)
    }

    /// Whether nothing but its reaches is written through an operand that points into `slot`.
    fn keeps_to(&self, slot: StackSlot, inst: Inst, operand: usize) -> bool {
        let dfg = &self.func.dfg;
        match dfg.insts[inst].opcode() {
            Opcode::Iadd | Opcode::Isub => self.slot_of(dfg.first_result(inst)) == Some(slot),
            Opcode::Icmp => true,
            _ if self.callee(inst) == Some(Callee::Intrinsic(Intrinsic::DiscardSlot)) => true,
            _ => (self.reaches_of(inst).iter()).any(|it| it.operand == operand && !it.is_argument),
        }
    }

    /// The number that a load or a store has, if its bytes are in the target's order.
    fn moved_by(&self, access: Inst) -> Option<Value> {
        let dfg = &self.func.dfg;
        let (value, flags) = match dfg.insts[access] {
            InstructionData::Load { flags, .. } => (dfg.first_result(access), flags),
            InstructionData::Store { args, flags, .. } => (args[0], flags),
            _ => return None,
        };
        (dfg.mem_flags[flags].explicit_endianness().is_none()).then_some(value)
    }

    fn writes_zeros(&self, write: Inst) -> bool {
        let is_fill = self.routine(write) == Some(Routine::Fill);
        let byte = self.func.dfg.inst_args(write).get(1).copied();
        let value = self.moved_by(write).or(byte.filter(|_| is_fill));
        value.is_some_and(|it| self.signed(it) == Some(0))
    }
}

impl Question<'_, '_> {
    /// The low bits of a load of a `ty`, if it is from a local array. What was never written may be taken for anything.
    pub fn of_element(&mut self, load: Inst, ty: Type) -> Option<Range> {
        let accesses = self.accesses;
        let slot = accesses.slot_of(accesses.func.dfg.inst_args(load)[0])?;
        let contents = accesses
            .contents(slot)
            .filter(|it| it.is_indexed && !it.escapes)?;
        accesses.moved_by(load)?;
        if contents.writes.len() > MOST_WRITES || self.is_of_one_turn || self.arrays.contains(&slot)
        {
            return None;
        }
        self.arrays.push(slot);
        let range = self.of_writes(&accesses.reaches_of(load)[0], &contents.writes, ty);
        self.arrays.pop();
        range
    }

    fn of_writes(&mut self, load: &Reach, writes: &[Reach], ty: Type) -> Option<Range> {
        let (accesses, mut loaded) = (self.accesses, self.element(load)?);
        // What is moved within the array, as in a sort, counts by the writes to where it comes from.
        let mut others = SmallVec::<[&Reach; MOST_WRITES]>::new();
        for write in writes {
            match self
                .source_of(write)
                .filter(|it| it.is_in_step_with(&loaded))
            {
                Some(source) => {
                    loaded.span = loaded.span.union(source.span);
                    loaded.period = loaded.period.min(source.period);
                }
                None => others.push(write),
            }
        }
        let mut all = None;
        for write in others {
            let known = if accesses.writes_zeros(write.inst) {
                Known::constant(0)
            } else {
                let written = self.element(write)?;
                if written.is_apart_from(&loaded) {
                    continue;
                }
                let value = accesses
                    .moved_by(write.inst)
                    .filter(|_| written.is_in_step_with(&loaded))?;
                let site = accesses.site(write.inst);
                self.of_number(value, site, site)
            };
            all = Some(all.map_or(known, |all| either(all, known, ty)));
        }
        all.map(|it| it.actual).filter(|it| !it.is_empty())
    }

    /// The element of its own slot that `write` stores, whole and in step.
    fn source_of(&mut self, write: &Reach) -> Option<Element> {
        let (accesses, value) = (self.accesses, self.accesses.moved_by(write.inst)?);
        let [source] = accesses.reaches_of(accesses.func.dfg.value_def(value).inst()?) else {
            return None;
        };
        let is_of_array = accesses.moved_by(source.inst) == Some(value)
            && accesses.slot_of(source.pointer) == accesses.slot_of(write.pointer);
        let (from, to) = (
            is_of_array.then(|| self.element(source))??,
            self.element(write)?,
        );
        from.is_in_step_with(&to).then_some(Element {
            period: from.period.min(to.period),
            ..from
        })
    }

    fn element(&mut self, reach: &Reach) -> Option<Element> {
        let (site, size) = (
            self.accesses.site(reach.inst),
            i64::from(reach.extent.fixed()?),
        );
        let offsets = self.of(reach.pointer, site, site).actual;
        let first = Span::of(&offsets).plus(reach.offset.into());
        let known_bits = (offsets.bits.zeros | offsets.bits.ones).trailing_ones();
        Some(Element {
            span: first.union(first.plus(size - 1)),
            size,
            phase: (offsets.bits.ones as i64).wrapping_add(reach.offset.into()),
            period: 1 << known_bits.min(MOST_PERIOD_BITS),
        })
    }
}
