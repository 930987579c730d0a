//! Builds a case as an XDP program, whose packet starts with the inputs.

use cranelift_bpf::prelude::*;

use crate::case::{Case, Def, INPUTS, Op, Step, Test};

pub const HEADER: i64 = 8 * INPUTS as i64;

/// The result of a run whose packet is too short.
const TOO_SHORT: i64 = 1;

/// It gives twice the sum of the bytes at `base + index + shift`, where `base` is `table`, or else
/// what follows the inputs.
pub fn write(
    b: &mut FunctionBuilder,
    context: Value,
    case: &Case,
    table: Option<DataId>,
    shift: i64,
) {
    let flags = MemFlagsData::new().with_notrap();
    let [start, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
    let (exit, header) = (b.create_block(), b.create_block());
    let result = b.append_block_param(exit, I64);
    let leave_unless = |b: &mut FunctionBuilder, holds, result: Value| {
        let next = b.create_block();
        b.ins().brif(holds, next, &[], exit, &[result.into()]);
        b.switch_to_block(next);
    };
    let [mut sum, too_short] = [0, TOO_SHORT].map(|it| b.ins().iconst(I64, it));
    let rest = b.ins().iadd_imm_s(start, HEADER);
    let has_inputs = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, rest, end);
    leave_unless(b, has_inputs, too_short);

    let mut base = table.map_or(rest, |it| b.address_of(it));
    let (mut values, mut counters) = (Vec::<Value>::new(), Vec::new());
    let compare = |b: &mut FunctionBuilder, values: &[Value], Test(cond, lhs, rhs)| {
        b.ins().icmp(cond, values[lhs], values[rhs])
    };
    for (position, &step) in case.steps.iter().enumerate() {
        if Some(position) == case.loop_start() {
            let starts = case.steps.iter().filter_map(|step| match *step {
                Step::Define(_, Def::Counter { start, .. }) => Some(values[start]),
                _ => None,
            });
            let passed = Vec::from_iter([sum, base].into_iter().chain(starts).map(Into::into));
            b.ins().jump(header, &passed);
            [sum, base] = [(); 2].map(|()| b.append_block_param(header, I64));
        }
        match step {
            Step::Define(ty, Def::Counter { step, .. }) => {
                values.push(b.append_block_param(header, ty));
                counters.push((values[values.len() - 1], step));
                if counters.len() == 1 {
                    b.switch_to_block(header);
                }
            }
            Step::Define(ty, Def::Input(index)) => {
                values.push(b.ins().load(ty, flags, start, 8 * index as i32))
            }
            Step::Define(ty, Def::Constant(number)) => values.push(b.ins().iconst(ty, number)),
            Step::Define(_, Def::Binary(op, x, y)) => {
                values.push(binary(b, op, values[x], values[y]))
            }
            Step::Define(ty, Def::Resized { from, is_signed }) => {
                let from = values[from];
                values.push(match b.func.dfg.value_type(from).bits() > ty.bits() {
                    true => b.ins().ireduce(ty, from),
                    false if is_signed => b.ins().sextend(ty, from),
                    false => b.ins().uextend(ty, from),
                });
            }
            Step::Define(_, Def::Chosen(test)) => {
                let holds = compare(b, &values, test);
                values.push(b.ins().select(holds, values[test.1], values[test.2]));
            }
            Step::Check(test) => {
                let holds = compare(b, &values, test);
                leave_unless(b, holds, sum);
            }
            Step::CheckPacket(length) => {
                let past = b.ins().iadd(rest, values[length]);
                let holds = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, past, end);
                leave_unless(b, holds, too_short);
            }
        }
    }

    let pointer = b.ins().iadd(base, values[case.index]);
    let byte = b.ins().uload8(I64, flags, pointer, shift as i32);
    let twice = b.ins().ishl_imm_u(byte, 1);
    let sum = b.ins().iadd(sum, twice);
    let mut passed = vec![sum.into()];
    if case.loop_start().is_some() {
        passed.push(
            case.advance
                .map_or(base, |it| b.ins().iadd(base, values[it]))
                .into(),
        );
    }
    for &(counter, step) in &counters {
        let next = match case.stride {
            None => b.ins().iadd_imm_s(counter, step),
            Some(stride) => {
                let by = b.ins().imul_imm_s(values[stride], step.abs());
                binary(b, if step > 0 { Op::Add } else { Op::Sub }, counter, by)
            }
        };
        passed.push(next.into());
    }
    b.ins()
        .jump(if counters.is_empty() { exit } else { header }, &passed);
    b.switch_to_block(exit);
    b.ins().return_(&[result]);
}

fn binary(b: &mut FunctionBuilder, op: Op, x: Value, y: Value) -> Value {
    let at = b.ins();
    match op {
        Op::Add => at.iadd(x, y),
        Op::Sub => at.isub(x, y),
        Op::Mul => at.imul(x, y),
        Op::Shl => at.ishl(x, y),
        Op::Ushr => at.ushr(x, y),
        Op::Sshr => at.sshr(x, y),
        Op::Udiv => at.udiv(x, y),
        Op::Sdiv => at.sdiv(x, y),
        Op::Urem => at.urem(x, y),
        Op::And => at.band(x, y),
        Op::Umin => at.umin(x, y),
        Op::Smin => at.smin(x, y),
        Op::Umax => at.umax(x, y),
    }
}
