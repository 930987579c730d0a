//! What a relocation asks about, within one BTF, and the answer there.

use cranelift_bpf_asm::Endianness;

use super::{CoreKind, CoreRelocation, Family};
use crate::error::Result;
use crate::path::Cursor;
use crate::{Btf, Enum, Field, Int, IntEncoding, Type, TypeId};

/// libbpf's limit.
const MAX_ACCESS_STEPS: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Field(Field),
    Type(TypeId),
    Enumerator(u64),
}

/// A step from the root to the subject, in terms that hold in another BTF too.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// `root[index]`, with which the way to a field starts.
    Root(u32),
    Member(&'a str, TypeId),
    Element(u32),
    Enumerator(&'a str),
}

impl Subject {
    pub(super) fn local<'a>(
        btf: &'a Btf,
        relocation: &CoreRelocation,
    ) -> Result<(Self, Vec<Step<'a>>)> {
        let CoreRelocation { kind, root, access } = relocation;
        let fail = |cause: &str| btf.bad_path(*root, access, cause);
        if btf.get(*root)?.name().is_empty() && *kind != CoreKind::LocalTypeId {
            return Err(fail("a loader cannot look for an anonymous type"));
        }
        let indices: Option<Vec<u32>> = access.split(':').map(|text| text.parse().ok()).collect();
        let indices = indices.ok_or_else(|| fail("it is not numbers with colons between"))?;
        match (kind.family(), &indices[..]) {
            (Family::Type, [0]) => Ok((Self::Type(*root), Vec::new())),
            (Family::Enumerator, &[index]) => {
                let Type::Enum(body) = btf.underlying(*root)?.1 else {
                    return Err(fail("it is not an enum"));
                };
                let found = body.values.get(index as usize);
                let found = found.ok_or_else(|| fail("it has no such enumerator"))?;
                let subject = Self::enumerator(body, found.value);
                Ok((subject, vec![Step::Enumerator(&found.name)]))
            }
            (Family::Field, [first, rest @ ..]) if rest.len() < MAX_ACCESS_STEPS => {
                let mut cursor = Cursor::new(btf, *root, *first)?;
                let mut steps = vec![Step::Root(*first)];
                let mut is_anonymous = false;
                for &index in rest {
                    let name = cursor.member_at(index)?;
                    is_anonymous = name == Some("");
                    match name {
                        // The target may group its members in another way.
                        Some("") => {}
                        Some(name) => steps.push(Step::Member(name, cursor.field.ty)),
                        None if cursor.element(index)? => steps.push(Step::Element(index)),
                        None => {
                            let parent = btf.describe(cursor.field.ty);
                            return Err(fail(&format!("{parent} has no item {index}")));
                        }
                    }
                }
                if is_anonymous {
                    return Err(fail("a loader cannot look for an anonymous member"));
                }
                Ok((Self::Field(cursor.field), steps))
            }
            _ => Err(fail("it has the wrong form for this kind of relocation")),
        }
    }

    pub(super) fn enumerator(body: &Enum, value: i64) -> Self {
        Self::Enumerator(match body.size {
            8 => value as u64,
            _ => value as i32 as u64,
        })
    }

    pub(super) fn value(self, btf: &Btf, kind: CoreKind, endianness: Endianness) -> Result<u64> {
        Ok(match (self, kind) {
            (Self::Type(id), CoreKind::LocalTypeId | CoreKind::TargetTypeId) => id.get().into(),
            (Self::Type(id), CoreKind::TypeSize) => btf.size_of(id)?.into(),
            (Self::Enumerator(value), CoreKind::EnumeratorValue) => value,
            (Self::Field(field), CoreKind::FieldOffset) => Word::holding(btf, field)?.offset,
            (Self::Field(field), CoreKind::FieldSize) => Word::holding(btf, field)?.size,
            (Self::Field(field), CoreKind::FieldSigned) => is_signed(btf, field.ty)?.into(),
            (Self::Field(field), CoreKind::FieldLeftShift | CoreKind::FieldRightShift) => {
                let word = Word::holding(btf, field)?;
                if word.size > 8 {
                    return Err(btf.bad_type(field.ty, "is too wide to be shifted"));
                }
                let start = field.bit_offset - 8 * word.offset;
                match (kind, endianness) {
                    (CoreKind::FieldRightShift, _) => 64 - word.bits,
                    (_, Endianness::Little) => 64u64.saturating_sub(start + word.bits),
                    (_, Endianness::Big) => 64 - 8 * word.size + start,
                }
            }
            // The other kinds ask whether it exists.
            _ => 1,
        })
    }
}

/// The bytes that a load of a field reads.
struct Word {
    offset: u64,
    size: u64,
    /// How many of its bits are the field's.
    bits: u64,
}

impl Word {
    fn holding(btf: &Btf, field: Field) -> Result<Self> {
        let declared = u64::from(btf.size_of(field.ty)?);
        if field.bitfield_size == 0 {
            return Ok(Self {
                offset: field.byte_offset(),
                size: declared,
                bits: 8 * declared,
            });
        }
        let bits = u64::from(field.bitfield_size);
        [1, 2, 4, 8]
            .into_iter()
            .filter(|&size| size >= declared)
            .map(|size| Self {
                offset: field.byte_offset() / size * size,
                size,
                bits,
            })
            .find(|word| field.bit_offset + bits <= 8 * (word.offset + word.size))
            .ok_or_else(|| btf.bad_type(field.ty, "is a bitfield that no aligned load covers"))
    }
}

fn is_signed(btf: &Btf, id: TypeId) -> Result<bool> {
    Ok(matches!(
        btf.underlying(id)?.1,
        Type::Int(Int {
            encoding: IntEncoding::Signed,
            ..
        }) | Type::Enum(Enum {
            is_signed: true,
            ..
        })
    ))
}
