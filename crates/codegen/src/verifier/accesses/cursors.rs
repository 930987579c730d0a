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
use crate::analysis::accesses::{Accesses, Pointer, Reach, Span};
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
        let (always, pairs): (Vec<_>, Vec<_>) =
            all.partition(|&it| !is_in_bytes(accesses, it.1[0]) || is_index_restored(accesses, it));
        let mut sources: FxHashSet<_> = uneven_pointers(accesses)
            .filter_map(|it| accesses.source(it))
            .collect();
        if !pairs.is_empty() && reaches().any(|it| self.is_doubtful(it)) {
            sources.extend(pairs.iter().filter_map(|it| accesses.source(it.1[0])));
        }
        let hidden = reaches().filter(|it| {
            (walks_from_a_variable(accesses, it) && self.is_doubtful(it))
                || self.has_hidden_choice(it)
        });
        sources.extend(hidden.filter_map(|it| accesses.source(it.pointer)));
        for (inst, pair) in always {
            use_offsets(accesses, inst, pair, &mut plan);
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
            use_offsets(accesses, inst, pair, &mut plan);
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

    /// Whether the access is through one of several pointers, and the verifier would miss that it is safe.
    fn has_hidden_choice(&self, reach: &Reach) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let Some(room) = self
            .room(reach.pointer)
            .filter(|_| accesses.is_chosen(reach))
        else {
            return false;
        };
        let address = accesses.address(reach.pointer);
        let choices = accesses.few_choices(address.root);
        let needs_base_within = self.needs_base_within(reach.pointer);
        if choices.is_none() && !needs_base_within {
            return false;
        }
        let offset = accesses.bounds(reach.pointer, site, true);
        let span = Span::of(&offset.actual);
        let is_safe = (span.plus(reach.offset.into()))
            .lies_within(0, room - self.sizes(reach).0.max.clamp(0, room));
        let has_negative_terms = |(choice, _)| {
            let address = accesses.address(choice);
            !address.terms.is_empty() && self.terms_as_written(&address).min < 0
        };
        let may_start_before = needs_base_within && span.min < address.base.1;
        let choices = choices.filter(|_| !offset.exact);
        is_safe
            && (may_start_before
                || choices
                    .is_some_and(|mut it| it.any(has_negative_terms) || self.is_doubtful(reach)))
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
        && match is_compared {
            true => accesses.are_near(pair),
            false => accesses.share_a_source(pair),
        };
    is_pair.then_some((inst, pair))
}

/// As in `&table[i] - table`. The verifier may refuse that pointer, though nothing reads through it.
fn is_index_restored(accesses: &Accesses, (inst, pair): (Inst, [Value; 2])) -> bool {
    let [to, from] = pair.map(|it| accesses.address(it));
    accesses.func.dfg.insts[inst].opcode() == Opcode::Isub
        && !to.terms.is_empty()
        && [to.root, from.root]
            .iter()
            .all(|&it| accesses.origin(it).offset().is_some())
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

/// The verifier does not see that the further on such a pointer starts, the more steps it may take back.
fn walks_from_a_variable(accesses: &Accesses, reach: &Reach) -> bool {
    let root = accesses.address(reach.pointer).root;
    let is_variable = |(start, _)| accesses.origin(start).offset().is_none();
    accesses.header_of(root).is_some() && accesses.choices(root).next().is_some_and(is_variable)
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

/// The variable that the accesses use is tested as it is. That is a merge rather than a sum, and no constant.
fn use_offsets(accesses: &Accesses, inst: Inst, pair: [Value; 2], plan: &mut Plan) {
    let pair = pair.map(|it| displaced(accesses, it, plan));
    let [first, second] = pair.map(|it| {
        let is_variable = accesses.origin(it.base).offset().is_none();
        (is_variable, is_merge(accesses.func, it.base))
    });
    plan.cursors
        .pairs
        .push((inst, pair, usize::from(first.0 && first >= second)));
}

pub(super) fn displaced(accesses: &Accesses, pointer: Value, plan: &mut Plan) -> Displaced {
    let (base, by) = match accesses.origin(pointer).offset() {
        Some(_) => (pointer, 0),
        None => accesses.address(pointer).base,
    };
    plan.trace(accesses, base);
    Displaced { base, by }
}
