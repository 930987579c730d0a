//! The passes that shorten the code after register allocation: moves, fills, tails and stores.

mod coalesce;
mod common;
mod fills;
mod flow;
mod hoist;
mod stores;
mod values;

pub(crate) use self::coalesce::coalesce;
pub(crate) use self::common::share_moves;
pub(crate) use self::fills::avoid_fills;
pub(crate) use self::flow::{merge_tails, share_exit};
pub(crate) use self::hoist::hoist_arms;
pub(crate) use self::stores::merge_stores;
pub(crate) use self::values::drop_redundant_moves;
use crate::analysis::liveness::Liveness;
use crate::mir::Allocated;

/// Drops the writes that nothing reads, and brings `liveness` up to date. The blocks must be
/// numbered in the order of their places.
fn drop_dead(code: &mut Allocated, liveness: &mut Liveness) {
    liveness.find_around_cycles(code);
    liveness.drop_dead(code);
}
