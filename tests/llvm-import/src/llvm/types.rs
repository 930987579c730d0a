//! The types of the IR, and of its debug information.

use std::fmt;
use std::marker::PhantomData;

use llvm_sys::LLVMTypeKind;
use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::*;
use llvm_sys::target::*;

use super::value::text;
use super::{Module, Value, take_message};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Type<'m>(pub(super) LLVMTypeRef, pub(super) PhantomData<&'m Module>);

/// A type of the debug information, which is the source language's.
#[derive(Clone, Copy)]
pub(crate) struct DebugType<'m>(pub(super) Value<'m>);

pub(crate) enum Shape<'m> {
    Void,
    Int(u32),
    Pointer { address_space: u32 },
    Array(Type<'m>, u64),
    Struct(u32),
    Other,
}

impl<'m> Type<'m> {
    pub(crate) fn shape(self) -> Shape<'m> {
        unsafe {
            match LLVMGetTypeKind(self.0) {
                LLVMTypeKind::LLVMVoidTypeKind => Shape::Void,
                LLVMTypeKind::LLVMIntegerTypeKind => Shape::Int(LLVMGetIntTypeWidth(self.0)),
                LLVMTypeKind::LLVMPointerTypeKind => Shape::Pointer {
                    address_space: LLVMGetPointerAddressSpace(self.0),
                },
                LLVMTypeKind::LLVMArrayTypeKind => {
                    let element = Type(LLVMGetElementType(self.0), PhantomData);
                    Shape::Array(element, LLVMGetArrayLength2(self.0))
                }
                LLVMTypeKind::LLVMStructTypeKind => {
                    Shape::Struct(LLVMCountStructElementTypes(self.0))
                }
                _ => Shape::Other,
            }
        }
    }

    pub(crate) fn is_bool(self) -> bool {
        matches!(self.shape(), Shape::Int(1))
    }

    pub(crate) fn size(self, module: &Module) -> u64 {
        unsafe {
            assert!(LLVMTypeIsSized(self.0) != 0);
            LLVMABISizeOfType(LLVMGetModuleDataLayout(module.raw), self.0)
        }
    }

    /// The offset and type of a struct's member or an array's element.
    pub(crate) fn part(self, module: &Module, index: i64) -> Option<(i64, Type<'m>)> {
        match self.shape() {
            Shape::Array(element, _) => {
                Some((index.wrapping_mul(element.size(module) as i64), element))
            }
            Shape::Struct(count) if (0..count.into()).contains(&index) => unsafe {
                let layout = LLVMGetModuleDataLayout(module.raw);
                let member = Type(LLVMStructGetTypeAtIndex(self.0, index as u32), PhantomData);
                Some((
                    LLVMOffsetOfElement(layout, self.0, index as u32) as i64,
                    member,
                ))
            },
            _ => None,
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&unsafe { take_message(LLVMPrintTypeToString(self.0)) })
    }
}

impl<'m> DebugType<'m> {
    fn node(self) -> LLVMMetadataRef {
        unsafe { LLVMValueAsMetadata(self.0.0) }
    }

    /// Its `DW_TAG_` number.
    pub(crate) fn tag(self) -> u16 {
        unsafe { LLVMGetDINodeTag(self.node()) }
    }

    pub(crate) fn name(self) -> &'m str {
        let mut len = 0;
        unsafe { text(LLVMDITypeGetName(self.node(), &mut len), len) }
    }

    pub(crate) fn size(self) -> u64 {
        unsafe { LLVMDITypeGetSizeInBits(self.node()) / 8 }
    }

    /// What a pointer, typedef, qualifier or array is made from. `None` is `void`.
    pub(crate) fn base(self) -> Option<DebugType<'m>> {
        // After the file, scope, name, size and offset.
        const BASE_TYPE: u32 = 5;
        unsafe {
            assert!(LLVMGetMDNodeNumOperands(self.0.0) > BASE_TYPE);
            let base = LLVMGetOperand(self.0.0, BASE_TYPE);
            (!base.is_null()).then(|| DebugType(Value::new(base)))
        }
    }
}
