//! llvm-objdump must read the bytes of every filetest as the instructions that we print.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::{CompiledFunction, CompiledModule, Endianness, RelocationTarget};
use walkdir::WalkDir;

/// Instructions, by object and function.
type Listings = BTreeMap<(String, String), Vec<String>>;

#[test]
fn llvm_objdump_reads_what_we_print() {
    // One run of llvm-objdump keeps the byte order of its first file.
    check(Endianness::Little);
    check(Endianness::Big);
}

fn check(endianness: Endianness) {
    let directory = tempfile::tempdir().unwrap();
    let mut printed = BTreeMap::new();
    let (mut objects, mut required) = (Vec::new(), Vec::new());
    for entry in WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../filetests")) {
        let entry = entry.unwrap();
        if entry
            .path()
            .extension()
            .is_none_or(|extension| extension != "clif")
        {
            continue;
        }
        let file = ClifFile::read(entry.path()).unwrap();
        for module in configs(&file, endianness)
            .into_iter()
            .flat_map(|config| modules(&file, config))
        {
            let object = format!("{}-{}.o", entry.file_name().display(), objects.len());
            std::fs::write(directory.path().join(&object), module.emit().unwrap()).unwrap();
            // A general form comes after the function whose name it has, and is not in the object.
            for function in module.functions().iter().rev() {
                printed.insert((object.clone(), function.name.clone()), function.clone());
            }
            required.extend(always_written(&module).map(|name| (object.clone(), name)));
            objects.push(object);
        }
    }

    let output = Command::new("llvm-objdump-22")
        .args([
            "--disassemble",
            "--disassemble-zeroes",
            "--no-show-raw-insn",
            "--mcpu=v4",
        ])
        .args(objects)
        .current_dir(directory.path())
        .output()
        .expect("llvm-objdump-22 must be installed");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let read = parse(&String::from_utf8(output.stdout).unwrap());
    assert!(read.len() > 1000, "only {} functions were read", read.len());
    for (key, insts) in &read {
        compare(key, &printed[key], insts);
    }
    // An object leaves out a static function whose every call was inlined.
    required.retain(|key| !read.contains_key(key) && !key.0.contains("inlined"));
    assert!(
        required.is_empty(),
        "llvm-objdump did not find {required:?}"
    );
}

/// The programs and the functions that they reach, or every function if there is no program.
fn always_written(module: &CompiledModule) -> impl Iterator<Item = String> {
    let functions = module.functions();
    let mut reached: Vec<&CompiledFunction> = (module.programs())
        .filter_map(|(name, _)| module.function(name))
        .collect();
    if reached.is_empty() {
        reached.extend(functions);
    }
    let mut names = BTreeSet::new();
    while let Some(function) = reached.pop() {
        if names.insert(function.name.clone()) {
            reached.extend(function.relocations.iter().filter_map(|r| match r.target {
                RelocationTarget::Function(index) => Some(&functions[index]),
                _ => None,
            }));
        }
    }
    names.into_iter()
}

/// The stated targets, and the lowest and the highest level.
fn configs(file: &ClifFile, endianness: Endianness) -> Vec<Config> {
    let mut configs = file.stated_targets();
    configs.extend(["v1 none", "v4"].map(|words| words.parse::<Config>().unwrap()));
    for config in &mut configs {
        config.endianness = endianness;
    }
    configs
}

/// Some filetests hold functions that must be refused.
fn modules(file: &ClifFile, config: Config) -> Vec<CompiledModule> {
    let options = Options::from(config);
    match file.compile(&options) {
        Ok(module) => vec![module],
        Err(_) => file
            .function_names()
            .flat_map(|name| file.compile_function(name, &options))
            .collect(),
    }
}

fn parse(dump: &str) -> Listings {
    let mut listings = Listings::new();
    let mut key = (String::new(), String::new());
    for line in dump.lines() {
        if let Some((object, _)) = line.split_once(":\tfile format") {
            key.0 = object.into();
        } else if let Some((_, function)) = line
            .strip_suffix(">:")
            .and_then(|line| line.split_once('<'))
        {
            key.1 = function.into();
        } else if let Some((_, inst)) = line.split_once('\t') {
            // A jump is followed by its target, as ` <f+0x18>`.
            let inst = inst
                .rsplit_once(" <")
                .filter(|_| inst.ends_with('>'))
                .map_or(inst, |(inst, _)| inst);
            listings
                .entry(key.clone())
                .or_default()
                .push(inst.trim().into());
        }
    }
    listings
}

fn compare(key: &(String, String), function: &CompiledFunction, read: &[String]) {
    assert_eq!(function.insts.len(), read.len(), "{key:?}: {read:#?}");
    let mut slot = 0;
    for (inst, theirs) in function.insts.iter().zip(read) {
        let ours = inst.to_string();
        // The object puts the symbol's place in its section where the listing has only the addend.
        let is_relocated = function
            .relocations
            .iter()
            .any(|relocation| relocation.slot == slot);
        let without_numbers = |text: &str| {
            Vec::from_iter(text.split(' ').filter(|word| !word.contains("0x"))).join(" ")
        };
        assert!(
            ours == *theirs || is_relocated && without_numbers(&ours) == without_numbers(theirs),
            "{key:?}, slot {slot}: we print `{ours}`, and LLVM reads `{theirs}`"
        );
        slot += inst.slots() as u32;
    }
}
