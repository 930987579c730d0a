//! The DNS filter, and the bound that a zero extension must keep.

use std::fs::File;

use anyhow::Result;
use cranelift_bpf::interpreter::Packet;
use guest::{Input, Kernel, LoadOptions, Log};
use pcap_file::pcap::PcapReader;

use crate::{every_target, object, read};

const XDP_DROP: u32 = 1;

fn capture() -> Result<Vec<Vec<u8>>> {
    let path = kernel_tests::in_repository("examples/drop-dns/capture.pcap");
    let mut reader = PcapReader::new(File::open(path)?)?;
    let mut packets = Vec::new();
    while let Some(packet) = reader.next_raw_packet() {
        packets.push(packet?.data.into_owned());
    }
    Ok(packets)
}

#[test]
fn drop_dns_gives_the_interpreters_verdicts_and_count() -> Result<()> {
    let (file, packets) = (read("examples/drop-dns/drop-dns.clif")?, capture()?);
    for (guest, config) in every_target() {
        let module = file.compile(&config.into())?;
        let mut interpreter = module.interpreter()?;
        let object = guest.load(&module.emit()?)?;
        let mut dropped = Vec::new();
        for (number, packet) in (1..).zip(&packets) {
            let expected = interpreter.run_xdp("drop_dns", &mut Packet::new(packet.clone()))?;
            let verdict = object
                .program("drop_dns")?
                .run(&Input::packet(packet))?
                .value;
            assert_eq!(verdict, expected, "[{config}] packet {number}");
            dropped.extend((verdict == XDP_DROP).then_some(number));
        }
        assert_eq!(dropped, [1, 4, 5, 13], "[{config}]");
        let count = object.map("dropped")?.get(&[0; 4])?;
        assert_eq!(
            count,
            interpreter.map("dropped")?.get(&[0; 4]),
            "[{config}]"
        );
        assert_eq!(count, Some(4u64.to_le_bytes().into()), "[{config}]");
    }
    Ok(())
}

#[test]
fn the_verifier_bounds_the_second_stack_buffer_by_800() -> Result<()> {
    let file = read("tests/filetests/founding/zero-extend.clif")?;
    let options = LoadOptions {
        log: Log::Full,
        ..LoadOptions::default()
    };
    for guest in [Kernel::V6_1.guest(), Kernel::V6_12.guest()] {
        for config in kernel_tests::configs(guest) {
            let object = guest.load_with(&object(&file, config)?, &options)?;
            let log = object.program("user_and_kernel_stack")?.log();
            // The lines that have no instruction's number look back at earlier states.
            let is_call = |line: &&str| line.contains("call bpf_get_stack");
            let steps = log
                .lines()
                .filter(|line| line.starts_with(char::is_numeric));
            let steps = steps.skip_while(|line| !is_call(line)).skip(1);
            let steps = steps.take_while(|line| !is_call(line));
            let states = steps.flat_map(str::split_whitespace);
            let r2 = states.filter(|state| state.starts_with("R2=") || state.starts_with("R2_w="));
            let buffer = r2.last().unwrap_or_default();
            assert!(buffer.contains("=map_value("), "[{config}] {log}");
            let mut maximum = buffer.split(',').filter(|field| field.contains("umax="));
            assert!(
                maximum.any(|field| field.ends_with("=800")),
                "[{config}] {log}"
            );
        }
    }
    Ok(())
}
