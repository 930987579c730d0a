//! Estimates the verifier's work on a function's loops. No result depends on it.

use std::cell::LazyCell;
use std::iter::successors;

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::needed::tested_operands;
use crate::analysis::accesses::{Accesses, Extent, Loop, Site, Span};
use crate::clif::{constant, cost, definition, is_merge, operands_of};
use crate::mir::{BlockId, ENTRY};
use crate::unit::{Callee, Intrinsic};

/// How many values a parameter's next one is traced through.
const MOST_VALUES: usize = 64;

/// The verifier tells nothing by a number whose range is wider.
const MOST_BOUNDED: u64 = 1 << 16;

/// Of more states at one place the verifier keeps only the latest, and so finds the others again.
const FEW_STATES: u64 = 4;

const COST_OF_A_BYTE: u64 = 4;

/// An access to the packet with no check of its own is likely to get one, and a clamp.
const COST_OF_A_CHECK: u64 = 8;

/// What makes the verifier's paths out of a loop differ.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// It learns this limit as a constant, in each turn that may be the last.
    Limit(Value),
    Params(BlockId),
}

/// In instructions.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub as_written: u64,
    /// If the verifier told the turns apart, and nothing else.
    pub by_turns: u64,
}

pub(super) struct Work<'a> {
    accesses: &'a Accesses<'a>,
    loops: &'a [Loop],
    /// The last block in which each value, or one that is made from it, decides a jump or an address.
    last_use: SecondaryMap<Value, BlockId>,
}

impl<'a> Work<'a> {
    pub fn new(accesses: &'a Accesses<'a>, loops: &'a [Loop]) -> Self {
        let (func, mut last_use) = (accesses.func, SecondaryMap::with_default(ENTRY));
        let mut work = Vec::new();
        for (id, &block) in accesses.graph.blocks.iter().skip(1).rev() {
            for inst in func.layout.block_insts(block) {
                let args = func.dfg.inst_args(inst);
                work.extend(match accesses.callee(inst) {
                    Some(Callee::Local(_)) => args,
                    _ => tested_operands(func, inst),
                });
                for reach in accesses.reaches_of(inst) {
                    work.push(reach.pointer);
                    if let Extent::Operand { index, .. } = reach.extent {
                        work.push(args[index]);
                    }
                }
            }
            while let Some(value) = work.pop() {
                if last_use[value] == ENTRY {
                    last_use[value] = id;
                    work.extend(sources(accesses, value));
                }
            }
        }
        Self {
            accesses,
            loops,
            last_use,
        }
    }

    /// Whether the verifier may compare the value, when it joins two paths.
    pub fn is_decisive(&self, value: Value) -> bool {
        self.last_use[value] != ENTRY
    }

    pub fn outlasts(&self, value: Value, its: &Loop) -> bool {
        self.is_decisive(value) && !its.blocks.contains(self.last_use[value])
    }

    pub fn estimate(&self) -> Estimate {
        let walks_as_written = |it: &Loop| {
            let walks = match self.states(it) {
                states @ ..=FEW_STATES => states,
                states => states.saturating_pow(2),
            };
            walks.saturating_mul(self.entries(it))
        };
        let sizes = self.sizes();
        Estimate {
            as_written: self.total(&sizes, walks_as_written),
            by_turns: self.total(&sizes, |_| 1),
        }
    }

    /// Of each loop, without those within it.
    fn sizes(&self) -> Vec<u64> {
        let (accesses, mut sizes) = (self.accesses, vec![0; self.loops.len()]);
        for (id, &block) in &accesses.graph.blocks {
            if let Some(innermost) = self.loops.iter().rposition(|it| it.blocks.contains(id)) {
                let insts = accesses.func.layout.block_insts(block);
                sizes[innermost] += insts.map(|it| self.cost(it)).sum::<u64>();
            }
        }
        sizes
    }

    fn total(&self, sizes: &[u64], walks_of_a_turn: impl Fn(&Loop) -> u64) -> u64 {
        let mut walks = Vec::<u64>::new();
        for it in self.loops {
            let outer = it.parent.map_or(1, |it| walks[it]);
            walks.push((outer.saturating_mul(it.turns.into())).saturating_mul(walks_of_a_turn(it)));
        }
        let of_loops = walks
            .iter()
            .zip(sizes)
            .map(|(walks, &size)| walks.saturating_mul(size));
        of_loops.fold(0, u64::saturating_add)
    }

    /// `memcpy` and its like are loops too.
    fn cost(&self, inst: Inst) -> u64 {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let size = (func.dfg.inst_args(inst).get(2)).filter(|&&it| {
            accesses.routine(inst).is_some()
                && constant(func, it).is_none()
                && accesses.ty(it).bits() <= 64
        });
        let most =
            |&size| Span::of(&accesses.bounds(size, accesses.site(inst), false).actual).width();
        let checks = (accesses.reaches_of(inst).iter()).filter(|it| {
            accesses.origin(it.pointer).is_in_packet()
                && !accesses.is_checked_in_packet(
                    it.pointer,
                    it.offset.into(),
                    1,
                    accesses.site(inst),
                )
        });
        cost(func, inst) as u64
            + checks.count() as u64 * COST_OF_A_CHECK
            + size.map_or(0, most).min(MOST_BOUNDED) * COST_OF_A_BYTE
    }

    /// How many it may have in one turn.
    fn states(&self, of: &Loop) -> u64 {
        let accesses = self.accesses;
        accesses
            .params(of.header)
            .filter(|&it| self.is_decisive(it) && !accesses.is_counter(it))
            .map(|it| self.spread(it, of))
            .fold(1, u64::saturating_mul)
    }

    /// How many values or ranges the verifier may know a parameter by.
    fn spread(&self, param: Value, of: &Loop) -> u64 {
        let accesses = self.accesses;
        let mut choices = accesses.choices(param);
        let (Some((start, entrance)), Some((next, _))) = (choices.next(), choices.next()) else {
            return 1;
        };
        // It takes both ways at each comparison of two pointers.
        if accesses.may_be_in_packet(param) && accesses.most_turns(of.header, |_| true).is_none() {
            return u32::MAX.into();
        }
        let only_moves = |value| {
            is_merge(accesses.func, value)
                || [Opcode::Iadd, Opcode::Isub]
                    .iter()
                    .any(|&it| operands_of(accesses.func, value, it).is_some())
        };
        let parts = self.in_turn(next, of, |_| true);
        let accumulates = self.in_turn(next, of, only_moves).contains(&param);
        let is_input = |&it: &Value| {
            definition(accesses.func, it).map_or(accesses.is_parameter(it), |it| {
                it.opcode().can_load() || it.opcode().is_call()
            })
        };
        let is_bounded = self.starts_bounded(start, entrance);
        let is_exact = is_bounded && !parts.iter().any(is_input);
        if !(is_exact || (accumulates && is_bounded)) {
            return 1;
        }
        // The widest range of an offset holds the others, unless tests cut it up.
        let stays_apart = is_exact || accesses.is_ever_limited(param);
        let ways_of = |value| match accesses.header_of(value) {
            Some(inner) if stays_apart || accesses.is_counter(value) => {
                (self.loops.iter().find(|it| it.header == inner)).map_or(1, |it| it.turns)
            }
            _ if is_merge(accesses.func, value) || accesses.is_ever_limited(value) => {
                1 + u32::from(stays_apart)
            }
            _ => 1,
        };
        let in_turn = parts.iter().copied().filter(|&it| self.is_of_turn(it, of));
        let values = match in_turn.map(ways_of).max().unwrap_or(1) {
            ..=1 => 1,
            // Sums meet again, and sets of bits do not.
            ways if parts.contains(&param) && !accumulates => ways.saturating_pow(of.turns),
            ways => (ways - 1).saturating_mul(of.turns),
        };
        values
            .min(accesses.most_values(param, of.header))
            .max(1)
            .into()
    }

    fn is_of_turn(&self, value: Value, of: &Loop) -> bool {
        let accesses = self.accesses;
        of.blocks.contains(accesses.home(value))
            && accesses.header_of(value) != Some(of.header)
            && constant(accesses.func, value).is_none()
    }

    /// What a turn makes `last` from, through the values that it `follows`.
    fn in_turn(&self, last: Value, of: &Loop, follows: impl Fn(Value) -> bool) -> Vec<Value> {
        let (mut found, mut done) = (vec![last], 0);
        while let Some(&value) = found.get(done).filter(|_| done < MOST_VALUES) {
            done += 1;
            let is_followed = self.is_of_turn(value, of) && follows(value);
            for source in sources(self.accesses, value).filter(|_| is_followed) {
                if !found.contains(&source) {
                    found.push(source);
                }
            }
        }
        found
    }

    /// Whether the verifier has a range for what earlier loops and sums began `start` from.
    fn starts_bounded(&self, start: Value, entrance: Site) -> bool {
        let accesses = self.accesses;
        let earlier =
            |&(it, site): &(Value, Site)| match operands_of(accesses.func, it, Opcode::Iadd) {
                Some([from, _]) => Some((from, site)),
                None => accesses.choices(it).next(),
            };
        let first = successors(Some((start, entrance)), earlier)
            .take(MOST_VALUES)
            .last();
        first.is_some_and(|(it, site)| {
            Span::of(&accesses.bounds(it, site, true).seen).width() <= MOST_BOUNDED
        })
    }

    fn reached_from(&self, start: &Loop) -> EntitySet<BlockId> {
        (self.accesses.graph).reached_from(self.accesses.func, [start.header].into_iter())
    }

    /// With how many states the loops before it may leave the verifier.
    fn entries(&self, of: &Loop) -> u64 {
        let (accesses, mut marks) = (self.accesses, Vec::new());
        let earlier = self.loops.iter().take_while(|it| it.header < of.header);
        let later = LazyCell::new(|| self.reached_from(of));
        let mut entries = 1u64;
        for it in earlier.filter(|it| it.parent == of.parent) {
            let lasts =
                |value| self.last_use[value] >= of.header && later.contains(self.last_use[value]);
            let exits = it.blocks.iter().flat_map(|block| accesses.exits(it, block));
            let mark = match accesses.variable_limit(it.header) {
                Some(limit) if lasts(limit) => Mark::Limit(limit),
                limit
                    if accesses.params(it.header).any(lasts)
                        && (limit.is_some() || exits.count() > 1) =>
                {
                    Mark::Params(it.header)
                }
                _ => continue,
            };
            if !marks.contains(&mark) && self.reached_from(it).contains(of.header) {
                marks.push(mark);
                entries = entries.saturating_mul(it.turns.into());
            }
        }
        entries
    }
}

/// What the verifier may know `value` by.
fn sources(accesses: &Accesses, value: Value) -> impl Iterator<Item = Value> {
    let dfg = &accesses.func.dfg;
    let inst = (dfg.value_def(value).inst()).filter(|&it| {
        matches!(
            dfg.insts[it],
            InstructionData::Unary { .. } | InstructionData::Binary { .. }
        )
    });
    let operands = inst.into_iter().flat_map(|it| dfg.inst_args(it)).copied();
    let hidden = accesses.operand_of(value, Intrinsic::Opaque);
    operands
        .chain(hidden)
        .chain(accesses.choices(value).map(|it| it.0))
}
