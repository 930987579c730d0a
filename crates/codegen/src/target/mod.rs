//! What the machine that will run the code has.

mod arch;
mod quirks;

use std::fmt;
use std::str::FromStr;

use cranelift_bpf_asm::Endianness;

pub use arch::Arch;
pub use quirks::{Kernels, QUIRKS, Quirk, QuirkRow};

/// A level of the instruction set, as LLVM's `-mcpu` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cpu {
    /// The original instructions.
    V1,
    /// Adds the less-than jumps.
    V2,
    /// Adds 32-bit jumps and the atomics of Linux 5.12.
    V3,
    /// Adds sign extension, signed division, `bswap`, the long jump and `may_goto`.
    V4,
}

/// A release of Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelVersion {
    /// The 6 of 6.12.
    pub major: u16,
    /// The 12 of 6.12.
    pub minor: u16,
}

impl KernelVersion {
    /// The release `major.minor`.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }
}

/// One thing that a target may have or lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// The jumps `<`, `<=`, `s<` and `s<=`.
    LessThanJumps,
    /// Jumps that compare 32 bits.
    Jump32,
    /// Every atomic operation besides a plain add.
    FetchAtomics,
    /// Sign-extending moves and loads.
    SignExtension,
    /// Signed division and remainder.
    SignedDivision,
    /// The byte swap that does not depend on the byte order.
    ByteSwap,
    /// The jump with a 32-bit offset.
    LongJump,
    /// The verifier follows a stored immediate into the stack, and takes one through the context.
    TrackedStoreImmediate,
    /// The `may_goto` instruction.
    MayGoto,
    /// The verifier rounds each frame up to 16 bytes, not 32. It does so only with the JIT on.
    CompactFrames,
    /// `bpf_throw`, which ends the program from any depth.
    Exceptions,
    /// Arenas: their map, their casts, and loads and stores through their pointers.
    Arenas,
    /// The verifier removes the spills around a call that it makes inline.
    FastCalls,
    /// The load-acquire and store-release instructions.
    AcquireRelease,
    /// `gotox`, and the map that holds its targets.
    JumpTables,
    /// A static function takes arguments past the fifth through r11.
    StackArguments,
    /// A chain of calls may have sixteen frames, not eight.
    SixteenFrames,
    /// Global variables of which each CPU has its own.
    PerCpuData,
}

impl Feature {
    /// Every feature.
    pub const ALL: &[Feature] = &[
        Feature::LessThanJumps,
        Feature::Jump32,
        Feature::FetchAtomics,
        Feature::SignExtension,
        Feature::SignedDivision,
        Feature::ByteSwap,
        Feature::LongJump,
        Feature::TrackedStoreImmediate,
        Feature::MayGoto,
        Feature::CompactFrames,
        Feature::Exceptions,
        Feature::Arenas,
        Feature::FastCalls,
        Feature::AcquireRelease,
        Feature::JumpTables,
        Feature::StackArguments,
        Feature::SixteenFrames,
        Feature::PerCpuData,
    ];

    /// The first release of Linux that has the feature, on x86-64.
    pub const fn first_kernel(self) -> KernelVersion {
        match self {
            Feature::LessThanJumps => KernelVersion::new(4, 14),
            Feature::Jump32 => KernelVersion::new(5, 1),
            Feature::FetchAtomics => KernelVersion::new(5, 12),
            Feature::TrackedStoreImmediate => KernelVersion::new(6, 4),
            Feature::SignExtension
            | Feature::SignedDivision
            | Feature::ByteSwap
            | Feature::LongJump => KernelVersion::new(6, 6),
            Feature::Exceptions => KernelVersion::new(6, 7),
            Feature::MayGoto | Feature::CompactFrames | Feature::Arenas => KernelVersion::new(6, 9),
            Feature::FastCalls => KernelVersion::new(6, 12),
            Feature::AcquireRelease => KernelVersion::new(6, 15),
            Feature::JumpTables => KernelVersion::new(6, 19),
            Feature::StackArguments | Feature::SixteenFrames => KernelVersion::new(7, 2),
            Feature::PerCpuData => KernelVersion::new(7, 3),
        }
    }

    /// The first level that has the feature, if it is part of one.
    const fn first_cpu(self) -> Option<Cpu> {
        match self {
            Feature::LessThanJumps => Some(Cpu::V2),
            Feature::Jump32 | Feature::FetchAtomics => Some(Cpu::V3),
            Feature::SignExtension
            | Feature::SignedDivision
            | Feature::ByteSwap
            | Feature::LongJump
            | Feature::TrackedStoreImmediate
            | Feature::MayGoto => Some(Cpu::V4),
            _ => None,
        }
    }

    const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// A byte order and a set of features. The default is little-endian v3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    endianness: Endianness,
    features: u32,
    kernel: Option<KernelVersion>,
    arch: Option<Arch>,
}

impl Default for Target {
    fn default() -> Self {
        Self::for_cpu(Cpu::V3)
    }
}

impl Target {
    /// The instructions of one level, for any kernel that has them. Little-endian.
    pub fn for_cpu(cpu: Cpu) -> Self {
        Self::having(None, |feature| {
            feature.first_cpu().is_some_and(|first| first <= cpu)
        })
    }

    /// All that one kernel has on x86-64, with its JIT on. Little-endian. For another machine, add
    /// [`with_arch`](Self::with_arch).
    pub fn for_kernel(kernel: KernelVersion) -> Self {
        Self::having(Some(kernel), |feature| feature.first_kernel() <= kernel)
    }

    fn having(kernel: Option<KernelVersion>, has: impl Fn(Feature) -> bool) -> Self {
        let features = Feature::ALL
            .iter()
            .filter(|&&feature| has(feature))
            .fold(0, |set, feature| set | feature.bit());
        Self {
            endianness: Endianness::Little,
            features,
            kernel,
            arch: None,
        }
    }

    /// The same target without the instructions above `cpu`.
    #[must_use]
    pub fn limited_to(self, cpu: Cpu) -> Self {
        let above = Self::having(None, |feature| {
            // No level promises these, and only v4 allows them.
            let is_later = matches!(
                feature,
                Feature::AcquireRelease | Feature::JumpTables | Feature::StackArguments
            );
            feature.first_cpu().is_some_and(|first| first > cpu) || (is_later && cpu < Cpu::V4)
        });
        Self {
            features: self.features & !above.features,
            ..self
        }
    }

    /// The same target on the machine `arch`, and big-endian if that is s390x.
    ///
    /// A target that names a kernel loses the features that this machine's JIT is not known to
    /// have in that release. A level keeps its instructions.
    #[must_use]
    pub fn with_arch(self, arch: Arch) -> Self {
        let lacked = Self::having(None, |feature| {
            self.kernel.is_some_and(|kernel| {
                feature.first_kernel() <= kernel && !arch.has(feature, kernel)
            })
        });
        Self {
            endianness: match arch {
                Arch::S390x => Endianness::Big,
                _ => self.endianness,
            },
            features: self.features & !lacked.features,
            arch: Some(arch),
            ..self
        }
    }

    /// The same target in another byte order.
    #[must_use]
    pub fn with_endianness(self, endianness: Endianness) -> Self {
        Self { endianness, ..self }
    }

    /// The same target with one more feature.
    #[must_use]
    pub fn with(self, feature: Feature) -> Self {
        Self {
            features: self.features | feature.bit(),
            ..self
        }
    }

    /// The same target with one feature fewer.
    #[must_use]
    pub fn without(self, feature: Feature) -> Self {
        Self {
            features: self.features & !feature.bit(),
            ..self
        }
    }

    /// Whether the target has `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        self.features & feature.bit() != 0
    }

    /// The byte order.
    pub fn endianness(&self) -> Endianness {
        self.endianness
    }

    /// The kernel that the target was made for, if one was named.
    pub fn kernel(&self) -> Option<KernelVersion> {
        self.kernel
    }

    /// The machine that the target was made for, if one was named.
    pub fn arch(&self) -> Option<Arch> {
        self.arch
    }

    /// Whether the verifier takes an access to a packet or a map value at any alignment. Kernels for
    /// RISC-V and LoongArch may be built so that it does not.
    pub(crate) fn takes_unaligned_accesses(&self) -> bool {
        !matches!(self.arch, Some(Arch::Riscv64 | Arch::Loongarch64))
    }

    /// The most frames along a chain of calls.
    #[doc(hidden)]
    pub fn most_frames(&self) -> usize {
        if self.has(Feature::SixteenFrames) {
            16
        } else {
            8
        }
    }

    /// Whether an arena takes atomics, which came a release after it.
    pub(crate) fn has_atomics_in_arenas(&self) -> bool {
        (self.kernel).is_none_or(|kernel| kernel >= KernelVersion::new(6, 10))
    }

    /// Whether the JIT takes an `and`, `or` or `xor` that fetches from an arena. x86-64's does not.
    pub(crate) fn fetches_logic_in_arenas(&self) -> bool {
        self.arch == Some(Arch::Arm64)
    }

    /// What the verifier counts for a frame of this many bytes.
    #[doc(hidden)]
    pub fn rounded_frame(&self, bytes: u64) -> u64 {
        if self.has(Feature::CompactFrames) {
            bytes.next_multiple_of(16)
        } else {
            bytes.max(1).next_multiple_of(32)
        }
    }
}

/// Text that names no level, kernel release or machine.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}")]
pub struct ParseTargetError {
    text: String,
    expected: &'static str,
}

impl FromStr for Cpu {
    type Err = ParseTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "v1" => Ok(Cpu::V1),
            "v2" => Ok(Cpu::V2),
            "v3" => Ok(Cpu::V3),
            "v4" => Ok(Cpu::V4),
            _ => Err(ParseTargetError {
                text: text.into(),
                expected: "one of v1, v2, v3 and v4",
            }),
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", *self as u8 + 1)
    }
}

impl FromStr for KernelVersion {
    type Err = ParseTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('.')
            .and_then(|(major, minor)| Some(Self::new(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| ParseTargetError {
                text: text.into(),
                expected: "a kernel release such as 6.12",
            })
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
