//! Rust's types and inlined lines.

use std::process::Command;

use anyhow::{Result, ensure};
use bitcode_tests::assemble;
use cranelift_bpf::Endianness;
use guest::{Input, Kernel, LoadOptions, Loader};

use crate::compile;
use crate::outline::Outline;

/// The host's types have BPF's layout, and its `core` need not be built.
fn object() -> Result<Vec<u8>> {
    let output = Command::new("rustc")
        .args(["tests/debug_info/shapes.rs.in", "--crate-name=shapes"])
        .args(["--edition=2024", "--crate-type=lib", "--emit=llvm-ir=-"])
        .args(["-O", "-Cdebuginfo=2", "-Cpanic=abort", "-Ccodegen-units=1"])
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    let ir = String::from_utf8(output.stdout)?;
    compile(&assemble(&ir.replace("\ntarget ", "\n; target "))?)
}

#[test]
fn types_take_shapes_that_btf_has() -> Result<()> {
    let outline = Outline::of(&object()?)?;
    for expected in [
        "struct Reordered/16 {large@0: u64/Unsigned64, middle@64: u16/Unsigned16, small@80: u8/Unsigned8}",
        "enum Plain/i1 {Minus=-1, Plus=1}",
        "struct Option_3C_u32_3E_/8 {}",
        "struct _26_str/16 {data_ptr@0: *u8/Unsigned8, length@64: usize/Unsigned64}",
        "fn program Global (*u32/Unsigned32) -> u32/Unsigned32",
        "var MAP Global struct Array_3C_shapes_3A__3A_Shapes_2C__20_3_3E_",
    ] {
        let all = (&outline.definitions, &outline.declarations);
        assert_eq!(outline.find(expected), Some(expected), "{all:#?}");
    }
    Ok(())
}

#[test]
fn lines_are_the_users_own() -> Result<()> {
    let Outline { files, lines, .. } = Outline::of(&object()?)?;
    let is_own = |file: &String| file.ends_with("shapes.rs.in");
    assert!(files.iter().all(is_own), "{files:?}");
    for inlined in ["rotate_left", "read_volatile"] {
        assert!(lines.iter().any(|it| it.contains(inlined)), "{lines:#?}");
    }
    Ok(())
}

#[test]
fn kernels_and_loaders_take_the_types() -> Result<()> {
    let elf = object()?;
    let btf = Outline::of(&elf)?.btf.write(Endianness::Little)?;
    for kernel in [Kernel::V6_1, Kernel::V6_12, Kernel::Newest] {
        // A loader may go on without BTF that the kernel refuses.
        kernel.guest().load_btf(&btf)?;
    }
    for kernel in [Kernel::V5_10, Kernel::V6_12] {
        for loader in Loader::ALL {
            let options = LoadOptions {
                loader,
                ..LoadOptions::default()
            };
            let object = kernel.guest().load_with(&elf, &options)?;
            let program = object.program("program")?;
            assert_eq!(program.run(&Input::packet(&[0; 65]))?.value, 130);
        }
    }
    Ok(())
}
