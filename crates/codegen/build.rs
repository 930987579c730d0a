//! Compiles the ISLE rules, with Cranelift's extractors for CLIF, into Rust.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use cranelift_isle::ast::Def;
use cranelift_isle::codegen::CodegenOptions;
use cranelift_isle::error::Errors;
use cranelift_isle::files::Files;
use cranelift_isle::lexer::Lexer;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    cranelift_codegen_meta::generate_isle(&out)?;

    let clif = fs::read_to_string(out.join("clif_lower.isle"))?;
    let mutants = Mutants::read()?;
    let ours = match &mutants {
        Some(mutants) => &[("mutants.isle", mutants.rules.as_str())],
        None => cranelift_bpf_isle::SOURCES,
    };
    let mut code = compile(
        "lower",
        &[ours, &[("clif_lower.isle", &clif)]].concat(),
        &out,
    )?;
    if let Some(mutants) = &mutants {
        let method = "fn is_chosen(&mut self, arg0: u32) -> bool";
        code = code.replace(
            &format!("{method};"),
            &format!("{method} {}", mutants.is_chosen),
        );
    }
    fs::write(out.join("lower.rs"), code)?;
    let code = compile("ranges", cranelift_bpf_isle::RANGE_SOURCES, &out)?;
    fs::write(out.join("ranges.rs"), code)?;
    let sources = [
        cranelift_bpf_isle::SIMPLIFY_SOURCES,
        &[("clif_lower.isle", &clif)],
    ]
    .concat();
    fs::write(
        out.join("simplify.rs"),
        compile("simplify", &sources, &out)?,
    )?;
    Ok(())
}

/// Gives the code of one ISLE program, and writes the list of its rules.
fn compile(program: &str, sources: &[(&str, &str)], out: &Path) -> Result<String> {
    let sources = (sources.iter()).map(|&(name, text)| (name.to_owned(), text.to_owned()));
    let files = Arc::new(Files::from_names_and_contents(sources));
    let mut defs = Vec::new();
    for (index, text) in files.file_texts.iter().enumerate() {
        let parsed = Lexer::new(index, text).and_then(cranelift_isle::parser::parse);
        defs.extend(parsed.map_err(|error| report(Errors::new(vec![error], files.clone())))?);
    }
    let names = rule_names(&defs, &files)?;
    fs::write(
        out.join(format!("{program}_names.rs")),
        format!("&{:?}", names.values().collect::<Vec<_>>()),
    )?;
    let options = CodegenOptions {
        exclude_global_allow_pragmas: true,
        emit_logging: true,
        ..CodegenOptions::default()
    };
    let code = cranelift_isle::compile::compile(files, &defs, &options).map_err(report)?;
    Ok(record_firings(&code, &names))
}

/// What `tests/run mutants` builds in place of the rules.
struct Mutants {
    rules: String,
    /// The body of the one external term that they add.
    is_chosen: String,
}

impl Mutants {
    fn read() -> Result<Option<Self>> {
        if !cfg!(feature = "mutants") {
            return Ok(None);
        }
        println!("cargo::rerun-if-env-changed=CRANELIFT_BPF_MUTANTS");
        let Some(directory) = env::var_os("CRANELIFT_BPF_MUTANTS").map(PathBuf::from) else {
            return Ok(None);
        };
        println!("cargo::rerun-if-changed={}", directory.display());
        Ok(Some(Self {
            rules: fs::read_to_string(directory.join("rules.isle"))?,
            is_chosen: fs::read_to_string(directory.join("is_chosen.rs"))?,
        }))
    }
}

fn report(errors: Errors) -> &'static str {
    eprintln!("{errors}");
    "the ISLE rules do not compile"
}

/// The name of each rule, by its place.
fn rule_names(defs: &[Def], files: &Files) -> Result<BTreeMap<String, String>> {
    let mut names = BTreeMap::new();
    for def in defs {
        if let Def::Rule(rule) = def {
            let place = rule.pos.pretty_print_line(files);
            let name = rule
                .name
                .as_ref()
                .ok_or_else(|| format!("the rule at {place} has no name"))?;
            names.insert(place, name.0.clone());
        }
    }
    Ok(names)
}

/// Turns ISLE's log lines, which give a rule's place, into calls that record its name.
fn record_firings(code: &str, names: &BTreeMap<String, String>) -> String {
    let mut recorded = String::new();
    for line in code.lines() {
        let place = line
            .trim_start()
            .starts_with("log::debug!")
            .then(|| line.rsplit('"').nth(1))
            .flatten();
        match place {
            Some(place) => recorded += &format!("ctx.fired({:?});", names[place]),
            None => recorded += line,
        }
        recorded.push('\n');
    }
    recorded.replace(
        "pub trait Context {",
        "pub trait Context {\n    fn fired(&mut self, rule: &'static str);",
    )
}
