use cranelift_bpf::WarningKind;
use cranelift_bpf::prelude::*;

use crate::support::*;

fn kinds(module: BpfModule) -> Vec<(WarningKind, String)> {
    let compiled = module.finish().unwrap();
    (compiled.warnings().iter())
        .map(|warning| (warning.kind, warning.function.clone()))
        .collect()
}

/// A function that loads from each of `count` sections of its own.
fn reading_sections(module: &mut BpfModule, name: &str, count: usize) -> FuncId {
    function(module, name, |module, b, x| {
        (0..count).fold(x, |sum, index| {
            let name = format!("{name}{index}");
            let data = module.declare_data(&name, Linkage::Export, true, false);
            let (data, mut description) = (data.unwrap(), DataDescription::new());
            description.define_zeroinit(8);
            description.set_custom_section(&format!(".data.{name}"));
            module.define_data(data, &description).unwrap();
            let value = load(b, data);
            b.ins().iadd(sum, value)
        })
    })
}

#[test]
fn maps_are_counted_for_each_program_over_all_that_it_reaches() {
    let mut module = new_module();
    let [many, more, last] = [("many", 40), ("more", 24), ("last", 1)]
        .map(|(name, count)| reading_sections(&mut module, name, count));
    for (name, callees) in [("within", [many, more, many]), ("over", [many, more, last])] {
        program(&mut module, name, "xdp", |module, b, x| {
            (callees.iter()).fold(x, |x, &callee| call(module, b, callee, &[x]))
        });
    }
    assert_eq!(kinds(module), [(WarningKind::TooManyMaps, "over".into())]);
}

#[test]
fn a_callback_counts_as_a_subprogram() {
    let mut module = new_module();
    let callbacks = (0..256).map(|index| function(&mut module, &format!("f{index}"), |_, _, x| x));
    let callbacks: Vec<_> = callbacks.collect();
    for (name, count) in [("within", 255), ("over", 256)] {
        program(&mut module, name, "xdp", |module, b, x| {
            let zero = b.ins().iconst(I64, 0);
            for &callback in &callbacks[..count] {
                let callback = module.declare_func_in_func(callback, b.func);
                let callback = b.ins().func_addr(I64, callback);
                b.call_helper(Helper::Loop, &[zero, callback, zero, zero]);
            }
            x
        });
    }
    let expected = (WarningKind::TooManySubprograms, "over".into());
    assert_eq!(kinds(module), [expected]);
}

fn tail_call_under_a_large_frame(is_inlined: bool) -> BpfModule {
    let mut module = new_module();
    let next = MapDefinition::new(MapType::ProgArray, 4, 4, 1);
    let next = module.declare_map("next", next).unwrap();
    let jump = function(&mut module, "jump", |module, b, context| {
        b.set_srcloc(module.source_location("a.x", 6, 1, "zero"));
        let (next, zero) = (b.address_of(next), b.ins().iconst(I64, 0));
        b.set_srcloc(module.source_location("a.x", 7, 1, "become next[0]"));
        b.call_helper(Helper::TailCall, &[context, next, zero]);
        b.set_srcloc(module.source_location("a.x", 8, 1, "return"));
        zero
    });
    module.set_inline(jump, is_inlined).unwrap();
    program(&mut module, "main", "xdp", |module, b, context| {
        let buffer = b.stack_buffer(256);
        b.volatile_store(context, buffer);
        call(module, b, jump, &[context])
    });
    module
}

#[test]
fn a_warning_has_its_line_and_advice_that_works() {
    let compiled = tail_call_under_a_large_frame(false).finish().unwrap();
    let [warning] = compiled.warnings() else {
        panic!("{:?}", compiled.warnings());
    };
    assert_eq!(warning.kind, WarningKind::TailCallStack);
    assert_eq!(warning.source_line.as_ref().unwrap().text, "become next[0]");
    assert!(warning.message.contains("`main`") && warning.advice.contains("inline"));
    let text = warning.to_string();
    assert!(text.starts_with("a.x:7: in function `jump`: "), "{text}");
    assert!(text.contains(&warning.message) && text.ends_with(&warning.advice));

    assert_eq!(kinds(tail_call_under_a_large_frame(true)), []);
}

#[test]
fn an_address_in_data_is_named_unless_the_code_holds_it() {
    let cases = [(false, false), (true, false), (false, true)];
    for (is_writable, is_passed) in cases {
        let mut module = new_module();
        let text = module.add_data("text", DataKind::Const, b"ab").unwrap();
        let table = module.declare_data("table", Linkage::Local, is_writable, false);
        let (table, mut description) = (table.unwrap(), DataDescription::new());
        description.define_zeroinit(16);
        let text = module.declare_data_in_data(text, &mut description);
        (0..2).for_each(|it| description.write_data_addr(8 * it, text, it.into()));
        module.define_data(table, &description).unwrap();
        let read = |b: &mut FunctionBuilder, entry| {
            let address = b.ins().load(I64, TRUSTED, entry, 0);
            b.ins().uload8(I64, TRUSTED, address, 0)
        };
        let reader = function(&mut module, "reader", |_, b, entry| read(b, entry));
        module.set_inline(reader, false).unwrap();
        function(&mut module, "f", |module, b, x| {
            let (table, offset) = (b.address_of(table), b.ins().band_imm_u(x, 8));
            let entry = b.ins().iadd(table, offset);
            match is_passed {
                true => call(module, b, reader, &[entry]),
                false => read(b, entry),
            }
        });
        let expected = (is_writable || is_passed).then(|| (WarningKind::AddressInData, "f".into()));
        assert_eq!(kinds(module), Vec::from_iter(expected));
    }
}
