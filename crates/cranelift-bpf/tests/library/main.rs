//! The library through its public API, with no kernel.

mod arenas;
mod building;
mod data;
mod elf;
mod functions;
mod guards;
mod helpers;
mod image;
mod indirect;
mod instance;
mod maps;
mod optimiser;
mod support;
mod targets;
mod warnings;
