//! Runs the optimiser over a module's functions, before inlining and after it.

use super::parallel::in_parallel;
use super::{Module, Result, graph};
use crate::clif::check;
use crate::job::{Calls, Member};
use crate::opt::{self, Surroundings};
use crate::{CompileError, ErrorKind};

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
            optimise(&mut member, around, "clif")?;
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

/// Optimises a function that comes from the pass `last`, and surveys it again.
pub(super) fn optimise(
    member: &mut Member,
    around: Surroundings,
    last: &'static str,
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
    member.kept_args = opt::optimise(function, &calls.callees, around, log);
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
