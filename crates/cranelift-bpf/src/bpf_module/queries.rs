//! What a [`Body`](crate::build::Body) asks of its module.

use cranelift_bpf_btf::TypeId;
use cranelift_codegen::ir::SourceLoc;
use cranelift_module::{DataId, FuncId};

use super::BpfModule;
use crate::object::variable_type;
use crate::symbols::Data;
use crate::{Error, MapDefinition, Result, SourceLine};

impl BpfModule {
    pub(crate) fn describe_place(
        &self,
        id: FuncId,
        location: SourceLoc,
    ) -> (String, Option<SourceLine>) {
        (
            self.symbols.function_name(id).into(),
            self.lines.get(location).map(Into::into),
        )
    }

    pub(crate) fn note_call(&mut self, callee: FuncId, is_locked: bool) -> Result<()> {
        self.symbols.function_mut(callee)?.is_called_under_lock |= is_locked;
        Ok(())
    }

    pub(crate) fn map_definition(&self, id: DataId) -> Result<&MapDefinition> {
        match self
            .symbols
            .data
            .get(id)
            .ok_or_else(|| Error::undefined(id))?
        {
            Data::Map(map) => Ok(&map.definition),
            _ => Err(Error::invalid(
                self.symbols.data_name(id),
                "it is not a map",
            )),
        }
    }

    pub(crate) fn type_of_data(&self, id: DataId) -> Result<TypeId> {
        let ty = match self
            .symbols
            .data
            .get(id)
            .ok_or_else(|| Error::undefined(id))?
        {
            Data::Variable(variable) => variable.ty,
            Data::Extern { ty, .. } => *ty,
            _ => None,
        };
        let ty = ty.and_then(|ty| variable_type(&self.types, ty).ok());
        ty.ok_or_else(|| {
            Error::invalid(self.symbols.data_name(id), "it is no variable with a type")
        })
    }
}
