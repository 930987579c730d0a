//! Has each function's accesses restated or guarded, and its mistakes named, once it is inlined.

use std::borrow::Cow;

use super::optimise::{optimise, resurvey};
use super::{Result, copies};
use crate::analysis::accesses::Accesses;
use crate::clif::{instructions, params};
use crate::facts::Context;
use crate::job::Member;
use crate::opt::{self, Surroundings};
use crate::unit::{Environment, Role};
use crate::verifier::accesses::{self, Review, Round, Setting, Widening};
use crate::{BpfIsa, CompileWarning, CompiledFunction, Guard};

#[derive(Default)]
pub(super) struct Findings {
    warnings: Vec<CompileWarning>,
    guards: Vec<Guard>,
}

impl Findings {
    pub(super) fn add_to(mut self, output: &mut CompiledFunction) {
        // Inlining and unrolling make many of one.
        let mut seen = rustc_hash::FxHashSet::default();
        (self.warnings).retain(|it| seen.insert((it.location, it.cause.clone())));
        output.warnings.splice(..0, self.warnings);
        output.guards = self.guards;
    }
}

pub(super) fn review(
    member: &mut Cow<Member>,
    around: Surroundings,
    setting: Setting,
) -> Result<Findings> {
    let (mut review, mut costly) = prepare(member, around, setting, Round::Parameters)?;
    if review.wants_optimiser && !member.is_optimised && !around.isa.optimises() {
        optimise(member.to_mut(), around, "clif")?;
        (review, costly) = prepare(member, around, setting, Round::Parameters)?;
    }
    if let Some((copy, widening)) = costly
        && let Some((widened, guards)) = widen(copy, &widening, around, setting)?
    {
        *member = Cow::Owned(widened);
        let warnings = review.warnings;
        return Ok(Findings { warnings, guards });
    }
    if review.has_long_paths {
        member.to_mut().has_long_paths = true;
    }
    let guards = match review.plan.is_empty() {
        true => Vec::new(),
        false => carry_out(review.plan, member.to_mut(), around)?,
    };
    Ok(Findings {
        warnings: review.warnings,
        guards,
    })
}

/// Gives the last review, whose plan is not carried out, and a copy of the function if its loops should be widened.
fn prepare(
    member: &mut Cow<Member>,
    around: Surroundings,
    mut setting: Setting,
    mut round: Round,
) -> Result<(Review, Option<(Member, Widening)>)> {
    let mut costly = None;
    loop {
        let mut review = accesses::review(member, around.isa, around.environment, setting, round);
        let widening = review.widening.take();
        let only_widens = widening.is_some();
        if let Some(widening) = widening {
            costly = Some((Member::clone(member), widening));
            setting.may_forget = false;
        }
        let Some(next) = review.resumes_at else {
            return Ok((review, costly));
        };
        round = next;
        if only_widens {
            continue;
        } else if !review.copies.is_empty() {
            copies::inline(member.to_mut(), &review.copies, around)?;
        }
        carry_out(review.plan, member.to_mut(), around)?;
    }
}

/// Gives nothing if the verifier would then miss what it has forgotten.
fn widen(
    member: Member,
    widening: &Widening,
    around: Surroundings,
    setting: Setting,
) -> Result<Option<(Member, Vec<Guard>)>> {
    let mut member = Cow::Owned(member);
    let setting = Setting {
        widening: Some(widening),
        ..setting
    };
    let (review, _) = prepare(&mut member, around, setting, Round::Needless)?;
    let mut member = member.into_owned();
    if review.is_given_up {
        return Ok(None);
    }
    let guards = carry_out(review.plan, &mut member, around)?;
    let has_long_paths =
        accesses::review_widened(&member, around.isa, around.environment, setting, widening);
    Ok(has_long_paths.map(|it| {
        (member.is_widened, member.has_long_paths) = (true, it);
        (member, guards)
    }))
}

fn carry_out(
    plan: accesses::Plan,
    member: &mut Member,
    around: Surroundings,
) -> Result<Vec<Guard>> {
    let guards = accesses::apply(plan, member, around.environment);
    opt::clean(&mut member.function, &member.calls.callees, around);
    if around.isa.keep_passes {
        (member.log.passes).push(("accesses", member.function.body.to_string()));
    }
    resurvey(member, around, "the accesses were rewritten")?;
    Ok(guards)
}

/// What a guarded function calls, or passes to be called, is guarded too.
pub(super) fn hand_guards_down(members: &mut [Member], bottom_up: &[usize]) {
    for &index in bottom_up.iter().rev() {
        if members[index].is_guarded {
            for callee in Vec::from_iter(members[index].calls.reached()) {
                members[callee].is_guarded |= members[callee].function.role == Role::Static;
            }
        }
    }
}

/// A static function whose every call passes one sort of context first is reviewed as its callers are.
pub(super) fn hand_contexts_down(members: &mut [Member], bottom_up: &[usize]) {
    // For each function that is called, the context that all the calls so far have passed.
    let mut passed: Vec<Option<Option<Context>>> = vec![None; members.len()];
    (members
        .iter()
        .flat_map(|it| it.calls.callbacks.iter().chain(&it.calls.deferred)))
    .for_each(|&callee| passed[callee] = Some(None));
    for &index in bottom_up.iter().rev() {
        let Member {
            function,
            calls,
            is_guarded,
            ..
        } = &mut members[index];
        // It can also be run by name, with any argument, for which a guard would be wrong.
        if function.role == Role::Static && !*is_guarded {
            function.context = passed[index].flatten();
        }
        let func = &function.body;
        let own = params(func).first();
        for inst in instructions(func).take_while(|_| !calls.direct.is_empty()) {
            if let Some(callee) = calls.local_callee(func, inst) {
                let context = function
                    .context
                    .filter(|_| func.dfg.inst_args(inst).first() == own);
                passed[callee] =
                    Some(context.filter(|_| passed[callee].is_none_or(|it| it == context)));
            }
        }
    }
}

/// Whether a guard in the function, or in its caller, needs to know what only the other does.
pub(super) fn shares_pointers(
    member: &Member,
    isa: &BpfIsa,
    environment: &dyn Environment,
) -> bool {
    let accesses = Accesses::new(member, environment, isa.target);
    let dfg = &accesses.func.dfg;
    let returns = accesses
        .instructions()
        .filter(|&it| dfg.insts[it].opcode().is_return());
    accesses
        .reaches
        .iter()
        .any(|it| accesses.origin(it.pointer).object().is_none())
        || returns
            .flat_map(|it| dfg.inst_args(it))
            .any(|&it| !accesses.origin(it).is_number())
}
