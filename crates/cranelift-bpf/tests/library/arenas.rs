use cranelift_bpf::KernelVersion;
use cranelift_bpf::prelude::*;

use crate::support::*;

const COUNT: &str = "
function %count() -> i64 {
    gv0 = symbol %total
block0:
    v0 = symbol_value.i64 gv0
    v1 = load.i64 v0
    v2 = iconst.i64 1
    v3 = iadd v1, v2
    store v3, v0
    return v3
}";

const SWAP: &str = "
function %swap(i64, i64) -> i64 {
    fn0 = %arena_pointer(i64) -> i64
block0(v0: i64, v1: i64):
    v2 = call fn0(v0)
    v3 = atomic_rmw.i64 xchg v2, v1
    return v3
}";

fn linux(major: u16, minor: u16) -> Target {
    Target::for_kernel(KernelVersion::new(major, minor))
}

fn arena(pages: u32) -> MapDefinition {
    MapDefinition::new(MapType::Arena, 0, 0, pages).with_flags(MapDefinition::MMAPABLE)
}

fn compile(
    target: Target,
    arenas: usize,
    total: Option<(DataKind, &[u8])>,
    text: &str,
) -> cranelift_bpf::Result<CompiledModule> {
    let mut module = BpfModule::for_target(target);
    for index in 0..arenas {
        module.declare_map(&format!("arena{index}"), arena(4))?;
    }
    if let Some((kind, bytes)) = total {
        module.add_data("total", kind, bytes)?;
    }
    define_text(&mut module, text)?;
    module.finish()
}

#[test]
fn what_an_arena_or_a_per_cpu_variable_lacks_is_named() {
    let (v4, newest) = (Target::for_cpu(Cpu::V4), linux(7, 3));
    let of = |kind, size| Some((kind, &[0; 40_000][..size]));
    for (target, arenas, total, text, cause) in [
        (v4, 1, None, SWAP, "name a kernel"),
        (v4, 1, of(DataKind::Arena, 8), COUNT, "name a kernel"),
        (linux(6, 9), 1, None, SWAP, "Linux 6.10"),
        (newest, 0, None, SWAP, "no map of type arena"),
        (newest, 0, of(DataKind::Arena, 8), COUNT, "no map of type"),
        (newest, 2, None, SWAP, "only one arena"),
        (newest, 1, of(DataKind::Arena, 20_000), COUNT, "has 16384"),
        (linux(7, 2), 0, of(DataKind::PerCpu, 8), COUNT, "Linux 7.3"),
        (newest, 0, of(DataKind::PerCpu, 40_000), COUNT, "has 32768"),
    ] {
        assert_refused(compile(target, arenas, total, text), &[cause]);
    }
}

#[test]
fn impossible_arenas_and_resizable_tables_are_refused() {
    let with_extra = |mut map: MapDefinition, extra| {
        map.extra = extra;
        map
    };
    let eager = MapDefinition::new(MapType::Rhash, 4, 4, 8);
    let table = eager.clone().with_flags(MapDefinition::NO_PREALLOC);
    for (map, cause) in [
        (arena((1 << 20) + 1), "4 GiB"),
        (with_extra(arena(2), 0xffff_f000), "4 GiB"),
        (with_extra(arena(2), 0x1008), "address of a page"),
        (eager, "BPF_F_NO_PREALLOC"),
        (with_extra(table.clone(), 9), "at most its max_entries"),
    ] {
        let mut module = BpfModule::for_target(linux(7, 2));
        assert_refused(module.declare_map("m", map), &[cause]);
    }
    let mut module = BpfModule::for_target(linux(6, 12));
    assert_refused(module.declare_map("m", table), &["Linux 7.2"]);
}

#[test]
fn the_arena_holds_its_variables() {
    let start = 7u64.to_le_bytes();
    let compiled = compile(linux(6, 12), 1, Some((DataKind::Arena, &start)), COUNT).unwrap();
    let [map] = &compiled.maps()[..] else {
        panic!("the section has a map of its own");
    };
    assert_eq!(map.contents.as_deref(), Some(&start[..]));
    assert_eq!(map.variables, [("total".into(), 0..8)]);
    let elf = compiled.emit().unwrap();
    assert_eq!(section(&elf, ".addr_space.1"), Some(&start[..]));

    let mut instance = compiled.interpreter().unwrap();
    assert_eq!(instance.run("count", &[]).unwrap(), 8);
    assert_eq!(instance.data("total").unwrap(), 8u64.to_le_bytes());
    let mut arena = instance.machine().memory_mut().arena().unwrap();
    assert!(arena.write(arena.start(), &[20]));
    assert_eq!(instance.run("count", &[]).unwrap(), 21);
}

#[test]
fn a_page_holds_something_only_while_it_is_allocated() {
    let compiled = compile(linux(6, 12), 1, None, SWAP).unwrap();
    let mut instance = compiled.interpreter().unwrap();
    let mut arena = instance.machine().memory_mut().arena().unwrap();
    let start = arena.start();
    assert_eq!(
        arena.allocate_pages(Some(start + 4096), 1),
        Some(start + 4096)
    );
    assert_eq!(arena.allocate_pages(None, 3), None);
    assert_eq!(arena.allocate_pages(None, 2), Some(start + 8192));
    assert_eq!(instance.machine().memory_used(), 0);

    let mut swap = |address, new| instance.run("swap", &[address, new]).unwrap();
    assert_eq!([swap(start, 1), swap(start, 2)], [0, 0]);
    assert_eq!([swap(start + 4096, 1), swap(start + 4096, 2)], [0, 1]);

    let mut arena = instance.machine().memory_mut().arena().unwrap();
    assert_eq!(arena.faults(), 4);
    arena.free_pages(start + 4096, u64::MAX);
    assert_eq!(arena.allocate_pages(None, 4), Some(start));
    assert_eq!(instance.machine().memory_used(), 0);
    assert_eq!(instance.run("swap", &[start + 4096, 3]).unwrap(), 0);
}

#[test]
fn an_access_to_an_arena_needs_no_guard() {
    let mut module = BpfModule::for_target(linux(6, 12));
    module.set_guards(true);
    module.declare_map("arena", arena(4)).unwrap();
    define_text(&mut module, SWAP).unwrap();
    let compiled = module.finish().unwrap();
    assert_eq!(compiled.guards().count(), 0);
    assert!(compiled.warnings().is_empty(), "{:?}", compiled.warnings());
}

#[test]
fn each_cpu_has_its_own_variable() {
    let start = 7u64.to_le_bytes();
    let compiled = compile(linux(7, 3), 0, Some((DataKind::PerCpu, &start)), COUNT).unwrap();
    assert_eq!(compiled.maps()[0].definition.map_type, MapType::PercpuArray);
    let elf = compiled.emit().unwrap();
    assert_eq!(section(&elf, ".percpu"), Some(&start[..]));
    let mut instance = compiled.interpreter().unwrap();
    let counts = [0, 0, 3, 0, 3].map(|cpu| {
        instance.machine().environment_mut().cpu = cpu;
        instance.run("count", &[]).unwrap()
    });
    assert_eq!(counts, [8, 9, 8, 10, 9]);
}
