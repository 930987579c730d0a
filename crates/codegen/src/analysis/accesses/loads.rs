//! The range of what is loaded. More is true of a table of constants than the verifier sees.

use cranelift_codegen::ir::{Endianness, Inst, InstructionData, Opcode, Type};

use super::bounds::Question;
use super::operations::{extend, extended};
use super::{Pointer, Region, Site, Span};
use crate::clif::access_type;
use crate::unit::Symbol;
use crate::value::{Known, Range};

/// A question pays one step for each so many entries that it reads.
const ENTRIES_PER_STEP: usize = 64;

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
        let within = span
            .plus(distance)
            .lies_within(0, last)
            .then_some(span.min..=span.max)?;
        let cost = within.size_hint().0 / ENTRIES_PER_STEP;
        self.steps = self.steps.checked_sub(cost.try_into().ok()?)?;
        let mut entries = within
            .filter(|&it| it as u64 & !starts.bits.max() == 0)
            .map(|it| table.read(it + distance, ty.bytes(), is_big_endian));
        let first = entries.next()??;
        let (least, greatest) = entries.try_fold((first, first), |(least, greatest), entry| {
            Some((least.min(entry?), greatest.max(entry?)))
        })?;
        (greatest <= i64::MAX as u64).then(|| Range::between(least, greatest))
    }
}
