//! Adds to a loop what shows the verifier its end.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, Opcode, Value,
};

use super::clamps::clamped;
use super::imports::Imports;
use crate::analysis::accesses::{LastTurn, Uncounted, WholeStep};
use crate::clif::{before, edges, is_truth, set_edges};
use crate::value::numbers::truncated;
use crate::verifier::accesses::plan::{Clamp, Join};

pub(super) fn join(func: &mut Function, Join { header, branches }: &Join) {
    let (header, block) = (*header, func.dfg.make_block());
    func.layout.insert_block(block, header);
    if func.layout.is_cold(header) {
        func.layout.set_cold(block);
    }
    let passed = Vec::from_iter((0..func.dfg.num_block_params(header)).map(|index| {
        let ty = func.dfg.value_type(func.dfg.block_params(header)[index]);
        BlockArg::Value(func.dfg.append_block_param(block, ty))
    }));
    let location = func.srcloc(branches[0]);
    let mut cursor = FuncCursor::new(func).at_bottom(block).with_srcloc(location);
    cursor.ins().jump(header, &passed);
    for &branch in branches {
        let mut all = edges(func, branch).to_vec();
        let pool = &mut func.dfg.value_lists;
        for edge in &mut all {
            if edge.block(pool) == header {
                *edge = BlockCall::new(block, Vec::from_iter(edge.args(pool)), pool);
            }
        }
        set_edges(func, branch, &all);
    }
}

pub(super) fn test_whole_step(func: &mut Function, it: &WholeStep) {
    let ty = func.dfg.value_type(it.value);
    let limit = (before(func, it.test).ins()).iconst(ty, truncated(ty, it.limit as u64) as i64);
    func.replace(it.test).icmp(it.cond, it.value, limit);
}

pub(super) fn clamp_start(
    func: &mut Function,
    imports: &mut Imports,
    (it, header): &(Clamp, Block),
) {
    let clamped = clamped(func, imports, it);
    edit_edge(func, it.inst, *header, |passed| {
        let starts = passed.iter_mut().filter(|old| **old == it.value);
        starts.for_each(|old| *old = clamped);
    });
}

pub(super) fn add_counter(func: &mut Function, it: &Uncounted) {
    let counter = func.dfg.append_block_param(it.header, I64);
    let first = before(func, it.entrance).ins().iconst(I64, 0);
    let next = before(func, it.latch).ins().iadd_imm_s(counter, 1);
    edit_edge(func, it.entrance, it.header, |passed| passed.push(first));
    edit_edge(func, it.latch, it.header, |passed| passed.push(next));
    let last = LastTurn {
        branch: it.branch,
        edge: it.edge,
        cond: IntCC::UnsignedLessThan,
        value: counter,
        limit: it.turns.into(),
        is_equivalent: false,
    };
    test_last_turn(func, &last);
}

/// Adds a test that holds whenever the loop's own does.
pub(super) fn test_last_turn(func: &mut Function, turn: &LastTurn) {
    let tested = func.dfg.inst_args(turn.branch)[0];
    let is_boolean = is_truth(func, tested) && func.dfg.value_type(tested) == I8;
    let (cond, join) = match turn.edge {
        0 => (turn.cond, Opcode::Band),
        _ => (turn.cond.complement(), Opcode::Bor),
    };
    let ty = func.dfg.value_type(turn.value);
    let mut cursor = before(func, turn.branch);
    let own = (!turn.is_equivalent).then(|| match is_boolean {
        true => tested,
        false => cursor.ins().icmp_imm_u(IntCC::NotEqual, tested, 0),
    });
    let limit = cursor
        .ins()
        .iconst(ty, truncated(ty, turn.limit as u64) as i64);
    let mut test = cursor.ins().icmp(cond, turn.value, limit);
    if let Some(own) = own {
        let (both, dfg) = cursor.ins().Binary(join, I8, test, own);
        test = dfg.first_result(both);
    }
    func.dfg.inst_args_mut(turn.branch)[0] = test;
}

/// The edge is made afresh, since another branch may share it.
fn edit_edge(func: &mut Function, branch: Inst, to: Block, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut all = edges(func, branch).to_vec();
    let pool = &mut func.dfg.value_lists;
    if let Some(edge) = all.iter_mut().find(|edge| edge.block(pool) == to) {
        let mut passed = Vec::from_iter(edge.args(pool).filter_map(|it| it.as_value()));
        edit(&mut passed);
        *edge = BlockCall::new(to, passed.into_iter().map(BlockArg::Value), pool);
    }
    set_edges(func, branch, &all);
}
