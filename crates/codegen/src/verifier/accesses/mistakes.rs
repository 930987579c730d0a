//! Ordinary mistakes, for which the verifier would refuse a function. Each is named only where it is sure.

use cranelift_codegen::entity::{EntityRef, EntitySet};
use cranelift_codegen::ir::{GlobalValueData, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::Reviewer;
use crate::WarningKind;
use crate::analysis::accesses::{Origin, Pointer, Reach, Region, Span};
use crate::clif::{constant, definition, edges, name_of};
use crate::facts::{Argument, Format, Prototype};
use crate::unit::{Callee, Symbol};

/// How many instructions back the stores of a format string are looked for.
const MOST_STORES: usize = 128;

/// What has been done with the pointers that need a check, up to some position.
#[derive(Default)]
struct Looks {
    /// The results of helpers that have been tested, or passed to where a test may be.
    tested: EntitySet<Value>,
    /// How far into the packet any comparison with its end has reached.
    furthest: i64,
    /// One warning is enough for the packet.
    has_warned: bool,
}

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
        if !self.member.is_guarded {
            self.find_missing_checks();
        }
        self.find_endless_loop();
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
                    if !prototype.maps.is_empty() && !prototype.maps.contains(&shape.kind) {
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
                Argument::Map if origin.is_number() || origin.object().is_some() => {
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

    fn count_values(&self, call: Inst, format: Format) -> Option<(usize, usize)> {
        let func = self.accesses.func;
        let args = func.dfg.inst_args(call);
        let given = match format.data_size {
            Some(index) => constant(func, *args.get(index)?)? as usize / 8,
            None => args.len().checked_sub(format.text + 2)?,
        };
        let text = self.text_at(*args.get(format.text)?, call)?;
        let mut bytes = text.into_iter().take_while(|&byte| byte != 0);
        let mut wanted = 0;
        while bytes.any(|byte| byte == b'%') {
            wanted += usize::from(bytes.next() != Some(b'%'));
        }
        Some((wanted, given))
    }

    /// The bytes that are known to lie at `pointer`: constant data, or what was just stored in a slot.
    fn text_at(&self, pointer: Value, call: Inst) -> Option<Vec<u8>> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let start = accesses.origin(pointer).offset()?;
        let root = |pointer| definition(func, accesses.address(pointer).root);
        let slot = match root(pointer)? {
            InstructionData::UnaryGlobalValue { global_value, .. }
                if let GlobalValueData::Symbol { name, .. } = &func.global_values[global_value]
                    && let Ok(Symbol::Constant { bytes, .. }) =
                        accesses.environment.symbol(&name_of(func, name)?) =>
            {
                let text = bytes.get(usize::try_from(start).ok()?..)?;
                return Some(text.iter().copied().take(8 * MOST_STORES).collect());
            }
            InstructionData::StackAddr { stack_slot, .. } => stack_slot,
            _ => return None,
        };
        let mut stored = FxHashMap::default();
        for inst in
            std::iter::successors(func.layout.prev_inst(call), |&it| func.layout.prev_inst(it))
                .take(MOST_STORES)
        {
            match func.dfg.insts[inst] {
                InstructionData::Store {
                    opcode,
                    args: [value, to],
                    offset,
                    flags,
                } if matches!(root(to), Some(InstructionData::StackAddr { stack_slot, .. }) if stack_slot == slot) =>
                {
                    let size =
                        crate::clif::access_type(opcode, accesses.ty(value)).bytes() as usize;
                    let mut bytes = constant(func, value)?.to_le_bytes().get(..size)?.to_vec();
                    let order = func.dfg.mem_flags[flags].explicit_endianness();
                    if order.map_or(
                        accesses.target.endianness() == cranelift_bpf_asm::Endianness::Big,
                        |it| it == cranelift_codegen::ir::Endianness::Big,
                    ) {
                        bytes.reverse();
                    }
                    let first = i64::from(accesses.origin(to).offset()?) + i64::from(offset);
                    (first..)
                        .zip(bytes)
                        .for_each(|(at, byte)| _ = stored.entry(at).or_insert(byte));
                }
                data if data.opcode().is_call() => break,
                _ => {}
            }
        }
        Some(
            (i64::from(start)..)
                .map_while(|at| stored.get(&at).copied())
                .collect(),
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

    fn find_missing_checks(&mut self) {
        let accesses = self.accesses;
        let needs_check = |origin: Origin| {
            origin.may_be_null() || matches!(origin.object(), Some(Pointer::Packet(_)))
        };
        let mut reaches = (accesses.reaches.iter())
            .filter(|it| needs_check(accesses.origin(it.pointer)))
            .peekable();
        let mut looks = Looks::default();
        for inst in accesses.instructions() {
            if reaches.peek().is_none() {
                break;
            }
            while let Some(reach) = reaches.next_if(|it| it.inst == inst) {
                self.check_was_made(reach, &mut looks);
            }
            self.note_looks(inst, &mut looks);
        }
    }

    fn note_looks(&self, inst: Inst, looks: &mut Looks) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let stored = match dfg.insts[inst] {
            InstructionData::Load { .. }
            | InstructionData::UnaryImm { .. }
            | InstructionData::Unary {
                opcode: Opcode::Uextend,
                ..
            } => return,
            InstructionData::Store { .. } => 1,
            _ => usize::MAX,
        };
        for value in dfg.inst_values(inst).take(stored) {
            let origin = accesses.origin(value);
            if origin.may_be_null() && dfg.insts[inst].opcode() != Opcode::Iadd {
                looks.tested.insert(accesses.address(value).root);
            }
            let reached = match (origin.object(), dfg.insts[inst]) {
                (Some(Pointer::PacketEnd(_)), InstructionData::IntCompare { args, .. }) => {
                    let other = accesses.origin(args[usize::from(args[0] == value)]);
                    other.offset().map_or(i64::MAX, |it| i64::from(it) + 1)
                }
                // It may be checked elsewhere, or against another pointer that was.
                (Some(Pointer::Packet(_)), InstructionData::IntCompare { args, .. })
                    if args
                        .iter()
                        .any(|&it| accesses.origin(it).object().is_none()) =>
                {
                    i64::MAX
                }
                (Some(Pointer::PacketEnd(_)), _) => i64::MAX,
                (Some(Pointer::Packet(_) | Pointer::Context), _)
                    if matches!(accesses.callee(inst), Some(Callee::Local(_))) =>
                {
                    i64::MAX
                }
                (Some(Pointer::Packet(_)), InstructionData::Store { .. }) => i64::MAX,
                _ => continue,
            };
            looks.furthest = looks.furthest.max(reached);
        }
    }

    fn check_was_made(&mut self, reach: &Reach, looks: &mut Looks) {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let root = accesses.address(reach.pointer).root;
        let source = accesses
            .func
            .dfg
            .value_def(root)
            .inst()
            .and_then(|call| accesses.prototype(call));
        if let Some(Prototype { name, .. }) = source {
            if looks.tested.insert(root) || accesses.nullness(root, site) == Some(true) {
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!(
                        "the result of `bpf_{name}` may be null here, and is used with no check"
                    ),
                    "branch on it first, as `continue_if` does, or turn guards on",
                );
            }
        } else if looks.furthest < i64::MAX
            && !looks.has_warned
            && !accesses.origin(root).may_be_null()
        {
            let start = Span::of(&accesses.bounds(reach.pointer, site, true).actual)
                .min
                .max(0);
            let end = start.saturating_add(
                i64::from(reach.offset) + i64::from(reach.extent.fixed().unwrap_or(0)),
            );
            if end > looks.furthest {
                looks.has_warned = true;
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!("this reaches {end} bytes into the packet, with no check that it has as many"),
                    format!("first compare its start plus {end} with its end, or turn guards on"),
                );
            }
        }
    }

    fn find_endless_loop(&mut self) {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        if cfg.cycles.is_empty() {
            return;
        }
        let may_leave = |inst| {
            let opcode = accesses.func.dfg.insts[inst].opcode();
            matches!(opcode, Opcode::Trapz | Opcode::Trapnz)
                || matches!(
                    accesses.callee(inst),
                    Some(Callee::Local(_) | Callee::External { .. })
                )
                || (opcode.is_terminator() && edges(accesses.func, inst).is_empty())
        };
        let mut can_end = vec![false; accesses.graph.blocks.len()];
        let mut work: Vec<_> = (accesses
            .instructions()
            .filter(|&it| may_leave(it))
            .map(|it| accesses.site(it).block()))
        .collect();
        while let Some(block) = work.pop() {
            if !std::mem::replace(&mut can_end[block.index()], true) {
                work.extend(cfg.preds(block));
            }
        }
        if let Some(header) =
            (accesses.graph.blocks.keys()).find(|&it| !can_end[it.index()] && cfg.is_header(it))
        {
            let latch = cfg.preds(header).last().map_or(header, |&it| it);
            self.warn(
                WarningKind::EndlessLoop,
                accesses.terminator(latch),
                "this loop has no way out",
                "leave it when a counter reaches a constant, or when `can_loop` gives 0",
            );
        }
    }
}
