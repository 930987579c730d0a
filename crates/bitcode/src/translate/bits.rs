//! The intrinsics that count, reverse and rotate bits.

use cranelift_bpf::codegen::ir::Opcode;

use super::word::Word;
use super::{Translator, wrong_type};
use crate::error::Outcome;

impl Translator<'_> {
    /// One of `bswap`, `bitrev`, `clz`, `ctz`, `popcnt` and `iabs`, at the word's own width.
    pub(super) fn integer_unary(&mut self, opcode: Opcode, x: Word) -> Outcome<Word> {
        let (bits, padding) = (x.ty.bits(), x.ty.padding());
        let value = match opcode {
            Opcode::Bswap if !bits.is_multiple_of(16) => return Err(wrong_type()),
            Opcode::Bswap | Opcode::Bitrev => {
                let reversed = self.unary(opcode, x.value);
                self.shift(Opcode::Ushr, reversed, padding)
            }
            Opcode::Clz if padding != 0 => {
                let count = self.unary(opcode, x.value);
                self.binary_imm(Opcode::Isub, count, padding.into())
            }
            Opcode::Ctz if padding != 0 => {
                let stopped = self.binary_imm(Opcode::Bor, x.value, 1 << bits);
                self.unary(opcode, stopped)
            }
            _ => {
                let value = self.filled(x, opcode == Opcode::Iabs);
                self.unary(opcode, value)
            }
        };
        Ok(Word::new(x.ty, value))
    }

    /// `fshl` or `fshr`. `known` is the count, if that is a constant.
    pub(super) fn funnel_shift(
        &mut self,
        is_left: bool,
        [high, low, count]: [Word; 3],
        known: Option<u128>,
    ) -> Word {
        let (ty, bits) = (high.ty, high.ty.bits());
        if high == low && ty.padding() == 0 {
            let opcode = if is_left { Opcode::Rotl } else { Opcode::Rotr };
            return Word::new(ty, self.binary(opcode, high.value, count.value));
        }
        let (upper, lower) = match known.map(|count| (count % u128::from(bits)) as u32) {
            Some(0) => return if is_left { high } else { low },
            Some(count) => {
                let left = if is_left { count } else { bits - count };
                (
                    self.shift(Opcode::Ishl, high.value, left),
                    self.shift(Opcode::Ushr, low.value, bits - left),
                )
            }
            None => {
                let count = match bits.is_power_of_two() {
                    true => self.binary_imm(Opcode::Band, count.value, (bits - 1).into()),
                    false => self.binary_imm(Opcode::Urem, count.value, bits.into()),
                };
                // The other half goes in two steps, since CLIF takes a shift by the width for none.
                let most = self.constant(ty, (bits - 1).into());
                let rest = self.binary(Opcode::Isub, most.value, count);
                let (high, left, low, right) = match is_left {
                    true => (
                        high.value,
                        count,
                        self.shift(Opcode::Ushr, low.value, 1),
                        rest,
                    ),
                    false => (
                        self.shift(Opcode::Ishl, high.value, 1),
                        rest,
                        low.value,
                        count,
                    ),
                };
                (
                    self.binary(Opcode::Ishl, high, left),
                    self.binary(Opcode::Ushr, low, right),
                )
            }
        };
        let value = self.binary(Opcode::Bor, upper, lower);
        self.wrap(ty, value)
    }
}
