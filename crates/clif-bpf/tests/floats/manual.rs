//! The table of routines in docs/floating-point.md.

use std::collections::BTreeMap;

use cranelift_bpf::asm::Inst;

use crate::batch::compile;
use crate::host;

#[test]
fn the_manual_gives_the_size_of_each_routine() {
    let mut rows = BTreeMap::<String, BTreeMap<String, String>>::new();
    for form in host::single().into_iter().chain(host::double()) {
        for function in compile(&form, "v4").functions() {
            let Some(name) = function.name.strip_prefix("__clif_") else {
                continue;
            };
            let (format, operation) = name.split_once('_').unwrap();
            // With no jump, each instruction runs once.
            let is_straight = |inst: &Inst| !inst.to_string().contains("goto");
            assert!(function.insts.iter().all(is_straight), "{name} has a jump");
            let slots: usize = function.insts.iter().map(|inst| inst.slots()).sum();
            let figures = format!(
                "{slots} | {} | {}",
                function.insts.len(),
                function.frame_size
            );
            let row = rows.entry(operation.into()).or_default();
            row.insert(format.into(), figures);
        }
    }
    assert_eq!(rows.len(), 21);
    let row =
        |(name, it): (_, BTreeMap<_, _>)| format!("| `{name}` | {} | {} |\n", it["f32"], it["f64"]);
    let table: String = rows.into_iter().map(row).collect();
    let manual = include_str!("../../../../docs/floating-point.md");
    assert!(manual.contains(&table), "the table should be\n{table}");
}
