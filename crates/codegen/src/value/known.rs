//! What is true of a whole register, and how much of that every verifier sees.
//!
//! The facts are computed from the machine instructions that are emitted, not from CLIF,
//! so they cannot disagree with the lowering rules.
//!
//! Kernels differ in what they carry from one interval to another, and old ones drop intervals at
//! jumps. So an operation's seen bits come from its operands' bits alone, and it keeps one interval.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};

use super::{Interval, Order, Range, Tnum, inverse, is_signed, low_mask};

/// Whether a fact holds, and whether the verifier can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certainty {
    Unknown,
    Hidden,
    Visible,
}

/// The facts about one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    /// What is true.
    pub actual: Range,
    /// What is true, and every supported verifier knows.
    pub seen: Range,
    /// On each path that it follows, the verifier knows the very value.
    pub exact: bool,
}

impl Known {
    /// The facts about any register.
    pub const NOTHING: Known = Known::visible(Range::ANY);

    /// A register that was set to `value`.
    #[inline]
    pub fn constant(value: u64) -> Self {
        Self {
            exact: true,
            ..Self::visible(Range::constant(value))
        }
    }

    /// A register of which the verifier knows as much as we do.
    pub const fn visible(range: Range) -> Self {
        Self {
            actual: range,
            seen: range,
            exact: false,
        }
    }

    pub(crate) fn hidden(actual: Range) -> Self {
        Self {
            actual,
            ..Self::NOTHING
        }
    }

    /// An address that is `offset` more than a multiple of `align`.
    pub(crate) fn aligned(align: u32, offset: u64) -> Self {
        let low = u64::from(align - 1);
        Self::hidden(Tnum::new(!offset, offset).only(low).into())
    }

    /// A register that is one or the other.
    pub fn union(self, other: Self) -> Self {
        Self {
            actual: self.actual.union(other.actual),
            seen: self.seen.union(other.seen),
            exact: self.exact && other.exact,
        }
    }

    /// The result of an instruction that the verifier follows as well as we do.
    pub(crate) fn map(self, f: impl Fn(Range) -> Range) -> Self {
        Self {
            actual: f(self.actual),
            seen: f(self.seen),
            exact: self.exact,
        }
    }

    /// The result of an instruction.
    pub fn apply(op: AluOp, width: Width, lhs: &Self, rhs: &Self) -> Self {
        let actual = Range::apply(op, width, &lhs.actual, &rhs.actual);
        // Where the verifier does not follow an operation it forgets even that a
        // 32-bit one clears the upper half.
        let followed = match op {
            AluOp::Add | AluOp::Sub | AluOp::And => true,
            AluOp::Or | AluOp::Xor | AluOp::Mul => rhs.exact,
            AluOp::Lsh | AluOp::Rsh | AluOp::Arsh => {
                rhs.exact && rhs.actual.bits.max() < u64::from(width.bits())
            }
            AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod => false,
        };
        if !followed {
            return Self::hidden(actual);
        }
        Self {
            actual,
            seen: seen_result(op, width, &lhs.seen, &rhs.seen),
            exact: lhs.exact && rhs.exact,
        }
    }

    /// The result of a 32-bit move.
    pub fn zero_extend(&self) -> Self {
        let mut seen = Range::from(self.seen.bits.zero_extend(32));
        seen.narrow(Order::U32, self.seen.interval(Order::U32));
        seen.narrow(Order::U64, self.seen.interval(Order::U32));
        Self {
            actual: self.actual.extend(Order::U32),
            seen,
            exact: self.exact,
        }
    }

    /// The result of a pair of shifts that extends the sign of `bits` bits, 32 at most.
    pub fn sign_extend(&self, bits: u32) -> Self {
        let order = Order { bits, signed: true };
        let mut seen = Range::from(self.seen.bits.sign_extend(bits));
        seen.narrow(Order::S64, order.all_numbers());
        Self {
            actual: self.actual.extend(order),
            seen,
            exact: self.exact,
        }
    }

    /// The result of `movsx`, which forgets the bits of any operand but a constant.
    pub fn move_signed(mut self, bits: u32) -> Self {
        if !self.exact {
            self.seen = Range::ANY;
        }
        self.sign_extend(bits)
    }

    /// The same register, after a jump whose comparison with `rhs` had the result `holds`.
    pub fn refine(&self, cond: JumpCond, width: Width, rhs: &Self, holds: bool) -> Self {
        let order = Order::new(width, is_signed(cond));
        // Only the interval that is compared is sure to survive.
        let mut seen = Range::from(self.seen.bits);
        match if holds { Some(cond) } else { inverse(cond) } {
            None | Some(JumpCond::Set | JumpCond::Ne) => {}
            Some(cond) => {
                seen.narrow(order, self.seen.interval(order));
                // With several constants, an old verifier follows paths that no value takes.
                if rhs.exact && rhs.seen.bits.as_constant().is_some() {
                    seen.narrow_by(cond, order, &rhs.seen);
                }
            }
        }
        let interval = seen.interval(order);
        if is_too_wide(interval, order) {
            seen = Range::from(self.seen.bits);
        } else if interval.min.max(interval.max) <= low_mask(31) {
            // All kernels agree on what follows from small numbers.
            seen.sync();
        }
        Self {
            actual: self.actual.refine(cond, width, &rhs.actual, holds),
            seen,
            exact: self.exact,
        }
    }

    pub(crate) fn certainty(&self, fact: impl Fn(&Range) -> bool) -> Certainty {
        match (fact(&self.actual), fact(&self.seen)) {
            (false, _) => Certainty::Unknown,
            (true, false) => Certainty::Hidden,
            (true, true) => Certainty::Visible,
        }
    }
}

/// The newest kernels keep one interval for both signs. In place of one that holds over half of the
/// numbers they may choose another, which wraps around.
fn is_too_wide(interval: Interval, order: Order) -> bool {
    interval.span() > low_mask(order.bits - 1)
}

/// What is seen of the result of an operation that the verifier follows.
fn seen_result(op: AluOp, width: Width, lhs: &Range, rhs: &Range) -> Range {
    let mut result = Range::from(Tnum::apply(op, width, lhs.bits, rhs.bits));
    let order = Order::new(width, op == AluOp::Arsh);
    let (mut a, b) = (lhs.interval(order), rhs.interval(order));
    if op == AluOp::Arsh && is_too_wide(a, order) {
        a = order.all_numbers();
    }
    // Old kernels give up an interval wherever a bound might overflow.
    let is_kept = match op {
        AluOp::Add => a.max <= low_mask(width.bits()) - b.max,
        AluOp::Sub => a.min >= b.max,
        AluOp::Mul | AluOp::Lsh => {
            let half = width.bits() / 2;
            a.max.max(b.max) <= low_mask(half) && (op == AluOp::Mul || b.max < half.into())
        }
        _ => true,
    };
    if is_kept {
        result.narrow(order, Interval::apply(op, a, b, rhs.bits.as_count(width)));
        if order == Order::U32 {
            result.narrow(Order::U64, result.interval(order));
        }
    }
    result
}
