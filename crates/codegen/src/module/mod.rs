//! What concerns a whole module: the call graph, inlining, interfaces and the stack limit.

mod arena;
mod attempts;
mod entry;
mod fields;
mod floats;
mod graph;
mod inline;
mod interfaces;
mod optimise;
mod parallel;
mod postponed;
mod review;
mod routines;
mod scopes;
mod specialise;
mod splice;
mod stack;
mod survey;
mod unwind;

use std::borrow::Cow;

use cranelift_codegen::entity::EntitySet;

use self::inline::{Inliner, Wanted};
use self::parallel::in_parallel;
use self::postponed::Plan;
pub use self::postponed::Postponed;
use self::review::Findings;
use crate::abi::{Interface, Routine};
use crate::job::{Job, Member};
use crate::mir::{Allocated, Tables};
use crate::opt::Surroundings;
use crate::unit::{Environment, UnitFunction};
use crate::verifier::precision;
use crate::{BpfIsa, CompileError, CompiledFunction, RelocationTarget, emit, pipeline};

type Result<T> = std::result::Result<T, CompileError>;

#[derive(Clone, Copy)]
struct Module<'a> {
    isa: &'a BpfIsa,
    environment: &'a dyn Environment,
    threads: usize,
    members: &'a [Member],
    /// Every function comes after all that it reaches.
    bottom_up: &'a [usize],
    inlines_by_cost: bool,
    /// The static functions whose calls old verifiers may follow wrongly, in rising order.
    exposed: &'a [usize],
}

fn compile(
    isa: &BpfIsa,
    functions: Vec<UnitFunction>,
    environment: &dyn Environment,
    threads: usize,
) -> Result<(Vec<CompiledFunction>, Option<Postponed>)> {
    let mut members = in_parallel(functions, threads, |_, function| {
        survey::admit(function, isa, environment)
    })?;
    let tells_causes = members.iter().any(|member| member.tells_causes);
    (members.iter_mut()).for_each(|member| member.tells_causes = tells_causes);
    graph::check_signatures(&mut members)?;
    let bottom_up = graph::callees_first(&members)?;
    review::hand_guards_down(&mut members, &bottom_up);
    review::hand_contexts_down(&mut members, &bottom_up);
    let unoptimised = Module {
        isa,
        environment,
        threads,
        members: &members,
        bottom_up: &bottom_up,
        inlines_by_cost: false,
        exposed: &[],
    };
    let (
        Built {
            functions, plan, ..
        },
        optimised,
    ) = unoptimised.build_best()?;
    let postponed = plan.is_postponed.contains(&true).then(|| Postponed {
        isa: isa.clone(),
        members: optimised.unwrap_or(members),
        plan,
    });
    Ok((functions, postponed))
}

struct Built {
    functions: Vec<CompiledFunction>,
    plan: Plan,
    /// The functions that share a number with a caller in a way that old verifiers lose.
    exposed: Vec<usize>,
}

impl<'a> Module<'a> {
    fn surroundings(self, kept_args: &'a [u8]) -> Surroundings<'a> {
        Surroundings {
            isa: self.isa,
            environment: self.environment,
            kept_args,
        }
    }

    fn build(self, wanted: Wanted, protects: bool) -> Result<Built> {
        let mut is_inlined = inline::decide(self, wanted)?;
        (self.members.iter().filter_map(|it| it.general_form)).for_each(|it| is_inlined[it] = true);
        let is_postponed = postponed::choose(self.members, self.bottom_up, &is_inlined);
        let waits = |index: usize| is_postponed.get(index) == Some(&true);
        let mut inliner = Inliner::new(self.members, &is_inlined);
        let members = (0..self.members.len()).map(|index| match waits(index) {
            true => Ok(Cow::Borrowed(&self.members[index])),
            false => inliner.expand(index),
        });
        let kept_args: Vec<u8> = self.members.iter().map(|member| member.kept_args).collect();
        let around = self.surroundings(&kept_args);
        let members = members.collect::<Result<Vec<_>>>()?;
        let may_trap = graph::traps_in_caller(self.members, self.bottom_up);
        let mut is_called = vec![false; self.members.len()];
        (self.members.iter().flat_map(|it| it.calls.reached())).for_each(|it| is_called[it] = true);
        let reviewed = in_parallel(members, self.threads, |index, mut member| {
            inline::settle(&mut member, around)?;
            let findings = match waits(index) {
                true => Findings::default(),
                false => review::review(&mut member, around, &may_trap, is_called[index])?,
            };
            Ok((member, findings))
        })?;
        let (mut members, findings): (Vec<_>, Vec<_>) = reviewed.into_iter().unzip();
        if members.iter().any(|it| it.calls.has_scopes) {
            let may_trap = graph::traps_in_caller(&members, self.bottom_up);
            for (_, member) in members.iter_mut().enumerate().filter(|it| !waits(it.0)) {
                unwind::unwind(member, around, &may_trap)?;
            }
        }
        let mut bottom_up = self.bottom_up.to_vec();
        let mut interfaces = interfaces::decide(
            &mut members,
            &mut bottom_up,
            &is_inlined,
            &is_postponed,
            self.isa.target,
        )?;
        bottom_up.retain(|&index| !waits(index));

        let count = members.len();
        let mut built = self.compile_from(0, &members, &interfaces, waits)?;
        for ((_, output), findings) in built.iter_mut().zip(findings) {
            findings.add_to(output);
        }
        for routine in number_routines(&mut built) {
            let function = routines::build(routine, self.isa);
            interfaces.push(Interface::of_routine(routine));
            members.push(Cow::Owned(survey::admit(
                function,
                self.isa,
                self.environment,
            )?));
        }
        bottom_up.splice(..0, count..members.len());
        built.extend(self.compile_from(count, &members, &interfaces, waits)?);

        let jobs: Vec<Job> = (members.iter().enumerate())
            .map(|(index, member)| Job::new(self.isa, self.environment, member, index, &interfaces))
            .collect();
        if protects {
            precision::protect_calls(&jobs, &bottom_up, &mut built);
            for &index in &bottom_up {
                let (code, output) = &mut built[index];
                pipeline::after(&jobs[index], "precision", code, output)?;
            }
        }
        let exposed = precision::warn_of_exposure(&jobs, &bottom_up, &mut built);
        stack::check_chains(&jobs, &bottom_up, &mut built)?;
        let functions = in_parallel(built, self.threads, |index, (code, output)| {
            let general_form = self.members.get(index).and_then(|it| it.general_form);
            emit::emit(
                &jobs[index],
                &code,
                CompiledFunction {
                    general_form,
                    ..output
                },
            )
        })?;
        let plan = Plan {
            is_inlined,
            is_postponed,
            interfaces,
        };
        Ok(Built {
            functions,
            plan,
            exposed,
        })
    }

    /// A function that `waits` gets no code.
    fn compile_from(
        self,
        first: usize,
        members: &[Cow<Member>],
        interfaces: &[Interface],
        waits: impl Fn(usize) -> bool + Sync,
    ) -> Result<Vec<(Allocated, CompiledFunction)>> {
        in_parallel(
            (first..members.len()).collect(),
            self.threads,
            |_, index| {
                let job = Job::new(
                    self.isa,
                    self.environment,
                    &members[index],
                    index,
                    interfaces,
                );
                if waits(index) {
                    let output = job.interface.describe(&job.function.name);
                    return Ok((Allocated::new(Tables::default(), 0), output));
                }
                pipeline::compile(&job)
            },
        )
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
