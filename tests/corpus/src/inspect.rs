//! Writes all that is known of one module into a folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result};
use cranelift_bpf_bitcode::Reader;
use guest::{Kernel, LoadOptions, Log, Refusal};

use crate::case::{self, Case, Options};
use crate::observe::choose_programs;
use crate::run;

/// Writes the IR, the CLIF, each pass's output, both objects with their assembly and, if there is
/// a kernel, both verifier logs. What was written stays if a later step fails.
pub fn write(
    case: &Case,
    options: Options,
    kernel: Option<(Kernel, Log)>,
    folder: &Path,
) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    let write_object = |name: &str, object: &[u8]| -> Result<()> {
        let path = folder.join(format!("{name}.o"));
        fs::write(&path, object)?;
        let assembly = run(Command::new("llvm-objdump-22")
            .args(["-dr", "--no-show-raw-insn"])
            .arg(&path))?;
        Ok(fs::write(path.with_extension("s"), assembly)?)
    };

    let guest = kernel
        .map(|(kernel, _)| crate::check::boot(kernel))
        .transpose()?;
    let options = guest
        .as_ref()
        .map_or(options, |guest| options.in_guest(guest));
    let text = case.text()?;
    let code = text
        .split_inclusive('\n')
        .filter(|line| !line.trim_start().starts_with(['!', '#']));
    fs::write(folder.join("input.ll"), code.collect::<String>())?;
    let llc = case.llc(options.cpu)?.map_err(Error::msg)?;
    write_object("llc", &llc)?;

    let (bitcode, mut reader) = (case.input()?, Reader::new());
    reader.add(&case.name, &bitcode)?;
    let (module, clif) = reader.read_with_listing(options.isa()?.with_pass_output())?;
    fs::write(folder.join("imported.clif"), clif)?;
    let (compiled, ours) = case::finish(module)?;
    write_object("ours", &ours)?;
    let passes = compiled.functions().iter().flat_map(|function| {
        let heading = |pass| format!("==== {} after {pass}\n", function.name);
        function
            .passes
            .iter()
            .map(move |(pass, text)| heading(pass) + text + "\n")
    });
    fs::write(folder.join("passes.txt"), passes.collect::<String>())?;

    if let Some(((kernel, log), guest)) = kernel.zip(guest) {
        let options = LoadOptions {
            log,
            only: choose_programs(&guest, &llc)?,
            ..LoadOptions::default()
        };
        for (name, object) in [("llc", &llc), ("ours", &ours)] {
            let log = match guest.load_with(object, &options) {
                Ok(object) => {
                    println!("{name}: loads on {kernel}");
                    let programs = object.programs().iter();
                    programs
                        .map(|program| format!("==== {}\n{}\n", program.name(), program.log()))
                        .collect()
                }
                Err(error) => {
                    let refusal = error.downcast::<Refusal>()?;
                    println!("{name}: refused on {kernel}: {}", refusal.reason());
                    format!("{}\n{}", refusal.message, refusal.log)
                }
            };
            fs::write(folder.join(format!("{name}.log")), log)?;
        }
    }
    Ok(())
}
