//! What stands for the kernel on systems other than Linux.

use anyhow::{Result, bail};
use cranelift_bpf::CompiledModule;

use super::run::{Engine, Fill};
use super::{Input, Verify};
use crate::Options;

const NEEDS_LINUX: &str = "loading a program needs Linux";

pub fn verify(_: &Verify) -> Result<bool> {
    bail!(NEEDS_LINUX)
}

pub fn prepare(_: &mut Input, _: &mut Options) -> Result<()> {
    bail!(NEEDS_LINUX)
}

pub fn load(_: &Input, _: &CompiledModule, _: &Fill) -> Result<Box<dyn Engine>> {
    bail!(NEEDS_LINUX)
}
