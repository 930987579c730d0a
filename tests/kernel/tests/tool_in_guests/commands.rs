//! `clif-bpf verify` and `clif-bpf run --in-kernel`.

use anyhow::Result;
use guest::{Finished, Guest, Kernel};

use crate::kernel_calls::IS_NULL;
use crate::{KERNELS, equipped, repository};

/// Runs the tool on `text`, in a file of this name.
pub fn tool(
    guest: &Guest,
    command: &str,
    name: &str,
    text: &str,
    arguments: &str,
) -> Result<Finished> {
    let path = format!("/tmp/{name}.clif");
    guest.write_file(&path, text.as_bytes())?;
    let mut line = vec!["clif-bpf", command, &path];
    line.extend(arguments.split_whitespace());
    guest.run(&line)
}

#[track_caller]
fn assert_refused(finished: &Finished, phrases: &[&str]) {
    assert_eq!(finished.code, Some(1), "{finished:?}");
    for phrase in phrases {
        assert!(
            finished.stderr.contains(phrase),
            "no `{phrase}` in: {}",
            finished.stderr
        );
    }
}

/// The kernel and the interpreter must print the same, but for source lines. It is returned.
pub fn run_both(guest: &Guest, name: &str, text: &str, arguments: &str) -> Result<String> {
    let in_kernel = tool(
        guest,
        "run",
        name,
        text,
        &format!("{arguments} --in-kernel"),
    )?
    .success()?;
    let interpreted = tool(guest, "run", name, text, arguments)?.success()?;
    let lines = interpreted.split_inclusive('\n');
    let without_places = String::from_iter(lines.filter(|line| !line.contains(" from /tmp/")));
    assert_eq!(in_kernel, without_places);
    Ok(in_kernel)
}

#[test]
fn the_example_is_accepted_and_runs_as_in_the_interpreter() -> Result<()> {
    let text = std::fs::read_to_string(repository("examples/drop-dns/drop-dns.clif"))?;
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        guest.write_file(
            "/tmp/dns.pcap",
            &std::fs::read(repository("examples/drop-dns/capture.pcap"))?,
        )?;
        let said = tool(guest, "verify", "dns", &text, "")?.success()?;
        let (_, cost) = said
            .split_once("drop_dns: accepted\n  drop_dns: processed ")
            .expect(&said);
        let (processed, stack) = cost
            .split_once(" of 1000000 instructions; stack ")
            .expect(&said);
        assert!((20..200).contains(&processed.parse::<u32>()?), "{said}");
        assert!(
            ["16 of 512 bytes\n", "32 of 512 bytes\n"].contains(&stack),
            "{said}"
        );
        assert!(
            run_both(guest, "dns", &text, "/tmp/dns.pcap")?.ends_with("map dropped:\n  0: 4\n")
        );
    }
    Ok(())
}

/// The second load of the subprogram is unchecked.
const UNCHECKED: &str = ";;! programs.fine.section = 'tc'
;;! programs.careless.section = 'xdp'
function %fine(i64) -> i32 {
block0(v0: i64):
    v1 = iconst.i32 0
    return v1
}
function %careless(i64) -> i32 {
    fn0 = %peek(i64, i64) -> i32
block0(v0: i64):
    v1 = uload32 v0
    v2 = uload32 v0+4
    v3 = call fn0(v1, v2)
    return v3
}
function %peek(i64, i64) -> i32 {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 20
    v3 = iadd v0, v2
    v4 = icmp ule v3, v1
    brif v4, block1, block2
block1:
    v5 = uload8.i32 v0+19
    return v5
block2:
    v6 = uload8.i32 v0+18 ; here
    return v6
}";

#[test]
fn a_refusal_is_shown_at_the_line_that_caused_it() -> Result<()> {
    let phrases = [
        "unchecked.clif:26: the verifier refused `%careless`: invalid access to packet",
        "26 | v6 = uload8.i32 v0+18",
        "hint: compare this pointer",
    ];
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        let finished = tool(guest, "verify", "unchecked", UNCHECKED, "")?;
        assert_refused(&finished, &phrases);
        assert!(finished.stdout.starts_with("fine: accepted\n"));
        assert!(
            !finished.stderr.contains("processed"),
            "{}",
            finished.stderr
        );
        assert_refused(
            &tool(guest, "verify", "unchecked", UNCHECKED, "--log")?,
            &["processed"],
        );
        assert_refused(
            &tool(guest, "verify", "unchecked", UNCHECKED, "--libbpf")?,
            &phrases,
        );
        assert_refused(
            &tool(
                guest,
                "run",
                "unchecked",
                UNCHECKED,
                "-f careless --in-kernel none.pcap",
            )?,
            &phrases,
        );
    }
    Ok(())
}

#[test]
fn an_instruction_that_the_kernel_lacks_is_refused() -> Result<()> {
    let text = ";;! programs.f.section = 'xdp'
        function %f(i64) -> i32 {
        block0(v0: i64):
            v1 = load.i32 v0+12
            v2 = iconst.i32 3
            v3 = srem v1, v2
            return v3
        }";
    assert_refused(
        &tool(equipped(Kernel::V6_1)?, "verify", "new", text, "--cpu v4")?,
        &["the verifier refused `%f`"],
    );
    tool(equipped(Kernel::V6_12)?, "verify", "new", text, "--cpu v4")?.success()?;
    Ok(())
}

#[test]
fn tracing_programs_are_verified_and_nothing_is_pinned() -> Result<()> {
    let mut text = ";;! license = 'GPL'
        ;;! maps.kept = { type = 'array', key_size = 4, value_size = 4, max_entries = 1, pinned = true }\n".to_string();
    let sections = [
        "kprobe/vfs_read",
        "tp/sched/sched_switch",
        "raw_tp/sys_enter",
        "tp_btf/sched_switch",
        "fentry/vfs_read",
        "socket",
    ];
    for (index, section) in sections.iter().enumerate() {
        text += &format!(
            ";;! programs.p{index}.section = '{section}'
            function %p{index}(i64) -> i32 {{\nblock0(v0: i64):\nv1 = iconst.i32 0\nreturn v1\n}}\n"
        );
    }
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        assert_eq!(
            tool(guest, "verify", "kinds", &text, "")?
                .success()?
                .matches("accepted")
                .count(),
            sections.len()
        );
        assert_ne!(
            guest
                .run(&["bpftool", "map", "show", "pinned", "/sys/fs/bpf/kept"])?
                .code,
            Some(0)
        );
    }
    Ok(())
}

#[test]
fn what_the_loader_cannot_do_is_said() -> Result<()> {
    let guest = equipped(Kernel::V6_12)?;
    let kfunc = format!("{UNCHECKED}\n;;! externs.bpf_rcu_read_lock.kernel = true");
    assert_refused(
        &tool(guest, "verify", "lacks", &kfunc, "")?,
        &["lacks.clif:29: ", "bpftool prog loadall"],
    );
    assert_refused(
        &tool(guest, "verify", "lacks", UNCHECKED, "--target bpfeb")?,
        &["byte order"],
    );
    assert_refused(
        &tool(
            guest,
            "verify",
            "lacks",
            &UNCHECKED.replace("'tc'", "'syscall'"),
            "",
        )?,
        &["aya", "syscall"],
    );
    Ok(())
}

#[test]
fn libbpf_verifies_what_aya_cannot() -> Result<()> {
    let guest = equipped(Kernel::V6_12)?;
    let verify = |text: &str| tool(guest, "verify", "kfunc", text, "--libbpf");
    let text = IS_NULL.replace("FLAGS", "0");
    assert!(
        verify(&text)?
            .success()?
            .starts_with("is_null: accepted\n  is_null: processed ")
    );
    assert_refused(
        &verify(&text.replace("fn1(v4)", "fn1(v1)"))?,
        &["kfunc.clif:20: the verifier refused"],
    );
    assert_refused(
        &verify(&text.replace("dynptr_is_null", "dynptr_is_void"))?,
        &["bpf_dynptr_is_void", "not found"],
    );
    Ok(())
}

const RECORD: &str = ";;! data.last = { kind = 'mutable', size = 8 }
;;! maps.by_key = { type = 'percpu_hash', key_size = 8, value_size = 3, max_entries = 4 }
;;! maps.waiting = { type = 'queue', value_size = 8, max_entries = 4 }
;;! maps.events = { type = 'ringbuf', max_entries = 4096 }
function %record(i64, i128) -> i128, i8 {
    gv0 = symbol %last
    gv1 = symbol %by_key
    gv2 = symbol %waiting
    gv3 = symbol %events
    fn0 = %bpf_map_update_elem(i64, i64, i64, i64) -> i64
    fn1 = %bpf_map_push_elem(i64, i64, i64) -> i64
    fn2 = %bpf_ringbuf_output(i64, i64, i64, i64) -> i64
block0(v0: i64, v1: i128):
    trapz v0, user1
    v2 = symbol_value.i64 gv0
    store v0, v2
    v3 = iconst.i64 0
    v4 = symbol_value.i64 gv1
    v5 = call fn0(v4, v2, v2, v3)
    v6 = symbol_value.i64 gv2
    v7 = call fn1(v6, v2, v3)
    v8 = symbol_value.i64 gv3
    v9 = iconst.i64 2
    v10 = call fn2(v8, v2, v9, v3)
    v11 = iadd v1, v1
    v12 = ireduce.i8 v0
    return v11, v12
}";

#[test]
fn a_plain_function_runs_in_the_kernel_and_its_maps_are_read() -> Result<()> {
    let expected = "[36893488147419103230, 2]
map by_key:\n  258: [02 01 00]\nmap waiting:\n  258\nmap events:\n  258\ndata last: 258\n";
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        assert_eq!(
            run_both(guest, "record", RECORD, "258 0xffffffffffffffff")?,
            expected
        );
        assert!(run_both(guest, "record", RECORD, "0 0")?.starts_with("trapped\n"));
    }
    Ok(())
}

#[test]
fn a_tail_call_reaches_a_maps_initial_entry() -> Result<()> {
    let text = ";;! programs.first.section = 'tc'
        ;;! programs.second.section = 'tc'
        ;;! maps.next = { type = 'prog_array', key_size = 4, value_size = 4, max_entries = 2, entries = { 1 = 'second' } }
        function %first(i64) -> i32 {
            gv0 = symbol %next
            fn0 = %bpf_tail_call(i64, i64, i32)
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = iconst.i32 1
            call fn0(v0, v1, v2)
            v3 = iconst.i32 0
            return v3
        }
        function %second(i64) -> i32 {
        block0(v0: i64):
            v1 = iconst.i32 2
            return v1
        }";
    // The first record of the example's capture, which is whole.
    let capture = &std::fs::read(repository("examples/drop-dns/capture.pcap"))?[..24 + 16 + 71];
    let guest = equipped(Kernel::V6_12)?;
    guest.write_file("/tmp/one.pcap", capture)?;
    assert!(
        run_both(guest, "tail", text, "-f first /tmp/one.pcap")?
            .starts_with("packet 1: TC_ACT_SHOT\n")
    );
    Ok(())
}
