//! Inlining: where it is asked for, where a call would be unsafe, and where a chain of calls would
//! have too many frames.

use std::borrow::Cow;

use cranelift_codegen::Context;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir;

use super::calls::{Callees, Survey};
use super::{Member, graph};
use crate::lower::Convention;
use crate::unit::{Callee, Environment, Role};
use crate::{BpfIsa, CompileError, ErrorKind, Target};

/// The most frames that the kernel allows along a chain of calls.
const MOST_FRAMES: usize = 8;

/// The most instructions that inlining may add to a unit. The kernel takes a million in a program.
const MOST_INLINED: usize = 2_000_000;

/// Which static functions to inline, besides those that ask for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Fewest,
    All,
}

pub(super) fn inline_calls(
    members: &mut [Member],
    bottom_up: &[usize],
    wanted: Wanted,
    isa: &BpfIsa,
    environment: &dyn Environment,
) -> Result<(), CompileError> {
    let wishes = wishes(members, bottom_up, wanted, isa.target);
    let inlined = choose(members, bottom_up, &wishes)?;
    let mut added = 0usize;
    for &caller in bottom_up {
        let calls = members[caller]
            .survey
            .calls
            .iter()
            .filter(|&&callee| inlined[callee]);
        let growth: usize = calls
            .map(|&callee| members[callee].function.body.dfg.num_insts())
            .sum();
        if growth == 0 {
            continue;
        }
        let name = members[caller].function.name.clone();
        added += growth;
        if added > MOST_INLINED {
            return Err(CompileError::in_function(
                &name,
                ErrorKind::Unsupported,
                format!("inlining would add more than {MOST_INLINED} instructions"),
            ));
        }
        let mut context = Context::for_function(std::mem::replace(
            &mut members[caller].function.body,
            ir::Function::new(),
        ));
        context
            .inline(Inliner {
                members,
                callees: &members[caller].survey.callees,
                inlined: &inlined,
            })
            .map_err(|error| {
                CompileError::in_function(
                    &name,
                    ErrorKind::Internal,
                    format!("inlining failed: {error}"),
                )
            })?;
        let member = &mut members[caller];
        member.function.body = context.func;
        member.survey = Survey::new(&mut member.function, isa, environment)?;
    }
    if added > 0 {
        graph::check_signatures(members)
    } else {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Inline,
    Either,
    Call,
}

fn wishes(members: &[Member], bottom_up: &[usize], wanted: Wanted, target: Target) -> Vec<Wish> {
    let may_trap = graph::may_trap(members, bottom_up);
    let mut wishes = vec![Wish::Either; members.len()];
    let mut makes_tail_call = vec![false; members.len()];
    for &index in bottom_up {
        let Member { function, survey } = &members[index];
        let lends_one = |&callee: &usize| wishes[callee] == Wish::Inline && makes_tail_call[callee];
        makes_tail_call[index] = survey.makes_tail_call || survey.calls.iter().any(lends_one);
        // 5.10 and 6.1 forget that a jump depended on an argument in the caller's frame. They may
        // then remove the jump, and run code that they have not verified.
        let is_unsafe_to_call = target.may_meet_old_verifier()
            && Convention::new(&function.body.signature, may_trap[index])
                .passes_arguments_in_area();
        wishes[index] = match function.role {
            Role::Static if function.inline => Wish::Inline,
            // The program that `bpf_tail_call` starts returns to the caller of the frame that it replaces.
            Role::Static if makes_tail_call[index] => Wish::Call,
            Role::Static if is_unsafe_to_call || wanted == Wanted::All => Wish::Inline,
            Role::Static => Wish::Either,
            _ => Wish::Call,
        };
    }
    wishes
}

/// Adds the static functions that lie deepest, and no more of them than it must.
fn choose(
    members: &[Member],
    bottom_up: &[usize],
    wishes: &[Wish],
) -> Result<Vec<bool>, CompileError> {
    let mut deepest = (0, 0);
    for limit in (1..=MOST_FRAMES).rev() {
        let mut inlined = vec![false; members.len()];
        // The most frames on the way to each function, by a call and as a callback.
        let mut frames_above = vec![(0, 0); members.len()];
        deepest = (0, 0);
        for &index in bottom_up.iter().rev() {
            let survey = &members[index].survey;
            let (by_call, as_callback) = frames_above[index];
            inlined[index] = match wishes[index] {
                Wish::Either => by_call >= limit,
                wish => wish == Wish::Inline,
            };
            let frames = (by_call + usize::from(!inlined[index])).max(as_callback + 1);
            survey
                .calls
                .iter()
                .for_each(|&callee| frames_above[callee].0 = frames.max(frames_above[callee].0));
            survey
                .callbacks
                .iter()
                .for_each(|&callee| frames_above[callee].1 = frames.max(frames_above[callee].1));
            deepest = deepest.max((frames + usize::from(survey.needs_routine), index));
        }
        if deepest.0 <= MOST_FRAMES {
            return Ok(inlined);
        }
    }
    let cause = format!(
        "it is reached through {} frames of global subprograms, callbacks and callers of `bpf_tail_call`, which cannot be inlined, and the kernel allows {MOST_FRAMES}",
        deepest.0
    );
    Err(CompileError::in_function(
        &members[deepest.1].function.name,
        ErrorKind::StackOverflow,
        cause,
    ))
}

struct Inliner<'a> {
    members: &'a [Member],
    callees: &'a Callees,
    inlined: &'a [bool],
}

impl Inline for Inliner<'_> {
    fn inline(
        &mut self,
        _: &ir::Function,
        _: ir::Inst,
        _: ir::Opcode,
        callee: ir::FuncRef,
        _: &[ir::Value],
    ) -> InlineCommand<'_> {
        match self.callees[callee] {
            Some(Callee::Local(index)) if self.inlined[index] => InlineCommand::Inline {
                callee: Cow::Borrowed(&self.members[index].function.body),
                visit_callee: false,
            },
            _ => InlineCommand::KeepCall,
        }
    }
}
