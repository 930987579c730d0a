//! A generated module: its symbols, its functions and the runs to make.

use clif_bpf::Config;
use cranelift_bpf::codegen::ir::{ArgumentExtension, Type};
use cranelift_bpf::{DataKind, Linkage, MapType};

use super::tree::Node;

/// The bytes of a data object, of a map's value and of most slots.
pub const OBJECT_BYTES: usize = 16;
/// The capacity of every map. Keys are mostly below four, so that some operations fail.
pub const MAP_ENTRIES: u32 = 3;

pub type Contents = [u8; OBJECT_BYTES];

/// A module, the target to compile it for, and the runs to make.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub(super) config: Config,
    pub(super) has_tail_calls: bool,
    pub(super) has_alias_regions: bool,
    pub(super) symbols: Vec<Symbol>,
    /// A function refers only to earlier ones.
    pub(super) functions: Vec<Function>,
    /// Data and maps last from each run to the next.
    pub(super) runs: Vec<Run>,
}

/// One way to build a case. All of them must behave alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant {
    /// Through the library, with the inlining that the case asks for.
    AsGenerated,
    /// No function may be inlined.
    NothingInlined,
    /// Every function asks to be inlined.
    AllInlined,
    /// Each function's slots lie side by side in one slot, so that none can share bytes.
    OneSlot,
    /// On three threads, which must give the same object as one.
    Threads,
    /// Through a `.clif` file with a header.
    Text,
    /// The same, with its variables in slots and its operations in small functions.
    Plain,
}

impl Variant {
    /// All but [`AsGenerated`](Self::AsGenerated).
    pub const OTHERS: [Self; 6] = [
        Self::NothingInlined,
        Self::AllInlined,
        Self::OneSlot,
        Self::Threads,
        Self::Text,
        Self::Plain,
    ];

    /// The case as it was generated, and for half of the seeds one of the others, in turn.
    pub fn for_seed(seed: u64) -> Vec<Self> {
        let turn = seed % (2 * Self::OTHERS.len() as u64);
        let other = Self::OTHERS.get(turn as usize).copied();
        [Self::AsGenerated].into_iter().chain(other).collect()
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Plain)
    }

    pub(super) fn inlines(self, function: &Function) -> Option<bool> {
        match self {
            Self::NothingInlined => Some(false),
            Self::AllInlined => Some(true),
            _ => function.inline,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub function: usize,
    pub args: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub role: Role,
    /// If it is not said, the backend decides.
    pub inline: Option<bool>,
    pub trap_value: Option<i64>,
    /// Slots of at least this size go to scratch space.
    pub scratch: Option<u32>,
    /// Of the narrow parameters and results.
    pub extension: ArgumentExtension,
    /// It declares entities that it does not use, so that its numbering differs from its caller's.
    pub has_spare_entities: bool,
    /// How many of the first variables are parameters.
    pub params: usize,
    pub results: Vec<Type>,
    pub variables: Vec<Type>,
    /// The size of each.
    pub slots: Vec<u32>,
    pub body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Subprogram(Linkage),
    Program {
        section: &'static str,
        /// What docs/library.md says that a trap returns in this section.
        failure: i64,
    },
}

impl Role {
    pub const STATIC: Self = Self::Subprogram(Linkage::Local);
}

#[derive(Clone, Debug, PartialEq)]
pub enum Symbol {
    Data {
        kind: DataKind,
        linkage: Linkage,
        /// What a run sees. The loader gives it to `Config` data.
        contents: Contents,
    },
    /// Mutable data that starts with the address of the symbol `target`.
    Cell {
        target: usize,
    },
    /// A variable of the kernel or of its configuration.
    ExternData {
        is_kconfig: bool,
        contents: Contents,
    },
    /// Its keys are 32 bits wide, and it starts with `first` at key 0.
    Map {
        kind: MapType,
        first: Contents,
    },
    Core(Core),
    Extern(Host, Provider),
}

/// A CO-RE value. Its type is a struct of `u16` fields, or an enum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Core {
    /// The offset of the last field.
    Offset {
        fields: u32,
    },
    Size {
        fields: u32,
    },
    Enumerator(i64),
}

/// What a function outside the module does with its one argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    /// Notes the number, and returns an `i32` that depends on it.
    Record,
    /// Returns the lowest bit of the number, with garbage above it.
    IsOdd,
    /// Keeps the pointer, and returns the one that it kept before.
    Keep,
    /// Adds one to the word at the pointer, and returns the pointer.
    Bump,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Linker,
    Kernel,
    /// A helper that is called by its number. Text cannot say that, and calls a kernel function.
    Helper,
}

pub fn function_name(index: usize) -> String {
    format!("f{index}")
}

/// A number beyond those of the kernel's own helpers.
pub fn helper_number(symbol: usize) -> i32 {
    1000 + symbol as i32
}

/// What a module declares for data. `Config` data must not be taken at its word.
pub fn declared_contents(kind: DataKind, contents: Contents) -> Contents {
    match kind {
        DataKind::Config => contents.map(|byte| !byte),
        _ => contents,
    }
}

impl Case {
    pub(super) fn symbol_name(&self, index: usize) -> String {
        let kind = match self.symbols[index] {
            Symbol::Data { .. } => "data",
            Symbol::Cell { .. } => "cell",
            Symbol::ExternData { is_kconfig, .. } if is_kconfig => "CONFIG_",
            Symbol::ExternData { .. } => "ksym",
            Symbol::Map { .. } => "map",
            Symbol::Core(_) => "core",
            Symbol::Extern(..) => "extern",
        };
        format!("{kind}{index}")
    }

    /// The functions that the runs can reach, and the symbols that those refer to. Only these are
    /// built, so a shrunk case has no others.
    pub(super) fn in_use(&self) -> (Vec<usize>, Vec<usize>) {
        let mut functions = vec![false; self.functions.len()];
        let mut symbols = vec![false; self.symbols.len()];
        for run in &self.runs {
            functions[run.function] = true;
        }
        for (index, function) in self.functions.iter().enumerate().rev() {
            if !functions[index] {
                continue;
            }
            function.body.each(&mut |node| {
                if let Some(callee) = node.op.function() {
                    functions[callee] = true;
                }
                if let Some(symbol) = node.op.symbol() {
                    symbols[symbol] = true;
                    if let Symbol::Cell { target } = self.symbols[symbol] {
                        symbols[target] = true;
                    }
                }
            });
        }
        let indices = |set: Vec<bool>| (0..set.len()).filter(|&index| set[index]).collect();
        (indices(functions), indices(symbols))
    }
}
