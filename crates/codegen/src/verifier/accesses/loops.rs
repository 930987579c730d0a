//! Shows the verifier where a loop ends.

use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode};
use rustc_hash::FxHashMap;

use super::Reviewer;
use super::plan::{Clamp, Join, Plan};
use crate::analysis::accesses::{
    Accesses, LastTurn, Loop, MOST_COUNTED_TURNS, Pointer, Region, Span,
};
use crate::clif::{constant, definition, operands_of};
use crate::mir::BlockId;
use crate::target::Quirk;
use crate::unit::Callee;
use crate::value::{Known, Range};

/// The verifier cannot go round a loop more often than this.
const MOST_TURNS: i64 = 1 << 19;

/// A loop with fewer instructions is taken to keep its counter in a register.
const MOST_WITHOUT_SPILLS: usize = 24;

/// What gives each loop one way in and one way round, by which alone its counters are known.
pub(super) fn find_joins(accesses: &Accesses) -> Plan {
    let (graph, mut plan) = (&accesses.graph, Plan::default());
    for id in accesses.headers().filter(|_| !graph.cfg.is_irreducible) {
        let header = graph.blocks[id];
        let (entrances, latches) = graph.cfg.entrances_and_latches(id);
        for ways in [entrances, latches] {
            if ways.len() > 1 && accesses.func.dfg.num_block_params(header) > 0 {
                let mut branches = Vec::from_iter(ways.iter().map(|&it| accesses.terminator(it)));
                branches.dedup();
                plan.joins.push(Join { header, branches });
            }
        }
    }
    plan
}

/// The verifier learns no bound from `cursor != end`, and does from `cursor < end`.
pub(super) fn find_orders(accesses: &Accesses) -> Plan {
    Plan {
        orders: accesses.stronger_tests(),
        whole_steps: accesses
            .headers()
            .flat_map(|it| accesses.whole_steps(it))
            .collect(),
        ..Plan::default()
    }
}

/// The loops that end, though by nothing that the verifier follows.
pub(super) fn find_uncounted(accesses: &Accesses) -> Plan {
    let uncounted = accesses.headers().filter_map(|header| {
        let mut it = accesses.uncounted(header)?;
        it.turns = it
            .turns
            .min(accesses.true_turns(header).unwrap_or(u32::MAX));
        let seen = accesses.most_turns(header, |_| true);
        seen.is_none_or(|most| most > 2 * it.turns + 2)
            .then_some(it)
    });
    Plan {
        uncounted: uncounted.collect(),
        ..Plan::default()
    }
}

/// Why the verifier may not see the end of a loop that soon ends in truth.
struct Doubt {
    /// No test shows it a last turn.
    is_hidden: bool,
    /// It may take one turn for the turn before.
    may_repeat: bool,
}

impl Doubt {
    fn about(accesses: &Accesses, header: BlockId) -> Option<Self> {
        let is_hidden =
            accesses.most_turns(header, |_| true).is_none() && !accesses.has_plain_limit(header);
        let may_repeat = accesses.target.has_quirk(Quirk::HiddenCounterSeemsEndless)
            && !accesses.has_exact_counter(header);
        let is_short = |turns| u64::from(turns) <= MOST_COUNTED_TURNS;
        ((is_hidden || may_repeat)
            && !accesses.may_be_open(header)
            && accesses.true_turns(header).is_some_and(is_short))
        .then_some(Self {
            is_hidden,
            may_repeat,
        })
    }
}

impl Reviewer<'_> {
    pub(super) fn restate_loops(&mut self) {
        let (accesses, earlier_clamps) = (self.accesses, self.review.plan.clamps.len());
        for block in accesses.graph.blocks.keys() {
            if accesses.graph.cfg.cycle_around(block).is_some() {
                accesses
                    .comparisons_of(block)
                    .for_each(|it| self.restate_limit(it));
            }
            if !accesses.graph.cfg.is_header(block) {
                continue;
            }
            let start = self.hidden_start(block);
            self.review.plan.starts.extend(start);
            let last = self.hidden_end(block);
            let is_simple = |it: Inst| accesses.func.dfg.insts[it].opcode() == Opcode::Brif;
            (self.review.plan.last_turns).extend(last.filter(|it| is_simple(it.branch)));
        }
        self.count_the_rest(earlier_clamps);
    }

    /// A loop that soon ends in truth gets a counter, if nothing else is to show the verifier so.
    fn count_the_rest(&mut self, earlier_clamps: usize) {
        let (accesses, plan) = (self.accesses, &mut self.review.plan);
        let doubts = FxHashMap::from_iter(
            (accesses.headers()).filter_map(|it| Some((it, Doubt::about(accesses, it)?))),
        );
        if doubts.is_empty() {
            return;
        }
        let limits = plan.clamps[earlier_clamps..].iter().map(|it| it.inst);
        let tests = limits.chain(plan.last_turns.iter().map(|it| it.branch));
        let starts = plan.starts.iter().map(|it| accesses.graph.id(it.1));
        let mended = Vec::from_iter(tests.map(|it| accesses.site(it).block()).chain(starts));
        for it in accesses.loops(Some(u32::MAX)).into_iter().flatten() {
            let is_mended = || mended.iter().any(|&block| it.blocks.contains(block));
            let needs_counter = |doubt: &Doubt| {
                (doubt.is_hidden && !is_mended())
                    || (doubt.may_repeat && may_hide_counter(accesses, &it))
            };
            if doubts.get(&it.header).is_some_and(needs_counter) {
                plan.uncounted.extend(accesses.as_counted_in_truth(&it));
            }
        }
    }

    /// A test that old verifiers need besides the loop's own.
    fn hidden_end(&self, header: BlockId) -> Option<LastTurn> {
        let accesses = self.accesses;
        if accesses.target.has_quirk(Quirk::OnlyConstantsDecide)
            && let Some(last) = accesses.hidden_last_turn(header)
        {
            return Some(last);
        } else if !accesses.target.has_quirk(Quirk::EqualityIgnoresRange) {
            return None;
        }
        (accesses.implied_by_equality(header))
            .filter(|_| accesses.most_turns(header, |_| true).is_none())
    }

    /// A loop that counts towards a constant ends for the verifier only if it sees where the count starts.
    fn hidden_start(&self, header: BlockId) -> Option<(Clamp, Block)> {
        let accesses = self.accesses;
        let is_variable =
            |value| self.is_plain_number(value) && constant(accesses.func, value).is_none();
        let mut starts = accesses
            .starts_of_tested_counters(header)
            .filter(|it| is_variable(it.0));
        let clamp = starts.find_map(|(value, edge)| {
            let (inst, known) = (
                accesses.terminator(edge.block()),
                accesses.bounds(value, edge, true),
            );
            let span = Span::of(&known.actual);
            (is_countable(&known.actual) && !known.exact && Span::of(&known.seen) != span)
                .then_some(Clamp::new(inst, value, span, true))
        })?;
        let seen_turns = accesses.most_turns(header, |_| true);
        (seen_turns.is_none() || seen_turns > accesses.true_turns(header))
            .then_some((clamp, accesses.graph.blocks[header]))
    }

    /// A loop ends for the verifier only if it sees the range of the limit.
    fn restate_limit(&mut self, test: Inst) {
        let accesses = self.accesses;
        let InstructionData::IntCompare { cond, args, .. } = accesses.func.dfg.insts[test] else {
            return;
        };
        // The verifier does not follow a counter that lives in part of a word of the stack.
        self.review.wants_optimiser |= args.iter().any(|&it| {
            matches!(definition(accesses.func, it), Some(InstructionData::Load { arg, .. })
                if matches!(accesses.origin(arg).object(), Some(Pointer::Bytes { region: Region::Slot, .. })) && accesses.ty(it).bits() < 64)
        });
        // `limit - counter >= 4` compares the two as well.
        let difference = operands_of(accesses.func, args[0], Opcode::Isub)
            .filter(|it| accesses.signed(args[1]).is_some() && accesses.is_counter(it[1]));
        let made = |it| accesses.func.dfg.value_def(it).unwrap_inst();
        let (comparison, args) = difference.map_or((test, args), |it| (made(args[0]), it));
        if args
            .iter()
            .any(|&it| !self.is_plain_number(it) || constant(accesses.func, it).is_some())
        {
            return;
        }
        let is_signed = cond != cond.unsigned();
        let sides = args.map(|it| accesses.bounds(it, accesses.site(comparison), is_signed));
        // With no sign, a word that may be a little below zero may be huge.
        let is_near = |it: &Range| is_countable(it) && (is_signed || Span::of(it).min >= 0);
        let is_hidden = |it: &Known| {
            let (seen, actual) = (Span::of(&it.seen), Span::of(&it.actual));
            // A limit that seems to reach down to zero adds no turns.
            let seems_further = seen.max > actual.max || seen.min < actual.min.min(0);
            !it.exact && is_near(&it.actual) && seems_further
        };
        let is_followed = |side: usize| sides[side].exact || (difference.is_some() && side == 1);
        if let Some(limit) = (0..2).find(|&it| is_hidden(&sides[it]) && is_followed(1 - it)) {
            let (value, span) = (args[limit], Span::of(&sides[limit].actual));
            let holds_at = |&branch: &Inst| {
                Span::of(
                    &accesses
                        .bounds(value, accesses.site(branch), is_signed)
                        .actual,
                ) == span
            };
            let entrance = accesses.entrance_after(value, comparison).filter(holds_at);
            self.review.plan.clamps.push(Clamp {
                made_at: entrance.unwrap_or(comparison),
                ..Clamp::new(comparison, value, span, is_signed)
            });
        }
    }
}

/// Whether the loop calls a subprogram, or is long enough for its counter to be spilled.
fn may_hide_counter(accesses: &Accesses, it: &Loop) -> bool {
    let blocks = it.blocks.iter().map(|it| accesses.graph.blocks[it]);
    let insts = blocks.flat_map(|it| accesses.func.layout.block_insts(it));
    (insts.enumerate()).any(|(count, it)| {
        count == MOST_WITHOUT_SPILLS || matches!(accesses.callee(it), Some(Callee::Local(_)))
    })
}

fn is_countable(range: &Range) -> bool {
    Span::of(range).lies_within(-MOST_TURNS, MOST_TURNS)
}
