//! Stops a test of `x + c` from spoiling the range of `x`.
//!
//! Linux 6.12 links a copy to which a positive constant was added with its original. A test of
//! either then overwrites the other's range, and leaves only the signed one right. It does not link
//! a subtraction. A program may rely on a link, so one is cut only where the unsigned range is read,
//! where both are tested, where a test may leave one value, or where guards make it needless. No
//! verifier links `c + x`.

use cranelift_bpf_asm::{AluOp, JumpCond, Size, Width};
use cranelift_codegen::entity::EntitySet;
use rustc_hash::FxHashMap;

use crate::analysis::needs::{Needs, each_shared};
use crate::analysis::ranges::Narrowest;
use crate::collections::{Join, Sets};
use crate::job::Job;
use crate::mir::{CallKind, Cfg, Compare, Constant, Def, Op, Src, Ssa, Unary, VReg};
use crate::value::{Interval, Order, low_mask};

/// What is done with some registers that the verifier may link.
#[derive(Clone, Copy, Default)]
struct Linked {
    is_tested: bool,
    /// The first of them that is tested, and whether another is too. Each test spoils what the other showed.
    tested: Option<VReg>,
    is_tested_twice: bool,
    is_read_as_unsigned: bool,
    /// The verifier refuses to subtract from a pointer into the stack.
    is_no_pointer: bool,
}

impl Join for Linked {
    fn join(&mut self, other: Self) {
        self.is_tested |= other.is_tested;
        self.is_tested_twice |=
            other.is_tested_twice || self.tested.zip(other.tested).is_some_and(|(a, b)| a != b);
        self.tested = self.tested.or(other.tested);
        self.is_read_as_unsigned |= other.is_read_as_unsigned;
        self.is_no_pointer |= other.is_no_pointer;
    }
}

/// Another function may do anything.
const SHARED: Linked = Linked {
    is_tested: true,
    tested: None,
    is_tested_twice: false,
    is_read_as_unsigned: true,
    is_no_pointer: false,
};

/// The original and the constant of an addition that the verifier links.
fn link(op: Op<VReg>) -> Option<(VReg, i32)> {
    match op {
        Op::Alu {
            op: AluOp::Add,
            width: Width::W64,
            lhs,
            rhs: Src::Imm(addend @ 1..),
            ..
        } => Some((lhs, addend)),
        _ => None,
    }
}

/// The operand to which the newest verifiers link a result. They link a subtraction too, at either width.
pub(super) fn term(op: Op<VReg>) -> Option<VReg> {
    match op {
        Op::Alu {
            op: AluOp::Add | AluOp::Sub,
            lhs,
            rhs: Src::Imm(_),
            ..
        } => Some(lhs),
        _ => None,
    }
}

/// The register to which `reg` may be linked, or else itself.
pub(super) fn origin(ssa: &Ssa, reg: VReg) -> VReg {
    ssa.operation(reg).and_then(term).unwrap_or(reg)
}

pub(super) fn cut_harmful_links(
    job: &Job,
    ssa: &mut Ssa,
    cfg: &Cfg,
    needs: &Needs,
    narrowest: &Narrowest,
) {
    part_tested_sums(ssa, needs, narrowest);
    let is_bounded = |op| link(op).is_some_and(|(src, _)| needs.is_bounded(src));
    if !ssa.insts.iter().any(|inst| is_bounded(inst.op)) {
        return;
    }
    let mut sets = linked_sets(ssa, cfg, needs);
    each_shared(ssa, narrowest, |reg, _| sets.of(reg).join(SHARED));
    // The verifier adds a constant to a pointer only if both of its ranges agree with it.
    each_pinned(ssa, |reg| sets.of(reg).is_read_as_unsigned = true);
    for inst in ssa.insts.iter_mut().filter(|inst| is_bounded(inst.op)) {
        let Some((src, addend)) = link(inst.op) else {
            continue;
        };
        let set = *sets.of(src);
        let is_read = set.is_tested && set.is_read_as_unsigned && narrowest.has_range(src, 32);
        if set.is_no_pointer
            && (is_read || set.is_tested_twice || (set.is_tested && job.is_guarded))
            && let Op::Alu { op, rhs, .. } = &mut inst.op
        {
            (*op, *rhs) = (AluOp::Sub, Src::Imm(-addend));
        }
    }
}

/// Visits the linked sums that their tests may narrow to one value.
fn each_pinned(ssa: &Ssa, mut visit: impl FnMut(VReg)) {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum End {
        OfRange,
        Limit,
    }
    let mut ends = Vec::new();
    for test in ssa.blocks.values().filter_map(|block| block.exit.compare()) {
        if let (Src::Imm(limit), Some(_)) = (test.rhs, ssa.operation(test.lhs).and_then(link)) {
            let Interval { min, max } = ssa.vregs[test.lhs].known.seen.interval(Order::U64);
            let own = [
                (min, End::OfRange),
                (max, End::OfRange),
                (limit as u64, End::Limit),
            ];
            ends.extend(own.map(|(end, kind)| (test.lhs, end, kind)));
            if !is_limit(&test) {
                visit(test.lhs);
            }
        }
    }
    ends.sort_unstable();
    ends.dedup();
    for pair in ends.windows(2) {
        let ((sum, low, _), (other, high, _)) = (pair[0], pair[1]);
        let bits = ssa.vregs[sum].known.seen.bits;
        let stride = low_mask((bits.zeros | bits.ones).trailing_ones()).saturating_add(1);
        if sum == other && (high - low) / 2 <= stride {
            visit(sum);
        }
    }
}

/// The newest verifiers link any sum with a constant that comes second. Where two that are linked are
/// tested against limits, one test may leave a range that wraps around, which the other cannot narrow.
fn part_tested_sums(ssa: &mut Ssa, needs: &Needs, narrowest: &Narrowest) {
    let tests = ssa.blocks.values().filter_map(|block| block.exit.compare());
    let mut tested = EntitySet::new();
    tests
        .filter(is_limit)
        .for_each(|it| _ = tested.insert(it.lhs));
    let sums = tested
        .iter()
        .filter_map(|sum| Some((term(ssa.operation(sum)?)?, sum)));
    let sums =
        Vec::from_iter(sums.filter(|it| needs.is_bounded(it.0) && !narrowest.is_constant(it.0)));
    let mut tested_sums = FxHashMap::<VReg, u32>::default();
    (sums.iter()).for_each(|it| *tested_sums.entry(it.0).or_default() += 1);
    for (term, sum) in sums {
        if (tested.contains(term) || tested_sums[&term] > 1)
            && let Def::Inst(index) = ssa.vregs[sum].def
            && let Op::Alu {
                op,
                width,
                dst,
                rhs: Src::Imm(imm),
                ..
            } = ssa.insts[index as usize].op
        {
            let addend = if op == AluOp::Add {
                i64::from(imm)
            } else {
                -i64::from(imm)
            };
            let lhs =
                ssa.new_constant(Constant::Int(width, addend as u64 & low_mask(width.bits())));
            let (op, rhs) = (AluOp::Add, Src::Reg(term));
            ssa.insts[index as usize].op = Op::Alu {
                op,
                width,
                dst,
                lhs,
                rhs,
            };
        }
    }
}

fn is_limit(test: &Compare<VReg>) -> bool {
    matches!(test.rhs, Src::Imm(_))
        && !matches!(test.cond, JumpCond::Eq | JumpCond::Ne | JumpCond::Set)
}

fn linked_sets(ssa: &Ssa, cfg: &Cfg, needs: &Needs) -> Sets<VReg, Linked> {
    let mut sets = Sets::<VReg, Linked>::new(ssa.vregs.len());
    for inst in ssa.live_insts() {
        match inst.op {
            Op::Call {
                kind: kind @ CallKind::Helper { .. },
                args,
                ..
            } => {
                for (index, arg) in args.iter().enumerate() {
                    sets.of(arg).is_read_as_unsigned |= kind.needs_bound(index);
                }
            }
            Op::Load { size, dst, .. } | Op::LoadAcquire { size, dst, .. } => {
                sets.of(dst).is_no_pointer |= size.bits() < Size::W.bits()
            }
            Op::Alu { dst, .. } if let Some((src, _)) = link(inst.op) => sets.join(dst, src),
            Op::Unary { dst, .. } | Op::Alu { dst, .. } if needs.is_bounded(dst) => {
                note_computation(&mut sets, inst.op, dst);
            }
            _ => {}
        }
    }
    for block in ssa.blocks.values() {
        for &param in &block.params {
            ssa.each_source(cfg, param, |argument| {
                if ssa.constant(argument).is_none() {
                    sets.join(param, argument);
                }
            });
        }
        if let Some(Compare { cond, lhs, rhs, .. }) = block.exit.compare() {
            sets.of(lhs).join(Linked {
                is_tested: true,
                tested: Some(lhs),
                ..Linked::default()
            });
            sets.of(lhs).is_no_pointer |=
                matches!(rhs, Src::Imm(1..)) && !matches!(cond, JumpCond::Eq | JumpCond::Ne);
        }
    }
    sets
}

fn note_computation(sets: &mut Sets<VReg, Linked>, op: Op<VReg>, dst: VReg) {
    match op {
        Op::Unary {
            op: Unary::Copy | Unary::Opaque,
            src,
            ..
        } => sets.join(dst, src),
        Op::Alu {
            op: AluOp::Add | AluOp::Sub,
            width: Width::W64,
            ..
        } => {
            let mut all_are_numbers = true;
            op.each_use(|term| all_are_numbers &= sets.of(term).is_no_pointer);
            sets.of(dst).is_no_pointer |= all_are_numbers;
        }
        Op::Unary {
            op: Unary::Patched(..),
            ..
        } => {}
        _ => {
            sets.of(dst).is_no_pointer = true;
            op.each_use(|operand| {
                sets.of(operand).is_read_as_unsigned = true;
                sets.of(operand).is_no_pointer = true;
            });
        }
    }
}
