//! Finds the accesses with an index or a variable size that no input reaches, though the verifier would.
//!
//! The ranges in such code are nonsense, so nothing can be restated there. It is removed.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Opcode;

use super::plan::Plan;
use crate::analysis::accesses::Accesses;
use crate::mir::{BlockId, ENTRY};

pub(super) fn find(accesses: &Accesses) -> Plan {
    let (cfg, mut plan) = (&accesses.graph.cfg, Plan::default());
    let above_index = dominators_of_indices(accesses);
    if above_index.is_empty() {
        return plan;
    }
    let leads_to_index = |_, target: Option<_>| target.is_some_and(|it| above_index.contains(it));
    // The verifier may need a test in a loop to see it end.
    let in_loops = cfg.blocks_in_loops();
    for block in above_index.iter().filter(|&it| !in_loops.contains(it)) {
        let branch = accesses.terminator(block);
        if accesses.func.dfg.insts[branch].opcode() == Opcode::Brif {
            let impossible = accesses.impossible_edges(branch, leads_to_index).next();
            (plan.decided).extend(impossible.map(|edge| (branch, edge == 1)));
        }
    }
    plan
}

fn dominators_of_indices(accesses: &Accesses) -> EntitySet<BlockId> {
    let mut blocks = EntitySet::new();
    for reach in &accesses.reaches {
        let mut block = accesses.site(reach.inst).block();
        if blocks.contains(block) || !accesses.is_indexed(reach) {
            continue;
        }
        while blocks.insert(block) && block != ENTRY {
            block = accesses.graph.cfg.idom(block);
        }
    }
    blocks
}
