//! What the rules ask about addresses: slots, symbols, alignment and constant data.

use cranelift_bpf_asm::{AluOp, Width};
use cranelift_codegen::ir::{self, GlobalValueData, Type, types::I64};

use super::{Lower, rules};
use crate::clif::name_of;
use crate::mir::{Addr, Constant, CoreValue, Def, RefId, Slot, SlotKind, VReg};
use crate::unit::{CoreForm, Symbol};
use crate::value::{Guess, Provenance};
use crate::{ErrorKind, Feature, RelocationTarget};

/// An offset from a slot is kept within this, so that the slot's own place can be added.
const MOST_SLOT_OFFSET: i64 = 1 << 14;

/// How an access is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    /// The byte order is not the target's.
    pub foreign: bool,
    /// The address is said to be a multiple of the size.
    pub aligned: bool,
}

impl Access {
    pub(super) const WHOLE: Access = Access {
        foreign: false,
        aligned: true,
    };
}

impl Lower<'_> {
    pub(super) fn access_of(&self, flags: ir::MemFlags) -> Access {
        let flags = self.func.dfg.mem_flags[flags];
        Access {
            foreign: flags
                .explicit_endianness()
                .is_some_and(|order| (order == ir::Endianness::Big) != self.job.is_big_endian()),
            aligned: flags.aligned()
                || self
                    .source_inst
                    .is_some_and(|inst| is_atomic(self.func.dfg.insts[inst].opcode())),
        }
    }

    pub(super) fn address_of_slot(&mut self, slot: ir::StackSlot, offset: i64) -> VReg {
        let data = &self.func.sized_stack_slots[slot];
        let id = *self.slots[slot].get_or_insert_with(|| {
            let align = crate::clif::slot_alignment(data).into();
            (self.mir.ssa.tables.slots).push(Slot::new(SlotKind::Explicit(slot), data.size, align))
        });
        let start = self.mir.constant(Constant::Stack(id, 0));
        self.displace(start, offset)
    }

    /// The frame is aligned to 8 bytes. A slot that asks for more is harmless until its address is looked into.
    pub(super) fn refuse_seeing_alignment(&mut self, op: AluOp, reg: VReg) {
        if self.has_overaligned_slot
            && matches!(op, AluOp::And | AluOp::Mod)
            && self.mir.guess(reg) == Guess::Stack
        {
            self.fail(ErrorKind::Unsupported, "this looks at the low bits of a stack address, and BPF cannot align a slot to more than 8 bytes");
        }
    }

    pub(super) fn address_of_symbol(&mut self, global: ir::GlobalValue) -> VReg {
        let resolved = match &self.func.global_values[global] {
            GlobalValueData::Symbol {
                name,
                offset,
                tls: false,
                ..
            } => name_of(self.func, name).map(|name| (name, offset.bits())),
            _ => None,
        };
        let Some((name, offset)) = resolved else {
            self.fail(
                ErrorKind::Unsupported,
                "only a named symbol that is not thread-local has an address",
            );
            return self.mir.int(I64, 0);
        };
        let symbol = self.job.environment.symbol(&name);
        let reference = self.mir.reference(RelocationTarget::Symbol(name));
        let start = match symbol {
            Ok(Symbol::Data | Symbol::Placed { .. } | Symbol::Constant { .. }) => {
                Constant::Data(reference, 0)
            }
            Ok(Symbol::Opaque | Symbol::Map { .. }) => Constant::Address(reference),
            Ok(Symbol::Core { local_value, form }) => Constant::Core {
                reference,
                value: local_value,
                form,
            },
            Err(cause) => {
                self.fail(ErrorKind::Invalid, cause);
                return self.mir.int(I64, 0);
            }
        };
        let start = self.mir.constant(start);
        self.displace(start, offset)
    }

    fn displace(&mut self, base: VReg, offset: i64) -> VReg {
        if offset == 0 {
            base
        } else {
            rules::constructor_alu_imm(self, &AluOp::Add, I64, base, offset as u64)
        }
    }

    fn symbol_of(&self, reference: RefId) -> Option<Symbol<'_>> {
        match &self.mir.ssa.tables.references[reference] {
            RelocationTarget::Symbol(name) => self.job.environment.symbol(name).ok(),
            RelocationTarget::Function(_) => None,
        }
    }

    /// A CO-RE value that the operation can take as its immediate.
    pub(super) fn as_patched_immediate(
        &self,
        op: AluOp,
        width: Width,
        reg: VReg,
    ) -> Option<CoreValue> {
        let Constant::Core {
            reference,
            value,
            form: form @ (CoreForm::Offset { .. } | CoreForm::Narrow),
        } = self.mir.ssa.constant(reg)?
        else {
            return None;
        };
        let fits = match op {
            AluOp::Lsh | AluOp::Rsh | AluOp::Arsh => value < width.bits().into(),
            AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod => false,
            _ => true,
        };
        let (field_size, may_vary) = match form {
            CoreForm::Offset { size, may_vary } => (Some(size.try_into().unwrap_or(0)), may_vary),
            _ => (None, false),
        };
        Some(CoreValue {
            reference,
            value: i32::try_from(value).ok().filter(|_| fits)?,
            field_size,
            may_vary,
        })
    }

    /// libbpf takes an access that holds a field's offset for one of the whole field. The context
    /// allows no other form, so what may be the context gets this one for a part of a field too.
    pub(super) fn field_address(
        &self,
        ty: Type,
        base: VReg,
        field: CoreValue,
    ) -> Option<Addr<VReg>> {
        let is_whole = field.field_size == Some(ty.bytes() as u8);
        let may_be_context = matches!(self.mir.ssa.vregs[base].def, Def::Param(..));
        (i16::try_from(field.value).is_ok() && (is_whole || (may_be_context && !field.may_vary)))
            .then_some(Addr::Field(base, field))
    }

    /// Data in one section shares a base register, the address of whichever was accessed first.
    fn anchored(&mut self, reference: RefId) -> Option<(VReg, i64)> {
        let Symbol::Placed { section, offset } = self.symbol_of(reference)? else {
            return None;
        };
        let (anchor, anchor_offset) = *self.anchors.entry(section).or_insert((reference, offset));
        Some((
            self.mir.constant(Constant::Data(anchor, 0)),
            i64::from(offset) - i64::from(anchor_offset),
        ))
    }

    /// The address of a slot or of data, moved by a constant.
    pub(super) fn moved(&mut self, reg: VReg, by: i64) -> Option<VReg> {
        let moved = match self.mir.ssa.constant(reg)? {
            Constant::Stack(slot, offset) => Constant::Stack(
                slot,
                by.checked_add(offset.into())
                    .filter(|offset| offset.unsigned_abs() < MOST_SLOT_OFFSET as u64)?
                    as i32,
            ),
            // The kernel refuses a relocated address that lies outside its data, such as its end.
            Constant::Data(reference, offset) => {
                let offset = i32::try_from(by.checked_add(offset.into())?).ok()?;
                let size = match self.symbol_of(reference)? {
                    Symbol::Constant { bytes, .. } => bytes.len(),
                    _ => 0,
                };
                usize::try_from(offset)
                    .ok()
                    .filter(|&offset| offset < size.max(1))?;
                Constant::Data(reference, offset)
            }
            _ => return None,
        };
        Some(self.mir.constant(moved))
    }

    pub(super) fn near_address(&mut self, base: VReg, offset: i64) -> Option<Addr<VReg>> {
        match self.mir.ssa.constant(base) {
            Some(Constant::Stack(slot, start)) => {
                let offset = offset + i64::from(start);
                (offset.abs() < MOST_SLOT_OFFSET).then_some(Addr::Slot(slot, offset as i16))
            }
            Some(Constant::Data(reference, start))
                if let Some((anchor, distance)) = self.anchored(reference)
                    && let Ok(offset) = i16::try_from(distance + i64::from(start) + offset) =>
            {
                Some(Addr::Reg(anchor, offset))
            }
            _ => Some(Addr::Reg(base, offset.try_into().ok()?)),
        }
    }

    /// The greatest power of two, up to 8, that is known to divide `base + offset`.
    pub(super) fn alignment(&self, base: VReg, offset: i64) -> u32 {
        let bits = self.mir.known(base).actual.bits;
        let unknown = !(bits.zeros | bits.ones);
        1 << (bits.ones.wrapping_add(offset as u64) | unknown | 8).trailing_zeros()
    }

    pub(super) fn is_misaligned(&self, ty: Type, access: Access, base: VReg, offset: i64) -> bool {
        let align = self.alignment(base, offset);
        let bits = self.mir.known(base).actual.bits;
        let certainly = (bits.zeros | bits.ones) & u64::from(align) != 0;
        self.mir.guess(base) == Guess::Stack && align < ty.bytes() && (certainly || !access.aligned)
    }

    pub(super) fn constant_data(&self, ty: Type, base: VReg, offset: i64) -> Option<u64> {
        let Constant::Data(reference, start) = self
            .mir
            .ssa
            .constant(base)
            .filter(|_| !self.mir.at.is_volatile)?
        else {
            return None;
        };
        let offset = offset + i64::from(start);
        (self.symbol_of(reference)?).read(offset, ty.bytes(), self.job.is_big_endian())
    }

    pub(super) fn may_load_signed(
        &self,
        ty: Type,
        access: Access,
        base: VReg,
        offset: i64,
    ) -> bool {
        let is_plain =
            (self.mir.provenance(base)).points_only_into(Provenance::MEMORY | Provenance::PACKET);
        self.job.has(Feature::SignExtension)
            && ty != I64
            && !access.foreign
            && is_plain
            && self.constant_data(ty, base, offset).is_none()
    }
}

fn is_atomic(opcode: ir::Opcode) -> bool {
    matches!(
        opcode,
        ir::Opcode::AtomicRmw
            | ir::Opcode::AtomicCas
            | ir::Opcode::AtomicLoad
            | ir::Opcode::AtomicStore
    )
}
