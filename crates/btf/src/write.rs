//! From the type graph to bytes.

use cranelift_bpf_asm::Endianness;

use crate::error::{Error, Result};
use crate::index::item_count;
use crate::names::legal_name_without_dots;
use crate::output::{Strings, Words};
use crate::wire::{self, kind};
use crate::{Btf, Composite, Enum, Int, IntEncoding, Linkage, Type, legal_name};

impl Btf {
    /// The bytes of a `.BTF` section, which `BPF_BTF_LOAD` takes too.
    ///
    /// Identifiers go through [`legal_name`].
    pub fn write(&self, endianness: Endianness) -> Result<Vec<u8>> {
        Writer::new(self, endianness, 0)?.finish()
    }
}

/// Why a type cannot be written.
type Refusal = &'static str;

/// Room for the average name or source line, so that buffers seldom have to grow.
const BYTES_FOR_A_STRING: usize = 16;
/// The same for a type or a member.
const BYTES_FOR_A_RECORD: usize = 16;

/// The header and the types in their wire form, and a string table that can still grow.
pub(crate) struct Writer {
    types: Words,
    pub(crate) strings: Strings,
}

impl Writer {
    /// It leaves room for about `more_strings` besides the names of the types.
    pub(crate) fn new(btf: &Btf, endianness: Endianness, more_strings: usize) -> Result<Self> {
        if btf.len() > wire::MAX_TYPES + 1 {
            return Err(Error::TooLarge("types"));
        }
        btf.check_references()?;
        let records = btf.len() + btf.types().iter().map(item_count).sum::<usize>();
        let strings = records + more_strings;
        let string_bytes = BYTES_FOR_A_STRING * strings;
        let mut writer = Self {
            types: Words::with_preamble(endianness, BYTES_FOR_A_RECORD * records + string_bytes),
            strings: Strings::with_capacity(strings, string_bytes),
        };
        writer.types.put([wire::HEADER_SIZE, 0, 0, 0, 0]);
        for (id, ty) in btf.iter() {
            writer
                .write_type(ty)
                .map_err(|cause| btf.bad_type(id, cause))?;
        }
        Ok(writer)
    }

    pub(crate) fn finish(self) -> Result<Vec<u8>> {
        let (mut types, strings) = (self.types, self.strings.bytes);
        if strings.len() > wire::MAX_STRING_BYTES {
            return Err(Error::TooLarge("bytes of names and source lines"));
        }
        if types.bytes.len() > i32::MAX as usize {
            return Err(Error::TooLarge("members"));
        }
        let size = types.size() - wire::HEADER_SIZE;
        types.set(wire::PLACES_OFFSET, [0, size, size, strings.len() as u32]);
        types.bytes.extend_from_slice(&strings);
        Ok(types.bytes)
    }

    fn identifier(&mut self, name: &str) -> u32 {
        self.strings.name(&legal_name_without_dots(name))
    }

    /// Writes the three words that every type starts with.
    fn head(&mut self, name: u32, kind: u32, flag: bool, len: u32, size_or_type: u32) {
        let flag = if flag { wire::KIND_FLAG } else { 0 };
        self.types
            .put([name, flag | kind << wire::KIND_SHIFT | len, size_or_type]);
    }

    fn write_type(&mut self, ty: &Type) -> std::result::Result<(), Refusal> {
        let name = self.name_of(ty)?;
        match ty {
            Type::Void => return Err("cannot have an id of its own"),
            Type::Int(int) => self.int(name, int)?,
            Type::Pointer(ty) => self.head(0, kind::PTR, false, 0, ty.get()),
            Type::Array {
                element,
                index,
                len,
            } => {
                self.head(0, kind::ARRAY, false, 0, 0);
                self.types.put([element.get(), index.get(), *len]);
            }
            Type::Struct(body) => self.composite(name, kind::STRUCT, body)?,
            Type::Union(body) => self.composite(name, kind::UNION, body)?,
            Type::Enum(body) => self.enumeration(name, body)?,
            Type::Forward { is_union, .. } => self.head(name, kind::FWD, *is_union, 0, 0),
            Type::Typedef { ty, .. } => self.head(name, kind::TYPEDEF, false, 0, ty.get()),
            Type::Volatile(ty) => self.head(0, kind::VOLATILE, false, 0, ty.get()),
            Type::Const(ty) => self.head(0, kind::CONST, false, 0, ty.get()),
            Type::Restrict(ty) => self.head(0, kind::RESTRICT, false, 0, ty.get()),
            Type::Func {
                prototype, linkage, ..
            } => {
                self.head(name, kind::FUNC, false, number(*linkage), prototype.get());
            }
            Type::Prototype { result, params } => {
                self.head(0, kind::FUNC_PROTO, false, count(params)?, result.get());
                for param in params {
                    let name = self.identifier(&param.name);
                    self.types.put([name, param.ty.get()]);
                }
            }
            Type::Var { ty, linkage, .. } => {
                self.head(name, kind::VAR, false, 0, ty.get());
                self.types.put([number(*linkage)]);
            }
            Type::Section { size, vars, .. } => {
                self.head(name, kind::DATASEC, false, count(vars)?, *size);
                for var in vars {
                    self.types.put([var.var.get(), var.offset, var.size]);
                }
            }
            Type::Float { size, .. } => self.head(name, kind::FLOAT, false, 0, *size),
            Type::DeclTag {
                target,
                component,
                is_attribute,
                ..
            } => {
                self.head(name, kind::DECL_TAG, *is_attribute, 0, target.get());
                self.types.put([component.unwrap_or(u32::MAX)]);
            }
            Type::TypeTag {
                ty, is_attribute, ..
            } => {
                self.head(name, kind::TYPE_TAG, *is_attribute, 0, ty.get());
            }
        }
        Ok(())
    }

    fn name_of(&mut self, ty: &Type) -> std::result::Result<u32, Refusal> {
        let name = ty.name();
        match ty {
            Type::Forward { .. }
            | Type::Typedef { .. }
            | Type::Func { .. }
            | Type::Var { .. }
            | Type::Section { .. }
            | Type::DeclTag { .. }
            | Type::TypeTag { .. }
                if name.is_empty() =>
            {
                Err("needs a name")
            }
            // These are not identifiers: `unsigned int`, `?.struct_ops`, `arg:ctx`.
            Type::Int(_)
            | Type::Float { .. }
            | Type::Section { .. }
            | Type::DeclTag { .. }
            | Type::TypeTag { .. } => match name {
                _ if name.contains('\0') => Err("has a NUL in its name"),
                _ if name.len() > wire::MAX_NAME => Err("has a name of over 4,096 bytes"),
                _ => Ok(self.strings.name(name)),
            },
            Type::Func { .. } | Type::Var { .. } => Ok(self.strings.name(&legal_name(name))),
            _ => Ok(self.identifier(name)),
        }
    }

    fn int(&mut self, name: u32, int: &Int) -> std::result::Result<(), Refusal> {
        let (bits, bit_offset) = (u32::from(int.bits), u32::from(int.bit_offset));
        if !matches!(int.size, 1..=16) || bits + bit_offset > int.size * 8 {
            return Err("must have 1 to 16 bytes, and its bits within them");
        }
        let encoding = match int.encoding {
            IntEncoding::Unsigned => 0,
            IntEncoding::Signed => wire::INT_SIGNED,
            IntEncoding::Char => wire::INT_CHAR,
            IntEncoding::Bool => wire::INT_BOOL,
        };
        self.head(name, kind::INT, false, 0, int.size);
        self.types.put([encoding << 24 | bit_offset << 16 | bits]);
        Ok(())
    }

    fn composite(
        &mut self,
        name: u32,
        kind: u32,
        body: &Composite,
    ) -> std::result::Result<(), Refusal> {
        let has_bitfields = body.members.iter().any(|member| member.bitfield_size != 0);
        let limit = if has_bitfields {
            1 << wire::BITFIELD_SHIFT
        } else {
            u32::MAX
        };
        self.head(name, kind, has_bitfields, count(&body.members)?, body.size);
        for member in &body.members {
            if member.bit_offset >= limit {
                return Err("has a member whose offset is too large for BTF");
            }
            let place = u32::from(member.bitfield_size) << wire::BITFIELD_SHIFT | member.bit_offset;
            let name = self.identifier(&member.name);
            self.types.put([name, member.ty.get(), place]);
        }
        Ok(())
    }

    fn enumeration(&mut self, name: u32, body: &Enum) -> std::result::Result<(), Refusal> {
        let is_wide = body.size == 8;
        let kind = if is_wide { kind::ENUM64 } else { kind::ENUM };
        self.head(name, kind, body.is_signed, count(&body.values)?, body.size);
        for enumerator in &body.values {
            let (name, value) = (self.identifier(&enumerator.name), enumerator.value);
            self.types.put([name, value as u32]);
            if is_wide {
                self.types.put([(value >> 32) as u32]);
            } else if i32::try_from(value).is_err() && u32::try_from(value).is_err() {
                return Err("has a value that needs eight bytes");
            }
        }
        Ok(())
    }
}

fn count<T>(items: &[T]) -> std::result::Result<u32, Refusal> {
    match items.len() {
        len @ ..=wire::MAX_ITEMS => Ok(len as u32),
        _ => Err("has more than 16,777,215 items"),
    }
}

fn number(linkage: Linkage) -> u32 {
    match linkage {
        Linkage::Static => 0,
        Linkage::Global => 1,
        Linkage::Extern => 2,
    }
}
