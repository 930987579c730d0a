//! The global variables with which LLVM stands in for CO-RE values.

use anyhow::{Context, Result};
use cranelift_bpf::Endianness;
use cranelift_bpf::btf::{Btf, CoreKind, CoreRelocation, Type, TypeId};

use crate::llvm::{DebugType, Value};

/// The relocation that `global` stands for, if it stands for one.
pub(crate) fn relocation_of(btf: &Btf, global: Value) -> Result<Option<CoreRelocation>> {
    let Some(root) = global.relocated_type() else {
        return Ok(None);
    };
    let name = global.name();
    let (kind, access, value) =
        parse_name(name).with_context(|| format!("the CO-RE global `{name}`"))?;
    let candidates: Vec<_> = btf
        .iter()
        .filter(|&(id, _)| is_same_type(btf, id, Some(root)))
        .map(|(id, _)| CoreRelocation::from_access(kind, id, access))
        .filter_map(|relocation| {
            Some((
                relocation.local_value(btf, Endianness::Little).ok()?,
                relocation,
            ))
        })
        .collect();
    // Types in different scopes may have one name. For a bitfield, LLVM's value is not libbpf's.
    let best = candidates
        .into_iter()
        .min_by_key(|(local, _)| Some(*local) != value);
    Ok(Some(
        best.with_context(|| format!("the BTF has no type for `{name}`"))?
            .1,
    ))
}

/// Reads `llvm.TYPE:KIND:VALUE$ACCESS` or `llvm.btf_type_id.SERIAL$KIND`.
fn parse_name(name: &str) -> Option<(CoreKind, &str, Option<u64>)> {
    let kind = |text: &str| CoreKind::from_number(text.parse().ok()?);
    let (head, tail) = name.rsplit_once('$')?;
    match head.split(':').collect::<Vec<_>>()[..] {
        [_, number, value] => Some((kind(number)?, tail, value.parse().ok())),
        [_] => Some((kind(tail)?, "0", None)),
        _ => None,
    }
}

/// Whether llc made the BTF type `id` from `source`.
fn is_same_type(btf: &Btf, id: TypeId, source: Option<DebugType>) -> bool {
    let (Some(source), Ok(ty)) = (source, btf.get(id)) else {
        return id == TypeId::VOID;
    };
    if ty.name() != source.name() {
        return false;
    }
    // The numbers are DWARF's tags.
    match (source.tag(), ty) {
        (0x13, Type::Struct(body)) | (0x17, Type::Union(body)) => {
            u64::from(body.size) == source.size()
        }
        (0x04, Type::Enum(_))
        | (0x13 | 0x17, Type::Forward { .. })
        | (0x15, Type::Prototype { .. })
        | (0x24, Type::Int(_) | Type::Float { .. }) => true,
        (0x01, Type::Array { element: base, .. })
        | (0x0f, Type::Pointer(base))
        | (0x16, Type::Typedef { ty: base, .. })
        | (0x26, Type::Const(base))
        | (0x35, Type::Volatile(base))
        | (0x37, Type::Restrict(base)) => {
            !ty.name().is_empty() || is_same_type(btf, *base, source.base())
        }
        _ => false,
    }
}
