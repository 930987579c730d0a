//! Writing and reading.

use cranelift_bpf_btf::Endianness::{Big, Little};
use cranelift_bpf_btf::*;

fn words(bytes: &[u8]) -> Vec<u32> {
    let (words, _) = bytes.as_chunks();
    words.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

fn enumeration(name: &str, size: u32, is_signed: bool, value: i64) -> Type {
    let values = vec![Enumerator {
        name: "ONLY".into(),
        value,
    }];
    Type::Enum(Enum {
        name: name.into(),
        size,
        is_signed,
        values,
    })
}

fn function(btf: &mut Btf, name: &str) -> TypeId {
    let result = btf.signed(4);
    let params = vec![Param::new("x", result)];
    let prototype = btf.add(Type::Prototype { result, params });
    btf.add(Type::Func {
        name: name.into(),
        prototype,
        linkage: Linkage::Global,
    })
}

fn every_kind() -> Btf {
    let mut btf = Btf::new();
    let int = btf.signed(4);
    let flag = btf.boolean();
    let array = btf.array(int, 3);
    let record = btf
        .structure("record", &[("flag", flag), ("array", array)])
        .unwrap();
    let bits = Member {
        bitfield_size: 3,
        ..Member::new("bits", int, 0)
    };
    let func = function(&mut btf, "f");
    let var = btf.add(Type::Var {
        name: "v".into(),
        ty: record,
        linkage: Linkage::Extern,
    });
    for ty in [
        Type::Pointer(record),
        Type::Union(Composite {
            name: "".into(),
            size: 4,
            members: vec![bits],
        }),
        enumeration("negative", 4, true, -2),
        enumeration("high", 4, false, 0xffff_fffe),
        enumeration("wide", 8, true, i64::MIN + 5),
        Type::Forward {
            name: "later".into(),
            is_union: true,
        },
        Type::Typedef {
            name: "int_t".into(),
            ty: int,
        },
        Type::Volatile(int),
        Type::Const(int),
        Type::Restrict(int),
        Type::Section {
            name: "?.data".into(),
            size: 24,
            vars: vec![SectionVar {
                var,
                offset: 8,
                size: 16,
            }],
        },
        Type::Float {
            name: "long double".into(),
            size: 16,
        },
        Type::DeclTag {
            name: "arg:ctx".into(),
            target: func,
            component: Some(0),
            is_attribute: false,
        },
        Type::DeclTag {
            name: "whole".into(),
            target: var,
            component: None,
            is_attribute: true,
        },
        Type::TypeTag {
            name: "kptr".into(),
            ty: record,
            is_attribute: false,
        },
    ] {
        btf.add(ty);
    }
    btf
}

#[test]
fn every_kind_survives_both_byte_orders() {
    let btf = every_kind();
    for endianness in [Little, Big] {
        assert_eq!(Btf::parse(&btf.write(endianness).unwrap()).unwrap(), btf);
    }
}

#[test]
fn the_bytes_are_those_of_the_format() {
    let mut btf = Btf::new();
    let int = btf.signed(4);
    btf.pointer(int);
    let expected = [24, 0, 28, 28, 5, 1, 1 << 24, 4, 0x0100_0020, 0, 2 << 24, 1];
    let little = expected.map(u32::to_le_bytes);
    let big = expected.map(u32::to_be_bytes);
    for (endianness, magic, body) in [
        (Little, b"\x9f\xeb\x01\0", little),
        (Big, b"\xeb\x9f\x01\0", big),
    ] {
        let expected = [magic, body.as_flattened(), b"\0int\0"].concat();
        assert_eq!(btf.write(endianness).unwrap(), expected);
    }
}

#[test]
fn what_was_read_can_be_extended_and_keeps_its_ids() {
    let original = every_kind();
    let mut btf = Btf::parse(&original.write(Big).unwrap()).unwrap();
    assert_eq!(btf.signed(4), TypeId::new(1));
    assert_eq!(btf.unsigned(2).get() as usize, original.len());
    assert!(original.iter().all(|(id, ty)| btf.get(id) == Ok(ty)));
}

#[test]
fn identifiers_are_made_legal() {
    let mut btf = Btf::new();
    let int = btf.unsigned(4);
    let id = btf
        .structure("Vec<u8>", &[("0", int), ("é\0", int)])
        .unwrap();
    let read = Btf::parse(&btf.write(Little).unwrap()).unwrap();
    assert_eq!(read.find_struct("Vec_3C_u8_3E_"), Ok(id));
    assert_eq!(read.field(id, "_30_").unwrap().byte_offset(), 0);
    assert_eq!(read.field(id, "_C3__A9__00_").unwrap().byte_offset(), 4);

    let long = |last| legal_name(&("x".repeat(300) + last)).into_owned();
    assert_eq!(long("a").len(), 127);
    assert_ne!(long("a"), long("b"));
    assert_eq!(legal_name(&long("a")), long("a"));
}

#[test]
fn only_a_symbol_keeps_a_dot() {
    let mut btf = Btf::new();
    let int = btf.unsigned(4);
    let ty = btf.structure("main.Event", &[("a.b", int)]).unwrap();
    let (name, linkage) = ("main.last".into(), Linkage::Global);
    let variable = btf.add(Type::Var { name, ty, linkage });
    let read = Btf::parse(&btf.write(Little).unwrap()).unwrap();
    assert_eq!(read.find_struct("main_2E_Event"), Ok(ty));
    assert_eq!(read.field(ty, "a_2E_b").unwrap().ty, int);
    assert_eq!(read.get(variable).unwrap().name(), legal_name("main.last"));
}

#[test]
fn the_writer_names_what_it_cannot_write() {
    let far = Member {
        bitfield_size: 1,
        ..Member::new("far", TypeId::VOID, 1 << 21)
    };
    for (ty, cause) in [
        (Type::Pointer(TypeId::new(9)), "refers to [9]"),
        (
            Type::Typedef {
                name: "".into(),
                ty: TypeId::VOID,
            },
            "needs a name",
        ),
        (
            Type::Float {
                name: "a\0b".into(),
                size: 4,
            },
            "NUL",
        ),
        (
            Type::Int(Int::new("huge", 17, IntEncoding::Signed)),
            "1 to 16 bytes",
        ),
        (enumeration("e", 4, false, 1 << 32), "needs eight bytes"),
        (
            Type::Struct(Composite {
                name: "s".into(),
                size: 1 << 22,
                members: vec![far],
            }),
            "offset is too large",
        ),
    ] {
        let mut btf = Btf::new();
        btf.add(ty);
        let message = btf.write(Little).unwrap_err().to_string();
        assert!(
            message.contains("[1]") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn the_reader_names_what_is_malformed() {
    let good = every_kind().write(Little).unwrap();
    for (offset, byte, cause) in [
        (0, 0, "magic number"),
        (2, 7, "version 7"),
        (4, 8, "header's length"),
        (15, 1, "types reach past the end"),
        (23, 1, "strings reach past the end"),
        (26, 1, "outside the strings"),
        (31, 30, "kind 30"),
        (39, 9, "integer encoding 9"),
        (good.len() - 1, b'x', "has no end"),
        (good.len() - 2, 0xff, "not UTF-8"),
    ] {
        let mut bytes = good.clone();
        bytes[offset] = byte;
        let message = Btf::parse(&bytes).unwrap_err().to_string();
        assert!(message.contains(cause), "byte {offset}: {message}");
    }
    assert!((0..good.len()).all(|len| Btf::parse(&good[..len]).is_err()));
}

#[test]
fn no_change_of_one_byte_causes_a_panic() {
    let original = every_kind();
    let good = original.write(Little).unwrap();
    let mut accepted = 0;
    for offset in 0..good.len() {
        for byte in [0, 1, 3, 4, 5, 8, 0x7f, 0xff] {
            let mut bytes = good.clone();
            bytes[offset] = byte;
            let Ok(btf) = Btf::parse(&bytes) else {
                continue;
            };
            accepted += 1;
            let _ = btf.write(Big);
            for (id, ty) in btf.iter() {
                let _ = (btf.size_of(id), btf.align_of(id), btf.prototype(id));
                let _ = (btf.field(id, "array[1]"), Btf::new().import(&btf, id));
                for kind in (0..)
                    .map_while(CoreKind::from_number)
                    .filter(|_| !ty.name().is_empty())
                {
                    for access in ["0", "0:1:2"] {
                        let relocation = CoreRelocation::from_access(kind, id, access);
                        let _ = relocation.resolve(&btf, &btf, Little);
                        let _ = relocation.resolve(&original, &btf, Big);
                    }
                }
            }
        }
    }
    assert!(accepted > 1000);
}

#[test]
fn ext_has_the_three_tables() {
    let mut btf = Btf::new();
    let func = function(&mut btf, "f");
    let int = btf.signed(4);
    let root = btf.structure("s", &[("a", int), ("b", int)]).unwrap();
    let relocation = CoreRelocation::new(&btf, CoreKind::FieldSize, root, "b").unwrap();
    let line = |slot, text, column| LineInfo {
        slot,
        file: "a.rules",
        text,
        line: 7,
        column,
    };
    let code = Code {
        section: "xdp",
        funcs: vec![FuncInfo { slot: 2, func }],
        lines: vec![line(2, "drop", 3), line(5, "a\0b", 1024)],
        relocations: vec![CoreInfo {
            slot: 4,
            relocation: &relocation,
        }],
    };
    let empty = Code {
        section: ".text",
        ..Code::default()
    };

    let sections = btf.write_with_ext(Little, &[empty, code.clone()]).unwrap();
    let strings = &sections.btf[24 + words(&sections.btf)[4] as usize..];
    let at = |text: &str| {
        let text = format!("\0{text}\0");
        let mut windows = strings.windows(text.len());
        windows
            .position(|window| window == text.as_bytes())
            .unwrap() as u32
            + 1
    };
    let (xdp, file, drop, nul) = (at("xdp"), at("a.rules"), at("drop"), at("a\u{fffd}b"));
    let expected: [&[u32]; 4] = [
        &[0x0001_eb9f, 32, 0, 20, 20, 44, 64, 28],
        &[8, xdp, 1, 16, func.get()],
        &[
            16,
            xdp,
            2,
            16,
            file,
            drop,
            7 << 10 | 3,
            40,
            file,
            nul,
            7 << 10,
        ],
        &[16, xdp, 1, 32, root.get(), at("0:1"), 1],
    ];
    assert_eq!(words(&sections.ext), expected.concat());

    let load = btf.write_for_load(Little, &code).unwrap();
    assert_eq!(words(&load.func_info), [2, func.get()]);
    assert_eq!(
        words(&load.line_info)
            .into_iter()
            .step_by(4)
            .collect::<Vec<_>>(),
        [2, 5]
    );

    let unordered = Code {
        lines: vec![line(5, "", 0), line(5, "", 0)],
        ..code
    };
    let error = btf.write_for_load(Little, &unordered).unwrap_err();
    assert!(matches!(error, Error::BadCode { slot: 5, .. }));
}

#[test]
fn a_count_of_items_has_24_bits() {
    let with_params = |count| {
        let mut btf = Btf::new();
        let id = btf.add(Type::Prototype {
            result: TypeId::VOID,
            params: vec![Param::new("", TypeId::VOID); count],
        });
        (btf, id)
    };
    let (btf, id) = with_params(0x1_0002);
    let bytes = btf.write(Little).unwrap();
    // After the header and the type's name come the count and the kind.
    assert_eq!(bytes[28..32], [2, 0, 1, 13]);
    let read = Btf::parse(&bytes).unwrap();
    assert_eq!(read.get(id).unwrap(), btf.get(id).unwrap());

    let message = with_params(1 << 24).0.write(Little).unwrap_err();
    assert!(message.to_string().contains("16,777,215"), "{message}");
}
