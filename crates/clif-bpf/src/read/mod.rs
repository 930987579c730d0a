//! Reading a `.clif` file.

mod former;
mod functions;
pub(crate) mod limits;
mod lines;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use cranelift_codegen::ir;

pub(crate) use functions::{Function, without_panic};

use crate::Error;
use crate::error::Fault;
use crate::header::Header;

/// A parsed `.clif` file: its `;;!` header, its functions and its comments.
pub struct ClifFile {
    pub(crate) name: String,
    /// The file as it was read, less any byte-order mark.
    pub(crate) text: String,
    pub(crate) header: Header,
    pub(crate) functions: Vec<Function>,
    pub(crate) comments: Vec<(usize, String)>,
    code: lines::Code,
    by_name: HashMap<String, usize>,
    /// The triples of the file's `target` lines.
    pub(crate) targets: Vec<String>,
    /// It asks for Cranelift's `test run`, and only on other machines.
    pub(crate) is_native_test: bool,
    /// It asks for Cranelift's `test interpret`, and not for `test run`.
    pub(crate) is_interpreter_test: bool,
}

/// Windows PowerShell's `>` writes UTF-16, for which a parser would blame the first character.
pub(crate) fn refuse_utf16(bytes: &[u8]) -> Result<(), &'static str> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err("this is UTF-32: save it as UTF-8"),
        [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..]
        | [1..=127, 0, 1..=127, 0, ..]
        | [0, 1..=127, 0, 1..=127, ..] => Err("this is UTF-16: save it as UTF-8"),
        _ => Ok(()),
    }
}

impl ClifFile {
    /// Reads the file at `path`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        let file =
            std::fs::File::open(path).map_err(|error| Error::new(&name, Fault::in_file(error)))?;
        Self::read_from(&name, file)
    }

    pub(crate) fn read_from(name: &str, source: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        (source
            .take(limits::FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes))
        .map_err(|error| Error::new(name, Fault::in_file(error)))?;
        refuse_utf16(&bytes).map_err(|cause| Error::new(name, Fault::in_file(cause)))?;
        Self::parse(name, &String::from_utf8_lossy(&bytes))
    }

    /// Parses the contents of a file. `name` is what errors call it.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        Self::from_text(name, text).map_err(|fault| Error::new(name, fault))
    }

    fn from_text(name: &str, text: &str) -> Result<Self, Fault> {
        if text.len() > limits::FILE_BYTES {
            let limit = limits::FILE_BYTES >> 20;
            return Err(Fault::in_file(format!(
                "the file is larger than the limit of {limit} MiB"
            )));
        }
        let text = text.trim_start_matches('\u{feff}');
        let parts = lines::split(text)?;
        let header = Header::parse(&parts.header)?;
        let declared: HashSet<_> = header
            .symbols()
            .map(|name| name.get_ref().as_str())
            .collect();
        let functions = functions::parse(&parts.code, &declared)?;
        if functions.is_empty() && declared.is_empty() {
            return Err(Fault::in_file("the file has no function"));
        }
        let mut by_name = HashMap::new();
        for (index, function) in functions.iter().enumerate() {
            if let Some(first) = by_name.insert(function.name.clone(), index) {
                let (name, first) = (&function.name, functions[first].line);
                let cause = format!("`%{name}` is already defined at line {first}");
                return Err(Fault::at(function.line, cause));
            }
        }
        header.check_function_names(|name| by_name.contains_key(name))?;
        Ok(Self {
            name: name.into(),
            text: text.into(),
            header,
            functions,
            comments: parts
                .comments
                .iter()
                .map(|&(line, text)| (line, text.into()))
                .collect(),
            code: parts.code,
            by_name,
            is_native_test: parts.has_test_run
                && !parts.targets.is_empty()
                && !parts.targets.iter().any(|triple| triple.starts_with("bpf")),
            is_interpreter_test: parts.has_test_interpret && !parts.has_test_run,
            targets: parts.targets.iter().map(|&triple| triple.into()).collect(),
        })
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names of the functions, in order. `u0:3` is called `u0_3`.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(|function| function.name.as_str())
    }

    /// The signature of a function.
    pub fn signature(&self, function: &str) -> Option<&ir::Signature> {
        self.function(function)
            .map(|function| &function.body.signature)
    }

    /// The name and the section of each program, in order.
    pub fn programs(&self) -> impl Iterator<Item = (&str, &str)> {
        let programs = self.header.programs.iter();
        programs.map(|(name, program)| (name.get_ref().as_str(), program.section.as_str()))
    }

    /// The code on a line, counted from 1, without its comment.
    pub(crate) fn code_at(&self, line: usize) -> &str {
        self.code.line(line)
    }

    pub(crate) fn function(&self, name: &str) -> Option<&Function> {
        self.by_name.get(name).map(|&index| &self.functions[index])
    }

    /// The function that a comment on `line` is in or after.
    pub(crate) fn function_above(&self, line: usize) -> Option<&Function> {
        self.functions[..self
            .functions
            .partition_point(|function| function.line <= line)]
            .last()
    }

    pub(crate) fn error(&self, fault: Fault) -> Error {
        Error::new(&self.name, fault)
    }
}
