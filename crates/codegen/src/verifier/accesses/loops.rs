//! Shows the verifier where a loop ends.

use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode};

use super::Reviewer;
use super::plan::{Clamp, Join, Plan};
use crate::analysis::accesses::{Accesses, LastTurn, Pointer, Region, Span};
use crate::clif::{constant, definition, operands_of};
use crate::mir::BlockId;
use crate::target::Quirk;
use crate::value::{Known, Range};

/// The verifier cannot go round a loop more often than this.
const MOST_TURNS: i64 = 1 << 19;

/// What gives each loop one way in and one way round, by which alone its counters are known.
pub(super) fn find_joins(accesses: &Accesses) -> Plan {
    let (graph, mut plan) = (&accesses.graph, Plan::default());
    for id in accesses.headers().filter(|_| !graph.cfg.is_irreducible) {
        let (header, preds) = (graph.blocks[id], graph.cfg.preds(id));
        let (entrances, latches) = preds.split_at(preds.partition_point(|&it| it < id));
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
        ..Plan::default()
    }
}

/// The loops that end, though by nothing that the verifier follows.
pub(super) fn find_uncounted(accesses: &Accesses) -> Plan {
    let uncounted = accesses.headers().filter_map(|header| {
        (accesses.uncounted(header)).filter(|it| {
            accesses
                .most_turns(header, |_| true)
                .is_none_or(|most| most > 2 * it.turns + 2)
        })
    });
    Plan {
        uncounted: uncounted.collect(),
        ..Plan::default()
    }
}

impl Reviewer<'_> {
    pub(super) fn restate_loops(&mut self) {
        let accesses = self.accesses;
        for block in accesses.graph.blocks.keys() {
            self.restate_limit(accesses.terminator(block));
            if !accesses.graph.cfg.is_header(block) {
                continue;
            }
            let start = self.hidden_start(block);
            self.review.plan.starts.extend(start);
            let last = self.hidden_end(block);
            let is_simple = |it: Inst| accesses.func.dfg.insts[it].opcode() == Opcode::Brif;
            (self.review.plan.last_turns).extend(last.filter(|it| is_simple(it.branch)));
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
        (accesses.most_turns(header, |_| true).is_none())
            .then_some((clamp, accesses.graph.blocks[header]))
    }

    /// A loop ends for the verifier only if it sees the range of the limit.
    fn restate_limit(&mut self, branch: Inst) {
        let (accesses, site) = (self.accesses, self.accesses.site(branch));
        let InstructionData::Brif { arg, .. } = accesses.func.dfg.insts[branch] else {
            return;
        };
        let Some(InstructionData::IntCompare { cond, args, .. }) = definition(accesses.func, arg)
        else {
            return;
        };
        if accesses.graph.cfg.cycle_around(site.block()).is_none() {
            return;
        }
        // The verifier does not follow a counter that lives in part of a word of the stack.
        self.review.wants_optimiser |= args.iter().any(|&it| {
            matches!(definition(accesses.func, it), Some(InstructionData::Load { arg, .. })
                if matches!(accesses.origin(arg).object(), Some(Pointer::Bytes { region: Region::Slot, .. })) && accesses.ty(it).bits() < 64)
        });
        // `limit - counter >= 4` compares the two as well.
        let difference = operands_of(accesses.func, args[0], Opcode::Isub)
            .filter(|it| accesses.signed(args[1]).is_some() && accesses.is_counter(it[1]));
        let (compared, args) = difference.map_or((arg, args), |it| (args[0], it));
        if args
            .iter()
            .any(|&it| !self.is_plain_number(it) || constant(accesses.func, it).is_some())
        {
            return;
        }
        let comparison = accesses.func.dfg.value_def(compared).unwrap_inst();
        let is_signed = cond != cond.unsigned();
        let sides = args.map(|it| accesses.bounds(it, accesses.site(comparison), is_signed));
        // With no sign, a word that may be a little below zero may be huge.
        let is_near = |it: &Range| is_countable(it) && (is_signed || Span::of(it).min >= 0);
        let is_hidden = |it: &Known| !it.exact && is_near(&it.actual) && !is_near(&it.seen);
        let is_followed = |side: usize| sides[side].exact || (difference.is_some() && side == 1);
        if let Some(limit) = (0..2).find(|&it| is_hidden(&sides[it]) && is_followed(1 - it)) {
            self.review.plan.clamps.push(Clamp::new(
                comparison,
                args[limit],
                Span::of(&sides[limit].actual),
                is_signed,
            ));
        }
    }
}

fn is_countable(range: &Range) -> bool {
    Span::of(range).lies_within(-MOST_TURNS, MOST_TURNS)
}
