//! The passes that come after register allocation.

pub(crate) mod coalesce;
pub(crate) mod emit;
pub(crate) mod flow;
pub(crate) mod frame;
pub(crate) mod hoist;
pub(crate) mod layout;
pub(crate) mod liveness;
pub(crate) mod relax;
pub(crate) mod shelter;
pub(crate) mod stores;
pub(crate) mod values;
