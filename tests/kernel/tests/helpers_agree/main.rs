//! Each built-in helper of the interpreter does what Linux 6.12's does, on the calls in `calls.txt`.

mod programs;

use anyhow::{Context, Result};
use cranelift_bpf::asm::{CallTarget, Inst};
use cranelift_bpf::interpreter::{Cause, Machine, Packet};
use cranelift_bpf::{Endianness, Helper};
use guest::{Input, Kernel};

use programs::{RECORD_BYTES, RECORDS};

/// The built-in helpers that have no line, and why.
const NOT_COMPARED: [(&str, &str); 5] = [
    (
        "ktime_get_ns ktime_get_boot_ns ktime_get_coarse_ns ktime_get_tai_ns get_prandom_u32",
        "no two calls agree",
    ),
    (
        "get_current_pid_tgid get_current_cgroup_id get_current_task get_socket_cookie get_netns_cookie",
        "the kernel chooses the number, and no argument changes it",
    ),
    (
        "get_func_ip get_attach_cookie get_func_arg get_func_ret get_func_arg_cnt get_local_storage",
        "the answer comes from an attachment, which a test run lacks",
    ),
    (
        "inode_storage_get inode_storage_delete",
        "only LSM programs may call them, and those have no test run",
    ),
    (
        "sk_storage_get sk_storage_delete",
        "they need a socket, and the interpreter's socket buffer has none",
    ),
];

/// Each paragraph's section, and its lines with every choice made.
fn table() -> Vec<(&'static str, Vec<String>)> {
    let paragraphs = include_str!("calls.txt").split("\n\n").skip(1);
    let parts = paragraphs.map(|text| text.split_once('\n').expect("a paragraph has lines"));
    parts
        .map(|(section, lines)| (section, lines.lines().flat_map(choices).collect()))
        .collect()
}

fn choices(line: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in line.replace(';', " ;").split(' ') {
        let extend = |start| {
            word.split('|')
                .map(move |choice| format!("{start} {choice}"))
        };
        lines = lines.into_iter().flat_map(extend).collect();
    }
    lines.iter().map(|line| line.trim().to_owned()).collect()
}

/// An IPv4 frame of 80 bytes, which ends with a zero checksum.
fn frame() -> Vec<u8> {
    let mut frame: Vec<u8> = (0..78).chain([0, 0]).collect();
    frame[12..15].copy_from_slice(&[0x08, 0x00, 0x45]);
    frame
}

#[test]
fn results_buffers_and_packets_are_the_kernels() -> Result<()> {
    let (key, blank) = ([0; 4], [0xaa; RECORDS * RECORD_BYTES]);
    let (mut differences, mut count) = (Vec::new(), 0);
    for (section, lines) in table() {
        let compiled = programs::module(section, &lines)?;
        let object = Kernel::V6_12
            .guest()
            .load(&compiled.emit()?)
            .with_context(|| format!("the paragraph with `{}`", lines[0]))?;
        let mut instance = compiled.interpreter()?;
        instance.machine().settings_mut().cpus = 1;
        for (index, line) in lines.iter().enumerate() {
            let name = format!("p{index}");
            object.map("results")?.set(&key, &blank)?;
            instance.map("results")?.set(&key, &blank)?;
            let mut packet = Packet::new(if matches!(section, "tc" | "xdp") {
                frame()
            } else {
                Vec::new()
            });
            let output = object
                .program(&name)?
                .run(&Input::packet(&packet.data))
                .with_context(|| line.clone())?;
            match section {
                "tc" => instance.run_skb(&name, &mut packet).map(drop),
                "xdp" => instance.run_xdp(&name, &mut packet).map(drop),
                _ => instance.run(&name, &[0]).map(drop),
            }
            .with_context(|| line.clone())?;

            let ours = instance.map("results")?.get(&key).context("no results")?;
            let theirs = object.map("results")?.get(&key)?.context("no results")?;
            let our_packet = [packet.metadata, packet.data].concat();
            let records = ours.chunks(RECORD_BYTES).zip(theirs.chunks(RECORD_BYTES));
            let records = records
                .enumerate()
                .map(|(index, pair)| (format!("record {index}"), pair));
            for (what, (ours, theirs)) in
                records.chain([("packet".into(), (&*our_packet, &*output.packet))])
            {
                if ours != theirs {
                    let (ours, theirs) = (show(ours), show(theirs));
                    differences.push(format!("{line}: {what}\n   ours {ours}\n  Linux {theirs}"));
                }
            }
            count += 1;
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    println!("{count} programs agree");
    Ok(())
}

fn show(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    digits.trim_end_matches("aa").to_owned()
}

#[test]
fn each_built_in_helper_is_compared_or_has_a_reason() -> Result<()> {
    let lines: Vec<_> = table().into_iter().flat_map(|(_, lines)| lines).collect();
    for &helper in Helper::ALL {
        let mut machine = Machine::new(Endianness::Little);
        let program = machine.load(
            &[Inst::Call(CallTarget::Helper(helper.number())), Inst::Exit],
            0,
        )?;
        let is_missing = (machine.run(program, &[0; 5]))
            .is_err_and(|fault| matches!(fault.cause, Cause::UnknownHelper(_)));
        let names_it = |text: &str| text.split(' ').any(|word| word == helper.name());
        let is_compared = lines.iter().any(|line| names_it(line));
        let has_reason = NOT_COMPARED.iter().any(|(names, _)| names_it(names));
        let states = [is_missing, is_compared, has_reason];
        assert!(
            states.iter().filter(|&&holds| holds).count() == 1,
            "{helper}: [missing, compared, has a reason] is {states:?}"
        );
    }
    Ok(())
}
