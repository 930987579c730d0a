//! The passes over machine IR that come before register allocation.

pub(crate) mod bounds;
pub(crate) mod cfg;
mod constants;
mod extensions;
pub(crate) mod lifetimes;
pub(crate) mod pointees;
pub(crate) mod schedule;
pub(crate) mod sink;
