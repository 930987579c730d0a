//! Pointers into an arena. In LLVM's address space 1 they are addresses as user space has them.

use cranelift_bpf::Intrinsic;
use cranelift_bpf::codegen::ir::{self, InstructionData, Opcode, types::I64};

use super::word::Scalar;
use super::{Translator, wrong_type};
use crate::error::Outcome;
use crate::ir::{Type, TypeId, ValueId};

pub(crate) const ARENA: u32 = 1;

/// How many terms of a sum are looked through for a cast.
const MOST_TERMS: u32 = 8;

impl Translator<'_> {
    fn is_in_arena(&self, ty: TypeId) -> bool {
        matches!(
            self.types[ty],
            Type::Pointer {
                address_space: ARENA
            }
        )
    }

    /// The operand `id`, as the pointer of a load or a store.
    pub(super) fn accessed(&mut self, id: ValueId) -> Outcome<ir::Value> {
        let address = self.pointer(id)?;
        Ok(self.reaching(address, id))
    }

    /// The pointer that reaches `address`, which is in the address space of `base`.
    pub(super) fn reaching(&mut self, address: ir::Value, base: ValueId) -> ir::Value {
        match self.is_in_arena(self.body.value(base).ty) {
            true => self.call_for_value(Intrinsic::ArenaPointer, &[address], I64),
            false => address,
        }
    }

    pub(super) fn cast_address_space(&mut self, id: ValueId, to: TypeId) -> Outcome<ir::Value> {
        Scalar::of(&self.types[to])?;
        let (x, from) = (self.pointer(id)?, self.body.value(id).ty);
        match (self.is_in_arena(from), self.is_in_arena(to)) {
            (true, false) => {
                let pointer = self.reaching(x, id);
                self.arena_addresses.insert(pointer, x);
                Ok(pointer)
            }
            (false, true) => Ok(match self.before_cast(x, MOST_TERMS) {
                Some(address) => address,
                None => self.call_for_value(Intrinsic::ArenaAddress, &[x], I64),
            }),
            _ => Err(wrong_type()),
        }
    }

    /// The address that `pointer` stands for, if it is a cast plus offsets. LLVM drops a cast there
    /// and back, which would make null of an address whose lower half is zero.
    fn before_cast(&mut self, pointer: ir::Value, terms: u32) -> Option<ir::Value> {
        if let Some(&address) = self.arena_addresses.get(&pointer) {
            return Some(address);
        }
        let dfg = &self.builder.func.dfg;
        let InstructionData::Binary {
            opcode: Opcode::Iadd,
            args: [base, offset],
        } = dfg.insts[dfg.value_def(pointer).inst()?]
        else {
            return None;
        };
        let base = self.before_cast(base, terms.checked_sub(1)?)?;
        Some(self.binary(Opcode::Iadd, base, offset))
    }
}

/// The cast that assembly spells in bytes, for assemblers that lack the instruction: its opcode,
/// conditions that choose the byte with its register, its offset and its immediate.
pub(super) fn spelt_cast(text: &str) -> Option<Intrinsic> {
    let words = text.split(|c: char| c.is_whitespace() || c == ';' || c == ',');
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let [
        ".byte",
        "0xBF" | "0xbf",
        conditions @ ..,
        ".short",
        "1",
        ".long",
        immediate,
    ] = &words[..]
    else {
        return None;
    };
    let (conditions @ [[_, operand, ..], ..], []) = conditions.as_chunks::<6>() else {
        return None;
    };
    let is_in_place = |words: &[&str; 6]| {
        matches!(*words, [".ifc", own, register, ".byte", byte, ".endif"]
            if own == *operand
                && register.strip_prefix('r').is_some_and(|n| byte == format!("0x{n}{n}")))
    };
    match *immediate {
        _ if !conditions.iter().all(is_in_place) => None,
        "1" => Some(Intrinsic::ArenaPointer),
        "65536" => Some(Intrinsic::ArenaAddress),
        _ => None,
    }
}
