//! Declaring what comes from outside the module: externs and CO-RE values.

use cranelift_bpf_btf::{Btf, CoreKind, CoreRelocation, IntEncoding, Type, TypeId};
use cranelift_codegen::ir::{self, AbiParam, Signature};
use cranelift_module::{DataId, FuncId, Linkage, Module};

use super::BpfModule;
use crate::object::variable_type;
use crate::symbols::{Data, FunctionKind, Provider};
use crate::{Error, Extern, Result};

impl BpfModule {
    /// Declares a function of the kernel or of another object.
    ///
    /// A loader compares a kernel function's BTF with the kernel's, so one that takes or returns a
    /// pointer also needs [`set_prototype`](Self::set_prototype).
    pub fn declare_extern(
        &mut self,
        name: &str,
        signature: &Signature,
        source: Extern,
    ) -> Result<FuncId> {
        if source.provider == Provider::Kconfig {
            let cause = "the kernel's configuration holds no functions";
            return Err(Error::invalid(name, cause));
        }
        if source.returns_bool && signature.returns.len() != 1 {
            let cause = "a function that returns a bool must have one result";
            return Err(Error::invalid(name, cause));
        }
        let kind = FunctionKind::Extern(source);
        self.declare_as(name, Linkage::Import, signature, kind)
    }

    /// Declares a kernel function with the signature and prototype that `kernel` gives it.
    /// `source` is [`Extern::kernel`], weak or not. A `bool` result is recognised.
    pub fn declare_kernel_function(
        &mut self,
        name: &str,
        kernel: &Btf,
        source: Extern,
    ) -> Result<FuncId> {
        let invalid = |error| Error::invalid(name, error);
        let func = kernel.find_func(name).map_err(invalid)?;
        let &Type::Func { prototype, .. } = kernel.get(func).map_err(invalid)? else {
            return Err(Error::undefined(name));
        };
        let prototype = self.types.import_outline(kernel, prototype);
        self.declare_from_prototype(name, prototype.map_err(invalid)?, source)
    }

    /// Declares an extern whose signature follows from a prototype among the module's types.
    pub(crate) fn declare_from_prototype(
        &mut self,
        name: &str,
        prototype: TypeId,
        mut source: Extern,
    ) -> Result<FuncId> {
        let invalid = |error| Error::invalid(name, error);
        let (result, params) = self.types.prototype(prototype).map_err(invalid)?;
        let mut signature = self.make_signature();
        for param in params {
            signature.params.push(self.abi_param(name, param.ty)?);
        }
        match self.types.underlying(result).map_err(invalid)?.1 {
            Type::Void => {}
            ty => {
                source.returns_bool =
                    matches!(ty, Type::Int(int) if int.encoding == IntEncoding::Bool);
                signature.returns.push(self.abi_param(name, result)?);
            }
        }
        let id = self.declare_extern(name, &signature, source)?;
        self.set_prototype(id, prototype)?;
        Ok(id)
    }

    fn abi_param(&self, function: &str, ty: TypeId) -> Result<AbiParam> {
        let invalid = |error| Error::invalid(function, error);
        let size = self.types.size_of(ty).map_err(invalid)?;
        let param = match size {
            1 | 2 | 4 | 8 => ir::Type::int_with_byte_size(size as u16).map(AbiParam::new),
            _ => None,
        };
        let param = param.ok_or_else(|| {
            let cause = format!("a value of {size} bytes cannot be passed in a register");
            Error::invalid(function, cause)
        })?;
        Ok(match self.types.underlying(ty).map_err(invalid)?.1 {
            Type::Int(int) if int.encoding == IntEncoding::Signed && size < 8 => param.sext(),
            _ => param,
        })
    }

    /// Declares a variable of the kernel, of its configuration, or of another object.
    ///
    /// `ty` is its type, or a `Var`. A kernel variable without one is only an address, which the
    /// loader takes from `/proc/kallsyms`. Every other kind needs a type.
    pub fn declare_extern_data(
        &mut self,
        name: &str,
        ty: Option<TypeId>,
        source: Extern,
    ) -> Result<DataId> {
        let invalid = |error| Error::invalid(name, error);
        match ty {
            Some(ty) if source.provider == Provider::Kconfig => {
                let ty = variable_type(&self.types, ty).map_err(invalid)?;
                self.types.size_of(ty).map_err(invalid)?;
            }
            Some(ty) => drop(self.types.get(ty).map_err(invalid)?),
            None if source.provider == Provider::Kernel => {}
            None => return Err(Error::invalid(name, "this extern needs a type")),
        }
        self.new_data(Some(name), Linkage::Import, Data::Extern { source, ty })
    }

    /// Declares a number that the loader works out from the running kernel's types, such as a
    /// field's offset. The symbol's address is that number. Only CLIF text needs a `name` for it.
    pub fn declare_core(
        &mut self,
        name: Option<&str>,
        relocation: CoreRelocation,
    ) -> Result<DataId> {
        let local_value = relocation
            .local_value(&self.types, self.isa.target().endianness())
            .map_err(|error| Error::invalid(name.unwrap_or("CO-RE relocation"), error))?;
        let data = Data::Core {
            relocation,
            local_value,
        };
        self.new_data(name, Linkage::Local, data)
    }

    /// Declares the offset that a field, such as `a.b[2].c`, has in the running kernel's version
    /// of the struct `root`. The module's own version needs only the fields that it uses.
    pub fn declare_field_offset(&mut self, root: TypeId, field: &str) -> Result<DataId> {
        let relocation = CoreRelocation::new(&self.types, CoreKind::FieldOffset, root, field);
        self.declare_core(None, relocation.map_err(|e| Error::invalid(field, e))?)
    }
}
