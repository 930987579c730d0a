//! Tells a static function that stays out of line what every call of it passes: a constant, an
//! aligned address in the stack, or the index of a `bpf_loop`.
//!
//! It keeps its name and its signature. A copy that assumes nothing serves whoever runs it by name.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{self, ExternalName, InstBuilder, InstructionData, Opcode, Value};

use super::inline::{self, Wanted};
use super::optimise::optimise_before_inlining;
use super::{Module, Result, turns};
use crate::clif::{constant, definition, instructions, params, slot_alignment};
use crate::job::{MOST_ASSUMED, Member};
use crate::unit::Role;

#[derive(Clone, Copy, PartialEq)]
enum Passed {
    Int(u64),
    /// A multiple of this, which is 1 if nothing is known.
    Aligned(u8),
}

const ANYTHING: Passed = Passed::Aligned(1);

impl Passed {
    fn of(func: &ir::Function, value: Value) -> Self {
        let (base, by) = match definition(func, value) {
            Some(InstructionData::UnaryImm { imm, .. }) => return Self::Int(imm.bits() as u64),
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd,
                args: [base, by],
            }) => (base, constant(func, by).unwrap_or(1)),
            _ => (value, 0),
        };
        let Some(InstructionData::StackAddr {
            stack_slot, offset, ..
        }) = definition(func, base)
        else {
            return ANYTHING;
        };
        let offset = by.wrapping_add_signed(offset.into());
        let align = slot_alignment(&func.sized_stack_slots[stack_slot]);
        Self::Aligned(1 << (offset | u64::from(align)).trailing_zeros())
    }

    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Aligned(a), Self::Aligned(b)) => Self::Aligned(a.min(b)),
            _ if self == other => self,
            _ => ANYTHING,
        }
    }
}

/// The functions that gain from what they are passed, each with its index and in its new form.
pub(super) fn find(module: Module) -> Result<Vec<(usize, Member)>> {
    let mut found = with_arguments(module)?;
    for (index, turns) in turns::of_callbacks(module) {
        let mut member = module.members[index].clone();
        member.turns = Some(turns);
        found.push((index, member));
    }
    Ok(found)
}

fn with_arguments(module: Module) -> Result<Vec<(usize, Member)>> {
    let members = module.members;
    let mut gaining = Vec::from_iter(passed_to_each(members).into_iter().enumerate());
    gaining.retain(|(index, passed)| gains(&members[*index], passed));
    if gaining.is_empty() {
        return Ok(Vec::new());
    }
    let is_inlined = inline::decide(module, Wanted::NoOthers)?;
    gaining.retain(|&(index, _)| !is_inlined[index]);

    let kept_args: Vec<u8> = members.iter().map(|member| member.kept_args).collect();
    let around = module.surroundings(&kept_args);
    let specialised = gaining.into_iter().map(|(index, passed)| {
        let mut member = members[index].clone();
        assume(&mut member, &passed);
        optimise_before_inlining(&mut member, around, "arguments")?;
        Ok((index, member))
    });
    specialised.collect()
}

/// Puts each in the place of its general form, which goes to the end.
pub(super) fn install(members: &mut Vec<Member>, specialised: Vec<(usize, Member)>) {
    for (index, mut member) in specialised {
        member.general_form = Some(members.len());
        let general = std::mem::replace(&mut members[index], member);
        members.push(general);
    }
}

/// It is empty for a function that has no calls, or has some that are out of sight.
fn passed_to_each(members: &[Member]) -> Vec<Vec<Passed>> {
    let mut all = vec![Vec::new(); members.len()];
    for member in members {
        for (callee, args) in member.local_calls() {
            let known: &mut Vec<Passed> = &mut all[callee];
            for (index, &arg) in args.iter().enumerate() {
                let passed = Passed::of(&member.function.body, arg);
                match known.get_mut(index) {
                    Some(known) => *known = known.or(passed),
                    None => known.push(passed),
                }
            }
        }
    }
    for (
        index,
        Member {
            function, calls, ..
        },
    ) in members.iter().enumerate()
    {
        if function.role != Role::Static || function.is_wanted {
            all[index].clear();
        }
        (calls.callbacks.iter().chain(&calls.deferred)).for_each(|&callee| all[callee].clear());
    }
    all
}

/// Only the library's `memcpy` and its like depend on alignment.
fn gains(member: &Member, passed: &[Passed]) -> bool {
    let func = &member.function.body;
    let copies =
        || (func.dfg.ext_funcs.values()).any(|it| matches!(it.name, ExternalName::LibCall(_)));
    let is_used =
        |param| instructions(func).any(|it| func.dfg.inst_values(it).any(|it| it == param));
    (passed.iter().zip(params(func)).take(MOST_ASSUMED)).any(|(&passed, &param)| match passed {
        Passed::Int(_) => is_used(param),
        Passed::Aligned(align) => align > 1 && copies(),
    })
}

fn assume(member: &mut Member, passed: &[Passed]) {
    let func = &mut member.function.body;
    let Some(entry) = func.layout.entry_block() else {
        return;
    };
    for (index, &passed) in passed.iter().enumerate().take(MOST_ASSUMED) {
        let param = func.dfg.block_params(entry)[index];
        match passed {
            Passed::Aligned(align) => member.alignments[index] = align,
            Passed::Int(value) => {
                let ty = func.dfg.value_type(param);
                func.dfg.replace_block_param(param, ty);
                let mut at = FuncCursor::new(func).at_first_insertion_point(entry);
                at.ins().with_result(param).iconst(ty, value as i64);
            }
        }
    }
}
