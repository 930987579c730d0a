//! A target with its settings.

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::{Architecture, PointerWidth, Triple};

use crate::Target;

/// What division does when CLIF says that it traps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Division {
    /// It traps.
    #[default]
    Trapping,
    /// It gives BPF's results, with no check: `x / 0` is 0, `x % 0` is `x`, and the least signed
    /// value divided by -1 is itself.
    Total,
}

/// A triple that is not `bpfel` or `bpfeb`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a BPF target: use bpfel or bpfeb")]
pub struct LookupError(String);

/// The BPF code generator for one target.
#[derive(Clone)]
pub struct BpfIsa {
    pub(crate) target: Target,
    pub(crate) flags: settings::Flags,
    pub(crate) division: Division,
    pub(crate) keep_passes: bool,
    pub(crate) keeps_lines_apart: bool,
    pub(crate) wants_jump_tables: bool,
}

impl BpfIsa {
    /// A code generator for `target`. Of Cranelift's flags it reads `opt_level`,
    /// `enable_verifier` and `regalloc_checker`.
    pub fn new(target: Target, flags: settings::Flags) -> Self {
        Self {
            target,
            flags,
            division: Division::default(),
            keep_passes: false,
            keeps_lines_apart: false,
            wants_jump_tables: false,
        }
    }

    /// A code generator for `target`, with optimisation on.
    pub fn for_target(target: Target) -> Self {
        Self::new(target, settings::Flags::new(settings::builder())).with_optimisation(true)
    }

    /// Turns the optimiser on or off. This is Cranelift's `opt_level`, as `speed` or `none`.
    #[must_use]
    pub fn with_optimisation(self, is_on: bool) -> Self {
        let mut flags = settings::builder();
        let kept = self
            .flags
            .iter()
            .map(|flag| (flag.name, flag.value_string()));
        let level = if is_on { "speed" } else { "none" };
        for (name, value) in kept.chain([("opt_level", level.into())]) {
            flags.set(name, &value).expect("Cranelift has this setting");
        }
        Self {
            flags: settings::Flags::new(flags),
            ..self
        }
    }

    /// Lets no two source lines share an exit or the instructions before it, so that the path of a
    /// run shows which `return` ended it. The code gets a little larger.
    #[must_use]
    pub fn with_lines_apart(self) -> Self {
        Self {
            keeps_lines_apart: true,
            ..self
        }
    }

    /// Lets a large `br_table` become a jump table, if the target has
    /// [`JumpTables`](crate::Feature::JumpTables). Of the ELF loaders, only libbpf 1.7 and later take one.
    #[must_use]
    pub fn with_jump_tables(self) -> Self {
        Self {
            wants_jump_tables: true,
            ..self
        }
    }

    /// A code generator for v3, in the byte order of `triple`.
    pub fn lookup(triple: Triple, flags: settings::Flags) -> Result<Self, LookupError> {
        let endianness = match triple.architecture {
            Architecture::Bpfel => Endianness::Little,
            Architecture::Bpfeb => Endianness::Big,
            _ => return Err(LookupError(triple.to_string())),
        };
        Ok(Self::new(
            Target::default().with_endianness(endianness),
            flags,
        ))
    }

    /// Chooses what division by zero does.
    #[must_use]
    pub fn with_division(self, division: Division) -> Self {
        Self { division, ..self }
    }

    /// Keeps the output of each pass in [`CompiledFunction::passes`].
    #[must_use]
    pub fn with_pass_output(self) -> Self {
        Self {
            keep_passes: true,
            ..self
        }
    }

    /// The target.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Cranelift's shared flags.
    pub fn flags(&self) -> &settings::Flags {
        &self.flags
    }

    /// What `cranelift-frontend` needs to know of the target.
    pub fn frontend_config(&self) -> TargetFrontendConfig {
        TargetFrontendConfig {
            default_call_conv: CallConv::SystemV,
            pointer_width: PointerWidth::U64,
            page_size_align_log2: 12,
        }
    }

    pub(crate) fn optimises(&self) -> bool {
        self.flags.opt_level() != settings::OptLevel::None
    }

    /// What division by zero does.
    pub fn division(&self) -> Division {
        self.division
    }
}
