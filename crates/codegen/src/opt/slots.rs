//! What is done with the address of each stack slot, and with each pointer that is passed in.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{self, Inst, InstructionData, Opcode, StackSlot, Value};

use super::body::Body;
use super::effect::{Effect, Source};
use crate::mir::{BlockId, ENTRY};

/// In rising order of what may become of the contents.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Exposure {
    /// Every access is in sight, at a constant offset.
    #[default]
    Private,
    /// Some of it is also a helper's buffer, of a constant size.
    Buffer,
    /// Some access has a variable offset.
    Indexed,
    /// It is compared, or passed to something that does not keep it.
    Lent,
    /// Any pointer may lead to it.
    Escaped,
}

/// The slots, and then the function's parameters.
type Root = u32;

#[derive(Clone, Copy)]
struct Pointer {
    root: Root,
    offset: Option<i32>,
}

/// An instruction that reaches a slot at a constant offset.
#[derive(Clone, Copy)]
pub(super) struct Mention {
    pub block: BlockId,
    pub inst: Inst,
    pub offset: i32,
}

#[derive(Default)]
pub(super) struct Slots {
    exposures: Vec<Exposure>,
    /// The bytes of each that are reached, as far as that is in sight.
    extents: Vec<Range<u32>>,
    pointers: SecondaryMap<Value, Option<Pointer>>,
    /// In the order of the blocks.
    pub mentions: Vec<(StackSlot, Mention)>,
    count: usize,
}

impl Slots {
    /// The function has been swept.
    pub fn new(body: &Body) -> Self {
        Self::survey(body, &[])
    }

    /// The arguments that the function may keep after it has returned, as bits.
    pub fn kept_args(body: &Body) -> u8 {
        let params = body.func.dfg.block_params(body.graph.blocks[ENTRY]);
        let slots = Self::survey(body, &params[..params.len().min(7)]);
        let exposures = slots.exposures[slots.count..].iter().enumerate();
        exposures.fold(u8::MAX, |kept, (index, &exposure)| {
            kept & !(u8::from(exposure < Exposure::Escaped) << index)
        })
    }

    fn survey(body: &Body, params: &[Value]) -> Self {
        let count = body.func.sized_stack_slots.len();
        if count + params.len() == 0 {
            return Self::default();
        }
        let mut this = Self {
            exposures: vec![Exposure::Private; count + params.len()],
            extents: vec![0..0; count],
            pointers: SecondaryMap::with_capacity(body.func.dfg.num_values()),
            mentions: Vec::new(),
            count,
        };
        for (root, &param) in (count as Root..).zip(params) {
            this.pointers[param] = Some(Pointer { root, offset: None });
        }
        for (id, &block) in &body.graph.blocks {
            for inst in body.func.layout.block_insts(block) {
                this.visit(body, id, inst);
            }
            for &edge in body.edges(body.terminator(block)) {
                (body.arguments(edge)).for_each(|value| this.expose(value, Exposure::Escaped));
            }
        }
        this
    }

    pub fn is_private(&self, slot: StackSlot) -> bool {
        self.exposures[slot.index()] == Exposure::Private
    }

    /// Whether only an index keeps all its accesses from being in sight.
    pub fn is_indexed(&self, slot: StackSlot) -> bool {
        self.exposures[slot.index()] == Exposure::Indexed
    }

    /// The bytes outside which nothing reads or writes the slot, if it is used and they are known.
    pub fn extent(&self, slot: StackSlot) -> Option<Range<u32>> {
        let extent = self.extents.get(slot.index())?.clone();
        (self.exposures[slot.index()] <= Exposure::Buffer && !extent.is_empty()).then_some(extent)
    }

    pub fn escapes(&self, slot: StackSlot) -> bool {
        self.exposures[..self.count].get(slot.index()) == Some(&Exposure::Escaped)
    }

    /// The slot that `value` was computed from, and how far into it that is, if it is a constant.
    pub fn slot_of(&self, value: Value) -> Option<(StackSlot, Option<i32>)> {
        let Pointer { root, offset } = self.pointers[value]?;
        ((root as usize) < self.count).then(|| (StackSlot::from_u32(root), offset))
    }

    /// Notes that `new` has taken the place of `old`.
    pub fn hand_on(&mut self, old: Value, new: Value) {
        if self.pointers[old].is_some() && self.pointers[new].is_none() {
            self.pointers[new] = self.pointers[old];
        }
    }

    fn expose(&mut self, value: Value, exposure: Exposure) {
        if let Some(pointer) = self.pointers[value] {
            let known = &mut self.exposures[pointer.root as usize];
            *known = exposure.max(*known);
        }
    }

    fn visit(&mut self, body: &Body, block: BlockId, inst: Inst) {
        let dfg = &body.func.dfg;
        let args = match dfg.insts[inst] {
            InstructionData::UnaryImm { .. } => return,
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => {
                let (root, offset) = (stack_slot.as_u32(), Some(offset.into()));
                self.pointers[dfg.first_result(inst)] = Some(Pointer { root, offset });
                return;
            }
            _ => dfg.inst_args(inst),
        };
        if args.iter().all(|&arg| self.pointers[arg].is_none()) {
            return;
        }
        let mut reach =
            |pointer, offset, size| self.reach(body, block, inst, pointer, offset, size);
        match body.effect(inst) {
            Effect::Load(access) => reach(access.pointer, access.offset, access.ty.bytes()),
            Effect::Store(access) => {
                reach(access.pointer, access.offset, access.ty.bytes());
                self.expose(access.value, Exposure::Escaped);
            }
            Effect::Bulk(bulk) => {
                reach(bulk.to, 0, bulk.size);
                match bulk.from {
                    Source::Memory(from) => reach(from, 0, bulk.size),
                    Source::Byte(byte) => self.expose(byte, Exposure::Escaped),
                }
            }
            Effect::Discard(pointer) => reach(pointer, 0, 0),
            Effect::Call(call) => {
                for (index, &arg) in args.iter().enumerate() {
                    let exposure = match call.size_of(body, args, index) {
                        _ if call.keeps(index) => Exposure::Escaped,
                        Some(size @ 1..) if self.extend(body, arg, 0, size).is_some() => {
                            Exposure::Buffer
                        }
                        _ => Exposure::Lent,
                    };
                    self.expose(arg, exposure);
                }
            }
            Effect::None => self.compute(body, inst, args),
        }
    }

    fn compute(&mut self, body: &Body, inst: Inst, args: &[Value]) {
        let exposure = match (body.func.dfg.insts[inst].opcode(), args) {
            (Opcode::Iadd, &[a, b]) if self.pointers[a].is_none() || self.pointers[b].is_none() => {
                let (base, by) = if self.pointers[a].is_some() {
                    (a, b)
                } else {
                    (b, a)
                };
                let by = body.int(by).and_then(|by| i32::try_from(by as i64).ok());
                self.pointers[body.func.dfg.first_result(inst)] =
                    self.pointers[base].map(|Pointer { root, offset }| Pointer {
                        root,
                        offset: offset
                            .zip(by)
                            .and_then(|(offset, by)| offset.checked_add(by)),
                    });
                return;
            }
            (Opcode::Icmp | Opcode::Brif | Opcode::Trapz | Opcode::Trapnz, _) => Exposure::Lent,
            _ => Exposure::Escaped,
        };
        args.iter().for_each(|&arg| self.expose(arg, exposure));
    }

    fn reach(
        &mut self,
        body: &Body,
        block: BlockId,
        inst: Inst,
        pointer: Value,
        by: i32,
        size: u32,
    ) {
        match self.extend(body, pointer, by, size) {
            Some((slot, offset)) => self.mentions.push((
                slot,
                Mention {
                    block,
                    inst,
                    offset,
                },
            )),
            None if self.slot_of(pointer).is_some() => self.expose(pointer, Exposure::Indexed),
            None => {}
        }
    }

    /// Notes that some bytes are reached. Gives their slot and offset, if they are known to lie in one.
    fn extend(
        &mut self,
        body: &Body,
        pointer: Value,
        by: i32,
        size: u32,
    ) -> Option<(StackSlot, i32)> {
        let (slot, offset) = self.slot_of(pointer)?;
        let fits = |&offset: &i32| is_within(&body.func.sized_stack_slots[slot], offset, size);
        let offset = offset?.checked_add(by).filter(fits)?;
        let (extent, start) = (&mut self.extents[slot.index()], offset as u32);
        if Range::is_empty(extent) {
            *extent = start..start + size;
        } else if size > 0 {
            *extent = extent.start.min(start)..extent.end.max(start + size);
        }
        Some((slot, offset))
    }
}

fn is_within(slot: &ir::StackSlotData, offset: i32, size: u32) -> bool {
    offset >= 0 && u64::from(size) + offset as u64 <= slot.size.min(i32::MAX as u32).into()
}
