//! What a call reaches.

use cranelift_bpf::codegen::ir::LibCall;

use super::intrinsic::Builtin;
use crate::ir::{
    Assembly, Attribute, Body, Call, CastOp, GlobalId, GlobalKind, Op, ValueId, ValueKind,
};
use crate::link::demangled;

/// No front end puts more casts and loads before a callee, and a cycle must end.
const MOST_STEPS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Callee<'b> {
    Function(GlobalId),
    /// C and Rust declare a helper as a function pointer that holds its number.
    Helper(i64),
    /// A function of the C library that the file does not define, and the code generator does.
    Library(LibCall),
    Builtin(Builtin),
    /// With its name.
    UnknownBuiltin(&'b str),
    Assembly(&'b Assembly),
    /// A function with which Rust starts a panic.
    Panic,
    Indirect,
}

impl<'b> Callee<'b> {
    pub(super) fn of(body: &'b Body, call: &Call) -> Self {
        if let ValueKind::Assembly(assembly) = &body.value(call.callee).kind {
            return Self::Assembly(assembly);
        }
        let id = match known_address(body, call.callee) {
            Some((None, number)) => return Self::Helper(number),
            Some((Some(id), 0)) => id,
            _ => return Self::Indirect,
        };
        let global = body.module.global(id);
        let GlobalKind::Function { attributes, .. } = global.kind else {
            return Self::Function(id);
        };
        let has = |attribute| {
            let mut lists = [attributes, call.attributes].into_iter();
            lists.any(|list| body.module.attributes(list).function().has(attribute))
        };
        match &*global.name {
            name if has(Attribute::NoReturn) && starts_panic(name, has(Attribute::Cold)) => {
                Self::Panic
            }
            _ if global.is_defined() => Self::Function(id),
            "memcpy" => Self::Library(LibCall::Memcpy),
            "memmove" => Self::Library(LibCall::Memmove),
            "memset" => Self::Library(LibCall::Memset),
            "memcmp" | "bcmp" => Self::Library(LibCall::Memcmp),
            name if name.starts_with("llvm.") => {
                Builtin::named(name).map_or(Self::UnknownBuiltin(name), Self::Builtin)
            }
            _ => Self::Function(id),
        }
    }
}

/// A pointer that is a constant, or is loaded from where one stays, as a global plus a number.
pub(super) fn known_address(body: &Body, id: ValueId) -> Option<(Option<GlobalId>, i64)> {
    follow(body, id, MOST_STEPS)
}

fn follow(body: &Body, id: ValueId, steps: usize) -> Option<(Option<GlobalId>, i64)> {
    let (module, steps) = (body.module, steps.checked_sub(1)?);
    let value = body.value(id);
    let op = match &value.kind {
        _ if (id.0 as usize) < module.values.len() => return module.constant_address(id).ok(),
        ValueKind::Zero | ValueKind::Number(_) => return Some((None, value.as_number()? as i64)),
        ValueKind::Expression(op) => op,
        &ValueKind::Inst(index) => &body.insts[index as usize].op,
        _ => return None,
    };
    match *op {
        Op::Cast(CastOp::IntToPointer, x) if body.value(x).as_number().is_some() => {
            Some((None, body.value(x).as_number()? as i64))
        }
        Op::Cast(CastOp::Bitcast, x) => follow(body, x, steps),
        Op::Element {
            mut ty,
            base,
            ref indices,
        } => {
            let (global, mut total) = follow(body, base, steps)?;
            for (depth, &index) in indices.iter().enumerate() {
                let index = body.value(index).as_signed(&module.types)? as i64;
                let offset;
                (offset, ty) = match depth {
                    0 => (index.wrapping_mul(module.types.size(ty) as i64), ty),
                    _ => module.types.part(ty, index).ok()?,
                };
                total = total.wrapping_add(offset);
            }
            Some((global, total))
        }
        Op::Load { address, access } if !access.is_volatile => {
            let (global, offset) = follow(body, address, steps)?;
            follow(body, module.unchanging_pointer(global?, offset)?, steps)
        }
        _ => None,
    }
}

/// Whether a function that does not return is one of the standard library's ways to panic.
fn starts_panic(name: &str, is_cold: bool) -> bool {
    let path = demangled(name);
    let is_within = |module| path.starts_with(module);
    // `core::ops::function` calls closures, which may do something first.
    let is_standard =
        (is_within("core::") || is_within("alloc::")) && !is_within("core::ops::function::");
    is_standard && is_cold
        || is_within("core::panicking::")
        || matches!(&*path, "rust_begin_unwind" | "__rustc::rust_begin_unwind")
}

/// Whether a function only puts together the arguments of a message, as its result or behind its
/// first argument. Rust calls these before a panic where it has not inlined them.
pub(super) fn builds_message(name: &str) -> bool {
    name.contains("4core3fmt") && {
        let path = demangled(name);
        let path = path.trim_start_matches('<');
        let is_constructor = |name: &str| name.starts_with("new") || name.starts_with("from_str");
        (path.starts_with("core::fmt::rt::") || path.starts_with("core::fmt::Arguments"))
            && !path.contains(" as ")
            && path.split("::").skip(3).any(is_constructor)
    }
}
