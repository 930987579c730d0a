//! What each of a function's symbols stands for.

use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{self, ExternalName, GlobalValue, GlobalValueData};
use rustc_hash::FxHashMap;

use super::body::Atom;
use crate::clif::name_of;
use crate::unit::{Environment, Symbol};

struct Entry<'a> {
    /// The first that has the same name.
    leader: GlobalValue,
    offset: i64,
    is_numbered: bool,
    symbol: Symbol<'a>,
}

pub(super) struct Symbols<'a>(PrimaryMap<GlobalValue, Entry<'a>>);

impl<'a> Symbols<'a> {
    pub fn new(func: &ir::Function, environment: &'a dyn Environment) -> Self {
        let mut leaders = FxHashMap::default();
        let entries = func.global_values.iter().map(|(global, data)| match data {
            GlobalValueData::Symbol {
                name,
                offset,
                tls: false,
                ..
            } => Entry {
                leader: *leaders.entry(name).or_insert(global),
                offset: offset.bits(),
                is_numbered: matches!(name, ExternalName::User(_)),
                symbol: (name_of(func, name).and_then(|name| environment.symbol(&name).ok()))
                    .unwrap_or(Symbol::Opaque),
            },
            _ => Entry {
                leader: global,
                offset: 0,
                is_numbered: false,
                symbol: Symbol::Opaque,
            },
        });
        Self(entries.collect())
    }

    pub fn atom(&self, global: GlobalValue) -> Atom {
        Atom::Symbol(self.0[global].leader, self.0[global].offset)
    }

    pub fn get(&self, global: GlobalValue) -> Symbol<'a> {
        self.0[global].symbol
    }

    /// One symbol may have both a number and a name.
    pub fn are_distinct(&self, a: GlobalValue, b: GlobalValue) -> bool {
        a != b && self.0[a].is_numbered == self.0[b].is_numbered
    }
}
