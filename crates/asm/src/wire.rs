//! The fields of a slot, and the numbers that RFC 9669 puts in them.

use crate::{
    AddressSpace, AluOp, AtomicAluOp, AtomicOp, Endianness, JumpCond, SignExtension, Size, Width,
};

/// The bytes in one slot.
pub const SLOT_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    pub opcode: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub imm: i32,
}

impl Slot {
    pub fn to_bytes(self, endianness: Endianness) -> [u8; SLOT_BYTES] {
        let (registers, [o0, o1], [i0, i1, i2, i3]) = match endianness {
            Endianness::Little => (
                self.src << 4 | self.dst,
                self.offset.to_le_bytes(),
                self.imm.to_le_bytes(),
            ),
            Endianness::Big => (
                self.dst << 4 | self.src,
                self.offset.to_be_bytes(),
                self.imm.to_be_bytes(),
            ),
        };
        [self.opcode, registers, o0, o1, i0, i1, i2, i3]
    }

    pub fn from_bytes(bytes: [u8; SLOT_BYTES], endianness: Endianness) -> Self {
        let [opcode, registers, o0, o1, imm @ ..] = bytes;
        match endianness {
            Endianness::Little => Self {
                opcode,
                dst: registers & 0xf,
                src: registers >> 4,
                offset: i16::from_le_bytes([o0, o1]),
                imm: i32::from_le_bytes(imm),
            },
            Endianness::Big => Self {
                opcode,
                dst: registers >> 4,
                src: registers & 0xf,
                offset: i16::from_be_bytes([o0, o1]),
                imm: i32::from_be_bytes(imm),
            },
        }
    }
}

pub(crate) mod class {
    pub const MASK: u8 = 0x07;
    pub const LD: u8 = 0;
    pub const LDX: u8 = 1;
    pub const ST: u8 = 2;
    pub const STX: u8 = 3;
    pub const ALU: u8 = 4;
    pub const JMP: u8 = 5;
    pub const JMP32: u8 = 6;
    pub const ALU64: u8 = 7;
}

/// The operations of the arithmetic and jump classes that have no table below.
pub(crate) mod code {
    pub const MASK: u8 = 0xf0;
    pub const NEG: u8 = 0x80;
    pub const MOV: u8 = 0xb0;
    pub const END: u8 = 0xd0;
    pub const JA: u8 = 0x00;
    pub const CALL: u8 = 0x80;
    pub const EXIT: u8 = 0x90;
    pub const MAY_GOTO: u8 = 0xe0;
}

pub(crate) mod mode {
    pub const MASK: u8 = 0xe0;
    pub const IMM: u8 = 0x00;
    pub const ABS: u8 = 0x20;
    pub const IND: u8 = 0x40;
    pub const MEM: u8 = 0x60;
    pub const MEMSX: u8 = 0x80;
    pub const ATOMIC: u8 = 0xc0;
}

/// The opcode bit that takes the operand from a register, or makes a swap big-endian.
pub(crate) const SOURCE_REGISTER: u8 = 0x08;
/// The number of r11, which only the accesses to stack arguments may name.
pub(crate) const ARGUMENT_POINTER: u8 = 11;
/// The offset that makes a move a cast between address spaces.
pub(crate) const CAST: i16 = 1;
/// The immediates of the two atomic operations that have any size.
pub(crate) const LOAD_ACQUIRE: i32 = 0x100;
pub(crate) const STORE_RELEASE: i32 = 0x110;
pub(crate) const SIZE_MASK: u8 = 0x18;
pub(crate) const LOAD_IMM64: u8 = class::LD | mode::IMM | 0x18;

/// A type whose values each have a number, listed once for both directions.
pub(crate) trait Coded: Sized {
    type Code;
    fn code(self) -> Self::Code;
    fn from_code(code: Self::Code) -> Option<Self>;
}

macro_rules! codes {
    ($type:ty => $code:ty { $([$($value:tt)+] = $number:tt,)+ }) => {
        impl Coded for $type {
            type Code = $code;

            fn code(self) -> $code {
                match self {
                    $($($value)+ => $number,)+
                }
            }

            fn from_code(code: $code) -> Option<Self> {
                match code {
                    $($number => Some($($value)+),)+
                    _ => None,
                }
            }
        }
    };
}

// The second number goes in the offset field.
codes!(AluOp => (u8, i16) {
    [AluOp::Add] = (0x00, 0),
    [AluOp::Sub] = (0x10, 0),
    [AluOp::Mul] = (0x20, 0),
    [AluOp::Div] = (0x30, 0),
    [AluOp::SDiv] = (0x30, 1),
    [AluOp::Or] = (0x40, 0),
    [AluOp::And] = (0x50, 0),
    [AluOp::Lsh] = (0x60, 0),
    [AluOp::Rsh] = (0x70, 0),
    [AluOp::Mod] = (0x90, 0),
    [AluOp::SMod] = (0x90, 1),
    [AluOp::Xor] = (0xa0, 0),
    [AluOp::Arsh] = (0xc0, 0),
});

codes!(JumpCond => u8 {
    [JumpCond::Eq] = 0x10,
    [JumpCond::Gt] = 0x20,
    [JumpCond::Ge] = 0x30,
    [JumpCond::Set] = 0x40,
    [JumpCond::Ne] = 0x50,
    [JumpCond::SGt] = 0x60,
    [JumpCond::SGe] = 0x70,
    [JumpCond::Lt] = 0xa0,
    [JumpCond::Le] = 0xb0,
    [JumpCond::SLt] = 0xc0,
    [JumpCond::SLe] = 0xd0,
});

codes!(Size => u8 {
    [Size::W] = 0x00,
    [Size::H] = 0x08,
    [Size::B] = 0x10,
    [Size::DW] = 0x18,
});

codes!(SignExtension => (Width, i16) {
    [SignExtension::From8To32] = (Width::W32, 8),
    [SignExtension::From16To32] = (Width::W32, 16),
    [SignExtension::From8To64] = (Width::W64, 8),
    [SignExtension::From16To64] = (Width::W64, 16),
    [SignExtension::From32To64] = (Width::W64, 32),
});

codes!(AtomicOp => i32 {
    [AtomicOp::Modify(AtomicAluOp::Add)] = 0x00,
    [AtomicOp::Modify(AtomicAluOp::Or)] = 0x40,
    [AtomicOp::Modify(AtomicAluOp::And)] = 0x50,
    [AtomicOp::Modify(AtomicAluOp::Xor)] = 0xa0,
    [AtomicOp::Fetch(AtomicAluOp::Add)] = 0x01,
    [AtomicOp::Fetch(AtomicAluOp::Or)] = 0x41,
    [AtomicOp::Fetch(AtomicAluOp::And)] = 0x51,
    [AtomicOp::Fetch(AtomicAluOp::Xor)] = 0xa1,
    [AtomicOp::Exchange] = 0xe1,
    [AtomicOp::CompareExchange] = 0xf1,
});

// The upper half is the new address space, and the lower half the old.
codes!(AddressSpace => i32 {
    [AddressSpace::Kernel] = 0x1,
    [AddressSpace::User] = 0x1_0000,
});
