//! Declares what the header describes in a module.

use std::collections::HashMap;

use cranelift_bpf::btf::{self, CoreRelocation};
use cranelift_bpf::module::FuncOrDataId;
use cranelift_bpf::{
    self as bpf, BpfModule, DataDescription, DataId, FuncId, MapDefinition, Module,
};
use cranelift_codegen::ir;

use super::types::Types;
use super::{
    CoreKind, Data, DataKind, Extern, Function, Header, Linkage, Map, Program, Prototype, StandIn,
    Word,
};
use crate::error::{AtLine, Fault};
use crate::read::limits;

/// A module that is being filled from a header.
pub struct Declarations<'a> {
    pub module: BpfModule,
    header: &'a Header,
    types: Types<'a>,
    data: HashMap<&'a str, DataId>,
    data_bytes: usize,
}

impl<'a> Declarations<'a> {
    /// Declares everything but functions.
    pub fn new(header: &'a Header, mut module: BpfModule) -> Result<Self, Fault> {
        if let Some(license) = &header.license {
            module.set_license(license);
        }
        let types = Types::define(header, module.types_mut())?;
        let mut this = Self {
            module,
            header,
            types,
            data: HashMap::new(),
            data_bytes: 0,
        };
        for (name, map) in header.maps.iter() {
            let definition = this.map_definition(name, map)?;
            let id = this
                .module
                .declare_map(name.get_ref(), definition)
                .at(header.line(name))?;
            this.data.insert(name.get_ref(), id);
        }
        for (name, data) in header.data.iter() {
            let is_const = data.kind == DataKind::Const;
            let linkage = data.linkage.unwrap_or(if is_const {
                Linkage::Static
            } else {
                Linkage::Global
            });
            let is_writable = !is_const && data.kind != DataKind::Config;
            let id = this
                .module
                .declare_data(name.get_ref(), linkage.into(), is_writable, false);
            this.data.insert(name.get_ref(), id.at(header.line(name))?);
        }
        for (variables, origin) in [
            (&header.ksyms, bpf::Extern::kernel as fn() -> _),
            (&header.kconfig, bpf::Extern::kconfig),
        ] {
            for (name, variable) in variables.iter() {
                let ty = this.optional_type(&variable.ty)?;
                let origin = if variable.weak {
                    origin().weak()
                } else {
                    origin()
                };
                this.module
                    .declare_extern_data(name.get_ref(), ty, origin)
                    .at(header.line(name))?;
            }
        }
        for (name, core) in header.core.iter() {
            let root = this.types.get(this.module.types_mut(), &core.ty)?;
            let line = header.line(name);
            let relocation =
                CoreRelocation::new(this.module.types(), core.kind.into(), root, &core.path)
                    .at(line)?;
            this.module
                .declare_core(Some(name.get_ref()), relocation)
                .at(line)?;
        }
        Ok(this)
    }

    pub fn program(
        &mut self,
        name: &str,
        line: usize,
        signature: &ir::Signature,
        program: &Program,
    ) -> Result<FuncId, Fault> {
        let id = self
            .module
            .declare_program(name, &program.section, signature)
            .at(line)?;
        self.configure(
            id,
            line,
            program.trap_value,
            program.scratch,
            program.guards,
        )?;
        self.prototype(id, name, line, &program.prototype)?;
        Ok(id)
    }

    pub fn function(
        &mut self,
        name: &str,
        line: usize,
        signature: &ir::Signature,
        function: Option<&Function>,
    ) -> Result<FuncId, Fault> {
        let linkage = function
            .and_then(|function| function.linkage)
            .unwrap_or(Linkage::Static);
        let id = self
            .module
            .declare_function(name, linkage.into(), signature)
            .at(line)?;
        if let Some(function) = function {
            let is_replaceable = function.replaceable.unwrap_or(true);
            self.module.set_replaceable(id, is_replaceable).at(line)?;
            if function.weak {
                self.module.set_weak(id).at(line)?;
            }
            if function.throws == Some(true) {
                self.module.set_throws(id).at(line)?;
            }
            if let Some(inline) = function.inline {
                self.module.set_inline(id, inline).at(line)?;
            }
            self.configure(
                id,
                line,
                function.trap_value,
                function.scratch,
                function.guards,
            )?;
            self.prototype(id, name, line, &function.prototype)?;
        }
        Ok(id)
    }

    pub fn configure(
        &mut self,
        id: FuncId,
        line: usize,
        trap_value: Option<i64>,
        scratch: Option<u32>,
        guards: Option<bool>,
    ) -> Result<(), Fault> {
        if let Some(guards) = guards {
            self.module.set_function_guards(id, guards).at(line)?;
        }
        if let Some(value) = trap_value {
            self.module.set_trap_value(id, value).at(line)?;
        }
        if let Some(min_bytes) = scratch {
            self.module.use_scratch(id, min_bytes).at(line)?;
        }
        Ok(())
    }

    pub fn external(
        &mut self,
        name: &Word,
        signature: &ir::Signature,
        external: &Extern,
    ) -> Result<(), Fault> {
        let mut origin = if external.kernel {
            bpf::Extern::kernel()
        } else {
            bpf::Extern::linked()
        };
        if external.weak {
            origin = origin.weak();
        }
        if external.returns.is_some() {
            origin = origin.returning_bool();
        }
        let line = self.header.line(name);
        if let Some(StandIn::Argument(5..)) = external.stand_in {
            return Err(Fault::at(line, "a stand-in's `argument` is from 0 to 4"));
        }
        let id = self
            .module
            .declare_extern(name.get_ref(), signature, origin)
            .at(line)?;
        self.prototype(id, name.get_ref(), line, &external.prototype)
    }

    /// The functions that the entries name must be declared first.
    pub fn fill_maps(&mut self) -> Result<(), Fault> {
        for (name, map) in self.header.maps.iter() {
            for (index, target, line) in self.header.numbered(&map.entries)? {
                let entry = self.symbol(target).at(line)?;
                self.module
                    .set_map_entry(self.data[name.get_ref().as_str()], index, entry)
                    .at(line)?;
            }
        }
        Ok(())
    }

    /// The functions that the data points to must be declared first.
    pub fn define_data(&mut self) -> Result<(), Fault> {
        self.header
            .data
            .iter()
            .try_for_each(|(name, data)| self.define_one(name, data))
    }

    fn prototype(
        &mut self,
        id: FuncId,
        name: &str,
        line: usize,
        prototype: &Option<Prototype>,
    ) -> Result<(), Fault> {
        let Some(prototype) = prototype else {
            return Ok(());
        };
        let ty = self
            .types
            .function(self.module.types_mut(), name, prototype)?;
        self.module.set_prototype(id, ty).at(line)
    }

    fn optional_type(&mut self, ty: &Option<Word>) -> Result<Option<btf::TypeId>, Fault> {
        ty.as_ref()
            .map(|ty| self.types.get(self.module.types_mut(), ty))
            .transpose()
    }

    fn map_definition(&mut self, name: &Word, map: &Map) -> Result<MapDefinition, Fault> {
        let line = self.header.line(name);
        let (key_type, value_type) = (
            self.optional_type(&map.key)?,
            self.optional_type(&map.value)?,
        );
        let size = |size: Option<u32>, ty: Option<btf::TypeId>| match (size, ty) {
            (None, Some(ty)) => self.module.types().size_of(ty).at(line),
            _ => Ok(size.unwrap_or(0)),
        };
        let (key_size, value_size) = (
            size(map.key_size, key_type)?,
            size(map.value_size, value_type)?,
        );
        let mut definition =
            MapDefinition::new(map.map_type.0, key_size, value_size, map.max_entries);
        definition.key_type = key_type;
        definition.value_type = value_type;
        definition.flags = map.flags;
        definition.pinned = map.pinned;
        definition.numa_node = map.numa_node;
        definition.extra = map.extra;
        if let Some(inner) = &map.inner {
            if !inner.entries.is_empty() {
                return Err(Fault::at(
                    line,
                    format!("the `inner` of `{name}` is a pattern, and has no `entries`"),
                ));
            }
            definition.inner = Some(Box::new(self.map_definition(name, inner)?));
        }
        Ok(definition)
    }

    fn define_one(&mut self, name: &Word, data: &Data) -> Result<(), Fault> {
        let (id, line) = (self.data[name.get_ref().as_str()], self.header.line(name));
        let fault = |cause: String| Fault::at(line, format!("the data `{name}` {cause}"));
        let ty = self.optional_type(&data.ty)?;
        let type_size = ty
            .map(|ty| self.module.types().size_of(ty))
            .transpose()
            .at(line)?;
        let mut bytes = match (&data.bytes, &data.text) {
            (Some(_), Some(_)) => return Err(fault("has both `bytes` and `text`".into())),
            (Some(bytes), None) => bytes.clone(),
            (None, Some(text)) => [text.as_bytes(), &[0]].concat(),
            (None, None) if data.size.is_some() || ty.is_some() => Vec::new(),
            (None, None) => return Err(fault("needs `bytes`, `text`, `size` or `type`".into())),
        };
        let size = data
            .size
            .or(type_size.map(|size| size as usize))
            .unwrap_or(bytes.len());
        if size < bytes.len() {
            return Err(fault(format!(
                "has {} bytes, but a size of {size}",
                bytes.len()
            )));
        }
        self.data_bytes = self.data_bytes.saturating_add(size);
        if self.data_bytes > limits::DATA_BYTES {
            return Err(fault(format!(
                "goes beyond the limit of {} MiB of data",
                limits::DATA_BYTES >> 20
            )));
        }
        bytes.resize(size, 0);

        let mut description = DataDescription::new();
        if data.kind == DataKind::Mutable
            && data.addresses.is_empty()
            && bytes.iter().all(|&byte| byte == 0)
        {
            description.define_zeroinit(size);
        } else {
            description.define(bytes.into());
        }
        description.align = data.align;
        description.set_used(data.keep);
        if let Some(section) = &data.section {
            description.set_custom_section(section);
        }
        for (offset, target, line) in self.header.numbered(&data.addresses)? {
            let (target, addend) = target.split_once('+').unwrap_or((target, "0"));
            let addend = addend
                .trim()
                .parse()
                .map_err(|_| format!("`{addend}` is not an offset"))
                .at(line)?;
            match self.symbol(target.trim()).at(line)? {
                FuncOrDataId::Data(id) => {
                    let target = self.module.declare_data_in_data(id, &mut description);
                    description.write_data_addr(offset, target, addend);
                }
                FuncOrDataId::Func(_) if addend != 0 => {
                    return Err(Fault::at(line, "a function's address has no offset"));
                }
                FuncOrDataId::Func(id) => {
                    let target = self.module.declare_func_in_data(id, &mut description);
                    description.write_function_addr(offset, target);
                }
            }
        }
        self.module.define_data(id, &description).at(line)?;
        let kind = match data.kind {
            DataKind::Const => bpf::DataKind::Const,
            DataKind::Config => bpf::DataKind::Config,
            DataKind::Mutable => bpf::DataKind::Mutable,
            DataKind::Arena => bpf::DataKind::Arena,
            DataKind::Percpu => bpf::DataKind::PerCpu,
        };
        self.module.set_data_kind(id, kind).at(line)?;
        ty.map_or(Ok(()), |ty| self.module.set_data_type(id, ty).at(line))
    }

    fn symbol(&self, name: &str) -> Result<FuncOrDataId, String> {
        self.module
            .get_name(name)
            .ok_or_else(|| format!("`{name}` is not defined"))
    }
}

impl From<Linkage> for bpf::Linkage {
    fn from(linkage: Linkage) -> Self {
        match linkage {
            Linkage::Static => Self::Local,
            Linkage::Global => Self::Export,
            Linkage::Hidden => Self::Hidden,
            Linkage::Weak => Self::Preemptible,
        }
    }
}

impl From<CoreKind> for btf::CoreKind {
    fn from(kind: CoreKind) -> Self {
        match kind {
            CoreKind::FieldOffset => Self::FieldOffset,
            CoreKind::FieldSize => Self::FieldSize,
            CoreKind::FieldExists => Self::FieldExists,
            CoreKind::FieldSigned => Self::FieldSigned,
            CoreKind::FieldLeftShift => Self::FieldLeftShift,
            CoreKind::FieldRightShift => Self::FieldRightShift,
            CoreKind::LocalTypeId => Self::LocalTypeId,
            CoreKind::TargetTypeId => Self::TargetTypeId,
            CoreKind::TypeExists => Self::TypeExists,
            CoreKind::TypeSize => Self::TypeSize,
            CoreKind::TypeMatches => Self::TypeMatches,
            CoreKind::EnumeratorExists => Self::EnumeratorExists,
            CoreKind::EnumeratorValue => Self::EnumeratorValue,
        }
    }
}
