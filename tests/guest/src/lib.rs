//! Linux guests in QEMU, for tests that load BPF programs.
//!
//! A guest has one CPU, no disk and no network device. Its only process is an agent that does
//! what the host asks over a virtio serial port.
//!
//! ```no_run
//! use guest::{Input, Kernel};
//!
//! let object = Kernel::V6_12.guest().load(&std::fs::read("filter.o")?)?;
//! let output = object.program("filter")?.run(&Input::packet(&[0; 64]))?;
//! assert_eq!(output.value, 2);
//! # anyhow::Ok(())
//! ```

mod aya_map;
mod cilium;
mod initrd;
mod kernel;
mod machine;
mod map;
mod object;
mod process;
mod program;
#[doc(hidden)]
pub mod protocol;
mod syscall;

pub use aya_map::aya_map_data;
pub use cilium::Pinned;
pub use kernel::Kernel;
pub use machine::Guest;
pub use map::{Map, MapBtf, MapSpec};
pub use object::Object;
pub use process::{Child, built};
pub use program::{Input, Output, Program, RawProgram, program_type};
pub use protocol::{Finished, LoadOptions, Loader, Log, Refusal};
pub use syscall::Descriptor;
