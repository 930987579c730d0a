//! Declarations: functions, variables, maps and externs.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::btf::{Btf, Type, TypeId};
use cranelift_bpf::module::FuncOrDataId;
use cranelift_bpf::{
    BpfIsa, BpfModule, DataDescription, DataId, DataKind, Extern, Linkage, Module as _,
};
use llvm_sys::LLVMLinkage::*;
use object::{Object, ObjectSection};

use crate::core_relocation::relocation_of;
use crate::data::Contents;
use crate::function::{library_routine, signature, translate};
use crate::llvm::{Module, Shape, Value};
use crate::source::Sources;

/// The place of the attributes that are neither the result's nor a parameter's.
const WHOLE_FUNCTION: usize = llvm_sys::LLVMAttributeFunctionIndex as usize;

/// A module that is ready to be finished.
pub struct Imported {
    /// The module.
    pub module: BpfModule,
    /// The text of its functions, if that was asked for.
    pub clif: String,
}

/// Translates `ir`. Its types are those in `object`, which llc made from the same IR.
///
/// The root cause of an error is what the importer or the library does not take.
pub fn import(ir: &Module, object: &[u8], isa: BpfIsa, keep_clif: bool) -> Result<Imported> {
    let triple = ir.triple();
    ensure!(
        matches!(triple.split('-').next(), Some("bpf" | "bpfel")),
        "the target `{triple}`"
    );
    ensure!(!ir.has_assembly(), "assembly outside any function");
    let types = match object::File::parse(object)?.section_by_name(".BTF") {
        Some(section) => Btf::parse(section.data()?)?,
        None => Btf::new(),
    };
    let mut importer = Importer {
        ir,
        module: BpfModule::with_types(isa, types),
        symbols: HashMap::new(),
        sources: Sources::default(),
    };

    let functions = ir
        .functions()
        .filter(|function| is_needed(*function) && !function.name().starts_with("llvm."))
        .filter(|function| library_routine(*function).is_none());
    let functions: Vec<_> = functions.collect();
    let globals = ir
        .globals()
        .filter(|global| is_needed(*global) && global.section() != Some("llvm.metadata"));
    let globals: Vec<_> = globals.collect();
    let at = |value: Value| format!("in `{}`", value.name());
    for &function in &functions {
        importer
            .declare_function(function)
            .with_context(|| at(function))?;
    }
    for &global in &globals {
        importer
            .declare_global(global)
            .with_context(|| at(global))?;
    }
    for &global in globals.iter().filter(|global| !global.is_declaration()) {
        importer.define_global(global).with_context(|| at(global))?;
    }

    let mut clif = String::new();
    for &function in functions
        .iter()
        .filter(|function| !function.is_declaration())
    {
        let body = translate(&mut importer, function).with_context(|| at(function))?;
        let FuncOrDataId::Func(id) = importer.symbol(function)? else {
            unreachable!("it was declared as a function");
        };
        if keep_clif {
            clif += &format!("; {} is u0:{}\n{body}\n", function.name(), id.as_u32());
        }
        importer.module.define(id, body)?;
    }
    Ok(Imported {
        module: importer.module,
        clif,
    })
}

fn is_needed(value: Value) -> bool {
    value.is_used() || !value.is_declaration()
}

pub(crate) struct Importer<'m> {
    pub(crate) ir: &'m Module,
    pub(crate) module: BpfModule,
    pub(crate) sources: Sources<'m>,
    symbols: HashMap<Value<'m>, FuncOrDataId>,
}

impl<'m> Importer<'m> {
    pub(crate) fn symbol(&self, global: Value<'m>) -> Result<FuncOrDataId> {
        let id = self.symbols.get(&global).copied();
        id.with_context(|| format!("a use of `{}`", global.name()))
    }

    /// The BTF's declaration of a function or variable.
    fn declaration(&self, global: Value) -> Option<TypeId> {
        let mut named = self.module.types().named(global.name());
        let found = named.find(|(_, ty)| matches!(ty, Type::Func { .. } | Type::Var { .. }));
        found.map(|(id, _)| id)
    }

    fn declare_function(&mut self, function: Value<'m>) -> Result<()> {
        let (name, signature, linkage) = (function.name(), signature(function)?, linkage(function));
        let id = match function.section().filter(|&section| section != ".text") {
            _ if function.is_declaration() => {
                let mut place = extern_place(function);
                if function.return_type().is_bool() {
                    place = place.returning_bool();
                }
                self.module.declare_extern(name, &signature, place)?
            }
            Some(section) if linkage != Linkage::Local => {
                self.module.declare_program(name, section, &signature)?
            }
            _ => self.module.declare_function(name, linkage, &signature)?,
        };
        if function.has_attribute(WHOLE_FUNCTION, "noinline") {
            self.module.set_inline(id, false)?;
        } else if function.linkage() == LLVMExternalLinkage {
            self.module.set_replaceable(id, false)?;
        }
        if let Some(declaration) = self.declaration(function) {
            self.module.set_prototype(id, declaration)?;
        }
        self.symbols.insert(function, FuncOrDataId::Func(id));
        Ok(())
    }

    fn declare_global(&mut self, global: Value<'m>) -> Result<()> {
        let (name, declaration) = (global.name(), self.declaration(global));
        if let Shape::Pointer { address_space: 1.. } = global.ty().shape() {
            bail!("an arena's address space");
        }
        let id = if let Some(relocation) = relocation_of(self.module.types(), global)? {
            self.module.declare_core(None, relocation)?
        } else if global.is_declaration() {
            self.module
                .declare_extern_data(name, declaration, extern_place(global))?
        } else if global.section() == Some("license") {
            return Ok(());
        } else if global.section() == Some(".maps") {
            let declaration = declaration.context("a map without BTF")?;
            self.module
                .declare_map_from_type(name, linkage(global), declaration)?
        } else {
            self.declare_data(global, declaration)?
        };
        self.symbols.insert(global, FuncOrDataId::Data(id));
        Ok(())
    }

    fn declare_data(&mut self, global: Value<'m>, declaration: Option<TypeId>) -> Result<DataId> {
        let (linkage, writable) = (linkage(global), !global.is_read_only());
        let id = match global.linkage() {
            LLVMPrivateLinkage => self.module.declare_anonymous_data(writable, false)?,
            _ => self
                .module
                .declare_data(global.name(), linkage, writable, false)?,
        };
        // This is how C declares a setting that the loader may change.
        if !writable && linkage != Linkage::Local {
            self.module.set_data_kind(id, DataKind::Config)?;
        }
        if let Some(declaration) = declaration {
            self.module.set_data_type(id, declaration)?;
        }
        Ok(id)
    }

    fn define_global(&mut self, global: Value<'m>) -> Result<()> {
        let contents = Contents::of(self.ir, global)?;
        if global.section() == Some("license") {
            self.module
                .set_license(str::from_utf8(&contents.bytes)?.trim_end_matches('\0'));
            return Ok(());
        }
        let FuncOrDataId::Data(id) = self.symbol(global)? else {
            unreachable!("it was declared as data");
        };
        if global.section() == Some(".maps") {
            return self.fill_map(global, id, &contents);
        }

        let mut description = DataDescription::new();
        for pointer in &contents.pointers {
            match self.symbol(pointer.target)? {
                FuncOrDataId::Func(target) => {
                    let target = self.module.declare_func_in_data(target, &mut description);
                    description.write_function_addr(pointer.offset, target);
                }
                FuncOrDataId::Data(target) => {
                    let target = self.module.declare_data_in_data(target, &mut description);
                    description.write_data_addr(pointer.offset, target, pointer.addend);
                }
            }
        }
        if global.initializer().is_zero_or_undefined() {
            description.define_zeroinit(contents.bytes.len());
        } else {
            description.define(contents.bytes.into());
        }
        if let Some(section) = global.section() {
            description.set_custom_section(section);
        }
        description.set_align(global.alignment().into());
        description.set_used(global.linkage() != LLVMPrivateLinkage);
        Ok(self.module.define_data(id, &description)?)
    }

    /// A map's initialiser holds nothing but the first entries of a program array or a map of maps.
    fn fill_map(&mut self, global: Value<'m>, map: DataId, contents: &Contents<'m>) -> Result<()> {
        for pointer in &contents.pointers {
            let types = self.module.types();
            let Some(Ok(&Type::Var { ty, .. })) = self.declaration(global).map(|id| types.get(id))
            else {
                bail!("a map without BTF");
            };
            let first = types.field(ty, "values")?.byte_offset() as u32;
            let index = pointer
                .offset
                .checked_sub(first)
                .context("a pointer in a map's definition")?
                / 8;
            self.module
                .set_map_entry(map, index, self.symbol(pointer.target)?)?;
        }
        Ok(())
    }
}

fn linkage(global: Value) -> Linkage {
    match global.linkage() {
        LLVMInternalLinkage | LLVMPrivateLinkage => Linkage::Local,
        _ if global.is_hidden() => Linkage::Hidden,
        LLVMExternalLinkage => Linkage::Export,
        _ => Linkage::Preemptible,
    }
}

fn extern_place(global: Value) -> Extern {
    let place = match global.section() {
        Some(".ksyms") => Extern::kernel(),
        Some(".kconfig") => Extern::kconfig(),
        _ => Extern::linked(),
    };
    match global.linkage() {
        LLVMExternalWeakLinkage => place.weak(),
        _ => place,
    }
}
