//! The `;;!` header: what CLIF cannot say. docs/header.md describes each key.

mod declare;
mod table;
mod types;

use cranelift_bpf::MapType;
use serde::Deserialize;

pub use declare::Declarations;
use table::Parsed;
pub use table::{Table, Word};

use crate::config::{Config, Selector};
use crate::error::{AtLine, Fault};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Header {
    pub license: Option<String>,
    pub division: Division,
    pub guards: bool,
    pub programs: Table<Program>,
    pub functions: Table<Function>,
    pub externs: Table<Extern>,
    pub maps: Table<Map>,
    pub data: Table<Data>,
    pub ksyms: Table<Variable>,
    pub kconfig: Table<Variable>,
    pub types: Table<TypeDefinition>,
    pub core: Table<Core>,
    pub test: Test,
    /// The offset in the TOML text of each line's end.
    #[serde(skip)]
    line_ends: Vec<usize>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Division {
    #[default]
    Trapping,
    Total,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub section: String,
    pub trap_value: Option<i64>,
    pub scratch: Option<u32>,
    pub guards: Option<bool>,
    pub prototype: Option<Prototype>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Function {
    pub linkage: Option<Linkage>,
    #[serde(default)]
    pub weak: bool,
    pub inline: Option<bool>,
    pub replaceable: Option<bool>,
    pub throws: Option<bool>,
    pub trap_value: Option<i64>,
    pub scratch: Option<u32>,
    pub guards: Option<bool>,
    pub prototype: Option<Prototype>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Linkage {
    Static,
    Global,
    Hidden,
    Weak,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prototype {
    pub params: Table<Word>,
    pub result: Option<Word>,
    /// A declaration tag for each named parameter.
    pub tags: Table<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Extern {
    pub returns: Option<Returns>,
    pub kernel: bool,
    pub weak: bool,
    pub prototype: Option<Prototype>,
    pub stand_in: Option<StandIn>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Returns {
    Bool,
}

/// What the interpreter does in place of an extern.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StandIn {
    /// Returns a constant.
    Value(i64),
    /// Returns the whole register of the argument at this index.
    Argument(u8),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    #[serde(rename = "type")]
    pub map_type: Parsed<MapType>,
    pub key_size: Option<u32>,
    pub value_size: Option<u32>,
    pub key: Option<Word>,
    pub value: Option<Word>,
    #[serde(default)]
    pub max_entries: u32,
    #[serde(default)]
    pub flags: u32,
    #[serde(default)]
    pub pinned: bool,
    #[serde(default)]
    pub numa_node: u32,
    #[serde(default)]
    pub extra: u64,
    pub inner: Option<Box<Map>>,
    #[serde(default)]
    pub entries: Table<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub kind: DataKind,
    pub bytes: Option<Vec<u8>>,
    pub text: Option<String>,
    pub size: Option<usize>,
    #[serde(rename = "type")]
    pub ty: Option<Word>,
    pub align: Option<u64>,
    pub section: Option<String>,
    pub linkage: Option<Linkage>,
    #[serde(default)]
    pub keep: bool,
    /// What is pointed to from each offset.
    #[serde(default)]
    pub addresses: Table<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataKind {
    Const,
    Config,
    Mutable,
    Arena,
    Percpu,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    #[serde(rename = "type")]
    pub ty: Option<Word>,
    #[serde(default)]
    pub weak: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TypeDefinition {
    #[serde(rename = "struct")]
    pub structure: Option<Table<Word>>,
    pub union: Option<Table<Word>>,
    #[serde(rename = "enum")]
    pub enumeration: Option<Table<i64>>,
    pub alias: Option<Word>,
    pub prototype: Option<Prototype>,
    pub size: Option<u32>,
    pub align: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Core {
    pub kind: CoreKind,
    #[serde(rename = "type")]
    pub ty: Word,
    #[serde(default)]
    pub path: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CoreKind {
    FieldOffset,
    FieldSize,
    FieldExists,
    FieldSigned,
    FieldLeftShift,
    FieldRightShift,
    LocalTypeId,
    TargetTypeId,
    TypeExists,
    TypeSize,
    TypeMatches,
    EnumeratorExists,
    EnumeratorValue,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Test {
    pub targets: Option<Vec<Parsed<Config>>>,
    pub run_on: Parsed<Selector>,
    pub assembly: Option<bool>,
}

impl Header {
    /// `text` has a line for each line of the file.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        match toml::from_str::<Self>(text) {
            Ok(header) => Ok(Self {
                line_ends,
                ..header
            }),
            Err(error) => Err(Fault {
                line: error.span().map(|span| line_at(&line_ends, span.start)),
                ..Fault::in_file(format!("in the header: {}", error.message()))
            }),
        }
    }

    pub fn line(&self, word: &Word) -> usize {
        line_at(&self.line_ends, word.span().start)
    }

    /// The number, the value and the line of each entry.
    pub fn numbered<'t>(
        &self,
        table: &'t Table<String>,
    ) -> Result<Vec<(u32, &'t str, usize)>, Fault> {
        let entry = |(key, value): &'t (Word, String)| {
            let line = self.line(key);
            let number = key
                .get_ref()
                .parse()
                .map_err(|_| format!("`{key}` is not a number"))
                .at(line)?;
            Ok((number, value.as_str(), line))
        };
        table.iter().map(entry).collect()
    }

    /// The names that the header itself brings into being.
    pub fn symbols(&self) -> impl Iterator<Item = &Word> {
        let own = self
            .maps
            .keys()
            .chain(self.data.keys())
            .chain(self.core.keys());
        own.chain(self.externs.keys())
            .chain(self.ksyms.keys())
            .chain(self.kconfig.keys())
    }

    pub fn check_function_names(&self, is_defined: impl Fn(&str) -> bool) -> Result<(), Fault> {
        let fault =
            |name: &Word, cause| Err(Fault::at(self.line(name), format!("`%{name}` {cause}")));
        if let Some(name) = self
            .programs
            .keys()
            .chain(self.functions.keys())
            .find(|name| !is_defined(name.get_ref()))
        {
            return fault(name, "is not a function of this file");
        }
        if let Some(name) = self
            .functions
            .keys()
            .find(|name| self.programs.get(name.get_ref()).is_some())
        {
            return fault(name, "is under both `programs` and `functions`");
        }
        let mut seen = std::collections::HashSet::new();
        for name in self.symbols() {
            if is_defined(name.get_ref()) {
                return fault(name, "is also a function of this file");
            }
            if !seen.insert(name.get_ref()) {
                return fault(name, "is declared twice");
            }
        }
        Ok(())
    }
}

fn line_at(line_ends: &[usize], offset: usize) -> usize {
    1 + line_ends.partition_point(|&end| end < offset)
}
