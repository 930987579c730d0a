//! Finds the functions, data and externs that go into the object.

use cranelift_module::{FuncOrDataId, Linkage};
use rustc_hash::FxHashSet;

use super::Item;
use crate::CompiledModule;
use crate::symbols::Data;

impl CompiledModule {
    /// What is kept for its own sake, and all that it refers to, in order.
    pub(super) fn kept_items(&self) -> Vec<Item> {
        let symbols = &self.symbols;
        let functions = (self.ids.iter().enumerate())
            .filter(|&(_, &id)| {
                !symbols.functions[id].inline || symbols.function_linkage(id) != Linkage::Local
            })
            .map(|(index, _)| Item::Code(index));
        let data = symbols
            .data
            .keys()
            .filter(|&id| symbols.is_always_kept(id))
            .map(Item::Data);

        let mut pending: Vec<Item> = functions.chain(data).collect();
        let mut kept = FxHashSet::default();
        while let Some(item) = pending.pop() {
            if !kept.insert(item) {
                continue;
            }
            match item {
                Item::Code(index) => {
                    let relocations = self.functions[index].relocations.iter();
                    pending.extend(relocations.filter_map(|r| self.item_for(&r.target)));
                }
                Item::Data(id) => {
                    if let Data::Variable(variable) = &symbols.data[id] {
                        pending.extend(variable.pointers.iter().map(|p| self.item(p.target)));
                    }
                }
                Item::Import(_) => {}
            }
        }
        let mut kept: Vec<Item> = kept.into_iter().collect();
        kept.sort_unstable();
        kept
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
