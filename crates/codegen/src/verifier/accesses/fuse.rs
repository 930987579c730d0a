//! Makes one jump of a chain of tests, by computing their outcomes with no branch.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Value};

use super::plan::Chain;
use crate::clif::{constant, definition, edges, is_truth};
use crate::value::numbers::{sign_extended, truncated};

/// A test fails if the first of these i64s is not zero, or if the second is negative.
#[derive(Clone, Copy, Default)]
struct Failure {
    nonzero: Option<Value>,
    negative: Option<Value>,
}

pub(super) fn fuse(func: &mut Function, chain: &Chain) {
    let ((first, edge), (last, last_edge)) = (chain[0], chain[chain.len() - 1]);
    let blocks = [edges(func, first)[1 - edge], edges(func, last)[last_edge]];
    let mut failure = Failure::default();
    for &(branch, edge) in chain {
        if let Some(block) = func.layout.inst_block(branch).filter(|_| branch != first) {
            while let Some(inst) = func.layout.first_inst(block) {
                func.layout.remove_inst(inst);
                if inst != branch {
                    func.layout.insert_inst(inst, first);
                }
            }
            func.layout.remove_block(block);
        }
        let (tested, location) = (func.dfg.inst_args(branch)[0], func.srcloc(branch));
        let cursor = &mut FuncCursor::new(func).at_inst(first).with_srcloc(location);
        let own = of_condition(cursor, tested, edge == 0);
        failure = either(cursor, failure, own);
    }
    let location = func.srcloc(first);
    let cursor = &mut FuncCursor::new(func).at_inst(first).with_srcloc(location);
    let sign = failure.negative.map(|it| cursor.ins().ushr_imm_u(it, 63));
    if let Some(arg) = or(cursor, failure.nonzero, sign) {
        func.dfg.insts[first] = InstructionData::Brif {
            opcode: Opcode::Brif,
            arg,
            blocks,
        };
    }
}

fn or(cursor: &mut FuncCursor, a: Option<Value>, b: Option<Value>) -> Option<Value> {
    a.zip(b).map(|(a, b)| cursor.ins().bor(a, b)).or(a).or(b)
}

fn either(cursor: &mut FuncCursor, a: Failure, b: Failure) -> Failure {
    Failure {
        nonzero: or(cursor, a.nonzero, b.nonzero),
        negative: or(cursor, a.negative, b.negative),
    }
}

/// An i64 that is negative exactly if the test fails.
fn as_sign(cursor: &mut FuncCursor, failure: Failure) -> Value {
    let opposite = failure.nonzero.map(|it| cursor.ins().ineg(it));
    let sign = or(cursor, failure.nonzero, opposite);
    or(cursor, sign, failure.negative).unwrap_or_else(|| cursor.ins().iconst(I64, 0))
}

fn negative(sign: Value) -> Failure {
    Failure {
        nonzero: None,
        negative: Some(sign),
    }
}

/// The test is that `tested` is other than zero, or that it is not.
fn of_condition(cursor: &mut FuncCursor, tested: Value, is_wanted: bool) -> Failure {
    let wanted = |cond: IntCC| if is_wanted { cond } else { cond.complement() };
    match definition(cursor.func, tested) {
        Some(InstructionData::IntCompare {
            cond, args: [a, b], ..
        }) => of_comparison(cursor, wanted(cond), a, b),
        Some(InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        }) => of_condition(cursor, arg, is_wanted),
        Some(InstructionData::Binary {
            opcode: opcode @ (Opcode::Band | Opcode::Bor),
            args,
        }) if is_truth(cursor.func, tested) => {
            let [a, b] = args.map(|it| of_condition(cursor, it, is_wanted));
            if is_wanted == (opcode == Opcode::Band) {
                return either(cursor, a, b);
            }
            let [a, b] = [a, b].map(|it| as_sign(cursor, it));
            negative(cursor.ins().band(a, b))
        }
        _ => {
            let ty = cursor.func.dfg.value_type(tested);
            let zero = cursor.ins().iconst(ty, 0);
            of_comparison(cursor, wanted(IntCC::NotEqual), tested, zero)
        }
    }
}

fn widened(cursor: &mut FuncCursor, value: Value, is_signed: bool) -> Value {
    match (
        cursor.func.dfg.value_type(value),
        constant(cursor.func, value),
    ) {
        (I64, _) => value,
        (ty, Some(number)) => cursor.ins().iconst(
            I64,
            if is_signed {
                sign_extended(ty, number)
            } else {
                truncated(ty, number)
            } as i64,
        ),
        _ if is_signed => cursor.ins().sextend(I64, value),
        _ => cursor.ins().uextend(I64, value),
    }
}

fn of_comparison(cursor: &mut FuncCursor, cond: IntCC, a: Value, b: Value) -> Failure {
    use IntCC::*;
    let (is_whole, is_signed) = (
        cursor.func.dfg.value_type(a) == I64,
        cond != cond.unsigned(),
    );
    match cond.unsigned() {
        Equal | NotEqual => {
            let difference = cursor.ins().bxor(a, b);
            let unequal = Failure {
                nonzero: Some(widened(cursor, difference, false)),
                negative: None,
            };
            if cond == Equal {
                unequal
            } else {
                opposite(cursor, unequal)
            }
        }
        UnsignedLessThanOrEqual => of_comparison(cursor, cond.swap_args(), b, a),
        UnsignedGreaterThanOrEqual if is_whole => {
            // The difference has the right sign unless the operands' signs differ.
            let (difference, apart) = (cursor.ins().isub(a, b), cursor.ins().bxor(a, b));
            negative(
                cursor
                    .ins()
                    .bitselect(apart, if is_signed { a } else { b }, difference),
            )
        }
        UnsignedGreaterThanOrEqual => {
            let [a, b] = [a, b].map(|it| widened(cursor, it, is_signed));
            negative(cursor.ins().isub(a, b))
        }
        _ => {
            let other = of_comparison(cursor, cond.complement(), a, b);
            opposite(cursor, other)
        }
    }
}

fn opposite(cursor: &mut FuncCursor, failure: Failure) -> Failure {
    let sign = as_sign(cursor, failure);
    negative(cursor.ins().bnot(sign))
}
