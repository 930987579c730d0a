//! Runs a loop that adds up bytes of a table, which is just large enough or a byte too small.

use std::fmt::Debug;

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::byte_at;

const MOST_SIZE: u64 = 4096;
const ENDLESS_STEPS: u64 = 10_000;

/// What a case does with one packet.
pub struct Run {
    pub packet: Vec<u8>,
    pub offsets: Vec<i64>,
    /// The result is this, plus the bytes at the offsets. None if it never returns.
    pub addend: Option<u32>,
}

pub trait Loop: Debug {
    fn new(random: &mut Rng) -> Self;

    fn runs(&self, random: &mut Rng) -> Vec<Run>;

    /// It reads the table at each offset plus `shift`.
    fn write(
        &self,
        module: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    );

    /// Whether the output of the passes shows the change that is under test.
    fn is_changed(passes: &[(&str, String)]) -> bool;
}

/// The packet's start. It traps unless there are `length` bytes.
pub fn packet(b: &mut FunctionBuilder, context: Value, length: usize) -> Value {
    let flags = MemFlagsData::new().with_notrap();
    let [start, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
    let past = b.ins().iadd_imm_s(start, length as i64);
    let is_short = b.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
    b.ins().trapnz(is_short, TrapCode::unwrap_user(1));
    start
}

pub fn variable(b: &mut FunctionBuilder, first: Value) -> Variable {
    let variable = b.declare_var(b.func.dfg.value_type(first));
    b.def_var(variable, first);
    variable
}

/// The low bits of `number` that the type holds, extended.
pub fn read_as(ty: Type, is_signed: bool, number: i64) -> i64 {
    let spare = 64 - ty.bits();
    match is_signed {
        true => number << spare >> spare,
        false => ((number as u64) << spare >> spare) as i64,
    }
}

pub fn holds(cond: IntCC, [a, b]: [i64; 2]) -> bool {
    let order = match cond == cond.unsigned() {
        true => (a as u64).cmp(&(b as u64)),
        false => a.cmp(&b),
    };
    match cond.unsigned() {
        IntCC::UnsignedLessThan => order.is_lt(),
        IntCC::UnsignedLessThanOrEqual => order.is_le(),
        IntCC::UnsignedGreaterThan => order.is_gt(),
        IntCC::UnsignedGreaterThanOrEqual => order.is_ge(),
        IntCC::Equal => order.is_eq(),
        _ => order.is_ne(),
    }
}

pub fn extend(b: &mut FunctionBuilder, ty: Type, is_signed: bool, value: Value) -> Value {
    match is_signed {
        _ if b.func.dfg.value_type(value) == ty => value,
        true => b.ins().sextend(ty, value),
        false => b.ins().uextend(ty, value),
    }
}

/// Gives how many runs agreed and how many faulted, and 1 if the code was changed.
pub fn check<Case: Loop>(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let case = Case::new(random);
    let mut runs = case.runs(random);
    runs.retain(|it| it.offsets.iter().all(|it| it.unsigned_abs() < MOST_SIZE));
    let offsets = || runs.iter().flat_map(|it| it.offsets.iter().copied());
    let (Some(least), Some(most)) = (offsets().min(), offsets().max()) else {
        return [0; 3];
    };
    let [short_below, short_above] = [[0, 0], [0, 0], [0, 1], [1, 0]][random.usize(..4)];
    let shift = -least - short_below;
    let size = (most + shift + 1 - short_above).max(1);

    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let mut module = BpfModule::new(isa.with_pass_output());
    let bytes = Vec::from_iter((0..size).map(byte_at));
    let table = module.add_data("table", DataKind::Mutable, &bytes).unwrap();
    let compiled = crate::compile_program(module, |module, b, context| {
        case.write(module, b, context, table, shift)
    });
    let mut instance = compiled.interpreter().unwrap();

    let mut functions = compiled.functions().iter();
    let mut counts = [
        0,
        0,
        functions.any(|it| Case::is_changed(&it.passes)).into(),
    ];
    for run in runs {
        let byte = |at: &i64| Some(u32::from(*bytes.get(usize::try_from(at + shift).ok()?)?));
        let sum: Option<u32> = run.offsets.iter().map(byte).sum();
        let (expected, packet) = (
            sum.zip(run.addend).map(|(a, b)| a.wrapping_add(b)),
            run.packet,
        );
        instance.machine().settings_mut().step_limit =
            run.addend.map_or(ENDLESS_STEPS, |_| 1 << 28);
        let found = instance.run_xdp("main", &mut Packet::new(packet.clone()));
        assert_eq!(found.ok(), expected, "seed {seed}, {packet:?}\n{case:?}");
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}
