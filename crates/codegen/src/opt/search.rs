//! The comparisons that tell which of some runs of numbers a value lies in.
//!
//! They are all of the value itself, so the verifier sees the bounds of the run that each leads to.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{BlockCall, Inst, InstBuilder, InstructionData, Opcode, Type, Value};

use super::body::Body;

/// A search that would make more tests than this, one after another, is cut in two.
const MOST_IN_TURN: usize = 5;

/// Numbers that all lead to one place. In signed order their sign bits are flipped.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: u64,
    pub last: u64,
    /// It is the same for runs whose edges are.
    pub leaf: usize,
    pub edge: BlockCall,
}

pub(super) enum Search {
    Found(BlockCall),
    /// The first way is taken if the comparison with the constant holds.
    Test(IntCC, u64, Box<[Search; 2]>),
}

#[derive(Clone, Copy)]
struct Order {
    less: IntCC,
    sign: u64,
}

impl Search {
    /// The runs are in order, and hold every number.
    pub fn new(ty: Type, is_signed: bool, runs: &[Run]) -> Self {
        let (less, sign) = match is_signed {
            true => (IntCC::SignedLessThan, 1 << (ty.bits() - 1)),
            false => (IntCC::UnsignedLessThan, 0),
        };
        Order { less, sign }.in_halves(runs)
    }

    pub fn jumps(&self) -> usize {
        match self {
            Self::Found(_) => 0,
            Self::Test(.., ways) => 1 + ways[0].jumps() + ways[1].jumps(),
        }
    }

    /// Puts the search in the place of a branch.
    pub fn replace(&self, body: &mut Body, branch: Inst, subject: Value) {
        body.func.dfg.insts[branch] = match self {
            &Self::Found(edge) => InstructionData::Jump {
                opcode: Opcode::Jump,
                destination: edge,
            },
            Self::Test(cond, limit, ways) => {
                let limit = body.make_int(body.ty(subject), *limit, branch);
                InstructionData::Brif {
                    opcode: Opcode::Brif,
                    arg: body.before(branch).ins().icmp(*cond, subject, limit),
                    blocks: [0, 1].map(|it| ways[it].edge(body, branch, subject)),
                }
            }
        };
    }

    /// An edge for `branch` that leads to this part of the search.
    fn edge(&self, body: &mut Body, branch: Inst, subject: Value) -> BlockCall {
        if let Self::Found(edge) = self {
            return edge.deep_clone(&mut body.func.dfg.value_lists);
        }
        let block = body.func.dfg.make_block();
        let (layout, placeholder) = (
            &mut body.func.stencil.layout,
            body.func.stencil.dfg.insts[branch],
        );
        let from = layout.inst_block(branch).expect("the branch is in place");
        layout.insert_block_after(block, from);
        if layout.is_cold(from) {
            layout.set_cold(block);
        }
        let inner = body.func.dfg.make_inst(placeholder);
        body.func.layout.append_inst(inner, block);
        body.func.srclocs[inner] = body.func.srclocs[branch];
        self.replace(body, inner, subject);
        body.make_edge(block, &[])
    }
}

impl Order {
    fn in_halves(self, runs: &[Run]) -> Search {
        let in_turn = self.in_turn(runs);
        if in_turn.jumps() <= MOST_IN_TURN {
            return in_turn;
        }
        let (below, above) = runs.split_at(runs.len() / 2);
        self.test(
            self.less,
            above[0],
            [below, above].map(|it| self.in_halves(it)),
        )
    }

    fn in_turn(self, runs: &[Run]) -> Search {
        let [first, later @ ..] = runs else {
            unreachable!("every number is in a run");
        };
        let Some(&second) = later.first() else {
            return Search::Found(first.edge);
        };
        // Single numbers between two runs of one leaf take a jump each, and the two runs none.
        let count = later.iter().take_while(|it| it.first == it.last).count();
        match later.get(count) {
            Some(next) if count > 0 && next.leaf == first.leaf => {
                let rest = self.in_turn(&later[count..]);
                let singles = later[..count].iter().filter(|it| it.leaf != first.leaf);
                singles.rfold(rest, |rest, &single| {
                    self.test(IntCC::Equal, single, [Search::Found(single.edge), rest])
                })
            }
            _ => self.test(
                self.less,
                second,
                [Search::Found(first.edge), self.in_turn(later)],
            ),
        }
    }

    fn test(self, cond: IntCC, run: Run, ways: [Search; 2]) -> Search {
        Search::Test(cond, run.first ^ self.sign, Box::new(ways))
    }
}
