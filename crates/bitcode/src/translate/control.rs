//! The instructions that end a block.

use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{self, BlockArg, InstBuilder};
use cranelift_bpf::frontend::Switch;
use rustc_hash::{FxHashMap, FxHashSet};

use super::callee::Callee;
use super::plan::{default_of, only_successor};
use super::word::{Scalar, Word};
use super::{Translator, UNREACHABLE, wrong_type};
use crate::error::{Outcome, malformed};
use crate::ir::{BlockId, Op, Type, ValueId};

/// `Switch` makes a table of any two cases in a row, which costs a check and a subtraction
/// unless it starts at 0.
const MOST_CASES_IN_TURN: usize = 4;

/// Where a branch goes, and what it passes.
pub(super) type Edge = (ir::Block, Vec<BlockArg>);

impl Translator<'_> {
    pub(super) fn terminator(&mut self, block: BlockId, op: &Op) -> Outcome<()> {
        if let Some(target) = only_successor(self.body, op) {
            return self.jump(block, target);
        }
        match *op {
            Op::Return(value) => {
                let words = self.all_words(value.as_slice())?;
                let own = self.body.module.global(self.body.function).ty;
                let Type::Function { result, .. } = self.types[own] else {
                    return Err(wrong_type());
                };
                self.check(&words, result)?;
                let returns = self.builder.func.signature.returns.clone();
                let values = self.pass(&words, &returns);
                self.builder.ins().return_(&values);
            }
            Op::Branch {
                condition,
                taken,
                other,
            } => {
                let condition = self.typed(condition, Scalar::BOOL)?;
                let (taken, other) = (self.edge(block, taken)?, self.edge(block, other)?);
                self.branch(condition.value, &taken, &other);
            }
            Op::Switch {
                value,
                default,
                ref cases,
            } => self.switch(block, value, default, cases)?,
            Op::CallBranch {
                ref call,
                ref targets,
            } => match Callee::of(self.body, call) {
                Callee::Assembly(assembly) => self.assembly_goto(assembly, call, block, targets)?,
                _ => return Err(malformed("a `callbr` of what is not assembly")),
            },
            _ => _ = self.builder.ins().trap(UNREACHABLE),
        }
        Ok(())
    }

    pub(super) fn edge(&mut self, from: BlockId, to: BlockId) -> Outcome<Edge> {
        let mut args = Vec::new();
        for index in 0..self.phis[to.0 as usize].len() {
            let phi = self.phis[to.0 as usize][index];
            let value = self.incoming.get(&(phi, from));
            let words = self.words(*value.ok_or_else(|| malformed("a phi that lacks a value"))?)?;
            self.check(&words, self.body.value(phi).ty)?;
            args.extend(words.iter().map(|word| BlockArg::from(word.value)));
        }
        Ok((self.block(to)?, args))
    }

    fn jump(&mut self, from: BlockId, to: BlockId) -> Outcome<()> {
        let (target, args) = self.edge(from, to)?;
        self.builder.ins().jump(target, &args);
        Ok(())
    }

    pub(super) fn branch(&mut self, condition: ir::Value, taken: &Edge, other: &Edge) {
        (self.builder.ins()).brif(condition, taken.0, &taken.1, other.0, &other.1);
    }

    fn test_in_turn(&mut self, value: Word, switch: &Switch, default: ir::Block) {
        let mut cases = Vec::from_iter(switch.entries());
        cases.sort_unstable();
        for (&number, &to) in cases {
            let (number, next) = (self.constant(value.ty, number), self.builder.create_block());
            let is_equal = (self.builder.ins()).icmp(IntCC::Equal, value.value, number.value);
            self.builder.ins().brif(is_equal, to, &[], next, &[]);
            self.builder.switch_to_block(next);
        }
        self.builder.ins().jump(default, &[]);
    }

    /// `Switch` passes no block arguments, so a target that has phis gets a block on its edge.
    fn switch(
        &mut self,
        from: BlockId,
        value: ValueId,
        default: BlockId,
        cases: &[(ValueId, BlockId)],
    ) -> Outcome<()> {
        let (value, default) = (self.int(value)?, default_of(self.body, default, cases));
        let (mut entries, mut edges) = (FxHashMap::default(), Vec::new());
        for to in [default].into_iter().chain(cases.iter().map(|case| case.1)) {
            if self.phis[to.0 as usize].is_empty() {
                entries.insert(to, self.block(to)?);
            }
            entries.entry(to).or_insert_with(|| {
                edges.push(to);
                self.builder.create_block()
            });
        }

        let (mut switch, mut numbers) = (Switch::new(), FxHashSet::default());
        for &(case, to) in cases {
            let number = self.number(case)?;
            if number > value.ty.mask() || !numbers.insert(number) {
                return Err(malformed("a case that is repeated or out of range"));
            }
            if to != default {
                switch.set_entry(number, entries[&to]);
            }
        }
        let place = self.builder.current_block();
        let last = self.builder.func.layout.last_block();
        let has = |number: u128| switch.entries().contains_key(&number);
        let starts_a_table = |&it: &u128| it > 0 && !has(it - 1) && has(it.wrapping_add(1));
        match cases.len() <= MOST_CASES_IN_TURN && switch.entries().keys().any(starts_a_table) {
            true => self.test_in_turn(value, &switch, entries[&default]),
            false => switch.emit(&mut self.builder, value.value, entries[&default]),
        }
        for to in edges {
            self.builder.switch_to_block(entries[&to]);
            self.jump(from, to)?;
        }
        if let (Some(last), Some(place)) = (last, place) {
            self.move_new_blocks(last, place);
        }
        Ok(())
    }

    /// Moves the blocks that were appended after `last` to follow `place`.
    fn move_new_blocks(&mut self, last: ir::Block, mut place: ir::Block) {
        let layout = &mut self.builder.func.layout;
        let next = |&block: &ir::Block| layout.next_block(block);
        let added: Vec<_> = std::iter::successors(next(&last), next).collect();
        for block in added {
            let insts: Vec<_> = layout.block_insts(block).collect();
            insts.iter().for_each(|&inst| layout.remove_inst(inst));
            layout.remove_block(block);
            layout.insert_block_after(block, place);
            for inst in insts {
                layout.append_inst(inst, block);
            }
            place = block;
        }
    }
}
