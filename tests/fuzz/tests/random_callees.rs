//! Random ways by which a function's address gets to a call: through objects that point to each
//! other, choices, and functions that are themselves called through pointers.
//!
//! The one input is known while a program is written, and so is each value. A way that the search
//! for callees misses gives a trap, or another trace of calls.

use cranelift_bpf::Endianness;
use cranelift_bpf::codegen::ir::{AtomicRmwOp, BlockArg};
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const WORDS: usize = 2;
const MOST_NESTED: usize = 2;
const PASSED: usize = 3;
const TRUSTED: MemFlagsData = MemFlagsData::trusted();

#[derive(Clone, Copy)]
enum Address {
    Leaf(FuncId),
    /// An index of `Writer::objects`.
    Object(usize),
}

type Held = (Value, Address);

struct Object {
    words: [Option<Address>; WORDS],
    is_alive: bool,
}

struct Writer {
    random: Rng,
    input: u64,
    /// Each leaf mixes its number into this.
    trace: DataId,
    expected: u64,
    objects: Vec<Object>,
}

/// The function that is being written.
struct Frame<'a, 'b> {
    module: &'a mut BpfModule,
    b: &'a mut FunctionBuilder<'b>,
    input: Value,
    held: Vec<Held>,
    depth: usize,
}

impl Frame<'_, '_> {
    fn address(&mut self, id: FuncId) -> Value {
        let callee = self.module.declare_func_in_func(id, self.b.func);
        self.b.ins().func_addr(I64, callee)
    }
}

impl Writer {
    fn leaf(&mut self, module: &mut BpfModule) -> FuncId {
        let id = module.declare_anonymous_function(&signature(&[], &[]));
        let id = id.unwrap();
        let built = module.build(id, |_, b, _| {
            let trace = b.address_of(self.trace);
            let before = b.ins().load(I64, TRUSTED, trace, 0);
            let scaled = b.ins().imul_imm_u(before, 31);
            let after = b.ins().iadd_imm_u(scaled, i64::from(id.as_u32()));
            b.ins().store(TRUSTED, after, trace, 0);
            b.ins().return_(&[]);
            Ok(())
        });
        built.map(|()| id).unwrap()
    }

    fn object(&mut self, words: [Option<Address>; WORDS]) -> Address {
        let is_alive = true;
        self.objects.push(Object { words, is_alive });
        Address::Object(self.objects.len() - 1)
    }

    fn is_alive(&self, address: Address) -> bool {
        !matches!(address, Address::Object(it) if !self.objects[it].is_alive)
    }

    /// Late values have come a longer way, so they are preferred.
    fn pick(&mut self, held: &[Held]) -> Held {
        held[self
            .random
            .usize(..held.len())
            .max(self.random.usize(..held.len()))]
    }

    fn pick_object(&mut self, held: &[Held]) -> Option<(Value, usize)> {
        (0..4).find_map(|_| match self.pick(held) {
            (value, Address::Object(object)) => Some((value, object)),
            _ => None,
        })
    }

    /// A bit of the input, and whether it is set.
    fn flag(&mut self, frame: &mut Frame) -> (Value, bool) {
        let bit = 1 << self.random.u8(..31);
        let value = frame.b.ins().band_imm_u(frame.input, i64::from(bit));
        (value, self.input & bit as u64 != 0)
    }

    /// The address of one of an object's words, and its index.
    fn word(&mut self, frame: &mut Frame, start: Value) -> (Value, usize) {
        if self.random.bool() {
            let index = self.random.usize(..WORDS);
            return (frame.b.ins().iadd_imm_u(start, 8 * index as i64), index);
        }
        let offset = frame.b.ins().band_imm_u(frame.input, 8);
        let index = usize::from(self.input & 8 != 0);
        (frame.b.ins().iadd(start, offset), index)
    }

    fn create(&mut self, frame: &mut Frame) -> Held {
        match self.random.u8(..4) {
            0 | 1 => {
                let id = self.leaf(frame.module);
                (frame.address(id), Address::Leaf(id))
            }
            2 => {
                let start = frame.b.stack_buffer(8 * WORDS as u32);
                (start, self.object([None; WORDS]))
            }
            _ => {
                let id = frame.module.declare_anonymous_data(true, false).unwrap();
                let mut contents = DataDescription::new();
                contents.define_zeroinit(8 * WORDS);
                contents.set_align(8);
                let words = std::array::from_fn(|index| {
                    let leaf = self.random.bool().then(|| self.leaf(frame.module))?;
                    let entry = frame.module.declare_func_in_data(leaf, &mut contents);
                    contents.write_function_addr(8 * index as u32, entry);
                    Some(Address::Leaf(leaf))
                });
                frame.module.define_data(id, &contents).unwrap();
                (frame.b.address_of(id), self.object(words))
            }
        }
    }

    fn store(&mut self, frame: &mut Frame) -> Option<()> {
        let (start, object) = self.pick_object(&frame.held)?;
        let ((at, index), (value, address)) = (self.word(frame, start), self.pick(&frame.held));
        let was_set = self.objects[object].words[index].replace(address).is_some();
        let b = &mut *frame.b;
        match self.random.u8(..4) {
            0 => b.volatile_store(value, at),
            1 if was_set => _ = (b.ins()).atomic_rmw(I64, TRUSTED, AtomicRmwOp::Xchg, at, value),
            2 if was_set => {
                let old = b.ins().load(I64, TRUSTED, at, 0);
                b.ins().atomic_cas(TRUSTED, at, old, value);
            }
            _ => _ = b.ins().store(TRUSTED, value, at, 0),
        }
        Some(())
    }

    fn load(&mut self, frame: &mut Frame) -> Option<Held> {
        let (start, object) = self.pick_object(&frame.held)?;
        let (at, index) = self.word(frame, start);
        let address = self.objects[object].words[index].filter(|&it| self.is_alive(it))?;
        let b = &mut *frame.b;
        let value = match self.random.u8(..4) {
            0 => b.volatile_load(I64, at),
            1 => {
                let zero = b.ins().iconst(I64, 0);
                b.ins().atomic_rmw(I64, TRUSTED, AtomicRmwOp::Or, at, zero)
            }
            _ => b.ins().load(I64, TRUSTED, at, 0),
        };
        Some((value, address))
    }

    fn copy(&mut self, frame: &mut Frame) -> Option<()> {
        let (from, source) = self.pick_object(&frame.held)?;
        let (to, target) = self.pick_object(&frame.held)?;
        let ((from, read), (to, written)) = (self.word(frame, from), self.word(frame, to));
        self.objects[target].words[written] = Some(self.objects[source].words[read]?);
        let b = &mut *frame.b;
        if self.random.bool() {
            let size = b.ins().iconst(I64, 8);
            b.call_memmove(frame.module.bpf_isa().frontend_config(), to, from, size);
        } else {
            for offset in [0, 4] {
                let half = b.ins().load(I32, TRUSTED, from, offset);
                b.ins().store(TRUSTED, half, to, offset);
            }
        }
        Some(())
    }

    fn choose(&mut self, frame: &mut Frame) -> Held {
        let ([first, second], (flag, is_set)) =
            ([(); 2].map(|()| self.pick(&frame.held)), self.flag(frame));
        let b = &mut *frame.b;
        let value = match self.random.u8(..3) {
            0 => b.ins().select(flag, first.0, second.0),
            1 => {
                let join = b.create_block();
                let [taken, other] = [first.0, second.0].map(|it| [BlockArg::Value(it)]);
                let chosen = b.append_block_param(join, I64);
                b.ins().brif(flag, join, &taken, join, &other);
                b.switch_to_block(join);
                chosen
            }
            // The first gets there only by a back edge.
            _ => {
                let [header, exit] = [(); 2].map(|()| b.create_block());
                let [again, chosen] = [(); 2].map(|()| b.append_block_param(header, I64));
                b.ins().jump(header, &[flag.into(), second.0.into()]);
                b.switch_to_block(header);
                let zero = b.ins().iconst(I64, 0);
                (b.ins()).brif(again, header, &[zero.into(), first.0.into()], exit, &[]);
                b.switch_to_block(exit);
                chosen
            }
        };
        (value, if is_set { first.1 } else { second.1 })
    }

    fn call_leaf(&mut self, frame: &mut Frame, (mut pointer, address): Held) {
        let Address::Leaf(id) = address else { return };
        if self.random.u8(..4) == 0 {
            let tag = frame.b.ins().band_imm_u(frame.input, 7);
            let tagged = frame.b.ins().bor(pointer, tag);
            pointer = frame.b.ins().band_imm_s(tagged, -8);
        }
        let called = frame.b.import_signature(signature(&[], &[]));
        frame.b.ins().call_indirect(called, pointer, &[]);
        self.expected = (self.expected.wrapping_mul(31)).wrapping_add(id.as_u32().into());
    }

    /// Takes some steps in a function of their own.
    fn nest(&mut self, frame: &mut Frame) -> Held {
        let passed = [(); PASSED].map(|()| self.pick(&frame.held));
        let types = signature(&[I64; PASSED + 1], &[I64]);
        let [id, decoy] =
            [(); 2].map(|()| frame.module.declare_anonymous_function(&types).unwrap());
        let (older, mut returned) = (self.objects.len(), passed[0].1);
        let built = frame.module.build(id, |module, b, params| {
            let held = params.iter().copied().zip(passed.map(|it| it.1)).collect();
            let (input, depth) = (params[PASSED], frame.depth + 1);
            let inner = &mut Frame {
                module,
                b,
                input,
                held,
                depth,
            };
            self.steps(inner);
            self.objects[older..]
                .iter_mut()
                .for_each(|it| it.is_alive = false);
            inner.held.retain(|it| self.is_alive(it.1));
            let result = self.pick(&inner.held);
            inner.b.ins().return_(&[result.0]);
            returned = result.1;
            Ok(())
        });
        built.unwrap();
        let built = frame.module.build(decoy, |_, b, params| {
            b.ins().return_(&params[..1]);
            Ok(())
        });
        built.unwrap();
        frame
            .module
            .set_inline(id, self.random.u8(..4) == 0)
            .unwrap();
        let args = Vec::from_iter(passed.iter().map(|it| it.0).chain([frame.input]));
        let call = if self.random.bool() {
            let callee = frame.module.declare_func_in_func(id, frame.b.func);
            frame.b.ins().call(callee, &args)
        } else {
            let (flag, is_set) = self.flag(frame);
            let [taken, other] =
                if is_set { [id, decoy] } else { [decoy, id] }.map(|it| frame.address(it));
            let (pointer, called) = (
                frame.b.ins().select(flag, taken, other),
                frame.b.import_signature(types),
            );
            frame.b.ins().call_indirect(called, pointer, &args)
        };
        (frame.b.inst_results(call)[0], returned)
    }

    fn steps(&mut self, frame: &mut Frame) {
        for _ in 0..self.random.usize(2..24 >> frame.depth) {
            let made = match self.random.u8(..12) {
                0 | 1 => Some(self.create(frame)),
                2..5 => self.store(frame).and(None),
                5 => self.copy(frame).and(None),
                6..10 => self.load(frame),
                10 if frame.depth < MOST_NESTED => Some(self.nest(frame)),
                _ => Some(self.choose(frame)),
            };
            if let Some(made) = made {
                self.call_leaf(frame, made);
                frame.held.push(made);
            }
        }
    }
}

/// Tells whether any leaf was called.
fn check(seed: u64) -> bool {
    let mut random = Rng::with_seed(seed);
    let order = [Endianness::Little, Endianness::Big][random.usize(..2)];
    let isa = BpfIsa::for_target(Target::for_cpu(Cpu::V4).with_endianness(order));
    let mut module = BpfModule::new(isa.with_optimisation(random.u8(..4) > 0));
    let trace = module.declare_data("trace", Linkage::Export, true, false);
    let (trace, mut contents) = (trace.unwrap(), DataDescription::new());
    contents.define_zeroinit(8);
    contents.set_align(8);
    module.define_data(trace, &contents).unwrap();
    let mut writer = Writer {
        input: random.u64(..),
        random,
        trace,
        expected: 0,
        objects: Vec::new(),
    };
    let id = module.declare_function("f", Linkage::Export, &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |module, b, params| {
        let (input, held) = (params[0], Vec::new());
        let frame = &mut Frame {
            module,
            b,
            input,
            held,
            depth: 0,
        };
        frame.held = Vec::from_iter((0..3).map(|_| writer.create(frame)));
        writer.steps(frame);
        let trace = frame.b.address_of(trace);
        let result = frame.b.ins().load(I64, TRUSTED, trace, 0);
        frame.b.ins().return_(&[result]);
        Ok(())
    });
    built.unwrap();
    let compiled = (module.finish()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let result = compiled.interpreter().unwrap().run("f", &[writer.input]);
    assert_eq!(
        result.map_err(|it| it.to_string()),
        Ok(writer.expected),
        "seed {seed}"
    );
    writer.expected != 0
}

#[test]
fn a_call_reaches_the_function_whose_address_it_was_given() {
    let calling = (0..SEEDS).filter(|&seed| check(seed)).count();
    assert!(calling > 4_000, "only {calling} programs made a call");
}
