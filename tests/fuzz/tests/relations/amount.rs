//! A small number that is a constant, plus some bits of a byte of the input.

use std::ops::Range;

use cranelift_bpf::prelude::*;
use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub struct Amount {
    pub least: i64,
    pub mask: u8,
}

impl Amount {
    pub fn new(random: &mut Rng, least: Range<i64>) -> Self {
        Self {
            least: random.i64(least),
            mask: [0, 0, 1, 3, 7][random.usize(..5)],
        }
    }

    pub fn given(self, byte: u8) -> i64 {
        self.least + i64::from(byte & self.mask)
    }

    pub fn add(self, b: &mut FunctionBuilder, base: Value, byte: Value) -> Value {
        let base = match self.mask {
            0 => base,
            mask => {
                let bits = b.ins().band_imm_u(byte, i64::from(mask));
                b.ins().iadd(base, bits)
            }
        };
        b.ins().iadd_imm_s(base, self.least)
    }
}
