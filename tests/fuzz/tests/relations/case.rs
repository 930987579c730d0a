//! A random index that only comparisons of variables bound, and the offsets that it takes.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

pub const INPUTS: usize = 3;
const MOST_TURNS: usize = 80;

/// An index into the values that the steps have made so far.
pub type Id = usize;

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Shl,
    Ushr,
    Sshr,
    Udiv,
    Sdiv,
    Urem,
    And,
    Umin,
    Smin,
    Umax,
}

#[derive(Clone, Copy, Debug)]
pub struct Test(pub IntCC, pub Id, pub Id);

#[derive(Clone, Copy, Debug)]
pub enum Def {
    Input(usize),
    Constant(i64),
    Binary(Op, Id, Id),
    Resized {
        from: Id,
        is_signed: bool,
    },
    /// The first of the test's sides if it holds, and else the second.
    Chosen(Test),
    /// A parameter of the loop, whose header is at the first of these.
    Counter {
        start: Id,
        step: i64,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Define(Type, Def),
    /// The program ends unless it holds.
    Check(Test),
    /// The same, unless the packet has so many bytes after the inputs.
    CheckPacket(Id),
}

#[derive(Debug, Default)]
pub struct Case {
    pub steps: Vec<Step>,
    types: Vec<Type>,
    /// An `i64`, at which a byte is read after the last step.
    pub index: Id,
    /// What every counter's step is multiplied by, if anything.
    pub stride: Option<Id>,
    /// How far the pointer that is indexed moves in each turn, as an `i64`.
    pub advance: Option<Id>,
}

/// What a run reaches.
pub struct Trace {
    /// The length that the packet was checked for.
    pub checked: Option<i64>,
    pub offsets: Vec<i64>,
    /// It goes on beyond these.
    pub is_cut_short: bool,
}

impl Case {
    pub fn new(random: &mut Rng) -> Self {
        let mut case = Self::default();
        let ty = [I8, I16, I32, I32, I32, I64, I64][random.usize(..7)];
        for input in 0..INPUTS {
            let loaded = case.define([I8, I8, I8, I16, ty][random.usize(..5)], Def::Input(input));
            case.resized(loaded, ty, random.u8(..5) == 0);
        }
        if random.bool() {
            let length = case.expression(random, ty);
            let length = case.resized(length, I64, random.bool());
            case.steps.push(Step::CheckPacket(length));
        }
        (0..random.u8(..4)).for_each(|_| case.check(random, ty, None));
        if random.bool() {
            let starts = [(); 2].map(|()| match random.bool() {
                true => case.define(ty, Def::Constant(0)),
                false => case.expression(random, ty),
            });
            let steps = [(); 2].map(|()| [1, 1, 1, -1, -1, 2, -2][random.usize(..7)]);
            let [mut tested, _] = [0, 1].map(|it| {
                case.define(
                    ty,
                    Def::Counter {
                        start: starts[it],
                        step: steps[it],
                    },
                )
            });
            if random.u8(..4) == 0 {
                let step = case.define(ty, Def::Constant(steps[0]));
                tested = case.define(ty, Def::Binary(Op::Add, tested, step));
            }
            case.check(random, ty, Some(tested));
            case.stride = (random.u8(..3) == 0).then(|| case.expression(random, ty));
            if random.u8(..3) == 0 {
                let advance = case
                    .stride
                    .unwrap_or_else(|| case.define(ty, Def::Constant(1)));
                case.advance = Some(case.resized(advance, I64, random.bool()));
            }
        }
        (0..random.u8(..2)).for_each(|_| case.check(random, ty, None));
        let index = match case.advance {
            Some(_) if random.bool() => case.define(ty, Def::Constant(0)),
            _ => case.expression(random, ty),
        };
        case.index = case.resized(index, I64, random.bool());
        case
    }

    fn define(&mut self, ty: Type, def: Def) -> Id {
        self.steps.push(Step::Define(ty, def));
        self.types.push(ty);
        self.types.len() - 1
    }

    fn resized(&mut self, from: Id, ty: Type, is_signed: bool) -> Id {
        match self.types[from] == ty {
            true => from,
            false => self.define(ty, Def::Resized { from, is_signed }),
        }
    }

    fn variable(&self, random: &mut Rng, ty: Type) -> Id {
        let defs = self.steps.iter().filter_map(|step| match step {
            Step::Define(ty, def) => Some((*ty, def)),
            _ => None,
        });
        let variables = defs
            .enumerate()
            .filter(|(_, it)| it.0 == ty && !matches!(it.1, Def::Constant(_)));
        random
            .choice(Vec::from_iter(variables.map(|it| it.0)))
            .unwrap()
    }

    fn expression(&mut self, random: &mut Rng, ty: Type) -> Id {
        use Op::*;
        let [a, b] = [(); 2].map(|()| self.variable(random, ty));
        let def = match random.u8(..12) {
            0..5 => return a,
            5..8 => Def::Binary([Add, Sub][random.usize(..2)], a, b),
            8 => Def::Binary([Umin, Smin, Umax, And, Urem][random.usize(..5)], a, b),
            9 if random.u8(..3) == 0 => Def::Binary(And, a, self.define(ty, Def::Constant(-4))),
            9 if random.bool() => Def::Chosen(Test(condition(random), a, b)),
            _ => {
                let op = [Add, Add, Sub, Sub, Mul, Shl, Ushr, Sshr, Udiv, Sdiv][random.usize(..10)];
                Def::Binary(op, a, self.define(ty, Def::Constant(random.i64(1..5))))
            }
        };
        self.define(ty, def)
    }

    fn check(&mut self, random: &mut Rng, ty: Type, lhs: Option<Id>) {
        let lhs = lhs.unwrap_or_else(|| self.expression(random, ty));
        let rhs = match random.u8(..3) {
            0 => self.define(ty, Def::Constant([0, 1, 7, 12][random.usize(..4)])),
            _ => self.expression(random, ty),
        };
        self.steps
            .push(Step::Check(Test(condition(random), lhs, rhs)));
    }

    pub fn loop_start(&self) -> Option<usize> {
        (self.steps.iter()).position(|it| matches!(it, Step::Define(_, Def::Counter { .. })))
    }

    /// Gives nothing for a run that divides by zero.
    pub fn trace(&self, inputs: [i64; INPUTS]) -> Option<Trace> {
        let mut trace = Trace {
            checked: None,
            offsets: Vec::new(),
            is_cut_short: false,
        };
        let (mut strides, mut advanced) = (0i64, 0i64);
        for _ in 0..MOST_TURNS {
            let mut values = Vec::new();
            for &step in &self.steps {
                match step {
                    Step::Define(ty, def) => {
                        values.push(Number::new(ty, evaluate(def, &values, inputs, strides)?))
                    }
                    Step::Check(test) if !holds(test, &values) => return Some(trace),
                    Step::Check(_) => {}
                    Step::CheckPacket(length) => trace.checked = Some(values[length].signed as i64),
                }
            }
            let of = |it: Id| values[it].signed as i64;
            trace.offsets.push(of(self.index).wrapping_add(advanced));
            strides = strides.wrapping_add(self.stride.map_or(1, of));
            advanced = advanced.wrapping_add(self.advance.map_or(0, of));
            if self.loop_start().is_none() {
                return Some(trace);
            }
        }
        trace.is_cut_short = true;
        Some(trace)
    }
}

fn condition(random: &mut Rng) -> IntCC {
    use IntCC::*;
    let likelier = [
        UnsignedLessThan,
        UnsignedLessThan,
        UnsignedLessThanOrEqual,
        SignedLessThan,
    ];
    random
        .choice(Vec::from_iter(IntCC::all().iter().copied().chain(likelier)))
        .unwrap()
}

#[derive(Clone, Copy)]
struct Number {
    signed: i128,
    unsigned: i128,
}

impl Number {
    fn new(ty: Type, value: i128) -> Self {
        let spare = 128 - ty.bits();
        Self {
            signed: value << spare >> spare,
            unsigned: value & ((1 << ty.bits()) - 1),
        }
    }
}

fn holds(Test(cond, a, b): Test, values: &[Number]) -> bool {
    let read = |it: Id| {
        if cond == cond.unsigned() {
            values[it].unsigned
        } else {
            values[it].signed
        }
    };
    let order = read(a).cmp(&read(b));
    match cond.unsigned() {
        IntCC::Equal => order.is_eq(),
        IntCC::NotEqual => order.is_ne(),
        IntCC::UnsignedLessThan => order.is_lt(),
        IntCC::UnsignedLessThanOrEqual => order.is_le(),
        IntCC::UnsignedGreaterThan => order.is_gt(),
        _ => order.is_ge(),
    }
}

fn evaluate(def: Def, values: &[Number], inputs: [i64; INPUTS], strides: i64) -> Option<i128> {
    Some(match def {
        Def::Input(index) => inputs[index].into(),
        Def::Constant(number) => number.into(),
        Def::Resized {
            from,
            is_signed: true,
        } => values[from].signed,
        Def::Resized { from, .. } => values[from].unsigned,
        Def::Chosen(test) => values[if holds(test, values) { test.1 } else { test.2 }].signed,
        Def::Counter { start, step } => {
            values[start].signed + i128::from(strides.wrapping_mul(step))
        }
        Def::Binary(op, a, b) => {
            let (a, b) = (values[a], values[b]);
            match op {
                Op::Add => a.signed + b.signed,
                Op::Sub => a.signed - b.signed,
                Op::Mul => a.signed * b.signed,
                Op::Shl => a.signed << b.signed,
                Op::Ushr => a.unsigned >> b.signed,
                Op::Sshr => a.signed >> b.signed,
                Op::Udiv => a.unsigned / b.unsigned,
                Op::Sdiv => a.signed / b.signed,
                Op::Urem => a.unsigned.checked_rem(b.unsigned)?,
                Op::And => a.unsigned & b.unsigned,
                Op::Umin => a.unsigned.min(b.unsigned),
                Op::Smin => a.signed.min(b.signed),
                Op::Umax => a.unsigned.max(b.unsigned),
            }
        }
    })
}
