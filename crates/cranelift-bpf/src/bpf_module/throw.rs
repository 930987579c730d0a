//! Traps that end the program from a global subprogram, by the kernel's `bpf_throw`.

use cranelift_bpf_btf::{Param, Type, TypeId};
use cranelift_bpf_codegen::body::instructions;
use cranelift_bpf_codegen::unit::{Role, UnitFunction};
use cranelift_codegen::ir::InstructionData;
use cranelift_module::{FuncId, Linkage, Module};

use super::BpfModule;
use crate::imports::called_intrinsic;
use crate::{Error, Extern, Feature, Intrinsic, Result};

pub(crate) const THROW: &str = "bpf_throw";

/// The kinds of section whose programs have had `bpf_throw` since it came.
const SECTIONS: [&str; 12] = [
    "xdp",
    "tc",
    "tcx",
    "classifier",
    "netkit",
    "fentry",
    "fexit",
    "fmod_ret",
    "tp_btf",
    "lsm",
    "struct_ops",
    "syscall",
];

impl BpfModule {
    /// Makes a trap in a global subprogram end the whole program, as one in a static function does.
    ///
    /// The program's result is its own trap value, or the subprogram's if that was set.
    /// [`finish`](Self::finish) refuses a subprogram that the kernel would not let throw.
    pub fn set_throws(&mut self, id: FuncId) -> Result<()> {
        self.symbols.function_mut(id)?;
        let name = self.symbols.function_name(id);
        if self.section_of(id).is_some()
            || matches!(
                self.symbols.function_linkage(id),
                Linkage::Local | Linkage::Import
            )
        {
            return Err(Error::invalid(
                name,
                "only a global subprogram can be made to throw",
            ));
        }
        if !self.isa.target().has(Feature::Exceptions) {
            let cause =
                "it cannot throw: name a kernel of 6.7 or later, on x86-64 or arm64, as the target";
            return Err(Error::invalid(name, cause));
        }
        if self.get_name(THROW).is_none() {
            let params = vec![Param::new("cookie", self.types.unsigned(8))];
            let prototype = self.types.add(Type::Prototype {
                result: TypeId::VOID,
                params,
            });
            self.declare_from_prototype(THROW, prototype, Extern::kernel())?;
        }
        self.symbols.functions[id].throws = true;
        Ok(())
    }

    /// Gives each function that throws the trap value of the programs that reach it.
    pub(super) fn settle_throws(&self, unit: &mut [UnitFunction], ids: &[FuncId]) -> Result<()> {
        if !unit.iter().any(|function| function.throws) {
            return Ok(());
        }
        let mut callers = vec![Vec::new(); unit.len()];
        for (index, function) in unit.iter().enumerate() {
            (self.symbols.referred_to(&function.body))
                .for_each(|callee| callers[callee].push(index));
        }
        let obstacles = self.obstacles(unit, ids);
        for index in (0..unit.len()).filter(|&index| self.symbols.functions[ids[index]].throws) {
            let refuse = |cause: &str| {
                Error::invalid(&unit[index].name, format!("it cannot throw, since {cause}"))
            };
            let mut value = self.symbols.functions[ids[index]].trap_value;
            let is_set = value.is_some();
            let (mut pending, mut is_seen) = (vec![index], vec![false; unit.len()]);
            while let Some(at) = pending.pop() {
                if std::mem::replace(&mut is_seen[at], true) {
                    continue;
                }
                match &obstacles[at] {
                    // Its own cleanups run before it throws.
                    Some(Obstacle::Cleanup) if at == index => {}
                    Some(obstacle) => return Err(refuse(&obstacle.describe(&unit[at].name))),
                    None => {}
                }
                let (is_program, own) = (
                    matches!(unit[at].role, Role::Program { .. } | Role::Hook),
                    unit[at].trap_value,
                );
                if is_program && !is_set && *value.get_or_insert(own) != own {
                    return Err(refuse(
                        "the programs that call it have different trap values: set its own",
                    ));
                }
                pending.extend(&callers[at]);
            }
            unit[index].trap_value = value.unwrap_or(0);
        }
        Ok(())
    }

    /// For each function, why no throw may pass through it.
    fn obstacles(&self, unit: &[UnitFunction], ids: &[FuncId]) -> Vec<Option<Obstacle>> {
        let mut obstacles = vec![None; unit.len()];
        for (index, UnitFunction { body, .. }) in unit.iter().enumerate() {
            if let Some(section) = self.section_of(ids[index])
                && !(section.trim_start_matches('?').split(['/', '.']).next())
                    .is_some_and(|kind| SECTIONS.contains(&kind))
            {
                obstacles[index] = Some(Obstacle::Section(section.into()));
            }
            for inst in instructions(body) {
                if let InstructionData::FuncAddr { func_ref, .. } = body.dfg.insts[inst]
                    && let Some(callback) = (body.dfg.ext_funcs.get(func_ref))
                        .and_then(|it| self.symbols.index_of_callee(body, it))
                {
                    obstacles[callback] = Some(Obstacle::Callback);
                } else if called_intrinsic(body, inst) == Some(Intrinsic::EnterScope) {
                    obstacles[index].get_or_insert(Obstacle::Cleanup);
                }
            }
        }
        obstacles
    }
}

#[derive(Clone)]
enum Obstacle {
    Callback,
    Cleanup,
    Section(String),
}

impl Obstacle {
    fn describe(&self, function: &str) -> String {
        match self {
            Self::Callback => {
                format!("`{function}` is a callback, out of which the kernel cannot unwind")
            }
            Self::Cleanup => {
                format!("that would skip a cleanup or the trap handler in `{function}`")
            }
            Self::Section(section) => {
                format!("`{function}` is in the section `{section}`, whose programs may not")
            }
        }
    }
}
