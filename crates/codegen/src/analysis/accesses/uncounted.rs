//! The loops that soon end, though by no counter that the verifier follows.

use cranelift_codegen::ir::{Block, Inst, Opcode};

use super::checks::Check;
use super::counters::{Carried, MOST_TURNS};
use super::{Accesses, Pointer, Span};
use crate::mir::BlockId;

/// `branch` takes the edge that stays in its loop at most `turns` times in a row.
pub(crate) struct Uncounted {
    pub header: Block,
    /// The branches into the loop and round it.
    pub entrance: Inst,
    pub latch: Inst,
    pub branch: Inst,
    pub edge: usize,
    pub turns: u32,
}

impl Accesses<'_> {
    pub fn uncounted(&self, header: BlockId) -> Option<Uncounted> {
        self.all_carried(header).find_map(|number| {
            let (test, turns) = (self.until_folded(number))
                .or_else(|| self.until_zero(number))
                .or_else(|| self.until_set_bit(number))
                .or_else(|| self.until_caught_up(number))
                .or_else(|| self.until_packet_ends(number))
                .or_else(|| self.until_round(number))?;
            let branch = self.terminator(test.from.block());
            let is_branch = self.site(branch) == test.from.before()
                && self.func.dfg.insts[branch].opcode() == Opcode::Brif;
            is_branch.then_some(Uncounted {
                header: self.graph.blocks[header],
                entrance: self.terminator(number.entrance.block()),
                latch: self.terminator(number.latch.block()),
                branch,
                edge: test.from.edge? as usize,
                turns,
            })
        })
    }

    /// The test that a rising pointer lies before the end of a packet that is known to be short.
    fn until_packet_ends(&self, cursor: Carried) -> Option<(&Check, u32)> {
        let (Some(Pointer::Packet(epoch)), step @ 1..) =
            (self.origin(cursor.value).object(), cursor.step?)
        else {
            return None;
        };
        let mut tests = (self.checks_of_pointer(cursor.value, cursor.latch))
            .filter(|it| it.from.block() >= cursor.header);
        let (test, last) = tests
            .find_map(|it| Some((it, self.question().greatest_by(it, cursor.value)?)))
            .or_else(|| self.test_of_rest(cursor, epoch))?;
        let first = match Span::of(&self.bounds(cursor.start, cursor.entrance, true).actual).min {
            // It may start where another loop has left it.
            ..0 => self.only_rises(cursor.start, epoch).then_some(0)?,
            first => first,
        };
        let turns = (last.checked_sub(first)?.max(0) / step) as u64 + 1;
        (turns <= MOST_TURNS).then_some((test, turns as u32))
    }

    /// The same where what is left after the pointer is tested, with the greatest offset that passes.
    fn test_of_rest(&self, cursor: Carried, epoch: u32) -> Option<(&Check, i64)> {
        self.lengths_before(cursor.latch).find_map(|length| {
            let (end, _) = (self.as_packet_length(length)).filter(|it| {
                [cursor.value, cursor.next].contains(&it.1) && self.stays_near(it.1)
            })?;
            let test = self
                .checks_of(length, cursor.latch)
                .find(|it| Span::of(&self.bounds(length, it.from, true).actual).min >= 0)?;
            Some((
                test,
                self.question().furthest_end(end, epoch, cursor.entrance)?,
            ))
        })
    }

    /// The checks of a parameter, or of what the next turn gets, that hold on the way round.
    pub(super) fn tests_of(&self, number: Carried) -> impl Iterator<Item = &Check> {
        let values = [number.value, number.next].into_iter();
        values.flat_map(move |it| self.checks_of(it, number.latch))
    }
}
