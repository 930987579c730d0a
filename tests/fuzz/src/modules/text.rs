//! A case as a `.clif` file with a `;;!` header.

use std::ops::BitXor;

use cranelift_bpf::codegen::ir::{self, UserFuncName};
use cranelift_bpf::prelude::*;

use super::case::{
    Case, Core, Host, MAP_ENTRIES, OBJECT_BYTES, Provider, Role, Symbol, Variant,
    declared_contents, function_name,
};
use super::write::{Names, Task, signature_of, write_body};
use super::{library, oracle};
use crate::{Failure, Plain};

/// One variant of a case, as text for `clif-bpf`.
pub fn clif_file(case: &Case, variant: Variant) -> String {
    let (functions, symbols) = case.in_use();
    let mut header = vec!["license = \"GPL\"".to_owned()];
    header.extend(
        symbols
            .into_iter()
            .flat_map(|index| describe_symbol(case, index)),
    );
    header.extend(
        functions
            .iter()
            .flat_map(|&index| describe_function(case, variant, index)),
    );
    let mut text: String = header.iter().map(|line| format!(";;! {line}\n")).collect();
    let config = library::isa(case).frontend_config();
    let mut plain = Plain::new(
        case.runs
            .iter()
            .flat_map(|run| &run.args)
            .fold(0, BitXor::bitxor),
    );
    for index in functions {
        let mut body = body(Task {
            case,
            variant,
            index,
            config,
        });
        if variant == Variant::Plain {
            plain.rewrite(&mut body);
        }
        text += &format!("\n{body}");
    }
    text + &plain.runtime()
}

/// A failure, the runs with the oracle's results, and the file.
pub fn report(case: &Case, variant: Variant, failure: &Failure) -> String {
    let mut lines = vec![
        failure.message.replace('\n', "\n;; "),
        format!("Built as {variant:?}, for `{}`.", case.config),
    ];
    for index in case.in_use().1 {
        if let Symbol::Extern(host, provider) = case.symbols[index] {
            let name = case.symbol_name(index);
            lines.push(format!("%{name} is {host:?}, from {provider:?}."));
        }
    }
    let states = oracle::evaluate(case).map(|expected| expected.states);
    for (run, state) in case.runs.iter().zip(states.unwrap_or_default()) {
        let args: Vec<_> = run.args.iter().map(|arg| format!("{arg:#x}")).collect();
        let (name, args) = (function_name(run.function), args.join(", "));
        lines.push(format!("%{name}({args}) == {:#x}", state.result));
    }
    format!(";; {}\n{}", lines.join("\n;; "), clif_file(case, variant))
}

fn body(task: Task) -> ir::Function {
    let name = UserFuncName::testcase(function_name(task.index));
    let mut body = ir::Function::with_name_signature(name, signature_of(task.case, task.index));
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut body, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let params = b.block_params(entry).to_vec();
    write_body(task, Names::Text, &mut b, &params);
    b.finalize(task.config);
    body.dfg.resolve_all_aliases();
    body
}

fn linkage_word(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Local => "static",
        Linkage::Hidden => "hidden",
        Linkage::Preemptible => "weak",
        _ => "global",
    }
}

fn describe_function(case: &Case, variant: Variant, index: usize) -> Option<String> {
    let function = &case.functions[index];
    let mut keys = Vec::new();
    let table = match function.role {
        Role::Program { section, .. } => {
            keys.push(format!("section = {section:?}"));
            "programs"
        }
        Role::Subprogram(linkage) => {
            if linkage != Linkage::Local {
                keys.push(format!("linkage = {:?}", linkage_word(linkage)));
            }
            keys.extend(variant.inlines(function).map(|it| format!("inline = {it}")));
            "functions"
        }
    };
    keys.extend(function.trap_value.map(|it| format!("trap_value = {it}")));
    keys.extend(function.scratch.map(|it| format!("scratch = {it}")));
    let name = function_name(index);
    (!keys.is_empty()).then(|| format!("{table}.{name} = {{ {} }}", keys.join(", ")))
}

fn describe_symbol(case: &Case, index: usize) -> Vec<String> {
    let name = case.symbol_name(index);
    let (table, keys) = match case.symbols[index] {
        Symbol::Data {
            kind,
            linkage,
            contents,
        } => {
            let (linkage, bytes) = (linkage_word(linkage), declared_contents(kind, contents));
            let kind = format!("{kind:?}").to_lowercase();
            let keys = format!("kind = {kind:?}, linkage = {linkage:?}, align = 8");
            ("data", format!("{keys}, bytes = {bytes:?}"))
        }
        Symbol::Cell { target } => {
            let addresses = format!("addresses = {{ 0 = {:?} }}", case.symbol_name(target));
            (
                "data",
                format!("kind = \"mutable\", size = 8, align = 8, {addresses}"),
            )
        }
        Symbol::ExternData { is_kconfig, .. } => {
            let table = if is_kconfig { "kconfig" } else { "ksyms" };
            (table, format!("type = \"[u64; {}]\"", OBJECT_BYTES / 8))
        }
        Symbol::Map { kind, .. } => {
            let kind = match kind {
                MapType::Hash => "hash",
                MapType::Array => "array",
                _ => "percpu_array",
            };
            let sizes = format!("key_size = 4, value_size = {OBJECT_BYTES}");
            (
                "maps",
                format!("type = {kind:?}, {sizes}, max_entries = {MAP_ENTRIES}"),
            )
        }
        Symbol::Core(core) => return describe_core(&name, core).into(),
        Symbol::Extern(host, provider) => {
            let result = if host == Host::IsOdd {
                ", returns = \"bool\""
            } else {
                ""
            };
            (
                "externs",
                format!("kernel = {}{result}", provider != Provider::Linker),
            )
        }
    };
    vec![format!("{table}.{name} = {{ {keys} }}")]
}

fn describe_core(name: &str, core: Core) -> [String; 2] {
    let structure = |fields: u32| {
        let fields: Vec<_> = (1..=fields).map(|it| format!("m{it} = \"u16\"")).collect();
        format!("struct = {{ {} }}", fields.join(", "))
    };
    let (definition, keys) = match core {
        Core::Offset { fields } => (
            structure(fields),
            format!("kind = \"field_offset\", path = \"m{fields}\""),
        ),
        Core::Size { fields } => (structure(fields), "kind = \"type_size\"".into()),
        Core::Enumerator(value) => (
            format!("enum = {{ ONLY = {value} }}, size = 8"),
            "kind = \"enumerator_value\", path = \"ONLY\"".into(),
        ),
    };
    [
        format!("types.{name}_type = {{ {definition} }}"),
        format!("core.{name} = {{ type = \"{name}_type\", {keys} }}"),
    ]
}
