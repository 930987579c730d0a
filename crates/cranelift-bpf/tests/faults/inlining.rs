//! What an inlined function refers to stays its own.

use cranelift_bpf::codegen::ir::TrapCode;
use cranelift_bpf::prelude::*;

use crate::every_isa;

fn store(b: &mut FunctionBuilder, address: Value, value: Value) {
    b.ins().store(MemFlagsData::trusted(), value, address, 0);
}

/// Each function adds its own field's offset to its own data, and puts that in its own map.
fn with_own_symbols(isa: BpfIsa, parameters: usize, is_asked: bool) -> CompiledModule {
    let mut module = BpfModule::new(isa);
    let word = module.types_mut().unsigned(8);
    let fields = [("first", word), ("caller", word), ("callee", word)];
    let record = module.types_mut().structure("record", &fields).unwrap();
    let callee = signature(&vec![I64; parameters], &[]);
    let callee = (module.declare_function("callee", Linkage::Local, &callee)).unwrap();
    let caller = signature(&[I64], &[I32]);
    let caller = (module.declare_program("caller", "raw_tp/sys_enter", &caller)).unwrap();
    for (id, name) in [(callee, "callee"), (caller, "caller")] {
        let data = module.add_data(&format!("{name}_data"), DataKind::Mutable, &[0; 8]);
        let map = MapDefinition::new(MapType::Hash, 8, 8, 1);
        let map = module.declare_map(&format!("{name}_map"), map).unwrap();
        let (data, field) = (data.unwrap(), module.declare_field_offset(record, name));
        let field = field.unwrap();
        let body = |module: &mut BpfModule, b: &mut FunctionBuilder, _: &[Value]| {
            let [data, map, field] = [data, map, field].map(|id| b.address_of(id));
            store(b, data, field);
            let zero = b.ins().iconst(I64, 0);
            b.call_helper(Helper::MapUpdateElem, &[map, data, data, zero]);
            if id == caller {
                let callee = module.declare_func_in_func(callee, b.func);
                b.ins().call(callee, &vec![zero; parameters]);
                let zero = b.ins().iconst(I32, 0);
                b.ins().return_(&[zero]);
            } else {
                b.ins().return_(&[]);
            }
            Ok(())
        };
        module.build(id, body).unwrap();
    }
    module.set_inline(callee, is_asked).unwrap();
    module.finish().unwrap()
}

#[test]
fn data_maps_and_core_values_are_the_callees() {
    for isa in every_isa() {
        for (parameters, is_asked) in [(0, true), (6, false)] {
            let is_big = isa.target().endianness() == cranelift_bpf::Endianness::Big;
            let module = with_own_symbols(isa.clone(), parameters, is_asked);
            let calls = &module.function("caller").unwrap().relocations;
            let is_call = |kind| kind == cranelift_bpf::RelocationKind::Call;
            assert!(!calls.iter().any(|relocation| is_call(relocation.kind)));
            let mut instance = module.interpreter().unwrap();
            instance.run("caller", &[0]).unwrap();
            for (name, offset) in [("caller", 8u64), ("callee", 16)] {
                let bytes = if is_big {
                    offset.to_be_bytes()
                } else {
                    offset.to_le_bytes()
                };
                assert_eq!(instance.data(&format!("{name}_data")).unwrap(), bytes);
                let map = instance.map(&format!("{name}_map")).unwrap();
                assert_eq!(map.get(&bytes).as_deref(), Some(&bytes[..]));
            }
        }
    }
}

#[test]
fn source_lines_are_the_callees() {
    let mut module = BpfModule::for_target(Target::default());
    let [inner, outer] = [1, 2].map(|line| module.source_location("tool.c", line, 1, ""));
    let signature = signature(&[I64], &[I64]);
    let [callee, caller] = ["callee", "caller"]
        .map(|name| (module.declare_function(name, Linkage::Local, &signature)).unwrap());
    let body = |_: &mut BpfModule, b: &mut FunctionBuilder, params: &[Value]| {
        b.set_srcloc(inner);
        b.ins().trapz(params[0], TrapCode::unwrap_user(1));
        let square = b.ins().imul(params[0], params[0]);
        b.ins().return_(&[square]);
        Ok(())
    };
    module.build(callee, body).unwrap();
    let body = |module: &mut BpfModule, b: &mut FunctionBuilder, params: &[Value]| {
        b.set_srcloc(outer);
        let callee = module.declare_func_in_func(callee, b.func);
        let call = b.ins().call(callee, params);
        let square = b.inst_results(call)[0];
        let sum = b.ins().iadd(square, params[0]);
        b.ins().return_(&[sum]);
        Ok(())
    };
    module.build(caller, body).unwrap();
    module.set_inline(callee, true).unwrap();
    let module = module.finish().unwrap();
    let runs = &module.function("caller").unwrap().source_locations;
    for location in [inner, outer] {
        assert!(runs.iter().any(|run| run.location == location), "{runs:?}");
    }
    assert_eq!(
        module.interpreter().unwrap().run("caller", &[5]).unwrap(),
        30
    );
}

/// `link0` gives its argument, and each later link adds its number to what the one before gives.
fn chain(length: u32) -> CompiledModule {
    let mut module = BpfModule::new(every_isa().next().unwrap());
    let signature = signature(&[I64], &[I64]);
    let mut callee = None;
    for number in 0..=length {
        let name = format!("link{number}");
        let id = match number == length {
            true => module
                .declare_program(&name, "syscall", &signature)
                .unwrap(),
            false => (module.declare_function(&name, Linkage::Local, &signature)).unwrap(),
        };
        let body = |module: &mut BpfModule, b: &mut FunctionBuilder, params: &[Value]| {
            let inner = callee.map_or(params[0], |callee| {
                let callee = module.declare_func_in_func(callee, b.func);
                let call = b.ins().call(callee, params);
                b.inst_results(call)[0]
            });
            let sum = b.ins().iadd_imm_u(inner, i64::from(number));
            b.ins().return_(&[sum]);
            Ok(())
        };
        module.build(id, body).unwrap();
        module.set_inline(id, true).unwrap();
        callee = Some(id);
    }
    module.finish().unwrap()
}

#[test]
fn a_long_chain_is_copied_once() {
    let module = chain(5_000);
    assert!(module.function("link5000").unwrap().slots() < 2 * 5_000);
    module.emit().unwrap();
}

#[test]
fn each_link_of_a_chain_runs_by_name() {
    let module = chain(20);
    let mut instance = module.interpreter().unwrap();
    for number in 0..=20 {
        let name = format!("link{number}");
        assert_eq!(module.function(&name).unwrap().is_inlined, number < 20);
        let sum = instance.run(&name, &[1_000]).unwrap();
        assert_eq!(sum, 1_000 + number * (number + 1) / 2);
    }
}
