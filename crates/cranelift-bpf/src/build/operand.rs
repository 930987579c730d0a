//! What a body's methods take in place of a CLIF value.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::Variable;

use super::{Body, Place};
use crate::{BpfBuilder, DataId};

/// A value, a variable, an integer as an `i64`, or the address of a place, a map, data or a string.
pub trait Operand {
    /// The operand as a value at the current place in `body`.
    fn value(self, body: &mut Body) -> Value;

    /// The operand itself, if it is a [`Place`].
    fn as_place(&self) -> Option<Place> {
        None
    }
}

impl Operand for Value {
    fn value(self, _: &mut Body) -> Value {
        self
    }
}

impl Operand for Variable {
    fn value(self, body: &mut Body) -> Value {
        body.use_var(self)
    }
}

impl Operand for Place {
    fn value(self, _: &mut Body) -> Value {
        self.address()
    }

    fn as_place(&self) -> Option<Place> {
        Some(*self)
    }
}

impl Operand for DataId {
    fn value(self, body: &mut Body) -> Value {
        body.address_of(self)
    }
}

impl Operand for &str {
    fn value(self, body: &mut Body) -> Value {
        body.string(self).address()
    }
}

macro_rules! integers {
    ($($ty:ty)*) => {$(
        impl Operand for $ty {
            fn value(self, body: &mut Body) -> Value {
                body.ins().iconst(I64, self as i64)
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 usize i32 i64);

/// None, one or several [`Operand`]s: `()`, an operand, a tuple of up to twelve, or a `Vec`.
pub trait Operands {
    /// The operands as values at the current place in `body`.
    fn values(self, body: &mut Body) -> Vec<Value>;
}

impl<T: Operand> Operands for T {
    fn values(self, body: &mut Body) -> Vec<Value> {
        vec![self.value(body)]
    }
}

impl<T: Operand> Operands for Vec<T> {
    fn values(self, body: &mut Body) -> Vec<Value> {
        self.into_iter().map(|it| it.value(body)).collect()
    }
}

impl Operands for () {
    fn values(self, _: &mut Body) -> Vec<Value> {
        Vec::new()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Operand, $($rest: Operand),*> Operands for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "the types' names serve for the values too")]
            fn values(self, body: &mut Body) -> Vec<Value> {
                let ($first, $($rest),*) = self;
                vec![$first.value(body), $($rest.value(body)),*]
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
