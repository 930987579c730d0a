//! The instruction loop. Each BPF frame is one call of it, so r6 to r9 are kept by construction.

use std::ops::{Index, IndexMut};

use cranelift_bpf_asm::{AluOp, AtomicOp, CallTarget, Inst, Operand, Reg, Size, WideImm};

use crate::access::check_alignment;
use crate::helpers::TAIL_CALL;
use crate::host::Callee;
use crate::memory::{CODE, MAX_FRAMES};
use crate::program::Program;
use crate::{Cause, Fault, Machine, ProgramId};

/// Why an instruction did not finish.
pub(crate) enum Stop {
    Here(Cause),
    InCallee(Fault),
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Stop::Here(cause)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Stop::InCallee(fault)
    }
}

enum Exit {
    Return(u64),
    TailCall { program: ProgramId, context: u64 },
}

struct Registers([u64; 11]);

impl Index<Reg> for Registers {
    type Output = u64;

    #[inline]
    fn index(&self, reg: Reg) -> &u64 {
        &self.0[reg as usize]
    }
}

impl IndexMut<Reg> for Registers {
    #[inline]
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.0[reg as usize]
    }
}

impl Registers {
    #[inline]
    fn value(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(reg) => self[reg],
            Operand::Imm(imm) => imm as u64,
        }
    }

    #[inline]
    fn address(&self, base: Reg, offset: i16) -> u64 {
        self[base].wrapping_add_signed(offset.into())
    }

    fn arguments(&self) -> [u64; 5] {
        [Reg::R1, Reg::R2, Reg::R3, Reg::R4, Reg::R5].map(|reg| self[reg])
    }
}

impl Machine {
    /// Runs the function at `slot` in a new frame.
    pub(crate) fn call(
        &mut self,
        program: ProgramId,
        slot: usize,
        args: &[u64],
    ) -> Result<u64, Fault> {
        let depth = self.run.depth;
        if depth >= self.settings.frame_limit.min(MAX_FRAMES) {
            return Err(Fault::new(program, slot, Cause::TooManyFrames));
        }
        self.run.depth += 1;
        let mut exit = self.run_frame(program, slot, args, depth);
        let result = loop {
            match exit {
                Ok(Exit::TailCall { program, context }) => {
                    let entry = self.programs[program.0].entry;
                    exit = self.run_frame(program, entry, &[context], depth);
                }
                Ok(Exit::Return(value)) => break Ok(value),
                Err(fault) => break Err(fault),
            }
        };
        self.memory.close_frame(depth);
        self.run.depth = depth;
        result
    }

    fn run_frame(
        &mut self,
        program: ProgramId,
        mut slot: usize,
        args: &[u64],
        depth: usize,
    ) -> Result<Exit, Fault> {
        let mut regs = Registers(std::array::from_fn(|_| self.garbage.next()));
        regs.0[1..=args.len()].copy_from_slice(args);
        let (frame_pointer, stack) = self.memory.open_frame(depth);
        self.garbage.fill(stack);
        regs[Reg::R10] = frame_pointer;
        self.execute(program, &mut slot, regs)
            .map_err(|stop| match stop {
                Stop::Here(cause) => Fault::new(program, slot, cause),
                Stop::InCallee(mut fault) => {
                    fault.callers.push(slot);
                    fault
                }
            })
    }

    /// Leaves `slot` at the last instruction that it began.
    fn execute(
        &mut self,
        program: ProgramId,
        slot: &mut usize,
        mut regs: Registers,
    ) -> Result<Exit, Stop> {
        let Program { code, labels, .. } = self.programs[program.0].clone();
        let endianness = self.memory.endianness();
        let mut loop_budget = self.settings.loop_budget;
        let mut received = std::mem::take(&mut self.run.passed);
        let mut next = *slot;
        loop {
            let Some(&Some(inst)) = code.get(next) else {
                return Err(Cause::NoInstruction(next as i64).into());
            };
            *slot = next;
            if self.run.executed == self.settings.step_limit {
                return Err(Cause::StepLimit(self.run.executed).into());
            }
            self.run.executed += 1;
            if let Some(&Some(label)) = labels.get(next) {
                self.run.path.visit(label, self.settings.records_path);
            }
            next += 1;
            let target = move |offset: i32| next.wrapping_add_signed(offset as isize);
            match inst {
                Inst::Alu {
                    op,
                    width,
                    dst,
                    src,
                } => regs[dst] = op.apply(width, regs[dst], regs.value(src)),
                Inst::Neg { width, dst } => regs[dst] = AluOp::Sub.apply(width, 0, regs[dst]),
                Inst::Mov { width, dst, src } => {
                    regs[dst] = Size::from(width).zero_extend(regs.value(src))
                }
                Inst::MovSx {
                    extension,
                    dst,
                    src,
                } => regs[dst] = extension.apply(regs[src]),
                Inst::CastAddressSpace { to, dst, src } => {
                    regs[dst] = self.memory.arena()?.cast(to, regs[src])
                }
                Inst::Swap { kind, size, dst } => {
                    regs[dst] = kind.apply(size, endianness, regs[dst])
                }
                Inst::LoadImm64 {
                    dst,
                    imm: WideImm::Value(value),
                } => {
                    regs[dst] = value;
                    next += 1;
                }
                Inst::LoadImm64 {
                    dst,
                    imm: WideImm::Variable(id),
                } => {
                    regs[dst] = *self.variables.get(&id).ok_or(Cause::UnknownVariable(id))?;
                    next += 1;
                }
                Inst::Load {
                    size,
                    dst,
                    base,
                    offset,
                } => {
                    regs[dst] = self.load_from(regs.address(base, offset), size)?;
                }
                Inst::LoadSx {
                    size,
                    dst,
                    base,
                    offset,
                } => {
                    let size = Size::from(size);
                    regs[dst] =
                        size.sign_extend(self.load_from(regs.address(base, offset), size)?) as u64;
                }
                Inst::Store {
                    size,
                    base,
                    offset,
                    src,
                } => {
                    self.store_to(regs.address(base, offset), size, regs.value(src))?;
                }
                Inst::Atomic {
                    op,
                    width,
                    base,
                    offset,
                    src,
                } => {
                    let size = Size::from(width);
                    let address = self.aligned(regs.address(base, offset), size)?;
                    let old = self.load_shared(address, size)?;
                    let new = match op {
                        AtomicOp::Modify(op) | AtomicOp::Fetch(op) => {
                            AluOp::from(op).apply(width, old, regs[src])
                        }
                        AtomicOp::CompareExchange if old != size.zero_extend(regs[Reg::R0]) => old,
                        AtomicOp::Exchange | AtomicOp::CompareExchange => regs[src],
                    };
                    self.store_shared(address, size, new)?;
                    match op {
                        AtomicOp::Modify(_) => {}
                        AtomicOp::Fetch(_) | AtomicOp::Exchange => regs[src] = old,
                        AtomicOp::CompareExchange => regs[Reg::R0] = old,
                    }
                }
                Inst::LoadAcquire {
                    size,
                    dst,
                    base,
                    offset,
                } => {
                    let address = self.aligned(regs.address(base, offset), size)?;
                    regs[dst] = self.load_shared(address, size)?;
                }
                Inst::StoreRelease {
                    size,
                    base,
                    offset,
                    src,
                } => {
                    let address = self.aligned(regs.address(base, offset), size)?;
                    self.store_shared(address, size, regs[src])?;
                }
                Inst::JumpIndirect { target } => next = regs[target].wrapping_sub(CODE) as usize,
                Inst::LoadPacket {
                    size,
                    index,
                    offset,
                } => {
                    let offset = offset.wrapping_add(index.map_or(0, |index| regs[index] as i32));
                    match self.load_packet(regs[Reg::R6], offset, size.into())? {
                        Some(value) => self.return_from_call(&mut regs, value),
                        None => return Ok(self.exit(0)?),
                    }
                }
                Inst::Jump { offset } => next = target(offset.into()),
                Inst::JumpLong { offset } => next = target(offset),
                Inst::JumpIf {
                    cond,
                    width,
                    lhs,
                    rhs,
                    offset,
                } => {
                    if cond.holds(width, regs[lhs], regs.value(rhs)) {
                        next = target(offset.into());
                    }
                }
                Inst::MayGoto { offset } => match loop_budget.checked_sub(1) {
                    Some(left) => loop_budget = left,
                    None => next = target(offset.into()),
                },
                Inst::Call(callee) => {
                    let (args, charged) = (regs.arguments(), self.memory.charged);
                    let result = match callee {
                        CallTarget::Local(offset) => self.call(program, target(offset), &args)?,
                        CallTarget::Helper(TAIL_CALL)
                            if !self.host_functions.contains_key(&Callee::Helper(TAIL_CALL)) =>
                        {
                            match self.tail_call_target(args)? {
                                Some(program) => {
                                    return Ok(Exit::TailCall {
                                        program,
                                        context: args[0],
                                    });
                                }
                                None => self.garbage.next(),
                            }
                        }
                        CallTarget::Helper(number) => self.call_helper(program, number, args)?,
                        CallTarget::Kernel { btf_id, .. } => self
                            .call_host(Callee::Kernel(btf_id), args)?
                            .ok_or(Cause::UnknownKernelFunction(btf_id))?,
                    };
                    (received, self.run.passed) = Default::default();
                    self.check_memory(charged)?;
                    self.return_from_call(&mut regs, result);
                }
                Inst::LoadArgument { dst, offset } => {
                    let argument = stack_argument(&mut received, offset.into()).and_then(|it| *it);
                    regs[dst] = argument.ok_or(Cause::NoStackArgument(offset))?;
                }
                Inst::StoreArgument { offset, src } => {
                    let argument = stack_argument(&mut self.run.passed, -i32::from(offset));
                    *argument.ok_or(Cause::NoStackArgument(offset))? = Some(regs.value(src));
                    // On x86-64 the sixth arguments, coming and going, share a register.
                    received = Default::default();
                }
                Inst::Exit => return Ok(self.exit(regs[Reg::R0])?),
                _ => return Err(Cause::UnknownInstruction(inst).into()),
            }
        }
    }

    /// The address of an atomic access.
    fn aligned(&self, address: u64, size: Size) -> Result<u64, Cause> {
        if self.settings.check_alignment {
            check_alignment(address, size)?;
        }
        Ok(address)
    }

    fn return_from_call(&mut self, regs: &mut Registers, result: u64) {
        regs[Reg::R0] = result;
        regs.0[1..=5].fill_with(|| self.garbage.next());
    }

    fn exit(&self, value: u64) -> Result<Exit, Cause> {
        if self.run.depth == 1 {
            self.check_released()?;
        }
        Ok(Exit::Return(value))
    }

    pub(crate) fn check_released(&self) -> Result<(), Cause> {
        if self.run.lock.is_some() {
            Err(Cause::StillHeld("a spin lock"))
        } else if !self.run.reserved.is_empty() {
            Err(Cause::StillHeld("a ring-buffer record"))
        } else {
            Ok(())
        }
    }
}

/// The argument that is `distance` bytes from r11.
fn stack_argument(arguments: &mut [Option<u64>], distance: i32) -> Option<&mut Option<u64>> {
    arguments.get_mut(
        usize::try_from(distance / 8 - 1)
            .ok()
            .filter(|_| distance % 8 == 0)?,
    )
}
