//! Bytes to instructions.

use crate::encode::to_slots;
use crate::wire::{
    ARGUMENT_POINTER, CAST, Coded, LOAD_ACQUIRE, LOAD_IMM64, SIZE_MASK, SLOT_BYTES,
    SOURCE_REGISTER, STORE_RELEASE, Slot, class, code, mode,
};
use crate::{
    AddressSpace, AluOp, AtomicOp, CallTarget, Endianness, Inst, JumpCond, NarrowSize, Operand,
    Reg, SignExtension, Size, SwapKind, SwapSize, WideImm, Width,
};

/// Bytes that are not an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("slot {slot}: {kind}")]
#[non_exhaustive]
pub struct DecodeError {
    /// The first slot of the instruction.
    pub slot: usize,
    /// What is wrong with it.
    pub kind: DecodeErrorKind,
}

/// The ways in which bytes can fail to be an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeErrorKind {
    /// The bytes end inside the instruction.
    #[error("the code ends inside an instruction")]
    Truncated,
    /// No instruction has this opcode, or none has it with these other fields.
    #[error("opcode {0:#04x} with these fields is no instruction")]
    UnknownInstruction(u8),
    /// A register's number is above 10, and this is no access to a stack argument.
    #[error("there is no register r{0}")]
    UnknownRegister(u8),
    /// A field that the instruction does not use is not zero.
    #[error("a reserved field of opcode {0:#04x} is not zero")]
    ReservedField(u8),
}

/// The instructions in `bytes`.
///
/// Unused fields must be zero, so [`encode`](crate::encode) gives the same bytes back.
pub fn decode(bytes: &[u8], endianness: Endianness) -> Result<Vec<Inst>, DecodeError> {
    let (slots, rest) = bytes.as_chunks::<SLOT_BYTES>();
    let mut insts = Vec::with_capacity(slots.len());
    let mut slots_left = slots
        .iter()
        .map(|&bytes| Slot::from_bytes(bytes, endianness))
        .enumerate();
    while let Some((slot, first)) = slots_left.next() {
        let second = match first.opcode {
            LOAD_IMM64 => slots_left.next().map(|(_, second)| second),
            _ => None,
        };
        insts.push(strict(first, second).map_err(|kind| DecodeError { slot, kind })?);
    }
    if !rest.is_empty() {
        return Err(DecodeError {
            slot: slots.len(),
            kind: DecodeErrorKind::Truncated,
        });
    }
    Ok(insts)
}

type Decoded<T> = Result<T, DecodeErrorKind>;

fn strict(first: Slot, second: Option<Slot>) -> Decoded<Inst> {
    let inst = match first.opcode & class::MASK {
        _ if first.opcode == LOAD_IMM64 => wide(first, second.ok_or(DecodeErrorKind::Truncated)?),
        class::ALU => arithmetic(first, Width::W32),
        class::ALU64 => arithmetic(first, Width::W64),
        class::JMP32 => jump(first, Width::W32),
        class::JMP => jump(first, Width::W64),
        _ => memory(first).or_else(|error| stack_argument(first).ok_or(error)),
    }?;
    // Whatever the instruction did not take from its slots is reserved.
    let encoded = to_slots(inst);
    if encoded.0.opcode != first.opcode {
        Err(first.unknown())
    } else if encoded != (first, second) {
        Err(DecodeErrorKind::ReservedField(first.opcode))
    } else {
        Ok(inst)
    }
}

fn wide(first: Slot, second: Slot) -> Decoded<Inst> {
    let (low, high) = (first.imm, second.imm);
    let imm = match first.src {
        0 => WideImm::Value(u64::from(low as u32) | u64::from(high as u32) << 32),
        1 => WideImm::MapByFd(low),
        2 => WideImm::MapValueByFd {
            fd: low,
            offset: high,
        },
        3 => match high.try_into() {
            Ok(btf_fd) => {
                return Ok(Inst::LoadModuleAddress {
                    dst: register(first.dst)?,
                    btf_id: low,
                    btf_fd,
                });
            }
            Err(_) => WideImm::Variable(low),
        },
        4 => WideImm::Code(low),
        5 => WideImm::MapByIndex(low),
        6 => WideImm::MapValueByIndex {
            index: low,
            offset: high,
        },
        _ => return Err(first.unknown()),
    };
    Ok(Inst::LoadImm64 {
        dst: register(first.dst)?,
        imm,
    })
}

fn arithmetic(slot: Slot, width: Width) -> Decoded<Inst> {
    let dst = register(slot.dst)?;
    Ok(match slot.opcode & code::MASK {
        code::NEG => Inst::Neg { width, dst },
        code::MOV if slot.offset == CAST && slot.has_source_register() => Inst::CastAddressSpace {
            to: AddressSpace::from_code(slot.imm).ok_or(slot.unknown())?,
            dst,
            src: register(slot.src)?,
        },
        code::MOV if slot.offset != 0 && slot.has_source_register() => Inst::MovSx {
            extension: SignExtension::from_code((width, slot.offset)).ok_or(slot.unknown())?,
            dst,
            src: register(slot.src)?,
        },
        code::MOV => Inst::Mov {
            width,
            dst,
            src: slot.second_operand()?,
        },
        code::END => {
            let kind = match width {
                Width::W64 => SwapKind::Always,
                Width::W32 if slot.has_source_register() => SwapKind::ToBig,
                Width::W32 => SwapKind::ToLittle,
            };
            let size = match slot.imm {
                16 => SwapSize::H,
                32 => SwapSize::W,
                64 => SwapSize::DW,
                _ => return Err(slot.unknown()),
            };
            Inst::Swap { kind, size, dst }
        }
        code => Inst::Alu {
            op: AluOp::from_code((code, slot.offset)).ok_or(slot.unknown())?,
            width,
            dst,
            src: slot.second_operand()?,
        },
    })
}

fn jump(slot: Slot, width: Width) -> Decoded<Inst> {
    let Slot { offset, imm, .. } = slot;
    Ok(match slot.opcode & code::MASK {
        code::JA if width == Width::W32 => Inst::JumpLong { offset: imm },
        code::JA if slot.has_source_register() => Inst::JumpIndirect {
            target: register(slot.dst)?,
        },
        code::CALL if slot.has_source_register() => Inst::CallIndirect {
            target: register(slot.dst)?,
        },
        code::JA => Inst::Jump { offset },
        code::MAY_GOTO => Inst::MayGoto { offset },
        code::EXIT => Inst::Exit,
        code::CALL => Inst::Call(match slot.src {
            0 => CallTarget::Helper(imm),
            1 => CallTarget::Local(imm),
            2 => CallTarget::Kernel {
                btf_id: imm,
                btf_index: offset,
            },
            _ => return Err(slot.unknown()),
        }),
        code => Inst::JumpIf {
            cond: JumpCond::from_code(code).ok_or(slot.unknown())?,
            width,
            lhs: register(slot.dst)?,
            rhs: slot.second_operand()?,
            offset,
        },
    })
}

fn stack_argument(slot: Slot) -> Option<Inst> {
    let as_r10 = |number| {
        if number == ARGUMENT_POINTER {
            10
        } else {
            number
        }
    };
    let (dst, src) = (as_r10(slot.dst), as_r10(slot.src));
    match (
        slot.dst == dst,
        slot.src == src,
        memory(Slot { dst, src, ..slot }).ok()?,
    ) {
        (
            true,
            false,
            Inst::Load {
                size: Size::DW,
                dst,
                offset,
                ..
            },
        ) => Some(Inst::LoadArgument { dst, offset }),
        (
            false,
            true,
            Inst::Store {
                size: Size::DW,
                offset,
                src,
                ..
            },
        ) => Some(Inst::StoreArgument { offset, src }),
        _ => None,
    }
}

fn memory(slot: Slot) -> Decoded<Inst> {
    let Slot { offset, imm, .. } = slot;
    let (dst, src) = (register(slot.dst)?, register(slot.src)?);
    let size = Size::from_code(slot.opcode & SIZE_MASK).ok_or(slot.unknown())?;
    let narrow = match size {
        Size::B => Ok(NarrowSize::B),
        Size::H => Ok(NarrowSize::H),
        Size::W => Ok(NarrowSize::W),
        Size::DW => Err(slot.unknown()),
    };
    Ok(
        match (slot.opcode & class::MASK, slot.opcode & mode::MASK) {
            (class::LD, mode::ABS) => Inst::LoadPacket {
                size: narrow?,
                index: None,
                offset: imm,
            },
            (class::LD, mode::IND) => Inst::LoadPacket {
                size: narrow?,
                index: Some(src),
                offset: imm,
            },
            (class::LDX, mode::MEM) => Inst::Load {
                size,
                dst,
                base: src,
                offset,
            },
            (class::LDX, mode::MEMSX) => Inst::LoadSx {
                size: narrow?,
                dst,
                base: src,
                offset,
            },
            (class::ST, mode::MEM) => Inst::Store {
                size,
                base: dst,
                offset,
                src: Operand::Imm(imm),
            },
            (class::STX, mode::MEM) => Inst::Store {
                size,
                base: dst,
                offset,
                src: Operand::Reg(src),
            },
            (class::STX, mode::ATOMIC) if imm == LOAD_ACQUIRE => Inst::LoadAcquire {
                size,
                dst,
                base: src,
                offset,
            },
            (class::STX, mode::ATOMIC) if imm == STORE_RELEASE => Inst::StoreRelease {
                size,
                base: dst,
                offset,
                src,
            },
            (class::STX, mode::ATOMIC) => Inst::Atomic {
                op: AtomicOp::from_code(imm).ok_or(slot.unknown())?,
                width: match size {
                    Size::W => Width::W32,
                    Size::DW => Width::W64,
                    Size::B | Size::H => return Err(slot.unknown()),
                },
                base: dst,
                offset,
                src,
            },
            _ => return Err(slot.unknown()),
        },
    )
}

fn register(number: u8) -> Decoded<Reg> {
    Reg::ALL
        .get(usize::from(number))
        .copied()
        .ok_or(DecodeErrorKind::UnknownRegister(number))
}

impl Slot {
    fn unknown(self) -> DecodeErrorKind {
        DecodeErrorKind::UnknownInstruction(self.opcode)
    }

    fn has_source_register(self) -> bool {
        self.opcode & SOURCE_REGISTER != 0
    }

    fn second_operand(self) -> Decoded<Operand> {
        if self.has_source_register() {
            register(self.src).map(Operand::Reg)
        } else {
            Ok(Operand::Imm(self.imm))
        }
    }
}
