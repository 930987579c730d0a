//! The `Func` of a function and the `Var` of a variable.
//!
//! The module gives each its symbol's name and linkage when it writes them.

use cranelift_bpf::btf::{Linkage, Param, Type, TypeId};

use super::scalars::underlying;
use super::schema::{code, field, tag};
use super::table::Node;
use super::types::{Converter, DEEPEST, Reach};
use crate::error::{Outcome, malformed};
use crate::ir;
use crate::link::Item;

impl<'r> Converter<'_, 'r> {
    pub(super) fn variable(&mut self, item: Item, attached: &Node<'r>) -> Outcome<Option<TypeId>> {
        if attached.code() != code::GLOBAL_EXPRESSION {
            return Err(malformed("metadata of the wrong kind"));
        }
        let variable = attached.child_of_kind(field::EXPRESSION_VARIABLE, code::GLOBAL_VARIABLE)?;
        let (global, ty) = (item.global(), variable.child(field::GLOBAL_TYPE)?);
        let ty = match global.section.as_deref() {
            Some(".maps") => {
                let definition = self.unwrapped(ty)?;
                self.convert(definition, Reach::Map)?
            }
            _ => self.convert(ty, Reach::Root)?,
        };
        // The optimiser may have split or shrunk the variable.
        let room = item.module.types.size(global.ty);
        if global.is_defined() && !(self.btf.size_of(ty)).is_ok_and(|size| u64::from(size) <= room)
        {
            return Ok(None);
        }
        let (name, linkage) = (self.name(&variable)?, linkage(item));
        let id = self.btf.push(Type::Var { name, ty, linkage });
        self.add_tags(&variable, id, None)?;
        Ok(Some(id))
    }

    /// A map's definition, without the `UnsafeCell` and the like that Rust may have around it.
    fn unwrapped(&mut self, mut ty: Option<Node<'r>>) -> Outcome<Option<Node<'r>>> {
        for _ in 0..DEEPEST {
            let Some(outer) = ty.as_ref().filter(|ty| self.is_rust && ty.is_record()) else {
                break;
            };
            let [(0, only)] = &self.members(outer)?[..] else {
                break;
            };
            match only.child(field::BASE)? {
                Some(inner) if inner.is_record() => ty = Some(inner),
                _ => break,
            }
        }
        Ok(ty)
    }

    /// `variables` may hold the parameters, which unoptimised code does not list in its subprogram.
    pub(super) fn function(
        &mut self,
        item: Item,
        subprogram: &Node<'r>,
        variables: Vec<Node<'r>>,
        is_static: bool,
    ) -> Outcome<Option<TypeId>> {
        if subprogram.code() != code::SUBPROGRAM {
            return Err(malformed("metadata of the wrong kind"));
        }
        // The verifier follows a call of a static function, whatever its type.
        if (self.is_rust && is_static) || subprogram.number(field::SUBPROGRAM_TYPE) == 0 {
            return Ok(None);
        }
        let ty = subprogram.child_of_kind(field::SUBPROGRAM_TYPE, code::SUBROUTINE_TYPE)?;
        // With only line tables, the list lacks even the result.
        let types = self.list(&ty, field::SUBROUTINE_TYPES)?;
        let Some((result, param_types)) = types.split_first() else {
            return Ok(None);
        };
        if self.is_rust && !is_passed_as_declared(item, result, param_types)? {
            return Ok(None);
        }
        let result = self.convert(result.clone(), Reach::Root)?;
        let mut params = Vec::new();
        for ty in param_types {
            params.push(Param::new("", self.convert(ty.clone(), Reach::Root)?));
        }
        // The types above stay, since a tag may name one of them.
        if is_static && signature(item).1.len() != param_types.iter().flatten().count() {
            return Ok(None);
        }

        let retained = self.list(subprogram, field::SUBPROGRAM_RETAINED)?;
        let mut declared = vec![None; params.len()];
        for variable in retained.into_iter().flatten().chain(variables) {
            let index = (variable.number(field::LOCAL_ARGUMENT) as usize).wrapping_sub(1);
            if variable.code() == code::LOCAL_VARIABLE
                && params.get(index).is_some_and(|it| it.ty != TypeId::VOID)
                && variable.child(field::LOCAL_SCOPE)?.as_ref() == Some(subprogram)
            {
                params[index].name = self.name(&variable)?;
                declared[index] = Some(variable);
            }
        }
        let func = Type::Func {
            name: self.name(subprogram)?,
            prototype: self.btf.add(Type::Prototype { result, params }),
            linkage: linkage(item),
        };
        let id = self.btf.push(func);
        for (index, variable) in declared.iter().enumerate() {
            if let Some(variable) = variable {
                self.add_tags(variable, id, Some(index))?;
            }
        }
        self.add_tags(subprogram, id, None)?;
        Ok(Some(id))
    }
}

fn linkage(item: Item) -> Linkage {
    match item.global() {
        global if !global.is_defined() => Linkage::Extern,
        global if global.is_local() => Linkage::Static,
        _ => Linkage::Global,
    }
}

fn signature(item: Item<'_>) -> (ir::TypeId, &[ir::TypeId]) {
    match &item.module.types[item.global().ty] {
        ir::Type::Function { result, params, .. } => (*result, params),
        _ => (ir::Types::VOID, &[]),
    }
}

/// Whether each parameter and the result is the one number or pointer that the source declares.
fn is_passed_as_declared<'r>(
    item: Item,
    result: &Option<Node<'r>>,
    params: &[Option<Node<'r>>],
) -> Outcome<bool> {
    let (passed_result, passed) = signature(item);
    let declared = params.iter().flatten().map(Some);
    let mut is_same = passed.len() == declared.clone().count();
    for (&passed, declared) in
        (passed.iter().zip(declared)).chain([(&passed_result, result.as_ref())])
    {
        is_same &= match (&item.module.types[passed], underlying(declared.cloned())?) {
            (ir::Type::Void, None) => true,
            (ir::Type::Pointer { .. }, Some(ty)) => ty.is_pointer(),
            (ir::Type::Int(..=64), Some(ty)) => matches!(ty.tag(), tag::BASE | tag::ENUM),
            _ => false,
        };
    }
    Ok(is_same)
}
