//! The contexts of programs that see packets, by their fields' names.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Endianness, InstBuilder, Type, Value};

use super::place::{NO_TRAP, scalar};
use super::{Body, Failure, Operand, Shape};
use crate::context::{PacketContext, packet_context};

/// Each field has 32 bits, and each follows the last.
const XDP_MD: &[&str] = &[
    "data",
    "data_end",
    "data_meta",
    "ingress_ifindex",
    "rx_queue_index",
    "egress_ifindex",
];

const SK_BUFF: &[&str] = &[
    "len",
    "pkt_type",
    "mark",
    "queue_mapping",
    "protocol",
    "vlan_present",
    "vlan_tci",
    "vlan_proto",
    "priority",
    "ingress_ifindex",
    "ifindex",
    "tc_index",
    "cb[0]",
    "cb[1]",
    "cb[2]",
    "cb[3]",
    "cb[4]",
    "hash",
    "tc_classid",
    "data",
    "data_end",
    "napi_id",
    "family",
    "remote_ip4",
    "local_ip4",
    "remote_ip6[0]",
    "remote_ip6[1]",
    "remote_ip6[2]",
    "remote_ip6[3]",
    "local_ip6[0]",
    "local_ip6[1]",
    "local_ip6[2]",
    "local_ip6[3]",
    "remote_port",
    "local_port",
    "data_meta",
];

/// The rest of `__sk_buff`, with offsets and sizes.
const SK_BUFF_END: &[(&str, i32, u16)] = &[
    ("flow_keys", 144, 8),
    ("tstamp", 152, 8),
    ("wire_len", 160, 4),
    ("gso_segs", 164, 4),
    ("sk", 168, 8),
    ("gso_size", 176, 4),
    ("tstamp_type", 180, 1),
    ("hwtstamp", 184, 8),
];

impl Body<'_, '_> {
    /// A field of the program's `xdp_md` or `__sk_buff`, such as `data` or `cb[2]`.
    pub fn context_field(&mut self, name: &str) -> Value {
        let value = self.find_field(name).map(|(offset, ty)| {
            let context = self.context();
            let value = self.ins().load(ty, NO_TRAP, context, offset);
            self.resize(value, I64, false)
        });
        self.number_or_fail(value)
    }

    /// Sets a field of the program's `__sk_buff`, such as `mark`.
    pub fn set_context_field(&mut self, name: &str, value: impl Operand) {
        let (field, context, value) = (self.find_field(name), self.context(), self.value(value));
        if let Some((offset, ty)) = self.or_fail(field) {
            let value = self.resize(value, ty, false);
            self.ins().store(NO_TRAP, value, context, offset);
        }
    }

    fn find_field(&self, name: &str) -> Result<(i32, Type), Failure> {
        let (title, words, rest) = match self.module.section_of(self.id).and_then(packet_context) {
            Some(PacketContext::Xdp) => ("xdp_md", XDP_MD, &[][..]),
            Some(PacketContext::SocketBuffer) => ("__sk_buff", SK_BUFF, SK_BUFF_END),
            None => {
                return Err(format!(
                    "`{name}`: this is no program that takes an `xdp_md` or a `__sk_buff`"
                )
                .into());
            }
        };
        let words = words
            .iter()
            .zip(0..)
            .map(|(&name, index)| (name, 4 * index, 4));
        let fields: Vec<_> = words.chain(rest.iter().copied()).collect();
        let nearest = fields
            .iter()
            .min_by_key(|it| strsim::damerau_levenshtein(name, it.0));
        match *nearest.ok_or("the context has no fields")? {
            (found, offset, bytes) if found == name => {
                Ok((offset, Type::int_with_byte_size(bytes).unwrap_or(I32)))
            }
            (other, ..) => {
                Err(format!("`{title}` has no field `{name}`: the nearest is `{other}`").into())
            }
        }
    }

    /// The packet's first byte and its end. Ask again after a helper that moves the packet.
    pub fn packet(&mut self) -> (Value, Value) {
        (self.context_field("data"), self.context_field("data_end"))
    }

    /// Whether `bytes` bytes from `pointer` on lie before `end`. The verifier wants this test before they are used.
    pub fn has_bytes(&mut self, pointer: Value, bytes: u32, end: Value) -> Value {
        let needed = self.ins().iadd_imm_u(pointer, i64::from(bytes));
        self.test(needed, IntCC::UnsignedLessThanOrEqual, end)
    }

    /// The number in network order that lies `offset` bytes past `pointer`.
    pub fn load_network(&mut self, shape: Shape, pointer: Value, offset: i32) -> Value {
        let value = self.network_type(shape).map(|(ty, is_signed)| {
            let value = self.ins().load(
                ty,
                NO_TRAP.with_endianness(Endianness::Big),
                pointer,
                offset,
            );
            self.resize(value, I64, is_signed)
        });
        self.number_or_fail(value)
    }

    /// Stores a number in network order, `offset` bytes past `pointer`.
    pub fn store_network(
        &mut self,
        shape: Shape,
        pointer: Value,
        offset: i32,
        value: impl Operand,
    ) {
        let (found, value) = (self.network_type(shape), self.value(value));
        if let Some((ty, is_signed)) = self.or_fail(found) {
            let value = self.resize(value, ty, is_signed);
            self.ins().store(
                NO_TRAP.with_endianness(Endianness::Big),
                value,
                pointer,
                offset,
            );
        }
    }

    fn network_type(&mut self, shape: Shape) -> Result<(Type, bool), String> {
        let id = shape.id(self.module.types_mut());
        scalar(self.module.types(), id).ok_or_else(|| format!("{shape:?} is not a number"))
    }
}
