//! The differences of two pointers into one object, of which the verifier knows nothing.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{ExternalName, InstructionData, Opcode, StackSlot, Value};
use smallvec::{SmallVec, smallvec};

use super::address::MOST_MERGES;
use super::{Accesses, Pointer};
use crate::clif::{definition, is_merge, operands_of};

/// Two pointers with one source have offsets from one address.
#[derive(Clone, Copy, PartialEq)]
enum Source<'a> {
    Slot(StackSlot),
    Symbol(&'a ExternalName),
    Packet(u32),
    Value(Value),
}

impl Accesses<'_> {
    /// The two pointers whose difference `value` is, if they lead into one object.
    pub(super) fn as_distance(&self, value: Value) -> Option<[Value; 2]> {
        let pointers = operands_of(self.func, value, Opcode::Isub)?;
        let are_pointers = pointers
            .iter()
            .all(|&it| self.origin(it).object().is_some());
        (are_pointers
            && self.ty(value) == I64
            && self.source(pointers[0])? == self.source(pointers[1])?)
        .then_some(pointers)
    }

    /// What `pointer` is moved from on every path. That then dominates each merge on the way, so
    /// none can hold what an earlier turn of a loop gave.
    fn source(&self, pointer: Value) -> Option<Source<'_>> {
        let mut roots: SmallVec<[Value; 4]> = smallvec![self.address(pointer).root];
        let (mut only, mut done) = (None, 0);
        while let Some(&root) = roots.get(done) {
            done += 1;
            let mut choices = self.choices(root).peekable();
            if is_merge(self.func, root) && choices.peek().is_some() {
                for (count, (choice, _)) in choices.enumerate() {
                    let root = self.address(choice).root;
                    if count.max(roots.len()) > MOST_MERGES {
                        return None;
                    } else if !roots.contains(&root) {
                        roots.push(root);
                    }
                }
                continue;
            }
            let source = match (definition(self.func, root), self.origin(root).object()?) {
                (Some(InstructionData::StackAddr { stack_slot, .. }), _) => {
                    Source::Slot(stack_slot)
                }
                (Some(InstructionData::UnaryGlobalValue { global_value, .. }), _) => {
                    Source::Symbol(self.func.global_values[global_value].symbol_name())
                }
                (_, Pointer::Packet(epoch)) if self.is_packet_start(root, epoch) => {
                    Source::Packet(epoch)
                }
                _ => Source::Value(root),
            };
            if *only.get_or_insert(source) != source {
                return None;
            }
        }
        only
    }
}
