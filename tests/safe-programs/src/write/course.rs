//! What a loop carries from turn to turn: a counter, a pointer, or both.

use super::check::Comparison;
use super::text::Value;
use super::{Fact, Range, TABLE_BYTES, WIDTHS, Writer};
use crate::plan::{ProgramKind, Statement};

const STEPS: [i64; 4] = [1, 1, 4, 6];

/// How many turns a loop takes.
#[derive(Clone, Copy)]
struct Turns {
    count: Value,
    range: Range,
}

/// The first of the values that a loop carries is compared with a limit.
pub(super) struct Course {
    /// Where each starts, and its step.
    pub carried: Vec<(Value, i64)>,
    sign: char,
    relation: &'static str,
    limit: Value,
    /// The comparison is made at this width, as C's promotions make it.
    promoted: (&'static str, u32),
    /// What the body uses is the last of the carried values, and this far from it.
    distance: i64,
    /// What it is then added to.
    base: Option<Value>,
    pub fact: Fact,
    pub takes_a_turn: bool,
}

impl Writer<'_> {
    pub(super) fn counted_loop(&mut self, statement: &Statement) {
        let turns = self.turns();
        let course = match self.dice.below(8) {
            0..=2 => self.rising(turns),
            3 | 4 => self.falling(turns),
            7 if self.plan.kind == ProgramKind::Xdp => return self.packet_loop(turns, statement),
            _ => {
                let (table, size) = (self.given(Fact::Table), self.dice.pick(&[1, 4, 8, 12]));
                let shift = self.dice.pick(&[0, TABLE_BYTES - size * turns.range.high]);
                let start = self.text.with_constant("iadd", table, shift);
                let end = self.past_elements(start, turns, size);
                self.walk([start, end], turns, size, Fact::Element(size))
            }
        };
        self.write_loop(&course, statement);
    }

    fn turns(&mut self) -> Turns {
        let bits = self.dice.pick(&WIDTHS);
        let (most, form) = (self.dice.between(2, 4), self.dice.below(8));
        if form < 3 {
            let (count, range) = (self.text.constant(bits, most), Range::new(most, most));
            return Turns { count, range };
        }
        let x = self.unknown(bits);
        let (count, least, most) = match form {
            3 => (self.text.with_constant("band", x, 3), 0, 3),
            4 => {
                let others = self.text.with_constant("band", x, 3);
                (self.text.with_constant("iadd", others, 1), 1, 4)
            }
            5 => (self.text.with_constant("urem", x, most + 1), 0, most),
            6 => (self.limit(x, 'u', "min", most), 0, most),
            _ => {
                let count = self.limit(x, 's', "min", most);
                (self.limit(count, 's', "max", 1), 1, most)
            }
        };
        let range = Range::new(least, most);
        Turns { count, range }
    }

    /// `first + count * step`, which is folded if the count is a constant.
    fn after_turns(&mut self, Turns { count, range }: Turns, first: i64, step: i64) -> Value {
        if range.low == range.high {
            return self.text.constant(count.bits, first + range.low * step);
        }
        let product = match step {
            1 => count,
            _ => self.text.with_constant("imul", count, step),
        };
        match first {
            0 => product,
            _ => self.text.with_constant("iadd", product, first),
        }
    }

    fn course(
        &mut self,
        turns: Turns,
        carried: (Value, i64),
        relation: &'static str,
        limit: Value,
    ) -> Course {
        let is_promoted = limit.bits < 64 && self.dice.one_in(4);
        let bits = if is_promoted {
            self.dice.pick(&[32, 64])
        } else {
            limit.bits
        };
        let (sign, extension) =
            self.dice
                .pick(&[('u', "uextend"), ('s', "sextend"), ('s', "uextend")]);
        Course {
            carried: vec![carried],
            sign,
            relation,
            limit,
            promoted: (extension, bits),
            distance: 0,
            base: None,
            fact: Fact::Unknown,
            takes_a_turn: turns.range.low > 0,
        }
    }

    fn rising(&mut self, turns: Turns) -> Course {
        let (first, step) = (self.dice.pick(&[0, 0, 3]), self.dice.pick(&STEPS));
        let start = self.text.constant(turns.count.bits, first);
        let (relation, short) = match self.dice.pick(&["lt", "ne", "le"]) {
            "le" if first > 0 || turns.range.low > 0 => ("le", 1),
            "ne" => ("ne", 0),
            _ => ("lt", 0),
        };
        let limit = self.after_turns(turns, first - short, step);
        Course {
            fact: Fact::Bounded(Range::new(first, first + (turns.range.high - 1) * step)),
            ..self.course(turns, (start, step), relation, limit)
        }
    }

    fn falling(&mut self, turns: Turns) -> Course {
        let (bits, step, form) = (turns.count.bits, self.dice.pick(&STEPS), self.dice.below(6));
        let fact = Fact::Bounded(Range::new(0, (turns.range.high - 1) * step));
        if form < 3 {
            let (start, zero) = (
                self.after_turns(turns, 0, step),
                self.text.constant(bits, 0),
            );
            let relation = self.dice.pick(&["gt", "ne"]);
            let course = self.course(turns, (start, -step), relation, zero);
            return Course {
                fact,
                distance: -step,
                ..course
            };
        }
        // The counter passes zero.
        let (sign, relation, limit) = match form {
            3 => ('s', "ge", self.text.constant(bits, 0)),
            4 => ('s', "ne", self.text.constant(bits, -step)),
            _ => ('u', "lt", self.after_turns(turns, 0, step)),
        };
        let start = self.after_turns(turns, -step, step);
        let course = self.course(turns, (start, -step), relation, limit);
        let promoted = (
            if sign == 's' { "sextend" } else { "uextend" },
            course.promoted.1,
        );
        Course {
            fact,
            sign,
            promoted,
            ..course
        }
    }

    fn past_elements(&mut self, start: Value, turns: Turns, size: i64) -> Value {
        let count = self.resize(turns.count, turns.range, 64);
        let bytes = self.after_turns(Turns { count, ..turns }, 0, size);
        self.sum_of(start, bytes)
    }

    /// Over the elements of one size that lie between two pointers.
    fn walk(&mut self, [start, end]: [Value; 2], turns: Turns, size: i64, fact: Fact) -> Course {
        let is_unequal = self.dice.one_in(2);
        let relation = |order| if is_unequal { "ne" } else { order };
        let course = match self.dice.below(4) {
            0 => Course {
                sign: 'u',
                ..self.course(turns, (start, size), relation("lt"), end)
            },
            1 => Course {
                sign: 'u',
                distance: -size,
                ..self.course(turns, (end, -size), relation("gt"), start)
            },
            2 => {
                let zero = self.text.constant(turns.count.bits, 0);
                let mut course = self.course(turns, (turns.count, -1), relation("gt"), zero);
                course.carried.push((start, size));
                course
            }
            _ => {
                let (zero, bytes) = (
                    self.text.constant(turns.count.bits, 0),
                    self.after_turns(turns, 0, size),
                );
                Course {
                    base: Some(start),
                    ..self.course(turns, (zero, size), relation("lt"), bytes)
                }
            }
        };
        Course { fact, ..course }
    }

    /// One check before the loop covers all its turns.
    fn packet_loop(&mut self, turns: Turns, statement: &Statement) {
        let (start, size) = (self.packet_start(), self.dice.pick(&[1, 2, 4, 6]));
        let end = self.past_elements(start, turns, size);
        self.if_in_packet(end, |writer| {
            let course = writer.walk([start, end], turns, size, Fact::Packet(size));
            writer.write_loop(&course, statement);
        });
    }

    /// Whether the loop takes another turn, with these values.
    pub(super) fn goes_on(&mut self, course: &Course, values: &[Value]) -> Comparison {
        let (extension, bits) = course.promoted;
        let [left, right] =
            [values[0], course.limit].map(|it| self.text.resize(extension, it, bits));
        Comparison::new(course.sign, course.relation, left, right)
    }

    /// The value of which the course's fact holds in this turn.
    pub(super) fn current(&mut self, course: &Course, values: &[Value]) -> Value {
        let value = values[values.len() - 1];
        match course.base {
            Some(base) => {
                let index = self.text.resize("uextend", value, 64);
                self.sum_of(base, index)
            }
            None if course.distance == 0 => value,
            None => self.added(value, course.distance),
        }
    }

    pub(super) fn stepped(&mut self, course: &Course, values: &[Value]) -> Vec<Value> {
        let steps = course.carried.iter().zip(values);
        steps
            .map(|(&(_, step), &value)| self.added(value, step))
            .collect()
    }

    fn added(&mut self, value: Value, number: i64) -> Value {
        match self.dice.below(6) {
            3 | 4 if number < 0 => self.text.with_constant("isub", value, -number),
            5 if value.bits < 32 => {
                let word = self.text.resize("uextend", value, 32);
                let sum = self.text.with_constant("iadd", word, number);
                self.text.resize("uextend", sum, value.bits)
            }
            _ => self.text.with_constant("iadd", value, number),
        }
    }
}
