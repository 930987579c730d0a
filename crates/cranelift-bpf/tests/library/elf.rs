use cranelift_bpf::btf::{self, Btf, Param, TypeId};
use cranelift_bpf::prelude::*;
use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SymbolScope};

use crate::support::*;

/// The offset, the type and the symbol of each relocation in a section.
pub fn relocations(elf: &[u8], section: &str) -> Vec<(u64, u32, String)> {
    let file = object::File::parse(elf).unwrap();
    let relocations = file.section_by_name(section).unwrap().relocations();
    relocations
        .map(
            |(offset, relocation)| match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index)) => {
                    let symbol = file.symbol_by_index(index).unwrap();
                    (offset, r_type.0, symbol.name().unwrap().to_owned())
                }
                other => panic!("{other:?}"),
            },
        )
        .collect()
}

fn symbol_names(elf: &[u8]) -> Vec<String> {
    let file = object::File::parse(elf).unwrap();
    file.symbols()
        .filter(|symbol| symbol.kind() != object::SymbolKind::Section)
        .map(|symbol| symbol.name().unwrap().to_owned())
        .collect()
}

#[test]
fn linkage_reaches_the_symbols_and_btf() {
    let cases = [
        (
            "a",
            Linkage::Local,
            SymbolScope::Compilation,
            btf::Linkage::Static,
        ),
        (
            "b",
            Linkage::Export,
            SymbolScope::Dynamic,
            btf::Linkage::Global,
        ),
        (
            "c",
            Linkage::Hidden,
            SymbolScope::Linkage,
            btf::Linkage::Global,
        ),
        (
            "d",
            Linkage::Preemptible,
            SymbolScope::Dynamic,
            btf::Linkage::Global,
        ),
    ];
    let mut module = new_module();
    module.set_license("Dual MIT/GPL");
    let plain = signature(&[I64], &[I64]);
    let mut callees = vec![
        module
            .declare_function("linked", Linkage::Import, &plain)
            .unwrap(),
        module
            .declare_extern("kernel", &plain, Extern::kernel().weak())
            .unwrap(),
    ];
    module
        .declare_extern("never_called", &plain, Extern::kernel())
        .unwrap();
    for (name, linkage, ..) in cases {
        module.declare_function(name, linkage, &plain).unwrap();
        callees.push(function(&mut module, name, |_, _, x| x));
    }
    let inlined = function(&mut module, "inlined", |_, b, x| b.ins().ineg(x));
    module.set_inline(inlined, true).unwrap();
    callees.push(inlined);
    program(&mut module, "main", "xdp", |module, b, x| {
        callees
            .iter()
            .fold(x, |x, &callee| call(module, b, callee, &[x]))
    });
    let compiled = module.finish().unwrap();
    assert_eq!(compiled.programs().collect::<Vec<_>>(), [("main", "xdp")]);

    let elf = compiled.emit().unwrap();
    let (file, types) = (object::File::parse(&*elf).unwrap(), btf_of(&elf));
    assert_eq!(
        symbol_names(&elf),
        ["a", "b", "c", "d", "main", "linked", "kernel"]
    );
    assert_eq!(section(&elf, "license").unwrap(), b"Dual MIT/GPL\0");
    for (name, linkage, scope, in_btf) in cases {
        let symbol = file.symbol_by_name(name).unwrap();
        assert_eq!(
            (symbol.scope(), symbol.is_weak()),
            (scope, linkage == Linkage::Preemptible)
        );
        assert_eq!(
            symbol.size(),
            8 * compiled.function(name).unwrap().slots() as u64
        );
        let func = types.get(types.find_func(name).unwrap()).unwrap();
        assert!(matches!(func, btf::Type::Func { linkage, .. } if *linkage == in_btf));
    }
    let kernel = file.symbol_by_name("kernel").unwrap();
    assert!(kernel.is_undefined() && kernel.is_weak());
    let ksyms = types.named(".ksyms").next().unwrap().1;
    let kernel = types.find_func("kernel").unwrap();
    assert!(
        matches!(ksyms, btf::Type::Section { vars, .. } if vars.len() == 1 && vars[0].var == kernel)
    );
    let called: Vec<_> = relocations(&elf, "xdp")
        .into_iter()
        .map(|(_, _, name)| name)
        .collect();
    assert_eq!(called, ["linked", "kernel", "a", "b", "c", "d"]);
}

#[test]
fn odd_names_and_lines_stay_text() {
    let mut module = new_module();
    let names = [
        "Vec<u8>::len",
        "Vec_3C_u8_3E__3A__3A_len",
        "nul\0inside",
        "größe",
        &"x".repeat(4000),
    ];
    for name in names {
        function(&mut module, name, |module, b, x| {
            b.set_srcloc(module.source_location("a\0b\n", u32::MAX, u32::MAX, "c\0d\r\n\u{202e}"));
            b.ins().ineg(x)
        });
    }
    let plain = signature(&[], &[]);
    assert_refused(module.declare_program("", "xdp", &plain), &["empty"]);
    assert_refused(
        module.declare_program(&"é".repeat(3000), "xdp", &plain),
        &["4096"],
    );
    for section in ["", "xdp\0", ".text", ".relxdp", ".symtab"] {
        assert_refused(
            module.declare_program("p", section, &plain),
            &["`p`", "section name"],
        );
    }
    let compiled = module.finish().unwrap();
    assert!(names.iter().all(|name| compiled.function(name).is_some()));

    let elf = compiled.emit().unwrap();
    let (mut symbols, types) = (symbol_names(&elf), btf_of(&elf));
    assert!(
        symbols.iter().all(|name| types.find_func(name).is_ok()),
        "{symbols:?}"
    );
    symbols.sort();
    symbols.dedup();
    assert_eq!(symbols.len(), names.len());

    let mut module = new_module();
    module.set_license("GPL\0no");
    assert_refused(module.finish(), &["license"]);
}

#[test]
fn a_call_to_a_program_cannot_go_into_an_object() {
    let mut module = new_module();
    let callee = program(&mut module, "callee", "xdp", |_, _, x| x);
    program(&mut module, "caller", "xdp", |module, b, x| {
        call(module, b, callee, &[x])
    });
    assert_refused(
        module.finish().and_then(|compiled| compiled.emit()),
        &["`callee`", "`caller`"],
    );
}

#[test]
fn starting_types_keep_their_ids_and_tags_and_lose_unused_declarations() {
    let mut types = Btf::new();
    let result = types.signed(8);
    let params = vec![Param::new("", types.pointer(TypeId::VOID))];
    let prototype = types.add(btf::Type::Prototype { result, params });
    let [used, _] = ["used", "stale"].map(|name| {
        let (name, linkage) = (name.to_owned(), btf::Linkage::Global);
        let target = types.add(btf::Type::Func {
            name,
            prototype,
            linkage,
        });
        let (name, component) = ("arg:ctx".to_owned(), Some(0));
        types.add(btf::Type::DeclTag {
            name,
            target,
            component,
            is_attribute: false,
        });
        target
    });
    let mut module = BpfModule::with_types(new_module().bpf_isa().clone(), types);
    let id = function(&mut module, "renamed", |_, _, x| x);
    assert_refused(module.set_prototype(id, result), &["`renamed`"]);
    module.set_prototype(id, used).unwrap();

    let types = btf_of(&module.finish().unwrap().emit().unwrap());
    assert_eq!(types.find_func("renamed").unwrap(), used);
    assert!(types.find_func("stale").is_err());
    assert_eq!(types.prototype(used).unwrap().1[0].name, "arg0");
    let tagged: Vec<TypeId> = (types.iter())
        .filter_map(|(_, ty)| match ty {
            btf::Type::DeclTag { target, .. } => Some(*target),
            _ => None,
        })
        .collect();
    assert_eq!(tagged, [used]);
}

#[test]
fn an_empty_module_is_an_object() {
    let compiled = new_module().finish().unwrap();
    assert!(symbol_names(&compiled.emit().unwrap()).is_empty());
    assert_refused(compiled.interpreter().unwrap().run("f", &[]), &["`f`"]);
}
