//! How much of the packet is known to follow a pointer.
//!
//! The verifier carries a check only to the pointers that differ from the checked one by a constant.
//! In truth it also covers any other that is no further on.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;

use super::address::MOST_MERGES;
use super::checks::Check;
use super::sums::Sum;
use super::{Accesses, Address, Pointer, Reach, Site, Span};
use crate::clif::is_merge;

/// The verifier gives a packet pointer no range beyond this.
pub(crate) const MOST_PACKET_OFFSET: i64 = 0xffff;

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
        self.has_range(pointer, offset + size, site, &is_near, &mut { MOST_MERGES })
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
        let mut choices = self.choices(base).peekable();
        is_merge(self.func, base)
            && choices.peek().is_some()
            && choices.all(|(choice, edge)| {
                merges.checked_sub(1).is_some_and(|left| {
                    *merges = left;
                    self.signed(choice) == Some(0)
                        || self.has_range(choice, start + end, edge, is_near, merges)
                })
            })
    }

    fn may_be_end(&self, check: &Check) -> bool {
        check
            .rhs
            .map(|it| self.origin(it))
            .is_some_and(|it| match it.object() {
                Some(Pointer::PacketEnd(_)) => it.offset() == Some(0),
                object => object.is_none(),
            })
    }

    /// The packet's end, if a check against it shows in truth that `size` bytes lie at the access.
    pub fn end_beyond(&self, reach: &Reach, address: &Address, size: i64) -> Option<Value> {
        let site = self.site(reach.inst);
        let is_current = |value, object| {
            self.origin(value).object() == Some(object) && !is_merge(self.func, value)
        };
        let is_start = |root| {
            is_current(root, Pointer::Packet(reach.epoch)) && self.origin(root).offset() == Some(0)
        };
        let of_any_start = self.checks_against_end(site).filter(|check| {
            is_start(address.root)
                && is_start(self.address(check.lhs).root)
                && check
                    .rhs
                    .is_some_and(|it| is_current(it, Pointer::PacketEnd(reach.epoch)))
        });
        let of_this_root = (self.checks_of_pointer(address.root, site))
            .filter(|check| self.address(check.lhs).root == address.root);
        let by_pointers = of_this_root.chain(of_any_start).find_map(|check| {
            let (end, mut excess) = (self.end_past_limit(check, site)?, Sum::default());
            self.add_address(&mut excess, &self.address(check.lhs), -1, site)?;
            self.add_address(&mut excess, address, 1, site)?;
            let most = self.greatest(&excess, site)? + i64::from(reach.offset) + size
                - i64::from(check.cond == IntCC::UnsignedLessThan);
            (most <= 0).then_some(end)
        });
        by_pointers
            .or_else(|| is_start(address.root).then(|| self.end_by_length(reach, address, size))?)
    }

    /// The packet's end, if the limit of `check` is that, or a pointer that was checked against it.
    fn end_past_limit(&self, check: &Check, site: Site) -> Option<Value> {
        if self.may_be_end(check) {
            return check.rhs;
        }
        let (base, offset) = self.address(check.rhs?).base;
        let covers = |other: &&Check| {
            let checked = self.address(other.lhs).base;
            checked.0 == base && checked.1 >= offset && self.may_be_end(other)
        };
        self.checks_of_pointer(base, site).find(covers)?.rhs
    }

    /// A check that covers `pointer`, though the verifier does not see that the two are related.
    pub fn checked_neighbour(&self, pointer: Value, site: Site) -> Option<Neighbour> {
        let address = self.address(pointer);
        if address.terms.is_empty() || self.is_seen_in_packet(pointer, 0, 1, site) {
            return None;
        }
        self.checks_of_pointer(address.root, site)
            .find_map(|check| {
                let (checked, mut gap) = (self.address(check.lhs), Sum::default());
                self.add_address(&mut gap, &checked, -1, site)?;
                self.add_address(&mut gap, &address, 1, site)?;
                let is_short_of_check = gap.parts.iter().all(|it| it.1 == 0) && gap.constant < 0;
                let is_other = checked.root == address.root && checked.base.0 != address.base.0;
                (is_short_of_check && is_other && self.may_be_end(check)).then_some(Neighbour {
                    base: checked.base.0,
                    checked: checked.base.1,
                    distance: checked.base.1 + gap.constant,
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
