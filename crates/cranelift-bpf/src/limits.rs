//! The most that a module may hold, and the names that it may use.

use crate::{Error, Result};

/// Functions, and apart from those, data objects, maps and CO-RE values.
pub(crate) const SYMBOLS: usize = 1 << 20;
/// Bytes in the name of a symbol or section.
pub(crate) const NAME_BYTES: usize = 4096;
/// Instructions in one function. The kernel takes a million in a whole program.
pub(crate) const INSTRUCTIONS: usize = 1 << 24;
/// Bytes in a data section. The verifier takes no greater offset into a map's value.
pub(crate) const SECTION_BYTES: usize = 1 << 29;
/// The alignment of data.
pub(crate) const ALIGNMENT: u64 = 1 << 16;
/// Sections. With one section of relocations each, they still have 16-bit numbers.
pub(crate) const SECTIONS: usize = 32_000;
/// The index of an initial entry of a map. The object holds eight bytes for each index up to it.
pub(crate) const MAP_ENTRY_INDEX: u32 = 1 << 20;
/// Bytes in a per-CPU map's value.
pub(crate) const PER_CPU_BYTES: u32 = 32 << 10;

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid(name, "a name cannot be empty"));
    }
    if name.len() > NAME_BYTES {
        let start = &name[..name.floor_char_boundary(32)];
        return Err(Error::invalid(
            format!("{start}..."),
            format!("a name may have at most {NAME_BYTES} bytes"),
        ));
    }
    Ok(())
}

/// Checks that there is room for `name` beside `count` other symbols.
pub(crate) fn check_symbol(name: &str, count: usize) -> Result<()> {
    check_name(name)?;
    if count >= SYMBOLS {
        let cause = format!("a module may have at most {SYMBOLS} symbols of one kind");
        return Err(Error::invalid(name, cause));
    }
    Ok(())
}

/// Checks a section's name that the user chose for the symbol `owner`.
pub(crate) fn check_section(owner: &str, section: &str) -> Result<()> {
    const RESERVED: [&str; 8] = [
        ".text", ".maps", ".BTF", ".BTF.ext", ".ksyms", ".kconfig", ".symtab", ".strtab",
    ];
    let fault = if section.is_empty() || section.len() > NAME_BYTES {
        &format!("must have 1 to {NAME_BYTES} bytes")
    } else if section.chars().any(char::is_control) {
        "has a control character"
    } else if RESERVED.contains(&section) || section.starts_with(".rel") {
        "is reserved"
    } else {
        return Ok(());
    };
    let shown = &section[..section.floor_char_boundary(64)];
    let cause = format!("the section name {shown:?} {fault}");
    Err(Error::invalid(owner, cause))
}
