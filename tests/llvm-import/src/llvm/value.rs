//! Values and blocks.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::{fmt, slice};

use llvm_sys::core::*;
use llvm_sys::prelude::*;
use llvm_sys::{
    LLVMAtomicOrdering, LLVMAtomicRMWBinOp, LLVMIntPredicate, LLVMLinkage, LLVMOpcode,
    LLVMValueKind, LLVMVisibility,
};

use super::{DebugType, Module, Shape, Type, list, take_message};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Value<'m>(pub(super) LLVMValueRef, PhantomData<&'m Module>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Block<'m>(LLVMBasicBlockRef, PhantomData<&'m Module>);

type Class = unsafe extern "C" fn(LLVMValueRef) -> LLVMValueRef;

pub(super) unsafe fn text<'m>(start: *const c_char, len: usize) -> &'m str {
    if start.is_null() {
        return "";
    }
    str::from_utf8(unsafe { slice::from_raw_parts(start.cast(), len) }).unwrap_or("\u{fffd}")
}

impl<'m> Value<'m> {
    pub(super) fn new(raw: LLVMValueRef) -> Self {
        assert!(!raw.is_null());
        Self(raw, PhantomData)
    }

    fn is(self, class: Class) -> bool {
        unsafe { !class(self.0).is_null() }
    }

    #[track_caller]
    fn as_a(self, class: Class) -> LLVMValueRef {
        assert!(self.is(class), "`{self}` is of the wrong class");
        self.0
    }

    pub(crate) fn kind(self) -> LLVMValueKind {
        unsafe { LLVMGetValueKind(self.0) }
    }

    pub(crate) fn ty(self) -> Type<'m> {
        Type(unsafe { LLVMTypeOf(self.0) }, PhantomData)
    }

    pub(crate) fn name(self) -> &'m str {
        let mut len = 0;
        unsafe { text(LLVMGetValueName2(self.0, &mut len), len) }
    }

    pub(crate) fn is_used(self) -> bool {
        unsafe { !LLVMGetFirstUse(self.0).is_null() }
    }

    pub(crate) fn operands(self) -> Vec<Value<'m>> {
        let user = self.as_a(LLVMIsAUser);
        unsafe {
            let count = LLVMGetNumOperands(user) as u32;
            (0..count)
                .map(|index| Value::new(LLVMGetOperand(user, index)))
                .collect()
        }
    }

    // Constants

    /// An integer constant of up to 64 bits, sign-extended.
    pub(crate) fn as_int(self) -> Option<i64> {
        let fits = self.is(LLVMIsAConstantInt) && matches!(self.ty().shape(), Shape::Int(..=64));
        fits.then(|| unsafe { LLVMConstIntGetSExtValue(self.0) })
    }

    /// Whether it is all zeros, or may be taken to be.
    pub(crate) fn is_zero_or_undefined(self) -> bool {
        unsafe { LLVMIsNull(self.0) != 0 || LLVMIsUndef(self.0) != 0 }
    }

    pub(crate) fn element(self, index: u32) -> Option<Value<'m>> {
        let element = unsafe { LLVMGetAggregateElement(self.as_a(LLVMIsAConstant), index) };
        (!element.is_null()).then(|| Value::new(element))
    }

    /// The text and the constraints.
    pub(crate) fn as_assembly(self) -> Option<(&'m str, &'m str)> {
        let (mut text_len, mut constraints_len) = (0, 0);
        self.is(LLVMIsAInlineAsm).then(|| unsafe {
            let constraints = LLVMGetInlineAsmConstraintString(self.0, &mut constraints_len);
            let assembly = text(LLVMGetInlineAsmAsmString(self.0, &mut text_len), text_len);
            (assembly, text(constraints, constraints_len))
        })
    }

    // Functions and global variables

    pub(crate) fn section(self) -> Option<&'m str> {
        let section = unsafe { LLVMGetSection(self.as_a(LLVMIsAGlobalObject)) };
        let section = (!section.is_null()).then(|| unsafe { CStr::from_ptr(section) })?;
        section.to_str().ok().filter(|section| !section.is_empty())
    }

    pub(crate) fn linkage(self) -> LLVMLinkage {
        unsafe { LLVMGetLinkage(self.as_a(LLVMIsAGlobalValue)) }
    }

    pub(crate) fn is_hidden(self) -> bool {
        let visibility = unsafe { LLVMGetVisibility(self.as_a(LLVMIsAGlobalValue)) };
        visibility == LLVMVisibility::LLVMHiddenVisibility
    }

    pub(crate) fn is_declaration(self) -> bool {
        unsafe { LLVMIsDeclaration(self.as_a(LLVMIsAGlobalValue)) != 0 }
    }

    pub(crate) fn is_read_only(self) -> bool {
        unsafe { LLVMIsGlobalConstant(self.as_a(LLVMIsAGlobalVariable)) != 0 }
    }

    pub(crate) fn initializer(self) -> Value<'m> {
        Value::new(unsafe { LLVMGetInitializer(self.as_a(LLVMIsAGlobalVariable)) })
    }

    pub(crate) fn params(self) -> impl Iterator<Item = Value<'m>> {
        unsafe {
            list(
                LLVMGetFirstParam(self.as_a(LLVMIsAFunction)),
                LLVMGetNextParam,
            )
        }
        .map(Value::new)
    }

    pub(crate) fn return_type(self) -> Type<'m> {
        let function = self.as_a(LLVMIsAFunction);
        Type(
            unsafe { LLVMGetReturnType(LLVMGlobalGetValueType(function)) },
            PhantomData,
        )
    }

    /// Whether a function has the attribute on its result (place 0) or a parameter (from 1).
    pub(crate) fn has_attribute(self, place: usize, name: &str) -> bool {
        unsafe {
            let kind = LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len());
            !LLVMGetEnumAttributeAtIndex(self.as_a(LLVMIsAFunction), place as u32, kind).is_null()
        }
    }

    pub(crate) fn blocks(self) -> impl Iterator<Item = Block<'m>> {
        let function = self.as_a(LLVMIsAFunction);
        unsafe { list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock) }.map(Block::new)
    }

    /// The type that a CO-RE global asks about.
    pub(crate) fn relocated_type(self) -> Option<DebugType<'m>> {
        let name = "llvm.preserve.access.index";
        unsafe {
            let context = LLVMGetValueContext(self.0);
            let kind = LLVMGetMDKindIDInContext(context, name.as_ptr().cast(), name.len() as u32);
            let mut count = 0;
            let entries = LLVMGlobalCopyAllMetadata(self.as_a(LLVMIsAGlobalObject), &mut count);
            let node = (0..count as u32)
                .find(|&index| LLVMValueMetadataEntriesGetKind(entries, index) == kind)
                .map(|index| LLVMValueMetadataEntriesGetMetadata(entries, index));
            LLVMDisposeValueMetadataEntries(entries);
            Some(DebugType(Value::new(LLVMMetadataAsValue(context, node?))))
        }
    }

    // Instructions

    /// The opcode of an instruction or a constant expression.
    pub(crate) fn opcode(self) -> Option<LLVMOpcode> {
        match self.kind() {
            LLVMValueKind::LLVMInstructionValueKind => {
                Some(unsafe { LLVMGetInstructionOpcode(self.0) })
            }
            LLVMValueKind::LLVMConstantExprValueKind => Some(unsafe { LLVMGetConstOpcode(self.0) }),
            _ => None,
        }
    }

    /// The alignment of a variable, an `alloca` or an access, and at least 1.
    pub(crate) fn alignment(self) -> u32 {
        let classes: [Class; 4] = [
            LLVMIsAGlobalVariable,
            LLVMIsAAllocaInst,
            LLVMIsALoadInst,
            LLVMIsAStoreInst,
        ];
        assert!(classes.into_iter().any(|class| self.is(class)));
        unsafe { LLVMGetAlignment(self.0) }.max(1)
    }

    /// Whether a load or store is volatile or atomic.
    pub(crate) fn is_observable(self) -> bool {
        assert!(self.is(LLVMIsALoadInst) || self.is(LLVMIsAStoreInst));
        unsafe {
            LLVMGetVolatile(self.0) != 0
                || LLVMGetOrdering(self.0) != LLVMAtomicOrdering::LLVMAtomicOrderingNotAtomic
        }
    }

    pub(crate) fn predicate(self) -> LLVMIntPredicate {
        unsafe { LLVMGetICmpPredicate(self.as_a(LLVMIsAICmpInst)) }
    }

    pub(crate) fn atomic_operation(self) -> LLVMAtomicRMWBinOp {
        unsafe { LLVMGetAtomicRMWBinOp(self.as_a(LLVMIsAAtomicRMWInst)) }
    }

    pub(crate) fn allocated_type(self) -> Type<'m> {
        Type(
            unsafe { LLVMGetAllocatedType(self.as_a(LLVMIsAAllocaInst)) },
            PhantomData,
        )
    }

    pub(crate) fn indexed_type(self) -> Type<'m> {
        assert_eq!(self.opcode(), Some(LLVMOpcode::LLVMGetElementPtr));
        Type(unsafe { LLVMGetGEPSourceElementType(self.0) }, PhantomData)
    }

    pub(crate) fn extracted_indices(self) -> &'m [u32] {
        let instruction = self.as_a(LLVMIsAExtractValueInst);
        unsafe {
            slice::from_raw_parts(
                LLVMGetIndices(instruction),
                LLVMGetNumIndices(instruction) as usize,
            )
        }
    }

    /// What a `call` or `callbr` calls, and its arguments.
    pub(crate) fn call_parts(self) -> (Value<'m>, Vec<Value<'m>>) {
        assert!(self.is(LLVMIsACallInst) || self.is(LLVMIsACallBrInst));
        let mut args = self.operands();
        args.truncate(unsafe { LLVMGetNumArgOperands(self.0) } as usize);
        (Value::new(unsafe { LLVMGetCalledValue(self.0) }), args)
    }

    /// The `align` attribute of a call's argument, or 1.
    pub(crate) fn argument_alignment(self, index: u32) -> u64 {
        unsafe {
            let kind = LLVMGetEnumAttributeKindForName(c"align".as_ptr(), 5);
            match LLVMGetCallSiteEnumAttribute(self.as_a(LLVMIsACallInst), index + 1, kind) {
                attribute if attribute.is_null() => 1,
                attribute => LLVMGetEnumAttributeValue(attribute),
            }
        }
    }

    /// The value that a phi takes when it is reached from `block`.
    pub(crate) fn incoming(self, block: Block<'m>) -> Option<Value<'m>> {
        let phi = self.as_a(LLVMIsAPHINode);
        unsafe {
            let index = (0..LLVMCountIncoming(phi))
                .find(|&index| LLVMGetIncomingBlock(phi, index) == block.0)?;
            Some(Value::new(LLVMGetIncomingValue(phi, index)))
        }
    }

    /// The value that leads a switch to its successor `index`. Successor 0 is the default.
    pub(crate) fn case_value(self, index: usize) -> Value<'m> {
        let switch = self.as_a(LLVMIsASwitchInst);
        unsafe {
            assert!((1..LLVMGetNumSuccessors(switch) as usize).contains(&index));
            Value::new(LLVMGetSwitchCaseValue(switch, index as u32))
        }
    }

    /// The directory, file, line and column of an instruction.
    pub(crate) fn location(self) -> Option<(&'m str, &'m str, u32, u32)> {
        let instruction = self.as_a(LLVMIsAInstruction);
        let (mut directory_len, mut file_len) = (0, 0);
        unsafe {
            let line = LLVMGetDebugLocLine(instruction);
            (line != 0).then(|| {
                let directory = LLVMGetDebugLocDirectory(instruction, &mut directory_len);
                let file = text(
                    LLVMGetDebugLocFilename(instruction, &mut file_len),
                    file_len as usize,
                );
                let column = LLVMGetDebugLocColumn(instruction);
                (text(directory, directory_len as usize), file, line, column)
            })
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&unsafe { take_message(LLVMPrintValueToString(self.0)) })
    }
}

impl<'m> Block<'m> {
    fn new(raw: LLVMBasicBlockRef) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn instructions(self) -> impl Iterator<Item = Value<'m>> {
        unsafe { list(LLVMGetFirstInstruction(self.0), LLVMGetNextInstruction) }.map(Value::new)
    }

    pub(crate) fn phis(self) -> impl Iterator<Item = Value<'m>> {
        self.instructions()
            .take_while(|instruction| instruction.is(LLVMIsAPHINode))
    }

    pub(crate) fn successors(self) -> Vec<Block<'m>> {
        unsafe {
            let last = Value::new(LLVMGetBasicBlockTerminator(self.0)).0;
            let indices = 0..LLVMGetNumSuccessors(last);
            indices
                .map(|index| Block::new(LLVMGetSuccessor(last, index)))
                .collect()
        }
    }
}
