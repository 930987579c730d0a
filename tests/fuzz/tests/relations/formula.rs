//! Formulas in prefix notation, which can be worked out, written as CLIF, and slightly spoiled.
//!
//! The letters `a` to `c` are inputs, and `x` to `z` a loop's variables. `if` takes a test and two choices.
//! `byte` cuts a number to an `i8`, and `zeros` and `signs` widen it again.

use std::collections::HashMap;

use cranelift_bpf::codegen::ir::{BlockArg, Opcode};
use cranelift_bpf::prelude::*;
use fastrand::Rng;

pub const LETTERS: [&str; 6] = ["a", "b", "c", "x", "y", "z"];

/// A word may be spoiled into another of its sort.
const SORTS: [&[&str]; 7] = [
    &["a", "b", "c"],
    &["x", "y", "z", "a"],
    &[
        "eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge",
    ],
    &["iadd", "isub"],
    &["udiv", "sdiv", "urem", "srem", "imul", "ushr"],
    &["band", "bor", "bxor", "umin", "umax", "smin", "smax"],
    &["zeros", "signs"],
];

/// Gives `N` a value.
pub fn sized(text: &str, random: &mut Rng) -> String {
    let size = [4, 8, 16, 16, 32, 128, 10, 7, 100][random.usize(..9)];
    let words = text.split_whitespace().map(|word| match word {
        "N" => size.to_string(),
        "-N" => (-size).to_string(),
        "N-1" => (size - 1).to_string(),
        _ => word.to_string(),
    });
    Vec::from_iter(words).join(" ")
}

/// The same, and changes up to two other words.
pub fn vary(text: &str, random: &mut Rng) -> String {
    let mut words = Vec::from_iter(sized(text, random).split(' ').map(String::from));
    for _ in 0..random.u8(..3) {
        let word = random.choice(&mut words).unwrap();
        if let Ok(number) = word.parse::<i64>() {
            *word = (number + random.i64(-2..=2)).to_string();
        } else if let Some(sort) = SORTS.iter().find(|it| it.contains(&word.as_str())) {
            *word = random.choice(*sort).unwrap().to_string();
        }
    }
    words.join(" ")
}

/// Inputs that are small, or close to each other and to where a number wraps.
pub fn inputs(ty: Type, random: &mut Rng) -> [u64; 3] {
    let base = [0, 0, 0, 1 << (ty.bits() - 1), 128, random.u64(..)][random.usize(..6)];
    let spread = [2, 5, 12, 20, 40, 140][random.usize(..6)];
    let least = if base == 0 && random.bool() {
        0
    } else {
        -spread
    };
    [(); 3].map(|()| base.wrapping_add_signed(random.i64(least..=spread)))
}

#[derive(Clone, Copy)]
pub struct Number {
    pub bits: u64,
    ty: Type,
}

impl Number {
    pub fn new(bits: u64, ty: Type) -> Self {
        let bits = bits & u64::MAX >> (64 - ty.bits());
        Self { bits, ty }
    }

    pub fn signed(self) -> i64 {
        (self.bits << (64 - self.ty.bits())) as i64 >> (64 - self.ty.bits())
    }
}

/// Gives nothing if a division traps. A second operand is brought to the type of the first.
pub fn evaluate(formula: &str, letters: &[Number]) -> Option<Number> {
    evaluate_next(&mut formula.split_whitespace(), letters)
}

fn evaluate_next<'a>(
    words: &mut impl Iterator<Item = &'a str>,
    letters: &[Number],
) -> Option<Number> {
    let (word, ty) = (words.next().unwrap(), letters[0].ty);
    let mut next = || evaluate_next(words, letters);
    let first = match word {
        _ if let Ok(number) = word.parse::<i64>() => return Some(Number::new(number as u64, ty)),
        _ if let Some(at) = LETTERS.iter().position(|&it| it == word) => return Some(letters[at]),
        "byte" => return Some(Number::new(next()?.bits, I8)),
        "zeros" => return Some(Number::new(next()?.bits, ty)),
        "signs" => return Some(Number::new(next()?.signed() as u64, ty)),
        "if" => {
            let [test, yes, no] = [next()?, next()?, next()?];
            return Some(Number::new(
                if test.bits != 0 { yes } else { no }.bits,
                yes.ty,
            ));
        }
        _ => next()?,
    };
    let second = Number::new(next()?.bits, first.ty);
    let ([a, b], [i, j]) = ([first.bits, second.bits], [first.signed(), second.signed()]);
    if word.parse::<IntCC>().is_ok() {
        let order = if word.starts_with('s') {
            i.cmp(&j)
        } else {
            a.cmp(&b)
        };
        let holds = match &word[word.len() - 2..] {
            "eq" => order.is_eq(),
            "ne" => order.is_ne(),
            "lt" => order.is_lt(),
            "le" => order.is_le(),
            "gt" => order.is_gt(),
            _ => order.is_ge(),
        };
        return Some(Number::new(holds.into(), I8));
    }
    let bits = match word {
        "iadd" => a.wrapping_add(b),
        "isub" => a.wrapping_sub(b),
        "imul" => a.wrapping_mul(b),
        "udiv" => a.checked_div(b)?,
        "urem" => a.checked_rem(b)?,
        "sdiv" if j == -1 => return None,
        "sdiv" => i.checked_div(j)? as u64,
        "srem" => i.checked_rem(j)? as u64,
        "ushr" => a >> (b % u64::from(first.ty.bits())),
        "band" => a & b,
        "bor" => a | b,
        "bxor" => a ^ b,
        "umin" => a.min(b),
        "umax" => a.max(b),
        "smin" => i.min(j) as u64,
        "smax" => i.max(j) as u64,
        _ => panic!("{word}"),
    };
    Some(Number::new(bits, first.ty))
}

/// Writes each part of a formula only once.
#[derive(Clone)]
pub struct Writer {
    pub letters: Vec<Value>,
    ty: Type,
    /// An `if` is a branch, and otherwise a select.
    branches: bool,
    written: HashMap<(String, Vec<Value>), Value>,
}

impl Writer {
    pub fn new(b: &mut FunctionBuilder, packet: Value, ty: Type, branches: bool) -> Self {
        let flags = MemFlagsData::new().with_notrap();
        Self {
            letters: Vec::from([0, 8, 16].map(|at| b.ins().load(ty, flags, packet, at))),
            ty,
            branches,
            written: HashMap::new(),
        }
    }

    /// The result has the type `ty`.
    pub fn write(&mut self, b: &mut FunctionBuilder, formula: &str, ty: Type) -> Value {
        let value = self.write_next(b, &mut formula.split_whitespace());
        self.resized(b, value, ty, false)
    }

    fn write_next<'a>(
        &mut self,
        b: &mut FunctionBuilder,
        words: &mut impl Iterator<Item = &'a str>,
    ) -> Value {
        let word = words.next().unwrap();
        let count = match word {
            _ if let Some(at) = LETTERS.iter().position(|&it| it == word) => {
                return self.letters[at];
            }
            _ if word.parse::<i64>().is_ok() => 0,
            "byte" | "zeros" | "signs" => {
                let operand = self.write_next(b, words);
                let ty = if word == "byte" { I8 } else { self.ty };
                return self.resized(b, operand, ty, word == "signs");
            }
            "if" => 3,
            _ => 2,
        };
        let mut args = Vec::from_iter((0..count).map(|_| self.write_next(b, words)));
        if let [.., first, second] = &mut args[..] {
            *second = self.resized(b, *second, b.func.dfg.value_type(*first), false);
        }
        let (ty, branches) = (self.ty, self.branches);
        let write = || match args[..] {
            [] => b.ins().iconst(
                ty,
                Number::new(word.parse::<i64>().unwrap() as u64, ty).bits as i64,
            ),
            [lhs, rhs] if let Ok(cond) = word.parse::<IntCC>() => b.ins().icmp(cond, lhs, rhs),
            [lhs, rhs] => {
                let (opcode, ty) = (word.parse::<Opcode>().unwrap(), b.func.dfg.value_type(lhs));
                let (inst, dfg) = b.ins().Binary(opcode, ty, lhs, rhs);
                dfg.first_result(inst)
            }
            _ if !branches => b.ins().select(args[0], args[1], args[2]),
            _ => {
                let [other, join] = [(); 2].map(|()| b.create_block());
                let chosen = b.append_block_param(join, b.func.dfg.value_type(args[1]));
                b.ins()
                    .brif(args[0], join, &[BlockArg::Value(args[1])], other, &[]);
                b.switch_to_block(other);
                b.ins().jump(join, &[BlockArg::Value(args[2])]);
                b.switch_to_block(join);
                chosen
            }
        };
        *self
            .written
            .entry((word.into(), args.clone()))
            .or_insert_with(write)
    }

    pub fn resized(
        &mut self,
        b: &mut FunctionBuilder,
        value: Value,
        ty: Type,
        is_signed: bool,
    ) -> Value {
        let write = || match b.func.dfg.value_type(value).bits() {
            bits if bits == ty.bits() => value,
            bits if bits > ty.bits() => b.ins().ireduce(ty, value),
            _ if is_signed => b.ins().sextend(ty, value),
            _ => b.ins().uextend(ty, value),
        };
        *self
            .written
            .entry((format!("{ty} {is_signed}"), vec![value]))
            .or_insert_with(write)
    }
}
