//! The sorts of pointer that each function is passed.

use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashSet;

use super::values::among;
use super::{Callers, records};
use crate::analysis::accesses::{Accesses, Pointer, Source};
use crate::unit::Callee;

/// In rising order of what the verifier lacks.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Packet {
    #[default]
    None,
    WithRange,
    WithoutRange,
}

/// The worst that any call passes.
#[derive(Clone, Copy, Default)]
pub(super) struct Passed {
    pub packet: Packet,
    /// How many pointers that may lead into slots, data or map values.
    pub in_bytes: usize,
    /// One of them has a variable offset.
    pub has_offset: bool,
    /// One leads to a record that holds such a pointer, or one into the packet.
    pub has_record: bool,
}

pub(super) fn find(callers: &Callers) -> Vec<Passed> {
    let mut passed = vec![Passed::default(); callers.module.members.len()];
    for &index in callers.module.bottom_up.iter().rev() {
        if callers.module.members[index].calls.direct.is_empty() {
            continue;
        }
        let (accesses, own) = (callers.accesses(index), passed[index]);
        let mut records = records::with_cursors(accesses);
        for (callee, args) in callers.module.members[index].local_calls() {
            let filled = among(args, callers.stack_pointers()[callee].filled);
            records.extend(filled.filter_map(|it| accesses.source(it)));
        }
        for &call in &accesses.calls {
            if let Some(Callee::Local(callee)) = accesses.callee(call) {
                passed[callee].add(accesses, call, own, &records);
            }
        }
    }
    passed
}

impl Passed {
    /// `own` is what the caller itself is passed.
    fn add<'a>(
        &mut self,
        accesses: &Accesses<'a>,
        call: Inst,
        own: Self,
        records: &FxHashSet<Source<'a>>,
    ) {
        let mut in_bytes = 0;
        for &arg in accesses.func.dfg.inst_args(call) {
            self.has_record |= match accesses.source(arg) {
                Some(source) => records.contains(&source),
                None => own.has_record && accesses.is_from_parameter(arg),
            };
            let (packet, is_in_bytes) = match accesses.origin(arg).object() {
                Some(Pointer::Packet(_))
                    if accesses.is_seen_in_packet(arg, 0, 1, accesses.site(call)) =>
                {
                    (Packet::WithRange, false)
                }
                Some(Pointer::Packet(_)) => (Packet::WithoutRange, false),
                Some(Pointer::Bytes { .. }) => (Packet::None, true),
                None if accesses.is_from_parameter(arg) => (own.packet, own.in_bytes > 0),
                _ => continue,
            };
            self.packet = self.packet.max(packet);
            self.has_offset |= is_in_bytes
                && (accesses.has_index(&accesses.address(arg))
                    || own.has_offset && accesses.is_from_parameter(arg));
            in_bytes += usize::from(is_in_bytes);
        }
        self.in_bytes = self.in_bytes.max(in_bytes);
    }
}
