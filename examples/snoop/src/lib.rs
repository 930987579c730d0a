//! The BPF sides of three classic tools. Each module has a function that adds its programs.

pub mod execsnoop;
pub mod opensnoop;
pub mod runqlat;

use cranelift_bpf::btf::Btf;
use cranelift_bpf::{BpfModule, CompiledModule, Result, Target};

/// Compiles a tool with the types of `kernel`. The object runs on other kernels too.
pub fn compile(tool: fn(&mut BpfModule) -> Result<()>, kernel: Btf) -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    module.set_kernel_types(kernel);
    tool(&mut module)?;
    module.finish()
}
