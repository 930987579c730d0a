//! Random walks over an arena that cast before each access, whose casts the optimiser may move and merge.
//!
//! Each is run with several indices, against a direct reading of its steps.

use cranelift_bpf::codegen::ir::MemFlagsData;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{DataKind, KernelVersion};
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const SIZE: usize = 4096;
/// The walk starts here, and no walk can leave the cells.
const START: i64 = 2048;
const TURNS: i64 = 3;
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// Each `usize` names one of the addresses that are in scope, counted round from the first.
enum Step {
    Offset(usize, i64),
    Index(usize),
    Choose(usize, usize),
    Load(usize, i32),
    Store(usize, i32),
    /// Adds the distance between two addresses to the result, which keeps both in use as numbers.
    Distance(usize, usize),
    /// Taken if this bit of the index is set.
    If(u8, Vec<Step>),
    /// Its turns get one more address, which moves by this much in each.
    Repeat(usize, i64, Vec<Step>),
}

fn steps(random: &mut Rng, depth: u32) -> Vec<Step> {
    let step = |random: &mut Rng| {
        let (a, b) = (random.usize(..6), random.usize(..6));
        match random.u8(..if depth < 2 { 14 } else { 11 }) {
            0..3 => Step::Offset(a, random.i64(-8..40)),
            3 => Step::Index(a),
            4 => Step::Choose(a, b),
            5..8 => Step::Load(a, random.i32(0..16)),
            8..10 => Step::Store(a, random.i32(0..16)),
            10 => Step::Distance(a, b),
            11 | 12 => Step::If(random.u8(..4), steps(random, depth + 1)),
            _ => Step::Repeat(a, random.i64(-8..9), steps(random, depth + 1)),
        }
    };
    Vec::from_iter((0..random.usize(2..9)).map(|_| step(random)))
}

struct Reader {
    cells: Vec<u8>,
    index: i64,
    result: i64,
}

impl Reader {
    fn read(&mut self, steps: &[Step], mut addresses: Vec<i64>) {
        for step in steps {
            let at = |name: usize| addresses[name % addresses.len()];
            let cell = |name, offset: i32| (at(name) + i64::from(offset)) as usize;
            match *step {
                Step::Offset(a, by) => addresses.push(at(a) + by),
                Step::Index(a) => addresses.push(at(a) + self.index),
                Step::Choose(a, b) => addresses.push(at([b, a][self.index as usize & 1])),
                Step::Load(a, offset) => self.mix(self.cells[cell(a, offset)].into()),
                Step::Store(a, offset) => self.cells[cell(a, offset)] = self.result as u8,
                Step::Distance(a, b) => self.mix(at(a) - at(b)),
                Step::If(bit, _) if self.index >> bit & 1 == 0 => {}
                Step::If(_, ref steps) => self.read(steps, addresses.clone()),
                Step::Repeat(a, by, ref steps) => {
                    for turn in 0..TURNS {
                        self.read(steps, [&[at(a) + turn * by], &addresses[..]].concat());
                    }
                }
            }
        }
    }

    fn mix(&mut self, number: i64) {
        self.result = self.result.wrapping_mul(31).wrapping_add(number);
    }
}

struct Writer<'a, 'b> {
    b: &'a mut FunctionBuilder<'b>,
    index: Value,
    result: Variable,
}

impl Writer<'_, '_> {
    fn write(&mut self, steps: &[Step], mut addresses: Vec<Value>) {
        for step in steps {
            let (b, at) = (&mut *self.b, |name: usize| {
                addresses[name % addresses.len()]
            });
            match *step {
                Step::Offset(a, by) => addresses.push(b.ins().iadd_imm_s(at(a), by)),
                Step::Index(a) => addresses.push(b.ins().iadd(at(a), self.index)),
                Step::Choose(first, second) => {
                    let is_odd = b.ins().band_imm_u(self.index, 1);
                    addresses.push(b.ins().select(is_odd, at(first), at(second)));
                }
                Step::Load(a, offset) => {
                    let pointer = b.arena_pointer(at(a));
                    let byte = b.ins().uload8(I64, FLAGS, pointer, offset);
                    self.mix(byte);
                }
                Step::Store(a, offset) => {
                    let (pointer, result) = (b.arena_pointer(at(a)), b.use_var(self.result));
                    b.ins().istore8(FLAGS, result, pointer, offset);
                }
                Step::Distance(first, second) => {
                    let distance = b.ins().isub(at(first), at(second));
                    self.mix(distance);
                }
                Step::If(bit, ref steps) => self.write_if(bit, steps, addresses.clone()),
                Step::Repeat(a, by, ref steps) => self.write_loop(at(a), by, steps, &addresses),
            }
        }
    }

    fn write_if(&mut self, bit: u8, steps: &[Step], addresses: Vec<Value>) {
        let [taken, after] = [(); 2].map(|()| self.b.create_block());
        let is_set = self.b.ins().band_imm_u(self.index, 1 << bit);
        self.b.ins().brif(is_set, taken, &[], after, &[]);
        self.b.switch_to_block(taken);
        self.write(steps, addresses);
        self.b.ins().jump(after, &[]);
        self.b.switch_to_block(after);
    }

    fn write_loop(&mut self, first: Value, by: i64, steps: &[Step], addresses: &[Value]) {
        let [turn, after] = [(); 2].map(|()| self.b.create_block());
        let [left, address] = [(); 2].map(|()| self.b.append_block_param(turn, I64));
        let turns = self.b.ins().iconst(I64, TURNS);
        self.b.ins().jump(turn, &[turns.into(), first.into()]);
        self.b.switch_to_block(turn);
        self.write(steps, [&[address], addresses].concat());
        let next = [(left, -1), (address, by)].map(|it| self.b.ins().iadd_imm_s(it.0, it.1));
        self.b
            .ins()
            .brif(next[0], turn, &next.map(Into::into), after, &[]);
        self.b.switch_to_block(after);
    }

    fn mix(&mut self, number: Value) {
        let result = self.b.use_var(self.result);
        let scaled = self.b.ins().imul_imm_u(result, 31);
        let result = self.b.ins().iadd(scaled, number);
        self.b.def_var(self.result, result);
    }
}

fn compile(steps: &[Step], cells: &[u8]) -> cranelift_bpf::Result<CompiledModule> {
    let target = Target::for_kernel(KernelVersion::new(6, 12));
    let mut module = BpfModule::new(BpfIsa::for_target(target).with_pass_output());
    let arena = MapDefinition::new(MapType::Arena, 0, 0, 4).with_flags(MapDefinition::MMAPABLE);
    module.declare_map("arena", arena)?;
    let cells = module.add_data("cells", DataKind::Arena, cells)?;
    let walk = module.declare_function("walk", Linkage::Export, &signature(&[I64; 2], &[I64]))?;
    module.build(walk, |_, b, params| {
        let (result, index) = (b.declare_var(I64), params[1]);
        b.def_var(result, index);
        Writer { b, index, result }.write(steps, vec![params[0]]);
        let result = b.use_var(result);
        b.ins().return_(&[result]);
        Ok(())
    })?;
    let start = module.declare_function("start", Linkage::Export, &signature(&[], &[I64]))?;
    module.build(start, |_, b, _| {
        let first = b.address_of(cells);
        let start = b.ins().iadd_imm_s(first, START);
        b.ins().return_(&[start]);
        Ok(())
    })?;
    module.finish()
}

/// Tells which of the passes changed anything.
fn check(seed: u64) -> [bool; 2] {
    let random = &mut Rng::with_seed(seed);
    let (steps, mut cells) = (steps(random, 0), vec![0; SIZE]);
    random.fill(&mut cells);
    let compiled = compile(&steps, &cells).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let mut instance = compiled.interpreter().unwrap();
    let start = instance.run("start", &[]).unwrap();
    for index in [0, 15, random.i64(0..32), random.i64(0..32)] {
        let result = index;
        let mut reader = Reader {
            cells,
            index,
            result,
        };
        reader.read(&steps, vec![START]);
        cells = reader.cells;
        let result = instance.run("walk", &[start, index as u64]).unwrap();
        assert_eq!(result as i64, reader.result, "seed {seed}");
        assert!(instance.data("cells").unwrap() == cells, "seed {seed}");
    }
    let passes = &compiled.functions()[0].passes;
    ["offsets", "casts"].map(|name| passes.iter().any(|it| it.0 == name))
}

#[test]
fn moved_and_merged_casts_reach_the_same_cells() {
    let outcomes = Vec::from_iter((0..SEEDS).map(check));
    let changed = [0, 1].map(|pass| outcomes.iter().filter(|it| it[pass]).count());
    assert!(
        changed.iter().all(|&it| it > 300),
        "{changed:?} were changed"
    );
}
