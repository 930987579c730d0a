//! Traps while something is held: the verifier refuses such an exit.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use super::plan::{Release, Releaser};
use crate::analysis::accesses::{Held, Holdings, Site, Span};
use crate::clif::scopes::resumption;
use crate::clif::{constant, definition};
use crate::facts::{Custody, Resource};
use crate::unit::Callee;
use crate::{Division, WarningKind};

impl Reviewer<'_> {
    pub(super) fn find_traps_while_held(&mut self, holdings: &Holdings, may_trap: &[bool]) {
        let accesses = self.accesses;
        for inst in accesses.instructions().take_while(|_| !holdings.is_empty()) {
            let site = accesses.site(inst);
            let Some(held) = holdings
                .at(site)
                .iter()
                .rfind(|it| self.is_held_in_trap(it, inst))
            else {
                continue;
            };
            let what = match (accesses.func.dfg.insts[inst], accesses.callee(inst)) {
                (
                    InstructionData::Binary {
                        opcode: opcode @ (Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem),
                        args,
                    },
                    _,
                ) => {
                    let divisor = accesses.bounds(
                        args[1],
                        site,
                        opcode != Opcode::Udiv && opcode != Opcode::Urem,
                    );
                    let Span { min, max } = Span::of(&divisor.actual);
                    let is_safe = divisor.exact
                        || divisor.actual.is_nonzero(accesses.ty(args[1]).bits())
                        || min > 0
                        || max < 0;
                    if is_safe || self.isa.division == Division::Total {
                        continue;
                    }
                    "this division traps on zero"
                }
                (InstructionData::CondTrap { arg, .. }, _) if self.may_vary(arg, site) => {
                    "this may trap"
                }
                (InstructionData::Trap { .. }, _)
                    if let Some(resume) =
                        resumption(accesses.func, &self.member.calls.callees, inst) =>
                {
                    // The scope's body may have no trap at all.
                    if self.member.is_guarded {
                        let releases = self.releases(holdings, site);
                        self.review.plan.leftovers.push((resume, releases));
                    }
                    continue;
                }
                (InstructionData::Trap { .. }, _) => "this traps",
                (_, Some(Callee::Local(index))) if may_trap[index] => "this call may trap",
                _ => continue,
            };
            let resource = match held.resource {
                Resource::Record | Resource::DynptrRecord => "a ring-buffer record",
                Resource::Socket => "a socket's reference",
                Resource::Lock => "a spin lock",
                Resource::Iterator => "an iterator",
                Resource::Reference => "a reference",
                Resource::Scope => continue,
            };
            self.warn(
                WarningKind::TrapWhileHeld,
                inst,
                format!("{what} while {resource} is held, and the verifier refuses such an exit"),
                "make the test first, or give it back in the cleanup of a scope",
            );
        }
    }

    /// A trap on null is how a program makes sure that it holds something.
    fn is_held_in_trap(&self, held: &Held, trap: Inst) -> bool {
        let accesses = self.accesses;
        let tests_it = |&tested: &_| {
            let operands = accesses
                .func
                .dfg
                .value_def(tested)
                .inst()
                .map(|it| accesses.func.dfg.inst_args(it));
            tested == held.value || operands.is_some_and(|it| it.contains(&held.value))
        };
        !held.may_be_null || !accesses.func.dfg.inst_args(trap).iter().any(tests_it)
    }

    /// Whether the verifier may not know a condition.
    fn may_vary(&self, tested: Value, site: Site) -> bool {
        let accesses = self.accesses;
        match definition(accesses.func, tested) {
            Some(InstructionData::IntCompare {
                cond, args: [a, b], ..
            }) => {
                let is_decided = |limit| accesses.outcome(a, cond, limit, site).is_some();
                accesses.ty(a).bits() > 64
                    || !(accesses.bounds(a, site, false).exact
                        || constant(accesses.func, b).is_some_and(is_decided))
            }
            _ => accesses.nullness(tested, site).is_none(),
        }
    }

    /// What a guard at `site` must give back before it traps, the latest first.
    pub(super) fn releases(&self, holdings: &Holdings, site: Site) -> Vec<Release> {
        let accesses = self.accesses;
        let release = |held: &Held| {
            let imported = || {
                let releases = |&&call: &&Inst| {
                    accesses.custody(call) == Some(Custody::Releases(held.resource))
                };
                let mut calls = accesses.calls.iter().filter(releases);
                let first_argument = |call| accesses.func.dfg.inst_args(call).first().copied();
                match accesses.func.dfg.insts
                    [*calls.find(|&&it| first_argument(it) == Some(held.value))?]
                {
                    InstructionData::Call { func_ref, .. } => Some(Releaser::Imported(func_ref)),
                    _ => None,
                }
            };
            Some(Release {
                function: accesses
                    .environment
                    .releaser(held.resource)
                    .map(Releaser::Helper)
                    .or_else(imported)?,
                value: held.value,
                may_be_null: held.may_be_null && accesses.nullness(held.value, site).is_none(),
            })
        };
        holdings.at(site).iter().rev().filter_map(release).collect()
    }
}
