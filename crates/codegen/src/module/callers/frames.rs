//! Follows the pointers into the stack from function to function.
//!
//! A subprogram may neither return one nor store one in a caller's frame, even if it points into
//! that caller's frame. So `strchr(buffer, '/')` and `strtol(buffer, &rest)` load only inlined.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Callers;
use super::values::Params;
use crate::abi::Routine;
use crate::analysis::accesses::Accesses;
use crate::clif::{edges, is_merge, params};
use crate::unit::Callee;

/// What a value may be moved from, as bits. The lower half has the first parameters and then the
/// slots. The upper half has what is loaded through each of those, at any depth.
type Sources = u64;

const PARAMS: Sources = Params::MAX as Sources;
const SLOTS: Sources = u32::MAX as Sources & !PARAMS;

/// Each round takes a pointer round one more loop, or into one more record.
const MOST_ROUNDS: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Store {
    value: Sources,
    into: Sources,
}

#[derive(Clone, Default)]
struct Summary {
    returned: Sources,
    stores: FxHashSet<Store>,
    /// All of those that may go into another function's frame, as one.
    outward: Store,
    calls: Vec<(usize, SmallVec<[Sources; 5]>)>,
}

impl Summary {
    fn filled(&self) -> Params {
        let foreign = self
            .stores
            .iter()
            .filter(|it| it.value & !loaded(it.into) != 0);
        foreign.fold(0, |all, it| all | it.into as Params)
    }
}

#[derive(Clone, Copy)]
pub(super) struct StackPointers {
    pub passed: Params,
    /// The records in which it may store a pointer from elsewhere.
    pub filled: Params,
    pub are_given_back: bool,
}

pub(super) fn follow(callers: &Callers) -> Vec<StackPointers> {
    let (bottom_up, count) = (callers.module.bottom_up, callers.module.members.len());
    let mut summaries = vec![Summary::default(); count];
    for &index in bottom_up {
        summaries[index] = Tracer::summarise(callers.accesses(index), &summaries);
    }
    // For each function, the sources that may lead into the stack.
    let mut in_stack = vec![SLOTS; count];
    for &index in bottom_up.iter().rev() {
        let Summary { stores, calls, .. } = &summaries[index];
        let mut own = in_stack[index];
        for _ in 0..MOST_ROUNDS {
            let of_pointers = stores.iter().filter(|it| it.value & own != 0);
            own = of_pointers.fold(own, |all, it| all | loaded(it.into));
        }
        in_stack[index] = own;
        for (callee, args) in calls {
            let pairs = passed_for(args).filter(|(_, passed)| passed & own != 0);
            in_stack[*callee] = pairs.fold(in_stack[*callee], |all, (param, _)| all | param);
        }
    }
    let found = |(summary, in_stack): (&Summary, Sources)| StackPointers {
        passed: in_stack as Params,
        filled: summary.filled(),
        are_given_back: (summary.returned | summary.outward.value) & in_stack != 0,
    };
    summaries.iter().zip(in_stack).map(found).collect()
}

fn loaded(pointer: Sources) -> Sources {
    (pointer | pointer << u32::BITS) & !(PARAMS | SLOTS)
}

/// Each source in a callee that is not its own, and what that is to its caller.
fn passed_for(args: &[Sources]) -> impl Iterator<Item = (Sources, Sources)> {
    let pairs = (0..Params::BITS).map(|it| 1 << it).zip(args);
    pairs.flat_map(|(param, &arg)| [(param, arg), (loaded(param), loaded(arg))])
}

struct Tracer<'a, 'b> {
    accesses: &'a Accesses<'b>,
    callees: &'a [Summary],
    sources: SecondaryMap<Value, Sources>,
    summary: Summary,
}

impl<'a, 'b> Tracer<'a, 'b> {
    fn summarise(accesses: &'a Accesses<'b>, callees: &'a [Summary]) -> Summary {
        let mut this = Self {
            accesses,
            callees,
            sources: SecondaryMap::new(),
            summary: Summary::default(),
        };
        for (index, &param) in (0..Params::BITS).zip(params(accesses.func)) {
            this.add(param, 1 << index);
        }
        let has_loops = !accesses.graph.cfg.cycles.is_empty();
        for _ in 0..if has_loops { MOST_ROUNDS } else { 1 } {
            this.summary.calls.clear();
            accesses.instructions().for_each(|inst| this.visit(inst));
        }
        this.summary
    }

    fn add(&mut self, value: Value, sources: Sources) {
        if self.accesses.ty(value) == I64 && !self.accesses.origin(value).is_number() {
            self.sources[value] |= sources;
        }
    }

    fn of_all(&self, values: &[Value]) -> Sources {
        values.iter().fold(0, |all, &it| all | self.sources[it])
    }

    fn store(&mut self, value: Sources, into: Sources) {
        let Summary {
            stores, outward, ..
        } = &mut self.summary;
        if value != 0 && stores.insert(Store { value, into }) && into & !SLOTS != 0 {
            (outward.value, outward.into) = (outward.value | value, outward.into | into);
        }
    }

    fn visit(&mut self, inst: Inst) {
        let (func, dfg) = (self.accesses.func, &self.accesses.func.dfg);
        for edge in edges(func, inst) {
            let args = edge.args(&dfg.value_lists).filter_map(|it| it.as_value());
            for (arg, &param) in args.zip(dfg.block_params(edge.block(&dfg.value_lists))) {
                self.add(param, self.sources[arg]);
            }
        }
        let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
        let opcode = dfg.insts[inst].opcode();
        let sources = match (opcode, args) {
            _ if let InstructionData::StackAddr { stack_slot, .. } = dfg.insts[inst] => {
                1 << (Params::BITS + stack_slot.as_u32() % SLOTS.count_ones())
            }
            (Opcode::Iadd, _) => self.of_all(args),
            // Otherwise it may be a distance.
            (Opcode::Isub, &[from, by]) if self.sources[by] == 0 => self.sources[from],
            (Opcode::Load, &[pointer]) => loaded(self.sources[pointer]),
            (Opcode::Store, &[value, to]) => {
                return self.store(self.sources[value], self.sources[to]);
            }
            (Opcode::Return, _) => return self.summary.returned |= self.of_all(args),
            (Opcode::Call | Opcode::ReturnCall, _) => self.call(inst, args),
            _ if results.first().is_some_and(|&it| is_merge(func, it)) => self.of_all(&args[1..]),
            _ => return,
        };
        if opcode == Opcode::ReturnCall {
            self.summary.returned |= sources;
        }
        results.iter().for_each(|&it| self.add(it, sources));
    }

    /// Gives the sources of its results.
    fn call(&mut self, call: Inst, args: &[Value]) -> Sources {
        if let (Some(Routine::Copy | Routine::Move), &[to, from, _]) =
            (self.accesses.routine(call), args)
        {
            self.store(loaded(self.sources[from]), self.sources[to]);
            return self.sources[to];
        }
        let Some(Callee::Local(index)) = self.accesses.callee(call) else {
            return 0;
        };
        let passed = SmallVec::from_iter(args.iter().map(|&it| self.sources[it]));
        let Summary {
            returned, outward, ..
        } = self.callees[index];
        let [returned, value, into] = [returned, outward.value, outward.into].map(|sources| {
            let pairs = passed_for(&passed).filter(|(param, _)| sources & param != 0);
            pairs.fold(0, |all, (_, arg)| all | arg)
        });
        self.store(value, into);
        self.summary.calls.push((index, passed));
        returned
    }
}
