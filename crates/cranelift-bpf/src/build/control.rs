//! Conditions, loops, and the ways out of them.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, InstBuilder, Value};

use super::{Body, Operand, Operands};
use crate::{BpfBuilder, Intrinsic};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Return,
    Break,
    Continue,
}

pub(super) enum Frame {
    Loop {
        next: Block,
        done: Block,
    },
    /// The blocks in which the cleanup runs on the way to each exit. They are filled when the scope ends.
    Cleanup(Vec<(Exit, Block)>),
}

impl Body<'_, '_> {
    /// Runs `inside`. The [temporaries](Self::temporary) that it makes end with it, so others may
    /// take their stack. Each closure of the methods below is such a scope too.
    pub fn scope<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        self.temporaries.push(Vec::new());
        let result = inside(self);
        if !self.is_open() {
            self.start_unreached_block();
        }
        for slot in self.temporaries.pop().unwrap_or_default() {
            let address = self.ins().stack_addr(I64, slot, 0);
            self.call_intrinsic(Intrinsic::DiscardSlot, &[address], None);
        }
        result
    }

    /// Runs `then` if `condition` is not zero.
    pub fn if_<T>(&mut self, condition: impl Operand, then: impl FnOnce(&mut Self) -> T) -> T {
        self.if_else(condition, then, |_| ()).0
    }

    /// Runs `then` if `condition` is not zero, and else `otherwise`. To get a value out, use a
    /// `Variable` or [`choose`](Self::choose).
    pub fn if_else<T, U>(
        &mut self,
        condition: impl Operand,
        then: impl FnOnce(&mut Self) -> T,
        otherwise: impl FnOnce(&mut Self) -> U,
    ) -> (T, U) {
        let (condition, other, done) = (
            self.value(condition),
            self.create_block(),
            self.create_block(),
        );
        self.continue_if(condition, other);
        let first = self.scope(then);
        self.ins().jump(done, &[]);
        self.enter(other);
        let second = self.scope(otherwise);
        self.ins().jump(done, &[]);
        self.enter(done);
        (first, second)
    }

    /// The number that `then` gives if `condition` is not zero, and else that of `otherwise`.
    pub fn choose<T: Operand, U: Operand>(
        &mut self,
        condition: impl Operand,
        then: impl FnOnce(&mut Self) -> T,
        otherwise: impl FnOnce(&mut Self) -> U,
    ) -> Value {
        let result = self.variable(0);
        self.if_else(
            condition,
            |b| {
                let value = then(b);
                b.assign(result, value);
            },
            |b| {
                let value = otherwise(b);
                b.assign(result, value);
            },
        );
        self.use_var(result)
    }

    /// A new `i64` variable.
    pub fn variable(&mut self, initial: impl Operand) -> cranelift_frontend::Variable {
        let variable = self.declare_var(I64);
        self.assign(variable, initial);
        variable
    }

    /// Gives an `i64` variable a new value.
    pub fn assign(&mut self, variable: cranelift_frontend::Variable, value: impl Operand) {
        let value = self.word(value);
        let outcome = self.try_def_var(variable, value);
        self.or_fail(outcome);
    }

    /// Runs `inside` with each index from 0 up to below `count`. The verifier must see a bound on `count`.
    pub fn repeat<T>(
        &mut self,
        count: impl Operand,
        inside: impl FnOnce(&mut Self, Value) -> T,
    ) -> T {
        let (count, index) = (self.word(count), self.variable(0));
        let (first, done) = (self.create_block(), self.create_block());
        // With the test at the bottom, a round takes one jump.
        self.ins().brif(count, first, &[], done, &[]);
        self.switch_to_block(first);
        let now = self.use_var(index);
        let result = self.round(done, |b| inside(b, now));
        let next = self.ins().iadd_imm_u(now, 1);
        self.def_var(index, next);
        let more = self.ins().icmp(IntCC::UnsignedLessThan, next, count);
        self.ins().brif(more, first, &[], done, &[]);
        self.seal_block(first);
        self.enter(done);
        result
    }

    /// Runs `inside` for as long as `condition` gives other than zero. The verifier must see that it
    /// ends: where nothing else bounds it, join [`can_loop`](BpfBuilder::can_loop) to the condition.
    pub fn while_<C: Operand, T>(
        &mut self,
        condition: impl FnOnce(&mut Self) -> C,
        inside: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.while_with(condition, |b, _| inside(b))
    }

    /// `inside` gets the condition's value.
    pub(super) fn while_with<C: Operand, T>(
        &mut self,
        condition: impl FnOnce(&mut Self) -> C,
        inside: impl FnOnce(&mut Self, Value) -> T,
    ) -> T {
        let (head, done) = (self.create_block(), self.create_block());
        self.ins().jump(head, &[]);
        self.switch_to_block(head);
        let holds = self.scope(|b| condition(b).value(b));
        self.continue_if(holds, done);
        let result = self.round(done, |b| inside(b, holds));
        self.ins().jump(head, &[]);
        self.seal_block(head);
        self.enter(done);
        result
    }

    /// One round of a loop. It ends in the block that `next_round` goes to.
    fn round<T>(&mut self, done: Block, inside: impl FnOnce(&mut Self) -> T) -> T {
        let next = self.create_block();
        self.frames.push(Frame::Loop { next, done });
        let result = self.scope(inside);
        self.frames.pop();
        self.ins().jump(next, &[]);
        self.enter(next);
        result
    }

    /// Leaves the innermost loop.
    pub fn break_(&mut self) {
        self.leave(Exit::Break);
    }

    /// Leaves the innermost loop if `condition` is zero.
    pub fn break_unless(&mut self, condition: impl Operand) {
        self.if_else(condition, |_| (), Self::break_);
    }

    /// Goes on with the next round of the innermost loop.
    pub fn next_round(&mut self) {
        self.leave(Exit::Continue);
    }

    /// Returns from the function, with zeros if `results` is `()`. Like the ways out of a loop, it
    /// runs the [cleanups](Self::defer) of the scopes that it leaves.
    pub fn exit(&mut self, results: impl Operands) {
        let types = Vec::from_iter(self.func.signature.returns.iter().map(|it| it.value_type));
        let mut values = results.values(self);
        if values.is_empty() {
            values.resize_with(types.len(), || self.value(0));
        }
        for (value, index) in self.fit(values, &types, "results").into_iter().zip(0..) {
            let outcome = self.builder.try_def_var(self.results[index], value);
            self.or_fail(outcome);
        }
        self.leave(Exit::Return);
    }

    /// Returns if `condition` is not zero.
    pub fn exit_if(&mut self, condition: impl Operand, results: impl Operands) {
        self.if_(condition, |b| b.exit(results));
    }

    /// Returns if `condition` is zero.
    pub fn exit_unless(&mut self, condition: impl Operand, results: impl Operands) {
        self.if_else(condition, |_| (), |b| b.exit(results));
    }

    pub(super) fn leave(&mut self, exit: Exit) {
        let mut frames = self.frames.iter_mut().rev();
        let target = frames.find_map(|frame| match (frame, exit) {
            (Frame::Loop { .. }, Exit::Return) => None,
            (Frame::Loop { done, .. }, Exit::Break) => Some(*done),
            (Frame::Loop { next, .. }, Exit::Continue) => Some(*next),
            (Frame::Cleanup(exits), _) => Some(match exits.iter().find(|it| it.0 == exit) {
                Some(&(_, block)) => block,
                None => exits.push_mut((exit, self.builder.create_block())).1,
            }),
        });
        if let Some(target) = target {
            self.ins().jump(target, &[]);
        } else {
            if exit != Exit::Return {
                self.fail("there is no loop here to leave or to go round");
            }
            let results = Vec::from_iter(self.results.iter().map(|&it| self.builder.use_var(it)));
            self.ins().return_(&results);
        }
        self.start_unreached_block();
    }

    /// Goes on in a block, all of whose predecessors are known.
    pub(super) fn enter(&mut self, block: Block) {
        self.seal_block(block);
        self.switch_to_block(block);
    }

    /// What is written after an exit goes here.
    fn start_unreached_block(&mut self) {
        let block = self.create_block();
        self.enter(block);
    }

    /// Whether the current block can take another instruction.
    pub(super) fn is_open(&self) -> bool {
        let last = (self.current_block()).and_then(|block| self.func.layout.last_inst(block));
        last.is_none_or(|inst| !self.func.dfg.insts[inst].opcode().is_terminator())
    }
}
