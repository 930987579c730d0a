//! The instructions of RFC 9669, and those that Linux has added since.

use std::num::NonZeroI32;

/// One of the eleven registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "a register's name is all there is to say")]
pub enum Reg {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    R10,
}

impl Reg {
    /// Every register, in order of number.
    pub const ALL: [Reg; 11] = [
        Reg::R0,
        Reg::R1,
        Reg::R2,
        Reg::R3,
        Reg::R4,
        Reg::R5,
        Reg::R6,
        Reg::R7,
        Reg::R8,
        Reg::R9,
        Reg::R10,
    ];

    /// The register's number, from 0 to 10.
    pub const fn number(self) -> u8 {
        self as u8
    }
}

/// How much of its registers an operation works on. A 32-bit result clears the upper half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    /// The lower half, written `w0` to `w10`.
    W32,
    /// The whole register, written `r0` to `r10`.
    W64,
}

impl Width {
    /// The number of bits.
    pub const fn bits(self) -> u32 {
        match self {
            Width::W32 => 32,
            Width::W64 => 64,
        }
    }
}

/// The size of a memory access, or of the part of a register that is extended or swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    /// One byte.
    B,
    /// Two bytes.
    H,
    /// Four bytes.
    W,
    /// Eight bytes.
    DW,
}

impl Size {
    /// The number of bytes.
    pub const fn bytes(self) -> u32 {
        1 << self as u32
    }

    /// The number of bits.
    pub const fn bits(self) -> u32 {
        8 * self.bytes()
    }
}

/// A second operand. An immediate is sign-extended to the width of the operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A register.
    Reg(Reg),
    /// An immediate.
    Imm(i32),
}

/// A two-address arithmetic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AluOp {
    /// `+=`
    Add,
    /// `-=`
    Sub,
    /// `*=`
    Mul,
    /// `/=`, unsigned. Division by zero gives zero.
    Div,
    /// `s/=`, signed. Division by zero gives zero.
    SDiv,
    /// `%=`, unsigned. The remainder by zero is the dividend.
    Mod,
    /// `s%=`, with the sign of the dividend. The remainder by zero is the dividend.
    SMod,
    /// `|=`
    Or,
    /// `&=`
    And,
    /// `^=`
    Xor,
    /// `<<=`, by the count modulo the width.
    Lsh,
    /// `>>=`, by the count modulo the width.
    Rsh,
    /// `s>>=`, by the count modulo the width.
    Arsh,
}

/// What a conditional jump tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JumpCond {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `&`: the operands have a set bit in common.
    Set,
    /// `>`
    Gt,
    /// `>=`
    Ge,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `s>`
    SGt,
    /// `s>=`
    SGe,
    /// `s<`
    SLt,
    /// `s<=`
    SLe,
}

/// The byte order that a swap converts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SwapKind {
    /// `le16` and its like: swaps on a big-endian machine, and only truncates on a little-endian one.
    ToLittle,
    /// `be16` and its like: swaps on a little-endian machine, and only truncates on a big-endian one.
    ToBig,
    /// `bswap16` and its like: swaps on every machine.
    Always,
}

/// The sizes that a swap has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SwapSize {
    /// Two bytes.
    H,
    /// Four bytes.
    W,
    /// Eight bytes.
    DW,
}

/// The sizes below a whole register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NarrowSize {
    /// One byte.
    B,
    /// Two bytes.
    H,
    /// Four bytes.
    W,
}

/// The forms of the sign-extending move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SignExtension {
    /// `w = (s8)w`
    From8To32,
    /// `w = (s16)w`
    From16To32,
    /// `r = (s8)r`
    From8To64,
    /// `r = (s16)r`
    From16To64,
    /// `r = (s32)r`
    From32To64,
}

/// The arithmetic that can be done atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicAluOp {
    /// Addition.
    Add,
    /// Bitwise or.
    Or,
    /// Bitwise and.
    And,
    /// Bitwise exclusive or.
    Xor,
}

/// An atomic operation on memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// Combines the source register into memory.
    Modify(AtomicAluOp),
    /// The same, and leaves the old value in the source register.
    Fetch(AtomicAluOp),
    /// Exchanges the source register with memory.
    Exchange,
    /// Stores the source register if memory equals r0, and leaves the old value in r0.
    CompareExchange,
}

/// What a two-slot load puts in its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WideImm {
    /// A constant.
    Value(u64),
    /// The map with this file descriptor.
    MapByFd(i32),
    /// An address in the first value of a map.
    MapValueByFd {
        /// The map's file descriptor.
        fd: i32,
        /// Bytes into the value.
        offset: i32,
    },
    /// The address of the platform's variable with this id.
    Variable(i32),
    /// The address of the code this many slots after the load's first slot, less one.
    Code(i32),
    /// The map at this index in the program's list.
    MapByIndex(i32),
    /// An address in the first value of a map.
    MapValueByIndex {
        /// The map's index in the program's list.
        index: i32,
        /// Bytes into the value.
        offset: i32,
    },
}

/// What a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallTarget {
    /// The helper with this number.
    Helper(i32),
    /// The function this many slots after the next one.
    Local(i32),
    /// A kernel function.
    Kernel {
        /// The function's BTF id.
        btf_id: i32,
        /// Which BTF the id is in: 0 for the kernel's own, or an index into the program's descriptors.
        btf_index: i16,
    },
}

/// Whose view of an arena a pointer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressSpace {
    /// The program's, through which it may load and store.
    Kernel,
    /// That of user space, in which pointers are stored and compared.
    User,
}

/// One instruction. A jump's offset counts slots from the instruction after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's comment shows its fields in use"
)]
pub enum Inst {
    /// `dst op= src`
    Alu {
        op: AluOp,
        width: Width,
        dst: Reg,
        src: Operand,
    },
    /// `dst = -dst`
    Neg { width: Width, dst: Reg },
    /// `dst = src`
    Mov {
        width: Width,
        dst: Reg,
        src: Operand,
    },
    /// `dst = (s8)src` and its like.
    MovSx {
        extension: SignExtension,
        dst: Reg,
        src: Reg,
    },
    /// `dst = be16 dst` and its like. The result is zero-extended.
    Swap {
        kind: SwapKind,
        size: SwapSize,
        dst: Reg,
    },
    /// `dst = imm ll`, in two slots.
    LoadImm64 { dst: Reg, imm: WideImm },
    /// `dst = *(size *)(base + offset)`, zero-extended.
    Load {
        size: Size,
        dst: Reg,
        base: Reg,
        offset: i16,
    },
    /// `dst = *(size *)(base + offset)`, sign-extended to 64 bits.
    LoadSx {
        size: NarrowSize,
        dst: Reg,
        base: Reg,
        offset: i16,
    },
    /// `*(size *)(base + offset) = src`
    Store {
        size: Size,
        base: Reg,
        offset: i16,
        src: Operand,
    },
    /// An atomic `op` on `*(width *)(base + offset)`.
    Atomic {
        op: AtomicOp,
        width: Width,
        base: Reg,
        offset: i16,
        src: Reg,
    },
    /// `r0 = *(size *)skb[index + offset]`, the legacy big-endian read of the packet in r6.
    LoadPacket {
        size: NarrowSize,
        index: Option<Reg>,
        offset: i32,
    },
    /// `goto offset`
    Jump { offset: i16 },
    /// `gotol offset`
    JumpLong { offset: i32 },
    /// `if lhs cond rhs goto offset`
    JumpIf {
        cond: JumpCond,
        width: Width,
        lhs: Reg,
        rhs: Operand,
        offset: i16,
    },
    /// `may_goto offset`: Linux's jump that is taken once the program's loop budget is spent.
    MayGoto { offset: i16 },
    /// `call target`
    Call(CallTarget),
    /// `exit`
    Exit,
    /// `dst = addr_space_cast(src, ..)`: the same place in an arena, as `to` sees it.
    CastAddressSpace {
        to: AddressSpace,
        dst: Reg,
        src: Reg,
    },
    /// `dst = load_acquire((size *)(base + offset))`, zero-extended.
    LoadAcquire {
        size: Size,
        dst: Reg,
        base: Reg,
        offset: i16,
    },
    /// `store_release((size *)(base + offset), src)`
    StoreRelease {
        size: Size,
        base: Reg,
        offset: i16,
        src: Reg,
    },
    /// `gotox target`, to an address from a jump table.
    JumpIndirect { target: Reg },
    /// `callx target`, which clang writes and Linux does not take.
    CallIndirect { target: Reg },
    /// `dst = ` the address of a kernel module's variable or function, in two slots.
    LoadModuleAddress {
        dst: Reg,
        btf_id: i32,
        btf_fd: NonZeroI32,
    },
    /// `dst = *(u64 *)(r11 + offset)`: the function's sixth argument at 8, and so on upwards.
    LoadArgument { dst: Reg, offset: i16 },
    /// `*(u64 *)(r11 + offset) = src`: the next call's sixth argument at -8, and so on downwards.
    StoreArgument { offset: i16, src: Operand },
}

impl Inst {
    /// How many eight-byte slots the instruction takes.
    pub const fn slots(&self) -> usize {
        match self {
            Inst::LoadImm64 { .. } | Inst::LoadModuleAddress { .. } => 2,
            _ => 1,
        }
    }
}

/// The byte order of a machine and of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Endianness {
    /// `bpfel`
    Little,
    /// `bpfeb`
    Big,
}
