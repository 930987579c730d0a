//! `memcpy` and its like in the packet, with a size that the packet gives.

use anyhow::{Context, Result};
use cranelift_bpf::codegen::ir::{ExtFuncData, ExternalName, LibCall};
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel, program_type};
use kernel_tests::Flat;

use crate::support::*;

const LENGTH: usize = 20;

/// With the type of the size, and that of any result.
const CALLS: [(LibCall, Type, &[Type]); 7] = [
    (LibCall::Memcpy, I64, &[]),
    (LibCall::Memmove, I8, &[I64]),
    (LibCall::Memset, I32, &[I64]),
    (LibCall::Memset, I64, &[]),
    (LibCall::Memcmp, I16, &[I32]),
    (LibCall::Memcmp, I64, &[I64]),
    (LibCall::Memcmp, I64, &[]),
];

/// Where the call writes, or what it compares with the bytes from 1 on. Only `memcpy` may not overlap.
fn offset(libcall: LibCall) -> usize {
    if libcall == LibCall::Memcpy { 12 } else { 3 }
}

/// Gives 1 more than the call's result, of which `memcmp` gives the sign and the others the offset.
fn write(
    b: &mut FunctionBuilder,
    context: Value,
    (libcall, ty, returns): (LibCall, Type, &[Type]),
    checks: bool,
) -> Value {
    let [start, end] = [0, 4].map(|field| b.ins().uload32(TRUSTED, context, field));
    let require = |b: &mut FunctionBuilder, past| {
        if checks {
            let is_short = b.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
            b.ins().trapnz(is_short, TrapCode::HEAP_OUT_OF_BOUNDS);
        }
    };
    let [to, from] = [offset(libcall), 1].map(|it| b.ins().iadd_imm_u(start, it as i64));
    require(b, from);
    let byte = b.ins().uload8(I64, TRUSTED, start, 0);
    let size = b.ins().band_imm_u(byte, 31);
    let past = b.ins().iadd(to, size);
    require(b, past);
    let second = match libcall {
        LibCall::Memset => b.ins().iconst(I8, 0xee),
        _ => from,
    };
    let size = if ty == I64 {
        size
    } else {
        b.ins().ireduce(ty, size)
    };
    let types = [I64, b.func.dfg.value_type(second), ty];
    let callee = ExtFuncData {
        name: ExternalName::LibCall(libcall),
        signature: b.import_signature(signature(&types, returns)),
        colocated: false,
        patchable: false,
    };
    let callee = b.import_function(callee);
    let call = b.ins().call(callee, &[to, second, size]);
    let result = match b.inst_results(call).first().copied() {
        None => number(b, 0),
        Some(order) if libcall == LibCall::Memcmp => {
            let is_greater = b.ins().icmp_imm_s(IntCC::SignedGreaterThan, order, 0);
            b.ins().uextend(I64, is_greater)
        }
        Some(pointer) => b.ins().isub(pointer, start),
    };
    b.ins().iadd_imm_u(result, 1)
}

fn expected((libcall, _, returns): (LibCall, Type, &[Type]), packet: &mut [u8]) -> u32 {
    let (to, size) = (offset(libcall), usize::from(packet[0]));
    let mut result = to;
    match libcall {
        LibCall::Memset => packet[to..][..size].fill(0xee),
        LibCall::Memcmp => result = (packet[to..][..size] > packet[1..][..size]).into(),
        _ => packet.copy_within(1..1 + size, to),
    }
    1 + (result * returns.len()) as u32
}

#[test]
fn they_load_with_a_check_or_with_guards() -> Result<()> {
    let settings = [(true, true), (true, false), (false, true)];
    for (kernel, (checks, optimises)) in Kernel::X86
        .into_iter()
        .flat_map(|kernel| settings.map(|it| (kernel, it)))
    {
        for call in CALLS {
            let place = format!("{call:?} on {kernel}, checks: {checks}, optimises: {optimises}");
            let isa = BpfIsa::for_target(kernel_tests::config(kernel.guest()).target());
            let mut module = BpfModule::new(isa.with_optimisation(optimises));
            module.set_guards(!checks);
            let module = finish(module, |_, b, context| Ok(write(b, context, call, checks)))?;
            assert!(module.warnings().is_empty(), "{place}");
            let flat = Flat::load(kernel.guest(), &module, "main", program_type::XDP)
                .context(place.clone())?;
            let most = LENGTH - offset(call.0);
            for size in [0, 1, 5, most, most + 1] {
                // The bytes that are compared first differ at the fourth.
                let mut packet = Vec::from_iter((0..LENGTH as u8).map(|it| it % 2 + it / 6));
                packet[0] = size as u8;
                let found = flat.program.run(&Input::packet(&packet))?;
                if size <= most {
                    let value = expected(call, &mut packet);
                    assert_eq!(
                        (found.value, found.packet),
                        (value, packet),
                        "{place}, {size}"
                    );
                } else if call.0 != LibCall::Memcmp || checks {
                    assert_eq!(found.value, 0, "{place}: it should trap");
                }
            }
        }
    }
    Ok(())
}
