//! What takes the whole module: the call graph, inlining, traps across calls, and the stack limit.

mod calls;
mod graph;
mod inline;
mod routines;
mod stack;

use std::sync::Mutex;

use cranelift_codegen::Context;

use self::calls::Survey;
pub(crate) use self::calls::{Callees, name_of};
pub(crate) use self::routines::{MOST_INLINE_BYTES, Routine};
pub(crate) use self::stack::STACK_LIMIT;
use crate::lower::Convention;
use crate::post::frame::Frame;
use crate::unit::{Environment, Role, UnitFunction};
use crate::{BpfIsa, CompileError, CompiledFunction, ErrorKind, RelocationTarget, check, pipeline};

/// How a function meets its callers.
#[derive(Clone, Copy)]
pub(crate) struct Interface {
    pub convention: Convention,
    /// Only this unit's calls reach it, so its signature's extensions can be trusted.
    pub is_internal: bool,
    /// The kernel calls it, and reads the whole of r0.
    pub is_entry: bool,
    pub has_callers: bool,
    /// The verifier needs to know the range of its result.
    pub result_is_bounded: bool,
    /// The verifier wants a number in r0 even if there is no result.
    pub must_set_r0: bool,
    /// The copy that is passed to helpers in its place.
    pub as_callback: Option<usize>,
}

/// One function's compilation.
pub(crate) struct Job<'a> {
    pub isa: &'a BpfIsa,
    pub environment: &'a dyn Environment,
    pub interfaces: &'a [Interface],
    index: usize,
    pub name: &'a str,
    pub callees: &'a Callees,
    pub trap_value: i64,
}

impl Job<'_> {
    pub(crate) fn interface(&self) -> Interface {
        self.interfaces[self.index]
    }
}

/// A function that has been checked.
#[derive(Clone)]
struct Member {
    function: UnitFunction,
    survey: Survey,
}

pub(crate) fn compile(
    isa: &BpfIsa,
    functions: Vec<UnitFunction>,
    environment: &dyn Environment,
    threads: usize,
) -> Result<Vec<CompiledFunction>, CompileError> {
    let mut members = in_parallel(functions, threads, |_, mut function| {
        check::verify(&function.name, &function.body, &isa.flags)?;
        let survey = Survey::new(&mut function, isa, environment)?;
        Ok(Member { function, survey })
    })?;
    graph::check_signatures(&mut members)?;
    let bottom_up = graph::callees_first(&members)?;
    inline::inline_calls(&mut members, &bottom_up, isa, environment)?;
    let interfaces = interfaces(&mut members, &bottom_up)?;

    let deferred: Vec<usize> = members
        .iter()
        .flat_map(|member| &member.survey.deferred)
        .map(|&index| interfaces[index].as_callback.unwrap_or(index))
        .collect();

    let compile_member = |interfaces: &[Interface], index, Member { function, survey }| {
        let job = Job {
            isa,
            environment,
            interfaces,
            index,
            name: &function.name,
            callees: &survey.callees,
            trap_value: function.trap_value,
        };
        pipeline::compile(&job, &mut Context::for_function(function.body))
    };
    let mut compiled = in_parallel(members, threads, |index, member| {
        compile_member(&interfaces, index, member)
    })?;

    for routine in number_routines(&mut compiled) {
        let mut function = routine.build(isa);
        let survey = Survey::new(&mut function, isa, environment)?;
        let convention = Convention::new(&function.body.signature, false);
        let interface = Interface {
            convention,
            is_internal: true,
            is_entry: false,
            has_callers: true,
            result_is_bounded: false,
            must_set_r0: false,
            as_callback: None,
        };
        compiled.push(compile_member(
            &[interface],
            0,
            Member { function, survey },
        )?);
    }
    stack::check_chains(&compiled, &deferred, isa.target)?;
    Ok(compiled.into_iter().map(|(function, _)| function).collect())
}

/// Gives the results in order, or the first error in that order, whatever the threads do.
fn in_parallel<T: Send, U: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(usize, T) -> Result<U, CompileError> + Sync,
) -> Result<Vec<U>, CompileError> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items
            .into_iter()
            .enumerate()
            .map(|(index, item)| work(index, item))
            .collect();
    }
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || queue.lock().ok()?.next();
    let drain = || {
        std::iter::from_fn(next)
            .map(|(index, item)| (index, work(index, item)))
            .collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, drain).ok())
            .collect();
        let mut results = drain();
        for other in others {
            results.extend(
                other
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A static function that is both called and passed as a callback, and that may trap, gets a
/// copy: the kernel would not pass a trap on.
fn interfaces(
    members: &mut Vec<Member>,
    bottom_up: &[usize],
) -> Result<Vec<Interface>, CompileError> {
    let may_trap = graph::may_trap(members, bottom_up);
    let (mut is_called, mut is_callback) = (vec![false; members.len()], vec![false; members.len()]);
    for &index in bottom_up {
        let survey = &members[index].survey;
        survey
            .calls
            .iter()
            .for_each(|&callee| is_called[callee] = true);
        survey
            .callbacks
            .iter()
            .chain(&survey.deferred)
            .for_each(|&callee| is_callback[callee] = true);
    }
    let interface = |function: &UnitFunction,
                     has_callers: bool,
                     is_callback: bool,
                     may_trap: bool| {
        let is_internal = function.role == Role::Static && !is_callback;
        let convention = Convention::new(
            &function.body.signature,
            is_internal && has_callers && may_trap,
        );
        if convention.uses_area() && !is_internal {
            let cause = "a program, a global subprogram or a callback takes at most five 64-bit arguments, and gives at most one result";
            return Err(CompileError::in_function(
                &function.name,
                ErrorKind::Unsupported,
                cause,
            ));
        }
        if convention.area_size() as u64 > STACK_LIMIT {
            let cause = format!(
                "its arguments and results need {} bytes of its caller's stack, and the kernel allows {STACK_LIMIT}",
                convention.area_size()
            );
            return Err(CompileError::in_function(
                &function.name,
                ErrorKind::StackOverflow,
                cause,
            ));
        }
        let (is_entry, result_is_bounded) = match function.role {
            Role::Program { result_is_checked } => (true, result_is_checked),
            Role::Hook => (false, false),
            Role::Static => (is_callback, has_callers || is_callback),
            Role::Global => (is_callback, is_callback),
        };
        Ok(Interface {
            convention,
            is_internal,
            is_entry,
            has_callers: has_callers || is_callback,
            result_is_bounded,
            must_set_r0: !is_internal && function.role != Role::Hook,
            as_callback: None,
        })
    };

    let count = members.len();
    let (mut interfaces, mut copies) = (Vec::with_capacity(count), Vec::new());
    for index in 0..count {
        let function = &members[index].function;
        let needs_copy = function.role == Role::Static
            && is_called[index]
            && is_callback[index]
            && may_trap[index];
        let own = interface(
            function,
            is_called[index],
            is_callback[index] && !needs_copy,
            may_trap[index],
        )?;
        interfaces.push(Interface {
            as_callback: needs_copy.then_some(members.len()),
            ..own
        });
        if needs_copy {
            copies.push(interface(function, false, true, true)?);
            let copy = members[index].clone();
            members.push_mut(copy).function.name += "__callback";
        }
    }
    interfaces.append(&mut copies);
    Ok(interfaces)
}

/// Lists the routines that are called, and points the calls at the places that they will have.
fn number_routines(compiled: &mut [(CompiledFunction, Frame)]) -> Vec<Routine> {
    let count = compiled.len();
    let mut needed = Vec::new();
    for relocation in compiled
        .iter_mut()
        .flat_map(|(function, _)| &mut function.relocations)
    {
        if let RelocationTarget::Function(index) = &mut relocation.target
            && let Some(routine) = Routine::at_index(*index, count)
        {
            if !needed.contains(&routine) {
                needed.push(routine);
            }
            *index = count + needed.iter().take_while(|&&other| other != routine).count();
        }
    }
    needed
}
