//! Prints the assembly of the README's program.

use cranelift_bpf::build::verdict::{XDP_DROP, XDP_PASS};
use cranelift_bpf::prelude::*;

fn main() -> cranelift_bpf::Result<()> {
    let mut module = BpfModule::for_target(Target::default());
    module.program("drop_runts", "xdp", |b| {
        let (start, end) = b.packet();
        let is_whole = b.has_bytes(start, 60, end);
        b.exit_if(is_whole, XDP_PASS);
        XDP_DROP
    })?;
    let compiled = module.finish()?; // `compiled.emit()` gives an ELF object
    print!("{}", compiled.listing(&compiled.functions()[0]));
    Ok(())
}
