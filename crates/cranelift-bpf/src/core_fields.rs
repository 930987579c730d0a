//! What the code generator asks about the fields whose offsets CO-RE gives.

use cranelift_bpf_asm::Endianness;
use cranelift_bpf_btf::{Btf, CoreKind, CoreRelocation, Type};
use cranelift_bpf_codegen::unit::CoreForm;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_module::DataId;
use rustc_hash::FxHashSet;

use crate::symbols::{Data, Symbols};

/// Types nest no deeper than libbpf follows them.
const MOST_STEPS: usize = 64;

pub(crate) struct CoreFields<'a> {
    types: &'a Btf,
    forms: SecondaryMap<DataId, Option<CoreForm>>,
}

impl<'a> CoreFields<'a> {
    pub fn new(symbols: &Symbols, types: &'a Btf) -> Self {
        use CoreKind::{FieldLeftShift, FieldOffset, FieldRightShift, FieldSize};
        let those_of = |kinds: &'static [CoreKind]| {
            symbols.data.iter().filter_map(|(id, data)| match data {
                Data::Core { relocation, .. } if kinds.contains(&relocation.kind()) => {
                    Some((id, relocation))
                }
                _ => None,
            })
        };
        let [is_sized, is_shifted] =
            [&[FieldSize][..], &[FieldLeftShift, FieldRightShift]].map(|kinds| {
                FxHashSet::from_iter(
                    those_of(kinds).map(|(_, field)| (field.root(), field.access())),
                )
            });
        let mut forms = SecondaryMap::new();
        for (id, field) in those_of(&[FieldOffset]) {
            let key = (field.root(), field.access());
            // A module that asks for a field's shifts is ready to find a bitfield there.
            let size = size_unless_bitfield(types, field).filter(|_| !is_shifted.contains(&key));
            forms[id] = size.map(|size| CoreForm::Offset {
                size,
                may_vary: is_sized.contains(&key),
            });
        }
        Self { types, forms }
    }

    /// The form of a field's offset, if that may stand in an access. libbpf spoils such an access if
    /// the field is a bitfield on one side only, or if it changes size and is not unsigned.
    pub fn form(&self, offset: DataId) -> Option<CoreForm> {
        self.forms[offset]
    }

    /// The path to the innermost member or element that starts `offset` bytes past a field.
    pub fn path_within(&self, field: &CoreRelocation, offset: i64) -> Option<String> {
        let start = field.local_value(self.types, Endianness::Little).ok()?;
        let mut left = u32::try_from(start.checked_add_signed(offset)?).ok()?;
        let (mut ty, mut path) = (field.root(), String::new());
        for _ in 0..MOST_STEPS {
            match self.types.underlying(ty).ok()?.1 {
                Type::Array { element, .. } => {
                    let size = self.types.size_of(*element).ok()?;
                    path += &format!("[{}]", left.checked_div(size)?);
                    (ty, left) = (*element, left % size);
                }
                Type::Struct(body) | Type::Union(body) => {
                    let members = body.members.iter().rev();
                    let member = members
                        .filter(|member| member.bit_offset / 8 <= left)
                        .max_by_key(|member| member.bit_offset)?;
                    if !member.name.is_empty() {
                        path += &format!(".{}", member.name);
                    }
                    (ty, left) = (member.ty, left - member.bit_offset / 8);
                }
                _ => return (left == 0).then(|| path.trim_start_matches('.').to_owned()),
            }
        }
        None
    }
}

fn size_unless_bitfield(types: &Btf, field: &CoreRelocation) -> Option<u32> {
    let ask = |kind| {
        let question = CoreRelocation::from_access(kind, field.root(), field.access());
        question.local_value(types, Endianness::Little).ok()
    };
    let size = ask(CoreKind::FieldSize).unwrap_or(0);
    let is_bitfield = (1..=8).contains(&size)
        && ask(CoreKind::FieldRightShift).is_some_and(|shift| shift != 64 - 8 * size);
    (!is_bitfield).then_some(size as u32)
}
