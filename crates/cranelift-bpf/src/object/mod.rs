//! The object that a module becomes: its sections, symbols, BTF and ELF.

mod contents;
mod elf;
mod info;
mod jump_tables;
mod layout;
mod prune;
mod reach;
mod request;
mod sanitize;
mod types;
mod warnings;

pub(crate) use layout::{Item, Layout, Section, SectionKind};
pub(crate) use types::{describe_symbols, plain_type, variable_type};
