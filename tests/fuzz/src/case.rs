//! A generated program, in a form that stays valid when parts of it are taken away.
//!
//! Functions assign variables, and `cranelift-frontend` makes SSA of them.

use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{ArgumentExtension, AtomicRmwOp, MemFlagsData, Opcode, Type};
use cranelift_bpf::{Cpu, Division, Endianness, Target};

/// The bytes that a pointer variable points to. They are aligned to 8.
pub const POINTEE_BYTES: u32 = 16;
/// The bytes in each of the data objects `%table` and `%shared`.
pub const DATA_BYTES: u32 = 24;
/// What the first function returns after a trap.
pub const TRAP_VALUE: i64 = 0x7a9b_3c5d;

/// A program, the settings to compile it with, and the arguments to try.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub(crate) settings: Settings,
    /// The first is the one that is run. A function calls only later ones.
    pub(crate) functions: Vec<Function>,
    pub(crate) table: [u8; DATA_BYTES as usize],
    /// Whole registers: a narrow argument has garbage above it.
    pub(crate) inputs: Vec<[u64; 5]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub cpu: Cpu,
    pub endianness: Endianness,
    pub optimise: bool,
    pub division: Division,
}

impl Settings {
    pub fn target(&self) -> Target {
        Target::for_cpu(self.cpu).with_endianness(self.endianness)
    }

    pub fn opt_level(&self) -> &'static str {
        if self.optimise { "speed" } else { "none" }
    }
}

/// Addresses differ between the two interpreters, so they never mix with numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ty {
    Int(Type),
    Pointer,
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub params: Vec<(usize, ArgumentExtension)>,
    pub results: Vec<(Type, ArgumentExtension)>,
    pub variables: Vec<Ty>,
    pub slots: Vec<Slot>,
    /// The last one returns. A loop goes there when the fuel is spent.
    pub blocks: Vec<Block>,
    pub fuel: u8,
    pub inline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub size: u32,
    pub align: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub exit: Exit,
    pub args: Vec<Expr>,
    pub targets: Vec<usize>,
    pub is_cold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Jump,
    Branch,
    /// The first target is the default.
    Table,
    Return,
    TailCall(usize),
    Trap,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// The variable for each result that is kept.
    pub variables: Vec<Option<usize>>,
    pub expr: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub ty: Ty,
    pub op: Op,
    pub args: Vec<Expr>,
    /// Which of the operation's results this is.
    pub result: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Constant(u128),
    Variable(usize),
    /// An instruction that has only values as operands, and its controlling type.
    Plain(Opcode, Type),
    Compare(IntCC),
    /// The address of a byte of a place.
    Address(Place, u32),
    /// A pointer plus a constant.
    Offset(i64),
    /// A pointer plus the bits of a number that are in this mask.
    Index(u8),
    /// A load or store of any kind, its controlling type, and its offset.
    Access(Opcode, Type, MemFlagsData, i32),
    Modify(AtomicRmwOp, MemFlagsData),
    /// `memcpy`, or `memmove` if the bytes may overlap.
    Copy {
        len: u32,
        may_overlap: bool,
    },
    Fill(u32),
    /// `memcmp`, compared with zero.
    CompareBytes(u32, IntCC),
    Call {
        function: usize,
        is_indirect: bool,
    },
    /// A helper whose result is a 32-bit zero, with garbage above it.
    Helper,
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Slot(usize),
    /// Mutable data.
    Shared,
    /// Constant data.
    Table,
}

impl Expr {
    pub fn new(ty: Ty, op: Op, args: impl Into<Vec<Expr>>) -> Self {
        Self {
            ty,
            op,
            args: args.into(),
            result: 0,
        }
    }

    pub fn constant(ty: Type, value: u128) -> Self {
        Self::new(Ty::Int(ty), Op::Constant(value & mask(ty)), [])
    }

    /// An instruction whose result has its controlling type.
    pub fn plain(opcode: Opcode, ty: Type, args: impl Into<Vec<Expr>>) -> Self {
        Self::new(Ty::Int(ty), Op::Plain(opcode, ty), args)
    }

    /// The same number as another type.
    pub fn convert(self, to: Type, extension: Opcode) -> Self {
        match self.ty {
            Ty::Int(from) if from.bits() < to.bits() => Self::plain(extension, to, [self]),
            Ty::Int(from) if from.bits() > to.bits() => Self::plain(Opcode::Ireduce, to, [self]),
            _ => self,
        }
    }

    /// Calls `visit` on this and all below it, parents first.
    pub fn walk(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        visit(self);
        self.args.iter_mut().for_each(|arg| arg.walk(visit));
    }
}

impl Block {
    pub fn walk(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        let exprs = self
            .statements
            .iter_mut()
            .map(|statement| &mut statement.expr);
        exprs
            .chain(&mut self.args)
            .for_each(|expr| expr.walk(visit));
    }
}

pub fn mask(ty: Type) -> u128 {
    u128::MAX >> (128 - ty.bits())
}
