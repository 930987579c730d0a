//! Turns a case and its inputs into a filetest that expects what the model of CLIF gives.

use clif_bpf::{ClifFile, Config};
use cranelift_bpf_codegen::Division;
use cranelift_bpf_codegen::unit::Role;

use crate::case::{Case, TRAP_VALUE};
use crate::environment::{FUNCTIONS, Function, TABLE};
use crate::goal::Meaning;
use crate::model::world::RESULT;
use crate::replay::Replay;
use crate::term::{Assignment, Tape};

fn header(case: &Case, inputs: &Assignment) -> Vec<String> {
    let mut keys = vec!["test.assembly = false".to_owned()];
    if case.division == Division::Total {
        keys.push("division = \"total\"".into());
    }
    if case.text.contains("%table") {
        keys.push(format!(
            "data.table = {{ kind = \"const\", bytes = {TABLE:?} }}"
        ));
    }
    for (function, name, _, helper) in FUNCTIONS {
        if helper.is_none() && case.text.contains(&format!("%{name}(")) {
            keys.push(format!(
                "externs.{name}.stand_in.value = {}",
                inputs.get(RESULT, &[0], 64) as i64
            ));
            keys.extend(
                (function == Function::Predicate)
                    .then(|| format!("externs.{name}.returns = \"bool\"")),
            );
        }
    }
    for function in &case.functions {
        let (table, key) = match function.role {
            Role::Global => ("functions", "linkage = \"global\""),
            Role::Static if function.inline == Some(true) => ("functions", "inline = true"),
            Role::Static => continue,
            _ => ("programs", "section = \"syscall\""),
        };
        keys.push(format!(
            "{table}.{} = {{ {key}, trap_value = {TRAP_VALUE} }}",
            function.name
        ));
    }
    keys
}

/// Whether [`header`] declares all that the case names.
fn has_stand_ins(case: &Case) -> bool {
    let mut symbols = case.text.split("symbol %").skip(1);
    symbols.all(|name| name.starts_with("table"))
        && !["%bpf_", "%buffer"]
            .iter()
            .any(|name| case.text.contains(name))
}

/// None if a filetest cannot supply these inputs.
pub fn filetest(
    case: &Case,
    config: Config,
    meaning: &Meaning,
    inputs: &Assignment,
) -> Option<String> {
    let replay = Replay::new(case, meaning, inputs).filter(|_| has_stand_ins(case))?;
    let function = &case.functions[0];
    let list = |values: &[u128]| {
        values
            .iter()
            .map(|v| format!("{v:#x}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let run = |name: &str, args: &[u128], results: Option<&[u128]>| {
        let ending = match results {
            None => "traps".into(),
            Some([result]) => format!("== {result:#x}"),
            Some(results) => format!("== [{}]", list(results)),
        };
        format!("; run {config}: %{name}({}) {ending}\n", list(args))
    };
    let mut tests = String::new();
    if !replay.has_pointers && !meaning.results.is_empty() {
        let params = meaning
            .registers
            .iter()
            .zip(&function.body.signature.params);
        let args: Vec<u128> = params
            .map(|(arg, param)| inputs.value(arg.low(param.value_type.bits())))
            .collect();
        let results = Tape::new(&meaning.results).evaluate(inputs);
        tests += &run(
            &function.name,
            &args,
            replay.results.as_ref().map(|_| &results[..]),
        );
    }
    if function.role == Role::Static {
        tests += &format!(
            "\n{}{}",
            replay.function,
            run("replay", &replay.args, replay.results.as_deref())
        );
    }
    let header: String = header(case, inputs)
        .iter()
        .map(|key| format!(";;! {key}\n"))
        .collect();
    (!tests.is_empty()).then(|| format!("{header}\n{}{tests}", case.text))
}

/// What `clif-bpf test` finds wrong. A test that cannot be read or compiled is an error, not a failure.
pub fn failures(filetest: &str, config: Config) -> anyhow::Result<Vec<String>> {
    let file = ClifFile::parse("counterexample.clif", filetest)?;
    for line in file.run_lines() {
        file.compile_wrapper(line?.call().function(), &config.into())?;
    }
    let report = file.test(config);
    anyhow::ensure!(report.skipped.is_empty(), "{}", report.skipped[0]);
    anyhow::ensure!(report.passed + report.failed.len() > 0, "no line ran");
    Ok(report.failed.iter().map(ToString::to_string).collect())
}
