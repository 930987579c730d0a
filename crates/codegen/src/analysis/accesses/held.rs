//! The records, references, locks and iterators that are held at each place.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Inst, InstructionData, Value};
use smallvec::SmallVec;

use super::{Accesses, Site};
use crate::clif::{edges, name_of};
use crate::facts::{Custody, Resource};
use crate::unit::{Callee, Intrinsic};

/// The oldest is forgotten, which keeps the time linear.
const MOST_HELD: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Held {
    pub resource: Resource,
    /// What must be passed to give it back.
    pub value: Value,
    /// It is held only if `value` is not null.
    pub may_be_null: bool,
}

type Set = SmallVec<[Held; 2]>;

/// What is held on every path, in the order in which it was taken.
#[derive(Default)]
pub(crate) struct Holdings {
    /// From each of these positions on.
    changes: Vec<(u32, Set)>,
}

impl Holdings {
    /// What has been taken since the innermost cleanup scope began.
    pub fn at(&self, site: Site) -> &[Held] {
        let earlier = &self.changes[..self.changes.partition_point(|it| it.0 <= site.position)];
        let all = earlier.last().map_or(&[][..], |it| &it.1);
        all.rsplit(|it| it.resource == Resource::Scope)
            .next()
            .unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

impl Accesses<'_> {
    pub fn custody(&self, call: Inst) -> Option<Custody> {
        match (self.callee(call)?, self.func.dfg.insts[call]) {
            (Callee::External { .. }, InstructionData::Call { func_ref, .. }) => {
                self.environment.custody(&name_of(
                    self.func,
                    &self.func.dfg.ext_funcs[func_ref].name,
                )?)
            }
            _ => self.prototype(call)?.custody,
        }
    }

    pub fn holdings(&self) -> Holdings {
        let mut holdings = Holdings::default();
        if self.calls.iter().all(|&call| self.custody(call).is_none()) {
            return holdings;
        }
        // The verifier refuses a loop that gives back what was held before it, and goes round again.
        let mut at_start: Vec<Option<Set>> = vec![None; self.graph.blocks.len()];
        for (id, &block) in &self.graph.blocks {
            let mut held = at_start[id.index()].take().unwrap_or_default();
            for inst in self.func.layout.block_insts(block) {
                if holdings.changes.last().is_none_or(|last| last.1 != held) {
                    holdings
                        .changes
                        .push((self.site(inst).position, held.clone()));
                }
                if self.func.dfg.insts[inst].opcode().is_call() {
                    self.step(inst, &mut held);
                }
            }
            let branch = self.terminator(id);
            for (index, edge) in edges(self.func, branch).iter().enumerate() {
                let is_null = |it: &Held| {
                    it.may_be_null
                        && self.nullness(it.value, self.site(branch).along(index)) == Some(true)
                };
                let is_cleanup = |it: &Held| {
                    index == 0
                        && it.resource == Resource::Scope
                        && self.func.dfg.inst_args(branch) == [it.value]
                };
                let passed: Set = (held.iter().copied())
                    .filter(|it| !is_null(it) && !is_cleanup(it))
                    .collect();
                match &mut at_start[self
                    .graph
                    .id(edge.block(&self.func.dfg.value_lists))
                    .index()]
                {
                    Some(known) => known.retain(|it| passed.contains(it)),
                    unknown => *unknown = Some(passed),
                }
            }
        }
        holdings
    }

    fn step(&self, call: Inst, held: &mut Set) {
        let (args, results) = (
            self.func.dfg.inst_args(call),
            self.func.dfg.inst_results(call),
        );
        let (resource, value, may_be_null) = match self.custody(call) {
            _ if self.callee(call) == Some(Callee::Intrinsic(Intrinsic::EnterScope)) => {
                (Resource::Scope, results.first(), false)
            }
            Some(Custody::Gives(resource)) => (resource, results.first(), true),
            Some(Custody::Takes(resource, index)) => (resource, args.get(index), false),
            Some(Custody::Releases(resource)) => {
                let is_it = |it: &Held| it.resource == resource && args.first() == Some(&it.value);
                return match held.iter().any(is_it) {
                    true => held.retain(|it| !is_it(it)),
                    false => held.retain(|it| it.resource != resource),
                };
            }
            // Code that is given one may give it back, or keep it in a map.
            None => {
                let is_passed = |it: &Held| {
                    args.iter().any(|&arg| {
                        arg == it.value
                            || self.origin(arg).object().is_none() && !self.origin(arg).is_number()
                    })
                };
                return match self.callee(call) {
                    Some(Callee::Local(_)) => held.retain(|it| match it.resource {
                        Resource::Scope => true,
                        Resource::Lock => false,
                        _ => !is_passed(it),
                    }),
                    Some(Callee::Intrinsic(Intrinsic::LeaveScope)) => {
                        let innermost = held.iter().rposition(|it| it.resource == Resource::Scope);
                        innermost.into_iter().for_each(|it| _ = held.remove(it));
                    }
                    Some(Callee::Intrinsic(_)) | None => {}
                    _ => held.retain(|it| {
                        it.resource != Resource::Reference || !args.contains(&it.value)
                    }),
                };
            }
        };
        if held.len() == MOST_HELD {
            held.remove(0);
        }
        held.extend(value.map(|&value| Held {
            resource,
            value,
            may_be_null,
        }));
    }
}
