//! `clif-bpf compile`, `run` and `verify` on bitcode, and `disasm` on what LLVM writes.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bitcode_tests::{RELEASES, clang};
use guest::{Input, Kernel};

use crate::{COUNTER, counter};

const CAPTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../examples/drop-dns/capture.pcap"
);

/// The status and the output of the tool, in a folder that has one file.
fn tool(folder: &Path, name: &str, bytes: &[u8], arguments: &[&str]) -> Result<(i32, String)> {
    std::fs::write(folder.join(name), bytes)?;
    let output = Command::new(guest::built("clif-bpf")?)
        .current_dir(folder)
        .args(arguments)
        .output()?;
    Ok((
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn ipv4(protocol: u8) -> Vec<u8> {
    let mut packet = vec![0; 64];
    (packet[12], packet[17], packet[23]) = (8, 50, protocol);
    packet
}

#[test]
fn every_release_and_level_gives_an_object_that_runs_in_a_kernel() -> Result<()> {
    let (folder, guest) = (tempfile::tempdir()?, Kernel::V6_1.guest());
    let source = COUNTER.replace("__uint(pinning, LIBBPF_PIN_BY_NAME);", "");
    for release in RELEASES {
        for level in ["-O0", "-O1", "-O2"] {
            let bitcode = clang(release, &["-g", level], &source)?;
            let outcome = tool(
                folder.path(),
                "c.bc",
                &bitcode,
                &["compile", "c.bc", "-o", "c.o"],
            )?;
            assert_eq!(outcome, (0, String::new()), "{release} {level}");
            let object = guest.load(&std::fs::read(folder.path().join("c.o"))?)?;
            for (protocol, verdict) in [(17, 1), (6, 2), (17, 1)] {
                assert_eq!(
                    object
                        .program("count")?
                        .run(&Input::packet(&ipv4(protocol)))?
                        .value,
                    verdict
                );
            }
            assert_eq!(
                object.map("counts")?.get(&[17])?.unwrap(),
                2u64.to_le_bytes()
            );
            assert_eq!(
                object.map("longest")?.get(&[0; 4])?.unwrap(),
                50u32.to_le_bytes()
            );
        }
    }
    Ok(())
}

#[test]
fn run_takes_a_capture_or_arguments() -> Result<()> {
    let (folder, bitcode) = (tempfile::tempdir()?, counter(22, "-O0")?);
    let run = |arguments: &[&str]| {
        tool(
            folder.path(),
            "c.bc",
            &bitcode,
            &[&["run", "c.bc"], arguments].concat(),
        )
    };
    assert_eq!(run(&["-f", "weigh", "6"])?.1.lines().next(), Some("42"));
    let (udp, none) = (
        run(&[CAPTURE])?.1,
        run(&[CAPTURE, "--set", "dropped=200"])?.1,
    );
    assert!(
        udp.contains("XDP_DROP from ") && udp.contains("test.c:"),
        "{udp}"
    );
    assert!(
        none.contains("14 packets, 14 XDP_PASS") && none.contains("map counts:"),
        "{none}"
    );
    assert_eq!(run(&["-f", "absent"])?.0, 2);

    let big = clang(
        22,
        &["--target=bpfeb", "-O2"],
        "int first(int x) { return *(char *)&x; }",
    )?;
    assert_eq!(
        tool(folder.path(), "b", &big, &["run", "b", "0x01020304"])?,
        (0, "1\n".into())
    );
    Ok(())
}

#[test]
fn what_is_not_bitcode_is_named_and_nothing_is_written() -> Result<()> {
    let (folder, bitcode) = (tempfile::tempdir()?, counter(22, "-O2")?);
    for (name, bytes, words) in [
        (
            "a.ll",
            &b"define void @f() { ret void }"[..],
            "`llvm-as FILE.ll`",
        ),
        ("a.bc", b"\x7fELF\x02\x01", "-emit-llvm"),
        ("a.bc", b"", "empty"),
        ("a.bc", &bitcode[..999], "truncated"),
    ] {
        let (status, message) = tool(folder.path(), name, bytes, &["compile", name, "-o", "a.o"])?;
        assert!(
            status == 1
                && message.starts_with(&format!("error: {name}: "))
                && message.contains(words),
            "{message}"
        );
        assert!(!folder.path().join("a.o").exists());
    }
    Ok(())
}

#[test]
fn verify_pins_nothing_and_shows_the_line_of_c() -> Result<()> {
    let guest = Kernel::V6_12.guest();
    guest.install(guest::built("clif-bpf")?)?;
    guest.write_file("/tmp/good.bc", &counter(22, "-O2")?)?;
    for _ in 0..2 {
        assert!(
            guest
                .run(&["clif-bpf", "verify", "/tmp/good.bc"])?
                .success()?
                .starts_with("count: accepted")
        );
    }
    assert!(
        guest
            .read_file("/sys/fs/bpf/counts")
            .unwrap_err()
            .to_string()
            .contains("No such file")
    );

    let flags = ["-O2", "-g", "-gembed-source"];
    guest.write_file(
        "/tmp/bad.bc",
        &clang(22, &flags, &COUNTER.replace("if (seen)", "if (protocol)"))?,
    )?;
    let error = guest
        .run(&["clif-bpf", "verify", "/tmp/bad.bc"])?
        .success()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("test.c:41: the verifier refused")
            && error.contains("__sync_fetch_and_add(seen, 1);"),
        "{error}"
    );
    Ok(())
}

#[test]
fn disasm_reads_what_llvm_writes_and_goes_on_past_what_it_does_not_know() -> Result<()> {
    let known = [
        "r1 = addr_space_cast(r2, 0x0, 0x1)",
        "r1 = addr_space_cast(r2, 0x1, 0x0)",
        "w1 = load_acquire((u8 *)(r2 + 0x8))",
        "store_release((u64 *)(r1 - 0x8), r2)",
        "r1 = *(u64 *)(r11 + 0x8)",
        "*(u64 *)(r11 - 0x10) = r3",
        "callx r4",
        "gotox r1",
    ];
    let source = known.join("\n") + "\n.quad -1\nr0 = 0x123456789 ll\nexit\n.byte 0x18";
    for triple in ["bpfel", "bpfeb"] {
        let mut assembler = Command::new("llvm-mc-22");
        assembler.args(["-triple", triple, "-mcpu=v4", "-filetype=obj", "-o", "-"]);
        let object = bitcode_tests::output_of(&mut assembler, "s", &source)?;
        let (status, text) = tool(
            tempfile::tempdir()?.path(),
            "a.o",
            &object,
            &["disasm", "a.o"],
        )?;
        let lines = Vec::from_iter(
            text.lines()
                .filter_map(|line| Some(line.split_once(": ")?.1)),
        );
        let rest = [
            "<unknown> [ff, ff, ff, ff, ff, ff, ff, ff]",
            "r0 = 0x123456789 ll",
            "exit",
            "<unknown> [18]",
        ];
        assert_eq!((status, lines), (0, [&known[..], &rest].concat()));
    }
    Ok(())
}
