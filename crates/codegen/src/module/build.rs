//! One build of a module: first the functions' final CLIF and their interfaces, and then their code.

use std::borrow::Cow;

use cranelift_codegen::entity::EntitySet;

use super::inline::{self, Inliner, Wanted};
use super::parallel::in_parallel;
use super::postponed::{self, Plan};
use super::review::{self, Findings};
use super::{Module, Result, graph, interfaces, routines, stack, survey, unwind};
use crate::abi::{Interface, Routine};
use crate::job::{Job, Member};
use crate::mir::{Allocated, Tables};

use crate::verifier::accesses::Setting;
use crate::verifier::precision::{self, Exposure};
use crate::{CompiledFunction, RelocationTarget, emit, pipeline};

/// The functions as they will be lowered.
pub(super) struct Prepared<'a> {
    module: Module<'a>,
    members: Vec<Cow<'a, Member>>,
    findings: Vec<Findings>,
    /// Those that are not postponed, each after all that it reaches.
    bottom_up: Vec<usize>,
    plan: Plan,
    pub exposure: Exposure,
}

pub(super) struct Built {
    pub functions: Vec<CompiledFunction>,
    pub plan: Plan,
}

impl<'a> Module<'a> {
    pub(super) fn build(self, wanted: Wanted, protects: bool) -> Result<Built> {
        self.prepare(wanted)?.compile(protects)
    }

    pub(super) fn prepare(self, wanted: Wanted) -> Result<Prepared<'a>> {
        let mut is_inlined = inline::decide(self, wanted)?;
        (self.members.iter().filter_map(|it| it.general_form)).for_each(|it| is_inlined[it] = true);
        let is_postponed = postponed::choose(self.members, self.bottom_up, &is_inlined);
        let (mut members, findings) = self.expand_and_review(&is_inlined, &is_postponed)?;
        let mut bottom_up = self.bottom_up.to_vec();
        let interfaces = interfaces::decide(
            &mut members,
            &mut bottom_up,
            &is_inlined,
            &is_postponed,
            self.isa.target,
        )?;
        let plan = Plan {
            is_inlined,
            is_postponed,
            interfaces,
        };
        bottom_up.retain(|&index| !plan.waits(index));
        let mut prepared = Prepared {
            module: self,
            members,
            findings,
            bottom_up,
            plan,
            exposure: Exposure::default(),
        };
        prepared.exposure = precision::find_exposure(&prepared.jobs(), &prepared.bottom_up);
        Ok(prepared)
    }

    fn expand_and_review(
        self,
        is_inlined: &[bool],
        is_postponed: &[bool],
    ) -> Result<(Vec<Cow<'a, Member>>, Vec<Findings>)> {
        let mut inliner = Inliner::new(self.members, is_inlined);
        let members = (0..self.members.len()).map(|index| match is_postponed[index] {
            true => Ok(Cow::Borrowed(&self.members[index])),
            false => inliner.expand(index),
        });
        let members = members.collect::<Result<Vec<_>>>()?;
        let kept_args: Vec<u8> = self.members.iter().map(|member| member.kept_args).collect();
        let around = self.surroundings(&kept_args);
        let may_trap = graph::traps_in_caller(self.members, self.bottom_up);
        let is_global = graph::globals(self.members);
        let packet_keepers = graph::packet_keepers(self.members, self.bottom_up, self.environment);
        let mut is_called = vec![false; self.members.len()];
        (self.members.iter().flat_map(|it| it.calls.reached())).for_each(|it| is_called[it] = true);
        let is_inlined_late = inline::decide_for_pointers(self, is_inlined);
        let reviewed = in_parallel(members, self.threads, |index, mut member| {
            inline::settle(&mut member, around)?;
            if !is_postponed[index]
                && let Some(more) =
                    Inliner::new(self.members, &is_inlined_late).expanded(&member)?
            {
                member = Cow::Owned(more);
                inline::settle(&mut member, around)?;
            }
            let findings = match is_postponed[index] {
                true => Findings::default(),
                false => {
                    let setting = Setting {
                        may_trap: &may_trap,
                        is_global: &is_global,
                        packet_keepers: &packet_keepers,
                        has_callers: is_called[index],
                        may_forget: self.may_forget,
                        widening: None,
                    };
                    review::review(&mut member, around, setting)?
                }
            };
            Ok((member, findings))
        })?;
        let (mut members, findings): (Vec<_>, Vec<_>) = reviewed.into_iter().unzip();
        if members.iter().any(|it| it.calls.has_scopes) {
            let may_trap = graph::traps_in_caller(&members, self.bottom_up);
            for (member, _) in members.iter_mut().zip(is_postponed).filter(|it| !it.1) {
                unwind::unwind(member, around, &may_trap)?;
            }
        }
        Ok((members, findings))
    }
}

impl Prepared<'_> {
    pub(super) fn forgets(&self) -> bool {
        self.members.iter().any(|it| it.calls.forgets())
    }

    /// `protects` is whether calls are protected from the faults of old verifiers.
    pub(super) fn compile(mut self, protects: bool) -> Result<Built> {
        let Module {
            isa, environment, ..
        } = self.module;
        let count = self.members.len();
        let mut built = self.compile_from(0)?;
        for ((_, output), findings) in built.iter_mut().zip(self.findings.drain(..)) {
            findings.add_to(output);
        }
        for (index, warning) in self.exposure.warnings.drain(..) {
            built[index].1.warnings.push(warning);
        }
        for routine in number_routines(&mut built) {
            let member = survey::admit(routines::build(routine, isa), isa, environment)?;
            self.members.push(Cow::Owned(member));
            self.plan.interfaces.push(Interface::of_routine(routine));
        }
        self.bottom_up.splice(..0, count..self.members.len());
        built.extend(self.compile_from(count)?);

        let jobs = self.jobs();
        let wide_sides = precision::wide_sides(&jobs, &self.bottom_up, &built);
        for (index, sides) in wide_sides.iter().enumerate().filter(|it| !it.1.is_empty()) {
            let (code, output) = &mut built[index];
            emit::order_blocks(&jobs[index], code, sides);
            pipeline::after(&jobs[index], "order", code, output)?;
        }
        if protects {
            precision::protect_calls(&jobs, &self.bottom_up, &mut built);
            for &index in &self.bottom_up {
                let (code, output) = &mut built[index];
                pipeline::after(&jobs[index], "precision", code, output)?;
            }
        }
        stack::check_chains(&jobs, &self.bottom_up, &mut built)?;
        let functions = in_parallel(built, self.module.threads, |index, (code, mut output)| {
            output.general_form = (self.module.members.get(index)).and_then(|it| it.general_form);
            emit::emit(&jobs[index], &code, output)
        })?;
        let plan = self.plan;
        Ok(Built { functions, plan })
    }

    fn job(&self, index: usize) -> Job<'_> {
        let Module {
            isa, environment, ..
        } = self.module;
        Job::new(
            isa,
            environment,
            &self.members[index],
            index,
            &self.plan.interfaces,
        )
    }

    fn jobs(&self) -> Vec<Job<'_>> {
        (0..self.members.len()).map(|it| self.job(it)).collect()
    }

    /// A function that is postponed gets no code.
    fn compile_from(&self, first: usize) -> Result<Vec<(Allocated, CompiledFunction)>> {
        let indices = (first..self.members.len()).collect();
        in_parallel(indices, self.module.threads, |_, index| {
            let job = self.job(index);
            if self.plan.waits(index) {
                let output = job.interface.describe(&job.function.name);
                return Ok((Allocated::new(Tables::default(), 0), output));
            }
            pipeline::compile(&job)
        })
    }
}

/// Lists the routines that are called, and points the calls at the places that they will have.
fn number_routines(built: &mut [(Allocated, CompiledFunction)]) -> Vec<Routine> {
    let (count, mut needed) = (built.len(), Vec::new());
    for (code, _) in built {
        let mut seen = EntitySet::new();
        let called: Vec<_> = code
            .callees()
            .filter(|&callee| seen.insert(callee))
            .collect();
        for reference in called {
            if let RelocationTarget::Function(index) = &mut code.tables.references[reference]
                && let Some(routine) = Routine::at_index(*index, count)
            {
                if !needed.contains(&routine) {
                    needed.push(routine);
                }
                *index = count + needed.iter().take_while(|&&other| other != routine).count();
            }
        }
    }
    needed
}
