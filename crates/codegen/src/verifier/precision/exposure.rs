//! Warns of the code that stays exposed to the faults of old verifiers' precision tracking.
//!
//! Those lose a number that is stored in one frame and loaded from another. It matters where the
//! number differs from path to path and decides a jump.

use std::cell::OnceCell;

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{self, InstructionData, Opcode, Value, ValueDef};
use rustc_hash::FxHashMap;

use crate::clif::{Flow, constant, instructions, is_merge, operands_of};
use crate::job::Job;
use crate::target::Quirk;
use crate::unit::{Callee, Control, Role};
use crate::{CompileError, CompileWarning, WarningKind};

fn warning(function: &str, location: ir::SourceLoc, cause: &str, advice: &str) -> CompileWarning {
    CompileWarning {
        kind: WarningKind::ExposedToKernelFault,
        function: function.to_owned(),
        location,
        cause: format!("{cause}, so a verifier before 6.12 may remove a jump that is needed"),
        advice: format!("{advice}, or name a kernel of 6.12 or later"),
    }
}

/// The warning for a module that was compiled without the workaround, which gave `refusal`.
pub(crate) fn unprotected(refusal: &CompileError) -> CompileWarning {
    let cause = format!(
        "numbers are not kept apart from what static calls write, since then {}",
        refusal.cause.lines().next().unwrap_or_default()
    );
    warning(
        &refusal.function,
        ir::SourceLoc::default(),
        &cause,
        "use less stack",
    )
}

/// What is done with the memory behind a pointer. Bit `n` is the word at offset `8 * n`.
#[derive(Clone, Copy, Default)]
struct Words {
    /// It is given a number that differs from path to path.
    chosen: u64,
    /// It is loaded, and decides a jump.
    tested: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    Slot(ir::StackSlot),
    Parameter(usize),
}

#[derive(Default)]
pub(crate) struct Exposure {
    /// Each with the index of its function.
    pub warnings: Vec<(usize, CompileWarning)>,
    /// The callees whose inlining would end some of it.
    pub callees: Vec<usize>,
}

pub(crate) fn find_exposure(jobs: &[Job], bottom_up: &[usize]) -> Exposure {
    let mut exposure = Exposure::default();
    let mut parameters: Vec<Vec<Words>> = vec![Vec::new(); jobs.len()];
    for &index in bottom_up {
        let job @ Job {
            function, calls, ..
        } = &jobs[index];
        if !job.has_quirk(Quirk::PrecisionThroughPointers)
            || !(job.interface.has_callers || calls.enter_any())
        {
            continue;
        }
        let func = &function.body;
        let mut objects = objects_of(func);
        let mut warn = |inst, cause: &str, advice: &str| {
            let warning = warning(&function.name, func.srcloc(inst), cause, advice);
            exposure.warnings.push((index, warning));
        };
        for inst in instructions(func) {
            let InstructionData::Call { func_ref, .. } = func.dfg.insts[inst] else {
                continue;
            };
            let entered = match calls.callees[func_ref] {
                Some(Callee::Local(callee)) if jobs[callee].function.role == Role::Static => {
                    if jobs[callee].interface.convention.passes_arguments_in_area() {
                        let cause = format!(
                            "`{}` takes arguments in this frame and is not inlined",
                            jobs[callee].function.name
                        );
                        warn(inst, &cause, "pass it fewer arguments");
                    }
                    callee
                }
                Some(Callee::Helper { helper, .. })
                    if helper.control == Control::CallsBack && calls.callbacks.is_empty() =>
                {
                    let cause = "the callback's address is taken in another function";
                    warn(inst, cause, "take it here");
                    continue;
                }
                _ => continue,
            };
            for (&arg, &theirs) in func.dfg.inst_args(inst).iter().zip(&parameters[entered]) {
                let Some((object, word)) = locate(func, arg, 0) else {
                    continue;
                };
                let ours = objects.entry(object).or_default();
                let (chosen, tested) = (theirs.chosen << word, theirs.tested << word);
                if matches!(object, Object::Parameter(_)) {
                    ours.chosen |= chosen;
                    ours.tested |= tested;
                } else if ours.chosen & tested | ours.tested & chosen != 0 {
                    let cause = format!(
                        "a number that decides a jump passes between this function and `{}` in a stack slot",
                        jobs[entered].function.name
                    );
                    let advice = "pass it as an argument or a result, inline the callee";
                    warn(inst, &cause, advice);
                    exposure.callees.push(entered);
                }
            }
        }
        parameters[index] = (0..func.signature.params.len())
            .map(|param| objects.remove(&Object::Parameter(param)))
            .map(Option::unwrap_or_default)
            .collect();
    }
    exposure
}

/// The object and the word at `address + offset`. The verifier follows only whole, aligned words.
fn locate(func: &ir::Function, address: Value, offset: i64) -> Option<(Object, u32)> {
    let dfg = &func.dfg;
    let (address, offset) = match operands_of(func, address, Opcode::Iadd) {
        Some([base, by]) => (base, offset.wrapping_add(constant(func, by)? as i64)),
        _ => (address, offset),
    };
    let (object, start) = match dfg.value_def(address) {
        ValueDef::Param(block, index) if Some(block) == func.layout.entry_block() => {
            (Object::Parameter(index), 0)
        }
        definition => match dfg.insts[definition.inst()?] {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => (Object::Slot(stack_slot), offset.into()),
            _ => return None,
        },
    };
    let offset = u32::try_from(offset.wrapping_add(start)).ok()?;
    (offset % 8 == 0 && offset / 8 < u64::BITS).then_some((object, offset / 8))
}

fn objects_of(func: &ir::Function) -> FxHashMap<Object, Words> {
    let dfg = &func.dfg;
    let mut objects = FxHashMap::<Object, Words>::default();
    let mut first_constants = FxHashMap::default();
    let mut deciding = Vec::new();
    let mut is_chosen = SecondaryMap::<Value, bool>::new();
    for inst in instructions(func) {
        let args = dfg.inst_args(inst);
        let chosen = |value| is_chosen[value] || is_choice(func, value);
        match dfg.insts[inst] {
            InstructionData::Store { offset, .. } => {
                if let Some(place @ (object, word)) = locate(func, args[1], offset.into()) {
                    let here = (func.layout.inst_block(inst), constant(func, args[0]));
                    let first = *first_constants.entry(place).or_insert(here);
                    let differs = here.0 != first.0 && here.1 != first.1;
                    if differs || chosen(args[0]) {
                        objects.entry(object).or_default().chosen |= 1 << word;
                    }
                }
            }
            InstructionData::Unary { arg, .. } if chosen(arg) => {
                is_chosen[dfg.first_result(inst)] = true;
            }
            data if data.opcode().is_branch() || data.opcode().can_trap() => {
                deciding.extend(args);
            }
            data if data.opcode() == Opcode::Select => deciding.push(args[0]),
            _ => {}
        }
    }
    let flow = OnceCell::new();
    let mut seen = EntitySet::new();
    while let Some(value) = deciding.pop() {
        if !seen.insert(value) {
            continue;
        }
        match dfg
            .value_def(value)
            .inst()
            .map(|inst| (inst, dfg.insts[inst]))
        {
            None => deciding.extend(flow.get_or_init(|| Flow::new(func)).merged_values(value)),
            Some((_, InstructionData::Load { arg, offset, .. })) => {
                if let Some((object, word)) = locate(func, arg, offset.into()) {
                    objects.entry(object).or_default().tested |= 1 << word;
                }
            }
            Some((_, data)) if data.opcode().is_call() => {}
            Some((inst, _)) => deciding.extend(dfg.inst_args(inst)),
        }
    }
    objects
}

/// Whether `value` is a merge or a truth, and no parameter of the function.
fn is_choice(func: &ir::Function, value: Value) -> bool {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, _) => Some(block) != func.layout.entry_block(),
        ValueDef::Result(inst, _) if func.dfg.insts[inst].opcode() == Opcode::Icmp => true,
        _ => is_merge(func, value),
    }
}
