//! Merges neighbouring loads and stores into wide ones, and finds byte swaps that are written out.

use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};

use super::address::Place;
use super::cells::Contents;
use super::effect::{Access, Effect};
use super::memory::Stored;
use super::simplify::Simplifier;
use crate::value::low_mask;
use crate::value::numbers::truncated;

/// How many instructions are looked through, for one value.
const MOST_STEPS: u32 = 40;

/// One byte of a value, where 0 is the least significant. `None` is a byte of zeros.
type Byte = Option<(Value, u8)>;

/// Where each byte of a value comes from, the least significant first.
type Bytes = [Byte; 8];

impl Simplifier<'_, '_> {
    fn bytes(&self, value: Value, steps: &mut u32) -> Bytes {
        let size = self.body.ty(value).bytes() as usize;
        let (mut bytes, mut filled) = (None, size);
        if let Some(inst) = self.body.func.dfg.value_def(value).inst() {
            match self.body.effect(inst) {
                Effect::Load(access) if !access.is_signed => filled = access.ty.bytes() as usize,
                // A bound of the whole would not be seen in its parts.
                _ if *steps == 0 || size > 8 || self.reuse.is_checked(self.body, value) => {}
                _ => bytes = self.rearranged(inst, size, steps),
            }
        }
        let bytes = bytes.unwrap_or(std::array::from_fn(|index| Some((value, index as u8))));
        std::array::from_fn(|index| bytes[index].filter(|_| index < filled))
    }

    /// The bytes of an instruction that only moves and clears those of its operands.
    fn rearranged(&self, inst: Inst, size: usize, steps: &mut u32) -> Option<Bytes> {
        *steps -= 1;
        let moved = |bytes: Bytes, by: isize| {
            std::array::from_fn(|index| *bytes.get(index.checked_add_signed(-by)?)?)
        };
        let (opcode, [a, b]) = match self.body.func.dfg.insts[inst] {
            InstructionData::Unary { opcode, arg } => (opcode, [arg, arg]),
            InstructionData::Binary { opcode, args } => (opcode, args),
            _ => return None,
        };
        let number = self.body.int(b);
        let count = match opcode {
            Opcode::Ishl | Opcode::Ushr => number,
            _ => (number.filter(|it| it.is_power_of_two())).map(|it| it.ilog2().into()),
        };
        let count = (count.filter(|it| it % 8 == 0)).map(|it| (it / 8 % size as u64) as isize);
        match opcode {
            Opcode::Uextend | Opcode::Ireduce => Some(self.bytes(a, steps)),
            Opcode::Ishl | Opcode::Imul => count.map(|count| moved(self.bytes(a, steps), count)),
            Opcode::Ushr | Opcode::Udiv => count.map(|count| moved(self.bytes(a, steps), -count)),
            Opcode::Bswap => {
                let mut bytes = self.bytes(a, steps);
                bytes[..size].reverse();
                Some(bytes)
            }
            Opcode::Band | Opcode::Urem => {
                let mask = match opcode {
                    Opcode::Band => number?,
                    _ => low_mask(8 * count? as u32),
                };
                let mask = mask.to_le_bytes();
                let bytes = (mask.iter().all(|byte| matches!(byte, 0 | 0xff)))
                    .then(|| self.bytes(a, steps))?;
                Some(std::array::from_fn(|index| {
                    bytes[index].filter(|_| mask[index] != 0)
                }))
            }
            Opcode::Bor | Opcode::Iadd | Opcode::Bxor | Opcode::Iconcat => {
                let shift = if opcode == Opcode::Iconcat {
                    size / 2
                } else {
                    0
                };
                let (a, b) = (
                    self.bytes(a, steps),
                    moved(self.bytes(b, steps), shift as isize),
                );
                let are_apart = (0..8).all(|index| a[index].is_none() || b[index].is_none());
                are_apart.then(|| std::array::from_fn(|index| a[index].or(b[index])))
            }
            _ => None,
        }
    }

    /// A load or a swap that gives what `inst` puts together from single bytes.
    pub fn assembled(&mut self, inst: Inst) -> Option<Value> {
        let ty = self.body.ty(self.body.func.dfg.first_result(inst));
        let mut bytes = self.rearranged(inst, ty.bytes() as usize, &mut { MOST_STEPS })?;
        bytes[ty.bytes() as usize..].fill(None);
        let count = bytes.iter().rposition(Option::is_some)? + 1;
        let whole = self.gathered(&bytes[..count])?;
        Some(self.resized(whole, ty, false))
    }

    /// A value of just these bytes, if one instruction and perhaps a swap can make it.
    fn gathered(&mut self, bytes: &[Byte]) -> Option<Value> {
        let ty = Type::int_with_byte_size(bytes.len() as u16).filter(|&ty| ty != I8)?;
        let (first, last) = (bytes[0]?, bytes[bytes.len() - 1]?);
        let is_run = |start: u8, step: i8| {
            (0..).zip(bytes).all(|(index, &byte)| {
                byte == Some((first.0, start.wrapping_add_signed(index * step)))
            })
        };
        let (whole, is_swapped) = if is_run(first.1, 1) || is_run(first.1, -1) {
            let count = self.int(I8, 8 * u64::from(first.1.min(last.1)));
            let (opcode, args) = (Opcode::Ushr, [first.0, count]);
            let shifted = self.make(
                InstructionData::Binary { opcode, args },
                self.body.ty(first.0),
            );
            (self.resized(shifted, ty, false), first.1 > last.1)
        } else {
            self.loaded_at_once(ty, bytes)?
        };
        Some(if is_swapped {
            self.unary(Opcode::Bswap, ty, whole)
        } else {
            whole
        })
    }

    /// Where a byte was loaded from, if it is still there.
    fn origin(&self, byte: Byte) -> Option<(Access, Place)> {
        let (value, index) = byte?;
        let Effect::Load(access) = self
            .body
            .effect(self.body.func.dfg.value_def(value).inst()?)
        else {
            return None;
        };
        let (mut place, index) = (self.body.place_of(access), u32::from(index));
        if index >= place.size
            || !self.cells.holds(place, value)
            || self.reuse.is_checked(self.body, value)
        {
            return None;
        }
        let is_backwards = access.is_swapped != self.body.is_big_endian();
        place.offset += i64::from(if is_backwards {
            place.size - 1 - index
        } else {
            index
        });
        Some((access, place))
    }

    /// The load, and whether its bytes are in the other order.
    fn loaded_at_once(&mut self, ty: Type, bytes: &[Byte]) -> Option<(Value, bool)> {
        let (first, last) = (self.origin(bytes[0])?, self.origin(bytes[bytes.len() - 1])?);
        let step = if first.1.offset < last.1.offset {
            1
        } else {
            -1
        };
        let is_next = |(index, &byte): (i64, &Byte)| {
            self.origin(byte).is_some_and(|(_, it)| {
                (it.base, it.offset) == (first.1.base, first.1.offset + index * step)
            })
        };
        let (access, start) = if step == 1 { first } else { last };
        let place = Place {
            size: ty.bytes(),
            ..start
        };
        if !(0..).zip(bytes).all(is_next) || !self.body.may_widen(access.pointer, place) {
            return None;
        }
        let offset = i64::from(access.offset) + start.offset - self.body.place_of(access).offset;
        let value = self
            .body
            .make_load(ty, access.pointer, offset.try_into().ok()?, self.at);
        (self.stored).retain(|stored| !self.body.may_overlap(stored.place, place));
        self.cells.add(
            place,
            Contents::Value {
                value,
                is_swapped: false,
            },
            None,
        );
        Some((value, (step == 1) == self.body.is_big_endian()))
    }

    /// Replaces `later` and an earlier store beside it by one, if what they store is at hand as one value.
    pub fn merge_with_neighbour(&mut self, later: Stored) -> Option<Stored> {
        let ty = later
            .access
            .ty
            .double_width()
            .filter(|ty| ty.bits() <= 64)?;
        let is_beside = |it: &Stored| {
            (it.place.base, it.place.size) == (later.place.base, later.place.size)
                && it.place.offset.abs_diff(later.place.offset) == later.place.size.into()
        };
        let earlier = self.stored.iter().copied().rfind(is_beside)?;
        let mut pair = [earlier, later];
        pair.sort_by_key(|stored| stored.place.offset);
        let (access, place) = (
            pair[0].access,
            Place {
                size: ty.bytes(),
                ..pair[0].place
            },
        );
        if !self.body.may_widen(access.pointer, place) {
            return None;
        } else if self.body.is_big_endian() {
            pair.reverse();
        }
        self.at = later.inst;
        let value = self.joined(ty, pair.map(|stored| stored.access), place)?;
        let inst = self
            .body
            .make_store(value, access.pointer, access.offset, later.inst);
        self.stored.retain(|stored| stored.inst != earlier.inst);
        pair.iter()
            .for_each(|stored| self.body.func.layout.remove_inst(stored.inst));
        let access = Access {
            value,
            ty,
            is_swapped: false,
            ..access
        };
        Some(Stored {
            inst,
            place,
            access,
        })
    }

    /// The `halves` are the less and the more significant one.
    fn joined(&mut self, ty: Type, halves: [Access; 2], place: Place) -> Option<Value> {
        let half = halves[0].ty;
        if let [Some(low), Some(high)] =
            halves.map(|it| self.body.int(it.value).filter(|_| !it.is_swapped))
        {
            let number = truncated(half, low) | truncated(half, high) << half.bits();
            // Constants in the stack are merged once it is known which of them the verifier needs.
            let is_shorter = ty.bits() < 64 || i32::try_from(number as i64).is_ok();
            return (is_shorter && place.slot().is_none()).then(|| self.int(ty, number));
        }
        let mut bytes = [None; 8];
        for (access, bytes) in halves.iter().zip(bytes.chunks_mut(half.bytes() as usize)) {
            // The verifier may follow a word through the stack, and would lose it in a wider one.
            if place.slot().is_some() && self.reuse.is_checked(self.body, access.value) {
                return None;
            }
            bytes.copy_from_slice(&self.bytes(access.value, &mut { MOST_STEPS })[..bytes.len()]);
            if access.is_swapped {
                bytes.reverse();
            }
        }
        let bytes = &bytes[..ty.bytes() as usize];
        // A load that has other uses stays, and a wider one would come on top of it.
        let stays = |&(value, _): &(Value, u8)| {
            self.body.uses[value] > 1 && Some(value) != bytes[0].map(|it| it.0)
        };
        if bytes.iter().flatten().any(stays) {
            return None;
        }
        self.gathered(bytes)
    }
}
