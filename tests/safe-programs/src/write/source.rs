//! Values that nothing has checked yet.

use super::text::Value;
use super::{CONTEXT_WORDS, Fact, Item, TABLE, TABLE_BYTES, WIDTHS, Writer};
use crate::plan::{Checks, ProgramKind, Statement};

/// Offsets in `struct xdp_md`.
const DATA: i64 = 0;
pub(super) const DATA_END: i64 = 4;
const INGRESS_IFINDEX: i64 = 12;
const RX_QUEUE_INDEX: i64 = 16;

impl Writer<'_> {
    /// A new number, or one that is in scope.
    pub(super) fn number(&mut self) -> Item {
        let known = self.reuse(|item| matches!(item.fact, Fact::Unknown | Fact::Bounded(_)));
        known.unwrap_or_else(|| {
            let bits = self.dice.pick(&WIDTHS);
            let value = self.unknown(bits);
            self.remember(value, Fact::Unknown)
        })
    }

    pub(super) fn unknown(&mut self, bits: u32) -> Value {
        let extends_sign = self.dice.one_in(2);
        match self.dice.below(10) {
            0..=2 => self.table_word(bits),
            3 => {
                let field = self.context_field();
                self.text.resize("uextend", field, bits)
            }
            4 if bits > 8 => {
                let (table, offset) = self.table_place();
                let load = format!("load.i{bits} notrap big {table}+{offset}");
                self.text.value(bits, load)
            }
            5 if bits > 8 => {
                let word = self.table_word(bits);
                self.text.value(bits, format_args!("bswap {word}"))
            }
            6 if bits > 8 => {
                let (table, offset) = self.table_place();
                let opcode = if extends_sign { "sload8" } else { "uload8" };
                let load = format!("{opcode}.i{bits} notrap {table}+{offset}");
                self.text.value(bits, load)
            }
            7 => {
                let (a, b) = (self.table_word(bits), self.table_word(bits));
                let opcode = self.dice.pick(&["iadd", "isub", "bxor", "imul"]);
                self.text.binary(opcode, a, b)
            }
            8 => {
                let word = self.table_word(bits);
                self.text
                    .with_constant("isub", word, self.dice.between(1, 9))
            }
            _ => {
                let width = self.dice.pick(&WIDTHS);
                let word = self.table_word(width);
                let extension = if extends_sign { "sextend" } else { "uextend" };
                self.text.resize(extension, word, bits)
            }
        }
    }

    fn table_place(&mut self) -> (Value, i64) {
        let offset = 8 * self.dice.between(0, TABLE_BYTES / 8 - 1);
        (self.given(Fact::Table), offset)
    }

    fn table_word(&mut self, bits: u32) -> Value {
        let (table, offset) = self.table_place();
        self.text.load(bits, table, offset)
    }

    fn context_field(&mut self) -> Value {
        let (bits, offset) = match self.plan.kind {
            ProgramKind::Xdp => (32, self.dice.pick(&[INGRESS_IFINDEX, RX_QUEUE_INDEX])),
            ProgramKind::RawTracepoint => (64, 8 * self.dice.between(0, CONTEXT_WORDS - 1)),
        };
        self.read_context(bits, offset)
    }

    fn read_context(&mut self, bits: u32, offset: i64) -> Value {
        let context = self.given(Fact::Context);
        if self.dice.one_in(3) {
            let address = self.text.with_constant("iadd", context, offset);
            return self.text.load(bits, address, 0);
        }
        self.text.load(bits, context, offset)
    }

    /// The start of the packet.
    pub(super) fn packet_start(&mut self) -> Value {
        self.packet_field(DATA)
    }

    pub(super) fn packet_end(&mut self) -> Value {
        let known = self.find(|item| item.fact == Fact::PacketEnd);
        let item = known.filter(|_| !self.dice.one_in(4)).unwrap_or_else(|| {
            let end = self.packet_field(DATA_END);
            self.remember(end, Fact::PacketEnd)
        });
        item.value
    }

    pub(super) fn packet_field(&mut self, offset: i64) -> Value {
        if !self.dice.one_in(2) {
            let context = self.given(Fact::Context);
            let load = format!("uload32 notrap {context}+{offset}");
            return self.text.value(64, load);
        }
        let mut field = self.read_context(32, offset);
        if self.dice.one_in(3) {
            field = self.through_block(&[field])[0];
        }
        self.text.resize("uextend", field, 64)
    }

    /// The result of a lookup, which is null for some inputs.
    pub(super) fn nullable(&mut self) -> Item {
        self.reuse(|item| item.fact == Fact::Nullable)
            .unwrap_or_else(|| {
                let word = self.table_word(32);
                let key = self.text.with_constant("ushr", word, 31);
                let value = self.look_up(key);
                self.remember(value, Fact::Nullable)
            })
    }

    fn look_up(&mut self, key: Value) -> Value {
        self.text.declare("ss0 = explicit_slot 4, align = 4");
        self.text.declare(&format!("gv0 = symbol %{TABLE}"));
        let slot = self.text.value(64, "stack_addr.i64 ss0");
        self.text.line(format_args!("store notrap {key}, {slot}"));
        let map = self.text.value(64, "symbol_value.i64 gv0");
        let helper = "%bpf_map_lookup_elem(i64, i64) -> i64";
        self.text.call(helper, &[map, slot], &[64])[0]
    }

    /// How every program begins.
    pub(super) fn find_table(&mut self) {
        let key = self.text.constant(32, 0);
        let table = self.look_up(key);
        self.remember(table, Fact::Table);
        if self.plan.checks == Checks::Deleted {
            return;
        }
        let (missing, found) = (self.text.block(), self.text.block());
        (self.text).line(format_args!("brif {table}, {found}, {missing}"));
        self.text.start(missing, &[]);
        self.text.line(format_args!("return {key}"));
        self.text.start(found, &[]);
    }

    /// A call that clobbers r0 to r5.
    pub(super) fn call_helper(&mut self) {
        let helper = "%bpf_get_smp_processor_id() -> i32";
        let cpu = self.text.call(helper, &[], &[32])[0];
        self.remember(cpu, Fact::Unknown);
    }

    pub(super) fn pressure(&mut self, statement: &Statement) {
        let mut live = Vec::new();
        for _ in 0..self.dice.between(4, 12) {
            let bits = self.dice.pick(&WIDTHS);
            let value = self.table_word(bits);
            live.push(self.remember(value, Fact::Unknown).value);
        }
        self.statements(&statement.body);
        for value in live {
            self.observe(value);
        }
    }
}
