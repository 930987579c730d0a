//! A target with its settings.

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_codegen::settings;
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
