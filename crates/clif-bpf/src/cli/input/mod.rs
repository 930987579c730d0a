//! The file that a command works on: CLIF text, or LLVM bitcode.

mod bitcode;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Error, Result};
use cranelift_bpf::{CompiledModule, Endianness};

use self::bitcode::Bitcode;
use super::{TargetArgs, Warnings};
use crate::{Call, ClifFile, Options};

pub enum Input {
    Clif(Box<ClifFile>),
    Bitcode(Bitcode),
}

impl Input {
    /// The file, and the options with which to compile it for `target`.
    pub fn read(path: &Path, target: &TargetArgs, warnings: &Warnings) -> Result<(Self, Options)> {
        let (name, mut options) = (path.display().to_string(), Options::from(target.config()));
        let mut bytes = Vec::new();
        let file = File::open(path).and_then(|file| {
            (&file).take(4).read_to_end(&mut bytes)?;
            Ok(file)
        });
        let mut file = file.with_context(|| name.clone())?;
        let is_named_so =
            |end: &std::ffi::OsStr| ["bc", "ll"].iter().any(|it| end.eq_ignore_ascii_case(it));
        if cranelift_bpf_bitcode::is_bitcode(&bytes) || path.extension().is_some_and(is_named_so) {
            file.read_to_end(&mut bytes).with_context(|| name.clone())?;
            let is_order_chosen = target.target.is_some() || target.arch.is_some();
            let bitcode = Bitcode::new(name, bytes, &mut options, is_order_chosen)?;
            return Ok((Self::Bitcode(bitcode), options));
        }

        let file = ClifFile::read_from(&name, bytes.chain(file))?;
        let (chosen, other) = match options.config.endianness {
            Endianness::Little => ("bpfel", "bpfeb"),
            Endianness::Big => ("bpfeb", "bpfel"),
        };
        let names = |wanted| file.targets.iter().any(|triple| triple.starts_with(wanted));
        if names(other) && !names(chosen) {
            warnings.report(format_args!(
                "{name}: compiling for {chosen}, since `target` lines choose nothing; use --target {other}"
            ));
        }
        Ok((Self::Clif(file.into()), options))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Clif(file) => file.name(),
            Self::Bitcode(file) => &file.name,
        }
    }

    pub fn as_clif(&self) -> Option<&ClifFile> {
        match self {
            Self::Clif(file) => Some(file),
            Self::Bitcode(_) => None,
        }
    }

    /// The functions that can be run.
    pub fn function_names(&self) -> Vec<&str> {
        match self {
            Self::Clif(file) => file.function_names().collect(),
            Self::Bitcode(file) => file.functions.iter().map(|it| &*it.name).collect(),
        }
    }

    /// The name and the section of each program.
    pub fn programs(&self) -> Vec<(&str, &str)> {
        match self {
            Self::Clif(file) => file.programs().collect(),
            Self::Bitcode(file) => (file.functions.iter())
                .filter_map(|it| Some((&*it.name, it.section.as_deref()?)))
                .collect(),
        }
    }

    pub fn call(&self, name: &str, arguments: &[String]) -> Result<Call, String> {
        match self {
            Self::Clif(file) => file.call(name, arguments),
            Self::Bitcode(file) => {
                let function = file
                    .function(name)
                    .ok_or_else(|| format!("there is no function `{name}`"))?;
                Call::parse(
                    name,
                    &function.signature,
                    function.section.is_some(),
                    arguments,
                )
            }
        }
    }

    /// A module that has at least `function`, or else everything.
    pub fn compile(&self, function: Option<&str>, options: &Options) -> Result<CompiledModule> {
        match (self, function) {
            (Self::Clif(file), Some(name)) => Ok(file.compile_function(name, options)?),
            (Self::Clif(file), None) => Ok(file.compile(options)?),
            (Self::Bitcode(file), _) => file.compile(None, options),
        }
    }

    pub fn compile_wrapper(&self, name: &str, options: &Options) -> Result<CompiledModule> {
        match self {
            Self::Clif(file) => Ok(file.compile_wrapper(name, options)?),
            Self::Bitcode(file) => file.compile(file.function(name), options),
        }
    }

    pub fn emit(&self, module: &CompiledModule) -> Result<Vec<u8>> {
        module.emit().map_err(|error| match self {
            Self::Clif(file) => file.locate(&error).into(),
            Self::Bitcode(file) => Error::from(error).context(file.name.clone()),
        })
    }

    /// The warnings of a module that was compiled from this file, each with its place.
    pub fn warnings(&self, module: &CompiledModule) -> Vec<String> {
        match self {
            Self::Clif(file) => file.warnings(module).collect(),
            Self::Bitcode(file) => (module.warnings().iter())
                .map(|warning| match warning.source_line {
                    Some(_) => warning.to_string(),
                    None => format!("{}: {warning}", file.name),
                })
                .collect(),
        }
    }
}
