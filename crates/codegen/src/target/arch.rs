//! The machines that Linux has a 64-bit JIT for, and where their JITs lag behind x86-64's.

use std::fmt;
use std::str::FromStr;

use crate::{Feature, KernelVersion, ParseTargetError};

/// The machine whose JIT will run the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// x86-64, whose JIT has each instruction from the release that brings it.
    X86_64,
    /// 64-bit Arm.
    Arm64,
    /// 64-bit RISC-V.
    Riscv64,
    /// IBM Z, which is big-endian.
    S390x,
    /// 64-bit PowerPC.
    Ppc64,
    /// 64-bit LoongArch.
    Loongarch64,
}

/// Each machine, with the kernel's name for it and then Rust's.
const NAMES: [(Arch, &str, &str); 6] = [
    (Arch::X86_64, "x86_64", "x86_64"),
    (Arch::Arm64, "arm64", "aarch64"),
    (Arch::Riscv64, "riscv64", "riscv64"),
    (Arch::S390x, "s390x", "s390x"),
    (Arch::Ppc64, "ppc64", "powerpc64"),
    (Arch::Loongarch64, "loongarch64", "loongarch64"),
];

impl Arch {
    /// The machine that this code was built for, if it is one of these.
    pub fn host() -> Option<Self> {
        std::env::consts::ARCH.parse().ok()
    }

    /// Whether `kernel` is known to have `feature` on this machine, as it is configured by default.
    pub(crate) fn has(self, feature: Feature, kernel: KernelVersion) -> bool {
        let is_signed_or_long = matches!(
            feature,
            Feature::SignExtension
                | Feature::SignedDivision
                | Feature::ByteSwap
                | Feature::LongJump
        );
        let needs_jit = matches!(
            feature,
            Feature::Exceptions
                | Feature::Arenas
                | Feature::AcquireRelease
                | Feature::JumpTables
                | Feature::StackArguments
                | Feature::PerCpuData
        );
        let first = match (self, feature) {
            (Arch::X86_64, _) => feature.first_kernel(),
            (Arch::Arm64, Feature::Exceptions | Feature::Arenas) => KernelVersion::new(6, 12),
            _ if needs_jit => return false,
            // The verifier rounds to 16 only for a JIT, and this one is off by default.
            (Arch::Riscv64, Feature::CompactFrames) => return false,
            (Arch::Arm64, Feature::FetchAtomics) => KernelVersion::new(5, 18),
            (Arch::Arm64, _) => feature.first_kernel(),
            // The long-term releases whose JITs have them. Earlier ones may too.
            (_, Feature::FetchAtomics) => KernelVersion::new(6, 1),
            _ if is_signed_or_long => KernelVersion::new(6, 12),
            _ => feature.first_kernel(),
        };
        first <= kernel
    }
}

/// Takes the kernel's name, such as `arm64`, or Rust's, such as `aarch64`.
impl FromStr for Arch {
    type Err = ParseTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = (NAMES.iter()).find(|&&(_, name, other)| text == name || text == other);
        found.map(|&(arch, ..)| arch).ok_or(ParseTargetError {
            text: text.into(),
            expected: "one of x86_64, arm64, riscv64, s390x, ppc64 and loongarch64",
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}
