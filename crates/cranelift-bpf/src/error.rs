//! Why a module was refused.

use cranelift_bpf_interpreter::Cause;
use cranelift_codegen::ir;
use cranelift_module::ModuleError;

use crate::{CompileError, Helper, SourceLine};

/// The result of most operations of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and with which symbol.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The code generator refused a function.
    #[error("{}{error}", prefix(source_line))]
    #[non_exhaustive]
    Compile {
        /// The function, the instruction and the cause.
        error: Box<CompileError>,
        /// The line that the instruction came from.
        source_line: Option<SourceLine>,
    },
    /// A name was defined twice, or declared as two different things.
    #[error("`{name}` is defined more than once")]
    #[non_exhaustive]
    Duplicate {
        /// The symbol.
        name: String,
    },
    /// A symbol was needed, and never defined.
    #[error("`{name}` is not defined")]
    #[non_exhaustive]
    Undefined {
        /// The symbol.
        name: String,
    },
    /// A function's signature differs from its declaration.
    #[error("`{name}` has the signature `{found}`, but was declared as `{declared}`")]
    #[non_exhaustive]
    Signature {
        /// The function.
        name: String,
        /// The signature that it was first declared with.
        declared: Box<ir::Signature>,
        /// The other one.
        found: Box<ir::Signature>,
    },
    /// A map, data, name, section or type that cannot exist, or that is beyond a limit.
    #[error("`{name}`: {cause}")]
    #[non_exhaustive]
    Invalid {
        /// The symbol or section.
        name: String,
        /// The cause, in words.
        cause: String,
    },
    /// A reference to a symbol could not be completed.
    #[error("cannot link `{name}`: {cause}")]
    #[non_exhaustive]
    Link {
        /// The symbol.
        name: String,
        /// The cause, in words.
        cause: String,
    },
    /// The interpreter stopped a run.
    #[error(
        "{}in function `{function}`, at slot {slot}: {}",
        prefix(source_line),
        describe(cause)
    )]
    #[non_exhaustive]
    Fault {
        /// The function that was running.
        function: String,
        /// The instruction, counted from that function's start.
        slot: usize,
        /// The line that the instruction came from.
        source_line: Option<Box<SourceLine>>,
        /// What the instruction did wrong.
        cause: Box<Cause>,
    },
}

pub(crate) fn prefix(line: &Option<impl std::fmt::Display>) -> String {
    line.as_ref()
        .map_or_else(String::new, |line| format!("{line}: "))
}

/// The interpreter knows a helper only by its number.
fn describe(cause: &Cause) -> String {
    match cause {
        Cause::UnknownHelper(number) => Helper::from_number(*number),
        _ => None,
    }
    .map_or_else(|| cause.to_string(), |helper| {
        let number = helper.number();
        format!("the interpreter does not have `{helper}`, helper {number}, and no host function is defined for it")
    })
}

impl Error {
    pub(crate) fn invalid(name: impl ToString, cause: impl ToString) -> Self {
        Self::Invalid {
            name: name.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn link(name: impl ToString, cause: impl ToString) -> Self {
        Self::Link {
            name: name.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn duplicate(name: impl ToString) -> Self {
        Self::Duplicate {
            name: name.to_string(),
        }
    }

    pub(crate) fn undefined(name: impl ToString) -> Self {
        Self::Undefined {
            name: name.to_string(),
        }
    }
}

impl From<ModuleError> for Error {
    fn from(error: ModuleError) -> Self {
        match error {
            ModuleError::Undeclared(name) => Self::Undefined { name },
            ModuleError::DuplicateDefinition(name) | ModuleError::IncompatibleDeclaration(name) => {
                Self::Duplicate { name }
            }
            ModuleError::IncompatibleSignature(name, declared, found) => Self::Signature {
                name,
                declared: declared.into(),
                found: found.into(),
            },
            ModuleError::Backend(error) => error
                .downcast()
                .unwrap_or_else(|error| Self::invalid("module", error)),
            other => Self::invalid("module", other),
        }
    }
}

impl From<Error> for ModuleError {
    fn from(error: Error) -> Self {
        match error {
            Error::Duplicate { name } => Self::DuplicateDefinition(name),
            Error::Signature {
                name,
                declared,
                found,
            } => Self::IncompatibleSignature(name, *declared, *found),
            other => Self::Backend(other.into()),
        }
    }
}
