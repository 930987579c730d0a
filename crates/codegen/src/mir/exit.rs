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
    },
    /// `may_goto`
    BudgetSpent,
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
