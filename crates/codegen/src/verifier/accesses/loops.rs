//! Shows the verifier where a loop ends.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

use super::Reviewer;
use super::plan::Clamp;
use crate::analysis::accesses::{Pointer, Region, Span};
use crate::clif::{constant, definition};
use crate::target::Quirk;
use crate::value::{Known, Range};

/// The verifier cannot go round a loop more often than this.
const MOST_TURNS: i64 = 1 << 19;

impl Reviewer<'_> {
    pub(super) fn restate_loops(&mut self) {
        let accesses = self.accesses;
        for block in accesses.graph.blocks.keys() {
            self.restate_limit(accesses.terminator(block));
            if accesses.graph.cfg.is_header(block)
                && accesses.target.has_quirk(Quirk::OnlyConstantsDecide)
            {
                let is_simple = |it: Inst| accesses.func.dfg.insts[it].opcode() == Opcode::Brif;
                let last = accesses
                    .hidden_last_turn(block)
                    .filter(|it| is_simple(it.branch));
                self.review.plan.last_turns.extend(last);
            }
        }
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
        if args
            .iter()
            .any(|&it| !self.is_plain_number(it) || constant(accesses.func, it).is_some())
        {
            return;
        }
        let comparison = accesses.func.dfg.value_def(arg).unwrap_inst();
        let is_signed = cond != cond.unsigned();
        let sides = args.map(|it| accesses.bounds(it, accesses.site(comparison), is_signed));
        let is_countable = |range: &Range| Span::of(range).lies_within(-MOST_TURNS, MOST_TURNS);
        let is_hidden =
            |it: &Known| !it.exact && is_countable(&it.actual) && !is_countable(&it.seen);
        if let Some(limit) = (0..2).find(|&it| is_hidden(&sides[it]) && sides[1 - it].exact) {
            self.review.plan.clamps.push(Clamp {
                inst: comparison,
                value: args[limit],
                span: Span::of(&sides[limit].actual),
                is_signed,
                is_foreign: false,
            });
        }
    }
}
