//! Finds the static functions that check an index for their callers.
//!
//! ```text
//! if (!is_valid(cpu)) return 0;
//! return capacity[cpu];
//! ```
//!
//! The verifier carries such a bound back only to an exact copy of the register, so these are
//! inlined. A wrong answer costs slots or a refusal, and never a result.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, InstructionData, Value};
use rustc_hash::FxHashSet;

use super::Module;
use crate::analysis::accesses::Accesses;
use crate::clif::{instructions, is_equality, keeps_bounds, params, unextended};
use crate::job::Member;
use crate::unit::Role;
use crate::verifier::accesses::unproved_terms;

/// Some of a function's first parameters, as bits.
pub(super) type Params = u8;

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

/// For each function, the parameters that some caller goes on to use as an index, with no bound of its own.
pub(super) fn relied_on<'a, 'b: 'a>(
    module: Module,
    accesses: impl Fn(usize) -> &'a Accesses<'b>,
) -> Vec<Params> {
    let Module {
        members, bottom_up, ..
    } = module;
    let [mut indices, mut relied_on] = [(); 2].map(|()| vec![0; members.len()]);
    for &index in bottom_up {
        let member = &members[index];
        let func = &member.function.body;
        let unproved = unproved_values(accesses(index), member, &indices);
        indices[index] = those_of(params(func), |it| unproved.contains(it));
        for (callee, args) in member.local_calls() {
            relied_on[callee] |= those_of(args, |it| unproved.contains(unextended(func, it)));
        }
    }
    // A function may leave the test to another.
    for &index in bottom_up.iter().rev() {
        let (member, own) = (&members[index], relied_on[index]);
        let func = &member.function.body;
        for (callee, args) in member.local_calls() {
            let is_own = |arg| own & those_of(params(func), |it| it == unextended(func, arg)) != 0;
            relied_on[callee] |= those_of(args, is_own);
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
    let (dfg, mut found) = (&accesses.func.dfg, EntitySet::new());
    let checked =
        FxHashSet::from_iter(compared(accesses.func).map(|it| unextended(accesses.func, it)));
    while let Some(value) = work.pop() {
        if !checked.contains(&unextended(accesses.func, value))
            && found.insert(value)
            && let Some(inst) = dfg.value_def(value).inst()
            && keeps_bounds(dfg.insts[inst].opcode())
        {
            work.extend(dfg.inst_args(inst));
        }
    }
    found
}

fn those_of(values: &[Value], is_wanted: impl Fn(Value) -> bool) -> Params {
    (0..Params::BITS).zip(values).fold(0, |bits, (index, &it)| {
        bits | Params::from(is_wanted(it)) << index
    })
}

fn among(values: &[Value], bits: Params) -> impl Iterator<Item = Value> {
    (0..Params::BITS)
        .zip(values)
        .filter_map(move |(index, &it)| (bits >> index & 1 == 1).then_some(it))
}
