//! What LLVM's instructions, intrinsics and inline assembly become, mostly by running it.

mod aggregates;
mod arenas;
mod assembly;
mod c;
mod damage;
mod floats;
mod integers;
mod memory;
mod panics;

use anyhow::Result;
use bitcode_tests::{RELEASES, assemble, clang, read};
use cranelift_bpf::{BpfIsa, CompiledModule, Endianness, Target};
use cranelift_bpf_bitcode::Reader;

const ORDERS: [Endianness; 2] = [Endianness::Little, Endianness::Big];

fn bitcode(order: Endianness, ir: &str) -> Result<Vec<u8>> {
    let (letter, triple) = match order {
        Endianness::Little => ('e', "bpfel"),
        Endianness::Big => ('E', "bpfeb"),
    };
    assemble(&format!(
        "target datalayout = \"{letter}-m:e-p:64:64-i64:64-i128:128-n32:64-S128\"
         target triple = \"{triple}\"
         {ir}"
    ))
}

fn compile_for(order: Endianness, ir: &str) -> Result<CompiledModule> {
    Ok(read(&bitcode(order, ir)?)?.finish()?)
}

fn compile(ir: &str) -> Result<CompiledModule> {
    compile_for(Endianness::Little, ir)
}

/// Why textual IR is not read.
fn refusal(ir: &str) -> String {
    let error = read(&bitcode(Endianness::Little, ir).unwrap()).err();
    error.expect("it is refused").to_string()
}

/// The CLIF of textual IR, of which `@f` is exported.
fn listing(ir: &str) -> Result<String> {
    let (bytes, mut reader) = (bitcode(Endianness::Little, ir)?, Reader::new());
    reader.add("test.bc", &bytes)?;
    reader.export_only(["f"]);
    Ok((reader.read_with_listing(BpfIsa::for_target(Target::default()))?).1)
}

/// Checks a C file as each release of clang compiles it, at -O0 and -O2 and in both byte orders.
fn for_each_build(source: &str, check: impl Fn(&CompiledModule, Endianness) -> Result<()>) {
    for release in RELEASES {
        for level in ["-O0", "-O2"] {
            for (order, target) in ORDERS.into_iter().zip(["--target=bpfel", "--target=bpfeb"]) {
                println!("clang-{release} {level} {target}");
                let bytes = clang(release, &[level, target, "-mcpu=v3", "-g"], source).unwrap();
                check(&read(&bytes).unwrap().finish().unwrap(), order).unwrap();
            }
        }
    }
}

/// The low `len` bytes of `number`.
fn bytes_of(order: Endianness, number: u128, len: usize) -> Vec<u8> {
    match order {
        Endianness::Little => number.to_le_bytes()[..len].to_vec(),
        Endianness::Big => number.to_be_bytes()[16 - len..].to_vec(),
    }
}

/// A seeded generator (SplitMix64).
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
