//! Metadata that no compiler writes.

use std::process::Command;

use anyhow::Result;
use bitcode_tests::{RELEASES, clang, output_of, read};

/// The error for a variable whose type is `!10`.
fn refusal(types: &str) -> Result<String> {
    let ir = format!(
        r#"@v = global i64 0, !dbg !0
        !0 = !DIGlobalVariableExpression(var: !1, expr: !DIExpression())
        !1 = distinct !DIGlobalVariable(name: "v", type: !10)
        {types}"#
    );
    let mut assembler = Command::new("llvm-as-22");
    assembler.args(["--disable-verify", "-o", "-"]);
    let error = read(&output_of(&mut assembler, "ll", &ir)?).err();
    Ok(error.map(|error| error.to_string()).unwrap_or_default())
}

#[test]
fn cycles_and_wrong_kinds_are_errors() -> Result<()> {
    let pointer =
        |own, to| format!("!{own} = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: !{to})\n");
    let chain: String = (10..1000).map(|own| pointer(own, own + 1)).collect();
    let cycle = "a type that contains itself, or nests too deeply";
    for (types, cause) in [
        (pointer(10, 10), cycle),
        (chain + r#"!1000 = !DIBasicType(name: "int")"#, cycle),
        (
            "!10 = !{}".into(),
            "metadata that is no type, in the place of one",
        ),
        (
            "!10 = !DICompositeType(tag: DW_TAG_structure_type, elements: !1)".into(),
            "metadata of the wrong kind",
        ),
    ] {
        let expected = format!("test.bc: in `v`: the bitcode is damaged: {cause}");
        assert_eq!(refusal(&types)?, expected);
    }
    Ok(())
}

#[test]
fn no_flipped_bit_causes_a_panic() -> Result<()> {
    for release in RELEASES {
        let mut bitcode = clang(release, &["-g", "-O2"], include_str!("types.c"))?;
        let mut refused = 0;
        for bit in (0..8 * bitcode.len()).step_by(23) {
            bitcode[bit / 8] ^= 1 << (bit % 8);
            let error = read(&bitcode).err();
            refused += usize::from(error.is_some_and(|it| it.to_string().contains("metadata")));
            bitcode[bit / 8] ^= 1 << (bit % 8);
        }
        assert!(refused > 100, "only {refused} flips reached the metadata");
    }
    Ok(())
}
