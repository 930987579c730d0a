//! Writes an object to standard output. The benchmark reports the size of this program.

use std::error::Error;
use std::io::Write;

use cranelift_bpf::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    // The target is chosen at run time, so that the code for every target stays in the program.
    let cpu = std::env::args()
        .nth(1)
        .map_or(Ok(Cpu::V3), |text| text.parse())?;
    let mut module = BpfModule::for_target(Target::for_cpu(cpu));
    let program = module.declare_program("pass", "xdp", &signature(&[I64], &[I32]))?;
    module.build(program, |_, builder, _| {
        let verdict = builder.ins().iconst(I32, 2);
        builder.ins().return_(&[verdict]);
        Ok(())
    })?;
    Ok(std::io::stdout().write_all(&module.finish()?.emit()?)?)
}
