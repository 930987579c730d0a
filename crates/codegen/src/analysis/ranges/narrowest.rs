//! The most that the verifier may know of a register, on its best path.
//!
//! What is seen holds on every path, and says when nothing need be done. This says when there may
//! be a range to lose. It is a guess: one that is too high costs a jump, and never a result.

use cranelift_bpf_asm::{AluOp, JumpCond, Size, Width};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use crate::mir::{CallKind, Cfg, Def, ENTRY, Op, Src, Ssa, Unary, VReg};

/// The fewest bits that the verifier's range may fit in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Span {
    /// On each path the verifier knows the very value, and so loses nothing.
    Constant,
    Bits(u32),
}

const ANY_RANGE: Span = Span::Bits(0);
const NO_RANGE: Span = Span::Bits(64);

/// Enough for a nest of three loops.
const MOST_SWEEPS: usize = 4;

impl Span {
    fn map(self, f: impl Fn(u32) -> u32) -> Span {
        match self {
            Span::Constant => self,
            Span::Bits(bits) => Span::Bits(f(bits)),
        }
    }
}

/// Where the verifier knows a register's very value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Constancy {
    Unlikely,
    /// As `min(n, 95)` is where `n` is greater.
    OnSomePath,
    OnEveryPath,
}

pub(crate) struct Narrowest {
    /// That of the function's parameters.
    from_caller: Span,
    spans: SecondaryMap<VReg, Span>,
    carries: SecondaryMap<VReg, u8>,
}

impl Narrowest {
    /// `follows_callers` is whether the verifier comes here with what it knew at a call.
    pub(crate) fn new(ssa: &Ssa, cfg: &Cfg, follows_callers: bool) -> Self {
        let mut tested = EntitySet::new();
        for block in ssa.blocks.values() {
            if (block.exit.compare()).is_some_and(|test| test.cond != JumpCond::Set) {
                block.exit.each_use(|reg| _ = tested.insert(reg));
            }
        }
        let swept = |supposed| {
            let mut this = Self {
                from_caller: if follows_callers { ANY_RANGE } else { NO_RANGE },
                spans: SecondaryMap::with_default(supposed),
                carries: SecondaryMap::with_default(1),
            };
            this.sweep(ssa, cfg, &tested);
            this
        };
        let mut this = swept(ANY_RANGE);
        if cfg.cycles.is_empty() {
            return this;
        }
        // What goes round a loop is a constant until a sweep finds that it is not.
        let mut hopeful = swept(Span::Constant);
        if (0..MOST_SWEEPS).any(|_| !hopeful.sweep(ssa, cfg, &tested)) {
            for reg in ssa.vregs.keys().filter(|&it| hopeful.is_constant(it)) {
                this.spans[reg] = Span::Constant;
            }
        }
        this
    }

    /// Tells whether any register has turned out to be no constant.
    fn sweep(&mut self, ssa: &Ssa, cfg: &Cfg, tested: &EntitySet<VReg>) -> bool {
        let mut has_lost_one = false;
        // Registers are numbered after their operands, except around a loop.
        for (reg, data) in &ssa.vregs {
            let (span, carries) = match data.def {
                Def::Const(_) => (Span::Constant, 1),
                Def::Inst(index) => {
                    let op = ssa.insts[index as usize].op;
                    (self.span_of(ssa, op), self.carries_of(op))
                }
                Def::Param(ENTRY, _) => (self.from_caller, 1),
                Def::Param(block, index) if ssa.is_param(reg) => {
                    let arguments = || cfg.arguments(ssa, block, index);
                    let spans = (arguments().filter(|&argument| !is_step(ssa, argument, reg)))
                        .map(|argument| self.spans[argument])
                        .filter(|&span| span != Span::Constant);
                    let carries = arguments().map(|argument| self.carries[argument]);
                    (
                        spans.min().unwrap_or(Span::Constant),
                        carries.max().unwrap_or(1),
                    )
                }
                Def::Param(..) => (NO_RANGE, 1),
            };
            let most = if tested.contains(reg) {
                ANY_RANGE
            } else {
                NO_RANGE
            };
            has_lost_one |= self.is_constant(reg) && span != Span::Constant;
            (self.spans[reg], self.carries[reg]) = (span.min(most), carries);
        }
        has_lost_one
    }

    pub(crate) fn follows_callers(&self) -> bool {
        self.from_caller == ANY_RANGE
    }

    pub(crate) fn is_constant(&self, reg: VReg) -> bool {
        self.spans[reg] == Span::Constant
    }

    pub(crate) fn constancy(&self, ssa: &Ssa, cfg: &Cfg, reg: VReg) -> Constancy {
        match ssa.vregs[reg].def {
            _ if self.is_constant(reg) => Constancy::OnEveryPath,
            Def::Param(block, index)
                if block != ENTRY
                    && ssa.is_param(reg)
                    && !cfg.is_header(block)
                    && cfg
                        .arguments(ssa, block, index)
                        .any(|it| self.is_constant(it)) =>
            {
                Constancy::OnSomePath
            }
            _ => Constancy::Unlikely,
        }
    }

    /// Whether there may be a range to lose, which is narrower than `bits` bits.
    pub(crate) fn has_range(&self, reg: VReg, bits: u32) -> bool {
        (ANY_RANGE..Span::Bits(bits)).contains(&self.spans[reg])
    }

    /// A negative i8 or i16 may be held as unsigned. Each such term of a sum leaves a carry above
    /// it, and this is the most that there may be.
    pub(crate) fn carries(&self, reg: VReg) -> u8 {
        self.carries[reg]
    }

    fn span_of(&self, ssa: &Ssa, op: Op<VReg>) -> Span {
        let of = |reg: VReg| self.spans[reg];
        if let Some((src, size, _)) = op.as_extension() {
            return of(src).map(|before| before.min(Size::from(size).bits()));
        }
        match op {
            Op::Alu {
                op,
                width,
                lhs,
                rhs,
                ..
            } => match (op, rhs) {
                (AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::Or | AluOp::Xor, Src::Reg(rhs)) => {
                    of(lhs).max(of(rhs))
                }
                (AluOp::Or | AluOp::Xor, Src::Imm(bits @ 0..)) => {
                    of(lhs).map(|before| before.max(32 - bits.leading_zeros()))
                }
                (AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::Lsh, Src::Imm(_)) => of(lhs),
                (AluOp::Rsh | AluOp::Arsh, Src::Imm(count)) => {
                    of(lhs).map(|bits| bits.min(width.bits()).saturating_sub(count as u32))
                }
                (AluOp::And, Src::Imm(mask)) => {
                    of(lhs).map(|bits| bits.min(32 - mask.leading_zeros()))
                }
                // The newest verifiers follow a division by a constant.
                (AluOp::Mod, Src::Imm(divisor @ 1..)) => Span::Bits(32 - divisor.leading_zeros()),
                (AluOp::Div, Src::Imm(divisor @ 1..)) => Span::Bits(width.bits() - divisor.ilog2()),
                _ => NO_RANGE,
            },
            Op::Unary { op, src, .. }
                if !matches!(op, Unary::Neg(_) | Unary::Swap(_) | Unary::Cast(_)) =>
            {
                of(src)
            }
            Op::Load { size, addr, .. } if size == Size::DW && ssa.may_be_a_frame(addr) => {
                addr.base().map_or(ANY_RANGE, |_| self.from_caller)
            }
            Op::Load { size, .. } | Op::LoadAcquire { size, .. } => Span::Bits(size.bits()),
            Op::Call {
                kind: CallKind::Linked(callee),
                ..
            } if ssa.tables.is_function(callee) => ANY_RANGE,
            _ => NO_RANGE,
        }
    }

    fn carries_of(&self, op: Op<VReg>) -> u8 {
        let Op::Alu {
            op,
            width: Width::W32,
            lhs,
            rhs,
            ..
        } = op
        else {
            return 1;
        };
        let before = self.carries[lhs];
        match (op, rhs) {
            (AluOp::Add, Src::Reg(rhs)) => before.saturating_add(self.carries[rhs]),
            (AluOp::Add | AluOp::Sub, _) => before,
            (AluOp::Mul, Src::Imm(factor @ 1..128)) => before.saturating_mul(factor as u8),
            (AluOp::Lsh, Src::Imm(count @ 0..7)) => before.saturating_mul(1 << count),
            _ => 1,
        }
    }
}

/// Whether `reg` is a constant, or is `counter` moved by one.
fn is_step(ssa: &Ssa, reg: VReg, counter: VReg) -> bool {
    let source = without_steps(ssa, reg);
    source == counter || ssa.constant(source).is_some()
}

/// What `reg` is made from by a few operations with constants.
pub(crate) fn without_steps(ssa: &Ssa, mut reg: VReg) -> VReg {
    // An addition, and an extension on each side of it.
    for _ in 0..3 {
        reg = match ssa.operation(reg) {
            Some(Op::Unary { src, .. }) => src,
            Some(Op::Alu {
                lhs,
                rhs: Src::Imm(_),
                ..
            }) => lhs,
            _ => break,
        };
    }
    reg
}
