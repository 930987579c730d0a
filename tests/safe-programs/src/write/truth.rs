//! The ways in which front ends spell `!`, `&&`, `||` and a conversion to `bool`.

use super::Writer;
use super::text::Value;

impl Writer<'_> {
    /// Both are bytes that are 0 or 1, and so is the result.
    pub(super) fn junction(&mut self, needs_both: bool, a: Value, b: Value) -> Value {
        match (self.dice.below(8), needs_both) {
            (form @ (0 | 1), _) => {
                let decided = if form == 0 {
                    a
                } else {
                    self.text.constant(8, (!needs_both).into())
                };
                self.select(
                    a,
                    if needs_both {
                        [b, decided]
                    } else {
                        [decided, b]
                    },
                )
            }
            (2, _) => {
                let [a, b] = [a, b].map(|it| self.text.resize("uextend", it, 32));
                let word = (self.text).binary(if needs_both { "band" } else { "bor" }, a, b);
                self.tested('u', "ne", word, 0)
            }
            (3, true) => {
                let opposite = self.negation(b);
                let inverse = self.text.value(8, format_args!("bnot {opposite}"));
                self.text.binary("band", a, inverse)
            }
            (_, true) => self.text.binary("band", a, b),
            (_, false) => self.text.binary("bor", a, b),
        }
    }

    pub(super) fn negation(&mut self, truth: Value) -> Value {
        match self.dice.below(7) {
            0 => self.tested('u', "eq", truth, 0),
            1 => self.tested('u', "ne", truth, 1),
            2 => self.select_constant(truth, [0, 1]),
            3 => {
                let one = self.text.constant(8, 1);
                self.text.binary("isub", one, truth)
            }
            4 => {
                let inverse = self.text.value(8, format_args!("bnot {truth}"));
                self.text.with_constant("band", inverse, 1)
            }
            5 => {
                let word = self.text.resize("uextend", truth, 64);
                let flipped = self.text.with_constant("bxor", word, 1);
                self.text.resize("uextend", flipped, 8)
            }
            _ => self.text.with_constant("bxor", truth, 1),
        }
    }

    /// The same truth, perhaps after it has been a number of the front end's language.
    pub(super) fn respelt(&mut self, truth: Value) -> Value {
        let bits = self.dice.pick(&[32, 64]);
        match self.dice.below(24) {
            0 => self.select_constant(truth, [1, 0]),
            1 => self.text.with_constant("band", truth, 1),
            2 => {
                let word = self.text.resize("uextend", truth, bits);
                let (relation, limit) = self.dice.pick(&[("ne", 0), ("eq", 1), ("gt", 0)]);
                self.tested('s', relation, word, limit)
            }
            3 => {
                let word = self.text.resize("uextend", truth, bits);
                self.text.resize("uextend", word, 8)
            }
            4 => {
                let mask = self.text.value(bits, format_args!("bmask.i{bits} {truth}"));
                let relation = self.dice.pick(&["ne", "lt"]);
                self.tested('s', relation, mask, 0)
            }
            5 | 6 => {
                let opposite = self.negation(truth);
                self.negation(opposite)
            }
            _ => truth,
        }
    }

    fn tested(&mut self, sign: char, relation: &'static str, value: Value, limit: i64) -> Value {
        let comparison = self.against(sign, relation, value, limit);
        self.compare(comparison)
    }

    fn select_constant(&mut self, tested: Value, arms: [i64; 2]) -> Value {
        let arms = arms.map(|it| self.text.constant(8, it));
        self.select(tested, arms)
    }

    pub(super) fn select(&mut self, tested: Value, [a, b]: [Value; 2]) -> Value {
        self.text
            .value(a.bits, format_args!("select {tested}, {a}, {b}"))
    }
}
