//! A function over real registers.

use std::ops::Range;

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::SourceLoc;
use smallvec::{SmallVec, smallvec};

use super::{BlockId, CallKind, ENTRY, Exit, Op, RefId, SlotId, SlotKind, Tables};
use crate::collections::Lists;

/// r0 to r9.
pub(crate) const REGISTERS: usize = 10;

/// A set of registers, in bits 0 to 9, and of spill slots or words of the frame after them.
pub(crate) type Places = u128;

pub(crate) const EVERY_REGISTER: Places = (1 << REGISTERS) - 1;
pub(crate) const CALLER_SAVED: Places = 0b11_1111;

/// r10 is in no set.
pub(crate) fn bit(reg: Reg) -> Places {
    Places::from(1u16 << reg.number()) & EVERY_REGISTER
}

/// The lowest register in a set.
pub(crate) fn first_register(places: Places) -> Option<Reg> {
    let number = (places & EVERY_REGISTER).trailing_zeros();
    Reg::ALL.get(number as usize).copied()
}

/// A set of words of a frame. Word `n` is the eight bytes that end `8 * n` below r10.
pub(crate) type Words = u64;

/// What the verifier attaches to an instruction, and so requires to be the same on every path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    Anonymous,
    /// A store to the stack of which the verifier need not know the value.
    Bytes,
    /// A load from the stack of a number that the verifier is to forget.
    Forgotten,
    /// An access that the kernel may rewrite for its pointer's type. This is the number of the way
    /// in which the pointer was got.
    Pointer(u32),
    /// A call on this map.
    Map(RefId),
    Unique,
}

#[derive(Clone, Copy)]
pub(crate) struct Inst {
    pub op: Op<Reg>,
    pub location: SourceLoc,
    /// Equal instructions on two paths may become one only if these are equal too.
    pub identity: Identity,
}

impl Inst {
    pub(crate) fn anonymous(op: Op<Reg>, location: SourceLoc) -> Self {
        Self {
            op,
            location,
            identity: Identity::Anonymous,
        }
    }
}

pub(crate) struct Block {
    pub insts: Vec<Inst>,
    pub exit: Exit<Reg>,
    pub location: SourceLoc,
    /// Every edge goes to a block with a greater place, unless it closes a loop.
    pub place: u32,
    pub loop_depth: u32,
}

#[derive(Default)]
pub(crate) struct Frame {
    pub size: u64,
    /// The words that share a slot with the word below them.
    pub joined: Words,
    /// The slots that are in use, with their sizes.
    pub contents: Vec<(SlotKind, u32)>,
}

impl Frame {
    /// The words that are joined to `word`.
    pub(crate) fn run_around(&self, word: u32) -> Range<u32> {
        let above = self.joined.checked_shl(Words::BITS - word).unwrap_or(0);
        word - above.leading_ones()..word + (self.joined >> word).trailing_ones() + 1
    }
}

pub(crate) struct Allocated {
    pub blocks: PrimaryMap<BlockId, Block>,
    pub tables: Tables,
    /// The spill slots are numbered from this one.
    pub first_spill: SlotId,
    pub argument_registers: u8,
    /// A function with no result sets r0 after a trap, and shares its exit with the paths that do not.
    pub may_leave_r0_unset: bool,
    /// A branch has become a jump, so what it tested may be dead.
    pub has_lost_tests: bool,
    pub has_cycles: bool,
    pub is_irreducible: bool,
    pub frame: Frame,
    /// The reachable blocks as they are emitted, once that is chosen.
    pub order: Vec<BlockId>,
}

impl Allocated {
    pub(crate) fn new(tables: Tables, argument_registers: u8) -> Self {
        Self {
            blocks: PrimaryMap::new(),
            first_spill: tables.slots.next_key(),
            tables,
            argument_registers,
            may_leave_r0_unset: false,
            has_lost_tests: false,
            has_cycles: false,
            is_irreducible: false,
            frame: Frame::default(),
            order: Vec::new(),
        }
    }

    pub(crate) fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.blocks.values().flat_map(|block| &block.insts)
    }

    /// It takes a branch and its two arms.
    pub(crate) fn may_have_arms(&self) -> bool {
        self.blocks.len() >= 3
    }

    /// The instructions of the blocks that are emitted.
    pub(crate) fn emitted(&self) -> impl Iterator<Item = Op<Reg>> {
        let insts = (self.order.iter()).flat_map(|&block| &self.blocks[block].insts);
        insts.map(|inst| inst.op)
    }

    /// What those call, other than helpers.
    pub(crate) fn callees(&self) -> impl Iterator<Item = RefId> {
        self.emitted().filter_map(|op| match op {
            Op::Call {
                kind: CallKind::Linked(callee),
                ..
            } => Some(callee),
            _ => None,
        })
    }

    /// The places that an instruction reads, those that it spoils, and those that it writes. Spill
    /// slots beyond those that any frame has room for are in no set.
    #[inline]
    pub(crate) fn effects(&self, op: &Op<Reg>) -> (Places, Places, Places) {
        let spill_slot = |slot: SlotId| {
            let index = REGISTERS + slot.index() - self.first_spill.index();
            (1 as Places).checked_shl(index as u32).unwrap_or(0)
        };
        let result = op.dst().map_or(0, bit);
        match *op {
            Op::Spill { slot, src } => (bit(src), 0, spill_slot(slot)),
            Op::Fill { slot, .. } => (spill_slot(slot), 0, result),
            Op::Call { .. } => (op.registers(), self.tables.spoilt_by(op), result),
            _ => (op.registers(), 0, result),
        }
    }

    /// Sends every edge past empty blocks. Gives each block's number of edges in, or 0 if it is unreachable.
    pub(crate) fn thread_jumps(&mut self) -> Vec<u32> {
        /// They may form a loop.
        const MOST_EMPTY_BLOCKS: usize = 32;
        let blocks = &mut self.blocks;
        // Backwards, so that most edges meet a block that is threaded already.
        for id in blocks.keys().rev() {
            let mut exit = blocks[id].exit;
            for target in exit.successors_mut() {
                for _ in 0..MOST_EMPTY_BLOCKS {
                    match blocks[*target].exit {
                        Exit::Jump(next) if blocks[*target].insts.is_empty() => *target = next,
                        _ => break,
                    }
                }
            }
            blocks[id].exit = match exit {
                Exit::Branch(_, [a, b]) if a == b => {
                    self.has_lost_tests = true;
                    Exit::Jump(a)
                }
                _ => exit,
            };
        }

        let mut entrances = vec![0; blocks.len()];
        entrances[ENTRY.index()] = 1;
        let mut work: SmallVec<[BlockId; 32]> = smallvec![ENTRY];
        while let Some(id) = work.pop() {
            for &successor in blocks[id].exit.successors() {
                entrances[successor.index()] += 1;
                if entrances[successor.index()] == 1 {
                    work.push(successor);
                }
            }
        }
        entrances
    }

    /// The predecessors of each block, among those that `is_counted`.
    pub(crate) fn preds(&self, is_counted: impl Fn(BlockId) -> bool) -> Lists<BlockId> {
        let mut edges = Vec::with_capacity(2 * self.blocks.len());
        for (id, block) in self.blocks.iter().filter(|&(id, _)| is_counted(id)) {
            edges.extend(
                block
                    .exit
                    .successors()
                    .iter()
                    .map(|&successor| (successor, id)),
            );
        }
        Lists::new(self.blocks.len(), &edges)
    }
}

impl Op<Reg> {
    /// The registers that it reads.
    #[inline]
    pub(crate) fn registers(&self) -> Places {
        let mut read = 0;
        self.each_use(|reg| read |= bit(reg));
        read
    }
}

impl Exit<Reg> {
    /// The registers that it reads.
    #[inline]
    pub(crate) fn registers(&self) -> Places {
        let mut read = 0;
        self.each_use(|reg| read |= bit(reg));
        read
    }
}
