//! Jump threading: an edge on which a later branch is already decided goes straight to its outcome.

use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::body::{Atom, Body, Values, is_placeless};
use super::copy::{Copies, Regions, copy_block, isolate};
use super::effect::Effect;
use super::facts::Facts;
use crate::mir::BlockId;
use crate::unit::Callee;

const MOST_BLOCKS: usize = 8;

/// How many instructions are looked at, for one edge.
const MOST_STEPS: usize = 64;

/// How many of them may remain in the copy.
const MOST_COPIED: usize = 1;

/// In a larger function no edge is threaded for what a check has shown. That would tangle its chains
/// of tests, each of which the verifier needs as one jump.
const MOST_BLOCKS_FOR_FACTS: usize = 128;

/// Some blocks, each with the index of the edge by which it is left.
pub(super) type Path = SmallVec<[(Block, usize); 2]>;

/// An edge, and the blocks that it passes by.
pub(super) struct Shortcut {
    pub from: Block,
    pub edge: usize,
    pub path: Path,
}

/// What the values of the blocks on a path are on that path.
#[derive(Default)]
struct Bindings(SmallVec<[(Value, Value, Option<u64>); 8]>);

impl Bindings {
    /// The value from before the path that `value` is, or else itself, and its number if that is known.
    fn get(&self, body: &mut Body, value: Value) -> (Value, Option<u64>) {
        let value = body.resolve(value);
        let found = self.0.iter().rfind(|binding| binding.0 == value);
        found.map_or((value, body.int(value)), |binding| (binding.1, binding.2))
    }
}

pub(super) fn find(body: &mut Body, facts: &Facts, from: BlockId, edge: usize) -> Option<Shortcut> {
    let none = Facts::default();
    let mut walker = Walker {
        facts: if body.graph.blocks.len() > MOST_BLOCKS_FOR_FACTS {
            &none
        } else {
            facts
        },
        from,
        bindings: Bindings::default(),
        steps: 0,
        copied: 0,
    };
    let (mut path, mut decided) = (SmallVec::new(), 0);
    let (mut last, mut call) = (
        from,
        body.edges(body.terminator(body.graph.blocks[from]))[edge],
    );
    while path.len() < MOST_BLOCKS {
        let block = body.graph.id(body.target(call));
        let is_header = body.graph.cfg.is_header(block);
        if block <= last || (is_header && (last != from || !can_rotate(body, block))) {
            break;
        }
        let Some(taken) = walker.pass(body, call) else {
            break;
        };
        let edges = body.edges(body.terminator(body.graph.blocks[block]));
        path.push((body.graph.blocks[block], taken));
        if edges.len() > 1 {
            decided = path.len();
        }
        if is_header {
            break;
        }
        (last, call) = (block, edges[taken]);
    }
    path.truncate(decided);
    let from = body.graph.blocks[from];
    (decided > 0).then_some(Shortcut { from, edge, path })
}

/// To pass a loop's first test leaves that test at the loop's end, in place of a jump. From any but
/// the only entrance it would make a second one. A check that traps is not that test.
fn can_rotate(body: &Body, header: BlockId) -> bool {
    let exits = body.edges(body.terminator(body.graph.blocks[header]));
    let traps = |&edge: &BlockCall| {
        body.func.dfg.insts[body.first_inst(body.target(edge))].opcode() == Opcode::Trap
    };
    let jumps = |&latch: &BlockId| body.edges(body.terminator(body.graph.blocks[latch])).len() == 1;
    body.graph.only_entrance(header).is_some()
        && !exits.iter().any(traps)
        && body.graph.cfg.preds(header)[1..].iter().all(jumps)
}

/// Whether the ways out of an inner loop meet for a short call, such as ends its iterator, and bring
/// a result besides the flag that parts them again. On the ways that do not set the result, that of
/// the outer loop's last turn would stay alive, and the verifier could not see that loop converge.
fn is_shared_release(body: &Body, block: Block, inst: Inst) -> bool {
    let (dfg, graph) = (&body.func.dfg, &body.graph);
    matches!(dfg.insts[inst], InstructionData::Call { func_ref, .. }
        if matches!(body.callees[func_ref], Some(Callee::Helper { .. } | Callee::External { .. })))
        && dfg.inst_args(inst).len() <= 1
        && !dfg.has_results(inst)
        && dfg.num_block_params(block) > 1
        && graph.cfg.cycle_around(graph.id(block)).is_some()
}

struct Walker<'a> {
    facts: &'a Facts,
    from: BlockId,
    bindings: Bindings,
    steps: usize,
    copied: usize,
}

impl Walker<'_> {
    /// The index of the edge by which the target of `call` is left, if that is certain and cheap.
    fn pass(&mut self, body: &mut Body, call: BlockCall) -> Option<usize> {
        let block = body.target(call);
        self.steps += body.func.dfg.num_block_params(block);
        if self.steps > MOST_STEPS {
            return None;
        }
        for (index, argument) in Values::from_iter(body.arguments(call))
            .into_iter()
            .enumerate()
        {
            let (value, number) = self.bindings.get(body, argument);
            (self.bindings.0).push((
                *body.func.dfg.block_params(block).get(index)?,
                value,
                number,
            ));
        }
        let mut inst = body.first_inst(block);
        while let Some(next) = body.func.layout.next_inst(inst) {
            self.steps += 1;
            let data = body.func.dfg.insts[inst];
            match (body.effect(inst), body.func.dfg.inst_results(inst)) {
                _ if self.steps > MOST_STEPS => return None,
                (Effect::Discard(_), _) => {}
                _ if is_placeless(&data) => {}
                _ if self.copied < MOST_COPIED
                    && (data.opcode() == Opcode::Store || is_shared_release(body, block, inst)) =>
                {
                    self.copied += 1
                }
                (Effect::None, &[result]) if !data.opcode().is_call() && !body.may_trap(inst) => {
                    self.compute(body, inst, result)?;
                }
                _ => return None,
            }
            inst = next;
        }
        let value = match body.func.dfg.insts[inst] {
            InstructionData::Jump { .. } => return Some(0),
            InstructionData::BranchTable { arg, .. } => self.bindings.get(body, arg).1?,
            InstructionData::Brif { arg, .. } => match self.bindings.get(body, arg) {
                (_, Some(number)) => number,
                (value, None) if self.is_from_before(body, value) => {
                    self.facts.truth(body, self.from, value)?.into()
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(body.edge_for(inst, value))
    }

    fn compute(&mut self, body: &mut Body, inst: Inst, result: Value) -> Option<()> {
        let args = Values::from_slice(body.func.dfg.inst_args(inst));
        let known: SmallVec<[_; 3]> = args
            .iter()
            .map(|&arg| self.bindings.get(body, arg))
            .collect();
        let number_of = |value| known[args.iter().position(|&arg| arg == value)?].1;
        let data = body.func.dfg.insts[inst];
        let number = body.fold(inst, number_of).or_else(|| {
            if data.opcode() == Opcode::Band && self.is_from_before(body, known[0].0) {
                return self.facts.bits(body, self.from, known[0].0, known[1].1?);
            }
            let InstructionData::IntCompare { cond, .. } = data else {
                return None;
            };
            let rhs = known[1].1.map_or(body.atom(known[1].0), Atom::Int);
            let is_old = |&(value, number): &(Value, Option<u64>)| {
                number.is_some() || self.is_from_before(body, value)
            };
            (known.iter().all(is_old))
                .then(|| self.facts.outcome(body, self.from, cond, known[0].0, rhs))?
                .map(u64::from)
        });
        self.bindings.0.push((result, result, number));
        // A later test of it would get a block parameter, from which the verifier learns nothing.
        if number.is_none() && data.opcode() == Opcode::Icmp {
            return None;
        }
        let is_free =
            number.is_some() || matches!(data.opcode(), Opcode::Ireduce | Opcode::Uextend);
        self.copied += usize::from(!is_free);
        (self.copied <= MOST_COPIED).then_some(())
    }

    /// What is known at the start of the path says nothing of a value that is made on it.
    fn is_from_before(&self, body: &Body, value: Value) -> bool {
        body.home(value).and_then(|home| body.graph.find(home)) <= Some(self.from)
            || body.is_placeless(value)
    }
}

/// The `shortcuts` are in the order of the blocks that they start from, so each is copied before
/// any block on its path changes.
pub(super) fn thread(body: &mut Body, shortcuts: &[Shortcut]) {
    let mut regions = Regions::new();
    for &(block, _) in shortcuts.iter().flat_map(|shortcut| &shortcut.path) {
        regions[block] = Some(block.as_u32());
    }
    isolate(body, &regions);
    for shortcut in shortcuts {
        let from = shortcut.from;
        let (branch, bypass) = (body.terminator(from), body.func.dfg.make_block());
        body.func.layout.insert_block_after(bypass, from);
        let mut call = body.edges(branch)[shortcut.edge];
        let mut copies = Copies::default();
        for &(block, taken) in &shortcut.path {
            // In code that never runs, a branch may since have been decided the other way.
            if body.target(call) != block {
                break;
            }
            copies.extend(
                body.func
                    .dfg
                    .block_params(block)
                    .iter()
                    .copied()
                    .zip(body.arguments(call)),
            );
            if let Some(jump) = body.func.layout.last_inst(bypass) {
                body.func.layout.remove_inst(jump);
            }
            let last = copy_block(body, block, bypass, &mut copies, Some(taken));
            call = body.edges(last)[0];
        }
        body.edit_edges(branch, |body, index, _| {
            (index == shortcut.edge).then(|| body.make_edge(bypass, &[]))
        });
    }
}
