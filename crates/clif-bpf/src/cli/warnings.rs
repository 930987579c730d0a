//! `warning:` lines, and `--deny-warnings`.

use std::cell::Cell;
use std::fmt::Display;

use anyhow::{Result, ensure};
use clap::Args;
use cranelift_bpf::CompiledModule;

use super::{Input, output};

#[derive(Args)]
#[command(next_help_heading = "Warnings")]
pub struct Warnings {
    /// Fail if there is any warning
    #[arg(long)]
    deny_warnings: bool,
    #[arg(skip)]
    count: Cell<usize>,
}

impl Warnings {
    pub fn are_denied(&self) -> bool {
        self.deny_warnings
    }

    pub fn report(&self, warning: impl Display) {
        self.count.set(self.count.get() + 1);
        output::report(format_args!("warning: {warning}"));
    }

    pub fn report_module(&self, file: &Input, module: &CompiledModule) {
        file.warnings(module)
            .iter()
            .for_each(|text| self.report(text));
    }

    /// Fails if warnings are denied, and one was reported.
    pub fn check(&self) -> Result<()> {
        let count = self.count.get();
        ensure!(
            !self.deny_warnings || count == 0,
            "--deny-warnings refuses {count} warning{}",
            if count == 1 { "" } else { "s" }
        );
        Ok(())
    }
}
