//! Maps and data.

use anyhow::Result;
use cranelift_bpf::btf::Type;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel, LoadOptions, Loader};

use crate::loaders::*;
use crate::support::*;

fn sample(map_type: MapType) -> Option<MapDefinition> {
    use MapType::*;
    let new = |key, value, entries| MapDefinition::new(map_type, key, value, entries);
    Some(match map_type {
        StructOps => return None,
        StackTrace => new(4, 64, 2),
        LpmTrie => new(8, 4, 2).with_flags(MapDefinition::NO_PREALLOC),
        ArrayOfMaps | HashOfMaps => new(4, 4, 2).with_inner(MapDefinition::new(Hash, 4, 4, 1)),
        CgroupStorage | PercpuCgroupStorage => new(16, 8, 0),
        Queue | Stack | BloomFilter => new(0, 4, 2),
        SkStorage | InodeStorage | TaskStorage | CgrpStorage => {
            new(4, 8, 0).with_flags(MapDefinition::NO_PREALLOC)
        }
        Ringbuf | UserRingbuf => new(0, 0, 4096),
        Arena => new(0, 0, 1).with_flags(MapDefinition::MMAPABLE),
        Rhash => new(4, 4, 1).with_flags(MapDefinition::NO_PREALLOC),
        InsnArray => new(4, 16, 1),
        _ => new(4, 4, 1),
    })
}

#[test]
fn every_type_of_map_is_created_with_and_without_a_value_type() -> Result<()> {
    for &kernel in EVERY_KERNEL {
        let (major, minor) = kernel.guest().version();
        let mut module = new_module();
        let mut declared = Vec::new();
        for mut map in MapType::ALL.iter().filter_map(|&map_type| sample(map_type)) {
            if map.map_type.first_kernel() > KernelVersion::new(major, minor) {
                continue;
            }
            let name = format!("m{}", map.map_type.number());
            module.declare_map(&name, map.clone())?;
            declared.push((name.clone(), map.clone()));
            if matches!(map.value_size, 4 | 8) && map.inner.is_none() {
                map.value_type = Some(module.types_mut().unsigned(map.value_size));
                module.declare_map(&format!("{name}t"), map.clone())?;
                declared.push((format!("{name}t"), map));
            }
        }
        let compiled = finish(module, |_, b, _| Ok(number(b, 2)))?;
        each(&compiled, &[kernel], &[Way::Libbpf, Way::Flat], |loaded| {
            for (name, map) in &declared {
                let found = loaded.map(name)?.spec();
                assert_eq!(
                    (
                        found.kind,
                        found.key_size,
                        found.value_size,
                        found.max_entries
                    ),
                    (
                        map.map_type.number(),
                        map.key_size,
                        map.value_size,
                        map.max_entries
                    )
                );
                assert_eq!(found.flags & map.flags, map.flags, "{name}");
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_hash_map_keeps_its_entries() -> Result<()> {
    let mut module = new_module();
    let map = MapDefinition::new(MapType::Hash, 4, 8, 4).with_flags(MapDefinition::NO_PREALLOC);
    let map = module.declare_map("seen", map)?;
    let compiled = finish(module, |_, b, _| {
        const ONLY_IF_NEW: i64 = 1;
        let (map, key, first) = (b.address_of(map), b.ins().iconst(I32, 7), number(b, 40));
        let args = [
            map,
            b.address_of_copy(key),
            b.address_of_copy(first),
            number(b, ONLY_IF_NEW),
        ];
        b.call_helper(Helper::MapUpdateElem, &args);
        let (cell, one) = (lookup(b, map, 7), number(b, 1));
        Ok(add_to(b, cell, one))
    })?;
    expect(&compiled, EVERY_KERNEL, EVERY_WAY, &[41, 42])
}

fn counter(map: MapDefinition, name: &str) -> Result<CompiledModule> {
    let mut module = new_module();
    let map = module.declare_map(name, map)?;
    finish(module, |_, b, _| {
        let map = b.address_of(map);
        let (cell, one) = (lookup(b, map, 0), number(b, 1));
        Ok(add_to(b, cell, one))
    })
}

#[test]
fn a_pinned_map_outlives_its_object() -> Result<()> {
    let compiled = counter(
        MapDefinition::new(MapType::Array, 4, 8, 1).pinned_by_name(),
        "lasting",
    )?;
    for (way, count) in [Way::Libbpf, Way::Aya, Way::Cilium, Way::Bpftool]
        .into_iter()
        .zip(1..)
    {
        expect(&compiled, &[Kernel::V6_1, Kernel::V6_12], &[way], &[count])?;
    }
    Ok(())
}

#[test]
fn a_flag_reaches_the_verifier() -> Result<()> {
    let map = MapDefinition::new(MapType::Array, 4, 8, 1).with_flags(MapDefinition::RDONLY_PROG);
    let compiled = counter(map, "fixed")?;
    for &way in EVERY_WAY {
        let refusal = Loaded::new(&compiled, Kernel::V6_12.guest(), way).err();
        let refusal = format!("{:#}", refusal.expect("it was loaded"));
        assert!(
            refusal.contains("write into map forbidden"),
            "{way:?}: {refusal}"
        );
    }
    Ok(())
}

#[test]
fn a_map_of_maps_starts_with_its_entries() -> Result<()> {
    let mut module = new_module();
    let array = MapDefinition::new(MapType::Array, 4, 8, 1);
    let inner = module.declare_map("inner", array.clone())?;
    let outer = MapDefinition::new(MapType::ArrayOfMaps, 4, 4, 4).with_inner(array);
    let outer = module.declare_map("outer", outer)?;
    module.set_map_entry(outer, 2, FuncOrDataId::Data(inner))?;
    let compiled = finish(module, |_, b, _| {
        let (outer, inner, five) = (b.address_of(outer), b.address_of(inner), number(b, 5));
        let found = lookup(b, outer, 2);
        let (one_way, other_way) = (lookup(b, found, 0), lookup(b, inner, 0));
        add_to(b, one_way, five);
        Ok(add_to(b, other_way, five))
    })?;
    expect(&compiled, EVERY_KERNEL, BESIDES_AYA, &[10, 20])
}

#[test]
fn a_tail_call_reaches_its_program() -> Result<()> {
    for is_filled in [true, false] {
        let mut module = new_module();
        let jumps = module.declare_map("jumps", MapDefinition::new(MapType::ProgArray, 4, 4, 4))?;
        let next = program(&mut module, "next", |_, b, _| Ok(number(b, 77)))?;
        if is_filled {
            module.set_map_entry(jumps, 3, FuncOrDataId::Func(next))?;
        }
        let compiled = finish(module, |_, b, context| {
            let (jumps, index) = (b.address_of(jumps), number(b, 3));
            b.call_helper(Helper::TailCall, &[context, jumps, index]);
            Ok(number(b, 1))
        })?;
        match is_filled {
            true => expect(&compiled, EVERY_KERNEL, BESIDES_AYA, &[77])?,
            false => expect(&compiled, &[Kernel::V6_12], EVERY_WAY, &[1])?,
        }
    }
    Ok(())
}

/// A function with six arguments would otherwise be inlined, for the sake of old kernels.
#[test]
fn a_tail_call_in_a_subprogram_returns_to_its_caller() -> Result<()> {
    let mut module = new_module();
    let jumps = module.declare_map("jumps", MapDefinition::new(MapType::ProgArray, 4, 4, 4))?;
    let next = program(&mut module, "next", |_, b, _| Ok(number(b, 77)))?;
    module.set_map_entry(jumps, 3, FuncOrDataId::Func(next))?;
    let jump = subprogram(&mut module, "jump", Linkage::Local, 6, |b, args| {
        let jumps = b.address_of(jumps);
        b.call_helper(Helper::TailCall, &[args[0], jumps, args[5]]);
        number(b, 1)
    })?;
    let compiled = finish(module, |module, b, context| {
        let index = number(b, 3);
        let args = [context, index, index, index, index, index];
        let result = call(module, b, jump, &args);
        Ok(b.ins().iadd_imm_u(result, 100))
    })?;
    expect(&compiled, EVERY_KERNEL, BESIDES_AYA, &[177])
}

#[test]
fn a_ring_buffer_carries_records() -> Result<()> {
    let mut module = new_module();
    let ring = module.declare_map("ring", MapDefinition::new(MapType::Ringbuf, 0, 0, 4096))?;
    let compiled = finish(module, |_, b, _| {
        let (ring, size, zero) = (b.address_of(ring), number(b, 8), number(b, 0));
        let record = b.call_helper(Helper::RingbufReserve, &[ring, size, zero]);
        when(b, record, |b| {
            let text = number(b, i64::from_le_bytes(*b"a record"));
            b.ins().store(TRUSTED, text, record, 0);
            b.call_helper(Helper::RingbufSubmit, &[record, zero])
        });
        Ok(b.call_helper(Helper::RingbufQuery, &[ring, zero]))
    })?;
    each(&compiled, EVERY_KERNEL, EVERY_WAY, |loaded| {
        // The bytes that wait, with a header of eight for each record.
        assert_eq!([loaded.run()?, loaded.run()?], [16, 32]);
        if loaded.way != Way::Bpftool {
            assert_eq!(loaded.map("ring")?.records()?, [b"a record"; 2]);
        }
        Ok(())
    })
}

#[test]
fn a_spin_lock_guards_a_value() -> Result<()> {
    let mut module = new_module();
    let types = module.types_mut();
    let (word, long) = (types.unsigned(4), types.unsigned(8));
    let lock = types.structure("bpf_spin_lock", &[("val", word)])?;
    let value = types.structure("guarded", &[("count", long), ("lock", lock)])?;
    assert!(matches!(types.get(value)?, Type::Struct(value) if value.size == 16));
    let map = MapDefinition::new(MapType::Array, 4, 16, 1).with_value_type(value);
    let map = module.declare_map("guarded", map)?;
    let compiled = finish(module, |_, b, _| {
        let map = b.address_of(map);
        let (value, three) = (lookup(b, map, 0), number(b, 3));
        let lock = b.ins().iadd_imm_u(value, 8);
        b.call_helper(Helper::SpinLock, &[lock]);
        let count = add_to(b, value, three);
        b.call_helper(Helper::SpinUnlock, &[lock]);
        Ok(count)
    })?;
    expect(&compiled, EVERY_KERNEL, EVERY_WAY, &[3, 6])
}

fn data_of_each_kind(section: &str) -> Result<CompiledModule> {
    let mut module = new_module();
    let mut add = |name, kind, value: u64| module.add_data(name, kind, &value.to_le_bytes());
    let step = add("step", DataKind::Config, 1)?;
    add("unread", DataKind::Mutable, 9)?;
    let total = add("total", DataKind::Mutable, 100)?;
    let zeroed = add("zeroed", DataKind::Mutable, 0)?;
    let table = module.add_data("table", DataKind::Const, &[0, 0, 0, 0, 0, 20, 0])?;
    let named = module.declare_anonymous_data(true, false)?;
    let mut description = DataDescription::new();
    description.define([0, 1000].map(u64::to_le_bytes).concat().into());
    description.set_custom_section(section);
    module.define_data(named, &description)?;
    finish(module, |_, b, _| {
        let [step, total, zeroed, table, named] =
            [step, total, zeroed, table, named].map(|id| b.address_of(id));
        let (step, index) = (b.ins().load(I64, TRUSTED, step, 0), hidden(b, 5));
        let (entry, second) = (b.ins().iadd(table, index), b.ins().iadd_imm_u(named, 8));
        let entry = b.ins().uload8(I64, TRUSTED, entry, 0);
        let sums = [total, zeroed, second].map(|place| add_to(b, place, step));
        Ok(sums
            .into_iter()
            .fold(entry, |sum, term| b.ins().iadd(sum, term)))
    })
}

#[test]
fn data_of_each_kind_is_where_the_code_looks() -> Result<()> {
    let (plain, compiled) = (
        data_of_each_kind(".data")?,
        data_of_each_kind(".data.mine")?,
    );
    expect(&plain, EVERY_KERNEL, &[Way::Cilium], &[1123, 1126])?;
    expect(&compiled, EVERY_KERNEL, BESIDES_CILIUM, &[1123, 1126])?;

    let mut rodata = compiled.maps().remove(0).contents.unwrap();
    rodata[0] = 10;
    for loader in Loader::ALL {
        let options = LoadOptions {
            loader,
            initial_values: vec![(".rodata".into(), rodata.clone())],
            globals: vec![("step".into(), rodata[..8].to_vec())],
            ..LoadOptions::default()
        };
        let object = Kernel::V6_12
            .guest()
            .load_with(&compiled.emit()?, &options)?;
        assert_eq!(
            object.program("main")?.run(&Input::packet(&[0; 64]))?.value,
            1150
        );
    }
    Ok(())
}

#[test]
fn scratch_space_holds_a_buffer_beyond_the_stack() -> Result<()> {
    let mut module = new_module();
    let copy = subprogram(&mut module, "copy", Linkage::Local, 1, |b, args| {
        let (from, to, size) = (b.stack_buffer(4000), b.stack_buffer(4000), number(b, 4000));
        b.ins().store(TRUSTED, args[0], from, 3992);
        b.call_helper(Helper::ProbeReadKernel, &[to, size, from]);
        b.ins().load(I64, TRUSTED, to, 3992)
    })?;
    module.use_scratch(copy, 256)?;
    let compiled = finish(module, |module, b, _| {
        let value = number(b, 4242);
        Ok(call(module, b, copy, &[value]))
    })?;
    expect(&compiled, EVERY_KERNEL, EVERY_WAY, &[4242])
}
