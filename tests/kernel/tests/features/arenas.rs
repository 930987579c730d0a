//! Arenas, per-CPU variables and the resizable hash table.

use anyhow::Result;
use cranelift_bpf::codegen::ir::AtomicRmwOp;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{Extern, KernelVersion, btf};
use guest::{Input, Kernel};

use crate::loaders::*;
use crate::support::*;

const WAYS: &[Way] = &[Way::Libbpf, Way::Flat];

fn with_arena() -> Result<(BpfModule, DataId)> {
    let mut module = module_for(Target::for_kernel(KernelVersion::new(6, 12)));
    let arena = MapDefinition::new(MapType::Arena, 0, 0, 4).with_flags(MapDefinition::MMAPABLE);
    let arena = module.declare_map("arena", arena)?;
    Ok((module, arena))
}

/// The interpreter and each kernel must give these results in turn.
fn agree(compiled: &CompiledModule, kernels: &[Kernel], ways: &[Way], all: &[u32]) -> Result<()> {
    let mut instance = compiled.interpreter()?;
    for &result in all {
        assert_eq!(instance.run("main", &[0])? as u32, result);
    }
    expect(compiled, kernels, ways, all)
}

#[test]
fn variables_in_an_arena_keep_their_values() -> Result<()> {
    let (mut module, _) = with_arena()?;
    let total = module.add_data("total", DataKind::Arena, &100u64.to_le_bytes())?;
    let steps = module.add_data("steps", DataKind::Arena, &[1, 0xfe, 3, 4])?;
    let compiled = finish(module, |_, b, _| {
        let (total, steps, index) = (b.address_of(total), b.address_of(steps), hidden(b, 1));
        let step = b.ins().iadd(index, steps);
        let step = b.ins().sload8(I64, TRUSTED, step, 0);
        Ok(add_to(b, total, step))
    })?;
    agree(&compiled, SINCE_6_12, WAYS, &[98, 96])
}

#[test]
fn each_atomic_works_in_an_arena_with_its_result_used_or_not() -> Result<()> {
    use AtomicRmwOp::*;
    for (op, new) in [
        (Add, 22),
        (Sub, 2),
        (And, 8),
        (Or, 14),
        (Xor, 6),
        (Xchg, 10),
    ] {
        let (mut module, _) = with_arena()?;
        let cells =
            module.add_data("cells", DataKind::Arena, &[12u64.to_le_bytes(); 2].concat())?;
        let compiled = finish(module, |_, b, _| {
            let (first, ten, narrow) =
                (b.address_of(cells), number(b, 10), b.ins().iconst(I32, 10));
            let second = b.ins().iadd_imm_u(first, 8);
            let old = b.ins().atomic_rmw(I64, TRUSTED, op, first, ten);
            b.ins().atomic_rmw(I32, TRUSTED, op, second, narrow);
            Ok([first, second].into_iter().fold(old, |digits, cell| {
                let digits = b.ins().imul_imm_u(digits, 100);
                let new = b.ins().atomic_load(I64, TRUSTED, cell);
                b.ins().iadd(digits, new)
            }))
        })?;
        agree(&compiled, SINCE_6_12, WAYS, &[120_000 + 101 * new])?;
    }
    Ok(())
}

/// Nothing that the front end wrote names the map.
#[test]
fn a_cast_in_a_subprogram_loads_and_a_missing_page_reads_as_zero() -> Result<()> {
    let (mut module, _) = with_arena()?;
    let poke = subprogram(&mut module, "poke", Linkage::Local, 1, |b, args| {
        let (pointer, seven) = (b.arena_pointer(args[0]), number(b, 7));
        b.volatile_store(seven, pointer);
        let found = b.volatile_load(I64, pointer);
        b.ins().iadd_imm_u(found, 5)
    })?;
    module.set_inline(poke, false)?;
    let compiled = finish(module, |module, b, _| {
        let address = number(b, 0x40);
        Ok(call(module, b, poke, &[address]))
    })?;
    agree(&compiled, &[Kernel::V6_12], WAYS, &[5])
}

#[test]
fn pages_are_allocated_linked_and_freed() -> Result<()> {
    let (mut module, arena) = with_arena()?;
    let mut declare = |name, params: &[Type], returns: &[Type]| {
        module.declare_extern(name, &signature(params, returns), Extern::kernel())
    };
    let allocate = declare("bpf_arena_alloc_pages", &[I64, I64, I32, I32, I64], &[I64])?;
    let free = declare("bpf_arena_free_pages", &[I64, I64, I32], &[])?;
    let types = module.types_mut();
    let (pointer, int, long) = (
        types.pointer(btf::TypeId::VOID),
        types.signed(4),
        types.unsigned(8),
    );
    for (id, result, params) in [
        (allocate, pointer, &[pointer, pointer, int, int, long][..]),
        (free, btf::TypeId::VOID, &[pointer, pointer, int]),
    ] {
        let params = params.iter().map(|&ty| btf::Param::new("x", ty)).collect();
        let prototype = module
            .types_mut()
            .add(btf::Type::Prototype { result, params });
        module.set_prototype(id, prototype)?;
    }
    let main = module.declare_program("main", "syscall", &signature(&[I64], &[I32]))?;
    module.try_build(main, |module, b, _| {
        let (arena, zero, mark) = (b.address_of(arena), number(b, 0), number(b, 42));
        let [two, five, any_node] = [2, 5, -1].map(|it| b.ins().iconst(I32, it));
        let pages = call(module, b, allocate, &[arena, zero, two, any_node, zero]);
        let too_many = call(module, b, allocate, &[arena, zero, five, any_node, zero]);

        let first = b.arena_pointer(pages);
        let second = b.ins().iadd_imm_u(first, 4096);
        let link = b.arena_address(second);
        b.volatile_store(link, first);
        b.volatile_store(mark, second);
        let link = b.volatile_load(I64, first);
        let followed = b.arena_pointer(link);
        let found = b.volatile_load(I64, followed);

        let free = module.declare_func_in_func(free, b.func);
        b.ins().call(free, &[arena, pages, two]);
        let again = call(module, b, allocate, &[arena, pages, two, any_node, zero]);
        let fresh = b.volatile_load(I64, followed);
        let distance = b.ins().isub(link, again);
        let sum = ([distance, fresh, too_many].into_iter()).fold(found, |x, y| b.ins().iadd(x, y));
        let is_right = b.ins().icmp_imm_u(IntCC::Equal, sum, 4096 + 42);
        let is_right = b.ins().uextend(I32, is_right);
        b.ins().return_(&[is_right]);
        anyhow::Ok(())
    })?;
    let compiled = module.finish()?;
    assert_eq!(compiled.interpreter()?.run("main", &[0])?, 1);
    for kernel in SINCE_6_12 {
        let object = kernel.guest().load(&compiled.emit()?)?;
        assert_eq!(object.program("main")?.run(&Input::default())?.value, 1);
    }
    Ok(())
}

fn newest_module() -> BpfModule {
    module_for(Target::for_kernel(KernelVersion::new(7, 3)))
}

/// libbpf 1.7 does not know the section.
#[test]
fn per_cpu_variables_load_as_a_flat_image() -> Result<()> {
    let mut module = newest_module();
    let step = module.add_data("step", DataKind::PerCpu, &3u64.to_le_bytes())?;
    let count = module.add_data("count", DataKind::PerCpu, &40u64.to_le_bytes())?;
    let compiled = finish(module, |_, b, _| {
        let (step, count) = (b.address_of(step), b.address_of(count));
        let step = b.ins().load(I64, TRUSTED, step, 0);
        Ok(add_to(b, count, step))
    })?;
    agree(&compiled, &[Kernel::Newest], &[Way::Flat], &[43, 46])
}

#[test]
fn a_resizable_hash_table_holds_values() -> Result<()> {
    let mut module = newest_module();
    let table = MapDefinition::new(MapType::Rhash, 4, 8, 16).with_flags(MapDefinition::NO_PREALLOC);
    let table = module.declare_map("table", table)?;
    let compiled = finish(module, |_, b, _| {
        let (table, key, ten) = (b.address_of(table), b.ins().iconst(I32, 7), number(b, 10));
        let (key, value, if_new) = (b.address_of_copy(key), b.address_of_copy(ten), number(b, 1));
        b.call_helper(Helper::MapUpdateElem, &[table, key, value, if_new]);
        let value = lookup(b, table, 7);
        Ok(add_to(b, value, if_new))
    })?;
    agree(&compiled, &[Kernel::Newest], WAYS, &[11, 12])
}
