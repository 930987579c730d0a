//! The loops that take a digit or a bit off a number in each turn, and end when none is left.
//!
//! The verifier follows neither a division nor `x & (x - 1)`, and so would go round for ever.

use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

use super::counters::Carried;
use super::{Accesses, Span};
use crate::clif::{constant_divisor, operands_of};
use crate::mir::BlockId;

/// `branch` takes the edge that stays in its loop at most `turns` times in a row.
pub(crate) struct Digits {
    pub header: Block,
    /// The branches into the loop and round it.
    pub entrance: Inst,
    pub latch: Inst,
    pub branch: Inst,
    pub edge: usize,
    pub turns: u32,
}

impl Accesses<'_> {
    pub fn digits(&self, header: BlockId) -> Option<Digits> {
        self.all_carried(header).find_map(|number| {
            let (digits, bits) = (self.most_digits(number)?, self.ty(number.value).bits());
            let test = self
                .checks_of(number.value, number.latch)
                .chain(self.checks_of(number.next, number.latch))
                .find(|it| {
                    [number.value, number.next].contains(&it.lhs)
                        && self.bounds(it.lhs, it.from, false).actual.is_nonzero(bits)
                })?;
            let branch = self.terminator(test.from.block());
            let is_branch = self.site(branch) == test.from.before()
                && self.func.dfg.insts[branch].opcode() == Opcode::Brif;
            is_branch.then_some(Digits {
                header: self.graph.blocks[header],
                entrance: self.terminator(number.entrance.block()),
                latch: self.terminator(number.latch.block()),
                branch,
                edge: test.from.edge? as usize,
                turns: digits.saturating_sub((test.lhs == number.next).into()),
            })
        })
    }

    /// After so many turns the number is zero.
    fn most_digits(&self, number: Carried) -> Option<u32> {
        let Carried {
            value,
            start,
            entrance,
            next,
            ..
        } = number;
        let at_first = |is_signed| self.bounds(start, entrance, is_signed).actual;
        if self.ty(value).bits() > 64 {
            return None;
        } else if self.is_without_lowest_bit(next, value) {
            return Some(at_first(false).bits.max().count_ones());
        }
        let (_, base, is_signed) = constant_divisor(self.func, next).filter(|it| it.0 == value)?;
        let base = u64::try_from(base)
            .ok()
            .filter(|it| *it > 2 && !it.is_power_of_two())?;
        let most = match (is_signed, Span::of(&at_first(is_signed))) {
            (false, Span { min: ..0, .. }) => u64::MAX,
            (_, Span { min, max }) => min.unsigned_abs().max(max.unsigned_abs()),
        };
        Some(most.checked_ilog(base).map_or(0, |it| it + 1))
    }

    fn is_without_lowest_bit(&self, result: Value, value: Value) -> bool {
        let is_one_less = |less| {
            let by = |opcode| {
                operands_of(self.func, less, opcode)
                    .filter(|it| it[0] == value)
                    .and_then(|it| self.signed(it[1]))
            };
            by(Opcode::Iadd) == Some(-1) || by(Opcode::Isub) == Some(1)
        };
        operands_of(self.func, result, Opcode::Band)
            .is_some_and(|[a, b]| (a == value && is_one_less(b)) || (b == value && is_one_less(a)))
    }
}
