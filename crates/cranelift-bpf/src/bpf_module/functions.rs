//! Declaring and defining functions.

use cranelift_bpf_btf::TypeId;
use cranelift_codegen::ir::{self, Signature, UserFuncName, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, Linkage, ModuleResult};

use super::BpfModule;
use crate::imports::namespace;
use crate::symbols::{Function, FunctionKind};
use crate::{Error, Result, limits};

impl BpfModule {
    /// Declares an entry point. Its ELF section, such as `xdp` or `kprobe/do_unlinkat`, tells a
    /// loader the program's type, and tells this module what a trap returns.
    pub fn declare_program(
        &mut self,
        name: &str,
        section: &str,
        signature: &Signature,
    ) -> Result<FuncId> {
        limits::check_section(name, section)?;
        let section = section.to_owned();
        let kind = FunctionKind::Program { section };
        self.declare_as(name, Linkage::Export, signature, kind)
    }

    /// The section of a program. Other functions have none.
    pub fn section_of(&self, id: FuncId) -> Option<&str> {
        match &self.symbols.functions.get(id)?.kind {
            FunctionKind::Program { section } => Some(section),
            _ => None,
        }
    }

    /// Moves a program to another section, as for a loader that knows its type by another name.
    pub fn set_section(&mut self, id: FuncId, new: &str) -> Result<()> {
        self.symbols.function_mut(id)?;
        let name = self.symbols.function_name(id).into_owned();
        limits::check_section(&name, new)?;
        match &mut self.symbols.functions[id].kind {
            FunctionKind::Program { section } => new.clone_into(section),
            _ => return Err(Error::invalid(name, "it is not a program")),
        }
        Ok(())
    }

    /// Gives a function its body.
    pub fn define(&mut self, id: FuncId, body: ir::Function) -> Result<()> {
        let is_extern = matches!(self.symbols.function_mut(id)?.kind, FunctionKind::Extern(_));
        let declaration = self.symbols.declarations.get_function_decl(id);
        let name = declaration.linkage_name(id);
        if is_extern || !declaration.linkage.is_definable() {
            let cause = "it is declared as an import, and so cannot be defined";
            return Err(Error::invalid(name, cause));
        }
        let (declared, found) = (&declaration.signature, &body.signature);
        if declared.params != found.params || declared.returns != found.returns {
            return Err(Error::Signature {
                name: name.into_owned(),
                declared: declared.clone().into(),
                found: found.clone().into(),
            });
        }
        if body.dfg.num_insts() > limits::INSTRUCTIONS {
            let most = limits::INSTRUCTIONS;
            let cause = format!("a function may have at most {most} instructions");
            return Err(Error::invalid(name, cause));
        }
        match &mut self.bodies[id.as_u32() as usize] {
            Some(_) => return Err(Error::duplicate(name)),
            place => *place = Some(Box::new(body)),
        }
        Ok(())
    }

    /// Builds and defines a function's body.
    ///
    /// `fill` starts in the entry block, and gets the module, a builder and the function's
    /// parameters. It need not seal its blocks.
    pub fn build(
        &mut self,
        id: FuncId,
        fill: impl FnOnce(&mut Self, &mut FunctionBuilder, &[Value]) -> Result<()>,
    ) -> Result<()> {
        self.try_build(id, fill)
    }

    /// [`build`](Self::build), for a front end that has errors of its own.
    pub fn try_build<E: From<Error>>(
        &mut self,
        id: FuncId,
        fill: impl FnOnce(&mut Self, &mut FunctionBuilder, &[Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.symbols.function_mut(id)?;
        let mut body = ir::Function::with_name_signature(
            UserFuncName::user(namespace::FUNCTION, id.as_u32()),
            (self.symbols.declarations.get_function_decl(id).signature).clone(),
        );
        let mut context = FunctionBuilderContext::new();
        let mut builder = FunctionBuilder::new(&mut body, &mut context);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        builder.seal_block(entry);
        let params = builder.block_params(entry).to_vec();
        fill(self, &mut builder, &params)?;
        builder.seal_all_blocks();
        builder.finalize(self.isa.frontend_config());
        Ok(self.define(id, body)?)
    }

    /// Sets what a program, a global subprogram or a callback returns after a trap.
    ///
    /// The default for a program is its type's failure verdict, such as `XDP_ABORTED` or
    /// `TC_ACT_SHOT`, and for any other function 0. A program that can trap, in a section that
    /// does not tell its type, must be given a value.
    pub fn set_trap_value(&mut self, id: FuncId, value: i64) -> Result<()> {
        self.symbols.function_mut(id)?.trap_value = Some(value);
        Ok(())
    }

    /// Sets whether calls to a `Local` function are inlined. An inlined function that nothing refers
    /// to any more is left out of the object.
    ///
    /// Until this is called, the optimiser decides by cost. `false` means never, unless the kernel
    /// could not take the call.
    pub fn set_inline(&mut self, id: FuncId, inline: bool) -> Result<()> {
        self.symbols.function_mut(id)?.inline = Some(inline);
        Ok(())
    }

    /// Sets whether an `freplace` program may take the place of a global subprogram, as it may at first.
    ///
    /// If not, and if it cannot trap, calls to it are inlined as calls to a `Local` function are.
    /// It stays in the object.
    pub fn set_replaceable(&mut self, id: FuncId, replaceable: bool) -> Result<()> {
        self.symbols.function_mut(id)?.is_final = !replaceable;
        Ok(())
    }

    /// Makes a function's symbol weak, as C's `__weak` does. A static linker then keeps one body
    /// among those of several objects, so calls to it are never inlined.
    ///
    /// A `Hidden` function stays hidden, an `Export` one becomes as if `Preemptible`, and a `Local`
    /// one does not change.
    pub fn set_weak(&mut self, id: FuncId) -> Result<()> {
        self.symbols.function_mut(id)?.is_weak = true;
        Ok(())
    }

    /// Turns [guards](Self::set_guards) on or off for one function. If they are on, they also cover
    /// the `Local` functions that it calls, and any function into which it is inlined.
    pub fn set_function_guards(&mut self, id: FuncId, guards: bool) -> Result<()> {
        self.symbols.function_mut(id)?.guards = Some(guards);
        Ok(())
    }

    /// Gives a function or an extern its BTF: a prototype, or a `Func`, which keeps its tags.
    ///
    /// Without one, a program takes a `void *` and other functions take integers. A global
    /// subprogram or a kernel function with a pointer among its parameters needs its real one.
    pub fn set_prototype(&mut self, id: FuncId, ty: TypeId) -> Result<()> {
        self.symbols.function_mut(id)?;
        if let Err(error) = self.types.prototype(ty) {
            return Err(Error::invalid(self.symbols.function_name(id), error));
        }
        self.symbols.functions[id].prototype = Some(ty);
        Ok(())
    }

    /// Moves the function's stack slots of `min_bytes` or more to per-CPU scratch space, where
    /// they may take 32 KiB together and do not count towards the 512 bytes of stack.
    ///
    /// The space is a per-CPU array named `FUNCTION_scratch`, which the function looks up when it
    /// starts. All runs of the function on one CPU share it. It is therefore unsafe for the
    /// contents if the function can be interrupted by a run of itself, or be preempted or sleep
    /// while it uses them. The verifier treats a pointer that was stored there as a number.
    pub fn use_scratch(&mut self, id: FuncId, min_bytes: u32) -> Result<()> {
        self.symbols.function_mut(id)?.scratch_from = Some(min_bytes);
        Ok(())
    }

    /// Declares a function, or declares it again.
    #[allow(clippy::result_large_err, reason = "`Module` returns this error")]
    pub(super) fn function_id(
        &mut self,
        name: Option<&str>,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        let count = self.symbols.functions.len();
        limits::check_symbol(name.unwrap_or("anonymous function"), count)?;
        let declarations = &mut self.symbols.declarations;
        let id = match name {
            Some(name) => declarations.declare_function(name, linkage, signature)?.0,
            None => declarations.declare_anonymous_function(signature)?,
        };
        if !self.symbols.functions.is_valid(id) {
            self.symbols.functions.push(Function::default());
            self.bodies.push(None);
        }
        Ok(id)
    }

    /// Declares a function that is no plain subprogram. Saying the same again is allowed.
    pub(super) fn declare_as(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
        kind: FunctionKind,
    ) -> Result<FuncId> {
        let id = self.function_id(Some(name), linkage, signature)?;
        let is_local = self.symbols.function_linkage(id).is_definable();
        let known = &mut self.symbols.functions[id].kind;
        let is_free = *known == FunctionKind::Subprogram && is_local == linkage.is_definable();
        if !is_free && *known != kind {
            return Err(Error::duplicate(name));
        }
        *known = kind;
        Ok(id)
    }
}
