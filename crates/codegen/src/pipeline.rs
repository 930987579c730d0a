//! The passes that one function goes through, in order.

use std::fmt::Display;

use crate::analysis::{Escapes, Liveness, Needs, lifetimes, pressure};
use crate::emit::fast_calls;
use crate::job::Job;
use crate::mir::{Allocated, Check, FastCalls};
use crate::target::Quirk;
use crate::{CompileError, CompiledFunction, ErrorKind};
use crate::{emit, lower, regalloc, schedule, tidy, verifier};

/// Gives the function's code, which is laid out but not encoded, and all else that is known of it.
pub(crate) fn compile(job: &Job) -> Result<(Allocated, CompiledFunction), CompileError> {
    let plain = run(job, FastCalls::default())?;
    for attempt in fast_calls::attempts(job, &plain.0) {
        match run(job, attempt) {
            Ok(fast) if fast_calls::is_better(&fast.0, &plain.0) => return Ok(fast),
            Err(error) if error.kind == ErrorKind::Internal => return Err(error),
            _ => {}
        }
    }
    Ok(plain)
}

fn run(job: &Job, fast: FastCalls) -> Result<(Allocated, CompiledFunction), CompileError> {
    let mut output = job.interface.describe(&job.function.name);
    (output.passes, output.rules) = (job.log.passes.clone(), job.log.rules.clone());
    if output.passes.is_empty() {
        show(job, "clif", &job.function.body, &mut output);
    }
    macro_rules! passes {
        ($code:ident: $($name:literal $(if $wanted:expr)? => $pass:expr;)*) => {
            $($(if $wanted)? {
                $pass;
                after(job, $name, &$code, &mut output)?;
            })*
        };
    }

    let mut ssa = lower::lower(job, &mut output)?;
    let cfg = schedule::order_blocks(&mut ssa);
    after(job, "lower", &ssa, &mut output)?;
    verifier::check_context_accesses(job, &ssa, &mut output);
    let escapes = Escapes::new(job, &ssa, &cfg);
    let needs = Needs::new(job, &ssa, &cfg, &escapes);
    let marks_counters = !cfg.cycles.is_empty() && job.has_quirk(Quirk::HiddenCounterSeemsEndless);
    passes! { ssa:
        "bounds" => verifier::keep_what_is_needed(&mut ssa, &needs);
        "ranges" => verifier::keep_ranges(job, &mut ssa, &cfg, &needs, &mut output);
        "counters" if marks_counters => verifier::mark_counters(&mut ssa, &cfg);
        "stack" => verifier::track_stores(job, &mut ssa, &cfg, &escapes, &needs);
        "dead" => schedule::remove_unused(&mut ssa, &cfg);
        "sink" => schedule::sink(&mut ssa, &cfg, &needs);
        "schedule" => schedule::order_within_blocks(&mut ssa);
        "constants" => schedule::place_constants(job, &mut ssa, &cfg);
        "operands" => schedule::overwrite_dying_operands(&mut ssa, &cfg);
    }
    lifetimes::find(&mut ssa, &cfg, &escapes);
    pressure::check(job, &ssa, &cfg)?;

    ssa.tables.fast = fast;
    let mut code = regalloc::allocate(job, ssa, &cfg)?;
    // regalloc2 has its own checker, and may save a register that holds nothing. `moves` drops that.
    show(job, "regalloc", &code, &mut output);
    let (mut live, optimises) = (Liveness::default(), job.optimises());
    let shares = !job.isa.keeps_lines_apart;
    let shares_code = optimises && shares && code.may_have_arms();
    passes! { code:
        "moves" => tidy::drop_redundant_moves(job, &mut code, &mut live);
        "coalesce" if optimises => tidy::coalesce(&mut code, &mut live);
        "fills" if optimises => tidy::avoid_fills(&mut code, &mut live);
        "in sight" if marks_counters => verifier::unmark_counters_in_sight(&mut code);
        "frame" => emit::lay_out_frame(&mut code);
        "exit" if shares => tidy::share_exit(&mut code, &mut live);
        "result" => verifier::clear_result(job, &mut code);
        "stores" if optimises => tidy::merge_stores(job, &mut code);
        "tails" if shares_code => tidy::merge_tails(&mut code, &mut live);
        "common" if shares_code => tidy::share_moves(&mut code, &mut live);
        "arms" if shares_code => tidy::hoist_arms(&mut code, &mut live);
        "flow" => emit::order_blocks(job, &mut code, &[]);
        "untested" if code.has_lost_tests => Liveness::of(&code).drop_dead(&mut code);
        "arena" if optimises => verifier::drop_arena_reference(job, &mut code);
        "fast" if code.tables.fast.kept > 0 => fast_calls::protect(&mut code);
    }
    Ok((code, output))
}

/// Keeps the output of a pass and checks it, where the ISA asks for either.
pub(crate) fn after(
    job: &Job,
    pass: &'static str,
    code: &(impl Display + Check),
    output: &mut CompiledFunction,
) -> Result<(), CompileError> {
    show(job, pass, code, output);
    if !job.isa.flags.regalloc_checker() {
        return Ok(());
    }
    let internal = |fault| job.error(ErrorKind::Internal, format!("after `{pass}`: {fault}"));
    code.check(job.isa.target).map_err(internal)
}

fn show(job: &Job, pass: &'static str, code: &dyn Display, output: &mut CompiledFunction) {
    if job.isa.keep_passes {
        output.passes.push((pass, code.to_string()));
    }
}
