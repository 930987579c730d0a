//! The keys of the header that show only in the object.

use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::btf::{Btf, Type};
use cranelift_bpf::{CompiledModule, MapType};
use object::{Object, ObjectSection, ObjectSymbol, SymbolScope};

fn compile(header: &str) -> CompiledModule {
    let header: String = header.lines().map(|line| format!(";;! {line}\n")).collect();
    let function = |name| {
        format!(
            "function %{name}(i64) -> i32 {{\nblock0(v0: i64):\nv1 = iconst.i32 0\nreturn v1\n}}\n"
        )
    };
    let file = ClifFile::parse(
        "a.clif",
        &(header + &["a", "b", "c", "d"].map(function).concat()),
    );
    file.unwrap()
        .compile(&Options::from(Config::default()))
        .unwrap()
}

#[test]
fn linkage_and_sections_reach_the_symbols() {
    let elf = compile(
        "license = 'Dual MIT/GPL'
        functions = { b.linkage = 'global', c = { linkage = 'hidden', weak = true }, d.linkage = 'weak' }
        data.unused = { kind = 'const', bytes = [1] }
        data.kept = { kind = 'const', bytes = [2], keep = true }
        data.setting = { kind = 'config', bytes = [3] }
        data.zeros = { kind = 'mutable', size = 4 }
        data.placed = { kind = 'mutable', bytes = [5], section = '.data.mine', align = 64 }",
    );
    let elf = elf.emit().unwrap();
    let file = object::File::parse(&*elf).unwrap();
    let symbol = |name| file.symbol_by_name(name).unwrap();
    let section = |name| {
        file.section_by_index(symbol(name).section_index().unwrap())
            .unwrap()
    };

    let scopes = ["a", "b", "c"].map(|name| symbol(name).scope());
    assert_eq!(
        scopes,
        [
            SymbolScope::Compilation,
            SymbolScope::Dynamic,
            SymbolScope::Linkage
        ]
    );
    assert!(symbol("c").is_weak() && symbol("d").is_weak() && !symbol("b").is_weak());
    assert!(file.symbol_by_name("unused").is_none());
    let sections =
        ["a", "kept", "setting", "zeros", "placed"].map(|name| section(name).name().unwrap());
    assert_eq!(
        sections,
        [".text", ".rodata", ".rodata", ".bss", ".data.mine"]
    );
    assert_eq!(section("placed").align(), 64);
    assert_eq!(
        file.section_by_name("license").unwrap().data().unwrap(),
        b"Dual MIT/GPL\0"
    );
}

#[test]
fn every_key_of_a_map_reaches_its_definition() {
    let maps = compile(
        "maps.m = { type = 'hash', key = 'u16', value = '[u32; 3]', max_entries = 7, flags = 5, numa_node = 1, pinned = true }
        maps.filter = { type = 'bloom_filter', value_size = 4, max_entries = 9, extra = 3 }",
    )
    .maps();
    let (map, filter) = (&maps[0].definition, &maps[1].definition);
    assert_eq!(
        (map.map_type, map.key_size, map.value_size, map.max_entries),
        (MapType::Hash, 2, 12, 7)
    );
    assert_eq!((map.flags, map.numa_node, map.pinned), (5, 1, true));
    assert!(map.key_type.is_some() && map.value_type.is_some());
    assert_eq!((filter.map_type, filter.extra), (MapType::BloomFilter, 3));
}

#[test]
fn prototypes_and_tags_reach_the_btf() {
    let module = compile(
        "types.task.struct = {}
        types.slot.struct = { owner = '*@kptr task', count = 'volatile u32' }
        data.held = { kind = 'mutable', type = 'slot' }
        functions.a = { linkage = 'global', prototype = { params = { context = '*void' }, result = 'i32', tags = { context = 'arg:ctx' } } }",
    );
    let btf = Btf::parse(&module.types().unwrap()).unwrap();
    let function = btf.find_func("a").unwrap();
    let (_, params) = btf.prototype(function).unwrap();
    assert_eq!(params[0].name, "context");
    assert!(matches!(btf.get(params[0].ty), Ok(Type::Pointer(_))));
    let tag = btf.named("arg:ctx").next().unwrap().1;
    assert!(matches!(*tag, Type::DeclTag { target, component: Some(0), .. } if target == function));

    let field = |name| {
        btf.get(
            btf.field(btf.find_struct("slot").unwrap(), name)
                .unwrap()
                .ty,
        )
        .unwrap()
    };
    let Type::Pointer(tagged) = *field("owner") else {
        panic!("`owner` is not a pointer")
    };
    assert!(matches!(btf.get(tagged), Ok(Type::TypeTag { name, .. }) if name == "kptr"));
    assert!(matches!(field("count"), Type::Volatile(_)));
}
