//! `clif-bpf run --in-kernel` with filled maps and data.

use anyhow::Result;

use crate::commands::{run_both, tool};
use crate::{KERNELS, equipped, repository};

/// A pcap file of IPv4 frames from 10.0.0.1 and 11.0.0.1.
fn capture() -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut bytes = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]);
    for network in [10, 11] {
        let mut frame = [0; 40];
        (frame[12], frame[14], frame[26], frame[29]) = (8, 0x45, network, 1);
        bytes.extend(words(&[0, 0, 40, 40]));
        bytes.extend(frame);
    }
    bytes
}

#[test]
fn the_kernel_takes_what_is_set_as_the_interpreter_does() -> Result<()> {
    let text = std::fs::read_to_string(repository("crates/clif-bpf/tests/clif/filter.clif"))?;
    // The kernel lists a value for each CPU, so that map is tried apart.
    let sets = "--set blocked[10.0.0.0/8]={hits=4} --set settings.ttl=9 --set bias[1]=-2 \
        --set seed=hex:040506 --set hosts[02:00:00:00:00:01]=::1 --set waiting[]=7";
    for kernel in KERNELS {
        let guest = equipped(kernel)?;
        guest.write_file("/tmp/filled.pcap", &capture())?;
        let arguments = format!("-f filter /tmp/filled.pcap {sets}");
        let said = run_both(guest, "filled", &text, &arguments)?;
        for phrase in [
            "1: XDP_DROP",
            "2: XDP_PASS",
            "hits: 5",
            "[0, -2]",
            "[04 05 06]",
            "  7\n",
        ] {
            assert!(said.contains(phrase), "no `{phrase}` in: {said}");
        }

        let arguments = "-f filter /tmp/filled.pcap --in-kernel -w /tmp/passed.pcap \
            --set settings.ttl=9 --set counts[1]=6";
        let said = tool(guest, "run", "filled", &text, arguments)?.success()?;
        assert!(said.contains("  1: 6"), "{said}");
        // After the file's header and the packet's.
        assert_eq!(guest.read_file("/tmp/passed.pcap")?[24 + 16 + 22], 9);

        let arguments = "-f trim /tmp/filled.pcap --set settings.keep=20";
        let said = run_both(guest, "filled", &text, arguments)?;
        assert!(
            said.starts_with("packet 1: kept 20 bytes\npacket 2: dropped\n"),
            "{said}"
        );
    }
    Ok(())
}
