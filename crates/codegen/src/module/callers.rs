//! Finds the static functions that load only with their callers' code in sight.
//!
//! A wrong answer costs slots or a refusal, and never a result.

use std::cell::OnceCell;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::Module;
use super::checkers::{self, Params};
use crate::analysis::accesses::{Accesses, Origin, Pointer, Reach, Source, Varieties};
use crate::clif::{definition, operands_of};
use crate::unit::Callee;

/// In rising order of what the verifier lacks.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Packet {
    #[default]
    None,
    WithRange,
    WithoutRange,
}

/// The worst that any call passes.
#[derive(Clone, Copy, Default)]
struct Passed {
    packet: Packet,
    /// How many pointers that may lead into slots, data or map values.
    in_bytes: usize,
    /// One leads to a record that holds such a pointer, or one into the packet.
    has_record: bool,
}

pub(super) struct Callers<'a> {
    module: Module<'a>,
    has_packets: bool,
    tested: Vec<Params>,
    relied_on: OnceCell<Vec<Params>>,
    passed: OnceCell<Vec<Passed>>,
    accesses: Vec<OnceCell<Box<Accesses<'a>>>>,
}

impl<'a> Callers<'a> {
    pub fn new(module: Module<'a>) -> Self {
        let mut contexts = module.members.iter().filter_map(|it| it.function.context);
        Self {
            module,
            has_packets: contexts.any(|it| it.packet.is_some()),
            tested: checkers::tested(module),
            relied_on: OnceCell::new(),
            passed: OnceCell::new(),
            accesses: module.members.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn are_needed_by(&self, index: usize) -> bool {
        let (accesses, passed) = (self.accesses(index), || {
            self.passed.get_or_init(|| self.find_passed())[index]
        });
        (self.has_packets && relies_on_their_packet_checks(accesses, passed().packet))
            || (relates_two_pointers(accesses) && passed().in_bytes > 1)
            || (moves_a_cursor(accesses) && passed().has_record)
            || (self.module.may_forget && shares_an_accumulator(accesses))
            || self.checks_their_index(index)
    }

    fn checks_their_index(&self, index: usize) -> bool {
        let find = || checkers::relied_on(self.module, |it| self.accesses(it));
        self.tested[index] != 0 && self.tested[index] & self.relied_on.get_or_init(find)[index] != 0
    }

    fn accesses(&self, index: usize) -> &Accesses<'a> {
        let Module {
            members,
            environment,
            isa,
            ..
        } = self.module;
        (self.accesses[index])
            .get_or_init(|| Box::new(Accesses::new(&members[index], environment, isa.target)))
    }

    fn find_passed(&self) -> Vec<Passed> {
        let mut passed = vec![Passed::default(); self.module.members.len()];
        for &index in self.module.bottom_up.iter().rev() {
            if self.module.members[index].calls.direct.is_empty() {
                continue;
            }
            let (accesses, own) = (self.accesses(index), passed[index]);
            let records = records(accesses);
            for &call in &accesses.calls {
                if let Some(Callee::Local(callee)) = accesses.callee(call) {
                    passed[callee].add(accesses, call, own, &records);
                }
            }
        }
        passed
    }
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
            in_bytes += usize::from(is_in_bytes);
        }
        self.in_bytes = self.in_bytes.max(in_bytes);
    }
}

/// Such an access loads only with a second check, and that needs the packet's end and what the callers know.
fn relies_on_their_packet_checks(accesses: &Accesses, packet: Packet) -> bool {
    let is_hidden = |reach: &Reach| {
        let (address, site) = (accesses.address(reach.pointer), accesses.site(reach.inst));
        let size = reach.extent.fixed().map_or(1, i64::from);
        let is_fixed = !accesses.is_indexed(reach) && accesses.header_of(address.root).is_none();
        accesses.origin(reach.pointer) == Origin::Unknown
            && !(is_fixed && packet == Packet::WithRange)
            && accesses.is_from_parameter(reach.pointer)
            && !accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size, site)
            && accesses.end_beyond(reach, &address, size).is_none()
    };
    packet != Packet::None && accesses.reaches.iter().any(is_hidden)
}

/// Whether it compares or subtracts two of its parameters, and makes an access through one of them.
fn relates_two_pointers(accesses: &Accesses) -> bool {
    let (roots, root) = (OnceCell::<FxHashSet<_>>::new(), |pointer| {
        accesses.address(pointer).root
    });
    let is_accessed = |&pointer: &Value| {
        let all = || accesses.reaches.iter().map(|it| root(it.pointer)).collect();
        roots.get_or_init(all).contains(&root(pointer))
    };
    accesses
        .instructions()
        .any(|inst| match accesses.func.dfg.insts[inst] {
            InstructionData::IntCompare { args, .. }
            | InstructionData::Binary {
                opcode: Opcode::Isub,
                args,
            } => {
                args.iter().all(|&it| accesses.is_from_parameter(it))
                    && args.iter().any(is_accessed)
            }
            _ => false,
        })
}

/// Whether it takes a word from its caller's record and puts it back moved, as a reader does with its cursor.
fn moves_a_cursor(accesses: &Accesses) -> bool {
    let root = |pointer| accesses.address(pointer).root;
    let is_field_of = |record, term| match definition(accesses.func, root(term)) {
        Some(InstructionData::Load { arg, .. }) => root(arg) == root(record),
        _ => false,
    };
    stores(accesses).any(|[word, to]| {
        let mut terms = operands_of(accesses.func, word, Opcode::Iadd)
            .into_iter()
            .flatten();
        accesses.ty(word) == I64
            && accesses.is_from_parameter(to)
            && terms.any(|it| is_field_of(to, it))
    })
}

/// The objects in which it may store a pointer into the packet or into other bytes.
fn records<'a>(accesses: &Accesses<'a>) -> FxHashSet<Source<'a>> {
    let is_cursor = |word| match accesses.origin(word).object() {
        Some(object) => matches!(object, Pointer::Packet(_) | Pointer::Bytes { .. }),
        None => accesses.is_from_parameter(word),
    };
    (stores(accesses)
        .filter(|it| is_cursor(it[0]))
        .filter_map(|it| accesses.source(it[1])))
    .collect()
}

/// The value and the address of each store.
fn stores(accesses: &Accesses) -> impl Iterator<Item = [Value; 2]> {
    accesses
        .reaches
        .iter()
        .filter_map(|it| match accesses.func.dfg.insts[it.inst] {
            InstructionData::Store { args, .. } => Some(args),
            _ => None,
        })
}

/// Whether it takes or gives a number of many values, which the verifier may be made to forget.
fn shares_an_accumulator(accesses: &Accesses) -> bool {
    let (dfg, none) = (&accesses.func.dfg, EntitySet::new());
    let Some(varieties) = Varieties::new(accesses, &none) else {
        return false;
    };
    accesses.instructions().any(|inst| {
        let is_shared = match dfg.insts[inst].opcode() {
            Opcode::Iadd => accesses.is_from_parameter(dfg.first_result(inst)),
            opcode => opcode.is_return(),
        };
        is_shared && dfg.inst_args(inst).iter().any(|&it| varieties.has_many(it))
    })
}
