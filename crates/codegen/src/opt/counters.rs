//! Gives a counter to a loop that ends when one pointer meets another.
//!
//! The verifier takes both ways at a comparison of two pointers, so it would follow such a loop
//! past the end of the object. Iterators over slices have this form.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef};
use smallvec::SmallVec;

use super::body::{Atom, Body, Values};
use crate::mir::BlockId;

const MOST_TERMS: usize = 8;
const MOST_LATCHES: usize = 8;

/// A loop whose `branch` tests whether the pointer has come to its end.
struct Walk {
    header: BlockId,
    entrance: BlockId,
    branch: Inst,
    is_equal: bool,
    pointer: Value,
    stride: u64,
    /// How many bytes the pointer has moved when the test finds it at the end.
    distance: Sum,
    /// The counter cannot pass the distance, so `>=` tells as much as `==`.
    is_ordered: bool,
}

#[derive(Default)]
struct Sum {
    constant: i64,
    added: Values,
    taken: Values,
}

/// The function has been swept. Tells whether any loop was changed.
pub(super) fn count_walks(body: &mut Body) -> bool {
    let mut walks: Vec<_> = body.headers().filter_map(|it| find(body, it)).collect();
    if !walks.is_empty() {
        let addresses = addresses(body);
        walks.retain(|walk| addresses.contains(walk.pointer));
    }
    walks.iter().for_each(|walk| add_counter(body, walk));
    !walks.is_empty()
}

/// The values to which a load, a store or a call adds at most a constant.
fn addresses(body: &Body) -> EntitySet<Value> {
    let mut addresses = EntitySet::new();
    for inst in (body.graph.blocks.values()).flat_map(|&it| body.func.layout.block_insts(it)) {
        let args = body.func.dfg.inst_args(inst);
        let used = match body.func.dfg.insts[inst] {
            InstructionData::Store { .. } => &args[1..],
            InstructionData::Load { .. } | InstructionData::Call { .. } => args,
            _ => &[],
        };
        addresses.extend(used.iter().map(|&it| body.displaced(it).0));
    }
    addresses
}

fn find(body: &Body, header: BlockId) -> Option<Walk> {
    let (graph, entrance) = (&body.graph, body.graph.only_entrance(header)?);
    let preds = graph.cfg.preds(header).iter().copied();
    let latches: SmallVec<[_; 2]> = preds.filter(|&it| it != entrance).collect();
    if latches.len() > MOST_LATCHES {
        return None;
    }
    // All that `blocks` pass to the header's parameter at `index`.
    let passed = |blocks: &[BlockId], index: usize| {
        let edges = blocks.iter().flat_map(|&it| body.edges_between(it, header));
        Values::from_iter(edges.filter_map(|edge| body.arguments(edge).nth(index)))
    };
    let is_invariant = |value| {
        let home = body.home(value).and_then(|it| graph.find(it));
        home.is_some_and(|it| graph.cfg.dominates(it, entrance))
    };

    let walk = |test: BlockId, side: usize| {
        let branch = body.terminator(graph.blocks[test]);
        let InstructionData::Brif { arg, blocks, .. } = body.func.dfg.insts[branch] else {
            return None;
        };
        let &InstructionData::IntCompare {
            cond: cond @ (IntCC::Equal | IntCC::NotEqual),
            args,
            ..
        } = body.definition(arg)?
        else {
            return None;
        };
        let (pointer, lead) = body.displaced(args[side]);
        let ValueDef::Param(block, index) = body.func.dfg.value_def(pointer) else {
            return None;
        };
        if block != graph.blocks[header] || body.ty(pointer) != I64 {
            return None;
        }
        let (&[start], nexts) = (&passed(&[entrance], index)[..], passed(&latches, index)) else {
            return None;
        };
        let step = body.displaced(*nexts.first()?).1;
        if step == 0
            || nexts
                .iter()
                .any(|&it| body.displaced(it) != (pointer, step))
        {
            return None;
        }
        let mut distance = difference(body, args[1 - side], start)?;
        distance.constant = distance.constant.wrapping_sub(lead);
        if step < 0 {
            distance.constant = distance.constant.wrapping_neg();
            std::mem::swap(&mut distance.added, &mut distance.taken);
        }
        let terms = || distance.added.iter().chain(&distance.taken).copied();
        if !terms().all(is_invariant) {
            return None;
        }

        let (is_equal, stride) = (cond == IntCC::Equal, step.unsigned_abs());
        let [onward, other] =
            [is_equal, !is_equal].map(|it| graph.id(body.target(blocks[usize::from(it)])));
        let is_only_way_round = match onward == header {
            true => latches[..] == [test],
            false => {
                graph.cfg.preds(onward) == [test]
                    && latches.iter().all(|&it| graph.cfg.dominates(onward, it))
            }
        };
        let is_ordered = is_only_way_round
            && onward != other
            && stride.is_power_of_two()
            && distance.constant.trailing_zeros() >= stride.ilog2()
            && terms().all(|it| low_zeros(body, it) >= stride.ilog2());
        Some(Walk {
            header,
            entrance,
            branch,
            is_equal,
            pointer,
            stride,
            distance,
            is_ordered,
        })
    };
    let mut tests = latches.iter().copied().chain([header]);
    tests.find_map(|test| walk(test, 0).or_else(|| walk(test, 1)))
}

/// `end - start`, if both are sums with a term in common, which then is taken for the object.
fn difference(body: &Body, end: Value, start: Value) -> Option<Sum> {
    let ((mut added, ahead), (others, behind)) = (terms(body, end)?, terms(body, start)?);
    let mut taken = Values::new();
    for &(atom, value) in &others {
        match added.iter().position(|&(it, _)| it == atom) {
            Some(index) => drop(added.remove(index)),
            None => taken.push(value),
        }
    }
    let added: Values = added.into_iter().map(|(_, value)| value).collect();
    let has_object = added
        .iter()
        .chain(&taken)
        .any(|&it| body.is_placeless(it) || body.is_pointer(it));
    (taken.len() < others.len() && !has_object).then(|| Sum {
        constant: ahead.wrapping_sub(behind),
        added,
        taken,
    })
}

/// What was added up to give `value`, and apart from that the constants and objects' offsets.
fn terms(body: &Body, value: Value) -> Option<(Vec<(Atom, Value)>, i64)> {
    let (mut pending, mut found, mut constant) = (vec![value], Vec::new(), 0i64);
    for _ in 0..2 * MOST_TERMS {
        let Some(value) = pending.pop() else {
            return Some((found, constant));
        };
        if let Some(parts) = body.as_sum(value) {
            pending.extend(parts);
            continue;
        }
        let (atom, offset) = match body.atom(value) {
            Atom::Int(number) => (None, number as i64),
            Atom::Slot(slot, offset) => (Some(Atom::Slot(slot, 0)), offset.into()),
            Atom::Symbol(global, offset) => (Some(Atom::Symbol(global, 0)), offset),
            atom => (Some(atom), 0),
        };
        found.extend(atom.map(|atom| (atom, value)));
        constant = constant.wrapping_add(offset);
    }
    None
}

fn low_zeros(body: &Body, value: Value) -> u32 {
    let Some(&InstructionData::Binary { opcode, args }) = body.definition(value) else {
        return 0;
    };
    match (opcode, body.int(args[1])) {
        (Opcode::Ishl, Some(count)) => count as u32 % 64,
        (Opcode::Imul | Opcode::Band, Some(number)) => number.trailing_zeros(),
        _ => 0,
    }
}

fn add_counter(body: &mut Body, walk: &Walk) {
    let header = body.graph.blocks[walk.header];
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    let mut limit = body.make_int(I64, walk.distance.constant as u64, entering);
    for &term in &walk.distance.added {
        limit = body.before(entering).ins().iadd(term, limit);
    }
    for &term in &walk.distance.taken {
        limit = body.before(entering).ins().isub(limit, term);
    }

    let counter = body.func.dfg.append_block_param(header, I64);
    let mut preds = body.graph.cfg.preds(walk.header).to_vec();
    preds.sort_unstable();
    preds.dedup();
    for pred in preds {
        let branch = body.terminator(body.graph.blocks[pred]);
        let next = if pred == walk.entrance {
            body.make_int(I64, 0, branch)
        } else {
            let stride = body.make_int(I64, walk.stride, branch);
            body.before(branch).ins().iadd(counter, stride)
        };
        body.edit_edges(branch, |body, _, edge| {
            let arguments: Values = body.arguments(edge).chain([next]).collect();
            (body.target(edge) == header).then(|| body.make_edge(header, &arguments))
        });
    }

    let condition = match (walk.is_ordered, walk.is_equal) {
        (true, true) => IntCC::UnsignedGreaterThanOrEqual,
        (true, false) => IntCC::UnsignedLessThan,
        (false, true) => IntCC::Equal,
        (false, false) => IntCC::NotEqual,
    };
    let tested = body
        .before(walk.branch)
        .ins()
        .icmp(condition, counter, limit);
    body.func.dfg.inst_args_mut(walk.branch)[0] = tested;
}
