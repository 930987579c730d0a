//! The shape of the code generator: each quirk has its evidence, and imports go one way.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cranelift_bpf_codegen::internals::QUIRKS;

/// A module may name only itself and the modules of later rows.
const LAYERS: &[&[&str]] = &[
    &["module"],
    &["pipeline"],
    &[
        "opt", "lower", "verifier", "schedule", "regalloc", "tidy", "emit",
    ],
    &["build"],
    &["analysis"],
    &["mir", "job"],
    &["abi", "clif"],
    &["value"],
    &["unit"],
    &["compiled", "float", "isa"],
    &["collections", "error", "facts", "isle", "target", "warning"],
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../{path}"))
}

#[test]
fn every_quirk_has_a_filetest_and_is_in_the_manual() {
    let manual = fs::read_to_string(in_repository("docs/verifier.md")).unwrap();
    for row in QUIRKS {
        let filetest = format!("tests/filetests/verifier/{}.clif", row.filetest);
        let name = format!("`{:?}`", row.quirk);
        assert!(in_repository(&filetest).is_file(), "{name}: no {filetest}");
        assert!(manual.contains(&name), "docs/verifier.md lacks {name}");
    }
}

#[test]
fn imports_go_one_way() {
    let src = in_repository("crates/codegen/src");
    let layer = |module: &str| LAYERS.iter().position(|row| row.contains(&module));
    let root = code(&src.join("lib.rs"));
    let mut homes = BTreeMap::new();
    for module in LAYERS.concat() {
        assert!(root.contains(&format!("mod {module};")), "no `{module}`");
        homes.insert(module, module);
        let exported = names_after(&root, &format!("pub use {module}::"));
        homes.extend(exported.into_iter().map(|name| (name, module)));
    }

    let (mut faults, mut paths) = (Vec::new(), 0);
    for entry in fs::read_dir(&src).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        assert!(layer(module).is_some(), "`{module}` has no layer");
        for file in files(&path) {
            for name in names_after(&code(&file), "crate::") {
                paths += 1;
                let is_below = |&home: &&str| home == module || layer(home) > layer(module);
                if !homes.get(name).is_some_and(is_below) {
                    faults.push(format!("{} names `crate::{name}`", file.display()));
                }
            }
        }
    }
    assert!(paths > 100, "only {paths} paths were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).unwrap();
    entries
        .flat_map(|entry| files(&entry.unwrap().path()))
        .collect()
}

/// A file without its comments.
fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().filter_map(|line| line.split("//").next());
    lines.collect::<Vec<_>>().join("\n")
}

/// The first segment of each path that follows `prefix`: `a` and `c` of `{a::{b}, c}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let first_word = |text: &'a str| {
        let mut words = text
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next().filter(|word| !word.is_empty())
    };
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        if !rest.starts_with('{') {
            names.extend(first_word(rest));
            continue;
        }
        let mut depth = 0;
        for (at, mark) in rest.match_indices(['{', '}', ',']) {
            depth += i32::from(mark == "{") - i32::from(mark == "}");
            match depth {
                0 => break,
                1 if mark != "}" => names.extend(first_word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}
