//! Builds one variant of a case, and makes every check on it.

use clif_bpf::{ClifFile, Options};
use cranelift_bpf::{CompiledModule, Error, ErrorKind};

use super::case::{Case, Variant};
use super::oracle::Expected;
use super::{inspect, library, oracle, run, text};
use crate::check::{catching_panics, check_legality};
use crate::{Failure, Verdict};

/// How a variant of `case` compares with the oracle. `None` if the case does something undefined.
pub fn check(case: &Case, variant: Variant) -> Option<Verdict> {
    let expected = oracle::evaluate(case)?;
    Some(catching_panics(|| {
        let Some(module) = compile(case, variant)? else {
            return Ok(Verdict::TooLarge);
        };
        examine(case, variant, &module, &expected)?;
        Ok(Verdict::Agreed {
            returned: case.runs.len() - expected.traps,
            trapped: expected.traps,
        })
    }))
}

/// `None` if the stack is too small for it.
fn compile(case: &Case, variant: Variant) -> Result<Option<CompiledModule>, Failure> {
    if !variant.is_text() {
        return match library::compile(case, variant) {
            Ok(module) => Ok(Some(module)),
            Err(Error::Compile { error, .. }) if error.kind == ErrorKind::StackOverflow => Ok(None),
            Err(error) => Err(refusal(error)),
        };
    }
    let file = ClifFile::parse("case.clif", &text::clif_file(case, variant));
    match file.and_then(|file| file.compile(&Options::checked(case.config))) {
        Ok(module) => Ok(Some(module)),
        Err(error) if error.kind() == ErrorKind::StackOverflow => Ok(None),
        Err(error) => Err(refusal(error)),
    }
}

fn refusal(error: impl ToString) -> Failure {
    let message = error.to_string();
    Failure::new("refused:", &message, message.clone())
}

fn examine(
    case: &Case,
    variant: Variant,
    module: &CompiledModule,
    expected: &Expected,
) -> Result<(), Failure> {
    check_legality(module, case.config.target())?;
    run::run(case, variant, module, &expected.states)?;
    inspect::check_needs(case, module, &expected.needs)?;
    if variant == Variant::Threads {
        let alone = library::compile(case, Variant::AsGenerated).and_then(|alone| alone.emit());
        if module.emit().map_err(refusal)? != alone.map_err(refusal)? {
            let message = "one thread and three give different objects".into();
            return Err(Failure::new("unsteady object", "", message));
        }
    }
    // The lines of a text variant are those of its file.
    if !variant.is_text() {
        inspect::check_source_lines(module)?;
    }
    Ok(())
}
