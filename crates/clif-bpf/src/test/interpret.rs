//! Runs compiled code in the interpreter, with garbage above every narrow result from outside.

use std::collections::HashMap;

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::{self as bpf, CompiledModule, Helper, Instance};

use super::{Call, Ending, Garbage};
use crate::header::StandIn;
use crate::{ClifFile, WRAPPER};

/// The program types that run on Ethernet frames.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PacketKind {
    Xdp,
    Tc,
    Socket,
}

impl PacketKind {
    pub fn of_section(section: &str) -> Option<Self> {
        match section.split('/').next()? {
            "xdp" | "xdp.frags" => Some(Self::Xdp),
            "tc" | "tcx" | "classifier" => Some(Self::Tc),
            "socket" => Some(Self::Socket),
            _ => None,
        }
    }
}

pub struct Interpreter<'a> {
    pub instance: Instance<'a>,
    /// `None` for bitcode, whose source lines name their own files.
    file: Option<&'a ClifFile>,
    garbage: Garbage,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        file: &'a ClifFile,
        module: &'a CompiledModule,
        garbage: Garbage,
    ) -> Result<Self, String> {
        let instance = module.interpreter().map_err(|error| error.to_string())?;
        Self::of(Some(file), instance, garbage)
    }

    /// `instance` is of a module that was compiled from `file`.
    pub fn of(
        file: Option<&'a ClifFile>,
        mut instance: Instance<'a>,
        garbage: Garbage,
    ) -> Result<Self, String> {
        let widths = file.map(result_widths).unwrap_or_default();
        for (name, external) in file.iter().flat_map(|file| file.header.externs.iter()) {
            let (Some(stand_in), Some(&width)) =
                (external.stand_in, widths.get(name.get_ref().as_str()))
            else {
                continue;
            };
            let width = if external.returns.is_some() { 1 } else { width };
            let defined = instance.define_extern(name.get_ref(), move |_, arguments| {
                let value = match stand_in {
                    StandIn::Value(value) => value as u64,
                    StandIn::Argument(index) => arguments[index as usize],
                };
                Ok(garbage.above(width, value))
            });
            // The module may be a part of the file that never calls it.
            if !matches!(defined, Err(bpf::Error::Undefined { .. })) {
                defined.map_err(|error| error.to_string())?;
            }
        }
        let helper_width = |(&name, &width): (&&str, &u32)| {
            Some((
                Helper::from_name(name.strip_prefix("bpf_")?)?.number(),
                width,
            ))
        };
        let helpers: HashMap<_, _> = widths.iter().filter_map(helper_width).collect();
        instance
            .machine()
            .filter_helper_results(move |number, value| {
                helpers
                    .get(&number)
                    .map_or(value, |&width| garbage.above(width, value))
            });
        Ok(Self {
            instance,
            file,
            garbage,
        })
    }

    /// The function must have the plain convention.
    pub fn call_directly(&mut self, call: &Call) -> Result<Ending, String> {
        let r0 = self
            .instance
            .run(call.function(), &call.registers(self.garbage));
        call.ending_from_register(r0.map_err(|error| self.describe(&error))?)
    }

    pub fn call_through_wrapper(&mut self, call: &Call) -> Result<Ending, String> {
        let mut packet = call.packet(self.garbage);
        let verdict = self.run_packet(WRAPPER, PacketKind::Xdp, &mut packet)?;
        call.ending(verdict, &packet)
    }

    pub fn run_packet(
        &mut self,
        program: &str,
        kind: PacketKind,
        bytes: &mut Vec<u8>,
    ) -> Result<u32, String> {
        let mut packet = Packet::new(std::mem::take(bytes));
        let verdict = match kind {
            PacketKind::Xdp => self.instance.run_xdp(program, &mut packet),
            PacketKind::Tc | PacketKind::Socket => self.instance.run_skb(program, &mut packet),
        };
        *bytes = packet.data;
        verdict.map_err(|error| self.describe(&error))
    }

    fn describe(&self, error: &bpf::Error) -> String {
        let (
            Some(file),
            bpf::Error::Fault {
                function,
                slot,
                source_line,
                cause,
                ..
            },
        ) = (self.file, error)
        else {
            return error.to_string();
        };
        let line = source_line
            .as_ref()
            .map_or(String::new(), |source| format!(":{}", source.line));
        format!(
            "{}{line}: in `%{function}`, slot {slot}: {cause}",
            file.name
        )
    }
}

/// The most bits that any call takes from each function's result.
fn result_widths(file: &ClifFile) -> HashMap<&str, u32> {
    let mut widths = HashMap::<&str, u32>::new();
    for (name, used) in file.functions.iter().flat_map(|function| &function.uses) {
        if let Some(signature) = &used.signature {
            let width = widths.entry(name).or_default();
            *width = signature
                .returns
                .first()
                .map_or(0, |result| result.value_type.bits())
                .max(*width);
        }
    }
    widths
}
