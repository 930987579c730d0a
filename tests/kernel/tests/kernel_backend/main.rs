//! The code generator's output in real kernels. These tests are one binary, to share the guests.

mod branches;
mod founding;
mod run_lines;
mod traps;
mod verifier;

use anyhow::Result;
use clif_bpf::{ClifFile, Config};
use guest::{Guest, Kernel};

/// Each x86 guest with each configuration that it can run.
fn every_target() -> impl Iterator<Item = (&'static Guest, Config)> {
    Kernel::X86.into_iter().flat_map(|kernel| {
        let guest = kernel.guest();
        let configs = kernel_tests::configs(guest).into_iter();
        configs.map(move |config| (guest, config))
    })
}

fn read(path: &str) -> Result<ClifFile> {
    Ok(ClifFile::read(kernel_tests::in_repository(path))?)
}

fn object(file: &ClifFile, config: Config) -> Result<Vec<u8>> {
    Ok(file.compile(&clif_bpf::Options::checked(config))?.emit()?)
}
