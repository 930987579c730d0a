//! What the passes are told about the function that they work on.

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir;
use rustc_hash::FxHashSet;

use crate::abi::Interface;
use crate::clif::instructions;
use crate::target::Quirk;
use crate::unit::{Callee, Environment, Intrinsic, UnitFunction};
use crate::{BpfIsa, CompileError, CompileWarning, ErrorKind, Feature, WarningKind};

/// Of how many parameters a function may assume what its callers pass.
pub(crate) const MOST_ASSUMED: usize = 8;

/// A function of the module that has been checked, and has no aliases.
#[derive(Clone)]
pub(crate) struct Member {
    pub function: UnitFunction,
    pub calls: Calls,
    /// The arguments that it may keep after it has returned, as bits.
    pub kept_args: u8,
    pub is_optimised: bool,
    /// It is to be optimised again, even if nothing is inlined into it.
    pub is_unfinished: bool,
    /// It has guards, of its own or for a caller's sake.
    pub is_guarded: bool,
    /// Its loops may leave the verifier too many pending branches.
    pub has_long_paths: bool,
    /// The verifier is made to forget what its loops carry.
    pub is_widened: bool,
    /// Some cleanup in the module reads the cause of its trap, so static functions return that.
    pub tells_causes: bool,
    /// The divisions whose traps have been spelt out before them.
    pub checked_divisions: FxHashSet<ir::Inst>,
    /// What each parameter is a multiple of, in every call.
    pub alignments: [u8; MOST_ASSUMED],
    /// It is only a callback of `bpf_loop`, whose index stays below this.
    pub turns: Option<u32>,
    /// If it relies on what its callers pass, the member that does not.
    pub general_form: Option<usize>,
    pub log: Log,
}

impl Member {
    pub(crate) fn new(function: UnitFunction, calls: Calls) -> Self {
        Self {
            is_guarded: function.guards,
            function,
            calls,
            kept_args: u8::MAX,
            is_optimised: false,
            is_unfinished: false,
            has_long_paths: false,
            is_widened: false,
            tells_causes: false,
            checked_divisions: FxHashSet::default(),
            alignments: [1; MOST_ASSUMED],
            turns: None,
            general_form: None,
            log: Log::default(),
        }
    }

    /// Each call of one of the module's functions, as the callee and the arguments.
    pub(crate) fn local_calls(&self) -> impl Iterator<Item = (usize, &[ir::Value])> {
        let (func, calls) = (&self.function.body, &self.calls);
        (instructions(func).take_while(|_| !calls.direct.is_empty()))
            .filter_map(|it| Some((calls.local_callee(func, it)?, func.dfg.inst_args(it))))
    }
}

/// What was done to a function before it is lowered, if the ISA keeps the output of each pass.
#[derive(Clone, Default)]
pub(crate) struct Log {
    pub passes: Vec<(&'static str, String)>,
    pub rules: Vec<&'static str>,
}

/// What each function reference in use stands for. A library call has no entry.
pub(crate) type Callees = SecondaryMap<ir::FuncRef, Option<Callee>>;

/// What a function calls. The module's functions are given by their indices.
#[derive(Clone, Default)]
pub(crate) struct Calls {
    pub callees: Callees,
    /// The functions that it calls, once for each call.
    pub direct: Vec<usize>,
    /// The functions that it passes to helpers, which call them at once.
    pub callbacks: Vec<usize>,
    /// Those that it hands to the kernel to run later, on a stack of their own.
    pub deferred: Vec<usize>,
    pub traps: bool,
    /// It has cleanup scopes, and has not been unwound.
    pub has_scopes: bool,
    /// It calls `bpf_tail_call`.
    pub makes_tail_call: bool,
    /// It calls a helper that calls back.
    pub calls_back: bool,
    /// It may call one of the backend's routines.
    pub needs_routine: bool,
}

impl Calls {
    /// The module's function that `inst` calls, if any.
    pub(crate) fn local_callee(&self, func: &ir::Function, inst: ir::Inst) -> Option<usize> {
        match func.dfg.insts[inst] {
            ir::InstructionData::Call { func_ref, .. }
                if let Some(Callee::Local(callee)) = self.callees[func_ref] =>
            {
                Some(callee)
            }
            _ => None,
        }
    }

    /// The functions that it calls, or passes to be called.
    pub(crate) fn reached(&self) -> impl Iterator<Item = usize> + '_ {
        self.direct.iter().chain(&self.callbacks).copied()
    }

    /// Whether it spends a word of stack to make the verifier forget a number.
    pub(crate) fn forgets(&self) -> bool {
        (self.callees.values()).any(|it| *it == Some(Callee::Intrinsic(Intrinsic::Forget)))
    }

    /// Whether the verifier may step from it into another function.
    pub(crate) fn enter_any(&self) -> bool {
        self.reached().next().is_some() || self.needs_routine || self.calls_back
    }
}

/// One function's compilation.
pub(crate) struct Job<'a> {
    pub isa: &'a BpfIsa,
    pub environment: &'a dyn Environment,
    /// Those of all the module's functions.
    pub interfaces: &'a [Interface],
    pub interface: Interface,
    pub function: &'a UnitFunction,
    pub calls: &'a Calls,
    /// The optimiser has been over it.
    pub is_optimised: bool,
    pub is_guarded: bool,
    pub has_long_paths: bool,
    pub is_widened: bool,
    pub tells_causes: bool,
    pub checked_divisions: &'a FxHashSet<ir::Inst>,
    pub alignments: [u8; MOST_ASSUMED],
    pub log: &'a Log,
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        isa: &'a BpfIsa,
        environment: &'a dyn Environment,
        member: &'a Member,
        index: usize,
        interfaces: &'a [Interface],
    ) -> Self {
        Self {
            isa,
            environment,
            interfaces,
            interface: interfaces[index],
            function: &member.function,
            calls: &member.calls,
            is_optimised: member.is_optimised,
            is_guarded: member.is_guarded,
            has_long_paths: member.has_long_paths,
            is_widened: member.is_widened,
            tells_causes: member.tells_causes,
            checked_divisions: &member.checked_divisions,
            alignments: member.alignments,
            log: &member.log,
        }
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.isa.target.has(feature)
    }

    pub(crate) fn has_quirk(&self, quirk: Quirk) -> bool {
        self.isa.target.has_quirk(quirk)
    }

    pub(crate) fn optimises(&self) -> bool {
        self.isa.optimises()
    }

    pub(crate) fn is_big_endian(&self) -> bool {
        self.isa.target.endianness() == Endianness::Big
    }

    /// The functions that helpers call back at once for this one, in rising order.
    pub(crate) fn callbacks(&self) -> Vec<usize> {
        let passed = self.calls.callbacks.iter();
        let mut callbacks: Vec<_> = passed
            .map(|&callee| self.interfaces[callee].as_callback)
            .collect();
        callbacks.sort_unstable();
        callbacks.dedup();
        callbacks
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: String) -> CompileError {
        CompileError::in_function(&self.function.name, kind, cause)
    }

    pub(crate) fn warning(
        &self,
        kind: WarningKind,
        location: ir::SourceLoc,
        cause: impl Into<String>,
        advice: impl Into<String>,
    ) -> CompileWarning {
        CompileWarning {
            kind,
            function: self.function.name.clone(),
            location,
            cause: cause.into(),
            advice: advice.into(),
        }
    }
}
