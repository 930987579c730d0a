//! Instructions as `llvm-objdump -d` prints them, less the labels that it puts after jumps.

use std::fmt::{self, Display, Formatter};

use crate::encode::to_slots;
use crate::{
    AddressSpace, AluOp, AtomicAluOp, AtomicOp, CallTarget, Inst, JumpCond, Operand, Reg, Size,
    SwapKind, WideImm, Width,
};

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "r{}", self.number())
    }
}

impl Display for AluOp {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            AluOp::Add => "+=",
            AluOp::Sub => "-=",
            AluOp::Mul => "*=",
            AluOp::Div => "/=",
            AluOp::SDiv => "s/=",
            AluOp::Mod => "%=",
            AluOp::SMod => "s%=",
            AluOp::Or => "|=",
            AluOp::And => "&=",
            AluOp::Xor => "^=",
            AluOp::Lsh => "<<=",
            AluOp::Rsh => ">>=",
            AluOp::Arsh => "s>>=",
        })
    }
}

impl Display for JumpCond {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            JumpCond::Eq => "==",
            JumpCond::Ne => "!=",
            JumpCond::Set => "&",
            JumpCond::Gt => ">",
            JumpCond::Ge => ">=",
            JumpCond::Lt => "<",
            JumpCond::Le => "<=",
            JumpCond::SGt => "s>",
            JumpCond::SGe => "s>=",
            JumpCond::SLt => "s<",
            JumpCond::SLe => "s<=",
        })
    }
}

impl Display for Inst {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Inst::Alu {
                op,
                width,
                dst,
                src,
            } => {
                write!(f, "{} {op} {}", reg(width, dst), operand(width, src))
            }
            Inst::Neg { width, dst } => write!(f, "{0} = -{0}", reg(width, dst)),
            Inst::Mov { width, dst, src } => {
                write!(f, "{} = {}", reg(width, dst), operand(width, src))
            }
            Inst::MovSx {
                extension,
                dst,
                src,
            } => {
                let (from, width) = extension.sizes();
                write!(
                    f,
                    "{} = (s{}){}",
                    reg(width, dst),
                    from.bits(),
                    reg(width, src)
                )
            }
            Inst::Swap { kind, size, dst } => {
                let name = match kind {
                    SwapKind::ToLittle => "le",
                    SwapKind::ToBig => "be",
                    SwapKind::Always => "bswap",
                };
                write!(f, "{dst} = {name}{} {dst}", Size::from(size).bits())
            }
            Inst::LoadImm64 {
                dst,
                imm: WideImm::Value(value),
            } => {
                write!(f, "{dst} = {} ll", hex(value as i64))
            }
            Inst::LoadImm64 { dst, imm } => {
                let (slot, _) = to_slots(*self);
                write!(f, "ld_pseudo\t{dst}, {:#x}, {:#x}", slot.src, slot.imm)?;
                match imm {
                    // LLVM leaves the second slot out.
                    WideImm::MapValueByFd { offset, .. }
                    | WideImm::MapValueByIndex { offset, .. }
                        if offset != 0 =>
                    {
                        write!(f, " # {}", distance(offset))
                    }
                    _ => Ok(()),
                }
            }
            Inst::Load {
                size,
                dst,
                base,
                offset,
            } => {
                let (dst, address) = (reg(holder(size), dst), address(base, offset));
                write!(f, "{dst} = *(u{} *)({address})", size.bits())
            }
            Inst::LoadSx {
                size,
                dst,
                base,
                offset,
            } => {
                write!(
                    f,
                    "{dst} = *(s{} *)({})",
                    Size::from(size).bits(),
                    address(base, offset)
                )
            }
            Inst::Store {
                size,
                base,
                offset,
                src,
            } => {
                let (address, src) = (address(base, offset), operand(holder(size), src));
                write!(f, "*(u{} *)({address}) = {src}", size.bits())
            }
            Inst::Atomic {
                op,
                width,
                base,
                offset,
                src,
            } => atomic(f, op, width, address(base, offset), reg(width, src)),
            Inst::LoadPacket {
                size,
                index,
                offset,
            } => {
                write!(f, "r0 = *(u{} *)skb[", Size::from(size).bits())?;
                match index {
                    None => write!(f, "{}]", hex(offset)),
                    Some(index) if offset == 0 => write!(f, "{index}]"),
                    // LLVM leaves this offset out.
                    Some(index) => write!(f, "{}]", address(index, offset)),
                }
            }
            Inst::Jump { offset } => write!(f, "goto {}", distance(offset)),
            Inst::JumpLong { offset } => write!(f, "gotol {}", distance(offset)),
            Inst::JumpIf {
                cond,
                width,
                lhs,
                rhs,
                offset,
            } => {
                let (lhs, rhs) = (reg(width, lhs), operand(width, rhs));
                write!(f, "if {lhs} {cond} {rhs} goto {}", distance(offset))
            }
            Inst::MayGoto { offset } => write!(f, "may_goto {}", distance(offset)),
            Inst::Call(
                CallTarget::Helper(imm)
                | CallTarget::Local(imm)
                | CallTarget::Kernel { btf_id: imm, .. },
            ) => write!(f, "call {}", hex(imm)),
            Inst::Exit => f.write_str("exit"),
            Inst::CastAddressSpace { to, dst, src } => match to {
                AddressSpace::Kernel => write!(f, "{dst} = addr_space_cast({src}, 0x0, 0x1)"),
                AddressSpace::User => write!(f, "{dst} = addr_space_cast({src}, 0x1, 0x0)"),
            },
            Inst::LoadAcquire {
                size,
                dst,
                base,
                offset,
            } => {
                let (dst, address) = (reg(holder(size), dst), address(base, offset));
                write!(f, "{dst} = load_acquire((u{} *)({address}))", size.bits())
            }
            Inst::StoreRelease {
                size,
                base,
                offset,
                src,
            } => {
                let (address, src) = (address(base, offset), reg(holder(size), src));
                write!(f, "store_release((u{} *)({address}), {src})", size.bits())
            }
            Inst::JumpIndirect { target } => write!(f, "gotox {target}"),
            Inst::CallIndirect { target } => write!(f, "callx {target}"),
            Inst::LoadModuleAddress { dst, btf_id, .. } => Inst::LoadImm64 {
                dst,
                imm: WideImm::Variable(btf_id),
            }
            .fmt(f),
            Inst::LoadArgument { dst, offset } => {
                write!(f, "{dst} = *(u64 *)({})", address("r11", offset))
            }
            Inst::StoreArgument { offset, src } => {
                write!(
                    f,
                    "*(u64 *)({}) = {}",
                    address("r11", offset),
                    operand(Width::W64, src)
                )
            }
        }
    }
}

fn atomic(
    f: &mut Formatter,
    op: AtomicOp,
    width: Width,
    address: impl Display,
    src: impl Display,
) -> fmt::Result {
    let bits = width.bits();
    let exchange = match width {
        Width::W32 => "xchg32_32",
        Width::W64 => "xchg_64",
    };
    match op {
        AtomicOp::Modify(op) => write!(f, "lock *(u{bits} *)({address}) {} {src}", AluOp::from(op)),
        AtomicOp::Fetch(op) => {
            let name = match op {
                AtomicAluOp::Add => "add",
                AtomicAluOp::Or => "or",
                AtomicAluOp::And => "and",
                AtomicAluOp::Xor => "xor",
            };
            write!(
                f,
                "{src} = atomic_fetch_{name}((u{bits} *)({address}), {src})"
            )
        }
        AtomicOp::Exchange => write!(f, "{src} = {exchange}({address}, {src})"),
        AtomicOp::CompareExchange => {
            write!(
                f,
                "{0} = cmp{exchange}({address}, {0}, {src})",
                reg(width, Reg::R0)
            )
        }
    }
}

/// The width of register by which an access of this size is written.
fn holder(size: Size) -> Width {
    if size == Size::DW {
        Width::W64
    } else {
        Width::W32
    }
}

fn reg(width: Width, reg: Reg) -> impl Display {
    fmt::from_fn(move |f| match width {
        Width::W32 => write!(f, "w{}", reg.number()),
        Width::W64 => reg.fmt(f),
    })
}

fn operand(width: Width, operand: Operand) -> impl Display {
    fmt::from_fn(move |f| match operand {
        Operand::Reg(register) => reg(width, register).fmt(f),
        Operand::Imm(imm) => hex(imm).fmt(f),
    })
}

fn address(base: impl Display, offset: impl Into<i64>) -> impl Display {
    let offset = signed(offset.into(), " + ", " - ");
    fmt::from_fn(move |f| write!(f, "{base}{offset}"))
}

fn hex(value: impl Into<i64>) -> impl Display {
    signed(value.into(), "", "-")
}

fn distance(value: impl Into<i64>) -> impl Display {
    signed(value.into(), "+", "-")
}

fn signed(value: i64, plus: &'static str, minus: &'static str) -> impl Display {
    let sign = if value < 0 { minus } else { plus };
    fmt::from_fn(move |f| write!(f, "{sign}{:#x}", value.unsigned_abs()))
}
