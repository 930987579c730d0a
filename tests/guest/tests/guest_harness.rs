//! The harness itself, on programs that our compiler had no part in.

use std::process::Command;

use anyhow::Result;
use guest::program_type::SOCKET_FILTER;
use guest::{Guest, Input, Kernel, LoadOptions, Loader, MapSpec, RawProgram, Refusal};

const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];

#[test]
fn every_kernel_runs_a_safe_program_and_refuses_an_unsafe_one() -> Result<()> {
    for kernel in Kernel::X86.into_iter().chain([Kernel::S390x]) {
        let guest = kernel.guest();
        let load = |code: &[[u8; 8]]| {
            guest.load_raw(&RawProgram {
                kind: SOCKET_FILTER,
                code: code.as_flattened(),
                ..RawProgram::default()
            })
        };
        let program = load(&[[0xb7, 0, 0, 0, 7, 0, 0, 0], EXIT])?;
        let seven = if kernel.is_big_endian() { 7 << 24 } else { 7 };
        assert_eq!(program.run(&Input::packet(&[0; 64]))?.value, seven);
        assert_eq!(program.processed(), Some(2), "{}", program.log());
        assert_eq!(program.stack_depths(), [0], "{}", program.log());

        let refusal: Refusal = load(&[EXIT]).unwrap_err().downcast()?;
        assert_eq!(refusal.reason(), "R0 !read_ok", "{kernel}: {refusal}");

        let hash = guest.create_map(&MapSpec {
            kind: 1,
            key_size: 1,
            value_size: 3,
            max_entries: 4,
            ..MapSpec::default()
        })?;
        hash.set(b"a", b"one")?;
        hash.set(b"b", b"two")?;
        hash.delete(b"a")?;
        assert_eq!(hash.get(b"a")?, None);
        assert_eq!(hash.entries()?, [(b"b".to_vec(), b"two".to_vec())]);
    }
    Ok(())
}

#[test]
fn both_loaders_load_attach_and_detach() -> Result<()> {
    let clang = Command::new("clang-22")
        .args(["--target=bpfel", "-O2", "-Wall", "-Werror", "-c", "-o-"])
        .arg("tests/drop_all.c")
        .output()?;
    assert!(clang.status.success(), "{clang:?}");
    let guest = Guest::boot(Kernel::V6_1)?;
    let (from, to) = ("127.0.0.2:1000".parse()?, "127.0.0.1:53".parse()?);
    for loader in Loader::ALL {
        let options = LoadOptions {
            loader,
            ..LoadOptions::default()
        };
        let object = guest.load_with(&clang.stdout, &options)?;
        assert!(guest.send_udp(from, to, b"before")?);
        object.attach("drop_all")?;
        assert!(!guest.send_udp(from, to, b"after")?);
        assert_eq!(object.map(".bss")?.get(&[0; 4])?, Some(vec![1, 0, 0, 0]));

        let error = guest.load_with(b"not ELF", &options).unwrap_err();
        assert!(error.is::<Refusal>(), "{error}");
    }
    Ok(())
}

#[test]
fn a_binary_of_the_host_runs_in_the_guest() -> Result<()> {
    let guest = Kernel::V6_12.guest();
    guest.install("sh")?;
    guest.write_file("/tmp/in", b"text\n")?;
    let script = "read line </tmp/in; echo $line; echo no >&2; exit 3";
    let finished = guest.run(&["sh", "-c", script])?;
    assert_eq!(finished.code, Some(3));
    assert_eq!([finished.stdout, finished.stderr], ["text\n", "no\n"]);

    let child = guest.spawn(&["sh", "-c", "echo ready; while :; do :; done"])?;
    child.wait_for_output("ready")?;
    child.interrupt()?;
    assert_eq!(child.wait()?.code, None);
    assert_eq!(guest.vmlinux_btf()?[..2], [0x9f, 0xeb]);
    Ok(())
}
