//! Finds the functions that read the packet by checks which only their callers make or understand.
//!
//! Such an access loads only with a second check, and that needs the packet's end and what the
//! callers know. A wrong answer costs slots or a refusal, and never a result.

use std::cell::OnceCell;

use super::Module;
use crate::analysis::accesses::{Accesses, Origin, Pointer, Reach};
use crate::unit::Callee;

/// In rising order of what the verifier lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Passed {
    NoPacket,
    WithRange,
    WithoutRange,
}

pub(super) struct Packets<'a> {
    module: Module<'a>,
    /// For each function, the worst that any call passes.
    passed: OnceCell<Vec<Passed>>,
}

impl<'a> Packets<'a> {
    /// Gives nothing if no program has a packet.
    pub fn new(module: Module<'a>) -> Option<Self> {
        let mut contexts = module.members.iter().filter_map(|it| it.function.context);
        let passed = OnceCell::new();
        contexts
            .any(|it| it.packet.is_some())
            .then_some(Self { module, passed })
    }

    fn accesses(&self, index: usize) -> Accesses<'a> {
        let Module {
            members,
            environment,
            isa,
            ..
        } = self.module;
        Accesses::new(&members[index], environment, isa.target)
    }

    pub fn needs_its_callers(&self, index: usize) -> bool {
        let passed = self.passed.get_or_init(|| self.find_passed())[index];
        if passed == Passed::NoPacket {
            return false;
        }
        let accesses = self.accesses(index);
        let is_hidden = |reach: &Reach| {
            let (address, site) = (accesses.address(reach.pointer), accesses.site(reach.inst));
            let size = reach.extent.fixed().map_or(1, i64::from);
            let is_fixed =
                !accesses.is_indexed(reach) && accesses.header_of(address.root).is_none();
            accesses.origin(reach.pointer) == Origin::Unknown
                && !(is_fixed && passed == Passed::WithRange)
                && accesses.is_from_parameter(reach.pointer)
                && !accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site)
                && accesses.end_beyond(reach, &address, size).is_none()
        };
        accesses.reaches.iter().any(is_hidden)
    }

    fn find_passed(&self) -> Vec<Passed> {
        let mut passed = vec![Passed::NoPacket; self.module.members.len()];
        for &index in self.module.bottom_up.iter().rev() {
            let (member, own) = (&self.module.members[index], passed[index]);
            let has_packet = member
                .function
                .context
                .is_some_and(|it| it.packet.is_some());
            if member.calls.direct.is_empty() || (own == Passed::NoPacket && !has_packet) {
                continue;
            }
            let accesses = self.accesses(index);
            for &call in &accesses.calls {
                let Some(Callee::Local(callee)) = accesses.callee(call) else {
                    continue;
                };
                for &arg in accesses.func.dfg.inst_args(call) {
                    let how = match accesses.origin(arg).object() {
                        Some(Pointer::Packet(_))
                            if accesses.is_seen_in_packet(arg, 0, 1, accesses.site(call)) =>
                        {
                            Passed::WithRange
                        }
                        Some(Pointer::Packet(_)) => Passed::WithoutRange,
                        None if accesses.is_from_parameter(arg) => own,
                        _ => Passed::NoPacket,
                    };
                    passed[callee] = passed[callee].max(how);
                }
            }
        }
        passed
    }
}
