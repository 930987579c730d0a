//! Cursors that come up to a limit and never pass it, since it is looked for before each step.
//!
//! A slice's iterator asks only `p == end`, and a scanner does so in many places. Each block
//! parameter that carries the cursor is supposed to have some room left, and that is lowered until
//! every edge keeps it. So the loops may have any shape.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::{Accesses, Pointer, Site, Source};
use crate::clif::{is_equality, operands_of};

/// No cursor is supposed to have room for more steps than this.
const MOST_STEPS: i64 = 4;

/// How many choices are read for each instruction of the function, which keeps the time linear.
const READS_PER_INSTRUCTION: usize = 8;

/// How many copies of one cursor are asked for their checks.
const MOST_COPIES: usize = 8;

/// A limit, in a form that is the same wherever it is made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Limit<'a> {
    PacketEnd(u32),
    InObject(Source<'a>, i32),
    Moved(Value, i64),
}

/// A value plus a constant.
type Cursor = (Value, i64);

/// The comparisons with one limit.
struct Tests {
    /// One of the values that it is.
    limit: Value,
    /// Each test for equality, and which of its operands is the cursor.
    equalities: Vec<(Inst, usize)>,
    copies: FxHashMap<Cursor, Vec<Value>>,
}

struct Approach<'a, 'b> {
    accesses: &'a Accesses<'b>,
    limit: Limit<'b>,
    tests: &'a Tests,
    /// The least distance from the limit of each merge that carries the cursor. Negative if it is not known.
    rooms: FxHashMap<Value, i64>,
    /// 1 if it rises, and -1 if it falls.
    direction: i64,
    /// Each distance is a multiple of this.
    stride: i64,
}

impl<'a> Accesses<'a> {
    /// The tests for equality that an order can replace, each with that order.
    pub fn orders_for_equalities(&self) -> Vec<(Inst, IntCC)> {
        let mut reads = READS_PER_INSTRUCTION * self.func.dfg.num_insts();
        let mut orders = Vec::new();
        for (limit, tests) in &self.tests_by_limit() {
            if let Some(approach) = Approach::find(self, *limit, tests, &mut reads) {
                let order = |&(inst, side)| Some((inst, approach.order_for(inst, side)?));
                orders.extend(tests.equalities.iter().filter_map(order));
            }
        }
        orders
    }

    fn tests_by_limit(&self) -> Vec<(Limit<'a>, Tests)> {
        let (mut all, mut indices) = (Vec::new(), FxHashMap::default());
        let has_loops = !self.graph.cfg.cycles.is_empty();
        for inst in self.instructions().take_while(|_| has_loops) {
            let InstructionData::IntCompare { cond, args, .. } = self.func.dfg.insts[inst] else {
                continue;
            };
            let is_variable = |&it: &Value| self.ty(it).bits() <= 64 && self.signed(it).is_none();
            for side in (0..2).filter(|_| args.iter().all(is_variable)) {
                let limit = self.as_limit(args[1 - side]);
                let index = *indices.entry(limit).or_insert_with(|| {
                    let tests = Tests {
                        limit: args[1 - side],
                        equalities: Vec::new(),
                        copies: FxHashMap::default(),
                    };
                    all.push((limit, tests));
                    all.len() - 1
                });
                let tests: &mut Tests = &mut all[index].1;
                (tests.equalities).extend(is_equality(cond).then_some((inst, side)));
                let copies = tests
                    .copies
                    .entry(self.as_displaced(args[side]))
                    .or_default();
                if copies.len() < MOST_COPIES && !copies.contains(&args[side]) {
                    copies.push(args[side]);
                }
            }
        }
        all
    }

    fn as_limit(&self, value: Value) -> Limit<'a> {
        let (origin, (base, by)) = (self.origin(value), self.address(value).base);
        match (origin.object(), origin.offset()) {
            (None, _) => Limit::Moved(value, 0),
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

impl<'a, 'b> Approach<'a, 'b> {
    fn find(
        accesses: &'a Accesses<'b>,
        limit: Limit<'b>,
        tests: &'a Tests,
        reads: &mut usize,
    ) -> Option<Self> {
        let mut approach = Self {
            accesses,
            limit,
            tests,
            rooms: FxHashMap::default(),
            direction: 1,
            stride: 1,
        };
        let merges = approach.find_merges(reads)?;
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for &merge in &merges {
                for (choice, edge) in accesses.choices(merge) {
                    *reads = reads.checked_sub(1)?;
                    let room = approach.room(choice, edge).unwrap_or(-1);
                    if room < approach.rooms[&merge] {
                        approach.rooms.insert(merge, room);
                        is_settled = false;
                    }
                }
            }
        }
        Some(approach)
    }

    /// Those that carry a tested cursor, the earliest first, unless no loop needs them.
    fn find_merges(&mut self, reads: &mut usize) -> Option<Vec<Value>> {
        let accesses = self.accesses;
        let tested = |&(inst, side): &(Inst, usize)| accesses.func.dfg.inst_args(inst)[side];
        let mut pending = Vec::from_iter(self.tests.equalities.iter().map(tested));
        let (mut merges, mut steps) = (Vec::new(), Vec::new());
        while let Some(value) = pending.pop() {
            *reads = reads.checked_sub(1)?;
            let (base, step) = accesses.as_displaced(value);
            if self.is_carrier(base) {
                steps.extend((step != 0).then_some(step));
                if self.rooms.insert(base, 0).is_none() {
                    merges.push(base);
                    pending.extend(accesses.choices(base).map(|it| it.0));
                }
            }
        }
        // The rules for counters see to the loops that have no other way to move their cursor.
        let is_plain = matches!(merges[..], [only] if accesses.is_counter(only))
            && !matches!(self.limit, Limit::PacketEnd(_))
            && self.tests.equalities.len() == 1;
        if is_plain || merges.iter().all(|&it| accesses.header_of(it).is_none()) {
            return None;
        }
        let least = steps.iter().copied().min_by_key(|it| it.abs()).unwrap_or(1);
        self.direction = least.signum();
        if steps.iter().all(|it| it % least == 0) {
            self.stride = least.abs();
        }
        (self.rooms.values_mut()).for_each(|it| *it = MOST_STEPS * self.stride);
        merges.sort_by_key(|&it| accesses.home(it));
        Some(merges)
    }

    /// Whether it is a merge throughout which the limit stays the same.
    fn is_carrier(&self, value: Value) -> bool {
        let accesses = self.accesses;
        accesses.choices(value).next().is_some()
            && match self.limit {
                Limit::PacketEnd(epoch) => {
                    accesses.origin(value).object() == Some(Pointer::Packet(epoch))
                }
                Limit::InObject(..) => true,
                Limit::Moved(base, _) => {
                    let [made, merged] = [base, value].map(|it| accesses.home(it));
                    made != merged && accesses.graph.cfg.dominates(made, merged)
                }
            }
    }

    /// The least distance from `value` to the limit, if it has not passed that.
    fn room(&self, value: Value, site: Site) -> Option<i64> {
        let (base, by) = self.accesses.as_displaced(value);
        let (cursor, mut room, step) = match self.rooms.get(&base) {
            // A step back might wrap.
            Some(&room) if room < 0 || by * self.direction < 0 => return None,
            Some(&room) => (0, room, by * self.direction),
            None => (by, self.room_at_start(value, site)?, 0),
        };
        let is_short = |room| {
            let cursor = (base, cursor + room * self.direction);
            self.conditions(cursor, site)
                .any(|it| it != IntCC::Equal && it == it.without_equal())
        };
        while room < MOST_STEPS * self.stride + step && is_short(room) {
            room += self.stride;
        }
        Some(room - step).filter(|&it| it >= 0)
    }

    /// The same for a value that no merge leads to, by a check or a proof. It may be a few steps below zero.
    fn room_at_start(&self, value: Value, site: Site) -> Option<i64> {
        let (accesses, limit) = (self.accesses, self.tests.limit);
        let before = [IntCC::UnsignedLessThan, IntCC::UnsignedGreaterThan];
        let mut conditions = self.conditions(accesses.as_displaced(value), site);
        if self.stride == 1
            && conditions.any(|it| it.without_equal() == before[usize::from(self.direction < 0)])
        {
            return Some(0);
        }
        let (mut prover, beyond);
        if let Limit::PacketEnd(epoch) = self.limit {
            (accesses.origin(value).object() == Some(Pointer::Packet(epoch))).then_some(())?;
            prover = accesses.prover(site, Some(epoch));
            beyond = prover.excess(value)?;
        } else {
            let pair = [value, limit];
            prover = accesses.prover(site, None);
            beyond = match pair.map(|it| accesses.origin(it).object().is_some()) {
                [false, false] => prover.ordered(pair, false)?,
                _ if accesses.share_a_source(pair)
                    && pair.iter().all(|&it| accesses.stays_near(it)) =>
                {
                    prover.distance(pair)?
                }
                _ => return None,
            };
        }
        let room = beyond.times(-self.direction)?;
        let least = room
            .span()
            .filter(|_| room.is_multiple_of(self.stride))?
            .min;
        match least {
            ..0 if prover.is_at_least(&room, 0) => Some(0),
            _ if least < -MOST_STEPS * self.stride => None,
            _ => Some(least.min(MOST_STEPS * self.stride)),
        }
    }

    /// How the checks that hold at `site` have found `cursor` to compare with the limit.
    fn conditions(&self, cursor: Cursor, site: Site) -> impl Iterator<Item = IntCC> {
        let (accesses, copies) = (self.accesses, self.tests.copies.get(&cursor));
        let checks = (copies.into_iter().flatten()).flat_map(move |&copy| {
            (accesses.checks_of(copy, site)).filter(move |it| it.lhs == copy)
        });
        checks
            .filter(|it| it.rhs.is_some_and(|it| accesses.as_limit(it) == self.limit))
            .map(|it| it.cond)
    }

    fn order_for(&self, test: Inst, side: usize) -> Option<IntCC> {
        let accesses = self.accesses;
        let InstructionData::IntCompare { cond, args, .. } = accesses.func.dfg.insts[test] else {
            return None;
        };
        self.room(args[side], accesses.site(test))?;
        let is_short = match (self.direction > 0) == (side == 0) {
            true => IntCC::UnsignedLessThan,
            false => IntCC::UnsignedGreaterThan,
        };
        Some(match cond {
            IntCC::NotEqual => is_short,
            _ => is_short.complement(),
        })
    }
}
