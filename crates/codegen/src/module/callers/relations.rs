//! What a function does with its parameters that is safe only by how they are related.

use std::cell::OnceCell;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::values::{parts, results};
use crate::analysis::accesses::{Accesses, Reach, Varieties};
use crate::clif::{constant, definition, is_equality, unextended};

/// Whether it compares or subtracts two of its parameters, and makes an access through one of them.
pub(super) fn relates_two_pointers(accesses: &Accesses) -> bool {
    let (roots, root) = (OnceCell::<FxHashSet<_>>::new(), |pointer| {
        accesses.address(pointer).root
    });
    let is_accessed = |&pointer: &Value| {
        let all = || accesses.reaches.iter().map(|it| root(it.pointer)).collect();
        roots.get_or_init(all).contains(&root(pointer))
    };
    accesses
        .instructions()
        .any(|inst| match accesses.func.dfg.insts[inst] {
            InstructionData::IntCompare { args, .. }
            | InstructionData::Binary {
                opcode: Opcode::Isub,
                args,
            } => {
                args.iter().all(|&it| accesses.is_from_parameter(it))
                    && args.iter().any(is_accessed)
            }
            _ => false,
        })
}

/// Whether it is given both an array that it indexes, and a number with which it compares the index.
pub(super) fn is_given_a_limit(accesses: &Accesses) -> bool {
    let func = accesses.func;
    let is_given = |value| accesses.is_parameter(unextended(func, value));
    let is_limit = |inst| match func.dfg.insts[inst] {
        InstructionData::IntCompare { cond, args, .. } if !is_equality(cond) => {
            args.into_iter().any(is_given) && args.iter().all(|&it| constant(func, it).is_none())
        }
        _ => false,
    };
    let is_element = |it: &Reach| accesses.is_indexed(it) && accesses.is_from_parameter(it.pointer);
    accesses.reaches.iter().any(is_element) && accesses.instructions().any(is_limit)
}

/// Whether the range of its result rests on what its callers pass, in a way that the verifier does not follow.
pub(super) fn hides_its_result(accesses: &Accesses) -> bool {
    let is_hidden = |value| match definition(accesses.func, value) {
        Some(InstructionData::Binary { opcode, args }) => match opcode {
            Opcode::Udiv | Opcode::Sdiv => true,
            // An index can be had from an element's address only by a difference of pointers.
            Opcode::Iadd => {
                accesses.is_from_parameter(value) && !accesses.address(value).terms.is_empty()
            }
            Opcode::Urem | Opcode::Srem => constant(accesses.func, args[1]).is_none(),
            Opcode::Isub => args.iter().all(|&it| constant(accesses.func, it).is_none()),
            _ => false,
        },
        _ => false,
    };
    results(accesses)
        .flat_map(|it| parts(accesses, it.1))
        .any(is_hidden)
}

/// Whether it takes or gives a number of many values, which the verifier may be made to forget.
pub(super) fn shares_an_accumulator(accesses: &Accesses) -> bool {
    let (dfg, none) = (&accesses.func.dfg, EntitySet::new());
    let Some(varieties) = Varieties::new(accesses, &none) else {
        return false;
    };
    accesses.instructions().any(|inst| {
        let is_shared = match dfg.insts[inst].opcode() {
            Opcode::Iadd => accesses.is_from_parameter(dfg.first_result(inst)),
            opcode => opcode.is_return(),
        };
        is_shared && dfg.inst_args(inst).iter().any(|&it| varieties.has_many(it))
    })
}
