//! What a module knows of each function and data object, beyond Cranelift's declarations.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_bpf_btf::{CoreRelocation, TypeId};
use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir;
use cranelift_module::{DataId, FuncId, FuncOrDataId, Linkage, ModuleDeclarations};

use crate::imports::namespace;
use crate::{Error, Helper, MapDefinition, MapType, Name, Result};

/// Who may change data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataKind {
    /// Nobody. Loads from it may be folded.
    Const,
    /// The loader, before it loads the programs. The verifier then treats it as constant.
    Config,
    /// Programs and user space.
    Mutable,
    /// The same, in the module's arena. Its address is the one that user space has.
    Arena,
    /// The same, and each CPU has its own. Its address is that of the current CPU's.
    PerCpu,
}

impl DataKind {
    pub(crate) fn is_writable(self) -> bool {
        !matches!(self, Self::Const | Self::Config)
    }
}

/// Loaders know these sections by their names.
pub(crate) const ARENA_SECTION: &str = ".addr_space.1";
pub(crate) const PER_CPU_SECTION: &str = ".percpu";

/// Where a function or variable outside the module comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extern {
    pub(crate) provider: Provider,
    pub(crate) is_weak: bool,
    pub(crate) returns_bool: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Provider {
    Linker,
    Kernel,
    Kconfig,
}

impl Extern {
    /// From another object, through a static linker such as `bpftool gen object`.
    pub const fn linked() -> Self {
        Self::provided_by(Provider::Linker)
    }

    /// From the kernel: a kfunc or a ksym.
    pub const fn kernel() -> Self {
        Self::provided_by(Provider::Kernel)
    }

    /// From the kernel's configuration, such as `CONFIG_HZ` or `LINUX_KERNEL_VERSION`. For data.
    pub const fn kconfig() -> Self {
        Self::provided_by(Provider::Kconfig)
    }

    /// The symbol may be missing. Its address is then zero, or for `kconfig` its value.
    #[must_use]
    pub const fn weak(mut self) -> Self {
        self.is_weak = true;
        self
    }

    /// The function returns a C `bool`, of which only the lowest bit means anything.
    #[must_use]
    pub const fn returning_bool(mut self) -> Self {
        self.returns_bool = true;
        self
    }

    const fn provided_by(provider: Provider) -> Self {
        Self {
            provider,
            is_weak: false,
            returns_bool: false,
        }
    }

    /// What a symbol that was declared and never defined stands for, if that is allowed.
    pub(crate) fn for_undefined(linkage: Linkage) -> Option<Self> {
        match linkage {
            Linkage::Import => Some(Self::linked()),
            Linkage::Preemptible => Some(Self::linked().weak()),
            _ => None,
        }
    }

    pub(crate) fn linkage(self) -> Linkage {
        if self.is_weak {
            Linkage::Preemptible
        } else {
            Linkage::Export
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub kind: FunctionKind,
    pub trap_value: Option<i64>,
    /// Its trap ends the program, though it is global.
    pub throws: bool,
    pub inline: Option<bool>,
    /// It is inlined, with all that it calls.
    pub is_called_under_lock: bool,
    /// Nothing will take its place, though it may be global.
    pub is_final: bool,
    /// A linker may choose another object's body, though it is `Hidden`.
    pub is_weak: bool,
    /// If this is not said, the module decides.
    pub guards: Option<bool>,
    /// A `Func` or a `Prototype`.
    pub prototype: Option<TypeId>,
    /// The least size of a stack slot that goes to scratch space.
    pub scratch_from: Option<u32>,
    /// Its place among the compiled functions, once the module is finished.
    pub index: Option<usize>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum FunctionKind {
    #[default]
    Subprogram,
    Program {
        section: String,
    },
    Extern(Extern),
    Helper(Helper),
}

#[derive(Debug)]
pub(crate) enum Data {
    Variable(Variable),
    Map(MapSymbol),
    Extern {
        source: Extern,
        ty: Option<TypeId>,
    },
    Core {
        relocation: CoreRelocation,
        local_value: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub kind: DataKind,
    /// A `Var`, or the type of one.
    pub ty: Option<TypeId>,
    pub is_defined: bool,
    pub bytes: Vec<u8>,
    /// Known without reading `bytes`, which may be many pages that were never touched.
    pub is_zeroed: bool,
    pub pointers: Vec<Pointer>,
    /// The bytes of each pointer.
    pub relocated: Vec<Range<usize>>,
    pub section: Option<String>,
    pub alignment: Option<u64>,
    pub is_used: bool,
}

/// An address inside data.
#[derive(Debug)]
pub(crate) struct Pointer {
    pub offset: usize,
    pub target: FuncOrDataId,
    pub addend: i64,
}

impl Pointer {
    pub const SIZE: usize = 8;

    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + Self::SIZE
    }
}

#[derive(Debug)]
pub(crate) struct MapSymbol {
    pub definition: MapDefinition,
    /// The struct that describes it to a loader, or a `Var` of that struct.
    pub ty: TypeId,
    pub entries: BTreeMap<u32, FuncOrDataId>,
}

impl Variable {
    pub fn new(writable: bool) -> Self {
        Self {
            kind: if writable {
                DataKind::Mutable
            } else {
                DataKind::Const
            },
            ty: None,
            is_defined: false,
            bytes: Vec::new(),
            is_zeroed: true,
            pointers: Vec::new(),
            relocated: Vec::new(),
            section: None,
            alignment: None,
            is_used: false,
        }
    }

    /// A loader fills in the addresses of its programs.
    pub fn is_struct_ops(&self) -> bool {
        self.section().contains("struct_ops")
    }

    /// Writes out the pointers whose bytes are known, which then need no relocation.
    pub fn settle_pointers(&mut self, bytes_of: impl Fn(FuncOrDataId) -> Option<[u8; 8]>) {
        self.pointers.retain(|it| {
            let bytes = bytes_of(it.target);
            bytes.inspect(|bytes| self.bytes[it.bytes()].copy_from_slice(bytes));
            bytes.is_none()
        });
        self.relocated = self.pointers.iter().map(Pointer::bytes).collect();
    }

    pub fn section(&self) -> &str {
        match (&self.section, self.kind) {
            (Some(section), _) => section,
            (None, DataKind::Mutable) if self.is_zeroed => ".bss",
            (None, DataKind::Mutable) => ".data",
            (None, DataKind::Arena) => ARENA_SECTION,
            (None, DataKind::PerCpu) => PER_CPU_SECTION,
            (None, _) => ".rodata",
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Symbols {
    pub declarations: ModuleDeclarations,
    pub functions: PrimaryMap<FuncId, Function>,
    pub data: PrimaryMap<DataId, Data>,
    /// Casts may rely on the arena of another object.
    pub has_linked_arena: bool,
}

impl Symbols {
    pub fn count(&self) -> usize {
        self.functions.len() + self.data.len()
    }

    /// The symbol that a name in a function's body stands for.
    pub fn find(&self, name: &Name) -> Option<FuncOrDataId> {
        match name {
            Name::User(user) => self.find_user(user.namespace, user.index),
            Name::Text(text) => self.declarations.get_name(text),
            _ => None,
        }
    }

    pub fn find_user(&self, namespace: u32, index: u32) -> Option<FuncOrDataId> {
        match namespace {
            namespace::FUNCTION if (index as usize) < self.functions.len() => {
                Some(FuncOrDataId::Func(FuncId::from_u32(index)))
            }
            namespace::DATA if (index as usize) < self.data.len() => {
                Some(FuncOrDataId::Data(DataId::from_u32(index)))
            }
            _ => None,
        }
    }

    /// The places, among the compiled functions, of those that `body` names.
    pub fn referred_to(&self, body: &ir::Function) -> impl Iterator<Item = usize> {
        body.dfg
            .ext_funcs
            .values()
            .filter_map(|callee| self.index_of_callee(body, callee))
    }

    /// The symbol that `body` has under `name`.
    pub fn find_in(&self, body: &ir::Function, name: &ir::ExternalName) -> Option<FuncOrDataId> {
        match name {
            ir::ExternalName::User(name) => {
                let name = body.params.user_named_funcs().get(*name)?;
                self.find_user(name.namespace, name.index)
            }
            ir::ExternalName::TestCase(name) => {
                (self.declarations).get_name(str::from_utf8(name.raw()).ok()?)
            }
            _ => None,
        }
    }

    pub fn function_in(&self, body: &ir::Function, callee: &ir::ExtFuncData) -> Option<FuncId> {
        match self.find_in(body, &callee.name)? {
            FuncOrDataId::Func(id) => Some(id),
            FuncOrDataId::Data(_) => None,
        }
    }

    pub fn index_of_callee(&self, body: &ir::Function, callee: &ir::ExtFuncData) -> Option<usize> {
        self.functions[self.function_in(body, callee)?].index
    }

    pub fn function_name(&self, id: FuncId) -> Cow<'_, str> {
        self.declarations.get_function_decl(id).linkage_name(id)
    }

    pub fn data_name(&self, id: DataId) -> Cow<'_, str> {
        self.declarations.get_data_decl(id).linkage_name(id)
    }

    pub fn name(&self, id: FuncOrDataId) -> Cow<'_, str> {
        match id {
            FuncOrDataId::Func(id) => self.function_name(id),
            FuncOrDataId::Data(id) => self.data_name(id),
        }
    }

    pub fn function_linkage(&self, id: FuncId) -> Linkage {
        self.declarations.get_function_decl(id).linkage
    }

    pub fn data_linkage(&self, id: DataId) -> Linkage {
        self.declarations.get_data_decl(id).linkage
    }

    /// The maps of type arena. A module that is finished has at most one, if it uses any.
    pub fn arenas(&self) -> impl Iterator<Item = (DataId, &MapDefinition)> {
        self.data.iter().filter_map(|(id, data)| match data {
            Data::Map(map) if map.definition.map_type == MapType::Arena => {
                Some((id, &map.definition))
            }
            _ => None,
        })
    }

    /// Whether a function or a variable is left for another object to define.
    pub fn needs_linker(&self) -> bool {
        let of_functions = self.functions.values().filter_map(|it| match it.kind {
            FunctionKind::Extern(source) => Some(source),
            _ => None,
        });
        let of_data = self.data.values().filter_map(|it| match *it {
            Data::Extern { source, .. } => Some(source),
            _ => None,
        });
        (of_functions.chain(of_data)).any(|it| it.provider == Provider::Linker)
    }

    pub fn is_of_kind(&self, id: DataId, kind: DataKind) -> bool {
        matches!(&self.data[id], Data::Variable(variable) if variable.kind == kind)
    }

    /// Whether data goes into the object even if nothing refers to it.
    pub fn is_always_kept(&self, id: DataId) -> bool {
        match &self.data[id] {
            Data::Variable(variable) => variable.is_used || self.data_linkage(id) != Linkage::Local,
            Data::Map(_) => true,
            Data::Extern { .. } | Data::Core { .. } => false,
        }
    }

    /// The entry for an id from the user, who may have got it from another module.
    pub fn function_mut(&mut self, id: FuncId) -> Result<&mut Function> {
        (self.functions.get_mut(id)).ok_or_else(|| Error::undefined(id))
    }

    /// The entry for an id from the user, who may have got it from another module.
    pub fn data_mut(&mut self, id: DataId) -> Result<&mut Data> {
        self.data.get_mut(id).ok_or_else(|| Error::undefined(id))
    }

    pub fn variable_mut(&mut self, id: DataId) -> Result<&mut Variable> {
        match self.data.get_mut(id) {
            Some(Data::Variable(variable)) => Ok(variable),
            Some(_) => Err(Error::invalid(
                self.declarations.get_data_decl(id).linkage_name(id),
                "it is a map, an extern or a CO-RE value, and not data of this module",
            )),
            None => Err(Error::undefined(id)),
        }
    }
}
