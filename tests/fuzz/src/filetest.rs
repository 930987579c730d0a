//! A case as a file for `clif-bpf test`.

use cranelift_bpf::{Division, Endianness};

use crate::case::{Case, DATA_BYTES, TRAP_VALUE};
use crate::check::isa;
use crate::clif::{self, SHARED, TABLE, function_name};
use crate::oracle::{self, Stop};

/// The case's CLIF, with a `; run:` line that holds the oracle's answer for each input.
pub fn filetest(case: &Case) -> String {
    let functions = clif::functions(case, isa(case.settings).frontend_config());
    let mut bodies: Vec<String> = functions.iter().map(|(_, body)| body.to_string()).collect();
    let mentions = |name: &str| bodies.iter().any(|body| body.contains(name));
    let (settings, first) = (case.settings, function_name(0));
    let order = match settings.endianness {
        Endianness::Little => "bpfel",
        Endianness::Big => "bpfeb",
    };

    let mut lines = vec![format!(
        ";; --target {order} --cpu {} --opt-level {}",
        settings.cpu,
        settings.opt_level()
    )];
    if settings.division == Division::Total {
        lines.push(";;! division = \"total\"".into());
    }
    if mentions(SHARED) {
        lines.push(format!(
            ";;! data.{SHARED} = {{ kind = \"mutable\", size = {DATA_BYTES} }}"
        ));
    }
    if mentions(TABLE) {
        lines.push(format!(
            ";;! data.{TABLE} = {{ kind = \"const\", bytes = {:?} }}",
            case.table
        ));
    }
    lines.push(format!(";;! functions.{first}.trap_value = {TRAP_VALUE}"));
    for &(index, _) in functions
        .iter()
        .filter(|&&(index, _)| case.functions[index].inline)
    {
        lines.push(format!(
            ";;! functions.{}.inline = true",
            function_name(index)
        ));
    }

    // What is stored at one width and loaded at another depends on the byte order.
    let run = if mentions("load") || mentions("store") {
        format!("run {order}")
    } else {
        "run".into()
    };
    for input in &case.inputs {
        let args: Vec<String> = oracle::arguments(&functions[0].1, input)
            .iter()
            .map(ToString::to_string)
            .collect();
        let outcome = match oracle::evaluate(case, &functions, input) {
            Ok(value) => format!("== {value}"),
            Err(Stop::Trap) => "traps".into(),
            Err(Stop::Undefined) => continue,
        };
        bodies[0] += &format!("; {run}: %{first}({}) {outcome}\n", args.join(", "));
    }
    format!("{}\n\n{}", lines.join("\n"), bodies.join("\n"))
}
