//! Takes values and addresses apart into sums.

use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::{Prover, Sum, Variable};
use crate::analysis::accesses::{Address, Pointer, Span};
use crate::clif::{constant_factor, definition};
use crate::unit::Intrinsic;
use crate::value::Range;

/// How many instructions deep a value is taken apart.
const MOST_LEVELS: u32 = 12;

/// After so many, no more values are taken apart.
const MOST_VALUES: usize = 128;

impl Prover<'_, '_> {
    /// How far an address lies from its root, but for multiples of 2⁶⁴.
    pub fn offset(&mut self, address: &Address) -> Option<Sum> {
        (address.terms.iter()).try_fold(Sum::of_constant(address.offset), |sum, term| {
            let factor = if term.is_subtracted { -1 } else { 1 };
            sum.plus(factor, &self.congruent(term.value, MOST_LEVELS)?)
        })
    }

    /// The very number that `value` is, read with its sign or without.
    pub fn number(&mut self, value: Value, is_signed: bool) -> Option<Sum> {
        self.number_within(value, is_signed, MOST_LEVELS)
    }

    /// A sum that is congruent to `a - b`.
    pub(super) fn difference(&mut self, a: Value, b: Value) -> Option<Sum> {
        self.congruent(a, MOST_LEVELS)?
            .plus(-1, &self.congruent(b, MOST_LEVELS)?)
    }

    fn number_within(&mut self, value: Value, is_signed: bool, levels: u32) -> Option<Sum> {
        let (sum, span) = (
            self.congruent(value, levels)?,
            self.spans(value)?[usize::from(is_signed)],
        );
        let is_same = match self.accesses.ty(value).bits() {
            64 => sum.span().is_some() && (is_signed || span.min >= 0 || self.is_at_least(&sum, 0)),
            // Two congruent numbers are equal if they are less than the modulus apart.
            bits => {
                let most = (1 << bits) - 1;
                self.is_at_least(&sum, span.max - most) && self.is_at_most(&sum, span.min + most)
            }
        };
        if is_same {
            return Some(sum);
        }
        whole(value, is_signed, span)
    }

    /// A sum that differs from `value` only by a multiple of 2 to the power of its width.
    fn congruent(&mut self, value: Value, levels: u32) -> Option<Sum> {
        let accesses = self.accesses;
        if accesses.ty(value).bits() > 64 || accesses.origin(value).object().is_some() {
            return None;
        } else if let Some(number) = accesses.signed(value) {
            return Some(Sum::of_constant(number));
        } else if let Some((depth, sum)) = self.sums.get(&(value, self.edge))
            && *depth >= self.depth
        {
            return Some(sum.clone());
        }
        let levels = levels
            .checked_sub(1)
            .filter(|_| self.sums.len() < MOST_VALUES);
        let bits = accesses.ty(value).bits();
        let sum = match levels.and_then(|it| self.parts_of(value, it)) {
            Some(parts)
                if parts
                    .span()
                    .is_some_and(|it| bits == 64 || it.width() >> bits == 0) =>
            {
                parts
            }
            // A check of the whole says more than parts whose sum may wrap.
            parts => {
                let [unsigned, signed] = self.spans(value)?;
                let is_signed = bits == 64 || signed.width() < unsigned.width();
                let span = if is_signed { signed } else { unsigned };
                let is_bounded = span.width() >> (bits - 2).min(32) == 0;
                (parts.filter(|_| !is_bounded)).unwrap_or_else(|| variable(value, is_signed, span))
            }
        };
        self.sums
            .insert((value, self.edge), (self.depth, sum.clone()));
        Some(sum)
    }

    fn parts_of(&mut self, value: Value, levels: u32) -> Option<Sum> {
        let accesses = self.accesses;
        if let Some((end, from)) = accesses.as_packet_length(value) {
            let is_current = accesses.origin(end).object() == self.epoch.map(Pointer::PacketEnd);
            return is_current.then(|| self.excess(from)?.times(-1))?;
        } else if let Some(pointers) = accesses.as_distance(value) {
            return self.distance(pointers);
        } else if let Some((operand, factor)) = constant_factor(accesses.func, value) {
            return self.congruent(operand, levels)?.times(factor);
        }
        let Some(data) = definition(accesses.func, value) else {
            let (start, moved) = self.walk(value)?;
            return self.congruent(start, levels)?.plus(1, &moved);
        };
        match (data.opcode(), data) {
            (Opcode::Ireduce, InstructionData::Unary { arg, .. }) => self.congruent(arg, levels),
            (Opcode::Call, _) => {
                let operand = [Intrinsic::Opaque, Intrinsic::Forget]
                    .into_iter()
                    .find_map(|it| accesses.operand_of(value, it));
                self.congruent(operand?, levels)
            }
            (Opcode::Ineg, InstructionData::Unary { arg, .. }) => {
                self.congruent(arg, levels)?.times(-1)
            }
            (opcode @ (Opcode::Uextend | Opcode::Sextend), InstructionData::Unary { arg, .. }) => {
                self.number_within(arg, opcode == Opcode::Sextend, levels)
            }
            (
                opcode @ (Opcode::Iadd | Opcode::Isub),
                InstructionData::Binary { args: [a, b], .. },
            ) => {
                let factor = if opcode == Opcode::Iadd { 1 } else { -1 };
                self.congruent(a, levels)?
                    .plus(factor, &self.congruent(b, levels)?)
            }
            // A clamp or a mask may change nothing.
            (
                opcode @ (Opcode::Umin | Opcode::Band),
                InstructionData::Binary {
                    args: [operand, most],
                    ..
                },
            ) => {
                let most = accesses.signed(most).filter(|&it| it >= 0)?;
                let is_mask = opcode == Opcode::Band && (most as u64 + 1).is_power_of_two();
                if (is_mask || opcode == Opcode::Umin)
                    && self.spans(operand)?[0].lies_within(0, most)
                {
                    return self.congruent(operand, levels);
                }
                // As LLVM writes a sum of `u32`s in a word.
                let sum = (is_mask && most == u32::MAX.into())
                    .then(|| self.congruent(operand, levels))??;
                (self.is_at_least(&sum, 0) && self.is_at_most(&sum, most)).then_some(sum)
            }
            // To flip all the bits that a number may have is to take it from them.
            (
                Opcode::Bxor,
                InstructionData::Binary {
                    args: [operand, ones],
                    ..
                },
            ) => {
                let ones = accesses.signed(ones)?;
                let covers = ones == -1
                    || (ones > 0
                        && (ones as u64 + 1).is_power_of_two()
                        && self.spans(operand)?[0].lies_within(0, ones));
                covers
                    .then(|| Sum::of_constant(ones).plus(-1, &self.congruent(operand, levels)?))?
            }
            (
                opcode @ (Opcode::Smin | Opcode::Smax),
                InstructionData::Binary {
                    args: [operand, limit],
                    ..
                },
            ) => {
                let (limit, span) = (accesses.signed(limit)?, self.spans(operand)?[1]);
                let is_idle = if opcode == Opcode::Smin {
                    span.max <= limit
                } else {
                    span.min >= limit
                };
                is_idle.then(|| self.congruent(operand, levels))?
            }
            _ => None,
        }
    }

    /// The range of `value` without its sign, and with it. At 64 bits both have the sign.
    pub(super) fn spans(&self, value: Value) -> Option<[Span; 2]> {
        let accesses = self.accesses;
        let at = |site| {
            if let Some(&spans) = accesses.spans.borrow().get(&(value, site)) {
                return spans;
            }
            let ranges = accesses.both_bounds(value, site).map(|it| it.actual);
            let is_natural = Span::of(&ranges[0]).min < 0 && accesses.is_natural_length(value);
            let spans = ranges.map(|it| {
                Span::of_multiples(&if is_natural {
                    it.intersect(Range::unsigned(63))
                } else {
                    it
                })
            });
            // Whether a length is natural may be only supposed.
            if accesses.is_thorough && !is_natural {
                accesses.spans.borrow_mut().insert((value, site), spans);
            }
            spans
        };
        let mut spans = at(self.site);
        for (span, other) in spans.iter_mut().zip(self.edge.into_iter().flat_map(at)) {
            (span.min, span.max) = (span.min.max(other.min), span.max.min(other.max));
        }
        spans.iter().all(|it| it.min <= it.max).then_some(spans)
    }
}

/// `value` as one variable, unless it is read without its sign and is too large for a sum.
pub(super) fn whole(value: Value, is_signed: bool, span: Span) -> Option<Sum> {
    (is_signed || span.min >= 0).then(|| variable(value, is_signed, span))
}

/// With its sign bit clear, a value is one variable either way.
fn variable(value: Value, is_signed: bool, span: Span) -> Sum {
    if span.min == span.max {
        return Sum::of_constant(span.min);
    }
    let is_signed = is_signed && span.min < 0;
    Sum::of_variable(Variable::Number { value, is_signed }, span)
}
