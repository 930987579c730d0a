//! Instructions, generic in their kind of register.

use cranelift_bpf_asm::{AddressSpace, AluOp, AtomicOp, NarrowSize, Reg, Size, SwapSize, Width};

use super::{RefId, SlotId};
use crate::unit::{Behaviour, Control, CoreForm};

/// A value that takes no operand to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    /// The width only chooses between moves that give the same register.
    Int(Width, u64),
    Stack(SlotId, i32),
    Data(RefId, i32),
    /// A map, a function, or an address that the loader supplies.
    Address(RefId),
    Core {
        reference: RefId,
        value: u64,
        form: CoreForm,
    },
}

/// An immediate or an offset that CO-RE will patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CoreValue {
    pub reference: RefId,
    pub value: i32,
    /// If it is a field's offset, which may stand in a load or a store: the field's size, or 0 if
    /// no access has that size.
    pub field_size: Option<u8>,
    /// An access of another size may be meant for a kernel in which the field has that size.
    pub may_vary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Src<R> {
    Reg(R),
    Imm(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Addr<R> {
    Reg(R, i16),
    Slot(SlotId, i16),
    Field(R, CoreValue),
    /// A stack argument, from r11. The function's own lie above, and those of its next call below.
    Argument(i16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Copy,
    /// A copy of which nothing is assumed.
    Opaque,
    Neg(Width),
    Swap(SwapSize),
    /// `w = w`
    ZeroExtend,
    /// To 64 bits, in one instruction.
    SignExtend(NarrowSize),
    /// The same, by two shifts.
    ShiftPair(NarrowSize),
    /// To 64 bits, in a longer way that keeps the verifier's range.
    Extend(Extension, NarrowSize),
    /// A 64-bit right shift that is made in 32 bits if the operand is small, which keeps the range
    /// of the lower half.
    ShiftInHalf(AluOp, u8),
    /// The same place in the arena, as the kernel or user space sees it.
    Cast(AddressSpace),
    /// An operation whose immediate CO-RE will patch.
    Patched(AluOp, Width, CoreValue),
}

/// The ways to extend that `isle/ranges.isle` chooses among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Extension {
    /// Keeps any range of an i8 or an i16. It may be out by `carries` times the size of its type.
    Zero { carries: u8 },
    /// The same, with the sign.
    Sign { carries: u8 },
    /// A shorter `Zero`, for an operand that is not negative.
    ZeroOfNatural { carries: u8 },
    /// A shorter `Zero`, for an operand that is sign-extended.
    ZeroOfSigned,
    /// Keeps an i32's range in the lower half as well as in the whole.
    SignOfWord,
    /// Parts an i32's negative values from the others, so that each part has an unsigned range.
    ZeroOfWord,
    /// For an i8 or an i16 with no range yet: gives the lower half one too.
    SignByMask,
}

impl Unary {
    /// Whether the result overwrites the operand.
    pub(crate) fn is_in_place(self) -> bool {
        !matches!(
            self,
            Unary::Copy | Unary::ZeroExtend | Unary::SignExtend(_) | Unary::Cast(_)
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallKind {
    Helper {
        number: i32,
        helper: Behaviour,
    },
    /// A subprogram or a kernel function.
    Linked(RefId),
    /// The legacy packet read, which clobbers what a call does. It takes the context, and
    /// an index if it has two arguments.
    Packet(NarrowSize, i32),
}

impl CallKind {
    /// Whether the verifier may need the range of an argument.
    pub(crate) fn needs_bound(self, index: usize) -> bool {
        match self {
            CallKind::Helper { helper, .. } => helper.bounded_args >> index & 1 == 1,
            CallKind::Linked(_) => true,
            CallKind::Packet(..) => false,
        }
    }

    pub(crate) fn control(self) -> Control {
        match self {
            CallKind::Helper { helper, .. } => helper.control,
            _ => Control::Returns,
        }
    }

    pub(crate) fn argument_register(self, index: usize) -> Reg {
        match (self, index) {
            (CallKind::Packet(..), 0) => Reg::R6,
            _ => Reg::ALL[index + 1],
        }
    }
}

/// The register arguments of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Args<R>([Option<R>; 5]);

impl<R: Copy> Args<R> {
    pub(crate) fn new(regs: &[R]) -> Self {
        Self(std::array::from_fn(|index| regs.get(index).copied()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = R> + '_ {
        self.0.iter().map_while(|&reg| reg)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op<R> {
    Const {
        dst: R,
        value: Constant,
    },
    Unary {
        op: Unary,
        dst: R,
        src: R,
    },
    Alu {
        op: AluOp,
        width: Width,
        dst: R,
        lhs: R,
        rhs: Src<R>,
    },
    Load {
        size: Size,
        signed: bool,
        dst: R,
        addr: Addr<R>,
    },
    Store {
        size: Size,
        addr: Addr<R>,
        src: Src<R>,
    },
    LoadAcquire {
        size: Size,
        dst: R,
        addr: Addr<R>,
    },
    StoreRelease {
        size: Size,
        addr: Addr<R>,
        src: R,
    },
    /// The old value overwrites `expected` if there is one, and otherwise `src`.
    Atomic {
        op: AtomicOp,
        width: Width,
        dst: Option<R>,
        addr: Addr<R>,
        src: R,
        expected: Option<R>,
    },
    Call {
        kind: CallKind,
        dst: Option<R>,
        args: Args<R>,
    },
    Spill {
        slot: SlotId,
        src: R,
    },
    Fill {
        dst: R,
        slot: SlotId,
    },
    /// The slot's contents are of no more use. This emits nothing.
    Discard(SlotId),
}

/// How an instruction uses a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Constraint {
    Use,
    /// It is read, and then overwritten by the result.
    TiedUse,
    FixedUse(Reg),
    Def,
    TiedDef,
    FixedDef(Reg),
}

impl Constraint {
    pub(crate) fn is_def(self) -> bool {
        matches!(
            self,
            Constraint::Def | Constraint::TiedDef | Constraint::FixedDef(_)
        )
    }
}

impl<R: Copy> Src<R> {
    pub(crate) fn reg(self) -> Option<R> {
        match self {
            Src::Reg(reg) => Some(reg),
            Src::Imm(_) => None,
        }
    }

    #[inline]
    pub(super) fn map<S>(self, f: &mut impl FnMut(R, Constraint) -> S) -> Src<S> {
        match self {
            Src::Reg(reg) => Src::Reg(f(reg, Constraint::Use)),
            Src::Imm(imm) => Src::Imm(imm),
        }
    }
}

impl<R: Copy> Addr<R> {
    #[inline]
    fn map<S>(self, f: &mut impl FnMut(R, Constraint) -> S) -> Addr<S> {
        match self {
            Addr::Reg(base, offset) => Addr::Reg(f(base, Constraint::Use), offset),
            Addr::Slot(slot, offset) => Addr::Slot(slot, offset),
            Addr::Argument(offset) => Addr::Argument(offset),
            Addr::Field(base, field) => Addr::Field(f(base, Constraint::Use), field),
        }
    }

    pub(crate) fn base(self) -> Option<R> {
        match self {
            Addr::Reg(base, _) | Addr::Field(base, _) => Some(base),
            Addr::Slot(..) | Addr::Argument(_) => None,
        }
    }
}

impl<R: Copy> Op<R> {
    /// Replaces each register. A tied use comes first, then the other uses, then the result.
    #[inline]
    pub(crate) fn map<S>(&self, mut f: impl FnMut(R, Constraint) -> S) -> Op<S> {
        let f = &mut f;
        match *self {
            Op::Const { dst, value } => Op::Const {
                dst: f(dst, Constraint::Def),
                value,
            },
            Op::Unary { op, dst, src } if op.is_in_place() => Op::Unary {
                op,
                src: f(src, Constraint::TiedUse),
                dst: f(dst, Constraint::TiedDef),
            },
            Op::Unary { op, dst, src } => Op::Unary {
                op,
                src: f(src, Constraint::Use),
                dst: f(dst, Constraint::Def),
            },
            Op::Alu {
                op,
                width,
                dst,
                lhs,
                rhs,
            } => Op::Alu {
                op,
                width,
                lhs: f(lhs, Constraint::TiedUse),
                rhs: rhs.map(f),
                dst: f(dst, Constraint::TiedDef),
            },
            Op::Load {
                size,
                signed,
                dst,
                addr,
            } => Op::Load {
                size,
                signed,
                addr: addr.map(f),
                dst: f(dst, Constraint::Def),
            },
            Op::Store { size, addr, src } => Op::Store {
                size,
                addr: addr.map(f),
                src: src.map(f),
            },
            Op::LoadAcquire { size, dst, addr } => Op::LoadAcquire {
                size,
                addr: addr.map(f),
                dst: f(dst, Constraint::Def),
            },
            Op::StoreRelease { size, addr, src } => Op::StoreRelease {
                size,
                addr: addr.map(f),
                src: f(src, Constraint::Use),
            },
            Op::Atomic {
                op,
                width,
                dst,
                addr,
                src,
                expected,
            } => {
                let (src_role, dst_role) = match (dst, expected) {
                    (Some(_), None) => (Constraint::TiedUse, Constraint::TiedDef),
                    _ => (Constraint::Use, Constraint::FixedDef(Reg::R0)),
                };
                Op::Atomic {
                    op,
                    width,
                    src: f(src, src_role),
                    addr: addr.map(f),
                    expected: expected.map(|reg| f(reg, Constraint::FixedUse(Reg::R0))),
                    dst: dst.map(|reg| f(reg, dst_role)),
                }
            }
            Op::Call { kind, dst, args } => Op::Call {
                kind,
                args: Args(std::array::from_fn(|index| {
                    args.0[index]
                        .map(|reg| f(reg, Constraint::FixedUse(kind.argument_register(index))))
                })),
                dst: dst.map(|reg| f(reg, Constraint::FixedDef(Reg::R0))),
            },
            Op::Spill { slot, src } => Op::Spill {
                slot,
                src: f(src, Constraint::Use),
            },
            Op::Fill { dst, slot } => Op::Fill {
                dst: f(dst, Constraint::Def),
                slot,
            },
            Op::Discard(slot) => Op::Discard(slot),
        }
    }

    #[inline]
    pub(crate) fn each_use(&self, mut f: impl FnMut(R)) {
        self.map(|reg, constraint| {
            if !constraint.is_def() {
                f(reg);
            }
        });
    }

    #[inline]
    pub(crate) fn dst(&self) -> Option<R> {
        match *self {
            Op::Const { dst, .. }
            | Op::Unary { dst, .. }
            | Op::Alu { dst, .. }
            | Op::Load { dst, .. }
            | Op::Fill { dst, .. } => Some(dst),
            Op::LoadAcquire { dst, .. } => Some(dst),
            Op::StoreRelease { .. } => None,
            Op::Atomic { dst, .. } | Op::Call { dst, .. } => dst,
            Op::Store { .. } | Op::Spill { .. } | Op::Discard(_) => None,
        }
    }

    pub(crate) fn addr(&self) -> Option<Addr<R>> {
        match *self {
            Op::Load { addr, .. } | Op::Store { addr, .. } | Op::Atomic { addr, .. } => Some(addr),
            Op::LoadAcquire { addr, .. } | Op::StoreRelease { addr, .. } => Some(addr),
            _ => None,
        }
    }

    /// The slot that the instruction names.
    pub(crate) fn slot(&self) -> Option<SlotId> {
        match (*self, self.addr()) {
            (
                Op::Spill { slot, .. }
                | Op::Fill { slot, .. }
                | Op::Const {
                    value: Constant::Stack(slot, _),
                    ..
                },
                _,
            )
            | (_, Some(Addr::Slot(slot, _))) => Some(slot),
            _ => None,
        }
    }

    /// The operand and the size of an extension that can lose a range, and whether it is signed.
    pub(crate) fn as_extension(&self) -> Option<(R, NarrowSize, bool)> {
        match *self {
            Op::Alu {
                op: AluOp::And,
                width: Width::W32,
                lhs,
                rhs,
                ..
            } => match rhs {
                Src::Imm(0xff) => Some((lhs, NarrowSize::B, false)),
                Src::Imm(0xffff) => Some((lhs, NarrowSize::H, false)),
                _ => None,
            },
            Op::Unary {
                op: Unary::SignExtend(size) | Unary::ShiftPair(size),
                src,
                ..
            } => Some((src, size, true)),
            Op::Unary {
                op: Unary::ZeroExtend,
                src,
                ..
            } => Some((src, NarrowSize::W, false)),
            _ => None,
        }
    }

    /// Whether a constant goes straight into the register that it fixes, and so needs no other.
    pub(crate) fn takes_constants(&self) -> bool {
        matches!(self, Op::Call { kind, .. } if !matches!(kind, CallKind::Packet(..)))
    }

    /// Whether memory may hold something else afterwards.
    pub(crate) fn writes_memory(&self) -> bool {
        matches!(
            self,
            Op::Store { .. }
                | Op::LoadAcquire { .. }
                | Op::StoreRelease { .. }
                | Op::Atomic { .. }
                | Op::Call { .. }
                | Op::Discard(_)
        )
    }
}

pub(crate) fn commutes(op: AluOp) -> bool {
    matches!(
        op,
        AluOp::Add | AluOp::Mul | AluOp::And | AluOp::Or | AluOp::Xor
    )
}
