use cranelift_bpf::btf::{Btf, TypeId};
use cranelift_bpf::prelude::*;

use crate::support::*;

#[test]
fn types_have_names_and_numbers() {
    for (&map_type, number) in MapType::ALL.iter().zip(1..) {
        assert_eq!(map_type.number(), number);
        assert_eq!(MapType::from_number(number), Some(map_type));
        assert_eq!(map_type.to_string().parse::<MapType>().unwrap(), map_type);
    }
    assert_refused("heap".parse::<MapType>(), &["`heap`"]);
}

#[test]
fn impossible_maps_are_refused() {
    use MapType::*;
    let new = MapDefinition::new;
    let mut module = BpfModule::for_target(Target::for_kernel(KernelVersion::new(5, 10)));
    let int = module.types_mut().signed(4);
    let array = new(Array, 4, 8, 1);
    let outer = new(ArrayOfMaps, 4, 4, 1);
    for (map, cause) in [
        (new(Array, 8, 8, 1), "key_size of 4, not 8"),
        (new(Hash, 4, 0, 1), "value_size"),
        (new(Hash, 4, 4, 0), "max_entries of at least 1"),
        (new(PercpuArray, 4, 40_000, 1), "32768"),
        (new(Queue, 4, 4, 1), "key_size of 0"),
        (new(Devmap, 4, 6, 1), "4 or 8"),
        (new(Ringbuf, 0, 0, 5000), "power of two"),
        (new(LpmTrie, 8, 4, 1), "NO_PREALLOC"),
        (
            new(LruHash, 4, 4, 1).with_flags(MapDefinition::NO_PREALLOC),
            "NO_PREALLOC",
        ),
        (new(BloomFilter, 0, 4, 1), "5.16"),
        (new(StructOps, 4, 4, 1), ".struct_ops"),
        (array.clone().with_value_type(int), "4 bytes"),
        (array.clone().with_key_type(TypeId::new(900)), "key type"),
        (array.clone().with_inner(array.clone()), "cannot hold maps"),
        (outer.clone(), "inner definition"),
        (outer.clone().with_inner(new(Array, 4, 0, 1)), "inner map"),
        (
            outer.clone().with_inner(outer.with_inner(array)),
            "cannot hold maps",
        ),
    ] {
        assert_refused(module.declare_map("victim", map), &["`victim`", cause]);
    }
    assert_refused(
        module.declare_map_from_type("odd", Linkage::Export, int),
        &["`odd`", "struct"],
    );
}

#[test]
fn a_definition_survives_being_written_and_read() {
    let mut module = new_module();
    let int = module.types_mut().signed(4);
    let inner = MapDefinition::new(MapType::Hash, 2, 4, u32::MAX).with_value_type(int);
    let mut outer = MapDefinition::new(MapType::HashOfMaps, 12, 4, 5).with_inner(inner);
    (outer.pinned, outer.numa_node, outer.flags) = (true, 1, 4);
    let mut arena = MapDefinition::new(MapType::Arena, 0, 0, 1).with_flags(MapDefinition::MMAPABLE);
    arena.extra = 1 << 44;
    module.declare_map("outer", outer).unwrap();
    module.declare_map("arena", arena).unwrap();
    let first = module.finish().unwrap();

    let types: Btf = btf_of(&first.emit().unwrap());
    let mut module = BpfModule::with_types(new_module().bpf_isa().clone(), types.clone());
    for name in ["outer", "arena"] {
        let (var, _) = types.named(name).next().unwrap();
        module
            .declare_map_from_type(name, Linkage::Export, var)
            .unwrap();
    }
    assert_eq!(module.finish().unwrap().maps(), first.maps());
}

#[test]
fn initial_entries_are_checked_relocated_and_run() {
    let mut module = new_module();
    let new = MapDefinition::new;
    let jumps = module
        .declare_map("jumps", new(MapType::ProgArray, 4, 4, 3))
        .unwrap();
    let outer = new(MapType::ArrayOfMaps, 4, 4, 2).with_inner(new(MapType::Array, 4, 8, 1));
    let outer = module.declare_map("outer", outer).unwrap();
    let inner = module
        .declare_map("inner", new(MapType::Array, 4, 8, 1))
        .unwrap();
    let next = program(&mut module, "next", "syscall", |_, b, _| {
        let [map, keys @ ..] = [
            b.address_of(outer),
            b.ins().iconst(I32, 1),
            b.ins().iconst(I32, 0),
        ];
        let cell = keys.into_iter().fold(map, |map, key| {
            let key = b.address_of_copy(key);
            b.call_helper(Helper::MapLookupElem, &[map, key])
        });
        b.ins().load(I64, TRUSTED, cell, 0)
    });
    program(&mut module, "main", "syscall", |_, b, context| {
        let (map, index) = (b.address_of(jumps), b.ins().iconst(I32, 2));
        b.call_helper(Helper::TailCall, &[context, map, index]);
        b.ins().iconst(I64, 1)
    });
    let plain = function(&mut module, "plain", |_, _, x| x);

    use FuncOrDataId::{Data, Func};
    assert_refused(
        module.set_map_entry(jumps, 3, Func(next)),
        &["`jumps`", "below 3"],
    );
    assert_refused(
        module.set_map_entry(jumps, 0, Func(plain)),
        &["`plain` is not a program"],
    );
    assert_refused(
        module.set_map_entry(outer, 0, Data(jumps)),
        &["does not match"],
    );
    assert_refused(
        module.set_map_entry(inner, 0, Data(inner)),
        &["`inner`", "only"],
    );
    module.set_map_entry(jumps, 2, Func(next)).unwrap();
    module.set_map_entry(outer, 1, Data(inner)).unwrap();

    let compiled = module.finish().unwrap();
    assert_eq!(compiled.maps()[0].entries, [(2, "next".into())]);
    // Each struct has four members before its entries, and `jumps` takes 56 bytes.
    let expected = [(48, 2, "next".into()), (96, 2, "inner".into())];
    assert_eq!(
        crate::elf::relocations(&compiled.emit().unwrap(), ".maps"),
        expected
    );

    let mut instance = compiled.interpreter().unwrap();
    instance
        .map("inner")
        .unwrap()
        .set(&[0; 4], &77u64.to_le_bytes())
        .unwrap();
    let context = instance.machine().memory_mut().allocate(vec![0; 8]);
    assert_eq!(instance.run("main", &[context]).unwrap(), 77);
}
