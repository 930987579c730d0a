//! Why a file was refused.

use std::fmt;

use cranelift_bpf::ErrorKind;

/// A fault in a `.clif` file, or something in it that BPF cannot express.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    file: String,
    line: Option<usize>,
    cause: String,
    kind: ErrorKind,
}

impl Error {
    pub(crate) fn new(file: &str, fault: Fault) -> Self {
        Self {
            file: file.into(),
            line: fault.line,
            cause: fault.cause,
            kind: fault.kind,
        }
    }

    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The message, without the file and the line.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The kind of fault.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the file is valid, but asks for more than BPF or the target has.
    pub fn is_unsupported(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Unsupported | ErrorKind::Recursion | ErrorKind::StackOverflow
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for Error {}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub line: Option<usize>,
    pub cause: String,
    pub kind: ErrorKind,
}

impl Fault {
    pub fn at(line: usize, cause: impl fmt::Display) -> Self {
        Self {
            line: Some(line),
            ..Self::in_file(cause)
        }
    }

    pub fn in_file(cause: impl fmt::Display) -> Self {
        Self {
            line: None,
            cause: cause.to_string(),
            kind: ErrorKind::Invalid,
        }
    }
}

/// Gives a line to the errors of other crates.
pub(crate) trait AtLine<T> {
    fn at(self, line: usize) -> Result<T, Fault>;
}

impl<T, E: fmt::Display> AtLine<T> for Result<T, E> {
    fn at(self, line: usize) -> Result<T, Fault> {
        self.map_err(|error| Fault::at(line, error))
    }
}
