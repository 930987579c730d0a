//! The loops that go on until one index meets another, as over the entries of a queue.
//!
//! The verifier knows neither index, so it never sees them meet.

use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::checks::{Check, MOST_LINKS};
use super::counters::{Carried, MOST_TURNS};
use super::{Accesses, Span};
use crate::clif::{constant, definition, word_operation};
use crate::value::low_mask;

/// Reads how a loop's parameter goes from 0 up to some size, and then begins again.
struct Ring<'a, 'b> {
    accesses: &'a Accesses<'b>,
    index: Carried,
    /// The greatest number that none of the changes of width so far would alter.
    room: u64,
}

impl Accesses<'_> {
    /// The test of a counter that may have any value, but starts near its limit, and how often it may hold.
    pub(super) fn until_caught_up(&self, counter: Carried) -> Option<(&Check, u32)> {
        let bits = self.ty(counter.value).bits();
        if bits > 64 || self.origin(counter.value).object().is_some() {
            return None;
        }
        let (test, steps) = (self.tests_of(counter))
            .find_map(|test| Some((test, self.question().most_steps(counter, test)?)))?;
        let known = self.bounds(counter.value, counter.latch, true);
        let is_anywhere = Span::of(&known.seen).width() >= MOST_TURNS.min(low_mask(bits));
        (steps <= MOST_TURNS && !known.exact && is_anywhere).then_some((test, steps as u32))
    }

    /// The same for an index that goes round a ring, in which its limit lies.
    pub(super) fn until_round(&self, index: Carried) -> Option<(&Check, u32)> {
        if index.step.is_some() || self.ty(index.value).bits() > 64 {
            return None;
        }
        let mut ring = Ring {
            accesses: self,
            index,
            room: MOST_TURNS,
        };
        let next = ring.unextended(index.next);
        let size = ring.size(next)?;
        let test = self.tests_of(index).find(|test| {
            test.is_unequal()
                && [index.value, next].contains(&ring.unextended(test.lhs))
                && test.rhs.is_none_or(|limit| {
                    self.is_invariant(limit, index.header)
                        && self.question().unsigned(limit, index.entrance).max < size
                })
        })?;
        let is_exact = |value| self.bounds(value, index.latch, false).exact;
        let is_followed = is_exact(index.value) && test.rhs.is_none_or(is_exact);
        (size <= ring.room && !is_followed).then_some((test, size as u32))
    }
}

impl Ring<'_, '_> {
    fn unextended(&mut self, mut value: Value) -> Value {
        let accesses = self.accesses;
        for _ in 0..MOST_LINKS {
            let Some(InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce,
                arg,
            }) = definition(accesses.func, value)
            else {
                break;
            };
            let bits = accesses.ty(value).bits().min(accesses.ty(arg).bits());
            (value, self.room) = (arg, self.room.min(low_mask(bits - 1)));
        }
        value
    }

    /// The constant that has been added to the index to give `value`.
    fn step(&mut self, value: Value) -> Option<i64> {
        let accesses = self.accesses;
        let (opcode, [from, by], _) = word_operation(accesses.func, self.unextended(value))?;
        let by = (accesses.signed(by)).filter(|_| self.unextended(from) == self.index.value)?;
        match opcode {
            Opcode::Iadd => Some(by),
            Opcode::Isub => by.checked_neg(),
            _ => None,
        }
    }

    /// How many values `next` takes, if it takes each in turn.
    fn size(&mut self, next: Value) -> Option<u64> {
        let accesses = self.accesses;
        let Some((opcode, [stepped, by], _)) = word_operation(accesses.func, next) else {
            return self.size_by_test(next);
        };
        let by = accesses.signed(by).filter(|&it| it > 0)? as u64;
        let is_natural = || accesses.question().is_natural(stepped, self.index.latch);
        match opcode {
            Opcode::Band if (by + 1).is_power_of_two() => {
                (self.step(stepped)? & 1 == 1).then_some(by + 1)
            }
            Opcode::Urem | Opcode::Srem if opcode == Opcode::Urem || is_natural() => {
                (self.step(stepped)? == 1).then_some(by)
            }
            _ => None,
        }
    }

    /// As in `if (++index == size) index = 0`.
    fn size_by_test(&mut self, next: Value) -> Option<u64> {
        let accesses = self.accesses;
        let (mut last, mut greatest) = (u64::MAX, 0);
        for (choice, edge) in accesses.few_choices(next)? {
            if constant(accesses.func, choice) == Some(0) {
                last = last.min(accesses.question().unsigned(self.index.value, edge).min);
            } else if self.step(choice)? == 1 {
                greatest = greatest.max(accesses.question().unsigned(choice, edge).max);
            } else {
                return None;
            }
        }
        last.checked_add(1).filter(|_| greatest <= last)
    }
}
