//! The order in which builds of a module are tried. Neither the optimiser nor what is done for old
//! verifiers costs a module that fits without it.

use super::inline::Wanted;
use super::{Built, Module, Result, graph, optimise, review, specialise};
use crate::job::Member;
use crate::target::Quirk;
use crate::verifier::precision;
use crate::{CompileError, CompiledFunction, ErrorKind};

impl Module<'_> {
    /// Also gives the optimised members, if it was built from those.
    pub(super) fn build_best(self) -> Result<(Built, Option<Vec<Member>>)> {
        // A guard must see through the slots and the calls between an access and its object.
        if !self.isa.optimises() && !self.members.iter().any(|member| member.is_guarded) {
            return Ok((self.build_for_target()?, None));
        }
        let first = match self.build_optimised() {
            Ok((built, members)) => return Ok((built, Some(members))),
            Err(error) if error.kind == ErrorKind::Internal => return Err(error),
            Err(error) => error,
        };
        match self.build_for_target() {
            Ok(built) => Ok((built, None)),
            // The smaller frame shows what is left to be saved. Other errors name the code as it was written.
            Err(second) if [first.kind, second.kind] == [ErrorKind::StackOverflow; 2] => Err(first),
            Err(second) => Err(second),
        }
    }

    fn build_optimised(self) -> Result<(Built, Vec<Member>)> {
        let mut members = optimise::each_alone(self)?;
        let has_calls = members
            .iter()
            .any(|member| member.calls.reached().next().is_some());
        if has_calls {
            // A context that was kept in a slot is in sight only now.
            review::hand_contexts_down(&mut members, self.bottom_up);
            let specialised = specialise::find(Module {
                members: &members,
                inlines_by_cost: true,
                ..self
            })?;
            specialise::install(&mut members, specialised);
        }
        let bottom_up = &graph::callees_first(&members)?;
        let build = |inlines_by_cost| {
            Module {
                members: &members,
                bottom_up,
                inlines_by_cost,
                ..self
            }
            .build_for_target()
        };
        // Inlining may make a frame larger.
        let built = match build(true) {
            Err(error) if error.kind != ErrorKind::Internal && has_calls => build(false),
            built => built,
        };
        Ok((built?, members))
    }

    fn build_for_target(self) -> Result<Built> {
        let wanted = match self.isa.target.has_quirk(Quirk::PrecisionThroughPointers) {
            true => Wanted::ManyArguments,
            false => Wanted::NoOthers,
        };
        let protects = self.isa.target.has_quirk(Quirk::PrecisionAcrossCalls)
            && self.members.iter().any(|member| member.calls.enter_any());
        let mut forgets = false;
        let built = self.prepare(wanted).and_then(|prepared| {
            forgets = prepared.forgets();
            match self.inline_exposed(&prepared.exposure.callees, wanted, protects)? {
                Some(built) => Ok(built),
                None => prepared.compile(protects),
            }
        });
        match built {
            Err(refusal) if forgets && refusal.kind != ErrorKind::Internal => Module {
                may_forget: false,
                ..self
            }
            .build_for_target(),
            Err(refusal) if protects && refusal.kind != ErrorKind::Internal => {
                self.fall_back(wanted, &refusal)
            }
            built => built,
        }
    }

    /// Each round may bring a deeper callee up to the slot. It gives nothing if any stays exposed.
    fn inline_exposed(
        self,
        first: &[usize],
        wanted: Wanted,
        protects: bool,
    ) -> Result<Option<Built>> {
        if first.is_empty() || !self.inlines_by_cost {
            return Ok(None);
        }
        let mut exposed = first.to_vec();
        for _ in 0..self.isa.target.most_frames() {
            exposed.sort_unstable();
            let module = Module {
                exposed: &exposed,
                ..self
            };
            let Some(prepared) = if_it_fits(module.prepare(wanted))? else {
                break;
            };
            let more = &prepared.exposure.callees;
            if more.is_empty() {
                return if_it_fits(prepared.compile(protects));
            } else if more.iter().any(|it| exposed.binary_search(it).is_ok()) {
                break;
            }
            exposed.extend(more);
        }
        Ok(None)
    }

    fn fall_back(self, wanted: Wanted, refusal: &CompileError) -> Result<Built> {
        let exposed = self.build(Wanted::NoOthers, false)?;
        if let Some(inlined) = if_it_fits(self.build(Wanted::All, true))? {
            return Ok(inlined);
        }
        let mut built = if_it_fits(self.build(wanted, false))?.unwrap_or(exposed);
        let has_code = |function: &&mut CompiledFunction| !function.insts.is_empty();
        let functions = built.functions.iter_mut().filter(has_code);
        if let Some(function) = functions.min_by_key(|function| function.name != refusal.function) {
            function.warnings.push(precision::unprotected(refusal));
        }
        Ok(built)
    }
}

fn if_it_fits<T>(built: Result<T>) -> Result<Option<T>> {
    match built {
        Err(error) if error.kind == ErrorKind::Internal => Err(error),
        _ => Ok(built.ok()),
    }
}
