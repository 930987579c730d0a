//! How far a cursor lies from its limit at least.
//!
//! Each merge that carries it is supposed to have some room left, and that is lowered until every
//! edge keeps it. So the loops may have any shape.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value};
use rustc_hash::FxHashMap;

use super::{Cursor, Limit, Tests};
use crate::analysis::accesses::{Accesses, Pointer, Site};
use crate::clif::operands_of;
use crate::value::Order;

/// No cursor is supposed to have room for more of its shortest steps than this.
const MOST_STEPS: i64 = 4;

/// Nor does a test give it more than this, which keeps sums from overflowing.
const MOST_ROOM: u64 = 1 << 32;

/// Those that have been settled. The cursor of one may be the limit of the next.
pub(super) type Earlier<'a, 'b> = FxHashMap<Limit<'b>, Approach<'a, 'b>>;

pub(super) struct Approach<'a, 'b> {
    accesses: &'a Accesses<'b>,
    tests: &'a Tests<'b>,
    /// That of each merge that carries the cursor. Negative if it is not known.
    rooms: FxHashMap<Value, i64>,
    /// 1 if it rises, and -1 if it falls.
    pub direction: i64,
    /// Each merge's distance from the limit is a multiple of this.
    stride: i64,
    longest_step: i64,
    /// Where each cursor was last tested, if it had not passed the limit.
    tested: FxHashMap<Cursor, Site>,
}

impl<'a, 'b> Approach<'a, 'b> {
    pub fn find(
        accesses: &'a Accesses<'b>,
        tests: &'a Tests<'b>,
        earlier: &Earlier<'_, 'b>,
        reads: &mut usize,
    ) -> Option<Self> {
        let mut approach = Self {
            accesses,
            tests,
            rooms: FxHashMap::default(),
            direction: 1,
            stride: 1,
            longest_step: 1,
            tested: FxHashMap::default(),
        };
        let merges = approach.find_merges(reads)?;
        approach.settle(&merges, earlier, reads)?;
        // A test of what is left needs no whole number of strides.
        if approach.stride > 1
            && !tests.distances.is_empty()
            && approach.rooms.values().any(|&it| it < 0)
        {
            approach.stride = 1;
            approach.settle(&merges, earlier, reads)?;
        }
        Some(approach)
    }

    fn settle(
        &mut self,
        merges: &[Value],
        earlier: &Earlier<'_, 'b>,
        reads: &mut usize,
    ) -> Option<()> {
        let most = self.most_room();
        self.rooms.values_mut().for_each(|it| *it = most);
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for &merge in merges {
                for (choice, edge) in self.accesses.choices(merge) {
                    *reads = reads.checked_sub(1)?;
                    let room = self.room(choice, edge, earlier).unwrap_or(-1);
                    if room < self.rooms[&merge] {
                        self.rooms.insert(merge, room);
                        is_settled = false;
                    }
                }
            }
        }
        Some(())
    }

    /// A loop that is tested at its bottom starts with room for a whole step.
    fn most_room(&self) -> i64 {
        (MOST_STEPS * self.stride).max(self.longest_step / self.stride * self.stride)
    }

    /// Those that carry a tested cursor, the earliest first, unless no loop needs them.
    fn find_merges(&mut self, reads: &mut usize) -> Option<Vec<Value>> {
        let accesses = self.accesses;
        let mut pending = Vec::from_iter(self.tests.weak.iter().map(|it| it.cursor));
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
            } else if let Some(((from, _), _)) = self.as_leap(value) {
                steps.push(1);
                pending.push(from);
            }
        }
        // The rules for counters see to one that comes to a constant.
        let is_plain = matches!(merges[..], [only] if accesses.is_counter(only) && !accesses.has_hidden_start(only))
            && matches!(self.tests.limit, Limit::Number(_))
            && self.tests.weak.len() == 1
            && self.tests.distances.is_empty();
        let is_needed = matches!(self.tests.limit, Limit::PacketEnd(_))
            || merges.iter().any(|&it| accesses.header_of(it).is_some());
        if is_plain || !is_needed {
            return None;
        }
        let least = steps.iter().copied().min_by_key(|it| it.abs()).unwrap_or(1);
        self.direction = least.signum();
        self.longest_step = steps.iter().map(|it| it.abs()).fold(1, i64::max);
        if steps.iter().all(|it| it % least == 0) {
            self.stride = least.abs();
        }
        merges.sort_by_key(|&it| accesses.home(it));
        Some(merges)
    }

    /// Whether it is a merge throughout which the limit stays the same.
    fn is_carrier(&self, value: Value) -> bool {
        let accesses = self.accesses;
        accesses.choices(value).next().is_some()
            && match self.tests.limit {
                Limit::PacketEnd(epoch) => {
                    accesses.origin(value).object() == Some(Pointer::Packet(epoch))
                }
                Limit::InObject(..) | Limit::Number(..) => true,
                Limit::Moved(base, _) => {
                    let [made, merged] = [base, value].map(|it| accesses.home(it));
                    made != merged && accesses.graph.cfg.dominates(made, merged)
                }
            }
    }

    /// A carrier, a constant and one variable, if `value` is their sum.
    fn as_leap(&self, value: Value) -> Option<(Cursor, Value)> {
        let accesses = self.accesses;
        let (sum, last) = accesses.as_displaced(value);
        let [a, b] = operands_of(accesses.func, sum, Opcode::Iadd)?;
        [[a, b], [b, a]].into_iter().find_map(|[from, length]| {
            let (base, first) = accesses.as_displaced(from);
            self.is_carrier(base)
                .then_some(((base, first + last), length))
        })
    }

    pub fn carries(&self, cursor: Value) -> bool {
        (self.rooms).contains_key(&self.accesses.as_displaced(cursor).0)
    }

    /// Tells whether `cursor` is sure not to have passed the limit. Later tests may rest on that.
    pub fn note_test(&mut self, cursor: Value, site: Site, earlier: &Earlier<'_, 'b>) -> bool {
        let is_within = self.room(cursor, site, earlier).is_some();
        (self.tested).extend(is_within.then_some((self.accesses.as_displaced(cursor), site)));
        is_within
    }

    /// The least distance from `value` to the limit, if it has not passed that.
    fn room(&self, value: Value, site: Site, earlier: &Earlier<'_, 'b>) -> Option<i64> {
        let (base, by) = self.accesses.as_displaced(value);
        if self.rooms.contains_key(&base) {
            return self.room_of_carried((base, by), site);
        }
        let previous = (self.tested.get(&(base, by - self.direction)))
            .filter(|&&it| self.stride == 1 && self.accesses.dominates(it, site));
        let after_previous = previous.map(|_| self.by_inequalities((base, by), -1, site));
        let room = (after_previous.filter(|&it| it >= 0))
            .or_else(|| self.room_after_leap(value, site))
            .or_else(|| self.room_by_earlier(value, site, earlier))
            .or_else(|| self.room_at_start(value, site))?;
        Some(self.by_inequalities((base, by), room, site)).filter(|&it| it >= 0)
    }

    fn room_of_carried(&self, (base, by): Cursor, site: Site) -> Option<i64> {
        // A step back might wrap.
        let (room, step) = (*self.rooms.get(&base)?, by * self.direction);
        (room >= 0 && step >= 0).then_some(())?;
        let room = self.by_inequalities((base, 0), room, site);
        Some(self.by_distances(base, room, site) - step).filter(|&it| it >= 0)
    }

    /// What has not passed the limit has as much room as its distance is found to be.
    fn by_distances(&self, base: Value, room: i64, site: Site) -> i64 {
        let (accesses, all) = (self.accesses, self.tests.distances.get(&base));
        let tested = all.into_iter().flatten().filter(|&&(by, distance)| {
            self.direction > 0
                && (0..=room).contains(&by)
                && accesses.checks_of(distance, site).next().is_some()
        });
        let found = tested.map(|&(by, distance)| {
            let range = accesses.bounds(distance, site, false).actual;
            let least = range.interval(Order::U64).min;
            (by + least.min(MOST_ROOM) as i64) / self.stride * self.stride
        });
        found.fold(room, i64::max)
    }

    /// What has some room, and is found not to have just that, has a stride more.
    fn by_inequalities(&self, (base, by): Cursor, mut room: i64, site: Site) -> i64 {
        let is_unequal = |it: IntCC| it != IntCC::Equal && it == it.without_equal();
        while room < 2 * MOST_STEPS * self.stride
            && (self.conditions((base, by + room * self.direction), site)).any(is_unequal)
        {
            room += self.stride;
        }
        room
    }

    /// For a step whose length has been compared with what is left.
    fn room_after_leap(&self, value: Value, site: Site) -> Option<i64> {
        let accesses = self.accesses;
        let ((base, by), length) = self.as_leap(value)?;
        let mut checks = accesses
            .checks_of(length, site)
            .filter(|it| it.lhs == length && it.cond.without_equal() == IntCC::UnsignedLessThan);
        let room = checks.find_map(|check| {
            let [limit, from] = operands_of(accesses.func, check.rhs?, Opcode::Isub)?;
            let from = Some(accesses.as_displaced(from))
                .filter(|it| it.0 == base && accesses.as_limit(limit) == self.tests.limit)?;
            self.room_of_carried(from, site)?;
            Some(from.1 - by + i64::from(check.is_unequal()))
        });
        room.filter(|_| by >= 0 && (self.direction, self.stride) == (1, 1))
    }

    /// For the other end of a range that an earlier loop has made shorter.
    fn room_by_earlier(&self, value: Value, site: Site, earlier: &Earlier<'_, 'b>) -> Option<i64> {
        let other = (earlier.get(&self.accesses.as_limit(value)))
            .filter(|it| it.direction == -self.direction && it.stride % self.stride == 0)?;
        (other.room_of_carried(self.accesses.as_displaced(self.tests.value), site))
            .filter(|it| it % self.stride == 0)
    }

    /// By a check or a proof. It may be a few steps below zero.
    fn room_at_start(&self, value: Value, site: Site) -> Option<i64> {
        let (accesses, pair) = (self.accesses, [value, self.tests.value]);
        let before = [IntCC::UnsignedLessThan, IntCC::UnsignedGreaterThan];
        let mut conditions = self.conditions(accesses.as_displaced(value), site);
        if self.stride == 1
            && conditions.any(|it| it.without_equal() == before[usize::from(self.direction < 0)])
        {
            return Some(0);
        }
        let epoch = match self.tests.limit {
            Limit::PacketEnd(epoch) => Some(epoch),
            _ => None,
        };
        let mut prover = accesses.prover(site, epoch);
        let beyond = match (epoch, pair.map(|it| accesses.origin(it).object())) {
            (Some(epoch), [object, _]) if object == Some(Pointer::Packet(epoch)) => {
                prover.excess(value)?
            }
            (None, [None, None]) => prover.ordered(pair, false)?,
            (None, _) if accesses.are_near(pair) => prover.distance(pair)?,
            _ => return None,
        };
        let room = beyond.times(-self.direction)?;
        let (span, most) = (room.span()?, self.most_room());
        prover.is_multiple(&room, self.stride).then_some(())?;
        let mut proved = [self.stride, 0].into_iter().filter(|&it| it > span.min);
        (proved.find(|&it| prover.is_at_least(&room, it + 1 - self.stride)))
            .or((span.min >= -most)
                .then(|| span.min.min(most).div_euclid(self.stride) * self.stride))
    }

    /// How the checks that hold at `site` have found `cursor` to compare with the limit.
    fn conditions(&self, cursor: Cursor, site: Site) -> impl Iterator<Item = IntCC> {
        let (accesses, copies) = (self.accesses, self.tests.copies.get(&cursor));
        let checks = (copies.into_iter().flatten()).flat_map(move |&copy| {
            (accesses.checks_of(copy, site)).filter(move |it| it.lhs == copy)
        });
        checks
            .filter(|it| {
                it.rhs
                    .is_some_and(|it| accesses.as_limit(it) == self.tests.limit)
            })
            .map(|it| it.cond)
    }
}
