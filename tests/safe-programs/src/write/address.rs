//! The ways in which front ends add an index to a pointer.
//!
//! An index is placed so that its range touches one end of its memory: a bound that is off by one
//! on that side is a refusal.

use super::text::Value;
use super::{Fact, Range, TABLE_BYTES, WIDTHS, Writer};

/// What a load or a store reaches.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub bits: u32,
    pub base: Value,
    pub offset: i64,
}

impl Writer<'_> {
    /// A place in the table, for each `x` in `range`.
    pub(super) fn element(&mut self, x: Value, range: Range) -> Place {
        let (table, bits) = (self.given(Fact::Table), self.dice.pick(&WIDTHS));
        let (base, offset) = self.index(table, TABLE_BYTES - i64::from(bits / 8), x, range);
        Place { bits, base, offset }
    }

    /// The same as a plain sum, which may be made before `x` is checked.
    pub(super) fn unchecked_element(&mut self, x: Value, range: Range) -> Place {
        let (table, bits) = (self.given(Fact::Table), self.dice.pick(&WIDTHS));
        let shift = self.shift(TABLE_BYTES - i64::from(bits / 8), range);
        let (base, offset) = self.moved(table, shift, x, range);
        Place { bits, base, offset }
    }

    fn shift(&mut self, last: i64, range: Range) -> i64 {
        self.dice
            .pick(&[last - range.high, last - range.high, -range.low])
    }

    /// A base and an offset that come to between `memory` and `memory + last`.
    pub(super) fn index(
        &mut self,
        memory: Value,
        last: i64,
        x: Value,
        range: Range,
    ) -> (Value, i64) {
        let shift = self.shift(last, range);
        let (base, offset) = self.moved(memory, shift, x, range);
        let base = match self.dice.below(16) {
            12 => self.through_block(&[base])[0],
            form @ (13 | 14) => {
                let back = if self.is_before_any_call() {
                    offset
                } else {
                    offset.min(0)
                };
                let other = self.text.with_constant("isub", memory, back);
                if form == 13 {
                    let coin = self.coin();
                    self.select(coin, [base, other])
                } else {
                    self.either(base, other)
                }
            }
            15 if self.is_before_any_call() => {
                let distance = self.text.binary("isub", base, memory);
                self.sum_of(memory, distance)
            }
            _ => base,
        };
        (base, offset)
    }

    /// A base and an offset that come to `memory + shift + x`.
    fn moved(&mut self, memory: Value, shift: i64, x: Value, range: Range) -> (Value, i64) {
        // A pointer may not meet an offset below zero, which takes the index's range to mend.
        let may_be_negative = self.is_before_any_call();
        let form = match self.dice.below(12) {
            0..=6 if range.low < 0 && !may_be_negative => 9,
            7 | 8 if !may_be_negative => 9,
            form => form,
        };
        let shifted = Range::new(range.low + shift, range.high + shift);
        if form == 11 && x.bits < 64 {
            let word = self.resize(x, range, 32);
            let word = self.text.with_constant("iadd", word, shift);
            let index = self.resize(word, shifted, 64);
            return (self.sum_of(memory, index), 0);
        }
        let index = self.resize(x, range, 64);
        match form {
            0..=3 => (self.sum_of(memory, index), shift),
            4 | 5 => {
                let start = self.text.with_constant("iadd", memory, shift);
                (self.sum_of(start, index), 0)
            }
            6 => {
                let negated = self.text.value(64, format_args!("ineg {index}"));
                (self.text.binary("isub", memory, negated), shift)
            }
            7 => {
                let last = self.text.with_constant("iadd", memory, shifted.high);
                let greatest = self.text.constant(64, range.high);
                let back = self.text.binary("isub", greatest, index);
                (self.text.binary("isub", last, back), 0)
            }
            8 => {
                // As in a language whose arrays do not start at 0.
                let first = self.dice.pick(&[1, 100, -7]);
                let origin = self.text.with_constant("isub", memory, first);
                let index = self.text.with_constant("iadd", index, shift + first);
                (self.sum_of(origin, index), 0)
            }
            _ => {
                let index = self.text.with_constant("iadd", index, shift);
                (self.sum_of(memory, index), 0)
            }
        }
    }

    pub(super) fn sum_of(&mut self, pointer: Value, index: Value) -> Value {
        let (a, b) = (self.dice).pick(&[(pointer, index), (pointer, index), (index, pointer)]);
        self.text.binary("iadd", a, b)
    }
}
