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
    /// Whether both are the same bytes if they share any. Nothing if they share none.
    fn coincides_with(&self, other: &Self) -> Option<bool> {
        let period = self.period.min(other.period);
        let gap = other.phase.wrapping_sub(self.phase) & (period - 1);
        let are_apart = (gap >= self.size && gap + other.size <= period)
            || self.span.max < other.span.min
            || other.span.max < self.span.min;
        (!are_apart).then_some(gap == 0 && self.size == other.size && self.size <= period)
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
        let (accesses, loaded) = (self.accesses, self.element(load)?);
        let mut all = None;
        for write in writes {
            let known = if accesses.writes_zeros(write.inst) {
                Known::constant(0)
            } else if let Some(coincides) = loaded.coincides_with(&self.element(write)?) {
                let value = accesses.moved_by(write.inst).filter(|_| coincides)?;
                if self.is_moved_within(value, load, &loaded) {
                    continue;
                }
                let site = accesses.site(write.inst);
                self.of_number(value, site, site)
            } else {
                continue;
            };
            all = Some(all.map_or(known, |all| either(all, known, ty)));
        }
        all.map(|it| it.actual).filter(|it| !it.is_empty())
    }

    /// Whether `value` is itself one of the `elements` that `load` may read, as it is in a sort.
    fn is_moved_within(&mut self, value: Value, load: &Reach, elements: &Element) -> bool {
        let accesses = self.accesses;
        let source = accesses.func.dfg.value_def(value).inst();
        let Some([source]) = source.map(|it| accesses.reaches_of(it)) else {
            return false;
        };
        accesses.moved_by(source.inst) == Some(value)
            && accesses.slot_of(source.pointer) == accesses.slot_of(load.pointer)
            && self.element(source).is_some_and(|it| {
                elements.coincides_with(&it) == Some(true)
                    && it.period >= elements.period
                    && it.span.lies_within(elements.span.min, elements.span.max)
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
            period: 1 << known_bits.min(30),
        })
    }
}
