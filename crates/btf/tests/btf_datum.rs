//! Values of types, to bytes and back.

use cranelift_bpf_btf::Endianness::{Big, Little};
use cranelift_bpf_btf::*;

fn composite(name: &str, size: u32, members: Vec<Member>) -> Composite {
    let name = name.into();
    Composite {
        name,
        size,
        members,
    }
}

/// `struct { int low:3; unsigned high:9; enum state state; union { char name[4]; struct pair pair; }; }`
fn sample() -> (Btf, TypeId) {
    let mut btf = Btf::new();
    let (int, unsigned, short) = (btf.signed(4), btf.unsigned(4), btf.unsigned(2));
    let char = btf.add(Type::Int(Int::new("char", 1, IntEncoding::Signed)));
    let (name, shorts) = (btf.array(char, 4), btf.array(short, 2));
    let pair = btf.structure("pair", &[("items", shorts)]).unwrap();
    let either = vec![Member::new("name", name, 0), Member::new("pair", pair, 0)];
    let either = btf.add(Type::Union(composite("", 4, either)));
    let state = btf.add(Type::Enum(Enum {
        name: "state".into(),
        size: 4,
        is_signed: false,
        values: vec![Enumerator {
            name: "DEAD".into(),
            value: 128,
        }],
    }));
    let bitfield = |name, ty, bit_offset, bitfield_size| Member {
        bit_offset,
        bitfield_size,
        ..Member::new(name, ty, 0)
    };
    let members = vec![
        bitfield("low", int, 0, 3),
        bitfield("high", unsigned, 3, 9),
        Member::new("state", state, 4),
        Member::new("", either, 8),
    ];
    let ty = btf.add(Type::Struct(composite("sample", 12, members)));
    (btf, ty)
}

#[test]
fn values_are_laid_out_as_c_does() {
    let (btf, ty) = sample();
    let datum = Datum::fields([
        ("low", (-2).into()),
        ("high", 0x101.into()),
        ("state", "DEAD".into()),
        ("pair.items[0]", 0x6161.into()),
    ]);
    for (order, bytes) in [
        (Little, [0x0e, 0x08, 0, 0, 128, 0, 0, 0, 97, 97, 0, 0]),
        (Big, [0xd0, 0x10, 0, 0, 0, 0, 0, 128, 97, 97, 0, 0]),
    ] {
        assert_eq!(btf.encode(ty, &datum, order).unwrap(), bytes);
        let decoded = btf.decode(ty, &bytes, order).unwrap();
        assert_eq!(
            decoded.to_string(),
            r#"{low: -2, high: 257, state: DEAD, name: "aa", pair: {items: [24929, 0]}}"#
        );
        assert_eq!(decoded.get("name").unwrap().as_text(), Some("aa"));
        assert_eq!(btf.encode(ty, &decoded, order).unwrap(), bytes);
    }
}

#[test]
fn a_bad_value_names_its_field() {
    let (btf, ty) = sample();
    for (name, value, message) in [
        ("low", 4.into(), "`low`: 4 is not from -4 to 3"),
        ("high", (-1).into(), "`high`: -1 is not from 0 to 511"),
        ("state", "ALIVE".into(), "`state`: its enum has no `ALIVE`"),
        ("name", "hello".into(), "`name`: it takes 4 bytes, and 5"),
        (
            "pair.items",
            Datum::List(vec!["x".into()]),
            "`pair.items[0]`",
        ),
        ("pid", 1.into(), "has no member `pid`"),
    ] {
        let error = btf.encode(ty, &Datum::fields([(name, value)]), Little);
        let error = error.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(btf.decode(ty, &[0; 11], Little).is_err());
}

#[test]
fn endless_types_are_errors() {
    let mut btf = Btf::new();
    let empty = btf.structure("empty", &[]).unwrap();
    let many = btf.array(empty, u32::MAX);
    assert!(btf.decode(many, &[], Little).is_err());
    let members = vec![Member::new("inner", empty, 0)];
    btf.replace(empty, Type::Struct(composite("cycle", 0, members)))
        .unwrap();
    assert!(btf.decode(empty, &[], Little).is_err());
}
