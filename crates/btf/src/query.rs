//! Questions about types: sizes, alignments and prototypes.

use crate::budget::{Budget, MAX_DEPTH};
use crate::error::{Error, Result};
use crate::{Btf, Composite, Enum, Int, Param, Type, TypeId};

const POINTER_SIZE: u32 = 8;

impl Btf {
    /// The struct or union with this tag. If there are several, the first that has members.
    pub fn find_struct(&self, name: &str) -> Result<TypeId> {
        self.named(name)
            .filter_map(|(id, ty)| Some((ty.as_composite()?.members.is_empty(), id)))
            .min()
            .map(|(_, id)| id)
            .ok_or_else(|| not_found("struct or union", name))
    }

    /// The function with this name, such as a kfunc in a kernel's BTF.
    pub fn find_func(&self, name: &str) -> Result<TypeId> {
        self.named(name)
            .find(|(_, ty)| matches!(ty, Type::Func { .. }))
            .map(|(id, _)| id)
            .ok_or_else(|| not_found("function", name))
    }

    /// The type behind any typedefs, qualifiers and type tags.
    pub fn underlying(&self, id: TypeId) -> Result<(TypeId, &Type)> {
        let mut current = id;
        for _ in 0..MAX_DEPTH {
            match self.get(current)? {
                Type::Typedef { ty, .. }
                | Type::TypeTag { ty, .. }
                | Type::Volatile(ty)
                | Type::Const(ty)
                | Type::Restrict(ty) => current = *ty,
                ty => return Ok((current, ty)),
            }
        }
        Err(self.too_deep(id))
    }

    /// The size in bytes of a type or variable.
    pub fn size_of(&self, id: TypeId) -> Result<u32> {
        let too_large = || self.bad_type(id, "is 4 GiB or larger");
        let (mut current, mut count) = (id, 1u32);
        for _ in 0..MAX_DEPTH {
            let size = match self.underlying(current)? {
                (_, Type::Array { element, len, .. }) => {
                    count = count.checked_mul(*len).ok_or_else(too_large)?;
                    current = *element;
                    continue;
                }
                (_, Type::Var { ty, .. }) => {
                    current = *ty;
                    continue;
                }
                (_, Type::Pointer(_)) => POINTER_SIZE,
                (
                    _,
                    Type::Int(Int { size, .. })
                    | Type::Struct(Composite { size, .. })
                    | Type::Union(Composite { size, .. })
                    | Type::Enum(Enum { size, .. })
                    | Type::Section { size, .. }
                    | Type::Float { size, .. },
                ) => *size,
                (unsized_id, _) => return Err(self.bad_type(unsized_id, "has no size")),
            };
            return count.checked_mul(size).ok_or_else(too_large);
        }
        Err(self.too_deep(id))
    }

    /// The natural alignment in bytes, at most 8. It is 1 for a struct whose layout shows it to be packed.
    pub fn align_of(&self, id: TypeId) -> Result<u32> {
        self.alignment(id, &Budget::default())
    }

    fn alignment(&self, id: TypeId, budget: &Budget) -> Result<u32> {
        budget.descend(self, id, || match self.underlying(id)?.1 {
            Type::Array { element: ty, .. } | Type::Var { ty, .. } => self.alignment(*ty, budget),
            Type::Struct(body) | Type::Union(body) => {
                let mut greatest = 1;
                for member in &body.members {
                    let alignment = self.alignment(member.ty, budget)?;
                    if member.bitfield_size == 0 && member.bit_offset % (8 * alignment) != 0 {
                        return Ok(1);
                    }
                    greatest = greatest.max(alignment);
                }
                Ok(if body.size % greatest == 0 {
                    greatest
                } else {
                    1
                })
            }
            _ => Ok(1 << self.size_of(id)?.max(1).trailing_zeros().min(3)),
        })
    }

    /// The result and parameters of a function or prototype.
    pub fn prototype(&self, id: TypeId) -> Result<(TypeId, &[Param])> {
        let prototype = match self.get(id)? {
            Type::Func { prototype, .. } => *prototype,
            _ => id,
        };
        match self.underlying(prototype)?.1 {
            Type::Prototype { result, params } => Ok((*result, params)),
            _ => Err(self.bad_type(id, "has no prototype")),
        }
    }
}

fn not_found(kind: &'static str, name: &str) -> Error {
    let name = name.into();
    Error::NotFound { kind, name }
}
