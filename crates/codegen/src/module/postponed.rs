//! The functions whose every call is inlined. They are compiled only if one is asked for by name.

use std::borrow::Cow;

use cranelift_codegen::ir::{GlobalValueData, InstructionData};

use super::inline::{Inliner, settle};
use super::review::{self, Findings};
use super::{Result, graph, stack, unwind};
use crate::abi::Interface;
use crate::clif::{instructions, name_of};
use crate::job::{Job, Member};
use crate::opt::Surroundings;
use crate::unit::{Environment, Role};
use crate::verifier::accesses::Setting;
use crate::{BpfIsa, CompiledFunction, ErrorKind, Name, emit, pipeline};

/// What it takes to compile some of a unit's functions later.
pub struct Postponed {
    pub(super) isa: BpfIsa,
    pub(super) members: Vec<Member>,
    pub(super) bottom_up: Vec<usize>,
    pub(super) plan: Plan,
}

/// What was decided of each function when the rest were compiled.
pub(super) struct Plan {
    pub is_inlined: Vec<bool>,
    pub is_postponed: Vec<bool>,
    pub interfaces: Vec<Interface>,
}

impl Plan {
    pub fn waits(&self, index: usize) -> bool {
        self.is_postponed.get(index) == Some(&true)
    }
}

impl std::fmt::Debug for Postponed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(&self.plan.is_postponed).finish()
    }
}

impl Postponed {
    /// Whether the function at `index` is one of them.
    pub fn contains(&self, index: usize) -> bool {
        self.plan.waits(index)
    }

    /// The functions and symbols that the body of the function at `index` names.
    pub fn names(&self, index: usize) -> impl Iterator<Item = Name> {
        let func = &self.members[index].function.body;
        instructions(func).filter_map(|inst| match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::FuncAddr { func_ref, .. } => {
                name_of(func, &func.dfg.ext_funcs[func_ref].name)
            }
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                match &func.global_values[global_value] {
                    GlobalValueData::Symbol { name, .. } => name_of(func, name),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    /// Compiles each of them, and gives it with its index.
    pub fn compile(&self, environment: &dyn Environment) -> Vec<(usize, Result<CompiledFunction>)> {
        let mut inliner = Inliner::new(&self.members, &self.plan.is_inlined);
        let kept_args: Vec<u8> = self.members.iter().map(|member| member.kept_args).collect();
        let around = Surroundings::new(&self.isa, environment, &self.members, &kept_args);
        let may_trap: Vec<bool> = (self
            .plan
            .interfaces
            .iter()
            .map(|it| it.convention.reports_traps))
        .collect();
        let is_global = graph::globals(&self.members);
        let packet_keepers = graph::packet_keepers(&self.members, &self.bottom_up, environment);
        let prepare = |member: &mut Cow<Member>, may_forget| {
            let setting = Setting {
                may_trap: &may_trap,
                is_global: &is_global,
                packet_keepers: &packet_keepers,
                has_callers: false,
                may_forget,
                widening: None,
            };
            let findings = review::review(member, around, setting)?;
            unwind::unwind(member, around, &may_trap)?;
            Ok(findings)
        };
        let mut compile = |index: usize| {
            let mut expanded = inliner.expand(index)?;
            settle(&mut expanded, around)?;
            let mut member = Cow::Borrowed(&*expanded);
            let findings = prepare(&mut member, true)?;
            match self.compile_one(environment, &member, index, findings) {
                Err(refusal) if member.calls.forgets() && refusal.kind != ErrorKind::Internal => {
                    let findings = prepare(&mut expanded, false)?;
                    self.compile_one(environment, &expanded, index, findings)
                }
                compiled => compiled,
            }
        };
        let indices = (0..self.members.len()).filter(|&index| self.contains(index));
        indices.map(|index| (index, compile(index))).collect()
    }

    fn compile_one(
        &self,
        environment: &dyn Environment,
        member: &Member,
        index: usize,
        findings: Findings,
    ) -> Result<CompiledFunction> {
        let job = Job::new(&self.isa, environment, member, index, &self.plan.interfaces);
        let (code, mut output) = pipeline::compile(&job)?;
        findings.add_to(&mut output);
        stack::check_frame(&job, &code)?;
        output.stack_depth = self.isa.target.rounded_frame(code.frame.size) as u32;
        emit::emit(&job, &code, output)
    }
}

/// A function can wait if nothing calls it any more, and if compiling it would change nothing else.
pub(super) fn choose(members: &[Member], bottom_up: &[usize], is_inlined: &[bool]) -> Vec<bool> {
    let [mut adds_functions, mut enters_statics] = [(); 2].map(|()| vec![false; members.len()]);
    let mut is_wanted: Vec<bool> = (members.iter().map(|m| m.function.is_wanted)).collect();
    for &index in bottom_up {
        let calls = &members[index].calls;
        adds_functions[index] = calls.needs_routine || calls.calls_back;
        for &callback in calls.callbacks.iter().chain(&calls.deferred) {
            (is_wanted[callback], adds_functions[index]) = (true, true);
        }
        for &callee in &calls.direct {
            if is_inlined[callee] {
                adds_functions[index] |= adds_functions[callee];
                enters_statics[index] |= enters_statics[callee];
            } else {
                enters_statics[index] |= members[callee].function.role == Role::Static;
            }
        }
    }
    let can_wait = |index: usize| {
        // One that may become a flat image needs its static calls protected from old verifiers.
        let is_exposed = enters_statics[index] && members[index].function.inline != Some(true);
        is_inlined[index] && !(is_wanted[index] || adds_functions[index] || is_exposed)
    };
    (0..members.len()).map(can_wait).collect()
}
