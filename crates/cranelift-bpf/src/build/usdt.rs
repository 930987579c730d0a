//! The arguments of a USDT probe. libbpf finds where each is as it attaches, and writes that to a map.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::place::NO_TRAP;
use super::{Body, Failure, Shape};
use crate::{BpfModule, DataId, Endianness, FuncId, FuncOrDataId, Helper, MapType, Module, Result};

pub(crate) const SPECS: &str = "__bpf_usdt_specs";
pub(crate) const SPEC_IDS: &str = "__bpf_usdt_ip_to_spec_id";
const HAS_COOKIE: &str = "LINUX_HAS_BPF_COOKIE";
const READER: &str = "__usdt_argument";
pub(crate) const MOST_ARGUMENTS: usize = 12;
const MOST_SPECS: u32 = 256;

// Where an argument is. A constant is 0, and its value is the displacement.
const IN_REGISTER: i64 = 1;
const INDEXED: i64 = 3;

/// The offsets in libbpf's description of one argument, which begins with a 64-bit displacement.
pub(crate) struct Layout {
    pub bytes: u32,
    kind: i32,
    /// The 16 bits that hold an index register's offset and its scale.
    index: Option<i32>,
    /// It is followed by a byte for the sign, and one for the bits that the argument lacks of 64.
    register: i32,
}

impl Layout {
    pub fn of(libbpf: (u32, u32), endianness: Endianness) -> Self {
        match (libbpf >= (1, 7), endianness) {
            (false, Endianness::Little) => Self {
                bytes: 16,
                kind: 8,
                index: None,
                register: 12,
            },
            (false, Endianness::Big) => Self {
                bytes: 16,
                kind: 11,
                index: None,
                register: 12,
            },
            (true, Endianness::Little) => Self {
                bytes: 24,
                kind: 8,
                index: Some(10),
                register: 14,
            },
            (true, Endianness::Big) => Self {
                bytes: 24,
                kind: 12,
                index: Some(10),
                register: 14,
            },
        }
    }

    /// The arguments, a cookie and their count.
    pub fn spec_bytes(&self) -> u32 {
        self.bytes * MOST_ARGUMENTS as u32 + 16
    }
}

impl BpfModule {
    /// Says which libbpf will attach the module's USDT programs. The table in which it describes a
    /// probe's arguments has one layout before 1.7 and another from then on, and does not say which.
    pub fn set_libbpf_version(&mut self, major: u32, minor: u32) {
        self.shared.libbpf = Some((major, minor));
    }

    /// libbpf attaches a USDT program only if its object has these.
    pub(super) fn usdt_maps(&mut self) -> Result<Option<(Layout, [DataId; 2])>> {
        let Some(libbpf) = self.shared.libbpf else {
            return Ok(None);
        };
        let layout = Layout::of(libbpf, self.bpf_isa().target().endianness());
        let maps = match [SPECS, SPEC_IDS].map(|name| self.get_name(name)) {
            [
                Some(FuncOrDataId::Data(specs)),
                Some(FuncOrDataId::Data(ids)),
            ] => [specs, ids],
            _ => [
                self.map(
                    SPECS,
                    MapType::Array,
                    Shape::S32,
                    Shape::Bytes(layout.spec_bytes()),
                    MOST_SPECS,
                )?,
                self.map(
                    SPEC_IDS,
                    MapType::Hash,
                    Shape::S64,
                    Shape::U32,
                    4 * MOST_SPECS,
                )?,
            ],
        };
        Ok(Some((layout, maps)))
    }
}

impl Body<'_, '_> {
    /// Gives a USDT program its maps, whether or not it reads an argument.
    pub(super) fn prepare_usdt(&mut self) -> Result<(Layout, [DataId; 2]), Failure> {
        Ok((self.module.usdt_maps()?).ok_or("a USDT program needs `set_libbpf_version` first")?)
    }

    pub(super) fn usdt_argument(&mut self, index: usize) -> Result<Value, Failure> {
        if index >= MOST_ARGUMENTS {
            return Err(format!("a USDT probe has at most {MOST_ARGUMENTS}").into());
        }
        let (layout, [specs, ids]) = self.prepare_usdt()?;
        let (reader, id) = (self.usdt_reader(&layout)?, self.spec_id(ids)?);
        let (context, spec) = (self.context(), self.lookup(specs, id));
        // Beyond the probe's count a description is all zeros, which is the constant 0.
        let read = |b: &mut Self| {
            let description = b
                .ins()
                .iadd_imm_u(spec.address(), index as i64 * i64::from(layout.bytes));
            b.call(reader, (context, description))[0]
        };
        Ok(self.choose(spec, read, |_| 0))
    }

    /// The id is the attachment's cookie. Before cookies, it was found by the probe's address.
    fn spec_id(&mut self, ids: DataId) -> Result<Value, Failure> {
        let counter = self.registers()?.program_counter;
        let by_address = |b: &mut Self| {
            let address = b.context_word(counter);
            let id = b.lookup(ids, address);
            b.choose(id, |b| b.get(id, ""), |_| MOST_SPECS)
        };
        let by_cookie = |b: &mut Self| {
            let context = b.context();
            b.helper(Helper::GetAttachCookie, context)
        };
        Ok(match self.module.bpf_isa().target().kernel() {
            Some(kernel) if kernel >= Helper::GetAttachCookie.first_kernel() => by_cookie(self),
            Some(_) => by_address(self),
            None => {
                let has_cookie = self.loader_says(HAS_COOKIE)?;
                self.choose(has_cookie, by_cookie, by_address)
            }
        })
    }

    fn usdt_reader(&mut self, layout: &Layout) -> Result<FuncId> {
        match self.module.get_name(READER) {
            Some(FuncOrDataId::Func(id)) => Ok(id),
            _ => (self.module).function(READER, &[I64; 2], &[I64], |b, args| {
                b.read_described(layout, args[1])
            }),
        }
    }

    fn read_described(&mut self, layout: &Layout, description: Value) -> Value {
        let is_big = self.module.bpf_isa().target().endianness() == Endianness::Big;
        let displacement = self.ins().load(I64, NO_TRAP, description, 0);
        let [kind, is_signed, lacked] = [layout.kind, layout.register + 2, layout.register + 3]
            .map(|offset| self.ins().uload8(I64, NO_TRAP, description, offset));
        let in_memory = |b: &mut Self, base: Value| {
            let mut address = b.ins().iadd(base, displacement);
            if let Some(offset) = layout.index {
                let is_indexed = b.test(kind, IntCC::Equal, INDEXED);
                let scaled = b.choose(
                    is_indexed,
                    |b| b.scaled_index(description, offset, is_big),
                    |_| 0,
                );
                address = b.ins().iadd(address, scaled);
            }
            let word = b.load_user(Shape::U64, address);
            if is_big {
                b.ins().ushr(word, lacked)
            } else {
                word
            }
        };
        let by_register = |b: &mut Self| {
            let offset = b.ins().uload16(I64, NO_TRAP, description, layout.register);
            let (base, is_itself) = (
                b.saved_register(offset),
                b.test(kind, IntCC::Equal, IN_REGISTER),
            );
            b.choose(is_itself, |_| base, |b| in_memory(b, base))
        };
        let word = self.choose(kind, by_register, |_| displacement);
        let top = self.ins().ishl(word, lacked);
        self.choose(
            is_signed,
            |b| b.ins().sshr(top, lacked),
            |b| b.ins().ushr(top, lacked),
        )
    }

    fn scaled_index(&mut self, description: Value, offset: i32, is_big: bool) -> Value {
        let both = self.ins().uload16(I32, NO_TRAP, description, offset);
        let (register, scale) = match is_big {
            true => (
                self.ins().ushr_imm_u(both, 4),
                self.ins().band_imm_u(both, 0xf),
            ),
            false => (
                self.ins().band_imm_u(both, 0xfff),
                self.ins().ushr_imm_u(both, 12),
            ),
        };
        let index = self.saved_register(register);
        self.ins().ishl(index, scale)
    }

    /// The verifier takes no load at a variable offset in the context.
    fn saved_register(&mut self, offset: Value) -> Value {
        let (context, offset) = (self.context(), self.word(offset));
        let address = self.ins().iadd(context, offset);
        self.load_kernel(Shape::U64, address)
    }
}
