//! Values that the kernel hands to a program: a kfunc's bool, and a probed function's registers.

use anyhow::Result;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel};

use crate::{KERNELS, Workshop, object};

/// Makes a dynptr, and returns whether it is null.
pub const IS_NULL: &str = ";;! license = 'GPL'
;;! programs.is_null.section = 'xdp'
;;! data.bytes = { kind = 'mutable', size = 16 }
;;! types.bpf_dynptr = { struct = { opaque = '[u64; 2]' } }
;;! [externs.bpf_dynptr_is_null]
;;! kernel = true
;;! returns = 'bool'
;;! prototype = { params = { p = '*const bpf_dynptr' }, result = 'bool' }
function %is_null(i64) -> i32 {
    ss0 = explicit_slot 16, align = 8
    gv0 = symbol %bytes
    fn0 = %bpf_dynptr_from_mem(i64, i32, i64, i64) -> i64
    fn1 = %bpf_dynptr_is_null(i64) -> i8 uext
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = iconst.i32 16
    v3 = iconst.i64 FLAGS
    v4 = stack_addr.i64 ss0
    v5 = call fn0(v1, v2, v3, v4)
    v6 = call fn1(v4)
    v7 = uextend.i32 v6
    return v7
}";

#[test]
fn a_bool_kfunc_that_leaves_garbage_gives_0_or_1() -> Result<()> {
    let run = |text: &str| -> Result<u32> {
        let loaded = Kernel::V6_12.guest().load(&object(text)?)?;
        Ok(loaded
            .program("is_null")?
            .run(&Input::packet(&[0; 14]))?
            .value)
    };
    // Any flag makes the helper fail, and leave a null dynptr.
    let (valid, null) = (IS_NULL.replace("FLAGS", "0"), IS_NULL.replace("FLAGS", "1"));
    assert_eq!((run(&valid)?, run(&null)?), (0, 1));

    let whole_register = null
        .replace(";;! returns = 'bool'\n", "")
        .replace("i8 uext", "i32")
        .replace("v7 = uextend.i32 v6", "v7 -> v6");
    assert!(
        run(&whole_register)? > 0xff,
        "this kernel leaves no garbage, so the test shows nothing"
    );
    Ok(())
}

const PROBED: &str = "
#include <sys/syscall.h>
#include <unistd.h>
long probed(long a, long b, long c, long d, long e, long f) {
    syscall(SYS_sendto, a, b, c, d, e, f);
    return -a;
}
int main(void) { return probed(7001, 7002, 7003, 7004, 7005, 7006) != -7001; }
";

/// A program that stores six arguments, or else the result.
fn recorder(section: &str, is_return: bool) -> Result<Vec<u8>> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    let seen = module.add_data("seen", DataKind::Mutable, &[0; 48])?;
    let program = module.declare_program("record", section, &signature(&[I64], &[I32]))?;
    module.build(program, |_, b, params| {
        let seen = b.address_of(seen);
        for index in 0..if is_return { 1 } else { 6 } {
            let value = match is_return {
                true => b.probe_result(ProbeArch::X86_64, params[0]),
                false => b.probe_argument(ProbeArch::X86_64, params[0], index)?,
            };
            b.ins()
                .store(MemFlagsData::trusted(), value, seen, 8 * index as i32);
        }
        let zero = b.ins().iconst(I32, 0);
        b.ins().return_(&[zero]);
        Ok(())
    })?;
    Ok(module.finish()?.emit()?)
}

#[test]
fn kprobes_and_uprobes_see_arguments_and_results() -> Result<()> {
    let workshop = Workshop::with(&[("probed.c", PROBED.as_bytes())])?;
    workshop.run("clang-22 probed.c -o probed")?;
    let arguments = [7001, 7002, 7003, 7004, 7005, 7006];
    let bad_descriptor = i64::from(-9i32 as u32);
    for kernel in KERNELS {
        let guest = kernel.guest();
        guest.install(workshop.path("probed"))?;
        for (section, expected) in [
            ("kprobe/__sys_sendto", &arguments[..]),
            ("kretprobe/__sys_sendto", &[bad_descriptor]),
            ("uprobe//bin/probed:probed", &arguments),
            ("uretprobe//bin/probed:probed", &[-7001]),
        ] {
            let loaded = guest.load(&recorder(section, expected.len() == 1)?)?;
            loaded.attach("record")?;
            guest.run(&["probed"])?.success()?;
            let bytes = loaded.map(".bss")?.get(&[0; 4])?.unwrap();
            let mut seen: Vec<_> = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| i64::from_le_bytes(word))
                .collect();
            // The kernel's function returns an int.
            if section.starts_with("kretprobe") {
                seen[0] &= 0xffff_ffff;
            }
            assert_eq!(&seen[..expected.len()], expected, "{section} on {kernel}");
        }
    }
    Ok(())
}
