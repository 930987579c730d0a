//! Computes once, where some paths meet, what each of them computes alike.

use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

use super::body::{Body, Values};

/// How many instructions deep two values are compared.
const MOST_LEVELS: u32 = 3;

/// Whether they are one value, or are made from the same by the same sums, comparisons and changes of width.
pub(super) fn are_alike(body: &Body, values: &[Value]) -> bool {
    (values[1..].iter()).all(|&it| are_made_alike(body, [it, values[0]], MOST_LEVELS))
}

fn are_made_alike(body: &Body, [a, b]: [Value; 2], levels: u32) -> bool {
    use Opcode::{Iadd, Icmp, Ireduce, Sextend, Uextend};
    let dfg = &body.func.dfg;
    let operation = |it: Inst| (dfg.insts[it].opcode(), dfg.insts[it].cond_code());
    match [a, b].map(|it| dfg.value_def(it).inst()) {
        _ if body.ty(a) != body.ty(b) => false,
        _ if body.atom(a) == body.atom(b) => true,
        [Some(x), Some(y)] if levels > 0 && operation(x) == operation(y) => {
            matches!(operation(x).0, Iadd | Icmp | Uextend | Sextend | Ireduce)
                && (dfg.inst_args(x).iter().zip(dfg.inst_args(y)))
                    .all(|(&a, &b)| are_made_alike(body, [a, b], levels - 1))
        }
        _ => false,
    }
}

/// A block in which some paths meet.
pub(super) struct Meeting {
    block: Block,
    /// What is computed goes before this.
    before: Inst,
    /// What stands for some values, one from each path.
    merged: Vec<(Values, Value)>,
    /// Those for which the block has been given parameters.
    pub passed: Vec<Values>,
}

impl Meeting {
    pub fn new(body: &Body, block: Block) -> Self {
        Self {
            block,
            before: body.first_inst(block),
            merged: Vec::new(),
            passed: Vec::new(),
        }
    }

    /// What is each of `values` after its own path. It is a new parameter unless they are alike.
    pub fn value(&mut self, body: &mut Body, values: Values) -> Value {
        let first = values[0];
        if values.iter().all(|&it| it == first) {
            return first;
        } else if let Some(known) = self.merged.iter().find(|it| it.0 == values) {
            return known.1;
        }
        let value = if are_alike(body, &values) {
            self.compute(body, &values)
        } else {
            self.passed.push(values.clone());
            let ty = body.ty(first);
            body.func.dfg.append_block_param(self.block, ty)
        };
        self.merged.push((values, value));
        value
    }

    fn compute(&mut self, body: &mut Body, values: &[Value]) -> Value {
        let made = |&it: &Value| body.func.dfg.value_def(it).unwrap_inst();
        let insts = Vec::from_iter(values.iter().map(made));
        let mut data = body.func.dfg.insts[insts[0]];
        for at in 0..body.func.dfg.inst_args(insts[0]).len() {
            let operands = insts.iter().map(|&it| body.func.dfg.inst_args(it)[at]);
            let merged = self.value(body, operands.collect());
            data.arguments_mut(&mut body.func.dfg.value_lists)[at] = merged;
        }
        let inst = body.insert(data, body.ty(values[0]), self.before);
        body.func.dfg.first_result(inst)
    }
}
