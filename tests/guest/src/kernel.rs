//! The kernels, and where they come from.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;

use crate::Guest;
use crate::process::{output_of, profile_directory};

/// One of Debian's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kernel {
    /// Linux 5.10 on x86-64.
    V5_10,
    /// Linux 6.1 on x86-64.
    V6_1,
    /// Linux 6.12 on x86-64.
    V6_12,
    /// The latest in Debian's backports, on x86-64.
    Newest,
    /// Linux 6.1 on big-endian s390x. Its agent can only call bpf(2).
    S390x,
}

impl Kernel {
    /// The kernels for x86-64, oldest first.
    pub const X86: [Kernel; 4] = [Kernel::V5_10, Kernel::V6_1, Kernel::V6_12, Kernel::Newest];

    /// A guest that the whole process shares, booted on first use. It ends with the process.
    ///
    /// # Panics
    ///
    /// If it does not boot.
    pub fn guest(self) -> &'static Guest {
        static GUESTS: [OnceLock<Result<Guest>>; 5] = [const { OnceLock::new() }; 5];
        match GUESTS[self as usize].get_or_init(|| Guest::boot(self)) {
            Ok(guest) => guest,
            Err(error) => panic!("{error:#}"),
        }
    }

    /// Whether the machine is big-endian.
    pub fn is_big_endian(self) -> bool {
        self == Kernel::S390x
    }

    /// The directory that `fetch-kernel` fills, once it is full.
    pub(crate) fn fetch(self) -> Result<PathBuf> {
        let directory = profile_directory()?
            .with_file_name("guests")
            .join(self.to_string());
        let source = match self {
            Kernel::V5_10 => ["bullseye", "amd64", "linux-image-cloud-amd64"],
            Kernel::V6_1 => ["bookworm", "amd64", "linux-image-cloud-amd64"],
            Kernel::V6_12 => ["bookworm", "amd64", "linux-image-6.12-cloud-amd64"],
            Kernel::Newest => ["trixie-backports", "amd64", "linux-image-cloud-amd64"],
            Kernel::S390x => ["bookworm", "s390x", "linux-image-s390x"],
        };
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fetch-kernel");
        output_of(Command::new(script).args(source).arg(&directory))?;
        Ok(directory)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Kernel::V5_10 => "5.10",
            Kernel::V6_1 => "6.1",
            Kernel::V6_12 => "6.12",
            Kernel::Newest => "newest",
            Kernel::S390x => "s390x",
        })
    }
}
