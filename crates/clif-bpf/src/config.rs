//! The choice of target and optimisation level.

use std::fmt;
use std::str::FromStr;

use cranelift_bpf::{Arch, Cpu, Endianness, KernelVersion, Target};

/// What to compile for. The default is `v3 bpfel speed`.
///
/// As text it is the words that differ from the default, such as `v4 bpfeb` or `6.1 none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The level of the instruction set. Beside a kernel, it narrows what that kernel has.
    pub cpu: Option<Cpu>,
    /// The kernel whose features are used.
    pub kernel: Option<KernelVersion>,
    /// The machine whose JIT will run the code. Beside a kernel, it narrows what that kernel has.
    pub arch: Option<Arch>,
    /// The byte order.
    pub endianness: Endianness,
    /// Whether the optimisation level is `speed`, not `none`.
    pub optimise: bool,
    /// Whether guards are on for the functions whose header says nothing.
    pub guards: bool,
    /// Whether a large `br_table` may become a jump table, where the target has them.
    pub jump_tables: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cpu: None,
            kernel: None,
            arch: None,
            endianness: Endianness::Little,
            optimise: true,
            guards: false,
            jump_tables: false,
        }
    }
}

impl Config {
    /// Each of v1 to v4, in both byte orders and at both optimisation levels.
    pub fn every_level() -> Vec<Self> {
        let mut all = Vec::new();
        for cpu in [Cpu::V1, Cpu::V2, Cpu::V3, Cpu::V4] {
            for endianness in [Endianness::Little, Endianness::Big] {
                for optimise in [true, false] {
                    all.push(Self {
                        cpu: Some(cpu),
                        endianness,
                        optimise,
                        ..Self::default()
                    });
                }
            }
        }
        all
    }

    /// The features and the byte order.
    pub fn target(&self) -> Target {
        let target = match (self.kernel, self.cpu) {
            (Some(kernel), Some(cpu)) => Target::for_kernel(kernel).limited_to(cpu),
            (Some(kernel), None) => Target::for_kernel(kernel),
            (None, Some(cpu)) => Target::for_cpu(cpu),
            (None, None) => Target::default(),
        };
        let target = self.arch.map_or(target, |arch| target.with_arch(arch));
        target.with_endianness(self.endianness)
    }

    /// The byte order for a machine, where none is named.
    pub(crate) fn usual_endianness(arch: Option<Arch>) -> Endianness {
        let target = Target::default();
        (arch.map_or(target, |arch| target.with_arch(arch))).endianness()
    }

    /// The named level, or else the highest whose instructions are all there.
    fn level(&self) -> Cpu {
        let target = self.target();
        let is_complete = |&cpu: &Cpu| {
            let level = Target::for_cpu(cpu);
            let mut features = cranelift_bpf::Feature::ALL.iter();
            features.all(|&feature| target.has(feature) || !level.has(feature))
        };
        [Cpu::V4, Cpu::V3, Cpu::V2]
            .into_iter()
            .find(is_complete)
            .unwrap_or(Cpu::V1)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.kernel, self.cpu) {
            (Some(kernel), Some(cpu)) => write!(f, "{kernel} {cpu}")?,
            (Some(kernel), None) => write!(f, "{kernel}")?,
            (None, _) => write!(f, "{}", self.level())?,
        }
        if let Some(arch) = self.arch {
            write!(f, " {arch}")?;
        }
        if self.endianness != Self::usual_endianness(self.arch) {
            f.write_str(match self.endianness {
                Endianness::Little => " bpfel",
                Endianness::Big => " bpfeb",
            })?;
        }
        if !self.optimise {
            f.write_str(" none")?;
        }
        if self.guards {
            f.write_str(" guards")?;
        }
        if self.jump_tables {
            f.write_str(" jump-tables")?;
        }
        Ok(())
    }
}

impl FromStr for Config {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Selector = text.parse()?;
        let counts = [
            words.cpus.len(),
            words.kernels.len(),
            words.arches.len(),
            words.orders.len(),
            words.levels.len(),
        ];
        if counts.iter().any(|&count| count > 1) {
            return Err(format!("`{text}` names more than one target"));
        }
        let arch = words.arches.first().copied();
        Ok(Self {
            cpu: words.cpus.first().copied(),
            kernel: words.kernels.first().copied(),
            arch,
            endianness: (words.orders.first().copied()).unwrap_or(Self::usual_endianness(arch)),
            optimise: words.levels.first().copied().unwrap_or(true),
            guards: words.guards,
            jump_tables: words.jump_tables,
        })
    }
}

/// A set of configurations. Words of one sort are alternatives: `v3 v4 bpfel` is v3 or v4,
/// little-endian, at either optimisation level.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    cpus: Vec<Cpu>,
    kernels: Vec<KernelVersion>,
    arches: Vec<Arch>,
    orders: Vec<Endianness>,
    levels: Vec<bool>,
    guards: bool,
    jump_tables: bool,
}

impl Selector {
    pub fn admits(&self, config: &Config) -> bool {
        fn among<T: PartialEq>(choices: &[T], value: Option<T>) -> bool {
            choices.is_empty() || value.is_some_and(|value| choices.contains(&value))
        }
        among(&self.cpus, Some(config.level()))
            && among(&self.kernels, config.kernel)
            && among(&self.arches, config.arch)
            && among(&self.orders, Some(config.endianness))
            && among(&self.levels, Some(config.optimise))
            && (config.guards || !self.guards)
            && (config.jump_tables || !self.jump_tables)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut selector = Self::default();
        for word in text.split_whitespace() {
            match (word, word.parse(), word.parse(), word.parse()) {
                ("bpfel", ..) => selector.orders.push(Endianness::Little),
                ("bpfeb", ..) => selector.orders.push(Endianness::Big),
                ("none", ..) => selector.levels.push(false),
                ("speed", ..) => selector.levels.push(true),
                ("guards", ..) => selector.guards = true,
                ("jump-tables", ..) => selector.jump_tables = true,
                (_, Ok(cpu), ..) => selector.cpus.push(cpu),
                (_, _, Ok(kernel), _) => selector.kernels.push(kernel),
                (.., Ok(arch)) => selector.arches.push(arch),
                _ => {
                    return Err(format!(
                        "`{word}` is not v1 to v4, a kernel such as 6.12, a machine such as arm64, \
                         bpfel, bpfeb, none, speed, guards or jump-tables"
                    ));
                }
            }
        }
        Ok(selector)
    }
}
