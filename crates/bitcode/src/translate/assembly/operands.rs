//! The operands of inline assembly, by their constraints.

use std::fmt::Write;

use super::syntax::{HARDWARE_REGISTERS, Register};
use crate::error::{Outcome, malformed, unsupported};
use crate::ir::{Assembly, Body, Call, TypeId, ValueId};
use crate::translate::callee::known_address;

/// Twice what GCC takes, since an operand that is read and written counts as two.
const MOST_OPERANDS: usize = 60;

/// What `$N` stands for.
#[derive(Clone, Copy)]
enum Operand {
    Register(Register),
    Immediate(i64),
    /// What the register with this index points to.
    Memory(usize),
    /// The target of an `asm goto` with this index, from 1.
    Label(usize),
}

pub(super) struct Output {
    pub(super) register: usize,
    /// Where it is stored, and as what type, if it is not a result.
    pub(super) place: Option<(ValueId, TypeId)>,
}

/// Each operand that needs a register gets one of its own, which follows the machine's.
#[derive(Default)]
pub(super) struct Operands {
    all: Vec<Operand>,
    /// What each register holds at the start.
    pub(super) inputs: Vec<(usize, ValueId)>,
    pub(super) outputs: Vec<Output>,
    pub(super) labels: usize,
}

impl Operands {
    pub(super) fn new(body: &Body, assembly: &Assembly, call: &Call) -> Outcome<Self> {
        let constraints = (assembly.constraints.split(','))
            .filter(|constraint| !constraint.is_empty() && !constraint.starts_with('~'));
        let constraints: Vec<_> = constraints.collect();
        if constraints.len() > MOST_OPERANDS {
            return Err(unsupported("inline assembly with so many operands"));
        }
        let attributes = body.module.attributes(call.attributes);
        let mut args = call.args.iter().copied().enumerate();
        let mut next_arg = || args.next().ok_or_else(mismatch);
        let mut operands = Self::default();
        for (number, &constraint) in constraints.iter().enumerate() {
            let codes = constraint.trim_start_matches(['=', '&', '*', '%']);
            let (is_output, is_indirect) = (constraint.starts_with('='), constraint.contains('*'));
            let is_tied = || constraints.iter().any(|other| other.parse() == Ok(number));
            let own = HARDWARE_REGISTERS + number;
            let register = || {
                register(codes, own).ok_or_else(|| {
                    unsupported(format_args!("the constraint `{constraint}` of assembly"))
                })
            };
            let operand = if constraint.starts_with('!') {
                operands.labels += 1;
                Operand::Label(operands.labels)
            } else if is_indirect && codes.contains('m') && !is_tied() {
                operands.inputs.push((own, next_arg()?.1));
                Operand::Memory(own)
            } else if is_output {
                let place = is_indirect.then(|| {
                    let (index, address) = next_arg()?;
                    let ty = attributes.param(index).element_type;
                    ty.map(|ty| (address, ty)).ok_or_else(mismatch)
                });
                let register = register()?;
                operands.outputs.push(Output {
                    register: register.index,
                    place: place.transpose()?,
                });
                Operand::Register(register)
            } else {
                let arg = next_arg()?.1;
                let register = match (codes.parse::<usize>(), immediate(body, codes, arg)) {
                    _ if is_indirect => return Err(mismatch()),
                    (Ok(tied), _) => match operands.all.get(tied) {
                        Some(&Operand::Register(register)) => register,
                        _ => return Err(mismatch()),
                    },
                    (_, Some(number)) => {
                        operands.all.push(Operand::Immediate(number));
                        continue;
                    }
                    _ => register()?,
                };
                operands.inputs.push((register.index, arg));
                Operand::Register(register)
            };
            operands.all.push(operand);
        }
        Ok(operands)
    }

    /// The text as an assembler would get it, but with `r$N` or `w$N` for the register with the
    /// index N, and `$N` for a label.
    pub(super) fn expand(&self, mut text: &str) -> Outcome<String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once('$') {
            expanded += before;
            let name;
            (name, text) = match rest.strip_prefix('{') {
                Some(rest) => rest.split_once('}').ok_or_else(mismatch)?,
                None => {
                    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                    rest.split_at(digits)
                }
            };
            let operand = match name.split_once(':').unwrap_or((name, "")) {
                // Labels are local to each piece of assembly, so any number is unique.
                ("", "uid") => Some(&Operand::Immediate(0)),
                (number, "" | "l" | "c") => {
                    number.parse().ok().and_then(|it: usize| self.all.get(it))
                }
                _ => None,
            };
            let unknown = || unsupported(format_args!("the operand `${name}` of assembly"));
            _ = match *operand.ok_or_else(unknown)? {
                Operand::Register(Register { index, bits: 32 }) => write!(expanded, "w${index}"),
                Operand::Register(Register { index, .. }) => write!(expanded, "r${index}"),
                Operand::Immediate(number) => write!(expanded, "{number}"),
                Operand::Memory(index) => write!(expanded, "(r${index} + 0)"),
                Operand::Label(index) => write!(expanded, "${index}"),
            };
        }
        Ok(expanded + text)
    }

    /// The number of registers, with the machine's.
    pub(super) fn register_count(&self) -> usize {
        HARDWARE_REGISTERS + self.all.len()
    }
}

/// The register that the codes of a constraint ask for. `own` is the index of the operand's own.
fn register(codes: &str, own: usize) -> Option<Register> {
    if let Some(name) = codes.strip_prefix('{') {
        return Register::hardware(name.strip_suffix('}')?);
    }
    // What must be an immediate may be an address, or a constant only once its function is inlined.
    let bits = match codes {
        _ if codes.contains('w') => 32,
        _ if codes.contains(['r', 'i', 'n', 's', 'g', 'X']) => 64,
        _ => return None,
    };
    Some(Register { index: own, bits })
}

fn immediate(body: &Body, codes: &str, arg: ValueId) -> Option<i64> {
    if !codes.contains(['i', 'n']) {
        return None;
    }
    let number = match body.value(arg).as_signed(&body.module.types) {
        Some(number) => number.try_into().ok()?,
        None => known_address(body, arg).filter(|it| it.0.is_none())?.1,
    };
    (i32::try_from(number).is_ok() || !codes.contains(['r', 'w'])).then_some(number)
}

pub(super) fn mismatch() -> crate::Cause {
    malformed("assembly whose operands do not match its constraints")
}
