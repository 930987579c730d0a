//! Global variables, externs and the licence.

use cranelift_bpf::{DataDescription, DataId, DataKind, Linkage, Module as _};

use super::Importer;
use super::contents::Contents;
use super::maps::Style;
use crate::error::{Outcome, unsupported};
use crate::ir::{self, GlobalKind, ValueKind};
use crate::link::Item;
use crate::translate::{ARENA, Symbol};

const ARENA_SECTION: &str = ".addr_space.1";

/// A few bytes of bitcode can ask for any number of zeros.
const MOST_DATA_BYTES: u64 = 1 << 29;

impl<'r> Importer<'r, '_> {
    pub(super) fn declare_variable(&mut self, item: Item<'r>) -> Outcome<Symbol> {
        let global = item.global();
        if let GlobalKind::Variable {
            is_thread_local: true,
            ..
        } = global.kind
        {
            return Err(unsupported("a thread-local variable"));
        }
        if let Some(relocation) = self.debug.core_relocation(item, self.module.types_mut())? {
            return Ok(Symbol::CoreValue(
                self.module.declare_core(None, relocation)?,
            ));
        }
        Ok(Symbol::Data(match Style::of(global) {
            _ if !global.is_defined() => {
                let provider = self.provider(item)?;
                let ty = self.debug.declaration(item, self.module.types_mut())?;
                self.module
                    .declare_extern_data(&global.name, ty, provider)?
            }
            Some(style) => self.declare_map(item, style)?,
            None => self.declare_data(item)?,
        }))
    }

    fn declare_data(&mut self, item: Item<'r>) -> Outcome<DataId> {
        let global = item.global();
        let is_writable = !self.is_constant(item)?;
        if global.linkage == ir::Linkage::Private {
            return Ok(self.module.declare_anonymous_data(is_writable, false)?);
        }
        let (name, linkage) = self.name_and_linkage(item);
        let id = self
            .module
            .declare_data(&name, linkage, is_writable, false)?;
        // This is how C and Rust declare a setting that the loader may change.
        if !is_writable && linkage != Linkage::Local {
            self.module.set_data_kind(id, DataKind::Config)?;
        }
        if let Some(ty) = self.debug.declaration(item, self.module.types_mut())? {
            self.module.set_data_type(id, ty)?;
        }
        Ok(id)
    }

    /// No loader relocates an address in data, so a table of them is of use only as a constant.
    fn is_constant(&mut self, item: Item<'r>) -> Outcome<bool> {
        Ok(match item.global().kind {
            GlobalKind::Variable {
                is_constant: true, ..
            } => true,
            GlobalKind::Variable {
                value: Some(value), ..
            } => {
                use ValueKind::{Aggregate, Expression, Global};
                matches!(
                    item.module.value(value).kind,
                    Aggregate(_) | Expression(_) | Global(_)
                ) && item.module.is_never_written(item.id)
                    && !self.contents(item)?.pointers.is_empty()
            }
            _ => false,
        })
    }

    pub(super) fn define_variable(&mut self, item: Item<'r>, id: DataId) -> Outcome<()> {
        let global = item.global();
        let GlobalKind::Variable {
            value: Some(value),
            alignment,
            ..
        } = global.kind
        else {
            return Ok(());
        };
        let contents = self.contents(item)?;
        if Style::of(global).is_some() {
            return self.fill_map(item, id, &contents);
        }
        let mut description = DataDescription::new();
        for pointer in &contents.pointers {
            match self.needed(item.sibling(pointer.target))? {
                Symbol::Function(target) if pointer.addend == 0 => {
                    let target = self.module.declare_func_in_data(target, &mut description);
                    description.write_function_addr(pointer.offset, target);
                }
                Symbol::Data(target) => {
                    let target = self.module.declare_data_in_data(target, &mut description);
                    description.write_data_addr(pointer.offset, target, pointer.addend);
                }
                _ => {
                    return Err(unsupported(
                        "an address that is not of data or of a function's start",
                    ));
                }
            }
        }
        match item.module.value(value).kind {
            ValueKind::Zero | ValueKind::Undefined => {
                description.define_zeroinit(contents.bytes.len())
            }
            _ => description.define(contents.bytes.into()),
        }
        let section = global.section.as_deref();
        let is_per_cpu = section.is_some_and(|it| it == ".percpu" || it.starts_with(".percpu."));
        if global.address_space == ARENA || section == Some(ARENA_SECTION) {
            self.module.set_data_kind(id, DataKind::Arena)?;
        } else if let Some(section) = section {
            description.set_custom_section(section);
            if is_per_cpu {
                self.module.set_data_kind(id, DataKind::PerCpu)?;
            }
        }
        description.set_align(alignment);
        // A skeleton shows static variables too.
        description.set_used(global.linkage != ir::Linkage::Private && self.exports.is_none());
        Ok(self.module.define_data(id, &description)?)
    }

    pub(super) fn set_license(&mut self, item: Item<'r>) -> Outcome<()> {
        let bytes = self.contents(item)?.bytes;
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        self.module.set_license(&String::from_utf8_lossy(text));
        Ok(())
    }

    pub(super) fn contents(&mut self, item: Item<'r>) -> Outcome<Contents> {
        let global = item.global();
        self.data_bytes += item.module.types.size(global.ty);
        match global.kind {
            _ if self.data_bytes > MOST_DATA_BYTES => Err(unsupported("more than 512 MiB of data")),
            GlobalKind::Variable {
                value: Some(value), ..
            } => Contents::of(item.module, global.ty, value),
            _ => Err(unsupported("a function in a section for data")),
        }
    }
}
