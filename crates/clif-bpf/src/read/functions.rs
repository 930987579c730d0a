//! Parses the functions of a file, and gives everything that they refer to a `%name`.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use cranelift_codegen::ir::{self, ExternalName, GlobalValueData, InstructionData};
use cranelift_codegen::isa::CallConv;
use cranelift_reader::{Details, ParseOptions, parse_test};

use super::former;
use super::lines::Code;
use crate::error::Fault;

/// One function of a file.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// The line of the word `function`.
    pub line: usize,
    /// It has no source locations.
    pub body: ir::Function,
    /// The line of each instruction.
    pub lines: Vec<(ir::Inst, usize)>,
    /// What its instructions refer to, by name.
    pub uses: BTreeMap<String, Use>,
}

/// The first instruction of a function that refers to a name.
#[derive(Clone)]
pub struct Use {
    pub line: usize,
    /// Absent for data.
    pub signature: Option<ir::Signature>,
}

/// `declared` has the names of the header.
pub fn parse(code: &Code, declared: &HashSet<&str>) -> Result<Vec<Function>, Fault> {
    let parse_lines = |count| without_panic(|| parse_text(code.first(count), declared));
    parse_lines(code.lines()).unwrap_or_else(|message| {
        let counts: Vec<usize> = (0..code.lines()).collect();
        let line = counts.partition_point(|&count| parse_lines(count).is_ok());
        Err(Fault::at(line, format!("invalid CLIF: {message}")))
    })
}

fn parse_text(text: &str, declared: &HashSet<&str>) -> Result<Vec<Function>, Fault> {
    let options = ParseOptions {
        default_calling_convention: CallConv::SystemV,
        ..Default::default()
    };
    let file = parse_test(text, options).map_err(|error| {
        let line = error.location.line_number.max(1);
        Fault::at(line, former::explain(error.message))
    })?;
    let defined: HashSet<String> = file
        .functions
        .iter()
        .map(|(body, _)| plain_name(&body.name.to_string()))
        .collect();
    let is_own = |name: &str| defined.contains(name) || declared.contains(name);
    let functions = file.functions.into_iter();
    functions
        .map(|(body, details)| locate(body, &details, &is_own))
        .collect()
}

/// `%foo` is `foo`, and `u0:3` is `u0_3`.
fn plain_name(name: &str) -> String {
    name.trim_start_matches('%').replace(':', "_")
}

fn locate(
    mut body: ir::Function,
    details: &Details,
    is_own: &dyn Fn(&str) -> bool,
) -> Result<Function, Fault> {
    let line = details.location.line_number;
    let numbered = body.params.user_named_funcs().clone();
    let symbols = body
        .stencil
        .global_values
        .values_mut()
        .filter_map(|value| match value {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
    let callees = body
        .stencil
        .dfg
        .ext_funcs
        .values_mut()
        .map(|callee| &mut callee.name);
    for name in symbols.chain(callees) {
        let text = match name {
            ExternalName::TestCase(_) => continue,
            ExternalName::User(index) => match numbered.get(*index) {
                Some(number) => plain_name(&number.to_string()),
                None => return Err(Fault::at(line, format!("`{index}` names nothing"))),
            },
            // The parser takes `%Memcpy` for a libcall even if the file defines it.
            _ => match plain_name(&name.display(None).to_string()) {
                text if is_own(&text) => text,
                _ => continue,
            },
        };
        *name = ExternalName::testcase(text);
    }

    // Lines take the place of any locations that the text gave, and of their base.
    body.srclocs.clear();
    body.params = ir::Function::new().params;
    let mut uses = BTreeMap::new();
    let mut lines = Vec::with_capacity(body.dfg.num_insts());
    for inst in body
        .layout
        .blocks()
        .flat_map(|block| body.layout.block_insts(block))
    {
        let line = details
            .map
            .location(inst.into())
            .map_or(line, |at| at.line_number);
        lines.push((inst, line));
        if let Some((ExternalName::TestCase(name), signature)) = reference(&body, inst) {
            uses.entry(plain_name(&name.to_string()))
                .or_insert_with(|| Use {
                    line,
                    signature: signature.cloned(),
                });
        }
    }
    Ok(Function {
        name: plain_name(&body.name.to_string()),
        line,
        body,
        lines,
        uses,
    })
}

fn reference(
    body: &ir::Function,
    inst: ir::Inst,
) -> Option<(&ExternalName, Option<&ir::Signature>)> {
    match body.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. }
        | InstructionData::TryCall { func_ref, .. }
        | InstructionData::FuncAddr { func_ref, .. } => {
            let callee = body.dfg.ext_funcs.get(func_ref)?;
            Some((&callee.name, body.dfg.signatures.get(callee.signature)))
        }
        InstructionData::UnaryGlobalValue { global_value, .. } => {
            match body.global_values.get(global_value)? {
                GlobalValueData::Symbol { name, .. } => Some((name, None)),
                _ => None,
            }
        }
        _ => None,
    }
}

thread_local! {
    static IS_PARSING: Cell<bool> = const { Cell::new(false) };
}

/// `cranelift-reader` asserts on some malformed text. This turns that into a message, quietly.
pub fn without_panic<T>(parse: impl FnOnce() -> T) -> Result<T, String> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_PARSING.get() {
                report(info);
            }
        }));
    });
    IS_PARSING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(parse));
    IS_PARSING.set(false);
    result.map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload
            .downcast_ref::<&str>()
            .unwrap_or(&"it cannot be parsed")
            .to_string(),
    })
}
