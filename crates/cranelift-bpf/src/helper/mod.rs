//! The kernel's numbered helpers.

mod permissions;
mod prototype;
mod table;

use std::fmt;

use cranelift_bpf_codegen::facts::{Argument, Outcome};
use cranelift_bpf_codegen::unit::{Behaviour, CallResult, Callee, Control};
use cranelift_codegen::ir::{AbiParam, Signature, Type, types};
use cranelift_codegen::isa::CallConv;

use crate::{KernelVersion, Target};
pub(crate) use prototype::{custody_by_name, releaser};
pub use table::Helper;

/// The registers r1 to r5.
const MOST_ARGUMENTS: usize = 5;

struct Row {
    name: &'static str,
    arguments: &'static [Argument],
    outcome: Outcome,
    first_kernel: KernelVersion,
}

impl Helper {
    /// The helper with this name, which may begin with `bpf_`.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.strip_prefix("bpf_").unwrap_or(name);
        Self::ALL.iter().copied().find(|h| h.name() == name)
    }

    /// The helper with this number.
    pub fn from_number(number: i32) -> Option<Self> {
        let index = usize::try_from(number).ok()?.checked_sub(1)?;
        Self::ALL.get(index).copied()
    }

    /// The name, without `bpf_`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The number in a call instruction.
    pub fn number(self) -> i32 {
        self as i32
    }

    /// The first release of Linux that has the helper.
    pub fn first_kernel(self) -> KernelVersion {
        self.row().first_kernel
    }

    /// The signature, with the widths of the kernel's header. A call may use other integer types,
    /// and may pass `trace_printk` up to three more arguments.
    pub fn signature(self) -> Signature {
        let mut signature = Signature::new(CallConv::SystemV);
        let params = self.row().arguments.iter().map(|argument| match argument {
            Argument::I16 => types::I16,
            Argument::I32 | Argument::Bounded32 | Argument::Size32 => types::I32,
            _ => types::I64,
        });
        signature.params.extend(params.map(AbiParam::new));
        let result = self.result_type().map(AbiParam::new);
        signature.returns.extend(result);
        signature
    }

    /// The helper that C would call by `symbol`.
    pub(crate) fn from_symbol(symbol: &str) -> Option<Self> {
        symbol
            .starts_with("bpf_")
            .then(|| Self::from_name(symbol))?
    }

    pub(crate) fn result_type(self) -> Option<Type> {
        match self.row().outcome {
            Outcome::Nothing => None,
            Outcome::I32 => Some(types::I32),
            _ => Some(types::I64),
        }
    }

    /// What a call with `signature` reaches on `target`, or why there can be no such call.
    pub(crate) fn checked(self, signature: &Signature, target: Target) -> Result<Callee, String> {
        let first = self.first_kernel();
        if let Some(kernel) = target.kernel().filter(|&kernel| kernel < first) {
            return Err(format!(
                "the helper `{self}` needs Linux {first}, and the target is {kernel}"
            ));
        }
        let (least, given) = (self.row().arguments.len(), signature.params.len());
        if self == Helper::TracePrintk {
            if !(least..=MOST_ARGUMENTS).contains(&given) {
                return Err(format!(
                    "the helper `{self}` takes {least} to {MOST_ARGUMENTS} arguments, not {given}"
                ));
            }
        } else if given != least {
            let plural = if least == 1 { "" } else { "s" };
            return Err(format!(
                "the helper `{self}` takes {least} argument{plural}, not {given}"
            ));
        }
        match (self.row().outcome, signature.returns.len()) {
            (Outcome::Nothing, 1..) => return Err(format!("the helper `{self}` has no result")),
            (_, 2..) => return Err(format!("the helper `{self}` has only one result")),
            _ => {}
        }
        let mut values = signature.params.iter().chain(&signature.returns);
        if let Some(value) = values.find(|v| !v.value_type.is_int() || v.value_type.bits() > 64) {
            return Err(format!(
                "the helper `{self}` works on integers of up to 64 bits, not on {}",
                value.value_type
            ));
        }
        Ok(by_number(self.number()))
    }

    fn row(self) -> &'static Row {
        &table::ROWS[self as usize - 1]
    }
}

/// What a call to any number reaches, known to us or not.
pub(crate) fn by_number(number: i32) -> Callee {
    let Some(known) = Helper::from_number(number) else {
        let helper = Behaviour {
            kept_args: u8::MAX,
            ..Behaviour::default()
        };
        let result = CallResult::Unknown;
        return Callee::Helper {
            number,
            result,
            helper,
        };
    };
    let row = known.row();
    let those = |kind| {
        let arguments = row.arguments.iter().rev();
        arguments.fold(0, |set, &argument| set << 1 | u8::from(argument == kind))
    };
    Callee::Helper {
        number,
        result: match row.outcome {
            Outcome::Value | Outcome::SureValue | Outcome::Bytes => CallResult::Memory,
            _ => CallResult::Unknown,
        },
        helper: Behaviour {
            bounded_args: those(Argument::Bounded32)
                | those(Argument::Bounded64)
                | those(Argument::Size32)
                | those(Argument::Size64),
            kept_args: those(Argument::Dynptr),
            read_args: those(Argument::Input) | those(Argument::Key) | those(Argument::Value),
            filled_args: those(Argument::Output),
            sized_args: those(Argument::Input) | those(Argument::Output) | those(Argument::Buffer),
            control: match known {
                Helper::TailCall => Control::TailCalls,
                _ if those(Argument::Callback) != 0 => Control::CallsBack,
                _ if those(Argument::Deferred) != 0 => Control::Defers,
                _ => Control::Returns,
            },
        },
    }
}

/// Shows the name with `bpf_` before it.
impl fmt::Display for Helper {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "bpf_{}", self.name())
    }
}
