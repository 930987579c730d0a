//! Every measure of each module of the corpus.

use anyhow::{Context, Result, ensure};
use corpus::case::{Case, Form, Options};
use corpus::check::{self, Row, Verdict};
use corpus::elf::Elf;
use corpus::llvm::{self, CodeGenerator, Level};
use corpus::size::{self, Sizes};
use corpus::timing::{self, best_of, microseconds};
use cranelift_bpf::Cpu;
use guest::Kernel;

const RUNS: usize = 3;

/// A pair is ours and then llc's. Times are in microseconds, at v3.
pub struct Module {
    pub name: String,
    pub v3: Sizes,
    pub v4: Option<Sizes>,
    pub time: f64,
    pub unoptimised_time: Option<f64>,
    /// Its code generator, and for plain IR its passes too.
    pub llvm_time: f64,
    /// The same where structs have no members, so that LLVM has next to no types to derive.
    pub llvm_time_without_types: f64,
    /// LLVM's fastest level may refuse a module, as it needs more stack.
    pub llvm_fastest_time: Option<f64>,
    /// These two are the verifier's, for a module that loads.
    pub processed: Option<(u64, u64)>,
    pub stack_depth: Option<(u64, u64)>,
    pub executed: Option<(u64, u64)>,
}

/// One form of the corpus.
pub struct Corpus {
    pub is_plain: bool,
    pub rows: Vec<Row>,
    /// Those that have a program and that both compile.
    pub modules: Vec<Module>,
}

pub fn measure(cases: &[Case], kernels: &[Kernel]) -> Result<Corpus> {
    let rows = check::run(cases, Options::new(Cpu::V3), kernels)?;
    let generators = [
        CodeGenerator::new(Cpu::V3, Level::O2)?,
        CodeGenerator::new(Cpu::V3, Level::O0)?,
    ];
    let mut modules = Vec::new();
    for (case, row) in cases.iter().zip(&rows) {
        modules.extend(measure_one(case, row, &generators).with_context(|| case.name.clone())?);
    }
    ensure!(!modules.is_empty(), "no module can be measured");
    let is_plain = cases.iter().all(|case| case.form == Form::Plain);
    Ok(Corpus {
        is_plain,
        rows,
        modules,
    })
}

fn measure_one(
    case: &Case,
    row: &Row,
    [optimising, fastest]: &[CodeGenerator; 2],
) -> Result<Option<Module>> {
    let (bitcode, options) = (case.input()?, Options::new(Cpu::V3));
    let Some(Ok(v3)) = size::measure(case, &bitcode, options)? else {
        return Ok(None);
    };

    let at_o2 = |ir: &mut llvm::Module| {
        if case.form == Form::Plain {
            optimising.optimise(ir)?;
        }
        optimising.emit(ir)
    };
    let slots = Elf::parse(&at_o2(&mut case.ir_for_llvm()?)?)?.slots();
    ensure!(
        slots == v3.slots.1,
        "LLVM in this process does not give llc's code"
    );

    let llvm_time = |compile: &dyn Fn(&mut llvm::Module) -> Result<Vec<u8>>| {
        best_of(RUNS, || case.ir_for_llvm(), |ir| compile(ir).map(drop)).map(microseconds)
    };
    let our_time = |options| timing::ours(RUNS, &bitcode, options).map(microseconds);
    let loaded = match row.verdicts.first() {
        Some((_, Verdict::Agrees { ours, llc, .. })) => Some((ours, llc)),
        _ => None,
    };
    Ok(Some(Module {
        name: case.name.clone(),
        v3,
        v4: size::measure(case, &bitcode, Options::new(Cpu::V4))?.and_then(Result::ok),
        time: our_time(options)?,
        unoptimised_time: our_time(Options {
            optimise: false,
            ..options
        })
        .ok(),
        llvm_time: llvm_time(&at_o2)?,
        llvm_time_without_types: microseconds(best_of(
            RUNS,
            || case.ir_without_types(),
            |ir| at_o2(ir).map(drop),
        )?),
        llvm_fastest_time: (case.form == Form::Optimised && case.compiles_unoptimised()?)
            .then(|| llvm_time(&|ir| fastest.emit(ir)))
            .transpose()?,
        processed: loaded.map(|(ours, llc)| (ours.processed, llc.processed)),
        stack_depth: loaded.map(|(ours, llc)| (ours.stack, llc.stack)),
        executed: *row.executed.as_ref().unwrap_or(&None),
    }))
}

/// What LLVM takes for a function that only returns.
pub fn llvm_fixed_cost() -> Result<f64> {
    let generator = CodeGenerator::new(Cpu::V3, Level::O2)?;
    let parse = || llvm::Module::parse(b"target triple = \"bpfel\"\ndefine i32 @f() { ret i32 0 }");
    best_of(20 * RUNS, parse, |ir| generator.emit(ir).map(drop)).map(microseconds)
}
