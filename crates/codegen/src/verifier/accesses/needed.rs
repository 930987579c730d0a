//! Finds the numbers whose bounds the verifier may need.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{BlockCall, Function, Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use crate::analysis::accesses::Extent;
use crate::clif::{constant, edges, is_merge};
use crate::mir::blocks_between;
use crate::unit::Callee;

/// An instruction and one of its operands.
pub(super) type Use = (Inst, Value);

impl Reviewer<'_> {
    /// The variables from which an address, a size, a loop's test or what another function gets is computed,
    /// other than by way of a use that `is_spared`.
    pub(super) fn values_with_needed_bounds(
        &self,
        is_spared: impl Fn(Use) -> bool,
    ) -> EntitySet<Value> {
        let (func, mut needed) = (self.accesses.func, EntitySet::new());
        let unspared = |uses: Vec<Use>| {
            uses.into_iter()
                .filter(|&it| !is_spared(it))
                .map(|it| it.1)
                .collect()
        };
        self.follow_back(unspared(self.loop_tests()), &mut needed, |it| {
            !is_spared(it)
        });
        // An outcome is 0 or 1, whatever was compared.
        let is_needed = |(inst, value)| {
            func.dfg.insts[inst].opcode() != Opcode::Icmp
                && !is_merge(func, func.dfg.first_result(inst))
                && !is_spared((inst, value))
        };
        self.follow_back(unspared(self.checked_operands()), &mut needed, is_needed);
        needed
    }

    fn follow_back(
        &self,
        mut work: Vec<Value>,
        needed: &mut EntitySet<Value>,
        is_needed: impl Fn(Use) -> bool,
    ) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        while let Some(value) = work.pop() {
            if constant(accesses.func, value).is_none() && needed.insert(value) {
                work.extend(accesses.choices(value).map(|it| it.0));
                if let Some(inst) = dfg.value_def(value).inst()
                    && !dfg.insts[inst].opcode().is_call()
                {
                    work.extend(
                        dfg.inst_args(inst)
                            .iter()
                            .filter(|&&it| is_needed((inst, it))),
                    );
                }
            }
        }
    }

    fn uses_in(&self, inst: Inst) -> impl Iterator<Item = Use> {
        (self.accesses.func.dfg.inst_args(inst).iter()).map(move |&it| (inst, it))
    }

    fn checked_operands(&self) -> Vec<Use> {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let mut found = Vec::new();
        let loads_words = accesses.reaches.iter().any(|it| {
            !it.writes
                && !it.is_argument
                && it.extent.fixed() >= Some(4)
                && accesses.may_be_in_slot(it.pointer)
        });
        for reach in &accesses.reaches {
            found.push((reach.inst, reach.pointer));
            match (reach.extent, dfg.insts[reach.inst]) {
                (Extent::Operand { index, .. }, _) => {
                    found.extend(self.uses_in(reach.inst).nth(index))
                }
                (_, InstructionData::Store { args, .. })
                    if loads_words && accesses.may_be_in_slot(reach.pointer) =>
                {
                    found.push((reach.inst, args[0]))
                }
                _ => {}
            }
        }
        for &call in &accesses.calls {
            let is_bounded = |index: usize| match accesses.callee(call) {
                Some(Callee::Helper { helper, .. }) => helper.bounded_args >> index.min(7) & 1 == 1,
                _ => true,
            };
            found.extend(
                self.uses_in(call)
                    .enumerate()
                    .filter_map(|(index, it)| is_bounded(index).then_some(it)),
            );
        }
        if !self.member.function.role.has_free_result() {
            let exits = accesses
                .graph
                .blocks
                .keys()
                .map(|it| accesses.terminator(it));
            let returns = exits.filter(|&it| dfg.insts[it].opcode().is_return());
            found.extend(returns.flat_map(|it| self.uses_in(it)));
        }
        found
    }

    /// The tests that may end a loop. In a nest, any may.
    fn loop_tests(&self) -> Vec<Use> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let (cfg, mut found) = (&accesses.graph.cfg, Vec::new());
        let in_loops = cfg.blocks_in_loops();
        for &(first, last) in &cfg.cycles {
            let is_nest = accesses.headers_in((first, last)).nth(1).is_some();
            let leaves = |edge: &BlockCall| {
                let target = accesses.graph.id(edge.block(&func.dfg.value_lists));
                target > last || !in_loops.contains(target)
            };
            let may_leave = |&inst: &Inst| match func.dfg.insts[inst] {
                InstructionData::CondTrap { .. } => true,
                _ => edges(func, inst).iter().any(|it| is_nest || leaves(it)),
            };
            let insts = (blocks_between((first, last)).filter(|&it| in_loops.contains(it)))
                .flat_map(|it| func.layout.block_insts(accesses.graph.blocks[it]));
            found.extend(insts.filter(may_leave).flat_map(|it| self.uses_in(it)));
        }
        found
    }
}

/// The operands by which the verifier may decide a jump.
pub(super) fn tested_operands(func: &Function, inst: Inst) -> &[Value] {
    use Opcode::*;
    let args = func.dfg.inst_args(inst);
    match func.dfg.insts[inst].opcode() {
        Icmp | Umin | Umax | Smin | Smax => args,
        Brif | BrTable | Select | Trapz | Trapnz => &args[..1],
        _ => &[],
    }
}
