//! The call graph.

use std::borrow::Borrow;

use cranelift_codegen::ir::{self, InstructionData};

use crate::clif::{instructions, same_types};
use crate::job::Member;
use crate::unit::{Callee, Environment, Role};
use crate::{CompileError, ErrorKind};

impl Member {
    fn error_at_use_of(&self, callee: usize, kind: ErrorKind, cause: String) -> CompileError {
        let func = &self.function.body;
        let uses_callee = |&inst: &ir::Inst| match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::FuncAddr { func_ref, .. } => {
                self.calls.callees[func_ref] == Some(Callee::Local(callee))
            }
            _ => false,
        };
        match instructions(func).find(uses_callee) {
            Some(inst) => CompileError::at(&self.function.name, func, inst, kind, cause),
            None => CompileError::in_function(&self.function.name, kind, cause),
        }
    }
}

/// Also gives each call its callee's own signature, whose extensions are the ones that count.
pub(super) fn check_signatures(members: &mut [Member]) -> Result<(), CompileError> {
    for caller in 0..members.len() {
        for func_ref in members[caller].calls.callees.keys() {
            let Some(Callee::Local(index)) = members[caller].calls.callees[func_ref] else {
                continue;
            };
            let (callee, dfg) = (&members[index].function, &members[caller].function.body.dfg);
            let (defined, declared) = (
                &callee.body.signature,
                &dfg.signatures[dfg.ext_funcs[func_ref].signature],
            );
            let refuse =
                |cause| Err(members[caller].error_at_use_of(index, ErrorKind::Invalid, cause));
            if matches!(callee.role, Role::Program { .. } | Role::Hook) {
                return refuse(format!(
                    "`{}` is a program, which only the kernel can call",
                    callee.name
                ));
            } else if !same_types(defined, declared) {
                return refuse(format!(
                    "`{}` is defined as `{defined}`, but is used as `{declared}`",
                    callee.name
                ));
            } else if defined != declared {
                let signature = defined.clone();
                let dfg = &mut members[caller].function.body.dfg;
                dfg.ext_funcs[func_ref].signature = dfg.signatures.push(signature);
            }
        }
    }
    Ok(())
}

/// An order in which every function comes after all that it reaches, or the cycle that prevents one.
pub(super) fn callees_first(members: &[Member]) -> Result<Vec<usize>, CompileError> {
    let mut order = Vec::with_capacity(members.len());
    let (mut is_seen, mut is_done) = (vec![false; members.len()], vec![false; members.len()]);
    let mut path = Vec::new();
    for root in 0..members.len() {
        if !std::mem::replace(&mut is_seen[root], true) {
            path.push((root, members[root].calls.reached()));
        }
        while let Some((caller, callees)) = path.last_mut() {
            let caller = *caller;
            match callees.find(|&callee| !is_done[callee]) {
                None => {
                    is_done[caller] = true;
                    order.push(caller);
                    path.pop();
                }
                Some(callee) if std::mem::replace(&mut is_seen[callee], true) => {
                    let cycle = path
                        .iter()
                        .map(|&(index, _)| index)
                        .skip_while(|&index| index != callee)
                        .chain([callee]);
                    let names: Vec<&str> = cycle
                        .map(|index| members[index].function.name.as_str())
                        .collect();
                    return Err(members[caller].error_at_use_of(
                        callee,
                        ErrorKind::Recursion,
                        format!("BPF has no recursion: {}", names.join(" -> ")),
                    ));
                }
                Some(callee) => path.push((callee, members[callee].calls.reached())),
            }
        }
    }
    Ok(order)
}

/// Whether each function may trap, itself or in a static function that it calls.
pub(super) fn may_trap(members: &[impl Borrow<Member>], bottom_up: &[usize]) -> Vec<bool> {
    let mut may_trap = vec![false; members.len()];
    for &index in bottom_up {
        let calls = &members[index].borrow().calls;
        let passes_on = |&callee: &usize| {
            may_trap[callee] && members[callee].borrow().function.role == Role::Static
        };
        may_trap[index] = calls.traps || calls.direct.iter().any(passes_on);
    }
    may_trap
}

/// Whether each function is static, and surely leaves the packet where it is.
pub(super) fn packet_keepers(
    members: &[Member],
    bottom_up: &[usize],
    environment: &dyn Environment,
) -> Vec<bool> {
    let mut keeps = vec![false; members.len()];
    for &index in bottom_up
        .iter()
        .filter(|&&it| members[it].function.role == Role::Static)
    {
        let mut callees = members[index].calls.callees.values().flatten();
        keeps[index] = callees.all(|it| !it.may_move_packet(environment, &keeps));
    }
    keeps
}

pub(super) fn globals(members: &[Member]) -> Vec<bool> {
    (members.iter().map(|it| it.function.role == Role::Global)).collect()
}

/// Whether a call of each function may end in a trap of its caller's.
pub(super) fn traps_in_caller(members: &[impl Borrow<Member>], bottom_up: &[usize]) -> Vec<bool> {
    let is_static = members
        .iter()
        .map(|it| it.borrow().function.role == Role::Static);
    (may_trap(members, bottom_up).into_iter().zip(is_static))
        .map(|(traps, is_static)| traps && is_static)
        .collect()
}
