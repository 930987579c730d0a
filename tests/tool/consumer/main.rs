//! A new user's first program: it must build with `cranelift-bpf` as its only dependency.

use cranelift_bpf::prelude::*;

fn main() -> Result<(), cranelift_bpf::Error> {
    let mut module = BpfModule::for_target(Target::default());
    let square =
        module.declare_program("square", "raw_tp/sys_enter", &signature(&[I64], &[I64]))?;
    module.build(square, |_, b, params| {
        let product = b.ins().imul(params[0], params[0]);
        b.ins().return_(&[product]);
        Ok(())
    })?;
    let compiled = module.finish()?;
    assert!(compiled.emit()?.starts_with(b"\x7fELF"));
    println!("{}", compiled.interpreter()?.run("square", &[12])?);
    Ok(())
}
