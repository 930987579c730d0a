use cranelift_bpf::prelude::*;
use cranelift_bpf::{Endianness, Result};

use crate::support::*;

fn described(
    module: &mut BpfModule,
    name: &str,
    writable: bool,
    describe: impl FnOnce(&BpfModule, &mut DataDescription),
) -> Result<DataId> {
    let id = module.declare_data(name, Linkage::Local, writable, false)?;
    let mut description = DataDescription::new();
    describe(module, &mut description);
    module.define_data(id, &description)?;
    Ok(id)
}

fn variables(compiled: &CompiledModule) -> Vec<String> {
    let maps = compiled.maps();
    let names = maps
        .iter()
        .flat_map(|map| (map.variables.iter()).map(|(name, _)| format!("{} {name}", map.name)));
    names.collect()
}

#[test]
fn each_kind_has_its_section_and_only_what_matters_is_kept() {
    let mut module = new_module();
    let mut add = |name, kind, byte| module.add_data(name, kind, &[byte; 8]).unwrap();
    let folded = add("folded", DataKind::Const, 1);
    let indexed = add("indexed", DataKind::Const, 2);
    let limit = add("limit", DataKind::Config, 3);
    add("zeros", DataKind::Mutable, 0);
    add("total", DataKind::Mutable, 4);
    described(&mut module, "unused", true, |_, data| {
        data.define_zeroinit(8)
    })
    .unwrap();
    described(&mut module, "pinned", true, |_, data| {
        data.define_zeroinit(8);
        data.set_custom_section(".data.mine");
        data.set_used(true);
    })
    .unwrap();
    function(&mut module, "f", |_, b, index| {
        let table = b.address_of(indexed);
        let place = b.ins().iadd(table, index);
        let byte = b.ins().uload8(I64, TRUSTED, place, 0);
        let (folded, limit) = (load(b, folded), load(b, limit));
        let sum = b.ins().iadd(folded, limit);
        b.ins().iadd(sum, byte)
    });
    let compiled = module.finish().unwrap();
    let expected = [
        ".rodata limit",
        ".rodata indexed",
        ".bss zeros",
        ".data total",
        ".data.mine pinned",
    ];
    assert_eq!(variables(&compiled), expected);
    assert_eq!(
        section(&compiled.emit().unwrap(), ".rodata").unwrap(),
        [[3; 8], [2; 8]].concat()
    );

    let mut instance = compiled.interpreter().unwrap();
    assert_eq!(instance.run("f", &[7]).unwrap(), 0x0404_0404_0404_0406);
    instance.set_data("limit", &[0; 8]).unwrap();
    assert_eq!(instance.run("f", &[7]).unwrap(), 0x0101_0101_0101_0103);
    assert_refused(instance.run("f", &[8]), &["`f`"]);
    assert_refused(instance.set_data("folded", &[0; 8]), &["constant"]);
}

#[test]
fn an_address_in_data_keeps_its_target_and_its_addend() {
    for endianness in [Endianness::Little, Endianness::Big] {
        let mut module = BpfModule::for_target(Target::default().with_endianness(endianness));
        let text = module.add_data("text", DataKind::Const, b"abcdef").unwrap();
        let pointer = described(&mut module, "pointer", false, |module, data| {
            data.define_zeroinit(8);
            let text = module.declare_data_in_data(text, data);
            data.write_data_addr(0, text, 3);
        });
        function(&mut module, "f", |_, b, _| {
            // A plain load would be folded, and the data left out.
            let pointer = b.address_of(pointer.unwrap());
            let place = b.volatile_load(I64, pointer);
            b.ins().uload8(I64, TRUSTED, place, 0)
        });
        let compiled = module.finish().unwrap();
        assert_eq!(
            compiled.interpreter().unwrap().run("f", &[0]).unwrap(),
            u64::from(b'd')
        );

        let elf = compiled.emit().unwrap();
        let addend = match endianness {
            Endianness::Little => 3u64.to_le_bytes(),
            Endianness::Big => 3u64.to_be_bytes(),
        };
        assert_eq!(
            section(&elf, ".rodata").unwrap(),
            [*b"abcdef\0\0", addend].concat()
        );
        assert_eq!(
            crate::elf::relocations(&elf, ".rodata"),
            [(8, 2, "text".into())]
        );
    }
}

#[test]
fn impossible_data_is_refused() {
    type Describe = fn(&BpfModule, &mut DataDescription);
    let cases: [(Describe, &str); 8] = [
        (|_, data| data.clear(), "no contents"),
        (
            |_, data| data.init = cranelift_bpf::module::Init::Zeros { size: usize::MAX },
            "at most",
        ),
        (|_, data| data.align = Some(3), "alignment"),
        (|_, data| data.set_custom_section(".BTF"), "reserved"),
        (|_, data| data.set_custom_section("a b"), "identifier"),
        (|_, data| data.set_custom_section(".rodata.x"), "read-only"),
        (|_, data| data.set_custom_section(".bss"), "zeros"),
        (
            |module, data| {
                let itself = module.declare_data_in_data(DataId::from_u32(0), data);
                data.write_data_addr(4, itself, 0);
            },
            "offset 4",
        ),
    ];
    for (spoil, cause) in cases {
        let mut module = new_module();
        let defined = described(&mut module, "victim", true, |module, data| {
            data.define(Box::new([1; 8]));
            data.set_used(true);
            spoil(module, data);
        });
        assert_refused(defined.and_then(|_| module.finish()), &["`victim`", cause]);
    }

    let mut module = new_module();
    assert_refused(
        module.declare_data("t", Linkage::Local, true, true),
        &["`t`", "thread-local"],
    );
    let short = module.add_data("short", DataKind::Config, &[0; 2]).unwrap();
    let int = module.types_mut().signed(4);
    module.set_data_type(short, int).unwrap();
    assert_refused(module.finish(), &["`short`", "2 bytes"]);

    let mut module = new_module();
    module
        .declare_data("missing", Linkage::Local, true, false)
        .unwrap();
    assert_refused(module.finish(), &["`missing` is not defined"]);
}

#[test]
fn neighbours_in_a_section_are_reached_from_one_address() {
    let mut module = new_module();
    let cells = [1u64, 20, 300].map(|value| {
        let name = format!("cell{value}");
        module
            .add_data(&name, DataKind::Mutable, &value.to_le_bytes())
            .unwrap()
    });
    function(&mut module, "f", |_, b, x| {
        [1, 2, 0].into_iter().fold(x, |sum, index| {
            let term = load(b, cells[index]);
            b.ins().iadd(sum, term)
        })
    });
    let compiled = module.finish().unwrap();
    assert_eq!(compiled.function("f").unwrap().relocations.len(), 1);
    assert_eq!(compiled.interpreter().unwrap().run("f", &[0]).unwrap(), 321);
}
