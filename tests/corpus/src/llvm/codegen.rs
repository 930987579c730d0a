//! LLVM's optimiser and code generator, in this process.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Once;

use anyhow::{Result, bail};
use cranelift_bpf::Cpu;
use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::core::*;
use llvm_sys::error::LLVMConsumeError;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;

use super::{Module, take_message};

/// How hard the code generator works.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// As `llc -O0`, its fastest.
    O0,
    /// As `llc -O2`.
    O2,
}

/// A target machine for `bpfel`. It does not run LLVM's verifier.
pub struct CodeGenerator(LLVMTargetMachineRef);

impl CodeGenerator {
    /// The code generator for one CPU level.
    pub fn new(cpu: Cpu, level: Level) -> Result<Self> {
        static INITIALISE: Once = Once::new();
        INITIALISE.call_once(|| unsafe {
            LLVMInitializeBPFTargetInfo();
            LLVMInitializeBPFTarget();
            LLVMInitializeBPFTargetMC();
            LLVMInitializeBPFAsmPrinter();
            LLVMInitializeBPFAsmParser();
        });
        let (triple, cpu) = (c"bpfel".as_ptr(), CString::new(cpu.to_string())?);
        let (mut target, mut message) = (ptr::null_mut(), ptr::null_mut());
        unsafe {
            if LLVMGetTargetFromTriple(triple, &mut target, &mut message) != 0 {
                bail!(take_message(message));
            }
            Ok(Self(LLVMCreateTargetMachine(
                target,
                triple,
                cpu.as_ptr(),
                c"".as_ptr(),
                match level {
                    Level::O0 => LLVMCodeGenOptLevel::LLVMCodeGenLevelNone,
                    Level::O2 => LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
                },
                LLVMRelocMode::LLVMRelocDefault,
                LLVMCodeModel::LLVMCodeModelDefault,
            )))
        }
    }

    /// Runs the passes of `opt -O2`.
    pub fn optimise(&self, module: &mut Module) -> Result<()> {
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            let error = LLVMRunPasses(module.raw, c"default<O2>".as_ptr(), self.0, options);
            LLVMDisposePassBuilderOptions(options);
            if !error.is_null() {
                LLVMConsumeError(error);
                bail!("LLVM cannot run its passes");
            }
        }
        Ok(())
    }

    /// The module's object. This changes the IR, so each run needs a fresh module.
    pub fn emit(&self, module: &mut Module) -> Result<Vec<u8>> {
        let mut first_error: Option<String> = None;
        let (mut buffer, mut message) = (ptr::null_mut(), ptr::null_mut());
        let kind = LLVMCodeGenFileType::LLVMObjectFile;
        unsafe {
            // Without a handler, an error ends the process.
            let place = (&raw mut first_error).cast();
            LLVMContextSetDiagnosticHandler(module.context, Some(note_error), place);
            let failed = LLVMTargetMachineEmitToMemoryBuffer(
                self.0,
                module.raw,
                kind,
                &mut message,
                &mut buffer,
            );
            LLVMContextSetDiagnosticHandler(module.context, None, ptr::null_mut());
            if failed != 0 {
                first_error = Some(take_message(message));
            }
            let start = LLVMGetBufferStart(buffer).cast();
            let object = std::slice::from_raw_parts(start, LLVMGetBufferSize(buffer)).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            match first_error {
                Some(error) => bail!(error),
                None => Ok(object),
            }
        }
    }
}

impl Drop for CodeGenerator {
    fn drop(&mut self) {
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}

extern "C" fn note_error(info: LLVMDiagnosticInfoRef, place: *mut c_void) {
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let first_error = &mut *place.cast::<Option<String>>();
            first_error.get_or_insert(take_message(LLVMGetDiagInfoDescription(info)));
        }
    }
}
