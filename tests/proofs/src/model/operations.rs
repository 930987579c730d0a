//! The CLIF instructions whose results depend on their operands alone.

use anyhow::{Result, bail};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AtomicRmwOp, InstructionData, Opcode};

use super::arithmetic::*;
use crate::term::{Op, Term};

/// `width` is that of the first result.
pub(super) fn results(data: &InstructionData, width: u32, args: &[Term]) -> Result<Vec<Term>> {
    use Opcode::*;
    let arg = |index: usize| args[index];
    let flagged = |result: Term, flag: Term| Ok(vec![result, flag.zext(8)]);
    let carry = || args.get(2).map_or(Term::truth(false), |carry| !carry.is(0));
    Ok(vec![match data.opcode() {
        Iconst => match data {
            InstructionData::UnaryImm { imm, .. } => Term::constant(width, imm.bits() as u128),
            _ => unreachable!("the format of iconst"),
        },
        Icmp => {
            let cond = data.cond_code().expect("the format of icmp");
            compare(cond, arg(0), arg(1)).zext(8)
        }
        Iadd => sum(arg(0), arg(1)),
        Isub => difference(arg(0), arg(1)),
        Ineg => difference(arg(0).like(0), arg(0)),
        Iabs => magnitude(arg(0)),
        Imul => product(arg(0), arg(1)),
        Umulhi => high_product(arg(0), arg(1)),
        Smulhi => high_product_signed(arg(0), arg(1)),
        Udiv => divide(Op::Div, arg(0), arg(1)),
        Urem => divide(Op::Rem, arg(0), arg(1)),
        Sdiv => divide_signed(Op::Div, arg(0), arg(1)),
        Srem => divide_signed(Op::Rem, arg(0), arg(1)),
        Umin => modified(AtomicRmwOp::Umin, arg(0), arg(1)),
        Umax => modified(AtomicRmwOp::Umax, arg(0), arg(1)),
        Smin => modified(AtomicRmwOp::Smin, arg(0), arg(1)),
        Smax => modified(AtomicRmwOp::Smax, arg(0), arg(1)),
        Band => arg(0) & arg(1),
        Bor => arg(0) | arg(1),
        Bxor => arg(0) ^ arg(1),
        Bnot => !arg(0),
        Bitselect => (arg(0) & arg(1)) | (!arg(0) & arg(2)),
        Bmask => (!arg(0).is(0)).fill(width),
        Select | SelectSpectreGuard => arg(0).is(0).select(arg(2), arg(1)),
        Ishl => shift(Op::Shl, arg(0), arg(1)),
        Ushr => shift(Op::Shr, arg(0), arg(1)),
        Sshr => shift(Op::Sar, arg(0), arg(1)),
        Rotl => rotate_left(arg(0), arg(1)),
        Rotr => rotate_left(arg(0), -arg(1)),
        Bswap => arg(0).reversed(8),
        Bitrev => arg(0).reversed(1),
        Popcnt => population(arg(0)).zext(width),
        Clz => leading_zeros(arg(0)).zext(width),
        Ctz => trailing_zeros(arg(0)).zext(width),
        Cls => leading_zeros((arg(0) ^ arg(0).sign().fill(width)).low(width - 1)).zext(width),
        Uextend | Ireduce | Bitcast => arg(0).zext(width),
        Sextend => arg(0).sext(width),
        Iconcat => Term::concat(args),
        Isplit => return Ok(arg(0).halves().to_vec()),
        UaddOverflowTrap => arg(0) + arg(1),
        UaddOverflow | UaddOverflowCin | SaddOverflow | SaddOverflowCin => {
            let sum = sum(sum(arg(0), arg(1)), carry().zext(width));
            let is_signed = matches!(data.opcode(), SaddOverflow | SaddOverflowCin);
            return flagged(sum, overflows(is_signed, arg(0), arg(1), sum));
        }
        UsubOverflow | UsubOverflowBin | SsubOverflow | SsubOverflowBin => {
            let difference = difference(difference(arg(0), arg(1)), carry().zext(width));
            let is_signed = matches!(data.opcode(), SsubOverflow | SsubOverflowBin);
            return flagged(difference, overflows(is_signed, difference, arg(1), arg(0)));
        }
        UmulOverflow if width <= 32 => {
            let whole = arg(0).zext(64) * arg(1).zext(64);
            return flagged(whole.low(width), !whole.low(width).zext(64).equals(whole));
        }
        SmulOverflow if width <= 32 => {
            let whole = arg(0).sext(64) * arg(1).sext(64);
            return flagged(whole.low(width), !whole.low(width).sext(64).equals(whole));
        }
        UmulOverflow => {
            let high = high_product(arg(0), arg(1));
            return flagged(product(arg(0), arg(1)), !high.is(0));
        }
        SmulOverflow => {
            let (low, high) = (product(arg(0), arg(1)), high_product_signed(arg(0), arg(1)));
            return flagged(low, !high.equals(low.sign().fill(width)));
        }
        opcode => bail!("the model of CLIF lacks {opcode}"),
    }])
}

/// When one of those instructions traps.
pub(super) fn traps(opcode: Opcode, args: &[Term], division_traps: bool) -> Term {
    match (opcode, args) {
        (Opcode::Udiv | Opcode::Urem | Opcode::Srem, &[_, y]) if division_traps => y.is(0),
        (Opcode::Sdiv, &[x, y]) if division_traps => {
            y.is(0) | (y.is(u128::MAX) & x.is(1 << (x.width() - 1)))
        }
        (Opcode::UaddOverflowTrap, &[x, y]) => overflows(false, x, y, x + y),
        _ => Term::truth(false),
    }
}

/// Whether `sum` is too narrow for `x + y` and a carry, from the adder of the top bit.
fn overflows(is_signed: bool, x: Term, y: Term, sum: Term) -> Term {
    let (x, y) = (x.sign(), y.sign());
    let carry_in = sum.sign() ^ x ^ y;
    let carry_out = (x & y) | (carry_in & (x | y));
    if is_signed {
        carry_in ^ carry_out
    } else {
        carry_out
    }
}

fn compare(cond: IntCC, x: Term, y: Term) -> Term {
    match cond {
        IntCC::Equal => x.equals(y),
        IntCC::NotEqual => !x.equals(y),
        IntCC::UnsignedLessThan => x.less(y),
        IntCC::UnsignedGreaterThanOrEqual => !x.less(y),
        IntCC::UnsignedGreaterThan => y.less(x),
        IntCC::UnsignedLessThanOrEqual => !y.less(x),
        IntCC::SignedLessThan => x.less_signed(y),
        IntCC::SignedGreaterThanOrEqual => !x.less_signed(y),
        IntCC::SignedGreaterThan => y.less_signed(x),
        IntCC::SignedLessThanOrEqual => !y.less_signed(x),
    }
}

pub(super) fn modified(op: AtomicRmwOp, old: Term, x: Term) -> Term {
    match op {
        AtomicRmwOp::Add => sum(old, x),
        AtomicRmwOp::Sub => difference(old, x),
        AtomicRmwOp::And => old & x,
        AtomicRmwOp::Nand => !(old & x),
        AtomicRmwOp::Or => old | x,
        AtomicRmwOp::Xor => old ^ x,
        AtomicRmwOp::Xchg => x,
        AtomicRmwOp::Umin => x.lesser(old),
        AtomicRmwOp::Umax => old.greater(x),
        AtomicRmwOp::Smin => x.less_signed(old).select(x, old),
        AtomicRmwOp::Smax => old.less_signed(x).select(x, old),
    }
}
