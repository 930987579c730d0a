//! What can be known of a value, apart from any function: its range and its provenance.

mod cond;
mod interval;
mod known;
pub(crate) mod numbers;
mod provenance;
mod range;
mod tnum;
mod transfer;

pub use self::cond::{as_unsigned, mirrored};
pub(crate) use self::cond::{inverse, is_signed, signed};
pub use self::interval::{Interval, Order};
pub(crate) use self::known::Certainty;
pub use self::known::Known;
pub use self::numbers::immediate;
pub(crate) use self::numbers::is_short;
pub(crate) use self::provenance::{Guess, Pointee, Provenance};
pub use self::range::Range;
pub use self::tnum::Tnum;
pub(crate) use self::tnum::low_mask;
