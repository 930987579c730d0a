//! What each operation on floats becomes, once its operands are integers.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{
    self, AbiParam, Inst, InstBuilder, InstructionData, Opcode, TrapCode, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::clif::{before, import_intrinsic};
use crate::float::{Format, Kind, Operation, relation};
use crate::job::Callees;
use crate::unit::Intrinsic;

pub(super) struct Expander<'a> {
    callees: &'a mut Callees,
    /// By the type of the result.
    imported: FxHashMap<(Operation, Type), ir::FuncRef>,
}

impl<'a> Expander<'a> {
    pub fn new(callees: &'a mut Callees) -> Self {
        Self {
            callees,
            imported: FxHashMap::default(),
        }
    }

    /// `inst` has this opcode, or is the library call that stands for it.
    pub fn replace(&mut self, func: &mut ir::Function, inst: Inst, opcode: Opcode) {
        let args = func.dfg.inst_args(inst).to_vec();
        let result = func.dfg.inst_results(inst).first().copied();
        let ty = func.dfg.value_type(result.unwrap_or_else(|| args[0]));
        let data = func.dfg.insts[inst];
        let value = self.expand(&mut before(func, inst), opcode, data, &args, ty);
        match result {
            None => _ = func.replace(inst).return_(&[value]),
            // Unreachable code may cast a value to itself.
            Some(result) if func.dfg.resolve_aliases(value) == result => {}
            Some(result) => {
                func.dfg.clear_results(inst);
                func.dfg.change_to_alias(result, value);
                func.layout.remove_inst(inst);
            }
        }
    }

    fn expand(
        &mut self,
        at: &mut FuncCursor,
        opcode: Opcode,
        data: InstructionData,
        args: &[Value],
        ty: Type,
    ) -> Value {
        let sign_bit = 1 << (ty.bits() - 1);
        let kind = match (opcode, data) {
            (_, InstructionData::UnaryIeee16 { imm, .. }) => return int(at, ty, imm.bits().into()),
            (_, InstructionData::UnaryIeee32 { imm, .. }) => return int(at, ty, imm.bits().into()),
            (_, InstructionData::UnaryIeee64 { imm, .. }) => return int(at, ty, imm.bits().into()),
            (
                _,
                InstructionData::UnaryConst {
                    constant_handle, ..
                },
            ) => {
                let bytes = at.func.dfg.constants.get(constant_handle).iter().rev();
                let bits = bytes.fold(0, |bits, &byte| bits << 8 | u128::from(byte));
                return int(at, ty, bits);
            }
            (_, InstructionData::FloatCompare { cond, .. }) => {
                let found = self.call(at, Kind::Compare, args, I64);
                let [wanted, zero] = [relations(cond), 0].map(|it| at.ins().iconst(I64, it));
                let common = at.ins().band(found, wanted);
                return at.ins().icmp(IntCC::NotEqual, common, zero);
            }
            (Opcode::Bitcast, _) => return args[0],
            (Opcode::Fneg, _) => {
                let sign = int(at, ty, sign_bit);
                return at.ins().bxor(args[0], sign);
            }
            (Opcode::Fabs, _) => return masked(at, args[0], sign_bit - 1),
            (Opcode::Fcopysign, _) => {
                let magnitude = masked(at, args[0], sign_bit - 1);
                let sign = masked(at, args[1], sign_bit);
                return at.ins().bor(magnitude, sign);
            }
            (Opcode::Fsub, _) => {
                let negated = self.expand(at, Opcode::Fneg, data, &args[1..], ty);
                return self.call(at, Kind::Add, &[args[0], negated], ty);
            }
            (Opcode::FcvtFromSint | Opcode::FcvtFromUint, _) => {
                return self.float_of(at, args[0], ty, opcode == Opcode::FcvtFromSint);
            }
            (Opcode::FcvtToSint | Opcode::FcvtToUint, _) => {
                check_range(at, args[0], ty, opcode == Opcode::FcvtToSint);
                return self.integer_of(at, args[0], ty, opcode == Opcode::FcvtToSint);
            }
            (Opcode::FcvtToSintSat | Opcode::FcvtToUintSat, _) => {
                return self.integer_of(at, args[0], ty, opcode == Opcode::FcvtToSintSat);
            }
            (Opcode::Fadd, _) => Kind::Add,
            (Opcode::Fmul, _) => Kind::Multiply,
            (Opcode::Fdiv, _) => Kind::Divide,
            (Opcode::Sqrt, _) => Kind::SquareRoot,
            (Opcode::Fma, _) => Kind::MultiplyAdd,
            (Opcode::Fmin, _) => Kind::Minimum,
            (Opcode::Fmax, _) => Kind::Maximum,
            (Opcode::Ceil, _) => Kind::Ceil,
            (Opcode::Floor, _) => Kind::Floor,
            (Opcode::Trunc, _) => Kind::Trunc,
            (Opcode::Nearest, _) => Kind::Nearest,
            (Opcode::Fpromote | Opcode::Fdemote, _) if type_of(at, args[0]) == ty => {
                return args[0];
            }
            (Opcode::Fpromote | Opcode::Fdemote, _) => Kind::Convert,
            _ => unreachable!("{opcode} is no operation on floats"),
        };
        self.call(at, kind, args, ty)
    }

    fn float_of(&mut self, at: &mut FuncCursor, int: Value, ty: Type, is_signed: bool) -> Value {
        let (kind, words) = match (type_of(at, int), is_signed) {
            (I128, true) => (Kind::FromSignedPair, halves(at, int)),
            (I128, false) => (Kind::FromUnsignedPair, halves(at, int)),
            (I64, true) => (Kind::FromSigned, vec![int]),
            (I64, false) => (Kind::FromUnsigned, vec![int]),
            (_, true) => (Kind::FromSigned, vec![at.ins().sextend(I64, int)]),
            (_, false) => (Kind::FromUnsigned, vec![at.ins().uextend(I64, int)]),
        };
        self.call_operation(at, Operation::new(kind, format_of(ty)), &words, ty)
    }

    fn integer_of(&mut self, at: &mut FuncCursor, x: Value, ty: Type, is_signed: bool) -> Value {
        if ty == I128 {
            let kind = [Kind::ToUnsignedPair, Kind::ToSignedPair][usize::from(is_signed)];
            let [low, high] = [0, 1].map(|is_high| {
                let is_high = at.ins().iconst(I64, is_high);
                self.call(at, kind, &[x, is_high], I64)
            });
            return at.ins().iconcat(low, high);
        }
        let width = at.ins().iconst(I64, i64::from(ty.bits()));
        match is_signed {
            true => self.call(at, Kind::ToSigned, &[x, width], ty),
            false => self.call(at, Kind::ToUnsigned, &[x, width], ty),
        }
    }

    /// Calls the routine for the format of the first argument.
    fn call(&mut self, at: &mut FuncCursor, kind: Kind, args: &[Value], ty: Type) -> Value {
        let format = format_of(type_of(at, args[0]));
        self.call_operation(at, Operation::new(kind, format), args, ty)
    }

    fn call_operation(
        &mut self,
        at: &mut FuncCursor,
        operation: Operation,
        args: &[Value],
        ty: Type,
    ) -> Value {
        let callee = *self.imported.entry((operation, ty)).or_insert_with(|| {
            let params = Vec::from_iter(args.iter().map(|&arg| type_of(at, arg)));
            let (intrinsic, returns) = (Intrinsic::Float(operation), [AbiParam::new(ty)]);
            import_intrinsic(at.func, self.callees, intrinsic, &params, &returns)
        });
        let call = at.ins().call(callee, args);
        at.func.dfg.first_result(call)
    }
}

/// Traps unless the whole part of `x` fits in `ty`. The bits of floats of one sign are in the order
/// of their magnitudes, so no routine is needed.
fn check_range(at: &mut FuncCursor, x: Value, ty: Type, is_signed: bool) {
    let float = type_of(at, x);
    let (format, sign_bit) = (format_of(float), 1 << (float.bits() - 1));
    let places = i64::from(ty.bits()) - i64::from(is_signed);
    let too_high = format.power_of_two(places);
    let too_low = match is_signed {
        // The first float that is a whole 1 or more past the least integer.
        true => too_high + (1 << (format.fraction_bits - places).max(0)),
        false => format.power_of_two(0),
    };
    let magnitude = masked(at, x, sign_bit - 1);
    let mut trap_if = |cond, value, limit, code| {
        let limit = int(at, float, limit);
        let fails = at.ins().icmp(cond, value, limit);
        at.ins().trapnz(fails, code);
    };
    let (invalid, overflow) = (
        TrapCode::BAD_CONVERSION_TO_INTEGER,
        TrapCode::INTEGER_OVERFLOW,
    );
    let [infinity, too_high, too_low] = [format.infinity(), too_high, too_low].map(|it| it as u128);
    trap_if(IntCC::UnsignedGreaterThan, magnitude, infinity, invalid);
    trap_if(IntCC::SignedGreaterThanOrEqual, x, too_high, overflow);
    let too_low = sign_bit | too_low;
    trap_if(IntCC::UnsignedGreaterThanOrEqual, x, too_low, overflow);
}

/// The relations for which a condition holds.
fn relations(cond: FloatCC) -> i64 {
    use relation::{EQUAL, GREATER, LESS, UNORDERED};
    match cond {
        FloatCC::Ordered => LESS | EQUAL | GREATER,
        FloatCC::Unordered => UNORDERED,
        FloatCC::Equal => EQUAL,
        FloatCC::NotEqual => UNORDERED | LESS | GREATER,
        FloatCC::OrderedNotEqual => LESS | GREATER,
        FloatCC::UnorderedOrEqual => UNORDERED | EQUAL,
        FloatCC::LessThan => LESS,
        FloatCC::LessThanOrEqual => LESS | EQUAL,
        FloatCC::GreaterThan => GREATER,
        FloatCC::GreaterThanOrEqual => GREATER | EQUAL,
        FloatCC::UnorderedOrLessThan => UNORDERED | LESS,
        FloatCC::UnorderedOrLessThanOrEqual => UNORDERED | LESS | EQUAL,
        FloatCC::UnorderedOrGreaterThan => UNORDERED | GREATER,
        FloatCC::UnorderedOrGreaterThanOrEqual => UNORDERED | GREATER | EQUAL,
    }
}

fn type_of(at: &FuncCursor, value: Value) -> Type {
    at.func.dfg.value_type(value)
}

fn format_of(ty: Type) -> Format {
    match ty {
        I64 => Format::DOUBLE,
        _ => Format::SINGLE,
    }
}

fn int(at: &mut FuncCursor, ty: Type, bits: u128) -> Value {
    if ty != I128 {
        return at.ins().iconst(ty, bits as i64);
    }
    let [low, high] = [bits, bits >> 64].map(|half| at.ins().iconst(I64, half as i64));
    at.ins().iconcat(low, high)
}

fn masked(at: &mut FuncCursor, value: Value, mask: u128) -> Value {
    let mask = int(at, type_of(at, value), mask);
    at.ins().band(value, mask)
}

fn halves(at: &mut FuncCursor, value: Value) -> Vec<Value> {
    let (low, high) = at.ins().isplit(value);
    vec![low, high]
}
