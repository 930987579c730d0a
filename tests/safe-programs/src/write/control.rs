//! Block parameters, branches and subprograms.

use super::text::{Text, Value, list};
use super::{Fact, Item, Writer};
use crate::dice::Dice;
use crate::plan::Statement;

pub(super) fn widths(values: &[Value]) -> Vec<u32> {
    values.iter().map(|value| value.bits).collect()
}

/// The same facts of other values.
fn renamed(items: &[Item], values: &[Value]) -> Vec<Item> {
    let rename = |(item, &value): (&Item, _)| Item { value, ..*item };
    items.iter().zip(values).map(rename).collect()
}

fn values(items: &[Item]) -> Vec<Value> {
    items.iter().map(|item| item.value).collect()
}

impl Writer<'_> {
    pub(super) fn through_block(&mut self, values: &[Value]) -> Vec<Value> {
        let block = self.text.block();
        self.text.line(format_args!("jump {}", block.with(values)));
        self.text.start(block, &widths(values))
    }

    pub(super) fn copy_scope(&mut self) {
        let copies = self.through_block(&values(&self.scope));
        self.scope = renamed(&self.scope, &copies);
    }

    /// One value or the other, as a block parameter.
    pub(super) fn either(&mut self, a: Value, b: Value) -> Value {
        let (condition, join) = (self.coin(), self.text.block());
        let (first, second) = (join.with(&[a]), join.with(&[b]));
        (self.text).line(format_args!("brif {condition}, {first}, {second}"));
        self.text.start(join, &[a.bits])[0]
    }

    pub(super) fn coin(&mut self) -> Value {
        let byte = self.unknown(8);
        self.text.with_constant("band", byte, 1)
    }

    pub(super) fn branch(&mut self, statement: &Statement) {
        let condition = self.coin();
        let [first, second, join] = [(); 3].map(|()| self.text.block());
        (self.text).line(format_args!("brif {condition}, {first}, {second}"));
        let (scope, sum) = (self.scope.clone(), self.sum);
        for (block, arm) in [(first, &statement.before), (second, &statement.body)] {
            self.text.start(block, &[]);
            self.statements(arm);
            (self.text).line(format_args!("jump {}", join.with(&[self.sum])));
            (self.scope, self.sum) = (scope.clone(), sum);
        }
        self.sum = self.text.start(join, &[64])[0];
    }

    /// A subprogram that takes the sum and some of the scope. It returns the sum, or something that
    /// was checked, or both.
    pub(super) fn subprogram(&mut self, statement: &Statement) {
        let mut passed = Vec::new();
        passed.extend(self.find(|item| item.fact == Fact::Context));
        passed.extend(self.find(|item| item.fact == Fact::Table));
        for _ in 0..self.dice.pick(&[1, 1, 2, 2, 3, 5]) {
            let takes_any = self.dice.one_in(3);
            passed.extend(self.find(|item| {
                (takes_any || item.fact != Fact::Unknown)
                    && passed.iter().all(|other| other.value != item.value)
            }));
        }
        let mut types: Vec<_> = passed
            .iter()
            .map(|item| self.parameter_type(item))
            .collect();
        types.push("i64".into());
        let arguments = [values(&passed), vec![self.sum]].concat();

        let mut text = Text::default();
        let entry = text.block();
        let parameters = text.start(entry, &widths(&arguments));
        let mut callee = Writer {
            plan: self.plan,
            subprograms: self.subprograms,
            is_entry_point: false,
            text,
            scope: renamed(&passed, &parameters),
            sum: parameters[passed.len()],
            dice: std::mem::replace(&mut self.dice, Dice::new(0, 0)),
        };
        callee.statements(&statement.body);
        callee.use_anything();
        let (returned, returns_sum) = callee.choose_results();
        let mut results = values(returned.as_slice());
        let mut result_types = Vec::from_iter(returned.map(|item| callee.parameter_type(&item)));
        if returns_sum {
            results.push(callee.sum);
            result_types.push("i64".into());
        }
        callee.text.line(format_args!("return {}", list(&results)));
        let Writer { text, dice, .. } = callee;
        self.dice = dice;

        let (number, types, result_types) =
            (self.subprograms.len(), list(types), list(result_types));
        let head = format!("%part{number}({types}) -> {result_types}");
        self.subprograms.push(text.finish(&head));
        let results = self.text.call(&head, &arguments, &widths(&results));
        if returns_sum {
            self.sum = results[results.len() - 1];
        }
        if let Some(item) = returned {
            let item = self.remember(results[0], item.fact);
            self.use_after(item, &[]);
        }
    }

    /// What a subprogram returns besides the sum, and whether it returns the sum.
    fn choose_results(&mut self) -> (Option<Item>, bool) {
        let returnable = |item: &Item| !matches!(item.fact, Fact::Unknown | Fact::Context);
        let item = self.find(returnable).filter(|_| self.dice.one_in(2));
        if item.is_none() || self.dice.one_in(2) {
            return (item, true);
        }
        let (sum, table) = (self.sum, self.given(Fact::Table));
        self.text.line(format_args!("store notrap {sum}, {table}"));
        (item, false)
    }
}
