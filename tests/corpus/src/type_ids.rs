//! A type's local id is its place in the object's own BTF, where each compiler has its own order.

use std::mem::discriminant;

use anyhow::{Context, Result};
use cranelift_bpf::btf::{Btf, Type, TypeId};
use object::{Object, ObjectSection};

use crate::elf::Elf;

/// The types of our object and of the peer's.
pub struct TypeIds([Btf; 2]);

impl TypeIds {
    /// `None` unless the bitcode asks for a type's id.
    pub fn of(bitcode: &[u8], objects: [&[u8]; 2]) -> Result<Option<Self>> {
        const NAME: &[u8] = b"llvm.btf_type_id.";
        if !bitcode.windows(NAME.len()).any(|bytes| bytes == NAME) {
            return Ok(None);
        }
        let [ours, peer] = objects.map(|object| -> Result<Btf> {
            let elf = Elf::parse(object)?;
            Ok(Btf::parse(
                elf.0.section_by_name(".BTF").context("no BTF")?.data()?,
            )?)
        });
        Ok(Some(Self([ours?, peer?])))
    }

    /// Gives each word of `ours` the peer's value, if both are ids of the same type.
    pub fn translate(&self, ours: &mut [u8], peer: &[u8]) {
        for (own, &other) in ours.as_chunks_mut().0.iter_mut().zip(peer.as_chunks().0) {
            if self.is_same([*own, other].map(|word| TypeId::new(u32::from_le_bytes(word)))) {
                *own = other;
            }
        }
    }

    fn is_same(&self, [own, other]: [TypeId; 2]) -> bool {
        let (Ok(own), Ok(other)) = (self.0[0].get(own), self.0[1].get(other)) else {
            return false;
        };
        match (own, other) {
            (&Type::Pointer(own), &Type::Pointer(other)) => self.is_same([own, other]),
            (Type::Struct(own), Type::Struct(other)) | (Type::Union(own), Type::Union(other)) => {
                (&own.name, own.size) == (&other.name, other.size)
            }
            _ => discriminant(own) == discriminant(other) && own.name() == other.name(),
        }
    }
}
