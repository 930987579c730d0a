//! Random trees of branches on one value, which the optimiser may replace by a shorter search.
//!
//! Each is run at both sides of every number at which any of its tests may change its outcome.

use cranelift_bpf::codegen::ir::{BlockArg, JumpTableData};
use cranelift_bpf::frontend::Switch;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const LEAVES: usize = 4;

enum Node {
    Leaf(usize),
    Compare(Operand, IntCC, u64, Box<[Node; 2]>),
    /// The default comes last.
    Table(Operand, Vec<Node>),
    Switch(Vec<(u64, usize)>, Box<Node>),
}

/// The input plus `before`, widened to `ty`, plus `after`.
#[derive(Clone, Copy)]
struct Operand {
    before: u64,
    ty: Type,
    after: u64,
}

fn cut(ty: Type, number: u64) -> u64 {
    number & (u64::MAX >> (64 - ty.bits()))
}

fn holds(cond: IntCC, ty: Type, a: u64, b: u64) -> bool {
    let sign = u64::from(cond != cond.unsigned()) << (ty.bits() - 1);
    let (a, b) = (a ^ sign, b ^ sign);
    match cond.unsigned() {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        _ => a >= b,
    }
}

struct Generator {
    random: Rng,
    ty: Type,
    /// The inputs near which an outcome may change.
    edges: Vec<u64>,
}

impl Generator {
    fn number(&mut self, ty: Type) -> u64 {
        let near = [0, 0, 40, 1i64 << (ty.bits() - 1)][self.random.usize(..4)];
        cut(ty, self.random.i64(-3..6).wrapping_add(near) as u64)
    }

    fn operand(&mut self, ty: Type, limit: u64) -> Operand {
        let own = self.ty;
        let mut offset = |ty| match self.random.u8(..6) {
            0 => self.number(ty),
            _ => 0,
        };
        let (before, after) = (offset(own), offset(ty));
        let start = before.wrapping_add(after).wrapping_neg();
        let sign = 1 << (ty.bits() - 1);
        self.edges
            .extend([limit, 0, sign].map(|it| it.wrapping_add(start)));
        self.edges.push(before.wrapping_neg());
        Operand { before, ty, after }
    }

    fn node(&mut self, depth: u32) -> Node {
        match self.random.u8(..10) {
            _ if depth == 0 => Node::Leaf(self.random.usize(..LEAVES)),
            0..3 => self.node(0),
            3 if self.ty != I64 => {
                let count = self.random.usize(1..6);
                let operand = self.operand(I32, count as u64);
                Node::Table(operand, (0..=count).map(|_| self.node(depth / 2)).collect())
            }
            4 => {
                let mut cases = Vec::from_iter(
                    (0..self.random.usize(1..12))
                        .map(|_| (self.number(self.ty), self.random.usize(..LEAVES))),
                );
                cases.sort_unstable();
                cases.dedup_by_key(|it| it.0);
                self.edges.extend(cases.iter().map(|it| it.0));
                Node::Switch(cases, Box::new(self.node(depth - 1)))
            }
            _ => {
                let ty = [self.ty, self.ty, self.ty, I64][self.random.usize(..4)];
                let (cond, limit) = (*self.random.choice(IntCC::all()).unwrap(), self.number(ty));
                let ways = [self.node(depth - 1), self.node(depth - 1)];
                Node::Compare(self.operand(ty, limit), cond, limit, Box::new(ways))
            }
        }
    }
}

impl Operand {
    fn of(self, ty: Type, input: u64) -> u64 {
        cut(
            self.ty,
            cut(ty, input.wrapping_add(self.before)).wrapping_add(self.after),
        )
    }

    fn write(self, b: &mut FunctionBuilder, input: Value) -> Value {
        let plus = |b: &mut FunctionBuilder, value, by| {
            let ty = b.func.dfg.value_type(value);
            let by = b.ins().iconst(ty, cut(ty, by) as i64);
            b.ins().iadd(value, by)
        };
        let mut value = plus(b, input, self.before);
        if b.func.dfg.value_type(value) != self.ty {
            value = b.ins().uextend(self.ty, value);
        }
        plus(b, value, self.after)
    }
}

impl Node {
    fn leaf_for(&self, ty: Type, input: u64) -> usize {
        let next = match self {
            Self::Leaf(leaf) => return *leaf,
            Self::Compare(operand, cond, limit, ways) => {
                &ways[usize::from(!holds(*cond, operand.ty, operand.of(ty, input), *limit))]
            }
            Self::Table(operand, ways) => {
                &ways[(operand.of(ty, input) as usize).min(ways.len() - 1)]
            }
            Self::Switch(cases, other) => match cases.iter().find(|it| it.0 == input) {
                Some(case) => return case.1,
                None => other,
            },
        };
        next.leaf_for(ty, input)
    }

    /// The last leaf is passed a constant on the way, and the others have blocks of their own.
    fn write(&self, b: &mut FunctionBuilder, input: Value, leaves: &[Block], exit: Block) {
        let (ways, blocks): (&[Node], Vec<Block>);
        match self {
            Self::Leaf(leaf) if leaf + 1 == LEAVES => {
                let result = b.ins().iconst(I64, *leaf as i64);
                b.ins().jump(exit, &[BlockArg::Value(result)]);
                return;
            }
            Self::Leaf(leaf) => {
                b.ins().jump(leaves[*leaf], &[]);
                return;
            }
            Self::Compare(operand, cond, limit, both) => {
                (ways, blocks) = (&both[..], vec![b.create_block(), b.create_block()]);
                let (value, limit) = (
                    operand.write(b, input),
                    b.ins().iconst(operand.ty, *limit as i64),
                );
                let holds = b.ins().icmp(*cond, value, limit);
                b.ins().brif(holds, blocks[0], &[], blocks[1], &[]);
            }
            Self::Table(operand, all) => {
                (ways, blocks) = (all, all.iter().map(|_| b.create_block()).collect());
                let calls = Vec::from_iter(blocks.iter().map(|&it| b.func.dfg.block_call(it, &[])));
                let (default, entries) = calls.split_last().unwrap();
                let table = b.create_jump_table(JumpTableData::new(*default, entries));
                let index = operand.write(b, input);
                b.ins().br_table(index, table);
            }
            Self::Switch(cases, other) => {
                (ways, blocks) = (std::slice::from_ref(&**other), vec![b.create_block()]);
                let mut switch = Switch::new();
                (cases.iter())
                    .for_each(|&(number, leaf)| switch.set_entry(number.into(), leaves[leaf]));
                switch.emit(b, input, blocks[0]);
            }
        }
        for (way, block) in ways.iter().zip(blocks) {
            b.switch_to_block(block);
            way.write(b, input, leaves, exit);
        }
    }
}

/// Tells whether the tree was replaced.
fn check(seed: u64) -> bool {
    let mut random = Rng::with_seed(seed);
    let ty = [I8, I16, I32, I32, I64][random.usize(..5)];
    let cpu = [Cpu::V1, Cpu::V3, Cpu::V4][random.usize(..3)];
    // A value that is used afterwards must keep its bounds, which allows fewer changes.
    let is_used_later = random.bool();
    let mut generator = Generator {
        random,
        ty,
        edges: vec![0, 1 << (ty.bits() - 1)],
    };
    let tree = generator.node(4);

    let mut module = BpfModule::new(BpfIsa::for_target(Target::for_cpu(cpu)).with_pass_output());
    let id = module.declare_function("f", Linkage::Local, &signature(&[ty], &[I64]));
    let built = module.build(id.unwrap(), |_, b, params| {
        let (leaves, exit) = ([(); LEAVES].map(|()| b.create_block()), b.create_block());
        let result = b.append_block_param(exit, I64);
        tree.write(b, params[0], &leaves, exit);
        for (leaf, block) in (0..).zip(leaves) {
            b.switch_to_block(block);
            let leaf = b.ins().iconst(I64, leaf);
            b.ins().jump(exit, &[BlockArg::Value(leaf)]);
        }
        b.switch_to_block(exit);
        let mut result = result;
        if is_used_later {
            let whole = Operand {
                before: 0,
                ty: I64,
                after: 0,
            }
            .write(b, params[0]);
            result = b.ins().iadd(result, whole);
        }
        b.ins().return_(&[result]);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    let near = |&edge: &u64| (-3..=3).map(move |by| cut(ty, edge.wrapping_add_signed(by)));
    for input in generator.edges.iter().flat_map(near) {
        let expected =
            (tree.leaf_for(ty, input) as u64).wrapping_add(input * u64::from(is_used_later));
        assert_eq!(
            instance.run("f", &[input]).unwrap(),
            expected,
            "seed {seed}, input {input:#x}"
        );
    }
    (compiled.functions()[0].passes.iter()).any(|it| it.0 == "cases")
}

#[test]
fn a_shorter_search_leads_each_value_where_the_tree_did() {
    let replaced = (0..SEEDS).filter(|&seed| check(seed)).count() as u64;
    assert!(replaced > SEEDS / 5, "only {replaced} trees were replaced");
}
