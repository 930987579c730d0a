//! What the passes ask about a function. Nothing here changes code.
//!
//! Three analyses model values: `ranges`, `provenance` and `needs`. `accesses` asks the first two of
//! CLIF, for guards and warnings. The others are about time.

pub(crate) mod accesses;
mod graph;
pub(crate) mod lifetimes;
pub(crate) mod liveness;
pub(crate) mod needs;
pub(crate) mod pressure;
pub(crate) mod provenance;
pub(crate) mod ranges;
pub(crate) mod sharing;
pub(crate) mod slot_paths;

pub(crate) use self::graph::Graph;
pub(crate) use self::liveness::Liveness;
pub(crate) use self::needs::Needs;
pub(crate) use self::provenance::Escapes;
