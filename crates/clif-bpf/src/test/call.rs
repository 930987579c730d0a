//! A call to a function with given arguments, and what a `; run:` line expects of it.

use cranelift_codegen::data_value::{DataValue, DisplayDataValues};
use cranelift_codegen::ir::{AbiParam, ArgumentExtension, Inst, Opcode, Signature, Type, types};
use cranelift_reader::{Comparison, RunCommand, parse_run_command};

use super::directive::{self, Directive, Kind};
use crate::config::Selector;
use crate::error::{AtLine, Fault};
use crate::read::{Function, without_panic};
use crate::wrapper::{self, CELL_BYTES};
use crate::{ClifFile, Config, Error};

/// What fills a register above a narrow value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Garbage(u64);

impl Garbage {
    /// Two patterns, between which every bit is both set and clear.
    pub const BOTH: [Self; 2] = [Self(0xd6e8_feb8_6659_fd93), Self(!0xd6e8_feb8_6659_fd93)];

    pub(crate) fn above(self, bits: u32, value: u64) -> u64 {
        let upper = u64::MAX.checked_shl(bits).unwrap_or(0);
        value & !upper | self.0 & upper
    }
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// It returned these values.
    Returned(Vec<DataValue>),
    /// It trapped, and the wrapper saw that.
    Trapped,
}

/// A function and its arguments.
#[derive(Clone, Debug)]
pub struct Call {
    function: String,
    signature: Signature,
    arguments: Vec<DataValue>,
    is_program: bool,
}

impl Call {
    /// Each argument is written as in a run line.
    pub(crate) fn parse(
        name: &str,
        signature: &Signature,
        is_program: bool,
        arguments: &[impl AsRef<str>],
    ) -> Result<Self, String> {
        let (wanted, given) = (signature.params.len(), arguments.len());
        if given != wanted {
            return Err(format!("`%{name}` takes {wanted} arguments, not {given}"));
        }
        let parse = |(text, param): (&_, _)| parse_value(AsRef::<str>::as_ref(text), param);
        Ok(Self {
            function: name.into(),
            signature: signature.clone(),
            arguments: arguments
                .iter()
                .zip(&signature.params)
                .map(parse)
                .collect::<Result<_, _>>()?,
            is_program,
        })
    }

    /// The function's name.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The packet that makes the function's [wrapper](ClifFile::compile_wrapper) make this call.
    pub fn packet(&self, garbage: Garbage) -> Vec<u8> {
        let mut packet = vec![0; wrapper::packet_bytes(&self.signature)];
        for (cell, argument) in packet.chunks_mut(CELL_BYTES).zip(&self.arguments) {
            let low = garbage.above(argument.ty().bits(), bits(argument) as u64);
            cell.copy_from_slice(&bits(argument).to_le_bytes());
            cell[..8].copy_from_slice(&low.to_le_bytes());
        }
        packet
    }

    /// Reads what the wrapper returned, and the packet that it left.
    pub fn ending(&self, verdict: u32, packet: &[u8]) -> Result<Ending, String> {
        if verdict == wrapper::TRAPPED {
            return Ok(Ending::Trapped);
        }
        if verdict != wrapper::FINISHED || packet.len() < wrapper::packet_bytes(&self.signature) {
            return Err(format!(
                "the wrapper returned {verdict} and {} bytes",
                packet.len()
            ));
        }
        let cells = packet.chunks(CELL_BYTES).zip(&self.signature.returns);
        cells
            .map(|(cell, result)| value(cell, result))
            .collect::<Result<_, _>>()
            .map(Ending::Returned)
    }

    /// The argument registers, for a function with the plain convention.
    pub(crate) fn registers(&self, garbage: Garbage) -> Vec<u64> {
        let mut registers = Vec::new();
        for (argument, param) in self.arguments.iter().zip(&self.signature.params) {
            let (word, width) = (bits(argument) as u64, argument.ty().bits());
            registers
                .push(extended(word, width, param.extension).unwrap_or(garbage.above(width, word)));
            if width > 64 {
                registers.push((bits(argument) >> 64) as u64);
            }
        }
        registers
    }

    /// Reads r0, for a function with the plain convention.
    pub(crate) fn ending_from_register(&self, r0: u64) -> Result<Ending, String> {
        let Some(result) = self.signature.returns.first() else {
            return Ok(Ending::Returned(Vec::new()));
        };
        let extension = if self.is_program {
            ArgumentExtension::Uext
        } else {
            result.extension
        };
        match extended(r0, result.value_type.bits(), extension) {
            Some(promised) if promised != r0 => Err(format!(
                "r0 is {r0:#x}, but should be extended to {promised:#x}"
            )),
            _ => Ok(Ending::Returned(vec![value(
                &u128::from(r0).to_le_bytes(),
                result,
            )?])),
        }
    }
}

fn bits(value: &DataValue) -> u128 {
    let mut bytes = [0; CELL_BYTES];
    value.write_to_slice_le(&mut bytes[..value.ty().bytes() as usize]);
    u128::from_le_bytes(bytes)
}

fn value(cell: &[u8], result: &AbiParam) -> Result<DataValue, String> {
    match result.value_type {
        ty if ty.is_int() || ty.is_float() => Ok(DataValue::read_from_slice_le(cell, ty)),
        ty => Err(format!("a result of type {ty} cannot be read")),
    }
}

fn extended(word: u64, width: u32, extension: ArgumentExtension) -> Option<u64> {
    let unused = 64u32.saturating_sub(width);
    match extension {
        ArgumentExtension::None => None,
        ArgumentExtension::Uext => Some(word << unused >> unused),
        ArgumentExtension::Sext => Some(((word << unused) as i64 >> unused) as u64),
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Expectation {
    Equal(Vec<DataValue>),
    Unequal(Vec<DataValue>),
    Trap,
    /// A `; print:` line.
    Anything,
}

/// A `; run:` or `; print:` line.
#[derive(Clone, Debug)]
pub struct RunLine {
    line: usize,
    call: Call,
    selector: Selector,
    pub(crate) expectation: Expectation,
    /// What the function returns after a trap when it has no caller, if that is known.
    trap_value: Option<i64>,
    /// Why the line says nothing of compiled code.
    pub(crate) objection: Option<&'static str>,
}

impl RunLine {
    /// The line, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The call that the line makes.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Whether the line is meant for `config`. One such as `; run bpfeb: ...` names its targets.
    pub fn applies_to(&self, config: &Config) -> bool {
        self.selector.admits(config) && self.objection.is_none()
    }

    /// Says what is wrong, if the call did not end as the line expects.
    pub fn judge(&self, ending: &Ending) -> Result<(), String> {
        let found: Vec<u128> = match (
            ending,
            &self.expectation,
            &self.call.signature.returns[..],
            self.trap_value,
        ) {
            (Ending::Returned(values), ..) => values.iter().map(bits).collect(),
            (Ending::Trapped, Expectation::Trap | Expectation::Anything, ..) => return Ok(()),
            (Ending::Trapped, _, [result], Some(value)) if result.value_type.bits() <= 64 => {
                vec![(value as u64 & u64::MAX >> (64 - result.value_type.bits())).into()]
            }
            (Ending::Trapped, ..) => return Err(format!("{} trapped", self.call)),
        };
        let equals = |values: &[DataValue]| values.iter().map(bits).eq(found.iter().copied());
        let expected = match &self.expectation {
            Expectation::Equal(values) if !equals(values) => described(values),
            Expectation::Unequal(values) if equals(values) => "anything else".into(),
            Expectation::Trap => "a trap".into(),
            _ => return Ok(()),
        };
        let found = match ending {
            Ending::Returned(values) => described(values),
            Ending::Trapped => "a trap".into(),
        };
        Err(format!("{} gave {found}, not {expected}", self.call))
    }
}

fn described(values: &[DataValue]) -> String {
    let hex: Vec<_> = values
        .iter()
        .map(|value| format!("{:#x}", bits(value)))
        .collect();
    format!("{} ({})", DisplayDataValues(values), hex.join(", "))
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(DataValue::to_string).collect();
        write!(f, "%{}({})", self.function, arguments.join(", "))
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Ending::Returned(values) => DisplayDataValues(values).fmt(f),
            Ending::Trapped => f.write_str("trapped"),
        }
    }
}

impl ClifFile {
    /// The file's `; run:` and `; print:` lines, and an error for each comment that is malformed.
    pub fn run_lines(&self) -> Vec<Result<RunLine, Error>> {
        let is_call = |directive: &Directive| matches!(directive.kind, Kind::Run | Kind::Print);
        directive::directives(self)
            .filter(|directive| directive.as_ref().map_or(true, is_call))
            .map(|directive| self.run_line(directive?))
            .map(|line| line.map_err(|fault| self.error(fault)))
            .collect()
    }

    /// A call to `function`. Each argument is written as in a run line.
    pub fn call(&self, function: &str, arguments: &[impl AsRef<str>]) -> Result<Call, String> {
        let function = self.require(function).map_err(|error| error.to_string())?;
        let is_program = self.programs().any(|(name, _)| name == function.name);
        Call::parse(
            &function.name,
            &function.body.signature,
            is_program,
            arguments,
        )
    }

    fn call_of(&self, function: &Function, arguments: Vec<DataValue>) -> Call {
        Call {
            function: function.name.clone(),
            signature: function.body.signature.clone(),
            arguments,
            is_program: self.programs().any(|(name, _)| name == function.name),
        }
    }

    fn run_line(&self, directive: Directive) -> Result<RunLine, Fault> {
        let Directive {
            line,
            kind,
            selector,
            text,
            mut function,
        } = directive;
        let text = text.split(';').next().unwrap_or_default().trim();
        if let Some((name, _)) = text.strip_prefix('%').and_then(|call| call.split_once('(')) {
            function = match self.function(name.trim()) {
                // Cranelift's `test run` calls the function above a line, whichever the line names.
                Some(named)
                    if self.is_native_test && named.body.signature == function.body.signature =>
                {
                    function
                }
                Some(named) => named,
                // CLIF cannot write a call to `u0:3`, so any name stands for such a function.
                None if function.body.name.get_user().is_some() => function,
                None => return Err(Fault::at(line, format!("there is no function `%{name}`"))),
            };
        }
        let signature = &function.body.signature;
        let trapping = text.strip_suffix("traps").filter(|_| kind == Kind::Run);
        let command = match (kind, trapping) {
            (_, Some(call)) => format!("print: {call}"),
            (Kind::Run, _) if text.is_empty() => "run".into(),
            (Kind::Run, _) => format!("run: {text}"),
            _ if text.is_empty() => "print".into(),
            _ => format!("print: {text}"),
        };
        if has_leftovers(text.trim_end_matches("traps"), signature) {
            return Err(Fault::at(
                line,
                "there is more on this line than the function's results",
            ));
        }
        let (arguments, expectation) = match parse_command(&command, signature).at(line)? {
            RunCommand::Print(call) if trapping.is_some() => (call.args, Expectation::Trap),
            RunCommand::Print(call) => (call.args, Expectation::Anything),
            RunCommand::Run(call, Comparison::Equals, values) => {
                (call.args, Expectation::Equal(values))
            }
            RunCommand::Run(call, Comparison::NotEquals, values) => {
                (call.args, Expectation::Unequal(values))
            }
        };
        let trap_value = match self.header.programs.get(&function.name) {
            Some(program) => program.trap_value,
            None => self
                .header
                .functions
                .get(&function.name)
                .and_then(|function| function.trap_value)
                .or(Some(0)),
        };
        Ok(RunLine {
            line,
            call: self.call_of(function, arguments),
            selector,
            objection: (self.is_interpreter_test
                && expects_early_saturation(function, &expectation))
            .then_some(
                "it expects `i128::MAX` of a conversion, where only Cranelift's interpreter stops",
            ),
            expectation,
            trap_value,
        })
    }
}

/// Cranelift's interpreter converts every float by way of `as i128`, whatever the opcode says.
fn expects_early_saturation(function: &Function, expectation: &Expectation) -> bool {
    let dfg = &function.body.dfg;
    let goes_further = |&(inst, _): &(Inst, usize)| {
        let opcode = dfg.insts[inst].opcode();
        matches!(
            opcode,
            Opcode::FcvtToUint | Opcode::FcvtToSint | Opcode::FcvtToUintSat
        ) && dfg.ctrl_typevar(inst) == types::I128
    };
    matches!(expectation, Expectation::Equal(values) if values[..] == [DataValue::I128(i128::MAX)])
        && function.lines.iter().any(goes_further)
}

/// The parser stops when it has what it needs, and would take `== 1, 2` for `== 1`.
fn has_leftovers(text: &str, signature: &Signature) -> bool {
    match (text.rsplit_once('='), &signature.returns[..]) {
        (Some((_, value)), [result]) if !result.value_type.is_vector() => {
            value.trim().contains([' ', ','])
        }
        (Some((_, values)), _) => values
            .split_once(']')
            .is_some_and(|(_, rest)| !rest.is_empty()),
        (None, _) => false,
    }
}

fn parse_command(text: &str, signature: &Signature) -> Result<RunCommand, String> {
    let command =
        without_panic(|| parse_run_command(text, signature))?.map_err(|error| error.message)?;
    command.ok_or_else(|| format!("`{text}` is not a call"))
}

fn parse_value(text: &str, param: &AbiParam) -> Result<DataValue, String> {
    let mut signature = Signature::new(cranelift_codegen::isa::CallConv::SystemV);
    signature.params.push(*param);
    match parse_command(&format!("print: %f({text})"), &signature) {
        Ok(RunCommand::Print(mut call)) if !text.contains(')') => Ok(call.args.remove(0)),
        _ => decimal(text, param.value_type)
            .ok_or_else(|| format!("`{text}` is not an {}", param.value_type)),
    }
}

/// CLIF itself writes floats only in hexadecimal.
fn decimal(text: &str, ty: Type) -> Option<DataValue> {
    match ty {
        types::F32 => Some(DataValue::F32(text.parse::<f32>().ok()?.into())),
        types::F64 => Some(DataValue::F64(text.parse::<f64>().ok()?.into())),
        _ => None,
    }
}
