//! Gives each symbol its name and its place in a section.

use cranelift_bpf_btf::{Btf, TypeId, legal_name};
use cranelift_module::{DataId, FuncId, Linkage};
use rustc_hash::{FxHashMap, FxHashSet};

use super::variable_type;
use crate::asm::SLOT_BYTES;
use crate::symbols::{Data, FunctionKind, MapSymbol, Provider, Variable};
use crate::{CompiledModule, DataKind, Error, Extern, Result, limits, map};

/// Something that a relocation can refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Item {
    /// The compiled function at this index.
    Code(usize),
    /// A function outside the module.
    Import(FuncId),
    Data(DataId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SectionKind {
    Code,
    ReadOnly,
    Writable,
    Zeroed,
    Maps,
    /// `.ksyms`, which exists in BTF only.
    Kernel,
    /// `.kconfig`, which exists in BTF only. Its layout is for flat images: a loader makes its own.
    Kconfig,
}

#[derive(Debug)]
pub(crate) struct Section {
    pub name: String,
    pub kind: SectionKind,
    pub size: usize,
    pub alignment: usize,
    /// Indices into the layout's symbols, in order of offset.
    pub symbols: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Symbol {
    /// The name in ELF and in BTF.
    pub name: String,
    pub item: Item,
    /// Never `Import`: an extern is global or weak.
    pub linkage: Linkage,
    pub is_extern: bool,
    /// None for an extern that a linker provides.
    pub section: Option<usize>,
    pub offset: usize,
    pub size: usize,
    /// Its `Func` or `Var`. Void for anonymous data.
    pub ty: TypeId,
}

#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub sections: Vec<Section>,
    /// In order of item.
    pub symbols: Vec<Symbol>,
}

/// What one symbol needs.
struct Request<'a> {
    section: Option<(&'a str, SectionKind)>,
    size: usize,
    alignment: usize,
    linkage: Linkage,
    is_extern: bool,
}

impl SectionKind {
    pub fn is_in_elf(self) -> bool {
        !matches!(self, Self::Kernel | Self::Kconfig)
    }

    /// Loaders go by the name.
    fn of_data_section(name: &str) -> Self {
        let is = |family: &str| {
            (name.strip_prefix(family)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if is(".rodata") {
            Self::ReadOnly
        } else if is(".bss") {
            Self::Zeroed
        } else {
            Self::Writable
        }
    }
}

impl Layout {
    pub fn new(module: &CompiledModule, types: &Btf) -> Result<Self> {
        let mut layout = Self::default();
        let mut sections = FxHashMap::default();
        for item in module.kept_items() {
            let name = module.item_name(item);
            let invalid = |cause| Error::invalid(&name, cause);
            let Some(request) = Request::new(module, types, item).map_err(invalid)? else {
                continue;
            };
            let (section, offset) = match request.section {
                Some((name, kind)) => {
                    let index = *sections.entry(name).or_insert(layout.sections.len());
                    let offset = layout.place(index, name, kind, &request);
                    (Some(index), offset.map_err(invalid)?)
                }
                None => (None, 0),
            };
            layout.symbols.push(Symbol {
                name: legal_name(&name).into_owned(),
                item,
                linkage: request.linkage,
                is_extern: request.is_extern,
                section,
                offset,
                size: request.size,
                ty: TypeId::VOID,
            });
        }
        if module.license.is_some() && sections.contains_key("license") {
            return Err(Error::duplicate("license"));
        }
        layout.make_names_unique()?;
        Ok(layout)
    }

    /// The index of the item's symbol. Only CO-RE values and what was left out have none.
    pub fn find(&self, item: Item) -> Option<usize> {
        self.symbols.binary_search_by_key(&item, |s| s.item).ok()
    }

    pub fn symbols_in<'a>(&'a self, section: &'a Section) -> impl Iterator<Item = &'a Symbol> {
        section.symbols.iter().map(|&index| &self.symbols[index])
    }

    /// Adds the next symbol to a section, and gives its offset.
    fn place(
        &mut self,
        index: usize,
        name: &str,
        kind: SectionKind,
        request: &Request,
    ) -> Result<usize, String> {
        if index == limits::SECTIONS {
            return Err(format!("a module may have at most {index} sections"));
        }
        if index == self.sections.len() {
            self.sections.push(Section {
                name: name.to_owned(),
                kind,
                size: 0,
                alignment: 1,
                symbols: Vec::new(),
            });
        }
        let section = &mut self.sections[index];
        if section.kind != kind {
            return Err(format!(
                "the section `{name}` would hold both code and data"
            ));
        }
        let offset = section.size.next_multiple_of(request.alignment);
        // Even empty data needs an address inside its section.
        section.size = offset.saturating_add(request.size.max(1));
        if section.size > limits::SECTION_BYTES {
            let most = limits::SECTION_BYTES;
            return Err(format!("the section `{name}` would exceed {most} bytes"));
        }
        section.alignment = section.alignment.max(request.alignment);
        section.symbols.push(self.symbols.len());
        Ok(offset)
    }

    /// Making names legal can make them equal, and a routine may be named like a user's function.
    fn make_names_unique(&mut self) -> Result<()> {
        let mut taken = FxHashSet::default();
        let is_local = |symbol: &Symbol| symbol.linkage == Linkage::Local;
        for symbol in self.symbols.iter().filter(|symbol| !is_local(symbol)) {
            if !taken.insert(symbol.name.as_str()) {
                let cause = "two names become this one when they are made legal for BTF";
                return Err(Error::invalid(&symbol.name, cause));
            }
        }
        let clashes: Vec<usize> = (0..self.symbols.len())
            .filter(|&i| is_local(&self.symbols[i]) && !taken.insert(&self.symbols[i].name))
            .collect();
        let renamed: Vec<String> = (clashes.iter())
            .map(|&index| {
                let name = &self.symbols[index].name;
                let mut name = format!("{}_{index}", &name[..name.floor_char_boundary(100)]);
                while taken.contains(name.as_str()) {
                    name.push('_');
                }
                name
            })
            .collect();
        for (index, name) in clashes.into_iter().zip(renamed) {
            self.symbols[index].name = name;
        }
        Ok(())
    }
}

impl<'a> Request<'a> {
    fn new(module: &'a CompiledModule, types: &Btf, item: Item) -> Result<Option<Self>, String> {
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
            Some(ty) => (measure(types, ty).map_or(0, |(size, _)| size), 1),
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
            is_extern: true,
        })
    }

    fn for_variable(variable: &'a Variable, linkage: Linkage, types: &Btf) -> Result<Self, String> {
        let (name, size) = (variable.section(), variable.bytes.len());
        let kind = SectionKind::of_data_section(name);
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
            is_extern: false,
        })
    }

    fn for_map(map: &MapSymbol, linkage: Linkage, types: &Btf) -> Result<Self, String> {
        let (size, _) = measure(types, map.ty)?;
        let end_of_entries = (map.entries.last_key_value()).and_then(|(&last, _)| {
            Some(map::entries_offset(types, map.ty)? + 8 * (last as usize + 1))
        });
        Ok(Self {
            section: Some((".maps", SectionKind::Maps)),
            size: size.max(end_of_entries.unwrap_or(0)),
            alignment: 8,
            linkage,
            is_extern: false,
        })
    }
}

/// The size and alignment of a type, or of a `Var`'s type.
fn measure(types: &Btf, ty: TypeId) -> Result<(usize, usize), String> {
    variable_type(types, ty)
        .and_then(|ty| {
            Ok((
                types.size_of(ty)? as usize,
                types.align_of(ty)?.max(1) as usize,
            ))
        })
        .map_err(|error| error.to_string())
}
