//! Traps that leave a global subprogram.

use anyhow::Result;
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel};

use crate::support::*;

/// `check` gives 1000 / (x - 64), in a static function of its own.
fn with_check(major: u16, minor: u16) -> Result<(BpfModule, FuncId)> {
    let mut module = module_for(Target::for_kernel(KernelVersion::new(major, minor)));
    let divide = subprogram(&mut module, "divide", Linkage::Local, 1, |b, args| {
        let thousand = number(b, 1000);
        b.ins().udiv(thousand, args[0])
    })?;
    module.set_inline(divide, false)?;
    let check = module.declare_function("check", Linkage::Export, &signature(&[I64], &[I64]))?;
    module.build(check, |module, b, params| {
        let excess = b.ins().iadd_imm_s(params[0], -64);
        let result = call(module, b, divide, &[excess]);
        b.ins().return_(&[result]);
        Ok(())
    })?;
    Ok((module, check))
}

/// A program that gives 5 more than `check` of the first word of its context.
fn caller(module: &mut BpfModule, check: FuncId, section: &str) -> Result<()> {
    let id = module.declare_program(section, section, &signature(&[I64], &[I32]))?;
    Ok(module.build(id, |module, b, params| {
        let length = b.ins().uload32(TRUSTED, params[0], 0);
        let quotient = call(module, b, check, &[length]);
        let sum = b.ins().iadd_imm_u(quotient, 5);
        let result = b.ins().ireduce(I32, sum);
        b.ins().return_(&[result]);
        Ok(())
    })?)
}

#[test]
fn a_trap_ends_the_program_only_on_request() -> Result<()> {
    const TC_ACT_SHOT: u32 = 2;
    for (throws, own_value, after_trap) in [
        (false, None, 5),
        (true, None, TC_ACT_SHOT),
        (true, Some(77), 77),
    ] {
        let (mut module, check) = with_check(6, 7)?;
        if throws {
            module.set_throws(check)?;
        }
        if let Some(value) = own_value {
            module.set_trap_value(check, value)?;
        }
        caller(&mut module, check, "tc")?;
        let compiled = module.finish()?;
        for (length, expected) in [(74, 105), (64, after_trap)] {
            let packet = vec![0; length];
            assert_eq!(
                compiled
                    .interpreter()?
                    .run_skb("tc", &mut Packet::new(packet.clone()))?,
                expected
            );
            for guest in [Kernel::V6_12, Kernel::Newest].map(Kernel::guest) {
                let object = guest.load(&compiled.emit()?)?;
                assert_eq!(
                    object.program("tc")?.run(&Input::packet(&packet))?.value,
                    expected
                );
            }
        }
    }
    Ok(())
}

#[test]
fn what_the_kernel_would_refuse_is_an_error() -> Result<()> {
    let (mut old, check) = with_check(6, 6)?;
    assert!(
        old.set_throws(check)
            .unwrap_err()
            .to_string()
            .contains("6.7 or later")
    );

    type Addition = fn(&mut BpfModule, FuncId) -> Result<()>;
    let cases: [(Addition, &str); 4] = [
        (
            |module, check| caller(module, check, "socket"),
            "the section `socket`",
        ),
        (
            |module, check| caller(module, check, "xdp"),
            "different trap values",
        ),
        (
            |module, check| {
                program(module, "other", |module, b, _| {
                    Ok(function_address(module, b, check))
                })
                .map(drop)
            },
            "`check` is a callback",
        ),
        (
            |module, check| {
                let id = module.program("tidy", "tc", |b| {
                    b.on_trap(|_, _| ());
                    b.call(check, 3);
                    0
                })?;
                Ok(module.set_trap_value(id, 2)?)
            },
            "skip a cleanup",
        ),
    ];
    for (add, cause) in cases {
        let (mut module, check) = with_check(6, 12)?;
        module.set_throws(check)?;
        caller(&mut module, check, "tc")?;
        add(&mut module, check)?;
        let error = module.finish().unwrap_err().to_string();
        assert!(
            error.starts_with("`check`: it cannot throw") && error.contains(cause),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn the_header_asks_for_it() -> Result<()> {
    let text = "
;;! functions.check = { linkage = 'global', throws = true }
function %check(i64) -> i64 {
block0(v0: i64):
    trapz v0, user1
    return v0
}
function %add(i64) -> i64 {
    fn0 = %check(i64) -> i64
block0(v0: i64):
    v1 = call fn0(v0)
    v2 = iconst.i64 7
    v3 = iadd v1, v2
    return v3
}
; run: %add(3) == 10
; run: %add(0) traps";
    let report = clif_bpf::ClifFile::parse("throw.clif", text)?.test("6.12".parse().unwrap());
    assert_eq!(report.passed, 2);
    Ok(())
}
