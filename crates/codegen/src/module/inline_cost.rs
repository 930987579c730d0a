//! Whether a function's copies would take fewer slots than it and its calls.
//!
//! The verifier goes through a static function at each call, so a copy gives it no more work.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, GlobalValueData, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::Module;
use crate::abi::Convention;
use crate::clif::{
    constant, cost, definition, instructions, is_equality, name_of, operands_of, params,
};
use crate::job::Member;
use crate::unit::{Callee, Environment, Role, Symbol};

/// What a call takes besides its arguments: itself, the exit, and moving the result.
const CALL_COST: usize = 4;

/// The verifier knows little of a global subprogram's arguments and result, and may refuse it for that.
const GLOBAL_ALLOWANCE: usize = 64;

/// A function that compares a string has no more slots than this in its loop.
const MOST_TEXT_LOOP: usize = 24;

/// Later parameters are taken to save nothing.
const MOST_PARAMS: usize = 8;

/// A count for each of the sorts of argument that make a copy shorter.
#[derive(Clone, Copy, Default)]
struct Counts {
    constant: usize,
    /// An address in a stack slot, which may then become values.
    address: usize,
    /// The address of constant data, such as a string to compare with.
    text: usize,
}

#[derive(Clone, Default)]
struct Uses {
    calls: usize,
    /// How many of the calls pass each sort, for each parameter.
    passed: [Counts; MOST_PARAMS],
    is_callback: bool,
}

/// The slots of one copy, with what is inlined into it.
#[derive(Clone, Default)]
struct Size {
    whole: usize,
    /// How many of them each parameter may spare.
    spared: [Counts; MOST_PARAMS],
}

impl Size {
    /// What a constant and a slot's address spare as the argument for `param`.
    fn spared_by(&self, param: usize) -> (usize, usize) {
        (self.spared.get(param)).map_or((0, 0), |it| (it.constant, it.address))
    }
}

pub(super) struct Costs<'a> {
    members: &'a [Member],
    uses: Vec<Uses>,
    sizes: Vec<Size>,
}

impl<'a> Costs<'a> {
    pub(super) fn new(module: Module<'a>) -> Self {
        let Module {
            members,
            bottom_up,
            environment,
            ..
        } = module;
        let mut uses = vec![Uses::default(); members.len()];
        // A general form is compiled only for who runs it by name, and so adds nothing to the object.
        let general = FxHashSet::from_iter(members.iter().filter_map(|it| it.general_form));
        for &index in bottom_up.iter().rev().filter(|it| !general.contains(it)) {
            let (member, own) = (&members[index], uses[index].clone());
            let (func, calls) = (&member.function.body, &member.calls);
            (calls.callbacks.iter().chain(&calls.deferred))
                .for_each(|&it| uses[it].is_callback = true);
            let is_address = |arg| {
                let base = without_offset(func, arg);
                let mut handed_on = params(func).iter().zip(own.passed);
                definition(func, base).is_some_and(|it| it.opcode() == Opcode::StackAddr)
                    || handed_on.any(|(&param, it)| param == base && it.address == own.calls.max(1))
            };
            (calls.direct.iter()).for_each(|&callee| uses[callee].calls += 1);
            for (callee, args) in member.local_calls() {
                for (passed, &arg) in uses[callee].passed.iter_mut().zip(args) {
                    passed.constant += usize::from(constant(func, arg).is_some());
                    passed.address += usize::from(is_address(arg));
                    passed.text += usize::from(is_constant_data(func, arg, environment));
                }
            }
        }
        Self {
            members,
            uses,
            sizes: vec![Size::default(); members.len()],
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
        if uses.calls == 0 {
            return false;
        }
        let (function, size) = (&member.function, self.size_of(member, is_inlined));
        let call = CALL_COST + function.body.signature.params.len() + convention.area_size() / 4;
        let allowance = usize::from(function.role == Role::Global) * GLOBAL_ALLOWANCE;
        let spared = (size.spared.iter().zip(uses.passed)).map(|(each, calls)| {
            each.constant * calls.constant + each.address * calls.address + each.text * calls.text
        });
        let budget = uses.calls * (call + allowance) + spared.sum::<usize>();
        let copies = uses.calls - usize::from(!function.is_wanted && !uses.is_callback);
        let is_cheaper = copies.saturating_mul(size.whole) <= budget;
        self.sizes[index] = size;
        function.inline.is_none() && is_cheaper
    }

    fn size_of(&self, member: &Member, is_inlined: impl Fn(usize) -> bool) -> Size {
        /// It keeps the products of counts from overflowing.
        const MOST_SPARED: usize = 1 << 16;
        let (func, mut size) = (&member.function.body, Size::default());
        // The parameter from which a value is made, with nothing else but constants.
        let mut sources = SecondaryMap::<Value, Option<usize>>::new();
        (0..MOST_PARAMS)
            .zip(params(func))
            .for_each(|(index, &it)| sources[it] = Some(index));
        let (mut escaped, mut compares_bytes) = (member.kept_args, false);
        for inst in instructions(func) {
            let (data, args) = (func.dfg.insts[inst], func.dfg.inst_args(inst));
            let inlined = member
                .calls
                .local_callee(func, inst)
                .filter(|&it| is_inlined(it));
            let cost = inlined.map_or(cost(func, inst), |it| self.sizes[it].whole);
            size.whole = size.whole.saturating_add(cost);
            compares_bytes |= data.cond_code().is_some_and(is_equality)
                && args.iter().all(|&it| is_loaded(func, it));
            let first = args.iter().find_map(|&it| sources[it]);
            let is_derived = !data.opcode().is_call()
                && !data.opcode().can_load()
                && !data.opcode().can_store()
                && (args.iter()).all(|&it| sources[it] == first || is_fixed(func, it));
            for (operand, param) in
                (args.iter().enumerate()).filter_map(|(at, &it)| Some((at, sources[it]?)))
            {
                let spared = match inlined {
                    _ if is_derived => Some((cost, cost)),
                    Some(callee) => Some(self.sizes[callee].spared_by(operand)),
                    None => spared_by_operand(member, data, operand, cost),
                };
                escaped |= u8::from(spared.is_none()) << param;
                let (constant, address) = spared.unwrap_or_default();
                let spared = &mut size.spared[param];
                spared.constant = (spared.constant + constant).min(MOST_SPARED);
                spared.address = (spared.address + address).min(MOST_SPARED);
            }
            for &result in func.dfg.inst_results(inst).iter().filter(|_| is_derived) {
                sources[result] = first;
            }
        }
        for (param, spared) in size.spared.iter_mut().enumerate() {
            spared.address *= usize::from(escaped >> param & 1 == 0);
            // The loop over it is unrolled, and its tests are merged.
            spared.text = usize::from(compares_bytes) * size.whole.min(MOST_TEXT_LOOP) / 2;
        }
        size
    }
}

/// What a constant and a slot's address would spare as an `operand` of an instruction that is
/// not inlined and takes `cost` slots. `None` if a callee is handed the address.
fn spared_by_operand(
    member: &Member,
    data: InstructionData,
    operand: usize,
    cost: usize,
) -> Option<(usize, usize)> {
    match data {
        InstructionData::Load { .. } => Some((0, cost)),
        // What the callee stores, its caller need not load.
        InstructionData::Store { .. } if operand == 1 => Some((0, 2 * cost)),
        InstructionData::Call { func_ref, .. } => matches!(
            member.calls.callees[func_ref],
            None | Some(Callee::Intrinsic(_))
        )
        .then_some((0, cost)),
        _ => Some((0, 0)),
    }
}

fn without_offset(func: &Function, value: Value) -> Value {
    let sum = operands_of(func, value, Opcode::Iadd).filter(|it| constant(func, it[1]).is_some());
    sum.map_or(value, |[base, _]| base)
}

fn is_constant_data(func: &Function, value: Value, environment: &dyn Environment) -> bool {
    let Some(InstructionData::UnaryGlobalValue { global_value, .. }) = definition(func, value)
    else {
        return false;
    };
    let GlobalValueData::Symbol { name, .. } = &func.global_values[global_value] else {
        return false;
    };
    name_of(func, name)
        .is_some_and(|it| matches!(environment.symbol(&it), Ok(Symbol::Constant { .. })))
}

/// Whether `value` comes straight from memory, or is only extended.
fn is_loaded(func: &Function, value: Value) -> bool {
    let loaded = match definition(func, value) {
        Some(InstructionData::Unary { arg, .. }) => definition(func, arg),
        other => other,
    };
    matches!(loaded, Some(InstructionData::Load { .. }))
}

fn is_fixed(func: &Function, value: Value) -> bool {
    definition(func, value)
        .is_some_and(|it| matches!(it.opcode(), Opcode::Iconst | Opcode::SymbolValue))
}
