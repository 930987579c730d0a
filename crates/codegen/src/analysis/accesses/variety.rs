//! The numbers of which the verifier knows one of many values on each path.
//!
//! It cannot join paths that differ in such a number, once the number has decided a jump. The
//! counts are estimates, and no result depends on them.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::counters::Carried;
use super::{Accesses, Span};
use crate::clif::{access_type, is_merge};
use crate::mir::{BlockId, ENTRY};
use crate::unit::{Callee, Intrinsic};

/// With fewer values, it costs little to walk the code again for each.
const MANY: u32 = 32;

/// With fewer turns, it costs little to walk a loop again for each value of a flag.
const LONG_LOOP: u32 = 64;

/// Each round finds the growth in one more level of a nest of loops.
const MOST_ROUNDS: usize = 4;

/// How many of a loop's calls are looked at.
const MOST_CALLS: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// It is the outcome of comparisons.
    Truth,
    /// It is chosen among what the function names.
    #[default]
    Named,
    /// Each turn of a loop may give it a new value.
    Computed,
    /// The same, where it is made from a loop's counter.
    Counter,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Variety {
    /// How many values or ranges. It is 0 if the verifier knows nothing of the number.
    count: u32,
    source: Source,
    /// How many of its low bits seem to be zero on every path.
    low_zeros: u32,
    /// It is made from one of a few values that a long loop may set in any turn.
    is_flag: bool,
    /// It is made from a number that each turn of a long loop moves by a varying amount.
    drifts: bool,
}

const TRUTH: Variety = Variety {
    count: 2,
    source: Source::Truth,
    low_zeros: 0,
    is_flag: false,
    drifts: false,
};

impl Variety {
    fn of_constant(number: i64) -> Self {
        Self {
            count: 1,
            source: Source::Named,
            low_zeros: number.trailing_zeros(),
            is_flag: false,
            drifts: false,
        }
    }

    /// That of the result of arithmetic.
    fn with(self, other: &Self) -> Self {
        Self {
            count: self.count.saturating_mul(other.count),
            source: self.source.max(other.source).max(Source::Computed),
            low_zeros: self.low_zeros.min(other.low_zeros),
            is_flag: self.is_flag || other.is_flag,
            drifts: self.drifts || other.drifts,
        }
    }
}

pub(crate) struct Varieties<'a> {
    accesses: &'a Accesses<'a>,
    ignored: &'a EntitySet<Value>,
    of: SecondaryMap<Value, Variety>,
    /// What the next turn of its loop gives a parameter, with the factor by which all turns multiply the count.
    growth: FxHashMap<Value, Variety>,
    drifting: EntitySet<Value>,
    has_many: bool,
}

impl<'a> Varieties<'a> {
    /// The `ignored` count as unknown, if they have many values. It gives nothing if there is no such number,
    /// no flag, and none that drifts.
    pub fn new(accesses: &'a Accesses<'a>, ignored: &'a EntitySet<Value>) -> Option<Self> {
        let mut this = Self {
            accesses,
            ignored,
            of: SecondaryMap::with_capacity(accesses.func.dfg.num_values()),
            growth: FxHashMap::default(),
            drifting: EntitySet::new(),
            has_many: false,
        };
        for _ in 0..MOST_ROUNDS {
            this.count_all();
            if !this.find_growth() {
                break;
            }
        }
        let has_flag = this.growth.values().any(|it| it.is_flag);
        (this.has_many || has_flag || !this.drifting.is_empty()).then_some(this)
    }

    pub fn has_many(&self, value: Value) -> bool {
        self.of[value].count >= MANY && self.of[value].source >= Source::Computed
    }

    pub fn is_flag(&self, value: Value) -> bool {
        self.of[value].is_flag && !self.has_many(value) && self.is_word(value)
    }

    pub fn drifts(&self, value: Value) -> bool {
        self.of[value].drifts && !self.has_many(value) && self.is_word(value)
    }

    fn is_word(&self, value: Value) -> bool {
        self.accesses.ty(value).bits() <= 64 && self.accesses.origin(value).is_number()
    }

    /// Whether the verifier may know it to be even, and rely on that for an alignment.
    pub fn seems_even(&self, value: Value) -> bool {
        self.of[value].low_zeros > 0
    }

    fn count_all(&mut self) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        for (id, &block) in &accesses.graph.blocks {
            for &param in dfg.block_params(block).iter().filter(|_| id != ENTRY) {
                self.note(param, self.of_param(param, id));
            }
            for inst in accesses.func.layout.block_insts(block) {
                if let &[result] = dfg.inst_results(inst) {
                    self.note(result, self.of_result(result, dfg.insts[inst]));
                }
            }
        }
    }

    fn of_param(&self, param: Value, block: BlockId) -> Variety {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let (mut variety, carried) = (
            self.of_choices(param, |from| from < block),
            accesses.carried(param),
        );
        variety.drifts |= self.drifting.contains(param);
        // An earlier loop may have ended in any turn.
        if let Some(Carried { start, .. }) = carried
            && variety.source == Source::Counter
            && cfg
                .cycle_around(block)
                .is_some_and(|(first, _)| first == block)
        {
            variety.count = variety
                .count
                .max(accesses.most_values(start, cfg.idom(block)));
        }
        match (self.growth.get(&param), carried.and_then(|it| it.step)) {
            (Some(growth), _) => variety.with(growth),
            (None, Some(step)) => Variety {
                source: Source::Counter,
                ..variety.with(&Variety::of_constant(step))
            },
            (None, None) => variety,
        }
    }

    fn note(&mut self, value: Value, variety: Variety) {
        let accesses = self.accesses;
        if variety.count == 0 {
            return;
        }
        self.of[value] = variety;
        if !self.has_many(value) {
            return;
        } else if !self.is_word(value) {
            self.of[value].count = 0;
        } else if is_merge(accesses.func, value) || !self.has_many {
            self.of[value].count = variety
                .count
                .min(accesses.most_values(value, accesses.home(value)));
        }
        if self.has_many(value) && self.ignored.contains(value) {
            self.of[value].count = 0;
        }
        self.has_many |= self.has_many(value);
    }

    fn of_choices(&self, value: Value, is_wanted: impl Fn(BlockId) -> bool) -> Variety {
        let choices = self.accesses.choices(value);
        let mut choices: SmallVec<[Value; 4]> =
            (choices.filter_map(|(it, edge)| is_wanted(edge.block()).then_some(it))).collect();
        choices.sort_unstable();
        choices.dedup();
        let choices = choices.iter().map(|&it| self.of[it]);
        Variety {
            is_flag: choices.clone().any(|it| it.is_flag),
            drifts: choices.clone().any(|it| it.drifts),
            low_zeros: choices.clone().map(|it| it.low_zeros).min().unwrap_or(0),
            source: choices
                .clone()
                .fold(Source::Named, |all, it| all.max(it.source)),
            count: choices.fold(0, |sum, it| it.count.saturating_add(sum)),
        }
    }

    fn of_result(&self, result: Value, data: InstructionData) -> Variety {
        use Opcode::*;
        match (data.opcode(), data) {
            (_, InstructionData::UnaryImm { imm, .. }) => Variety::of_constant(imm.bits()),
            (Icmp, _) => TRUTH,
            (Select, _) => self.of_choices(result, |_| true),
            (Uextend | Sextend | Ireduce | Ineg | Bnot, InstructionData::Unary { arg, .. }) => {
                self.of[arg]
            }
            (opcode, InstructionData::Binary { args, .. }) => {
                let [a, b] = args.map(|it| self.of[it]);
                let low_zeros = match opcode {
                    Band | Bor | Bxor if [a, b] == [TRUTH; 2] => return TRUTH,
                    Iadd | Isub | Bor | Bxor | Umin | Umax | Smin | Smax => return a.with(&b),
                    Imul | Band => a.low_zeros.max(b.low_zeros),
                    Ishl if self.accesses.signed(args[1]).is_some() => 1,
                    Ishl => a.low_zeros,
                    Ushr | Sshr | Udiv | Sdiv | Urem | Srem => 0,
                    _ => return Variety::default(),
                };
                Variety {
                    low_zeros,
                    ..a.with(&b)
                }
            }
            // Sums of such numbers still have ranges that may decide a jump.
            (opcode, InstructionData::Load { .. })
                if access_type(opcode, self.accesses.ty(result)).bits() <= 16 =>
            {
                Variety::of_constant(1)
            }
            (Call, _) if self.is_length(result) => Variety::of_constant(1),
            _ => Variety::default(),
        }
    }

    fn is_length(&self, result: Value) -> bool {
        let call = self.accesses.func.dfg.value_def(result).unwrap_inst();
        (self.accesses.prototype(call)).is_some_and(|it| it.gives_length)
    }

    /// Tells whether it found any more.
    fn find_growth(&mut self) -> bool {
        let (accesses, before) = (self.accesses, self.growth.len());
        let (graph, mut has_new_drift) = (&accesses.graph, false);
        for header in graph.blocks.keys().filter(|&it| graph.cfg.is_header(it)) {
            let mut turns = None;
            for &param in accesses.func.dfg.block_params(graph.blocks[header]) {
                let (own, next) = (
                    self.of[param].count,
                    self.of_choices(param, |from| from >= header),
                );
                let (forks, is_computed) = (next.count > own, next.source >= Source::Computed);
                if own == 0 || !(forks || is_computed) || self.growth.contains_key(&param) {
                    continue;
                }
                let turns = *turns.get_or_insert_with(|| accesses.most_turns(header, |_| true));
                let growth = match turns {
                    Some(LONG_LOOP..) if !is_computed => Variety {
                        count: 1,
                        is_flag: true,
                        ..next
                    },
                    _ if !is_computed => continue,
                    Some(turns) if forks => Variety {
                        count: turns.saturating_mul(next.count / own),
                        ..next
                    },
                    None if forks || accesses.has_uneven_turns(header) => Variety {
                        count: u32::MAX,
                        ..next
                    },
                    Some(LONG_LOOP..) => {
                        has_new_drift |= !accesses.is_counter(param)
                            && self.is_word(param)
                            && self.drifting.insert(param);
                        continue;
                    }
                    _ => continue,
                };
                self.growth.insert(param, growth);
            }
        }
        has_new_drift || self.growth.len() > before
    }
}

impl Accesses<'_> {
    /// How many values a number can have, by its true range at the end of `block`.
    pub fn most_values(&self, value: Value, block: BlockId) -> u32 {
        let site = self.site(self.terminator(block));
        let [unsigned, signed] = self.both_bounds(value, site).map(|it| it.actual);
        let by_bits = 1u64
            << (unsigned.bits.max() & !unsigned.bits.ones)
                .count_ones()
                .min(32);
        let by_span = Span::of(&unsigned).width().min(Span::of(&signed).width());
        by_bits
            .min(by_span.saturating_add(1))
            .try_into()
            .unwrap_or(u32::MAX)
    }

    /// Whether the verifier would join turns of a loop, but for a counter. So it does where the loop
    /// moves in steps of several sizes, is one over an iterator, or has a budget.
    fn has_uneven_turns(&self, header: BlockId) -> bool {
        let is_stepped =
            |it: Carried| it.step.is_none() && self.checks_of(it.value, it.latch).next().is_some();
        self.all_carried(header).any(is_stepped) || self.may_be_open(header)
    }

    /// Whether its cycle may be one over an iterator, or have a budget.
    pub fn may_be_open(&self, header: BlockId) -> bool {
        let first = self
            .calls
            .partition_point(|&it| self.site(it).block() < header);
        let cycle = self.graph.cfg.cycle_around(header);
        let mut calls = (self.calls[first..].iter().take(MOST_CALLS))
            .take_while(|&&it| self.graph.cfg.cycle_around(self.site(it).block()) == cycle);
        calls.any(|&it| {
            matches!(
                self.callee(it),
                Some(Callee::External { .. } | Callee::Intrinsic(Intrinsic::CanLoop))
            )
        })
    }
}
