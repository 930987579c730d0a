//! The scalars that a value is made of, and the CLIF types that hold them.

use cranelift_bpf::codegen::ir::{self, AbiParam, types};
use cranelift_bpf::codegen::isa::CallConv;
use smallvec::SmallVec;

use super::arena::ARENA;
use super::wrong_type;
use crate::error::{Outcome, malformed, unsupported, vector};
use crate::ir::{Attribute, AttributeList, Type, TypeId, Types};

/// The most fields and elements, at all depths, in an aggregate that is used as a value.
const MOST_PARTS: u32 = 256;
/// The most words in a signature.
const MOST_PARAMS: usize = 1024;

/// The type of a word, with its width in bits. A pointer is an integer of 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Int(u32),
    Float(u32),
}

impl Scalar {
    pub(super) const BOOL: Self = Self::Int(1);
    pub(super) const POINTER: Self = Self::Int(64);

    pub(super) fn of(ty: &Type) -> Outcome<Self> {
        match *ty {
            Type::Int(bits @ ..=128) => Ok(Self::Int(bits)),
            Type::Float(bits @ (32 | 64)) => Ok(Self::Float(bits)),
            Type::Pointer {
                address_space: 0 | ARENA,
            } => Ok(Self::POINTER),
            Type::Int(bits) => Err(unsupported(format_args!("an integer of {bits} bits"))),
            Type::Float(bits) => Err(unsupported(format_args!("a float of {bits} bits"))),
            Type::Pointer { .. } => Err(unsupported("an address space above 1")),
            Type::Vector { .. } => Err(vector()),
            Type::Other(name) => Err(unsupported(name)),
            _ => Err(wrong_type()),
        }
    }

    pub(super) fn bits(self) -> u32 {
        let (Self::Int(bits) | Self::Float(bits)) = self;
        bits
    }

    pub(super) fn clif(self) -> ir::Type {
        match self {
            Self::Int(..=8) => types::I8,
            Self::Int(..=16) => types::I16,
            Self::Int(..=32) => types::I32,
            Self::Int(..=64) => types::I64,
            Self::Int(_) => types::I128,
            Self::Float(32) => types::F32,
            Self::Float(_) => types::F64,
        }
    }

    /// How many bits its CLIF type has above its own.
    pub(super) fn padding(self) -> u32 {
        self.clif().bits() - self.bits()
    }

    /// All of its bits.
    pub(super) fn mask(self) -> u128 {
        u128::MAX >> (128 - self.bits())
    }
}

/// A scalar in a CLIF value.
///
/// An integer is held in the narrowest CLIF type that has room for it, and the bits above its own
/// are always zero. So an `i1` is an `i8` that is 0 or 1, and an `i24` is an `i32` below 2^24.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word {
    pub(super) value: ir::Value,
    pub(super) ty: Scalar,
}

impl Word {
    pub(super) fn new(ty: Scalar, value: ir::Value) -> Self {
        Self { value, ty }
    }

    pub(super) fn bool(value: ir::Value) -> Self {
        Self::new(Scalar::BOOL, value)
    }

    pub(super) fn pointer(value: ir::Value) -> Self {
        Self::new(Scalar::POINTER, value)
    }

    pub(super) fn is_int(self) -> bool {
        matches!(self.ty, Scalar::Int(_))
    }
}

pub(super) type Words = SmallVec<[Word; 2]>;

/// A scalar within a type, and its offset in bytes.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) offset: i32,
    pub(super) ty: Scalar,
}

pub(super) type Parts = SmallVec<[Part; 2]>;

/// The scalars of a type, in order. `void` has none.
pub(super) fn parts(types: &Types, ty: TypeId) -> Outcome<Parts> {
    let mut parts = Parts::new();
    if types[ty] != Type::Void {
        flatten(types, ty, 0, &mut parts, &mut 0)?;
    }
    Ok(parts)
}

fn flatten(types: &Types, ty: TypeId, at: i64, all: &mut Parts, seen: &mut u32) -> Outcome<()> {
    let too_large = || unsupported(format_args!("a value of more than {MOST_PARTS} parts"));
    let Some(count) = member_count(&types[ty]) else {
        all.push(Part {
            offset: u16::try_from(at).map_err(|_| too_large())?.into(),
            ty: Scalar::of(&types[ty])?,
        });
        return Ok(());
    };
    for index in 0..count {
        *seen += 1;
        if *seen > MOST_PARTS {
            return Err(too_large());
        }
        let (offset, member) = types.part(ty, index as i64)?;
        flatten(types, member, at.saturating_add(offset), all, seen)?;
    }
    Ok(())
}

/// The number of a struct's fields or an array's elements.
pub(super) fn member_count(ty: &Type) -> Option<u64> {
    match ty {
        Type::Struct(fields) => Some(fields.len() as u64),
        &Type::Array { len, .. } => Some(len),
        _ => None,
    }
}

/// The signature of a function or a call, whose type is `ty`. An aggregate is passed as its scalars.
pub(crate) fn signature(
    types: &Types,
    ty: TypeId,
    attributes: &AttributeList,
) -> Outcome<ir::Signature> {
    let Type::Function { result, params, .. } = &types[ty] else {
        return Err(malformed("a function of another type"));
    };
    let mut signature = ir::Signature::new(CallConv::SystemV);
    let places = (params.iter().enumerate())
        .map(|(index, &ty)| (ty, attributes.param(index), false))
        .chain([(*result, attributes.result(), true)]);
    for (ty, attributes, is_result) in places {
        let list = match is_result {
            true => &mut signature.returns,
            false => &mut signature.params,
        };
        for Part { ty, .. } in parts(types, ty)? {
            list.push(match (ty, AbiParam::new(ty.clif())) {
                (Scalar::Int(2..), param) if attributes.has(Attribute::SignExtend) => param.sext(),
                (Scalar::Int(_), param) if attributes.has(Attribute::ZeroExtend) => param.uext(),
                (_, param) => param,
            });
        }
        if list.len() > MOST_PARAMS {
            return Err(too_many_arguments());
        }
    }
    Ok(signature)
}

fn too_many_arguments() -> crate::Cause {
    unsupported(format_args!("a function of over {MOST_PARAMS} arguments"))
}
