//! The less direct ways in which front ends test a range, or the room in a packet.

use super::check::Comparison;
use super::source::DATA_END;
use super::text::Value;
use super::{Range, Writer};

impl Writer<'_> {
    /// Comparisons that all hold only if `x` is in `range`. Nothing, if the form that it chose cannot say that.
    pub(super) fn indirect_range_test(
        &mut self,
        x: Value,
        range: Range,
    ) -> Option<Vec<Comparison>> {
        let Range { low, high } = range;
        let is_mask = low == 0 && (high as u64 + 1).is_power_of_two();
        let form = self.dice.below(if is_mask { 11 } else { 7 });
        Some(match form {
            0 => {
                let (opcode, by) = self.dice.pick(&[("isub", low), ("iadd", -low)]);
                let distance = self.text.with_constant(opcode, x, by);
                vec![self.against('u', "le", distance, high - low)]
            }
            1 if x.bits < 64 => {
                let wide = self.resize(x, range, 64);
                vec![
                    self.against('s', "ge", wide, low),
                    self.against('s', "le", wide, high),
                ]
            }
            2 if x.bits < 64 => {
                let (wide, limit) = (self.resize(x, range, 64), self.text.constant(64, high));
                let above = self.text.with_constant("isub", wide, low);
                let below = self.text.binary("isub", limit, wide);
                vec![
                    self.against('s', "ge", above, 0),
                    self.against('s', "ge", below, 0),
                ]
            }
            3 if low == 0 => {
                let clamped = self.text.with_constant("umin", x, high);
                vec![Comparison::new('u', "eq", clamped, x)]
            }
            4 if low == 0 => {
                let quotient = self.text.with_constant("udiv", x, high + 1);
                vec![self.against('u', "eq", quotient, 0)]
            }
            5 if low == 0 => {
                let limit = self.text.constant(x.bits, high);
                let [_, borrow] = self.text.with_overflow("usub", limit, x);
                vec![self.against('u', "eq", borrow, 0)]
            }
            6 if low == 0 => {
                let other = self.unknown(x.bits);
                let limit = self.text.with_constant("umin", other, high + 1);
                vec![Comparison::new('u', "lt", x, limit)]
            }
            7 => {
                let upper = self
                    .text
                    .with_constant("ushr", x, (high + 1).ilog2().into());
                vec![self.against('u', "eq", upper, 0)]
            }
            8 => {
                let upper = self.text.with_constant("band", x, !high);
                vec![self.against('u', "eq", upper, 0)]
            }
            9 => vec![Comparison::new(
                'u',
                "eq",
                self.text.with_constant("band", x, high),
                x,
            )],
            10 => {
                let filled = self.text.with_constant("bor", x, high);
                vec![self.against('u', "eq", filled, high)]
            }
            _ => return None,
        })
    }

    /// One that holds only if so many bytes of the packet follow `place`.
    pub(super) fn indirect_packet_test(&mut self, place: Value, bytes: i64) -> Comparison {
        let end = self.packet_field(DATA_END);
        // The other two need to know of a pointer or an offset what only another function does.
        match self
            .dice
            .below(if self.is_before_any_call() { 3 } else { 1 })
        {
            0 => {
                let last = self.text.with_constant("iadd", place, bytes - 1);
                Comparison::new('u', "lt", last, end)
            }
            1 => Comparison::new(
                'u',
                "le",
                place,
                self.text.with_constant("isub", end, bytes),
            ),
            _ => {
                let rest = self.text.binary("isub", end, place);
                self.against('s', "ge", rest, bytes)
            }
        }
    }

    pub(super) fn against(
        &mut self,
        sign: char,
        relation: &'static str,
        x: Value,
        limit: i64,
    ) -> Comparison {
        Comparison::new(sign, relation, x, self.text.constant(x.bits, limit))
    }
}
