//! Whether the verifier still sees all that it needs, in a function whose loops have been widened.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Value};

use super::restate::MOST_OFFSET;
use super::{Reviewer, Widening};
use crate::analysis::accesses::{Accesses, Extent, Reach, Span};
use crate::unit::{Callee, Intrinsic, Role};

impl Reviewer<'_> {
    pub(super) fn is_followed(&self, widening: &Widening) -> bool {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let forgotten = made_from_forgotten(accesses);
        let after = accesses.graph.reached_from(func, accesses.headers());
        let blocks = after.iter().map(|it| accesses.graph.blocks[it]);
        blocks
            .flat_map(|it| func.layout.block_insts(it))
            .all(|inst| {
                let mut args = func.dfg.inst_args(inst).iter().enumerate();
                let is_relied_on =
                    |(index, &value)| self.is_relied_on(inst, index, forgotten.contains(value));
                (accesses.reaches_of(inst).iter()).all(|it| self.is_seen_safe(it, widening))
                    && !self.may_move_too_far(inst, &forgotten)
                    && (widening.is_needed || !args.any(is_relied_on))
            })
    }

    /// The verifier refuses even to add a number that may be far from zero.
    fn may_move_too_far(&self, inst: Inst, forgotten: &EntitySet<Value>) -> bool {
        let accesses = self.accesses;
        let moved =
            (accesses.func.dfg.inst_results(inst).first()).and_then(|&it| accesses.as_moved(it));
        moved.is_some_and(|(from, by)| {
            forgotten.contains(by.value)
                && accesses.origin(from).object().is_some()
                && !Span::of(&accesses.bounds(by.value, accesses.site(inst), true).seen)
                    .lies_within(-MOST_OFFSET, MOST_OFFSET)
        })
    }

    /// Whether an operand goes out of sight, to where what the verifier knew of it on one path may matter.
    fn is_relied_on(&self, inst: Inst, index: usize, is_forgotten: bool) -> bool {
        let (accesses, role) = (self.accesses, self.member.function.role);
        let (data, value) = (
            accesses.func.dfg.insts[inst],
            accesses.func.dfg.inst_args(inst)[index],
        );
        let is_number = accesses.origin(value).is_number();
        let is_size =
            |it: &Reach| matches!(it.extent, Extent::Operand { index: at, .. } if at == index);
        match (accesses.callee(inst), data) {
            (Some(Callee::Local(_) | Callee::External { .. }), _) => {
                is_forgotten || !(is_number || self.is_one_pointer(value, inst))
            }
            _ if !is_forgotten => false,
            (Some(Callee::Helper { helper, .. }), _) => {
                helper.bounded_args >> index.min(7) & 1 == 1
                    && !accesses.reaches_of(inst).iter().any(is_size)
            }
            (_, InstructionData::Store { .. }) => {
                index == 0 && accesses.origin(value).object().is_some()
            }
            // A static function's callers are shown the range of a number.
            _ => {
                data.opcode().is_return()
                    && !role.has_free_result()
                    && !(role == Role::Static && is_number)
            }
        }
    }

    fn is_seen_safe(&self, reach: &Reach, widening: &Widening) -> bool {
        let (accesses, address) = (self.accesses, self.accesses.address(reach.pointer));
        match accesses.origin(reach.pointer).object() {
            None if self.is_safe_with_no_object(reach, &address) => true,
            None => {
                let is_bounded = || {
                    !accesses.may_be_in_packet(reach.pointer)
                        && (self.terms_as_written(&address)).lies_within(-MOST_OFFSET, MOST_OFFSET)
                };
                widening.is_needed
                    && reach.extent.fixed().is_some()
                    && (accesses.is_parameter(address.root)
                        || self.is_one_pointer(reach.pointer, reach.inst))
                    && (address.terms.is_empty() || is_bounded())
            }
            Some(_) => {
                accesses.is_seen_not_null(address.root, accesses.site(reach.inst))
                    && self.is_seen_in_bounds(reach, &address)
                    && !self.needs_exact_place(reach)
            }
        }
    }
}

fn made_from_forgotten(accesses: &Accesses) -> EntitySet<Value> {
    let (dfg, mut found) = (&accesses.func.dfg, EntitySet::new());
    for &block in accesses.graph.blocks.values() {
        for &param in dfg.block_params(block) {
            if accesses.choices(param).any(|it| found.contains(it.0)) {
                found.insert(param);
            }
        }
        for inst in accesses.func.layout.block_insts(block) {
            let opcode = dfg.insts[inst].opcode();
            let is_made = match accesses.callee(inst) {
                Some(Callee::Intrinsic(Intrinsic::Forget)) => true,
                Some(Callee::Intrinsic(Intrinsic::Opaque)) | None if !opcode.can_load() => {
                    dfg.inst_args(inst).iter().any(|&it| found.contains(it))
                }
                _ => false,
            };
            found.extend(dfg.inst_results(inst).iter().copied().filter(|_| is_made));
        }
    }
    found
}
