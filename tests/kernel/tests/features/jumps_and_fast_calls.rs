//! Jump tables, fast calls, and load-acquire and store-release.

use anyhow::Result;
use cranelift_bpf::Bindings;
use cranelift_bpf::asm::Inst;
use cranelift_bpf::codegen::ir::JumpTableData;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel};

use crate::loaders::*;
use crate::support::*;

const CASES: i64 = 48;

fn target(major: u16, minor: u16) -> Target {
    Target::for_kernel(KernelVersion::new(major, minor))
}

fn count(compiled: &CompiledModule, is_wanted: impl Fn(&Inst) -> bool) -> usize {
    let insts = compiled.functions().iter().flat_map(|it| &it.insts);
    insts.filter(|&inst| is_wanted(inst)).count()
}

/// The address of a new `i64` that begins as zero.
fn counter(module: &mut BpfModule, b: &mut FunctionBuilder, name: &str) -> Result<Value> {
    let id = module.declare_data(name, Linkage::Export, true, false)?;
    let mut description = DataDescription::new();
    description.define_zeroinit(8);
    description.set_align(8);
    module.define_data(id, &description)?;
    Ok(b.address_of(id))
}

/// `factor` times the square of `index`, or zero past the last case.
fn square(b: &mut FunctionBuilder, index: Value, factor: i64) -> Value {
    let (result, done) = (b.declare_var(I64), b.create_block());
    let blocks = Vec::from_iter((0..CASES).map(|_| b.create_block()));
    let zero = number(b, 0);
    b.def_var(result, zero);
    let calls = Vec::from_iter(blocks.iter().map(|&it| b.func.dfg.block_call(it, &[])));
    let default = b.func.dfg.block_call(done, &[]);
    let table = b.create_jump_table(JumpTableData::new(default, &calls));
    let index = b.ins().ireduce(I32, index);
    b.ins().br_table(index, table);
    for (case, block) in (0..).zip(blocks) {
        b.switch_to_block(block);
        let value = number(b, factor * case * case);
        b.def_var(result, value);
        b.ins().jump(done, &[]);
    }
    b.switch_to_block(done);
    b.use_var(result)
}

/// Run `n` gives 111 times the square of `n`, from a table in each of three functions.
fn squares(isa: BpfIsa) -> Result<CompiledModule> {
    let mut module = BpfModule::new(isa);
    module.set_license("GPL");
    let mut callees = Vec::new();
    for (name, linkage, factor) in [
        ("global", Linkage::Export, 10),
        ("local", Linkage::Local, 100),
    ] {
        let id = subprogram(&mut module, name, linkage, 1, |b, args| {
            square(b, args[0], factor)
        })?;
        module.set_inline(id, false)?;
        callees.push(id);
    }
    // This moves `main` from the start of its section.
    program(&mut module, "first", |_, b, _| Ok(number(b, 0)))?;
    finish(module, |module, b, _| {
        let (runs, one) = (counter(module, b, "runs")?, number(b, 1));
        let index = b
            .ins()
            .atomic_rmw(I64, TRUSTED, AtomicRmwOp::Add, runs, one);
        let parts = Vec::from_iter(callees.iter().map(|&id| call(module, b, id, &[index])));
        let copy = b.opaque(index);
        let own = square(b, copy, 1);
        Ok(parts.into_iter().fold(own, |sum, it| b.ins().iadd(sum, it)))
    })
}

fn expected_squares() -> Vec<u32> {
    let squares = (0..CASES as u32).map(|n| 111 * n * n);
    squares.chain([0, 0]).collect()
}

#[test]
fn jump_tables_work_in_programs_and_subprograms() -> Result<()> {
    let compiled = squares(BpfIsa::for_target(target(6, 19)).with_jump_tables())?;
    assert_eq!(
        count(&compiled, |it| matches!(it, Inst::JumpIndirect { .. })),
        3
    );
    let unbound = compiled.link("local", &Bindings::new()).unwrap_err();
    assert!(unbound.to_string().contains("jump table"), "{unbound}");
    let ways = [Way::Libbpf, Way::Flat];
    expect(&compiled, &[Kernel::Newest], &ways, &expected_squares())
}

#[test]
fn aya_loads_a_large_switch_unless_tables_are_asked_for() -> Result<()> {
    let compiled = squares(BpfIsa::for_target(target(6, 19)))?;
    expect(
        &compiled,
        &[Kernel::Newest],
        &[Way::Aya],
        &expected_squares(),
    )
}

#[test]
fn atomics_acquire_and_release_only_where_the_verifier_allows() -> Result<()> {
    let compiled = finish(module_for(target(6, 15)), |module, b, context| {
        let runs = counter(module, b, "runs")?;
        let old = b.ins().atomic_load(I16, TRUSTED, runs);
        let new = b.ins().iadd_imm_u(old, 5);
        b.ins().atomic_store(TRUSTED, new, runs);
        let queue = b.ins().iadd_imm_u(context, 16);
        b.ins().atomic_load(I32, TRUSTED, queue);
        Ok(b.ins().atomic_load(I64, TRUSTED, runs))
    })?;
    assert_eq!(
        count(&compiled, |it| matches!(it, Inst::LoadAcquire { .. })),
        2
    );
    assert_eq!(
        count(&compiled, |it| matches!(it, Inst::StoreRelease { .. })),
        1
    );
    expect(
        &compiled,
        &[Kernel::Newest],
        &[Way::Libbpf, Way::Aya, Way::Flat],
        &[5, 10],
    )
}

/// Gives 28, from seven values that live across a call of a helper or of a kernel function.
fn values_across_a_call(calls_helper: bool) -> Result<CompiledModule> {
    let mut module = module_for(target(6, 12));
    let kernel = kernel_types(Kernel::V6_12);
    let cast = module.declare_kernel_function("bpf_cast_to_kern_ctx", kernel, Extern::kernel())?;
    finish(module, |module, b, context| {
        let values = Vec::from_iter((1..=7).map(|value| hidden(b, value)));
        let zero = if calls_helper {
            let cpu = b.call_helper(Helper::GetSmpProcessorId, &[]);
            let cpu = b.ins().ushr_imm_u(cpu, 20);
            if b.func.dfg.value_type(cpu) == I64 {
                cpu
            } else {
                b.ins().uextend(I64, cpu)
            }
        } else {
            call(module, b, cast, &[context]);
            hidden(b, 0)
        };
        Ok(values
            .into_iter()
            .fold(zero, |sum, it| b.ins().iadd(sum, it)))
    })
}

#[test]
fn the_verifier_removes_the_spills_of_a_fast_call() -> Result<()> {
    for calls_helper in [true, false] {
        let compiled = values_across_a_call(calls_helper)?;
        assert_eq!(compiled.function("main").unwrap().frame_size, 24);
        for kernel in SINCE_6_12 {
            let object = kernel.guest().load(&compiled.emit()?)?;
            let main = object.program("main")?;
            assert_eq!(main.run(&Input::packet(&[0; 64]))?.value, 28);
            assert_eq!(main.stack_depths(), [0], "{kernel}: {}", main.log());
        }
    }
    Ok(())
}

#[test]
fn a_fast_call_is_right_where_its_spills_stay() -> Result<()> {
    expect(
        &values_across_a_call(true)?,
        &[Kernel::V6_1],
        &[Way::Libbpf],
        &[28],
    )
}
