//! Rarer operations that give a number a bound, or that keep one.

use super::check::Comparison;
use super::text::Value;
use super::{Item, Range, Writer};

impl Writer<'_> {
    pub(super) fn bound_by_a_trick(&mut self, x: Value) -> (Value, Range) {
        let count = self.dice.between(2, 127);
        match self.dice.below(3) {
            0 => {
                let opcode = self.dice.pick(&["popcnt", "clz", "ctz"]);
                (self.unary(opcode, x), Range::new(0, x.bits.into()))
            }
            form => {
                let limit = self.text.constant(x.bits, count);
                let fits = self.compare(Comparison::new('u', "lt", x, limit));
                let mask = (self.text).value(x.bits, format_args!("bmask.i{} {fits}", x.bits));
                let last = self.text.constant(x.bits, count - 1);
                let chosen = match form {
                    1 => (self.text).value(x.bits, format_args!("bitselect {mask}, {x}, {last}")),
                    _ => self.text.binary("band", x, mask),
                };
                (chosen, Range::new(0, count - 1))
            }
        }
    }

    /// Nothing, if the step that it chose does not suit the number, or could overflow.
    pub(super) fn derive_by_a_trick(&mut self, item: Item, range: Range) -> Option<(Value, Range)> {
        // A bound that has come through a call survives only the usual operations.
        self.is_before_any_call().then_some(())?;
        let (x, Range { low, high }) = (item.value, range);
        let usable = |low, high| Some(Range { low, high }).filter(|new| new.is_usable(x.bits));
        let (number, is_signed) = (self.dice.between(1, 40), range.fits_signed(x.bits));
        match self.dice.below(13) {
            0 => {
                let new = usable(number, number + high - low)?;
                let last = usable(number + high, number + high)?.high;
                let last = self.text.constant(x.bits, last);
                Some((self.text.binary("isub", last, x), new))
            }
            1 => usable(-high, -low).map(|new| (self.unary("ineg", x), new)),
            2 if is_signed => usable(0, high.max(-low)).map(|new| (self.unary("iabs", x), new)),
            3 if low >= 0 => {
                let new = usable(
                    0,
                    ((high | number) as u64 + 1).next_power_of_two() as i64 - 1,
                )?;
                let opcode = self.dice.pick(&["bor", "bxor"]);
                Some((self.text.with_constant(opcode, x, number), new))
            }
            4 if low >= 0 => {
                let (new, addend) = (
                    usable(low + number, high + number)?,
                    self.text.constant(x.bits, number),
                );
                let sum = match x.bits >= 32 && self.dice.one_in(2) {
                    true => (self.text).value(
                        x.bits,
                        format_args!("uadd_overflow_trap {x}, {addend}, user1"),
                    ),
                    false => self.text.with_overflow("uadd", x, addend)[0],
                };
                Some((sum, new))
            }
            5 if low >= 0 => {
                let other = self.unknown(x.bits);
                let opcode = self.dice.pick(&["band", "umin"]);
                usable(0, high).map(|new| (self.text.binary(opcode, other, x), new))
            }
            6 if low >= 0 && high < 8 => {
                let (new, one) = (usable(1 << low, 1 << high)?, self.text.constant(x.bits, 1));
                Some((self.text.binary("ishl", one, x), new))
            }
            7 if low >= 0 => {
                let (y, other) = self.partner_for(item).filter(|it| it.1.low >= 0)?;
                let new = usable(low * other.low, high * other.high)?;
                let y = self.resize(y, other, x.bits);
                Some((self.text.binary("imul", x, y), new))
            }
            8 => usable(!high, !low).map(|new| (self.unary("bnot", x), new)),
            9.. if is_signed => self.derive_with_signs(x, range),
            _ => None,
        }
    }

    /// By an operation with a constant, where either may be negative.
    fn derive_with_signs(&mut self, x: Value, range: Range) -> Option<(Value, Range)> {
        let constant = self.dice.between(2, 9) * self.dice.pick(&[1, 1, -1]);
        let (opcode, constant, apply): (_, _, fn(i64, i64) -> i64) = match self.dice.below(5) {
            0 => ("imul", constant, |a, b| a * b),
            1 => ("ishl", 1 + constant.abs() % 3, |a, b| a << b),
            2 => ("sdiv", constant, |a, b| a / b),
            3 => ("srem", constant, |a, b| a % b),
            _ => ("band", -constant.abs(), |a, b| a & b),
        };
        let results = || (range.low..=range.high).map(|it| apply(it, constant));
        let mut new = Range::new(results().min()?, results().max()?);
        // Which remainders a short range leaves out is no bound.
        if opcode == "srem" {
            let most = constant.abs() - 1;
            new = Range::new(range.low.clamp(-most, 0), range.high.clamp(0, most));
        }
        // Nor is which numbers a hole in a mask leaves out. docs/verifier.md names that limit.
        if opcode == "band" && !constant.unsigned_abs().is_power_of_two() {
            new.high = range.high;
        }
        (new.is_usable(x.bits) && new.fits_signed(x.bits))
            .then(|| (self.text.with_constant(opcode, x, constant), new))
    }

    fn unary(&mut self, opcode: &str, x: Value) -> Value {
        self.text.value(x.bits, format_args!("{opcode} {x}"))
    }
}
