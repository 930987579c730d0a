//! Frames stay small, however much passes through them.

use std::fmt::Write;

use cranelift_bpf::prelude::*;

use crate::{compile, every_isa, isa, parse, run};

/// One block that maps each number below `count` to the argument plus that number. Every key and
/// value has a stack slot of its own.
fn map_updates(count: u64, level: &str) -> CompiledModule {
    let (mut slots, mut updates) = (String::new(), String::new());
    for index in 0..count {
        let [key_slot, value_slot] = [2 * index, 2 * index + 1];
        let [key, value, key_at, value_at, status] = [0, 1, 2, 3, 4].map(|n| 10 + 5 * index + n);
        writeln!(slots, "ss{key_slot} = explicit_slot 4, align = 4\n ss{value_slot} = explicit_slot 8, align = 8").unwrap();
        writeln!(
            updates,
            "v{key} = iconst.i64 {index}
             v{value} = iadd v0, v{key}
             v{key_at} = stack_addr.i64 ss{key_slot}
             v{value_at} = stack_addr.i64 ss{value_slot}
             istore32 notrap aligned little v{key}, v{key_at}
             store notrap aligned little v{value}, v{value_at}
             v{status} = call fn0(v1, v{key_at}, v{value_at}, v2)"
        )
        .unwrap();
    }
    let text = format!(
        "function %f(i64) {{
            {slots}
            gv0 = symbol %numbers
            fn0 = %bpf_map_update_elem(i64, i64, i64, i64) -> i64
         block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = iconst.i64 0
            {updates}
            return
         }}"
    );
    let mut module = BpfModule::new(isa(Target::default(), level));
    module
        .declare_map(
            "numbers",
            MapDefinition::new(MapType::Array, 4, 8, count as u32),
        )
        .unwrap();
    compile(module, parse(&text))
}

#[test]
fn map_updates_share_their_stack_slots() {
    for (level, count) in [
        ("none", 500),
        ("speed", 500),
        ("none", 5_000),
        ("speed", 5_000),
        ("speed", 50_000),
    ] {
        let module = map_updates(count, level);
        let code = &module.functions()[0];
        assert!(
            code.frame_size <= 16,
            "{count} updates take {} bytes",
            code.frame_size
        );
        assert!(
            code.slots() as u64 <= 14 * count,
            "{count} updates take {} slots",
            code.slots()
        );

        let mut instance = module.interpreter().unwrap();
        instance.run("f", &[1 << 40]).unwrap();
        let values = instance
            .map("numbers")
            .unwrap()
            .entries()
            .into_iter()
            .map(|(_, value)| value);
        assert!(values.eq((0..count).map(|index| ((1 << 40) + index).to_le_bytes())));
    }
}

/// Copies 120 bytes to `offset` in a record on the stack, and sends them to a ring buffer.
fn record_copy(offset: u32, copy: &str) -> String {
    format!(
        "function %f(i64) {{
            ss0 = explicit_slot 128, align = 8
            gv0 = symbol %ring
            fn0 = %bpf_ringbuf_output(i64, i64, i64, i64) -> i64
            fn1 = %Memcpy(i64, i64, i64) -> i64
         block0(v0: i64):
            v1 = stack_addr.i64 ss0+{offset}
            v2 = iconst.i64 120
            {copy}
            v3 = symbol_value.i64 gv0
            v4 = iconst.i64 0
            v5 = call fn0(v3, v1, v2, v4)
            return
         }}"
    )
}

#[test]
fn an_unaligned_copy_needs_no_temporaries() {
    let word =
        |at| format!("v1{at:03} = load.i64 notrap v0+{at}\n store notrap v1{at:03}, v1+{at}\n");
    let by_words: String = (0..120).step_by(8).map(word).collect();
    let bytes: Vec<u8> = (1..=120).collect();
    for isa in every_isa() {
        for (offset, copy) in
            (0..8).flat_map(|offset| [(offset, "v6 = call fn1(v1, v0, v2)"), (offset, &by_words)])
        {
            let mut module = BpfModule::new(isa.clone());
            module
                .declare_map("ring", MapDefinition::new(MapType::Ringbuf, 0, 0, 4096))
                .unwrap();
            let module = compile(module, parse(&record_copy(offset, copy)));
            let frames: u32 = module
                .functions()
                .iter()
                .map(|function| function.frame_size)
                .sum();
            assert!(frames <= 136, "{frames} bytes at offset {offset}");

            let mut instance = module.interpreter().unwrap();
            instance.machine().settings_mut().check_alignment = true;
            let source = instance
                .machine()
                .memory_mut()
                .allocate_read_only(bytes.clone());
            instance.run("f", &[source]).unwrap();
            assert_eq!(
                instance.map("ring").unwrap().take_records(),
                [bytes.as_slice()]
            );
        }
    }
}

/// `f` carries a number that it has chosen across a call, and then tests it. Each function keeps a
/// record on the stack all the while.
fn across_a_call(target: Target, [outer, inner]: [u32; 2]) -> Result<CompiledModule, String> {
    let text = format!(
        "function u0:0(i64) -> i64 {{
            ss0 = explicit_slot {inner}, align = 8
            fn0 = %bpf_get_current_comm(i64, i64) -> i64
         block0(v0: i64):
            v1 = stack_addr.i64 ss0
            v2 = iconst.i64 {inner}
            v3 = call fn0(v1, v2)
            v4 = call fn0(v1, v2)
            v5 = call fn0(v1, v2)
            v6 = call fn0(v1, v2)
            v7 = iadd v0, v3
            v8 = iadd v7, v4
            v9 = iadd v8, v5
            return v9
         }}
         function %f(i64) -> i64 {{
            ss0 = explicit_slot {outer}, align = 8
            fn0 = %bpf_get_current_comm(i64, i64) -> i64
            fn1 = %callee(i64) -> i64
         block0(v0: i64):
            v1 = stack_addr.i64 ss0
            v2 = iconst.i64 16
            v8 = iconst.i64 {outer}
            v3 = call fn0(v1, v8)
            v4 = umin v0, v2
            v5 = call fn1(v0)
            v6 = call fn0(v1, v2)
            v7 = select v4, v5, v2
            return v7
         }}"
    );
    let mut module = BpfModule::new(isa(target, "speed"));
    let bodies = cranelift_reader::parse_functions(&text).unwrap();
    for (name, body) in ["callee", "f"].into_iter().zip(bodies) {
        let id = module.declare_function(name, Linkage::Local, &body.signature);
        module.define(id.unwrap(), body).unwrap();
    }
    module.finish().map_err(|error| error.to_string())
}

#[test]
fn spills_for_precision_give_way_where_the_stack_is_full() {
    let built = |target, sizes| {
        let module = across_a_call(target, sizes).unwrap();
        assert_eq!([0, 5].map(|x| run(&module, &[x])), [16, 5]);
        let frame = |name| module.functions().iter().find(|code| code.name == name);
        let frames = ["f", "callee"].map(|name| frame(name).map_or(0, |code| code.frame_size));
        (frames, module.warnings().len())
    };
    let recent = Target::for_kernel(KernelVersion::new(6, 12));
    assert_eq!(built(recent, [32, 64]), ([32, 64], 0), "no spill is needed");
    for target in [Cpu::V3, Cpu::V4].map(Target::for_cpu) {
        assert_eq!(
            built(target, [32, 64]),
            ([40, 104], 0),
            "the callee leaves room"
        );
        assert_eq!(
            built(target, [32, 16]),
            ([40, 16], 0),
            "it ends short of the spill"
        );
        assert_eq!(built(target, [192, 256]), ([456, 256], 0), "it is inlined");
        assert_eq!(
            built(target, [256, 256]),
            ([256, 256], 1),
            "there is no room"
        );
    }
    let error = across_a_call(Target::default(), [256, 288]).err().unwrap();
    assert!(error.contains("f -> callee needs 544 bytes"), "{error}");
}
