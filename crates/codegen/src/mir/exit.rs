//! The ways in which a block ends.

use cranelift_bpf_asm::{JumpCond, Reg, Width};

use super::{BlockId, Constraint, Src};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test<R> {
    Compare(Compare<R>),
    /// `may_goto`
    BudgetSpent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Compare<R> {
    pub cond: JumpCond,
    pub width: Width,
    pub lhs: R,
    pub rhs: Src<R>,
    /// Something later needs the ranges that the verifier refines here.
    pub refines: bool,
    /// Where it equals an immediate, the verifier marks the whole of `lhs` as that number.
    pub marks_known: bool,
    pub split: Option<Split>,
    /// `rhs` is a constant on each path, and must stay second.
    pub keeps_sides: bool,
    /// It is part of the search of a `br_table`, which may become a jump table.
    pub is_in_table: bool,
    /// The operand that is a loop's counter, and is first to be given a jump that the verifier decides.
    pub counter: Option<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Left,
    Right,
}

/// How a test is made by two jumps. `isle/ranges.isle` says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Split {
    /// The first jump of an unsigned test looks at the sign.
    AtSign,
    /// At bit 31 of a zero-extended word.
    AtSignOfWord,
    /// A jump on the sign of one of two registers comes first, and goes nowhere.
    AfterSignOfFirst,
    AfterSignOfSecond,
    /// A number is equal if it is neither less nor greater. None is less than zero.
    IntoSides,
    /// The same for a negative number.
    IntoSignedSides,
}

impl<R> Test<R> {
    /// A comparison of which nothing has been found out yet.
    pub(crate) fn compare(cond: JumpCond, width: Width, lhs: R, rhs: Src<R>) -> Self {
        Test::Compare(Compare {
            cond,
            width,
            lhs,
            rhs,
            refines: false,
            marks_known: false,
            split: None,
            keeps_sides: false,
            is_in_table: false,
            counter: None,
        })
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
    pub(crate) fn compare(&self) -> Option<Compare<R>> {
        match *self {
            Exit::Branch(Test::Compare(test), _) => Some(test),
            _ => None,
        }
    }

    pub(crate) fn set_compare(&mut self, compare: Compare<R>) {
        if let Exit::Branch(test, _) = self {
            *test = Test::Compare(compare);
        }
    }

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
    pub(crate) fn map<S>(&self, mut f: impl FnMut(R, Constraint) -> S) -> Exit<S> {
        match *self {
            Exit::Jump(target) => Exit::Jump(target),
            Exit::Branch(Test::BudgetSpent, targets) => Exit::Branch(Test::BudgetSpent, targets),
            Exit::Branch(Test::Compare(test), targets) => {
                let test = Compare {
                    lhs: f(test.lhs, Constraint::Use),
                    rhs: test.rhs.map(&mut f),
                    cond: test.cond,
                    width: test.width,
                    refines: test.refines,
                    marks_known: test.marks_known,
                    split: test.split,
                    keeps_sides: test.keeps_sides,
                    is_in_table: test.is_in_table,
                    counter: test.counter,
                };
                Exit::Branch(Test::Compare(test), targets)
            }
            Exit::Return(result) => {
                Exit::Return(result.map(|reg| f(reg, Constraint::FixedUse(Reg::R0))))
            }
        }
    }

    #[inline]
    pub(crate) fn each_use(&self, mut f: impl FnMut(R)) {
        self.map(|reg, _| f(reg));
    }
}
