//! Running the tests that a file's comments describe.

mod build;
mod call;
mod code;
mod directive;
mod interpret;

use std::collections::HashSet;
use std::rc::Rc;

pub use call::{Call, Ending, Garbage, RunLine};
pub(crate) use interpret::{Interpreter, PacketKind};

use crate::error::Fault;
use crate::{ClifFile, Config, Error, Options};
use build::Builds;
use call::Expectation;
use directive::{Directive, Kind};

/// What testing a file found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How many run lines passed.
    pub passed: usize,
    /// An error for each run line and each other check that failed.
    pub failed: Vec<Error>,
    /// For each run line that was skipped, why.
    pub skipped: Vec<Error>,
    /// The output of the print lines.
    pub printed: Vec<String>,
    /// The compiler's warnings, each with its file and line.
    pub warnings: Vec<String>,
    /// The refusals of valid functions that no `compile-error` comment foretold.
    unforeseen: Vec<Error>,
}

impl ClifFile {
    /// Runs each run line for `config`, and checks the code for the file's stated targets.
    pub fn test(&self, config: Config) -> Report {
        let mut report = self.test_at(config);
        report.failed.extend(self.check_code(false));
        let lookalikes = directive::lookalikes(self).map(|fault| self.error(fault).to_string());
        report.warnings.extend(lookalikes);
        report
    }

    /// Tests the file as one of this project's filetests, and describes each failure.
    ///
    /// The run lines run for every level and every stated target that `test.run_on` admits. The
    /// assembly must be there, and each refusal must have its `compile-error` comment.
    pub fn test_strictly(&self) -> Vec<String> {
        let mut failures: Vec<_> = self.check_code(true).iter().map(Error::to_string).collect();
        for config in self.run_targets() {
            let report = self.test_at(config);
            let errors = report.failed.iter().chain(&report.unforeseen);
            failures.extend(errors.map(|error| format!("[{config}] {error}")));
        }
        failures
    }

    /// The configurations that [`test_strictly`](Self::test_strictly) uses.
    pub fn run_targets(&self) -> Vec<Config> {
        let mut configs = Config::every_level();
        configs.retain(|config| self.header.test.run_on.0.admits(config));
        configs.extend(self.stated_targets());
        let mut seen = HashSet::new();
        configs.retain(|config| seen.insert(config.to_string()));
        configs
    }

    fn test_at(&self, config: Config) -> Report {
        let mut builds = Builds::new(self, Options::checked(config));
        let mut report = Report::default();
        // Loading takes time in proportion to the file, so its lines share that work if they can.
        let whole = builds.whole.clone().ok().filter(|_| self.is_stateless());
        let load = |module| {
            Garbage::BOTH
                .into_iter()
                .map(|garbage| Interpreter::new(self, module, garbage).ok())
                .collect()
        };
        let mut shared: Option<Vec<_>> = whole.as_deref().and_then(load);
        for line in self.run_lines() {
            match line {
                Ok(line) if line.applies_to(&config) => {
                    self.run(&line, &mut builds, shared.as_deref_mut(), &mut report)
                }
                Ok(line) => report.skipped.extend(line.objection.map(|cause| {
                    self.error(Fault {
                        kind: cranelift_bpf::ErrorKind::Unsupported,
                        ..Fault::at(line.line(), cause)
                    })
                })),
                Err(error) => report.failed.push(error),
            }
        }
        self.check_refusals(config, &mut builds, &mut report);
        report.warnings = builds.warnings();
        report
    }

    /// Whether no run can leave anything behind for the next.
    fn is_stateless(&self) -> bool {
        let mut uses = self
            .functions
            .iter()
            .flat_map(|function| function.uses.keys());
        self.header.symbols().next().is_none() && uses.all(|name| self.function(name).is_some())
    }

    /// `shared` holds the whole file, with each pattern of garbage.
    fn run(
        &self,
        line: &RunLine,
        builds: &mut Builds,
        shared: Option<&mut [Interpreter]>,
        report: &mut Report,
    ) {
        let call = line.call();
        let is_print = matches!(line.expectation, Expectation::Anything);
        let is_direct = !matches!(line.expectation, Expectation::Trap)
            && builds.plain(call.function()).is_ok_and(|module| {
                module
                    .function(call.function())
                    .is_some_and(|code| code.has_plain_convention)
            });
        let module = builds
            .plain(call.function())
            .and_then(|module| match is_direct {
                true => Ok(module),
                false => builds.wrapped(call.function()),
            });
        let module = match module {
            Ok(module) => module,
            Err(error) if error.is_unsupported() && is_print => {
                return report.printed.push(format!("{call} was skipped: {error}"));
            }
            Err(error) if error.is_unsupported() => {
                if builds.plain(call.function()).is_ok() {
                    report.unforeseen.push(error.clone());
                }
                return report.skipped.push(error);
            }
            Err(error) => return report.failed.push(error),
        };
        let attempt = |interpreter: &mut Interpreter| {
            let ending = match is_direct {
                true => interpreter.call_directly(call),
                false => interpreter.call_through_wrapper(call),
            };
            let ending = ending.map_err(|cause| format!("{call}: {cause}"))?;
            line.judge(&ending).map(|()| ending)
        };
        let is_whole = builds
            .whole
            .as_ref()
            .is_ok_and(|whole| Rc::ptr_eq(whole, &module));
        let [first, second] = match shared {
            Some([first, second]) if is_whole => [first, second].map(attempt),
            _ => {
                Garbage::BOTH.map(|garbage| attempt(&mut Interpreter::new(self, &module, garbage)?))
            }
        };
        match first.and(second) {
            Ok(ending) if is_print => report.printed.push(format!("{call} -> {ending}")),
            Ok(_) => report.passed += 1,
            Err(cause) => report
                .failed
                .push(self.error(Fault::at(line.line(), cause))),
        }
    }

    fn check_refusals(&self, config: Config, builds: &mut Builds, report: &mut Report) {
        let applies = |directive: &Directive| {
            directive.kind == Kind::CompileError && directive.selector.admits(&config)
        };
        let foretold: Vec<_> = directive::directives(self)
            .flatten()
            .filter(applies)
            .collect();
        let mut reported: HashSet<_> = report.failed.iter().map(Error::to_string).collect();
        for function in &self.functions {
            let refusal = builds.plain(&function.name).err();
            let expected = &foretold[directive::range_of(&foretold, function)];
            match refusal.clone() {
                Some(error)
                    if !expected.is_empty()
                        && error.kind() != cranelift_bpf::ErrorKind::Internal => {}
                Some(error) if error.is_unsupported() => report.unforeseen.push(error),
                Some(error) if reported.insert(error.to_string()) => report.failed.push(error),
                _ => {}
            }
            for Directive { line, text, .. } in expected {
                let cause = match &refusal {
                    Some(error) if error.cause().contains(text) => continue,
                    Some(error) => format!("the error does not say `{text}`: {}", error.cause()),
                    None => format!("`%{}` compiles", function.name),
                };
                report.failed.push(self.error(Fault::at(*line, cause)));
            }
        }
        // A fault that belongs to no one function.
        if let Err(error) = &builds.whole
            && !error.is_unsupported()
            && foretold.is_empty()
            && report.failed.is_empty()
            && report.unforeseen.is_empty()
        {
            report.failed.push(error.clone());
        }
    }
}
