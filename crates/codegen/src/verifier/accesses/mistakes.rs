//! Ordinary mistakes, for which the verifier would refuse a function. Each is named only where it is sure.

use std::iter::successors;

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use crate::WarningKind;
use crate::analysis::accesses::{Origin, Pointer, Reach, Region};
use crate::clif::{constant, definition};
use crate::facts::{Argument, Prototype};
use crate::mir::ENTRY;
use crate::unit::Symbol;

/// How far back a test of a CO-RE value is looked for.
const MOST_DOMINATORS: usize = 64;
const MOST_CONVERSIONS: usize = 8;

impl Reviewer<'_> {
    pub(super) fn find_mistakes(&mut self) {
        let accesses = self.accesses;
        for reach in &accesses.reaches {
            self.check_object(reach);
        }
        let mut movers = Vec::new();
        for &call in &accesses.calls {
            if let Some(prototype) = accesses.prototype(call) {
                self.check_arguments(call, &prototype);
                movers.extend(prototype.moves_packet.then_some((call, prototype.name)));
            }
        }
        self.find_stale_pointers(&movers);
        self.find_narrow_sum();
        if !self.member.is_guarded {
            self.find_missing_checks();
            self.find_far_offset();
        }
        self.find_unrelocated_addresses();
        self.find_endless_loop();
        self.find_unbounded_loop();
    }

    fn check_object(&mut self, reach: &Reach) {
        let accesses = self.accesses;
        let origin = accesses.origin(reach.pointer);
        let start = origin
            .offset()
            .map(|it| i64::from(it) + i64::from(reach.offset));
        match (origin.object(), start, reach.extent.fixed()) {
            (
                Some(Pointer::Bytes {
                    is_writable: false, ..
                }),
                ..,
            ) if reach.writes => self.warn(
                WarningKind::ReadOnly,
                reach.inst,
                "this writes to memory that programs may only read",
                "make the data mutable or the map writable, or write to a copy in a stack slot",
            ),
            (Some(Pointer::PacketEnd(_)), _, Some(1..)) => self.warn(
                WarningKind::AccessFromPacketEnd,
                reach.inst,
                "this reaches the packet from its end, which the verifier allows only in comparisons",
                "take its length, and compare that with a constant such as 1500 first",
            ),
            (Some(Pointer::Context), Some(start), _) if reach.writes => {
                let writable = accesses.context.and_then(|it| it.writable);
                if writable.is_some_and(|fields| !fields.iter().any(|it| it.contains(&start))) {
                    self.warn(
                        WarningKind::ReadOnly,
                        reach.inst,
                        format!("this writes to the context at offset {start}, which this type of program may only read"),
                        "keep the value in a map, or change the packet with a helper such as `bpf_xdp_adjust_head`",
                    );
                }
            }
            (Some(Pointer::Bytes { region, size, .. }), Some(start), Some(wanted))
                if start + i64::from(wanted) > size.into()
                    && wanted > 0
                    && (reach.is_argument || region != Region::Slot) =>
            {
                let object = match region {
                    Region::Slot => "stack slot",
                    Region::Data => "data object",
                    Region::MapValue => "map value",
                    Region::Record => "record",
                    Region::Several => "object",
                };
                let user = accesses
                    .prototype(reach.inst)
                    .map_or("this".into(), |it| format!("`bpf_{}`", it.name));
                let needed = start + i64::from(wanted);
                self.warn(
                    WarningKind::OutOfBounds,
                    reach.inst,
                    format!("{user} reaches {wanted} bytes at offset {start} of a {object} of {size} bytes"),
                    format!("give it {needed} bytes, or reach fewer"),
                );
            }
            _ => {}
        }
    }

    fn check_arguments(&mut self, call: Inst, prototype: &Prototype) {
        let (accesses, name) = (self.accesses, prototype.name);
        let args = accesses.func.dfg.inst_args(call);
        for (index, (&argument, &arg)) in prototype.arguments.iter().zip(args).enumerate() {
            let origin = accesses.origin(arg);
            let is_map = matches!(origin.object(), Some(Pointer::Map(_)));
            let (wanted, advice) = match argument {
                Argument::Map if let Some(shape) = accesses.map_shape(arg) => {
                    if !prototype.maps.is_empty()
                        && !prototype.maps.contains(&shape.kind)
                        && !self.is_for_some_kernels(call)
                    {
                        self.warn(
                            WarningKind::HelperArgument,
                            call,
                            format!(
                                "`bpf_{name}` does not take a map of the type `{}`",
                                shape.kind
                            ),
                            format!("pass one of the type `{}`", prototype.maps.join("` or `")),
                        );
                    }
                    continue;
                }
                Argument::Map if origin.is_number() || (origin.object().is_some() && !is_map) => {
                    ("a map", "pass the map's symbol")
                }
                Argument::Context
                    if origin.is_number()
                        || is_map
                        || matches!(
                            origin.object(),
                            Some(Pointer::Bytes { .. } | Pointer::Packet(_))
                        ) =>
                {
                    ("the context", "pass the program's first parameter")
                }
                Argument::Input | Argument::Output | Argument::Buffer
                    if origin == Origin::Null
                        && args.get(index + 1).is_none_or(|&it| {
                            constant(accesses.func, it).is_none_or(|size| size == 0)
                        }) =>
                {
                    continue;
                }
                Argument::Key
                | Argument::Value
                | Argument::ValueOut
                | Argument::Input
                | Argument::Output
                | Argument::Buffer
                | Argument::Pointer
                | Argument::Dynptr
                    if origin.is_number() || is_map =>
                {
                    (
                        "a pointer",
                        "store the value in a stack slot, and pass the slot's address",
                    )
                }
                _ => continue,
            };
            let given = match origin.object() {
                None => "a number",
                Some(Pointer::Map(_)) => "a map",
                _ => "another pointer",
            };
            let cause = format!(
                "`bpf_{name}` takes {wanted} as argument {}, and gets {given}",
                index + 1
            );
            self.warn(WarningKind::HelperArgument, call, cause, advice);
        }
        if let Some(format) = prototype.format
            && let Some((wanted, given)) = self.count_values(call, format)
            && wanted > given
        {
            self.warn(
                WarningKind::Format,
                call,
                format!(
                    "the format string of `bpf_{name}` wants {wanted} values, and gets {given}"
                ),
                "pass one value for each `%`, and write `%%` for the sign itself",
            );
        }
    }

    /// Whether a test of a CO-RE value leads to `inst`. A loader may then give a map another type too.
    fn is_for_some_kernels(&self, inst: Inst) -> bool {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let upwards = successors(Some(accesses.site(inst).block()), |&it| {
            (it != ENTRY).then(|| cfg.idom(it))
        });
        upwards
            .take(MOST_DOMINATORS)
            .any(|block| match *cfg.preds(block) {
                [pred] => matches!(accesses.func.dfg.insts[accesses.terminator(pred)],
                InstructionData::Brif { arg, .. } if self.tests_core_value(arg)),
                _ => false,
            })
    }

    fn tests_core_value(&self, tested: Value) -> bool {
        let func = self.accesses.func;
        let operand = |&value: &Value| match definition(func, value)? {
            InstructionData::Unary { arg, .. }
            | InstructionData::IntCompare { args: [arg, _], .. } => Some(arg),
            _ => None,
        };
        let source = successors(Some(tested), operand)
            .take(MOST_CONVERSIONS)
            .last();
        matches!(
            source.and_then(|it| self.accesses.symbol(it)),
            Some(Symbol::Core { .. })
        )
    }

    fn find_stale_pointers(&mut self, movers: &[(Inst, &str)]) {
        let accesses = self.accesses;
        let mut warned = None;
        for reach in accesses.reaches.iter().take_while(|_| !movers.is_empty()) {
            let Some(Pointer::Packet(loaded)) = accesses.origin(reach.pointer).object() else {
                continue;
            };
            let site = accesses.site(reach.inst);
            let earlier = &movers
                [..movers.partition_point(|it| accesses.site(it.0).position < site.position)];
            let since = earlier
                .iter()
                .rev()
                .take(8)
                .take_while(|it| accesses.site(it.0).position > loaded);
            if let Some(&(call, name)) = since
                .filter(|it| accesses.dominates(accesses.site(it.0), site))
                .last()
                && warned.replace(call) != Some(call)
            {
                self.warn(
                    WarningKind::StalePacket,
                    reach.inst,
                    format!("this pointer into the packet is used after `bpf_{name}`, which may move the packet"),
                    "load `data` and `data_end` from the context again after the call, and check them again",
                );
            }
        }
    }

    fn find_narrow_sum(&mut self) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        if accesses.context.is_none_or(|it| it.packet.is_none()) {
            return;
        }
        let is_in_packet = |it: &Value| accesses.origin(*it).is_in_packet();
        let is_narrow_sum = |&inst: &Inst| {
            matches!(dfg.insts[inst], InstructionData::Binary { opcode: Opcode::Iadd, args }
                if accesses.ty(args[0]) == I32 && args.iter().any(is_in_packet))
        };
        if let Some(sum) = accesses.instructions().find(is_narrow_sum) {
            self.warn(
                WarningKind::NarrowPointer,
                sum,
                "this adds to a pointer into the packet in 32 bits, which the verifier refuses",
                "widen the packet's start and end to 64 bits first",
            );
        }
    }
}
