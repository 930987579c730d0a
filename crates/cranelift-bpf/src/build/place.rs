//! Memory with a type: records, their fields, and temporaries on the stack.

use cranelift_bpf_btf::{self as btf, Btf, Int, IntEncoding, TypeId};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    AtomicRmwOp, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, TrapCode, Type, Value,
};

use super::{Body, Failure, Operand};
use crate::{BpfBuilder, BpfModule, DataId, DataKind, Error, Intrinsic, Result};

/// The type of a field, a key, a value or a temporary. It becomes BTF.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "the others are integers with no sign and with one"
)]
pub enum Shape {
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    /// This many `char`s, with room for the zero that ends them.
    Text(u32),
    /// This many bytes.
    Bytes(u32),
    /// `struct bpf_spin_lock`, for a field of a map's value.
    SpinLock,
    /// Any of the module's types.
    Type(TypeId),
}

impl Shape {
    /// Its id in `types`, to which it is added if need be.
    pub fn id(self, types: &mut Btf) -> TypeId {
        use Shape::*;
        match self {
            U8 => types.unsigned(1),
            U16 => types.unsigned(2),
            U32 => types.unsigned(4),
            U64 => types.unsigned(8),
            S8 => types.signed(1),
            S16 => types.signed(2),
            S32 => types.signed(4),
            S64 => types.signed(8),
            Text(len) => {
                let character = types.add(btf::Type::Int(Int::new("char", 1, IntEncoding::Signed)));
                types.array(character, len)
            }
            Bytes(len) => {
                let byte = types.unsigned(1);
                types.array(byte, len)
            }
            SpinLock => {
                let members = vec![btf::Member::new("val", types.unsigned(4), 0)];
                let name = "bpf_spin_lock".into();
                types.add(btf::Type::Struct(btf::Composite {
                    name,
                    size: 4,
                    members,
                }))
            }
            Type(id) => id,
        }
    }
}

impl BpfModule {
    /// A struct with these fields, laid out as C does it.
    pub fn record(&mut self, name: &str, fields: &[(&str, Shape)]) -> Result<Shape> {
        let types = self.types_mut();
        let fields = Vec::from_iter(fields.iter().map(|&(name, shape)| (name, shape.id(types))));
        let id = types.structure(name, &fields);
        id.map(Shape::Type)
            .map_err(|error| Error::invalid(name, error))
    }

    /// An array of `len` elements.
    pub fn array(&mut self, element: Shape, len: u32) -> Shape {
        let element = element.id(self.types_mut());
        Shape::Type(self.types_mut().array(element, len))
    }

    /// Declares a variable that starts as zeros. [`Body::global`] gives its place.
    pub fn global(&mut self, name: &str, kind: DataKind, shape: Shape) -> Result<DataId> {
        let (ty, size) = self
            .sized(shape)
            .map_err(|error| Error::invalid(name, error))?;
        let id = self.add_data(name, kind, &vec![0; size as usize])?;
        self.set_data_type(id, ty).map(|()| id)
    }

    pub(super) fn sized(&mut self, shape: Shape) -> Result<(TypeId, u32), btf::Error> {
        let ty = shape.id(self.types_mut());
        Ok((ty, self.types().size_of(ty)?))
    }
}

/// An address, and the type of what is there. As an [`Operand`] it is the address.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    address: Value,
    pub(super) ty: TypeId,
    size: u32,
}

impl Place {
    /// The address, as an `i64`.
    pub fn address(self) -> Value {
        self.address
    }

    /// The size in bytes.
    pub fn size(self) -> u32 {
        self.size
    }
}

/// The CLIF type of an integer, an enum or a pointer, and whether it has a sign.
pub(super) fn scalar(types: &Btf, id: TypeId) -> Option<(Type, bool)> {
    let is_signed = match types.underlying(id).ok()?.1 {
        btf::Type::Int(int) => int.encoding == IntEncoding::Signed,
        btf::Type::Enum(values) => values.is_signed,
        btf::Type::Pointer(_) => false,
        _ => return None,
    };
    let bytes = types.size_of(id).ok().filter(|&bytes| bytes <= 8)?;
    Some((Type::int_with_byte_size(bytes as u16)?, is_signed))
}

pub(super) const NO_TRAP: MemFlagsData = MemFlagsData::new().with_notrap();

impl Body<'_, '_> {
    /// Takes `address` to point to a `shape`.
    pub fn place(&mut self, address: impl Operand, shape: Shape) -> Place {
        let (address, sized) = (self.word(address), self.module.sized(shape));
        let (ty, size) = self.or_fail(sized).unwrap_or_default();
        Place { address, ty, size }
    }

    /// The place of data that has a type, as all from [`BpfModule::global`] has.
    pub fn global(&mut self, data: DataId) -> Place {
        let ty = self.module.type_of_data(data);
        let shape = self.or_fail(ty).map_or(Shape::U8, Shape::Type);
        self.place(data, shape)
    }

    /// A place on the stack that is filled with zeros, and lasts until its [scope](Self::scope) ends.
    pub fn temporary(&mut self, shape: Shape) -> Place {
        let place = self.unfilled(shape);
        let alignment = self.alignment(place);
        let args = [
            place.address,
            self.ins().iconst(I8, 0),
            self.value(place.size),
        ];
        self.call_intrinsic(Intrinsic::AlignedFill(alignment), &args, None);
        place
    }

    pub(super) fn unfilled(&mut self, shape: Shape) -> Place {
        let mut place = self.place(0, shape);
        let shift = self.alignment(place).ilog2() as u8;
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, place.size, shift);
        let slot = self.create_sized_stack_slot(slot);
        (self.temporaries.last_mut())
            .into_iter()
            .for_each(|scope| scope.push(slot));
        place.address = self.ins().stack_addr(I64, slot, 0);
        place
    }

    /// A slot gets the widest alignment that fits in it.
    fn alignment(&self, slot: Place) -> u8 {
        1 << slot.size.clamp(1, 8).ilog2()
    }

    /// The part of `place` at a path such as `flow.ports[1]`. The empty path is the whole.
    pub fn field(&mut self, place: Place, path: &str) -> Place {
        if path.is_empty() {
            return place;
        }
        let field = self.module.types().field(place.ty, path);
        let Some(field) = self.or_fail(field) else {
            return place;
        };
        if field.bitfield_size != 0 {
            self.fail(format!("`{path}` is a bitfield, which has no address"));
        }
        let address = self
            .ins()
            .iadd_imm_u(place.address, field.byte_offset() as i64);
        self.place(address, Shape::Type(field.ty))
    }

    /// An element of an array. It traps if there is none at `index`.
    pub fn element(&mut self, array: Place, index: impl Operand) -> Place {
        let Ok((_, &btf::Type::Array { element, len, .. })) =
            self.module.types().underlying(array.ty)
        else {
            self.fail("only an array has elements");
            return array;
        };
        let index = self.word(index);
        let is_beyond = self.test(index, IntCC::UnsignedGreaterThanOrEqual, len);
        self.ins().trapnz(is_beyond, TrapCode::HEAP_OUT_OF_BOUNDS);
        let offset = self
            .ins()
            .imul_imm_u(index, i64::from(array.size / len.max(1)));
        let address = self.ins().iadd(array.address, offset);
        self.place(address, Shape::Type(element))
    }

    /// The number in a [field](Self::field), extended as its type says.
    pub fn get(&mut self, place: Place, path: &str) -> Value {
        let value = self
            .number_field(place, path)
            .map(|(address, ty, is_signed)| {
                let value = self.ins().load(ty, NO_TRAP, address, 0);
                self.resize(value, I64, is_signed)
            });
        self.number_or_fail(value)
    }

    /// Stores a number in a [field](Self::field), cut or extended to its size.
    pub fn set(&mut self, place: Place, path: &str, value: impl Operand) {
        if let Some((address, value)) = self.for_field(place, path, value) {
            self.ins().store(NO_TRAP, value, address, 0);
        }
    }

    /// Adds to a [field](Self::field) of 32 or 64 bits, atomically.
    pub fn add(&mut self, place: Place, path: &str, amount: impl Operand) {
        if let Some((address, amount)) = self.for_field(place, path, amount) {
            let (ty, flags) = (self.type_of(amount), MemFlagsData::trusted());
            self.ins()
                .atomic_rmw(ty, flags, AtomicRmwOp::Add, address, amount);
        }
    }

    fn for_field(
        &mut self,
        place: Place,
        path: &str,
        value: impl Operand,
    ) -> Option<(Value, Value)> {
        let (value, field) = (self.value(value), self.number_field(place, path));
        let (address, ty, is_signed) = self.or_fail(field)?;
        Some((address, self.resize(value, ty, is_signed)))
    }

    fn number_field(&mut self, place: Place, path: &str) -> Result<(Value, Type, bool), Failure> {
        let field = self.field(place, path);
        let (ty, is_signed) = scalar(self.module.types(), field.ty)
            .ok_or_else(|| format!("the field `{path}` is not a number of up to 64 bits"))?;
        Ok((field.address, ty, is_signed))
    }
}
