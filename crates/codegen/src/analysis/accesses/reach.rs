//! The memory that each instruction reaches: its own access, or a call's buffers.

use cranelift_codegen::ir::{ExternalName, Inst, InstructionData, Opcode, Value};

use super::Accesses;
use crate::abi::Routine;
use crate::clif::{access_type, constant};
use crate::facts::Argument;
use crate::unit::{Callee, Intrinsic};
use crate::value::numbers::truncated;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Fixed(u32),
    /// As many bytes as the operand at this index says, which must be at least `least`.
    Operand {
        index: usize,
        least: u8,
    },
}

impl Extent {
    pub fn fixed(self) -> Option<u32> {
        match self {
            Self::Fixed(size) => Some(size),
            Self::Operand { .. } => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub inst: Inst,
    /// The index of the operand that is `pointer`.
    pub operand: usize,
    pub pointer: Value,
    pub offset: i32,
    pub extent: Extent,
    pub writes: bool,
    /// It is a helper's argument, and no access of the program's own.
    pub is_argument: bool,
    /// The last position before it at which the packet may have moved.
    pub epoch: u32,
}

impl Accesses<'_> {
    pub fn reaches_of(&self, inst: Inst) -> &[Reach] {
        let position = self.site(inst).position;
        let before =
            |position| (self.reaches).partition_point(|it| self.site(it.inst).position < position);
        &self.reaches[before(position)..before(position + 1)]
    }

    pub(super) fn note_reaches(&mut self, inst: Inst, epoch: u32) {
        let dfg = &self.func.dfg;
        let data = &dfg.insts[inst];
        let of_result = || dfg.first_result(inst);
        let (operand, offset, value) = match *data {
            InstructionData::Load { offset, .. } => (0, offset.into(), of_result()),
            InstructionData::Store { args, offset, .. } => (1, offset.into(), args[0]),
            InstructionData::LoadNoOffset {
                opcode: Opcode::AtomicLoad,
                ..
            }
            | InstructionData::AtomicRmw { .. }
            | InstructionData::AtomicCas { .. } => (0, 0, of_result()),
            InstructionData::StoreNoOffset { args, .. } => (1, 0, args[0]),
            InstructionData::Call { func_ref, .. } => match (
                self.callees[func_ref],
                dfg.inst_args(inst),
                dfg.inst_results(inst),
            ) {
                (Some(Callee::Intrinsic(Intrinsic::VolatileLoad)), [_], &[value]) => (0, 0, value),
                (Some(Callee::Intrinsic(Intrinsic::VolatileStore)), &[value, _], _) => {
                    (1, 0, value)
                }
                _ => return self.note_buffers(inst, epoch),
            },
            _ => return,
        };
        self.reaches.push(Reach {
            inst,
            operand,
            pointer: dfg.inst_args(inst)[operand],
            offset,
            extent: Extent::Fixed(access_type(data.opcode(), self.ty(value)).bytes()),
            writes: operand == 1 || matches!(data.opcode(), Opcode::AtomicRmw | Opcode::AtomicCas),
            is_argument: false,
            epoch,
        });
    }

    /// The routine that a call of `memcpy` or its like stands for.
    pub fn routine(&self, call: Inst) -> Option<Routine> {
        let InstructionData::Call { func_ref, .. } = self.func.dfg.insts[call] else {
            return None;
        };
        match (
            self.callees[func_ref],
            &self.func.dfg.ext_funcs[func_ref].name,
        ) {
            (Some(Callee::Intrinsic(Intrinsic::AlignedCopy(_))), _) => Some(Routine::Copy),
            (Some(Callee::Intrinsic(Intrinsic::AlignedMove(_))), _) => Some(Routine::Move),
            (Some(Callee::Intrinsic(Intrinsic::AlignedFill(_))), _) => Some(Routine::Fill),
            (None, &ExternalName::LibCall(libcall)) => Routine::for_libcall(libcall),
            _ => None,
        }
    }

    fn note_buffers(&mut self, call: Inst, epoch: u32) {
        let args = self.func.dfg.inst_args(call);
        let prototype = self.prototype(call);
        let note = |this: &mut Self, operand: usize, extent: Option<Extent>, writes| {
            if let (Some(&pointer), Some(extent)) = (args.get(operand), extent) {
                let is_argument = prototype.is_some();
                this.reaches.push(Reach {
                    inst: call,
                    operand,
                    pointer,
                    offset: 0,
                    extent,
                    writes,
                    is_argument,
                    epoch,
                });
            }
        };
        let Some(prototype) = prototype else {
            let writes: &[bool] = match self.routine(call) {
                Some(Routine::Copy | Routine::Move) => &[true, false],
                Some(Routine::Fill) => &[true],
                Some(Routine::Compare) => &[false, false],
                _ => &[],
            };
            for (operand, &writes) in writes.iter().enumerate() {
                note(
                    self,
                    operand,
                    self.extent(call, 2, 0).filter(|&it| it != Extent::Fixed(0)),
                    writes,
                );
            }
            return;
        };
        let mut shape = None;
        for (operand, (&argument, &arg)) in prototype.arguments.iter().zip(args).enumerate() {
            let extent = match argument {
                Argument::Map => {
                    shape = self.map_shape(arg);
                    self.origin(arg).may_be_null().then_some(Extent::Fixed(0))
                }
                Argument::Pointer => Some(Extent::Fixed(0)),
                Argument::Key => shape.map(|it| Extent::Fixed(it.key_size)),
                // A map of sockets or of maps takes the object itself.
                Argument::Value | Argument::ValueOut => shape
                    .filter(|it| !it.kind.contains("sock"))
                    .map(|it| Extent::Fixed(it.value_size)),
                Argument::Input | Argument::Output | Argument::Buffer => {
                    let is_positive = matches!(
                        prototype.arguments.get(operand + 1),
                        Some(Argument::Size32 | Argument::Size64)
                    );
                    // A helper may take null for no bytes.
                    (self.extent(call, operand + 1, is_positive.into()))
                        .filter(|&it| it != Extent::Fixed(0))
                }
                _ => None,
            };
            // Even where nothing is read, the verifier refuses a sum with what may be null.
            let is_moved = self.origin(arg).may_be_null() && self.as_moved(arg).is_some();
            note(
                self,
                operand,
                extent.or(is_moved.then_some(Extent::Fixed(0))),
                matches!(argument, Argument::Output | Argument::ValueOut),
            );
        }
    }

    fn extent(&self, call: Inst, index: usize, least: u8) -> Option<Extent> {
        let &size = self
            .func
            .dfg
            .inst_args(call)
            .get(index)
            .filter(|&&it| self.ty(it).bits() <= 64)?;
        Some(match constant(self.func, size) {
            Some(bytes) => Extent::Fixed(
                truncated(self.ty(size), bytes)
                    .try_into()
                    .unwrap_or(u32::MAX),
            ),
            None => Extent::Operand { index, least },
        })
    }
}
