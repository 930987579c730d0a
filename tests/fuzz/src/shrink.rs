//! Makes a failing case small, by trying edits until none keeps the failure.

use cranelift_bpf::codegen::ir::types::I64;
use cranelift_bpf::codegen::ir::{ArgumentExtension, Opcode};
use cranelift_bpf::{Cpu, Division, Endianness};

use crate::case::{Block, Case, Exit, Expr, Op, Ty};
use crate::check::{Failure, Verdict, check};

/// The smallest case found that fails in the same way as `case`, and its failure.
pub fn shrink(case: Case, mut failure: Failure) -> (Case, Failure) {
    let case = shrink_while(case, |case| match check(case) {
        Verdict::Failed(found) if found.kind == failure.kind => {
            failure = found;
            true
        }
        _ => false,
    });
    (case, failure)
}

/// The smallest case found for which `holds` is still true.
pub fn shrink_while(case: Case, holds: impl FnMut(&Case) -> bool) -> Case {
    let mut shrinker = Shrinker {
        case,
        holds,
        has_changed: true,
    };
    while std::mem::take(&mut shrinker.has_changed) {
        shrinker.settings();
        for function in 0..shrinker.case.functions.len() {
            if shrinker.is_called(function) {
                shrinker.function(function);
            }
        }
    }
    shrinker.case
}

struct Shrinker<F> {
    case: Case,
    holds: F,
    has_changed: bool,
}

impl<F: FnMut(&Case) -> bool> Shrinker<F> {
    /// Keeps the edit if it changes something and the failure stays.
    fn attempt(&mut self, edit: impl FnOnce(&mut Case)) -> bool {
        let mut candidate = self.case.clone();
        edit(&mut candidate);
        let is_kept = candidate != self.case && (self.holds)(&candidate);
        if is_kept {
            (self.case, self.has_changed) = (candidate, true);
        }
        is_kept
    }

    fn is_called(&mut self, function: usize) -> bool {
        let mut is_called = function == 0;
        each_call(&mut self.case, function, |_| is_called = true);
        is_called
    }

    fn settings(&mut self) {
        for input in self.case.inputs.clone() {
            if self.attempt(|case| case.inputs = vec![input]) {
                break;
            }
        }
        self.attempt(|case| case.settings.endianness = Endianness::Little);
        self.attempt(|case| case.settings.division = Division::Trapping);
        self.attempt(|case| case.settings.cpu = Cpu::V3);
        self.attempt(|case| case.settings.optimise = true);
    }

    fn function(&mut self, function: usize) {
        self.attempt(|case| case.functions[function].inline = false);
        for block in (0..self.case.functions[function].blocks.len()).rev() {
            if !self
                .attempt(|case| merge_into_previous(&mut case.functions[function].blocks, block))
            {
                self.block(function, block);
            }
        }
        for index in (0..self.case.functions[function].params.len()).rev() {
            if !self.attempt(|case| remove_param(case, function, index)) {
                self.attempt(|case| {
                    case.functions[function].params[index].1 = ArgumentExtension::None
                });
            }
        }
        if function > 0 {
            for index in (0..self.case.functions[function].results.len()).rev() {
                self.attempt(|case| remove_result(case, function, index));
            }
        }
    }

    fn block(&mut self, function: usize, block: usize) {
        let edit = |shrinker: &mut Self, edit: &dyn Fn(&mut Block)| {
            shrinker.attempt(|case| edit(&mut case.functions[function].blocks[block]))
        };
        let present = self.case.functions[function].blocks[block].clone();
        let results = &self.case.functions[function].results;
        let zeros: Vec<Expr> = results
            .iter()
            .map(|&(ty, _)| Expr::constant(ty, 0))
            .collect();
        let leave = |block: &mut Block, exit, args, targets| {
            (block.exit, block.args, block.targets) = (exit, args, targets)
        };

        edit(self, &|block| block.is_cold = false);
        let is_simpler = present.exit != Exit::Return
            && edit(self, &|block| {
                leave(block, Exit::Return, zeros.clone(), Vec::new())
            })
            || present.targets.iter().any(|&target| {
                edit(self, &|block| {
                    leave(block, Exit::Jump, Vec::new(), vec![target])
                })
            });
        if !is_simpler && present.exit == Exit::Table {
            for index in (1..present.targets.len()).rev() {
                edit(self, &|block| _ = block.targets.remove(index));
            }
        }
        if !edit(self, &|block| block.statements.clear()) {
            for index in (0..present.statements.len()).rev() {
                edit(self, &|block| _ = block.statements.remove(index));
            }
        }
        let mut position = 0;
        while let Some(choices) = self.replacements(function, block, position) {
            let replace = |choice: &Expr| {
                edit(self, &|block| {
                    visit_nth(block, position, |expr| *expr = choice.clone())
                })
            };
            if !choices.iter().any(replace) {
                position += 1;
            }
        }
    }

    /// Smaller expressions for the one at `position`, if the block has so many.
    fn replacements(
        &mut self,
        function: usize,
        block: usize,
        position: usize,
    ) -> Option<Vec<Expr>> {
        let mut choices = None;
        visit_nth(
            &mut self.case.functions[function].blocks[block],
            position,
            |expr| choices = Some(smaller(expr)),
        );
        choices
    }
}

fn smaller(expr: &Expr) -> Vec<Expr> {
    let is_conversion = matches!(
        expr.op,
        Op::Plain(Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce, _)
    );
    match (expr.ty, expr.op) {
        (Ty::Int(ty), Op::Constant(value)) => (0..value.min(2))
            .map(|value| Expr::constant(ty, value))
            .collect(),
        (Ty::Int(ty), _) => {
            let below = expr
                .args
                .iter()
                .flat_map(|arg| &arg.args)
                .chain(expr.args.iter().filter(|_| !is_conversion));
            let parts = below
                .filter(|part| part.ty != Ty::Pointer)
                .map(|part| part.clone().convert(ty, Opcode::Uextend));
            [0, 1, u128::MAX]
                .map(|value| Expr::constant(ty, value))
                .into_iter()
                .chain(parts)
                .collect()
        }
        (Ty::Pointer, Op::Plain(Opcode::Select, I64)) => expr.args[1..].to_vec(),
        (Ty::Pointer, Op::Index(_)) => expr.args[..1].to_vec(),
        _ => Vec::new(),
    }
}

fn visit_nth(block: &mut Block, position: usize, visit: impl FnOnce(&mut Expr)) {
    let (mut seen, mut visit) = (0, Some(visit));
    block.walk(&mut |expr| {
        if let Some(visit) = visit.take_if(|_| seen == position) {
            visit(expr);
        }
        seen += 1;
    });
}

/// Removes a block that nothing reaches, or only a jump from the block before it.
fn merge_into_previous(blocks: &mut Vec<Block>, index: usize) {
    let is_source = |&source: &usize| blocks[source].targets.contains(&index);
    let sources: Vec<usize> = (0..blocks.len()).filter(is_source).collect();
    if index == 0 {
        return;
    } else if sources == [index - 1] && blocks[index - 1].exit == Exit::Jump {
        let mut merged = blocks.remove(index);
        merged
            .statements
            .splice(0..0, blocks[index - 1].statements.drain(..));
        blocks[index - 1] = merged;
    } else if sources.is_empty()
        && (index + 1 < blocks.len() || blocks[index - 1].targets.is_empty())
    {
        blocks.remove(index);
    } else {
        return;
    }
    let targets = blocks.iter_mut().flat_map(|block| &mut block.targets);
    targets
        .filter(|target| **target > index)
        .for_each(|target| *target -= 1);
}

/// Visits the arguments of each call to `callee`.
fn each_call(case: &mut Case, callee: usize, mut visit: impl FnMut(&mut Vec<Expr>)) {
    for block in case
        .functions
        .iter_mut()
        .flat_map(|function| &mut function.blocks)
    {
        if block.exit == Exit::TailCall(callee) {
            visit(&mut block.args);
        }
        for statement in block
            .statements
            .iter_mut()
            .filter(|statement| calls(&statement.expr, callee))
        {
            visit(&mut statement.expr.args);
        }
    }
}

fn calls(expr: &Expr, callee: usize) -> bool {
    matches!(expr.op, Op::Call { function, .. } if function == callee)
}

fn remove_param(case: &mut Case, function: usize, index: usize) {
    let callee = &case.functions[function];
    let words = |&(variable, _): &(usize, _)| match callee.variables[variable] {
        Ty::Int(ty) => ty.bytes().div_ceil(8) as usize,
        _ => 1,
    };
    if function == 0 {
        let first: usize = callee.params[..index].iter().map(words).sum();
        case.inputs
            .iter_mut()
            .for_each(|input| input[first..].rotate_left(words(&callee.params[index])));
    }
    case.functions[function].params.remove(index);
    each_call(case, function, |args| _ = args.remove(index));
}

fn remove_result(case: &mut Case, callee: usize, index: usize) {
    let mut blocks = case.functions.iter().flat_map(|function| &function.blocks);
    if blocks.any(|block| matches!(block.exit, Exit::TailCall(_))) {
        return;
    }
    case.functions[callee].results.remove(index);
    for block in case.functions[callee]
        .blocks
        .iter_mut()
        .filter(|block| block.exit == Exit::Return)
    {
        block.args.remove(index);
    }
    let blocks = case
        .functions
        .iter_mut()
        .flat_map(|function| &mut function.blocks);
    for statement in blocks
        .flat_map(|block| &mut block.statements)
        .filter(|statement| calls(&statement.expr, callee))
    {
        statement.variables.remove(index);
    }
}
