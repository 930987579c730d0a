//! Runs the optimiser over a module's functions, before inlining and after it.

use std::cell::OnceCell;

use cranelift_codegen::ir::types::{I8, I16, I32};
use cranelift_codegen::ir::{AbiParam, ArgumentExtension, Opcode};

use super::parallel::in_parallel;
use super::{Module, Result, graph};
use crate::clif::{Flow, check, constant, is_merge, is_truth, operands_of};
use crate::job::{Calls, Member};
use crate::opt::{self, Surroundings};
use crate::unit::{Role, UnitFunction};
use crate::{CompileError, ErrorKind};

/// How many merges a result is followed through.
const MOST_RESULTS: usize = 32;

/// Optimises each function on its own, which shows what it would cost to inline.
pub(super) fn each_alone(module: Module) -> Result<Vec<Member>> {
    let Module {
        members, bottom_up, ..
    } = module;
    // A function waits for its callees, so as to know which of its slots they keep.
    let mut heights = vec![0; members.len()];
    for &index in bottom_up {
        let callees = members[index].calls.direct.iter();
        heights[index] = callees
            .map(|&callee| heights[callee] + 1)
            .max()
            .unwrap_or(0);
    }
    let mut order = bottom_up.to_vec();
    order.sort_by_key(|&index| heights[index]);
    let mut kept_args = vec![u8::MAX; members.len()];
    let mut optimised = Vec::with_capacity(members.len());
    for level in order.chunk_by(|&a, &b| heights[a] == heights[b]) {
        let around = module.surroundings(&kept_args);
        let done = in_parallel(level.to_vec(), module.threads, |_, index| {
            let mut member = members[index].clone();
            optimise_before_inlining(&mut member, around, "clif")?;
            promise_extended_result(&mut member.function);
            Ok((index, member))
        })?;
        (done.iter()).for_each(|(index, member)| kept_args[*index] = member.kept_args);
        optimised.extend(done);
    }
    optimised.sort_by_key(|&(index, _)| index);
    let mut members: Vec<_> = optimised.into_iter().map(|(_, member)| member).collect();
    graph::check_signatures(&mut members)?;
    Ok(members)
}

/// A constant, a truth or a mask's result is extended at no cost, and then no caller need do it.
fn promise_extended_result(function: &mut UnitFunction) {
    let func = &mut function.body;
    if function.role != Role::Static
        || !matches!(func.signature.returns[..], [it] if [I8, I16, I32].map(AbiParam::new).contains(&it))
    {
        return;
    }
    let (flow, mut steps) = (OnceCell::new(), 0..MOST_RESULTS);
    let mut work = Vec::new();
    for last in func
        .layout
        .blocks()
        .filter_map(|it| func.layout.last_inst(it))
    {
        match func.dfg.insts[last].opcode() {
            Opcode::Return => work.extend(func.dfg.inst_args(last)),
            opcode if opcode.is_return() => return,
            _ => {}
        }
    }
    while let Some(value) = work.pop() {
        let mask = operands_of(func, value, Opcode::Band).map_or(value, |it| it[1]);
        if constant(func, mask).is_some() || is_truth(func, value) {
            continue;
        } else if !is_merge(func, value) || steps.next().is_none() {
            return;
        }
        match flow.get_or_init(|| Flow::new(func)).merged_values(value) {
            [] => return,
            choices => work.extend(choices),
        }
    }
    func.signature.returns[0].extension = ArgumentExtension::Uext;
}

/// Optimises a function that comes from the pass `last`, and surveys it again.
pub(super) fn optimise(
    member: &mut Member,
    around: Surroundings,
    last: &'static str,
) -> Result<()> {
    run(member, around, last, false)
}

/// The same, where its calls may yet be inlined.
pub(super) fn optimise_before_inlining(
    member: &mut Member,
    around: Surroundings,
    last: &'static str,
) -> Result<()> {
    run(member, around, last, !member.calls.direct.is_empty())
}

fn run(
    member: &mut Member,
    around: Surroundings,
    last: &'static str,
    may_grow: bool,
) -> Result<()> {
    let Member {
        function,
        calls,
        log,
        ..
    } = member;
    if around.isa.keep_passes {
        log.passes.push((last, function.body.to_string()));
    }
    let optimised = opt::optimise(function, &calls.callees, around, may_grow, log);
    (member.kept_args, member.is_unfinished) = (optimised.kept_args, optimised.is_unfinished);
    member.is_optimised = true;
    resurvey(member, around, "the optimiser")
}

/// Finds again what a function calls, now that it was changed by `step`.
pub(super) fn resurvey(member: &mut Member, around: Surroundings, step: &str) -> Result<()> {
    let (
        isa,
        Member {
            function, calls, ..
        },
    ) = (around.isa, member);
    if isa.flags.regalloc_checker() {
        check::verify(&function.name, &function.body, &isa.flags).map_err(|error| {
            CompileError {
                kind: ErrorKind::Internal,
                cause: format!("after {step}: {}", error.cause),
                ..error
            }
        })?;
    }
    let callees = std::mem::take(&mut calls.callees);
    *calls = Calls::new(function, callees, isa, around.environment)?;
    Ok(())
}
