//! Mutations of our own files. `BITCODE_MUTANTS` sets how many are made of each.

use std::panic::catch_unwind;

use anyhow::Result;
use bitcode_tests::{RELEASES, assemble, clang, read};

use crate::counter;

const MUTANTS: u64 = 1500;

const CORE: &str = r#"
    enum state { IDLE, BUSY = 1L << 40 };
    struct task { int pid; unsigned flag : 3; union { char name[4][2]; struct task *next; }; } __attribute__((preserve_access_index));
    extern int kernel(struct task *) __attribute__((section(".ksyms"), weak));
    int __attribute__((btf_decl_tag("tag"))) seen;
    __attribute__((section("tp_btf/x"))) int probe(struct task *task) {
        long x = task->pid + __builtin_preserve_field_info(task->flag, 4) + BUSY;
        asm volatile("if %0 > 9 goto +1; %0 += 3" : "+r"(x));
        switch (x) { case 1: return task->name[1][1]; case 9: seen++; case 77: return kernel(task); }
        for (int i = 0; i < x; i++) seen ^= (unsigned __int128)x * i >> 64;
        return 0;
    }"#;

const FORMS: &str = include_str!("../../../corpus/tests/forms.ll");

/// SplitMix64
fn next(state: &mut u64) -> usize {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (mixed ^ mixed >> 31) as usize
}

/// Most change a few bits, which leaves the stream in step and reaches the later stages.
fn mutant(original: &[u8], mut seed: u64) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=next(&mut seed) % 3 {
        let (at, other) = (next(&mut seed) % bytes.len(), next(&mut seed));
        match next(&mut seed) % 32 {
            0 => bytes.truncate(at + 1),
            1 => bytes[at..]
                .iter_mut()
                .take(other % 16)
                .for_each(|byte| *byte = 0xff),
            2 => bytes[at] = original[other % original.len()],
            _ => bytes[at] ^= 1 << (other % 8),
        }
    }
    bytes
}

#[test]
fn a_damaged_file_compiles_or_gives_an_error() -> Result<()> {
    let mutants = std::env::var("BITCODE_MUTANTS").map_or(Ok(MUTANTS), |count| count.parse())?;
    let mut files = vec![
        assemble(FORMS)?,
        counter(22, "-O0")?,
        clang(22, &["-O0", "-g"], CORE)?,
    ];
    for release in RELEASES {
        files.extend([
            counter(release, "-O2")?,
            clang(release, &["-O2", "-g"], CORE)?,
        ]);
    }
    let (mut compiled, mut refused, mut panicked) = (0, 0, Vec::new());
    for (index, file) in files.iter().enumerate() {
        for seed in 0..mutants {
            let bytes = mutant(file, seed);
            match catch_unwind(|| anyhow::Ok(read(&bytes)?.finish()?.emit()?)) {
                Ok(Ok(_)) => compiled += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => panicked.push((index, seed)),
            }
        }
    }
    println!("{compiled} compiled, {refused} were refused");
    assert_eq!(panicked, [], "each is a file and a seed");
    assert!(compiled > mutants && refused > mutants);
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_or_whole() -> Result<()> {
    let file = counter(22, "-O2")?;
    let whole = read(&file)?.finish()?.emit()?;
    for len in 0..file.len() {
        if let Ok(module) = read(&file[..len]) {
            assert_eq!(module.finish()?.emit()?, whole, "{len} bytes");
        }
    }
    Ok(())
}
