//! Links Rust programs for BPF, in bpf-linker's place.

mod arguments;
mod files;
mod report;

use std::mem::ManuallyDrop;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cranelift_bpf::{BpfIsa, BpfModule, CompiledModule, Division, Linkage, Module as _};
use cranelift_bpf_bitcode::Reader;

use crate::arguments::{Arguments, Emit};
use crate::files::Input;

/// rustc exports aya's definitions of these for LLVM's sake. The backend has its own.
const MEMORY_ROUTINES: [&str; 5] = ["memcpy", "memmove", "memset", "memcmp", "bcmp"];

fn main() -> ExitCode {
    match Arguments::of_process().and_then(|arguments| link(&arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn link(arguments: &Arguments) -> Result<()> {
    let inputs = arguments.inputs.iter().map(|path| Input::open(path));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    // The process is about to end, so nothing large is freed piece by piece.
    let mut reader = ManuallyDrop::new(Reader::new());
    for input in &inputs {
        if let Some(bytes) = input.bitcode()? {
            reader.add(&input.name, bytes)?;
        }
    }
    let mut exports = arguments.exports()?;
    exports.retain(|name| !MEMORY_ROUTINES.contains(&name.as_str()));
    reader.export_only(exports);

    // rustc checks each division itself.
    let isa =
        BpfIsa::for_target(arguments.target(reader.endianness())?).with_division(Division::Total);
    let bytes = match arguments.emit {
        Emit::Obj => compile(reader.read(isa)?, arguments)?.emit()?,
        Emit::Asm => assembly(&*compile(reader.read(isa)?, arguments)?).into_bytes(),
        Emit::Clif => reader.read_with_listing(isa)?.1.into_bytes(),
    };
    files::write(&arguments.output, &bytes)
}

fn compile(mut module: BpfModule, arguments: &Arguments) -> Result<ManuallyDrop<CompiledModule>> {
    module.set_guards(arguments.guards);
    if arguments.ignore_inline_never {
        let functions = module.declarations().get_functions();
        let statics = functions.filter(|(_, function)| function.linkage == Linkage::Local);
        for id in statics.map(|(id, _)| id).collect::<Vec<_>>() {
            module.set_inline(id, true)?;
        }
    }
    let compiled = ManuallyDrop::new(module.finish()?);
    compiled.warnings().iter().for_each(report::warning);
    let count = compiled.warnings().len();
    ensure!(
        count == 0 || !arguments.deny_warnings,
        "--deny-warnings refuses {count} warning{}",
        if count == 1 { "" } else { "s" }
    );
    Ok(compiled)
}

fn assembly(module: &CompiledModule) -> String {
    let functions = module.functions().iter().filter(|it| !it.is_inlined);
    let blocks = functions.map(|it| format!("{}:\n{}\n", it.name, module.listing(it)));
    blocks.collect()
}
