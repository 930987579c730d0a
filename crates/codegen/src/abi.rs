//! The calling convention.
//!
//! A value is one word, or two for an i128 with the low one first. Up to five argument words go
//! in r1 to r5, and one result word in r0. A function that needs more takes at most four words
//! in registers, and after them a pointer to this area of its caller's frame:
//!
//! ```text
//! pointer -> argument words 4 and up
//!            result words 1 and up
//! ```
//!
//! On a kernel with stack arguments, the area holds only results. The pointer is then the last
//! argument, and the sixth to the twelfth go through r11.
//!
//! A static function that may trap, and that has callers to tell, has one more result word in
//! front of its own: 0, or after a trap its cause, which is 1 unless some cleanup reads it.

use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{self, AbiParam, LibCall, Type};
use cranelift_codegen::isa::CallConv;

use crate::CompiledFunction;
use crate::float::Operation;

const ARGUMENT_REGISTERS: usize = 5;
const MOST_WITH_STACK_ARGUMENTS: usize = 12;

/// The most bytes that the frames along a chain of calls may take together.
pub(crate) const STACK_LIMIT: u64 = 512;

/// Where a signature's words go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Convention {
    argument_words: usize,
    /// With the trap status, if there is one.
    result_words: usize,
    pub reports_traps: bool,
    has_stack_arguments: bool,
}

impl Convention {
    pub(crate) fn new(signature: &ir::Signature, reports_traps: bool) -> Self {
        let words = |params: &[AbiParam]| {
            params
                .iter()
                .map(|param| if param.value_type == I128 { 2 } else { 1 })
                .sum::<usize>()
        };
        Self {
            argument_words: words(&signature.params),
            result_words: words(&signature.returns) + usize::from(reports_traps),
            reports_traps,
            has_stack_arguments: false,
        }
    }

    /// The same with the kernel's stack arguments, if it needs them and they suffice.
    pub(crate) fn with_stack_arguments(self) -> Self {
        let words = self.argument_words + usize::from(self.result_words > 1);
        Self {
            has_stack_arguments: (ARGUMENT_REGISTERS + 1..=MOST_WITH_STACK_ARGUMENTS)
                .contains(&words),
            ..self
        }
    }

    pub(crate) fn uses_area(self) -> bool {
        (self.argument_words > ARGUMENT_REGISTERS && !self.has_stack_arguments)
            || self.result_words > 1
    }

    pub(crate) fn passes_arguments_in_area(self) -> bool {
        self.argument_words > self.words_passed()
    }

    /// The argument words that are not in the area.
    pub(crate) fn words_passed(self) -> usize {
        match self.has_stack_arguments {
            true => self.argument_words,
            false => self
                .argument_words
                .min(ARGUMENT_REGISTERS - usize::from(self.uses_area())),
        }
    }

    /// The arguments as the kernel counts them, with the pointer to the area.
    pub(crate) fn arguments(self) -> usize {
        self.words_passed() + usize::from(self.uses_area())
    }

    pub(crate) fn argument_registers(self) -> u8 {
        self.arguments().min(ARGUMENT_REGISTERS) as u8
    }

    pub(crate) fn stack_arguments(self) -> u8 {
        self.arguments().saturating_sub(ARGUMENT_REGISTERS) as u8
    }

    pub(crate) fn argument_offset(self, word: usize) -> i16 {
        (8 * (word - self.words_passed())) as i16
    }

    pub(crate) fn result_offset(self, word: usize) -> i16 {
        self.argument_offset(self.argument_words + word - 1)
    }

    pub(crate) fn area_size(self) -> usize {
        8 * (self.argument_words - self.words_passed() + self.result_words.saturating_sub(1))
    }
}

/// How a function meets its callers.
#[derive(Clone, Copy)]
pub(crate) struct Interface {
    pub convention: Convention,
    /// Only this unit's calls reach it, so its signature's extensions can be trusted.
    pub is_internal: bool,
    /// The verifier checks it on its own, for any numbers as arguments.
    pub is_global: bool,
    /// The kernel calls it, and reads the whole of r0.
    pub is_entry: bool,
    /// Its first argument is the context.
    pub takes_context: bool,
    pub has_callers: bool,
    /// It had callers, until it was inlined into them all.
    pub is_inlined: bool,
    /// The verifier needs to know the range of its result.
    pub result_is_bounded: bool,
    /// The verifier wants a number in r0 even if there is no result.
    pub must_set_r0: bool,
    /// The argument registers whose pointers it may keep after it has returned, as bits.
    pub kept_args: u8,
    /// The function that is passed to helpers for it: itself, or a copy.
    pub as_callback: usize,
}

impl Interface {
    pub(crate) fn of_routine(routine: Routine) -> Self {
        Self {
            convention: Convention::new(&routine.signature(), false),
            is_internal: true,
            is_global: false,
            is_entry: false,
            takes_context: false,
            has_callers: true,
            is_inlined: false,
            result_is_bounded: false,
            must_set_r0: false,
            kept_args: u8::MAX,
            as_callback: 0,
        }
    }

    /// A function of this name and interface, with no code yet.
    pub(crate) fn describe(self, name: &str) -> CompiledFunction {
        let convention = self.convention;
        CompiledFunction {
            name: name.to_owned(),
            argument_registers: convention.argument_registers(),
            stack_arguments: convention.stack_arguments(),
            has_plain_convention: !convention.uses_area()
                && !convention.has_stack_arguments
                && !convention.reports_traps,
            is_inlined: self.is_inlined,
            ..CompiledFunction::default()
        }
    }

    /// Every call of it is in sight, and there is one.
    pub(crate) fn has_known_callers(self) -> bool {
        self.is_internal && self.has_callers
    }
}

/// A larger constant size is handled by a routine, as a variable one is.
pub(crate) const MOST_INLINE_BYTES: u64 = 4096;

/// A static subprogram that the backend adds to a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routine {
    /// The unsigned quotient and remainder. A divisor of zero gives BPF's results.
    Divide128,
    /// These go byte by byte. The verifier takes them where it knows a bound on the size.
    Move,
    Copy,
    Fill,
    Compare,
    Float(Operation),
}

impl Routine {
    fn all() -> impl Iterator<Item = Self> {
        use Routine::*;
        let on_integers = [Divide128, Move, Copy, Fill, Compare];
        on_integers.into_iter().chain(Operation::all().map(Float))
    }

    pub(crate) fn for_libcall(libcall: LibCall) -> Option<Self> {
        match libcall {
            LibCall::Memcpy => Some(Routine::Copy),
            LibCall::Memmove => Some(Routine::Move),
            LibCall::Memset => Some(Routine::Fill),
            LibCall::Memcmp => Some(Routine::Compare),
            _ => None,
        }
    }

    /// The index that stands for the routine until it is known which ones a unit of `count` functions needs.
    pub(crate) fn index(self, count: usize) -> usize {
        count + Self::all().take_while(|&other| other != self).count()
    }

    pub(crate) fn at_index(index: usize, count: usize) -> Option<Self> {
        Self::all().nth(index.checked_sub(count)?)
    }

    pub(crate) fn signature(self) -> ir::Signature {
        let (params, returns): (&[Type], &[Type]) = match self {
            Routine::Divide128 => (&[I128; 2], &[I128; 2]),
            Routine::Compare => (&[I64; 3], &[I64]),
            Routine::Float(operation) => (&[I64; 3][..operation.argument_count()], &[I64]),
            _ => (&[I64; 3], &[]),
        };
        let as_params = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
        ir::Signature {
            params: as_params(params),
            returns: as_params(returns),
            call_conv: CallConv::SystemV,
        }
    }
}
