//! Values, and the blocks of constants that define most of them.

use super::attributes::skip_range;
use super::{BinaryOp, CastOp, GlobalId, Op, Type, TypeId, Types, ValueId};
use crate::bitstream::{Abbreviations, Block, Record, signed, text};
use crate::error::{Outcome, malformed};

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) ty: TypeId,
    pub(crate) kind: ValueKind,
}

#[derive(Clone, Debug)]
pub(crate) enum ValueKind {
    /// The address of a function, a variable or an alias.
    Global(GlobalId),
    /// The parameters are the first of a body's own values.
    Param,
    /// The result of the instruction with this index.
    Inst(u32),
    /// Zero, of any type.
    Zero,
    /// `undef` or `poison`.
    Undefined,
    /// The bits of an integer or a float, with zeros above its width.
    Number(u128),
    /// A struct, an array or a vector.
    Aggregate(Box<[ValueId]>),
    /// An array of `i8`.
    Bytes(Box<[u8]>),
    /// An array or a vector of integers or floats, by their bits.
    Numbers(Box<[u64]>),
    Expression(Box<Op>),
    Assembly(Box<Assembly>),
    /// A constant that has no translation, with a phrase that names it.
    Other(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Assembly {
    pub(crate) text: String,
    pub(crate) constraints: String,
}

impl Value {
    /// The bits of an integer, a float or a null pointer.
    pub(crate) fn as_number(&self) -> Option<u128> {
        match self.kind {
            ValueKind::Zero => Some(0),
            ValueKind::Number(bits) => Some(bits),
            _ => None,
        }
    }

    /// An integer, extended by its sign.
    pub(crate) fn as_signed(&self, types: &Types) -> Option<i128> {
        let Type::Int(bits @ ..=128) = types[self.ty] else {
            return None;
        };
        Some((self.as_number()? << (128 - bits)) as i128 >> (128 - bits))
    }

    /// Whether all the values that a constant is made of are among the first `count`.
    pub(super) fn refers_below(&self, count: usize) -> bool {
        let mut is_below = true;
        let check = |id: ValueId| is_below &= (id.0 as usize) < count;
        match &self.kind {
            ValueKind::Aggregate(parts) => parts.iter().copied().for_each(check),
            ValueKind::Expression(op) => op.for_each_operand(check),
            _ => {}
        }
        is_below
    }
}

pub(super) fn read(
    block: Block,
    types: &Types,
    shared: &Abbreviations,
    values: &mut Vec<Value>,
) -> Outcome<()> {
    let mut current = None;
    block.for_each_record(shared, |record| {
        if record.code == 1 {
            current = Some(types.id(record.field(0)?)?);
            return Ok(());
        }
        // The type is `i32` until a record says otherwise.
        let ty = match current {
            Some(ty) => ty,
            None => *current.insert(types.find(|ty| *ty == Type::Int(32))?),
        };
        let kind = constant(record, &types[ty], types)?;
        values.push(Value { ty, kind });
        Ok(())
    })
}

fn id(field: u64) -> ValueId {
    ValueId(field.try_into().unwrap_or(u32::MAX))
}

fn constant(record: &Record, ty: &Type, types: &Types) -> Outcome<ValueKind> {
    let fields = record.fields.iter().copied();
    let number = |value: u128| match *ty {
        Type::Int(bits @ ..=128) | Type::Float(bits) => {
            ValueKind::Number(value & u128::MAX >> (128 - bits))
        }
        Type::Int(_) => ValueKind::Other("an integer of over 128 bits"),
        _ => ValueKind::Other("a number of this type"),
    };
    let words = |low: u64, high: u64| number(u128::from(high) << 64 | u128::from(low));
    Ok(match record.code {
        2 => ValueKind::Zero,
        3 | 26 => ValueKind::Undefined,
        4 => number(signed(record.field(0)?) as u128),
        5 => words(
            signed(record.field(0)?) as u64,
            signed(record.field_or_zero(1)) as u64,
        ),
        6 => words(record.field(0)?, record.field_or_zero(1)),
        7 => ValueKind::Aggregate(fields.map(id).collect()),
        8 => ValueKind::Bytes(fields.map(|byte| byte as u8).collect()),
        9 => ValueKind::Bytes(fields.map(|byte| byte as u8).chain([0]).collect()),
        22 => ValueKind::Numbers(fields.collect()),
        30 => ValueKind::Assembly(
            assembly(record)
                .ok_or_else(|| malformed("inline assembly"))?
                .into(),
        ),
        21 => ValueKind::Other("the address of a label"),
        _ => match expression(record, types)? {
            Some(op) => ValueKind::Expression(op.into()),
            None => ValueKind::Other("this kind of constant"),
        },
    })
}

fn expression(record: &Record, types: &Types) -> Outcome<Option<Op>> {
    let value = |index| record.field(index).map(id);
    Ok(Some(match record.code {
        10 => Op::Binary {
            op: BinaryOp::from_number(record.field(0)?)?,
            x: value(1)?,
            y: value(2)?,
            is_disjoint: false,
        },
        11 => Op::Cast(CastOp::from_number(record.field(0)?)?, value(2)?),
        13 => Op::Select {
            condition: value(0)?,
            x: value(1)?,
            y: value(2)?,
        },
        17 => Op::Compare {
            predicate: record.field(3)?,
            x: value(1)?,
            y: value(2)?,
        },
        12 | 20 | 24 | 31 | 32 => {
            element(record, types).ok_or_else(|| malformed("a constant address"))?
        }
        _ => return Ok(None),
    }))
}

/// The five forms of a constant `getelementptr` differ in what precedes its types and operands.
fn element(record: &Record, types: &Types) -> Option<Op> {
    let mut fields = record.fields.iter().copied();
    let ty = types.id(fields.next()?).ok()?;
    if record.code >= 24 {
        fields.next()?;
    }
    if record.code == 31 {
        let bits = fields.next()?;
        skip_range(&mut fields, bits)?;
    }
    let mut operands = fields.skip(1).step_by(2).map(id);
    Some(Op::Element {
        ty,
        base: operands.next()?,
        indices: operands.collect(),
    })
}

fn assembly(record: &Record) -> Option<Assembly> {
    let [_ty, _flags, len, rest @ ..] = &record.fields[..] else {
        return None;
    };
    let (code, rest) = rest.split_at_checked(*len as usize)?;
    Some(Assembly {
        text: text(code),
        constraints: text(rest.get(1..)?),
    })
}
