//! The ways in which a block ends.

use cranelift_bpf_asm::{JumpCond, Reg, Width};

use super::{BlockId, Role, Src};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test<R> {
    Compare {
        cond: JumpCond,
        width: Width,
        lhs: R,
        rhs: Src<R>,
        /// Something later needs what the verifier learns here of the registers compared.
        guards: bool,
        /// Where it equals an immediate, the verifier knows the whole of `lhs` to be that number.
        settles: bool,
        split: Option<Split>,
    },
    /// `may_goto`
    BudgetSpent,
}

/// An unsigned test with an immediate may be made by two jumps, of which the first looks at a
/// sign. `ssa::signs` says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Split {
    AtSign,
    /// At bit 31 of a zero-extended word.
    AtSignOfWord,
}

impl<R> Test<R> {
    /// A comparison of which nothing has been found out yet.
    pub(crate) fn compare(cond: JumpCond, width: Width, lhs: R, rhs: Src<R>) -> Self {
        Test::Compare {
            cond,
            width,
            lhs,
            rhs,
            guards: false,
            settles: false,
            split: None,
        }
    }
}

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Exit<R> {
    Jump(BlockId),
    /// To the first block if the test holds, and otherwise to the second.
    Branch(Test<R>, [BlockId; 2]),
    Return(Option<R>),
}

impl<R: Copy> Exit<R> {
    pub(crate) fn successors(&self) -> &[BlockId] {
        match self {
            Exit::Jump(target) => std::slice::from_ref(target),
            Exit::Branch(_, targets) => targets,
            Exit::Return(_) => &[],
        }
    }

    pub(crate) fn successors_mut(&mut self) -> &mut [BlockId] {
        match self {
            Exit::Jump(target) => std::slice::from_mut(target),
            Exit::Branch(_, targets) => targets,
            Exit::Return(_) => &mut [],
        }
    }

    #[inline]
    pub(crate) fn map<S>(&self, mut f: impl FnMut(R, Role) -> S) -> Exit<S> {
        match *self {
            Exit::Jump(target) => Exit::Jump(target),
            Exit::Branch(Test::BudgetSpent, targets) => Exit::Branch(Test::BudgetSpent, targets),
            Exit::Branch(
                Test::Compare {
                    cond,
                    width,
                    lhs,
                    rhs,
                    guards,
                    settles,
                    split,
                },
                targets,
            ) => Exit::Branch(
                Test::Compare {
                    cond,
                    width,
                    lhs: f(lhs, Role::Use),
                    rhs: rhs.map(&mut f),
                    guards,
                    settles,
                    split,
                },
                targets,
            ),
            Exit::Return(result) => Exit::Return(result.map(|reg| f(reg, Role::FixedUse(Reg::R0)))),
        }
    }

    #[inline]
    pub(crate) fn each_use(&self, mut f: impl FnMut(R)) {
        self.map(|reg, _| f(reg));
    }
}

/// The same test with its operands exchanged.
pub(crate) fn mirrored(cond: JumpCond) -> JumpCond {
    use JumpCond::*;
    match cond {
        Eq | Ne | Set => cond,
        Gt => Lt,
        Ge => Le,
        Lt => Gt,
        Le => Ge,
        SGt => SLt,
        SGe => SLe,
        SLt => SGt,
        SLe => SGe,
    }
}

/// The opposite test, if BPF has it.
pub(crate) fn inverse(cond: JumpCond) -> Option<JumpCond> {
    use JumpCond::*;
    Some(match cond {
        Set => return None,
        Eq => Ne,
        Ne => Eq,
        Gt => Le,
        Ge => Lt,
        Lt => Ge,
        Le => Gt,
        SGt => SLe,
        SGe => SLt,
        SLt => SGe,
        SLe => SGt,
    })
}

/// The signed test that goes with an unsigned one.
pub(crate) fn signed(cond: JumpCond) -> Option<JumpCond> {
    match cond {
        JumpCond::Gt => Some(JumpCond::SGt),
        JumpCond::Ge => Some(JumpCond::SGe),
        JumpCond::Lt => Some(JumpCond::SLt),
        JumpCond::Le => Some(JumpCond::SLe),
        _ => None,
    }
}

/// The unsigned test that goes with a signed one. Any other stays as it is.
pub(crate) fn as_unsigned(cond: JumpCond) -> JumpCond {
    match cond {
        JumpCond::SGt => JumpCond::Gt,
        JumpCond::SGe => JumpCond::Ge,
        JumpCond::SLt => JumpCond::Lt,
        JumpCond::SLe => JumpCond::Le,
        _ => cond,
    }
}

pub(crate) fn is_signed(cond: JumpCond) -> bool {
    cond != as_unsigned(cond)
}
