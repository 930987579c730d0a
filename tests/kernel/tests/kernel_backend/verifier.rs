//! The programs under tests/filetests/verifier, each a form that some compiler has made unloadable.

use anyhow::{Context, Result, ensure};
use clif_bpf::{ClifFile, Config};
use cranelift_bpf::WarningKind;
use cranelift_bpf::interpreter::Packet;
use guest::{Guest, Input, Kernel, Object, Refusal};

use crate::{every_target, object, read};

const PACKET: &[u8; 64] =
    b"\x05\x00\x00\x00\x02\x00\x00\x00 a packet that is long enough to pass each of the checks";

fn load(kernel: Kernel, level: &str, name: &str) -> Result<Object<'static>> {
    let file = read(&format!("tests/filetests/verifier/{name}.clif"))?;
    let config = level.parse().map_err(anyhow::Error::msg)?;
    kernel.guest().load(&object(&file, config)?)
}

fn load_and_compare(guest: &Guest, config: Config, file: &ClifFile) -> Result<()> {
    let module = file.compile(&config.into())?;
    let is_mistaken = (module.warnings().iter()).any(|it| it.kind == WarningKind::MissingCheck);
    ensure!(
        !is_mistaken,
        "it is safe, and has a warning of a missing check"
    );
    let object = guest.load(&module.emit()?)?;
    ensure!(!object.programs().is_empty(), "it has no program");
    let mut interpreter = module.interpreter()?;
    for (name, _) in file.programs().filter(|&(_, section)| section == "xdp") {
        for packet in [&PACKET[..], &PACKET[..14]] {
            let output = object.program(name)?.run(&Input::packet(packet))?;
            let mut packet = Packet::new(packet.into());
            packet.ifindex = 1;
            let expected = (interpreter.run_xdp(name, &mut packet)?, packet.data);
            let found = (output.value, output.packet);
            ensure!(found == expected, "{name} gave {found:?}, not {expected:?}");
        }
    }
    Ok(())
}

#[test]
fn every_program_loads_everywhere_and_agrees_with_the_interpreter() -> Result<()> {
    let mut failures = Vec::new();
    for path in kernel_tests::clif_files(&kernel_tests::in_repository("tests/filetests/verifier"))?
    {
        let file = ClifFile::read(path)?;
        for (guest, config) in every_target() {
            if let Err(error) = load_and_compare(guest, config, &file) {
                let reason = error
                    .downcast_ref()
                    .map(|refusal: &Refusal| refusal.reason().into());
                let reason = reason.unwrap_or(format!("{error:#}"));
                failures.push(format!("[{config}] {}: {reason}", file.name()));
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// With no optimiser these are refused as they are written.
#[test]
fn the_optimiser_makes_these_load() -> Result<()> {
    for name in [
        "field-address-is-passed",
        "index-is-checked-by-a-callee",
        "pointer-meets-its-end",
        "two-lengths-share-a-word",
        "walk-ends-by-what-a-callee-gives",
        "walk-reads-nothing",
    ] {
        let file = read(&format!("tests/filetests/optimiser/{name}.clif"))?;
        for (guest, config) in every_target().filter(|(_, config)| config.optimise) {
            load_and_compare(guest, config, &file).with_context(|| format!("[{config}] {name}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_dynptr_keeps_its_slot() -> Result<()> {
    let file = read("tests/filetests/newer-kernels/dynptr-slot-is-kept.clif")?;
    for (guest, config) in every_target().filter(|(guest, _)| guest.kernel() >= Kernel::V6_1) {
        let object = guest.load(&object(&file, config)?).context(config)?;
        assert_eq!(object.program("p")?.run(&Input::packet(PACKET))?.value, 2);
        // The store through the slice is of -ENOENT.
        let data = object.map(".bss")?.get(&[0; 4])?.context("no data")?;
        assert_eq!(data[..4], (-2i32).to_le_bytes(), "{config}");
    }
    Ok(())
}

/// They call `bpf_xdp_load_bytes`, which 5.10 lacks.
#[test]
fn sizes_that_vary_load_from_6_1() -> Result<()> {
    for name in ["size-not-zero", "append-into-the-room-left"] {
        let file = read(&format!("tests/filetests/newer-kernels/{name}.clif"))?;
        for (guest, config) in every_target().filter(|(guest, _)| guest.kernel() >= Kernel::V6_1) {
            load_and_compare(guest, config, &file).with_context(|| format!("[{config}] {name}"))?;
        }
    }
    Ok(())
}

/// Code for 6.12 makes no allowance for these faults.
#[test]
fn old_verifiers_remove_jumps_that_are_needed() -> Result<()> {
    let config = "6.12 v3 none".parse().map_err(anyhow::Error::msg)?;
    for name in ["argument-in-the-frame", "number-across-a-call"] {
        let path = format!("tests/filetests/verifier/{name}-decides-a-jump.clif");
        for kernel in [Kernel::V5_10, Kernel::V6_1] {
            let outcome = load_and_compare(kernel.guest(), config, &read(&path)?);
            let is_wrong =
                (outcome.as_ref()).is_err_and(|error| error.to_string().starts_with("safe gave"));
            ensure!(is_wrong, "{kernel}: {name}: {outcome:?}");
        }
    }
    Ok(())
}

#[test]
fn neighbouring_context_fields_are_each_written() -> Result<()> {
    const MARK: usize = 8;
    for kernel in Kernel::X86 {
        let object = load(kernel, "v3", "neighbouring-context-stores")?;
        let program = object.program("classify")?;
        let output = program.run(&Input {
            packet: PACKET,
            context: &[0; 16],
            repeat: 0,
        })?;
        assert_eq!(output.context[MARK..][..4], 7u32.to_le_bytes());
        assert_eq!(output.value, 3, "the queue that it read back");
    }
    Ok(())
}

#[test]
fn a_misaligned_key_is_exact() -> Result<()> {
    for kernel in Kernel::X86 {
        let object = load(kernel, "v3", "misaligned-key")?;
        object.program("insert")?.run(&Input::packet(PACKET))?;
        let key = [b"abc", &PACKET[8..16]].concat();
        assert_eq!(object.map("seen")?.entries()?, [(key, b"a".to_vec())]);
    }
    Ok(())
}

#[test]
fn an_unaligned_copy_needs_no_temporaries() -> Result<()> {
    let object = load(Kernel::V6_1, "v3", "unaligned-record")?;
    let depths = object.program("record")?.stack_depths();
    assert!(matches!(depths[..], [121..=136]), "{depths:?}");
    Ok(())
}

#[test]
fn a_generated_routine_is_static_and_has_func_info() -> Result<()> {
    let guest = Kernel::V6_12.guest();
    guest.install("bpftool")?;
    let object = load(Kernel::V6_12, "v3", "generated-routine")?;
    let program = object.program("divide")?;
    assert!(program.stack_depths().len() > 1, "it has no subprogram");
    let id = program.id()?.to_string();
    let dump = guest
        .run(&["bpftool", "btf", "dump", "prog", "id", &id])?
        .success()?;
    let functions: Vec<_> = dump
        .lines()
        .filter(|line| line.contains("] FUNC '"))
        .collect();
    assert_eq!(functions.len(), program.stack_depths().len(), "{dump}");
    for function in functions {
        let is_static = function.ends_with("linkage=static");
        assert_eq!(is_static, !function.contains("'divide'"), "{dump}");
    }
    Ok(())
}

#[test]
fn a_type_named_with_angle_brackets_loads() -> Result<()> {
    let text = r#";;! types."Option<u32>" = { struct = { present = "u32", value = "u32" } }
;;! data.last = { kind = "mutable", type = "Option<u32>" }"#;
    let types = ClifFile::parse("types", text)?
        .compile(&Config::default().into())?
        .types()?;
    assert!(types.windows(6).any(|name| name == b"Option"));
    for kernel in Kernel::X86 {
        kernel.guest().load_btf(&types).context(kernel)?;
    }
    Ok(())
}

#[test]
fn narrow_jumps_do_not_multiply_the_verifiers_work() -> Result<()> {
    for kernel in Kernel::X86 {
        let processed = |level| {
            let object = load(kernel, level, "tests-on-widened-copies")?;
            object.program("classify")?.processed().context("no count")
        };
        let (v2, v3) = (processed("v2")?, processed("v3")?);
        assert!(
            v3 <= 2 * v2 && v2 <= 2 * v3,
            "{kernel}: {v2} at v2, {v3} at v3"
        );
    }
    Ok(())
}
