//! Decides how each function meets its callers.

use std::borrow::Cow;

use super::{Result, graph};
use crate::abi::{Convention, Interface, STACK_LIMIT};
use crate::job::Member;
use crate::unit::Role;
use crate::{CompileError, ErrorKind, Feature, Target};

/// A static function that is both called and passed as a callback, and that may trap, gets a
/// copy: the kernel would not pass a trap on.
pub(super) fn decide(
    members: &mut Vec<Cow<Member>>,
    bottom_up: &mut Vec<usize>,
    is_inlined: &[bool],
    is_postponed: &[bool],
    target: Target,
) -> Result<Vec<Interface>> {
    let count = members.len();
    // The kernel takes no tail call on a chain that has stack arguments.
    let has_stack_arguments =
        target.has(Feature::StackArguments) && !members.iter().any(|it| it.calls.makes_tail_call);
    let may_trap = graph::may_trap(members, bottom_up);
    let (mut is_called, mut is_callback) = (vec![false; count], vec![false; count]);
    for (calls, &is_postponed) in members.iter().map(|member| &member.calls).zip(is_postponed) {
        for &callee in &calls.direct {
            is_called[callee] |= !(is_postponed && is_inlined[callee]);
        }
        (calls.callbacks.iter().chain(&calls.deferred))
            .for_each(|&callee| is_callback[callee] = true);
    }
    let (mut interfaces, mut copies) = (Vec::with_capacity(count), Vec::new());
    for index in 0..count {
        let member = &members[index];
        let (is_called, is_callback, may_trap) =
            (is_called[index], is_callback[index], may_trap[index]);
        let needs_copy =
            member.function.role == Role::Static && is_called && is_callback && may_trap;
        interfaces.push(Interface {
            as_callback: if needs_copy { members.len() } else { index },
            is_inlined: is_inlined[index]
                && member.function.role == Role::Static
                && !is_called
                && !is_callback,
            ..interface(
                member,
                is_called,
                is_callback && !needs_copy,
                may_trap,
                has_stack_arguments,
            )?
        });
        if needs_copy {
            copies.push(Interface {
                as_callback: members.len(),
                ..interface(member, false, true, true, false)?
            });
            let copy = members[index].clone();
            members.push_mut(copy).to_mut().function.name += "__callback";
        }
    }
    if !copies.is_empty() {
        let with_copy = |index: usize| [index, interfaces[index].as_callback];
        *bottom_up = bottom_up.iter().copied().flat_map(with_copy).collect();
        bottom_up.dedup();
    }
    interfaces.append(&mut copies);
    Ok(interfaces)
}

fn interface(
    member: &Member,
    is_called: bool,
    is_callback: bool,
    may_trap: bool,
    has_stack_arguments: bool,
) -> Result<Interface> {
    let function = &member.function;
    let refuse = |kind, cause| Err(CompileError::in_function(&function.name, kind, cause));
    let is_internal = function.role == Role::Static && !is_callback;
    let reports_traps = is_internal && is_called && may_trap;
    let convention = match Convention::new(&function.body.signature, reports_traps) {
        own if has_stack_arguments && is_internal => own.with_stack_arguments(),
        own => own,
    };
    if convention.uses_area() && !is_internal {
        let cause = "a program, a global subprogram or a callback takes at most five 64-bit arguments, and gives at most one result";
        return refuse(ErrorKind::Unsupported, cause.into());
    }
    if convention.area_size() as u64 > STACK_LIMIT {
        let cause = format!(
            "its arguments and results need {} bytes of its caller's stack, and the kernel allows {STACK_LIMIT}",
            convention.area_size()
        );
        return refuse(ErrorKind::StackOverflow, cause);
    }
    let (is_entry, result_is_bounded) = match function.role {
        Role::Program { result_is_checked } => (true, result_is_checked),
        Role::Hook => (false, false),
        Role::Static => (is_callback, is_called || is_callback),
        Role::Global => (is_callback, is_callback),
    };
    let is_one_word_each = usize::from(convention.argument_registers())
        == function.body.signature.params.len()
        && convention.stack_arguments() == 0
        && !convention.uses_area();
    Ok(Interface {
        convention,
        is_internal,
        is_global: function.role == Role::Global,
        is_entry,
        takes_context: matches!(function.role, Role::Program { .. } | Role::Hook),
        has_callers: is_called || is_callback,
        is_inlined: false,
        result_is_bounded,
        must_set_r0: !is_internal && function.role != Role::Hook,
        kept_args: if is_one_word_each {
            member.kept_args
        } else {
            u8::MAX
        },
        as_callback: 0,
    })
}
