//! The module that a front end fills.

mod arena;
mod data;
mod externs;
mod finish;
mod functions;
mod indirect;
mod interface;
mod maps;
mod queries;
mod scratch;
mod throw;
mod trap_values;

use std::fmt;
use std::sync::OnceLock;

use cranelift_bpf_btf::Btf;
use cranelift_codegen::ir;
use cranelift_codegen::isa::OwnedTargetIsa;

pub(crate) use self::throw::THROW;
use crate::source::{Line, SourceLines};
use crate::symbols::Symbols;
use crate::{BpfIsa, Target};

/// The programs, subprograms, maps and data of one BPF object.
///
/// It implements [`Module`](crate::Module), and adds methods for what only BPF has. Bodies stay
/// CLIF until [`finish`](Self::finish) compiles them all, so that is where their errors appear.
///
/// | [`Linkage`](crate::Linkage) of a function | What it is |
/// |---|---|
/// | `Local` | a static subprogram, verified at each call |
/// | `Export` | a global subprogram, verified once from its BTF prototype |
/// | `Hidden` | visible to a static linker, and verified as a static subprogram |
/// | `Preemptible` | a weak global subprogram |
/// | `Import` | the helper of that name, such as `bpf_loop`, or else a function in another object |
///
/// A body from `cranelift-reader` may refer to any symbol as `%name`.
pub struct BpfModule {
    isa: BpfIsa,
    /// What `Module::isa` returns.
    stand_in: OnceLock<OwnedTargetIsa>,
    symbols: Symbols,
    /// One for each of `symbols.functions`.
    bodies: Vec<Option<Box<ir::Function>>>,
    types: Btf,
    lines: SourceLines,
    license: Option<String>,
    threads: usize,
    guards: bool,
    may_link_arena: bool,
    pub(crate) shared: crate::build::Shared,
}

impl BpfModule {
    /// An empty module.
    pub fn new(isa: BpfIsa) -> Self {
        Self::with_types(isa, Btf::new())
    }

    /// An empty module for `target`, with optimisation on.
    pub fn for_target(target: Target) -> Self {
        Self::new(BpfIsa::for_target(target))
    }

    /// An empty module that starts with `types`, whose ids stay valid.
    ///
    /// All of them go into the object, except sections, and the functions and variables that are
    /// given to no symbol. To use a few of a kernel's types, import those instead.
    pub fn with_types(isa: BpfIsa, types: Btf) -> Self {
        Self {
            isa,
            stand_in: OnceLock::new(),
            symbols: Symbols::default(),
            bodies: Vec::new(),
            types,
            lines: SourceLines::default(),
            license: None,
            threads: 1,
            guards: false,
            may_link_arena: false,
            shared: Default::default(),
        }
    }

    /// The code generator. [`Module::isa`](crate::Module::isa) is only a stand-in.
    pub fn bpf_isa(&self) -> &BpfIsa {
        &self.isa
    }

    /// The module's BTF. Every type id that the module takes refers to it.
    pub fn types(&self) -> &Btf {
        &self.types
    }

    /// The module's BTF, to add types to.
    pub fn types_mut(&mut self) -> &mut Btf {
        &mut self.types
    }

    /// Sets the licence that the kernel is told. Many helpers, and all kernel functions, need one
    /// that is compatible with the GPL.
    pub fn set_license(&mut self, license: &str) {
        self.license = Some(license.to_owned());
    }

    /// Turns guards on or off for every function that has no setting of its own. They are off at first.
    ///
    /// A guard is a check that traps. One goes before each access, or helper's buffer, that the
    /// verifier would not see to be safe: for null, for the packet's end, and for the size of a slot,
    /// of data or of a map value. [`CompiledModule::guards`](crate::CompiledModule::guards) lists them.
    pub fn set_guards(&mut self, guards: bool) {
        self.guards = guards;
    }

    /// Lets [`finish`](Self::finish) use up to this many threads. The output does not depend on it.
    pub fn set_threads(&mut self, threads: usize) {
        self.threads = threads.max(1);
    }

    /// A location for `FunctionBuilder::set_srcloc` that stands for this place in the user's source.
    ///
    /// Errors, the verifier's log and `bpftool prog dump` show it. Locations from elsewhere are
    /// kept in the compiled functions, and left out of the object.
    pub fn source_location(
        &mut self,
        file: &str,
        line: u32,
        column: u32,
        text: &str,
    ) -> ir::SourceLoc {
        self.lines.add(Line {
            file,
            line,
            column,
            text,
        })
    }
}

impl fmt::Debug for BpfModule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("BpfModule")
            .field("target", &self.isa.target())
            .field("declarations", &self.symbols.declarations)
            .finish_non_exhaustive()
    }
}
