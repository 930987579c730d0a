//! Bit-vector terms of 1 to 128 bits. A truth is a term of one bit.
//!
//! Terms are shared, so two that are written alike are equal handles. Each thread has its own.

mod simplify;
mod tape;

use std::cell::RefCell;
use std::marker::PhantomData;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::tape::{Assignment, Tape, interesting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(u128),
    /// An unknown function of the operands.
    Input(&'static str),
    /// The operands side by side, the lowest first.
    Concat,
    /// The operand's bits from this one up.
    Extract(u32),
    /// Copies of one bit.
    Fill,
    Not,
    And,
    Or,
    Xor,
    Add,
    Sub,
    Mul,
    /// Unsigned. A quotient by zero is zero, and a remainder the dividend.
    Div,
    Rem,
    /// The count is not reduced: a large one shifts everything out.
    Shl,
    Shr,
    Sar,
    Eq,
    /// Unsigned.
    Less,
    /// If, then, else.
    Ite,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub width: u32,
    pub args: SmallVec<[Term; 3]>,
}

/// A term is greater than each of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32, PhantomData<*const ()>);

#[derive(Default)]
struct Arena {
    nodes: Vec<Node>,
    literal: FxHashMap<Node, Term>,
    simplified: FxHashMap<Node, Term>,
}

thread_local! {
    static ARENA: RefCell<Arena> = RefCell::default();
}

pub fn mask(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

impl Term {
    /// The operation, in its simplest form.
    pub fn new(op: Op, width: u32, args: &[Term]) -> Term {
        let args = SmallVec::from_slice(args);
        let node = Node { op, width, args };
        if let Some(term) = ARENA.with_borrow(|arena| arena.simplified.get(&node).copied()) {
            return term;
        }
        let term =
            simplify::simplify(&node).unwrap_or_else(|| Self::literal(op, width, &node.args));
        ARENA.with_borrow_mut(|arena| arena.simplified.insert(node, term));
        term
    }

    /// The operation, just as it is written.
    pub fn literal(op: Op, width: u32, args: &[Term]) -> Term {
        assert!((1..=128).contains(&width), "{op:?} of {width} bits");
        let args = SmallVec::from_slice(args);
        ARENA.with_borrow_mut(|Arena { nodes, literal, .. }| {
            *literal
                .entry(Node { op, width, args })
                .or_insert_with_key(|node| {
                    nodes.push(node.clone());
                    Term(nodes.len() as u32 - 1, PhantomData)
                })
        })
    }

    pub fn constant(width: u32, value: u128) -> Term {
        Self::literal(Op::Const(value & mask(width)), width, &[])
    }

    pub fn word(value: u64) -> Term {
        Self::constant(64, value.into())
    }

    pub fn truth(holds: bool) -> Term {
        Self::constant(1, holds.into())
    }

    /// One name always has the same widths.
    pub fn input(name: &'static str, width: u32, args: &[Term]) -> Term {
        Self::literal(Op::Input(name), width, args)
    }

    pub fn variable(name: &'static str, index: usize, width: u32) -> Term {
        Self::input(name, width, &[Self::constant(32, index as u128)])
    }

    pub fn node(self) -> Node {
        ARENA.with_borrow(|arena| arena.nodes[self.0 as usize].clone())
    }

    pub fn op(self) -> Op {
        ARENA.with_borrow(|arena| arena.nodes[self.0 as usize].op)
    }

    pub fn width(self) -> u32 {
        ARENA.with_borrow(|arena| arena.nodes[self.0 as usize].width)
    }

    pub fn value(self) -> Option<u128> {
        match self.op() {
            Op::Const(value) => Some(value),
            _ => None,
        }
    }

    /// A constant of the same width.
    pub fn like(self, value: u128) -> Term {
        Self::constant(self.width(), value)
    }

    /// The parts side by side, the lowest first.
    pub fn concat(parts: &[Term]) -> Term {
        Self::new(Op::Concat, parts.iter().map(|p| p.width()).sum(), parts)
    }

    pub fn bits(self, from: u32, width: u32) -> Term {
        assert!(from + width <= self.width());
        Self::new(Op::Extract(from), width, &[self])
    }

    pub fn bit(self, index: u32) -> Term {
        self.bits(index, 1)
    }

    pub fn low(self, width: u32) -> Term {
        self.bits(0, width)
    }

    pub fn halves(self) -> [Term; 2] {
        let half = self.width() / 2;
        [self.low(half), self.bits(half, half)]
    }

    /// The least significant first.
    pub fn pieces(self, width: u32) -> Vec<Term> {
        (0..self.width() / width)
            .map(|index| self.bits(index * width, width))
            .collect()
    }

    /// With its pieces of this width in the opposite order.
    pub fn reversed(self, width: u32) -> Term {
        let mut pieces = self.pieces(width);
        pieces.reverse();
        Self::concat(&pieces)
    }

    pub fn sign(self) -> Term {
        self.bit(self.width() - 1)
    }

    pub fn fill(self, width: u32) -> Term {
        Self::new(Op::Fill, width, &[self])
    }

    /// Zero-extended, or cut.
    pub fn zext(self, width: u32) -> Term {
        self.extended(width, Self::truth(false))
    }

    /// Sign-extended, or cut.
    pub fn sext(self, width: u32) -> Term {
        self.extended(width, self.sign())
    }

    fn extended(self, width: u32, bit: Term) -> Term {
        match width.saturating_sub(self.width()) {
            0 => self.low(width),
            more => Self::concat(&[self, bit.fill(more)]),
        }
    }

    pub fn binary(self, op: Op, other: Term) -> Term {
        assert_eq!(self.width(), other.width(), "the operands of {op:?}");
        let is_test = matches!(op, Op::Eq | Op::Less);
        Self::new(op, if is_test { 1 } else { self.width() }, &[self, other])
    }

    pub fn equals(self, other: Term) -> Term {
        self.binary(Op::Eq, other)
    }

    pub fn is(self, value: u128) -> Term {
        self.equals(self.like(value))
    }

    pub fn less(self, other: Term) -> Term {
        self.binary(Op::Less, other)
    }

    pub fn at_most(self, other: Term) -> Term {
        !other.less(self)
    }

    pub fn less_signed(self, other: Term) -> Term {
        let sign = self.like(1 << (self.width() - 1));
        (self ^ sign).less(other ^ sign)
    }

    pub fn select(self, yes: Term, no: Term) -> Term {
        assert_eq!((self.width(), yes.width()), (1, no.width()));
        Self::new(Op::Ite, yes.width(), &[self, yes, no])
    }

    pub fn implies(self, other: Term) -> Term {
        !self | other
    }

    pub fn all(truths: impl IntoIterator<Item = Term>) -> Term {
        truths.into_iter().fold(Self::truth(true), |a, b| a & b)
    }

    pub fn lesser(self, other: Term) -> Term {
        self.less(other).select(self, other)
    }

    pub fn greater(self, other: Term) -> Term {
        self.less(other).select(other, self)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl std::ops::$trait for Term {
            type Output = Term;

            fn $method(self, other: Term) -> Term {
                self.binary(Op::$op, other)
            }
        }
    )*};
}

operators! {
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem Rem,
    Shl shl Shl,
    Shr shr Shr,
}

impl std::ops::Not for Term {
    type Output = Term;

    fn not(self) -> Term {
        Term::new(Op::Not, self.width(), &[self])
    }
}

impl std::ops::Neg for Term {
    type Output = Term;

    fn neg(self) -> Term {
        self.like(0) - self
    }
}
