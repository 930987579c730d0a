//! How much of the packet is known to follow a pointer.
//!
//! The verifier carries a check only to the pointers that differ from the checked one by a constant.
//! In truth it also covers any other that is no further on.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::address::MOST_MERGES;
use super::checks::Check;
use super::{Accesses, Address, Pointer, Reach, Site, Span};
use crate::clif::{definition, is_merge};

/// The verifier gives a packet pointer no range beyond this.
pub(crate) const MOST_PACKET_OFFSET: i64 = 0xffff;

/// How many instructions of an offset are taken apart.
const MOST_STEPS: u32 = 24;

/// A sum of numbers, which wraps only at 64 bits. Each is a value, and whether it is read with a sign.
/// The packet's end stands for its length.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub parts: SmallVec<[((Value, bool), i64); 4]>,
    pub constant: i64,
}

impl Sum {
    pub fn include(&mut self, part: (Value, bool), factor: i64) {
        match self.parts.iter_mut().find(|it| it.0 == part) {
            Some(known) => known.1 += factor,
            None => self.parts.push((part, factor)),
        }
    }
}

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

    pub(super) fn greatest(&self, sum: &Sum, site: Site) -> Option<i64> {
        let mut parts = sum.parts.iter().filter(|it| it.1 != 0);
        parts.try_fold(sum.constant, |most, &((value, is_signed), factor)| {
            let is_number = self.origin(value).object().is_none();
            let span = self
                .small_span(value, is_signed, site)
                .filter(|_| is_number)?;
            Some(most + factor * if factor > 0 { span.max } else { span.min })
        })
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

    pub(super) fn small_span(&self, value: Value, is_signed: bool, site: Site) -> Option<Span> {
        Some(Span::of(&self.bounds(value, site, is_signed).actual))
            .filter(|it| it.lies_within(-(1 << 32), 1 << 32))
    }

    pub(super) fn add_address(
        &self,
        sum: &mut Sum,
        address: &Address,
        factor: i64,
        site: Site,
    ) -> Option<()> {
        sum.constant += factor * address.offset;
        (address.terms.iter()).try_for_each(|term| {
            let factor = if term.is_subtracted { -factor } else { factor };
            self.add_number(sum, (term.value, true), factor, site)
        })
    }

    pub(super) fn add_number(
        &self,
        sum: &mut Sum,
        part: (Value, bool),
        factor: i64,
        site: Site,
    ) -> Option<()> {
        self.add(sum, part, factor, site, &mut { MOST_STEPS })
    }

    fn add(
        &self,
        sum: &mut Sum,
        part @ (value, is_signed): (Value, bool),
        factor: i64,
        site: Site,
        steps: &mut u32,
    ) -> Option<()> {
        // A whole word wraps as the address does, and needs a range only if it does not cancel.
        let span = match self.small_span(value, is_signed, site) {
            None if self.ty(value) == I64 => Span {
                min: i64::MIN,
                max: i64::MAX,
            },
            span => span?,
        };
        *steps = steps.checked_sub(1)?;
        match definition(self.func, value) {
            _ if let Some((end, from)) = self.as_packet_length(value) => {
                sum.include((end, true), factor);
                self.add_address(sum, &self.address(from), -factor, site)?;
            }
            _ if span.min == span.max => sum.constant += factor * span.min,
            Some(InstructionData::Unary {
                opcode: opcode @ (Opcode::Uextend | Opcode::Sextend),
                arg,
            }) if opcode == Opcode::Uextend || is_signed => {
                self.add(sum, (arg, opcode == Opcode::Sextend), factor, site, steps)?;
            }
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            }) if self.ty(value) == I64 || self.cannot_wrap(args, is_signed, site) => {
                (self.terms_of(args, is_signed).into_iter())
                    .try_for_each(|term| self.add(sum, term, factor, site, steps))?;
            }
            Some(InstructionData::Binary {
                opcode: Opcode::Isub,
                args: [a, b],
            }) if self.ty(value) == I64 => {
                self.add(sum, (a, true), factor, site, steps)?;
                self.add(sum, (b, true), -factor, site, steps)?;
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Ireduce,
                arg,
            }) if self
                .small_span(arg, true, site)
                .is_some_and(|it| it.lies_within(0, (1 << (self.ty(value).bits() - 1)) - 1)) =>
            {
                self.add(sum, (arg, true), factor, site, steps)?;
            }
            _ if let Some(operand) = self.unclamped(value, site) => {
                self.add(sum, (operand, is_signed), factor, site, steps)?;
            }
            _ => {
                // With its sign bit clear, it is the same number either way.
                let is_natural = span.min >= 0
                    && (is_signed || span.max < 1 << (self.ty(value).bits() - 1).min(62));
                sum.include(if is_natural { (value, false) } else { part }, factor);
            }
        }
        Some(())
    }

    /// The operand of a clamp or a mask that changes nothing.
    fn unclamped(&self, value: Value, site: Site) -> Option<Value> {
        let InstructionData::Binary {
            opcode,
            args: [operand, most],
        } = definition(self.func, value)?
        else {
            return None;
        };
        let most = self.signed(most).filter(|&it| it >= 0)?;
        let is_clamp = opcode == Opcode::Umin
            || (opcode == Opcode::Band && (most as u64 + 1).is_power_of_two());
        (is_clamp && self.small_span(operand, false, site)?.lies_within(0, most)).then_some(operand)
    }

    /// A constant is read with its sign, since a subtraction of one is written as a sum.
    fn terms_of(&self, args: [Value; 2], is_signed: bool) -> [(Value, bool); 2] {
        args.map(|it| (it, is_signed || self.signed(it).is_some()))
    }

    fn cannot_wrap(&self, args: [Value; 2], is_signed: bool, site: Site) -> bool {
        let [Some(a), Some(b)] = self
            .terms_of(args, is_signed)
            .map(|it| self.small_span(it.0, it.1, site))
        else {
            return false;
        };
        let ty = self.ty(args[0]);
        let (size, sum) = (
            1 << ty.bits().min(32),
            Span {
                min: a.min + b.min,
                max: a.max + b.max,
            },
        );
        if is_signed {
            sum.lies_within(-size / 2, size / 2 - 1)
        } else {
            sum.lies_within(0, size - 1)
        }
    }
}
