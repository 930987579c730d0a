//! The object that a module becomes: its sections, symbols, BTF and ELF.

mod contents;
mod elf;
mod info;
mod layout;
mod reach;
mod request;
mod types;

pub(crate) use layout::{Item, Layout, Section, SectionKind};
pub(crate) use types::{describe_symbols, plain_type, variable_type};
