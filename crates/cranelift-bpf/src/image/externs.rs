//! Finds the kernel's declaration of an extern, and compares their types as libbpf does.

use cranelift_bpf_btf::{Btf, Type, TypeId};
use cranelift_module::{DataId, FuncId};
use rustc_hash::FxHashSet;

use crate::flatten::Flat;
use crate::object::{Item, variable_type};
use crate::symbols::{Data, FunctionKind, Provider};
use crate::{Bindings, CompiledModule, Warning, WarningKind};

impl CompiledModule {
    pub(super) fn function_in(&self, kernel: &Btf, id: FuncId) -> Option<TypeId> {
        // One function may be declared several ways, with a suffix after three underscores.
        let name = self.symbols.function_name(id);
        let name = name.rsplit_once("___").map_or(&*name, |(name, _)| name);
        kernel.find_func(name).ok()
    }

    pub(super) fn variable_in(&self, kernel: &Btf, id: DataId) -> Option<TypeId> {
        let name = self.symbols.data_name(id);
        let mut named = kernel.named(&name);
        let found = named.find(|(_, ty)| matches!(ty, Type::Var { .. }));
        found.map(|(id, _)| id)
    }

    fn item_in(&self, kernel: &Btf, item: Item) -> Option<TypeId> {
        match item {
            Item::Import(id) => self.function_in(kernel, id),
            Item::Data(id) => self.variable_in(kernel, id),
            Item::Code(_) => None,
        }
    }

    /// Whether a kernel variable that was declared with `ty` is only an address.
    pub(super) fn is_untyped(&self, ty: Option<TypeId>) -> bool {
        let ty = variable_type(&self.types, ty.unwrap_or(TypeId::VOID));
        matches!(
            ty.and_then(|ty| self.types.underlying(ty)),
            Ok((_, Type::Void))
        )
    }

    /// Whether the extern was given a type, and the kernel has it with another. A signature alone
    /// does not tell a pointer from an integer, and so is not compared.
    pub(super) fn is_mistyped(&self, kernel: &Btf, item: Item) -> bool {
        let theirs = match item {
            Item::Import(id) if self.symbols.functions[id].prototype.is_some() => {
                self.function_in(kernel, id)
            }
            Item::Data(id) => match self.symbols.data[id] {
                Data::Extern { ty, .. } if !self.is_untyped(ty) => self.variable_in(kernel, id),
                _ => None,
            },
            _ => None,
        };
        (self.layout.symbol(item).zip(theirs)).is_some_and(|(symbol, theirs)| {
            self.types.is_compatible(symbol.ty, kernel, theirs) != Ok(true)
        })
    }

    /// One for the first use of each extern that is bound in spite of its type.
    pub(super) fn extern_warnings(&self, bindings: &Bindings, flat: &Flat) -> Vec<Warning> {
        let (mut seen, mut warnings) = (FxHashSet::default(), Vec::new());
        for &(index, _) in &flat.starts {
            for relocation in &self.code(index).relocations {
                if let Some(item) = self.item_for(&relocation.target)
                    && self.is_bound_by_name(item)
                    && seen.insert(item)
                    && let Ok(Some(found)) = bindings.search(|types| self.item_in(types, item))
                    && self.is_mistyped(found.types, item)
                {
                    let name = self.item_name(item);
                    warnings.push(self.warning_at(
                        WarningKind::Linking,
                        index,
                        relocation.slot,
                        format!(
                            "the kernel's `{name}` has another type, which libbpf would refuse"
                        ),
                        "declare it with the kernel's type",
                    ));
                }
            }
        }
        warnings
    }

    /// A weak function of another type counts as missing instead.
    fn is_bound_by_name(&self, item: Item) -> bool {
        match item {
            Item::Import(id) => matches!(
                self.symbols.functions[id].kind,
                FunctionKind::Extern(source) if source.provider == Provider::Kernel && !source.is_weak
            ),
            Item::Data(id) => matches!(
                self.symbols.data[id],
                Data::Extern { source, .. } if source.provider == Provider::Kernel
            ),
            Item::Code(_) => false,
        }
    }
}
