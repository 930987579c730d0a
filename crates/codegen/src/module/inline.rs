//! Inlining: where it is asked for or cheaper, where a guard or a verifier needs it, and where a
//! chain of calls would have too many frames.

use std::borrow::Cow;

use super::callers::Callers;
use super::inline_cost::Costs;
use super::optimise::{optimise, resurvey};
use super::splice::Caller;
use super::{Module, graph, review};
use crate::abi::Convention;
use crate::clif::instructions;
use crate::job::{Calls, Member};
use crate::opt::Surroundings;
use crate::unit::{Role, UnitFunction};
use crate::{CompileError, ErrorKind};

/// The most instructions that inlining may add to a unit. The kernel takes a million in a program.
const MOST_INLINED: usize = 2_000_000;

/// The most instructions of a function that is inlined at a call through a pointer.
const MOST_THROUGH_POINTER: usize = 32;

/// Which static functions to inline, besides those that ask for it and those that lie too deep.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    NoOthers,
    /// Those that would take arguments in their callers' frames.
    ManyArguments,
    All,
}

/// Whether each function has calls, and they are inlined.
pub(super) fn decide(module: Module<'_>, wanted: Wanted) -> Result<Vec<bool>, CompileError> {
    let wishes = wishes(module, wanted);
    choose(
        module.members,
        module.bottom_up,
        &wishes,
        module.isa.target.most_frames(),
    )
}

/// Whether each function is inlined where a call through a pointer turns out to be of it, as a comparator's does.
pub(super) fn decide_for_pointers(module: Module<'_>, is_inlined: &[bool]) -> Vec<bool> {
    let (members, mut is_chosen) = (module.members, vec![false; is_inlined.len()]);
    let taken = members.iter().flat_map(|it| &it.calls.callbacks);
    for &index in taken.filter(|_| module.inlines_by_cost) {
        let Member {
            function, calls, ..
        } = &members[index];
        is_chosen[index] = function.role == Role::Static
            && function.inline != Some(false)
            && !calls.makes_tail_call
            && calls.reached().next().is_none()
            && instructions(&function.body)
                .nth(MOST_THROUGH_POINTER)
                .is_none();
    }
    // The cost of those with other calls has been weighed.
    for &index in members.iter().flat_map(|it| &it.calls.direct) {
        is_chosen[index] &= is_inlined[index];
    }
    is_chosen
}

/// Copies callees from the caller downwards, so that the work follows the size of the result.
pub(super) struct Inliner<'a, 'b> {
    members: &'a [Member],
    is_inlined: &'b [bool],
    added: usize,
}

impl<'a, 'b> Inliner<'a, 'b> {
    pub(super) fn new(members: &'a [Member], is_inlined: &'b [bool]) -> Self {
        Self {
            members,
            is_inlined,
            added: 0,
        }
    }

    /// The function at `index`, with its calls inlined. If it had any, it must then be [`settle`]d.
    pub(super) fn expand(&mut self, index: usize) -> Result<Cow<'a, Member>, CompileError> {
        let member = &self.members[index];
        Ok(self
            .expanded(member)?
            .map_or(Cow::Borrowed(member), Cow::Owned))
    }

    /// Gives nothing if no call is to be inlined.
    pub(super) fn expanded(&mut self, member: &Member) -> Result<Option<Member>, CompileError> {
        let Member {
            function, calls, ..
        } = member;
        if !calls.direct.iter().any(|&callee| self.is_inlined[callee]) {
            return Ok(None);
        }
        let refuse =
            |cause| CompileError::in_function(&function.name, ErrorKind::Unsupported, cause);
        let (mut caller, mut log) = (Caller::new(member), member.log.clone());
        let mut is_guarded = member.is_guarded;
        while let Some((call, callee)) = caller.next_call() {
            if !self.is_inlined[callee] {
                continue;
            }
            self.added += self.members[callee].function.body.dfg.num_insts();
            if self.added > MOST_INLINED {
                return Err(refuse(format!(
                    "inlining would add more than {MOST_INLINED} instructions"
                )));
            }
            is_guarded |= self.members[callee].function.guards;
            log.rules.extend(&self.members[callee].log.rules);
            (caller.splice(call, &self.members[callee]))
                .map_err(|it| it.in_function(&function.name))?;
        }
        let (body, callees) = caller.finish();
        let function = UnitFunction {
            name: function.name.clone(),
            body,
            ..*function
        };
        Ok(Some(Member {
            function,
            calls: Calls {
                callees,
                ..Calls::default()
            },
            log,
            is_guarded,
            checked_divisions: Default::default(),
            ..*member
        }))
    }
}

/// Surveys a function into which others were inlined, and optimises it again if it was before.
pub(super) fn settle(member: &mut Cow<Member>, around: Surroundings) -> Result<(), CompileError> {
    match member {
        Cow::Borrowed(it) if it.is_unfinished => optimise(member.to_mut(), around, "inline"),
        Cow::Borrowed(_) => Ok(()),
        Cow::Owned(member) if member.is_optimised => optimise(member, around, "inline"),
        Cow::Owned(member) => resurvey(member, around, "inlining"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Inline,
    Either,
    Call,
}

fn wishes(module: Module, wanted: Wanted) -> Vec<Wish> {
    let Module {
        members, bottom_up, ..
    } = module;
    let mut costs = module.inlines_by_cost.then(|| Costs::new(module));
    let may_trap = graph::may_trap(members, bottom_up);
    let callers = module.inlines_by_cost.then(|| Callers::new(module));
    let needs_its_callers = |index| callers.as_ref().is_some_and(|it| it.are_needed_by(index));
    let mut wishes = vec![Wish::Either; members.len()];
    let [mut makes_tail_call, mut shares_pointers] = [(); 2].map(|()| vec![false; members.len()]);
    for &index in bottom_up {
        let Member {
            function, calls, ..
        } = &members[index];
        let lends_one = |&callee: &usize| wishes[callee] == Wish::Inline && makes_tail_call[callee];
        makes_tail_call[index] = calls.makes_tail_call || calls.direct.iter().any(lends_one);
        let convention = Convention::new(&function.body.signature, may_trap[index]);
        let is_wanted = match wanted {
            _ if module.exposed.binary_search(&index).is_ok() => true,
            Wanted::NoOthers => false,
            Wanted::ManyArguments => convention.passes_arguments_in_area(),
            Wanted::All => true,
        };
        let is_cheaper = (costs.as_mut()).is_some_and(|costs| {
            costs.favour_inlining(index, convention, |it| wishes[it] == Wish::Inline)
        });
        let is_with_guards = function.role == Role::Static
            && module.inlines_by_cost
            && members[index].is_guarded
            && (calls.direct.iter().any(|&callee| shares_pointers[callee])
                || review::shares_pointers(&members[index], module.isa, module.environment));
        shares_pointers[index] = is_with_guards;
        wishes[index] = match function.role {
            Role::Static if function.inline == Some(true) => Wish::Inline,
            // The program that `bpf_tail_call` starts returns to the caller of the frame that it replaces.
            Role::Static if makes_tail_call[index] => Wish::Call,
            Role::Static if is_wanted || is_cheaper || is_with_guards => Wish::Inline,
            Role::Static if function.inline.is_none() && needs_its_callers(index) => Wish::Inline,
            Role::Static => Wish::Either,
            // Its trap would end the whole of its caller.
            Role::Global if may_trap[index] || makes_tail_call[index] => Wish::Call,
            Role::Global if function.inline == Some(true) || is_cheaper => Wish::Inline,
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
    most_frames: usize,
) -> Result<Vec<bool>, CompileError> {
    let mut deepest = (0, 0);
    for limit in (1..=most_frames).rev() {
        let mut inlined = vec![false; members.len()];
        // The most frames on the way to each function, by a call and as a callback.
        let mut frames_above = vec![(0, 0); members.len()];
        deepest = (0, 0);
        for &index in bottom_up.iter().rev() {
            let calls = &members[index].calls;
            let (by_call, as_callback) = frames_above[index];
            inlined[index] = match wishes[index] {
                _ if by_call == 0 => false,
                Wish::Either => by_call >= limit,
                wish => wish == Wish::Inline,
            };
            let frames = (by_call + usize::from(!inlined[index])).max(as_callback + 1);
            calls
                .direct
                .iter()
                .for_each(|&callee| frames_above[callee].0 = frames.max(frames_above[callee].0));
            calls
                .callbacks
                .iter()
                .for_each(|&callee| frames_above[callee].1 = frames.max(frames_above[callee].1));
            deepest = deepest.max((frames + usize::from(calls.needs_routine), index));
        }
        if deepest.0 <= most_frames {
            return Ok(inlined);
        }
    }
    let cause = format!(
        "it is reached through {} frames of global subprograms, callbacks and callers of `bpf_tail_call`, which cannot be inlined, and the kernel allows {most_frames}",
        deepest.0
    );
    Err(CompileError::in_function(
        &members[deepest.1].function.name,
        ErrorKind::StackOverflow,
        cause,
    ))
}
