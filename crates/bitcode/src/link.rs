//! Which definition each name stands for.

use std::borrow::Cow;

use cranelift_bpf::Endianness;
use rustc_hash::FxHashMap;

use crate::error::{Cause, Error, Result, malformed, unsupported};
use crate::input::{FileId, Inputs};
use crate::ir::{Global, GlobalId, GlobalKind, Linkage, Module, ValueId, ValueKind};

/// No front end chains more aliases, and a cycle must end.
const MOST_ALIASES: usize = 32;

/// One file's function or variable.
#[derive(Clone, Copy)]
pub(crate) struct Item<'r> {
    pub(crate) file: FileId,
    pub(crate) file_name: &'r str,
    pub(crate) module: &'r Module<'r>,
    pub(crate) id: GlobalId,
}

impl<'r> Item<'r> {
    pub(crate) fn global(self) -> &'r Global<'r> {
        self.module.global(self.id)
    }

    /// Another of the same file.
    pub(crate) fn sibling(self, id: GlobalId) -> Self {
        Self { id, ..self }
    }

    pub(crate) fn readable_name(self) -> Cow<'r, str> {
        demangled(&self.global().name)
    }

    pub(crate) fn error(self, cause: Cause) -> Error {
        Error {
            symbol: Some(self.readable_name().into()),
            ..cause.in_file(self.file_name)
        }
    }

    /// The global whose address `value` is.
    fn referred_to(self, value: ValueId) -> Option<Self> {
        match self.module.constant_address(value) {
            Ok((Some(id), 0)) => Some(self.sibling(id)),
            _ => None,
        }
    }
}

pub(crate) fn demangled(name: &str) -> Cow<'_, str> {
    rustc_demangle::try_demangle(name).map_or(name.into(), |name| format!("{name:#}").into())
}

pub(crate) struct Linker<'r, 'a> {
    inputs: &'r Inputs<'a>,
    endianness: Endianness,
    /// For each external name of the files read so far, its best definition or else its first declaration.
    names: FxHashMap<&'r str, Item<'r>>,
    is_read: Vec<bool>,
}

impl<'r, 'a> Linker<'r, 'a> {
    pub(crate) fn new(inputs: &'r Inputs<'a>, endianness: Endianness) -> Result<Self> {
        let mut linker = Self {
            inputs,
            endianness,
            names: FxHashMap::default(),
            is_read: vec![false; inputs.files.len()],
        };
        for &file in &inputs.objects {
            for item in linker.items(file)? {
                linker.enter(item)?;
            }
        }
        Ok(linker)
    }

    fn items(&self, file: FileId) -> Result<impl Iterator<Item = Item<'r>> + use<'r>> {
        let input = &self.inputs.files[file.0];
        let (module, file_name): (&'r Module<'r>, &'r str) = (input.module()?, &input.name);
        let fault = match module.endianness {
            _ if !module.assembly.trim().is_empty() => "assembly outside any function",
            own if own == self.endianness => {
                return Ok(module.global_ids().map(move |id| Item {
                    file,
                    file_name,
                    module,
                    id,
                }));
            }
            Endianness::Little => "bitcode for `bpfel` in a big-endian module",
            Endianness::Big => "bitcode for `bpfeb` in a little-endian module",
        };
        Err(unsupported(fault).in_file(file_name))
    }

    fn enter(&mut self, item: Item<'r>) -> Result<()> {
        let strength = |global: &Global| match global.linkage {
            Linkage::External if global.is_defined() => 3,
            _ if global.is_defined() => 2,
            Linkage::External => 1,
            _ => 0,
        };
        let global = item.global();
        if global.is_local() || global.is_core_value() || global.linkage == Linkage::Appending {
            return Ok(());
        }
        match self
            .names
            .get(&*global.name)
            .map(|old| (strength(old.global()), old.file_name))
        {
            Some((3, other)) if strength(global) == 3 => {
                Err(item.error(Cause::Duplicate(other.into())))
            }
            Some((old, _)) if old >= strength(global) => Ok(()),
            _ => {
                self.names.insert(&global.name, item);
                Ok(())
            }
        }
    }

    /// A member supplies only what is not yet defined.
    fn read_member(&mut self, file: FileId) -> Result<()> {
        if !std::mem::replace(&mut self.is_read[file.0], true) {
            for item in self.items(file)? {
                if self.definition(&item.global().name).is_none() {
                    self.enter(item)?;
                }
            }
        }
        Ok(())
    }

    fn definition(&self, name: &str) -> Option<Item<'r>> {
        self.names
            .get(name)
            .copied()
            .filter(|item| item.global().is_defined())
    }

    /// The definition of an external name, for which archives are searched.
    pub(crate) fn find(&mut self, name: &str) -> Result<Option<Item<'r>>> {
        let inputs = self.inputs;
        for &member in inputs
            .indexed
            .get(name.as_bytes())
            .into_iter()
            .chain(&inputs.unindexed)
        {
            if self.definition(name).is_some() {
                break;
            }
            self.read_member(member)?;
        }
        Ok(self.definition(name))
    }

    /// What a use of `item` refers to: a definition, or the one declaration that stands for all. It is no alias.
    pub(crate) fn resolve(&mut self, mut item: Item<'r>) -> Result<Item<'r>> {
        for _ in 0..MOST_ALIASES {
            let global = item.global();
            if !global.is_local() {
                let found = self.find(&global.name)?;
                item = found
                    .or(self.names.get(&*global.name).copied())
                    .unwrap_or(item);
            }
            let GlobalKind::Alias(target) = item.global().kind else {
                return Ok(item);
            };
            let inner = item.referred_to(target);
            item =
                inner.ok_or_else(|| item.error(unsupported("an alias of a part of a variable")))?;
        }
        Err(item.error(malformed("a cycle of aliases")))
    }

    pub(crate) fn is_external_name(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The definitions that are kept whether or not anything uses them, in the order of the files.
    pub(crate) fn roots(&mut self, exports: Option<&[String]>) -> Result<Vec<Item<'r>>> {
        let mut roots = Vec::new();
        for name in exports.into_iter().flatten() {
            let missing =
                || Cause::Undefined(demangled(name).into()).in_file("the list of exports");
            roots.push(self.find(name)?.ok_or_else(missing)?);
        }
        for &file in &self.inputs.objects {
            for item in self.items(file)? {
                let global = item.global();
                match global.linkage {
                    Linkage::Appending => roots.extend(marked_as_used(item)?),
                    Linkage::External | Linkage::Weak
                        if global.is_defined() && exports.is_none() =>
                    {
                        roots.push(item)
                    }
                    _ => {}
                }
            }
        }
        roots.sort_by_key(|item| (item.file.0, item.id));
        match roots
            .iter()
            .find(|item| matches!(item.global().kind, GlobalKind::Alias(_)))
        {
            Some(alias) => Err(alias.error(unsupported("an exported alias"))),
            None => Ok(roots),
        }
    }
}

/// The members of `llvm.used` and `llvm.compiler.used`.
fn marked_as_used(list: Item<'_>) -> Result<Vec<Item<'_>>> {
    let global = list.global();
    let GlobalKind::Variable {
        value: Some(value), ..
    } = global.kind
    else {
        return Ok(Vec::new());
    };
    match (&*global.name, &list.module.value(value).kind) {
        ("llvm.used" | "llvm.compiler.used", ValueKind::Aggregate(members)) => Ok(members
            .iter()
            .filter_map(|&member| list.referred_to(member))
            .collect()),
        ("llvm.global_ctors" | "llvm.global_dtors", ValueKind::Aggregate(_)) => {
            Err(list.error(unsupported("a constructor or destructor of a global")))
        }
        _ => Ok(Vec::new()),
    }
}
