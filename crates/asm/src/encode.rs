//! Instructions to bytes.

use crate::wire::{
    ARGUMENT_POINTER, CAST, Coded, LOAD_ACQUIRE, LOAD_IMM64, SLOT_BYTES, SOURCE_REGISTER,
    STORE_RELEASE, Slot, class, code, mode,
};
use crate::{CallTarget, Endianness, Inst, Operand, Reg, Size, SwapKind, WideImm, Width};

/// The bytes of `insts`, as a machine of that byte order reads them.
pub fn encode(insts: &[Inst], endianness: Endianness) -> Vec<u8> {
    let slots: usize = insts.iter().map(Inst::slots).sum();
    let mut bytes = Vec::with_capacity(slots * SLOT_BYTES);
    for &inst in insts {
        let (first, second) = to_slots(inst);
        bytes.extend(first.to_bytes(endianness));
        if let Some(second) = second {
            bytes.extend(second.to_bytes(endianness));
        }
    }
    bytes
}

pub(crate) fn to_slots(inst: Inst) -> (Slot, Option<Slot>) {
    let slot = match inst {
        Inst::Alu {
            op,
            width,
            dst,
            src,
        } => {
            let (code, offset) = op.code();
            Slot::new(alu_class(width) | code)
                .dst(dst)
                .operand(src)
                .offset(offset)
        }
        Inst::Neg { width, dst } => Slot::new(alu_class(width) | code::NEG).dst(dst),
        Inst::Mov { width, dst, src } => Slot::new(alu_class(width) | code::MOV)
            .dst(dst)
            .operand(src),
        Inst::MovSx {
            extension,
            dst,
            src,
        } => {
            let (width, bits) = extension.code();
            Slot::new(alu_class(width) | code::MOV | SOURCE_REGISTER)
                .dst(dst)
                .src(src)
                .offset(bits)
        }
        Inst::Swap { kind, size, dst } => {
            let opcode = match kind {
                SwapKind::ToLittle => class::ALU,
                SwapKind::ToBig => class::ALU | SOURCE_REGISTER,
                SwapKind::Always => class::ALU64,
            };
            Slot::new(opcode | code::END)
                .dst(dst)
                .imm(Size::from(size).bits() as i32)
        }
        Inst::LoadImm64 { dst, imm } => {
            let (kind, low, high) = match imm {
                WideImm::Value(value) => (0, value as i32, (value >> 32) as i32),
                WideImm::MapByFd(fd) => (1, fd, 0),
                WideImm::MapValueByFd { fd, offset } => (2, fd, offset),
                WideImm::Variable(id) => (3, id, 0),
                WideImm::Code(offset) => (4, offset, 0),
                WideImm::MapByIndex(index) => (5, index, 0),
                WideImm::MapValueByIndex { index, offset } => (6, index, offset),
            };
            let first = Slot::new(LOAD_IMM64).dst(dst).kind(kind).imm(low);
            return (first, Some(Slot::new(0).imm(high)));
        }
        Inst::Load {
            size,
            dst,
            base,
            offset,
        } => Slot::new(class::LDX | mode::MEM | size.code())
            .dst(dst)
            .src(base)
            .offset(offset),
        Inst::LoadSx {
            size,
            dst,
            base,
            offset,
        } => {
            let opcode = class::LDX | mode::MEMSX | Size::from(size).code();
            Slot::new(opcode).dst(dst).src(base).offset(offset)
        }
        Inst::Store {
            size,
            base,
            offset,
            src,
        } => {
            let opcode = mode::MEM | size.code();
            let slot = match src {
                Operand::Reg(src) => Slot::new(class::STX | opcode).src(src),
                Operand::Imm(imm) => Slot::new(class::ST | opcode).imm(imm),
            };
            slot.dst(base).offset(offset)
        }
        Inst::Atomic {
            op,
            width,
            base,
            offset,
            src,
        } => {
            let opcode = class::STX | mode::ATOMIC | Size::from(width).code();
            Slot::new(opcode)
                .dst(base)
                .src(src)
                .offset(offset)
                .imm(op.code())
        }
        Inst::LoadPacket {
            size,
            index,
            offset,
        } => {
            let opcode = class::LD | Size::from(size).code();
            match index {
                None => Slot::new(opcode | mode::ABS).imm(offset),
                Some(index) => Slot::new(opcode | mode::IND).src(index).imm(offset),
            }
        }
        Inst::Jump { offset } => Slot::new(class::JMP | code::JA).offset(offset),
        Inst::JumpLong { offset } => Slot::new(class::JMP32 | code::JA).imm(offset),
        Inst::JumpIf {
            cond,
            width,
            lhs,
            rhs,
            offset,
        } => {
            let class = match width {
                Width::W32 => class::JMP32,
                Width::W64 => class::JMP,
            };
            Slot::new(class | cond.code())
                .dst(lhs)
                .operand(rhs)
                .offset(offset)
        }
        Inst::MayGoto { offset } => Slot::new(class::JMP | code::MAY_GOTO).offset(offset),
        Inst::Call(target) => {
            let call = Slot::new(class::JMP | code::CALL);
            match target {
                CallTarget::Helper(number) => call.imm(number),
                CallTarget::Local(offset) => call.kind(1).imm(offset),
                CallTarget::Kernel { btf_id, btf_index } => {
                    call.kind(2).imm(btf_id).offset(btf_index)
                }
            }
        }
        Inst::Exit => Slot::new(class::JMP | code::EXIT),
        Inst::CastAddressSpace { to, dst, src } => {
            Slot::new(class::ALU64 | code::MOV | SOURCE_REGISTER)
                .dst(dst)
                .src(src)
                .offset(CAST)
                .imm(to.code())
        }
        Inst::LoadAcquire {
            size,
            dst,
            base,
            offset,
        } => Slot::new(class::STX | mode::ATOMIC | size.code())
            .dst(dst)
            .src(base)
            .offset(offset)
            .imm(LOAD_ACQUIRE),
        Inst::StoreRelease {
            size,
            base,
            offset,
            src,
        } => Slot::new(class::STX | mode::ATOMIC | size.code())
            .dst(base)
            .src(src)
            .offset(offset)
            .imm(STORE_RELEASE),
        Inst::JumpIndirect { target } => {
            Slot::new(class::JMP | code::JA | SOURCE_REGISTER).dst(target)
        }
        Inst::CallIndirect { target } => {
            Slot::new(class::JMP | code::CALL | SOURCE_REGISTER).dst(target)
        }
        Inst::LoadModuleAddress {
            dst,
            btf_id,
            btf_fd,
        } => {
            let first = to_slots(Inst::LoadImm64 {
                dst,
                imm: WideImm::Variable(btf_id),
            })
            .0;
            return (first, Some(Slot::new(0).imm(btf_fd.get())));
        }
        Inst::LoadArgument { dst, offset } => Slot::new(class::LDX | mode::MEM | Size::DW.code())
            .dst(dst)
            .kind(ARGUMENT_POINTER)
            .offset(offset),
        Inst::StoreArgument { offset, src } => Slot {
            dst: ARGUMENT_POINTER,
            ..to_slots(Inst::Store {
                size: Size::DW,
                base: Reg::R0,
                offset,
                src,
            })
            .0
        },
    };
    (slot, None)
}

fn alu_class(width: Width) -> u8 {
    match width {
        Width::W32 => class::ALU,
        Width::W64 => class::ALU64,
    }
}

impl Slot {
    fn new(opcode: u8) -> Self {
        Self {
            opcode,
            ..Self::default()
        }
    }

    fn dst(self, dst: Reg) -> Self {
        Self {
            dst: dst.number(),
            ..self
        }
    }

    fn src(self, src: Reg) -> Self {
        self.kind(src.number())
    }

    /// Calls and two-slot loads keep their kind in the source field.
    fn kind(self, src: u8) -> Self {
        Self { src, ..self }
    }

    fn offset(self, offset: i16) -> Self {
        Self { offset, ..self }
    }

    fn imm(self, imm: i32) -> Self {
        Self { imm, ..self }
    }

    fn operand(self, operand: Operand) -> Self {
        match operand {
            Operand::Reg(src) => Self {
                opcode: self.opcode | SOURCE_REGISTER,
                ..self.src(src)
            },
            Operand::Imm(imm) => self.imm(imm),
        }
    }
}
