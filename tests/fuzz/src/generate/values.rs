//! Random integer expressions.

use cranelift_bpf::codegen::ir::Opcode::{self, *};
use cranelift_bpf::codegen::ir::Type;
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::types::{I8, I16, I32, I64, I128};

use super::Generator;
use crate::case::{Expr, Op, Ty, mask};

#[derive(Clone, Copy)]
pub enum Form {
    Unary(&'static [Opcode]),
    Binary(&'static [Opcode]),
    Shift(&'static [Opcode]),
    Divide,
    Convert,
    Condition,
    Select,
    BitSelect,
    Mask,
    Overflow,
    Halves,
    Idiom,
    Outside,
}

/// Common forms stand more than once.
pub const FORMS: &[Form] = &[
    Form::Unary(&[Ineg, Bnot, Iabs]),
    Form::Unary(&[Bswap]),
    Form::Unary(&[Clz, Cls, Ctz, Popcnt, Bitrev]),
    Form::Binary(&[Iadd, Isub]),
    Form::Binary(&[Iadd, Isub, Imul]),
    Form::Binary(&[Band]),
    Form::Binary(&[Band, Bor, Bxor]),
    Form::Binary(&[Smin, Smax, Umin, Umax]),
    Form::Binary(&[Imul, Umulhi, Smulhi]),
    Form::Shift(&[Ishl, Ushr, Sshr]),
    Form::Shift(&[Ishl, Ushr, Sshr, Rotl, Rotr]),
    Form::Divide,
    Form::Convert,
    Form::Convert,
    Form::Condition,
    Form::Select,
    Form::Select,
    Form::BitSelect,
    Form::Mask,
    Form::Overflow,
    Form::Halves,
    Form::Idiom,
    Form::Idiom,
    Form::Outside,
];

impl Generator {
    /// Mostly a number at or beside a boundary of some width.
    pub fn number(&mut self, ty: Type) -> u128 {
        let nudge = self.pick(&[0, 0, 1, u128::MAX]);
        let number = match self.rng.u8(..12) {
            0 | 1 => nudge,
            2 => self.rng.u128(..20),
            3 => self.rng.u128(..300).wrapping_neg(),
            4 => (1u128 << (ty.bits() - 1)).wrapping_add(nudge),
            5 => (1u128 << self.rng.u32(..ty.bits())).wrapping_add(nudge),
            6 => (1u128 << self.pick(&[7, 8, 15, 16, 31, 32, 63, 64])).wrapping_add(nudge),
            7 => (u128::MAX << self.rng.u32(..ty.bits())).wrapping_add(nudge),
            8 => self
                .rng
                .choice(&self.numbers)
                .map_or(0, |number| number.wrapping_add(nudge)),
            9 => self.rng.u128(..) >> self.rng.u32(..128),
            _ => self.rng.u128(..),
        };
        self.numbers.push(number & mask(ty));
        number & mask(ty)
    }

    pub fn literal(&mut self, ty: Type) -> Expr {
        Expr::constant(ty, self.number(ty))
    }

    fn leaf(&mut self, ty: Type) -> Expr {
        let from = match self.rng.u8(..12) {
            0 => return self.literal(ty),
            1..=3 if !self.places.is_empty() => return self.load(ty),
            4 => self.any_type(),
            _ => ty,
        };
        for from in [from, self.any_type(), self.any_type()] {
            if let Some(variable) = self.old_variable(Ty::Int(from)) {
                let value = Expr::new(Ty::Int(from), Op::Variable(variable), []);
                return value.convert(ty, self.pick(&[Uextend, Sextend]));
            }
        }
        self.literal(ty)
    }

    /// A second operand, which is often a constant.
    fn operand(&mut self, ty: Type, depth: u32) -> Expr {
        if self.one_in(3) {
            self.literal(ty)
        } else {
            self.value(ty, depth)
        }
    }

    fn operands(&mut self, ty: Type, depth: u32) -> Vec<Expr> {
        let mut operands = vec![
            self.value(ty, depth),
            self.operand(ty, depth.saturating_sub(1)),
        ];
        match self.rng.u8(..20) {
            0 => operands[1] = operands[0].clone(),
            1..=4 => operands.reverse(),
            _ => {}
        }
        operands
    }

    pub fn value(&mut self, ty: Type, depth: u32) -> Expr {
        let value = match self.repeat(|expr| expr.ty == Ty::Int(ty)) {
            Some(value) if depth > 0 => value,
            _ => self.new_value(ty, depth),
        };
        self.remember(value)
    }

    fn repeat(&mut self, fits: impl Fn(&Expr) -> bool) -> Option<Expr> {
        if !self.one_in(5) {
            return None;
        }
        let choices: Vec<&Expr> = self.earlier.iter().filter(|expr| fits(expr)).collect();
        self.rng.choice(choices).cloned()
    }

    /// Keeps small expressions only, or repeats of repeats would grow without bound.
    fn remember(&mut self, mut expr: Expr) -> Expr {
        let mut size = 0;
        expr.walk(&mut |_| size += 1);
        if (2..8).contains(&size) {
            self.earlier.push(expr.clone());
        }
        expr
    }

    fn new_value(&mut self, ty: Type, depth: u32) -> Expr {
        let Some(depth) = depth.checked_sub(1).filter(|_| !self.one_in(8)) else {
            return self.leaf(ty);
        };
        let (other, extension) = (self.any_type(), self.pick(&[Uextend, Sextend]));
        let form = self.forms[self.rng.usize(..self.forms.len())];
        match form {
            Form::Unary([Bswap]) if ty == I8 => self.value(I16, depth + 1).convert(ty, extension),
            Form::Unary(opcodes) => Expr::plain(self.pick(opcodes), ty, [self.value(ty, depth)]),
            Form::Binary(opcodes) => Expr::plain(self.pick(opcodes), ty, self.operands(ty, depth)),
            Form::Shift(opcodes) => {
                let count = match self.rng.bool() {
                    true => Expr::constant(other, self.rng.u128(..=u128::from(ty.bits()))),
                    false => self.operand(other, depth),
                };
                Expr::plain(self.pick(opcodes), ty, [self.value(ty, depth), count])
            }
            Form::Divide => self.divide(ty, depth),
            Form::Convert => self.value(other, depth).convert(ty, extension),
            Form::Condition => self.boolean(depth).convert(ty, extension),
            Form::Select => {
                let mut args = self.operands(ty, depth);
                args.insert(0, self.condition(depth));
                Expr::plain(self.pick(&[Select, Select, SelectSpectreGuard]), ty, args)
            }
            Form::BitSelect => {
                let mut args = self.operands(ty, depth);
                args.insert(0, self.operand(ty, depth));
                Expr::plain(Bitselect, ty, args)
            }
            Form::Mask => Expr::plain(Bmask, ty, [self.condition(depth)]),
            Form::Overflow if self.uses_traps && matches!(ty, I32 | I64) && self.one_in(3) => {
                Expr::plain(UaddOverflowTrap, ty, self.operands(ty, depth))
            }
            Form::Overflow if self.rng.bool() => self.overflow(ty, depth),
            Form::Overflow => self.overflow_flag(other, depth).convert(ty, extension),
            Form::Halves => self.halves(ty, depth),
            Form::Idiom => self.idiom(ty, depth),
            Form::Outside if ty != I128 && self.rng.bool() => {
                Expr::new(Ty::Int(ty), Op::Opaque, [self.value(ty, depth)])
            }
            Form::Outside => {
                let zero = Expr::new(Ty::Int(I32), Op::Helper, []).convert(ty, extension);
                Expr::plain(Iadd, ty, [self.value(ty, depth), zero])
            }
        }
    }

    /// A trap hides all else that a case computes, so most divisors cannot be zero.
    fn divide(&mut self, ty: Type, depth: u32) -> Expr {
        let divisor = match self.rng.u8(..4) {
            0 | 1 if self.uses_traps || self.one_in(4) => self.operand(ty, depth),
            0 | 2 => Expr::constant(ty, self.number(ty).max(1)),
            _ => Expr::plain(
                Bor,
                ty,
                [
                    self.value(ty, depth),
                    Expr::constant(ty, self.pick(&[1, 2])),
                ],
            ),
        };
        Expr::plain(
            self.pick(&[Udiv, Sdiv, Urem, Srem]),
            ty,
            [self.value(ty, depth), divisor],
        )
    }

    fn halves(&mut self, ty: Type, depth: u32) -> Expr {
        match (ty.half_width(), ty.double_width()) {
            (Some(half), whole) if whole.is_none() || self.rng.bool() => Expr::new(
                Ty::Int(ty),
                Op::Plain(Iconcat, half),
                self.operands(half, depth),
            ),
            (_, whole) => {
                let whole = whole.unwrap_or(I16);
                let split = Expr::new(
                    Ty::Int(ty),
                    Op::Plain(Isplit, whole),
                    [self.value(whole, depth)],
                );
                Expr {
                    result: self.rng.usize(..2),
                    ..split
                }
            }
        }
    }

    /// An operation whose second result is a flag.
    pub fn overflow(&mut self, ty: Type, depth: u32) -> Expr {
        let mut args = self.operands(ty, depth);
        let opcode = match self.rng.u8(..5) {
            0 if ty != I128 => self.pick(&[UmulOverflow, SmulOverflow]),
            0..=2 => self.pick(&[UaddOverflow, SaddOverflow, UsubOverflow, SsubOverflow]),
            _ => {
                args.push(if self.rng.bool() {
                    self.boolean(0)
                } else {
                    self.operand(I8, 0)
                });
                self.pick(&[
                    UaddOverflowCin,
                    SaddOverflowCin,
                    UsubOverflowBin,
                    SsubOverflowBin,
                ])
            }
        };
        Expr::plain(opcode, ty, args)
    }

    fn overflow_flag(&mut self, ty: Type, depth: u32) -> Expr {
        Expr {
            ty: Ty::Int(I8),
            result: 1,
            ..self.overflow(ty, depth)
        }
    }

    /// An `i8` that is 0 or 1.
    fn boolean(&mut self, depth: u32) -> Expr {
        let Some(mut test) = self.repeat(|expr| matches!(expr.op, Op::Compare(_))) else {
            let test = self.new_boolean(depth);
            return self.remember(test);
        };
        // An earlier test may decide this one, or only seem to.
        match (self.rng.u8(..4), test.args[1].ty) {
            (0, _) => test.op = Op::Compare(self.pick(IntCC::all())),
            (1, Ty::Int(ty)) => test.args[1] = self.literal(ty),
            _ => {}
        }
        test
    }

    fn new_boolean(&mut self, depth: u32) -> Expr {
        let (ty, below) = (self.any_type(), depth.saturating_sub(1));
        match self.rng.u8(..16) {
            0..=3 if depth > 0 => Expr::plain(
                self.pick(&[Band, Band, Bor, Bor, Bxor]),
                I8,
                [self.boolean(below), self.boolean(below)],
            ),
            4 if depth > 0 => Expr::plain(Bxor, I8, [self.boolean(below), Expr::constant(I8, 1)]),
            5 if depth > 0 => self.overflow_flag(ty, below),
            6 if depth > 0 => {
                let args = [
                    self.boolean(below).convert(ty, Uextend),
                    Expr::constant(ty, self.rng.u128(..2)),
                ];
                Expr::new(Ty::Int(I8), Op::Compare(self.pick(IntCC::all())), args)
            }
            _ => Expr::new(
                Ty::Int(I8),
                Op::Compare(self.pick(IntCC::all())),
                self.operands(ty, below),
            ),
        }
    }

    /// A value of any type, to be tested against zero.
    pub fn condition(&mut self, depth: u32) -> Expr {
        let ty = self.any_type();
        match self.rng.u8(..10) {
            0 | 1 => self.value(ty, depth),
            2 => Expr::plain(self.pick(&[Band, Bor]), ty, self.operands(ty, 0)),
            3 => Expr::plain(
                self.pick(&[Band, Bor]),
                I8,
                [self.boolean(0), self.value(I8, 0)],
            ),
            4 => self.boolean(depth).convert(ty, Uextend),
            _ => self.boolean(depth),
        }
    }
}
