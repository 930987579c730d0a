//! Whether a function's copies would take fewer slots than it and its calls.
//!
//! The verifier goes through a static function at each call, so a copy gives it no more work.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value};

use crate::abi::Convention;
use crate::clif::{constant, definition, instructions, operands_of};
use crate::job::Member;
use crate::opt::cost;
use crate::unit::{Callee, Role};

/// What a call takes besides its arguments: itself, the exit, and moving the result.
const CALL_COST: usize = 4;

/// The verifier knows little of a global subprogram's arguments and result, and may refuse it for that.
const GLOBAL_ALLOWANCE: usize = 64;

/// Later parameters are taken to save nothing.
const MOST_PARAMS: usize = 8;

/// For each parameter, a number for either sort of argument that makes a copy shorter.
type ByArgument = [Known; MOST_PARAMS];

#[derive(Clone, Copy, Default)]
struct Known {
    constant: usize,
    slot: usize,
}

#[derive(Clone, Default)]
struct Uses {
    calls: usize,
    /// How many of the calls pass each.
    passed: ByArgument,
    is_callback: bool,
}

pub(super) struct Costs<'a> {
    members: &'a [Member],
    uses: Vec<Uses>,
    /// With what is inlined into it.
    sizes: Vec<usize>,
}

impl<'a> Costs<'a> {
    pub(super) fn new(members: &'a [Member]) -> Self {
        let mut uses = vec![Uses::default(); members.len()];
        for Member {
            function, calls, ..
        } in members
        {
            (calls.direct.iter()).for_each(|&callee| uses[callee].calls += 1);
            (calls.callbacks.iter().chain(&calls.deferred))
                .for_each(|&callee| uses[callee].is_callback = true);
            let func = &function.body;
            for inst in instructions(func).take_while(|_| !calls.direct.is_empty()) {
                if let InstructionData::Call { func_ref, .. } = func.dfg.insts[inst]
                    && let Some(Callee::Local(callee)) = calls.callees[func_ref]
                {
                    for (passed, &arg) in
                        (uses[callee].passed.iter_mut()).zip(func.dfg.inst_args(inst))
                    {
                        passed.constant += usize::from(constant(func, arg).is_some());
                        passed.slot += usize::from(is_in_slot(func, arg));
                    }
                }
            }
        }
        Self {
            members,
            uses,
            sizes: vec![0; members.len()],
        }
    }

    /// The function's callees have been weighed, and it is known which of them `is_inlined`.
    pub(super) fn favour_inlining(
        &mut self,
        index: usize,
        convention: Convention,
        is_inlined: impl Fn(usize) -> bool,
    ) -> bool {
        let (member, uses) = (&self.members[index], &self.uses[index]);
        let (function, func) = (&member.function, &member.function.body);
        if uses.calls == 0 {
            return false;
        }
        let own = instructions(func).map(|inst| cost(func, inst));
        let inlined = (member.calls.direct.iter()).filter(|&&callee| is_inlined(callee));
        let size =
            (own.chain(inlined.map(|&callee| self.sizes[callee]))).fold(0, usize::saturating_add);
        self.sizes[index] = size;
        let call = CALL_COST + func.signature.params.len() + convention.area_size() / 4;
        let copies = uses.calls - usize::from(!function.is_wanted && !uses.is_callback);
        let allowance = usize::from(function.role == Role::Global) * GLOBAL_ALLOWANCE;
        let excess = (copies.saturating_mul(size)).saturating_sub(uses.calls * (call + allowance));
        let saved = || {
            let pairs = savings(member).into_iter().zip(uses.passed);
            pairs.map(|(each, calls)| each.constant * calls.constant + each.slot * calls.slot)
        };
        function.inline.is_none() && (excess == 0 || excess <= saved().sum())
    }
}

fn is_in_slot(func: &Function, value: Value) -> bool {
    let base = operands_of(func, value, Opcode::Iadd).filter(|it| constant(func, it[1]).is_some());
    let base = definition(func, base.map_or(value, |it| it[0]));
    matches!(base, Some(InstructionData::StackAddr { .. }))
}

/// The slots that a copy does without: what is computed from a constant alone, and the accesses to
/// a slot, which then becomes values.
fn savings(member: &Member) -> ByArgument {
    let (func, mut saved) = (&member.function.body, ByArgument::default());
    // The parameter from which a value is made, with nothing else but constants.
    let mut sources = SecondaryMap::<Value, Option<usize>>::new();
    let params = func
        .layout
        .entry_block()
        .map(|it| func.dfg.block_params(it));
    for (index, &param) in params
        .unwrap_or_default()
        .iter()
        .enumerate()
        .take(MOST_PARAMS)
    {
        sources[param] = Some(index);
    }
    let is_fixed = |value| {
        definition(func, value)
            .is_some_and(|it| matches!(it.opcode(), Opcode::Iconst | Opcode::SymbolValue))
    };
    let mut stays_in_memory = member.kept_args;
    for inst in instructions(func) {
        let (args, cost) = (func.dfg.inst_args(inst), cost(func, inst));
        let Some(first) = args.iter().find_map(|&it| sources[it]) else {
            continue;
        };
        match func.dfg.insts[inst] {
            InstructionData::Load { .. } => saved[first].slot += cost,
            // What the callee stores, its caller need not load.
            InstructionData::Store { args: [_, to], .. } => sources[to]
                .into_iter()
                .for_each(|it| saved[it].slot += 2 * cost),
            InstructionData::Call { func_ref, .. }
                if matches!(
                    member.calls.callees[func_ref],
                    None | Some(Callee::Intrinsic(_))
                ) =>
            {
                saved[first].slot += cost
            }
            data if !data.opcode().is_call()
                && args
                    .iter()
                    .all(|&it| sources[it] == Some(first) || is_fixed(it)) =>
            {
                saved[first].constant += cost;
                saved[first].slot += cost;
                (func.dfg.inst_results(inst).iter()).for_each(|&it| sources[it] = Some(first));
            }
            _ => (args.iter().filter_map(|&it| sources[it]))
                .for_each(|it| stays_in_memory |= 1 << it),
        }
    }
    for (index, saved) in saved.iter_mut().enumerate() {
        // An address takes one slot more to pass than another argument.
        saved.slot = match stays_in_memory >> index & 1 {
            0 => 1 + saved.slot,
            _ => 0,
        };
    }
    saved
}
