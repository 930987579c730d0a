//! What can go wrong, and where.

use std::fmt;

/// The result of reading bitcode.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A result whose place is added further up.
pub(crate) type Outcome<T> = std::result::Result<T, Cause>;

/// Why bitcode could not be read, and where.
#[derive(Debug)]
#[non_exhaustive]
pub struct Error {
    /// The name that the file was added under. A member of an archive is `ARCHIVE(MEMBER)`.
    pub file: String,
    /// The function or variable, demangled.
    pub symbol: Option<String>,
    /// The place in the source as `FILE:LINE:COLUMN`, if the bitcode has debug information.
    pub source: Option<String>,
    /// What is wrong.
    pub cause: Cause,
}

/// What is wrong with bitcode.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The file is of another kind, which the text names together with what to do.
    #[error("it is not LLVM bitcode{0}")]
    NotBitcode(&'static str),
    /// The file, or one of its blocks, ends early.
    #[error("the bitcode is truncated")]
    Truncated,
    /// The file breaks the format's rules.
    #[error("the bitcode is damaged: {0}")]
    Malformed(&'static str),
    /// The file comes from a release of LLVM that is too old or too new.
    #[error("{0} wrote it, and only the bitcode of LLVM 15 to 22 is read")]
    Release(Box<str>),
    /// The file is valid, and uses something that has no translation.
    #[error("{0} is not supported")]
    Unsupported(Box<str>),
    /// No file defines this symbol.
    #[error("`{0}` is not defined in any input")]
    Undefined(Box<str>),
    /// This other file defines the symbol too.
    #[error("it is also defined in {0}")]
    Duplicate(Box<str>),
    /// A symbol that is needed here could not be read where it is defined.
    #[error(transparent)]
    Dependency(Box<Error>),
    /// The module refused a declaration or a definition.
    #[error(transparent)]
    Module(Box<cranelift_bpf::Error>),
}

impl From<cranelift_bpf::Error> for Cause {
    fn from(error: cranelift_bpf::Error) -> Self {
        Self::Module(error.into())
    }
}

impl From<cranelift_bpf::module::ModuleError> for Cause {
    fn from(error: cranelift_bpf::module::ModuleError) -> Self {
        cranelift_bpf::Error::from(error).into()
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self::Dependency(error.into())
    }
}

pub(crate) fn malformed(what: &'static str) -> Cause {
    Cause::Malformed(what)
}

/// `what` is a noun phrase in the singular.
pub(crate) fn unsupported(what: impl fmt::Display) -> Cause {
    Cause::Unsupported(what.to_string().into())
}

pub(crate) fn vector() -> Cause {
    unsupported("a vector (clang makes none of its own with `-fno-slp-vectorize`)")
}

impl Cause {
    pub(crate) fn in_file(self, file: &str) -> Error {
        Error {
            file: file.into(),
            symbol: None,
            source: None,
            cause: self,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.file)?;
        match (&self.symbol, &self.source) {
            (Some(symbol), Some(source)) => write!(f, "in `{symbol}`, at {source}: ")?,
            (Some(symbol), None) => write!(f, "in `{symbol}`: ")?,
            (None, _) => {}
        }
        self.cause.fmt(f)
    }
}

impl std::error::Error for Error {}
