//! Objects under bpftool: skeletons, linking with clang's code, and source lines.

use anyhow::Result;
use guest::{Input, LoadOptions, Loader, Log};

use crate::{KERNELS, Workshop, equipped, object};

const SCALE: &str = ";;! license = 'GPL'
;;! programs.scale.section = 'xdp'
;;! types.totals.struct = { runs = 'u32', sum = 'u64' }
;;! data.factor = { kind = 'config', type = 'u32' }
;;! data.base = { kind = 'mutable', type = 'u32', bytes = [7] }
;;! data.totals = { kind = 'mutable', type = 'totals' }
;;! maps.spare = { type = 'hash', key = 'u32', value = 'totals', max_entries = 3 }
function %scale(i64) -> i32 {
    gv0 = symbol %factor
    gv1 = symbol %base
    gv2 = symbol %totals
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = load.i32 v1
    v3 = symbol_value.i64 gv1
    v4 = load.i32 v3
    v5 = imul v2, v4
    v6 = uextend.i64 v5
    v7 = symbol_value.i64 gv2
    store v6, v7+8
    return v5
}";

const SKELETON_USER: &str = r#"
#include <bpf/bpf.h>
#include <linux/types.h>
#include <stdio.h>
struct totals { __u32 runs; __u64 sum; };
#include "scale.h"

int main(void) {
    char packet[14] = {0};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = packet, .data_size_in = sizeof packet);
    struct scale *skeleton = scale__open();
    if (!skeleton) return 1;
    skeleton->rodata->factor = 6;
    if (scale__load(skeleton)) return 2;
    if (bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.scale), &run)) return 3;
    printf("%u %llu %u\n", run.retval, skeleton->bss->totals.sum, bpf_map__value_size(skeleton->maps.spare));
}
"#;

#[test]
fn a_skeleton_compiles_and_reaches_the_variables() -> Result<()> {
    let workshop = Workshop::with(&[
        ("scale.o", &object(SCALE)?),
        ("user.c", SKELETON_USER.as_bytes()),
    ])?;
    std::fs::write(
        workshop.path("scale.h"),
        workshop.run("bpftool gen skeleton scale.o")?,
    )?;
    workshop.run("clang-22 -Wall -Werror user.c -lbpf -o skeleton-user")?;
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        guest.install(workshop.path("skeleton-user"))?;
        assert_eq!(guest.run(&["skeleton-user"])?.success()?, "42 42 16\n");
    }
    Ok(())
}

const OUR_HALF: &str = ";;! license = 'GPL'
;;! programs.entry.section = 'xdp'
;;! externs.from_clang = {}
;;! functions.from_cranelift.linkage = 'global'
;;! data.shared = { kind = 'mutable', type = 'u32', bytes = [100] }
function %entry(i64) -> i32 {
    fn0 = %from_clang(i32, i8 sext) -> i32
block0(v0: i64):
    v1 = iconst.i32 20
    v2 = iconst.i8 -3
    v3 = call fn0(v1, v2)
    return v3
}
function %from_cranelift(i32) -> i32 {
    fn0 = %square(i32) -> i32
block0(v0: i32):
    v1 = call fn0(v0)
    v2 = iadd v0, v1
    return v2
}
function %square(i32) -> i32 {
block0(v0: i32):
    v1 = imul v0, v0
    return v1
}";

const CLANG_HALF: &str = "
extern int from_cranelift(int);
extern unsigned shared;
int from_clang(int a, signed char b) { return from_cranelift(a + b) + shared; }
";

#[test]
fn bpftool_links_calls_in_both_directions_with_clang() -> Result<()> {
    let workshop = Workshop::with(&[
        ("ours.o", &object(OUR_HALF)?),
        ("theirs.c", CLANG_HALF.as_bytes()),
    ])?;
    workshop.run("clang-22 --target=bpfel -mcpu=v3 -O2 -g -c theirs.c")?;
    for inputs in ["ours.o theirs.o", "theirs.o ours.o"] {
        workshop.run(&format!("bpftool gen object linked.o {inputs}"))?;
        let linked = std::fs::read(workshop.path("linked.o"))?;
        for kernel in KERNELS {
            for loader in Loader::ALL {
                let object = kernel.guest().load_with(
                    &linked,
                    &LoadOptions {
                        loader,
                        ..Default::default()
                    },
                )?;
                let output = object.program("entry")?.run(&Input::packet(&[0; 14]))?;
                assert_eq!(
                    output.value,
                    17 * 17 + 17 + 100,
                    "{inputs} under {loader:?} on {kernel}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_verifiers_log_and_bpftool_show_the_source_lines() -> Result<()> {
    let elf = object(SCALE)?;
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        let loaded = guest.load_with(
            &elf,
            &LoadOptions {
                log: Log::Full,
                ..Default::default()
            },
        )?;
        let log = loaded.program("scale")?.log();
        assert!(log.contains("; v5 = imul v2, v4"), "{log}");

        guest.write_file("/tmp/scale.o", &elf)?;
        guest
            .run(&[
                "bpftool",
                "prog",
                "load",
                "/tmp/scale.o",
                "/sys/fs/bpf/scale",
            ])?
            .success()?;
        let dump = guest
            .run(&[
                "bpftool",
                "prog",
                "dump",
                "xlated",
                "pinned",
                "/sys/fs/bpf/scale",
                "linum",
            ])?
            .success()?;
        let mut after = dump
            .lines()
            .skip_while(|line| !line.starts_with("; v5 = imul v2, v4 [file:<clif> line_num:17"));
        assert!(
            after.nth(1).is_some_and(|line| line.contains(" *= ")),
            "{dump}"
        );
    }
    Ok(())
}
