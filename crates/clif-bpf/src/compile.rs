//! Compiles a file, or a part of it, through `BpfModule`.

use std::collections::{HashMap, HashSet};

use cranelift_bpf::{self as bpf, BpfIsa, BpfModule, CompiledModule, Division};
use cranelift_codegen::settings::{self, Configurable};

use crate::error::{AtLine, Fault};
use crate::header::{self, Declarations};
use crate::read::Function;
use crate::wrapper;
use crate::{ClifFile, Config, Error};

/// How to compile a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The target and the optimisation level.
    pub config: Config,
    /// Whether regalloc2's checker runs.
    pub check_registers: bool,
    /// Whether the output of each pass is kept.
    pub keep_passes: bool,
    /// The file name in the object's line information, which is left out if this is `None`.
    /// It is `<clif>` unless you set it, so that an object does not depend on its file's path.
    pub source_name: Option<String>,
    /// Whether the text of each source line begins with its number.
    pub(crate) numbers_lines: bool,
    /// Whether maps get their initial entries.
    pub(crate) fills_maps: bool,
    /// Whether each return and trap has code of its own, so that a run can tell which ended it.
    pub(crate) keeps_lines_apart: bool,
}

impl From<Config> for Options {
    fn from(config: Config) -> Self {
        Self {
            config,
            check_registers: false,
            keep_passes: false,
            source_name: Some("<clif>".into()),
            numbers_lines: false,
            fills_maps: true,
            keeps_lines_apart: false,
        }
    }
}

impl Options {
    /// The options that tests use.
    pub fn checked(config: Config) -> Self {
        Self {
            check_registers: true,
            ..config.into()
        }
    }

    pub(crate) fn isa(&self, division: header::Division) -> BpfIsa {
        let mut flags = settings::builder();
        for (name, value) in [
            (
                "opt_level",
                if self.config.optimise {
                    "speed"
                } else {
                    "none"
                },
            ),
            (
                "regalloc_checker",
                if self.check_registers {
                    "true"
                } else {
                    "false"
                },
            ),
        ] {
            flags.set(name, value).expect("Cranelift has this setting");
        }
        let isa = BpfIsa::new(self.config.target(), settings::Flags::new(flags));
        let isa = isa.with_division(match division {
            header::Division::Trapping => Division::Trapping,
            header::Division::Total => Division::Total,
        });
        let isa = match self.config.jump_tables {
            true => isa.with_jump_tables(),
            false => isa,
        };
        let isa = match self.keeps_lines_apart {
            true => isa.with_lines_apart(),
            false => isa,
        };
        if self.keep_passes {
            isa.with_pass_output()
        } else {
            isa
        }
    }
}

impl ClifFile {
    /// Compiles the whole file.
    pub fn compile(&self, options: &Options) -> Result<CompiledModule, Error> {
        self.compile_part(&Vec::from_iter(&self.functions), None, options)
    }

    /// Compiles one function with only those that it, the maps and the data refer to.
    pub fn compile_function(&self, name: &str, options: &Options) -> Result<CompiledModule, Error> {
        self.compile_part(&self.reached_from(self.require(name)?), None, options)
    }

    /// Like [`compile_function`](Self::compile_function), and adds the XDP program
    /// [`WRAPPER`](crate::WRAPPER), which calls the function with arguments from a packet.
    pub fn compile_wrapper(&self, name: &str, options: &Options) -> Result<CompiledModule, Error> {
        let function = self.require(name)?;
        self.compile_part(&self.reached_from(function), Some(function), options)
    }

    pub(crate) fn require(&self, name: &str) -> Result<&Function, Error> {
        self.function(name)
            .ok_or_else(|| self.error(Fault::in_file(format!("there is no function `%{name}`"))))
    }

    fn reached_from(&self, root: &Function) -> Vec<&Function> {
        let entries = self
            .header
            .maps
            .iter()
            .flat_map(|(_, map)| map.entries.iter());
        let addresses = self
            .header
            .data
            .iter()
            .flat_map(|(_, data)| data.addresses.iter());
        let mut waiting: Vec<&str> = entries
            .chain(addresses)
            .map(|(_, name)| name.as_str())
            .collect();
        waiting.push(&root.name);
        let mut reached = HashSet::new();
        let mut functions = Vec::new();
        while let Some(name) = waiting.pop() {
            if let Some(function) = self.function(name).filter(|_| reached.insert(name)) {
                waiting.extend(function.uses.keys().map(String::as_str));
                functions.push(function);
            }
        }
        functions.sort_by_key(|function| function.line);
        functions
    }

    fn compile_part(
        &self,
        functions: &[&Function],
        wrapped: Option<&Function>,
        options: &Options,
    ) -> Result<CompiledModule, Error> {
        let module = self
            .module(functions, wrapped, options)
            .map_err(|fault| self.error(fault))?;
        module.finish().map_err(|error| {
            if options.source_name.is_none() {
                // Only source locations can tell the line.
                let located = Options {
                    source_name: Some(String::new()),
                    ..options.clone()
                };
                if let Err(error) = self.compile_part(functions, wrapped, &located) {
                    return error;
                }
            }
            let mut fault = self.fault(&error);
            fault.line = fault.line.or(wrapped.map(|function| function.line));
            self.error(fault)
        })
    }

    fn module(
        &self,
        functions: &[&Function],
        wrapped: Option<&Function>,
        options: &Options,
    ) -> Result<BpfModule, Fault> {
        let header = &self.header;
        let mut module = BpfModule::new(options.isa(header.division));
        module.set_guards(header.guards || options.config.guards);
        let mut declarations = Declarations::new(header, module)?;
        let mut signatures = HashMap::new();
        let mut ids = Vec::new();
        for function in functions {
            let (name, line, signature) = (
                function.name.as_str(),
                function.line,
                &function.body.signature,
            );
            let is_wrapped = wrapped.is_some_and(|wrapped| wrapped.name == name);
            ids.push(match header.programs.get(name) {
                Some(program) if !is_wrapped => {
                    declarations.program(name, line, signature, program)?
                }
                _ => declarations.function(name, line, signature, header.functions.get(name))?,
            });
            for (name, used) in &function.uses {
                if let Some(signature) = &used.signature {
                    signatures.entry(name).or_insert(signature);
                }
            }
        }
        for (name, external) in header.externs.iter() {
            if let Some(signature) = signatures.get(name.get_ref()) {
                declarations.external(name, signature, external)?;
            }
        }
        declarations.define_data()?;
        if options.fills_maps {
            declarations.fill_maps()?;
        }

        let mut module = declarations.module;
        for (function, id) in functions.iter().zip(ids) {
            let mut body = function.body.clone();
            if let Some(file) = &options.source_name {
                // A line may hold many instructions, and be as long as they are many.
                for insts in function.lines.chunk_by(|first, next| first.1 == next.1) {
                    let line = insts[0].1;
                    let code = self.code_at(line);
                    let numbered = options
                        .numbers_lines
                        .then(|| format!("line {line}: {code}"));
                    let text = numbered.as_deref().unwrap_or(code);
                    let location = module.source_location(file, line as u32, 0, text);
                    for &(inst, _) in insts {
                        body.set_srcloc(inst, location);
                    }
                }
            }
            module
                .define(id, body)
                .map_err(|error| self.fault(&error))?;
        }
        if let Some(function) = wrapped {
            wrapper::define(&mut module, &function.name, &function.body.signature)
                .at(function.line)?;
        }
        Ok(module)
    }

    /// Finds the line of an error that the library gave for this file.
    pub(crate) fn locate(&self, error: &bpf::Error) -> Error {
        self.error(self.fault(error))
    }

    /// The warnings of a module that was compiled from this file, each with its line.
    pub(crate) fn warnings(&self, module: &CompiledModule) -> impl Iterator<Item = String> {
        module.warnings().iter().map(|warning| {
            let (function, message, advice) =
                (&warning.function, &warning.message, &warning.advice);
            let line = (warning.source_line.as_ref()).map(|source| source.line as usize);
            let fault = Fault {
                line: line.or_else(|| self.line_of(function)),
                ..Fault::in_file(format!("in function `{function}`: {message}; {advice}"))
            };
            self.error(fault).to_string()
        })
    }

    fn fault(&self, error: &bpf::Error) -> Fault {
        match error {
            bpf::Error::Compile {
                error, source_line, ..
            } => {
                let line = source_line.as_ref().map(|source| source.line as usize);
                let line = line.or_else(|| self.line_of(&error.function));
                Fault {
                    line,
                    cause: error.to_string(),
                    kind: error.kind,
                }
            }
            bpf::Error::Duplicate { name, .. }
            | bpf::Error::Undefined { name, .. }
            | bpf::Error::Signature { name, .. }
            | bpf::Error::Invalid { name, .. }
            | bpf::Error::Link { name, .. } => Fault {
                line: self.line_of(name),
                ..Fault::in_file(error)
            },
            _ => Fault::in_file(error),
        }
    }

    /// Where a name is defined, or else first used.
    pub(crate) fn line_of(&self, name: &str) -> Option<usize> {
        let name = name.trim_start_matches('%');
        let declared = || {
            self.header
                .symbols()
                .find(|symbol| symbol.get_ref() == name)
        };
        let used = || {
            self.functions
                .iter()
                .find_map(|function| function.uses.get(name))
        };
        (self.function(name).map(|function| function.line))
            .or_else(|| declared().map(|symbol| self.header.line(symbol)))
            .or_else(|| used().map(|used| used.line))
    }
}
