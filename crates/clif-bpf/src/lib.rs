//! Reads `.clif` files with a `;;!` header, compiles them to BPF, and runs their `; run:` lines.
//!
//! This is the library behind the `clif-bpf` tool. To generate BPF from a program of your own,
//! use [`cranelift_bpf`].
//!
//! ```
//! use clif_bpf::{ClifFile, Config};
//!
//! let text = "
//! function %double(i32) -> i32 {
//! block0(v0: i32):
//!     v1 = iadd v0, v0
//!     return v1
//! }
//! ; run: %double(21) == 42";
//! let report = ClifFile::parse("double.clif", text)?.test(Config::default());
//! assert_eq!(report.passed, 1);
//! # Ok::<(), clif_bpf::Error>(())
//! ```

#[doc(hidden)]
pub mod cli;
mod compile;
mod config;
mod error;
mod header;
mod read;
mod test;
mod wrapper;

pub use compile::Options;
pub use config::Config;
pub use error::Error;
pub use read::ClifFile;
pub use test::{Call, Ending, Garbage, Report, RunLine};
pub use wrapper::WRAPPER;
