//! Constants that are an address plus a number.

use super::{BinaryOp, CastOp, GlobalId, Module, Op, Type, ValueId, ValueKind};
use crate::error::{Outcome, malformed, unsupported};

/// No front end nests more expressions, and a cycle must end.
const DEEPEST: usize = 64;

impl Module<'_> {
    /// A constant of 64 bits, as the address of a global, if any, plus a number.
    pub(crate) fn constant_address(&self, mut id: ValueId) -> Outcome<(Option<GlobalId>, i64)> {
        let other = || unsupported("an initial value that is computed from an address");
        let number = |id| {
            self.value(id)
                .as_signed(&self.types)
                .map(|it| it as i64)
                .ok_or_else(other)
        };
        let mut addend = 0i64;
        for _ in 0..DEEPEST {
            let value = self.value(id);
            if !matches!(self.types[value.ty], Type::Int(64) | Type::Pointer { .. }) {
                return Err(other());
            }
            id = match &value.kind {
                &ValueKind::Global(global) => return Ok((Some(global), addend)),
                ValueKind::Zero | ValueKind::Undefined => return Ok((None, addend)),
                &ValueKind::Number(bits) => return Ok((None, addend.wrapping_add(bits as i64))),
                ValueKind::Expression(op) => match **op {
                    Op::Cast(CastOp::PointerToInt | CastOp::IntToPointer | CastOp::Bitcast, x) => x,
                    Op::Binary {
                        op: BinaryOp::Add,
                        x,
                        y,
                        ..
                    } => {
                        addend = addend.wrapping_add(number(y)?);
                        x
                    }
                    Op::Element {
                        mut ty,
                        base,
                        ref indices,
                    } => {
                        for (depth, &index) in indices.iter().enumerate() {
                            let index = number(index)?;
                            let offset;
                            (offset, ty) = match depth {
                                0 => (index.wrapping_mul(self.types.size(ty) as i64), ty),
                                _ => self.types.part(ty, index)?,
                            };
                            addend = addend.wrapping_add(offset);
                        }
                        base
                    }
                    _ => return Err(other()),
                },
                ValueKind::Other(what) => return Err(unsupported(what)),
                _ => return Err(other()),
            };
        }
        Err(malformed("a cycle of constants"))
    }
}
