//! The records of instructions.

use super::globals::alignment;
use super::{
    Access, AtomicOp, BinaryOp, BlockId, Body, Call, CastOp, Op, Ordering, Type, TypeId, Types,
    ValueId,
};
use crate::bitstream::signed;
use crate::error::{Outcome, malformed, unsupported, vector};

/// The bit in a call's convention that says that flags for floats follow.
const HAS_FLOAT_FLAGS: u64 = 1 << 17;

/// What is left of an instruction's record.
pub(super) struct Fields<'r, 'm> {
    body: &'r Body<'m>,
    types: &'m Types,
    rest: &'r [u64],
}

impl<'r, 'm> Fields<'r, 'm> {
    pub(super) fn new(body: &'r Body<'m>, rest: &'r [u64]) -> Self {
        Self {
            body,
            types: &body.module.types,
            rest,
        }
    }

    /// The instruction, and the type of its result.
    pub(super) fn instruction(mut self, code: u32) -> Outcome<(Op, TypeId)> {
        Ok(match code {
            2 => {
                let ((x, ty), y) = (self.typed()?, self.value()?);
                let op = BinaryOp::from_number(self.number()?)?;
                let is_disjoint = op == BinaryOp::Or && self.rest.first() == Some(&1);
                (
                    Op::Binary {
                        op,
                        x,
                        y,
                        is_disjoint,
                    },
                    ty,
                )
            }
            3 => {
                let ((x, _), ty) = (self.typed()?, self.ty()?);
                (Op::Cast(CastOp::from_number(self.number()?)?, x), ty)
            }
            6..=8 => return Err(vector()),
            10 if self.rest.is_empty() => (Op::Return(None), Types::VOID),
            10 => (Op::Return(Some(self.typed()?.0)), Types::VOID),
            11 => (self.branch()?, Types::VOID),
            12 => (self.switch()?, Types::VOID),
            13 | 39 | 47..=52 => return Err(unsupported("unwinding, as for an exception,")),
            15 => (Op::Unreachable, Types::VOID),
            16 => self.phi()?,
            19 => self.alloca()?,
            20 | 41 => {
                let ((address, _), ty) = (self.typed()?, self.ty()?);
                (
                    Op::Load {
                        address,
                        access: self.access(ty)?,
                    },
                    ty,
                )
            }
            23 => return Err(unsupported("`va_arg`")),
            26 => {
                let (aggregate, outer) = self.typed()?;
                let part = |ty, &index| Ok::<_, crate::Cause>(self.types.part(ty, index as i64)?.1);
                let ty = self.rest.iter().try_fold(outer, part)?;
                (
                    Op::Extract {
                        aggregate,
                        indices: self.rest.into(),
                    },
                    ty,
                )
            }
            27 => {
                let ((aggregate, ty), (value, _)) = (self.typed()?, self.typed()?);
                (
                    Op::Insert {
                        aggregate,
                        value,
                        indices: self.rest.into(),
                    },
                    ty,
                )
            }
            28 => {
                let ((x, _), y) = (self.typed()?, self.value()?);
                (
                    Op::Compare {
                        predicate: self.number()?,
                        x,
                        y,
                    },
                    Types::BOOL,
                )
            }
            29 => {
                let ((x, ty), y) = (self.typed()?, self.value()?);
                (
                    Op::Select {
                        condition: self.typed()?.0,
                        x,
                        y,
                    },
                    ty,
                )
            }
            31 => return Err(unsupported("a computed `goto`")),
            34 => {
                let attributes = self.number()?;
                if self.number()? & HAS_FLOAT_FLAGS != 0 {
                    self.number()?;
                }
                let (call, ty) = self.call(attributes)?;
                (Op::Call(call), ty)
            }
            36 => {
                let (_ordering, scope) = (self.number()?, self.number()?);
                (
                    Op::Fence {
                        is_shared: scope != 0,
                    },
                    Types::VOID,
                )
            }
            43 => {
                let (_flags, ty, (base, result)) = (self.number()?, self.ty()?, self.typed()?);
                (
                    Op::Element {
                        ty,
                        base,
                        indices: self.all_typed()?.into(),
                    },
                    result,
                )
            }
            44 | 45 => {
                let ((address, _), (value, ty)) = (self.typed()?, self.typed()?);
                (
                    Op::Store {
                        address,
                        value,
                        access: self.access(ty)?,
                    },
                    Types::VOID,
                )
            }
            46 => self.compare_exchange()?,
            56 => self.typed().map(|(x, ty)| (Op::FloatNegate(x), ty))?,
            57 => {
                let (attributes, _convention) = (self.number()?, self.number()?);
                let mut targets = vec![self.block()?];
                for _ in 0..self.number()? {
                    targets.push(self.block()?);
                }
                let (call, ty) = self.call(attributes)?;
                (
                    Op::CallBranch {
                        call,
                        targets: targets.into(),
                    },
                    ty,
                )
            }
            58 => self.typed().map(|(x, ty)| (Op::Freeze(x), ty))?,
            59 => {
                let ((address, _), (value, ty)) = (self.typed()?, self.typed()?);
                let op = AtomicOp::from_number(self.number()?)?;
                (Op::Atomic { op, address, value }, ty)
            }
            _ => {
                return Err(unsupported(format_args!(
                    "the instruction with the code {code}"
                )));
            }
        })
    }

    fn number(&mut self) -> Outcome<u64> {
        let first = self.rest.split_off_first().copied();
        first.ok_or_else(|| malformed("an instruction with too few operands"))
    }

    fn index(&mut self) -> Outcome<u32> {
        Ok(self.number()?.try_into().unwrap_or(u32::MAX))
    }

    fn ty(&mut self) -> Outcome<TypeId> {
        self.types.id(self.number()?)
    }

    fn block(&mut self) -> Outcome<BlockId> {
        self.index().map(BlockId)
    }

    /// The value that is this many before the instruction's own.
    fn relative(&self, distance: u64) -> ValueId {
        ValueId((self.body.value_count() as u32).wrapping_sub(distance as u32))
    }

    fn value(&mut self) -> Outcome<ValueId> {
        self.number().map(|distance| self.relative(distance))
    }

    /// A value, whose type follows it if it is defined further on.
    fn typed(&mut self) -> Outcome<(ValueId, TypeId)> {
        let value = self.value()?;
        match (value.0 as usize) < self.body.value_count() {
            true => Ok((value, self.body.value(value).ty)),
            false => Ok((value, self.ty()?)),
        }
    }

    fn all_typed(&mut self) -> Outcome<Vec<ValueId>> {
        let mut values = Vec::new();
        while !self.rest.is_empty() {
            values.push(self.typed()?.0);
        }
        Ok(values)
    }

    fn access(&mut self, ty: TypeId) -> Outcome<Access> {
        Ok(Access {
            alignment: alignment(self.number()?)?.unwrap_or(self.types.alignment(ty)),
            is_volatile: self.number()? != 0,
            ordering: Ordering::from_number(self.rest.first().copied().unwrap_or(0))?,
        })
    }

    fn branch(&mut self) -> Outcome<Op> {
        let taken = self.block()?;
        if self.rest.is_empty() {
            return Ok(Op::Jump(taken));
        }
        Ok(Op::Branch {
            taken,
            other: self.block()?,
            condition: self.value()?,
        })
    }

    fn switch(&mut self) -> Outcome<Op> {
        let (_ty, value, default) = (self.ty()?, self.value()?, self.block()?);
        let cases = (0..self.rest.len() / 2).map(|_| Ok((ValueId(self.index()?), self.block()?)));
        Ok(Op::Switch {
            value,
            default,
            cases: cases.collect::<Outcome<_>>()?,
        })
    }

    fn phi(&mut self) -> Outcome<(Op, TypeId)> {
        let ty = self.ty()?;
        let incoming = (0..self.rest.len() / 2).map(|_| {
            let distance = signed(self.number()?);
            Ok((self.block()?, self.relative(distance as u64)))
        });
        Ok((Op::Phi(incoming.collect::<Outcome<_>>()?), ty))
    }

    fn alloca(&mut self) -> Outcome<(Op, TypeId)> {
        let (ty, _count_type, count) = (self.ty()?, self.ty()?, ValueId(self.index()?));
        // Three flags lie between the two parts of the alignment.
        let packed = self.number()?;
        let alignment = alignment(packed & 0x1f | packed >> 3 & 0xe0)?;
        let alignment = alignment.unwrap_or(self.types.alignment(ty));
        Ok((
            Op::Alloca {
                ty,
                count,
                alignment,
            },
            Types::POINTER,
        ))
    }

    fn compare_exchange(&mut self) -> Outcome<(Op, TypeId)> {
        let ((address, _), (expected, ty), value) = (self.typed()?, self.typed()?, self.value()?);
        let types = self.types;
        let pair = types.find(|pair| match pair {
            Type::Struct(fields) => {
                matches!(fields[..], [(_, old), (_, flag)] if old == ty && types[flag] == Type::Int(1))
            }
            _ => false,
        })?;
        Ok((
            Op::CompareExchange {
                address,
                expected,
                value,
            },
            pair,
        ))
    }

    /// What follows a call's flags, and the type of its result.
    fn call(&mut self, attributes: u64) -> Outcome<(Call, TypeId)> {
        let (ty, (callee, _), types) = (self.ty()?, self.typed()?, self.types);
        let Type::Function { result, params, .. } = &types[ty] else {
            return Err(malformed("a call of what is no function"));
        };
        let mut args = Vec::with_capacity(self.rest.len());
        for &param in params {
            let arg = self.value()?;
            if !matches!(types[param], Type::Metadata | Type::Label) {
                args.push(arg);
            }
        }
        args.extend(self.all_typed()?);
        Ok((
            Call {
                callee,
                ty,
                args: args.into(),
                attributes: attributes as u32,
            },
            *result,
        ))
    }
}
