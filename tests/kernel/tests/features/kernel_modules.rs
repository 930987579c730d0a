//! A kernel module's functions and types, from a flat image.

use anyhow::Result;
use cranelift_bpf::Bindings;
use cranelift_bpf::btf::Btf;
use cranelift_bpf::prelude::*;
use guest::{Guest, Input, Kernel, RawProgram, program_type};

use crate::support::{call, function_address, new_module, when};

#[test]
fn an_image_calls_a_module_and_finds_its_fields() -> Result<()> {
    let guest = Guest::boot(Kernel::V6_12)?;
    guest.install("insmod")?;
    for needed in ["udp_tunnel", "ip6_udp_tunnel", "ip_tunnel"] {
        guest.load_module(needed)?;
    }
    let descriptor = guest.load_module("fou")?;
    let vmlinux = guest.vmlinux_btf()?;
    let kernel = Btf::parse(&vmlinux)?;
    let fou = Btf::parse_module(&vmlinux, &guest.read_file("/sys/kernel/btf/fou")?)?;
    assert!(kernel.find_struct("bpf_fou_encap").is_err());

    let mut module = new_module();
    let get =
        module.declare_kernel_function("bpf_skb_get_fou_encap", &fou, Extern::kernel().weak())?;
    // The module has `dport` second.
    let port = module.types_mut().unsigned(2);
    let own = module
        .types_mut()
        .structure("bpf_fou_encap___own", &[("dport", port)])?;
    let offset = module.declare_field_offset(own, "dport")?;
    let main = module.declare_program("main", "tc", &signature(&[I64], &[I32]))?;
    module.build(main, |module, b, params| {
        let exists = function_address(module, b, get);
        let error = when(b, exists, |b| {
            let zero = b.ins().iconst(I32, 0);
            let buffer = b.address_of_copy(zero);
            let error = call(module, b, get, &[params[0], buffer]);
            b.ins().sextend(I64, error)
        });
        let offset = module.declare_data_in_func(offset, b.func);
        let offset = b.ins().symbol_value(I64, offset);
        let hundreds = b.ins().imul_imm_u(offset, 100);
        let sum = b.ins().isub(hundreds, error);
        let result = b.ins().ireduce(I32, sum);
        b.ins().return_(&[result]);
        Ok(())
    })?;
    let compiled = module.finish()?;

    let load = |bindings: &Bindings| {
        let image = compiled.link("main", bindings)?;
        assert_eq!(image.warnings, []);
        guest.load_raw(&RawProgram {
            kind: program_type::SCHED_CLS,
            code: &image.bytes(),
            license: &image.license,
            fd_array: &image.fd_array,
            ..RawProgram::default()
        })
    };
    let bindings = Bindings::new().kernel_types(&kernel);
    assert!(
        load(&bindings).is_err(),
        "the field is not in the kernel itself"
    );
    let program = load(&bindings.kernel_module(&fou, descriptor.fd()))?;
    // A packet that came through no tunnel gives `-EINVAL`.
    assert_eq!(program.run(&Input::packet(&[0; 64]))?.value, 200 + 22);
    Ok(())
}
