//! The part of LLVM's C API with which the benchmark runs its peer in this process.

#![allow(unsafe_code)]

mod codegen;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr;

use anyhow::{Result, bail, ensure};
use llvm_sys::bit_writer::LLVMWriteBitcodeToFile;
use llvm_sys::core::*;
use llvm_sys::ir_reader::LLVMParseIRInContext2;
use llvm_sys::prelude::*;

pub use self::codegen::{CodeGenerator, Level};

/// A module of LLVM IR, with a context of its own.
pub struct Module {
    context: LLVMContextRef,
    raw: LLVMModuleRef,
}

impl Module {
    /// Reads IR, as text or as bitcode.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (mut raw, mut message) = (ptr::null_mut(), ptr::null_mut());
        unsafe {
            let context = LLVMContextCreate();
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(
                bytes.as_ptr().cast(),
                bytes.len(),
                c"input".as_ptr(),
            );
            let failed = LLVMParseIRInContext2(context, buffer, &mut raw, &mut message) != 0;
            LLVMDisposeMemoryBuffer(buffer);
            if failed {
                LLVMContextDispose(context);
                bail!("LLVM cannot read it: {}", take_message(message));
            }
            Ok(Self { context, raw })
        }
    }

    /// Writes the module as bitcode.
    pub fn write_bitcode(&self, path: &Path) -> Result<()> {
        let name = CString::new(path.as_os_str().as_encoded_bytes())?;
        let status = unsafe { LLVMWriteBitcodeToFile(self.raw, name.as_ptr()) };
        ensure!(status == 0, "cannot write {}", path.display());
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // The context owns the module.
        unsafe { LLVMContextDispose(self.context) }
    }
}

unsafe fn take_message(message: *mut c_char) -> String {
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().trim().into();
        LLVMDisposeMessage(message);
        text
    }
}
