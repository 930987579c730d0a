//! Computes one parameter of a loop from another, where every edge does.
//!
//! That frees a register, and a check of either then tells of both.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::body::Body;
use crate::clif::operands_of;
use crate::mir::BlockId;

/// How many of a header's parameters are compared, and how many edges it may have.
const MOST_PARAMS: usize = 8;
const MOST_EDGES: usize = 4;

/// How one value is made from another.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Same,
    /// Only in the packet does the bound that a check gives the sum reach its term.
    Moved(u64),
    /// LLVM carries the `sum >> 16` of a checksum beside the sum.
    Shifted(u64),
}

pub(super) fn merge_twins(body: &mut Body) -> bool {
    let mut is_changed = false;
    for id in body.graph.blocks.keys() {
        if let Some(([made, from], relation)) = find_twins(body, id) {
            let value = compute(body, id, from, relation);
            body.replace(made, value);
            is_changed = true;
        }
    }
    is_changed
}

fn find_twins(body: &Body, header: BlockId) -> Option<([Value; 2], Relation)> {
    let (cfg, block) = (&body.graph.cfg, body.graph.blocks[header]);
    (cfg.is_header(header) && cfg.preds(header).len() <= MOST_EDGES).then_some(())?;
    let params = body.func.dfg.block_params(block);
    let indices = || (0..params.len().min(MOST_PARAMS)).rev();
    let pairs = indices().flat_map(|a| indices().map(move |b| [a, b]));
    let mut alike = pairs.filter(|&[a, b]| a != b && body.ty(params[a]) == body.ty(params[b]));
    alike.find_map(|pair| {
        let edges = (cfg.preds(header).iter()).flat_map(|&it| body.edges_between(it, header));
        let mut relations = edges.map(|edge| {
            let [made, from] = pair.map(|it| body.arguments(edge).nth(it));
            relation(body, made?, from?)
        });
        let (first, twins) = (relations.next()??, pair.map(|it| params[it]));
        let is_in_packet = || {
            body.comes_from_packet(twins[1], &Default::default())
                .is_some()
        };
        (relations.all(|it| it == Some(first))
            && (!matches!(first, Relation::Moved(_)) || is_in_packet()))
        .then_some((twins, first))
    })
}

fn relation(body: &Body, made: Value, from: Value) -> Option<Relation> {
    match operands_of(body.func, made, Opcode::Ushr) {
        _ if body.atom(made) == body.atom(from) => Some(Relation::Same),
        Some([whole, count]) if whole == from => body.int(count).map(Relation::Shifted),
        _ if body.ty(made) == I64 => {
            let gap = body.distance(made, from).filter(|&it| it > 0)?;
            Some(Relation::Moved(gap as u64))
        }
        _ => None,
    }
}

fn compute(body: &mut Body, header: BlockId, from: Value, relation: Relation) -> Value {
    let (opcode, operand) = match relation {
        Relation::Same => return from,
        Relation::Moved(gap) => (Opcode::Iadd, gap),
        Relation::Shifted(count) => (Opcode::Ushr, count),
    };
    let first = body.first_inst(body.graph.blocks[header]);
    let args = [from, body.make_int(I64, operand, first)];
    let inst = body.insert(
        InstructionData::Binary { opcode, args },
        body.ty(from),
        first,
    );
    body.func.dfg.first_result(inst)
}
