//! Addresses, stack slots, loads, stores and atomics.

use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{
    self, AtomicRmwOp, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind,
};
use cranelift_bpf::{Endianness, Intrinsic};
use smallvec::{SmallVec, smallvec};

use super::call::Import;
use super::operand::Binding;
use super::word::{Part, Scalar, Word, Words, parts};
use super::{Symbol, Translator, wrong_type};
use crate::error::{Outcome, unsupported};
use crate::ir::{Access, AtomicOp, BlockId, Ordering, Type, TypeId, ValueId, ValueKind};

/// One access, of those that make up the load or store of a scalar.
#[derive(Clone, Copy)]
struct Piece {
    offset: i32,
    ty: Scalar,
    /// The place of its lowest bit in the scalar.
    shift: u32,
}

impl Translator<'_> {
    pub(super) fn element_address(
        &mut self,
        mut ty: TypeId,
        base: ValueId,
        indices: &[ValueId],
    ) -> Outcome<ir::Value> {
        let (types, mut address, mut constant) = (self.types, self.pointer(base)?, 0i64);
        for (depth, &index) in indices.iter().enumerate() {
            let known = self.body.value(index).as_signed(types).map(|it| it as i64);
            if depth > 0 && matches!(types[ty], Type::Struct(_)) {
                let offset;
                (offset, ty) = types.part(ty, known.ok_or_else(wrong_type)?)?;
                constant = constant.wrapping_add(offset);
                continue;
            }
            if depth > 0 {
                ty = types.part(ty, 0)?.1;
            }
            let size = types.size(ty);
            if let Some(index) = known {
                constant = constant.wrapping_add(index.wrapping_mul(size as i64));
                continue;
            }
            let index = self.int(index)?;
            let mut offset = self.index(index);
            if size != 1 {
                offset = self.binary_imm(Opcode::Imul, offset, size.into());
            }
            address = self.binary(Opcode::Iadd, address, offset);
        }
        Ok(self.displaced(address, constant))
    }

    pub(super) fn displaced(&mut self, address: ir::Value, offset: i64) -> ir::Value {
        match offset {
            0 => address,
            _ => self.binary_imm(Opcode::Iadd, address, offset as u128),
        }
    }

    pub(super) fn alloca(
        &mut self,
        block: BlockId,
        result: Option<ValueId>,
        ty: TypeId,
        count: ValueId,
        alignment: u64,
    ) -> Outcome<()> {
        // In a loop, each round would need memory of its own.
        let count = self.body.value(count).as_number();
        let count = count.filter(|_| block.0 == 0 || !self.plan.has_loop);
        let count = count.ok_or_else(|| unsupported("a stack allocation of variable size"))?;
        let slot = self.new_slot(count.saturating_mul(self.types.size(ty).into()), alignment)?;
        self.bind(result.ok_or_else(wrong_type)?, Binding::Slot(slot));
        Ok(())
    }

    pub(super) fn new_slot(&mut self, size: u128, alignment: u64) -> Outcome<ir::StackSlot> {
        let (Ok(size), Ok(alignment)) = (i32::try_from(size), u16::try_from(alignment)) else {
            let what = format_args!("a stack variable of {size} bytes aligned to {alignment}");
            return Err(unsupported(what));
        };
        let shift = alignment.max(1).ilog2() as u8;
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, shift);
        Ok(self.builder.create_sized_stack_slot(data))
    }

    pub(super) fn load_from(
        &mut self,
        from: ValueId,
        ty: TypeId,
        access: Access,
    ) -> Outcome<Words> {
        if let ValueKind::Global(global) = self.body.value(from).kind
            && let Symbol::CoreValue(id) = self.environment.symbol(global)?
        {
            let ty @ Scalar::Int(_) = Scalar::of(&self.types[ty])? else {
                return Err(wrong_type());
            };
            let value = Word::pointer(self.symbol_value(id));
            return Ok(smallvec![self.convert(value, ty, false)]);
        }
        let address = self.accessed(from)?;
        self.load(address, ty, access)
    }

    pub(super) fn load(
        &mut self,
        address: ir::Value,
        ty: TypeId,
        access: Access,
    ) -> Outcome<Words> {
        let parts = parts(self.types, ty)?.into_iter();
        Ok(parts
            .map(|it| self.load_part(address, it, access))
            .collect())
    }

    fn load_part(&mut self, address: ir::Value, part: Part, access: Access) -> Word {
        let bits = Scalar::Int(part.ty.bits());
        let mut whole = None;
        for piece in self.pieces(part, access) {
            let value = self.load_piece(address, piece.offset, piece.ty, access);
            let value = self.resize(value, bits.clif(), false);
            let value = self.shift(Opcode::Ishl, value, piece.shift);
            whole = Some(whole.map_or(value, |rest| self.binary(Opcode::Bor, rest, value)));
        }
        let whole = whole.expect("a scalar has at least one byte");
        // LLVM lets only what was stored as an `i1` be loaded as one.
        let word = match bits.bits() {
            width if width == 1 || width.is_multiple_of(8) => Word::new(bits, whole),
            _ => self.wrap(bits, whole),
        };
        self.reinterpret(word, part.ty)
    }

    pub(super) fn load_piece(
        &mut self,
        address: ir::Value,
        offset: i32,
        ty: Scalar,
        access: Access,
    ) -> ir::Value {
        let flags = flags(access, offset, ty);
        if !is_observable(access) {
            return self.builder.ins().load(ty.clif(), flags, address, offset);
        }
        let address = self.displaced(address, offset.into());
        match is_ordered(access) {
            true => self.builder.ins().atomic_load(ty.clif(), flags, address),
            false => self.call_for_value(Intrinsic::VolatileLoad, &[address], ty.clif()),
        }
    }

    /// `words` are those of a value of type `ty`.
    pub(super) fn store(
        &mut self,
        address: ir::Value,
        words: &[Word],
        ty: TypeId,
        access: Access,
    ) -> Outcome<()> {
        for (part, &word) in parts(self.types, ty)?.into_iter().zip(words) {
            let bits = self.reinterpret(word, Scalar::Int(word.ty.bits()));
            for piece in self.pieces(part, access) {
                let value = self.shift(Opcode::Ushr, bits.value, piece.shift);
                let value = self.resize(value, piece.ty.clif(), false);
                self.store_piece(address, piece.offset, Word::new(piece.ty, value), access);
            }
        }
        Ok(())
    }

    pub(super) fn store_piece(&mut self, address: ir::Value, offset: i32, x: Word, access: Access) {
        let flags = flags(access, offset, x.ty);
        if !is_observable(access) {
            self.builder.ins().store(flags, x.value, address, offset);
            return;
        }
        let address = self.displaced(address, offset.into());
        if is_ordered(access) {
            self.builder.ins().atomic_store(flags, x.value, address);
        } else {
            let store = Import::Intrinsic(Intrinsic::VolatileStore);
            self.call_as_is(store, &[x.value, address], &[]);
        }
    }

    /// The fewest accesses that touch the bytes of a scalar, and no others.
    fn pieces(&self, part: Part, access: Access) -> SmallVec<[Piece; 4]> {
        let is_split = access.is_volatile && access.ordering == Ordering::NotAtomic;
        let widest = if is_split { 8 } else { 16 };
        let (size, mut done, mut pieces) = (part.ty.bits().div_ceil(8), 0, SmallVec::new());
        while done < size {
            let bytes = widest.min(1 << (size - done).ilog2());
            let bytes_below = match self.body.module.endianness {
                Endianness::Little => done,
                Endianness::Big => size - done - bytes,
            };
            pieces.push(Piece {
                offset: part.offset + done as i32,
                ty: Scalar::Int(8 * bytes),
                shift: 8 * bytes_below,
            });
            done += bytes;
        }
        pieces
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, address: ValueId, x: ValueId) -> Outcome<Word> {
        let op = match op {
            AtomicOp::Xchg => AtomicRmwOp::Xchg,
            AtomicOp::Add => AtomicRmwOp::Add,
            AtomicOp::Sub => AtomicRmwOp::Sub,
            AtomicOp::And => AtomicRmwOp::And,
            AtomicOp::Nand => AtomicRmwOp::Nand,
            AtomicOp::Or => AtomicRmwOp::Or,
            AtomicOp::Xor => AtomicRmwOp::Xor,
            AtomicOp::Max => AtomicRmwOp::Smax,
            AtomicOp::Min => AtomicRmwOp::Smin,
            AtomicOp::Umax => AtomicRmwOp::Umax,
            AtomicOp::Umin => AtomicRmwOp::Umin,
        };
        let (address, x) = (self.accessed(address)?, self.word(x)?);
        if x.ty.padding() != 0 {
            return Err(wrong_type());
        }
        let bits = self.reinterpret(x, Scalar::Int(x.ty.bits()));
        let (ty, flags) = (bits.ty.clif(), MemFlagsData::trusted());
        let old = (self.builder.ins()).atomic_rmw(ty, flags, op, address, bits.value);
        Ok(self.reinterpret(Word::new(bits.ty, old), x.ty))
    }

    pub(super) fn compare_exchange(
        &mut self,
        address: ValueId,
        expected: ValueId,
        new: ValueId,
    ) -> Outcome<[Word; 2]> {
        let (address, (expected, new)) = (self.accessed(address)?, self.pair(expected, new)?);
        if !new.is_int() || new.ty.padding() != 0 {
            return Err(wrong_type());
        }
        let flags = MemFlagsData::trusted();
        let old = (self.builder.ins()).atomic_cas(flags, address, expected.value, new.value);
        let old = Word::new(new.ty, old);
        Ok([old, self.compare(IntCC::Equal, old, expected)])
    }
}

/// Whether an access must happen, even if nothing in the program could tell.
pub(super) fn is_observable(access: Access) -> bool {
    access.is_volatile || access.ordering != Ordering::NotAtomic
}

fn is_ordered(access: Access) -> bool {
    use Ordering::{Monotonic, NotAtomic, Unordered};
    !matches!(access.ordering, NotAtomic | Unordered | Monotonic)
}

fn flags(access: Access, offset: i32, ty: Scalar) -> MemFlagsData {
    let flags = MemFlagsData::new().with_notrap();
    match (access.alignment | offset as u64).is_multiple_of(ty.clif().bytes().into()) {
        true => flags.with_aligned(),
        false => flags,
    }
}
