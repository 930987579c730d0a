//! A number passes some checks, and then others on each of a few ways that meet where an index is made of it.

use cranelift_bpf::codegen::ir::Opcode;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::{self, Loop, Run, extend, read_as};

const SEEDS: std::ops::Range<u64> = 0..10_000;

/// The result where a check fails.
const FAILED: u32 = 1000;

/// An opcode, and its second operand if it takes one.
type Operation = (Opcode, i64);

/// It compares the number, or what an operation makes of that. The verifier then learns nothing of the number.
#[derive(Debug)]
struct Check {
    operation: Option<Operation>,
    cond: IntCC,
    limit: i64,
}

#[derive(Debug)]
struct Case {
    /// A byte of the packet is sign-extended to this.
    ty: Type,
    common: Vec<Check>,
    ways: Vec<Vec<Check>>,
    operations: Vec<Operation>,
    is_signed_index: bool,
    /// The address is made before any check.
    is_early: bool,
}

impl Check {
    fn new(random: &mut Rng) -> Self {
        let cond = IntCC::all()[random.usize(..IntCC::all().len())];
        let is_upper = cond.without_equal().unsigned() == IntCC::UnsignedLessThan;
        Self {
            operation: random.bool().then(|| operation(random)),
            cond,
            limit: (random.i64(-100..100) + if is_upper { 27 } else { -27 })
                >> [0, 0, 3][random.usize(..3)],
        }
    }

    fn holds(&self, ty: Type, number: i64) -> bool {
        let sides = [
            self.operation.map_or(number, |it| result(ty, number, it)),
            self.limit,
        ];
        table::holds(self.cond, sides.map(|it| read_as(ty, true, it)))
    }

    fn write(&self, b: &mut FunctionBuilder, number: Value, failure: Block) {
        let tested = self
            .operation
            .map_or(number, |it| write_result(b, number, it));
        let (holds, next) = (
            b.ins().icmp_imm_s(self.cond, tested, self.limit),
            b.create_block(),
        );
        b.ins().brif(holds, next, &[], failure, &[]);
        b.switch_to_block(next);
    }
}

fn operation(random: &mut Rng) -> Operation {
    use Opcode::*;
    let all = [
        Iadd, Isub, Imul, Sdiv, Srem, Udiv, Urem, Ishl, Sshr, Ushr, Band, Bor, Bxor, Smin, Smax,
        Ineg, Iabs, Bnot,
    ];
    let opcode = all[random.usize(..all.len())];
    let constant = match opcode {
        Ishl | Sshr | Ushr => random.i64(0..8),
        Smin | Smax | Iadd | Isub | Band => random.i64(-100..100),
        _ => random.i64(2..12) * if random.bool() { 1 } else { -1 },
    };
    (opcode, constant)
}

fn result(ty: Type, a: i64, (opcode, b): Operation) -> i64 {
    let [x, y] = [a, b].map(|it| read_as(ty, false, it) as u64);
    let whole = match opcode {
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Imul => a.wrapping_mul(b),
        Opcode::Sdiv => a / b,
        Opcode::Srem => a % b,
        Opcode::Udiv => (x / y) as i64,
        Opcode::Urem => (x % y) as i64,
        Opcode::Ishl => a << b,
        Opcode::Sshr => a >> b,
        Opcode::Ushr => (x >> b) as i64,
        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Smin => a.min(b),
        Opcode::Smax => a.max(b),
        Opcode::Ineg => a.wrapping_neg(),
        Opcode::Iabs => a.wrapping_abs(),
        _ => !a,
    };
    read_as(ty, true, whole)
}

fn write_result(b: &mut FunctionBuilder, number: Value, (opcode, constant): Operation) -> Value {
    let ty = b.func.dfg.value_type(number);
    let constant = b.ins().iconst(ty, read_as(ty, false, constant));
    let (inst, dfg) = match opcode {
        Opcode::Ineg | Opcode::Iabs | Opcode::Bnot => b.ins().Unary(opcode, ty, number),
        _ => b.ins().Binary(opcode, ty, number, constant),
    };
    dfg.first_result(inst)
}

impl Case {
    fn run(&self, byte: u8, way: usize) -> Run {
        let number = i64::from(byte as i8);
        let passes =
            (self.common.iter().chain(&self.ways[way])).all(|it| it.holds(self.ty, number));
        let made = (self.operations.iter()).fold(number, |it, &next| result(self.ty, it, next));
        let index = read_as(self.ty, self.is_signed_index, made);
        Run {
            packet: [&[byte, way as u8][..], &[0; 12]].concat(),
            offsets: Vec::from_iter(passes.then_some(index)),
            addend: Some(if passes { 0 } else { FAILED }),
        }
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let checks =
            |random: &mut Rng| Vec::from_iter((0..random.u8(..4)).map(|_| Check::new(random)));
        Self {
            ty: [I8, I8, I16, I32, I64][random.usize(..5)],
            common: checks(random),
            ways: Vec::from_iter((0..random.u8(1..4)).map(|_| checks(random))),
            operations: Vec::from_iter((0..random.u8(..4)).map(|_| operation(random))),
            is_signed_index: random.bool(),
            is_early: random.bool(),
        }
    }

    fn runs(&self, _: &mut Rng) -> Vec<Run> {
        let ways = 0..self.ways.len();
        Vec::from_iter(ways.flat_map(|way| (0..=u8::MAX).map(move |it| self.run(it, way))))
    }

    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let (flags, packet) = (
            MemFlagsData::new().with_notrap(),
            table::packet(b, context, 2),
        );
        let [byte, way] = [0, 1].map(|at| b.ins().load(I8, flags, packet, at));
        let number = extend(b, self.ty, true, byte);
        let place = |b: &mut FunctionBuilder| {
            let made = (self.operations.iter()).fold(number, |it, &next| write_result(b, it, next));
            let (table, index) = (
                b.address_of(table),
                extend(b, I64, self.is_signed_index, made),
            );
            b.ins().iadd(table, index)
        };
        let early = self.is_early.then(|| place(b));
        let [join, failure] = [(); 2].map(|()| b.create_block());
        (self.common.iter()).for_each(|it| it.write(b, number, failure));
        for (index, checks) in (0..).zip(&self.ways) {
            let [taken, others] = [(); 2].map(|()| b.create_block());
            let is_taken = b.ins().icmp_imm_u(IntCC::Equal, way, index);
            b.ins().brif(is_taken, taken, &[], others, &[]);
            b.switch_to_block(taken);
            checks.iter().for_each(|it| it.write(b, number, failure));
            b.ins().jump(join, &[]);
            b.switch_to_block(others);
        }
        b.ins().jump(failure, &[]);

        b.switch_to_block(join);
        let place = early.unwrap_or_else(|| place(b));
        let entry = b.ins().uload8(I64, flags, place, shift as i32);
        b.ins().return_(&[entry]);

        b.switch_to_block(failure);
        let failed = b.ins().iconst(I64, i64::from(FAILED));
        b.ins().return_(&[failed]);
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.0 == "accesses")
    }
}

#[test]
fn an_index_keeps_every_value_that_some_way_lets_through() {
    crate::check_all(SEEDS, table::check::<Case>);
}
