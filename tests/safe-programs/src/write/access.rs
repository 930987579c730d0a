//! Uses that the verifier allows only if it still knows what was checked.

use super::address::Place;
use super::text::Value;
use super::{Fact, Item, LETTERS, Range, TABLE_BYTES, WIDTHS, Writer};
use crate::plan::{ProgramKind, Statement};

impl Writer<'_> {
    pub(super) fn use_anything(&mut self) {
        let checked = |item: &Item| {
            matches!(
                item.fact,
                Fact::Bounded(_) | Fact::Element(_) | Fact::Packet(1..)
            )
        };
        if let Some(item) = self.find(checked) {
            self.use_after(item, &[]);
        }
    }

    /// Uses something that was checked, with `statements` in between.
    pub(super) fn use_after(&mut self, item: Item, statements: &[Statement]) {
        let item = self.derive(item);
        self.statements(statements);
        let item = self.derive(item);
        match item.fact {
            Fact::Bounded(range) => self.use_number(item.value, range),
            Fact::Table => self.access_within(item.value, TABLE_BYTES),
            Fact::Element(bytes) | Fact::Packet(bytes @ 1..) => {
                self.access_within(item.value, bytes)
            }
            _ => {}
        }
    }

    fn use_number(&mut self, x: Value, range: Range) {
        let is_natural = range.low >= 0;
        match self.dice.below(8) {
            5 if range.high - range.low < LETTERS.len() as i64 => {
                self.text.declare("gv1 = symbol %letters");
                let letters = self.text.value(64, "symbol_value.i64 gv1");
                let (base, offset) = self.index(letters, LETTERS.len() as i64 - 1, x, range);
                let letter = self.text.load(8, base, offset);
                self.observe(letter);
            }
            6 if is_natural && (1..=TABLE_BYTES / 2).contains(&range.high) => {
                self.copy_bytes(x, range);
            }
            7 if is_natural && self.plan.kind == ProgramKind::Xdp => {
                let offset = self.resize(x, range, 64);
                self.check_packet_at(offset);
            }
            _ => {
                let place = self.element(x, range);
                self.access(place);
            }
        }
    }

    /// Passes a number to a helper as a size.
    fn copy_bytes(&mut self, x: Value, range: Range) {
        let table = self.given(Fact::Table);
        let bits = self.dice.pick(&[32, 64]);
        let size = self.resize(x, range, bits);
        let to = self
            .text
            .with_constant("iadd", table, TABLE_BYTES - range.high);
        let helper = format!("%bpf_probe_read_kernel(i64, i{bits}, i64) -> i64");
        self.text.call(&helper, &[to, size, table], &[64]);
    }

    fn access_within(&mut self, base: Value, bytes: i64) {
        let widths = WIDTHS
            .into_iter()
            .filter(|&bits| i64::from(bits / 8) <= bytes);
        let bits = self.dice.pick(&widths.collect::<Vec<_>>());
        let offset = self.dice.pick(&[bytes - i64::from(bits / 8), 0]);
        self.access(Place { bits, base, offset });
    }

    pub(super) fn access(&mut self, Place { bits, base, offset }: Place) {
        let order = self.dice.pick(&["", "", "", " big"]);
        if self.dice.one_in(4) {
            let value = self.text.resize("uextend", self.sum, bits);
            (self.text).line(format_args!(
                "store notrap{order} {value}, {base}{offset:+}"
            ));
        } else {
            let load = format!("load.i{bits} notrap{order} {base}{offset:+}");
            let value = self.text.value(bits, load);
            self.remember(value, Fact::Unknown);
            self.observe(value);
        }
    }
}
