//! Bounding a number without a branch, and computing with bounded numbers.

use super::check::Comparison;
use super::text::Value;
use super::{Fact, Item, Range, TABLE_BYTES, WIDTHS, Writer};
use crate::plan::Statement;

impl Range {
    pub(super) fn new(low: i64, high: i64) -> Range {
        Range { low, high }
    }

    pub(super) fn fits_signed(self, bits: u32) -> bool {
        let half = 1 << (bits.min(32) - 1);
        -half <= self.low && self.high < half
    }

    /// Whether a value of this width can hold it, and it can index the table.
    pub(super) fn is_usable(self, bits: u32) -> bool {
        let fits_unsigned = self.low >= 0 && self.high < 1 << bits.min(32);
        (fits_unsigned || self.fits_signed(bits))
            && self.high - self.low <= TABLE_BYTES - 8
            && self.high.max(-self.low) < 4 * TABLE_BYTES
    }

    pub(super) fn union(self, other: Range) -> Range {
        Range {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
}

impl Item {
    pub(super) fn range(&self) -> Option<Range> {
        match self.fact {
            Fact::Bounded(range) => Some(range),
            _ => None,
        }
    }
}

impl Writer<'_> {
    /// A range that a check or a clamp of any width can state.
    pub(super) fn any_range(&mut self, is_signed: bool) -> Range {
        let high = self.dice.between(1, if is_signed { 126 } else { 254 });
        let low = match self.dice.below(4) {
            2 if is_signed => self.dice.between(-100, -1),
            3 => self.dice.between(1, high.min(12)),
            _ => 0,
        };
        Range::new(low, high)
    }

    pub(super) fn clamp(&mut self, statement: &Statement) {
        let number = self.number();
        self.statements(&statement.before);
        let (value, range) = match self.dice.one_in(8) {
            true => self.checked_or_least(number),
            false => self.bound_without_branch(number.value),
        };
        let bounded = self.remember(value, Fact::Bounded(range));
        self.use_after(bounded, &statement.body);
    }

    fn bound_without_branch(&mut self, x: Value) -> (Value, Range) {
        match self.dice.below(13) {
            11 | 12 => self.bound_by_a_trick(x),
            8 => {
                let divisor = self.dice.between(2, 127);
                match self.dice.one_in(3) {
                    true => (
                        self.text.with_constant("srem", x, divisor),
                        Range::new(1 - divisor, divisor - 1),
                    ),
                    false => (
                        self.text.with_constant("urem", x, divisor),
                        Range::new(0, divisor - 1),
                    ),
                }
            }
            9 => {
                let (byte, divisor) = (
                    self.text.with_constant("band", x, 0x7f),
                    self.dice.between(2, 12),
                );
                let opcode = self.dice.pick(&["udiv", "sdiv"]);
                (
                    self.text.with_constant(opcode, byte, divisor),
                    Range::new(0, 0x7f / divisor),
                )
            }
            10 => {
                let other = self.unknown(x.bits);
                let limit = self.text.with_constant("band", other, 0x3f);
                (self.text.binary("umin", x, limit), Range::new(0, 0x3f))
            }
            0 | 1 => {
                let mask = self.dice.pick(&[15, 1, 7, 0x3c, 0x55, 0x7f, 0xff]);
                (
                    self.text.with_constant("band", x, mask),
                    Range::new(0, mask),
                )
            }
            2 => {
                let kept = self.dice.between(1, 7);
                let top = self.text.with_constant("ushr", x, i64::from(x.bits) - kept);
                (top, Range::new(0, (1 << kept) - 1))
            }
            3 => {
                let byte = self.text.resize("uextend", x, 8);
                let range = [Range::new(0, 255), Range::new(-128, 127)];
                (byte, self.dice.pick(&range))
            }
            _ => {
                let is_signed = self.dice.one_in(2);
                let range = self.any_range(is_signed);
                let mut limits = vec![("min", range.high)];
                if is_signed || range.low > 0 {
                    limits.insert(self.dice.below(2) as usize, ("max", range.low));
                }
                let sign = if is_signed { 's' } else { 'u' };
                let limit = |x, (which, number)| self.limit(x, sign, which, number);
                (limits.into_iter().fold(x, limit), range)
            }
        }
    }

    /// The `min` or `max` of `x` and a number, by that instruction or by a select.
    pub(super) fn limit(&mut self, x: Value, sign: char, which: &str, number: i64) -> Value {
        let limit = self.text.constant(x.bits, number);
        if !self.dice.one_in(2) {
            let (a, b) = self.dice.pick(&[(x, limit), (limit, x)]);
            return self.text.binary(&format!("{sign}{which}"), a, b);
        }
        let relations = if which == "min" {
            ["lt", "le"]
        } else {
            ["gt", "ge"]
        };
        let keeps_x = Comparison::new(sign, self.dice.pick(&relations), x, limit);
        let (comparison, a, b) = match self.dice.one_in(2) {
            false => (keeps_x, x, limit),
            true => (keeps_x.negated(), limit, x),
        };
        let condition = self.compare(comparison);
        (self.text).value(x.bits, format_args!("select {condition}, {a}, {b}"))
    }

    /// Computes from a bounded number, in a few steps.
    pub(super) fn derive(&mut self, mut item: Item) -> Item {
        for _ in 0..self.dice.below(3) {
            if let Some(range) = item.range()
                && let Some((value, range)) = self.derive_once(item, range)
            {
                item = self.remember(value, Fact::Bounded(range));
            }
        }
        item
    }

    /// Nothing, if the step that it chose could overflow.
    fn derive_once(&mut self, item: Item, range: Range) -> Option<(Value, Range)> {
        let x = item.value;
        let Range { low, high } = range;
        let usable = |low, high| Some(Range { low, high }).filter(|new| new.is_usable(x.bits));
        // No verifier follows a product or a left shift of a number that may be negative.
        let natural = |new: Option<Range>| new.filter(|_| low >= 0);
        match self.dice.below(12) {
            10 | 11 => self.derive_by_a_trick(item, range),
            0 | 1 => {
                let bits = self.dice.pick(&WIDTHS);
                (bits >= x.bits || low >= 0 && range.is_usable(bits))
                    .then(|| (self.resize(x, range, bits), range))
            }
            2 | 3 => {
                let addend = self.dice.between(-20, 40);
                let new = usable(low + addend, high + addend)?;
                let (opcode, operand) = self.dice.pick(&[("iadd", addend), ("isub", -addend)]);
                Some((self.text.with_constant(opcode, x, operand), new))
            }
            4 => {
                let factor = self.dice.between(2, 12);
                let new = natural(usable(low * factor, high * factor))?;
                Some((self.text.with_constant("imul", x, factor), new))
            }
            5 => {
                let count = self.dice.between(1, 3);
                let new = natural(usable(low << count, high << count))?;
                Some((self.text.with_constant("ishl", x, count), new))
            }
            6 => {
                let count = self.dice.between(1, 3);
                let is_signed = low < 0 || range.fits_signed(x.bits) && self.dice.one_in(3);
                let opcode = if is_signed { "sshr" } else { "ushr" };
                let new = Range::new(low >> count, high >> count);
                Some((self.text.with_constant(opcode, x, count), new))
            }
            7 => {
                let (y, other) = self.partner_for(item)?;
                let new = usable(low + other.low, high + other.high)?;
                let y = self.resize(y, other, x.bits);
                Some((self.text.binary("iadd", x, y), new))
            }
            8 => Some((self.through_block(&[x])[0], range)),
            _ => {
                let (y, other) = self.partner_for(item)?;
                let new = Some(range.union(other)).filter(|new| new.is_usable(x.bits))?;
                let y = self.resize(y, other, x.bits);
                Some((self.either(x, y), new))
            }
        }
    }

    /// Another bounded number, no wider than `first`.
    pub(super) fn partner_for(&mut self, first: Item) -> Option<(Value, Range)> {
        let item =
            self.find(|item| item.range().is_some() && item.value.bits <= first.value.bits)?;
        Some((item.value, item.range()?))
    }

    /// The same number at another width.
    pub(super) fn resize(&mut self, x: Value, range: Range, bits: u32) -> Value {
        let may_be_signed = range.fits_signed(x.bits) && self.dice.one_in(3);
        let extension = if range.low < 0 || may_be_signed {
            "sextend"
        } else {
            "uextend"
        };
        self.text.resize(extension, x, bits)
    }

    /// The attribute that a parameter or result with this fact may have.
    pub(super) fn parameter_type(&mut self, item: &Item) -> String {
        let bits = item.value.bits;
        let attribute = match item.range() {
            _ if bits == 64 || !self.dice.one_in(2) => "",
            Some(range) if range.low < 0 => " sext",
            Some(range) if !range.fits_signed(bits) => " uext",
            _ => self.dice.pick(&[" uext", " sext"]),
        };
        format!("i{bits}{attribute}")
    }
}
