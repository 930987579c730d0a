//! The range of what is loaded. More is true of a table of constants than the verifier sees.

use cranelift_codegen::ir::{Endianness, Inst, InstructionData, Opcode, Type, Value};

use super::bounds::Question;
use super::operations::{extend, extended};
use super::{Accesses, Pointer, Region, Site, Span};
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

/// The offsets into its object that a pointer may have.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    first: i64,
    most: i64,
    step: i64,
}

impl Accesses<'_> {
    pub fn is_in_constants(&self, pointer: Value) -> bool {
        matches!(
            self.origin(pointer).object(),
            Some(Pointer::Bytes {
                region: Region::Data,
                is_writable: false,
                ..
            })
        )
    }

    pub fn is_big_endian(&self) -> bool {
        self.target.endianness() == cranelift_bpf_asm::Endianness::Big
    }

    pub fn places(&self, pointer: Value, site: Site) -> Places {
        let range = self.bounds(pointer, site, true).actual;
        let (Span { mut min, mut max }, bits) = (Span::of(&range), range.bits);
        let (mut one, mut step) = (
            bits.ones as i64,
            1 << (bits.zeros | bits.ones).trailing_ones().min(30),
        );
        let mut prover = self.prover(site, None);
        if let Some((sum, span)) = prover
            .place(pointer)
            .and_then(|it| Some((it.clone(), it.span()?)))
        {
            (min, max) = (min.max(span.min), max.min(span.max));
            (one, step) =
                (prover.progression(&sum).filter(|it| it.1 > step)).unwrap_or((one, step));
        }
        let skipped = (i128::from(one) - i128::from(min)).rem_euclid(step.into());
        Places {
            first: min.saturating_add(skipped as i64),
            most: max,
            step,
        }
    }
}

impl Places {
    pub fn iter(self) -> impl Iterator<Item = i64> {
        (self.first..=self.most).step_by(self.step as usize)
    }

    pub fn contain(self, place: i64) -> bool {
        (self.first..=self.most).contains(&place)
            && place.abs_diff(self.first).is_multiple_of(self.step as u64)
    }
}

impl Question<'_, '_> {
    pub fn of_load(&mut self, load: Inst, opcode: Opcode, result: Type, now: Site) -> Known {
        let is_signed = matches!(opcode, Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32);
        let ty = access_type(opcode, result);
        let any = extended(Known::NOTHING, ty, is_signed);
        let entries = (self.of_table(load, ty, now)).or_else(|| self.of_element(load, ty));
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
        if !accesses.is_in_constants(arg) {
            return None;
        }
        let table @ Symbol::Constant { bytes, .. } = accesses.symbol(accesses.address(arg).root)?
        else {
            return None;
        };
        let is_big_endian = match func.dfg.mem_flags[flags].explicit_endianness() {
            Some(order) => order == Endianness::Big,
            None => accesses.is_big_endian(),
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
