//! Generated modules of any size, to see how time and memory grow.

use anyhow::Result;
use cranelift_bpf::prelude::*;

use crate::case::Options;

/// The sizes, in CLIF instructions.
pub const SIZES: [usize; 3] = [1_000, 10_000, 100_000];

/// The size of the one small function that is measured.
pub const SMALL: usize = 100;

/// What grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Loads, arithmetic and stores, with no branch.
    OneBlock,
    /// A chain of tests, each with an exit of its own.
    ManyBlocks,
    /// Arithmetic on 32 values that are all live throughout.
    HighPressure,
    /// Programs of 50 instructions.
    ManyFunctions,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 4] = [
        Self::OneBlock,
        Self::ManyBlocks,
        Self::HighPressure,
        Self::ManyFunctions,
    ];

    /// Its name in a table.
    pub fn name(self) -> &'static str {
        match self {
            Self::OneBlock => "One block",
            Self::ManyBlocks => "Many blocks",
            Self::HighPressure => "High pressure",
            Self::ManyFunctions => "Many functions",
        }
    }

    /// A module of `size` instructions, or a few more.
    pub fn module(self, size: usize) -> Result<BpfModule> {
        let mut module = BpfModule::new(Options::new(Cpu::V4).isa()?);
        let each = if self == Self::ManyFunctions {
            50
        } else {
            size
        };
        for index in 0..size / each {
            let id = module.declare_program(
                &format!("program{index}"),
                "syscall",
                &signature(&[I64], &[I32]),
            )?;
            module.build(id, |_, builder, params| {
                let result = match self {
                    Self::OneBlock => one_block(builder, params[0], each),
                    Self::ManyBlocks | Self::ManyFunctions => many_blocks(builder, params[0], each),
                    Self::HighPressure => high_pressure(builder, params[0], each),
                };
                builder.ins().return_(&[result]);
                Ok(())
            })?;
        }
        Ok(module)
    }
}

/// Calls `step` with 0, 1, 2... until the function lacks only its return.
fn fill(
    builder: &mut FunctionBuilder,
    size: usize,
    mut step: impl FnMut(&mut FunctionBuilder, usize),
) {
    for index in 0.. {
        if builder.func.dfg.num_insts() + 1 >= size {
            break;
        }
        step(builder, index);
    }
}

fn load(builder: &mut FunctionBuilder, base: Value, index: usize) -> Value {
    builder
        .ins()
        .load(I32, MemFlagsData::trusted(), base, (index % 64 * 4) as i32)
}

fn one_block(builder: &mut FunctionBuilder, base: Value, size: usize) -> Value {
    let mut sum = load(builder, base, 0);
    fill(builder, size, |builder, index| {
        let word = load(builder, base, index * 7);
        let word = builder.ins().bxor_imm_u(word, index as i64);
        sum = builder.ins().iadd(sum, word);
        builder
            .ins()
            .store(MemFlagsData::trusted(), sum, base, (index % 64 * 4) as i32);
    });
    sum
}

fn many_blocks(builder: &mut FunctionBuilder, base: Value, size: usize) -> Value {
    let mut sum = load(builder, base, 0);
    fill(builder, size, |builder, index| {
        let (exit, next) = (builder.create_block(), builder.create_block());
        let word = load(builder, base, index * 7);
        sum = builder.ins().iadd(sum, word);
        let matches = builder
            .ins()
            .icmp_imm_u(IntCC::Equal, sum, index as i64 * 977 + 1);
        builder.ins().brif(matches, exit, &[], next, &[]);
        builder.switch_to_block(exit);
        let verdict = builder.ins().iconst(I32, index as i64);
        builder.ins().return_(&[verdict]);
        builder.switch_to_block(next);
    });
    sum
}

fn high_pressure(builder: &mut FunctionBuilder, base: Value, size: usize) -> Value {
    const LIVE: usize = 32;
    let mut values: [Value; LIVE] = std::array::from_fn(|index| load(builder, base, index));
    fill(builder, size - LIVE, |builder, index| {
        let mixed = builder
            .ins()
            .bxor(values[(index + 13) % LIVE], values[(index + 5) % LIVE]);
        values[index % LIVE] = builder.ins().iadd(values[index % LIVE], mixed);
    });
    values[1..]
        .iter()
        .fold(values[0], |sum, &value| builder.ins().iadd(sum, value))
}
