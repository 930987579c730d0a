//! Random loops whose counter lives in data, among other accesses that may overlap it.
//!
//! The result and every byte are compared with a direct reading of the loop's steps.

use cranelift_bpf::codegen::ir::Endianness;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const SIZE: usize = 24;

#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    ty: Type,
    is_big: bool,
}

#[derive(Clone, Copy)]
enum Step {
    /// Adds a constant to the field.
    Add(Field, i8),
    /// The same in a function that stays a call.
    Call(Field, i8),
    /// Mixes the field into the result.
    Read(Field),
    VolatileRead(Field),
    /// Ends the turn if the fuel has this bit.
    Continue(u8),
}

/// `while (tests++, counter < limit && fuel--) steps`
struct Loop {
    tests: Option<Field>,
    counter: Field,
    limit: u8,
    steps: Vec<Step>,
}

fn field(random: &mut Rng) -> Field {
    let ty = [I8, I16, I32, I64][random.usize(..4)];
    Field {
        offset: random.usize(..SIZE / ty.bytes() as usize) * ty.bytes() as usize,
        ty,
        is_big: random.u8(..6) == 0,
    }
}

fn generate(random: &mut Rng) -> Loop {
    let counter = field(random);
    let step = |_| {
        let field = [counter, field(random)][usize::from(random.u8(..3) > 0)];
        match random.u8(..8) {
            0 | 1 => Step::Add(field, random.i8(-1..4)),
            2 => Step::Call(field, random.i8(-1..4)),
            3 | 4 => Step::Read(field),
            5 => Step::VolatileRead(Field {
                is_big: false,
                ..field
            }),
            _ => Step::Continue(1 << random.u8(..3)),
        }
    };
    let mut steps = Vec::from_iter((0..4).map(step));
    steps.truncate(random.usize(..=4));
    steps.insert(random.usize(..=steps.len()), Step::Add(counter, 1));
    Loop {
        tests: (random.u8(..6) == 0).then(|| field(random)),
        counter,
        limit: random.u8(1..40),
        steps,
    }
}

impl Field {
    fn bytes(self, memory: &mut [u8]) -> Vec<&mut u8> {
        let mut bytes = Vec::from_iter(&mut memory[self.offset..][..self.ty.bytes() as usize]);
        if self.is_big {
            bytes.reverse();
        }
        bytes
    }

    fn get(self, memory: &mut [u8]) -> u64 {
        (self.bytes(memory).into_iter().rev()).fold(0, |all, it| all << 8 | u64::from(*it))
    }

    fn increase(self, memory: &mut [u8], by: i8) {
        let sum = self.get(memory).wrapping_add_signed(by.into());
        (self.bytes(memory).into_iter().zip(sum.to_le_bytes())).for_each(|(to, it)| *to = it);
    }

    fn flags(self) -> MemFlagsData {
        let order = [Endianness::Little, Endianness::Big][usize::from(self.is_big)];
        MemFlagsData::trusted().with_endianness(order)
    }

    fn load(self, b: &mut FunctionBuilder, data: DataId) -> Value {
        let start = b.address_of(data);
        b.ins()
            .load(self.ty, self.flags(), start, self.offset as i32)
    }

    fn add(self, b: &mut FunctionBuilder, data: DataId, by: i8) {
        let (loaded, start) = (self.load(b, data), b.address_of(data));
        let sum = b.ins().iadd_imm_s(loaded, i64::from(by));
        b.ins().store(self.flags(), sum, start, self.offset as i32);
    }
}

fn read(it: &Loop, memory: &mut [u8], mut fuel: u64) -> u64 {
    let mut result = 0u64;
    loop {
        it.tests.inspect(|it| it.increase(memory, 1));
        if it.counter.get(memory) >= it.limit.into() || fuel == 0 {
            return result;
        }
        fuel -= 1;
        for &step in &it.steps {
            match step {
                Step::Add(field, by) | Step::Call(field, by) => field.increase(memory, by),
                Step::Read(field) | Step::VolatileRead(field) => {
                    result = result.wrapping_mul(3).wrapping_add(field.get(memory));
                }
                Step::Continue(bit) if fuel & u64::from(bit) != 0 => break,
                Step::Continue(_) => {}
            }
        }
    }
}

fn adder(module: &mut BpfModule, data: DataId, field: Field, by: i8) -> FuncId {
    let id = module
        .declare_anonymous_function(&signature(&[], &[]))
        .unwrap();
    let built = module.build(id, |_, b, _| {
        field.add(b, data, by);
        b.ins().return_(&[]);
        Ok(())
    });
    built.and_then(|()| module.set_inline(id, false)).unwrap();
    id
}

fn write(module: &mut BpfModule, b: &mut FunctionBuilder, it: &Loop, data: DataId, given: Value) {
    let [header, has_room, body, exit] = [(); 4].map(|()| b.create_block());
    let ([result, fuel], zero) = ([I64; 2].map(|ty| b.declare_var(ty)), b.ins().iconst(I64, 0));
    b.def_var(result, zero);
    b.def_var(fuel, given);
    b.ins().jump(header, &[]);
    b.switch_to_block(header);
    it.tests.inspect(|it| it.add(b, data, 1));
    let counter = it.counter.load(b, data);
    let is_below = b
        .ins()
        .icmp_imm_u(IntCC::UnsignedLessThan, counter, i64::from(it.limit));
    b.ins().brif(is_below, has_room, &[], exit, &[]);
    b.switch_to_block(has_room);
    let before = b.use_var(fuel);
    b.ins().brif(before, body, &[], exit, &[]);
    b.switch_to_block(body);
    let left = b.ins().iadd_imm_s(before, -1);
    b.def_var(fuel, left);
    for &step in &it.steps {
        let mut loaded = match step {
            Step::Read(field) => field.load(b, data),
            Step::VolatileRead(field) => {
                let start = b.address_of(data);
                let address = b.ins().iadd_imm_u(start, field.offset as i64);
                b.volatile_load(field.ty, address)
            }
            Step::Add(field, by) => {
                field.add(b, data, by);
                continue;
            }
            Step::Call(field, by) => {
                let id = adder(module, data, field, by);
                let callee = module.declare_func_in_func(id, b.func);
                b.ins().call(callee, &[]);
                continue;
            }
            Step::Continue(bit) => {
                let (is_set, rest) = (b.ins().band_imm_u(left, i64::from(bit)), b.create_block());
                b.ins().brif(is_set, header, &[], rest, &[]);
                b.switch_to_block(rest);
                continue;
            }
        };
        if b.func.dfg.value_type(loaded) != I64 {
            loaded = b.ins().uextend(I64, loaded);
        }
        let so_far = b.use_var(result);
        let tripled = b.ins().imul_imm_u(so_far, 3);
        let mixed = b.ins().iadd(tripled, loaded);
        b.def_var(result, mixed);
    }
    b.ins().jump(header, &[]);
    b.switch_to_block(exit);
    let result = b.use_var(result);
    b.ins().return_(&[result]);
}

/// Tells whether the counter's load was moved.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let (it, cpu) = (generate(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let mut module = BpfModule::new(BpfIsa::for_target(Target::for_cpu(cpu)).with_pass_output());
    let data = module
        .declare_data("data", Linkage::Export, true, false)
        .unwrap();
    let mut contents = DataDescription::new();
    contents.define_zeroinit(SIZE);
    contents.set_align(8);
    module.define_data(data, &contents).unwrap();
    let id = module.declare_function("f", Linkage::Export, &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |module, b, params| {
        write(module, b, &it, data, params[0]);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    for _ in 0..8 {
        let mut memory = [0; SIZE].map(|_| [0, 0, 0, random.u8(..8)][random.usize(..4)]);
        let fuel = random.u64(..60);
        instance.set_data("data", &memory).unwrap();
        let result = instance.run("f", &[fuel]).unwrap();
        assert_eq!(result, read(&it, &mut memory, fuel), "seed {seed}");
        assert_eq!(instance.data("data").unwrap(), memory, "seed {seed}");
    }
    (compiled.function("f").unwrap().passes.iter()).any(|it| it.0 == "rotate")
}

#[test]
fn a_counter_in_data_gives_the_same_result_and_bytes() {
    let moved = (0..SEEDS).filter(|&seed| check(seed)).count();
    assert!(moved > 1_000, "only {moved} loads were moved");
}
