//! How far a pointer lies from the start of its object, and what keeps that within the packet.

use cranelift_codegen::ir::Value;

use super::{Prover, Sum, Variable};
use crate::analysis::accesses::checks::Check;
use crate::analysis::accesses::length::MOST_PACKET_LENGTH;
use crate::analysis::accesses::{Accesses, Pointer, Span};

const MOST_CHECKS: usize = 2;

/// No kernel lets a packet pointer go further. This only keeps a sum from overflowing.
const MOST_PLACE: i64 = 1 << 48;

/// How often all lengths are gone through, as those that may be negative come to light.
const MOST_ROUNDS: usize = 4;

impl Accesses<'_> {
    /// Whether `length` is the packet's end, less a pointer that has not passed it.
    pub(super) fn is_natural_length(&self, length: Value) -> bool {
        if self.as_packet_length(length).is_none() {
            return false;
        } else if self.doubtful_lengths.borrow().is_none() {
            self.find_doubtful_lengths();
        }
        (self.doubtful_lengths.borrow().as_ref()).is_some_and(|it| !it.contains(&length))
    }

    /// The proof for each may suppose the same of any that was computed before it.
    fn find_doubtful_lengths(&self) {
        let doubt = |length| {
            self.doubtful_lengths
                .borrow_mut()
                .get_or_insert_default()
                .insert(length)
        };
        let is_proved = |length| {
            let (end, from) = self.as_packet_length(length)?;
            let Pointer::PacketEnd(epoch) = self.origin(end).object()? else {
                return None;
            };
            let site = self.site(self.func.dfg.value_def(length).inst()?);
            let mut prover = self.prover(site, Some(epoch));
            prover.excess(from).filter(|it| prover.holds(it))
        };
        self.doubtful_lengths.replace(Some(Default::default()));
        for _ in 0..MOST_ROUNDS {
            let is_refuted =
                |&&it: &&Value| self.is_natural_length(it) && is_proved(it).is_none() && doubt(it);
            if self.lengths.iter().filter(is_refuted).count() == 0 {
                return;
            }
        }
        self.lengths.iter().for_each(|&it| _ = doubt(it));
    }
}

impl Prover<'_, '_> {
    pub fn place(&mut self, pointer: Value) -> Option<Sum> {
        let address = self.accesses.address(pointer);
        (self.place_of_root(address.root)?).plus(1, &self.offset(&address)?)
    }

    pub fn place_of_root(&mut self, root: Value) -> Option<Sum> {
        // Checks against the packet's end are of the pointer itself.
        let may_walk = self.epoch.is_none() && self.accesses.origin(root).offset().is_none();
        let Some((start, moved)) = may_walk.then(|| self.walk(root)).flatten() else {
            return self.own_place(root);
        };
        let start = self.accesses.address(start);
        moved
            .plus(1, &self.offset(&start)?)?
            .plus(1, &self.own_place(start.root)?)
    }

    fn own_place(&mut self, root: Value) -> Option<Sum> {
        let origin = self.accesses.origin(root);
        if let Some(offset) = origin.offset() {
            if self
                .epoch
                .is_some_and(|it| self.accesses.is_packet_start(root, it))
            {
                self.start = Some(root);
            }
            return Some(Sum::of_constant(offset.into()));
        }
        let mut span = Span::of(&self.accesses.bounds(root, self.site, true).actual);
        if let Pointer::Packet(_) = origin.object()? {
            (span.min, span.max) = (span.min.max(-MOST_PLACE), span.max.min(MOST_PLACE));
        }
        Some(Sum::of_variable(Variable::Place(root), span))
    }

    /// How far the first of two pointers into one object lies beyond the second.
    pub fn distance(&mut self, [a, b]: [Value; 2]) -> Option<Sum> {
        let [first, second] = [a, b].map(|it| self.accesses.address(it));
        match first.root == second.root {
            true => self.offset(&first)?.plus(-1, &self.offset(&second)?),
            false => self.place(a)?.plus(-1, &self.place(b)?),
        }
    }

    pub fn packet_length(&self) -> Sum {
        let max = MOST_PACKET_LENGTH;
        Sum::of_variable(Variable::PacketLength, Span { min: 0, max })
    }

    /// How far `pointer` lies beyond the packet's end.
    pub fn excess(&mut self, pointer: Value) -> Option<Sum> {
        let excess = self.place(pointer)?.plus(-1, &self.packet_length())?;
        excess.span().map(|_| excess)
    }

    /// The facts that keep `root`, or what is made from it, from passing the packet's end.
    pub(super) fn add_ends(&mut self, root: Value, facts: &mut Vec<Sum>) {
        let accesses = self.accesses;
        let is_current = |&it: &u32| accesses.origin(root).object() == Some(Pointer::Packet(it));
        let Some(epoch) = self.epoch.filter(is_current) else {
            return;
        };
        let is_of_end = |check: &&Check| {
            check
                .rhs
                .is_some_and(|it| accesses.is_packet_end(it, epoch))
        };
        let ordered = self
            .sites()
            .flat_map(|it| accesses.checks_of_pointer(root, it));
        let is_of_nearer_end = |check: &&Check| {
            check.rhs.and_then(|it| accesses.epoch_of_nearer_end(it)) == Some(epoch)
        };
        for check in (ordered.filter(|it| is_of_end(it) || is_of_nearer_end(it))).take(MOST_CHECKS)
        {
            let gap = i64::from(check.cond == check.cond.without_equal());
            facts.extend(self.excess(check.lhs).and_then(|it| it.moved(gap)));
        }
        let within = self
            .sites()
            .flat_map(|it| accesses.checks_of_pointer(root, it));
        let pairs = within.filter_map(|it| Some((it, [it.lhs, it.rhs?])));
        for (check, pair) in pairs.filter(|it| accesses.are_near(it.1)).take(MOST_CHECKS) {
            if !self.takes_rare_facts() {
                break;
            }
            facts.extend(
                self.distance(pair)
                    .and_then(|it| self.at_most(it, -i64::from(check.is_unequal()))),
            );
        }
        let unequal = self
            .sites()
            .flat_map(|it| accesses.checks_unequal_to_end(it));
        if let Some(check) = unequal
            .filter(is_of_end)
            .find(|it| accesses.address(it.lhs).root == root)
            && let Some(excess) = self.excess(check.lhs)
            && self.holds(&excess)
        {
            facts.extend(excess.moved(1));
        }
    }
}
