//! The comparisons of what is left of the packet, as statements about a pointer into it.
//!
//! `end - start - 14 >= n` says that `start + n + 14 <= end`, if none of its steps wraps.

mod passed;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) use self::passed::PassedTest;
use super::length::MOST_PACKET_LENGTH;
use super::{Accesses, Address, MOST_PACKET_OFFSET, Pointer, Site, Span};
use crate::clif::{definition, is_equality, operands_of};

/// How many instructions a sum is followed through, on any one way.
const MOST_LEVELS: u32 = 10;

const MOST_TERMS: usize = 4;

const LEAST_STEP: i64 = -MOST_PACKET_OFFSET;

/// How many values one length is traced through, and how many of a block's parameters are tried for its pointer.
const MOST_STEPS: u32 = 48;
const MOST_PARAMS: usize = 8;

/// A block's parameter is `end - (pointer + offset)`, where the pointer is another of that block.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct MergedRest {
    end: Value,
    pointer: Value,
    offset: i64,
}

/// Those that have been shown, each with whether it may wrap.
pub(super) type MergedRests = FxHashMap<Value, (MergedRest, bool)>;

#[derive(Default)]
struct Trace {
    steps: u32,
    /// A loop carries it in 32 bits, and enough turns beyond the end would make those wrap.
    may_wrap: bool,
    /// Those of which the first edge has been read.
    supposed: Vec<(Value, MergedRest)>,
}

/// `root + terms + offset`. Each term is short, and has no sign whatever its type.
#[derive(Clone)]
pub(crate) struct Position {
    pub root: Value,
    /// In order.
    pub terms: SmallVec<[Value; 2]>,
    pub offset: i64,
}

impl Position {
    fn at(root: Value, offset: i64) -> Self {
        let terms = SmallVec::new();
        Self {
            root,
            terms,
            offset,
        }
    }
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
    /// It reads no sign or may wrap, and tells that only if this has not passed the end.
    supposes: Option<Position>,
}

impl Accesses<'_> {
    pub fn has_lengths(&self) -> bool {
        !self.lengths.is_empty()
    }

    /// If `inst` gives `outcome` where enough is left.
    fn as_rest_test(&self, inst: Inst, outcome: bool) -> Option<RestTest> {
        let InstructionData::IntCompare { cond, args, .. } = self.func.dfg.insts[inst] else {
            return None;
        };
        let site = self.site(inst);
        (!is_equality(cond)).then_some(())?;
        let sides = [(cond, args), (cond.swap_args(), [args[1], args[0]])];
        sides.into_iter().find_map(|(cond, [rest, needed])| {
            let is_greater = cond.unsigned().without_equal() == IntCC::UnsignedGreaterThan;
            (outcome == is_greater).then_some(())?;
            let (end, mut past, may_wrap) = self.traced_rest(rest, site)?;
            let is_doubtful = may_wrap || (cond == cond.unsigned() && !self.is_length(rest, site));
            let supposes = is_doubtful.then(|| past.clone());
            self.add_short(&mut past, needed, site, MOST_LEVELS)?;
            past.offset += i64::from(outcome == (cond == cond.without_equal()));
            Some(RestTest {
                inst,
                rest,
                past,
                end,
                outcome,
                supposes,
            })
        })
    }

    /// Whether `value` is the packet's length, less some short numbers.
    pub fn is_rest(&self, value: Value, site: Site) -> bool {
        self.traced_rest(value, site).is_some()
    }

    pub fn position(&self, address: &Address, site: Site) -> Option<Position> {
        let mut position = Position::at(address.root, address.offset);
        for term in &address.terms {
            (!term.is_subtracted).then_some(())?;
            self.add_short(&mut position, term.value, site, MOST_LEVELS)?;
        }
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

    /// The packet's end, the place from which `value` leads to it if it is read with a sign, and whether it may wrap.
    fn traced_rest(&self, value: Value, site: Site) -> Option<(Value, Position, bool)> {
        let mut trace = Trace::default();
        let found = self.as_rest(value, site, &mut trace);
        let shown = trace
            .supposed
            .iter()
            .map(|it| (it.0, (it.1, trace.may_wrap)));
        self.merged_rests.borrow_mut().extend(shown);
        found.map(|(end, from)| (end, from, trace.may_wrap))
    }

    fn as_rest(&self, value: Value, site: Site, trace: &mut Trace) -> Option<(Value, Position)> {
        trace.steps = Some(trace.steps + 1).filter(|&it| it <= MOST_STEPS)?;
        matches!(self.ty(value), I32 | I64).then_some(())?;
        if let Some((end, from)) = self.as_packet_length(value) {
            let is_exact = match self.ty(value) {
                I64 => self.stays_near(from),
                _ => self.origin(from).offset() == Some(0),
            };
            let from = self.position(&self.address(from), site)?;
            return is_exact.then_some((end, from));
        }
        let Some(data) = definition(self.func, value) else {
            let merged = self.as_merged_rest(value, trace)?;
            return Some((merged.end, Position::at(merged.pointer, merged.offset)));
        };
        match data {
            InstructionData::Unary {
                opcode: Opcode::Ireduce | Opcode::Uextend | Opcode::Sextend,
                arg,
            } => (self.as_rest(arg, site, trace)).filter(|_| self.is_length(arg, site)),
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args: [whole, by],
            } => {
                let by = self.signed(by).filter(|it| (LEAST_STEP..0).contains(it))?;
                let (end, mut from) = self.as_rest(whole, site, trace)?;
                from.offset -= by;
                Some((end, from))
            }
            InstructionData::Binary {
                opcode: Opcode::Isub,
                args: [whole, taken],
            } => {
                let (end, mut from) = self.as_rest(whole, site, trace)?;
                self.add_short(&mut from, taken, site, MOST_LEVELS)?;
                Some((end, from))
            }
            _ => None,
        }
    }

    /// Every edge must keep the two in step. What is left supposed at the end has been shown.
    fn as_merged_rest(&self, rest: Value, trace: &mut Trace) -> Option<MergedRest> {
        if let Some(&(found, may_wrap)) = self.merged_rests.borrow().get(&rest) {
            trace.may_wrap |= may_wrap;
            return Some(found);
        } else if let Some(&(_, found)) = trace.supposed.iter().find(|it| it.0 == rest) {
            return Some(found);
        }
        trace.may_wrap |= self.ty(rest) != I64 && self.header_of(rest).is_some();
        let params = self.params(self.home(rest)).take(MOST_PARAMS);
        let mut pointers =
            params.filter(|&it| self.ty(it) == I64 && self.origin(it).is_in_packet());
        pointers.find_map(|pointer| {
            let count = trace.supposed.len();
            let mut edges = self.choices(rest).zip(self.choices(pointer));
            let found = edges.try_fold(None, |earlier, ((left, edge), (passed, _))| {
                let (end, from) = self.as_rest(left, edge, trace)?;
                let place = self.position(&self.address(passed), edge)?;
                let offset = from.offset - place.offset;
                let found = MergedRest {
                    end,
                    pointer,
                    offset,
                };
                (trace.supposed).extend(earlier.is_none().then_some((rest, found)));
                (self.are_alike(&from, &place) && earlier.is_none_or(|it| it == found))
                    .then_some(Some(found))
            });
            found.flatten().or_else(|| {
                trace.supposed.truncate(count);
                None
            })
        })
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
        let sum =
            operands_of(self.func, value, Opcode::Iadd).filter(|it| is_wide && is_short(it[0]));
        match (definition(self.func, value), sum) {
            _ if let Some(number @ 0..) = self.signed(value) => to.offset += number,
            (
                Some(InstructionData::Unary {
                    opcode: Opcode::Uextend,
                    arg,
                }),
                _,
            ) => self.add_short(to, arg, site, levels)?,
            (_, Some([term, by])) if let Some(by @ LEAST_STEP..0) = self.signed(by) => {
                to.offset += by;
                self.add_short(to, term, site, levels)?
            }
            (_, Some(terms)) if is_short(terms[1]) => {
                (terms.iter()).try_for_each(|&it| self.add_short(to, it, site, levels))?
            }
            _ => (to.terms).insert(to.terms.partition_point(|&it| it < value), value),
        }
        (to.terms.len() <= MOST_TERMS).then_some(())
    }
}
