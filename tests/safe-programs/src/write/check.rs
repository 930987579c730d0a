//! Null checks, packet checks and range checks, alone and joined.

use super::text::{Block, Value};
use super::{Fact, Item, Range, Writer};
use crate::plan::{Checks, ProgramKind, Statement};

#[derive(Clone, Copy)]
pub(super) struct Comparison {
    /// `s` or `u`.
    sign: char,
    relation: &'static str,
    left: Value,
    right: Value,
}

impl Comparison {
    pub(super) fn new(sign: char, relation: &'static str, left: Value, right: Value) -> Self {
        Comparison {
            sign,
            relation,
            left,
            right,
        }
    }

    pub(super) fn negated(self) -> Self {
        let relation = match self.relation {
            "lt" => "ge",
            "le" => "gt",
            "gt" => "le",
            "ge" => "lt",
            "eq" => "ne",
            _ => "eq",
        };
        Comparison { relation, ..self }
    }

    fn mirrored(self) -> Self {
        let relation = match self.relation {
            "lt" => "gt",
            "le" => "ge",
            "gt" => "lt",
            "ge" => "le",
            symmetric => symmetric,
        };
        Comparison::new(self.sign, relation, self.right, self.left)
    }
}

/// Something to make sure of.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    item: Item,
    fact: Fact,
    /// How to test a range.
    is_signed: bool,
}

impl Goal {
    fn of_pointer(item: Item, fact: Fact) -> Goal {
        Goal {
            item,
            fact,
            is_signed: false,
        }
    }
}

/// A value to branch on, and whether the check passes when it is not zero.
type Condition = (Value, bool);

impl Writer<'_> {
    pub(super) fn check(&mut self, statement: &Statement) {
        let count = self.dice.pick(&[1, 1, 1, 2, 2, 3]);
        let goals: Vec<Goal> = (0..count).map(|_| self.goal()).collect();
        let early = self.dice.one_in(4).then(|| self.conditions(&goals));
        self.statements(&statement.before);
        let early_place = match goals[0].fact {
            Fact::Bounded(range) if self.dice.one_in(8) => {
                Some(self.unchecked_element(goals[0].item.value, range))
            }
            _ => None,
        };
        let conditions = early.unwrap_or_else(|| self.conditions(&goals));
        self.guard(&conditions, |writer| {
            early_place.into_iter().for_each(|it| writer.access(it));
            let learn = |goal: &Goal| writer.learn(goal.item, goal.fact);
            let checked: Vec<Item> = goals.iter().map(learn).collect();
            writer.use_after(checked[0], &statement.body);
            for &item in &checked[1..] {
                writer.use_after(item, &[]);
            }
        });
    }

    /// Checks that a few bytes follow an offset in the packet, and uses them.
    pub(super) fn check_packet_at(&mut self, offset: Value) {
        let (start, bytes) = (
            self.packet_start(),
            self.dice.pick(&[1, 1, 2, 3, 4, 8, 11, 16]),
        );
        let place = self.text.binary("iadd", start, offset);
        let (item, fact) = (self.remember(place, Fact::Packet(0)), Fact::Packet(bytes));
        let conditions = if self.dice.one_in(4) {
            let past = self.text.with_constant("iadd", offset, bytes);
            let past = self.text.binary("iadd", start, past);
            let comparison = Comparison::new('u', "le", past, self.packet_end());
            vec![self.join(&[comparison])]
        } else {
            self.conditions(&[Goal::of_pointer(item, fact)])
        };
        self.guard(&conditions, |writer| {
            let checked = writer.learn(item, fact);
            writer.use_after(checked, &[]);
        });
    }

    /// Writes `passed` where `place` has been shown not to lie beyond the packet's end.
    pub(super) fn if_in_packet(&mut self, place: Value, passed: impl FnOnce(&mut Self)) {
        let comparison = Comparison::new('u', "le", place, self.packet_end());
        let condition = self.join(&[comparison]);
        self.guard(&[condition], passed);
    }

    fn goal(&mut self) -> Goal {
        match self.dice.below(6) {
            3 => Goal::of_pointer(self.nullable(), Fact::Table),
            4 | 5 if self.plan.kind == ProgramKind::Xdp => {
                Goal::of_pointer(self.packet_place(), Fact::Packet(self.dice.between(1, 40)))
            }
            _ => {
                let is_equality = self.dice.one_in(12);
                let item = self.number();
                if self.dice.one_in(4) {
                    // The same extension will be computed again after the check.
                    self.observe(item.value);
                }
                let is_signed = self.dice.one_in(2);
                let mut range = self.any_range(is_signed);
                if is_equality {
                    range.high = range.low;
                } else if range.high == range.low {
                    range.high += 1;
                } else if self.dice.one_in(8) {
                    range = Range::new(0, (1 << self.dice.between(1, 6)) - 1);
                }
                Goal {
                    item,
                    fact: Fact::Bounded(range),
                    is_signed,
                }
            }
        }
    }

    fn packet_place(&mut self) -> Item {
        let known = self.reuse(|item| matches!(item.fact, Fact::Packet(_)));
        let mut place = known.map_or_else(|| self.packet_start(), |item| item.value);
        if self.dice.one_in(2) {
            place = self
                .text
                .with_constant("iadd", place, self.dice.between(1, 20));
        }
        let index = self.find(|item| item.range().is_some_and(|range| range.low >= 0));
        if let Some(index) = index.filter(|_| self.dice.one_in(2)) {
            let offset = self.text.resize("uextend", index.value, 64);
            place = self.text.binary("iadd", place, offset);
        }
        match known {
            Some(item) if item.value == place => item,
            _ => self.remember(place, Fact::Packet(0)),
        }
    }

    /// The comparisons that all hold when a goal is met.
    fn comparisons(
        &mut self,
        Goal {
            item,
            fact,
            is_signed,
        }: Goal,
    ) -> Vec<Comparison> {
        let x = item.value;
        let is_indirect = self.dice.one_in(4);
        match fact {
            Fact::Packet(bytes) if is_indirect => vec![self.indirect_packet_test(x, bytes)],
            Fact::Bounded(range)
                if is_indirect && let Some(all) = self.indirect_range_test(x, range) =>
            {
                all
            }
            Fact::Packet(1) if self.dice.one_in(2) => {
                vec![Comparison::new('u', "lt", x, self.packet_end())]
            }
            Fact::Packet(bytes) => {
                let past = self.text.with_constant("iadd", x, bytes);
                let relation = self.dice.pick(&["le", "le", "lt"]);
                vec![Comparison::new('u', relation, past, self.packet_end())]
            }
            Fact::Bounded(Range { low, high }) => {
                let sign = if is_signed { 's' } else { 'u' };
                let mut limits = vec![self.dice.pick(&[("le", high), ("lt", high + 1)])];
                if low == high {
                    limits = vec![("eq", low)];
                } else if is_signed || low > 0 {
                    let lower = self.dice.pick(&[("ge", low), ("gt", low - 1)]);
                    limits.insert(self.dice.below(2) as usize, lower);
                }
                // A sum is checked, and its term is used.
                let addend = match self.dice.one_in(6) && x.bits > 8 && (is_signed || low > 0) {
                    true => self.dice.between(1, 40),
                    false => 0,
                };
                let x = if addend == 0 {
                    x
                } else {
                    self.text.with_constant("iadd", x, addend)
                };
                let comparison = |(relation, limit)| {
                    Comparison::new(
                        sign,
                        relation,
                        x,
                        self.text.constant(x.bits, limit + addend),
                    )
                };
                limits.into_iter().map(comparison).collect()
            }
            _ => vec![Comparison::new('u', "ne", x, self.text.constant(64, 0))],
        }
    }

    /// The number if it passes a check, and otherwise the least number that would.
    pub(super) fn checked_or_least(&mut self, item: Item) -> (Value, Range) {
        let is_signed = self.dice.one_in(2);
        let range = self.any_range(is_signed);
        let fact = Fact::Bounded(range);
        let comparisons = self.comparisons(Goal {
            item,
            fact,
            is_signed,
        });
        let (condition, passes) = self.join(&comparisons);
        let (x, least) = (item.value, self.text.constant(item.value.bits, range.low));
        let (a, b) = if passes { (x, least) } else { (least, x) };
        (self.select(condition, [a, b]), range)
    }

    fn conditions(&mut self, goals: &[Goal]) -> Vec<Condition> {
        if let [
            Goal {
                item,
                fact: Fact::Table,
                ..
            },
        ] = goals
            && !self.dice.one_in(2)
        {
            return vec![(item.value, true)];
        }
        let comparisons: Vec<_> = goals
            .iter()
            .flat_map(|&goal| self.comparisons(goal))
            .collect();
        let group = self.dice.pick(&[1, 2, comparisons.len()]);
        let joined = |group: &[Comparison]| self.join(group);
        comparisons.chunks(group).map(joined).collect()
    }

    /// That all of the comparisons hold, or that any of their negations does.
    fn join(&mut self, comparisons: &[Comparison]) -> Condition {
        let passes = !self.dice.one_in(2);
        let mut joined = None;
        for &comparison in comparisons {
            let next = self.compare(if passes {
                comparison
            } else {
                comparison.negated()
            });
            let next = self.respelt(next);
            joined = Some(joined.map_or(next, |so_far| self.junction(passes, so_far, next)));
        }
        let joined = self.respelt(joined.expect("a goal has a comparison"));
        let (joined, passes) = match self.dice.one_in(6) {
            true => (self.negation(joined), !passes),
            false => (joined, passes),
        };
        let bits = self.dice.pick(&[8, 8, 8, 32]);
        (self.text.resize("uextend", joined, bits), passes)
    }

    pub(super) fn compare(&mut self, comparison: Comparison) -> Value {
        let Comparison {
            sign,
            relation,
            left,
            right,
        } = self
            .dice
            .pick(&[comparison, comparison, comparison.mirrored()]);
        let code = match relation {
            "eq" | "ne" => relation.into(),
            _ => format!("{sign}{relation}"),
        };
        self.text
            .value(8, format_args!("icmp {code} {left}, {right}"))
    }

    /// Writes `passed` where every condition has passed. A failure skips it, traps or returns.
    fn guard(&mut self, conditions: &[Condition], passed: impl FnOnce(&mut Self)) {
        let form = self.dice.below(8);
        if self.plan.checks != Checks::AsPlanned {
            // What follows is the same as after any form that would have been chosen.
            let scope =
                (form != 6 && !(form == 7 && self.is_entry_point)).then(|| self.scope.clone());
            if self.plan.checks == Checks::Trapping {
                self.trap_unless(conditions);
            }
            passed(self);
            return scope.into_iter().for_each(|scope| self.scope = scope);
        }
        match form {
            6 => {
                self.trap_unless(conditions);
                passed(self);
            }
            7 if self.is_entry_point => {
                let (failed, after) = (self.text.block(), self.text.block());
                self.branch_on(conditions, failed, &[]);
                self.text.line(format_args!("jump {after}"));
                self.text.start(failed, &[]);
                self.exit();
                self.text.start(after, &[]);
                passed(self);
            }
            _ => {
                let (after, scope) = (self.text.block(), self.scope.clone());
                self.branch_on(conditions, after, &[self.sum]);
                passed(self);
                self.text
                    .line(format_args!("jump {}", after.with(&[self.sum])));
                self.sum = self.text.start(after, &[64])[0];
                self.scope = scope;
            }
        }
    }

    fn trap_unless(&mut self, conditions: &[Condition]) {
        for (value, passes) in conditions {
            let opcode = if *passes { "trapz" } else { "trapnz" };
            self.text.line(format_args!("{opcode} {value}, user1"));
        }
    }

    /// A flag that tells whether all have passed, as a block parameter.
    fn short_circuit(&mut self, conditions: &[Condition]) -> Condition {
        let (join, passes) = (self.text.block(), self.dice.one_in(2));
        let [passed, failed] = [passes, !passes].map(|it| self.text.constant(8, it.into()));
        self.branch_on(conditions, join, &[failed]);
        self.text
            .line(format_args!("jump {}", join.with(&[passed])));
        (self.text.start(join, &[8])[0], passes)
    }

    fn branch_on(&mut self, conditions: &[Condition], failed: Block, arguments: &[Value]) {
        let failed = failed.with(arguments);
        let flag = self
            .dice
            .one_in(6)
            .then(|| [self.short_circuit(conditions)]);
        for (value, passes) in flag.as_ref().map_or(conditions, |it| it) {
            let next = self.text.block();
            let is_switch = value.bits == 32 && self.dice.one_in(4);
            self.text.line(match passes {
                true if is_switch => format!("br_table {value}, {next}, [{failed}]"),
                false if is_switch => format!("br_table {value}, {failed}, [{next}]"),
                true => format!("brif {value}, {next}, {failed}"),
                false => format!("brif {value}, {failed}, {next}"),
            });
            self.text.start(next, &[]);
        }
    }
}
