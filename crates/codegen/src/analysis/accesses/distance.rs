//! Pairs of pointers into one object. The verifier learns nothing from their difference or their comparison.

use cranelift_codegen::ir::{ExternalName, InstructionData, Opcode, StackSlot, Value};
use smallvec::{SmallVec, smallvec};

use super::address::MOST_MERGES;
use super::bounds::Question;
use super::{Accesses, Address, Pointer, Site, Span};
use crate::clif::{definition, operands_of};

/// No program runs long enough to go round the address space in such steps.
const MOST_STEP: i64 = 1 << 40;

/// The pointers of one source have their offsets from one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source<'a> {
    Slot(StackSlot),
    Symbol(&'a ExternalName),
    Packet(u32),
    Value(Value),
}

impl<'a> Accesses<'a> {
    /// The two pointers whose difference `value` is, if they lead into one object.
    pub(super) fn as_distance(&self, value: Value) -> Option<[Value; 2]> {
        operands_of(self.func, value, Opcode::Isub).filter(|&it| self.share_a_source(it))
    }

    pub fn share_a_source(&self, [a, b]: [Value; 2]) -> bool {
        self.origin(b).object().is_some()
            && self.source(a).is_some_and(|it| self.source(b) == Some(it))
    }

    /// What `pointer` is moved from on every path. That then dominates each merge on the way, so
    /// none can hold what an earlier turn of a loop gave.
    pub fn source(&self, pointer: Value) -> Option<Source<'a>> {
        self.source_by(pointer, |_| true)
    }

    /// Whether `pointer` has a source, and is moved from it only in short steps.
    pub fn stays_near(&self, pointer: Value) -> bool {
        let is_short = |address: &Address| {
            let sum = self.func.dfg.value_def(address.base.0).inst();
            sum.filter(|_| !address.terms.is_empty()).is_none_or(|sum| {
                let terms = self.bounds_of_terms(address, self.site(sum));
                Span::of(&terms.actual).lies_within(-MOST_STEP, MOST_STEP)
            })
        };
        self.source_by(pointer, is_short).is_some()
    }

    /// A choice among several objects is itself a source.
    fn source_by(&self, pointer: Value, allows: impl Fn(&Address) -> bool) -> Option<Source<'a>> {
        let is_in_cycle = |root| self.graph.cfg.cycle_around(self.home(root)).is_some();
        (self.only_root(pointer, &allows, |_| true))
            .or_else(|| self.only_root(pointer, &allows, is_in_cycle))
    }

    fn only_root(
        &self,
        pointer: Value,
        allows: impl Fn(&Address) -> bool,
        looks_past: impl Fn(Value) -> bool,
    ) -> Option<Source<'a>> {
        let root_of = |pointer| {
            Some(self.address(pointer))
                .filter(&allows)
                .map(|it| it.root)
        };
        self.origin(pointer).object()?;
        let mut roots: SmallVec<[Value; 4]> = smallvec![root_of(pointer)?];
        let (mut only, mut done) = (None, 0);
        while let Some(&root) = roots.get(done) {
            done += 1;
            let mut choices = self
                .choices(root)
                .take_while(|_| looks_past(root))
                .peekable();
            if choices.peek().is_none() {
                let source = self.as_source(root)?;
                (*only.get_or_insert(source) == source).then_some(())?;
            }
            for (count, (choice, _)) in choices.enumerate() {
                let root = root_of(choice).filter(|_| count.max(roots.len()) <= MOST_MERGES)?;
                if !roots.contains(&root) {
                    roots.push(root);
                }
            }
        }
        only
    }

    fn as_source(&self, root: Value) -> Option<Source<'a>> {
        Some(
            match (definition(self.func, root), self.origin(root).object()?) {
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
            },
        )
    }
}

impl Question<'_, '_> {
    /// How far `pointer` may lie into its object, by a check against another pointer into that.
    pub fn greatest_offset(&mut self, pointer: Value, now: Site) -> Option<i64> {
        let accesses = self.accesses;
        accesses.checks_of_pointer(pointer, now).find_map(|check| {
            let ((base, by), pair) = (accesses.address(check.lhs).base, [check.lhs, check.rhs?]);
            let is_near = |&it: &Value| accesses.stays_near(it);
            (base == pointer && accesses.share_a_source(pair) && pair.iter().all(is_near)).then(
                || {
                    let before = check.from.before();
                    Span::of(&self.of(pair[1], before, before).actual)
                        .max
                        .checked_sub(by)
                },
            )?
        })
    }
}
