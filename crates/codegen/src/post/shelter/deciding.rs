//! The places whose numbers may yet decide a jump.

use cranelift_bpf_asm::{Reg, Size};
use cranelift_codegen::entity::SecondaryMap;

use super::Subject;
use super::places::{CALLER_SAVED, Places, has_jumps, register};
use crate::mir::{Block, BlockId, CallKind, Exit, Op, Src};

pub(super) struct Deciding<'a> {
    subject: Subject<'a>,
    at_start: SecondaryMap<BlockId, Places>,
}

impl<'a> Deciding<'a> {
    pub(super) fn new(subject: Subject<'a>) -> Self {
        let blocks = &subject.function.blocks;
        let mut backwards: Vec<BlockId> = blocks.keys().collect();
        backwards.sort_by_key(|&id| std::cmp::Reverse((blocks[id].place, id)));
        let mut this = Self {
            subject,
            at_start: SecondaryMap::with_capacity(blocks.len()),
        };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &id in &backwards {
                let insts = blocks[id].insts.iter().rev();
                let places = insts.fold(this.at_end(&blocks[id]), |after, inst| {
                    this.before(inst.op, after)
                });
                changed |= std::mem::replace(&mut this.at_start[id], places) != places;
            }
        }
        this
    }

    pub(super) fn at_start(&self, block: BlockId) -> Places {
        self.at_start[block]
    }

    pub(super) fn at_end(&self, block: &Block) -> Places {
        let successors = block.exit.successors().iter();
        let mut places = successors.fold(0, |all, &next| all | self.at_start[next]);
        if self.subject.demands.result_decides || !matches!(block.exit, Exit::Return(_)) {
            block.exit.each_use(|reg| places |= register(reg));
        }
        places
    }

    pub(super) fn before(&self, op: Op<Reg>, after: Places) -> Places {
        let (word, sources) = (self.subject.word_of(op), self.subject.sources(op));
        let result = op.dst().map_or(0, register);
        // What the instruction overwrites, what it changes, and what it makes that from.
        let (overwritten, changed, sources) = match op {
            Op::Call { kind, .. } => {
                let arguments = match (kind, self.subject.entered(op)) {
                    (CallKind::Linked(_), &[callee]) if after & result == 0 => {
                        self.subject.footprint(callee).tested
                    }
                    _ => Places::MAX,
                };
                return after & !CALLER_SAVED | sources & arguments;
            }
            _ if has_jumps(op) => return after & !result | sources,
            Op::Spill { .. } => (word, word, sources),
            Op::Store { size, src, .. } => {
                let stored = match src {
                    Src::Reg(src) => register(src),
                    Src::Imm(_) => 0,
                };
                // It may be a result, which the caller will load from its own frame.
                if word == 0 && self.subject.surroundings.interface.convention.uses_area() {
                    return after | stored;
                }
                (if size == Size::DW { word } else { 0 }, word, stored)
            }
            _ => (result, result, sources | word),
        };
        after & !overwritten | if after & changed == 0 { 0 } else { sources }
    }
}
