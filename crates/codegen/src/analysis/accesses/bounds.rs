//! The range of a value at one place: what is true, and what the verifier sees.
//!
//! It is computed when it is asked for, from the operands and the checks. What is true of an
//! operand holds wherever it was learned. The verifier knows only what it knew of the operand when
//! the value was computed.
//!
//! Only the low bits of a narrow value's range mean anything. A pointer's range is its offset.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, ValueDef};

use super::checks::{Check, MOST_LINKS};
use super::{Accesses, Address, Site};
use crate::clif::{access_type, constant, definition, is_merge};
use crate::target::Quirk;
use crate::unit::{Callee, Intrinsic};
use crate::value::numbers::{jump_cond, truncated, width};
use crate::value::{Known, Order, Range, is_signed};

/// How many values one question looks at, and how deep. Beyond that nothing is known.
const MOST_STEPS: u32 = 400;
const MOST_DEPTH: u32 = 48;

/// The least and the greatest of some numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub min: i64,
    pub max: i64,
}

impl Span {
    pub fn of(range: &Range) -> Self {
        let interval = range.interval(Order::S64);
        Self {
            min: interval.min as i64,
            max: interval.max as i64,
        }
    }

    pub fn plus(self, by: i64) -> Self {
        Self {
            min: self.min.saturating_add(by),
            max: self.max.saturating_add(by),
        }
    }

    /// Whether it is between `least` and `most`. An empty one, in code that never runs, is not.
    pub fn lies_within(self, least: i64, most: i64) -> bool {
        least <= self.min && self.min <= self.max && self.max <= most
    }

    pub fn width(self) -> u64 {
        self.max.abs_diff(self.min)
    }
}

pub(super) struct Question<'a, 'b> {
    pub accesses: &'a Accesses<'b>,
    pub steps: u32,
    depth: u32,
    /// What the parameters of the loops that are being looked at are supposed to be.
    pub supposed: Vec<(Value, Known)>,
    /// The places at which two checks of one value cannot both hold.
    contradictions: Vec<Site>,
}

impl<'b> Accesses<'b> {
    fn question(&self) -> Question<'_, 'b> {
        Question {
            accesses: self,
            steps: MOST_STEPS,
            depth: 0,
            supposed: Vec::new(),
            contradictions: Vec::new(),
        }
    }

    /// The range of a number, extended to 64 bits, or the offset of a pointer into its object.
    pub fn bounds(&self, value: Value, site: Site, is_signed: bool) -> Known {
        extended(
            self.question().of(value, site, site),
            self.ty(value),
            is_signed,
        )
    }

    /// The range that the sum of an address's variables would have, if it were computed at `site`.
    pub fn bounds_of_terms(&self, address: &Address, site: Site) -> Known {
        let mut question = self.question();
        (address.terms.iter()).fold(Known::constant(0), |sum, term| {
            let op = if term.is_subtracted {
                AluOp::Sub
            } else {
                AluOp::Add
            };
            followed(op, Width::W64, sum, question.of(term.value, site, site))
        })
    }

    /// Whether the checks of `value` show that `site` is never reached.
    pub fn is_contradicted(&self, value: Value, site: Site) -> bool {
        let mut question = self.question();
        question.of(value, site, site);
        question.contradictions.contains(&site)
    }

    /// Whether anything may be known of `value` beyond its type. This is quicker than its bounds.
    pub fn is_narrowed(&self, value: Value, site: Site) -> bool {
        let is_computed = definition(self.func, value)
            .is_none_or(|it| !it.opcode().can_load() && !it.opcode().is_call());
        is_computed
            || self
                .checks_of(value, site)
                .any(|it| !matches!(it.cond, IntCC::NotEqual))
    }

    /// Whether `lhs cond rhs` never holds, and the verifier would learn no bound from the test: it
    /// sees so too, or the test is for equality.
    pub fn rules_out(&self, lhs: Value, cond: IntCC, rhs: u64, site: Site) -> bool {
        let (ty, cond) = (self.ty(lhs), jump_cond(cond));
        let before = self.bounds(lhs, site, is_signed(cond));
        let excludes = |range| !admits(range, ty, cond, Known::constant(rhs).actual);
        !before.exact && excludes(before.actual) && (cond == JumpCond::Eq || excludes(before.seen))
    }
}

fn extend(range: Range, ty: Type, signed: bool) -> Range {
    match ty.bits() {
        bits @ ..64 => range.extend(Order { bits, signed }),
        _ => range,
    }
}

pub(super) fn extended(known: Known, ty: Type, signed: bool) -> Known {
    known.map(|range| extend(range, ty, signed))
}

/// The result of an operation that the verifier follows as well as we do.
fn followed(op: AluOp, width: Width, lhs: Known, rhs: Known) -> Known {
    let actual = Range::apply(op, width, &lhs.actual, &rhs.actual);
    let is_all_seen = lhs.actual == lhs.seen && rhs.actual == rhs.seen;
    Known {
        actual,
        seen: if is_all_seen {
            actual
        } else {
            Range::apply(op, width, &lhs.seen, &rhs.seen)
        },
        exact: lhs.exact && rhs.exact,
    }
}

/// Of two descriptions of one value, as much as one range can hold.
fn both(a: Range, b: Range, ty: Type) -> Range {
    if ty.bits() == 64 {
        return a.intersect(b);
    }
    let [unsigned, signed] = [false, true].map(|it| extend(a, ty, it).intersect(extend(b, ty, it)));
    if Span::of(&signed).width() < Span::of(&unsigned).width() {
        signed
    } else {
        unsigned
    }
}

/// A narrow value is in one range, whether it is held with its sign or without.
pub(super) fn either(a: Known, b: Known, ty: Type) -> Known {
    let union = |a, b| {
        let [unsigned, signed] = [false, true].map(|it| extend(a, ty, it).union(extend(b, ty, it)));
        if Span::of(&signed).width() < Span::of(&unsigned).width() {
            signed
        } else {
            unsigned
        }
    };
    Known {
        actual: union(a.actual, b.actual),
        seen: union(a.seen, b.seen),
        exact: a.exact && b.exact,
    }
}

fn admits(range: Range, ty: Type, cond: JumpCond, rhs: Range) -> bool {
    let in_order = |order: Order| {
        extend(range, ty, order.signed).admits(cond, order, &extend(rhs, ty, order.signed))
    };
    match cond {
        JumpCond::Eq | JumpCond::Ne => in_order(Order::S64) && in_order(Order::U64),
        _ => in_order(if is_signed(cond) {
            Order::S64
        } else {
            Order::U64
        }),
    }
}

fn refined(range: Range, ty: Type, cond: JumpCond, rhs: Range) -> Range {
    // A test of equality is read in the order in which the range is tighter.
    let signed = is_signed(cond)
        || (matches!(cond, JumpCond::Eq | JumpCond::Ne)
            && Span::of(&extend(range, ty, true)).width()
                < Span::of(&extend(range, ty, false)).width());
    let narrowed =
        extend(range, ty, signed).refine(cond, Width::W64, &extend(rhs, ty, signed), true);
    both(narrowed, range, ty)
}

impl Question<'_, '_> {
    /// What is true of `value` at `now`, and what the verifier knew of it at `then`.
    pub fn of(&mut self, value: Value, now: Site, then: Site) -> Known {
        let accesses = self.accesses;
        let (ty, origin) = (accesses.ty(value), accesses.origin(value));
        if let Some(number) = constant(accesses.func, value) {
            return Known::constant(truncated(ty, number));
        } else if let Some(offset) = origin.offset() {
            return Known::constant(offset as u64);
        } else if self.steps == 0 || self.depth == MOST_DEPTH || ty.bits() > 64 {
            return Known::NOTHING;
        }
        (self.steps, self.depth) = (self.steps - 1, self.depth + 1);
        let mut known = match accesses.func.dfg.value_def(value) {
            ValueDef::Result(inst, 0) if !is_merge(accesses.func, value) => {
                self.of_result(inst, value, now)
            }
            _ => self.of_choice(value),
        };
        if origin.object().is_none() {
            let mut derived = None;
            for check in accesses.checks_of(value, now) {
                let is_known_then = check.from.position < then.position || check.from == then;
                let mut holds = true;
                known = self.checked(known, value, check, is_known_then, &mut derived, &mut holds);
                if !holds && self.supposed.is_empty() {
                    self.contradictions.push(now);
                }
            }
        }
        self.depth -= 1;
        known
    }

    /// The range of an operand. That of a pointer is of no use, except to another pointer.
    fn of_number(&mut self, value: Value, now: Site, then: Site) -> Known {
        match self.accesses.origin(value).object() {
            Some(_) => Known::NOTHING,
            None => self.of(value, now, then),
        }
    }

    pub fn of_chosen(&mut self, merged: Value, choice: Value, edge: Site) -> Known {
        match self.accesses.origin(merged).object() {
            Some(_) => self.of(choice, edge, edge),
            None => self.of_number(choice, edge, edge),
        }
    }

    /// `derived` is the last value made from `value` that was compared, and its range. One jump may
    /// test both ends of a sum, and neither end alone bounds a term.
    fn checked(
        &mut self,
        mut known: Known,
        value: Value,
        check: &Check,
        is_known_then: bool,
        derived: &mut Option<(Value, Range)>,
        holds: &mut bool,
    ) -> Known {
        let (ty, cond) = (self.accesses.ty(value), jump_cond(check.cond));
        // The other side is not asked about this check in turn.
        let before = Site {
            edge: None,
            ..check.from
        };
        let rhs = check.rhs.map_or(Known::constant(0), |rhs| {
            self.of_number(rhs, before, before)
        });
        if check.lhs != value {
            let compared = match *derived {
                Some((lhs, range)) if lhs == check.lhs => range,
                _ => self.of_number(check.lhs, before, before).actual,
            };
            let compared = refined(compared, self.accesses.ty(check.lhs), cond, rhs.actual);
            *derived = Some((check.lhs, compared));
            if let Some(range) = self.reversed(check.lhs, compared, value, before, MOST_LINKS) {
                *holds = admits(known.actual, ty, JumpCond::Eq, range);
                known.actual = both(range, known.actual, ty);
                // If one is a constant on each path then so is the other, and the jump is decided.
                if known.exact && rhs.exact && is_known_then {
                    known.seen = both(range, known.seen, ty);
                }
            }
            return known;
        }
        *holds = admits(known.actual, ty, cond, rhs.actual);
        known.actual = refined(known.actual, ty, cond, rhs.actual);
        let is_followed = match cond {
            JumpCond::Ne => {
                known.exact || !self.accesses.target.has_quirk(Quirk::NotEqualLeavesRange)
            }
            _ => true,
        };
        if is_known_then && is_followed && (known.exact || rhs.exact) {
            known.seen = refined(known.seen, ty, cond, rhs.seen);
        }
        known
    }

    /// The range of `wanted`, if `value` is made from it and lies in `range`.
    fn reversed(
        &mut self,
        value: Value,
        range: Range,
        wanted: Value,
        site: Site,
        links: usize,
    ) -> Option<Range> {
        if value == wanted {
            return Some(range);
        }
        let (accesses, links) = (self.accesses, links.checked_sub(1)?);
        let (data, ty) = (definition(accesses.func, value)?, accesses.ty(value));
        let operands = accesses.reversible_operands(value).into_iter().enumerate();
        operands
            .filter_map(|(index, it)| Some((index, it?)))
            .find_map(|(index, operand)| {
                let of_operand = match data {
                    InstructionData::Binary { opcode, args } => {
                        let other = self.of_number(args[1 - index], site, site).actual;
                        match (opcode, index) {
                            (Opcode::Iadd, _) => {
                                Range::apply(AluOp::Sub, width(ty), &range, &other)
                            }
                            (_, 0) => Range::apply(AluOp::Add, width(ty), &range, &other),
                            _ => Range::apply(AluOp::Sub, width(ty), &other, &range),
                        }
                    }
                    // The operand is known again only if nothing was cut off.
                    _ if data.opcode() == Opcode::Ireduce => {
                        let whole = extend(
                            self.of_number(operand, site, site).actual,
                            accesses.ty(operand),
                            false,
                        );
                        whole
                            .is_unsigned(ty.bits())
                            .then(|| extend(range, ty, false))?
                    }
                    _ => range,
                };
                self.reversed(operand, of_operand, wanted, site, links)
            })
    }

    fn of_result(&mut self, inst: Inst, result: Value, now: Site) -> Known {
        let accesses = self.accesses;
        let (ty, then) = (accesses.ty(result), accesses.site(inst));
        if accesses.origin(result).object().is_some()
            && let Some((from, by)) = accesses.as_moved(result)
        {
            let op = if by.is_subtracted {
                AluOp::Sub
            } else {
                AluOp::Add
            };
            return followed(
                op,
                Width::W64,
                self.of(from, now, then),
                self.of_number(by.value, now, then),
            );
        }
        let mut operand = |value| self.of_number(value, now, then);
        match accesses.func.dfg.insts[inst] {
            InstructionData::Load { opcode, .. } => {
                let signed = matches!(opcode, Opcode::Sload8 | Opcode::Sload16 | Opcode::Sload32);
                extended(Known::NOTHING, access_type(opcode, ty), signed)
            }
            InstructionData::IntCompare { .. } => Known::visible(Range::unsigned(1)),
            InstructionData::Unary { opcode, arg } => match opcode {
                Opcode::Uextend | Opcode::Sextend => {
                    extended(operand(arg), accesses.ty(arg), opcode == Opcode::Sextend)
                }
                Opcode::Ireduce => operand(arg),
                Opcode::Ineg => followed(AluOp::Sub, width(ty), Known::constant(0), operand(arg)),
                Opcode::Clz | Opcode::Ctz | Opcode::Popcnt => {
                    Known::hidden(Range::between(0, ty.bits().into()))
                }
                _ => Known::NOTHING,
            },
            InstructionData::Binary {
                opcode,
                args: [a, b],
            } => binary(opcode, ty, operand(a), operand(b)),
            InstructionData::Call { .. } => {
                match (accesses.callee(inst), accesses.func.dfg.inst_args(inst)) {
                    (Some(Callee::Intrinsic(Intrinsic::Opaque)), &[arg]) => self.of(arg, now, then),
                    _ => Known::NOTHING,
                }
            }
            _ => Known::NOTHING,
        }
    }
}

fn binary(opcode: Opcode, ty: Type, a: Known, b: Known) -> Known {
    let as_read = |known, signed| extended(known, ty, signed);
    let is_natural = |range: &Range| Span::of(range).min >= 0;
    let count = b
        .actual
        .bits
        .as_constant()
        .map(|it| Known::constant(it % u64::from(ty.bits())));
    match (opcode, count) {
        (Opcode::Iadd, _) => followed(AluOp::Add, width(ty), a, b),
        (Opcode::Isub, _) => followed(AluOp::Sub, width(ty), a, b),
        (Opcode::Ishl, Some(count)) if b.exact => {
            followed(AluOp::Lsh, width(ty), as_read(a, false), count)
        }
        (Opcode::Ushr, Some(count)) if b.exact => {
            followed(AluOp::Rsh, Width::W64, as_read(a, false), count)
        }
        (Opcode::Sshr, Some(count)) if b.exact => {
            followed(AluOp::Arsh, Width::W64, as_read(a, true), count)
        }
        (Opcode::Ushr, _) => Known::hidden(Range::between(
            0,
            as_read(a, false).actual.interval(Order::U64).max,
        )),
        (Opcode::Ishl, _) if b.actual.bits.max() < ty.bits().into() => {
            let powers = Range::between(1, 1 << b.actual.interval(Order::U64).max.min(63));
            Known::hidden(Range::apply(
                AluOp::Mul,
                width(ty),
                &as_read(a, false).actual,
                &powers,
            ))
        }
        (Opcode::Imul, _) if a.exact || b.exact => {
            followed(AluOp::Mul, width(ty), as_read(a, false), as_read(b, false))
        }
        (Opcode::Imul | Opcode::Band | Opcode::Bor | Opcode::Bxor, _) => {
            let op = match opcode {
                Opcode::Imul => AluOp::Mul,
                Opcode::Band => AluOp::And,
                Opcode::Bor => AluOp::Or,
                _ => AluOp::Xor,
            };
            let (a, b) = if a.exact { (b, a) } else { (a, b) };
            Known::apply(op, width(ty), &as_read(a, false), &as_read(b, false))
        }
        (Opcode::Udiv | Opcode::Urem, _) => {
            divided(opcode == Opcode::Urem, as_read(a, false), as_read(b, false))
        }
        (Opcode::Sdiv | Opcode::Srem, _) => match (as_read(a, true), as_read(b, true)) {
            (a, b) if is_natural(&a.actual) && is_natural(&b.actual) => {
                Known::hidden(divided(opcode == Opcode::Srem, a, b).actual)
            }
            (_, b) if opcode == Opcode::Srem && Span::of(&b.actual).min > 0 => {
                let most = Span::of(&b.actual).max - 1;
                Known::hidden(Range::between(-most as u64, most as u64))
            }
            _ => Known::NOTHING,
        },
        (Opcode::Umin, _) => extreme(JumpCond::Le, ty, a, b),
        (Opcode::Umax, _) => extreme(JumpCond::Ge, ty, a, b),
        (Opcode::Smin, _) => extreme(JumpCond::SLe, ty, a, b),
        (Opcode::Smax, _) => extreme(JumpCond::SGe, ty, a, b),
        _ => Known::NOTHING,
    }
}

/// Division by a power of two is lowered to a mask or a shift. The verifier follows no other.
fn divided(is_remainder: bool, a: Known, b: Known) -> Known {
    match b.actual.bits.as_constant().filter(|_| b.exact) {
        Some(divisor) if divisor.is_power_of_two() && is_remainder => {
            Known::apply(AluOp::And, Width::W64, &a, &Known::constant(divisor - 1))
        }
        Some(divisor) if divisor.is_power_of_two() => followed(
            AluOp::Rsh,
            Width::W64,
            a,
            Known::constant(divisor.ilog2().into()),
        ),
        _ if is_remainder => {
            Known::hidden(Range::apply(AluOp::Mod, Width::W64, &a.actual, &b.actual))
        }
        _ => {
            let [a, b] = [a, b].map(|it| it.actual.interval(Order::U64));
            Known::hidden(Range::between(0, a.max / b.min.max(1)))
        }
    }
}

/// Whichever of `a` and `b` stands in the relation `cond` to the other.
fn extreme(cond: JumpCond, ty: Type, a: Known, b: Known) -> Known {
    let chosen = |it: Known, other: Known| Known {
        actual: refined(it.actual, ty, cond, other.actual),
        seen: if other.exact || it.exact {
            refined(it.seen, ty, cond, other.seen)
        } else {
            it.seen
        },
        exact: it.exact,
    };
    let (order, signed) = if is_signed(cond) {
        (Order::S64, true)
    } else {
        (Order::U64, false)
    };
    let can_win = |it: Known, other: Known| {
        extend(it.seen, ty, signed).admits(cond, order, &extend(other.seen, ty, signed))
    };
    match (can_win(a, b), can_win(b, a)) {
        (true, false) => a,
        (false, true) => b,
        _ => either(
            chosen(a, b),
            chosen(b, a),
            if ty.bits() > 32 { I64 } else { ty },
        ),
    }
}
