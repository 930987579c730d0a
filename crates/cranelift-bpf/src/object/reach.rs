//! Finds the functions, data and externs that go into the object.

use std::collections::hash_map::Entry;

use cranelift_module::{FuncId, FuncOrDataId, Linkage};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Item;
use crate::CompiledModule;
use crate::symbols::{Data, FunctionKind, Symbols};

impl CompiledModule {
    /// All that has a place in the module, in order: whatever may be an entry point, data that is
    /// kept for its own sake, and all that they refer to.
    ///
    /// With each comes whether it is in the object, which it is if a loader or a linker can reach
    /// it. The object of a module with no program is wanted for the functions, and has them all.
    pub(super) fn kept_items(&self) -> Vec<(Item, bool)> {
        let symbols = &self.symbols;
        let functions = |is_root: fn(&Symbols, FuncId) -> bool| {
            (self.ids.iter().enumerate())
                .filter(move |&(_, &id)| is_root(symbols, id))
                .map(|(index, _)| Item::Code(index))
        };
        let visible = functions(|symbols, id| symbols.function_linkage(id) != Linkage::Local);
        let not_inlined = functions(|symbols, id| symbols.functions[id].inline != Some(true));
        let data = symbols.data.keys().filter(|&id| symbols.is_always_kept(id));

        let mut kept = FxHashMap::with_capacity_and_hasher(symbols.count(), FxBuildHasher);
        self.keep(visible.chain(data.map(Item::Data)), true, &mut kept);
        self.keep(not_inlined, self.programs().next().is_none(), &mut kept);
        let general_forms = self.functions.iter().filter_map(|it| it.general_form);
        self.keep(general_forms.map(Item::Code), false, &mut kept);
        let mut kept = Vec::from_iter(kept);
        kept.sort_unstable();
        kept
    }

    /// Adds `roots`, and all that they refer to, unless they are kept already.
    fn keep(
        &self,
        roots: impl Iterator<Item = Item>,
        is_in_object: bool,
        kept: &mut FxHashMap<Item, bool>,
    ) {
        let mut pending: Vec<Item> = roots.filter(|root| !kept.contains_key(root)).collect();
        while let Some(item) = pending.pop() {
            match kept.entry(item) {
                Entry::Occupied(_) => continue,
                Entry::Vacant(entry) => entry.insert(is_in_object),
            };
            match item {
                Item::Code(index)
                    if let Some(postponed) = &self.postponed
                        && postponed.contains(index) =>
                {
                    let named = postponed
                        .names(index)
                        .filter_map(|name| self.symbols.find(&name));
                    pending.extend(
                        named
                            .filter(|&id| !self.is_helper(id))
                            .map(|id| self.item(id)),
                    );
                }
                Item::Code(index) => {
                    let relocations = self.functions[index].relocations.iter();
                    pending.extend(relocations.filter_map(|r| self.item_for(&r.target)));
                }
                Item::Data(id) => {
                    if let Data::Variable(variable) = &self.symbols.data[id] {
                        pending.extend(variable.pointers.iter().map(|p| self.item(p.target)));
                    }
                }
                Item::Import(_) => {}
            }
        }
    }

    fn is_helper(&self, id: FuncOrDataId) -> bool {
        matches!(id, FuncOrDataId::Func(id) if matches!(self.symbols.functions[id].kind, FunctionKind::Helper(_)))
    }

    pub(crate) fn item(&self, id: FuncOrDataId) -> Item {
        match id {
            FuncOrDataId::Func(id) => {
                (self.symbols.functions[id].index).map_or(Item::Import(id), Item::Code)
            }
            FuncOrDataId::Data(id) => Item::Data(id),
        }
    }
}
