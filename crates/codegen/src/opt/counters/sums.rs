//! A pointer, as the sum of an object's address, some variables and a constant.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value};

use crate::opt::body::{Atom, Body, Values};

const MOST_TERMS: usize = 8;

/// A few such offsets carry no object's address round to zero.
const MOST_OFFSET: u64 = 1 << 24;

/// No slot or data lies in the first page.
const MOST_BELOW: u64 = 4096;

/// A sum of a few such distances is positive.
pub(super) const MOST_DISTANCE: u64 = 1 << 48;

#[derive(Clone)]
pub(super) struct Sum {
    pub constant: i64,
    pub added: Values,
    pub taken: Values,
}

impl Sum {
    pub fn terms(&self) -> impl Iterator<Item = Value> {
        self.added.iter().chain(&self.taken).copied()
    }
}

/// `end - start`, if both are sums with a term in common, which then is taken for the object.
pub(super) fn difference(body: &Body, end: Value, start: Value) -> Option<Sum> {
    let ((mut added, ahead), (others, behind)) = (terms(body, end)?, terms(body, start)?);
    let mut taken = Values::new();
    for &(atom, value) in &others {
        match added.iter().position(|&(it, _)| it == atom) {
            Some(index) => drop(added.remove(index)),
            None => taken.push(value),
        }
    }
    let added: Values = added.into_iter().map(|(_, value)| value).collect();
    let has_object = added
        .iter()
        .chain(&taken)
        .any(|&it| body.is_placeless(it) || body.is_pointer(it));
    (taken.len() < others.len() && !has_object).then(|| Sum {
        constant: ahead.wrapping_sub(behind),
        added,
        taken,
    })
}

/// What was added up to give `value`, and apart from that the constants and objects' offsets.
fn terms(body: &Body, value: Value) -> Option<(Vec<(Atom, Value)>, i64)> {
    let (mut pending, mut found, mut constant) = (vec![value], Vec::new(), 0i64);
    for _ in 0..2 * MOST_TERMS {
        let Some(value) = pending.pop() else {
            return Some((found, constant));
        };
        if let Some(parts) = body.as_sum(value) {
            pending.extend(parts);
            continue;
        }
        let (atom, offset) = match body.atom(value) {
            Atom::Int(number) => (None, number as i64),
            Atom::Slot(slot, offset) => (Some(Atom::Slot(slot, 0)), offset.into()),
            Atom::Symbol(global, offset) => (Some(Atom::Symbol(global, 0)), offset),
            atom => (Some(atom), 0),
        };
        found.extend(atom.map(|atom| (atom, value)));
        constant = constant.wrapping_add(offset);
    }
    None
}

/// Whether `pointer` is the start of a slot, of data, of a map value or of the packet, plus too little
/// to wrap, and is at least `least`. A lookup may give null.
pub(super) fn is_near_an_object(body: &Body, pointer: Value, least: u64) -> bool {
    terms(body, pointer).is_some_and(|(mut terms, constant)| {
        terms.retain(|it| body.greatest(it.1) > MOST_OFFSET);
        let [(_, start)] = terms[..] else {
            return false;
        };
        let has_room =
            constant as u64 >= least || (body.is_placeless(start) && least <= MOST_BELOW);
        constant as u64 <= MOST_OFFSET
            && has_room
            && (body.is_pointer(start) || body.greatest(start) <= u32::MAX.into())
    })
}

/// A sum of such terms is a multiple too, or else is so near to wrapping that no counter gets there.
pub(super) fn is_multiple(body: &Body, value: Value, unit: u64) -> bool {
    let narrow = match body.definition(value) {
        Some(&InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        }) => arg,
        _ => value,
    };
    match body.greatest(value) {
        most if unit.is_power_of_two() => most.trailing_zeros() >= unit.ilog2(),
        most => {
            most <= MOST_DISTANCE && (body.as_multiple(narrow)).is_some_and(|it| it.1 % unit == 0)
        }
    }
}

pub(super) fn make_sum(body: &mut Body, sum: &Sum, before: Inst) -> Value {
    let (mut value, added) = match sum.added.split_first() {
        Some((&first, others)) if sum.constant == 0 => (first, others),
        _ => (
            body.make_int(I64, sum.constant as u64, before),
            &sum.added[..],
        ),
    };
    for &term in added {
        value = body.before(before).ins().iadd(term, value);
    }
    for &term in &sum.taken {
        value = body.before(before).ins().isub(value, term);
    }
    value
}
