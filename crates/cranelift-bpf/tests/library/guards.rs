use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{GuardKind, WarningKind};

use crate::support::*;

fn at_line(module: &mut BpfModule, b: &mut FunctionBuilder, line: u32) {
    b.set_srcloc(module.source_location("a.x", line, 1, "text"));
}

fn listed(compiled: &CompiledModule) -> Vec<(GuardKind, u32)> {
    (compiled.guards())
        .map(|(_, guard, line)| (guard.kind, line.unwrap().line))
        .collect()
}

/// It gives `table[packet[2]][packet[5] & mask] + 1`, with no check.
fn lookup(module: &mut BpfModule, mask: i64) -> FuncId {
    let table = MapDefinition::new(MapType::Array, 4, 16, 2);
    let table = module.declare_map("table", table).unwrap();
    program(module, "main", "xdp", |module, b, context| {
        at_line(module, b, 1);
        let start = b.ins().uload32(TRUSTED, context, 0);
        let key = b.ins().uload8(I32, TRUSTED, start, 2);
        at_line(module, b, 2);
        let index = b.ins().uload8(I64, TRUSTED, start, 5);
        let index = b.ins().band_imm_u(index, mask);
        let (map, key) = (b.address_of(table), b.address_of_copy(key));
        let value = b.call_helper(Helper::MapLookupElem, &[map, key]);
        at_line(module, b, 3);
        let element = b.ins().iadd(value, index);
        let byte = b.ins().uload8(I64, TRUSTED, element, 0);
        b.ins().iadd_imm_u(byte, 1)
    })
}

#[test]
fn guards_are_listed_by_line_and_trap_when_they_fail() {
    let mut module = new_module();
    module.set_guards(true);
    let main = lookup(&mut module, 0xff);
    module.set_trap_value(main, 7).unwrap();
    let compiled = module.finish().unwrap();
    assert_eq!(compiled.warnings(), []);
    // The two reads of the packet share one guard.
    let expected = [
        (GuardKind::Packet, 1),
        (GuardKind::Null, 3),
        (GuardKind::Bounds, 3),
    ];
    assert_eq!(listed(&compiled), expected);

    let mut instance = compiled.interpreter().unwrap();
    for (packet, verdict) in [
        (&[0, 0, 1, 0, 0, 15][..], 1),
        (&[0, 0, 1, 0, 0], 7),
        (&[0, 0, 2, 0, 0, 15], 7),
        (&[0, 0, 1, 0, 0, 16], 7),
    ] {
        let found = instance.run_xdp("main", &mut Packet::new(packet.into()));
        assert_eq!(found.unwrap(), verdict, "{packet:?}");
    }
}

#[test]
fn an_index_that_the_verifier_sees_in_range_has_no_guard() {
    let mut module = new_module();
    let main = lookup(&mut module, 0xf);
    module.set_function_guards(main, true).unwrap();
    let expected = [(GuardKind::Packet, 1), (GuardKind::Null, 3)];
    assert_eq!(listed(&module.finish().unwrap()), expected);
}

#[test]
fn a_function_without_guards_is_warned_of_instead() {
    let mut module = new_module();
    module.set_guards(true);
    let main = lookup(&mut module, 0xf);
    module.set_function_guards(main, false).unwrap();
    let compiled = module.finish().unwrap();
    assert_eq!(listed(&compiled), []);
    let warnings =
        (compiled.warnings().iter()).map(|it| (it.kind, it.source_line.as_ref().unwrap().line));
    assert_eq!(
        Vec::from_iter(warnings),
        [1, 3].map(|line| (WarningKind::MissingCheck, line))
    );
}

#[test]
fn an_access_to_an_unknown_object_is_warned_of() {
    let mut module = new_module();
    module.set_guards(true);
    let cell = module.add_data("cell", DataKind::Mutable, &[0; 8]).unwrap();
    program(&mut module, "main", "xdp", |module, b, _| {
        let pointer = load(b, cell);
        at_line(module, b, 4);
        b.ins().load(I64, TRUSTED, pointer, 0)
    });
    let compiled = module.finish().unwrap();
    let [warning] = compiled.warnings() else {
        panic!("{:?}", compiled.warnings());
    };
    assert_eq!(warning.kind, WarningKind::Unguarded);
    assert_eq!(warning.source_line.as_ref().unwrap().line, 4);
}
