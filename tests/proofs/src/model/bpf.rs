//! Runs encoded BPF on terms.

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf_asm::{
    AluOp, AtomicOp, CallTarget, Endianness, Inst, JumpCond, Operand, Reg, Size, SwapKind, WideImm,
    Width, decode, encode,
};
use cranelift_bpf_codegen::{CompiledFunction, Name, Relocation, RelocationKind, RelocationTarget};

use super::arithmetic::{divide, divide_signed, shift};
use super::path::{Arrival, Path, in_order, merge};
use super::world::World;
use crate::case::Case;
use crate::environment::{self, Data, Function};
use crate::term::{Op, Term};

/// The backend's routine for 128-bit division. It loops, so its contract stands in for it.
pub const DIVIDE_128: &str = "__clif_udivmod128";

/// What a loader is given of one function.
#[derive(Clone, PartialEq)]
pub struct Code {
    pub name: String,
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    pub frame_size: u32,
}

impl Code {
    pub fn new(function: &CompiledFunction, endianness: Endianness) -> Self {
        Self {
            name: function.name.clone(),
            bytes: encode(&function.insts, endianness),
            relocations: function.relocations.clone(),
            frame_size: function.frame_size,
        }
    }
}

pub struct Machine<'a> {
    /// Says what the names in relocations stand for.
    pub case: &'a Case,
    pub functions: &'a [Code],
    pub world: &'a mut World,
}

/// What `dst op= src` leaves in `dst`.
pub fn alu(op: AluOp, width: Width, dst: Term, src: Term) -> Term {
    let (a, b) = (dst.low(width.bits()), src.low(width.bits()));
    let result = match op {
        AluOp::Add => a + b,
        AluOp::Sub => a - b,
        AluOp::Mul => a * b,
        AluOp::Div => divide(Op::Div, a, b),
        AluOp::Mod => divide(Op::Rem, a, b),
        AluOp::SDiv => divide_signed(Op::Div, a, b),
        AluOp::SMod => divide_signed(Op::Rem, a, b),
        AluOp::Or => a | b,
        AluOp::And => a & b,
        AluOp::Xor => a ^ b,
        AluOp::Lsh => shift(Op::Shl, a, b),
        AluOp::Rsh => shift(Op::Shr, a, b),
        AluOp::Arsh => shift(Op::Sar, a, b),
    };
    result.zext(64)
}

pub fn holds(cond: JumpCond, a: Term, b: Term) -> Term {
    match cond {
        JumpCond::Eq => a.equals(b),
        JumpCond::Ne => !a.equals(b),
        JumpCond::Set => !(a & b).is(0),
        JumpCond::Gt => b.less(a),
        JumpCond::Ge => !a.less(b),
        JumpCond::Lt => a.less(b),
        JumpCond::Le => !b.less(a),
        JumpCond::SGt => b.less_signed(a),
        JumpCond::SGe => !a.less_signed(b),
        JumpCond::SLt => a.less_signed(b),
        JumpCond::SLe => !b.less_signed(a),
    }
}

/// For each instruction, those that may come next. A jump's target is last.
fn successors(insts: &[Inst], slots: &[i64]) -> Result<Vec<Vec<usize>>> {
    let of_one = |(inst, &slot): (&Inst, &i64)| {
        let offsets = match *inst {
            Inst::Exit => vec![],
            Inst::Jump { offset } => vec![offset.into()],
            Inst::JumpLong { offset } => vec![offset.into()],
            Inst::JumpIf { offset, .. } => vec![0, offset.into()],
            _ => vec![0],
        };
        let index = |offset: i64| {
            slots
                .binary_search(&(slot + inst.slots() as i64 + offset))
                .ok()
        };
        (offsets.into_iter().map(index).collect::<Option<Vec<_>>>())
            .with_context(|| format!("slot {slot} leads to no instruction"))
    };
    insts.iter().zip(slots).map(of_one).collect()
}

impl Machine<'_> {
    /// Runs a function with these values in r1 and up, and gives r0.
    pub fn run(&mut self, index: usize, path: Path, args: &[Term]) -> Result<(Path, Term)> {
        let code = &self.functions[index];
        if code.name == DIVIDE_128 {
            let result = self.divide_128(&path, args);
            return Ok((path, result));
        }
        let insts = decode(&code.bytes, self.world.endianness)?;
        let starts = |next: &mut i64, inst: &Inst| {
            Some(std::mem::replace(next, *next + inst.slots() as i64))
        };
        let slots: Vec<i64> = insts.iter().scan(0, starts).collect();
        let successors = successors(&insts, &slots)?;

        let mut regs: Vec<Term> = (0..10).map(|_| self.world.garbage()).collect();
        regs[1..=args.len()].copy_from_slice(args);
        regs.push(self.world.allocate(code.frame_size) + Term::word(code.frame_size.into()));
        let mut arrivals: Vec<Vec<Arrival>> = vec![Vec::new(); insts.len()];
        arrivals[0].push((path, regs));
        let mut exits = Vec::new();
        for index in in_order(&successors)? {
            let Some((mut path, mut regs)) = merge(std::mem::take(&mut arrivals[index])) else {
                continue;
            };
            let relocation = (code.relocations.iter()).find(|r| i64::from(r.slot) == slots[index]);
            let jumps = self
                .step(&mut path, &mut regs, insts[index], relocation)
                .with_context(|| format!("at `{}`", insts[index]))?;
            match successors[index][..] {
                [next] => arrivals[next].push((path, regs)),
                [next, target] => {
                    arrivals[target].extend(path.given(jumps).map(|path| (path, regs.clone())));
                    arrivals[next].extend(path.given(!jumps).map(|path| (path, regs)));
                }
                _ => exits.push((path, vec![regs[0]])),
            }
        }
        let (path, results) = merge(exits).context("the code does not exit")?;
        Ok((path, results[0]))
    }

    /// The quotient's low word is the result. Its high word and the remainder go where r5 points.
    fn divide_128(&mut self, path: &Path, args: &[Term]) -> Term {
        let (x, y) = (Term::concat(&args[..2]), Term::concat(&args[2..4]));
        let words = [(x / y).halves(), (x % y).halves()].concat();
        for (index, &word) in (0..).zip(&words[1..]) {
            self.world
                .store(path, args[4] + Term::word(8 * index), word);
        }
        words[0]
    }

    /// Gives whether a conditional jump is taken.
    fn step(
        &mut self,
        path: &mut Path,
        regs: &mut [Term],
        inst: Inst,
        relocation: Option<&Relocation>,
    ) -> Result<Term> {
        let at = |reg: Reg| usize::from(reg.number());
        // What a loader puts in place of the instruction's offset, or else of its immediate.
        let mut patch = match relocation {
            Some(relocation) if relocation.kind == RelocationKind::Core => {
                Some(self.symbol(&relocation.target)?)
            }
            _ => None,
        };
        let mut field = |value: i64| patch.take().unwrap_or(Term::word(value as u64));
        let mut operand = |src| match src {
            Operand::Reg(reg) => regs[at(reg)],
            Operand::Imm(imm) => field(imm.into()).low(32).sext(64),
        };
        let mut jumps = Term::truth(false);
        let written = match inst {
            Inst::Alu {
                op,
                width,
                dst,
                src,
            } => Some((dst, alu(op, width, regs[at(dst)], operand(src)))),
            Inst::Neg { width, dst } => Some((dst, -regs[at(dst)].low(width.bits()))),
            Inst::Mov { width, dst, src } => Some((dst, operand(src).low(width.bits()))),
            Inst::MovSx {
                extension,
                dst,
                src,
            } => {
                let (from, to) = extension.sizes();
                Some((dst, regs[at(src)].low(from.bits()).sext(to.bits())))
            }
            Inst::Swap { kind, size, dst } => {
                let value = regs[at(dst)].low(Size::from(size).bits());
                Some(match (kind, self.world.endianness) {
                    (SwapKind::ToLittle, Endianness::Little)
                    | (SwapKind::ToBig, Endianness::Big) => (dst, value),
                    _ => (dst, value.reversed(8)),
                })
            }
            Inst::LoadImm64 {
                dst,
                imm: WideImm::Value(value),
            } => Some(match relocation {
                Some(relocation) if relocation.kind == RelocationKind::Address => {
                    (dst, self.symbol(&relocation.target)? + Term::word(value))
                }
                _ => (dst, field(value as i64)),
            }),
            Inst::Load {
                size,
                dst,
                base,
                offset,
            }
            | Inst::LoadAcquire {
                size,
                dst,
                base,
                offset,
            } => {
                let address = regs[at(base)] + field(offset.into()).low(16).sext(64);
                Some((dst, self.world.load(path, address, size.bits())))
            }
            Inst::LoadSx {
                size,
                dst,
                base,
                offset,
            } => {
                let address = regs[at(base)] + field(offset.into()).low(16).sext(64);
                Some((
                    dst,
                    self.world
                        .load(path, address, Size::from(size).bits())
                        .sext(64),
                ))
            }
            Inst::Store {
                size,
                base,
                offset,
                src,
            } => {
                let address = regs[at(base)] + field(offset.into()).low(16).sext(64);
                let value = match src {
                    Operand::Reg(reg) => regs[at(reg)],
                    Operand::Imm(imm) => Term::word(imm as u64),
                };
                self.world.store(path, address, value.low(size.bits()));
                None
            }
            // One thread cannot tell it from a plain store.
            Inst::StoreRelease {
                size,
                base,
                offset,
                src,
            } => {
                let src = Operand::Reg(src);
                return self.step(
                    path,
                    regs,
                    Inst::Store {
                        size,
                        base,
                        offset,
                        src,
                    },
                    relocation,
                );
            }
            Inst::Atomic {
                op,
                width,
                base,
                offset,
                src,
            } => {
                let address = regs[at(base)] + field(offset.into()).low(16).sext(64);
                let bits = width.bits();
                let (old, value) = (
                    self.world.load(path, address, bits),
                    regs[at(src)].low(bits),
                );
                let (new, dst) = match op {
                    AtomicOp::Modify(op) => (alu(op.into(), width, old, value), None),
                    AtomicOp::Fetch(op) => (alu(op.into(), width, old, value), Some(src)),
                    AtomicOp::Exchange => (value, Some(src)),
                    AtomicOp::CompareExchange => (
                        old.equals(regs[0].low(bits)).select(value, old),
                        Some(Reg::R0),
                    ),
                };
                self.world.store(path, address, new.low(bits));
                dst.map(|dst| (dst, old))
            }
            Inst::JumpIf {
                cond,
                width,
                lhs,
                rhs,
                ..
            } => {
                jumps = holds(
                    cond,
                    regs[at(lhs)].low(width.bits()),
                    operand(rhs).low(width.bits()),
                );
                None
            }
            Inst::Jump { .. } | Inst::JumpLong { .. } | Inst::Exit => None,
            Inst::Call(target) => {
                let result = self.call(path, target, relocation, &regs[1..=5])?;
                regs[1..=5].fill_with(|| self.world.garbage());
                Some((Reg::R0, result))
            }
            _ => bail!("the model of BPF lacks this instruction"),
        };
        ensure!(
            patch.is_none(),
            "the instruction has no field for CO-RE to patch"
        );
        if let Some((dst, value)) = written {
            ensure!(dst != Reg::R10, "the frame pointer is read-only");
            regs[at(dst)] = value.zext(64);
        }
        Ok(jumps)
    }

    fn symbol(&self, target: &RelocationTarget) -> Result<Term> {
        let name = match target {
            RelocationTarget::Function(index) => &self.functions[*index].name,
            RelocationTarget::Symbol(Name::Text(name)) => name,
            _ => bail!("nothing is known as {target:?}"),
        };
        (Data::named(name).map(Data::value))
            .or_else(|_| environment::function_address(self.case, name))
    }

    fn call(
        &mut self,
        path: &mut Path,
        target: CallTarget,
        relocation: Option<&Relocation>,
        args: &[Term],
    ) -> Result<Term> {
        let function = match (target, relocation.map(|relocation| &relocation.target)) {
            (CallTarget::Local(-1), Some(&RelocationTarget::Function(index))) => {
                let result;
                (*path, result) = self.run(index, path.clone(), args)?;
                return Ok(result);
            }
            (CallTarget::Local(-1), Some(RelocationTarget::Symbol(Name::Text(name)))) => {
                Function::named(name)?
            }
            (CallTarget::Helper(number), None) => Function::numbered(number)?,
            _ => bail!("the call reaches nothing"),
        };
        Ok(self
            .world
            .call(path, function, &args[..function.argument_words()]))
    }
}
