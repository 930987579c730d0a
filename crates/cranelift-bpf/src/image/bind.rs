//! Completes an image's references to maps, data and the kernel.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;

use cranelift_bpf_btf::{Btf, TypeId};
use cranelift_module::{DataId, FuncId};

use super::core_patch;
use crate::asm::{CallTarget, Inst, WideImm};
use crate::flatten::{Patch, addend, loading};
use crate::object::{Item, SectionKind};
use crate::symbols::{Data, FunctionKind, Provider};
use crate::{CompiledModule, Extern};

/// The number that libbpf calls in the place of a missing kernel function.
const MISSING_FUNCTION: i32 = 2_002_000_000;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// A type of the kernel or of one of its modules.
pub(super) struct Found<'a> {
    pub(super) types: &'a Btf,
    id: TypeId,
    /// Its place in `fd_array`.
    index: usize,
    fd: i32,
}

impl Found<'_> {
    /// The two-slot load `inst`, of this variable's or function's address.
    fn loaded_by(&self, inst: Inst) -> Patch {
        let btf_id = self.id.get() as i32;
        Patch::Replace(match (inst, self.fd.try_into()) {
            (Inst::LoadImm64 { dst, .. }, Ok(btf_fd)) => Inst::LoadModuleAddress {
                dst,
                btf_id,
                btf_fd,
            },
            _ => loading(inst, WideImm::Variable(btf_id)),
        })
    }
}

/// What a flat image refers to outside itself. Only what the entry point reaches is needed.
#[derive(Clone, Default)]
pub struct Bindings<'a> {
    maps: BTreeMap<String, i32>,
    addresses: BTreeMap<String, u64>,
    kernel: Option<&'a Btf>,
    /// The types of each kernel module, and their descriptor.
    modules: Vec<(&'a Btf, i32)>,
}

impl<'a> Bindings<'a> {
    /// No bindings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the file descriptor of one of [`CompiledModule::maps`], or of a
    /// [jump table](CompiledModule::jump_tables).
    #[must_use]
    pub fn map(mut self, name: &str, fd: i32) -> Self {
        self.maps.insert(name.to_owned(), fd);
        self
    }

    /// Gives the address of a kernel variable that has no type, as `/proc/kallsyms` shows it.
    #[must_use]
    pub fn address(mut self, name: &str, address: u64) -> Self {
        self.addresses.insert(name.to_owned(), address);
        self
    }

    /// Gives the kernel's BTF, for CO-RE, kernel functions and typed kernel variables.
    #[must_use]
    pub fn kernel_types(mut self, kernel: &'a Btf) -> Self {
        self.kernel = Some(kernel);
        self
    }

    /// Adds a kernel module, for what the kernel itself lacks. `types` come from
    /// [`Btf::parse_module`], and `fd` from `BPF_BTF_GET_FD_BY_ID`.
    #[must_use]
    pub fn kernel_module(mut self, types: &'a Btf, fd: i32) -> Self {
        self.modules.push((types, fd));
        self
    }

    /// The kernel's `fd_array`, whose first entry stands for the kernel itself.
    pub(super) fn descriptors(&self) -> Vec<i32> {
        let kernel = self.modules.first().map(|_| 0);
        kernel
            .into_iter()
            .chain(self.modules.iter().map(|it| it.1))
            .collect()
    }

    /// The first of the kernel and its modules in which `find` finds something.
    pub(super) fn search(
        &self,
        find: impl Fn(&Btf) -> Option<TypeId>,
    ) -> Outcome<Option<Found<'a>>> {
        let mut all = [(self.kernel()?, 0)]
            .into_iter()
            .chain(self.modules.iter().copied())
            .enumerate();
        Ok(all.find_map(|(index, (types, fd))| {
            Some(Found {
                types,
                id: find(types)?,
                index,
                fd,
            })
        }))
    }

    /// As in libbpf, modules are asked only about a type whose name the kernel does not have.
    fn types_for(&self, own: &Btf, root: TypeId) -> Outcome<&'a Btf> {
        let root = own.get(root)?;
        let name = root
            .name()
            .rsplit_once("___")
            .map_or(root.name(), |it| it.0);
        let found = self.search(|types| {
            let mut named = types.named(name);
            named
                .find(|(_, ty)| discriminant(*ty) == discriminant(root))
                .map(|(id, _)| id)
        })?;
        found.map_or(self.kernel(), |found| Ok(found.types))
    }

    pub(super) fn patch(&self, module: &CompiledModule, inst: Inst, item: Item) -> Outcome<Patch> {
        let id = match item {
            Item::Import(id) => return self.kernel_function(module, inst, id),
            Item::Data(id) => id,
            Item::Code(_) => return Ok(Patch::Replace(inst)),
        };
        let name = module.symbols.data_name(id);
        let imm = match &module.symbols.data[id] {
            Data::Core { relocation, .. } => {
                let value = relocation.resolve(
                    &module.types,
                    self.types_for(&module.types, relocation.root())?,
                    module.target.endianness(),
                )?;
                return Ok(core_patch::apply(inst, value)?);
            }
            Data::Map(_) => WideImm::MapByFd(self.descriptor(&name)?),
            Data::Variable(variable) if !variable.pointers.is_empty() => {
                return Err("it holds an address, which the kernel cannot relocate".into());
            }
            Data::Variable(_) => self.in_section(module, id, addend(inst))?,
            Data::Extern { source, ty } => match source.provider {
                Provider::Kconfig => self.in_section(module, id, addend(inst))?,
                Provider::Kernel if module.is_untyped(*ty) => match self.addresses.get(&*name) {
                    Some(&address) => WideImm::Value(address),
                    None => missing(*source, "no address was given for it")?,
                },
                Provider::Kernel => match self.search(|types| module.variable_in(types, id))? {
                    Some(variable) => return Ok(variable.loaded_by(inst)),
                    None => missing(*source, "the kernel's BTF has no such variable")?,
                },
                Provider::Linker => missing(*source, "it is defined in another object")?,
            },
        };
        Ok(Patch::Replace(loading(inst, imm)))
    }

    fn kernel(&self) -> Outcome<&'a Btf> {
        Ok(self.kernel.ok_or("the kernel's types were not given")?)
    }

    pub(super) fn descriptor(&self, map: &str) -> Outcome<i32> {
        let fd = self.maps.get(map);
        Ok(*fd.ok_or_else(|| format!("no descriptor was given for the map `{map}`"))?)
    }

    fn in_section(&self, module: &CompiledModule, id: DataId, addend: i64) -> Outcome<WideImm> {
        let layout = &module.layout;
        let (section, offset) = layout.place_of(id).ok_or("it was left out of the object")?;
        let section = &layout.sections[section];
        let map = match section.kind {
            SectionKind::Arena if let Some((arena, _)) = module.symbols.arenas().next() => {
                module.symbols.data_name(arena)
            }
            _ => section.name.as_str().into(),
        };
        Ok(WideImm::MapValueByFd {
            fd: self.descriptor(&map)?,
            offset: addend.saturating_add(offset as i64).try_into()?,
        })
    }

    fn kernel_function(&self, module: &CompiledModule, inst: Inst, id: FuncId) -> Outcome<Patch> {
        let FunctionKind::Extern(source) = module.symbols.functions[id].kind else {
            return Err("a helper has no address".into());
        };
        let absent = |why| -> Outcome<Patch> {
            let null = missing(source, why)?;
            Ok(match inst {
                Inst::Call(_) => Patch::Poison(MISSING_FUNCTION),
                _ => Patch::Replace(loading(inst, null)),
            })
        };
        if source.provider != Provider::Kernel {
            return absent("it is defined in another object");
        }
        let Some(func) = self.search(|types| module.function_in(types, id))? else {
            return absent("the kernel's BTF has no such function");
        };
        let signature = &module.symbols.declarations.get_function_decl(id).signature;
        if func.types.prototype(func.id)?.1.len() != signature.params.len() {
            return absent("the kernel's function takes another number of arguments");
        }
        if source.is_weak && module.is_mistyped(func.types, Item::Import(id)) {
            return absent("the kernel's function has another type");
        }
        Ok(match inst {
            Inst::Call(_) => Patch::Replace(Inst::Call(CallTarget::Kernel {
                btf_id: func.id.get() as i32,
                btf_index: func.index.try_into()?,
            })),
            _ => func.loaded_by(inst),
        })
    }
}

/// The address of an extern that is not there.
fn missing(source: Extern, why: &str) -> Outcome<WideImm> {
    if source.is_weak {
        Ok(WideImm::Value(0))
    } else {
        Err(why.into())
    }
}

impl fmt::Debug for Bindings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Bindings")
            .field("maps", &self.maps)
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}
