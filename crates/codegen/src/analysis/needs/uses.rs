//! Which bits of each CLIF value are observed, and how.
//!
//! The verifier bounds registers, not values. So a narrow value that is compared gets one
//! extended form, made where it is defined, and its checks and its uses all see that register.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstructionData, Opcode, Value, types};

use crate::Feature;
use crate::clif::{Flow, access_type, constant, is_merge};
use crate::job::{Calls, Job};
use crate::target::Quirk;
use crate::unit::Callee;
use crate::value::numbers;

/// What lies above a narrow value in its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Zero,
    Sign,
}

const UNSIGNED_CHECK: u8 = 1;
const SIGNED_CHECK: u8 = 2;
const ZERO_EXTENDED: u8 = 4;
const SIGN_EXTENDED: u8 = 8;
/// It is used for more than a test of equality with a constant.
const COMPUTED_WITH: u8 = 16;
/// It is used for more than a sign extension.
const USED_AS_IS: u8 = 32;
/// Either form serves a test of equality with a constant.
const EQUALITY_CHECK: u8 = 64;

const ALL_BITS: u8 = 128;

#[derive(Clone, Copy, Default)]
struct Use {
    count: u8,
    kinds: u8,
    /// How many of its low bits may matter.
    bits: u8,
}

pub(crate) struct Uses {
    uses: SecondaryMap<Value, Use>,
    jump32_keeps_ranges: bool,
    has_jump32: bool,
}

impl Uses {
    pub(crate) fn new(flow: &Flow, job: &Job) -> Self {
        let func = flow.func;
        let mut this = Self {
            uses: SecondaryMap::new(),
            has_jump32: job.has(Feature::Jump32),
            jump32_keeps_ranges: job.has(Feature::Jump32)
                && !job.has_quirk(Quirk::Jump32LosesSignExtended),
        };
        this.uses.resize(func.dfg.num_values());
        // Backwards, so that every use of a result is seen before its operands are.
        for &block in flow.domtree.cfg_postorder() {
            for inst in func.layout.block_insts(block).rev() {
                if this.is_needed(func, inst) {
                    this.record(func, job.calls, inst);
                }
            }
        }
        this.spread_through_merges(flow);
        this
    }

    pub(crate) fn is_needed(&self, func: &ir::Function, inst: ir::Inst) -> bool {
        let opcode = func.dfg.insts[inst].opcode();
        func.dfg
            .inst_results(inst)
            .iter()
            .any(|&result| self.count(result) > 0)
            || opcode.is_terminator()
            || opcode.is_call()
            || opcode.can_store()
            || opcode.can_trap()
            || opcode.other_side_effects()
    }

    pub(crate) fn count(&self, value: Value) -> u8 {
        self.uses[value].count
    }

    pub(crate) fn is_only_tested(&self, value: Value) -> bool {
        self.uses[value].kinds & COMPUTED_WITH == 0
    }

    pub(crate) fn is_compared(&self, value: Value) -> bool {
        self.uses[value].kinds & (UNSIGNED_CHECK | SIGNED_CHECK | EQUALITY_CHECK) != 0
    }

    /// Whether nothing depends on what lies above the low `ty` bits of `value`.
    pub(crate) fn reads_only(&self, value: Value, ty: ir::Type) -> bool {
        u32::from(self.uses[value].bits) <= ty.bits()
    }

    pub(crate) fn wants_sign(&self, value: Value, ty: ir::Type) -> bool {
        self.uses[value].kinds & USED_AS_IS == 0 || self.home(value, ty) == Some(Form::Sign)
    }

    /// The form that a value is given where it is defined.
    pub(crate) fn home(&self, value: Value, ty: ir::Type) -> Option<Form> {
        let has = |kinds: u8| self.uses[value].kinds & kinds != 0;
        if ty.bits() > 32 || !self.is_compared(value) {
            None
        } else if ty == types::I32 && self.jump32_keeps_ranges {
            // A sign extension follows the checks. In a sign-extended register, 6.1 loses the range
            // at a 32-bit jump, and the newest verifiers forget an unsigned least value.
            has(ZERO_EXTENDED).then_some(Form::Zero)
        } else if has(SIGNED_CHECK) {
            Some(Form::Sign)
        } else if ty == types::I32 && has(SIGN_EXTENDED) && !has(UNSIGNED_CHECK) && !self.has_jump32
        {
            // A 64-bit jump would lose the signed range of the zero-extended word.
            Some(Form::Sign)
        } else {
            Some(Form::Zero)
        }
    }

    /// The form in which every edge passes a loop's parameter.
    pub(crate) fn promise(&self, value: Value, ty: ir::Type) -> Option<Form> {
        self.home(value, ty)
            .or_else(|| self.extension(value).filter(|_| ty.bits() <= 32))
    }

    fn extension(&self, value: Value) -> Option<Form> {
        let has = |kinds: u8| self.uses[value].kinds & kinds != 0;
        has(SIGN_EXTENDED)
            .then_some(Form::Sign)
            .or(has(ZERO_EXTENDED).then_some(Form::Zero))
    }

    fn add(&mut self, value: Value, kinds: u8, bits: u8) {
        let uses = &mut self.uses[value];
        uses.count = uses.count.saturating_add(1);
        uses.kinds |= kinds;
        uses.bits = uses.bits.max(bits);
    }

    /// How many low bits of its first operand, and of the others, may matter to an instruction.
    fn bits_read(&self, func: &ir::Function, inst: ir::Inst) -> (u8, u8) {
        use Opcode::*;
        let (dfg, opcode) = (&func.dfg, func.dfg.insts[inst].opcode());
        // The verifier keeps bounds for the lower half, and for nothing narrower.
        let of_result = || {
            let result = dfg.first_result(inst);
            (self.uses[result].bits).min(dfg.value_type(result).bits().max(32) as u8)
        };
        let second = || constant(func, dfg.inst_args(inst)[1]);
        match opcode {
            Band if let Some(mask) = second() => {
                (of_result().min(64 - mask.leading_zeros() as u8), ALL_BITS)
            }
            Ireduce | Iadd | Isub | Imul | Band | Bor | Bxor | Bnot | Ineg => {
                (of_result(), of_result())
            }
            Ishl => {
                let count = second().map_or(0, |it| it % u64::from(dfg.ctrl_typevar(inst).bits()));
                (of_result().saturating_sub(count as u8), ALL_BITS)
            }
            Store | Istore8 | Istore16 | Istore32 => (
                access_type(opcode, dfg.value_type(dfg.inst_args(inst)[0])).bits() as u8,
                ALL_BITS,
            ),
            _ => (ALL_BITS, ALL_BITS),
        }
    }

    fn record(&mut self, func: &ir::Function, calls: &Calls, inst: ir::Inst) {
        const ANY: u8 = COMPUTED_WITH | USED_AS_IS;
        const TESTED: u8 = EQUALITY_CHECK | USED_AS_IS;
        let dfg = &func.dfg;
        let data = &dfg.insts[inst];
        let args = dfg.inst_args(inst);
        let like_result = |this: &Self| this.uses[dfg.first_result(inst)].kinds & COMPUTED_WITH;
        let has_constant = || args.iter().any(|&arg| constant(func, arg).is_some());

        let (first, rest) = match (data.opcode(), data) {
            (
                _,
                &InstructionData::IntCompare {
                    cond,
                    args: [_, rhs],
                    ..
                },
            ) => {
                let kinds = match cond {
                    IntCC::Equal | IntCC::NotEqual if has_constant() => TESTED,
                    _ if cond == cond.unsigned() || is_sign_test(func, cond, rhs) => {
                        UNSIGNED_CHECK | ANY
                    }
                    _ => SIGNED_CHECK | ANY,
                };
                (kinds, kinds)
            }
            (
                Opcode::Brif
                | Opcode::Trapz
                | Opcode::Trapnz
                | Opcode::Bmask
                | Opcode::Select
                | Opcode::SelectSpectreGuard,
                _,
            ) => (TESTED, ANY),
            (Opcode::BrTable | Opcode::Umin | Opcode::Umax, _) => {
                (UNSIGNED_CHECK | ANY, UNSIGNED_CHECK | ANY)
            }
            (Opcode::Smin | Opcode::Smax, _) => (SIGNED_CHECK | ANY, SIGNED_CHECK | ANY),
            (Opcode::Uextend | Opcode::Sextend, _)
                if self.reads_only(dfg.first_result(inst), dfg.value_type(args[0])) =>
            {
                (USED_AS_IS | like_result(self), 0)
            }
            (Opcode::Uextend, _) => (ZERO_EXTENDED | USED_AS_IS | like_result(self), 0),
            (Opcode::Sextend, _) => (SIGN_EXTENDED | COMPUTED_WITH, 0),
            (Opcode::Band, _) if has_constant() => (
                USED_AS_IS | like_result(self),
                USED_AS_IS | like_result(self),
            ),
            (_, &InstructionData::Call { func_ref, .. }) => {
                let is_operation = matches!(calls.callees[func_ref], Some(Callee::Intrinsic(_)));
                let params = &dfg.signatures[dfg.ext_funcs[func_ref].signature].params;
                for (&arg, param) in args.iter().zip(params) {
                    self.add(
                        arg,
                        ANY | if is_operation { 0 } else { extension_of(param) },
                        ALL_BITS,
                    );
                }
                return;
            }
            (Opcode::Return, _) => {
                for (&arg, param) in args.iter().zip(&func.signature.returns) {
                    self.add(arg, ANY | extension_of(param), ALL_BITS);
                }
                return;
            }
            _ => (ANY, ANY),
        };
        let bits = self.bits_read(func, inst);
        for (index, &arg) in args.iter().enumerate() {
            let (kinds, bits) = if index == 0 {
                (first, bits.0)
            } else {
                (rest, bits.1)
            };
            self.add(arg, kinds, bits);
        }
        for call in data.branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            for arg in call.args(&dfg.value_lists).filter_map(|arg| arg.as_value()) {
                self.add(arg, ANY, ALL_BITS);
            }
        }
    }

    /// An i32 may be a packet pointer, which `w = w` destroys. If it is widened in the end,
    /// every loop that it passes through must promise to keep its upper half clear.
    fn spread_through_merges(&mut self, flow: &Flow) {
        let (func, dfg) = (flow.func, &flow.func.dfg);
        let mut work: Vec<Value> = self
            .uses
            .iter()
            .filter(|&(value, uses)| {
                uses.kinds & ZERO_EXTENDED != 0 && dfg.value_type(value) == types::I32
            })
            .map(|(value, _)| value)
            .collect();
        while let Some(value) = work.pop() {
            for &source in flow.merged_values(value) {
                if self.uses[source].kinds & ZERO_EXTENDED == 0 && is_merge(func, source) {
                    self.uses[source].kinds |= ZERO_EXTENDED;
                    work.push(source);
                }
            }
        }
    }
}

fn extension_of(param: &ir::AbiParam) -> u8 {
    if param.extension == ir::ArgumentExtension::Sext {
        SIGN_EXTENDED
    } else {
        ZERO_EXTENDED
    }
}

fn is_sign_test(func: &ir::Function, cond: IntCC, rhs: Value) -> bool {
    func.dfg.value_type(rhs).bits() < 32
        && constant(func, rhs).is_some_and(|rhs_value| {
            numbers::sign_test(
                numbers::jump_cond(cond),
                func.dfg.value_type(rhs),
                rhs_value,
            )
            .is_some()
        })
}
