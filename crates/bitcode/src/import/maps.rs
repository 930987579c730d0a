//! Maps, in both of the styles in which programs declare them.

use cranelift_bpf::btf::{Type, TypeId};
use cranelift_bpf::{DataId, Endianness, FuncOrDataId};

use super::Importer;
use super::contents::Contents;
use crate::error::{Outcome, unsupported};
use crate::ir::Global;
use crate::link::Item;
use crate::translate::Symbol;

/// The words of `struct bpf_map_def`, as aya and iproute2 have it. libbpf's had only the first five.
const WORDS: [Option<&str>; 7] = [
    Some("type"),
    Some("key_size"),
    Some("value_size"),
    Some("max_entries"),
    Some("map_flags"),
    None,
    Some("pinning"),
];

#[derive(Clone, Copy)]
pub(super) enum Style {
    /// In `.maps`, where the variable's type describes the map.
    Typed,
    /// In `maps`, where its value does. It becomes typed, since libbpf takes no other kind.
    Legacy,
}

impl Style {
    pub(super) fn of(global: &Global) -> Option<Self> {
        match global.section.as_deref()? {
            ".maps" => Some(Self::Typed),
            section if section.split('/').next() == Some("maps") => Some(Self::Legacy),
            _ => None,
        }
    }
}

impl<'r> Importer<'r, '_> {
    pub(super) fn declare_map(&mut self, item: Item<'r>, style: Style) -> Outcome<DataId> {
        let ty = match style {
            Style::Typed => self.map_type(item)?,
            Style::Legacy => self.describe_legacy_map(item)?,
        };
        let (name, linkage) = self.name_and_linkage(item);
        Ok(self.module.declare_map_from_type(&name, linkage, ty)?)
    }

    fn map_type(&mut self, item: Item<'r>) -> Outcome<TypeId> {
        let ty = self.debug.declaration(item, self.module.types_mut())?;
        ty.ok_or_else(|| unsupported("a map in `.maps` with no debug information, from clang's `-g` or rustc's `-Cdebuginfo=2`,"))
    }

    fn describe_legacy_map(&mut self, item: Item<'r>) -> Outcome<TypeId> {
        let bytes = self.contents(item)?.bytes;
        let words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| match item.module.endianness {
                Endianness::Little => u32::from_le_bytes(word),
                Endianness::Big => u32::from_be_bytes(word),
            });
        let types = self.module.types_mut();
        let mut members = Vec::new();
        for (index, word) in words.enumerate().filter(|&(_, word)| word != 0) {
            let name = WORDS.get(index).copied().flatten();
            // iproute2 has a 2 for the maps that it shares by name between objects.
            let word = if name == Some("pinning") && word == 2 {
                1
            } else {
                word
            };
            let name = name.filter(|&name| name != "pinning" || word == 1);
            let name = name.ok_or_else(|| {
                unsupported(format_args!("{word} as word {index} of a map's definition"))
            })?;
            let int = types.signed(4);
            let array = types.array(int, word);
            members.push((name, types.pointer(array)));
        }
        types.structure("", &members).map_err(unsupported)
    }

    /// A typed map's value holds nothing but the first entries of a program array or a map of maps.
    pub(super) fn fill_map(
        &mut self,
        item: Item<'r>,
        map: DataId,
        contents: &Contents,
    ) -> Outcome<()> {
        if contents.pointers.is_empty() {
            return Ok(());
        }
        let stray = || unsupported("an address in a map's definition, outside its `values`,");
        let (declaration, types) = (self.map_type(item)?, self.module.types());
        let Ok(&Type::Var { ty, .. }) = types.get(declaration) else {
            return Err(stray());
        };
        let first = types
            .field(ty, "values")
            .map_err(|_| stray())?
            .byte_offset();
        for pointer in &contents.pointers {
            let offset = u64::from(pointer.offset)
                .checked_sub(first)
                .ok_or_else(stray)?;
            let entry = match self.needed(item.sibling(pointer.target))? {
                Symbol::Function(id) => FuncOrDataId::Func(id),
                Symbol::Data(id) | Symbol::CoreValue(id) => FuncOrDataId::Data(id),
            };
            self.module.set_map_entry(map, (offset / 8) as u32, entry)?;
        }
        Ok(())
    }
}
