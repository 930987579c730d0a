//! Why a function was refused.

use std::fmt;

use cranelift_codegen::ir;

/// A function that cannot be compiled: where, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileError {
    /// The function's name.
    pub function: String,
    /// The instruction at fault as CLIF text, if there is one.
    pub instruction: Option<String>,
    /// That instruction's source location, or the default.
    pub location: ir::SourceLoc,
    /// The kind of fault.
    pub kind: ErrorKind,
    /// The cause, in words.
    pub cause: String,
    /// The ISLE rules that had fired, if a rule refused and the output of each pass is kept.
    #[doc(hidden)]
    pub rules: Vec<&'static str>,
}

/// The kinds of [`CompileError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The CLIF is invalid, or names something that does not exist.
    Invalid,
    /// The CLIF is valid, but BPF or this target cannot express it.
    Unsupported,
    /// A function calls itself, directly or through others.
    Recursion,
    /// A chain of calls needs more stack than the kernel allows.
    StackOverflow,
    /// The backend is at fault.
    Internal,
}

impl CompileError {
    pub(crate) fn in_function(function: &str, kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self {
            function: function.to_owned(),
            instruction: None,
            location: ir::SourceLoc::default(),
            kind,
            cause: cause.into(),
            rules: Vec::new(),
        }
    }

    pub(crate) fn at(
        function: &str,
        body: &ir::Function,
        inst: ir::Inst,
        kind: ErrorKind,
        cause: impl Into<String>,
    ) -> Self {
        // Cranelift prints the constants among the operands in a comment.
        let text = body.dfg.display_inst(inst).to_string();
        let instruction = text.split("  ;").next().map(str::to_owned);
        Self {
            instruction,
            location: body.srcloc(inst),
            ..Self::in_function(function, kind, cause)
        }
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "in function `{}`", self.function)?;
        if let Some(instruction) = &self.instruction {
            write!(f, ", at `{instruction}`")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for CompileError {}
