//! Tests that follow each other and fail to the same place, with nothing done between.
//!
//! The first may then be made to fail wherever a later one would.

use std::iter::successors;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value};

use super::body::Body;
use super::destination::Destination;
use super::effect::Effect;

/// How many instructions after a test are looked at, which keeps the time linear.
const MOST_STEPS: usize = 128;

/// The same before a test.
const MOST_BETWEEN: usize = 12;

/// A branch or a conditional trap, with the outcome that counts as going on.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub inst: Inst,
    pub passes_if: bool,
}

impl Body<'_> {
    /// In the order of the blocks. A branch comes twice, once for each way.
    pub fn tests(&self) -> impl Iterator<Item = Test> {
        self.instructions().flat_map(|inst| Test::at(self, inst))
    }
}

impl Test {
    fn at(body: &Body, inst: Inst) -> impl Iterator<Item = Self> + use<> {
        let outcomes: &[bool] = match body.func.dfg.insts[inst].opcode() {
            Opcode::Brif => &[true, false],
            Opcode::Trapz if body.are_traps_alike => &[true],
            Opcode::Trapnz if body.are_traps_alike => &[false],
            _ => &[],
        };
        (outcomes.iter()).map(move |&passes_if| Self { inst, passes_if })
    }

    /// The comparison that holds where it is passed.
    pub fn requirement(self, body: &Body) -> Option<(IntCC, [Value; 2])> {
        match *body.definition(body.func.dfg.inst_args(self.inst)[0])? {
            InstructionData::IntCompare { cond, args, .. } => Some((self.oriented(cond), args)),
            _ => None,
        }
    }

    /// Makes it test a new comparison, and be passed where that holds.
    pub fn require(self, body: &mut Body, cond: IntCC, lhs: Value, rhs: Value) {
        let tested = body
            .before(self.inst)
            .ins()
            .icmp(self.oriented(cond), lhs, rhs);
        body.func.dfg.inst_args_mut(self.inst)[0] = tested;
    }

    /// Makes it always go on.
    pub fn pass(self, body: &mut Body) {
        match body.edges(self.inst) {
            [] => body.func.layout.remove_inst(self.inst),
            _ => body.take_edge(self.inst, usize::from(!self.passes_if)),
        }
    }

    /// Whether `inst` comes shortly before it in its block, with no effect between.
    pub fn closely_follows(self, body: &Body, inst: Inst) -> bool {
        let next = |&it: &Inst| (body.func.layout.next_inst(it)).filter(|_| only_reads(body, it));
        successors(Some(inst), next)
            .take(MOST_BETWEEN)
            .any(|it| it == self.inst)
    }

    pub fn failing_alike<'a>(self, body: &'a Body) -> impl Iterator<Item = Self> + 'a {
        self.onward(body).filter_map(|(_, test)| test)
    }

    /// The instructions that follow, up to one that has an effect or leaves for another place. Those
    /// that fail as this does come with their tests.
    pub fn onward<'a>(self, body: &'a Body) -> impl Iterator<Item = (Inst, Option<Self>)> + 'a {
        let failure = self.failure(body);
        let with_test = move |inst| {
            (
                inst,
                Self::at(body, inst).find(|it| it.failure(body) == failure),
            )
        };
        let first = self.next(body).map(&with_test);
        let next = move |&(inst, test): &(Inst, Option<Self>)| match test {
            Some(test) => test.next(body).map(&with_test),
            None => (body.func.layout.next_inst(inst))
                .filter(|_| only_reads(body, inst))
                .map(&with_test),
        };
        successors(first, next).take(MOST_STEPS)
    }

    fn oriented(self, cond: IntCC) -> IntCC {
        [cond.complement(), cond][usize::from(self.passes_if)]
    }

    fn failure(self, body: &Body) -> Destination {
        let edge = body.edges(self.inst).get(usize::from(self.passes_if));
        edge.map_or(Destination::Trap, |&it| Destination::of(body, it))
    }

    /// The instruction with which it goes on, if nothing else leads there.
    pub fn next(self, body: &Body) -> Option<Inst> {
        let Some(&edge) = body.edges(self.inst).get(usize::from(!self.passes_if)) else {
            return body.func.layout.next_inst(self.inst);
        };
        let block = body.target(edge);
        (body.graph.cfg.preds(body.graph.id(block)).len() == 1).then(|| body.first_inst(block))
    }
}

fn only_reads(body: &Body, inst: Inst) -> bool {
    let opcode = body.func.dfg.insts[inst].opcode();
    match body.effect(inst) {
        Effect::Load(_) | Effect::Discard(_) => true,
        Effect::None => !body.may_trap(inst) && !opcode.is_call(),
        _ => false,
    }
}
