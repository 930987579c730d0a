//! Moves a computation whose operands no turn of its loop changes to the loop's entrance.
//!
//! It takes only what comes before the loop's first check, so the verifier knows as much of the
//! operands in either place. And the result takes the register of an operand, so nothing spills.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::body::{Body, Values};
use crate::clif::unextended;
use crate::mir::BlockId;

const MOST_BLOCKS: usize = 32;
const MOST_INSTRUCTIONS: usize = 512;

/// The function has been swept. Tells whether anything moved.
pub(super) fn hoist(body: &mut Body) -> bool {
    let found = body
        .headers()
        .filter_map(|it| Some((it, invariants(body, it)?)));
    let found = Vec::from_iter(found);
    for (header, insts) in &found {
        let jump = body.open_entrance(*header);
        for &inst in insts {
            for index in 0..body.func.dfg.inst_args(inst).len() {
                let operand = body.func.dfg.inst_args(inst)[index];
                if body.is_placeless(operand) {
                    body.func.dfg.inst_args_mut(inst)[index] = body.remake(operand, jump);
                }
            }
            body.func.layout.remove_inst(inst);
            body.func.layout.insert_inst(inst, jump);
        }
    }
    !found.is_empty()
}

fn invariants(body: &Body, header: BlockId) -> Option<Vec<Inst>> {
    let dfg = &body.func.dfg;
    body.graph.only_entrance(header)?;
    let blocks = body.innermost_loop(header, MOST_BLOCKS)?;
    let insts = || body.instructions_in(&blocks);
    if insts().nth(MOST_INSTRUCTIONS).is_some() {
        return None;
    }
    let is_check = |inst: Inst| {
        let opcode = dfg.insts[inst].opcode();
        opcode.is_branch() || opcode.is_call() || body.may_trap(inst)
    };
    let is_tested = |value: Value| {
        let tests = insts().filter(|&it| {
            dfg.insts[it].opcode() == Opcode::Icmp || dfg.insts[it].opcode().is_branch()
        });
        let register = unextended(body.func, value);
        (tests.flat_map(|it| dfg.inst_args(it))).any(|&it| unextended(body.func, it) == register)
    };
    // What an outer loop needs again keeps its register.
    let outermost = body.graph.cfg.cycle_around(header)?.0;
    let dies = |value: Value| {
        let home = body.home(value).and_then(|it| body.graph.find(it));
        body.uses[value] == 1 && (outermost == header || home >= Some(outermost))
    };
    let mut hoisted = Vec::new();
    for inst in insts().take_while(|&it| !is_check(it)) {
        let is_before = |&value: &Value| {
            body.home(value).and_then(|it| body.graph.find(it)) < Some(header)
                || dfg
                    .value_def(value)
                    .inst()
                    .is_some_and(|it| hoisted.contains(&it))
        };
        let mut operands = Values::from_slice(dfg.inst_args(inst));
        operands.retain(|it| !body.is_placeless(*it));
        if is_worth_moving(body, inst)
            && operands.iter().all(is_before)
            && operands.iter().any(|&it| dies(it))
            && !operands.iter().any(|&it| is_tested(it))
            && !(body.as_sum(dfg.first_result(inst)).is_some() && is_tested(dfg.first_result(inst)))
        {
            hoisted.push(inst);
        }
    }
    (!hoisted.is_empty()).then_some(hoisted)
}

/// A constant that is added to a pointer goes into the access.
fn is_worth_moving(body: &Body, inst: Inst) -> bool {
    let (data, results) = (&body.func.dfg.insts[inst], body.func.dfg.inst_results(inst));
    let is_offset = |result| {
        body.as_sum(result)
            .is_some_and(|[_, by]| body.int(by).is_some() || body.is_core_value(by))
    };
    matches!(
        data,
        InstructionData::Unary { .. } | InstructionData::Binary { .. }
    ) && matches!(*results, [result] if body.ty(result).bits() <= 64 && !is_offset(result))
}
