//! Compiles a case for every target, and proves the code right.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clif_bpf::Config;
use cranelift_bpf_asm::{Endianness, Inst};
use cranelift_bpf_codegen::{CompileError, CompiledFunction, ErrorKind};

use crate::case::{Case, Method};
use crate::filetest::{failures, filetest};
use crate::goal::Meaning;
use crate::model::bpf::{Code, DIVIDE_128};
use crate::model::features;
use crate::solver::{self, Solver, Verdict};
use crate::term::{Assignment, Term};

/// How many random inputs a tested case gets.
pub const TRIES: u64 = 2000;

#[derive(Default)]
pub struct Coverage {
    /// The rules that fired in a function that was proved.
    pub proved: BTreeSet<&'static str>,
    /// Those that fired in one that was tested, or was rightly refused.
    pub tested: BTreeSet<&'static str>,
    pub compilations: usize,
    /// The compilations of a case that differ in their bytes.
    pub distinct: usize,
}

impl Coverage {
    pub fn add(&mut self, other: Coverage) {
        self.proved.extend(other.proved);
        self.tested.extend(other.tested);
        self.compilations += other.compilations;
        self.distinct += other.distinct;
    }
}

pub struct Counterexample {
    pub fault: &'static str,
    pub inputs: Assignment,
    claim: Term,
}

pub enum Outcome {
    Compiled(Vec<CompiledFunction>),
    /// As the case foretold, after these rules had fired.
    Refused(Vec<&'static str>),
}

impl Outcome {
    pub fn instructions(&self) -> impl Iterator<Item = Inst> {
        let functions = match self {
            Outcome::Compiled(functions) => &functions[..],
            Outcome::Refused(_) => &[],
        };
        (functions.iter()).flat_map(|function| function.insts.iter().copied())
    }
}

/// Fails unless the backend refused and warned as foretold, and kept to the target's instructions.
pub fn outcome(
    case: &Case,
    config: Config,
    compiled: Result<Vec<CompiledFunction>, CompileError>,
) -> Result<Outcome> {
    let outcome = match (compiled, case.refusal(config)) {
        (Ok(compiled), None) => {
            if let Some(foretold) = &case.warning {
                let mut warnings = compiled.iter().flat_map(|function| &function.warnings);
                let warns = warnings.any(|warning| format!("{:?}", warning.kind) == foretold.text);
                let verb = if warns { "gives" } else { "lacks" };
                ensure!(
                    warns == foretold.applies_to(config),
                    "{config} {verb} the warning {}",
                    foretold.text
                );
            }
            Outcome::Compiled(compiled)
        }
        (Ok(_), Some(_)) => bail!("{config} does not refuse it"),
        (Err(error), Some(cause))
            if error.kind == ErrorKind::Unsupported && error.cause.contains(cause) =>
        {
            Outcome::Refused(error.rules)
        }
        (Err(error), _) => bail!("{config} refuses it: {error}"),
    };
    let is_lacking = |(feature, level)| Some(feature) == case.without || config.cpu < Some(level);
    let is_too_new = |&inst: &Inst| features::needed_by(inst).is_some_and(is_lacking);
    if let Some(inst) = outcome.instructions().find(is_too_new) {
        bail!("{config} lacks `{inst}`");
    }
    Ok(outcome)
}

/// Checks a case on every target, and stops at the first on which it is wrong.
pub fn validate(case: &Case, solver: &mut Solver, coverage: &mut Coverage) -> Result<()> {
    for endianness in [Endianness::Little, Endianness::Big] {
        let meaning = Meaning::of(case, endianness)?;
        let is_vacuous = meaning.world.is_defined.value() != Some(1)
            && !matches!(
                solver.prove(!meaning.world.is_defined)?,
                Verdict::Refuted(_)
            );
        ensure!(
            !is_vacuous,
            "the case is defined for no input, so any code would pass"
        );

        let mut done = Vec::new();
        for config in Config::every_level()
            .into_iter()
            .filter(|c| c.endianness == endianness)
        {
            coverage.compilations += 1;
            // Noting the rules is slow, and the optimiser hides few that depend on the byte order.
            let compiled = match config.optimise || endianness == Endianness::Little {
                true => case.compile(config),
                false => case.compile_quickly(config),
            };
            let compiled = match outcome(case, config, compiled)? {
                Outcome::Compiled(compiled) => compiled,
                Outcome::Refused(rules) => {
                    coverage.tested.extend(rules);
                    continue;
                }
            };
            let code = encoded(&compiled, config);
            if !done.contains(&code) {
                coverage.distinct += 1;
                let found = refute(case, &meaning, &code, solver)
                    .with_context(|| listing(config, &compiled))?;
                if let Some(found) = found {
                    let report = found.report(case, config, &meaning);
                    return Err(anyhow!(report).context(listing(config, &compiled)));
                }
                done.push(code);
            }
            let credit = match case.method {
                Method::Proof => &mut coverage.proved,
                Method::NarrowProof | Method::Test => &mut coverage.tested,
            };
            let executed = compiled
                .iter()
                .filter(|function| function.name != DIVIDE_128);
            credit.extend(executed.flat_map(|function| &function.rules));
        }
    }
    Ok(())
}

pub fn encoded(compiled: &[CompiledFunction], config: Config) -> Vec<Code> {
    compiled
        .iter()
        .map(|function| Code::new(function, config.endianness))
        .collect()
}

/// None if the code is right. Failing to decide is an error.
pub fn refute(
    case: &Case,
    meaning: &Meaning,
    code: &[Code],
    solver: &mut Solver,
) -> Result<Option<Counterexample>> {
    for (fault, claim) in meaning.claims(case, code)? {
        let inputs = match case.method {
            Method::Test => solver::test(claim, TRIES),
            Method::Proof | Method::NarrowProof => match solver.prove(claim)? {
                Verdict::Proved => None,
                Verdict::Refuted(inputs) => Some(inputs),
                Verdict::Undecided => bail!("the solver cannot tell whether {fault}"),
            },
        };
        if let Some(inputs) = inputs {
            return Ok(Some(Counterexample {
                fault,
                inputs,
                claim,
            }));
        }
    }
    Ok(None)
}

pub fn listing(config: Config, compiled: &[CompiledFunction]) -> String {
    let mut text = format!("for {config}:");
    for function in compiled
        .iter()
        .filter(|function| function.name != DIVIDE_128)
    {
        _ = write!(text, "\n{}:", function.name);
        for inst in &function.insts {
            _ = write!(text, "\n    {inst}");
        }
    }
    text + "\n"
}

impl Counterexample {
    fn report(&self, case: &Case, config: Config, meaning: &Meaning) -> String {
        let text = format!(
            "{}, where\n{}",
            self.fault,
            self.inputs.describe(self.claim)
        );
        let failing = filetest(case, config, meaning, &self.inputs)
            .filter(|test| failures(test, config).is_ok_and(|failures| !failures.is_empty()));
        match failing {
            Some(test) => text + "This filetest fails:\n\n" + &test,
            None => {
                text + "A filetest cannot show this, since it cannot set or see all that it depends on."
            }
        }
    }
}
