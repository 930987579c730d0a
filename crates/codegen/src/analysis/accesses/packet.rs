//! How much of the packet is known to follow a pointer.
//!
//! The verifier carries a check only to the pointers that differ from the checked one by a constant.
//! In truth it also covers any other that is no further on.

use std::iter::successors;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value};

use super::address::MOST_MERGES;
use super::checks::Check;
use super::linear::{Prover, Sum};
use super::{Accesses, Address, Pointer, Reach, Site, Span, Term};
use crate::clif::{is_merge, operands_of};

/// The verifier gives a packet pointer no range beyond this.
pub(crate) const MOST_PACKET_OFFSET: i64 = 0xffff;

const MOST_EXACT_STEPS: usize = 3;

/// `base + checked` has been compared with the packet's end. Another pointer is `base + distance`.
pub(crate) struct Neighbour {
    pub base: Value,
    pub checked: i64,
    pub distance: i64,
}

impl Accesses<'_> {
    /// Whether the verifier sees `size` bytes of the packet at `pointer + offset`.
    pub fn is_seen_in_packet(&self, pointer: Value, offset: i64, size: i64, site: Site) -> bool {
        let is_near = |check: &Check| {
            self.origin(check.lhs).object().is_none() || {
                let offset = self.bounds(check.lhs, check.from, true);
                offset.exact || Span::of(&offset.seen).lies_within(0, MOST_PACKET_OFFSET)
            }
        };
        let anchors = successors(Some((pointer, offset + size)), |&(pointer, end)| {
            let (anchor, most) = self.exact_step(pointer, site)?;
            Some((anchor, end + most))
        });
        (anchors.take(MOST_EXACT_STEPS))
            .any(|(it, end)| self.has_range(it, end, site, &is_near, &mut { MOST_MERGES }))
    }

    /// The same, where each path chooses constants for both the check and the access.
    pub fn is_checked_on_each_path(&self, reach: &Reach, address: &Address, size: i64) -> bool {
        let site = self.site(reach.inst);
        let is_constant = |it: &Term| {
            (self.few_choices(it.value))
                .is_some_and(|mut all| all.all(|it| self.signed(it.0).is_some()))
        };
        let is_chosen = |it: &Address| !it.terms.is_empty() && it.terms.iter().all(is_constant);
        let covers = |check: &Check| {
            let checked = Some(self.address(check.lhs))
                .filter(|it| it.root == address.root && is_chosen(it) && self.may_be_end(check))?;
            let mut prover = self.prover(site, None);
            let excess = prover
                .offset(address)?
                .plus(-1, &prover.offset(&checked)?)?;
            Some(prover.is_at_most(&excess, -i64::from(reach.offset) - size))
        };
        is_chosen(address)
            && (self.checks_of_pointer(address.root, site)).any(|it| covers(it) == Some(true))
    }

    /// The pointer from which this one lies a distance that is a constant on each path, and the
    /// greatest distance. Such a step keeps the range.
    fn exact_step(&self, pointer: Value, site: Site) -> Option<(Value, i64)> {
        let (base, offset) = self.address(pointer).base;
        let (anchor, span) = match self.as_moved(base) {
            Some((from, term)) if !term.is_subtracted => {
                let known = self.bounds(term.value, site, true);
                (from, known.exact.then(|| Span::of(&known.seen))?)
            }
            _ => {
                let mut prover = self.prover(site, None);
                let (start, moved) = prover.walk(base)?;
                (start, moved.span().filter(|_| prover.is_followed(&moved))?)
            }
        };
        (span.lies_within(0, MOST_PACKET_OFFSET)).then(|| (anchor, offset + span.max))
    }

    /// The same, supposing that it sees that the pointer lies near enough to the packet's start.
    pub fn is_checked_in_packet(&self, pointer: Value, offset: i64, size: i64, site: Site) -> bool {
        self.has_range(pointer, offset + size, site, &|_| true, &mut {
            MOST_MERGES
        })
    }

    fn has_range(
        &self,
        pointer: Value,
        end: i64,
        site: Site,
        is_near: &dyn Fn(&Check) -> bool,
        merges: &mut usize,
    ) -> bool {
        let (base, start) = self.address(pointer).base;
        let gives_range = |check: &Check| {
            let checked = self.address(check.lhs);
            let first = checked.offset + i64::from(self.origin(checked.root).offset().unwrap_or(0));
            // `p < end` counts only if a constant has been added to `p`.
            let reached =
                checked.base.1 + i64::from(check.cond == IntCC::UnsignedLessThan && first > 0);
            checked.base.0 == base
                && start + end <= reached
                && self.may_be_end(check)
                && is_near(check)
        };
        if self.checks_of_pointer(base, site).any(gives_range) {
            return true;
        }
        let mut on_way = |pointer, way| {
            merges.checked_sub(1).is_some_and(|left| {
                *merges = left;
                self.signed(pointer) == Some(0)
                    || self.has_range(pointer, start + end, way, is_near, merges)
            })
        };
        let mut choices = self.choices(base).peekable();
        let is_chosen = is_merge(self.func, base)
            && !(self.is_widened() && self.header_of(base).is_some())
            && choices.peek().is_some();
        (is_chosen && choices.all(|(choice, edge)| on_way(choice, edge)))
            || (self.ways_with_pointer_checks(base, site))
                .is_some_and(|all| all.into_iter().all(|it| on_way(base, it)))
    }

    fn may_be_end(&self, check: &Check) -> bool {
        check.rhs.is_some_and(|it| match self.origin(it).object() {
            Some(Pointer::PacketEnd(_)) => self.origin(it).offset() == Some(0),
            object => object.is_none() && self.epoch_of_nearer_end(it).is_none(),
        })
    }

    /// That of the packet, if `limit` is the lesser of its end and a pointer into it.
    pub(super) fn epoch_of_nearer_end(&self, limit: Value) -> Option<u32> {
        let epoch_of = |pointer| match self.origin(pointer).object()? {
            Pointer::Packet(epoch) => Some(epoch),
            _ => None,
        };
        if let Some(operands) = operands_of(self.func, limit, Opcode::Umin) {
            let epoch = operands.into_iter().find_map(epoch_of)?;
            return operands
                .iter()
                .any(|&it| self.is_packet_end(it, epoch))
                .then_some(epoch);
        }
        let choices = || self.choices(limit);
        let epoch = choices().take(MOST_MERGES).find_map(|it| epoch_of(it.0))?;
        let is_end = |it| self.is_packet_end(it, epoch);
        let is_within = |(choice, edge)| {
            let mut checks = self.checks_of_pointer(self.address(choice).root, edge);
            is_end(choice)
                || checks.any(|it| it.lhs == choice && it.rhs.is_some_and(is_end))
                || self.is_within_a_length(choice, epoch, edge)
        };
        (choices().nth(MOST_MERGES).is_none() && choices().all(is_within)).then_some(epoch)
    }

    /// The packet's end, if a check against it shows in truth that `size` bytes lie at the access.
    pub fn end_beyond(&self, reach: &Reach, address: &Address, size: i64) -> Option<Value> {
        let mut prover = self.prover(self.site(reach.inst), Some(reach.epoch));
        let past = prover
            .offset(address)?
            .moved(i64::from(reach.offset) + size)?;
        self.end_beyond_offset(&mut prover, reach, address.root, &past)
            .or_else(|| {
                let (start, moved) =
                    (prover.walk(address.root)).or_else(|| prover.stride(address.root))?;
                let start = self.address(start);
                let past = past.plus(1, &moved)?.plus(1, &prover.offset(&start)?)?;
                self.end_beyond_offset(&mut prover, reach, start.root, &past)
            })
    }

    fn end_beyond_offset(
        &self,
        prover: &mut Prover,
        reach: &Reach,
        root: Value,
        past: &Sum,
    ) -> Option<Value> {
        let site = self.site(reach.inst);
        let is_start = |root| self.is_packet_start(root, reach.epoch);
        let is_end = |&end: &Value| self.is_packet_end(end, reach.epoch);
        let of_other_starts = self.checks_against_end(site).filter(|check| {
            let other = self.address(check.lhs).root;
            other != root && is_start(root) && is_start(other) && check.rhs.iter().any(is_end)
        });
        let of_this_root = (self.checks_of_pointer(root, site))
            .filter(|check| self.address(check.lhs).root == root);
        let excesses = of_this_root.chain(of_other_starts).filter_map(|check| {
            let end = self.end_past_limit(check, reach)?;
            let excess = past
                .clone()
                .plus(-1, &prover.offset(&self.address(check.lhs))?)?;
            Some((
                end,
                excess.moved(-i64::from(check.cond == IntCC::UnsignedLessThan))?,
            ))
        });
        let mut excesses = Vec::from_iter(excesses);
        // One that the ranges decide comes first.
        excesses.sort_by_key(|it| it.1.span().is_none_or(|it| it.max > 0));
        let by_pointers = excesses
            .iter()
            .find_map(|(end, excess)| prover.is_at_most(excess, 0).then_some(*end));
        by_pointers.or_else(|| {
            let mut ends = (self
                .lengths_before(site)
                .filter_map(|it| Some(self.as_packet_length(it)?.0)))
            .chain(self.checks_unequal_to_end(site).filter_map(|it| it.rhs));
            let is_current = self.origin(root).object() == Some(Pointer::Packet(reach.epoch));
            let is_merged = || {
                let is_carried = past.values().any(|it| self.header_of(it).is_some());
                self.end_at(reach)
                    .filter(|it| is_end(it) && (is_carried || is_merge(self.func, root)))
            };
            let end = ends
                .find(is_end)
                .or_else(is_merged)
                .filter(|_| is_current)?;
            prover.start_afresh();
            let place = prover.place_of_root(root)?.plus(1, past)?;
            let excess = place.plus(-1, &prover.packet_length())?;
            prover.is_at_most(&excess, 0).then_some(end)
        })
    }

    /// The packet's end, if the limit of `check` is that, or a pointer that was checked against it.
    fn end_past_limit(&self, check: &Check, reach: &Reach) -> Option<Value> {
        let site = self.site(reach.inst);
        if self.may_be_end(check) {
            return check.rhs;
        } else if self.epoch_of_nearer_end(check.rhs?) == Some(reach.epoch) {
            return self.end_at(reach);
        }
        let (base, offset) = self.address(check.rhs?).base;
        let covers = |other: &&Check| {
            let checked = self.address(other.lhs).base;
            checked.0 == base && checked.1 >= offset && self.may_be_end(other)
        };
        self.checks_of_pointer(base, site).find(covers)?.rhs
    }

    /// Whether `pointer` lies before `end`, or at it, by a check that the verifier has seen.
    pub fn is_checked_before(
        &self,
        [pointer, end]: [Value; 2],
        is_strict: bool,
        site: Site,
    ) -> bool {
        let Some(Pointer::Packet(epoch)) = self.origin(pointer).object() else {
            return false;
        };
        let (base, offset) = self.address(pointer).base;
        let is_near =
            |it| Span::of(&self.bounds(it, site, true).actual).lies_within(0, MOST_PACKET_OFFSET);
        let covers = |check: &Check| {
            let checked = self.address(check.lhs).base;
            checked.0 == base
                && offset + i64::from(is_strict) <= checked.1
                && check.rhs.is_some_and(|it| self.is_packet_end(it, epoch))
                && is_near(check.lhs)
        };
        self.is_packet_end(end, epoch)
            && self.checks_of_pointer(base, site).any(covers)
            && is_near(pointer)
    }

    /// A check that covers `pointer`, though the verifier does not see that the two are related.
    pub fn checked_neighbour(&self, pointer: Value, site: Site) -> Option<Neighbour> {
        let address = self.address(pointer);
        if address.terms.is_empty() || self.is_seen_in_packet(pointer, 0, 1, site) {
            return None;
        }
        self.checks_of_pointer(address.root, site)
            .find_map(|check| {
                let checked = self.address(check.lhs);
                let is_other = checked.root == address.root && checked.base.0 != address.base.0;
                let mut prover =
                    (is_other && self.may_be_end(check)).then(|| self.prover(site, None))?;
                let gap = prover
                    .offset(&address)?
                    .plus(-1, &prover.offset(&checked)?)?
                    .as_constant()?;
                (gap < 0).then_some(Neighbour {
                    base: checked.base.0,
                    checked: checked.base.1,
                    distance: checked.base.1 + gap,
                })
            })
    }

    /// A loaded pointer to the packet's end that is at hand at the access.
    pub fn end_at(&self, reach: &Reach) -> Option<Value> {
        let site = self.site(reach.inst);
        let load = |end| self.site(self.func.dfg.value_def(end).unwrap_inst());
        let earlier = &self.ends[..self
            .ends
            .partition_point(|&it| load(it).position < site.position)];
        (earlier.iter().rev().take(MOST_MERGES).copied()).find(|&it| {
            self.origin(it).object() == Some(Pointer::PacketEnd(reach.epoch))
                && self.dominates(load(it), site)
        })
    }
}
