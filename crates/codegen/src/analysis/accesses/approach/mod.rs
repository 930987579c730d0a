//! Cursors that come up to a limit and never pass it, since it is looked for before each step.
//!
//! A slice's iterator asks only `p == end`, or whether `end - p` is enough as an unsigned number.
//! Neither bounds `p`, unless it is known not to lie beyond `end`. Then a stronger test does as well.

mod room;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use self::room::Approach;
use super::{Accesses, Pointer, Source, Span};
use crate::clif::{is_equality, operands_of, signed_order};

/// How many choices are read for each instruction of the function, which keeps the time linear.
const READS_PER_INSTRUCTION: usize = 8;

/// How many copies of one cursor are asked for their checks.
const MOST_COPIES: usize = 8;

/// A limit, in a form that is the same wherever it is made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Limit<'a> {
    Number(i64),
    PacketEnd(u32),
    InObject(Source<'a>, i32),
    Moved(Value, i64),
}

/// A value plus a constant.
type Cursor = (Value, i64);

/// The comparisons with one limit.
struct Tests<'a> {
    limit: Limit<'a>,
    /// One of the values that it is.
    value: Value,
    weak: Vec<WeakTest>,
    /// The values that are compared with it in any way.
    copies: FxHashMap<Cursor, Vec<Value>>,
    /// For each base of a cursor, its constant and its tested distance from the limit.
    distances: FxHashMap<Value, Vec<(i64, Value)>>,
}

/// One that tells more if the cursor has not passed the limit.
struct WeakTest {
    inst: Inst,
    cond: IntCC,
    cursor: Value,
    /// The index of the operand that is the cursor, or its distance from the limit.
    side: usize,
    is_of_distance: bool,
}

impl<'a> Accesses<'a> {
    /// The comparisons that keep their outcomes with a condition that tells more, each with that.
    pub fn stronger_tests(&self) -> Vec<(Inst, IntCC)> {
        let mut reads = READS_PER_INSTRUCTION * self.func.dfg.num_insts();
        let (all, mut earlier, mut found) =
            (self.tests_by_limit(), FxHashMap::default(), Vec::new());
        for tests in &all {
            let Some(mut approach) = Approach::find(self, tests, &earlier, &mut reads) else {
                continue;
            };
            for test in &tests.weak {
                // An upper limit of a length tells more without a sign.
                if approach.note_test(test.cursor, self.site(test.inst), &earlier)
                    && (!test.is_of_distance || approach.carries(test.cursor))
                {
                    found.extend(test.stronger(approach.direction).map(|it| (test.inst, it)));
                }
            }
            earlier.insert(tests.limit, approach);
        }
        found
    }

    /// In the order of their first tests.
    fn tests_by_limit(&self) -> Vec<Tests<'a>> {
        let (mut all, mut indices) = (Vec::new(), FxHashMap::default());
        let may_have_any = !self.graph.cfg.cycles.is_empty() || self.equates_packet_end();
        for inst in self.instructions().take_while(|_| may_have_any) {
            let InstructionData::IntCompare { cond, args, .. } = self.func.dfg.insts[inst] else {
                continue;
            };
            for side in (0..2).filter(|_| args.iter().all(|&it| self.is_whole(it))) {
                let distance = self.as_tested_distance(inst, side);
                let [value, cursor] = distance.unwrap_or([args[1 - side], args[side]]);
                let (base, by) = self.as_displaced(cursor);
                if self.signed(cursor).is_some()
                    || (self.signed(value).is_some()
                        && !self.has_hidden_start(base)
                        && !self.goes_unevenly(base))
                {
                    continue;
                }
                let limit = self.as_limit(value);
                let index = *indices.entry(limit).or_insert_with(|| {
                    let (weak, copies, distances) = Default::default();
                    all.push(Tests {
                        limit,
                        value,
                        weak,
                        copies,
                        distances,
                    });
                    all.len() - 1
                });
                let tests: &mut Tests = &mut all[index];
                if is_equality(cond) || (distance.is_some() && signed_order(cond) != cond) {
                    tests.weak.push(WeakTest {
                        inst,
                        cond,
                        cursor,
                        side,
                        is_of_distance: distance.is_some(),
                    });
                }
                if distance.is_some() {
                    let distances = tests.distances.entry(base).or_default();
                    distances.extend((distances.len() < MOST_COPIES).then_some((by, args[side])));
                }
                let copies = tests.copies.entry((base, by)).or_default();
                if copies.len() < MOST_COPIES && !copies.contains(&cursor) {
                    copies.push(cursor);
                }
            }
        }
        all
    }

    /// The halves of two addresses may lie in another order.
    fn is_whole(&self, value: Value) -> bool {
        match self.origin(value).object() {
            Some(_) => self.ty(value) == I64,
            None => self.ty(value).bits() <= 64,
        }
    }

    /// The verifier follows any other counter to a constant, or has the rules for steps of one.
    fn has_hidden_start(&self, value: Value) -> bool {
        self.carried(value).is_some_and(|it| {
            it.step.is_some_and(|it| it.abs() > 1) && self.signed(it.start).is_none()
        }) && self.origin(value).object().is_none()
    }

    /// Whether it is a loop's number that each turn moves by one of several constants, or the next turn's.
    fn goes_unevenly(&self, value: Value) -> bool {
        let first = |merged| Some(self.as_displaced(self.few_choices(merged)?.next()?.0).0);
        let number = self.carried(first(value).unwrap_or(value));
        number.is_some_and(|it| {
            it.step.is_none() && self.signed(it.start).is_none() && first(it.next) == Some(it.value)
        }) && self.origin(value).is_number()
    }

    /// The limit and the cursor, if `test` finds the order of their difference at `side`, and a sign
    /// matters to that only if the cursor has passed the limit.
    fn as_tested_distance(&self, test: Inst, side: usize) -> Option<[Value; 2]> {
        let (args, cond) = (
            self.func.dfg.inst_args(test),
            self.func.dfg.insts[test].cond_code()?,
        );
        let is_ordered = !is_equality(cond) || self.signed(args[1 - side]) == Some(0);
        let pair = operands_of(self.func, args[side], Opcode::Isub).filter(|it| {
            is_ordered
                && self.ty(it[0]).bits() >= 32
                && self.is_whole(it[0])
                && self.is_whole(it[1])
        })?;
        let is_natural = |value| {
            self.origin(value).object().is_none()
                && Span::of(&self.bounds(value, self.site(test), true).actual).min >= 0
        };
        let is_to_end = || self.as_packet_length(args[side]).is_some() && self.stays_near(pair[1]);
        ((self.are_near(pair) || is_to_end() || is_natural(pair[0])) && is_natural(args[1 - side]))
            .then_some(pair)
    }

    fn as_limit(&self, value: Value) -> Limit<'a> {
        let (origin, (base, by)) = (self.origin(value), self.address(value).base);
        match (origin.object(), origin.offset()) {
            (None, _) => self
                .signed(value)
                .map_or(Limit::Moved(value, 0), Limit::Number),
            (Some(Pointer::PacketEnd(epoch)), _) if self.is_packet_end(value, epoch) => {
                Limit::PacketEnd(epoch)
            }
            (_, Some(offset))
                if let Some(source @ (Source::Slot(_) | Source::Symbol(_))) =
                    self.source(value) =>
            {
                Limit::InObject(source, offset)
            }
            _ => Limit::Moved(base, by),
        }
    }

    fn as_displaced(&self, value: Value) -> Cursor {
        if self.origin(value).object().is_some() {
            return self.address(value).base;
        }
        let stepped = operands_of(self.func, value, Opcode::Iadd)
            .and_then(|[base, by]| Some((base, i32::try_from(self.signed(by)?).ok()?.into())));
        stepped.unwrap_or((value, 0))
    }
}

impl WeakTest {
    fn stronger(&self, direction: i64) -> Option<IntCC> {
        use IntCC::*;
        let is_short = match self.is_of_distance {
            true => (direction > 0).then_some([SignedGreaterThan, SignedLessThan][self.side])?,
            false if (direction > 0) == (self.side == 0) => UnsignedLessThan,
            false => UnsignedGreaterThan,
        };
        Some(match self.cond {
            NotEqual => is_short,
            Equal => is_short.complement(),
            order => signed_order(order),
        })
    }
}
