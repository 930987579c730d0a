//! Takes offsets apart into sums, so that the parts which two of them share cancel.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::{Accesses, Address, Site, Span};
use crate::clif::definition;

/// How many instructions of an offset are taken apart.
const MOST_STEPS: u32 = 24;

/// A sum of numbers, which wraps only at 64 bits. Each is a value, and whether it is read with a sign.
/// The packet's end stands for its length.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub parts: SmallVec<[((Value, bool), i64); 4]>,
    pub constant: i64,
}

impl Sum {
    pub fn include(&mut self, part: (Value, bool), factor: i64) {
        match self.parts.iter_mut().find(|it| it.0 == part) {
            Some(known) => known.1 += factor,
            None => self.parts.push((part, factor)),
        }
    }
}

impl Accesses<'_> {
    pub(super) fn greatest(&self, sum: &Sum, site: Site) -> Option<i64> {
        let mut parts = sum.parts.iter().filter(|it| it.1 != 0);
        parts.try_fold(sum.constant, |most, &((value, is_signed), factor)| {
            let is_number = self.origin(value).object().is_none();
            let span = self
                .small_span(value, is_signed, site)
                .filter(|_| is_number)?;
            Some(most + factor * if factor > 0 { span.max } else { span.min })
        })
    }

    pub(super) fn small_span(&self, value: Value, is_signed: bool, site: Site) -> Option<Span> {
        Some(Span::of(&self.bounds(value, site, is_signed).actual))
            .filter(|it| it.lies_within(-(1 << 32), 1 << 32))
    }

    pub(super) fn add_address(
        &self,
        sum: &mut Sum,
        address: &Address,
        factor: i64,
        site: Site,
    ) -> Option<()> {
        sum.constant += factor * address.offset;
        (address.terms.iter()).try_for_each(|term| {
            let factor = if term.is_subtracted { -factor } else { factor };
            self.add_number(sum, (term.value, true), factor, site)
        })
    }

    pub(super) fn add_number(
        &self,
        sum: &mut Sum,
        part: (Value, bool),
        factor: i64,
        site: Site,
    ) -> Option<()> {
        self.add(sum, part, factor, site, &mut { MOST_STEPS })
    }

    fn add(
        &self,
        sum: &mut Sum,
        part @ (value, is_signed): (Value, bool),
        factor: i64,
        site: Site,
        steps: &mut u32,
    ) -> Option<()> {
        // A whole word wraps as the address does, and needs a range only if it does not cancel.
        let span = match self.small_span(value, is_signed, site) {
            None if self.ty(value) == I64 => Span {
                min: i64::MIN,
                max: i64::MAX,
            },
            span => span?,
        };
        *steps = steps.checked_sub(1)?;
        match definition(self.func, value) {
            _ if let Some((end, from)) = self.as_packet_length(value) => {
                sum.include((end, true), factor);
                self.add_address(sum, &self.address(from), -factor, site)?;
            }
            _ if span.min == span.max => sum.constant += factor * span.min,
            Some(InstructionData::Unary {
                opcode: opcode @ (Opcode::Uextend | Opcode::Sextend),
                arg,
            }) if opcode == Opcode::Uextend || is_signed => {
                self.add(sum, (arg, opcode == Opcode::Sextend), factor, site, steps)?;
            }
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            }) if self.ty(value) == I64 || self.cannot_wrap(args, is_signed, site) => {
                (self.terms_of(args, is_signed).into_iter())
                    .try_for_each(|term| self.add(sum, term, factor, site, steps))?;
            }
            Some(InstructionData::Binary {
                opcode: Opcode::Isub,
                args: [a, b],
            }) if self.ty(value) == I64 => {
                self.add(sum, (a, true), factor, site, steps)?;
                self.add(sum, (b, true), -factor, site, steps)?;
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Ireduce,
                arg,
            }) if self
                .small_span(arg, true, site)
                .is_some_and(|it| it.lies_within(0, (1 << (self.ty(value).bits() - 1)) - 1)) =>
            {
                self.add(sum, (arg, true), factor, site, steps)?;
            }
            _ if let Some(operand) = self.unclamped(value, site) => {
                self.add(sum, (operand, is_signed), factor, site, steps)?;
            }
            _ => {
                // With its sign bit clear, it is the same number either way.
                let is_natural = span.min >= 0
                    && (is_signed || span.max < 1 << (self.ty(value).bits() - 1).min(62));
                sum.include(if is_natural { (value, false) } else { part }, factor);
            }
        }
        Some(())
    }

    /// The operand of a clamp or a mask that changes nothing.
    fn unclamped(&self, value: Value, site: Site) -> Option<Value> {
        let InstructionData::Binary {
            opcode,
            args: [operand, most],
        } = definition(self.func, value)?
        else {
            return None;
        };
        let most = self.signed(most).filter(|&it| it >= 0)?;
        let is_clamp = opcode == Opcode::Umin
            || (opcode == Opcode::Band && (most as u64 + 1).is_power_of_two());
        (is_clamp && self.small_span(operand, false, site)?.lies_within(0, most)).then_some(operand)
    }

    /// A constant is read with its sign, since a subtraction of one is written as a sum.
    fn terms_of(&self, args: [Value; 2], is_signed: bool) -> [(Value, bool); 2] {
        args.map(|it| (it, is_signed || self.signed(it).is_some()))
    }

    fn cannot_wrap(&self, args: [Value; 2], is_signed: bool, site: Site) -> bool {
        let [Some(a), Some(b)] = self
            .terms_of(args, is_signed)
            .map(|it| self.small_span(it.0, it.1, site))
        else {
            return false;
        };
        let ty = self.ty(args[0]);
        let (size, sum) = (
            1 << ty.bits().min(32),
            Span {
                min: a.min + b.min,
                max: a.max + b.max,
            },
        );
        if is_signed {
            sum.lies_within(-size / 2, size / 2 - 1)
        } else {
            sum.lies_within(0, size - 1)
        }
    }
}
