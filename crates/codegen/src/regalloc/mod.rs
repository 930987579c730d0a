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
use crate::mir::{Allocated, Ssa};
use crate::ssa::cfg::Cfg;
use crate::ssa::schedule::Schedule;

thread_local! {
    /// The allocator's buffers, kept from one function to the next.
    static BUFFERS: RefCell<ra::Ctx> = RefCell::default();
}

const fn preg(reg: Reg) -> ra::PReg {
    ra::PReg::new(reg.number() as usize, ra::RegClass::Int)
}

fn reg_set(regs: &[Reg]) -> ra::PRegSet {
    regs.iter().map(|&reg| preg(reg)).collect()
}

/// The most virtual registers that regalloc2 can number.
pub(crate) const MOST_VREGS: usize = ra::VReg::MAX;

/// An `Err` is a fault of the backend.
pub(crate) fn allocate(
    ssa: Ssa,
    cfg: &Cfg,
    schedule: &Schedule,
    check: bool,
) -> Result<Allocated, String> {
    let problem = Problem::new(&ssa, cfg, schedule);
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
    BUFFERS.with_borrow_mut(|buffers| {
        let output = ra::run_with_ctx(&problem, &machine, &options, buffers)
            .map_err(|error| format!("register allocation failed: {error}"))?;
        if check {
            let mut checker = ra::checker::Checker::new(&problem, &machine);
            checker.prepare(output);
            checker
                .run()
                .map_err(|errors| format!("regalloc2's checker found {errors:?}"))?;
        }
        Ok(rewrite::rewrite(ssa, cfg, schedule, output))
    })
}
