//! The shapes that front ends give to a loop.

use super::control::widths;
use super::course::Course;
use super::text::{Block, Value};
use super::{Fact, Writer};
use crate::plan::Statement;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// `while (test) { … }`
    TestFirst,
    /// `if (test) do { … } while (test)`, with no `if` where the first turn is sure.
    TestLast,
    /// `for (more = test; more; more = test) { … }`
    Flag,
    /// `while let Some(it) = iterator.next() { … }`, which steps before the body.
    Iterator,
}

/// A loop that is being written.
struct Loop<'a> {
    course: &'a Course,
    shape: Shape,
    head: Block,
    done: Block,
}

impl Writer<'_> {
    pub(super) fn write_loop(&mut self, course: &Course, statement: &Statement) {
        use Shape::*;
        let shape = self
            .dice
            .pick(&[TestFirst, TestFirst, TestLast, TestLast, Flag, Iterator]);
        let [head, done] = [(); 2].map(|()| self.text.block());
        let (it, scope) = (
            &Loop {
                course,
                shape,
                head,
                done,
            },
            self.scope.clone(),
        );

        let starts = Vec::from_iter(course.carried.iter().map(|carried| carried.0));
        let is_tested = shape == TestLast && (!course.takes_a_turn || self.dice.one_in(3));
        let passed = self.enter(it, &starts, is_tested);
        let parameters = self.text.start(head, &widths(&passed));
        self.sum = parameters[0];
        let mut values = parameters[1..=starts.len()].to_vec();
        match shape {
            TestFirst => self.leave_unless_it_goes_on(it, &values),
            Flag => self.leave_unless(it, parameters[parameters.len() - 1]),
            TestLast | Iterator => {}
        }
        let current = match shape {
            Iterator => self.take_next(it, &mut values),
            _ => self.current(course, &values),
        };

        let item = self.remember(current, course.fact);
        if let Fact::Packet(_) = item.fact {
            // Only a relation shows it to be safe, which no subprogram would know.
            self.scope.pop();
        }
        if self.dice.one_in(6) {
            let (skipped, kept, coin) = (self.text.block(), self.text.block(), self.coin());
            (self.text).line(format_args!("brif {coin}, {kept}, {skipped}"));
            self.text.start(skipped, &[]);
            self.end_turn(it, &values);
            self.text.start(kept, &[]);
        }
        self.use_after(item, &statement.body);
        if self.dice.one_in(4) {
            let coin = self.coin();
            self.leave_unless(it, coin);
        }
        self.end_turn(it, &values);
        self.sum = self.text.start(done, &[64])[0];
        self.scope = scope;
    }

    /// Jumps to the loop's head, and gives what it passed.
    fn enter(&mut self, it: &Loop, values: &[Value], is_tested: bool) -> Vec<Value> {
        let mut passed = [&[self.sum], values].concat();
        if it.shape == Shape::Flag {
            passed.push(self.test_of(it, values));
        } else if is_tested {
            self.leave_unless_it_goes_on(it, values);
        }
        (self.text).line(format_args!("jump {}", it.head.with(&passed)));
        passed
    }

    fn end_turn(&mut self, it: &Loop, values: &[Value]) {
        let next = match it.shape {
            Shape::Iterator => values.to_vec(),
            _ => self.stepped(it.course, values),
        };
        self.enter(it, &next, it.shape == Shape::TestLast);
    }

    /// Gives the element, and steps the values, by way of a tag that says whether there was one.
    fn take_next(&mut self, it: &Loop, values: &mut Vec<Value>) -> Value {
        let [some, none, join] = [(); 3].map(|()| self.text.block());
        let goes_on = self.test_of(it, values);
        (self.text).line(format_args!("brif {goes_on}, {some}, {none}"));
        self.text.start(some, &[]);
        let (tag, current) = (self.text.constant(8, 1), self.current(it.course, values));
        let found = [vec![tag, current], self.stepped(it.course, values)].concat();
        self.text.line(format_args!("jump {}", join.with(&found)));
        self.text.start(none, &[]);
        let nothing = [8, current.bits].map(|bits| self.text.constant(bits, 0));
        let nothing = [&nothing[..], values].concat();
        self.text.line(format_args!("jump {}", join.with(&nothing)));
        let joined = self.text.start(join, &widths(&found));
        self.leave_unless(it, joined[0]);
        *values = joined[2..].to_vec();
        joined[1]
    }

    fn test_of(&mut self, it: &Loop, values: &[Value]) -> Value {
        let comparison = self.goes_on(it.course, values);
        let truth = self.compare(comparison);
        self.respelt(truth)
    }

    fn leave_unless_it_goes_on(&mut self, it: &Loop, values: &[Value]) {
        if !self.dice.one_in(3) {
            let goes_on = self.test_of(it, values);
            return self.leave_unless(it, goes_on);
        }
        let comparison = self.goes_on(it.course, values).negated();
        let (ends, next) = (self.compare(comparison), self.text.block());
        let done = it.done.with(&[self.sum]);
        self.text.line(format_args!("brif {ends}, {done}, {next}"));
        self.text.start(next, &[]);
    }

    fn leave_unless(&mut self, it: &Loop, condition: Value) {
        let (next, done) = (self.text.block(), it.done.with(&[self.sum]));
        (self.text).line(format_args!("brif {condition}, {next}, {done}"));
        self.text.start(next, &[]);
    }
}
