//! What stands for the kernel on systems other than Linux.

use anyhow::{Result, bail};
use cranelift_bpf::CompiledModule;

use super::Verify;
use super::run::{Engine, Fill};
use crate::{ClifFile, Options};

const NEEDS_LINUX: &str = "loading a program needs Linux";

pub fn verify(_: &Verify) -> Result<bool> {
    bail!(NEEDS_LINUX)
}

pub fn prepare(_: &mut ClifFile, _: &mut Options) -> Result<()> {
    bail!(NEEDS_LINUX)
}

pub fn load(_: &ClifFile, _: &CompiledModule, _: &Fill) -> Result<Box<dyn Engine>> {
    bail!(NEEDS_LINUX)
}
