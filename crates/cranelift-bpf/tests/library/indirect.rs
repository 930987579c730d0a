use cranelift_bpf::prelude::*;
use cranelift_bpf::{CompiledModule, DataDescription, Endianness};

use crate::support::*;

fn adding(module: &mut BpfModule, name: &str, addend: i64) -> FuncId {
    function(module, name, |_, b, x| b.ins().iadd_imm_s(x, addend))
}

fn table(module: &mut BpfModule, name: &str, writable: bool, entries: &[FuncId]) -> DataId {
    let id = module.declare_data(name, Linkage::Local, writable, false);
    let (id, mut contents) = (id.unwrap(), DataDescription::new());
    contents.define_zeroinit(8 * entries.len() + 8);
    for (&entry, offset) in entries.iter().zip((0..).step_by(8)) {
        let entry = module.declare_func_in_data(entry, &mut contents);
        contents.write_function_addr(offset, entry);
    }
    module.define_data(id, &contents).unwrap();
    id
}

fn address(module: &mut BpfModule, b: &mut FunctionBuilder, id: FuncId) -> Value {
    let callee = module.declare_func_in_func(id, b.func);
    b.ins().func_addr(I64, callee)
}

fn call_through(b: &mut FunctionBuilder, pointer: Value, argument: Value) -> Value {
    let called = b.import_signature(signature(&[I64], &[I64]));
    let call = b.ins().call_indirect(called, pointer, &[argument]);
    b.inst_results(call)[0]
}

/// The entry that the low bits of `x` choose.
fn entry_for(b: &mut FunctionBuilder, table: DataId, x: Value, mask: i64) -> Value {
    let (start, index) = (b.address_of(table), b.ins().band_imm_u(x, mask));
    let offset = b.ins().imul_imm_u(index, 8);
    let entry = b.ins().iadd(start, offset);
    b.ins().load(I64, TRUSTED, entry, 0)
}

fn dispatcher(module: &mut BpfModule, name: &str, table: DataId, mask: i64) -> FuncId {
    function(module, name, |_, b, x| {
        let pointer = entry_for(b, table, x, mask);
        call_through(b, pointer, x)
    })
}

fn modules() -> impl Iterator<Item = BpfModule> {
    let targets =
        [Endianness::Little, Endianness::Big].map(|it| Target::default().with_endianness(it));
    let levels = |it| [false, true].map(|is_on| BpfIsa::for_target(it).with_optimisation(is_on));
    targets.into_iter().flat_map(levels).map(BpfModule::new)
}

fn results<const N: usize>(module: &CompiledModule, name: &str, inputs: [u64; N]) -> [u64; N] {
    let mut instance = module.interpreter().unwrap();
    inputs.map(|it| instance.run(name, &[it]).unwrap())
}

#[test]
fn a_table_of_functions_is_called_through_and_its_null_traps() {
    for (mut module, writable) in [false, true]
        .into_iter()
        .flat_map(|it| modules().zip([it; 4]))
    {
        let entries =
            [("a", 100), ("b", 200), ("c", 300)].map(|it| adding(&mut module, it.0, it.1));
        let table = table(
            &mut module,
            "table",
            writable,
            &[entries[2], entries[0], entries[1]],
        );
        let dispatch = dispatcher(&mut module, "dispatch", table, 3);
        let entry = program(&mut module, "entry", "raw_tp", |module, b, x| {
            call(module, b, dispatch, &[x])
        });
        module.set_trap_value(entry, 7).unwrap();
        let module = module.finish().unwrap();
        assert!(module.warnings().is_empty(), "{:?}", module.warnings());
        assert_eq!(results(&module, "entry", [0, 1, 2, 3]), [300, 101, 202, 7]);
    }
}

#[test]
fn an_address_in_code_equals_the_one_in_data() {
    for mut module in modules() {
        let entries = [("a", 100), ("b", 200)].map(|it| adding(&mut module, it.0, it.1));
        let table = table(&mut module, "table", true, &entries);
        let dispatch = dispatcher(&mut module, "dispatch", table, 1);
        program(&mut module, "toggle", "raw_tp", |module, b, x| {
            let [first, second] = entries.map(|it| address(module, b, it));
            let (start, old) = (b.address_of(table), load(b, table));
            let is_first = b.ins().icmp(IntCC::Equal, old, first);
            let new = b.ins().select(is_first, second, first);
            b.ins().store(TRUSTED, new, start, 0);
            call(module, b, dispatch, &[x])
        });
        let module = module.finish().unwrap();
        assert_eq!(results(&module, "toggle", [0, 0, 0]), [200, 100, 200]);
    }
}

/// `inner` is called through one table, and calls through another, which it may be copied to.
fn nested(is_copied: bool) -> cranelift_bpf::Result<CompiledModule> {
    let mut module = new_module();
    let leaves = [("a", 100), ("b", 200)].map(|it| adding(&mut module, it.0, it.1));
    let lower = table(&mut module, "lower", true, &leaves);
    let inner = dispatcher(&mut module, "inner", lower, 1);
    let upper = table(&mut module, "upper", true, &[leaves[0], inner]);
    let outer = dispatcher(&mut module, "outer", upper, 1);
    program(&mut module, "entry", "raw_tp", |module, b, x| {
        if is_copied {
            let (to, entry) = (b.address_of(lower), load(b, upper));
            b.ins().store(TRUSTED, entry, to, 0);
        }
        call(module, b, outer, &[x])
    });
    module.finish()
}

#[test]
fn a_table_reaches_only_what_is_put_in_it() {
    assert_eq!(
        results(&nested(false).unwrap(), "entry", [0, 1]),
        [100, 201]
    );
    assert_refused(nested(true), &["inner -> inner", "through a pointer"]);
}

/// It gives back the address that it is given.
type Way = fn(&mut BpfModule, &mut FunctionBuilder, Value) -> Value;

fn in_a_slot(b: &mut FunctionBuilder, value: Value) -> Value {
    let slot = b.stack_buffer(8);
    b.ins().store(TRUSTED, value, slot, 0);
    slot
}

const WAYS: &[Way] = &[
    |_, b, address| {
        let (from, to) = (in_a_slot(b, address), b.stack_buffer(8));
        for offset in 0..8 {
            let byte = b.ins().uload8(I32, TRUSTED, from, offset);
            b.ins().istore8(TRUSTED, byte, to, offset);
        }
        b.ins().load(I64, TRUSTED, to, 0)
    },
    |module, b, address| {
        let (from, to, size) = (
            in_a_slot(b, address),
            b.stack_buffer(8),
            b.ins().iconst(I64, 8),
        );
        b.call_memcpy(module.bpf_isa().frontend_config(), to, from, size);
        b.ins().load(I64, TRUSTED, to, 0)
    },
    |_, b, address| {
        let tagged = b.ins().bor_imm_u(address, 5);
        b.ins().band_imm_s(tagged, -8)
    },
    |module, b, address| {
        let inner = in_a_slot(b, address);
        let outer = in_a_slot(b, inner);
        let follow = function(module, "follow", |_, b, outer| {
            let inner = b.ins().load(I64, TRUSTED, outer, 0);
            b.ins().load(I64, TRUSTED, inner, 0)
        });
        call(module, b, follow, &[outer])
    },
    |module, b, address| {
        let map = module.declare_map("map", MapDefinition::new(MapType::Queue, 0, 8, 1));
        let (map, zero) = (b.address_of(map.unwrap()), b.ins().iconst(I64, 0));
        let (from, to) = (in_a_slot(b, address), in_a_slot(b, zero));
        b.call_helper(Helper::MapPushElem, &[map, from, zero]);
        b.call_helper(Helper::MapPopElem, &[map, to]);
        b.ins().load(I64, TRUSTED, to, 0)
    },
];

#[test]
fn an_address_is_followed_wherever_it_is_copied() {
    for (mut module, way) in WAYS.iter().flat_map(|it| modules().zip([it; 4])) {
        let callees =
            Vec::from_iter((0..7).map(|it| adding(&mut module, &format!("f{it}"), 100 * it)));
        let table = table(&mut module, "table", false, &callees);
        program(&mut module, "entry", "raw_tp", |module, b, x| {
            let address = entry_for(b, table, x, 7);
            let pointer = way(module, b, address);
            call_through(b, pointer, x)
        });
        let found = results(&module.finish().unwrap(), "entry", [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(found, [0, 101, 202, 303, 404, 505, 606, 0]);
    }
}

#[test]
fn a_pointer_that_may_be_of_an_import_is_refused() {
    let mut module = new_module();
    let import = module.declare_function("other", Linkage::Import, &signature(&[I64], &[I64]));
    let callees = [adding(&mut module, "own", 1), import.unwrap()];
    function(&mut module, "choose", |module, b, x| {
        let [own, other] = callees.map(|it| address(module, b, it));
        let pointer = b.ins().select(x, own, other);
        call_through(b, pointer, x)
    });
    assert_refused(module.finish(), &["choose", "no indirect call"]);
}
