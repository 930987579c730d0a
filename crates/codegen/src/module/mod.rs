//! What concerns a whole module: the call graph, inlining, interfaces and the stack limit.

mod arena;
mod attempts;
mod build;
mod callers;
mod copies;
mod entry;
mod floats;
mod graph;
mod inline;
mod inline_cost;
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
mod turns;
mod unwind;

use self::build::Built;
use self::parallel::in_parallel;
pub use self::postponed::Postponed;
use crate::job::Member;
use crate::opt::Surroundings;
use crate::unit::{Environment, UnitFunction};
use crate::{BpfIsa, CompileError, CompiledFunction};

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
    /// A word of stack may be spent to make the verifier forget a number.
    may_forget: bool,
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
        may_forget: true,
        exposed: &[],
    };
    let (Built { functions, plan }, optimised) = unoptimised.build_best()?;
    let postponed = plan.is_postponed.contains(&true).then(|| Postponed {
        isa: isa.clone(),
        members: optimised.unwrap_or(members),
        bottom_up,
        plan,
    });
    Ok((functions, postponed))
}

impl<'a> Module<'a> {
    fn surroundings(self, kept_args: &'a [u8]) -> Surroundings<'a> {
        Surroundings::new(self.isa, self.environment, self.members, kept_args)
    }
}
