//! Finds the static functions that check an index for their callers.
//!
//! ```text
//! if (!is_valid(cpu)) return 0;
//! return capacity[cpu];
//! ```
//!
//! The verifier carries such a bound back only to an exact copy of the register, so these are inlined.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, InstructionData, Value};
use rustc_hash::FxHashSet;

use super::values::{Params, among, sources_of_bounds, those_of};
use super::{Callers, Module};
use crate::analysis::accesses::Accesses;
use crate::clif::{instructions, is_equality, params, unextended};
use crate::job::Member;
use crate::unit::{Callee, Role};
use crate::verifier::accesses::unproved_terms;

/// For each function, the parameters whose order it compares, itself or in a callee.
pub(super) fn tested(module: Module) -> Vec<Params> {
    let mut tested = vec![0; module.members.len()];
    for &index in module.bottom_up {
        let member = &module.members[index];
        if member.function.role == Role::Static {
            tested[index] = tested_params(member, &tested);
        }
    }
    tested
}

/// What some caller of a function goes on to use as an index, with no bound of its own.
#[derive(Clone, Copy, Default)]
pub(super) struct ReliedOn {
    pub params: Params,
    pub result: bool,
}

pub(super) fn relied_on(callers: &Callers) -> Vec<ReliedOn> {
    let Module {
        members, bottom_up, ..
    } = callers.module;
    let mut indices = vec![0; members.len()];
    let mut relied_on = vec![ReliedOn::default(); members.len()];
    for &index in bottom_up {
        let (accesses, func) = (callers.accesses(index), &members[index].function.body);
        let unproved = unproved_values(accesses, &members[index], &indices);
        indices[index] = those_of(params(func), |it| unproved.contains(it));
        for &call in &accesses.calls {
            if let Some(Callee::Local(callee)) = accesses.callee(call) {
                let is_unproved = |it| unproved.contains(unextended(func, it));
                relied_on[callee].params |= those_of(func.dfg.inst_args(call), is_unproved);
                relied_on[callee].result |= those_of(func.dfg.inst_results(call), is_unproved) != 0;
            }
        }
    }
    // A function may leave the test to another.
    for &index in bottom_up.iter().rev() {
        let (member, own) = (&members[index], relied_on[index].params);
        let func = &member.function.body;
        for (callee, args) in member.local_calls() {
            let is_own = |arg| own & those_of(params(func), |it| it == unextended(func, arg)) != 0;
            relied_on[callee].params |= those_of(args, is_own);
        }
    }
    relied_on
}

fn tested_params(member: &Member, tests: &[Params]) -> Params {
    let func = &member.function.body;
    let passed = member
        .local_calls()
        .flat_map(|(callee, args)| among(args, tests[callee]));
    (compared(func).chain(passed))
        .map(|value| those_of(params(func), |it| it == unextended(func, value)))
        .fold(0, |all, it| all | it)
}

/// The operands of its comparisons for order.
fn compared(func: &Function) -> impl Iterator<Item = Value> {
    let operands = instructions(func).flat_map(|inst| match func.dfg.insts[inst] {
        InstructionData::IntCompare { cond, .. } if !is_equality(cond) => func.dfg.inst_args(inst),
        _ => &[],
    });
    operands.copied()
}

/// What an index with no bound and no check is computed from, here or in a callee that takes such `indices`.
fn unproved_values(accesses: &Accesses, member: &Member, indices: &[Params]) -> EntitySet<Value> {
    let passed = member
        .local_calls()
        .flat_map(|(callee, args)| among(args, indices[callee]));
    let mut work = Vec::from_iter(unproved_terms(accesses).chain(passed));
    let mut found = EntitySet::new();
    let checked =
        FxHashSet::from_iter(compared(accesses.func).map(|it| unextended(accesses.func, it)));
    while let Some(value) = work.pop() {
        if !checked.contains(&unextended(accesses.func, value)) && found.insert(value) {
            work.extend(sources_of_bounds(accesses, value));
        }
    }
    found
}
