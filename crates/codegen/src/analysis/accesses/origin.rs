//! Provenance, forwards: the object that each value points into, with its size.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{GlobalValue, GlobalValueData, Inst, InstructionData, Opcode, Value};

use super::{Accesses, Site};
use crate::clif::{constant, definition, edges, name_of};
use crate::facts::{Argument, MapShape, Object, Outcome};
use crate::mir::{BlockId, ENTRY};
use crate::unit::{Callee, Intrinsic};

/// After this many rounds every parameter of a loop is unknown, which keeps the time linear.
const MOST_ROUNDS: usize = 4;

/// Memory of a known size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Region {
    Slot,
    Data,
    MapValue,
    Record,
    /// Any of those, depending on the path.
    Several,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pointer {
    Bytes {
        region: Region,
        size: u32,
        is_writable: bool,
    },
    /// The index of its shape. That of an inner map may be left to the loader.
    Map(Option<u32>),
    Context,
    /// With the position of the last call or join, before it was loaded, at which the packet may have moved.
    Packet(u32),
    PacketEnd(u32),
    /// An object that the verifier checks by its type.
    Kernel,
    /// Any access is safe there.
    Arena,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Origin {
    /// No path has led here yet.
    #[default]
    Unreached,
    Null,
    Number,
    Into {
        object: Pointer,
        may_be_null: bool,
        /// How far into the object, if that is the same on every path.
        offset: Option<i32>,
    },
    Unknown,
}

impl Origin {
    pub(super) fn start_of(object: Pointer, may_be_null: bool) -> Self {
        Self::Into {
            object,
            may_be_null,
            offset: Some(0),
        }
    }

    pub fn object(self) -> Option<Pointer> {
        match self {
            Self::Into { object, .. } => Some(object),
            _ => None,
        }
    }

    pub fn offset(self) -> Option<i32> {
        match self {
            Self::Into { offset, .. } => offset,
            _ => None,
        }
    }

    pub fn may_be_null(self) -> bool {
        matches!(
            self,
            Self::Into {
                may_be_null: true,
                ..
            }
        )
    }

    pub fn is_in_packet(self) -> bool {
        matches!(self.object(), Some(Pointer::Packet(_)))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Null | Self::Number)
    }

    fn moved(mut self, by: Option<i64>) -> Self {
        if let Self::Into { offset, .. } = &mut self {
            *offset = offset
                .zip(by)
                .and_then(|(at, by)| at.checked_add(by.try_into().ok()?));
        }
        self
    }

    fn join(self, other: Self) -> Self {
        use Origin::*;
        match (self, other) {
            _ if self == other => self,
            (Unreached, it) | (it, Unreached) => it,
            (Null | Number, Null | Number) => Number,
            (Null, Into { object, offset, .. }) | (Into { object, offset, .. }, Null) => Into {
                object,
                may_be_null: true,
                offset: offset.filter(|&it| it == 0),
            },
            (Into { object: a, .. }, Into { object: b, .. }) => {
                a.join(b).map_or(Unknown, |object| Into {
                    object,
                    may_be_null: self.may_be_null() || other.may_be_null(),
                    offset: self.offset().filter(|&it| Some(it) == other.offset()),
                })
            }
            _ => Unknown,
        }
    }
}

impl Pointer {
    fn join(self, other: Self) -> Option<Self> {
        use Pointer::*;
        match (self, other) {
            _ if self == other => Some(self),
            (Packet(a), Packet(b)) => Some(Packet(a.max(b))),
            (PacketEnd(a), PacketEnd(b)) => Some(PacketEnd(a.max(b))),
            (
                Bytes {
                    size,
                    is_writable: a,
                    ..
                },
                Bytes {
                    size: other,
                    is_writable: b,
                    ..
                },
            ) if size == other => Some(Bytes {
                region: Region::Several,
                size,
                is_writable: a || b,
            }),
            _ => None,
        }
    }
}

impl Accesses<'_> {
    pub fn origin(&self, value: Value) -> Origin {
        self.origins[value]
    }

    pub fn may_be_in_slot(&self, pointer: Value) -> bool {
        matches!(
            self.origin(pointer).object(),
            None | Some(Pointer::Bytes {
                region: Region::Slot | Region::Several,
                ..
            })
        )
    }

    pub fn map_shape(&self, map: Value) -> Option<MapShape> {
        match self.origin(map).object()? {
            Pointer::Map(index) => Some(self.maps[index? as usize].0),
            _ => None,
        }
    }

    pub(super) fn trace_origins(&mut self) {
        let dfg = &self.func.dfg;
        for (index, &param) in dfg
            .block_params(self.graph.blocks[ENTRY])
            .iter()
            .enumerate()
        {
            self.origins[param] = match self.context {
                Some(_) if index == 0 => Origin::start_of(Pointer::Context, false),
                _ if self.ty(param).bits() < 32 => Origin::Number,
                _ => Origin::Unknown,
            };
        }
        let mut symbols = SecondaryMap::new();
        // The latest position, before each block's end, at which the packet may have moved.
        let mut epochs = vec![0; self.graph.blocks.len()];
        for round in 1.. {
            if round == MOST_ROUNDS {
                for (_, &block) in
                    (self.graph.blocks.iter()).filter(|&(id, _)| self.graph.cfg.is_header(id))
                {
                    (dfg.block_params(block).iter())
                        .for_each(|&it| self.origins[it] = Origin::Unknown);
                }
            }
            if !self.round(&mut symbols, &mut epochs, round >= MOST_ROUNDS) {
                break;
            }
        }
    }

    /// Tells whether a loop brought anything new back to its header.
    fn round(
        &mut self,
        symbols: &mut SecondaryMap<GlobalValue, Origin>,
        epochs: &mut [u32],
        gives_up: bool,
    ) -> bool {
        let (func, mut position, mut is_changed) = (self.func, 0, false);
        self.reaches.clear();
        self.calls.clear();
        self.ends.clear();
        self.lengths.clear();
        self.distances.clear();
        self.products.clear();
        let mut at_start = vec![0; epochs.len()];
        for id in self.graph.blocks.keys() {
            let mut epoch = self.epoch_at_start(id, epochs, position, gives_up);
            at_start[id.index()] = epoch;
            for inst in func.layout.block_insts(self.graph.blocks[id]) {
                position += 1;
                self.sites[inst] = Site {
                    block: id.as_u32(),
                    position,
                    edge: None,
                };
                self.note_reaches(inst, epoch);
                self.note_index(inst);
                if func.dfg.insts[inst].opcode().is_call() {
                    self.calls.push(inst);
                    if (self.callee(inst))
                        .is_some_and(|it| it.may_move_packet(self.environment, self.packet_keepers))
                    {
                        epoch = position;
                    }
                }
                for &result in func.dfg.inst_results(inst) {
                    self.origins[result] = self.origin_of_result(inst, result, epoch, symbols);
                    if !self.ends.is_empty() && self.as_packet_length(result).is_some() {
                        self.lengths.push(result);
                    } else if !self.ends.is_empty() && self.is_packet_distance(result) {
                        self.distances.push(result);
                    } else if self.relates_a_unit(result) {
                        self.products.push(result);
                    }
                }
            }
            epochs[id.index()] = epoch;
            for edge in edges(func, self.terminator(id)) {
                let target = edge.block(&func.dfg.value_lists);
                let header = Some(self.graph.id(target)).filter(|&it| it <= id);
                is_changed |= header.is_some_and(|it| {
                    !gives_up
                        && epoch > at_start[it.index()]
                        && at_start[it.index()] + 1 < self.first_position(it)
                });
                let args = edge
                    .args(&func.dfg.value_lists)
                    .filter_map(|arg| arg.as_value());
                for (&param, arg) in func.dfg.block_params(target).iter().zip(args) {
                    let joined = self.origins[param].join(self.origins[arg]);
                    is_changed |= std::mem::replace(&mut self.origins[param], joined) != joined
                        && header.is_some();
                }
            }
        }
        is_changed
    }

    fn first_position(&self, block: BlockId) -> u32 {
        let first = self.func.layout.first_inst(self.graph.blocks[block]);
        first.map_or(0, |inst| self.sites[inst].position)
    }

    /// Where paths of different epochs meet, a new one starts.
    fn epoch_at_start(&self, block: BlockId, epochs: &[u32], position: u32, gives_up: bool) -> u32 {
        let preds = self.graph.cfg.preds(block);
        let Some(first) = preds.first().map(|pred| epochs[pred.index()]) else {
            return 0;
        };
        let agrees = |pred: &BlockId| match *pred < block {
            true => epochs[pred.index()] == first,
            false => !gives_up && epochs[pred.index()] <= first,
        };
        if preds.iter().all(agrees) {
            first
        } else {
            position
        }
    }

    fn origin_of_result(
        &mut self,
        inst: Inst,
        result: Value,
        epoch: u32,
        symbols: &mut SecondaryMap<GlobalValue, Origin>,
    ) -> Origin {
        let func = self.func;
        let (data, bits) = (&func.dfg.insts[inst], self.ty(result).bits());
        match *data {
            InstructionData::UnaryImm { imm, .. } if imm.bits() == 0 => Origin::Null,
            _ if bits < 32 => Origin::Number,
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => {
                let (region, size) = (Region::Slot, func.sized_stack_slots[stack_slot].size);
                Origin::start_of(
                    Pointer::Bytes {
                        region,
                        size,
                        is_writable: true,
                    },
                    false,
                )
                .moved(Some(offset.into()))
            }
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                if symbols[global_value] == Origin::Unreached {
                    symbols[global_value] = self
                        .origin_of_symbol(global_value)
                        .unwrap_or(Origin::Unknown);
                }
                symbols[global_value]
            }
            InstructionData::Load { .. } => self.origin_of_loaded(result, epoch),
            InstructionData::Call { .. } => match (self.callee(inst), func.dfg.inst_args(inst)) {
                (Some(Callee::Intrinsic(Intrinsic::Opaque | Intrinsic::Forget)), &[arg]) => {
                    self.origin(arg)
                }
                (Some(Callee::Intrinsic(Intrinsic::ArenaPointer)), [_]) => {
                    Origin::start_of(Pointer::Arena, false).moved(None)
                }
                (Some(Callee::Intrinsic(Intrinsic::VolatileLoad)), [_]) => {
                    self.origin_of_loaded(result, epoch)
                }
                _ => self.origin_of_returned(inst).unwrap_or(Origin::Unknown),
            },
            InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            } => self.origin(arg),
            // One load of a packet's field may serve for the field at both widths.
            InstructionData::Unary {
                opcode: Opcode::Ireduce,
                arg,
            } if definition(func, arg).is_some_and(|it| it.opcode() == Opcode::Uload32) => {
                self.origin(arg)
            }
            InstructionData::Unary {
                opcode: Opcode::Ireduce,
                arg,
            } if self.origin(arg).is_number() => Origin::Number,
            InstructionData::Binary {
                opcode: opcode @ (Opcode::Iadd | Opcode::Isub),
                args: [a, b],
            } if self.ty(result) == I64 => {
                let (left, right, by) = (self.origin(a), self.origin(b), self.signed(b));
                match (opcode, left.object(), right.object()) {
                    // No pointer may be taken from a number.
                    _ if left.is_number() && (right.is_number() || opcode == Opcode::Isub) => {
                        Origin::Number
                    }
                    (Opcode::Iadd, Some(_), None) => left.moved(by),
                    (Opcode::Iadd, None, Some(_)) => right.moved(self.signed(a)),
                    (Opcode::Isub, Some(_), None) if right.is_number() => {
                        left.moved(by.and_then(i64::checked_neg))
                    }
                    (Opcode::Isub, Some(_), Some(_)) => Origin::Number,
                    _ => Origin::Unknown,
                }
            }
            InstructionData::Ternary {
                opcode: Opcode::Select | Opcode::SelectSpectreGuard,
                args: [_, a, b],
            } => self.origin(a).join(self.origin(b)),
            // The verifier takes the result of any other arithmetic for a number.
            InstructionData::UnaryImm { .. } | InstructionData::Binary { .. } => Origin::Number,
            InstructionData::Unary { opcode, .. }
                if !matches!(opcode, Opcode::Ireduce | Opcode::Isplit | Opcode::Bitcast) =>
            {
                Origin::Number
            }
            _ => Origin::Unknown,
        }
    }

    fn origin_of_symbol(&mut self, global: GlobalValue) -> Option<Origin> {
        let GlobalValueData::Symbol { name, offset, .. } = &self.func.global_values[global] else {
            return None;
        };
        let object = match self.environment.object(&name_of(self.func, name)?)? {
            Object::Data { size, is_writable } => Pointer::Bytes {
                region: Region::Data,
                size,
                is_writable,
            },
            Object::Map(shape, inner) => {
                self.maps.extend(inner.map(|inner| (inner, None)));
                self.maps
                    .push((shape, inner.map(|_| self.maps.len() as u32 - 1)));
                Pointer::Map(Some(self.maps.len() as u32 - 1))
            }
            Object::Kernel => Pointer::Kernel,
        };
        Some(Origin::start_of(object, false).moved(Some(offset.bits())))
    }

    /// The load is the last access that was noted.
    fn origin_of_loaded(&mut self, result: Value, epoch: u32) -> Origin {
        let Some(&reach) = self.reaches.last() else {
            return Origin::Unknown;
        };
        let (from, size) = (
            self.origin(reach.pointer),
            reach.extent.fixed().unwrap_or(0),
        );
        let fields = self
            .context
            .and_then(|it| it.packet)
            .filter(|it| it.size == size);
        let field = from.offset().and_then(|it| it.checked_add(reach.offset));
        let object = match (from.object(), fields) {
            (Some(Pointer::Context), Some(it)) if field == Some(it.start) => Pointer::Packet(epoch),
            (Some(Pointer::Context), Some(it)) if field == Some(it.end) => {
                self.ends.push(result);
                Pointer::PacketEnd(epoch)
            }
            (Some(Pointer::Packet(_)), _) => return Origin::Number,
            (Some(Pointer::Bytes { .. }), _) if size < 8 => return Origin::Number,
            _ if size < 4 => return Origin::Number,
            _ => return Origin::Unknown,
        };
        Origin::start_of(object, false)
    }

    fn origin_of_returned(&self, call: Inst) -> Option<Origin> {
        let (prototype, args) = (self.prototype(call)?, self.func.dfg.inst_args(call));
        let argument = |kind| {
            args.get(prototype.arguments.iter().position(|&it| it == kind)?)
                .copied()
        };
        let object = match prototype.outcome {
            Outcome::Value | Outcome::SureValue => {
                let Pointer::Map(index) = self.origin(argument(Argument::Map)?).object()? else {
                    return None;
                };
                match self.maps[index? as usize] {
                    (shape, inner) if shape.holds_maps => Pointer::Map(inner),
                    (shape, _) if shape.holds_bytes => Pointer::Bytes {
                        region: Region::MapValue,
                        size: shape.value_size,
                        is_writable: shape.is_writable,
                    },
                    _ => Pointer::Kernel,
                }
            }
            Outcome::Bytes => Pointer::Bytes {
                region: Region::Record,
                size: constant(self.func, argument(Argument::Bounded64)?)?
                    .try_into()
                    .ok()?,
                is_writable: true,
            },
            Outcome::Object | Outcome::NullableObject => Pointer::Kernel,
            Outcome::Nothing | Outcome::I32 | Outcome::I64 | Outcome::Verdict => {
                return Some(Origin::Number);
            }
        };
        Some(Origin::start_of(
            object,
            !matches!(prototype.outcome, Outcome::SureValue | Outcome::Object),
        ))
    }
}
