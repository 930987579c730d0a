//! The static subprograms that the backend adds to a module, each at most once.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use crate::BpfIsa;
use crate::abi::Routine;
use crate::unit::UnitFunction;

pub(super) fn build(routine: Routine, isa: &BpfIsa) -> UnitFunction {
    let mut body =
        ir::Function::with_name_signature(ir::UserFuncName::default(), routine.signature());
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut body, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let args = builder.block_params(entry).to_vec();
    let float_name;
    let (name, results) = match routine {
        Routine::Float(operation) => {
            float_name = operation.name();
            let result = super::floats::routine(&mut builder, operation, &args);
            (&*float_name, vec![result])
        }
        Routine::Divide128 => ("udivmod128", divide(&mut builder, args[0], args[1])),
        Routine::Copy => ("memcpy", copy(&mut builder, &args, false)),
        Routine::Move => ("memmove", copy_overlapping(&mut builder, &args)),
        Routine::Fill => ("memset", fill(&mut builder, &args)),
        Routine::Compare => ("memcmp", compare(&mut builder, &args)),
    };
    builder.ins().return_(&results);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    UnitFunction::new(format!("__clif_{name}"), body)
}

/// Runs `body` for each index below `count`. Counting up from zero keeps the index exact for
/// the verifier, which then ends the loop at the count's upper bound.
fn for_each_index(
    builder: &mut FunctionBuilder,
    count: Value,
    body: impl FnOnce(&mut FunctionBuilder, Value),
) {
    let [header, inside, after] = [(); 3].map(|()| builder.create_block());
    let index = builder.append_block_param(header, I64);
    let [zero, one] = [0, 1].map(|value| builder.ins().iconst(I64, value));
    builder.ins().jump(header, &[zero.into()]);
    builder.switch_to_block(header);
    let more = builder.ins().icmp(IntCC::UnsignedLessThan, index, count);
    builder.ins().brif(more, inside, &[], after, &[]);
    builder.switch_to_block(inside);
    body(builder, index);
    let next = builder.ins().iadd(index, one);
    builder.ins().jump(header, &[next.into()]);
    builder.switch_to_block(after);
}

fn load_byte(builder: &mut FunctionBuilder, base: Value, index: Value) -> Value {
    let address = builder.ins().iadd(base, index);
    builder
        .ins()
        .uload8(I64, MemFlagsData::trusted(), address, 0)
}

fn store_byte(builder: &mut FunctionBuilder, base: Value, index: Value, value: Value) {
    let address = builder.ins().iadd(base, index);
    let byte = builder.ins().ireduce(I8, value);
    builder
        .ins()
        .store(MemFlagsData::trusted(), byte, address, 0);
}

fn copy(builder: &mut FunctionBuilder, args: &[Value], backwards: bool) -> Vec<Value> {
    for_each_index(builder, args[2], |builder, mut index| {
        if backwards {
            // The loop's test has shown the verifier that the size is above the index.
            let from_end = builder.ins().isub(args[2], index);
            let back = builder.ins().iconst(I64, -1);
            index = builder.ins().iadd(from_end, back);
        }
        let byte = load_byte(builder, args[1], index);
        store_byte(builder, args[0], index, byte);
    });
    Vec::new()
}

fn copy_overlapping(builder: &mut FunctionBuilder, args: &[Value]) -> Vec<Value> {
    let [down, up] = [(); 2].map(|()| builder.create_block());
    let backwards = builder
        .ins()
        .icmp(IntCC::UnsignedGreaterThan, args[0], args[1]);
    builder.ins().brif(backwards, down, &[], up, &[]);
    builder.switch_to_block(down);
    copy(builder, args, true);
    builder.ins().return_(&[]);
    builder.switch_to_block(up);
    copy(builder, args, false)
}

fn fill(builder: &mut FunctionBuilder, args: &[Value]) -> Vec<Value> {
    for_each_index(builder, args[2], |builder, index| {
        store_byte(builder, args[0], index, args[1])
    });
    Vec::new()
}

fn compare(builder: &mut FunctionBuilder, args: &[Value]) -> Vec<Value> {
    for_each_index(builder, args[2], |builder, index| {
        let [left, right] = [args[0], args[1]].map(|base| load_byte(builder, base, index));
        let difference = builder.ins().isub(left, right);
        let [differ, same] = [(); 2].map(|()| builder.create_block());
        builder.ins().brif(difference, differ, &[], same, &[]);
        builder.switch_to_block(differ);
        builder.ins().return_(&[difference]);
        builder.switch_to_block(same);
    });
    vec![builder.ins().iconst(I64, 0)]
}

/// The borrow out of `x - y - borrow_in`, given that difference, as 0 or 1.
fn borrow_out(builder: &mut FunctionBuilder, x: Value, y: Value, difference: Value) -> Value {
    let differing = builder.ins().bxor(x, y);
    // Where the top bits differ, y's is the borrow. Where they agree, the difference's is.
    let top = builder.ins().bitselect(differing, y, difference);
    let count = builder.ins().iconst(I64, 63);
    builder.ins().ushr(top, count)
}

/// Long division, one bit in each of 128 rounds. A round has no branch, so the verifier walks
/// one path through all of them.
fn divide(builder: &mut FunctionBuilder, dividend: Value, divisor: Value) -> Vec<Value> {
    let [zero, one, top, rounds] = [0, 1, 63, 128].map(|value| builder.ins().iconst(I64, value));
    let (dividend, divisor) = (
        builder.ins().isplit(dividend),
        builder.ins().isplit(divisor),
    );
    // From the lowest word up: the dividend, which the quotient replaces, and then the remainder.
    let words = [dividend.0, dividend.1, zero, zero].map(|start| {
        let word = builder.declare_var(I64);
        builder.def_var(word, start);
        word
    });
    for_each_index(builder, rounds, |builder, _| {
        let mut shifted = words.map(|word| builder.use_var(word));
        for index in (0..4).rev() {
            shifted[index] = builder.ins().ishl(shifted[index], one);
            if index > 0 {
                let carried = builder.ins().ushr(shifted[index - 1], top);
                shifted[index] = builder.ins().bor(shifted[index], carried);
            }
        }
        let low = builder.ins().isub(shifted[2], divisor.0);
        let low_borrow = borrow_out(builder, shifted[2], divisor.0, low);
        let high = builder.ins().isub(shifted[3], divisor.1);
        let high = builder.ins().isub(high, low_borrow);
        let too_small = borrow_out(builder, shifted[3], divisor.1, high);
        let fits = builder.ins().isub(too_small, one);
        shifted[0] = builder.ins().isub(shifted[0], fits);
        shifted[2] = builder.ins().bitselect(fits, low, shifted[2]);
        shifted[3] = builder.ins().bitselect(fits, high, shifted[3]);
        words
            .into_iter()
            .zip(shifted)
            .for_each(|(word, value)| builder.def_var(word, value));
    });
    let words = words.map(|word| builder.use_var(word));
    let (quotient, remainder) = (
        builder.ins().iconcat(words[0], words[1]),
        builder.ins().iconcat(words[2], words[3]),
    );
    let divides = builder.ins().bor(divisor.0, divisor.1);
    let nothing = builder.ins().iconcat(zero, zero);
    vec![builder.ins().select(divides, quotient, nothing), remainder]
}
