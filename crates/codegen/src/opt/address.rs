//! Where an access goes, and which accesses may overlap.
//!
//! It rests on the verifier's rule that an address reaches only the object it was computed from.

use std::iter::successors;
use std::ops::Range;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstructionData, Opcode, Value, ValueDef};
use smallvec::{SmallVec, smallvec};

use super::body::{Atom, Body};
use super::effect::{Access, Effect};
use crate::analysis::accesses::MOST_PACKET_OFFSET;
use crate::clif::{keeps_bounds, operands_of, unextended};
use crate::unit::{CallResult, Callee, Symbol};

/// How many additions back a pointer is traced.
const MOST_STEPS: usize = 8;

/// How many parts of a sum are read, to see what cancels.
const MOST_TERMS: usize = 32;

/// An offset up to this cannot wrap round to before its base.
const MOST_INDEX: u64 = 1 << 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Object {
    Slot(ir::StackSlot),
    Data(ir::GlobalValue),
    /// A map value, a record, a socket or what a parameter points to, and so not this frame.
    Outside,
    Packet,
    Unknown,
}

/// Some bytes, at a constant distance from a base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub base: Atom,
    pub offset: i64,
    pub size: u32,
    pub object: Object,
}

impl Place {
    pub fn end(self) -> i64 {
        self.offset + i64::from(self.size)
    }

    pub fn covers(self, other: Place) -> bool {
        self.base == other.base && self.offset <= other.offset && other.end() <= self.end()
    }

    pub fn slot(self) -> Option<ir::StackSlot> {
        match self.object {
            Object::Slot(slot) => Some(slot),
            _ => None,
        }
    }
}

impl Body<'_> {
    pub fn as_sum(&self, value: Value) -> Option<[Value; 2]> {
        match *self.definition(value)? {
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            } if self.ty(value) == I64 => Some(args),
            _ => None,
        }
    }

    /// The i64 from which a chain of added constants started, and their sum.
    pub fn displaced(&self, mut value: Value) -> (Value, i64) {
        let mut offset = 0;
        for _ in 0..MOST_STEPS {
            let Some([base, by]) = self.as_sum(value) else {
                break;
            };
            match self.int(by).map(|by| i32::try_from(by as i64)) {
                Some(Ok(by)) => (value, offset) = (base, offset + i64::from(by)),
                _ => break,
            }
        }
        (value, offset)
    }

    pub fn place(&self, pointer: Value, offset: i32, size: u32) -> Place {
        let (base, distance) = self.displaced(pointer);
        let (atom, start) = match self.atom(base) {
            Atom::Slot(slot, start) => (Atom::Slot(slot, 0), start.into()),
            Atom::Symbol(global, start) if i32::try_from(start).is_ok() => {
                (Atom::Symbol(global, 0), start)
            }
            atom => (atom, 0),
        };
        Place {
            base: atom,
            offset: start + distance + i64::from(offset),
            size,
            object: match self.slots.slot_of(pointer) {
                Some((slot, _)) => Object::Slot(slot),
                None => self.object(base, MOST_STEPS / 2),
            },
        }
    }

    pub fn place_of(&self, access: Access) -> Place {
        self.place(access.pointer, access.offset, access.ty.bytes())
    }

    /// What is left of `sum`, if all its terms but one cancel.
    pub fn only_term(&self, sum: Value) -> Option<Value> {
        let mut pending: SmallVec<[_; 8]> = smallvec![(sum, 1)];
        let (mut terms, mut constant) = (SmallVec::<[(Value, i64); 8]>::new(), 0u64);
        for _ in 0..MOST_TERMS {
            let Some((value, sign)) = pending.pop() else {
                return match terms[..] {
                    [(term, 1)] if constant == 0 => Some(term),
                    _ => None,
                };
            };
            if let Some(number) = self.int(value) {
                constant = constant.wrapping_add(number.wrapping_mul(sign as u64));
            } else if let Some([a, b]) = self.as_sum(value) {
                pending.extend([(a, sign), (b, sign)]);
            } else if let Some([a, b]) = operands_of(self.func, value, Opcode::Isub) {
                pending.extend([(a, sign), (b, -sign)]);
            } else if let Some(index) = terms.iter().position(|&it| it == (value, -sign)) {
                terms.remove(index);
            } else {
                terms.push((value, sign));
            }
        }
        None
    }

    /// By how much `a` exceeds `b`, if they differ only by the constants that were added to them.
    pub fn distance(&self, a: Value, b: Value) -> Option<i64> {
        let [a, b] = [a, b].map(|it| self.place(it, 0, 0));
        (a.base == b.base).then(|| a.offset - b.offset)
    }

    fn object(&self, value: Value, steps: usize) -> Object {
        match (self.atom(value), self.as_sum(value)) {
            (Atom::Slot(slot, _), _) => Object::Slot(slot),
            (Atom::Symbol(global, _), _) if self.symbols.get(global).is_data() => {
                Object::Data(global)
            }
            (_, Some([a, b])) if steps > 0 => match self.object(a, steps - 1) {
                object @ (Object::Slot(_) | Object::Data(_)) => object,
                // A parameter may be the number that is added to a pointer into this frame.
                Object::Outside if self.is_number(b) => Object::Outside,
                Object::Packet if self.keeps_to_packet(b) => Object::Packet,
                _ => match self.object(b, steps - 1) {
                    object @ (Object::Slot(_) | Object::Data(_)) => object,
                    _ => Object::Unknown,
                },
            },
            _ if self.is_parameter(value) || self.lookup_of(value).is_some() => Object::Outside,
            _ if self.packet_params.contains(&value) || self.is_packet_field(value) => {
                Object::Packet
            }
            _ => Object::Unknown,
        }
    }

    /// Whether `value` is the address of a slot, of data or of what a lookup found.
    pub fn is_pointer(&self, value: Value) -> bool {
        matches!(self.object(value, 0), Object::Slot(_) | Object::Data(_))
            || self.lookup_of(value).is_some()
    }

    /// Whether `index` is a variable number, and `base` may be an array that is not in a slot.
    pub fn is_indexed_by(&self, base: Value, index: Value) -> bool {
        (self.is_pointer(base) || (self.is_number(index) && !self.is_number(base)))
            && self.slots.slot_of(base).is_none()
            && self.int(index).is_none()
            && !self.is_core_value(index)
    }

    pub fn is_parameter(&self, value: Value) -> bool {
        let entry = self.func.layout.entry_block();
        matches!(self.func.dfg.value_def(value), ValueDef::Param(block, _) if Some(block) == entry)
    }

    /// The first argument of the helper that gave `value`, if that is a map value, a record or a socket.
    fn lookup_of(&self, value: Value) -> Option<Value> {
        let &InstructionData::Call { func_ref, args, .. } = self.definition(value)? else {
            return None;
        };
        match self.callees[func_ref]? {
            Callee::Helper {
                result: CallResult::Memory,
                ..
            } => args.first(&self.func.dfg.value_lists),
            _ => None,
        }
    }

    /// Whether the verifier cannot take `value` for a pointer.
    pub fn is_number(&self, value: Value) -> bool {
        self.is_number_if(value, false)
    }

    /// The same, where a constant may have been added to it, which no pointer in a map value allows.
    pub fn is_number_if(&self, mut value: Value, mut is_moved: bool) -> bool {
        use Opcode::*;
        for _ in 0..MOST_STEPS {
            let Some(inst) = self.func.dfg.value_def(value).inst() else {
                return self.ty(value).bits() < 32 || self.counts.contains_key(&value);
            };
            let args = self.func.dfg.inst_args(inst);
            match self.func.dfg.insts[inst].opcode() {
                _ if self.ty(value).bits() < 32 => return true,
                Iconst | Band | Bor | Bxor | Bnot | Ishl | Ushr | Sshr | Imul | Udiv | Urem
                | Sdiv | Srem | Bswap | Iconcat | Sextend | Uload8 | Uload16 => return true,
                // The context may hold a pointer in 32 bits, and a map value one in 64.
                Load if is_moved || self.ty(value) == I32 => return self.is_in_map(args[0]),
                Iadd | Isub if self.int(args[1]).is_some() => (value, is_moved) = (args[0], true),
                Iadd | Isub => return self.ty(value) == I32,
                Uextend | Ireduce => value = args[0],
                SymbolValue => return self.is_core_value(value),
                _ => return false,
            }
        }
        self.ty(value).bits() < 32
    }

    /// Whether `pointer` lies at a constant offset in data or a map value.
    fn is_in_map(&self, pointer: Value) -> bool {
        self.starts_bytes(self.displaced(pointer).0) == Some(true)
    }

    /// Whether `place` lies wholly in a slot, a variable or a map value.
    pub fn is_within_object(&self, place: Place) -> bool {
        let size = match place.base {
            Atom::Slot(slot, 0) => Some(self.func.sized_stack_slots[slot].size),
            Atom::Symbol(data, 0) if self.symbols.get(data).is_data() => {
                self.symbols.size(self.func, data)
            }
            Atom::Value(base) if let Some(map) = self.lookup_of(base) => match self.atom(map) {
                Atom::Symbol(map, 0) => self.symbols.size(self.func, map),
                _ => None,
            },
            _ => None,
        };
        size.is_some_and(|size| place.offset >= 0 && place.end() <= size.into())
    }

    /// Of a symbol or the result of a lookup, whether it leads to plain bytes.
    fn starts_bytes(&self, pointer: Value) -> Option<bool> {
        match self.atom(self.lookup_of(pointer).unwrap_or(pointer)) {
            Atom::Symbol(global, _) => Some(match self.symbols.get(global) {
                Symbol::Map { holds_bytes } => holds_bytes,
                symbol => symbol.is_data(),
            }),
            _ => None,
        }
    }

    pub fn is_core_value(&self, value: Value) -> bool {
        matches!(self.atom(unextended(self.func, value)), Atom::Symbol(global, _)
            if matches!(self.symbols.get(global), Symbol::Core { .. }))
    }

    /// Whether `value` was loaded as 32 bits, as a pointer into the packet is.
    pub fn is_loaded_word(&self, value: Value) -> bool {
        let load = self.func.dfg.value_def(unextended(self.func, value)).inst();
        load.is_some_and(|load| match self.effect(load) {
            Effect::Load(access) => access.ty == I32 && !access.is_swapped,
            _ => false,
        })
    }

    /// Whether `base + offset` is a word plus no more than a packet may hold. Such a sum cannot wrap.
    pub fn may_be_in_packet(&self, mut base: Value, mut offset: u64) -> bool {
        for _ in 0..MOST_STEPS / 2 {
            if let Some([from, by]) = self.as_sum(base) {
                (base, offset) = (from, offset.saturating_add(self.greatest(by)));
            }
        }
        self.is_loaded_word(base)
            && self.greatest(base) <= u32::MAX.into()
            && offset <= MOST_PACKET_OFFSET as u64
    }

    /// No other pointer is loaded as 32 bits.
    pub fn is_in_packet(&self, place: Place) -> bool {
        matches!(place.base, Atom::Value(base) if self.is_loaded_word(base))
    }

    /// The stack takes only aligned accesses, and the context and the kernel's structs only their fields.
    pub fn may_widen(&self, pointer: Value, place: Place) -> bool {
        match self.slots.slot_of(pointer) {
            Some((_, offset)) => offset.is_some() && place.offset % i64::from(place.size) == 0,
            None => self.takes_any_width(pointer),
        }
    }

    /// Whether the verifier probably takes accesses of any width and alignment through `pointer`.
    pub fn takes_any_width(&self, pointer: Value) -> bool {
        self.isa.target.takes_unaligned_accesses() && self.leads_to_bytes(pointer)
    }

    /// Whether `pointer` leads into the packet, data or a map value, if it is a pointer at all.
    pub fn leads_to_bytes(&self, mut pointer: Value) -> bool {
        for _ in 0..MOST_STEPS {
            match self.as_sum(pointer) {
                Some([base, by]) if self.is_number(by) && !self.is_core_value(by) => pointer = base,
                _ => break,
            }
        }
        (self.starts_bytes(pointer)).unwrap_or_else(|| self.is_loaded_word(pointer))
    }

    /// An address that was computed again, since its index has been checked, leads to the same place.
    pub fn is_one_place(&self, a: Place, b: Place) -> bool {
        (a.offset, a.size) == (b.offset, b.size)
            && match (a.base, b.base) {
                (Atom::Value(a), Atom::Value(b)) => self.are_computed_alike(a, b, MOST_STEPS / 2),
                (a, b) => a == b,
            }
    }

    fn are_computed_alike(&self, a: Value, b: Value, steps: usize) -> bool {
        use InstructionData::{Binary, Unary};
        let are_alike = |a, b| steps > 0 && self.are_computed_alike(a, b, steps - 1);
        match (self.definition(a), self.definition(b)) {
            _ if self.ty(a) != self.ty(b) => false,
            _ if self.atom(a) == self.atom(b) => true,
            (Some(x), Some(y)) if x.opcode() == y.opcode() => match (*x, *y) {
                _ if !keeps_bounds(x.opcode()) => false,
                (Unary { arg: a, .. }, Unary { arg: b, .. }) => are_alike(a, b),
                (Binary { args: a, .. }, Binary { args: b, .. }) => {
                    are_alike(a[0], b[0]) && are_alike(a[1], b[1])
                }
                _ => false,
            },
            _ => false,
        }
    }

    pub fn may_overlap(&self, a: Place, b: Place) -> bool {
        if a.base == b.base {
            return a.offset < b.end() && b.offset < a.end();
        }
        self.may_be_one_object(a, b) && !self.lie_apart(a, b)
    }

    /// Whether one of the two is an element of an array, and the other lies outside that.
    fn lie_apart(&self, a: Place, b: Place) -> bool {
        let [a, b] = [a, b].map(|it| self.over_all_indices(it));
        a.0 == b.0 && (a.1.end <= b.1.start || b.1.end <= a.1.start)
    }

    /// A base, and the bytes from it that `place` may have if an index is added to that base.
    fn over_all_indices(&self, place: Place) -> (Atom, Range<i64>) {
        let is_index = |&(_, index): &(Value, Value)| self.greatest(index) <= MOST_INDEX;
        let indexed = match place.base {
            Atom::Value(sum) => self
                .as_sum(sum)
                .and_then(|[a, b]| [(a, b), (b, a)].into_iter().find(is_index)),
            _ => None,
        };
        let Some((array, index)) = indexed else {
            return (place.base, place.offset..place.end());
        };
        let array = self.place(array, 0, 0);
        let last = array.offset + self.greatest(index) as i64;
        (array.base, array.offset + place.offset..last + place.end())
    }

    fn may_be_one_object(&self, a: Place, b: Place) -> bool {
        match (a.object, b.object) {
            (Object::Slot(a), Object::Slot(b)) => a == b,
            (Object::Slot(slot), other) | (other, Object::Slot(slot)) => {
                other == Object::Unknown && self.slots.escapes(slot)
            }
            (Object::Data(a), Object::Data(b)) => !self.symbols.are_distinct(a, b),
            (Object::Packet, _) if self.is_of_module(b) => false,
            (_, Object::Packet) if self.is_of_module(a) => false,
            _ => !(self.is_too_small(a, b.size) || self.is_too_small(b, a.size)),
        }
    }

    /// Whether `place` is in data or a map value.
    pub fn is_of_module(&self, place: Place) -> bool {
        let Atom::Value(base) = place.base else {
            return matches!(place.object, Object::Data(_));
        };
        let bases = successors(Some(base), |&it| Some(self.as_sum(it)?[0]));
        (bases.take(MOST_STEPS).last()).and_then(|it| self.starts_bytes(it)) == Some(true)
    }

    /// Whether `place` is in a variable that has no room for a load or store of `size` bytes.
    fn is_too_small(&self, place: Place, size: u32) -> bool {
        matches!(place.object, Object::Data(data) if place.size < size
            && size <= 8
            && self.symbols.size(self.func, data).is_some_and(|it| (place.size..size).contains(&it)))
    }

    /// What constant data holds at `place`, in the target's byte order.
    pub fn constant_at(&self, place: Place) -> Option<u64> {
        match place.base {
            Atom::Symbol(global, 0) if place.size <= 8 => {
                (self.symbols.get(global)).read(place.offset, place.size, self.is_big_endian())
            }
            _ => None,
        }
    }
}
