//! BTF, CO-RE relocations and source lines, from the debug information.

mod declarations;
mod lines;
mod scalars;
mod schema;
mod sharing;
mod table;
mod types;

use std::rc::Rc;

use cranelift_bpf::btf::{Btf, CoreKind, CoreRelocation, TypeId};
use cranelift_bpf::codegen::ir::SourceLoc;
use cranelift_bpf::{BpfModule, Linkage};
use rustc_hash::FxHashMap;

use self::lines::{Place, Sources};
use self::schema::{attachment, field};
use self::table::{Node, Table};
use self::types::{Converted, Converter, Reach};
use crate::error::{Outcome, malformed};
use crate::input::FileId;
use crate::ir::{Body, GlobalId, GlobalKind, Location};
use crate::link::Item;

/// The debug information of all files, read as it is needed.
#[derive(Default)]
pub(crate) struct DebugInfo<'r> {
    files: FxHashMap<FileId, Rc<Table<'r>>>,
    converted: Converted<'r>,
    declarations: FxHashMap<(FileId, GlobalId), Option<TypeId>>,
    sources: Sources<'r>,
    function: Option<Function<'r>>,
}

/// The function that is being translated.
struct Function<'r> {
    table: Rc<Table<'r>>,
    is_rust: bool,
    locations: FxHashMap<Location, SourceLoc>,
}

impl<'r> DebugInfo<'r> {
    /// The `Var` of a variable, or the `Func` of a function that has no body. It may be asked twice.
    pub(crate) fn declaration(
        &mut self,
        item: Item<'r>,
        types: &mut Btf,
    ) -> Outcome<Option<TypeId>> {
        if let Some(&known) = self.declarations.get(&(item.file, item.id)) {
            return Ok(known);
        }
        let table = self.table(item)?;
        let Some(node) = table.attached(item.id, attachment::DEBUG)? else {
            return Ok(None);
        };
        let mut converter = self.converter(table.unit()?, types);
        let id = match item.global().kind {
            GlobalKind::Function { .. } => converter.function(item, &node, Vec::new(), false)?,
            _ => converter.variable(item, &node)?,
        };
        self.declarations.insert((item.file, item.id), id);
        Ok(id)
    }

    /// The relocation that a global stands for, if it stands for one.
    pub(crate) fn core_relocation(
        &mut self,
        item: Item<'r>,
        types: &mut Btf,
    ) -> Outcome<Option<CoreRelocation>> {
        if !item.global().is_core_value() {
            return Ok(None);
        }
        let table = self.table(item)?;
        let root = table.attached(item.id, attachment::CORE_TYPE)?;
        let root = root.ok_or_else(|| malformed("a CO-RE relocation without its type"))?;
        let (kind, access) = parse_relocation(&item.global().name)
            .ok_or_else(|| malformed("the name of a CO-RE relocation"))?;
        let root = (self.converter(table.unit()?, types)).convert(Some(root), Reach::Root)?;
        Ok(Some(CoreRelocation::from_access(kind, root, access)))
    }

    /// Makes locations refer to this function, and gives its `Func`. Other globals may be declared before it ends.
    pub(crate) fn enter_function(
        &mut self,
        item: Item<'r>,
        body: &Body<'r>,
        linkage: Linkage,
        types: &mut Btf,
    ) -> Outcome<Option<TypeId>> {
        self.function = None;
        let Some(number) = subprogram_number(body)? else {
            return Ok(None);
        };
        let table = Table::read(item.module, body.metadata, Some(self.table(item)?))?;
        let subprogram = table.node(number)?;
        let unit = subprogram.child(field::SUBPROGRAM_UNIT)?;
        let rust_unit = unit.as_ref().filter(|unit| unit.is_rust());
        if let Some(unit) = rust_unit {
            self.sources.enter_rust_unit(unit)?;
        }
        let (is_rust, is_static) = (rust_unit.is_some(), linkage == Linkage::Local);
        let variables = table.variables()?;
        self.function = Some(Function {
            table,
            is_rust,
            locations: FxHashMap::default(),
        });
        (self.converter(unit, types)).function(item, &subprogram, variables, is_static)
    }

    pub(crate) fn source_location(
        &mut self,
        location: Location,
        module: &mut BpfModule,
    ) -> SourceLoc {
        let known = (self.function.as_ref()).and_then(|it| it.locations.get(&location));
        if let Some(&known) = known {
            return known;
        }
        let found = self.place(location).map_or_else(SourceLoc::default, |at| {
            module.source_location(&at.path, at.line, at.column, self.sources.text(&at))
        });
        if let Some(function) = &mut self.function {
            function.locations.insert(location, found);
        }
        found
    }

    /// `FILE:LINE:COLUMN`
    pub(crate) fn describe(&mut self, location: Location) -> Option<String> {
        let place = self.place(location)?;
        Some(format!("{}:{}:{}", place.path, place.line, place.column))
    }

    /// A damaged location is none, since the code means the same without it.
    fn place(&mut self, location: Location) -> Option<Place<'r>> {
        let function = self.function.as_ref()?;
        (self
            .sources
            .place(&function.table, location, function.is_rust))
        .ok()?
    }

    fn table(&mut self, item: Item<'r>) -> Outcome<Rc<Table<'r>>> {
        if let Some(table) = self.files.get(&item.file) {
            return Ok(table.clone());
        }
        let table = Table::read(item.module, item.module.metadata, None)?;
        self.files.insert(item.file, table.clone());
        Ok(table)
    }

    fn converter<'c>(&'c mut self, unit: Option<Node>, btf: &'c mut Btf) -> Converter<'c, 'r> {
        Converter {
            done: &mut self.converted,
            btf,
            is_rust: unit.is_some_and(|unit| unit.is_rust()),
        }
    }
}

/// The function's own attachments are pairs of a kind and a node. An instruction's have its number first.
fn subprogram_number(body: &Body) -> Outcome<Option<u64>> {
    let mut found = None;
    if let Some(block) = body.attachments {
        block.for_each_record(&body.module.abbreviations, |record| {
            if let (pairs, []) = record.fields.as_chunks()
                && let Some(&[_, node]) = pairs.iter().find(|[kind, _]| *kind == attachment::DEBUG)
            {
                found = Some(node);
            }
            Ok(())
        })?;
    }
    Ok(found)
}

/// The kind and the access string in `llvm.TYPE:KIND:VALUE$ACCESS` or `llvm.btf_type_id.SERIAL$KIND`.
fn parse_relocation(name: &str) -> Option<(CoreKind, &str)> {
    let (head, tail) = name.rsplit_once('$')?;
    let (kind, access) = match head.rsplit(':').nth(1) {
        Some(kind) => (kind, tail),
        None => (tail, "0"),
    };
    Some((CoreKind::from_number(kind.parse().ok()?)?, access))
}
