//! Loading: laying code out by slot, checking its targets and resolving its addresses.

use std::num::NonZeroU32;
use std::sync::Arc;

use cranelift_bpf_asm::{AtomicOp, CallTarget, Endianness, Inst, Reg, WideImm};

use crate::memory::CODE;
use crate::{Cause, Fault, Machine};

/// An entry point in code that a [`Machine`] has loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub(crate) usize);

#[derive(Clone)]
pub(crate) struct Program {
    /// One element for each slot. The second slot of a wide load is `None`.
    pub code: Arc<[Option<Inst>]>,
    pub labels: Arc<[Option<NonZeroU32>]>,
    pub entry: usize,
}

impl Machine {
    /// Loads a flat image whose program starts at slot `entry`.
    ///
    /// The maps that the code names, by index or by descriptor, must have been created.
    pub fn load(&mut self, insts: &[Inst], entry: usize) -> Result<ProgramId, Fault> {
        let id = ProgramId(self.programs.len());
        let mut code = Vec::with_capacity(insts.iter().map(Inst::slots).sum());
        for &inst in insts {
            code.push(Some(inst));
            code.resize(code.len() + inst.slots() - 1, None);
        }
        for slot in 0..code.len() {
            if let Some(inst) = code[slot] {
                let resolved = self.resolve(inst, slot, &code);
                code[slot] = Some(resolved.map_err(|cause| Fault::new(id, slot, cause))?);
            }
        }
        self.add_program(Program {
            code: code.into(),
            labels: Arc::default(),
            entry,
        })
    }

    /// Makes a table of the addresses of these slots, from which code loads the operand of a
    /// `gotox`. Gives the table's own address.
    pub fn create_jump_table(&mut self, slots: &[u32]) -> u64 {
        let addresses = slots.iter().map(|&slot| CODE + u64::from(slot));
        let bytes = addresses.flat_map(match self.memory.endianness() {
            Endianness::Little => u64::to_le_bytes,
            Endianness::Big => u64::to_be_bytes,
        });
        self.memory.allocate_read_only(Vec::from_iter(bytes))
    }

    /// Makes another program of the code of `program`, which starts at slot `entry`.
    pub fn add_entry(&mut self, program: ProgramId, entry: usize) -> Result<ProgramId, Fault> {
        let program = self.program(program)?.clone();
        self.add_program(Program { entry, ..program })
    }

    pub(crate) fn program(&self, id: ProgramId) -> Result<&Program, Fault> {
        self.programs
            .get(id.0)
            .ok_or(Fault::new(id, 0, Cause::UnknownProgram))
    }

    fn add_program(&mut self, program: Program) -> Result<ProgramId, Fault> {
        let (id, entry) = (ProgramId(self.programs.len()), program.entry);
        instruction_at(&program.code, entry as i64)
            .map_err(|cause| Fault::new(id, entry, cause))?;
        self.programs.push(program);
        Ok(id)
    }

    fn resolve(&mut self, inst: Inst, slot: usize, code: &[Option<Inst>]) -> Result<Inst, Cause> {
        if writes_frame_pointer(inst) {
            return Err(Cause::FramePointerWritten);
        }
        let target = |offset: i32| instruction_at(code, slot as i64 + 1 + i64::from(offset));
        match inst {
            Inst::Jump { offset } | Inst::JumpIf { offset, .. } | Inst::MayGoto { offset } => {
                target(offset.into()).map(|_| inst)
            }
            Inst::JumpLong { offset } | Inst::Call(CallTarget::Local(offset)) => {
                target(offset).map(|_| inst)
            }
            Inst::LoadImm64 { dst, imm } => {
                let value = match imm {
                    WideImm::Value(_) | WideImm::Variable(_) => return Ok(inst),
                    WideImm::Code(offset) => CODE + target(offset)? as u64,
                    WideImm::MapByFd(index) | WideImm::MapByIndex(index) => {
                        self.maps[self.map_index(index)?].address
                    }
                    WideImm::MapValueByFd { fd: index, offset }
                    | WideImm::MapValueByIndex { index, offset } => {
                        let map = self.map(crate::MapId(self.map_index(index)?));
                        map.first_value(offset)
                            .ok_or(Cause::NoMapValue(index, offset))?
                    }
                };
                Ok(Inst::LoadImm64 {
                    dst,
                    imm: WideImm::Value(value),
                })
            }
            _ => Ok(inst),
        }
    }

    fn map_index(&self, index: i32) -> Result<usize, Cause> {
        usize::try_from(index)
            .ok()
            .filter(|&index| index < self.maps.len())
            .ok_or(Cause::UnknownMap(index))
    }
}

fn instruction_at(code: &[Option<Inst>], slot: i64) -> Result<usize, Cause> {
    usize::try_from(slot)
        .ok()
        .filter(|&slot| matches!(code.get(slot), Some(Some(_))))
        .ok_or(Cause::NoInstruction(slot))
}

fn writes_frame_pointer(inst: Inst) -> bool {
    match inst {
        Inst::Alu { dst, .. }
        | Inst::Neg { dst, .. }
        | Inst::Mov { dst, .. }
        | Inst::MovSx { dst, .. }
        | Inst::Swap { dst, .. }
        | Inst::LoadImm64 { dst, .. }
        | Inst::Load { dst, .. }
        | Inst::LoadSx { dst, .. }
        | Inst::LoadAcquire { dst, .. }
        | Inst::LoadArgument { dst, .. }
        | Inst::Atomic {
            op: AtomicOp::Fetch(_) | AtomicOp::Exchange,
            src: dst,
            ..
        } => dst == Reg::R10,
        _ => false,
    }
}
