//! The kernel's limit on the stack of a chain of calls.

use std::cmp::Reverse;

use crate::mir::SlotKind;
use crate::post::frame::Frame;
use crate::{
    CompileError, CompiledFunction, ErrorKind, Feature, RelocationKind, RelocationTarget, Target,
};

/// The most bytes that the frames along a chain may take together.
pub(crate) const STACK_LIMIT: u64 = 512;

/// How many of a frame's explicit slots an error names.
const MOST_SLOTS_NAMED: usize = 6;

fn rounded(frame: &Frame, target: Target) -> u64 {
    if target.has(Feature::CompactFrames) {
        frame.size.next_multiple_of(16)
    } else {
        frame.size.max(1).next_multiple_of(32)
    }
}

struct Chains<'a> {
    functions: &'a [(CompiledFunction, Frame)],
    /// The callbacks that the kernel runs on a stack of their own.
    deferred: &'a [usize],
    target: Target,
    /// The bytes of the heaviest chain from each function, and the callee that it goes through.
    heaviest: Vec<Option<(u64, Option<usize>)>>,
}

impl Chains<'_> {
    /// Inlining has left no chain deep enough for this recursion to matter.
    fn weigh(&mut self, index: usize) -> u64 {
        if let Some((bytes, _)) = self.heaviest[index] {
            return bytes;
        }
        let ((function, frame), deferred) = (&self.functions[index], self.deferred);
        let callees =
            function
                .relocations
                .iter()
                .filter_map(|relocation| match relocation.target {
                    RelocationTarget::Function(callee)
                        if relocation.kind == RelocationKind::Call
                            || !deferred.contains(&callee) =>
                    {
                        Some(callee)
                    }
                    _ => None,
                });
        let below = callees.map(|callee| (self.weigh(callee), callee)).max();
        let bytes = rounded(frame, self.target) + below.map_or(0, |(bytes, _)| bytes);
        self.heaviest[index] = Some((bytes, below.map(|(_, callee)| callee)));
        bytes
    }
}

pub(super) fn check_chains(
    functions: &[(CompiledFunction, Frame)],
    deferred: &[usize],
    target: Target,
) -> Result<(), CompileError> {
    let mut chains = Chains {
        functions,
        deferred,
        target,
        heaviest: vec![None; functions.len()],
    };
    let heaviest = (0..functions.len())
        .map(|index| (chains.weigh(index), Reverse(index)))
        .max();
    let Some((bytes, Reverse(root))) = heaviest.filter(|&(bytes, _)| bytes > STACK_LIMIT) else {
        return Ok(());
    };

    let chain: Vec<usize> =
        std::iter::successors(Some(root), |&index| chains.heaviest[index]?.1).collect();
    let names: Vec<&str> = chain
        .iter()
        .map(|&index| functions[index].0.name.as_str())
        .collect();
    let subject = if chain.len() == 1 {
        "the frame".into()
    } else {
        format!("the chain {}", names.join(" -> "))
    };
    let mut cause =
        format!("{subject} needs {bytes} bytes of stack, and the kernel allows {STACK_LIMIT}");
    for (function, frame) in chain.iter().map(|&index| &functions[index]) {
        cause += &format!(
            "\n  {}: {} bytes, rounded up to {}{}",
            function.name,
            frame.size,
            rounded(frame, target),
            contents(frame)
        );
    }
    Err(CompileError::in_function(
        names[0],
        ErrorKind::StackOverflow,
        cause,
    ))
}

fn contents(frame: &Frame) -> String {
    let mut explicit: Vec<_> = frame
        .contents
        .iter()
        .filter_map(|&(kind, size)| {
            if let SlotKind::Explicit(slot) = kind {
                Some((Reverse(size), slot))
            } else {
                None
            }
        })
        .collect();
    explicit.sort_unstable();
    let mut parts: Vec<String> = explicit
        .iter()
        .take(MOST_SLOTS_NAMED)
        .map(|(Reverse(size), slot)| format!("{slot} {size}"))
        .collect();
    let total = |wanted| {
        frame
            .contents
            .iter()
            .filter(|(kind, _)| *kind == wanted)
            .map(|&(_, size)| u64::from(size))
            .sum::<u64>()
    };
    let others = explicit
        .iter()
        .skip(MOST_SLOTS_NAMED)
        .map(|(size, _)| u64::from(size.0))
        .sum();
    for (what, bytes) in [
        ("other slots", others),
        ("spills", total(SlotKind::Spill)),
        ("arguments and results", total(SlotKind::Temporary)),
    ] {
        if bytes > 0 {
            parts.push(format!("{what} {bytes}"));
        }
    }
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}
