//! The external terms of `isle/simplify.isle`, which describes them.

use cranelift_codegen::ir::condcodes::CondCode;

use super::choices::Optional;
use super::simplify::Simplifier;
use crate::Feature;
use crate::clif::is_equality;
use crate::clif::isle_types::*;
use crate::value::{low_mask, numbers};

generated_rules!("simplify", {
    use crate::clif::isle_types::*;
});

pub(super) fn rewrite(simplifier: &mut Simplifier, inst: Inst) -> Option<Value> {
    rules::constructor_simplify(simplifier, inst)
}

/// A value that is zero exactly when `value` is.
pub(super) fn truth(simplifier: &mut Simplifier, value: Value) -> Value {
    rules::constructor_truth(simplifier, value).unwrap_or(value)
}

impl rules::Context for Simplifier<'_, '_> {
    fn fired(&mut self, rule: &'static str) {
        if self.body.isa.keep_passes {
            self.body.fired.push(rule);
        }
    }

    clif_terms!(self, self.body.func.dfg);

    terms! { self;
        fn int_value(value: Value) -> Option<u64> = self.body.int(value);
        fn low_run(value: Value) -> Option<u64> = self.body.int(value).filter(|it| it.wrapping_add(1).is_power_of_two());
        fn used_once(value: Value) -> Option<Value> = (self.body.uses[value] <= 1).then_some(value);
        fn boolean(value: Value) -> Option<Value> = (self.body.ty(value).bits() <= 64 && self.body.greatest(value) <= 1).then_some(value);
        fn condition(value: Value) -> Option<Value> = crate::clif::is_truth(self.body.func, value).then_some(value);
        fn natural(value: Value) -> Option<Value> = (self.body.greatest(value) <= low_mask(self.body.ty(value).bits().min(64) - 1)).then_some(value);
        fn natural_here(value: Value) -> Option<Value> = self.natural(value).or_else(|| self.is_checked_natural(value).then_some(value));
        fn unchecked(value: Value) -> Option<Value> = (!self.reuse.is_checked(self.body, value)).then_some(value);
        fn with_checked_part(value: Value) -> Option<Value> = self.reuse.checked_part(self.body, self.block, value);
        fn is_number(value: Value) -> bool = self.body.is_number(value);
        fn is_indexed_by(base: Value, index: Value) -> bool = self.body.is_indexed_by(base, index);
        fn multiple(value: Value) -> Option<(Value, u64)> = self.body.as_multiple(value);
        fn raised(value: Value) -> Option<(Value, u64)> = self.as_raised(value);
        fn scaled(value: Value) -> Option<Value> = crate::clif::constant_factor(self.body.func, value).map(|it| it.0);
        fn quotient(value: Value) -> Option<(Value, u64)> = self.body.as_quotient(value);
        fn scaled_limit(cond: &IntCC, ty: Type, limit: u64, times: u64, over: u64) -> Option<u64> = {
            let is_reached = u64::from(super::fold::holds(*cond, ty, 0, 1) == super::fold::holds(*cond, ty, 1, 1));
            let most = low_mask(ty.bits().min(32) - 1);
            let first_above = (limit <= most && over > 0).then(|| (limit + is_reached).checked_mul(times))??;
            Some(first_above.div_ceil(over) - is_reached).filter(|&it| it <= low_mask(ty.bits().min(31)))
        };
        fn widened(value: Value) -> Value = self.resized(value, I64, false);
        fn distance(a: Value, b: Value) -> Option<u64> = self.body.distance(a, b).map(|it| it as u64);
        fn restored_field(value: Value) -> Option<Value> = self.as_restored_field(value);
        fn exact_quotient(a: u64, b: u64) -> Option<u64> = a.checked_div(b).filter(|it| it * b == a);
        fn shifted_exactly(ty: Type, value: u64, count: u64) -> Option<u64> = { let power = self.power_of_two(ty, count); self.exact_quotient(value, power) };
        fn below_upper_bits(value: Value, mask: u64) -> Option<u64> = self.below_run(value, mask);
        fn left_of_part(ty: Type, up: u64, down: u64) -> Option<u64> = up.checked_sub(down).filter(|_| up == (64 - ty.bits()).into());
        fn both_counts(ty: Type, a: u64, b: u64) -> Option<u64> = Some([a, b].map(|it| it % u64::from(ty.bits())).iter().sum()).filter(|&it| it < ty.bits().into());
        fn both_divisors(ty: Type, a: u64, b: u64) -> Option<u64> = a.checked_mul(b).filter(|it| (1..=low_mask(ty.bits().min(31))).contains(it));
        fn fits_above(ty: Type, value: u64, count: u64) -> bool = count < ty.bits().into() && value <= low_mask(ty.bits()) >> count;
        fn has_jump32() -> bool = self.body.isa.target.has(Feature::Jump32);
        fn is_only_compared(inst: Inst) -> bool = super::reuse::is_only_compared(self.body, self.body.func.dfg.first_result(inst));
        fn becomes_index(inst: Inst) -> bool = super::roles::becomes_index(self.body, inst);
        fn pointer(value: Value) -> Option<Value> = self.body.is_pointer(value).then_some(value);
        fn packet_word(value: Value) -> Option<Value> = self.body.is_packet_word(value).then_some(value);
        fn unsigned(cond: &IntCC) -> Option<IntCC> = (cond.unsigned() == *cond).then_some(*cond);
        fn is_slot(value: Value) -> bool = self.body.slots.slot_of(value).is_some();
        fn is_core_value(value: Value) -> bool = self.body.is_core_value(value);
        fn is_same(a: Value, b: Value) -> bool = self.body.atom(a) == self.body.atom(b);
        fn is_either(value: Value, a: Value, b: Value) -> bool = value == a || value == b;
        fn bits(ty: Type) -> u64 = ty.bits().into();
        fn stepped(value: Value) -> Option<(Value, u64)> = self.as_stepped(value);
        fn two_constants(value: Value) -> Option<(Value, u64, u64)> = self.body.as_two_constants(value);
        fn optional(value: Value) -> Option<(Value, IntCC, Value)> = {
            let Optional { tested, is_zero_if, other } = self.body.as_optional(value)?;
            let fits = [tested, other].iter().all(|&it| self.body.ty(it).bits() <= 64) && self.body.int(other).is_none();
            fits.then_some((tested, if is_zero_if { IntCC::NotEqual } else { IntCC::Equal }, other))
        };
        fn folds(inst: Inst, a: u64, b: u64) -> bool = self.body.results_for(inst, [a, b]).is_some();
        fn choose_results(inst: Inst, ty: Type, tested: Value, a: u64, b: u64) -> Value = {
            let results = self.body.results_for(inst, [a, b]);
            self.choice_of(ty, tested, results.expect("the rule has asked whether it folds"))
        };
        fn choose_constant(ty: Type, tested: Value, a: u64, b: u64) -> Value = self.choice_of(ty, tested, [a, b]);
        fn from_condition(inst: Inst) -> Option<Value> = self.plain_condition(inst);
        fn from_tested(value: Value) -> Option<Value> = self.condition_in_bits(value, u64::MAX);
        fn from_lowest_bit(value: Value) -> Option<Value> = self.condition_in_bits(value, 1);
        fn from_order(test: Inst) -> Option<Value> = self.direct_comparison(test);
        fn is_junction(opcode: &Opcode) -> bool = matches!(opcode, Opcode::Band | Opcode::Bor);
        fn power_of_two(ty: Type, count: u64) -> u64 = 1 << (count % u64::from(ty.bits()));
        fn kept_by_shift(ty: Type, count: u64) -> u64 = self.power_of_two(ty, count).wrapping_neg();
        fn limit_before_step(ty: Type, limit: u64, step: u64) -> Option<u64> = Some(limit.wrapping_sub(step)).filter(|&it| it.max(limit) <= low_mask(ty.bits().min(32) - 1));
        fn part_with(whole: Value, bits: u64) -> Option<Value> = self.body.part_with(whole, bits);
        fn added_to_quotient(value: Value, step: u64, divisor: u64) -> Option<u64> = {
            let (most, rest) = (self.body.greatest(value), divisor.wrapping_sub(1));
            let fits = most.checked_add(step)? <= low_mask(self.body.ty(value).bits());
            (divisor.is_power_of_two() && fits && (most & rest) + (step & rest) <= rest).then(|| step / divisor)
        };
        fn is_one_bit(value: u64) -> bool = value.is_power_of_two();
        fn never_carries(a: Value, b: Value) -> bool = self.body.greatest(a) <= low_mask(self.body.ty(a).bits()) - self.body.greatest(b);
        fn commutes(opcode: &Opcode) -> bool = matches!(opcode, Opcode::Iadd | Opcode::Imul | Opcode::Band | Opcode::Bor | Opcode::Bxor);
        fn is_narrower(a: Type, b: Type) -> bool = a.bits() < b.bits();
        fn ones(ty: Type) -> u64 = low_mask(ty.bits());
        fn sign_bit(ty: Type) -> u64 = 1 << (ty.bits() - 1);
        fn fits(ty: Type, value: u64) -> bool = value <= low_mask(ty.bits());
        fn fits_shifted(ty: Type, value: u64, count: u64) -> bool = count < ty.bits().min(31).into() && value <= low_mask(ty.bits().min(31)) >> count;
        fn fits_signed(part: Type, ty: Type, value: u64) -> bool = numbers::truncated(ty, numbers::sign_extended(part, value)) == value;
        fn is_positive(ty: Type, value: u64) -> bool = numbers::sign_extended(ty, value) as i64 > 0;
        fn is_idle_count(ty: Type, count: u64) -> bool = count.is_multiple_of(ty.bits().into());
        fn equality(cond: &IntCC) -> Option<IntCC> = is_equality(*cond).then_some(*cond);
        fn order(cond: &IntCC) -> Option<IntCC> = (!is_equality(*cond)).then_some(*cond);
        fn common_outcome(cond: &IntCC, ty: Type, a: u64, b: u64, limit: u64) -> Option<u64> = {
            let [a, b] = [a, b].map(|it| super::fold::holds(*cond, ty, it, limit));
            (a == b).then_some(a.into())
        };
        fn mirrored(cond: &IntCC) -> IntCC = cond.swap_args();
        fn opposite(cond: &IntCC) -> IntCC = cond.complement();
        fn as_unsigned(cond: &IntCC) -> IntCC = cond.unsigned();
        fn holds(cond: &IntCC, ty: Type, a: u64, b: u64) -> bool = super::fold::holds(*cond, ty, a, b);
        fn int(ty: Type, value: u64) -> Value = Simplifier::int(self, ty, value);
        fn unary(opcode: &Opcode, ty: Type, x: Value) -> Value = Simplifier::unary(self, *opcode, ty, x);
        fn binary(opcode: &Opcode, ty: Type, x: Value, y: Value) -> Value = self.make(InstructionData::Binary { opcode: *opcode, args: [x, y] }, ty);
        fn compare(cond: &IntCC, x: Value, y: Value) -> Value = Simplifier::compare(self, *cond, [x, y]);
        fn choose(ty: Type, c: Value, x: Value, y: Value) -> Value = self.make(InstructionData::Ternary { opcode: Opcode::Select, args: [c, x, y] }, ty);
        fn from_bytes(inst: Inst) -> Option<Value> = self.assembled(inst);
    }
}
