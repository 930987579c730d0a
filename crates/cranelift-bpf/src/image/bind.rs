//! Completes an image's references to maps, data and the kernel.

use std::collections::BTreeMap;
use std::fmt;

use cranelift_bpf_btf::{Btf, TypeId};
use cranelift_module::{DataId, FuncId};

use super::core_patch;
use crate::asm::{CallTarget, Inst, WideImm};
use crate::flatten::{Patch, addend, loading};
use crate::object::Item;
use crate::symbols::{Data, FunctionKind, Provider};
use crate::{CompiledModule, Extern};

/// The number that libbpf calls in the place of a missing kernel function.
const MISSING_FUNCTION: i32 = 2_002_000_000;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// What a flat image refers to outside itself. Only what the entry point reaches is needed.
#[derive(Clone, Default)]
pub struct Bindings<'a> {
    maps: BTreeMap<String, i32>,
    addresses: BTreeMap<String, u64>,
    pub(super) kernel: Option<&'a Btf>,
}

impl<'a> Bindings<'a> {
    /// No bindings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the file descriptor of one of [`CompiledModule::maps`].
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

    /// Gives the kernel's BTF, for CO-RE, kernel functions and typed kernel variables. Those of
    /// kernel modules are not found.
    #[must_use]
    pub fn kernel_types(mut self, kernel: &'a Btf) -> Self {
        self.kernel = Some(kernel);
        self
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
                    self.kernel()?,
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
                Provider::Kernel => self.kernel_variable(module, id, *source, *ty)?,
                Provider::Linker => missing(*source, "it is defined in another object")?,
            },
        };
        Ok(Patch::Replace(loading(inst, imm)))
    }

    fn kernel(&self) -> Outcome<&'a Btf> {
        Ok(self.kernel.ok_or("the kernel's types were not given")?)
    }

    fn descriptor(&self, map: &str) -> Outcome<i32> {
        let fd = self.maps.get(map);
        Ok(*fd.ok_or_else(|| format!("no descriptor was given for the map `{map}`"))?)
    }

    fn in_section(&self, module: &CompiledModule, id: DataId, addend: i64) -> Outcome<WideImm> {
        let layout = &module.layout;
        let (section, offset) = layout.place_of(id).ok_or("it was left out of the object")?;
        Ok(WideImm::MapValueByFd {
            fd: self.descriptor(&layout.sections[section].name)?,
            offset: addend.saturating_add(offset as i64).try_into()?,
        })
    }

    fn kernel_variable(
        &self,
        module: &CompiledModule,
        id: DataId,
        source: Extern,
        ty: Option<TypeId>,
    ) -> Outcome<WideImm> {
        if module.is_untyped(ty) {
            return match self.addresses.get(&*module.symbols.data_name(id)) {
                Some(&address) => Ok(WideImm::Value(address)),
                None => missing(source, "no address was given for it"),
            };
        }
        match module.variable_in(self.kernel()?, id) {
            Some(variable) => Ok(WideImm::Variable(variable.get() as i32)),
            None => missing(source, "the kernel's BTF has no such variable"),
        }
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
        let kernel = self.kernel()?;
        let Some(func) = module.function_in(kernel, id) else {
            return absent("the kernel's BTF has no such function");
        };
        let signature = &module.symbols.declarations.get_function_decl(id).signature;
        if kernel.prototype(func)?.1.len() != signature.params.len() {
            return absent("the kernel's function takes another number of arguments");
        }
        if source.is_weak && module.is_mistyped(kernel, Item::Import(id)) {
            return absent("the kernel's function has another type");
        }
        let btf_id = func.get() as i32;
        Ok(Patch::Replace(match inst {
            Inst::Call(_) => Inst::Call(CallTarget::Kernel {
                btf_id,
                btf_index: 0,
            }),
            _ => loading(inst, WideImm::Variable(btf_id)),
        }))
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
