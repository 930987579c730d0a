//! Turns a function's body into CLIF.

use cranelift_bpf::codegen::ir::{self, SourceLoc};
use cranelift_bpf::{BpfModule, DataId, FuncId};

use crate::error::{Cause, Outcome, unsupported};
use crate::ir::{AttributeList, Body, GlobalId, Location, TypeId, Types};

/// What a global is in the module.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Symbol {
    Function(FuncId),
    Data(DataId),
    /// LLVM loads a CO-RE value from its global. In CLIF it is the symbol's own address.
    CoreValue(DataId),
}

/// What a body needs from outside itself.
pub(crate) trait Environment {
    fn module(&mut self) -> &mut BpfModule;

    /// Asking for a global is what brings it, and all that it uses, into the module.
    fn symbol(&mut self, global: GlobalId) -> Outcome<Symbol>;

    fn source_location(&mut self, location: Location) -> SourceLoc;
}

/// The signature of a function or a call, whose type is `ty`.
pub(crate) fn signature(
    _types: &Types,
    _ty: TypeId,
    _attributes: &AttributeList,
) -> Outcome<ir::Signature> {
    Err(unsupported("a function"))
}

pub(crate) fn translate(
    _body: &Body,
    _environment: &mut dyn Environment,
) -> Result<ir::Function, (Cause, Option<Location>)> {
    Err((unsupported("a function"), None))
}
