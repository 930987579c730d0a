//! How often `bpf_loop` may call each callback. The verifier knows nothing of the index that it passes.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};

use super::Module;
use crate::analysis::accesses::{Accesses, Span};
use crate::clif::{constant, definition, instructions, is_equality};
use crate::job::Member;
use crate::unit::{Callee, Role};

/// The helper refuses more.
const MOST_TURNS: i64 = 1 << 23;

/// The callbacks that use their index unchecked, each with what that stays below.
pub(super) fn of_callbacks(module: Module) -> Vec<(usize, u32)> {
    let members = module.members;
    let mut is_wanted = vec![false; members.len()];
    for &index in members.iter().flat_map(|it| &it.calls.callbacks) {
        let function = &members[index].function;
        is_wanted[index] = function.role == Role::Static && !function.is_wanted;
    }
    (members
        .iter()
        .flat_map(|it| it.calls.direct.iter().chain(&it.calls.deferred)))
    .for_each(|&index| is_wanted[index] = false);
    for (is_wanted, member) in is_wanted.iter_mut().zip(members) {
        *is_wanted = *is_wanted && trusts_its_index(member);
    }

    let mut turns = vec![0; members.len()];
    for member in members {
        if !member.calls.callbacks.iter().any(|&it| is_wanted[it]) {
            continue;
        }
        let accesses = Accesses::new(member, module.environment, module.isa.target);
        for inst in accesses.instructions() {
            for (place, value) in accesses.func.dfg.inst_values(inst).enumerate() {
                if let Some(InstructionData::FuncAddr { func_ref, .. }) =
                    definition(accesses.func, value)
                    && let Some(Callee::Local(index)) = accesses.callees[func_ref]
                {
                    match count_of(&accesses, inst).filter(|_| place == 1) {
                        Some(count) => turns[index] = count.max(turns[index]),
                        None => is_wanted[index] = false,
                    }
                }
            }
        }
    }
    let all = turns.into_iter().enumerate();
    all.filter(|&(index, turns)| is_wanted[index] && turns > 0)
        .collect()
}

fn count_of(accesses: &Accesses, call: Inst) -> Option<u32> {
    accesses.prototype(call).filter(|it| it.name == "loop")?;
    let &count = accesses.func.dfg.inst_args(call).first()?;
    let span = Span::of(&accesses.bounds(count, accesses.site(call), false).actual);
    span.lies_within(0, MOST_TURNS).then_some(span.max as u32)
}

/// Whether the first parameter goes into an address, and is given no limit.
fn trusts_its_index(member: &Member) -> bool {
    let (func, dfg) = (&member.function.body, &member.function.body.dfg);
    let first = func
        .layout
        .entry_block()
        .and_then(|it| dfg.block_params(it).first());
    let mut derived = EntitySet::<Value>::new();
    derived.extend(first.copied());
    let mut is_used = false;
    for inst in instructions(func) {
        let is_derived = |it: &Value| derived.contains(*it);
        match (dfg.insts[inst].opcode(), dfg.inst_args(inst)) {
            (_, args) if !args.iter().any(is_derived) => {}
            (Opcode::Icmp, _) if may_be_a_limit(func, inst) => return false,
            (
                Opcode::Iadd
                | Opcode::Isub
                | Opcode::Imul
                | Opcode::Ishl
                | Opcode::Uextend
                | Opcode::Sextend
                | Opcode::Ireduce,
                _,
            ) => {
                derived.insert(dfg.first_result(inst));
            }
            (opcode, [.., pointer]) if opcode.can_load() || opcode.can_store() => {
                is_used |= is_derived(pointer)
            }
            _ => {}
        }
    }
    is_used
}

/// A check for null or for overflow is none.
fn may_be_a_limit(func: &Function, comparison: Inst) -> bool {
    matches!(func.dfg.insts[comparison], InstructionData::IntCompare { cond, args, .. }
        if !is_equality(cond) && constant(func, args[1]).is_none_or(|it| it <= MOST_TURNS as u64))
}
