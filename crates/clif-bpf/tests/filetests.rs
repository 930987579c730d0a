//! One test for each file in `tests/filetests`. `clif-bpf test --bless` rewrites their assembly.

use std::path::Path;

use clif_bpf::ClifFile;
use libtest_mimic::{Arguments, Trial};
use walkdir::WalkDir;

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/filetests");
    let root = root.canonicalize().unwrap();
    let mut trials = Vec::new();
    for entry in WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path
            .extension()
            .is_some_and(|extension| extension == "clif")
        {
            let name = path.strip_prefix(&root).unwrap().display().to_string();
            trials.push(Trial::test(name, move || {
                let failures = ClifFile::read(path)?.test_strictly();
                if failures.is_empty() {
                    Ok(())
                } else {
                    Err(failures.join("\n").into())
                }
            }));
        }
    }
    assert!(!trials.is_empty(), "{} holds no .clif file", root.display());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
