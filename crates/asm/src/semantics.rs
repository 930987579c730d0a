//! What the operations compute, for an interpreter and for a compiler that folds constants.

use crate::{
    AluOp, AtomicAluOp, Endianness, JumpCond, NarrowSize, SignExtension, Size, SwapKind, SwapSize,
    Width,
};

impl Size {
    /// The low bytes of `value`, with zeros above them.
    #[inline]
    pub const fn zero_extend(self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - self.bits()))
    }

    /// The low bytes of `value`, with copies of their sign above them.
    #[inline]
    pub const fn sign_extend(self, value: u64) -> i64 {
        let above = 64 - self.bits();
        (value << above) as i64 >> above
    }
}

impl AluOp {
    /// What the destination holds after `a op= b`.
    ///
    /// A 32-bit operation ignores the upper halves and gives a zero-extended result. Pass an
    /// immediate sign-extended.
    #[inline]
    pub fn apply(self, width: Width, a: u64, b: u64) -> u64 {
        let size = Size::from(width);
        let (a, b) = (size.zero_extend(a), size.zero_extend(b));
        let count = b as u32 & (width.bits() - 1);
        size.zero_extend(match self {
            AluOp::Add => a.wrapping_add(b),
            AluOp::Sub => a.wrapping_sub(b),
            AluOp::Mul => a.wrapping_mul(b),
            AluOp::Div | AluOp::SDiv if b == 0 => 0,
            AluOp::Mod | AluOp::SMod if b == 0 => a,
            AluOp::Div => a / b,
            AluOp::Mod => a % b,
            AluOp::SDiv => size.sign_extend(a).wrapping_div(size.sign_extend(b)) as u64,
            AluOp::SMod => size.sign_extend(a).wrapping_rem(size.sign_extend(b)) as u64,
            AluOp::Or => a | b,
            AluOp::And => a & b,
            AluOp::Xor => a ^ b,
            AluOp::Lsh => a << count,
            AluOp::Rsh => a >> count,
            AluOp::Arsh => (size.sign_extend(a) >> count) as u64,
        })
    }
}

impl JumpCond {
    /// Whether `if a cond b` jumps.
    ///
    /// A 32-bit comparison ignores the upper halves. Pass an immediate sign-extended.
    #[inline]
    pub fn holds(self, width: Width, a: u64, b: u64) -> bool {
        // At the top of a word, both operands keep their order, with sign and without.
        let (a, b) = (a << (64 - width.bits()), b << (64 - width.bits()));
        let (signed_a, signed_b) = (a as i64, b as i64);
        match self {
            JumpCond::Eq => a == b,
            JumpCond::Ne => a != b,
            JumpCond::Set => a & b != 0,
            JumpCond::Gt => a > b,
            JumpCond::Ge => a >= b,
            JumpCond::Lt => a < b,
            JumpCond::Le => a <= b,
            JumpCond::SGt => signed_a > signed_b,
            JumpCond::SGe => signed_a >= signed_b,
            JumpCond::SLt => signed_a < signed_b,
            JumpCond::SLe => signed_a <= signed_b,
        }
    }
}

impl SignExtension {
    /// The part of the source that is read, and the width of the result.
    #[inline]
    pub const fn sizes(self) -> (Size, Width) {
        match self {
            SignExtension::From8To32 => (Size::B, Width::W32),
            SignExtension::From16To32 => (Size::H, Width::W32),
            SignExtension::From8To64 => (Size::B, Width::W64),
            SignExtension::From16To64 => (Size::H, Width::W64),
            SignExtension::From32To64 => (Size::W, Width::W64),
        }
    }

    /// What the destination holds after the move of `value`.
    #[inline]
    pub fn apply(self, value: u64) -> u64 {
        let (from, to) = self.sizes();
        Size::from(to).zero_extend(from.sign_extend(value) as u64)
    }
}

impl SwapKind {
    /// What the swap makes of `value` on a machine of this byte order.
    #[inline]
    pub fn apply(self, size: SwapSize, machine: Endianness, value: u64) -> u64 {
        let size = Size::from(size);
        match (self, machine) {
            (SwapKind::ToLittle, Endianness::Little) | (SwapKind::ToBig, Endianness::Big) => {
                size.zero_extend(value)
            }
            _ => value.swap_bytes() >> (64 - size.bits()),
        }
    }
}

impl From<AtomicAluOp> for AluOp {
    #[inline]
    fn from(op: AtomicAluOp) -> Self {
        match op {
            AtomicAluOp::Add => AluOp::Add,
            AtomicAluOp::Or => AluOp::Or,
            AtomicAluOp::And => AluOp::And,
            AtomicAluOp::Xor => AluOp::Xor,
        }
    }
}

impl From<Width> for Size {
    #[inline]
    fn from(width: Width) -> Self {
        match width {
            Width::W32 => Size::W,
            Width::W64 => Size::DW,
        }
    }
}

impl From<NarrowSize> for Size {
    #[inline]
    fn from(size: NarrowSize) -> Self {
        match size {
            NarrowSize::B => Size::B,
            NarrowSize::H => Size::H,
            NarrowSize::W => Size::W,
        }
    }
}

impl From<SwapSize> for Size {
    #[inline]
    fn from(size: SwapSize) -> Self {
        match size {
            SwapSize::H => Size::H,
            SwapSize::W => Size::W,
            SwapSize::DW => Size::DW,
        }
    }
}
