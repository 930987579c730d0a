//! Where each access of a CLIF function goes, whether that is safe, and whether the verifier sees so.
//!
//! These are the provenance and the ranges of the machine IR, before lowering: a guard adds a trap,
//! and so must be known before the functions' interfaces are. "Seen" here means that the checks
//! are of the forms that `docs/verifier.md` promises to keep visible.

mod address;
mod approach;
mod bounds;
mod checks;
mod counters;
mod digits;
mod distance;
mod extremes;
mod held;
mod induction;
mod invariants;
mod length;
mod linear;
mod loads;
mod nest;
mod operations;
mod order;
mod origin;
mod packet;
mod reach;
mod readings;
mod relations;
mod rest;
mod rings;
mod rotated;
mod slots;
mod span;
mod strides;
mod sums;
mod turns;
mod uncounted;
mod variety;
mod widened;

use std::cell::{Cell, OnceCell, RefCell};

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{self, GlobalValueData, Inst, InstructionData, Type, Value, ValueDef};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::address::{Address, Term};
use self::bounds::{Answers, FIRST_SAVINGS};
use self::checks::{Check, Checks};
pub(crate) use self::counters::{LastTurn, MOST_TURNS as MOST_COUNTED_TURNS};
pub(crate) use self::distance::Source;
pub(crate) use self::held::{Held, Holdings};
pub(crate) use self::invariants::Invariants;
pub(crate) use self::nest::Loop;
pub(crate) use self::origin::{Origin, Pointer, Region};
pub(crate) use self::packet::MOST_PACKET_OFFSET;
pub(crate) use self::reach::{Extent, Reach};
use self::rest::MergedRests;
pub(crate) use self::rest::{PassedTest, RestTest};
pub(crate) use self::slots::word_at;
pub(crate) use self::span::Span;
pub(crate) use self::strides::WholeStep;
pub(crate) use self::uncounted::Uncounted;
pub(crate) use self::variety::Varieties;
pub(crate) use self::widened::{Shown, Widened};
use super::Graph;
use crate::Target;
use crate::clif::{constant, definition, edges, is_merge, name_of};
use crate::collections::Lists;
use crate::facts::{Context, MapShape, Prototype};
use crate::job::{Callees, Member};
use crate::mir::{BlockId, blocks_between};
use crate::unit::{Callee, Environment, Intrinsic, Symbol};
use crate::value::numbers::sign_extended;
use crate::value::{Known, Range};

/// A place in the function: just before an instruction, or on one of its edges.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    block: u32,
    /// Instructions are numbered from 1, in the order of the blocks.
    pub position: u32,
    /// An edge of a branch, or an arm of a select.
    edge: Option<u32>,
}

impl Site {
    pub fn block(self) -> BlockId {
        BlockId::from_u32(self.block)
    }

    /// Just before the instruction, where none of its edges has been taken.
    fn before(self) -> Self {
        Self { edge: None, ..self }
    }

    pub fn along(self, edge: usize) -> Self {
        Self {
            edge: Some(edge as u32),
            ..self
        }
    }
}

pub(crate) struct Accesses<'a> {
    pub func: &'a ir::Function,
    pub callees: &'a Callees,
    pub environment: &'a dyn Environment,
    pub target: Target,
    pub context: Option<Context>,
    /// For each of the module's functions, whether it is known to leave the packet where it is.
    pub packet_keepers: &'a [bool],
    pub graph: Graph,
    /// In the order of their positions, like the calls.
    pub reaches: Vec<Reach>,
    pub calls: Vec<Inst>,
    sites: SecondaryMap<Inst, Site>,
    origins: SecondaryMap<Value, Origin>,
    /// The words of unknown origin that are tested as indices are.
    indices: EntitySet<Value>,
    /// Each map, and what a lookup in it gives if that is a map.
    maps: Vec<(MapShape, Option<u32>)>,
    /// Every load of the packet's end.
    ends: Vec<Value>,
    /// Every difference of the packet's end and a pointer into it.
    lengths: Vec<Value>,
    /// And of two pointers into it.
    distances: Vec<Value>,
    /// The products of two variables, and the quotients by one.
    products: Vec<Value>,
    /// Those that may be negative, once that has been asked.
    doubtful_lengths: RefCell<Option<FxHashSet<Value>>>,
    merged_rests: RefCell<MergedRests>,
    /// The range of all the entries of each large table.
    tables: RefCell<FxHashMap<loads::Entries, Option<Range>>>,
    /// The function is a callback that is given only indices below this.
    turns: Option<u32>,
    /// The counters that stay as they are, if the loops are being widened.
    steady: Option<&'a [Value]>,
    /// Questions do not share one budget of steps.
    is_thorough: bool,
    /// The bounds of the loops' parameters, if they have been found together.
    invariants: FxHashMap<Value, Known>,
    /// And then the turns of the loops that have no counter.
    progress: FxHashMap<BlockId, turns::Count>,
    /// What is passed to each block parameter, and where.
    passed: OnceCell<Lists<(Value, Site)>>,
    checks: OnceCell<Checks>,
    /// Those among them that hold at the loops' headers, in order, if questions are thorough.
    header_checks: Vec<Check>,
    slots: OnceCell<slots::Slots>,
    /// The steps that questions may still take.
    savings: Cell<u32>,
    /// The bounds of block parameters and selects.
    settled: RefCell<FxHashMap<Value, Known>>,
    accumulators: RefCell<FxHashMap<Value, sums::Accumulator>>,
    /// What the starts of counters leave, if they are divided by their steps.
    phases: RefCell<FxHashMap<Value, Option<i64>>>,
    answers: RefCell<Answers>,
    /// Those that thorough proofs have asked for, without a sign and with it.
    spans: RefCell<FxHashMap<(Value, Site), [Span; 2]>>,
}

impl<'a> Accesses<'a> {
    pub fn new(member: &'a Member, environment: &'a dyn Environment, target: Target) -> Self {
        Self::among(&[], member, environment, target)
    }

    pub fn among(
        packet_keepers: &'a [bool],
        member: &'a Member,
        environment: &'a dyn Environment,
        target: Target,
    ) -> Self {
        let func = &member.function.body;
        let mut this = Self {
            func,
            callees: &member.calls.callees,
            environment,
            target,
            context: member.function.context,
            packet_keepers,
            graph: Graph::new(func),
            reaches: Vec::new(),
            calls: Vec::new(),
            sites: SecondaryMap::with_capacity(func.dfg.num_insts()),
            origins: SecondaryMap::with_capacity(func.dfg.num_values()),
            indices: EntitySet::new(),
            maps: Vec::new(),
            ends: Vec::new(),
            lengths: Vec::new(),
            distances: Vec::new(),
            products: Vec::new(),
            doubtful_lengths: RefCell::default(),
            merged_rests: RefCell::default(),
            tables: RefCell::default(),
            turns: member.turns,
            steady: None,
            is_thorough: false,
            invariants: FxHashMap::default(),
            progress: FxHashMap::default(),
            passed: OnceCell::new(),
            checks: OnceCell::new(),
            header_checks: Vec::new(),
            slots: OnceCell::new(),
            savings: Cell::new(FIRST_SAVINGS),
            settled: RefCell::default(),
            accumulators: RefCell::default(),
            phases: RefCell::default(),
            answers: RefCell::default(),
            spans: RefCell::default(),
        };
        this.trace_origins();
        this
    }

    /// Every instruction that can be reached, in the order of the positions.
    pub fn instructions(&self) -> impl Iterator<Item = Inst> {
        (self.graph.blocks.values()).flat_map(|&block| self.func.layout.block_insts(block))
    }

    pub fn site(&self, inst: Inst) -> Site {
        self.sites[inst]
    }

    /// The place before all of a block's instructions.
    fn start_of(&self, block: BlockId) -> Site {
        let first = self.func.layout.first_inst(self.graph.blocks[block]);
        let site = self.site(first.expect("a block has a terminator"));
        Site {
            position: site.position - 1,
            ..site
        }
    }

    /// The block that defines `value`.
    pub fn home(&self, value: Value) -> BlockId {
        match self.func.dfg.value_def(value) {
            ValueDef::Param(block, _) => self.graph.id(block),
            def => self.site(def.unwrap_inst()).block(),
        }
    }

    pub fn params(&self, block: BlockId) -> impl Iterator<Item = Value> {
        self.func
            .dfg
            .block_params(self.graph.blocks[block])
            .iter()
            .copied()
    }

    pub fn headers(&self) -> impl Iterator<Item = BlockId> {
        (self.graph.cfg.cycles.iter()).flat_map(|&it| self.headers_in(it))
    }

    /// The headers of the loops that lie in a cycle.
    pub fn headers_in(&self, cycle: (BlockId, BlockId)) -> impl Iterator<Item = BlockId> {
        blocks_between(cycle).filter(|&it| self.graph.cfg.is_header(it))
    }

    /// Whether every path to `later` passes `earlier`.
    pub fn dominates(&self, earlier: Site, later: Site) -> bool {
        earlier.position <= later.position
            && self.graph.cfg.dominates(earlier.block(), later.block())
    }

    /// The last few of `results`, which are in order, that every path to `site` has computed.
    fn latest_before(&self, results: &[Value], site: Site) -> impl Iterator<Item = Value> {
        const MOST_RESULTS: usize = 4;
        let made = |result| self.site(self.func.dfg.value_def(result).unwrap_inst());
        let earlier = results.partition_point(|&it| made(it).position < site.position);
        let latest = results[..earlier].iter().rev().take(MOST_RESULTS);
        (latest.copied()).filter(move |&it| self.dominates(made(it), site))
    }

    pub fn ty(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    /// The value of an `iconst`, with its sign.
    pub fn signed(&self, value: Value) -> Option<i64> {
        constant(self.func, value).map(|it| sign_extended(self.ty(value), it) as i64)
    }

    /// What the module knows of the symbol whose address or value this is.
    pub fn symbol(&self, value: Value) -> Option<Symbol<'a>> {
        let InstructionData::UnaryGlobalValue { global_value, .. } = definition(self.func, value)?
        else {
            return None;
        };
        let GlobalValueData::Symbol { name, .. } = &self.func.global_values[global_value] else {
            return None;
        };
        self.environment.symbol(&name_of(self.func, name)?).ok()
    }

    pub fn callee(&self, call: Inst) -> Option<Callee> {
        match self.func.dfg.insts[call] {
            InstructionData::Call { func_ref, .. } => self.callees[func_ref],
            _ => None,
        }
    }

    /// The operand of the call that gives `value`, if that is of `%opaque` or its like.
    pub fn operand_of(&self, value: Value, intrinsic: Intrinsic) -> Option<Value> {
        let call = self.func.dfg.value_def(value).inst()?;
        let is_it = self.callee(call)? == Callee::Intrinsic(intrinsic);
        self.func
            .dfg
            .inst_args(call)
            .first()
            .copied()
            .filter(|_| is_it)
    }

    pub fn prototype(&self, call: Inst) -> Option<Prototype> {
        match self.callee(call)? {
            Callee::Helper { number, .. } => self.environment.prototype(number),
            _ => None,
        }
    }

    pub fn terminator(&self, block: BlockId) -> Inst {
        (self.func.layout.last_inst(self.graph.blocks[block])).expect("a block has a terminator")
    }

    /// The loop's header whose parameter `value` is.
    pub fn header_of(&self, value: Value) -> Option<BlockId> {
        match self.func.dfg.value_def(value) {
            ValueDef::Param(block, _) => {
                Some(self.graph.id(block)).filter(|&it| self.graph.cfg.is_header(it))
            }
            _ => None,
        }
    }

    /// What a block parameter or a select chooses among, each with the edge that chooses it.
    pub fn choices(&self, value: Value) -> impl Iterator<Item = (Value, Site)> {
        let (passed, arms) = match self.func.dfg.value_def(value) {
            ValueDef::Result(inst, _) if is_merge(self.func, value) => {
                let args = self.func.dfg.inst_args(inst);
                (
                    &[][..],
                    Some([0, 1].map(|arm| (args[arm + 1], self.site(inst).along(arm)))),
                )
            }
            ValueDef::Param(..) => (
                self.passed.get_or_init(|| self.all_passed()).of(value),
                None,
            ),
            _ => (&[][..], None),
        };
        passed.iter().copied().chain(arms.into_iter().flatten())
    }

    fn all_passed(&self) -> Lists<(Value, Site)> {
        let (dfg, mut pairs) = (&self.func.dfg, Vec::new());
        for branch in self.graph.blocks.keys().map(|id| self.terminator(id)) {
            for (index, edge) in edges(self.func, branch).iter().enumerate() {
                let site = self.site(branch).along(index);
                let params = dfg.block_params(edge.block(&dfg.value_lists)).iter();
                let args = edge.args(&dfg.value_lists).filter_map(|arg| arg.as_value());
                pairs.extend(params.zip(args).map(|(&param, arg)| (param, (arg, site))));
            }
        }
        Lists::new(dfg.num_values(), &pairs)
    }
}
