//! What an instruction or a constant expression does.

use super::{BlockId, TypeId, ValueId};
use crate::error::{Outcome, unsupported};

/// Declares an enum whose variants bitcode numbers in order.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident, $noun:literal: $($variant:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($variant),*
        }

        impl $name {
            pub(crate) fn from_number(number: u64) -> Outcome<Self> {
                let found = [$(Self::$variant),*].get(number as usize).copied();
                found.ok_or_else(|| unsupported(format_args!("{} {number}", $noun)))
            }
        }
    };
}

numbered! {
    /// On floats, `Sdiv` is `fdiv` and `Srem` is `frem`.
    BinaryOp, "binary operation": Add Sub Mul Udiv Sdiv Urem Srem Shl Lshr Ashr And Or Xor
}
numbered! {
    CastOp, "cast": Trunc Zext Sext FloatToUnsigned FloatToSigned UnsignedToFloat SignedToFloat
    FloatTrunc FloatExtend PointerToInt IntToPointer Bitcast AddressSpace PointerToAddress
}
numbered! {
    AtomicOp, "atomic operation": Xchg Add Sub And Nand Or Xor Max Min Umax Umin
}
numbered! {
    Ordering, "ordering": NotAtomic Unordered Monotonic Acquire Release AcquireRelease Sequential
}

/// What a load or a store has beside its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// In bytes.
    pub(crate) alignment: u64,
    pub(crate) is_volatile: bool,
    pub(crate) ordering: Ordering,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) callee: ValueId,
    /// The function's type.
    pub(crate) ty: TypeId,
    /// Those that are not metadata or labels.
    pub(crate) args: Box<[ValueId]>,
    /// For [`Module::attributes`](super::Module::attributes).
    pub(crate) attributes: u32,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// `is_disjoint` says that the operands of an `or` have no bit in common.
    Binary {
        op: BinaryOp,
        x: ValueId,
        y: ValueId,
        is_disjoint: bool,
    },
    FloatNegate(ValueId),
    Cast(CastOp, ValueId),
    /// The predicate has LLVM's number: 0 to 15 on floats, and 32 to 41 on integers.
    Compare {
        predicate: u64,
        x: ValueId,
        y: ValueId,
    },
    Select {
        condition: ValueId,
        x: ValueId,
        y: ValueId,
    },
    Freeze(ValueId),
    /// `getelementptr`
    Element {
        ty: TypeId,
        base: ValueId,
        indices: Box<[ValueId]>,
    },
    Extract {
        aggregate: ValueId,
        indices: Box<[u64]>,
    },
    Insert {
        aggregate: ValueId,
        value: ValueId,
        indices: Box<[u64]>,
    },
    Phi(Box<[(BlockId, ValueId)]>),
    Alloca {
        ty: TypeId,
        count: ValueId,
        alignment: u64,
    },
    Load {
        address: ValueId,
        access: Access,
    },
    Store {
        address: ValueId,
        value: ValueId,
        access: Access,
    },
    Atomic {
        op: AtomicOp,
        address: ValueId,
        value: ValueId,
    },
    CompareExchange {
        address: ValueId,
        expected: ValueId,
        value: ValueId,
    },
    /// One that is not `is_shared` only orders a thread against its own signal handlers.
    Fence {
        is_shared: bool,
    },
    Call(Call),
    /// `asm goto`. The first target follows it when it does not jump.
    CallBranch {
        call: Call,
        targets: Box<[BlockId]>,
    },
    Return(Option<ValueId>),
    Jump(BlockId),
    Branch {
        condition: ValueId,
        taken: BlockId,
        other: BlockId,
    },
    Switch {
        value: ValueId,
        default: BlockId,
        cases: Box<[(ValueId, BlockId)]>,
    },
    Unreachable,
}

impl Op {
    pub(crate) fn is_terminator(&self) -> bool {
        matches!(
            self,
            Self::CallBranch { .. }
                | Self::Return(_)
                | Self::Jump(_)
                | Self::Branch { .. }
                | Self::Switch { .. }
                | Self::Unreachable
        )
    }

    pub(crate) fn for_each_operand(&self, mut visit: impl FnMut(ValueId)) {
        match *self {
            Self::FloatNegate(x)
            | Self::Cast(_, x)
            | Self::Freeze(x)
            | Self::Extract { aggregate: x, .. }
            | Self::Alloca { count: x, .. }
            | Self::Load { address: x, .. }
            | Self::Return(Some(x))
            | Self::Branch { condition: x, .. } => visit(x),
            Self::Binary { x, y, .. }
            | Self::Compare { x, y, .. }
            | Self::Insert {
                aggregate: x,
                value: y,
                ..
            }
            | Self::Store {
                address: x,
                value: y,
                ..
            }
            | Self::Atomic {
                address: x,
                value: y,
                ..
            } => [x, y].into_iter().for_each(visit),
            Self::Select { condition: z, x, y }
            | Self::CompareExchange {
                address: z,
                expected: x,
                value: y,
            } => [z, x, y].into_iter().for_each(visit),
            Self::Element {
                base: first,
                indices: ref rest,
                ..
            }
            | Self::Call(Call {
                callee: first,
                args: ref rest,
                ..
            })
            | Self::CallBranch {
                call:
                    Call {
                        callee: first,
                        args: ref rest,
                        ..
                    },
                ..
            } => {
                visit(first);
                rest.iter().copied().for_each(visit);
            }
            Self::Phi(ref incoming) => incoming.iter().for_each(|&(_, value)| visit(value)),
            Self::Switch {
                value, ref cases, ..
            } => {
                visit(value);
                cases.iter().for_each(|&(case, _)| visit(case));
            }
            Self::Fence { .. } | Self::Return(None) | Self::Jump(_) | Self::Unreachable => {}
        }
    }

    /// A block is visited once for each edge to it.
    pub(crate) fn for_each_successor(&self, mut visit: impl FnMut(BlockId)) {
        match *self {
            Self::Jump(target) => visit(target),
            Self::Branch { taken, other, .. } => [taken, other].into_iter().for_each(visit),
            Self::CallBranch { ref targets, .. } => targets.iter().copied().for_each(visit),
            Self::Switch {
                default, ref cases, ..
            } => {
                visit(default);
                cases.iter().for_each(|&(_, target)| visit(target));
            }
            _ => {}
        }
    }
}
