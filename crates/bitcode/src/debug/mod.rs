//! BTF, CO-RE relocations and source lines, from the debug information.

use cranelift_bpf::btf::{Btf, CoreRelocation, TypeId};
use cranelift_bpf::codegen::ir::SourceLoc;
use cranelift_bpf::{BpfModule, Linkage};

use crate::error::Outcome;
use crate::ir::{Body, Location};
use crate::link::Item;

/// The debug information of all files, read as it is needed.
#[derive(Default)]
pub(crate) struct DebugInfo<'r> {
    function: Option<Item<'r>>,
}

impl<'r> DebugInfo<'r> {
    /// The `Var` of a variable, or the `Func` of a function that has no body. It may be asked twice.
    pub(crate) fn declaration(
        &mut self,
        _item: Item<'r>,
        _types: &mut Btf,
    ) -> Outcome<Option<TypeId>> {
        Ok(None)
    }

    /// The relocation that a global stands for, if it stands for one.
    pub(crate) fn core_relocation(
        &mut self,
        _item: Item<'r>,
        _types: &mut Btf,
    ) -> Outcome<Option<CoreRelocation>> {
        Ok(None)
    }

    /// Makes locations refer to this function, and gives its `Func`. Other globals may be declared before it ends.
    pub(crate) fn enter_function(
        &mut self,
        item: Item<'r>,
        _body: &Body<'r>,
        _linkage: Linkage,
        _types: &mut Btf,
    ) -> Outcome<Option<TypeId>> {
        self.function = Some(item);
        Ok(None)
    }

    pub(crate) fn source_location(
        &mut self,
        _location: Location,
        _module: &mut BpfModule,
    ) -> SourceLoc {
        SourceLoc::default()
    }

    /// `FILE:LINE:COLUMN`
    pub(crate) fn describe(&mut self, _location: Location) -> Option<String> {
        None
    }
}
