//! Pairs of pointers into one object. The verifier learns nothing from their difference or their comparison.

use cranelift_codegen::ir::{ExternalName, InstructionData, Opcode, StackSlot, Value};
use smallvec::{SmallVec, smallvec};

use super::address::MOST_MERGES;
use super::bounds::Question;
use super::checks::Check;
use super::{Accesses, Address, MOST_PACKET_OFFSET, Pointer, Site, Span};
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
        self.question().stays_near(pointer)
    }

    /// Whether `pointer` is moved from the packet's start only by constants, and never back.
    pub(super) fn only_rises(&self, pointer: Value, epoch: u32) -> bool {
        let rises = |it: &Address| it.terms.is_empty() && (0..=MOST_STEP).contains(&it.offset);
        self.source_by(pointer, rises) == Some(Source::Packet(epoch))
    }

    /// Whether two pointers compare as their offsets do.
    pub fn are_near(&self, pair: [Value; 2]) -> bool {
        self.share_a_source(pair) && pair.iter().all(|&it| self.stays_near(it))
    }

    /// A choice among several objects is itself a source.
    fn source_by(
        &self,
        pointer: Value,
        mut allows: impl FnMut(&Address) -> bool,
    ) -> Option<Source<'a>> {
        let is_in_cycle = |root| self.graph.cfg.cycle_around(self.home(root)).is_some();
        (self.only_root(pointer, &mut allows, |_| true))
            .or_else(|| self.only_root(pointer, allows, is_in_cycle))
    }

    fn only_root(
        &self,
        pointer: Value,
        mut allows: impl FnMut(&Address) -> bool,
        looks_past: impl Fn(Value) -> bool,
    ) -> Option<Source<'a>> {
        let mut root_of = |pointer| {
            Some(self.address(pointer))
                .filter(&mut allows)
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
    fn stays_near(&mut self, pointer: Value) -> bool {
        let accesses = self.accesses;
        let is_short = |address: &Address| {
            let sum = accesses.func.dfg.value_def(address.base.0).inst();
            sum.filter(|_| !address.terms.is_empty()).is_none_or(|sum| {
                let terms = self.of_terms(address, accesses.site(sum));
                Span::of(&terms.actual).lies_within(-MOST_STEP, MOST_STEP)
            })
        };
        accesses.source_by(pointer, is_short).is_some()
    }

    /// How far `pointer` may lie into its object, by a check against another pointer into that.
    pub fn greatest_offset(&mut self, pointer: Value, now: Site) -> Option<i64> {
        let mut checks = self.accesses.checks_of_pointer(pointer, now);
        checks.find_map(|check| self.greatest_by(check, pointer))
    }

    pub fn greatest_by(&mut self, check: &Check, pointer: Value) -> Option<i64> {
        let accesses = self.accesses;
        let ((base, by), pair) = (accesses.address(check.lhs).base, [check.lhs, check.rhs?]);
        let before = check.from.before();
        let source = (base == pointer).then(|| accesses.source(pointer))??;
        let limit = match source {
            Source::Packet(epoch) => self.furthest_in_packet(pair[1], epoch, before, true),
            _ => self.furthest(pair[1], source, before),
        };
        limit.filter(|_| self.stays_near(pair[0]))?.checked_sub(by)
    }

    /// The greatest offset of `pointer`, if it is near to that source.
    fn furthest(&mut self, pointer: Value, source: Source, site: Site) -> Option<i64> {
        (self.accesses.source(pointer) == Some(source) && self.stays_near(pointer))
            .then(|| Span::of(&self.of(pointer, site, site).actual).max)
    }

    /// The greatest offset of `limit`, which is the packet's end, a pointer into it, or perhaps a choice of those.
    fn furthest_in_packet(
        &mut self,
        limit: Value,
        epoch: u32,
        site: Site,
        may_choose: bool,
    ) -> Option<i64> {
        let (accesses, source) = (self.accesses, Source::Packet(epoch));
        if let Some(offset) = self.furthest(limit, source, site) {
            return Some(offset);
        } else if accesses.is_packet_end(limit, epoch) {
            return self.furthest_end(limit, epoch, site);
        }
        let of_part = |(part, site)| self.furthest_in_packet(part, epoch, site, false);
        match operands_of(accesses.func, limit, Opcode::Umin) {
            _ if !may_choose => None,
            Some(parts) => parts
                .map(|it| (it, site))
                .into_iter()
                .filter_map(of_part)
                .min(),
            None => (accesses.few_choices(limit)?.map(of_part))
                .try_fold(i64::MIN, |most, it| Some(most.max(it?))),
        }
    }

    /// By a check of the packet's `end` against a pointer, or of its distance from one.
    pub fn furthest_end(&mut self, end: Value, epoch: u32, site: Site) -> Option<i64> {
        let accesses = self.accesses;
        let by_pointers = (accesses.checks_of_pointer(end, site))
            .filter_map(|it| Some((it.rhs.filter(|_| it.lhs == end)?, None)));
        let by_lengths = accesses.lengths_before(site).filter_map(|length| {
            let (end, from) = accesses.as_packet_length(length)?;
            (accesses.is_packet_end(end, epoch)).then_some((from, Some(length)))
        });
        let offsets = by_pointers.chain(by_lengths).filter_map(|(from, length)| {
            let length = length.map_or(0, |it| Span::of(&self.of(it, site, site).actual).max);
            self.furthest(from, Source::Packet(epoch), site)?
                .checked_add(length)
        });
        offsets.min().filter(|&it| it <= MOST_PACKET_OFFSET)
    }
}
