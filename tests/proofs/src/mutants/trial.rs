//! Compiles a case with each mutant that it reaches, and judges the code.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clif_bpf::Config;
use cranelift_bpf_asm::Endianness;

use super::switch::{self, Reach};
use crate::case::{Case, Method};
use crate::goal::Meaning;
use crate::model::bpf::Code;
use crate::solver::{self, Solver, Verdict};
use crate::validate::{Outcome, TRIES, encoded, listing, outcome};

/// How many random inputs a compilation gets before it is left for the solver.
const QUICK_TRIES: u64 = 16;

/// The work that the solver may spend on a question. Giving up kills no mutant, so a low limit can
/// only leave more to explain. One that makes every product hard soon gets the lower limit.
const RESOURCE_LIMITS: [u64; 3] = [4_000_000, 1_000_000, 100_000];

/// What is known of one mutant.
#[derive(Default)]
pub struct Record {
    /// What went wrong with it.
    pub killed: Option<String>,
    /// A case whose code it changes, with both listings.
    pub example: Option<String>,
    /// How many of its compilations the solver could not judge.
    pub undecided: usize,
    /// A filetest whose assembly it changes.
    pub filetest: Option<String>,
    pub spent: Duration,
}

pub struct Records(Vec<Mutex<Option<Record>>>);

impl Records {
    /// One for each mutant that is wanted.
    pub fn new(wanted: impl Iterator<Item = bool>) -> Self {
        let record = |is_wanted: bool| Mutex::new(is_wanted.then(Record::default));
        Self(wanted.map(record).collect())
    }

    fn lock(&self, mutant: usize) -> MutexGuard<'_, Option<Record>> {
        self.0[mutant].lock().expect("no job has panicked")
    }

    pub fn is_alive(&self, mutant: usize) -> bool {
        (self.lock(mutant).as_ref()).is_some_and(|record| record.killed.is_none())
    }

    pub fn with<T>(&self, mutant: usize, work: impl FnOnce(&mut Record) -> T) -> T {
        work(self.lock(mutant).as_mut().expect("the mutant is wanted"))
    }

    pub fn take(&self, mutant: usize) -> Option<Record> {
        self.lock(mutant).take()
    }
}

/// One target of a case, and the mutants to try on it.
pub struct Trial {
    config: Config,
    original: Outcome,
    reach: Reach,
}

#[derive(Clone)]
enum Finding {
    Right,
    Open,
    Wrong(String),
}

fn compile(case: &Case, config: Config) -> Result<Outcome> {
    outcome(case, config, case.compile_quickly(config))
}

/// One is enough of the configurations that take the same steps to the same instructions.
pub fn trials(case: &Case) -> Result<Vec<Trial>> {
    let mut trials: Vec<Trial> = Vec::new();
    for config in Config::every_level() {
        let (original, reach) = switch::unmutated(|| compile(case, config));
        let original = original.context("the case fails with no mutant")?;
        let is_same = |other: &Trial| {
            other.reach == reach && other.original.instructions().eq(original.instructions())
        };
        if !trials.iter().any(is_same) {
            trials.push(Trial {
                config,
                original,
                reach,
            });
        }
    }
    Ok(trials)
}

/// Judges each compilation of one case once.
pub struct Judge<'a> {
    case: &'a Case,
    /// With none, only a few random inputs are tried.
    solver: Option<&'a mut Solver>,
    meanings: Vec<Meaning>,
    findings: Vec<(Endianness, Vec<Code>, Finding)>,
}

impl<'a> Judge<'a> {
    pub fn new(case: &'a Case, solver: Option<&'a mut Solver>) -> Self {
        Self {
            case,
            solver,
            meanings: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Gives what is left to decide.
    pub fn run(&mut self, mut trials: Vec<Trial>, records: &Records) -> Result<Vec<Trial>> {
        for trial in &mut trials {
            for mutant in std::mem::take(&mut trial.reach.mutants) {
                if !records.is_alive(mutant) {
                    continue;
                }
                let start = Instant::now();
                match self.try_mutant(trial, mutant, records)? {
                    Finding::Right => {}
                    Finding::Open if self.solver.is_none() => trial.reach.mutants.push(mutant),
                    Finding::Open => records.with(mutant, |record| record.undecided += 1),
                    Finding::Wrong(fault) => {
                        let report =
                            format!("{fault}, for {}, in\n{}", trial.config, self.case.text);
                        records.with(mutant, |record| record.killed = Some(report));
                    }
                }
                records.with(mutant, |record| record.spent += start.elapsed());
            }
        }
        trials.retain(|trial| !trial.reach.mutants.is_empty());
        Ok(trials)
    }

    fn try_mutant(&mut self, trial: &Trial, mutant: usize, records: &Records) -> Result<Finding> {
        let (case, config) = (self.case, trial.config);
        let mutated = switch::mutated(mutant, || compile(case, config));
        let (original, mutated) = match (&trial.original, mutated.flatten()) {
            (_, Err(error)) => return Ok(Finding::Wrong(format!("{error:#}"))),
            (Outcome::Compiled(original), Ok(Outcome::Compiled(mutated))) => (original, mutated),
            _ => return Ok(Finding::Right),
        };
        let [before, after] = [original, &mutated].map(|functions| encoded(functions, config));
        if before == after {
            return Ok(Finding::Right);
        }
        records.with(mutant, |record| {
            record.example.get_or_insert_with(|| {
                let (before, after) = (listing(config, original), listing(config, &mutated));
                format!("{}Before, {before}After, {after}", case.text)
            });
        });
        if let Some(solver) = &mut self.solver {
            let undecided = records.with(mutant, |record| record.undecided);
            solver.limit_to(RESOURCE_LIMITS[undecided.min(RESOURCE_LIMITS.len() - 1)])?;
        }
        let finding = self.judge(config.endianness, after)?;
        if let Finding::Wrong(_) = finding
            && let Finding::Wrong(fault) = self.judge(config.endianness, before)?
        {
            bail!("{fault} with no mutant, for {config}");
        }
        Ok(finding)
    }

    fn judge(&mut self, endianness: Endianness, code: Vec<Code>) -> Result<Finding> {
        let mut earlier = self.findings.iter();
        if let Some(found) = earlier.find(|found| found.0 == endianness && found.1 == code) {
            return Ok(found.2.clone());
        }
        let finding = self.examine(endianness, &code)?;
        self.findings.push((endianness, code, finding.clone()));
        Ok(finding)
    }

    fn examine(&mut self, endianness: Endianness, code: &[Code]) -> Result<Finding> {
        let is_in_order = |meaning: &Meaning| meaning.world.endianness == endianness;
        let index = self.meanings.iter().position(is_in_order);
        let meaning = match index {
            Some(index) => &self.meanings[index],
            None => self.meanings.push_mut(Meaning::of(self.case, endianness)?),
        };
        let claims = match meaning.claims(self.case, code) {
            Ok(claims) => claims,
            Err(error) => return Ok(Finding::Wrong(format!("{error:#}"))),
        };
        let mut finding = Finding::Right;
        for (fault, claim) in claims {
            let verdict = match (&mut self.solver, self.case.method) {
                _ if claim.value() == Some(1) => Verdict::Proved,
                (None, _) => {
                    solver::test(claim, QUICK_TRIES).map_or(Verdict::Undecided, Verdict::Refuted)
                }
                (Some(_), Method::Test) => {
                    solver::test(claim, TRIES).map_or(Verdict::Proved, Verdict::Refuted)
                }
                (Some(solver), _) => solver.prove(claim)?,
            };
            match verdict {
                Verdict::Proved => {}
                Verdict::Undecided => finding = Finding::Open,
                Verdict::Refuted(_) => return Ok(Finding::Wrong(fault.into())),
            }
        }
        Ok(finding)
    }
}
