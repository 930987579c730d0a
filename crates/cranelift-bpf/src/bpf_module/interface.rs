//! Cranelift's `Module` trait.

#![allow(clippy::result_large_err, reason = "the trait fixes the error type")]

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, TargetFrontendConfig, TargetIsa};
use cranelift_codegen::{Context, ir, settings};
use cranelift_module::{
    DataDescription, DataId, FuncId, Linkage, Module, ModuleDeclarations, ModuleError, ModuleReloc,
    ModuleResult,
};
use target_lexicon::{Architecture, Triple};

use super::BpfModule;
use crate::symbols::{Data, Variable};
use crate::{DataKind, Error};

impl Module for BpfModule {
    /// A stand-in with BPF's pointer width and byte order: `pulley64` or `pulley64be`. Cranelift
    /// lets no other crate implement `TargetIsa`. Ask it those two things only, and compile
    /// nothing with it. The real code generator is [`BpfModule::bpf_isa`].
    fn isa(&self) -> &dyn TargetIsa {
        &**self.stand_in.get_or_init(|| {
            let architecture = match self.isa.target().endianness() {
                Endianness::Little => Architecture::Pulley64,
                Endianness::Big => Architecture::Pulley64be,
            };
            let triple = Triple {
                architecture,
                ..Triple::unknown()
            };
            isa::lookup(triple)
                .expect("Cranelift is built with Pulley")
                .finish(settings::Flags::new(settings::builder()))
                .expect("Pulley takes the default flags")
        })
    }

    fn declarations(&self) -> &ModuleDeclarations {
        &self.symbols.declarations
    }

    // The defaults of these five would build the stand-in, and link its backend into the caller.

    fn target_config(&self) -> TargetFrontendConfig {
        self.isa.frontend_config()
    }

    fn make_context(&self) -> Context {
        let mut context = Context::new();
        self.clear_signature(&mut context.func.signature);
        context
    }

    fn clear_context(&self, context: &mut Context) {
        context.clear();
        self.clear_signature(&mut context.func.signature);
    }

    fn make_signature(&self) -> ir::Signature {
        ir::Signature::new(self.target_config().default_call_conv)
    }

    fn clear_signature(&self, signature: &mut ir::Signature) {
        signature.clear(self.target_config().default_call_conv);
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &ir::Signature,
    ) -> ModuleResult<FuncId> {
        self.function_id(Some(name), linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &ir::Signature) -> ModuleResult<FuncId> {
        self.function_id(None, Linkage::Local, signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        refuse_tls(name, tls)?;
        if self.get_name(name).is_none() {
            let data = Data::Variable(Variable::new(writable));
            return Ok(self.new_data(Some(name), linkage, data)?);
        }
        let declarations = &mut self.symbols.declarations;
        let (id, _) = declarations.declare_data(name, linkage, writable, false)?;
        if let (Data::Variable(variable), true) = (&mut self.symbols.data[id], writable)
            && !variable.kind.is_writable()
        {
            variable.kind = DataKind::Mutable;
        }
        Ok(id)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        refuse_tls("anonymous data", tls)?;
        let data = Data::Variable(Variable::new(writable));
        Ok(self.new_data(None, Linkage::Local, data)?)
    }

    /// Keeps a copy of the function, for [`BpfModule::finish`] to compile.
    /// [`BpfModule::define`] saves the copy.
    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        _: &mut ControlPlane,
    ) -> ModuleResult<()> {
        Ok(self.define(id, context.func.clone())?)
    }

    /// Always an error, since code that was compiled with [`Module::isa`] is not BPF.
    fn define_function_bytes(
        &mut self,
        id: FuncId,
        _: u64,
        _: &[u8],
        _: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.symbols.function_mut(id)?;
        let cause = "a function must be defined as CLIF: code from `Module::isa` is not BPF";
        Err(Error::invalid(self.symbols.function_name(id), cause).into())
    }

    fn define_data(&mut self, id: DataId, description: &DataDescription) -> ModuleResult<()> {
        Ok(self.define_variable(id, description)?)
    }
}

fn refuse_tls(name: &str, tls: bool) -> Result<(), ModuleError> {
    if tls {
        let cause = "BPF has no thread-local data: use a per-CPU or task storage map";
        return Err(Error::invalid(name, cause).into());
    }
    Ok(())
}
