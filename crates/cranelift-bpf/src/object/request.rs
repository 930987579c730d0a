//! The section, size and alignment that each kind of symbol asks for.

use cranelift_bpf_btf::{Btf, TypeId};
use cranelift_module::Linkage;

use super::{Item, SectionKind, variable_type};
use crate::asm::SLOT_BYTES;
use crate::symbols::{
    ARENA_SECTION, Data, FunctionKind, MapSymbol, PER_CPU_SECTION, Provider, Variable,
};
use crate::{CompiledModule, DataKind, Extern, map};

/// What one symbol needs.
pub(super) struct Request<'a> {
    pub section: Option<(&'a str, SectionKind)>,
    pub size: usize,
    pub alignment: usize,
    pub linkage: Linkage,
    pub is_weak: bool,
    pub is_extern: bool,
}

impl<'a> Request<'a> {
    pub fn new(
        module: &'a CompiledModule,
        types: &Btf,
        item: Item,
    ) -> Result<Option<Self>, String> {
        let symbols = &module.symbols;
        Ok(Some(match item {
            Item::Code(index) => {
                let id = module.ids.get(index);
                let section = module.section_of(index).unwrap_or(".text");
                Self {
                    section: Some((section, SectionKind::Code)),
                    size: module.functions[index].slots() * SLOT_BYTES,
                    alignment: SLOT_BYTES,
                    linkage: id.map_or(Linkage::Local, |&id| symbols.function_linkage(id)),
                    is_weak: id.is_some_and(|&id| symbols.functions[id].is_weak),
                    is_extern: false,
                }
            }
            Item::Import(id) => match symbols.functions[id].kind {
                FunctionKind::Extern(source) => Self::for_extern(source, types, None)?,
                _ => return Err("a helper has no address".into()),
            },
            Item::Data(id) => match &symbols.data[id] {
                Data::Variable(variable) => {
                    Self::for_variable(variable, symbols.data_linkage(id), types)?
                }
                Data::Map(map) => Self::for_map(map, symbols.data_linkage(id), types)?,
                Data::Extern { source, ty } => Self::for_extern(*source, types, *ty)?,
                Data::Core { .. } => return Ok(None),
            },
        }))
    }

    fn for_extern(source: Extern, types: &Btf, ty: Option<TypeId>) -> Result<Self, String> {
        let (size, alignment) = match ty {
            Some(ty) if source.provider == Provider::Kconfig => measure(types, ty)?,
            // It may be void.
            Some(ty) => (size_of(types, ty).unwrap_or(0), 1),
            None => (0, 1),
        };
        Ok(Self {
            section: match source.provider {
                Provider::Linker => None,
                Provider::Kernel => Some((".ksyms", SectionKind::Kernel)),
                Provider::Kconfig => Some((".kconfig", SectionKind::Kconfig)),
            },
            size,
            alignment,
            linkage: source.linkage(),
            is_weak: false,
            is_extern: true,
        })
    }

    pub fn for_variable(
        variable: &'a Variable,
        linkage: Linkage,
        types: &Btf,
    ) -> Result<Self, String> {
        let (name, size) = (variable.section(), variable.bytes.len());
        let is_per_cpu = (name.strip_prefix(PER_CPU_SECTION))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let kind = match variable.kind {
            DataKind::Arena if name == ARENA_SECTION => SectionKind::Arena,
            DataKind::PerCpu if is_per_cpu => SectionKind::PerCpu,
            DataKind::Arena | DataKind::PerCpu => {
                return Err(format!("no loader looks for its kind of data in `{name}`"));
            }
            _ => SectionKind::of_data_section(name),
        };
        if kind == SectionKind::ReadOnly && variable.kind == DataKind::Mutable {
            return Err(format!("it is mutable, and `{name}` is read-only"));
        }
        if kind == SectionKind::Zeroed && !variable.is_zeroed {
            return Err(format!("it is not all zeros, as data in `{name}` must be"));
        }
        let natural = match variable.ty.map(|ty| measure(types, ty)).transpose()? {
            Some((needed, _)) if needed > size => {
                return Err(format!("it has {size} bytes, and its type has {needed}"));
            }
            Some((_, alignment)) => alignment,
            None => size.next_power_of_two().min(8),
        };
        Ok(Self {
            section: Some((name, kind)),
            size,
            alignment: variable.alignment.map_or(natural, |align| align as usize),
            linkage,
            is_weak: false,
            is_extern: false,
        })
    }

    fn for_map(map: &MapSymbol, linkage: Linkage, types: &Btf) -> Result<Self, String> {
        let size = size_of(types, map.ty)?;
        let end_of_entries = (map.entries.last_key_value()).and_then(|(&last, _)| {
            Some(map::entries_offset(types, map.ty)? + 8 * (last as usize + 1))
        });
        Ok(Self {
            section: Some((".maps", SectionKind::Maps)),
            size: size.max(end_of_entries.unwrap_or(0)),
            alignment: 8,
            linkage,
            is_weak: false,
            is_extern: false,
        })
    }
}

/// The size of a type, or of a `Var`'s type.
fn size_of(types: &Btf, ty: TypeId) -> Result<usize, String> {
    let size = variable_type(types, ty).and_then(|ty| types.size_of(ty));
    Ok(size.map_err(|error| error.to_string())? as usize)
}

/// The size and the alignment.
fn measure(types: &Btf, ty: TypeId) -> Result<(usize, usize), String> {
    let size = size_of(types, ty)?;
    let alignment = variable_type(types, ty).and_then(|ty| types.align_of(ty));
    Ok((
        size,
        alignment.map_err(|error| error.to_string())?.max(1) as usize,
    ))
}
