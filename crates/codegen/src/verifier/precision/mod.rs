//! The verifier's precision tracking. Two paths are joined only if they agree on each number that has
//! decided a jump, and those are the precise ones.

mod exposure;
mod order;
mod places;
mod precise;
mod protect;
mod varying;

use cranelift_bpf_asm::Reg;

pub(crate) use self::exposure::{Exposure, find_exposure, unprotected};
pub(crate) use self::order::wide_sides;
use self::precise::Precise;
pub(crate) use self::protect::protect_calls;
use crate::job::Job;
use crate::mir::{Allocated, CallKind, ENTRY, Op, Places, Words, bit};
use crate::unit::{Control, Role};
use crate::{CompiledFunction, RelocationTarget};

/// What a function's callers must know of it.
#[derive(Clone, Copy, Default)]
struct AsCallee {
    /// The verifier steps into it, and does not look at it apart.
    is_entered: bool,
    /// It has a jump or a call, which is where the verifier may prune.
    may_prune: bool,
    /// It may leave results in its caller's frame.
    uses_area: bool,
    /// The registers that it, or anything that it calls, may write before that.
    written: Places,
    /// The arguments that may decide a jump within it.
    tested: Places,
    /// Those, and the ones that its result is computed from.
    tested_or_returned: Places,
}

/// What a function must know of its callers.
#[derive(Clone, Copy, Default)]
struct Callers {
    /// The words in which they keep numbers.
    avoided: Words,
    /// The arguments that may differ from path to path.
    varying: Places,
    result_decides: bool,
}

/// What both analyses look at.
#[derive(Clone, Copy)]
struct Subject<'a> {
    code: &'a Allocated,
    uses_area: bool,
    /// The functions that it passes to helpers.
    callbacks: &'a [usize],
    callees: &'a [AsCallee],
    callers: Callers,
}

fn as_callees(
    jobs: &[Job],
    bottom_up: &[usize],
    built: &[(Allocated, CompiledFunction)],
) -> Vec<AsCallee> {
    let mut callees = vec![AsCallee::default(); jobs.len()];
    for &index in bottom_up {
        let job = &jobs[index];
        if job.interface.has_callers {
            let callbacks = job.callbacks();
            let subject = Subject::new(job, &built[index].0, &callbacks, &callees);
            callees[index] = subject.as_callee(job);
        }
    }
    callees
}

impl<'a> Subject<'a> {
    fn new(
        job: &Job,
        code: &'a Allocated,
        callbacks: &'a [usize],
        callees: &'a [AsCallee],
    ) -> Self {
        Self {
            code,
            uses_area: job.interface.convention.uses_area(),
            callbacks,
            callees,
            callers: Callers::default(),
        }
    }

    /// The functions that the verifier may step into at an instruction.
    fn entered(self, op: Op<Reg>) -> &'a [usize] {
        let Op::Call { kind, .. } = op else {
            return &[];
        };
        match kind {
            CallKind::Linked(reference) => match &self.code.tables.references[reference] {
                RelocationTarget::Function(callee)
                    if self
                        .callees
                        .get(*callee)
                        .is_some_and(|callee| callee.is_entered) =>
                {
                    std::slice::from_ref(callee)
                }
                _ => &[],
            },
            _ if kind.control() == Control::CallsBack => self.callbacks,
            _ => &[],
        }
    }

    /// The registers that the functions entered at an instruction write.
    fn written_within(self, op: Op<Reg>) -> Places {
        (self.entered(op).iter()).fold(0, |all, &callee| all | self.callees[callee].written)
    }

    fn as_callee(mut self, job: &Job) -> AsCallee {
        let blocks = &self.code.blocks;
        let may_prune = (self.code.order.iter()).any(|&id| blocks[id].exit.successors().len() > 1)
            || (self.code.emitted())
                .any(|op| matches!(op, Op::Call { .. }) || places::has_jumps(op));
        let written = |op: Op<Reg>| op.dst().map_or(0, bit) | self.written_within(op);
        let written = self
            .code
            .emitted()
            .filter(|_| may_prune)
            .fold(0, |all, op| all | written(op));
        let tested = Precise::new(self).at_start(ENTRY);
        self.callers.result_decides = true;
        AsCallee {
            is_entered: job.function.role != Role::Global,
            may_prune,
            uses_area: self.uses_area,
            written,
            tested,
            tested_or_returned: match job.function.body.signature.returns[..] {
                [] => tested,
                _ => Precise::new(self).at_start(ENTRY),
            },
        }
    }
}
