//! Constants: the contents of global variables, and addresses within them.

use anyhow::{Context, Result, bail};
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMValueKind::*;

use crate::llvm::{Module, Shape, Value};

/// A global variable's first value.
pub(crate) struct Contents<'m> {
    pub(crate) bytes: Vec<u8>,
    pub(crate) pointers: Vec<Pointer<'m>>,
}

/// An address within [`Contents`].
pub(crate) struct Pointer<'m> {
    pub(crate) offset: u32,
    pub(crate) target: Value<'m>,
    pub(crate) addend: i64,
}

impl<'m> Contents<'m> {
    pub(crate) fn of(ir: &'m Module, global: Value<'m>) -> Result<Self> {
        let value = global.initializer();
        let mut contents = Self {
            bytes: vec![0; value.ty().size(ir) as usize],
            pointers: Vec::new(),
        };
        contents.fill(ir, value, 0)?;
        Ok(contents)
    }

    fn fill(&mut self, ir: &'m Module, value: Value<'m>, offset: usize) -> Result<()> {
        let ty = value.ty();
        if value.is_zero_or_undefined() {
            return Ok(());
        }
        if let Some(number) = value.as_int() {
            let number = if ty.is_bool() { number & 1 } else { number };
            let size = ty.size(ir) as usize;
            self.bytes[offset..][..size].copy_from_slice(&number.to_le_bytes()[..size]);
            return Ok(());
        }
        if let Shape::Array(..) | Shape::Struct(_) = ty.shape() {
            for (index, element) in (0..).map_while(|index| Some((index, value.element(index)?))) {
                let (start, _) = ty.part(ir, index.into()).context("a malformed constant")?;
                self.fill(ir, element, offset + start as usize)?;
            }
            return Ok(());
        }
        match constant_address(ir, value)? {
            (Some(target), addend) => {
                let offset = offset as u32;
                self.pointers.push(Pointer {
                    offset,
                    target,
                    addend,
                });
            }
            (None, number) => self.bytes[offset..][..8].copy_from_slice(&number.to_le_bytes()),
        }
        Ok(())
    }
}

/// A constant of 64 bits, as a function or variable, if any, plus a number.
pub(crate) fn constant_address<'m>(
    ir: &'m Module,
    value: Value<'m>,
) -> Result<(Option<Value<'m>>, i64)> {
    match (value.kind(), value.opcode()) {
        _ if value.ty().size(ir) != 8 => bail!("the constant `{value}`"),
        (LLVMFunctionValueKind | LLVMGlobalVariableValueKind, _) => Ok((Some(value), 0)),
        (LLVMConstantExprValueKind, Some(LLVMIntToPtr | LLVMPtrToInt)) => {
            constant_address(ir, value.operands()[0])
        }
        (LLVMConstantExprValueKind, Some(LLVMGetElementPtr)) => {
            let offsets = Offsets::of(ir, value)?;
            let (target, addend) = constant_address(ir, offsets.base)?;
            Ok((target, addend.wrapping_add(offsets.constant)))
        }
        _ if value.is_zero_or_undefined() => Ok((None, 0)),
        _ => Ok((
            None,
            value
                .as_int()
                .with_context(|| format!("the constant `{value}`"))?,
        )),
    }
}

/// The terms of a `getelementptr`.
pub(crate) struct Offsets<'m> {
    pub(crate) base: Value<'m>,
    /// Each index that is not a number, and the size that multiplies it.
    pub(crate) scaled: Vec<(Value<'m>, i64)>,
    pub(crate) constant: i64,
}

impl<'m> Offsets<'m> {
    pub(crate) fn of(ir: &'m Module, gep: Value<'m>) -> Result<Self> {
        let operands = gep.operands();
        let mut offsets = Self {
            base: operands[0],
            scaled: Vec::new(),
            constant: 0,
        };
        let mut ty = gep.indexed_type();
        for (depth, &index) in operands[1..].iter().enumerate() {
            // An index that is not a number is into an array, and the offset of element 1 scales it.
            let number = index.as_int().unwrap_or(1);
            let offset;
            (offset, ty) = match depth {
                0 => (number.wrapping_mul(ty.size(ir) as i64), ty),
                _ => ty
                    .part(ir, number)
                    .with_context(|| format!("an index into `{ty}`"))?,
            };
            match index.as_int() {
                Some(_) => offsets.constant = offsets.constant.wrapping_add(offset),
                None => offsets.scaled.push((index, offset)),
            }
        }
        Ok(offsets)
    }
}
