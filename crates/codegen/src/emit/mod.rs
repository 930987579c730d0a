//! The frame, the order of the blocks, and the instructions themselves.

pub(crate) mod fast_calls;
mod frame;
mod layout;
mod nests;
mod ranges;
mod relax;
mod tables;

use cranelift_bpf_asm::{
    self as asm, AluOp, CallTarget, Endianness, NarrowSize, Operand, Reg, SignExtension, Size,
    SwapKind, WideImm, Width,
};
use cranelift_codegen::ir::SourceLoc;

pub(crate) use self::frame::lay_out_frame;
use self::layout::encodable;
pub(crate) use self::layout::order_blocks;
use self::relax::{Code, Item, Label};
use crate::job::Job;
use crate::mir::{
    Addr, Allocated, Block, BlockId, CallKind, Constant, Exit, Identity, Inst, Op, RefId, SlotId,
    Src, Test, Unary,
};
use crate::target::Quirk;
use crate::value::is_short;
use crate::{CompileError, CompiledFunction, ErrorKind, Feature, RelocationKind, Target};

struct Emitter<'a> {
    code: &'a Allocated,
    target: Target,
    items: Vec<Item>,
    location: SourceLoc,
    /// How many labels there are. The first are those of the blocks.
    labels: Label,
}

/// Older verifiers refuse a cycle that their search closes by falling through. Where a cycle has
/// several ways in, any edge may be the one, so an irreducible function jumps even to the next block.
pub(crate) fn emit(
    job: &Job,
    code: &Allocated,
    mut output: CompiledFunction,
) -> Result<CompiledFunction, CompileError> {
    let (tables, mut entries) = (tables::find(code), Vec::new());
    let (mut order, target) = (code.order.clone(), job.isa.target);
    order.retain(|block| !tables.replaced.contains(block));
    let is_irreducible = code.is_irreducible && job.has_quirk(Quirk::BackEdgeByFallingThrough);
    let outer_headers = job.is_widened.then(|| nests::outer_headers(code, &order));
    let size = order
        .iter()
        .map(|&block| code.blocks[block].insts.len() + 3)
        .sum();
    let mut emitter = Emitter {
        code,
        target,
        items: Vec::with_capacity(size),
        location: SourceLoc::default(),
        labels: code.blocks.len() as Label,
    };
    for (index, &id) in order.iter().enumerate() {
        let block = &code.blocks[id];
        emitter.items.push(Item::Label(label(id)));
        if let Some(&reg) = tables.padded.get(&id) {
            emitter.mov(Width::W32, reg, Operand::Imm(0));
        }
        if outer_headers.as_ref().is_some_and(|it| it.contains(id)) {
            (0..nests::IDLE_JUMPS).for_each(|_| emitter.push(asm::Inst::Jump { offset: 0 }));
        }
        for inst in &block.insts {
            emitter.location = inst.location;
            let op = emitter.past_precision_tracking(inst);
            emitter.op(op);
            emitter.allow_for(growth(inst));
        }
        emitter.location = block.location;
        if let Some(table) = tables.at.get(&id) {
            entries.push(emitter.jump_by_table(table));
            continue;
        }
        let next = order.get(index + 1).copied();
        let must_jump = |&next: &BlockId| {
            is_irreducible && block.exit == Exit::Jump(next) && !is_bare_exit(&code.blocks[next])
        };
        emitter.exit(block.exit, next.filter(|next| !must_jump(next)));
    }
    let encoded = Code::new(emitter.items, emitter.labels as usize);
    let encoded = encoded.relax(job.has(Feature::LongJump)).ok_or_else(|| {
        let cause = "too many jumps pass one place beyond 16 bits, each to a block of its own: \
                     compile for v4, which has the long jump";
        job.error(ErrorKind::Unsupported, cause.into())
    })?;
    encoded.finish(&code.tables, &entries, &mut output);
    output.frame_size = code.frame.size as u32;
    output.warnings.dedup();
    Ok(output)
}

/// The most slots that the kernel adds when it rewrites an instruction.
fn growth(inst: &Inst) -> u8 {
    match inst.op {
        // Lookups, tail calls, some other helpers and the legacy packet reads are done in place.
        Op::Call { kind, .. } if !matches!(kind, CallKind::Linked(_)) => 16,
        Op::Call { .. } => 4,
        // The divisor is tested for 0 and -1.
        Op::Alu {
            op: AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod,
            rhs: Src::Reg(_),
            ..
        } => 8,
        // A field of the context or of a socket becomes a walk through the kernel's structures.
        op if op.addr().is_some()
            && !matches!(
                inst.identity,
                Identity::Anonymous | Identity::Bytes | Identity::Forgotten
            ) =>
        {
            10
        }
        _ => 0,
    }
}

/// `may_goto` becomes a count in the stack.
const MAY_GOTO_GROWTH: u8 = 6;

fn label(block: BlockId) -> Label {
    block.as_u32()
}

/// A jump to such a block is an `exit` itself. The layout lets one block fall into it.
fn is_bare_exit(block: &Block) -> bool {
    block.insts.is_empty() && matches!(block.exit, Exit::Return(_))
}

fn operand(src: Src<Reg>) -> Operand {
    match src {
        Src::Reg(reg) => Operand::Reg(reg),
        Src::Imm(imm) => Operand::Imm(imm),
    }
}

impl Emitter<'_> {
    fn push(&mut self, inst: asm::Inst) {
        self.items.push(Item::Inst(inst, self.location));
    }

    fn allow_for(&mut self, growth: u8) {
        if growth > 0 {
            self.items.push(Item::Growth(growth));
        }
    }

    /// Applies to the instruction that is pushed next.
    fn relocate(&mut self, kind: RelocationKind, reference: RefId) {
        self.items.push(Item::Relocation(kind, reference));
    }

    fn alu(&mut self, op: AluOp, width: Width, dst: Reg, imm: i32) {
        self.push(asm::Inst::Alu {
            op,
            width,
            dst,
            src: Operand::Imm(imm),
        });
    }

    fn mov(&mut self, width: Width, dst: Reg, src: Operand) {
        self.push(asm::Inst::Mov { width, dst, src });
    }

    fn wide(&mut self, dst: Reg, value: u64) {
        self.push(asm::Inst::LoadImm64 {
            dst,
            imm: WideImm::Value(value),
        });
    }

    fn offset(&self, slot: SlotId) -> i16 {
        self.code.tables.slots[slot].offset
    }

    fn address(&mut self, addr: Addr<Reg>) -> (Reg, i16) {
        match addr {
            Addr::Reg(base, offset) => (base, offset),
            Addr::Slot(slot, offset) => (Reg::R10, self.offset(slot) + offset),
            Addr::Field(base, field) => {
                self.relocate(RelocationKind::Core, field.reference);
                (base, field.value as i16)
            }
            Addr::Argument(_) => unreachable!("stack arguments have instructions of their own"),
        }
    }

    fn constant(&mut self, dst: Reg, constant: Constant) {
        match constant {
            Constant::Int(_, value) if !is_short(value) => self.wide(dst, value),
            Constant::Int(width, value) => {
                let width = if (value as i32) >= 0 {
                    width
                } else if value >> 32 == 0 {
                    Width::W32
                } else {
                    Width::W64
                };
                self.mov(width, dst, Operand::Imm(value as i32));
            }
            Constant::Stack(slot, offset) => {
                self.mov(Width::W64, dst, Operand::Reg(Reg::R10));
                self.alu(
                    AluOp::Add,
                    Width::W64,
                    dst,
                    i32::from(self.offset(slot)) + offset,
                );
            }
            Constant::Data(reference, addend) => {
                self.relocate(RelocationKind::Address, reference);
                self.wide(dst, addend as u64);
            }
            Constant::Address(reference) => {
                self.relocate(RelocationKind::Address, reference);
                self.wide(dst, 0);
            }
            Constant::Core {
                reference,
                value,
                form,
            } => {
                self.relocate(RelocationKind::Core, reference);
                if form.is_wide() {
                    self.wide(dst, value)
                } else {
                    self.mov(Width::W64, dst, Operand::Imm(value as i32))
                }
            }
        }
    }

    fn unary(&mut self, op: Unary, dst: Reg, src: Reg) {
        match op {
            Unary::Opaque => {}
            Unary::Copy => self.mov(Width::W64, dst, Operand::Reg(src)),
            Unary::ZeroExtend => self.mov(Width::W32, dst, Operand::Reg(src)),
            Unary::Cast(to) => self.push(asm::Inst::CastAddressSpace { to, dst, src }),
            Unary::Neg(width) => self.push(asm::Inst::Neg { width, dst }),
            Unary::Swap(size) => {
                let kind = match self.target.endianness() {
                    _ if self.target.has(Feature::ByteSwap) => SwapKind::Always,
                    Endianness::Little => SwapKind::ToBig,
                    Endianness::Big => SwapKind::ToLittle,
                };
                self.push(asm::Inst::Swap { kind, size, dst });
            }
            Unary::SignExtend(size) => {
                let extension = match size {
                    NarrowSize::B => SignExtension::From8To64,
                    NarrowSize::H => SignExtension::From16To64,
                    NarrowSize::W => SignExtension::From32To64,
                };
                self.push(asm::Inst::MovSx {
                    extension,
                    dst,
                    src,
                });
            }
            Unary::ShiftPair(size) => {
                for op in [AluOp::Lsh, AluOp::Arsh] {
                    self.alu(op, Width::W64, dst, 64 - Size::from(size).bits() as i32);
                }
            }
            Unary::Extend(how, size) => self.extend(how, size, dst),
            Unary::ShiftInHalf(op, count) => self.shift_in_half(op, count, dst),
            Unary::Patched(op, width, patched) => {
                self.relocate(RelocationKind::Core, patched.reference);
                self.alu(op, width, dst, patched.value);
            }
        }
    }

    fn jump(&mut self, target: Label) {
        let jump = asm::Inst::Jump { offset: 0 };
        self.items.push(Item::Jump(jump, target, self.location));
    }

    fn jump_if(&mut self, test: Test<Reg>, target: Label) {
        let jump = match test {
            Test::Compare(test) => asm::Inst::JumpIf {
                cond: test.cond,
                width: test.width,
                lhs: test.lhs,
                rhs: operand(test.rhs),
                offset: 0,
            },
            Test::BudgetSpent => {
                self.allow_for(MAY_GOTO_GROWTH);
                asm::Inst::MayGoto { offset: 0 }
            }
        };
        self.items.push(Item::Jump(jump, target, self.location));
    }

    /// Through r10, an old verifier traces its need of a forgotten number back to what was stored.
    fn past_precision_tracking(&mut self, inst: &Inst) -> Op<Reg> {
        let mut op = inst.op;
        if let Op::Load { dst, addr, .. } = &mut op
            && inst.identity == Identity::Forgotten
            && self.target.has_quirk(Quirk::PrecisionThroughPointers)
        {
            let (frame, offset) = self.address(*addr);
            self.mov(Width::W64, *dst, Operand::Reg(frame));
            *addr = Addr::Reg(*dst, offset);
        }
        op
    }

    fn op(&mut self, op: Op<Reg>) {
        let inst = match op {
            Op::Discard(_) => return,
            Op::Load {
                dst,
                addr: Addr::Argument(offset),
                ..
            } => asm::Inst::LoadArgument { dst, offset },
            Op::Store {
                src,
                addr: Addr::Argument(offset),
                ..
            } => asm::Inst::StoreArgument {
                offset,
                src: operand(src),
            },
            Op::Const { dst, value } => return self.constant(dst, value),
            Op::Unary { op, dst, src } => return self.unary(op, dst, src),
            Op::Spill { slot, src } => {
                return self.op(Op::Store {
                    size: Size::DW,
                    addr: Addr::Slot(slot, 0),
                    src: Src::Reg(src),
                });
            }
            Op::Fill { dst, slot } => {
                return self.op(Op::Load {
                    size: Size::DW,
                    signed: false,
                    dst,
                    addr: Addr::Slot(slot, 0),
                });
            }
            Op::Alu {
                op,
                width,
                dst,
                rhs,
                ..
            } => asm::Inst::Alu {
                op,
                width,
                dst,
                src: operand(rhs),
            },
            Op::Load {
                size,
                signed,
                dst,
                addr,
            } => {
                let (base, offset) = self.address(addr);
                let narrow = [NarrowSize::B, NarrowSize::H, NarrowSize::W]
                    .into_iter()
                    .find(|&narrow| signed && Size::from(narrow) == size);
                match narrow {
                    Some(size) => asm::Inst::LoadSx {
                        size,
                        dst,
                        base,
                        offset,
                    },
                    _ => asm::Inst::Load {
                        size,
                        dst,
                        base,
                        offset,
                    },
                }
            }
            Op::Store { size, addr, src } => {
                let (base, offset) = self.address(addr);
                asm::Inst::Store {
                    size,
                    base,
                    offset,
                    src: operand(src),
                }
            }
            Op::LoadAcquire { size, dst, addr } => {
                let (base, offset) = self.address(addr);
                asm::Inst::LoadAcquire {
                    size,
                    dst,
                    base,
                    offset,
                }
            }
            Op::StoreRelease { size, addr, src } => {
                let (base, offset) = self.address(addr);
                asm::Inst::StoreRelease {
                    size,
                    base,
                    offset,
                    src,
                }
            }
            Op::Atomic {
                op,
                width,
                addr,
                src,
                ..
            } => {
                let (base, offset) = self.address(addr);
                asm::Inst::Atomic {
                    op,
                    width,
                    base,
                    offset,
                    src,
                }
            }
            Op::Call {
                kind: CallKind::Helper { number, .. },
                ..
            } => asm::Inst::Call(CallTarget::Helper(number)),
            Op::Call {
                kind: CallKind::Packet(size, offset),
                args,
                ..
            } => asm::Inst::LoadPacket {
                size,
                index: args.iter().nth(1),
                offset,
            },
            Op::Call {
                kind: CallKind::Linked(reference),
                ..
            } => {
                self.relocate(RelocationKind::Call, reference);
                asm::Inst::Call(CallTarget::Local(-1))
            }
        };
        self.push(inst);
    }

    fn goto(&mut self, target: BlockId, next: Option<BlockId>) {
        if Some(target) == next {
            return;
        }
        if is_bare_exit(&self.code.blocks[target]) {
            self.push(asm::Inst::Exit);
        } else {
            self.jump(label(target));
        }
    }

    fn exit(&mut self, exit: Exit<Reg>, next: Option<BlockId>) {
        match exit {
            Exit::Return(_) => self.push(asm::Inst::Exit),
            Exit::Jump(target) => self.goto(target, next),
            Exit::Branch(test, [taken, otherwise]) => {
                let test = self.split_test(test, [taken, otherwise].map(label));
                let as_written =
                    encodable(test, false, self.target).map(|test| (test, taken, otherwise));
                let opposite =
                    encodable(test, true, self.target).map(|test| (test, otherwise, taken));
                let choice = if Some(taken) == next {
                    opposite.or(as_written)
                } else {
                    as_written.or(opposite)
                };
                let (test, taken, otherwise) =
                    choice.expect("every level has a test or its opposite");
                self.jump_if(test, label(taken));
                if Some(otherwise) != next {
                    self.jump(label(otherwise));
                }
            }
        }
    }
}
