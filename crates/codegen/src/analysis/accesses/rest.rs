//! The comparisons of what is left of the packet, as statements about a pointer into it.
//!
//! `end - start - 14 >= n` says that `start + n + 14 <= end`, if none of its steps wraps.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::length::MOST_PACKET_LENGTH;
use super::{Accesses, Address, MOST_PACKET_OFFSET, Pointer, Site, Span};
use crate::clif::{definition, is_equality};

/// How many instructions a sum is followed through, on any one way.
const MOST_LEVELS: u32 = 6;

const MOST_TERMS: usize = 4;

/// `root + terms + offset`. Each term is short, and has no sign whatever its type.
pub(crate) struct Position {
    pub root: Value,
    /// In order.
    pub terms: SmallVec<[Value; 2]>,
    pub offset: i64,
}

/// A comparison that tells whether `past` is at most the packet's `end`.
pub(crate) struct RestTest {
    pub inst: Inst,
    /// Its operand that is made from the packet's length.
    pub rest: Value,
    pub past: Position,
    pub end: Value,
    /// What it gives if so.
    pub outcome: bool,
}

impl Accesses<'_> {
    pub fn has_lengths(&self) -> bool {
        !self.lengths.is_empty()
    }

    pub fn as_rest_test(&self, inst: Inst) -> Option<RestTest> {
        let InstructionData::IntCompare { cond, args, .. } = self.func.dfg.insts[inst] else {
            return None;
        };
        let site = self.site(inst);
        let sides = [(cond, args), (cond.swap_args(), [args[1], args[0]])];
        sides.into_iter().find_map(|(cond, [rest, needed])| {
            let (end, mut past) = self.as_rest(rest, site, MOST_LEVELS)?;
            let is_signed = cond != cond.unsigned();
            (!is_equality(cond) && (is_signed || self.is_length(rest, site))).then_some(())?;
            self.add_short(&mut past, needed, site, MOST_LEVELS)?;
            past.terms.sort_unstable();
            let outcome = cond.unsigned().without_equal() == IntCC::UnsignedGreaterThan;
            past.offset += i64::from(outcome == (cond == cond.without_equal()));
            Some(RestTest {
                inst,
                rest,
                past,
                end,
                outcome,
            })
        })
    }

    /// Whether `value` is the packet's length, less some short numbers.
    pub fn is_rest(&self, value: Value, site: Site) -> bool {
        self.as_rest(value, site, MOST_LEVELS).is_some()
    }

    pub fn position(&self, address: &Address, site: Site) -> Option<Position> {
        let mut position = Position {
            root: address.root,
            terms: SmallVec::new(),
            offset: address.offset,
        };
        for term in &address.terms {
            (!term.is_subtracted).then_some(())?;
            self.add_short(&mut position, term.value, site, MOST_LEVELS)?;
        }
        position.terms.sort_unstable();
        Some(position)
    }

    /// Whether only their offsets differ.
    pub fn are_alike(&self, a: &Position, b: &Position) -> bool {
        let are_starts = || match self.origin(a.root).object() {
            Some(Pointer::Packet(epoch)) => {
                [a, b].iter().all(|it| self.is_packet_start(it.root, epoch))
            }
            _ => false,
        };
        a.terms == b.terms && (a.root == b.root || are_starts())
    }

    /// The packet's end, and the place from which `value`, read with a sign, leads to it.
    fn as_rest(&self, value: Value, site: Site, levels: u32) -> Option<(Value, Position)> {
        let levels = levels.checked_sub(1)?;
        matches!(self.ty(value), I32 | I64).then_some(())?;
        if let Some((end, from)) = self.as_packet_length(value) {
            let is_exact = match self.ty(value) {
                I64 => self.stays_near(from),
                _ => self.origin(from).offset() == Some(0),
            };
            return Some((
                end,
                self.position(&self.address(from), site)
                    .filter(|_| is_exact)?,
            ));
        }
        match definition(self.func, value)? {
            InstructionData::Unary {
                opcode: Opcode::Ireduce | Opcode::Uextend | Opcode::Sextend,
                arg,
            } => (self.as_rest(arg, site, levels)).filter(|_| self.is_length(arg, site)),
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args: [whole, by],
            } => {
                let by = self
                    .signed(by)
                    .filter(|it| (-MOST_PACKET_OFFSET..0).contains(it))?;
                let (end, mut from) = self.as_rest(whole, site, levels)?;
                from.offset -= by;
                Some((end, from))
            }
            InstructionData::Binary {
                opcode: Opcode::Isub,
                args: [whole, taken],
            } => {
                let (end, mut from) = self.as_rest(whole, site, levels)?;
                self.add_short(&mut from, taken, site, levels)?;
                Some((end, from))
            }
            _ => None,
        }
    }

    /// Whether it is the same number with a sign or none, in a word or in half of one.
    fn is_length(&self, value: Value, site: Site) -> bool {
        Span::of(&self.bounds(value, site, true).actual).lies_within(0, MOST_PACKET_LENGTH)
    }

    /// Adds the terms of a sum, each in its narrowest form, so that two ways of writing it meet.
    fn add_short(&self, to: &mut Position, value: Value, site: Site, levels: u32) -> Option<()> {
        let is_short = |value| {
            self.ty(value).bits() <= 64
                && self.origin(value).object().is_none()
                && Span::of(&self.bounds(value, site, false).actual)
                    .lies_within(0, MOST_PACKET_OFFSET)
        };
        let levels = levels.checked_sub(1).filter(|_| is_short(value))?;
        let is_wide = self.ty(value).bits() >= 32;
        match definition(self.func, value) {
            _ if let Some(number @ 0..) = self.signed(value) => to.offset += number,
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) => self.add_short(to, arg, site, levels)?,
            Some(InstructionData::Binary {
                opcode: Opcode::Iadd,
                args,
            }) if is_wide && args.into_iter().all(is_short) => {
                (args.iter()).try_for_each(|&it| self.add_short(to, it, site, levels))?
            }
            _ => to.terms.push(value),
        }
        (to.terms.len() <= MOST_TERMS).then_some(())
    }
}
