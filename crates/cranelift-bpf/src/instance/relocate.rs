//! Applies CO-RE for the kernel that an instance was given.

use cranelift_bpf_btf::{Btf, CoreRelocation, Type};
use cranelift_bpf_interpreter::Cause;

use super::Instance;
use crate::asm::Inst;
use crate::flatten::Patch;
use crate::image::core_patch;
use crate::object::Item;
use crate::symbols::Data;
use crate::{Error, Result};

impl Instance<'_> {
    /// What becomes of `inst`, if there is a kernel and `item` depends on it.
    pub(super) fn relocate(&mut self, inst: Inst, item: Item) -> Result<Option<Patch>> {
        let module = self.module;
        let (Some(kernel), Item::Data(id)) = (self.kernel, item) else {
            return Ok(None);
        };
        let Data::Core { relocation, .. } = &module.symbols.data[id] else {
            return Ok(None);
        };
        let name = || subject(&module.types, relocation);
        let value = (relocation.resolve(&module.types, kernel, module.target.endianness()))
            .map_err(|error| Error::link(name(), error))?;
        let patch = core_patch::apply(inst, value).map_err(|error| Error::link(name(), error))?;
        if let Patch::Replace(_) = patch {
            return Ok(Some(patch));
        }
        let cause = match value {
            None => format!("the kernel's types have no `{}`", name()),
            Some(_) => format!(
                "the kernel's `{}` has a size that this access cannot take",
                name()
            ),
        };
        // No helper has a negative number, so each relocation can have one of its own.
        let number = i32::MIN + id.as_u32() as i32;
        (self.machine).define_helper(number, move |_, _| Err(Cause::Host(cause.clone())));
        Ok(Some(Patch::Poison(number)))
    }
}

/// What a relocation asks about, such as `task_struct.se.vruntime`.
fn subject(types: &Btf, relocation: &CoreRelocation) -> String {
    let mut ty = relocation.root();
    let mut name = types.get(ty).map_or("", Type::name).to_owned();
    let indices = relocation.access().split(':').flat_map(str::parse::<usize>);
    for (position, index) in indices.enumerate() {
        let part = match (types.underlying(ty).map(|(_, ty)| ty), position) {
            (Ok(Type::Enum(body)), 0) => body.values.get(index).map(|value| &value.name),
            (Ok(Type::Struct(body) | Type::Union(body)), 1..) => {
                body.members.get(index).map(|member| {
                    ty = member.ty;
                    &member.name
                })
            }
            (Ok(Type::Array { element, .. }), 1..) => {
                ty = *element;
                name += &format!("[{index}]");
                None
            }
            _ => None,
        };
        if let Some(part) = part.filter(|part| !part.is_empty()) {
            name += &format!(".{part}");
        }
    }
    name
}
