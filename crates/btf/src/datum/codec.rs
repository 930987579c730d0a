//! Turns bytes into a [`Datum`], and back.

use std::ops::Range;

use crate::budget::MAX_DEPTH;
use crate::error::{Error, Result};
use crate::{Btf, Datum, Endianness, Enum, Field, IntEncoding, Type, TypeId};

const MAX_ENCODED_SIZE: u32 = 1 << 28;

/// Unions and empty structs let a few bytes hold any number of values, so these are counted.
const MAX_DECODED_VALUES: usize = 1 << 24;

impl Btf {
    /// The value of type `ty` at the start of `bytes`. It has every member of a union.
    pub fn decode(&self, ty: TypeId, bytes: &[u8], endianness: Endianness) -> Result<Datum> {
        Codec::new(self, ty, bytes.len(), endianness)?.decode_root(bytes)
    }

    /// Like [`decode`](Self::decode), but an array of `char` ends at its first zero, as a string
    /// does in C. Programs leave whatever was there before in the rest.
    pub fn decode_lossy(&self, ty: TypeId, bytes: &[u8], endianness: Endianness) -> Result<Datum> {
        let codec = Codec {
            ends_text_at_zero: true,
            ..Codec::new(self, ty, bytes.len(), endianness)?
        };
        codec.decode_root(bytes)
    }

    /// The bytes of a value of type `ty`. What `datum` leaves out is zero.
    ///
    /// A field's name may be a path, as for [`field`](Self::field).
    pub fn encode(&self, ty: TypeId, datum: &Datum, endianness: Endianness) -> Result<Vec<u8>> {
        let size = self.size_of(ty)?;
        if size > MAX_ENCODED_SIZE {
            return Err(self.bad_type(ty, "is larger than 256 MiB"));
        }
        let mut bytes = vec![0; size as usize];
        self.encode_over(ty, datum, &mut bytes, endianness)?;
        Ok(bytes)
    }

    /// Like [`encode`](Self::encode), but the fields that `datum` leaves out keep their `bytes`.
    pub fn encode_over(
        &self,
        ty: TypeId,
        datum: &Datum,
        bytes: &mut [u8],
        endianness: Endianness,
    ) -> Result<()> {
        let codec = Codec::new(self, ty, bytes.len(), endianness)?;
        codec.encode(codec.root, "", datum, bytes, 0)
    }
}

struct Codec<'a> {
    btf: &'a Btf,
    root: Field,
    size: usize,
    endianness: Endianness,
    ends_text_at_zero: bool,
}

/// The bits that hold a number.
struct Bits {
    start: u64,
    width: u32,
    is_signed: bool,
}

fn at(ty: TypeId, bit_offset: u64) -> Field {
    Field {
        ty,
        bit_offset,
        bitfield_size: 0,
    }
}

fn enumerators(body: &Enum) -> impl Iterator<Item = (&str, i128)> {
    body.values.iter().map(|item| {
        let value = match (body.is_signed, body.size) {
            (true, _) => item.value.into(),
            (false, 8) => (item.value as u64).into(),
            (false, _) => (item.value as u32).into(),
        };
        (item.name.as_str(), value)
    })
}

impl<'a> Codec<'a> {
    fn new(btf: &'a Btf, ty: TypeId, available: usize, endianness: Endianness) -> Result<Self> {
        let ty = match btf.get(ty)? {
            Type::Var { ty, .. } => *ty,
            _ => ty,
        };
        let codec = Self {
            btf,
            root: at(ty, 0),
            size: btf.size_of(ty)? as usize,
            endianness,
            ends_text_at_zero: false,
        };
        if available < codec.size {
            let cause = format!("it takes {} bytes, and there are {available}", codec.size);
            return Err(codec.bad_value("", cause));
        }
        Ok(codec)
    }

    fn bad_value(&self, path: &str, cause: String) -> Error {
        let place = match path.trim_start_matches('.') {
            "" => self.btf.describe(self.root.ty),
            path => format!("`{path}`"),
        };
        Error::BadValue { place, cause }
    }

    fn outside(&self, field: Field) -> Error {
        self.btf.bad_type(field.ty, "does not fit in its parent")
    }

    /// The bytes of a field that is not a bitfield.
    fn span(&self, field: Field) -> Result<Range<usize>> {
        let end = field.byte_offset() + u64::from(self.btf.size_of(field.ty)?);
        if end > self.size as u64 || !field.bit_offset.is_multiple_of(8) {
            return Err(self.outside(field));
        }
        Ok(field.byte_offset() as usize..end as usize)
    }

    fn bits(&self, field: Field) -> Result<Bits> {
        let size = self.btf.size_of(field.ty)?;
        let (skip, whole, is_signed) = match self.btf.underlying(field.ty)?.1 {
            Type::Int(int) => {
                let is_signed = int.encoding == IntEncoding::Signed;
                (int.bit_offset, int.bits.into(), is_signed)
            }
            Type::Enum(body) => (0, size.saturating_mul(8), body.is_signed),
            _ => (0, size.saturating_mul(8), false),
        };
        let start = field.bit_offset + u64::from(skip);
        let width = match field.bitfield_size {
            0 => whole,
            width => width.into(),
        };
        if !(1..=128).contains(&width) || start + u64::from(width) > 8 * self.size as u64 {
            return Err(self.outside(field));
        }
        Ok(Bits {
            start,
            width,
            is_signed,
        })
    }

    /// The byte and the shift of a number's bit. Big-endian BTF counts from a byte's top bit.
    fn locate(&self, bits: &Bits, bit: u32) -> (usize, u64) {
        match self.endianness {
            Endianness::Little => {
                let place = bits.start + u64::from(bit);
                ((place / 8) as usize, place % 8)
            }
            Endianness::Big => {
                let place = bits.start + u64::from(bits.width - 1 - bit);
                ((place / 8) as usize, 7 - place % 8)
            }
        }
    }

    fn read(&self, bits: &Bits, bytes: &[u8]) -> u128 {
        (0..bits.width).fold(0, |number, bit| {
            let (index, shift) = self.locate(bits, bit);
            number | u128::from(bytes[index] >> shift & 1) << bit
        })
    }

    fn write(&self, bits: &Bits, number: u128, bytes: &mut [u8]) {
        for bit in 0..bits.width {
            let (index, shift) = self.locate(bits, bit);
            bytes[index] = bytes[index] & !(1 << shift) | ((number >> bit) as u8 & 1) << shift;
        }
    }

    fn decode_root(&self, bytes: &[u8]) -> Result<Datum> {
        let mut allowance = MAX_DECODED_VALUES.min((1 << 16) + bytes.len().saturating_mul(64));
        self.decode(self.root, bytes, 0, &mut allowance)
    }

    fn decode(&self, field: Field, bytes: &[u8], depth: u32, left: &mut usize) -> Result<Datum> {
        if depth == MAX_DEPTH {
            return Err(self.btf.too_deep(field.ty));
        }
        let too_many = || self.btf.bad_type(self.root.ty, "holds too many values");
        *left = left.checked_sub(1).ok_or_else(too_many)?;
        match self.btf.underlying(field.ty)?.1 {
            Type::Struct(body) | Type::Union(body) => {
                let mut fields = Vec::new();
                for member in &body.members {
                    let inner = Field {
                        bitfield_size: member.bitfield_size,
                        ..at(member.ty, field.bit_offset + u64::from(member.bit_offset))
                    };
                    match (&*member.name, self.decode(inner, bytes, depth + 1, left)?) {
                        ("", Datum::Fields(inner)) => fields.extend(inner),
                        ("", _) => {}
                        (name, value) => fields.push((name.to_owned(), value)),
                    }
                }
                Ok(Datum::Fields(fields))
            }
            &Type::Array { element, len, .. } => match self.btf.underlying(element)?.1 {
                Type::Int(int) if int.size == 1 && int.encoding != IntEncoding::Bool => {
                    let bytes = &bytes[self.span(field)?];
                    *left = left.checked_sub(bytes.len() / 32).ok_or_else(too_many)?;
                    let is_char = int.name == "char" || int.encoding == IntEncoding::Char;
                    if is_char && self.ends_text_at_zero {
                        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
                        return Ok(String::from_utf8_lossy(text).into_owned().into());
                    }
                    Ok(match str::from_utf8(bytes) {
                        Ok(text) if is_char => text.trim_end_matches('\0').into(),
                        _ if is_char || int.encoding == IntEncoding::Unsigned => {
                            Datum::Bytes(bytes.into())
                        }
                        _ => Datum::List(bytes.iter().map(|&byte| (byte as i8).into()).collect()),
                    })
                }
                _ => {
                    self.span(field)?;
                    let stride = 8 * u64::from(self.btf.size_of(element)?);
                    (0..u64::from(len))
                        .map(|index| at(element, field.bit_offset + index * stride))
                        .map(|inner| self.decode(inner, bytes, depth + 1, left))
                        .collect::<Result<_>>()
                        .map(Datum::List)
                }
            },
            ty => {
                let bits = self.bits(field)?;
                let (number, spare) = (self.read(&bits, bytes), 128 - bits.width);
                let datum = match bits.is_signed {
                    true => Datum::Int((number << spare) as i128 >> spare),
                    false => number.into(),
                };
                Ok(match ty {
                    Type::Float { size: 4, .. } => Datum::Float(f32::from_bits(number as _).into()),
                    Type::Float { size: 8, .. } => Datum::Float(f64::from_bits(number as _)),
                    Type::Enum(body) => enumerators(body)
                        .find(|&(_, value)| Some(value) == datum.as_int())
                        .map_or(datum, |(name, value)| Datum::Enumerator(name.into(), value)),
                    _ => datum,
                })
            }
        }
    }

    fn encode(
        &self,
        field: Field,
        path: &str,
        datum: &Datum,
        bytes: &mut [u8],
        depth: u32,
    ) -> Result<()> {
        if depth == MAX_DEPTH {
            return Err(self.btf.too_deep(field.ty));
        }
        let fail = |cause| Err(self.bad_value(path, cause));
        let ty = self.btf.underlying(field.ty)?.1;
        let holds_bytes =
            matches!(*ty, Type::Array { element, .. } if self.btf.size_of(element)? == 1);
        let raw = match datum {
            Datum::Bytes(raw) if field.bitfield_size == 0 => Some(&raw[..]),
            Datum::Text(text) if holds_bytes => Some(text.as_bytes()),
            _ => None,
        };
        if let Some(raw) = raw {
            let room = &mut bytes[self.span(field)?];
            let (size, given) = (room.len(), raw.len());
            if given > size || (given < size && !holds_bytes) {
                return fail(format!("it takes {size} bytes, and {given} were given"));
            }
            room.fill(0);
            room[..given].copy_from_slice(raw);
            return Ok(());
        }
        match (ty, datum) {
            (Type::Struct(_) | Type::Union(_) | Type::Array { .. }, Datum::Fields(fields)) => {
                fields.iter().try_for_each(|(name, value)| {
                    let mut inner = self.btf.field(field.ty, name)?;
                    inner.bit_offset += field.bit_offset;
                    self.encode(inner, &format!("{path}.{name}"), value, bytes, depth + 1)
                })
            }
            (&Type::Array { element, len, .. }, Datum::List(items)) => {
                let given = items.len();
                if given > len as usize {
                    return fail(format!("it has {len} elements, and {given} were given"));
                }
                bytes[self.span(field)?].fill(0);
                let stride = 8 * u64::from(self.btf.size_of(element)?);
                (0u64..).zip(items).try_for_each(|(index, item)| {
                    let inner = at(element, field.bit_offset + index * stride);
                    self.encode(inner, &format!("{path}[{index}]"), item, bytes, depth + 1)
                })
            }
            (Type::Struct(_) | Type::Union(_), _) => fail(format!("it takes fields, not {datum}")),
            (Type::Array { .. }, _) => fail(format!("it takes a list, not {datum}")),
            _ => {
                let bits = self.bits(field)?;
                let number = number(ty, &bits, datum).map_err(|e| self.bad_value(path, e))?;
                self.write(&bits, number, bytes);
                Ok(())
            }
        }
    }
}

/// The bits of `datum` as a `ty`, or why it is not one.
fn number(ty: &Type, bits: &Bits, datum: &Datum) -> std::result::Result<u128, String> {
    let spare = 128 - bits.width;
    let (least, most) = match ty {
        Type::Int(int) if int.encoding == IntEncoding::Bool => (0, 1),
        _ if bits.is_signed => (i128::MIN >> spare, (i128::MAX >> spare) as u128),
        _ => (0, u128::MAX >> spare),
    };
    let outside = || format!("{datum} is not from {least} to {most}");
    let value = match (ty, datum) {
        (Type::Float { size: 4 | 8, .. }, &Datum::Int(value)) => {
            return number(ty, bits, &Datum::Float(value as f64));
        }
        (Type::Float { size: 4, .. }, &Datum::Float(value)) => (value as f32).to_bits().into(),
        (Type::Float { size: 8, .. }, &Datum::Float(value)) => value.to_bits().into(),
        (Type::Enum(body), Datum::Text(name)) => enumerators(body)
            .find_map(|(known, value)| (known == name).then_some(value))
            .ok_or_else(|| format!("its enum has no `{name}`"))?,
        (_, &Datum::Wide(value)) => return (value <= most).then_some(value).ok_or_else(outside),
        _ => (datum.as_int()).ok_or_else(|| format!("it takes an integer, not {datum}"))?,
    };
    let fits = value >= least && (value < 0 || value as u128 <= most);
    fits.then_some(value as u128).ok_or_else(outside)
}
