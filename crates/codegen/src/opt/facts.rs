//! What the checks on the way to a block have shown, to the verifier as well as to us.
//!
//! A check is dropped only where an earlier one of the same value implies it. Old verifiers keep
//! only the interval of the latest comparison's order, so the search stops at one of another order.

use std::iter::successors;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};

use super::body::{Atom, Body};
use super::fold::holds;
use crate::clif::{is_equality, operands_of};
use crate::mir::BlockId;
use crate::value::low_mask;

/// Only the latest checks of a value are read, which keeps the time linear.
const MOST_NOTES: usize = 6;

/// How many levels of `band` and `bor` are looked through.
const MOST_LEVELS: u32 = 3;

#[derive(Clone, Copy)]
struct Note {
    cond: IntCC,
    lhs: Value,
    rhs: Atom,
    /// It is of these bits of `lhs` alone.
    mask: Option<u64>,
    /// It holds in the rest of this block, and in the blocks that this one dominates.
    scope: BlockId,
    key: Value,
    earlier: Option<u32>,
}

#[derive(Default)]
pub(super) struct Facts {
    notes: Vec<Note>,
    /// By the value that is checked, less any constant that was added to it.
    latest: SecondaryMap<Value, Option<u32>>,
}

impl Facts {
    /// Notes whether `tested` is other than zero, from here on in `scope`.
    pub fn assume(&mut self, body: &Body, scope: BlockId, tested: Value, is_true: bool) {
        self.assume_within(body, scope, tested, is_true, MOST_LEVELS);
    }

    fn assume_within(
        &mut self,
        body: &Body,
        scope: BlockId,
        tested: Value,
        is_true: bool,
        levels: u32,
    ) {
        match body.definition(tested) {
            Some(&InstructionData::IntCompare {
                cond, args: [a, b], ..
            }) => {
                let cond = if is_true { cond } else { cond.complement() };
                if levels > 0
                    && is_equality(cond)
                    && body.int(b) == Some(0)
                    && (is_condition(body, a, levels) || body.as_optional(a).is_some())
                {
                    return self.assume_within(body, scope, a, cond == IntCC::NotEqual, levels - 1);
                }
                self.note(body, scope, cond, a, body.atom(b));
                if body.int(b).is_none() {
                    self.note(body, scope, cond.swap_args(), b, body.atom(a));
                }
                return;
            }
            Some(&InstructionData::Binary { opcode, args })
                if levels > 0 && opcode == if is_true { Opcode::Band } else { Opcode::Bor } =>
            {
                // The verifier is shown each part only if they are all comparisons.
                for part in args
                    .into_iter()
                    .filter(|_| is_condition(body, tested, levels))
                {
                    self.assume_within(body, scope, part, is_true, levels - 1);
                }
            }
            // The verifier has followed the select's jump.
            _ if let Some(choice) = body.as_optional(tested).filter(|_| is_true && levels > 0) => {
                self.assume_within(body, scope, choice.tested, !choice.is_zero_if, levels - 1);
            }
            _ => {}
        }
        let cond = if is_true {
            IntCC::NotEqual
        } else {
            IntCC::Equal
        };
        self.note(body, scope, cond, tested, Atom::Int(0));
    }

    fn note(&mut self, body: &Body, scope: BlockId, cond: IntCC, lhs: Value, rhs: Atom) {
        let bits = operands_of(body.func, lhs, Opcode::Band)
            .filter(|_| is_equality(cond))
            .and_then(|[whole, mask]| Some((whole, Some(body.int(mask)?))));
        for (lhs, mask) in [(lhs, None)].into_iter().chain(bits) {
            let key = body.displaced(lhs).0;
            let earlier = self.latest[key].replace(self.notes.len() as u32);
            self.notes.push(Note {
                cond,
                lhs,
                rhs,
                mask,
                scope,
                key,
                earlier,
            });
        }
    }

    /// What holds in `block` of `value` plus any constant, the latest first.
    fn notes_on(&self, body: &Body, block: BlockId, value: Value) -> impl Iterator<Item = &Note> {
        let notes = successors(self.latest[body.displaced(value).0], |&index| {
            self.notes[index as usize].earlier
        });
        (notes
            .take(MOST_NOTES)
            .map(|index| &self.notes[index as usize]))
        .filter(move |note| body.graph.cfg.dominates(note.scope, block))
    }

    /// `value & mask` at the end of `block`, if an earlier test of those bits has shown it.
    pub fn bits(&self, body: &Body, block: BlockId, value: Value, mask: u64) -> Option<u64> {
        let mut notes = self
            .notes_on(body, block, value)
            .filter(|note| note.lhs == value);
        notes.find_map(|note| match (note.cond, note.mask?, note.rhs) {
            (IntCC::Equal, tested, Atom::Int(bits)) if mask & !tested == 0 => Some(bits & mask),
            (IntCC::NotEqual, tested, Atom::Int(0)) if tested == mask && mask.is_power_of_two() => {
                Some(mask)
            }
            _ => None,
        })
    }

    /// Whether a test has shown `value` to lie below some constant, at the end of `block`.
    pub fn has_upper_limit(&self, body: &Body, block: BlockId, value: Value) -> bool {
        self.notes_on(body, block, value).any(|note| {
            note.cond.without_equal().unsigned() == IntCC::UnsignedLessThan
                && matches!(note.rhs, Atom::Int(_))
        })
    }

    /// Runs `look` as if `tested` were known.
    pub fn supposing<T>(
        &mut self,
        body: &mut Body,
        scope: BlockId,
        supposition: Option<(Value, bool)>,
        look: impl FnOnce(&Self, &mut Body) -> T,
    ) -> T {
        let count = self.notes.len();
        if let Some((tested, is_true)) = supposition {
            self.assume(body, scope, tested, is_true);
        }
        let found = look(self, body);
        for note in self.notes.drain(count..).rev() {
            self.latest[note.key] = note.earlier;
        }
        found
    }

    /// Whether `value` is other than zero at the end of `block`, if that is certain.
    pub fn truth(&self, body: &Body, block: BlockId, value: Value) -> Option<bool> {
        match body.definition(value) {
            Some(&InstructionData::IntCompare {
                cond, args: [a, b], ..
            }) => self.outcome(body, block, cond, a, body.atom(b)),
            _ => self.outcome(body, block, IntCC::NotEqual, value, Atom::Int(0)),
        }
    }

    /// Whether a test for equality holds of two variables, or of the two that they are extended from alike.
    fn of_terms(
        &self,
        body: &Body,
        block: BlockId,
        cond: IntCC,
        terms: [Value; 2],
    ) -> Option<bool> {
        let narrower = match terms.map(|it| body.definition(it).copied()) {
            [
                Some(InstructionData::Unary {
                    opcode: first @ (Opcode::Uextend | Opcode::Sextend),
                    arg: a,
                }),
                Some(InstructionData::Unary {
                    opcode: second,
                    arg: b,
                }),
            ] if first == second && body.ty(a) == body.ty(b) => Some([a, b]),
            _ => None,
        };
        let mut pairs = [terms].into_iter().chain(narrower);
        pairs.find_map(|[a, b]| self.outcome(body, block, cond, a, Atom::Value(b)))
    }

    pub fn outcome(
        &self,
        body: &Body,
        block: BlockId,
        cond: IntCC,
        lhs: Value,
        rhs: Atom,
    ) -> Option<bool> {
        let ty = body.ty(lhs);
        match (body.atom(lhs), rhs, cond) {
            _ if ty.bits() > 64 => return None,
            (Atom::Int(a), Atom::Int(b), _) => return Some(holds(cond, ty, a, b)),
            (atom, ..) if atom == rhs => return Some(holds(cond, ty, 0, 0)),
            (atom, Atom::Int(0), IntCC::Equal | IntCC::NotEqual) if is_never_null(body, atom) => {
                return Some(cond == IntCC::NotEqual);
            }
            // A comparison of strings gives the difference of the first bytes that differ.
            (_, Atom::Int(0), IntCC::Equal | IntCC::NotEqual)
                if let Some([a, b]) = operands_of(body.func, lhs, Opcode::Isub)
                    && let Some(outcome) = self.of_terms(body, block, cond, [a, b]) =>
            {
                return Some(outcome);
            }
            _ => {}
        }
        let notes = self
            .notes_on(body, block, lhs)
            .filter(|note| note.mask.is_none());
        match rhs {
            Atom::Int(limit) => {
                against_constant(notes.filter(|note| note.lhs == lhs), cond, ty, limit)
            }
            _ => (notes.filter(|note| note.rhs == rhs)).find_map(|note| {
                let known = match note.lhs == lhs {
                    true => note.cond,
                    false => of_nearer_pointer(body, note, lhs)?,
                };
                let implied = |cond| implies(known, cond);
                (implied(cond) || implied(cond.complement())).then(|| implied(cond))
            }),
        }
    }
}

fn is_condition(body: &Body, value: Value, levels: u32) -> bool {
    match body.definition(value) {
        Some(InstructionData::IntCompare { .. }) => true,
        Some(&InstructionData::Binary {
            opcode: Opcode::Band | Opcode::Bor,
            args,
        }) => {
            levels > 0
                && args
                    .into_iter()
                    .all(|part| is_condition(body, part, levels - 1))
        }
        _ => false,
    }
}

fn is_never_null(body: &Body, atom: Atom) -> bool {
    let (atom, distance) = match atom {
        // No index that does not know the slot's address can cancel it.
        Atom::Value(value) if let Some((slot, None)) = body.slots.slot_of(value) => {
            return !body.slots.escapes(slot);
        }
        Atom::Value(value) => {
            let (base, distance) = body.displaced(value);
            // A field of a map's value, even if the lookup has failed.
            if distance > 0 && body.is_within_object(body.place(value, 0, 1)) {
                return true;
            }
            (body.atom(base), distance)
        }
        _ => (atom, 0),
    };
    match atom {
        Atom::Slot(_, offset) => i64::from(offset) + distance >= 0,
        Atom::Symbol(global, 0) => distance >= 0 && body.symbols.get(global).is_data(),
        // Such as a header further on in the packet. The verifier would take both ways.
        Atom::Value(base) => distance > 0 && body.greatest(base) <= i64::MAX as u64,
        _ => false,
    }
}

fn implies(known: IntCC, asked: IntCC) -> bool {
    let is_strict = !is_equality(known) && known == known.without_equal();
    known == asked || (is_strict && (asked == IntCC::NotEqual || asked.without_equal() == known))
}

/// The notes are the latest first.
fn against_constant<'a>(
    notes: impl Iterator<Item = &'a Note>,
    cond: IntCC,
    ty: Type,
    limit: u64,
) -> Option<bool> {
    let bits = ty.bits();
    let is_signed = |cond: IntCC| cond != cond.unsigned();
    let mut order = (!is_equality(cond)).then(|| is_signed(cond));
    // Flipping the sign bit turns signed order into unsigned order.
    let rank = |value: u64, signed: bool| value ^ u64::from(signed) << (bits - 1);
    let (mut least, mut greatest) = (0, low_mask(bits));
    for note in notes {
        let Atom::Int(bound) = note.rhs else { break };
        match note.cond {
            IntCC::Equal => {
                return Some(holds(cond, ty, bound, limit));
            }
            IntCC::NotEqual if is_equality(cond) && bound == limit => {
                return Some(cond == IntCC::NotEqual);
            }
            IntCC::NotEqual if is_equality(cond) => continue,
            IntCC::NotEqual => break,
            other if *order.get_or_insert(is_signed(other)) != is_signed(other) => break,
            _ => {}
        }
        let bound = rank(bound, is_signed(note.cond));
        match note.cond.unsigned() {
            IntCC::UnsignedLessThan => greatest = greatest.min(bound.checked_sub(1)?),
            IntCC::UnsignedLessThanOrEqual => greatest = greatest.min(bound),
            IntCC::UnsignedGreaterThan => least = least.max(bound.checked_add(1)?),
            _ => least = least.max(bound),
        }
    }
    let limit = rank(limit, order?);
    if is_equality(cond) {
        return (!(least..=greatest).contains(&limit)).then_some(cond == IntCC::NotEqual);
    }
    let [low, high] = [least, greatest].map(|it| holds(cond.unsigned(), I64, it, limit));
    (low == high).then_some(low)
}

/// How `pointer` compares with the packet's end, if `note` checked a pointer further on.
fn of_nearer_pointer(body: &Body, note: &Note, pointer: Value) -> Option<IntCC> {
    let (checked, asked) = (body.displaced(note.lhs).1, body.displaced(pointer).1);
    let is_upper_bound = note.cond.without_equal() == IntCC::UnsignedLessThan;
    // If these are numbers after all, the check might bound the sum for another use.
    if !is_upper_bound || !(0..=checked).contains(&asked) || body.uses[pointer] > 1 {
        return None;
    }
    let cond = if asked < checked {
        IntCC::UnsignedLessThan
    } else {
        note.cond
    };
    (body.may_be_in_packet(note.key, checked as u64)).then_some(cond)
}
