//! Finds the uses of a helper's result or of the packet that no check at all comes before.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use crate::WarningKind;
use crate::analysis::accesses::{Origin, Pointer, Reach, Span};
use crate::facts::Prototype;
use crate::unit::Callee;

/// What has been done with the pointers that need a check, up to some position.
#[derive(Default)]
struct Looks {
    /// The results of helpers that have been tested, or passed to where a test may be.
    tested: EntitySet<Value>,
    /// How far into the packet any comparison with its end has reached.
    furthest: i64,
    /// One warning is enough for the packet.
    has_warned: bool,
}

impl Reviewer<'_> {
    pub(super) fn find_missing_checks(&mut self) {
        let accesses = self.accesses;
        let needs_check = |origin: Origin| {
            origin.may_be_null() || matches!(origin.object(), Some(Pointer::Packet(_)))
        };
        let mut reaches = (accesses.reaches.iter())
            .filter(|it| needs_check(accesses.origin(it.pointer)))
            .peekable();
        let mut looks = Looks::default();
        for inst in accesses.instructions() {
            if reaches.peek().is_none() {
                break;
            }
            while let Some(reach) = reaches.next_if(|it| it.inst == inst) {
                self.check_was_made(reach, &mut looks);
            }
            self.note_looks(inst, &mut looks);
        }
    }

    fn note_looks(&self, inst: Inst, looks: &mut Looks) {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let stored = match dfg.insts[inst] {
            InstructionData::Load { .. }
            | InstructionData::UnaryImm { .. }
            | InstructionData::Unary {
                opcode: Opcode::Uextend,
                ..
            } => return,
            InstructionData::Store { .. } => 1,
            _ => usize::MAX,
        };
        for value in dfg.inst_values(inst).take(stored) {
            let origin = accesses.origin(value);
            if origin.may_be_null() && dfg.insts[inst].opcode() != Opcode::Iadd {
                looks.tested.insert(accesses.address(value).root);
            }
            let reached = match (origin.object(), dfg.insts[inst]) {
                (Some(Pointer::PacketEnd(_)), InstructionData::IntCompare { args, .. }) => {
                    let other = accesses.origin(args[usize::from(args[0] == value)]);
                    other.offset().map_or(i64::MAX, |it| i64::from(it) + 1)
                }
                // It may be checked elsewhere, or against another pointer that was.
                (Some(Pointer::Packet(_)), InstructionData::IntCompare { args, .. })
                    if args
                        .iter()
                        .any(|&it| accesses.origin(it).object().is_none()) =>
                {
                    i64::MAX
                }
                (Some(Pointer::PacketEnd(_)), _) => i64::MAX,
                (Some(Pointer::Packet(_) | Pointer::Context), _)
                    if matches!(accesses.callee(inst), Some(Callee::Local(_))) =>
                {
                    i64::MAX
                }
                (Some(Pointer::Packet(_)), InstructionData::Store { .. }) => i64::MAX,
                _ => continue,
            };
            looks.furthest = looks.furthest.max(reached);
        }
    }

    fn check_was_made(&mut self, reach: &Reach, looks: &mut Looks) {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let root = accesses.address(reach.pointer).root;
        let source = accesses
            .func
            .dfg
            .value_def(root)
            .inst()
            .and_then(|call| accesses.prototype(call));
        if let Some(Prototype { name, .. }) = source {
            if looks.tested.insert(root) || accesses.nullness(root, site) == Some(true) {
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!(
                        "the result of `bpf_{name}` may be null here, and is used with no check"
                    ),
                    "branch on it first, as `continue_if` does, or turn guards on",
                );
            }
        } else if looks.furthest < i64::MAX
            && !looks.has_warned
            && !accesses.origin(root).may_be_null()
        {
            let start = Span::of(&accesses.bounds(reach.pointer, site, true).actual)
                .min
                .max(0);
            let end = start.saturating_add(
                i64::from(reach.offset) + i64::from(reach.extent.fixed().unwrap_or(0)),
            );
            if end > looks.furthest {
                looks.has_warned = true;
                self.warn(
                    WarningKind::MissingCheck,
                    reach.inst,
                    format!("this reaches {end} bytes into the packet, with no check that it has as many"),
                    format!("first compare its start plus {end} with its end, or turn guards on"),
                );
            }
        }
    }
}
