//! Turns a load from a table into a choice among its entries.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;

use crate::clif::before;
use crate::verifier::accesses::offsets::Parts;
use crate::verifier::accesses::plan::{Entry, Lookup};

pub(super) fn choose_entries(
    func: &mut Function,
    lookups: &[Lookup],
    parts: &FxHashMap<Value, Parts>,
) {
    for Lookup {
        load,
        pointer,
        entries,
    } in lookups
    {
        let (offset, mut cursor) = (parts[&pointer.base][1], before(func, *load));
        let mut chosen = value_of(&mut cursor, *load, &entries[0].1);
        for (place, entry) in &entries[1..] {
            let is_it = cursor
                .ins()
                .icmp_imm_s(IntCC::Equal, offset, place - pointer.by);
            let value = value_of(&mut cursor, *load, entry);
            chosen = cursor.ins().select(is_it, value, chosen);
        }
        let loaded = func.dfg.first_result(*load);
        func.dfg.detach_inst_results(*load);
        func.dfg.change_to_alias(loaded, chosen);
        func.layout.remove_inst(*load);
    }
    if !lookups.is_empty() {
        func.dfg.resolve_all_aliases();
    }
}

fn value_of(cursor: &mut FuncCursor, load: Inst, entry: &Entry) -> Value {
    match entry {
        Entry::Loaded => {
            let copy = cursor.func.dfg.clone_inst(load);
            cursor.insert_inst(copy);
            cursor.func.set_srcloc(copy, cursor.func.srcloc(load));
            cursor.func.dfg.first_result(copy)
        }
        &Entry::Number(number) => cursor.ins().iconst(I64, number as i64),
        Entry::Address(name, addend) => {
            let name = ExternalName::User(cursor.func.declare_imported_user_function(name.clone()));
            let symbol = cursor.func.create_global_value(GlobalValueData::Symbol {
                name,
                offset: (*addend).into(),
                colocated: false,
                tls: false,
            });
            cursor.ins().symbol_value(I64, symbol)
        }
    }
}
