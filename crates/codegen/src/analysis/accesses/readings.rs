//! The true range of an `i8` or an `i16` once it is extended.
//!
//! Its own range has only one reading, with a sign or without: that in which its numbers lie closer
//! together. An extension may want the other.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::bounds::Question;
use super::checks::Check;
use super::operations::{extend, refined};
use super::{Site, Span, extremes};
use crate::clif::{constant, definition};
use crate::value::numbers::jump_cond;
use crate::value::{Known, Range};

/// How many operations back a reading is followed.
const MOST_LEVELS: u32 = 3;

impl Question<'_, '_> {
    /// Narrows `range`, which is that of `value` extended.
    pub fn as_read(&mut self, range: Range, value: Value, is_signed: bool, now: Site) -> Range {
        match self.accesses.ty(value).bits() {
            ..=16 => self.reading(range, value, is_signed, now, MOST_LEVELS),
            _ => range,
        }
    }

    fn reading(
        &mut self,
        range: Range,
        value: Value,
        is_signed: bool,
        now: Site,
        levels: u32,
    ) -> Range {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        // Both readings of a number that has no sign bit are the same.
        if Span::of(&range).lies_within(0, (1 << (ty.bits() - 1)) - 1) {
            return range;
        }
        let made = levels.checked_sub(1).and_then(|levels| {
            (self.of_choices_as_read(value, is_signed, levels))
                .or_else(|| self.of_result_as_read(value, is_signed, now, levels))
        });
        let reads_alike =
            |it: &&Check| it.lhs == value && (it.cond != it.cond.unsigned()) == is_signed;
        let checks = accesses.checks_of(value, now).filter(reads_alike);
        let limits = checks.filter_map(|it| Some((it.cond, constant(accesses.func, it.rhs?)?)));
        limits.fold(
            made.map_or(range, |it| range.intersect(it)),
            |range, (cond, limit)| {
                let limit = extend(Known::constant(limit).actual, ty, is_signed);
                refined(range, I64, jump_cond(cond), limit)
            },
        )
    }

    fn of_choices_as_read(&mut self, value: Value, is_signed: bool, levels: u32) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        accesses.header_of(value).is_none().then_some(())?;
        let mut all: Option<Range> = None;
        for (choice, edge) in accesses.choices(value) {
            self.steps = self.steps.checked_sub(1)?;
            let range = self.of_chosen(value, choice, edge).actual;
            if !range.is_empty() {
                let range = self.reading(
                    extend(range, ty, is_signed),
                    choice,
                    is_signed,
                    edge,
                    levels,
                );
                all = Some(all.map_or(range, |all| all.union(range)));
            }
        }
        all
    }

    fn of_result_as_read(
        &mut self,
        value: Value,
        is_signed: bool,
        now: Site,
        levels: u32,
    ) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        let mut span = |operand| {
            let own = self.of_number(operand, now, now).actual;
            (!own.is_empty() && accesses.ty(operand) == ty).then(|| {
                Span::of(&self.reading(extend(own, ty, is_signed), operand, is_signed, now, levels))
            })
        };
        let (opcode, a, b) = match definition(accesses.func, value)? {
            InstructionData::Unary {
                opcode: Opcode::Ineg,
                arg,
            } => (Opcode::Isub, Span::only(0), span(arg)?),
            InstructionData::Binary { opcode, args } if is_signed || opcode == Opcode::Iadd => {
                (opcode, span(args[0])?, span(args[1])?)
            }
            _ => return None,
        };
        let Span { min, max } =
            extremes::of_operation(opcode, ty.bits(), a, b).filter(|it| it.fits(ty, is_signed))?;
        Some(Range::between(min as u64, max as u64))
    }
}
