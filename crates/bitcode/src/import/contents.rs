//! A variable's first value, as bytes and addresses.

use cranelift_bpf::Endianness;

use crate::error::{Outcome, malformed, unsupported};
use crate::ir::{GlobalId, Module, Type, TypeId, ValueId, ValueKind};

pub(super) struct Contents {
    pub(super) bytes: Vec<u8>,
    pub(super) pointers: Vec<Pointer>,
}

/// An address within [`Contents`].
pub(super) struct Pointer {
    pub(super) offset: u32,
    pub(super) target: GlobalId,
    pub(super) addend: i64,
}

impl Contents {
    /// The caller has checked the size of `ty`.
    pub(super) fn of(module: &Module, ty: TypeId, value: ValueId) -> Outcome<Self> {
        let mut contents = Self {
            bytes: vec![0; module.types.size(ty) as usize],
            pointers: Vec::new(),
        };
        contents.fill(module, ty, value, 0)?;
        Ok(contents)
    }

    /// It descends by `ty`, so it ends even if constants form a cycle.
    fn fill(&mut self, module: &Module, ty: TypeId, id: ValueId, offset: usize) -> Outcome<()> {
        let (types, value) = (&module.types, module.value(id));
        let wrong_type = || malformed("a constant of the wrong type");
        let count = match &types[ty] {
            _ if types.size(ty) == 0 => return Ok(()),
            &Type::Array { len, .. } => len as usize,
            Type::Struct(fields) => fields.len(),
            Type::Vector { .. } => return Err(unsupported("a vector")),
            _ => 0,
        };
        let part = |index: usize| {
            types
                .part(ty, index as i64)
                .map(|(start, ty)| (offset + start as usize, ty))
        };
        match &value.kind {
            ValueKind::Zero | ValueKind::Undefined => {}
            &ValueKind::Number(bits) => self.write(module, ty, bits, offset)?,
            ValueKind::Bytes(bytes) if bytes.len() as u64 == types.size(ty) => {
                self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
            }
            ValueKind::Numbers(numbers) if numbers.len() == count => {
                for (index, &bits) in numbers.iter().enumerate() {
                    let (offset, ty) = part(index)?;
                    self.write(module, ty, bits.into(), offset)?;
                }
            }
            ValueKind::Aggregate(parts) if parts.len() == count => {
                for (index, &id) in parts.iter().enumerate() {
                    let (offset, ty) = part(index)?;
                    self.fill(module, ty, id, offset)?;
                }
            }
            ValueKind::Bytes(_) | ValueKind::Numbers(_) | ValueKind::Aggregate(_) => {
                return Err(wrong_type());
            }
            _ => match module.constant_address(id)? {
                _ if types.size(ty) != 8 => return Err(wrong_type()),
                (Some(target), addend) => self.pointers.push(Pointer {
                    offset: offset as u32,
                    target,
                    addend,
                }),
                (None, number) => self.write(module, ty, (number as u64).into(), offset)?,
            },
        }
        Ok(())
    }

    fn write(&mut self, module: &Module, ty: TypeId, bits: u128, offset: usize) -> Outcome<()> {
        let len = match module.types[ty] {
            Type::Int(width @ ..=128) | Type::Float(width) => width.div_ceil(8) as usize,
            Type::Pointer { .. } => 8,
            _ => return Err(malformed("a number of the wrong type")),
        };
        let place = &mut self.bytes[offset..][..len];
        place.copy_from_slice(&bits.to_le_bytes()[..len]);
        if module.endianness == Endianness::Big {
            place.reverse();
        }
        Ok(())
    }
}
