//! Fits a file to a load that leaves nothing behind.

use anyhow::{Result, bail, ensure};
use cranelift_bpf::Endianness;

use crate::cli::Input;
use crate::error::Fault;
use crate::test::PacketKind;
use crate::{ClifFile, Options};

const NO_EXTERNS: &str = "aya resolves no kernel functions, ksyms or kconfig: use `verify --libbpf`, or load the \
     object with `bpftool prog loadall`";

/// The verifier's log gets line numbers too.
pub fn prepare_for_any_loader(file: &mut Input, options: &mut Options) -> Result<()> {
    let is_little = options.config.endianness == Endianness::Little;
    ensure!(
        is_little == cfg!(target_endian = "little"),
        "this kernel has the other byte order: change --target"
    );
    options.numbers_lines = true;
    match file {
        Input::Clif(file) => file
            .header
            .maps
            .values_mut()
            .for_each(|map| map.pinned = false),
        Input::Bitcode(file) => file.is_trial = true,
    }
    Ok(())
}

/// Fits a file to aya.
pub fn prepare(file: &mut Input, options: &mut Options) -> Result<()> {
    prepare_for_any_loader(file, options)?;
    options.config.jump_tables = false;
    match file {
        Input::Clif(file) => prepare_clif(file, options),
        Input::Bitcode(file) => {
            if let Some(name) = &file.first_import {
                bail!(
                    "{}: `{name}` is not defined here, and {NO_EXTERNS}",
                    file.name
                );
            }
            file.is_for_aya = true;
            Ok(())
        }
    }
}

fn prepare_clif(file: &mut ClifFile, options: &mut Options) -> Result<()> {
    let header = &file.header;
    let kfuncs = (header.externs.iter())
        .filter(|(_, external)| external.kernel)
        .map(|(name, _)| name);
    if let Some(name) = kfuncs
        .chain(header.ksyms.keys())
        .chain(header.kconfig.keys())
        .next()
    {
        let cause = format!("`{name}` comes from the kernel, and {NO_EXTERNS}");
        bail!(file.error(Fault::at(header.line(name), cause)));
    }
    // aya cannot read initial entries from an object, so `load` sets them. Compiling checks them.
    if header.maps.iter().any(|(_, map)| !map.entries.is_empty()) {
        file.compile(options)?;
        options.fills_maps = false;
    }
    for program in file.header.programs.values_mut() {
        if PacketKind::of_section(&program.section) == Some(PacketKind::Tc) {
            program.section = "classifier".into();
        }
    }
    Ok(())
}

/// The initial entries that the object lacks: a map, an index, and a program or a map.
pub fn map_entries(file: &Input) -> Result<Vec<(String, u32, String)>> {
    let file = match file {
        Input::Clif(file) => file,
        Input::Bitcode(file) => return Ok(file.map_entries.clone()),
    };
    let mut entries = Vec::new();
    for (map, definition) in file.header.maps.iter() {
        let numbered = file.header.numbered(&definition.entries);
        for (index, name, _) in numbered.map_err(|fault| file.error(fault))? {
            entries.push((map.get_ref().clone(), index, name.into()));
        }
    }
    Ok(entries)
}
