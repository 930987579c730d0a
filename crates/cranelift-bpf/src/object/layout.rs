//! Gives each symbol its name and its place in a section.

use cranelift_bpf_btf::{Btf, TypeId, legal_name};
use cranelift_module::{DataId, FuncId, Linkage};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::request::Request;
use crate::symbols::{Data, Symbols};
use crate::{CompiledModule, Error, Result, limits};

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
    /// Its bytes go into the arena's map.
    Arena,
    PerCpu,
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
    /// It is weak even if it is `Hidden`.
    pub is_weak: bool,
    pub is_extern: bool,
    /// None for an extern that a linker provides.
    pub section: Option<usize>,
    pub offset: usize,
    pub size: usize,
    pub alignment: usize,
    /// Its `Func` or `Var`. Void for anonymous data.
    pub ty: TypeId,
    /// If not, it is there only for a flat image or a run that starts at a static function.
    pub is_in_object: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    section_by_name: FxHashMap<String, usize>,
    symbol_by_item: FxHashMap<Item, usize>,
}

impl SectionKind {
    pub fn is_in_elf(self) -> bool {
        !matches!(self, Self::Kernel | Self::Kconfig)
    }

    /// Loaders go by the name.
    pub(super) fn of_data_section(name: &str) -> Self {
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
    fn with_capacity(symbols: usize) -> Self {
        const USUAL_SECTIONS: usize = 7;
        Self {
            sections: Vec::with_capacity(USUAL_SECTIONS),
            symbols: Vec::with_capacity(symbols),
            section_by_name: FxHashMap::with_capacity_and_hasher(USUAL_SECTIONS, FxBuildHasher),
            symbol_by_item: FxHashMap::with_capacity_and_hasher(symbols, FxBuildHasher),
        }
    }

    /// Places the data that is kept whatever the code becomes, so that code may rely on its offsets.
    pub fn before_compiling(symbols: &Symbols, types: &Btf) -> Result<Self> {
        let mut layout = Self::with_capacity(symbols.count());
        for (id, data) in &symbols.data {
            if let Data::Variable(variable) = data
                && symbols.is_always_kept(id)
            {
                let name = symbols.data_name(id);
                Request::for_variable(variable, symbols.data_linkage(id), types)
                    .and_then(|request| layout.add(Item::Data(id), &name, &request).map(drop))
                    .map_err(|cause| Error::invalid(&name, cause))?;
            }
        }
        Ok(layout)
    }

    /// Places all else that the compiled module keeps.
    pub fn complete(&mut self, module: &CompiledModule, types: &Btf) -> Result<()> {
        for (item, is_in_object) in module.kept_items() {
            if self.find(item).is_none() {
                let name = module.item_name(item);
                let invalid = |cause| Error::invalid(&name, cause);
                if let Some(request) = Request::new(module, types, item).map_err(invalid)? {
                    let symbol = self.add(item, &name, &request).map_err(invalid)?;
                    symbol.is_in_object = is_in_object;
                }
            }
        }
        if module.license.is_some() && self.section_by_name.contains_key("license") {
            return Err(Error::duplicate("license"));
        }
        self.make_names_unique()
    }

    /// The symbols that are in the object, closed up. Data that is always kept came first, and so
    /// stays where it was.
    pub(super) fn of_object(&self) -> Result<Self> {
        let mut layout = Self::with_capacity(self.symbols.len());
        for symbol in self.symbols.iter().filter(|symbol| symbol.is_in_object) {
            let section = symbol.section.map(|index| &self.sections[index]);
            let request = Request {
                section: section.map(|section| (&*section.name, section.kind)),
                size: symbol.size,
                alignment: symbol.alignment,
                linkage: symbol.linkage,
                is_weak: symbol.is_weak,
                is_extern: symbol.is_extern,
            };
            let added = (layout.add(symbol.item, &symbol.name, &request))
                .map_err(|cause| Error::invalid(&symbol.name, cause))?;
            added.ty = symbol.ty;
        }
        Ok(layout)
    }

    pub fn is_in_object(&self, item: Item) -> bool {
        self.symbol(item).is_some_and(|symbol| symbol.is_in_object)
    }

    pub fn symbol(&self, item: Item) -> Option<&Symbol> {
        Some(&self.symbols[self.find(item)?])
    }

    /// The index of the item's symbol. Only CO-RE values and what was left out have none.
    pub fn find(&self, item: Item) -> Option<usize> {
        self.symbol_by_item.get(&item).copied()
    }

    /// The section and the offset of data.
    pub fn place_of(&self, id: DataId) -> Option<(usize, usize)> {
        let symbol = self.symbol(Item::Data(id))?;
        Some((symbol.section?, symbol.offset))
    }

    pub fn symbols_in<'a>(&'a self, section: &'a Section) -> impl Iterator<Item = &'a Symbol> {
        section.symbols.iter().map(|&index| &self.symbols[index])
    }

    fn add(&mut self, item: Item, name: &str, request: &Request) -> Result<&mut Symbol, String> {
        let name = match (item, request.linkage) {
            // Old kernels refuse a dot in a function's name, and nobody looks this one up.
            (Item::Code(_), Linkage::Local) => &name.replace('.', "_2E_"),
            _ => name,
        };
        let place = (request.section)
            .map(|(section, kind)| self.place(section, kind, request))
            .transpose()?;
        let index = self.symbols.len();
        self.symbol_by_item.insert(item, index);
        self.symbols.push(Symbol {
            name: legal_name(name).into_owned(),
            item,
            linkage: request.linkage,
            is_weak: request.is_weak,
            is_extern: request.is_extern,
            section: place.map(|(section, _)| section),
            offset: place.map_or(0, |(_, offset)| offset),
            size: request.size,
            alignment: request.alignment,
            ty: TypeId::VOID,
            is_in_object: true,
        });
        Ok(&mut self.symbols[index])
    }

    /// Adds the next symbol to a section, and gives the section's index and the offset.
    fn place(
        &mut self,
        name: &str,
        kind: SectionKind,
        request: &Request,
    ) -> Result<(usize, usize), String> {
        let known = self.section_by_name.get(name).copied();
        let index = known.unwrap_or(self.sections.len());
        if index == limits::SECTIONS {
            return Err(format!("a module may have at most {index} sections"));
        }
        if known.is_none() {
            self.section_by_name.insert(name.to_owned(), index);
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
            let both = match [section.kind, kind].contains(&SectionKind::Code) {
                true => "code and data",
                false => "this and another kind of data",
            };
            return Err(format!("the section `{name}` would hold both {both}"));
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
        Ok((index, offset))
    }

    /// Making names legal can make them equal, and a routine may be named like a user's function.
    fn make_names_unique(&mut self) -> Result<()> {
        let mut taken = FxHashSet::with_capacity_and_hasher(self.symbols.len(), FxBuildHasher);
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
