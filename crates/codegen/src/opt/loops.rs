//! The innermost loops, and the counters in them.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{
    BlockArg, BlockCall, Inst, InstBuilder, InstructionData, Opcode, Value,
};
use rustc_hash::FxHashMap;

use super::body::Body;
use crate::mir::BlockId;
use crate::value::low_mask;

/// How far above a latch its loop's test is looked for.
const MOST_DOMINATORS: usize = 32;

/// A loop with more parameters than this has no counter that is known.
const MOST_PARAMS: usize = 32;

/// A parameter of a loop's header that rises in equal steps from a constant, and that a test on
/// every way round keeps from reaching its sign bit.
pub(super) struct Counter {
    pub value: Value,
    /// Its place among the header's parameters.
    pub index: usize,
    pub start: u64,
    pub step: u64,
    /// What every latch passes: the sum of `value` and `step`.
    pub next: Value,
    /// The comparison of `value` or of `next`.
    pub test: Inst,
    /// Neither of the two is ever greater.
    pub greatest: u64,
}

impl Body<'_> {
    pub fn headers(&self) -> impl Iterator<Item = BlockId> {
        let cfg = &self.graph.cfg;
        let ids = self
            .graph
            .blocks
            .keys()
            .take_while(|_| !cfg.cycles.is_empty());
        ids.filter(|&id| cfg.is_header(id))
    }

    /// The blocks of a loop in order, unless it holds another or has more than `most`.
    pub fn innermost_loop(&self, header: BlockId, most: usize) -> Option<Vec<BlockId>> {
        let (cfg, mut blocks, mut done) = (&self.graph.cfg, vec![header], 0);
        while let Some(&block) = blocks.get(done) {
            done += 1;
            for &pred in cfg.preds(block).iter().filter(|&&pred| pred > header) {
                if cfg.is_header(pred) || blocks.len() > most {
                    return None;
                } else if !blocks.contains(&pred) {
                    blocks.push(pred);
                }
            }
        }
        blocks.sort_unstable();
        Some(blocks)
    }

    pub fn instructions_in(&self, blocks: &[BlockId]) -> impl Iterator<Item = Inst> {
        (blocks.iter()).flat_map(|&it| self.func.layout.block_insts(self.graph.blocks[it]))
    }

    /// Those of `values` that have a place, and a use besides those in `insts`.
    pub fn used_elsewhere(
        &self,
        insts: &[Inst],
        values: impl Iterator<Item = Value>,
    ) -> impl Iterator<Item = Value> {
        let mut uses = FxHashMap::<Value, u32>::default();
        (insts.iter().flat_map(|&it| self.func.dfg.inst_values(it)))
            .for_each(|it| *uses.entry(it).or_default() += 1);
        values.filter(move |it| {
            !self.is_placeless(*it) && uses.get(it).is_none_or(|&inside| inside < self.uses[*it])
        })
    }

    pub fn edges_between(&self, from: BlockId, to: BlockId) -> impl Iterator<Item = BlockCall> {
        let edges = self.edges(self.terminator(self.graph.blocks[from])).iter();
        (edges.copied()).filter(move |&edge| self.target(edge) == self.graph.blocks[to])
    }

    /// Puts a block on the edge into a loop, and gives its jump.
    pub fn open_entrance(&mut self, header: BlockId) -> Inst {
        self.open_edge(self.graph.cfg.preds(header)[0], header)
    }

    /// The same for the only edge from a block to a header.
    pub fn open_edge(&mut self, from: BlockId, header: BlockId) -> Inst {
        let from = self.graph.blocks[from];
        let (header, block) = (self.graph.blocks[header], self.func.dfg.make_block());
        self.func.layout.insert_block(block, header);
        let (branch, mut passed) = (self.terminator(from), Vec::new());
        self.edit_edges(branch, |body, _, edge| {
            (body.target(edge) == header).then(|| {
                passed.extend(body.arguments(edge).map(BlockArg::Value));
                body.make_edge(block, &[])
            })
        });
        let mut at = self.before(branch);
        at.goto_bottom(block);
        at.ins().jump(header, &passed)
    }

    /// The function has been swept.
    pub fn counters(&self, header: BlockId) -> impl Iterator<Item = Counter> {
        let count = self.func.dfg.num_block_params(self.graph.blocks[header]);
        let indices = (0..count).take_while(move |_| count <= MOST_PARAMS);
        indices.filter_map(move |index| self.counter(header, index))
    }

    fn counter(&self, header: BlockId, index: usize) -> Option<Counter> {
        let entrance = self.graph.only_entrance(header)?;
        let (cfg, latches) = (&self.graph.cfg, self.graph.few_latches(header)?);
        let passed = |from| {
            (self.edges_between(from, header)).filter_map(|it| self.arguments(it).nth(index))
        };
        let value = self.func.dfg.block_params(self.graph.blocks[header])[index];
        let (start, next) = (
            self.int(passed(entrance).next()?)?,
            passed(latches[0]).next()?,
        );
        let &InstructionData::Binary {
            opcode: Opcode::Iadd,
            args: [from, step],
        } = self.definition(next)?
        else {
            return None;
        };
        let (step, most) = (self.int(step)?, low_mask(self.ty(value).bits() - 1));
        if from != value
            || !latches
                .iter()
                .flat_map(|&it| passed(it))
                .all(|it| it == next)
            || !(1..=most).contains(&step)
        {
            return None;
        }

        let meeting = latches
            .iter()
            .copied()
            .reduce(|a, b| cfg.common_dominator(a, b))?;
        let above = std::iter::successors(Some(meeting), |&it| (it > header).then(|| cfg.idom(it)));
        let onward = above
            .take(MOST_DOMINATORS)
            .filter_map(|block| match *cfg.preds(block) {
                [pred] if block != header => Some((pred, block)),
                _ => None,
            });
        let back = (latches.len() == 1).then_some((meeting, header));
        back.into_iter().chain(onward).find_map(|(from, to)| {
            let (test, cond, [tested, limit]) = self.comparison_between(from, to)?;
            let is_next = self.is_widened(tested, next);
            if !is_next && !self.is_widened(tested, value) {
                return None;
            }
            let limit = match self.int(limit) {
                None if cond == IntCC::SignedLessThan && self.ty(tested) == self.ty(value) => most,
                limit => limit.filter(|&limit| limit <= most)?,
            };
            let first = start.checked_add(if is_next { step } else { 0 })?;
            let last_passed = match cond.unsigned() {
                IntCC::UnsignedLessThan => limit.checked_sub(1)?,
                IntCC::UnsignedLessThanOrEqual => limit,
                IntCC::NotEqual if limit.checked_sub(first)?.is_multiple_of(step) => {
                    limit.checked_sub(step)?
                }
                _ => return None,
            };
            // The sum may also be made in the turn that fails the test.
            let greatest_value = start.max(last_passed + if is_next { 0 } else { step });
            let is_made_after_test = !is_next
                && self
                    .home(next)
                    .is_some_and(|it| cfg.dominates(to, self.graph.id(it)))
                && to != header;
            let greatest = match is_made_after_test {
                true => greatest_value,
                false => greatest_value.checked_add(step)?,
            };
            (greatest <= most).then_some(Counter {
                value,
                index,
                start,
                step,
                next,
                test,
                greatest,
            })
        })
    }

    /// The comparison that decides the way from one block to another, as it holds on that way.
    fn comparison_between(&self, from: BlockId, to: BlockId) -> Option<(Inst, IntCC, [Value; 2])> {
        let branch = self.terminator(self.graph.blocks[from]);
        let InstructionData::Brif { arg, blocks, .. } = self.func.dfg.insts[branch] else {
            return None;
        };
        let test = self.func.dfg.value_def(arg).inst()?;
        let InstructionData::IntCompare { cond, args, .. } = self.func.dfg.insts[test] else {
            return None;
        };
        match blocks.map(|edge| self.target(edge) == self.graph.blocks[to]) {
            [true, false] => Some((test, cond, args)),
            [false, true] => Some((test, cond.complement(), args)),
            _ => None,
        }
    }

    /// Whether `wide` is `value`, or an extension of it.
    pub fn is_widened(&self, wide: Value, value: Value) -> bool {
        wide == value
            || matches!(self.definition(wide), Some(&InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend,
                arg,
            }) if arg == value)
    }
}
