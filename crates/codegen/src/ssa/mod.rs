//! The passes over machine IR that come before register allocation.

pub(crate) mod bounds;
pub(crate) mod cfg;
mod constants;
mod extensions;
mod fits;
pub(crate) mod lifetimes;
mod links;
pub(crate) mod pointees;
pub(crate) mod schedule;
mod sets;
mod signs;
pub(crate) mod sink;
