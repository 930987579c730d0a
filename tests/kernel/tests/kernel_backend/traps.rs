//! A trap ends the whole program, from any depth, with the program type's failure verdict.

use anyhow::{Context, Result};
use clif_bpf::ClifFile;
use guest::{Guest, Input, Kernel};

use crate::{every_target, object};

/// `%outer` marks the trail before and after it calls `%middle`, which does the same around
/// `%inner`. That divides by the first byte of `divisor`, and traps by itself if it is 255.
fn program(declaration: &str, success: u32) -> Result<ClifFile> {
    let marking = |name: &str, callee: &str, mark: u32| {
        format!(
            "function %{name}(i32) -> i32 {{
                gv0 = symbol %trail
                fn0 = %{callee}(i32) -> i32
            block0(v0: i32):
                v1 = symbol_value.i64 gv0
                v2 = iconst.i8 1
                store notrap v2, v1+{mark}
                v3 = call fn0(v0)
                store notrap v2, v1+{mark_after}
                return v3
            }}",
            mark_after = 3 - mark
        )
    };
    let (outer, middle) = (marking("outer", "middle", 0), marking("middle", "inner", 1));
    let text = format!(
        r#"
;;! programs.main = {{ {declaration} }}
;;! data.trail = {{ kind = "mutable", size = 4 }}
;;! data.divisor = {{ kind = "mutable", bytes = [1] }}

function %main(i64) -> i32 {{
    gv0 = symbol %divisor
    fn0 = %outer(i32) -> i32
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = uload8.i32 notrap v1
    v3 = call fn0(v2)
    v4 = iconst.i32 {success}
    return v4
}}
{outer}
{middle}
function %inner(i32) -> i32 {{
block0(v0: i32):
    v1 = iconst.i32 255
    v2 = icmp eq v0, v1
    trapnz v2, user1
    v3 = udiv v1, v0
    return v3
}}"#
    );
    Ok(ClifFile::parse("traps", &text)?)
}

#[test]
fn a_trap_gives_the_failure_verdict_and_nothing_runs_after_it() -> Result<()> {
    let cases = [
        (r#"section = "xdp""#, 2, 0),
        (r#"section = "xdp", trap_value = 1"#, 2, 1),
        (r#"section = "tc""#, 0, 2),
        (r#"section = "socket""#, 64, 0),
    ];
    for (declaration, success, failure) in cases {
        let file = program(declaration, success)?;
        for (guest, config) in every_target() {
            let place = format!("[{config}] {declaration}");
            let object = guest.load(&object(&file, config)?).context(place.clone())?;
            for (divisor, verdict, trail) in [
                (5, success, [1, 1, 1, 1]),
                (0, failure, [1, 1, 0, 0]),
                (255, failure, [1, 1, 0, 0]),
            ] {
                object.map(".data")?.set(&[0; 4], &[divisor])?;
                object.map(".bss")?.set(&[0; 4], &[0; 4])?;
                let output = object.program("main")?.run(&Input::packet(&[0; 64]))?;
                assert_eq!(output.value, verdict, "{place}, {divisor}");
                let found = object.map(".bss")?.get(&[0; 4])?;
                assert_eq!(found, Some(trail.into()), "{place}, {divisor}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_trap_in_a_cgroup_program_denies_the_operation() -> Result<()> {
    let guest = Guest::boot(Kernel::V6_12)?;
    let file = program(r#"section = "cgroup/sock_create""#, 1)?;
    let object = guest.load(&object(&file, kernel_tests::config(&guest))?)?;
    object.attach("main")?;
    let (from, to) = ("127.0.0.1:1000".parse()?, "127.0.0.1:1001".parse()?);
    assert!(guest.send_udp(from, to, b"allowed")?);
    object.map(".data")?.set(&[0; 4], &[0])?;
    let error = guest.send_udp(from, to, b"denied").unwrap_err();
    assert!(error.to_string().contains("not permitted"), "{error}");
    Ok(())
}
