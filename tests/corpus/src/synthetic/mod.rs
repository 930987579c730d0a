//! Generated modules of any size, to see how time and memory grow.

mod branches;
mod calls;
mod draft;
mod straight;
mod symbols;

use anyhow::{Context, Result, bail};
use cranelift_bpf::{BpfModule, Error, ErrorKind};

use self::draft::Draft;
use crate::timing;

/// The sizes, in each shape's own unit.
pub const SIZES: [usize; 3] = [1_000, 10_000, 100_000];

/// The instructions in the one small function that is measured.
pub const SMALL: usize = 100;

/// A kind of module that can be made in any size.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Its name in a table and on a command line.
    pub name: &'static str,
    /// What its size counts.
    pub unit: &'static str,
    /// Whether it needs more stack than there is, so that its refusal is what is measured.
    pub overflows: bool,
    /// Whether filling the module is measured too, because that is where the library does the work.
    pub includes_declarations: bool,
    generate: Generator,
}

type Generator = fn(&mut Draft, usize) -> Result<()>;

const INSTRUCTIONS: &str = "instructions";

impl Shape {
    /// A chain of tests, each with an exit of its own.
    pub const MANY_BLOCKS: Self = Self::new("many-blocks", INSTRUCTIONS, branches::many_blocks);

    /// Every shape.
    pub const ALL: [Self; 18] = {
        use {branches::*, calls::*, straight::*, symbols::*};
        [
            Self::new("one-block", INSTRUCTIONS, one_block),
            Self::MANY_BLOCKS,
            Self::new("high-pressure", INSTRUCTIONS, high_pressure),
            Self::new("many-functions", INSTRUCTIONS, many_functions),
            Self::new("distinct-results", "rules", distinct_results),
            Self::new("shared-target", "rules", shared_target),
            Self::new("band-chain", INSTRUCTIONS, band_chain),
            Self::new("large-table", "cases", large_table),
            Self::new("loop-nest", INSTRUCTIONS, loop_nest),
            Self::new("long-memcmps", "bytes", long_memcmps),
            Self::new("inlined-calls", "calls", inlined_calls),
            Self::new("inlined-chain", INSTRUCTIONS, inlined_chain),
            Self::new("typed-maps", "types", typed_maps).with_declarations(),
            Self::new("data-with-addresses", "loads", data_with_addresses),
            Self::new("unproved-indices", "loads", unproved_indices),
            Self::new("scored-rules", "rules", scored_rules),
            Self::new("rotating-parameters", "arguments", rotating_parameters).overflowing(),
            Self::new("live-across-calls", INSTRUCTIONS, live_across_calls).overflowing(),
        ]
    };

    const fn new(name: &'static str, unit: &'static str, generate: Generator) -> Self {
        Self {
            name,
            unit,
            overflows: false,
            includes_declarations: false,
            generate,
        }
    }

    const fn overflowing(mut self) -> Self {
        self.overflows = true;
        self
    }

    const fn with_declarations(mut self) -> Self {
        self.includes_declarations = true;
        self
    }

    /// The shape with this name.
    pub fn named(name: &str) -> Result<Self> {
        let shape = Self::ALL.into_iter().find(|shape| shape.name == name);
        shape.with_context(|| format!("use one of {}", Self::ALL.map(|s| s.name).join(", ")))
    }

    /// Prepares a module of `size` units, or a few more, and gives the work to be measured.
    pub fn work(self, size: usize) -> Result<impl FnOnce() -> Result<()>> {
        let build = move || self.draft(size, None).map(|draft| draft.module);
        let built = (!self.includes_declarations).then(build).transpose()?;
        Ok(move || self.compile(built.map_or_else(build, Ok)?))
    }

    /// The functions of that module, as text.
    pub fn clif(self, size: usize) -> Result<String> {
        let draft = self.draft(size, Some(String::new()))?;
        Ok(draft.clif.unwrap_or_default())
    }

    fn draft(self, size: usize, clif: Option<String>) -> Result<Draft> {
        let mut draft = Draft::new(clif)?;
        (self.generate)(&mut draft, size)?;
        Ok(draft)
    }

    fn compile(self, module: BpfModule) -> Result<()> {
        match timing::compile(module) {
            Ok(_) if self.overflows => bail!("it was not refused for its stack"),
            Err(error) if self.overflows && is_overflow(&error) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

fn is_overflow(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(Error::Compile { error, .. }) if error.kind == ErrorKind::StackOverflow
    )
}
