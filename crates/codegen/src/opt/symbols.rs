//! What each of a function's symbols stands for.

use cranelift_codegen::entity::PrimaryMap;
use cranelift_codegen::ir::{self, ExternalName, GlobalValue, GlobalValueData};
use rustc_hash::FxHashMap;

use super::body::Atom;
use crate::clif::name_of;
use crate::facts::Object;
use crate::unit::{Environment, Symbol};

struct Entry<'a> {
    /// The first that has the same name.
    leader: GlobalValue,
    offset: i64,
    is_numbered: bool,
    symbol: Symbol<'a>,
}

pub(super) struct Symbols<'a> {
    environment: &'a dyn Environment,
    entries: PrimaryMap<GlobalValue, Entry<'a>>,
    leaders: FxHashMap<ExternalName, GlobalValue>,
}

impl<'a> Symbols<'a> {
    pub fn new(func: &ir::Function, environment: &'a dyn Environment) -> Self {
        let mut this = Self {
            environment,
            entries: PrimaryMap::with_capacity(func.global_values.len()),
            leaders: FxHashMap::default(),
        };
        func.global_values.keys().for_each(|it| this.add(func, it));
        this
    }

    fn add(&mut self, func: &ir::Function, global: GlobalValue) {
        self.entries.push(match &func.global_values[global] {
            GlobalValueData::Symbol {
                name,
                offset,
                tls: false,
                ..
            } => Entry {
                leader: *self.leaders.entry(name.clone()).or_insert(global),
                offset: offset.bits(),
                is_numbered: matches!(name, ExternalName::User(_)),
                symbol: (name_of(func, name).and_then(|name| self.environment.symbol(&name).ok()))
                    .unwrap_or(Symbol::Opaque),
            },
            _ => Entry {
                leader: global,
                offset: 0,
                is_numbered: false,
                symbol: Symbol::Opaque,
            },
        });
    }

    /// A new symbol for the address that constant data holds at `offset`.
    pub fn address_in(
        &mut self,
        func: &mut ir::Function,
        data: GlobalValue,
        offset: i64,
    ) -> Option<GlobalValue> {
        let (
            Symbol::Constant {
                relocated: [_, ..], ..
            },
            GlobalValueData::Symbol { name, .. },
        ) = (self.get(data), &func.global_values[data])
        else {
            return None;
        };
        let (target, addend) = self
            .environment
            .address_in(&name_of(func, name)?, offset.try_into().ok()?)?;
        let name = ExternalName::User(func.declare_imported_user_function(target));
        let global = func.create_global_value(GlobalValueData::Symbol {
            name,
            offset: addend.into(),
            colocated: false,
            tls: false,
        });
        self.add(func, global);
        Some(global)
    }

    pub fn atom(&self, global: GlobalValue) -> Atom {
        Atom::Symbol(self.entries[global].leader, self.entries[global].offset)
    }

    pub fn get(&self, global: GlobalValue) -> Symbol<'a> {
        self.entries[global].symbol
    }

    /// The size of a variable, or of each of a map's values, if it is known.
    pub fn size(&self, func: &ir::Function, global: GlobalValue) -> Option<u32> {
        let GlobalValueData::Symbol { name, .. } = &func.global_values[global] else {
            return None;
        };
        match self.environment.object(&name_of(func, name)?)? {
            Object::Data { size, .. } => Some(size),
            Object::Map(shape, _) => shape.holds_bytes.then_some(shape.value_size),
            Object::Kernel => None,
        }
    }

    /// One symbol may have both a number and a name.
    pub fn are_distinct(&self, a: GlobalValue, b: GlobalValue) -> bool {
        a != b && self.entries[a].is_numbered == self.entries[b].is_numbered
    }
}
