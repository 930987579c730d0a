//! Declaring and defining data.

use cranelift_bpf_btf::TypeId;
use cranelift_module::{
    DataDescription, DataId, FuncOrDataId, Init, Linkage, Module, ModuleRelocTarget,
};

use super::BpfModule;
use crate::symbols::{Data, Pointer, Variable};
use crate::{DataKind, Error, Result, limits};

impl BpfModule {
    /// Declares and defines data.
    ///
    /// `Const` data is `Local`, and is left out of the object if nothing refers to it any more.
    /// The other kinds are exported, so that they are always kept and a skeleton shows them. Use
    /// [`Module::declare_data`] and [`Module::define_data`] for anything else.
    pub fn add_data(&mut self, name: &str, kind: DataKind, bytes: &[u8]) -> Result<DataId> {
        check_size(name, bytes.len())?;
        let linkage = match kind {
            DataKind::Const => Linkage::Local,
            _ => Linkage::Export,
        };
        let variable = Variable {
            kind,
            is_defined: true,
            bytes: bytes.to_vec(),
            is_zeroed: is_zeroed(bytes),
            ..Variable::new(false)
        };
        self.new_data(Some(name), linkage, Data::Variable(variable))
    }

    /// Says who may change data. It starts as `Mutable` if it was declared writable, and as
    /// `Const` if not.
    pub fn set_data_kind(&mut self, id: DataId, kind: DataKind) -> Result<()> {
        self.symbols.variable_mut(id)?.kind = kind;
        Ok(())
    }

    /// Gives data its BTF: a type, or a `Var`, which keeps its tags. Without one it is an unsigned
    /// integer if it has the size of one, and else an array of bytes.
    pub fn set_data_type(&mut self, id: DataId, ty: TypeId) -> Result<()> {
        self.symbols.variable_mut(id)?;
        if let Err(error) = self.types.get(ty) {
            return Err(Error::invalid(self.symbols.data_name(id), error));
        }
        self.symbols.variable_mut(id)?.ty = Some(ty);
        Ok(())
    }

    /// Declares a name that must be new.
    pub(super) fn new_data(
        &mut self,
        name: Option<&str>,
        linkage: Linkage,
        data: Data,
    ) -> Result<DataId> {
        limits::check_symbol(name.unwrap_or("anonymous data"), self.symbols.data.len())?;
        let writable = matches!(&data, Data::Variable(v) if v.kind.is_writable());
        match name {
            Some(name) if self.get_name(name).is_some() => return Err(Error::duplicate(name)),
            Some(name) => (self.symbols.declarations)
                .declare_data(name, linkage, writable, false)
                .map(drop)?,
            None => (self.symbols.declarations)
                .declare_anonymous_data(writable, false)
                .map(drop)?,
        }
        Ok(self.symbols.data.push(data))
    }

    pub(super) fn define_variable(&mut self, id: DataId, given: &DataDescription) -> Result<()> {
        let is_defined = self.symbols.variable_mut(id)?.is_defined;
        let name = &*self.symbols.data_name(id);
        if is_defined {
            return Err(Error::duplicate(name));
        }
        if !self.symbols.data_linkage(id).is_definable() {
            let cause = "it is declared as an import, and so cannot be defined";
            return Err(Error::invalid(name, cause));
        }
        if given.init == Init::Uninitialized {
            return Err(Error::invalid(name, "its description has no contents"));
        }
        check_size(name, given.init.size())?;
        if let Some(section) = &given.custom_section {
            check_data_section(name, section)?;
        }
        if (given.align).is_some_and(|align| !align.is_power_of_two() || align > limits::ALIGNMENT)
        {
            let most = limits::ALIGNMENT;
            let cause = format!("its alignment must be a power of two, up to {most}");
            return Err(Error::invalid(name, cause));
        }
        let pointers = self.pointers(given);
        let pointers = pointers.map_err(|cause| Error::invalid(name, cause))?;

        let variable = self.symbols.variable_mut(id)?;
        (variable.bytes, variable.is_zeroed) = match &given.init {
            Init::Bytes { contents } => (contents.to_vec(), is_zeroed(contents)),
            zeros => (vec![0; zeros.size()], true),
        };
        variable.is_zeroed &= pointers.is_empty();
        variable.relocated = pointers.iter().map(Pointer::bytes).collect();
        variable.pointers = pointers;
        variable.section.clone_from(&given.custom_section);
        variable.alignment = given.align;
        variable.is_used = given.used;
        variable.is_defined = true;
        Ok(())
    }

    /// The addresses in a description, in order.
    fn pointers(&self, given: &DataDescription) -> Result<Vec<Pointer>, String> {
        let functions = (given.function_relocs.iter())
            .map(|&(offset, function)| (offset, given.function_decls.get(function), 0));
        let data = (given.data_relocs.iter())
            .map(|&(offset, data, addend)| (offset, given.data_decls.get(data), addend));
        let mut pointers = Vec::new();
        for (offset, target, addend) in functions.chain(data) {
            let target = match target {
                Some(&ModuleRelocTarget::User { namespace, index }) => {
                    self.symbols.find_user(namespace, index)
                }
                _ => None,
            };
            let target = target.filter(|target| match *target {
                FuncOrDataId::Data(id) => !matches!(self.symbols.data[id], Data::Core { .. }),
                FuncOrDataId::Func(_) => true,
            });
            pointers.push(Pointer {
                offset: offset as usize,
                target: target.ok_or_else(|| {
                    format!("the address at offset {offset} is of no function, data or map")
                })?,
                addend,
            });
        }
        pointers.sort_by_key(|pointer| pointer.offset);
        let mut end = given.init.size();
        for pointer in pointers.iter().rev() {
            if end.saturating_sub(pointer.offset) < Pointer::SIZE {
                return Err(format!(
                    "the address at offset {} overlaps another or the data's end",
                    pointer.offset
                ));
            }
            end = pointer.offset;
        }
        Ok(pointers)
    }
}

fn is_zeroed(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn check_size(name: &str, size: usize) -> Result<()> {
    if size > limits::SECTION_BYTES {
        let cause = format!("data may have at most {} bytes", limits::SECTION_BYTES);
        return Err(Error::invalid(name, cause));
    }
    Ok(())
}

/// A data section's name goes into BTF, where kernels take little more than an identifier.
fn check_data_section(owner: &str, section: &str) -> Result<()> {
    limits::check_section(owner, section)?;
    let name = section.strip_prefix('?').unwrap_or(section);
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    if !name.chars().all(is_legal) || name.starts_with(|c: char| c.is_ascii_digit()) {
        let cause = format!("the data section name {section:?} is not an identifier with dots");
        return Err(Error::invalid(owner, cause));
    }
    Ok(())
}
