//! From bytes to the type graph.

use std::ffi::CStr;
use std::ops::Range;

use cranelift_bpf_asm::Endianness;

use crate::error::{Error, Result};
use crate::wire::{self, kind};
use crate::{
    Btf, Composite, Enum, Enumerator, Int, IntEncoding, Linkage, Member, Param, SectionVar, Type,
    TypeId,
};

impl Btf {
    /// Reads an object's `.BTF` section, or `/sys/kernel/btf/vmlinux`, in either byte order.
    ///
    /// Each type keeps its id. For a kernel module's, use [`parse_module`](Self::parse_module).
    pub fn parse(bytes: &[u8]) -> Result<Btf> {
        Self::from_readers([Reader::new(bytes, &[])?])
    }

    /// Reads a kernel module's BTF, such as `/sys/kernel/btf/fou`, which continues the kernel's.
    ///
    /// The result has the kernel's types and then the module's, with the ids that Linux gives them.
    pub fn parse_module(kernel: &[u8], module: &[u8]) -> Result<Btf> {
        let kernel = Reader::new(kernel, &[])?;
        let module = Reader::new(module, kernel.strings)?;
        Self::from_readers([kernel, module])
    }

    fn from_readers<'a>(readers: impl IntoIterator<Item = Reader<'a>>) -> Result<Btf> {
        let mut types = vec![Type::Void];
        for mut reader in readers {
            while !reader.rest.is_empty() {
                if types.len() > wire::MAX_TYPES {
                    return Err(Error::TooLarge("types"));
                }
                types.push(reader.read_type()?);
            }
        }
        let btf = Btf::from_types(types);
        btf.check_references()?;
        Ok(btf)
    }

    pub(crate) fn check_references(&self) -> Result<()> {
        for (id, ty) in self.iter() {
            let mut greatest = TypeId::VOID;
            ty.each_reference(|target| greatest = greatest.max(target));
            if greatest.index() >= self.len() {
                let cause = format!("refers to {greatest}, which does not exist");
                return Err(self.bad_type(id, cause));
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// The part of `bytes` that is still to be read.
    rest: Range<usize>,
    /// The kernel's, which a module's offsets count too.
    earlier_strings: &'a [u8],
    strings: &'a [u8],
    endianness: Endianness,
}

fn malformed(offset: usize, cause: impl Into<String>) -> Error {
    let cause = cause.into();
    Error::Malformed { offset, cause }
}

impl<'a> Reader<'a> {
    /// Reads the header, and stands at the first type.
    fn new(bytes: &'a [u8], earlier_strings: &'a [u8]) -> Result<Self> {
        let Some(&[first, second, version, ..]) = bytes.get(..wire::HEADER_SIZE as usize) else {
            return Err(malformed(bytes.len(), "the header is cut short"));
        };
        let endianness = match u16::from_le_bytes([first, second]) {
            wire::MAGIC => Endianness::Little,
            magic if magic.swap_bytes() == wire::MAGIC => Endianness::Big,
            _ => return Err(malformed(0, "the magic number is not 0xeb9f")),
        };
        if version != wire::VERSION {
            return Err(malformed(2, format!("version {version} is unknown")));
        }
        let mut reader = Self {
            bytes,
            rest: 4..bytes.len(),
            earlier_strings,
            strings: &[],
            endianness,
        };
        let header_size = reader.word()?;
        if header_size < wire::HEADER_SIZE {
            return Err(reader.bad_word("the header's length is too small"));
        }
        let types = reader.area(header_size, "types")?;
        let strings = reader.area(header_size, "strings")?;
        if earlier_strings.is_empty() && bytes[strings.clone()].first() != Some(&0) {
            let cause = "the first string is not empty, as in a kernel module's split BTF";
            return Err(malformed(strings.start, cause));
        }
        reader.strings = &bytes[strings];
        reader.rest = types;
        Ok(reader)
    }

    fn area(&mut self, header_size: u32, what: &str) -> Result<Range<usize>> {
        let start = u64::from(header_size) + u64::from(self.word()?);
        let end = start + u64::from(self.word()?);
        if end > self.bytes.len() as u64 {
            return Err(self.bad_word(format!("the {what} reach past the end")));
        }
        Ok(start as usize..end as usize)
    }

    fn word(&mut self) -> Result<u32> {
        let Some(&word) = self.bytes[self.rest.clone()].first_chunk() else {
            return Err(malformed(self.rest.start, "a type is cut short"));
        };
        self.rest.start += 4;
        Ok(match self.endianness {
            Endianness::Little => u32::from_le_bytes(word),
            Endianness::Big => u32::from_be_bytes(word),
        })
    }

    /// An error in the word that was just read.
    fn bad_word(&self, cause: impl Into<String>) -> Error {
        malformed(self.rest.start - 4, cause)
    }

    fn id(&mut self) -> Result<TypeId> {
        self.word().map(TypeId::new)
    }

    fn name(&mut self) -> Result<String> {
        let offset = self.word()? as usize;
        let tail = match offset.checked_sub(self.earlier_strings.len()) {
            Some(own) => self.strings.get(own..),
            None => self.earlier_strings.get(offset..),
        };
        let Some(tail) = tail else {
            return Err(self.bad_word("a name lies outside the strings"));
        };
        let name = CStr::from_bytes_until_nul(&tail[..tail.len().min(wire::MAX_NAME + 1)])
            .map_err(|_| self.bad_word("a name has no end, or is over 4,096 bytes long"))?;
        let name = name
            .to_str()
            .map_err(|_| self.bad_word("a name is not UTF-8"))?;
        Ok(name.into())
    }

    fn list<T>(&mut self, len: u32, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..len).map(|_| item(self)).collect()
    }

    fn linkage(&self, number: u32) -> Result<Linkage> {
        match number {
            0 => Ok(Linkage::Static),
            1 => Ok(Linkage::Global),
            2 => Ok(Linkage::Extern),
            _ => Err(self.bad_word(format!("linkage {number} is unknown"))),
        }
    }

    fn read_type(&mut self) -> Result<Type> {
        let start = self.rest.start;
        let name = self.name()?;
        let info = self.word()?;
        let flag = info & wire::KIND_FLAG != 0;
        let len = info & ((1 << wire::KIND_SHIFT) - 1);
        let size = self.word()?;
        let ty = TypeId::new(size);
        Ok(match (info & !wire::KIND_FLAG) >> wire::KIND_SHIFT {
            kind::INT => Type::Int(self.int(name, size)?),
            kind::PTR => Type::Pointer(ty),
            kind::ARRAY => Type::Array {
                element: self.id()?,
                index: self.id()?,
                len: self.word()?,
            },
            kind @ (kind::STRUCT | kind::UNION) => {
                let members = self.list(len, |reader| reader.member(flag))?;
                let body = Composite {
                    name,
                    size,
                    members,
                };
                match kind {
                    kind::STRUCT => Type::Struct(body),
                    _ => Type::Union(body),
                }
            }
            kind @ (kind::ENUM | kind::ENUM64) => Type::Enum(Enum {
                name,
                size,
                is_signed: flag,
                values: self.list(len, |reader| reader.enumerator(kind, flag))?,
            }),
            kind::FWD => Type::Forward {
                name,
                is_union: flag,
            },
            kind::TYPEDEF => Type::Typedef { name, ty },
            kind::VOLATILE => Type::Volatile(ty),
            kind::CONST => Type::Const(ty),
            kind::RESTRICT => Type::Restrict(ty),
            kind::FUNC => Type::Func {
                name,
                prototype: ty,
                linkage: self.linkage(len)?,
            },
            kind::FUNC_PROTO => Type::Prototype {
                result: ty,
                params: self.list(len, |reader| Ok(Param::new(reader.name()?, reader.id()?)))?,
            },
            kind::VAR => {
                let linkage = self.word()?;
                let linkage = self.linkage(linkage)?;
                Type::Var { name, ty, linkage }
            }
            kind::DATASEC => {
                let vars = self.list(len, Self::section_var)?;
                Type::Section { name, size, vars }
            }
            kind::FLOAT => Type::Float { name, size },
            kind::DECL_TAG => Type::DeclTag {
                name,
                target: ty,
                component: Some(self.word()?).filter(|&index| index != u32::MAX),
                is_attribute: flag,
            },
            kind::TYPE_TAG => Type::TypeTag {
                name,
                ty,
                is_attribute: flag,
            },
            unknown => return Err(malformed(start, format!("kind {unknown} is unknown"))),
        })
    }

    fn int(&mut self, name: String, size: u32) -> Result<Int> {
        let [flags, bit_offset, _, bits] = self.word()?.to_be_bytes();
        let encoding = match u32::from(flags) {
            0 => IntEncoding::Unsigned,
            wire::INT_CHAR => IntEncoding::Char,
            wire::INT_BOOL => IntEncoding::Bool,
            // GCC marks `signed char` with both.
            flags if flags & !wire::INT_CHAR == wire::INT_SIGNED => IntEncoding::Signed,
            _ => return Err(self.bad_word(format!("integer encoding {flags} is unknown"))),
        };
        Ok(Int {
            name,
            size,
            encoding,
            bits,
            bit_offset,
        })
    }

    fn member(&mut self, has_bitfields: bool) -> Result<Member> {
        let (name, ty, place) = (self.name()?, self.id()?, self.word()?);
        let bitfield_size = if has_bitfields {
            place >> wire::BITFIELD_SHIFT
        } else {
            0
        };
        Ok(Member {
            name,
            ty,
            bit_offset: place - (bitfield_size << wire::BITFIELD_SHIFT),
            bitfield_size: bitfield_size as u8,
        })
    }

    fn enumerator(&mut self, kind: u32, is_signed: bool) -> Result<Enumerator> {
        let (name, low) = (self.name()?, self.word()?);
        let value = match kind {
            kind::ENUM64 => i64::from(self.word()?) << 32 | i64::from(low),
            _ if is_signed => i64::from(low as i32),
            _ => i64::from(low),
        };
        Ok(Enumerator { name, value })
    }

    fn section_var(&mut self) -> Result<SectionVar> {
        Ok(SectionVar {
            var: self.id()?,
            offset: self.word()?,
            size: self.word()?,
        })
    }
}
