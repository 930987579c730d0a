//! Random loops that fill or copy an array, or nearly do, which the optimiser may make move words.
//!
//! Each is run once, against a direct reading of its description.

use cranelift_bpf::DataKind;
use cranelift_bpf::asm::Endianness;
use cranelift_bpf::codegen::ir::{MemFlagsData, StackSlotData, StackSlotKind};
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const SIZE: usize = 400;
/// The last is copied to a stack slot for the loop, and back after it.
const ARRAYS: [&str; 3] = ["first", "second", "local"];
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

#[derive(Clone, Copy)]
struct Side {
    array: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Source {
    Constant(u8),
    Argument,
    Counter,
    Array(Side),
}

struct Transfer {
    counter: Type,
    element: Type,
    start: usize,
    end: usize,
    step: usize,
    cond: IntCC,
    to: Side,
    from: Source,
    /// The result is the counter's last value in the loop, and not the one that ends it.
    gives_last: bool,
}

fn transfer(random: &mut Rng) -> Transfer {
    let offset = |random: &mut Rng| [0, 0, 8, random.usize(..12)][random.usize(..4)];
    let side = |random: &mut Rng| Side {
        array: random.usize(..ARRAYS.len()),
        offset: offset(random),
    };
    let (start, step) = (offset(random), [1, 1, 1, 2][random.usize(..4)]);
    let turns = [8 * random.usize(2..6), random.usize(1..42)][random.usize(..2)];
    let conds = [
        IntCC::UnsignedLessThan,
        IntCC::SignedLessThanOrEqual,
        IntCC::NotEqual,
    ];
    Transfer {
        counter: [I8, I16, I32, I64][random.usize(..4)],
        element: [I8, I8, I16, I32][random.usize(..4)],
        start,
        end: start + turns * step,
        step,
        cond: conds[random.usize(..3)],
        to: side(random),
        from: match random.u8(..8) {
            0 | 1 => Source::Constant([0, 0xff, random.u8(..)][random.usize(..3)]),
            2 => Source::Argument,
            3 => Source::Counter,
            _ => Source::Array(side(random)),
        },
        gives_last: random.u8(..8) == 0,
    }
}

fn read(it: &Transfer, order: Endianness, argument: u64, arrays: &mut [Vec<u8>]) -> u64 {
    let size = it.element.bytes() as usize;
    let bytes_of = |number: u64| match order {
        Endianness::Little => number.to_le_bytes()[..size].to_vec(),
        Endianness::Big => number.to_be_bytes()[8 - size..].to_vec(),
    };
    for index in (it.start..it.end).step_by(it.step) {
        let range = |side: Side| side.offset + index * size..side.offset + (index + 1) * size;
        let bytes = match it.from {
            Source::Constant(number) => bytes_of(number.into()),
            Source::Argument => bytes_of(argument),
            Source::Counter => bytes_of(index as u64),
            Source::Array(side) => arrays[side.array][range(side)].to_vec(),
        };
        arrays[it.to.array][range(it.to)].copy_from_slice(&bytes);
    }
    (it.end - usize::from(it.gives_last) * it.step) as u64
}

fn copy_words(b: &mut FunctionBuilder, to: Value, from: Value) {
    for offset in (0..SIZE as i32).step_by(8) {
        let word = b.ins().load(I64, FLAGS, from, offset);
        b.ins().store(FLAGS, word, to, offset);
    }
}

fn write(b: &mut FunctionBuilder, it: &Transfer, argument: Value, mut arrays: [Value; 3]) {
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, SIZE as u32, 0);
    let slot = b.create_sized_stack_slot(slot);
    let local = std::mem::replace(&mut arrays[2], b.ins().stack_addr(I64, slot, 0));
    copy_words(b, arrays[2], local);
    let argument = b.ins().ireduce(it.element, argument);
    let [turn, after] = [(); 2].map(|()| b.create_block());
    let start = b.ins().iconst(it.counter, it.start as i64);
    b.ins().jump(turn, &[start.into()]);

    let counter = b.append_block_param(turn, it.counter);
    b.switch_to_block(turn);
    let widened = |b: &mut FunctionBuilder, value| match it.counter {
        I64 => value,
        _ => b.ins().sextend(I64, value),
    };
    let index = widened(b, counter);
    let distance = b.ins().imul_imm_u(index, i64::from(it.element.bytes()));
    let value = match it.from {
        Source::Constant(number) => b.ins().iconst(it.element, i64::from(number)),
        Source::Argument => argument,
        Source::Counter => b.ins().ireduce(it.element, index),
        Source::Array(Side { array, offset }) => {
            let from = b.ins().iadd(arrays[array], distance);
            b.ins().load(it.element, FLAGS, from, offset as i32)
        }
    };
    let to = b.ins().iadd(arrays[it.to.array], distance);
    b.ins().store(FLAGS, value, to, it.to.offset as i32);
    let next = b.ins().iadd_imm_u(counter, it.step as i64);
    let limit = it.end - usize::from(it.cond == IntCC::SignedLessThanOrEqual);
    let limit = b.ins().iconst(it.counter, limit as i64);
    let goes_on = b.ins().icmp(it.cond, next, limit);
    b.ins().brif(goes_on, turn, &[next.into()], after, &[]);

    b.switch_to_block(after);
    copy_words(b, local, arrays[2]);
    let result = widened(b, if it.gives_last { counter } else { next });
    b.ins().return_(&[result]);
}

/// Tells whether the loop was made to move words.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let (transfer, cpu) = (transfer(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let order = [Endianness::Little, Endianness::Big][random.usize(..2)];
    let target = Target::for_cpu(cpu).with_endianness(order);
    let mut module = BpfModule::new(BpfIsa::for_target(target).with_pass_output());
    let mut arrays = ARRAYS.map(|_| Vec::from_iter((0..SIZE).map(|_| random.u8(..))));
    let ids = [0, 1, 2].map(|it| {
        module
            .add_data(ARRAYS[it], DataKind::Mutable, &arrays[it])
            .unwrap()
    });
    let id = module.declare_function("f", Linkage::Export, &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |module, b, params| {
        let addresses = ids.map(|id| {
            let symbol = module.declare_data_in_func(id, b.func);
            b.ins().symbol_value(I64, symbol)
        });
        write(b, &transfer, params[0], addresses);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let (mut instance, argument) = (compiled.interpreter().unwrap(), random.u64(..));
    let expected = read(&transfer, order, argument, &mut arrays);
    assert_eq!(
        instance.run("f", &[argument]).unwrap(),
        expected,
        "seed {seed}"
    );
    for (name, bytes) in ARRAYS.iter().zip(&arrays) {
        assert_eq!(instance.data(name).unwrap(), bytes, "seed {seed}");
    }
    (compiled.functions()[0].passes.iter()).any(|it| it.0 == "words")
}

#[test]
fn loops_that_move_words_leave_the_same_bytes() {
    let widened = (0..SEEDS).filter(|&seed| check(seed)).count();
    assert!(widened > 500, "only {widened} loops move words");
}
