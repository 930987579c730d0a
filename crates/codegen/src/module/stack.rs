//! The kernel's limit on the stack of a chain of calls.

use std::cmp::Reverse;

use super::Result;
use crate::abi::STACK_LIMIT;
use crate::job::Job;
use crate::mir::{Allocated, Constant, Frame, Op, SlotKind};
use crate::{CompileError, CompiledFunction, ErrorKind};

/// How many of a frame's explicit slots an error names.
const MOST_SLOTS_NAMED: usize = 6;

/// Also notes each function's heaviest chain.
pub(super) fn check_chains(
    jobs: &[Job],
    bottom_up: &[usize],
    built: &mut [(Allocated, CompiledFunction)],
) -> Result<()> {
    let rounded = |index: usize| {
        jobs[index]
            .isa
            .target
            .rounded_frame(built[index].0.frame.size)
    };
    // The bytes of the heaviest chain from each function, and the callee that it goes through.
    let mut heaviest = vec![(0, None); built.len()];
    for &index in bottom_up {
        let (job, code) = (&jobs[index], &built[index].0);
        let callbacks = job.callbacks();
        // A callback counts unless it runs later, on a stack of its own.
        let callbacks = code.emitted().filter_map(|op| match op {
            Op::Const {
                value: Constant::Address(reference),
                ..
            } => (code.tables.function(reference))
                .filter(|callee| callbacks.binary_search(callee).is_ok()),
            _ => None,
        });
        let callees = (code.callees()).filter_map(|callee| code.tables.function(callee));
        let below = (callees
            .chain(callbacks)
            .map(|callee| (heaviest[callee].0, callee)))
        .max();
        let bytes = rounded(index) + below.map_or(0, |(bytes, _)| bytes);
        heaviest[index] = (bytes, below.map(|(_, callee)| callee));
    }
    for ((_, output), (bytes, _)) in built.iter_mut().zip(&heaviest) {
        output.stack_depth = u32::try_from(*bytes).unwrap_or(u32::MAX);
    }
    let root = (0..built.len()).max_by_key(|&index| (heaviest[index].0, Reverse(index)));
    let Some(root) = root.filter(|&root| heaviest[root].0 > STACK_LIMIT) else {
        return Ok(());
    };

    let chain = std::iter::successors(Some(root), |&index| heaviest[index].1);
    let chain: Vec<_> = chain
        .map(|index| (&jobs[index], &built[index].0.frame))
        .collect();
    Err(overflow(&chain))
}

/// The same for a function on its own.
pub(super) fn check_frame(job: &Job, code: &Allocated) -> Result<()> {
    match code.frame.size {
        0..=STACK_LIMIT => Ok(()),
        _ => Err(overflow(&[(job, &code.frame)])),
    }
}

fn overflow(chain: &[(&Job, &Frame)]) -> CompileError {
    let root = chain[0].0;
    let rounded = |frame: &Frame| root.isa.target.rounded_frame(frame.size);
    let names: Vec<&str> = chain.iter().map(|(job, _)| &*job.function.name).collect();
    let subject = match names[..] {
        [_] => "the frame".into(),
        _ => format!("the chain {}", names.join(" -> ")),
    };
    let bytes: u64 = chain.iter().map(|(_, frame)| rounded(frame)).sum();
    let mut cause =
        format!("{subject} needs {bytes} bytes of stack, and the kernel allows {STACK_LIMIT}");
    for ((_, frame), name) in chain.iter().zip(names) {
        let (size, rounded, contents) = (frame.size, rounded(frame), contents(frame));
        cause += &format!("\n  {name}: {size} bytes, rounded up to {rounded}{contents}");
    }
    root.error(ErrorKind::StackOverflow, cause)
}

fn contents(frame: &Frame) -> String {
    let (mut explicit, mut spills, mut temporaries) = (Vec::new(), 0, 0);
    for &(kind, size) in &frame.contents {
        match kind {
            SlotKind::Explicit(slot) => explicit.push((Reverse(size), slot)),
            SlotKind::Spill => spills += u64::from(size),
            SlotKind::Temporary => temporaries += u64::from(size),
        }
    }
    explicit.sort_unstable();
    let (named, others) = explicit.split_at(explicit.len().min(MOST_SLOTS_NAMED));
    let named = named
        .iter()
        .map(|(Reverse(size), slot)| format!("{slot} {size}"));
    let totals = [
        (
            "other slots",
            others.iter().map(|(size, _)| u64::from(size.0)).sum(),
        ),
        ("spills", spills),
        ("arguments and results", temporaries),
    ];
    let totals = totals.into_iter().filter(|&(_, bytes)| bytes > 0);
    let parts: Vec<String> = named
        .chain(totals.map(|(what, bytes)| format!("{what} {bytes}")))
        .collect();
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}
