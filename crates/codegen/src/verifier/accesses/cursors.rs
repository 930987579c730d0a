//! Finds the pointers that are to be kept as offsets into their objects.
//!
//! The verifier learns nothing from `p + 4 <= end` outside the packet, or from `p - start`, and it
//! cannot be made to forget a pointer. Of the offsets it can be told all that is true.

use std::iter::successors;

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::Reviewer;
use super::operands::is_within_object;
use super::packet::trailer;
use super::plan::{Displaced, Plan};
use crate::analysis::accesses::{Accesses, Pointer, Reach};
use crate::clif::is_merge;

/// How many additions back from an access a compared pointer is looked for.
const MOST_STEPS: usize = 16;

impl Reviewer<'_> {
    pub(super) fn find_cursors(&self) -> Plan {
        let (accesses, mut plan) = (self.accesses, Plan::default());
        let reaches = || (accesses.reaches.iter()).filter(|it| is_in_bytes(accesses, it.pointer));
        let all = accesses
            .instructions()
            .filter_map(|it| as_pair(accesses, it));
        let (pairs, meetings): (Vec<_>, Vec<_>) =
            all.partition(|it| is_in_bytes(accesses, it.1[0]));
        let mut sources: FxHashSet<_> = uneven_pointers(accesses)
            .filter_map(|it| accesses.source(it))
            .collect();
        if !pairs.is_empty() && reaches().any(|it| self.is_doubtful(it)) {
            sources.extend(pairs.iter().filter_map(|it| accesses.source(it.1[0])));
        }
        for (inst, pair) in meetings {
            let pair = pair.map(|it| displaced(accesses, it, &mut plan));
            plan.cursors.pairs.push((inst, pair));
        }
        let trailers = (accesses.reaches.iter()).filter_map(|it| trailer(accesses, it));
        plan.trailers.extend(trailers);
        if sources.is_empty() {
            return plan;
        }
        let is_chosen = |pointer| {
            accesses
                .source(pointer)
                .is_some_and(|it| sources.contains(&it))
        };
        for (inst, pair) in pairs.into_iter().filter(|it| is_chosen(it.1[0])) {
            let pair = pair.map(|it| displaced(accesses, it, &mut plan));
            plan.cursors.pairs.push((inst, pair));
        }
        let null_tests = (accesses.instructions()).filter(|&it| tests_for_null(accesses, it));
        let all_uses = reaches().map(|it| (it.inst, it.operand));
        for (inst, operand) in all_uses.chain(null_tests.map(|it| (it, 0))) {
            let pointer = accesses.func.dfg.inst_args(inst)[operand];
            let mut ancestors = successors(Some(pointer), |&it| Some(accesses.as_moved(it)?.0))
                .take(MOST_STEPS)
                .take_while(|&it| accesses.origin(it).offset().is_none());
            if ancestors.any(|it| is_merge(accesses.func, it) || plan.derivations.contains_key(&it))
                && is_chosen(pointer)
            {
                let pointer = displaced(accesses, pointer, &mut plan);
                plan.cursors.uses.push((inst, operand, pointer));
                plan.cursors.has_null_tests |= tests_for_null(accesses, inst);
            }
        }
        plan
    }

    fn is_doubtful(&self, reach: &Reach) -> bool {
        let address = self.accesses.address(reach.pointer);
        !self.is_seen_in_bounds(reach, &address)
            && is_within_object(self.accesses, reach, &address) != Some(true)
            && !self.has_room_for_its_size(reach)
    }
}

fn is_in_bytes(accesses: &Accesses, pointer: Value) -> bool {
    matches!(
        accesses.origin(pointer).object(),
        Some(Pointer::Bytes { .. })
    )
}

/// Whether `inst` asks so of its first operand, which is made from a pointer that is not.
fn tests_for_null(accesses: &Accesses, inst: Inst) -> bool {
    let tested = match accesses.func.dfg.insts[inst] {
        InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. } => arg,
        InstructionData::IntCompare { args, .. } if accesses.signed(args[1]) == Some(0) => args[0],
        _ => return false,
    };
    is_in_bytes(accesses, tested)
        && accesses.is_seen_not_null(accesses.address(tested).root, accesses.site(inst))
}

/// The two pointers that `inst` compares or subtracts, if their offsets would do as well.
fn as_pair(accesses: &Accesses, inst: Inst) -> Option<(Inst, [Value; 2])> {
    let (pair, is_compared) = match accesses.func.dfg.insts[inst] {
        InstructionData::IntCompare { args, .. } => (args, true),
        InstructionData::Binary {
            opcode: Opcode::Isub,
            args,
        } => (args, false),
        _ => return None,
    };
    let is_pair = (is_in_bytes(accesses, pair[0]) || (is_compared && ends_a_walk(accesses, pair)))
        && accesses.share_a_source(pair)
        && (!is_compared || pair.iter().all(|&it| accesses.stays_near(it)));
    is_pair.then_some((inst, pair))
}

/// The verifier decides no comparison of two pointers into the packet, and would follow a loop past it.
fn ends_a_walk(accesses: &Accesses, pair: [Value; 2]) -> bool {
    let is_in_packet = |it| accesses.origin(it).is_in_packet();
    let steps = || pair.map(|it| accesses.step_of(accesses.address(it).base.0));
    // A loop whose one pointer rises gets a counter instead.
    pair.into_iter().all(is_in_packet)
        && matches!(
            steps(),
            [Some(_), Some(_)] | [Some(..0), _] | [_, Some(..0)]
        )
}

/// Those that a loop carries, and does not move by the same step in each turn. Widening needs them all.
fn uneven_pointers(accesses: &Accesses) -> impl Iterator<Item = Value> {
    accesses
        .headers()
        .flat_map(|it| accesses.params(it))
        .filter(|&it| {
            is_in_bytes(accesses, it)
                && accesses.origin(it).offset().is_none()
                && (accesses.is_widened() || !accesses.is_counter(it))
        })
}

pub(super) fn displaced(accesses: &Accesses, pointer: Value, plan: &mut Plan) -> Displaced {
    let (base, by) = match accesses.origin(pointer).offset() {
        Some(_) => (pointer, 0),
        None => accesses.address(pointer).base,
    };
    plan.trace(accesses, base);
    Displaced { base, by }
}
