//! Random loops that dispatch on a state, as a language with no `goto` writes its control flow.
//!
//! The result has every state of the run and every variable, and is compared with a direct reading.

use cranelift_bpf::codegen::ir::Block;
use cranelift_bpf::frontend::Switch;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const TURNS: u64 = 20;

/// How a state's code sets the next. Each choice is by a bit of the input.
#[derive(Debug)]
enum Next {
    State(u8),
    Same,
    /// The input's next two bits.
    Computed,
    /// 1 or 0.
    Truth,
    Selected(Box<[Next; 2]>),
    Branched(Box<[Next; 2]>),
}

#[derive(Debug)]
struct State {
    /// Otherwise it does nothing but set the next.
    works: bool,
    /// It also exchanges the two variables.
    swaps: bool,
    next: Next,
}

#[derive(Debug)]
struct Machine {
    ty: Type,
    /// The number of the first state. Any number that is no state's ends the run.
    first: u8,
    entrance: Next,
    states: Vec<State>,
    is_switch: bool,
    /// The ways round the loop meet before the header.
    has_latch: bool,
}

fn next(random: &mut Rng, from: u8, count: u8, levels: u32) -> Next {
    let both = |random: &mut Rng| Box::new([(); 2].map(|()| next(random, from, count, levels - 1)));
    match random.u8(..if levels > 0 { 40 } else { 20 }) {
        0 if random.bool() => Next::Computed,
        0 | 1 => Next::Truth,
        2..5 => Next::Same,
        5..8 => Next::State(random.u8(..count)),
        8..20 => Next::State(random.u8(from..count) + 1),
        20..28 => Next::Selected(both(random)),
        _ => Next::Branched(both(random)),
    }
}

fn generate(random: &mut Rng) -> Machine {
    let count = random.u8(2..8);
    let state = |index| match random.u8(..5) {
        0 => State {
            works: false,
            swaps: random.bool(),
            next: Next::State(random.u8(index..count) + 1),
        },
        _ => State {
            works: true,
            swaps: random.bool(),
            next: next(random, index, count, 2),
        },
    };
    Machine {
        states: (0..count).map(state).collect(),
        ty: [I8, I32, I64][random.usize(..3)],
        first: [0, 0, 1, 200][random.usize(..4)],
        entrance: if random.u8(..4) > 0 {
            Next::State(0)
        } else {
            next(random, 0, count, 1)
        },
        is_switch: random.bool(),
        has_latch: random.bool(),
    }
}

impl Machine {
    /// `bits` has the choices, the outermost lowest.
    fn read_next(&self, next: &Next, state: u8, bits: u64) -> u8 {
        match next {
            Next::State(index) => self.first + index,
            Next::Same => state,
            Next::Computed => (bits & 3) as u8,
            Next::Truth => (bits & 1) as u8,
            Next::Selected(ways) | Next::Branched(ways) => {
                self.read_next(&ways[usize::from(bits & 1 == 0)], state, bits >> 1)
            }
        }
    }

    fn run(&self, mut bits: u64) -> u64 {
        let mut state = self.read_next(&self.entrance, self.first, bits);
        let (mut trace, mut other, mut turns) = (1u64, 2u64, 0);
        while let Some(code) = self.states.get(usize::from(state.wrapping_sub(self.first))) {
            if code.works {
                (bits, turns) = (bits >> 3, turns + 1);
                trace = trace.wrapping_mul(9).wrapping_add(state.into());
                if turns > TURNS {
                    break;
                }
            }
            if code.swaps {
                (trace, other) = (other, trace);
            }
            state = self.read_next(&code.next, state, bits);
        }
        trace.wrapping_mul(3).wrapping_add(other) ^ u64::from(state)
    }

    fn write_next(&self, b: &mut FunctionBuilder, next: &Next, state: Value, bits: Value) -> Value {
        let resized = |b: &mut FunctionBuilder, byte| match self.ty {
            I8 => byte,
            ty => b.ins().uextend(ty, byte),
        };
        let flag = |b: &mut FunctionBuilder| {
            let bit = b.ins().band_imm_u(bits, 1);
            b.ins().icmp_imm_u(IntCC::NotEqual, bit, 0)
        };
        match next {
            Next::State(index) => b.ins().iconst(self.ty, i64::from(self.first + index)),
            Next::Same => state,
            Next::Computed => {
                let masked = b.ins().band_imm_u(bits, 3);
                let byte = b.ins().ireduce(I8, masked);
                resized(b, byte)
            }
            Next::Truth => {
                let truth = flag(b);
                resized(b, truth)
            }
            Next::Selected(ways) => {
                let (is_set, rest) = (flag(b), b.ins().ushr_imm_u(bits, 1));
                let [first, second] = [0, 1].map(|it| self.write_next(b, &ways[it], state, rest));
                b.ins().select(is_set, first, second)
            }
            Next::Branched(ways) => {
                let (is_set, rest) = (flag(b), b.ins().ushr_imm_u(bits, 1));
                let [first, second, join] = [(); 3].map(|()| b.create_block());
                b.ins().brif(is_set, first, &[], second, &[]);
                for (block, way) in [first, second].into_iter().zip(ways.iter()) {
                    b.switch_to_block(block);
                    let chosen = self.write_next(b, way, state, rest);
                    b.ins().jump(join, &[chosen.into()]);
                }
                b.switch_to_block(join);
                b.append_block_param(join, self.ty)
            }
        }
    }

    fn write_dispatch(&self, b: &mut FunctionBuilder, state: Value, codes: &[Block], exit: Block) {
        let cases = (self.first..).zip(codes);
        if self.is_switch {
            let mut switch = Switch::new();
            cases.for_each(|(number, &code)| switch.set_entry(number.into(), code));
            return switch.emit(b, state, exit);
        }
        for (number, &code) in cases {
            let is_it = b.ins().icmp_imm_u(IntCC::Equal, state, i64::from(number));
            let other = b.create_block();
            b.ins().brif(is_it, code, &[], other, &[]);
            b.switch_to_block(other);
        }
        b.ins().jump(exit, &[]);
    }

    fn write(&self, b: &mut FunctionBuilder, input: Value) {
        let [header, latch, exit] = [(); 3].map(|()| b.create_block());
        let codes = Vec::from_iter(self.states.iter().map(|_| b.create_block()));
        let first = b.ins().iconst(self.ty, i64::from(self.first));
        let entered = self.write_next(b, &self.entrance, first, input);
        let [zero, one, two] = [0, 1, 2].map(|it| b.ins().iconst(I64, it));
        let [state, bits, turns, trace, other] = [entered, input, zero, one, two].map(|it| {
            let variable = b.declare_var(b.func.dfg.value_type(it));
            b.def_var(variable, it);
            variable
        });
        b.ins().jump(header, &[]);
        b.switch_to_block(header);
        let current = b.use_var(state);
        self.write_dispatch(b, current, &codes, exit);
        for ((code, block), number) in self.states.iter().zip(codes).zip(self.first..) {
            b.switch_to_block(block);
            if code.works {
                let [unread, taken, so_far] = [bits, turns, trace].map(|it| b.use_var(it));
                let (unread, taken) = (b.ins().ushr_imm_u(unread, 3), b.ins().iadd_imm_u(taken, 1));
                let scaled = b.ins().imul_imm_u(so_far, 9);
                let mixed = b.ins().iadd_imm_u(scaled, i64::from(number));
                for (variable, value) in [(bits, unread), (turns, taken), (trace, mixed)] {
                    b.def_var(variable, value);
                }
                let is_spent = b
                    .ins()
                    .icmp_imm_u(IntCC::UnsignedGreaterThan, taken, TURNS as i64);
                let onward = b.create_block();
                b.ins().brif(is_spent, exit, &[], onward, &[]);
                b.switch_to_block(onward);
            }
            if code.swaps {
                let [first, second] = [trace, other].map(|it| b.use_var(it));
                b.def_var(trace, second);
                b.def_var(other, first);
            }
            let unread = b.use_var(bits);
            let next = self.write_next(b, &code.next, current, unread);
            b.def_var(state, next);
            b.ins()
                .jump(if self.has_latch { latch } else { header }, &[]);
        }
        if self.has_latch {
            b.switch_to_block(latch);
            b.ins().jump(header, &[]);
        }
        b.switch_to_block(exit);
        let [first, second] = [trace, other].map(|it| b.use_var(it));
        let scaled = b.ins().imul_imm_u(first, 3);
        let sum = b.ins().iadd(scaled, second);
        let last = match self.ty {
            I64 => current,
            _ => b.ins().uextend(I64, current),
        };
        let result = b.ins().bxor(sum, last);
        b.ins().return_(&[result]);
    }
}

/// Tells whether the loop was taken apart.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let (machine, cpu) = (generate(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let mut module = BpfModule::new(BpfIsa::for_target(Target::for_cpu(cpu)).with_pass_output());
    let id = module.declare_function("f", Linkage::Export, &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |_, b, params| {
        machine.write(b, params[0]);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    for input in [(); 24].map(|()| random.u64(..)) {
        let result = instance.run("f", &[input]).unwrap();
        assert_eq!(result, machine.run(input), "seed {seed}: {machine:?}");
    }
    (compiled.function("f").unwrap().passes.iter()).any(|it| it.0 == "dispatch")
}

#[test]
fn a_machine_goes_through_the_same_states() {
    let resolved = (0..SEEDS).filter(|&seed| check(seed)).count();
    assert!(resolved > 2_000, "only {resolved} loops were taken apart");
}
