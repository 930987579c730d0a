//! Finds the functions that make a misaligned access to a caller's stack, as to a header that was copied there.
//!
//! The verifier refuses it, and lowering splits an access only if it sees the slot.

use cranelift_codegen::ir::Value;

use super::Callers;
use crate::analysis::accesses::{Accesses, Reach};
use crate::clif::params;

/// The offsets from an aligned word at which a pointer into the stack may be.
#[derive(Clone, Copy, Default, PartialEq)]
struct Phases {
    /// As bits.
    fixed: u8,
    /// It may be at any.
    is_variable: bool,
}

/// The first five parameters, each as all that its calls pass.
type Arguments = [Phases; 5];

/// Whether each function does, itself or in a callee.
pub(super) fn misaligns(callers: &Callers) -> Vec<bool> {
    let (members, bottom_up) = (callers.module.members, callers.module.bottom_up);
    let mut passed = vec![Arguments::default(); members.len()];
    for &index in bottom_up.iter().rev() {
        let (accesses, own) = (callers.accesses(index), passed[index]);
        for (callee, args) in members[index].local_calls() {
            for (param, &arg) in passed[callee].iter_mut().zip(args) {
                let more = in_slot(accesses, arg).unwrap_or_else(|| handed_on(accesses, own, arg));
                param.fixed |= more.fixed;
                param.is_variable |= more.is_variable;
            }
        }
    }
    let mut found = vec![false; members.len()];
    for &index in bottom_up {
        let (accesses, own) = (callers.accesses(index), passed[index]);
        let is_own = |&arg: &Value| handed_on(accesses, own, arg) != Phases::default();
        found[index] = own != Arguments::default()
            && (accesses
                .reaches
                .iter()
                .any(|it| is_misaligned(accesses, own, it))
                || (members[index].local_calls())
                    .any(|(callee, args)| found[callee] && args.iter().any(is_own)));
    }
    found
}

fn in_slot(accesses: &Accesses, pointer: Value) -> Option<Phases> {
    accesses.slot_of(pointer)?;
    let offset = accesses.origin(pointer).offset();
    Some(Phases {
        fixed: offset.map_or(0, |it| 1 << (it & 7)),
        is_variable: offset.is_none(),
    })
}

fn handed_on(accesses: &Accesses, own: Arguments, pointer: Value) -> Phases {
    let address = accesses.address(pointer);
    let mut pairs = params(accesses.func).iter().zip(own);
    let from = pairs
        .find(|it| *it.0 == address.root)
        .map(|it| it.1)
        .unwrap_or_default();
    match address.terms.is_empty() {
        true => Phases {
            fixed: from.fixed.rotate_left(address.offset as u32),
            ..from
        },
        false => Phases {
            fixed: 0,
            is_variable: from != Phases::default(),
        },
    }
}

fn is_misaligned(accesses: &Accesses, own: Arguments, reach: &Reach) -> bool {
    let dfg = &accesses.func.dfg;
    let (Some(flags), Some(size @ 2..=8)) =
        (dfg.insts[reach.inst].memflags(), reach.extent.fixed())
    else {
        return false;
    };
    let phases = handed_on(accesses, own, reach.pointer);
    let fixed = phases.fixed.rotate_left(reach.offset as u32);
    (0..8).any(|it| fixed >> it & 1 == 1 && it % size != 0)
        || (phases.is_variable && !dfg.mem_flags[flags].aligned())
}
