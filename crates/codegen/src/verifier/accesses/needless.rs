//! Finds the checks for overflow and for null that never fail. A safe language puts one before
//! each sum and each access.
//!
//! They teach the verifier nothing. It would follow the failure of some, and to decide the others
//! it must tell apart the paths on which a number differs.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::plan::Plan;
use super::restate::MOST_OFFSET;
use crate::analysis::accesses::{Accesses, MOST_PACKET_OFFSET, Pointer, Site, Span};
use crate::clif::{definition, is_equality, operands_of};
use crate::value::numbers::truncated;

/// How deep a condition may be.
const MOST_LEVELS: u32 = 3;

pub(super) fn find(accesses: &Accesses) -> Plan {
    let (dfg, mut plan) = (&accesses.func.dfg, Plan::default());
    for inst in accesses.instructions() {
        let at = At {
            accesses,
            site: accesses.site(inst),
        };
        let outcome = match dfg.insts[inst] {
            InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. } => {
                at.truth(arg, MOST_LEVELS)
            }
            // It may be one part of a condition.
            InstructionData::IntCompare { args, .. }
                if accesses.origin(args[0]).object().is_some() =>
            {
                at.truth(dfg.first_result(inst), MOST_LEVELS)
            }
            _ => None,
        };
        plan.decided.extend(outcome.map(|it| (inst, it)));
    }
    plan
}

struct At<'a> {
    accesses: &'a Accesses<'a>,
    site: Site,
}

impl At<'_> {
    /// Whether `value` is other than zero, if it always is or never is.
    fn truth(&self, value: Value, levels: u32) -> Option<bool> {
        let (accesses, levels) = (self.accesses, levels.checked_sub(1)?);
        if accesses.origin(value).object().is_some() {
            return self.is_never_null(value).then_some(true);
        }
        match definition(accesses.func, value)? {
            // A signed product has two limits.
            InstructionData::Binary {
                opcode: Opcode::Bor,
                args,
            } => (args.iter().all(|&it| self.truth(it, levels) == Some(false))).then_some(false),
            InstructionData::IntCompare { cond, args, .. } if is_equality(cond) => {
                let truth =
                    (accesses.signed(args[1])? == 0).then(|| self.truth(args[0], levels))??;
                Some(truth == (cond == IntCC::NotEqual))
            }
            InstructionData::IntCompare {
                cond, args: [a, b], ..
            } if accesses.ty(a).bits() <= 64 && accesses.origin(a).object().is_none() => {
                match accesses.signed(b) {
                    Some(limit) => self.against_a_far_limit(cond, a, limit),
                    None => self.against_a_term(cond, a, b),
                }
            }
            _ => None,
        }
    }

    fn span(&self, value: Value, is_signed: bool) -> Span {
        Span::of(&self.accesses.bounds(value, self.site, is_signed).actual)
    }

    fn is_never_null(&self, pointer: Value) -> bool {
        let (accesses, origin) = (self.accesses, self.accesses.origin(pointer));
        let least = match origin.object() {
            Some(Pointer::Bytes { .. } | Pointer::Packet(_)) => 0,
            Some(Pointer::PacketEnd(_)) => -MOST_PACKET_OFFSET,
            _ => return false,
        };
        accesses.ty(pointer) == I64
            && (!origin.may_be_null()
                || accesses.is_seen_not_null(accesses.address(pointer).root, self.site))
            && self.span(pointer, true).lies_within(least, MOST_OFFSET)
    }

    /// A sum has carried if it is below a term.
    fn against_a_term(&self, cond: IntCC, sum: Value, term: Value) -> Option<bool> {
        let outcome = match cond {
            IntCC::UnsignedLessThan => false,
            IntCC::UnsignedGreaterThanOrEqual => true,
            _ => return None,
        };
        let terms = operands_of(self.accesses.func, sum, Opcode::Iadd)?;
        let half = (truncated(self.accesses.ty(sum), u64::MAX) / 2) as i64;
        let is_small = |&it: &Value| {
            self.accesses.origin(it).object().is_none() && self.span(it, false).lies_within(0, half)
        };
        (terms.contains(&term) && terms.iter().all(is_small)).then_some(outcome)
    }

    /// No offset is as far as such a limit, so no access can need the test.
    fn against_a_far_limit(&self, cond: IntCC, value: Value, limit: i64) -> Option<bool> {
        let (accesses, is_signed) = (self.accesses, cond != cond.unsigned());
        let limit = match is_signed {
            true => i128::from(limit),
            false => truncated(accesses.ty(value), limit as u64).into(),
        };
        let is_far = limit.abs() > MOST_OFFSET.into() || (is_signed && self.is_of_signs(value));
        let span = (is_far && accesses.is_narrowed(value, self.site))
            .then(|| self.span(value, is_signed))?;
        let holds = |number: i64| match cond.unsigned() {
            IntCC::UnsignedLessThan => i128::from(number) < limit,
            IntCC::UnsignedLessThanOrEqual => i128::from(number) <= limit,
            IntCC::UnsignedGreaterThan => i128::from(number) > limit,
            _ => i128::from(number) >= limit,
        };
        let least = if is_signed { i64::MIN } else { 0 };
        (span.lies_within(least, i64::MAX) && holds(span.min) == holds(span.max))
            .then(|| holds(span.min))
    }

    /// Whether its sign tells that one number's sign differs from those of two others.
    fn is_of_signs(&self, value: Value) -> bool {
        let func = self.accesses.func;
        let is_difference = |it| operands_of(func, it, Opcode::Bxor).is_some();
        operands_of(func, value, Opcode::Band).is_some_and(|it| it.into_iter().all(is_difference))
    }
}
