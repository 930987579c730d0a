//! Makes a counter that only indexes an array count in bytes.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::body::{Body, Values};
use super::loops::Counter;
use crate::mir::BlockId;
use crate::value::low_mask;

const MOST_BLOCKS: usize = 32;
const MOST_INSTRUCTIONS: usize = 512;

/// The function has been swept. Tells whether any counter was changed.
pub(super) fn count_in_bytes(body: &mut Body) -> bool {
    let mut found = Vec::new();
    for header in body.headers() {
        let scaled = |counter| Some((header, products(body, header, &counter)?, counter));
        found.extend(body.counters(header).find_map(scaled));
    }
    for (header, (factor, products), counter) in &found {
        scale(body, *header, counter, *factor);
        for &product in products {
            let operand = body.func.dfg.inst_args(product)[0];
            body.replace(body.func.dfg.first_result(product), operand);
        }
    }
    !found.is_empty()
}

/// The instructions that multiply the counter by one constant, if nothing else needs it as it is.
fn products(body: &Body, header: BlockId, counter: &Counter) -> Option<(u64, SmallVec<[Inst; 2]>)> {
    let dfg = &body.func.dfg;
    let blocks = body.innermost_loop(header, MOST_BLOCKS)?;
    let insts = body.instructions_in(&blocks);
    // The counter and its next value, and their extensions.
    let mut forms = Values::from_slice(&[counter.value, counter.next]);
    let (mut factor, mut products) = (None, SmallVec::new());
    let mut uses = body.graph.cfg.preds(header).len() as u32 - 1;
    for inst in insts.take(MOST_INSTRUCTIONS) {
        let (&[operand, ..], &[result]) = (dfg.inst_args(inst), dfg.inst_results(inst)) else {
            continue;
        };
        if !forms.contains(&operand) {
            continue;
        }
        uses += 1;
        match dfg.insts[inst] {
            InstructionData::Unary {
                opcode: Opcode::Uextend,
                ..
            } if body.ty(result).bits() <= 64 => forms.push(result),
            _ if result == counter.next => {}
            InstructionData::IntCompare { args, .. } if inst == counter.test => {
                _ = body.int(args[1])?
            }
            InstructionData::Binary { opcode, args } => {
                let by = match opcode {
                    Opcode::Imul => body.int(args[1])?,
                    Opcode::Ishl => 1 << (body.int(args[1])? % u64::from(body.ty(result).bits())),
                    _ => return None,
                };
                (*factor.get_or_insert(by) == by).then(|| products.push(inst))?;
            }
            _ => return None,
        }
    }
    // The limit is within a step of the greatest value.
    let reach = factor
        .filter(|&it| it > 1)?
        .checked_mul(counter.greatest.checked_add(counter.step)?)?;
    let is_all = uses == forms.iter().map(|&it: &Value| body.uses[it]).sum::<u32>();
    (is_all && reach <= low_mask(body.ty(counter.value).bits().min(32) - 1))
        .then_some((factor?, products))
}

fn scale(body: &mut Body, header: BlockId, counter: &Counter, factor: u64) {
    let sum = body.func.dfg.value_def(counter.next).unwrap_inst();
    // The least limit that does the same keeps the counter's range exact.
    let slack = match body.func.dfg.insts[counter.test]
        .cond_code()
        .map(IntCC::unsigned)
    {
        Some(IntCC::UnsignedLessThan | IntCC::UnsignedGreaterThanOrEqual) => factor - 1,
        _ => 0,
    };
    for (inst, slack) in [(counter.test, slack), (sum, 0)] {
        let operand = body.func.dfg.inst_args(inst)[1];
        let scaled = body.int(operand).unwrap_or_default() * factor - slack;
        body.func.dfg.inst_args_mut(inst)[1] = body.make_int(body.ty(operand), scaled, inst);
    }
    let entering = body.terminator(body.graph.blocks[body.graph.cfg.preds(header)[0]]);
    let start = body.make_int(body.ty(counter.value), counter.start * factor, entering);
    let header = body.graph.blocks[header];
    body.edit_edges(entering, |body, _, edge| {
        let mut arguments = Values::from_iter(body.arguments(edge));
        *arguments
            .get_mut(counter.index)
            .filter(|_| body.target(edge) == header)? = start;
        Some(body.make_edge(header, &arguments))
    });
}
