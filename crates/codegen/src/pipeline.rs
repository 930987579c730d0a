//! The passes that one function goes through, in order.

use std::fmt::Display;

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::Context;
use cranelift_codegen::settings::OptLevel;

use crate::post::frame::{self, Frame};
use crate::post::{self, coalesce, flow, hoist, liveness, stores, values};
use crate::program::{Job, STACK_LIMIT};
use crate::ssa::{self, bounds, lifetimes, pointees::Pointees, schedule, sink};
use crate::{CompileError, CompiledFunction, ErrorKind, Feature, lower, regalloc};

/// Compiles a function that has been checked. If its frame is over the limit it gets no instructions.
pub(crate) fn compile(
    job: &Job,
    context: &mut Context,
) -> Result<(CompiledFunction, Frame), CompileError> {
    let (target, flags) = (job.isa.target, &job.isa.flags);
    let big_endian = target.endianness() == Endianness::Big;
    let optimise = flags.opt_level() != OptLevel::None;
    let error = |kind, cause: String| CompileError::in_function(job.name, kind, cause);
    let mut passes = Vec::new();
    let mut show = |pass: &'static str, output: &dyn Display| {
        if job.isa.keep_passes {
            passes.push((pass, output.to_string()));
        }
    };

    context.func.dfg.resolve_all_aliases();
    context.flowgraph();
    show("clif", &context.func);

    let (mut ssa, rules) = lower::lower(job, context)?;
    let cfg = ssa::cfg::order_blocks(&mut ssa);
    show("lower", &ssa);

    let pointees = Pointees::new(&ssa, &cfg);
    let bounded = bounds::keep_needed_bounds(job, &mut ssa, &cfg, &pointees);
    sink::remove_unused(&mut ssa, &cfg);
    show("bounds", &ssa);

    sink::sink(&mut ssa, &cfg, &bounded);
    let schedule = schedule::schedule(&mut ssa, &cfg, big_endian);
    lifetimes::find_lifetimes(&mut ssa, &cfg, &pointees, &schedule);
    show("schedule", &ssa);

    if ssa.vregs.len() >= regalloc::MOST_VREGS {
        return Err(error(
            ErrorKind::Unsupported,
            format!(
                "the function needs more than {} virtual registers",
                regalloc::MOST_VREGS
            ),
        ));
    }
    let mut function = regalloc::allocate(ssa, &cfg, &schedule, flags.regalloc_checker())
        .map_err(|cause| error(ErrorKind::Internal, cause))?;
    show("regalloc", &function);

    let has_cycles = !cfg.cycles.is_empty();
    values::drop_redundant(&mut function);
    let mut live = liveness::drop_dead(&mut function, has_cycles);
    if optimise {
        coalesce::coalesce(&mut function, &live);
        live = liveness::drop_dead(&mut function, has_cycles);
    }
    show("moves", &function);

    let frame = frame::lay_out_frame(&function);
    if frame.size <= STACK_LIMIT {
        frame::address_by_offset(&mut function, &frame);
    }
    if optimise {
        stores::merge_stores(&mut function, big_endian);
    }
    show("frame", &function);

    flow::share_exit(&mut function, &mut live, job.interface().is_internal);
    if optimise {
        flow::merge_tails(&mut function, &mut live);
        hoist::hoist_arms(&mut function, &mut live);
    }
    let order = post::layout::order_blocks(&mut function, target);
    show("flow", &function);

    let convention = job.interface().convention;
    let mut compiled = CompiledFunction {
        name: job.name.to_owned(),
        argument_registers: convention.argument_registers(),
        has_plain_convention: !convention.uses_area() && !convention.reports_traps,
        passes,
        rules,
        ..CompiledFunction::default()
    };
    if frame.size <= STACK_LIMIT {
        compiled.frame_size = frame.size as u32;
        let mut code = post::emit::emit(&function, &order, &frame, target, cfg.is_irreducible());
        code.relax(target.has(Feature::LongJump)).map_err(|_| {
            error(
                ErrorKind::Unsupported,
                "too many jumps reach beyond 16 bits, each to a place of its own".into(),
            )
        })?;
        code.finish(&function.tables, &mut compiled);
    }
    Ok((compiled, frame))
}
