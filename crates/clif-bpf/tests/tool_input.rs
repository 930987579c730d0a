//! Files as people save them, and files that must be refused at the right line.

mod common;

use common::{ADD, Workshop};

const COUNTER: &str = r#";; Counts.
;;! license = "GPL"
;;! programs.count = { section = "xdp" }
;;! data.total = { kind = "mutable", size = 8 }

function %count(i64) -> i32 {
    gv0 = symbol %total
block0(v0: i64):
    v1 = symbol_value.i64 gv0 ; the cell
    v2 = atomic_rmw.i64 add v1, v1
    v3 = iconst.i32 2
    return v3
}
"#;

fn object(name: &str, text: impl AsRef<[u8]>, options: &str) -> Vec<u8> {
    let workshop = Workshop::with(&[]);
    workshop.write(name, text);
    workshop
        .succeeds(&format!("compile {name} {options}"))
        .bytes
}

#[track_caller]
fn refused(text: &str, line: usize, phrase: &str) {
    let workshop = Workshop::with(&[("a.clif", text)]);
    workshop.fails(
        "compile a.clif -o a.o",
        1,
        &[&format!("a.clif:{line}: "), phrase],
    );
    assert_eq!(workshop.file_names(), ["a.clif"]);
}

#[track_caller]
fn header_refused(header: &str, line: usize, phrase: &str) {
    let header: String = header.lines().map(|line| format!(";;! {line}\n")).collect();
    refused(&(header + ADD), line, phrase);
}

fn function(preamble: &str, body: &str) -> String {
    format!("function %f(i64) {{\n{preamble}\nblock0(v0: i64):\n{body}\nreturn\n}}\n")
}

#[test]
fn the_object_does_not_depend_on_how_the_file_was_saved() {
    let clean = object("clean.clif", COUNTER, "");
    let latin_1: Vec<u8> = COUNTER
        .replace("cell", "cell~")
        .bytes()
        .map(|byte| if byte == b'~' { 0xe9 } else { byte })
        .collect();
    let variants = [
        COUNTER.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{COUNTER}").into_bytes(),
        COUNTER
            .replace("the cell", "la cellule — 単位 \"")
            .replace("Counts", "Zählt")
            .into_bytes(),
        COUNTER
            .replace("    ", "\t")
            .replace('\n', "  \n")
            .into_bytes(),
        COUNTER
            .replace("\n\n", "\ntarget bpfel\n")
            .replace(";; Counts.", "test run")
            .into_bytes(),
        COUNTER.trim_end().into(),
        latin_1,
    ];
    for variant in variants {
        assert!(
            object("other.clif", &variant, "") == clean,
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn line_information_holds_the_code_and_can_be_left_out() {
    let holds = |object: &[u8], text: &str| {
        object
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    };
    let named = object("a.clif", COUNTER, "--source-name count.clif");
    assert!(holds(&named, "\0v2 = atomic_rmw.i64 add v1, v1\0") && holds(&named, "\0count.clif\0"));
    let bare = object("a.clif", COUNTER, "--no-line-info");
    assert!(!holds(&bare, "atomic_rmw"));
    assert!(bare == object("a.clif", format!("; é\n{COUNTER}"), "--no-line-info"));
}

#[test]
fn a_target_line_for_the_other_byte_order_gets_a_warning() {
    let workshop = Workshop::with(&[("a.clif", &format!("target bpfeb\n{ADD}"))]);
    assert!(
        workshop
            .succeeds("compile a.clif")
            .stderr
            .contains("--target bpfeb")
    );
    assert_eq!(
        workshop.succeeds("compile a.clif --target bpfeb").stderr,
        ""
    );
}

#[test]
fn unknown_keys_are_refused_at_their_line() {
    header_refused("license = 'GPL'\nlicence = 'GPL'", 2, "licence");
    header_refused("\nprograms.add = { section = 'xdp', trap = 1 }", 2, "trap");
    header_refused("[maps.m]\ntype = 'hash'\nkeysize = 4", 3, "keysize");
    header_refused(
        "maps.m = { type = 'array_of_maps', inner = { type = 'array', n = 1 } }",
        1,
        "`n`",
    );
    header_refused("data.d.kind = 'const'\ndata.d.byte = [1]", 2, "byte");
    header_refused("externs.e.return = 'bool'", 1, "return");
    header_refused("test.target = []", 1, "target");
}

#[test]
fn bad_values_in_the_header_are_refused_at_their_line() {
    header_refused("\nlicense = GPL", 2, "header");
    header_refused("license = 'a'\nlicense = 'b'", 2, "duplicate");
    header_refused("\nmaps.m = { type = 'hashmap' }", 2, "hashmap");
    header_refused(
        "\nmaps.m = { type = 'array', key_size = 3, value_size = 8, max_entries = 1 }",
        2,
        "`m`",
    );
    header_refused("maps.m = { type = 'hash', key_size = -1 }", 1, "-1");
    header_refused("data.d = { kind = 'const', bytes = [\n256] }", 2, "256");
    header_refused("data.d = { kind = 'static', bytes = [] }", 1, "static");
    header_refused("data.d = { kind = 'const' }", 1, "needs `bytes`");
    header_refused(
        "data.d = { kind = 'const', bytes = [1, 2], size = 1 }",
        1,
        "size of 1",
    );
    header_refused(
        "data.d = { kind = 'const', size = 8, align = 3 }",
        1,
        "align",
    );
    header_refused(
        "data.d = { kind = 'const', size = 8, addresses = { 0 = 'gone' } }",
        1,
        "gone",
    );
    header_refused(
        "data.d = { kind = 'const', size = 8, addresses = { 4 = 'd' } }",
        1,
        "`d`",
    );
    header_refused("externs.e = { returns = 'int' }", 1, "int");
    header_refused("test.targets = ['v5']", 1, "v5");
}

#[test]
fn names_must_match_up() {
    header_refused(
        "\nprograms.sub = { section = 'xdp' }",
        2,
        "`%sub` is not a function",
    );
    header_refused(
        "programs.add.section = 'xdp'\nfunctions.add.inline = true",
        2,
        "both",
    );
    header_refused("externs.add = {}", 1, "also a function");
    header_refused(
        "data.x = { kind = 'const', size = 1 }\nexterns.x = {}",
        2,
        "twice",
    );
    refused(&format!("{ADD}{ADD}"), 6, "already defined at line 1");
    refused(
        &function(
            "gv0 = symbol %lost",
            "v1 = symbol_value.i64 gv0\nstore v1, v0",
        ),
        4,
        "lost",
    );
    refused(&function("fn0 = %bpf_lost()", "call fn0()"), 4, "bpf_lost");
    refused(&function("fn0 = u3:4()", "call fn0()"), 4, "u3_4");
}

#[test]
fn bad_types_are_refused_at_their_line() {
    header_refused(
        "[types.t.struct]\na = 'u8'\nb = 'word'",
        3,
        "unknown type `word`",
    );
    header_refused(
        "types.t.struct.a = 'u'\ntypes.u.struct.b = '[t; 2]'",
        2,
        "contains itself",
    );
    header_refused("types.t.alias = '[u8 4]'", 1, "LENGTH");
    header_refused("types.t.struct.a = 'u8:9'", 1, "width");
    header_refused("types.t.struct.a = 'void'", 1, "");
    header_refused(
        "types.t = { struct = { a = 'u64' }, size = 4 }",
        1,
        "take 8 bytes",
    );
    header_refused("types.t = { enum = { A = 256 }, size = 1 }", 1, "size of 1");
    header_refused("types.t = { alias = 'u8', union = {} }", 1, "needs one of");
    header_refused("types.u8.alias = 'char'", 1, "built in");
    header_refused(
        "types.t.struct = {}\ncore.c = { kind = 'field_offset', type = 't', path = 'gone' }",
        2,
        "gone",
    );
}

#[test]
fn bad_clif_is_refused_at_its_line() {
    refused(&function("", "v1 = iadd v0"), 5, "expected");
    refused(&function("", "v1 = frobnicate v0"), 4, "frobnicate");
    refused(&function("", "v1 = iconst.i64 −1"), 4, "U+2212");
    refused(
        &function("", "v1 = iconst.i32 1\nv2 = iadd v0, v1"),
        5,
        "iadd",
    );
    refused(
        &function(
            "",
            "@0001 v1 = iconst.i64 0\n@0000 v2 = get_pinned_reg.i64\nstore v2, v0",
        ),
        5,
        "get_pinned_reg",
    );
    refused(
        &function("fn0 = userextname4()", "call fn0()"),
        1,
        "userextname4",
    );
    refused(&ADD.replace('\n', "\r"), 1, "carriage return");
    refused("\0\u{1}\u{2}", 1, "not UTF-8 text");
}

#[test]
fn an_error_names_its_line_without_line_information() {
    let workshop = Workshop::with(&[("a.clif", &function("fn0 = %lost()", "call fn0()"))]);
    workshop.fails("compile a.clif --no-line-info", 1, &["a.clif:4: "]);
}

#[test]
fn text_that_makes_the_parser_panic_is_refused_at_its_line() {
    refused(&function("dt0 = i32*gv0", ""), 2, "invalid CLIF");
    refused(
        &function("gv0 = dyn_scale_target_const.i8", ""),
        2,
        "invalid CLIF",
    );
}

#[test]
fn limits_are_refused_before_they_cost_anything() {
    refused(&function("", "v400000000 = iconst.i64 1"), 4, "limit");
    refused(
        &function("", "jump block4000000000\nblock4000000000:"),
        4,
        "limit",
    );
    refused(&function("sig99999999999999999999999 = ()", ""), 2, "limit");
    refused(
        &function("", "v1999999 = iconst.i64 1").repeat(5),
        22,
        "add up",
    );
    refused(&"\n".repeat(3_000_000), 2_000_001, "limit");
    let aliases: String = (0..200).map(|n| format!("v{} -> v{n}\n", n + 1)).collect();
    refused(&function("", &aliases), 104, "aliases nest");
    let callees: String = (0..10_001).map(|n| format!("fn{n} = u0:{n}()\n")).collect();
    refused(&function(&callees, ""), 10_002, "names such as u0:1");
    header_refused(
        &format!("types.t.alias = '{}u8'", "*".repeat(100_000)),
        1,
        "nest",
    );
    header_refused(&format!("license = {}", "[".repeat(100_000)), 1, "header");
    header_refused(
        "data.d = { kind = 'mutable', size = 4000000000 }",
        1,
        "limit",
    );
    header_refused(
        "types.t.struct.a = '[[u64; 4000000000]; 4000000000]'",
        1,
        "",
    );
}

#[cfg(unix)]
#[test]
fn an_endless_file_is_refused() {
    Workshop::with(&[]).fails("compile /dev/zero", 1, &["limit of 64 MiB"]);
}

#[test]
fn a_file_with_nothing_to_compile_is_refused() {
    let workshop = Workshop::with(&[("empty.clif", "; nothing\n")]);
    workshop.fails("compile empty.clif", 1, &["empty.clif", "no function"]);
    workshop.fails("test empty.clif", 1, &["no function"]);
    workshop.fails("compile missing.clif", 1, &["missing.clif"]);
    workshop.fails("compile .", 1, &["error"]);
}
