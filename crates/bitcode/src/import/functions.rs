//! Programs, subprograms and the functions of the kernel.

use cranelift_bpf::codegen::ir::SourceLoc;
use cranelift_bpf::{BpfModule, FuncId, Linkage, Module as _};

use super::Importer;
use crate::error::{Error, Outcome, Result, unsupported};
use crate::ir::{Attribute, AttributeList, Body, GlobalId, GlobalKind, Location, Type};
use crate::link::Item;
use crate::translate::{Environment, Symbol, signature, translate};

impl<'r> Importer<'r, '_> {
    pub(super) fn declare_function(
        &mut self,
        item: Item<'r>,
        attributes: &AttributeList,
    ) -> Outcome<FuncId> {
        let (global, types) = (item.global(), &item.module.types);
        let signature = signature(types, global.ty, attributes)?;
        if !global.is_defined() {
            let mut provider = self.provider(item)?;
            if matches!(types[global.ty], Type::Function { result, .. } if types[result] == Type::Int(1))
            {
                provider = provider.returning_bool();
            }
            let id = self
                .module
                .declare_extern(&global.name, &signature, provider)?;
            if let Some(ty) = self.debug.declaration(item, self.module.types_mut())? {
                self.module.set_prototype(id, ty)?;
            }
            return Ok(id);
        }

        let has = |attribute| attributes.function().has(attribute);
        if has(Attribute::Naked) {
            return Err(unsupported("a naked function"));
        }
        let (name, linkage) = self.name_and_linkage(item);
        let id = match global.section.as_deref() {
            Some(section) if linkage != Linkage::Local && !is_text(section) => {
                self.module.declare_program(&name, section, &signature)?
            }
            _ => self.module.declare_function(&name, linkage, &signature)?,
        };
        if linkage == Linkage::Hidden && global.linkage == crate::ir::Linkage::Weak {
            self.module.set_weak(id)?;
        }
        // At -O0 clang forbids the inlining of every function, which is not the author's wish.
        if has(Attribute::NoInline) && !has(Attribute::OptimiseNone) {
            self.module.set_inline(id, false)?;
        } else if has(Attribute::AlwaysInline) && linkage == Linkage::Local {
            self.module.set_inline(id, true)?;
        } else if matches!(linkage, Linkage::Export | Linkage::Hidden) && !has(Attribute::NoInline)
        {
            self.module.set_replaceable(id, false)?;
        }
        Ok(id)
    }

    pub(super) fn define_function(&mut self, item: Item<'r>, id: FuncId) -> Result<()> {
        let here = |cause| item.error(cause);
        let body = Body::read(item.module, item.id).map_err(here)?;
        let linkage = self.module.declarations().get_function_decl(id).linkage;
        let prototype = self
            .debug
            .enter_function(item, &body, linkage, self.module.types_mut());
        if let Some(ty) = prototype.map_err(here)? {
            self.module
                .set_prototype(id, ty)
                .map_err(|error| here(error.into()))?;
        }
        let function = translate(
            &body,
            &mut Surroundings {
                importer: self,
                item,
            },
        );
        let function = function.map_err(|(cause, location)| Error {
            source: location.and_then(|location| self.debug.describe(location)),
            ..here(cause)
        })?;
        if let GlobalKind::Function { attributes, .. } = item.global().kind
            && !(item.module.attributes(attributes).function()).has(Attribute::NoInline)
            && linkage == Linkage::Local
            && self.exports.is_some()
        {
            self.inlining.add(id, &body, &function);
        }
        if let Some(listing) = &mut self.listing {
            *listing += &format!(
                "; {} is u0:{}\n{function}\n",
                item.readable_name(),
                id.as_u32()
            );
        }
        self.module
            .define(id, function)
            .map_err(|error| here(error.into()))
    }
}

fn is_text(section: &str) -> bool {
    section == ".text" || section.starts_with(".text.")
}

/// The importer, as one function sees it.
struct Surroundings<'i, 'r, 'a> {
    importer: &'i mut Importer<'r, 'a>,
    item: Item<'r>,
}

impl Environment for Surroundings<'_, '_, '_> {
    fn module(&mut self) -> &mut BpfModule {
        &mut self.importer.module
    }

    fn symbol(&mut self, global: GlobalId) -> Outcome<Symbol> {
        self.importer.needed(self.item.sibling(global))
    }

    fn source_location(&mut self, location: Location) -> SourceLoc {
        self.importer
            .debug
            .source_location(location, &mut self.importer.module)
    }
}
