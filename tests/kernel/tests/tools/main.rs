//! What is written with `cranelift_bpf::build`, in real kernels.

mod arguments;
mod cleanups;
mod snoop;
mod tutorial;

use cranelift_bpf::btf::Btf;
use guest::Kernel;

const KERNELS: [Kernel; 2] = [Kernel::V6_1, Kernel::V6_12];

fn types_of(kernel: Kernel) -> Btf {
    Btf::parse(&kernel.guest().vmlinux_btf().unwrap()).unwrap()
}

fn output_of(command: &mut std::process::Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}
