//! Finds the static functions that load only with their callers' code in sight.
//!
//! A wrong answer costs slots or a refusal, and never a result.

mod alignment;
mod checkers;
mod fields;
mod frames;
mod packets;
mod passed;
mod records;
mod relations;
mod trust;
mod values;

use std::cell::OnceCell;

use self::checkers::ReliedOn;
use self::frames::StackPointers;
use self::passed::Passed;
use self::records::Fields;
use self::relations::{
    hides_its_result, is_given_a_limit, relates_two_pointers, shares_an_accumulator,
};
use self::values::Params;
use super::Module;
use crate::analysis::accesses::Accesses;

/// Most modules have no function that stays out of line for its cost, so little is found beforehand.
pub(super) struct Callers<'a> {
    module: Module<'a>,
    has_packets: bool,
    tested: Vec<Params>,
    takes_a_field: Vec<bool>,
    relied_on: OnceCell<Vec<ReliedOn>>,
    stack_pointers: OnceCell<Vec<StackPointers>>,
    fields: OnceCell<Vec<Fields>>,
    passed: OnceCell<Vec<Passed>>,
    reads_packet: OnceCell<Vec<bool>>,
    misaligns: OnceCell<Vec<bool>>,
    accesses: Vec<OnceCell<Box<Accesses<'a>>>>,
}

impl<'a> Callers<'a> {
    pub fn new(module: Module<'a>) -> Self {
        let mut contexts = module.members.iter().filter_map(|it| it.function.context);
        Self {
            module,
            has_packets: contexts.any(|it| it.packet.is_some()),
            tested: checkers::tested(module),
            takes_a_field: fields::takes_a_field(module),
            relied_on: OnceCell::new(),
            stack_pointers: OnceCell::new(),
            fields: OnceCell::new(),
            passed: OnceCell::new(),
            reads_packet: OnceCell::new(),
            misaligns: OnceCell::new(),
            accesses: module.members.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn are_needed_by(&self, index: usize) -> bool {
        let accesses = self.accesses(index);
        let passed = || self.passed()[index];
        let relied_on = || self.relied_on.get_or_init(|| checkers::relied_on(self))[index];
        let stack_pointers = self.stack_pointers()[index];
        let fields = self.fields.get_or_init(|| records::fields(self))[index];
        let reads_packet = || self.reads_packet.get_or_init(|| packets::readers(self))[index];
        let misaligns = || self.misaligns.get_or_init(|| alignment::misaligns(self))[index];
        self.takes_a_field[index]
            || stack_pointers.are_given_back
            || (stack_pointers.passed != 0 && misaligns())
            || fields.counts & stack_pointers.passed != 0
            || fields.written & fields.trusted_above != 0
            || (fields.cursors != 0 && passed().has_record)
            || (fields.trusted != 0 && passed().in_bytes > 0)
            || (self.has_packets && reads_packet())
            || (relates_two_pointers(accesses) && passed().in_bytes > 1)
            || (passed().has_offset && is_given_a_limit(accesses))
            || (self.module.may_forget && shares_an_accumulator(accesses))
            || (self.tested[index] != 0 && self.tested[index] & relied_on().params != 0)
            || (hides_its_result(accesses) && relied_on().result)
    }

    fn stack_pointers(&self) -> &[StackPointers] {
        self.stack_pointers.get_or_init(|| frames::follow(self))
    }

    fn passed(&self) -> &[Passed] {
        self.passed.get_or_init(|| passed::find(self))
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
}
