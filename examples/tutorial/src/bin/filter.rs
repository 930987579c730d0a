//! Drops UDP packets to the ports in a map, and counts them.

use cranelift_bpf::build::Shape::{U8, U16, U64};
use cranelift_bpf::build::verdict::{XDP_DROP, XDP_PASS};
use cranelift_bpf::prelude::*;

fn compile() -> cranelift_bpf::Result<CompiledModule> {
    let mut module = BpfModule::for_target(Target::default());
    let blocked = module.map("blocked", MapType::Hash, U16, U64, 1024)?;
    module.program("filter", "xdp", |b| {
        let (start, end) = b.packet();
        let has_headers = b.has_bytes(start, 14 + 20 + 8, end);
        b.exit_unless(has_headers, XDP_PASS);

        for (shape, offset, expected) in [(U16, 12, 0x0800), (U8, 14, 0x45), (U8, 23, 17)] {
            let found = b.load_network(shape, start, offset);
            let is_expected = b.test(found, IntCC::Equal, expected);
            b.exit_unless(is_expected, XDP_PASS);
        }

        let port = b.load_network(U16, start, 36);
        let count = b.lookup(blocked, port);
        b.exit_unless(count, XDP_PASS);
        b.add(count, "", 1);
        XDP_DROP
    })?;
    module.finish()
}

fn main() -> anyhow::Result<()> {
    let mut object = aya::Ebpf::load(&compile()?.emit()?)?;
    let program: &mut aya::programs::Xdp = object.program_mut("filter").unwrap().try_into()?;
    program.load()?;
    program.attach("lo", Default::default())?;

    let blocked = object.map_mut("blocked").unwrap();
    let mut blocked: aya::maps::HashMap<_, u16, u64> = blocked.try_into()?;
    blocked.insert(53, 0, 0)?;
    loop {
        println!("{} dropped", blocked.get(&53, 0)?);
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

#[test]
fn only_a_blocked_port_is_dropped() -> anyhow::Result<()> {
    use cranelift_bpf::interpreter::Packet;

    let compiled = compile()?;
    let mut instance = compiled.interpreter()?;
    instance
        .map("blocked")?
        .set(&53u16.to_le_bytes(), &[0; 8])?;
    for (port, verdict) in [(53, XDP_DROP), (80, XDP_PASS)] {
        let mut frame = vec![0; 42];
        (frame[12], frame[14], frame[23], frame[37]) = (8, 0x45, 17, port);
        let found = instance.run_xdp("filter", &mut Packet::new(frame))?;
        assert_eq!(found as i32, verdict);
    }
    Ok(())
}
