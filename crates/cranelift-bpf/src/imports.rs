//! The names by which CLIF refers to helpers and intrinsics. They need no module.

use cranelift_bpf_asm::NarrowSize;
use cranelift_codegen::ir::{self, FuncRef, Signature};

use crate::{Helper, Intrinsic};

/// The namespaces of user names. `cranelift-module` fixes the first two.
pub(crate) mod namespace {
    pub const FUNCTION: u32 = 0;
    pub const DATA: u32 = 1;
    pub const HELPER: u32 = 2;
    pub const HELPER_NUMBER: u32 = 3;
    pub const INTRINSIC: u32 = 4;
}

/// Each intrinsic by its name in CLIF text. Its index is its user name.
const INTRINSICS: &[(&str, Intrinsic)] = &[
    ("opaque", Intrinsic::Opaque),
    ("volatile_load", Intrinsic::VolatileLoad),
    ("volatile_store", Intrinsic::VolatileStore),
    ("can_loop", Intrinsic::CanLoop),
    ("load_packet8", Intrinsic::LoadPacket(NarrowSize::B)),
    ("load_packet16", Intrinsic::LoadPacket(NarrowSize::H)),
    ("load_packet32", Intrinsic::LoadPacket(NarrowSize::W)),
    ("aligned_copy1", Intrinsic::AlignedCopy(1)),
    ("aligned_copy2", Intrinsic::AlignedCopy(2)),
    ("aligned_copy4", Intrinsic::AlignedCopy(4)),
    ("aligned_copy8", Intrinsic::AlignedCopy(8)),
    ("aligned_move1", Intrinsic::AlignedMove(1)),
    ("aligned_move2", Intrinsic::AlignedMove(2)),
    ("aligned_move4", Intrinsic::AlignedMove(4)),
    ("aligned_move8", Intrinsic::AlignedMove(8)),
    ("aligned_fill1", Intrinsic::AlignedFill(1)),
    ("aligned_fill2", Intrinsic::AlignedFill(2)),
    ("aligned_fill4", Intrinsic::AlignedFill(4)),
    ("aligned_fill8", Intrinsic::AlignedFill(8)),
    ("discard_slot", Intrinsic::DiscardSlot),
    ("enter_scope", Intrinsic::EnterScope),
    ("leave_scope", Intrinsic::LeaveScope),
    ("resume_trap", Intrinsic::ResumeTrap),
    ("arena_pointer", Intrinsic::ArenaPointer),
    ("arena_address", Intrinsic::ArenaAddress),
];

pub(crate) fn intrinsic_named(name: &str) -> Option<Intrinsic> {
    let row = INTRINSICS.iter().find(|(known, _)| *known == name)?;
    Some(row.1)
}

pub(crate) fn intrinsic_at(index: u32) -> Option<Intrinsic> {
    Some(INTRINSICS.get(index as usize)?.1)
}

/// The intrinsic that `inst` calls.
pub(crate) fn called_intrinsic(func: &ir::Function, inst: ir::Inst) -> Option<Intrinsic> {
    let ir::InstructionData::Call { func_ref, .. } = func.dfg.insts[inst] else {
        return None;
    };
    match &func.dfg.ext_funcs.get(func_ref)?.name {
        ir::ExternalName::User(name) => {
            let name = func.params.user_named_funcs().get(*name)?;
            intrinsic_at(name.index).filter(|_| name.namespace == namespace::INTRINSIC)
        }
        ir::ExternalName::TestCase(name) => intrinsic_named(str::from_utf8(name.raw()).ok()?),
        _ => None,
    }
}

/// Lets `func` call a helper. [`BpfModule::finish`](crate::BpfModule::finish) checks the number of
/// arguments, and that the target's kernel has the helper.
pub fn import_helper(func: &mut ir::Function, helper: Helper, signature: Signature) -> FuncRef {
    import(func, namespace::HELPER, helper.number() as u32, signature)
}

/// Lets `func` call any helper by its number, with no check.
pub fn import_helper_number(func: &mut ir::Function, number: i32, signature: Signature) -> FuncRef {
    import(func, namespace::HELPER_NUMBER, number as u32, signature)
}

/// Lets `func` call an intrinsic.
pub fn import_intrinsic(
    func: &mut ir::Function,
    intrinsic: Intrinsic,
    signature: Signature,
) -> FuncRef {
    // The greatest power of two that divides `bytes`. No access is wider than eight.
    let usable = |bytes: u8| 1 << bytes.max(1).trailing_zeros().min(3);
    let intrinsic = match intrinsic {
        Intrinsic::AlignedCopy(bytes) => Intrinsic::AlignedCopy(usable(bytes)),
        Intrinsic::AlignedMove(bytes) => Intrinsic::AlignedMove(usable(bytes)),
        Intrinsic::AlignedFill(bytes) => Intrinsic::AlignedFill(usable(bytes)),
        other => other,
    };
    let index = INTRINSICS
        .iter()
        .take_while(|row| row.1 != intrinsic)
        .count();
    import(func, namespace::INTRINSIC, index as u32, signature)
}

fn import(func: &mut ir::Function, namespace: u32, index: u32, signature: Signature) -> FuncRef {
    let name = func.declare_imported_user_function(ir::UserExternalName { namespace, index });
    let signature = func.import_signature(signature);
    func.import_function(ir::ExtFuncData {
        name: ir::ExternalName::user(name),
        signature,
        colocated: false,
        patchable: false,
    })
}

/// Lets `func` take the address of data, of a map or of a CO-RE value.
pub(crate) fn import_data(func: &mut ir::Function, data: crate::DataId) -> ir::GlobalValue {
    let name = ir::UserExternalName::new(namespace::DATA, data.as_u32());
    let name = func.declare_imported_user_function(name);
    func.create_global_value(ir::GlobalValueData::Symbol {
        name: ir::ExternalName::user(name),
        offset: 0.into(),
        colocated: false,
        tls: false,
    })
}
