//! Where an edge leads in the end, past the blocks that do nothing.

use cranelift_codegen::ir::{Block, BlockCall, Opcode, Value};
use smallvec::SmallVec;

use super::body::{Atom, Body, is_placeless};
use super::effect::Effect;

/// Empty blocks may form a loop.
pub(super) const MOST_EMPTY_BLOCKS: usize = 8;

/// A block with more than this many is not taken for an empty one.
const MOST_CONSTANTS: usize = 4;

/// How many instructions may lie on the way to a return or a trap.
const MOST_STEPS: usize = 48;

/// It makes no difference which is taken of two edges with equal destinations.
#[derive(PartialEq)]
pub(super) enum Destination {
    Block(Block, Atoms),
    Return(Atoms),
    Trap,
}

type Atoms = SmallVec<[Atom; 4]>;

impl Destination {
    pub fn of(body: &Body, edge: BlockCall) -> Self {
        Self::end(body, edge).unwrap_or_else(|| Self::block(body, edge))
    }

    /// This is quicker, and takes no two returns or traps for one.
    pub fn block(body: &Body, mut edge: BlockCall) -> Self {
        for _ in 0..MOST_EMPTY_BLOCKS {
            let insts = body.func.layout.block_insts(body.target(edge));
            let mut insts = insts.take(MOST_CONSTANTS + 1);
            let first = insts.find(|&it| !is_placeless(&body.func.dfg.insts[it]));
            match first.map(|inst| body.edges(inst)) {
                Some(&[next]) if body.arguments(edge).next().is_none() => edge = next,
                _ => break,
            }
        }
        let passed = body.arguments(edge).map(|it| body.atom(it));
        Self::Block(body.target(edge), passed.collect())
    }

    /// The return or the trap that follows with nothing done. No slot outlives that, so discards do not count.
    fn end(body: &Body, edge: BlockCall) -> Option<Self> {
        let (dfg, mut params) = (&body.func.dfg, SmallVec::<[(Value, Atom); 4]>::new());
        let atom = |params: &[(Value, Atom)], value| {
            let passed = params.iter().rfind(|it| it.0 == value);
            passed.map_or(body.atom(value), |it| it.1)
        };
        let (mut next, mut steps) = (edge, 0..MOST_STEPS);
        loop {
            let block = body.target(next);
            let passed = Atoms::from_iter(body.arguments(next).map(|it| atom(&params, it)));
            params.extend(dfg.block_params(block).iter().copied().zip(passed));
            let is_idle =
                |it| is_placeless(&dfg.insts[it]) || matches!(body.effect(it), Effect::Discard(_));
            let mut insts = body.func.layout.block_insts(block).zip(&mut steps);
            let (last, _) = insts.find(|it| !is_idle(it.0))?;
            match dfg.insts[last].opcode() {
                Opcode::Jump => next = body.edges(last)[0],
                Opcode::Return if !body.isa.keeps_lines_apart => {
                    let results = dfg.inst_args(last).iter().map(|&it| atom(&params, it));
                    return Some(Self::Return(results.collect()));
                }
                Opcode::Trap => return body.are_traps_alike.then_some(Self::Trap),
                _ => return None,
            }
        }
    }
}
