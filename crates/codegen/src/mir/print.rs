//! The machine IR as text, for the output of each pass.

use std::fmt::{self, Display, Formatter};

use super::{Addr, Allocated, Compare, Def, Exit, Op, Split, Src, Ssa, Test};

impl<R: Display> Display for Src<R> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Src::Reg(reg) => write!(f, "{reg}"),
            Src::Imm(imm) => write!(f, "{imm}"),
        }
    }
}

impl<R: Display> Display for Addr<R> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Addr::Reg(base, offset) => write!(f, "[{base}{offset:+}]"),
            Addr::Slot(slot, offset) => write!(f, "[{slot}{offset:+}]"),
            Addr::Argument(offset) => write!(f, "[r11{offset:+}]"),
            Addr::Field(base, field) => write!(f, "[{base}+{}]", field.reference),
        }
    }
}

fn list<R: Display>(regs: impl Iterator<Item = R>) -> String {
    regs.map(|reg| reg.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

impl<R: Display + Copy> Display for Op<R> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(dst) = self.dst() {
            write!(f, "{dst} = ")?;
        }
        match self {
            Op::Const { value, .. } => write!(f, "{value:?}"),
            Op::Unary { op, src, .. } => write!(f, "{op:?} {src}"),
            Op::Alu {
                op,
                width,
                lhs,
                rhs,
                ..
            } => write!(f, "{op:?}.{} {lhs}, {rhs}", width.bits()),
            Op::Load {
                size, signed, addr, ..
            } => write!(
                f,
                "Load.{}{} {addr}",
                if *signed { 's' } else { 'u' },
                size.bits()
            ),
            Op::Store { size, addr, src } => write!(f, "Store.{} {addr}, {src}", size.bits()),
            Op::LoadAcquire { size, addr, .. } => write!(f, "LoadAcquire.{} {addr}", size.bits()),
            Op::StoreRelease { size, addr, src } => {
                write!(f, "StoreRelease.{} {addr}, {src}", size.bits())
            }
            Op::Atomic {
                op,
                width,
                addr,
                src,
                expected,
                ..
            } => write!(
                f,
                "{op:?}.{} {addr}, {}",
                width.bits(),
                list(expected.iter().chain([src]))
            ),
            Op::Call { kind, args, .. } => write!(f, "Call {kind:?} ({})", list(args.iter())),
            Op::Spill { slot, src } => write!(f, "Spill {slot}, {src}"),
            Op::Fill { slot, .. } => write!(f, "Fill {slot}"),
            Op::Discard(slot) => write!(f, "Discard {slot}"),
        }
    }
}

impl<R: Display> Display for Exit<R> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Exit::Jump(target) => write!(f, "Jump {target}"),
            Exit::Branch(Test::BudgetSpent, [taken, otherwise]) => {
                write!(f, "MayGoto {taken} else {otherwise}")
            }
            Exit::Branch(Test::Compare(test), [taken, otherwise]) => {
                let Compare { cond, lhs, rhs, .. } = test;
                let note = match (test.refines, test.split) {
                    (_, Some(Split::IntoSides | Split::IntoSignedSides)) => {
                        " ; split into its sides"
                    }
                    (_, Some(_)) => " ; refines, split at a sign",
                    (true, None) => " ; refines",
                    (false, None) => "",
                };
                let bits = test.width.bits();
                write!(
                    f,
                    "If {cond:?}.{bits} {lhs}, {rhs} then {taken} else {otherwise}{note}"
                )
            }
            Exit::Return(result) => write!(f, "Return {}", list(result.iter())),
        }
    }
}

impl Display for Ssa {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (reg, data) in &self.vregs {
            if let Def::Const(constant) = data.def {
                writeln!(f, "{reg} = {constant:?}")?;
            }
        }
        let mut insts: Vec<_> = self.insts.iter().collect();
        insts.sort_by_key(|inst| inst.block);
        let mut insts = insts.into_iter().peekable();
        for (id, block) in &self.blocks {
            writeln!(f, "{id}({}):", list(block.params.iter()))?;
            while let Some(inst) = insts.next_if(|inst| inst.block == id) {
                writeln!(
                    f,
                    "    {}{}",
                    inst.op,
                    if inst.is_redundant {
                        " ; for the verifier"
                    } else {
                        ""
                    }
                )?;
            }
            match block.exit {
                Exit::Jump(_) => writeln!(f, "    {}({})", block.exit, list(block.args.iter()))?,
                _ => writeln!(f, "    {}", block.exit)?,
            }
        }
        Ok(())
    }
}

impl Display for Allocated {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (id, block) in &self.blocks {
            writeln!(f, "{id}:")?;
            for inst in &block.insts {
                writeln!(f, "    {}", inst.op)?;
            }
            writeln!(f, "    {}", block.exit)?;
        }
        Ok(())
    }
}
