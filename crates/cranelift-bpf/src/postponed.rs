//! The functions that are compiled only when one of them is asked for by name.

use rustc_hash::FxHashMap;

use crate::environment::Names;
use crate::{CompileError, CompiledFunction, CompiledModule, Error, Result};

/// Every function of a module that has postponed some.
#[derive(Debug)]
pub(crate) struct Whole {
    pub functions: Vec<CompiledFunction>,
    errors: FxHashMap<usize, CompileError>,
}

impl CompiledModule {
    pub(crate) fn whole(&self) -> Option<&Whole> {
        let postponed = self.postponed.as_ref()?;
        Some(self.whole.get_or_init(|| {
            let (mut functions, mut errors) = (self.functions.clone(), FxHashMap::default());
            let names = Names::new(
                &self.symbols,
                &self.layout,
                &self.types,
                &self.lines,
                self.target,
            );
            for (index, compiled) in postponed.compile(&names) {
                match compiled {
                    Ok(function) => functions[index] = function,
                    Err(error) => _ = errors.insert(index, error),
                }
            }
            Whole { functions, errors }
        }))
    }

    pub(crate) fn is_postponed(&self, index: usize) -> bool {
        (self.postponed.as_ref()).is_some_and(|postponed| postponed.contains(index))
    }

    /// The function at `index`, with its instructions.
    pub(crate) fn code(&self, index: usize) -> &CompiledFunction {
        match self.is_postponed(index) {
            true => &self.functions()[index],
            false => &self.functions[index],
        }
    }

    pub(crate) fn general_form(&self, index: usize) -> usize {
        self.functions[index].general_form.unwrap_or(index)
    }

    /// The index of a function at which a run or a flat image can start.
    pub(crate) fn entry_point(&self, function: &str) -> Result<usize> {
        let index = self.general_form(self.index_of(function)?);
        if !self.functions[index].has_plain_convention {
            let cause = "it uses its caller's frame, and so cannot be an entry point";
            return Err(Error::link(function, cause));
        }
        let whole = self.is_postponed(index).then(|| self.whole()).flatten();
        match whole.and_then(|whole| whole.errors.get(&index)) {
            Some(error) => Err(self.lines.locate(error.clone())),
            None => Ok(index),
        }
    }
}
