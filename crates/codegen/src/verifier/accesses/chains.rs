//! Finds the runs of tests that should be one jump, in a function with very many.
//!
//! A rule of three jumps leads to the next rule by three paths, on each of which the verifier has
//! learned another range, and two of them stay pending. One jump on a scratch register teaches it
//! nothing and leaves one path.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{BlockCall, Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use super::plan::Chain;
use crate::analysis::accesses::{Pointer, Site};
use crate::clif::{constant, definition, edges, is_truth};

/// The verifier's work grows with the square of the chains that test one register.
const MANY_TESTS: u32 = 32;

/// A quarter of the pending branches that the kernel allows.
const MANY_JUMPS: usize = 2048;

/// How many instructions may be run early, from one block.
const MOST_HOISTED: usize = 24;

/// How many comparisons one rule may have.
const MOST_TESTS: usize = 32;

/// How deep a condition may be.
const MOST_LEVELS: u32 = 8;

impl Reviewer<'_> {
    pub(super) fn find_chains(&mut self) {
        let accesses = self.accesses;
        if accesses.graph.blocks.len() < MANY_TESTS as usize {
            return;
        }
        let (mut chains, mut is_taken) = (Vec::new(), EntitySet::new());
        let mut tests = SecondaryMap::<Value, u32>::new();
        let mut jumps = 0;
        for branch in accesses
            .graph
            .blocks
            .keys()
            .map(|it| accesses.terminator(it))
        {
            if is_taken.contains(branch) || accesses.func.dfg.insts[branch].opcode() != Opcode::Brif
            {
                continue;
            }
            let found = [0, 1]
                .map(|edge| self.chain_from(branch, edge))
                .into_iter()
                .flatten();
            if let Some((chain, compared)) = found
                .max_by_key(|it| it.1.len())
                .filter(|it| it.1.len() > 2)
            {
                chain.iter().for_each(|link| _ = is_taken.insert(link.0));
                compared.iter().for_each(|&value| {
                    tests[value] += u32::from(constant(accesses.func, value).is_none())
                });
                jumps += compared.len() / 2 - 1;
                chains.push((chain, compared));
            }
        }
        chains.retain(|(_, compared)| {
            jumps > MANY_JUMPS || compared.iter().any(|&it| tests[it] >= MANY_TESTS)
        });
        if !chains.is_empty() {
            let needed = self.values_with_needed_bounds(|_| false);
            chains.retain(|(_, compared)| compared.iter().all(|&it| !needed.contains(it)));
        }
        self.review.plan.chains = chains.into_iter().map(|it| it.0).collect();
    }

    /// The chain that goes on along `edge`, and the two sides of each of its comparisons.
    fn chain_from(&self, first: Inst, edge: usize) -> Option<(Chain, Vec<Value>)> {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let (mut chain, mut compared) = (vec![(first, edge)], Vec::new());
        self.note_compared(dfg.inst_args(first)[0], &mut compared, MOST_LEVELS)?;
        let (miss, site) = (edges(accesses.func, first)[1 - edge], accesses.site(first));
        let is_miss = |it: &BlockCall| {
            it.block(&dfg.value_lists) == miss.block(&dfg.value_lists)
                && it.args(&dfg.value_lists).eq(miss.args(&dfg.value_lists))
        };
        let mut last = (first, edge);
        loop {
            // Rules that share a verdict look like a chain too, but each should keep its own jump.
            if compared.len() > 2 * MOST_TESTS || self.is_taken_on_any(last) {
                return None;
            }
            let block = edges(accesses.func, last.0)[last.1].block(&dfg.value_lists);
            let id = accesses.graph.id(block);
            let branch = accesses.terminator(id);
            let misses = edges(accesses.func, branch).iter().position(is_miss);
            let mut before = accesses
                .func
                .layout
                .block_insts(block)
                .take_while(|&it| it != branch)
                .enumerate();
            let count = compared.len();
            match misses {
                Some(index)
                    if dfg.insts[branch].opcode() == Opcode::Brif
                        && accesses.graph.cfg.preds(id).len() == 1
                        && dfg.num_block_params(block) == 0
                        && !self.is_taken_on_any((branch, 1 - index))
                        && before.all(|(count, inst)| {
                            count < MOST_HOISTED && self.may_run_at(inst, site)
                        })
                        && self
                            .note_compared(dfg.inst_args(branch)[0], &mut compared, MOST_LEVELS)
                            .is_some() =>
                {
                    last = (branch, 1 - index);
                    chain.push(last);
                }
                _ => {
                    compared.truncate(count);
                    return Some((chain, compared));
                }
            }
        }
    }

    /// Whether any one of several tests sends the branch along this edge.
    fn is_taken_on_any(&self, (branch, edge): (Inst, usize)) -> bool {
        let func = self.accesses.func;
        let tested = func.dfg.inst_args(branch)[0];
        let any = [Opcode::Bor, Opcode::Band][edge];
        is_truth(func, tested) && definition(func, tested).is_some_and(|it| it.opcode() == any)
    }

    /// Fails unless all that `tested` compares are numbers, on which the verifier allows arithmetic.
    fn note_compared(&self, tested: Value, compared: &mut Vec<Value>, levels: u32) -> Option<()> {
        let (accesses, levels) = (self.accesses, levels.checked_sub(1)?);
        let sides = match definition(accesses.func, tested) {
            Some(InstructionData::IntCompare { args, .. }) => args,
            Some(InstructionData::Binary {
                opcode: Opcode::Band | Opcode::Bor,
                args,
            }) if is_truth(accesses.func, tested) => {
                return args
                    .into_iter()
                    .try_for_each(|it| self.note_compared(it, compared, levels));
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) => return self.note_compared(arg, compared, levels),
            _ => [tested; 2],
        };
        let is_number = |value: Value, other: Value| {
            let origin = accesses.origin(value);
            origin.is_number()
                || (origin.object().is_none()
                    && constant(accesses.func, other).is_some_and(|it| it != 0))
        };
        compared.extend(sides);
        (accesses.ty(sides[0]).bits() <= 64
            && is_number(sides[0], sides[1])
            && is_number(sides[1], sides[0]))
        .then_some(())
    }

    fn may_run_at(&self, inst: Inst, site: Site) -> bool {
        let accesses = self.accesses;
        let opcode = accesses.func.dfg.insts[inst].opcode();
        if !matches!(accesses.func.dfg.insts[inst], InstructionData::Load { .. }) {
            return !(opcode.can_load()
                || opcode.can_store()
                || opcode.can_trap()
                || opcode.is_call()
                || opcode.other_side_effects());
        }
        let reach = &accesses.reaches_of(inst)[0];
        let (origin, size) = (
            accesses.origin(reach.pointer),
            reach.extent.fixed().map_or(0, i64::from),
        );
        match (
            origin.object(),
            origin
                .offset()
                .map(|it| i64::from(it) + i64::from(reach.offset)),
        ) {
            (Some(Pointer::Packet(_)), _) => {
                accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site)
            }
            (Some(Pointer::Bytes { size: room, .. }), Some(start @ 0..)) => {
                start + size <= room.into()
                    && accesses.is_seen_not_null(accesses.address(reach.pointer).root, site)
            }
            (Some(Pointer::Context), Some(_)) => true,
            _ => false,
        }
    }
}
