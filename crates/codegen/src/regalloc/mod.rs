//! Register allocation, by regalloc2.
//!
//! r0 to r5 are lost in a call, and the kernel itself saves r6 to r9. Every move and spill
//! is 64 bits wide, since any value may be a pointer to the verifier.

mod problem;
mod rewrite;

use std::cell::RefCell;

use cranelift_bpf_asm::Reg;
use regalloc2 as ra;

use self::problem::Problem;
use crate::collections::is_worth_keeping;
use crate::job::Job;
use crate::mir::{Allocated, Cfg, Ssa};
use crate::{CompileError, ErrorKind};

thread_local! {
    /// The allocator's buffers, kept from one function to the next.
    static BUFFERS: RefCell<(Problem, ra::Ctx)> = RefCell::default();
}

const fn preg(reg: Reg) -> ra::PReg {
    ra::PReg::new(reg.number() as usize, ra::RegClass::Int)
}

fn reg_set(regs: &[Reg]) -> ra::PRegSet {
    regs.iter().map(|&reg| preg(reg)).collect()
}

pub(crate) fn allocate(job: &Job, ssa: Ssa, cfg: &Cfg) -> Result<Allocated, CompileError> {
    if ssa.vregs.len() >= ra::VReg::MAX {
        let cause = format!(
            "the function needs more than {} virtual registers",
            ra::VReg::MAX
        );
        return Err(job.error(ErrorKind::Unsupported, cause));
    }
    let check = job.isa.flags.regalloc_checker();
    let internal = |cause| job.error(ErrorKind::Internal, cause);
    let only_integers = |regs| [reg_set(regs), ra::PRegSet::empty(), ra::PRegSet::empty()];
    let machine = ra::MachineEnv {
        preferred_regs_by_class: only_integers(&Reg::ALL[..6]),
        non_preferred_regs_by_class: only_integers(&Reg::ALL[6..10]),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let options = ra::RegallocOptions {
        validate_ssa: check,
        ..ra::RegallocOptions::default()
    };
    let keeps_buffers = is_worth_keeping(ssa.insts.len() + ssa.blocks.len());
    let allocate = |(problem, buffers): &mut (Problem, ra::Ctx)| {
        problem.describe(&ssa, cfg);
        let output = ra::run_with_ctx(&*problem, &machine, &options, buffers)
            .map_err(|error| internal(format!("register allocation failed: {error}")))?;
        if check {
            let mut checker = ra::checker::Checker::new(&*problem, &machine);
            checker.prepare(output);
            checker
                .run()
                .map_err(|errors| internal(format!("regalloc2's checker found {errors:?}")))?;
        }
        Ok(rewrite::rewrite(ssa, cfg, output))
    };
    match keeps_buffers {
        true => BUFFERS.with_borrow_mut(allocate),
        false => allocate(&mut Default::default()),
    }
}
