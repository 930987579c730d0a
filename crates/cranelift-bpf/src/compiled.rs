//! A finished module.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::OnceLock;

use cranelift_bpf_btf::{Btf, Type, TypeId};
use cranelift_bpf_codegen::Postponed;
use cranelift_codegen::ir::SourceLoc;
use cranelift_module::{FuncId, FuncOrDataId};

use crate::object::{Item, Layout, Section, SectionKind};
use crate::postponed::Whole;
use crate::source::SourceLines;
use crate::symbols::{Data, FunctionKind, Symbols};
use crate::{
    CompiledFunction, DataKind, Error, Guard, Map, MapDefinition, MapType, Relocation,
    RelocationTarget, Result, SourceLine, Target, Warning,
};

type LineRuns = Vec<(u32, SourceLoc)>;

/// What [`BpfModule::finish`](crate::BpfModule::finish) gives.
///
/// [`emit`](Self::emit) makes an ELF object of it, [`link`](Self::link) a flat image for `bpf(2)`,
/// and [`interpreter`](Self::interpreter) runs it with no kernel.
#[derive(Debug)]
pub struct CompiledModule {
    pub(crate) target: Target,
    pub(crate) symbols: Symbols,
    /// Those that are postponed have no code here.
    pub(crate) functions: Vec<CompiledFunction>,
    pub(crate) postponed: Option<Postponed>,
    pub(crate) whole: OnceLock<Whole>,
    /// The id of each function before the backend's routines.
    pub(crate) ids: Vec<FuncId>,
    pub(crate) layout: Layout,
    pub(crate) types: Btf,
    pub(crate) lines: SourceLines,
    /// For each function, where its lines change. Made for the first warning or fault.
    pub(crate) line_runs: OnceLock<Vec<OnceLock<LineRuns>>>,
    pub(crate) license: Option<String>,
    pub(crate) warnings: Vec<Warning>,
}

/// The types of a map or a variable, as [`CompiledModule::declaration`] gives them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Declaration<'a> {
    /// What the ids refer to.
    pub types: &'a Btf,
    /// The type of a map's keys.
    pub key: Option<TypeId>,
    /// The type of a map's values, or of a variable.
    pub value: Option<TypeId>,
    /// The kind of a variable that the module defines.
    pub kind: Option<DataKind>,
}

impl CompiledModule {
    /// The module's functions in order of declaration, and then those that the backend added.
    ///
    /// A function whose every call was inlined is compiled when it is first asked for. It has no
    /// instructions if it does not compile on its own, and an attempt to run it gives the error.
    pub fn functions(&self) -> &[CompiledFunction] {
        self.whole()
            .map_or(&self.functions, |whole| &whole.functions)
    }

    /// The function that was defined under this name, in [a form](CompiledFunction::general_form)
    /// that takes any arguments.
    pub fn function(&self, name: &str) -> Option<&CompiledFunction> {
        Some(self.code(self.general_form(self.index_of(name).ok()?)))
    }

    /// The name and the section of each program.
    pub fn programs(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.functions.iter().enumerate())
            .filter_map(|(index, function)| Some((&*function.name, self.section_of(index)?)))
    }

    /// The guards in the object, each with its function's name and its source line.
    pub fn guards(&self) -> impl Iterator<Item = (&str, Guard, Option<&SourceLine>)> {
        let kept = (self.functions.iter().enumerate())
            .filter(|&(index, _)| self.layout.is_in_object(Item::Code(index)));
        kept.flat_map(|(_, function)| {
            (function.guards.iter())
                .map(|&guard| (&*function.name, guard, self.source_line(guard.location)))
        })
    }

    /// The name of what a relocation refers to.
    pub fn symbol_name(&self, target: &RelocationTarget) -> Cow<'_, str> {
        self.item_for(target)
            .map_or("?".into(), |item| self.item_name(item))
    }

    /// A function's assembly, one instruction a line. A relocated one ends in `  ; symbol`.
    pub fn listing(&self, function: &CompiledFunction) -> String {
        let mut text = String::new();
        let mut relocations = function.relocations.iter().peekable();
        let mut slot = 0;
        for inst in &function.insts {
            // Writing to a string cannot fail.
            let _ = match relocations.next_if(|relocation| relocation.slot as usize == slot) {
                Some(found) => writeln!(text, "{inst}  ; {}", self.symbol_name(&found.target)),
                None if let Some(table) = function
                    .jump_tables
                    .iter()
                    .find(|it| it.slot as usize == slot) =>
                {
                    writeln!(text, "{inst}  ; slots {:?}", table.targets)
                }
                None => writeln!(text, "{inst}"),
            };
            slot += inst.slots();
        }
        text
    }

    /// What [`BpfModule::source_location`](crate::BpfModule::source_location) was given for `location`.
    pub fn source_line(&self, location: SourceLoc) -> Option<&SourceLine> {
        self.lines.get_owned(location)
    }

    /// The maps that a flat image may need: those that were declared, and then an array of one
    /// entry for each data section and for `.kconfig`. An arena holds its own variables.
    pub fn maps(&self) -> Vec<Map> {
        let declared = self.symbols.data.iter().filter_map(|(id, data)| {
            let Data::Map(map) = data else { return None };
            let held = (self.arena_section())
                .filter(|_| map.definition.map_type == MapType::Arena)
                .and_then(|section| self.section_map(section));
            let (contents, variables) = held
                .map(|it| (it.contents, it.variables))
                .unwrap_or_default();
            Some(Map {
                name: self.symbols.data_name(id).into_owned(),
                definition: for_kernel(map.definition.clone()),
                entries: (map.entries.iter())
                    .map(|(&index, &entry)| (index, self.symbols.name(entry).into_owned()))
                    .collect(),
                contents,
                frozen: false,
                variables,
            })
        });
        let sections = (self.layout.sections.iter()).filter(|it| it.kind != SectionKind::Arena);
        (declared.chain(sections.filter_map(|section| self.section_map(section)))).collect()
    }

    /// What a map or a variable was declared with.
    pub fn declaration(&self, name: &str) -> Option<Declaration<'_>> {
        let FuncOrDataId::Data(id) = self.symbols.declarations.get_name(name)? else {
            return None;
        };
        let (key, value, kind) = match &self.symbols.data[id] {
            Data::Map(map) => (map.definition.key_type, map.definition.value_type, None),
            Data::Variable(variable) => (None, variable.ty, Some(variable.kind)),
            Data::Extern { ty, .. } => (None, *ty, None),
            Data::Core { .. } => return None,
        };
        let value = value.map(|id| match self.types.get(id) {
            Ok(&Type::Var { ty, .. }) => ty,
            _ => id,
        });
        let types = &self.types;
        Some(Declaration {
            types,
            key,
            value,
            kind,
        })
    }

    /// The module's BTF, ready for `BPF_BTF_LOAD`. The type ids in [`maps`](Self::maps) refer to it.
    pub fn types(&self) -> Result<Vec<u8>> {
        (self.loadable_types()?.write(self.target.endianness()))
            .map_err(|e| Error::invalid(".BTF", e))
    }

    /// The bytes of a section that becomes a map, and whether programs may only read them.
    pub(crate) fn data_contents(&self, section: &Section) -> Option<(Vec<u8>, bool)> {
        let frozen = match section.kind {
            SectionKind::Code | SectionKind::Maps | SectionKind::Kernel => return None,
            SectionKind::ReadOnly | SectionKind::Kconfig => true,
            SectionKind::Writable
            | SectionKind::Zeroed
            | SectionKind::Arena
            | SectionKind::PerCpu => false,
        };
        if section.kind == SectionKind::Zeroed {
            return Some((vec![0; section.size], frozen));
        }
        let mut contents = Vec::new();
        self.append_contents(section, &mut contents);
        Some((contents, frozen))
    }

    fn arena_section(&self) -> Option<&Section> {
        (self.layout.sections.iter()).find(|section| section.kind == SectionKind::Arena)
    }

    fn section_map(&self, section: &Section) -> Option<Map> {
        let (contents, frozen) = self.data_contents(section)?;
        let flags = if frozen {
            MapDefinition::RDONLY_PROG
        } else {
            0
        };
        let map_type = match section.kind {
            SectionKind::PerCpu => MapType::PercpuArray,
            _ => MapType::Array,
        };
        Some(Map {
            name: section.name.clone(),
            definition: MapDefinition::new(map_type, 4, section.size as u32, 1).with_flags(flags),
            entries: Vec::new(),
            contents: Some(contents),
            frozen,
            variables: (self.layout.symbols_in(section))
                .map(|s| {
                    (
                        self.item_name(s.item).into_owned(),
                        s.offset..s.offset + s.size,
                    )
                })
                .collect(),
        })
    }

    /// The line that the instruction at `slot` of the function at `index` came from.
    pub(crate) fn line_at(&self, index: usize, slot: u32) -> Option<SourceLine> {
        let places = || self.functions.iter().map(|_| OnceLock::new()).collect();
        let runs = self.line_runs.get_or_init(places)[index]
            .get_or_init(|| self.lines.runs(self.code(index)).collect());
        let &(_, location) = runs[..runs.partition_point(|&(start, _)| start <= slot)].last()?;
        self.lines.get(location).map(Into::into)
    }

    pub(crate) fn index_of(&self, function: &str) -> Result<usize> {
        match self
            .symbols
            .declarations
            .get_name(function)
            .map(|id| self.item(id))
        {
            Some(Item::Code(index)) => Ok(index),
            _ => Err(Error::undefined(function)),
        }
    }

    /// The section of the function at `index`, if it is a program.
    pub(crate) fn section_of(&self, index: usize) -> Option<&str> {
        match &self.symbols.functions[*self.ids.get(index)?].kind {
            FunctionKind::Program { section } => Some(section),
            _ => None,
        }
    }

    pub(crate) fn item_for(&self, target: &RelocationTarget) -> Option<Item> {
        match *target {
            RelocationTarget::Function(index) if index < self.functions.len() => {
                Some(Item::Code(index))
            }
            RelocationTarget::Symbol(ref name) => Some(self.item(self.symbols.find(name)?)),
            _ => None,
        }
    }

    pub(crate) fn target_of(&self, relocation: &Relocation) -> Result<Item> {
        self.item_for(&relocation.target)
            .ok_or_else(|| Error::undefined(format!("{:?}", relocation.target)))
    }

    pub(crate) fn item_name(&self, item: Item) -> Cow<'_, str> {
        match item {
            Item::Code(index) => Cow::Borrowed(&self.functions[index].name),
            Item::Import(id) => self.symbols.function_name(id),
            Item::Data(id) => self.symbols.data_name(id),
        }
    }
}

/// Drops the types that the kernel would refuse.
fn for_kernel(mut map: MapDefinition) -> MapDefinition {
    let has_both = map.value_type.is_some() && (map.key_type.is_some() || map.key_size == 0);
    if !has_both || !map.map_type.takes_types() {
        (map.key_type, map.value_type) = (None, None);
    }
    map.inner = map.inner.map(|inner| Box::new(for_kernel(*inner)));
    map
}
