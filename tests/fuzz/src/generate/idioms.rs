//! The shapes that optimisers look for, and near misses of them. Chance alone rarely makes these.

use cranelift_bpf::codegen::ir::Opcode::*;
use cranelift_bpf::codegen::ir::Type;
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::types::I8;

use super::Generator;
use crate::case::{Expr, Op, Ty};

impl Generator {
    pub fn idiom(&mut self, ty: Type, depth: u32) -> Expr {
        let (x, y) = (self.value(ty, depth), self.value(ty, 0));
        let bits = u128::from(ty.bits());
        let count = if self.rng.bool() {
            self.rng.u128(..bits)
        } else {
            self.rng.u128(..bits) & !7
        };
        let miss = self.pick(&[0, 0, 0, 1, u128::MAX]);
        let op = |opcode, x, y| Expr::plain(opcode, ty, [x, y]);
        let by = |opcode, x, constant| op(opcode, x, Expr::constant(ty, constant));
        let compare = |cond, x, y| Expr::new(Ty::Int(I8), Op::Compare(cond), [x, y]);
        let (right, join) = (self.pick(&[Ushr, Sshr]), self.pick(&[Bor, Bor, Iadd, Bxor]));
        let field = (1u128 << self.rng.u128(..bits)) - 1;
        match self.rng.u8(..9) {
            // An extension in place, and a clearing of the low bits.
            0 => by(right, by(Ishl, x, count), count.wrapping_add(miss)),
            1 => by(Ishl, by(right, x, count), count.wrapping_add(miss)),
            // A rotation.
            2 => op(
                join,
                by(Ishl, x.clone(), count),
                by(right, x, (bits - count).wrapping_add(miss)),
            ),
            // Reading and writing a bit field.
            3 => by(Band, by(right, x, count), field),
            4 => op(
                join,
                by(Ishl, x, count),
                by(Band, y, (1u128 << count).wrapping_sub(1).wrapping_add(miss)),
            ),
            // A minimum or maximum.
            5 => {
                let y = if self.rng.bool() { y } else { self.literal(ty) };
                Expr::plain(
                    Select,
                    ty,
                    [compare(self.pick(IntCC::all()), x.clone(), y.clone()), x, y],
                )
            }
            // A test of a range or a set.
            6 => {
                let low = self.number(ty);
                let bounds = [low, low.wrapping_add(self.rng.u128(..4))];
                let tests = bounds.map(|bound| {
                    compare(
                        self.pick(IntCC::all()),
                        x.clone(),
                        Expr::constant(ty, bound),
                    )
                });
                Expr::plain(self.pick(&[Band, Bor]), I8, tests).convert(ty, Uextend)
            }
            // A test of one bit.
            7 => {
                let against = Expr::constant(ty, self.pick(&[0, 1 << count]));
                compare(self.pick(IntCC::all()), by(Band, x, 1 << count), against)
                    .convert(ty, Uextend)
            }
            // Two constants that may be combined.
            _ => {
                let opcodes = [Iadd, Isub, Imul, Band, Bor, Bxor, Ishl, Ushr, Sshr];
                let inner = self.pick(&opcodes);
                let outer = if self.rng.bool() {
                    inner
                } else {
                    self.pick(&opcodes)
                };
                by(outer, by(inner, x, self.number(ty)), self.number(ty))
            }
        }
    }
}
