//! C steps a narrow counter within an `int`, as `i = (u8)((int)i + 4)`. Only a plain sum is known for a step.

use cranelift_codegen::ir::{Inst, InstBuilder, Opcode, Value};

use super::body::Body;
use crate::clif::operands_of;

pub(super) fn narrow_steps(body: &mut Body) -> bool {
    let mut steps = Vec::new();
    for header in body.headers() {
        let params = body.func.dfg.block_params(body.graph.blocks[header]);
        let (_, latches) = body.graph.cfg.entrances_and_latches(header);
        for edge in latches
            .iter()
            .flat_map(|&it| body.edges_between(it, header))
        {
            let passed = params.iter().zip(body.arguments(edge));
            steps.extend(passed.filter_map(|(&counter, next)| as_step(body, counter, next)));
        }
    }
    for &(inst, counter, step) in &steps {
        let step = body.make_int(body.ty(counter), step, inst);
        body.func.replace(inst).iadd(counter, step);
    }
    !steps.is_empty()
}

/// The instruction that narrows the sum, the counter, and its step.
fn as_step(body: &Body, counter: Value, next: Value) -> Option<(Inst, Value, u64)> {
    let inst = body.func.dfg.value_def(next).inst()?;
    (body.func.dfg.insts[inst].opcode() == Opcode::Ireduce).then_some(())?;
    let [wide, step] = operands_of(body.func, body.func.dfg.inst_args(inst)[0], Opcode::Iadd)?;
    (body.is_widened(wide, counter)).then_some((inst, counter, body.int(step)?))
}
