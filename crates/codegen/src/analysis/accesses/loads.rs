//! The range of what is loaded. More is true of a table of constants than the verifier sees.

use cranelift_codegen::ir::{Endianness, Inst, InstructionData, Opcode, Type};

use super::bounds::Question;
use super::operations::{extend, extended};
use super::{Pointer, Region, Site, Span};
use crate::clif::access_type;
use crate::unit::Symbol;
use crate::value::{Known, Range};

/// A question pays one step for each so many entries that it reads.
const ENTRIES_PER_STEP: u64 = 64;

/// The bytes of a table, as entries of one type and byte order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Entries {
    table: (*const u8, usize),
    ty: Type,
    is_big_endian: bool,
}

impl Question<'_, '_> {
    pub fn of_load(&mut self, load: Inst, opcode: Opcode, result: Type, now: Site) -> Known {
        let is_signed = matches!(opcode, Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32);
        let ty = access_type(opcode, result);
        let any = extended(Known::NOTHING, ty, is_signed);
        let entries = self.of_table(load, ty, now);
        Known {
            actual: entries.map_or(any.actual, |it| extend(it, ty, is_signed)),
            ..any
        }
    }

    /// The low bits of a load of a `ty`, if it is from constant data.
    fn of_table(&mut self, load: Inst, ty: Type, now: Site) -> Option<Range> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let InstructionData::Load {
            arg, offset, flags, ..
        } = func.dfg.insts[load]
        else {
            return None;
        };
        let Pointer::Bytes {
            region: Region::Data,
            is_writable: false,
            ..
        } = accesses.origin(arg).object()?
        else {
            return None;
        };
        let table @ Symbol::Constant { bytes, .. } = accesses.symbol(accesses.address(arg).root)?
        else {
            return None;
        };
        let is_big_endian = match func.dfg.mem_flags[flags].explicit_endianness() {
            Some(order) => order == Endianness::Big,
            None => accesses.target.endianness() == cranelift_bpf_asm::Endianness::Big,
        };

        let starts = self.of(arg, now, now).actual;
        let (span, distance) = (Span::of(&starts), i64::from(offset));
        let last = bytes.len() as i64 - i64::from(ty.bytes());
        if !span.plus(distance).lies_within(0, last) {
            self.has_left_a_table = true;
            if !self.is_guessing {
                return None;
            }
        }
        let (size, cost) = (ty.bytes(), span.width() / ENTRIES_PER_STEP);
        let read = |at| table.read(at, size, is_big_endian);
        let is_aligned = (starts.bits.max() | distance as u64).is_multiple_of(size.into());
        if self.is_guessing || (is_aligned && cost > u64::from(self.steps / 4)) {
            let table = (bytes.as_ptr(), bytes.len());
            let mut tables = accesses.tables.borrow_mut();
            let all = || range_of((0..=last).step_by(size as usize).map(read));
            return *tables
                .entry(Entries {
                    table,
                    ty,
                    is_big_endian,
                })
                .or_insert_with(all);
        }
        self.steps = self.steps.checked_sub(cost.try_into().ok()?)?;
        let possible = (span.min..=span.max).filter(|&it| it as u64 & !starts.bits.max() == 0);
        range_of(possible.map(|it| read(it + distance)))
    }
}

fn range_of(mut entries: impl Iterator<Item = Option<u64>>) -> Option<Range> {
    let first = entries.next()??;
    let (least, greatest) = entries.try_fold((first, first), |(least, greatest), entry| {
        Some((least.min(entry?), greatest.max(entry?)))
    })?;
    (greatest <= i64::MAX as u64).then(|| Range::between(least, greatest))
}
