//! A trap gives back what is held, so the verifier takes the program, and its handler learns of it.

use anyhow::Result;
use cranelift_bpf::BpfIsa;
use cranelift_bpf::build::Shape::{SpinLock, U8, U32, U64};
use cranelift_bpf::build::verdict::XDP_PASS;
use cranelift_bpf::build::{Body, trap_name};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel};

type Holder = fn(&mut Body, &dyn Fn(&mut Body));

const HOLDERS: [(&str, Holder, (u16, u16)); 3] = [
    (
        "a record",
        |b, inside| {
            let ring = b.module.ring_buffer("ring", 4096).unwrap();
            b.emit(ring, U64, |b, _| inside(b));
        },
        (5, 10),
    ),
    (
        "a lock",
        |b, inside| {
            let value = b
                .module
                .record("locked", &[("lock", SpinLock), ("count", U32)])
                .unwrap();
            let map = b
                .module
                .map("locks", MapType::Array, U32, value, 1)
                .unwrap();
            let value = b.lookup(map, 0);
            b.exit_unless(value, 9);
            let lock = b.field(value, "lock");
            b.locked(lock, inside);
        },
        (5, 10),
    ),
    (
        "an iterator and a record",
        |b, inside| {
            let (numbers, ring) = (
                b.module.declare_number_iterator().unwrap(),
                b.module.ring_buffer("ring", 4096).unwrap(),
            );
            b.for_each(numbers, (0, 3), |b, _| b.emit(ring, U64, |b, _| inside(b)));
        },
        (6, 12),
    ),
];

/// Divides 84 by the packet's first byte, two calls down. With guards, the second is an index too.
fn compile(isa: BpfIsa, holder: Holder, has_scratch: bool) -> Result<CompiledModule> {
    let mut module = BpfModule::new(isa);
    module.set_license("GPL");
    module.set_guards(true);
    let outcome = module.record(
        "outcome",
        &[("code", U8), ("line", U8), ("quotient", U8), ("table", U8)],
    )?;
    let outcome = module.global("outcome", DataKind::Mutable, outcome)?;
    let divide = module.function("divide", &[I64], &[I64], |b, args| {
        b.at_line("tool.x", 7, "84 / n");
        let (cell, dividend) = (b.temporary(U64), b.value(84));
        b.set(cell, "", dividend);
        let dividend = b.volatile_load(I64, cell.address());
        b.ins().udiv(dividend, args[0])
    })?;
    let outer = module.function("outer", &[I64], &[I64], |b, args| b.call(divide, args[0]))?;
    [divide, outer]
        .into_iter()
        .try_for_each(|id| module.set_inline(id, false))?;
    if has_scratch {
        module.use_scratch(divide, 8)?;
    }
    module.program("main", "xdp", |b| {
        let outcome = b.global(outcome);
        b.on_trap(|b, trap| {
            b.set(outcome, "code", trap.code);
            b.set(outcome, "line", trap.line);
        });
        let (start, _) = b.packet();
        let [divisor, index] = [0, 1].map(|offset| b.load_network(U8, start, offset));
        holder(b, &|b| {
            let quotient = b.call(outer, divisor)[0];
            b.set(outcome, "quotient", quotient);
            b.at_line("tool.x", 9, "table[i] = 0");
            let address = b.ins().iadd(outcome.address(), index);
            let cell = b.place(address, U8);
            b.set(cell, "", 0);
        });
        XDP_PASS
    })?;
    Ok(module.finish()?)
}

#[test]
fn a_trap_two_calls_down_or_in_a_guard_releases_and_is_reported() -> Result<()> {
    let cases = [
        ([2, 3], 2, "trap 0 at line 0, 42"),
        ([0, 3], 0, "division by zero at line 7, 0"),
        ([4, 200], 0, "access out of bounds at line 9, 21"),
    ];
    let describe = |it: &[u8]| format!("{} at line {}, {}", trap_name(it[0]), it[1], it[2]);
    for (guest, (name, holder, first)) in Kernel::X86
        .map(Kernel::guest)
        .into_iter()
        .flat_map(|it| HOLDERS.map(|holder| (it, holder)))
    {
        let (major, minor) = guest.version();
        for optimises in [true, false]
            .into_iter()
            .filter(|_| guest.version() >= first)
        {
            let isa = BpfIsa::for_target(Target::for_kernel(KernelVersion::new(major, minor)));
            let compiled = compile(isa.with_optimisation(optimises), holder, name == "a record")?;
            let place = format!("{name} on {}, optimised: {optimises}", guest.kernel());
            let object = guest
                .load(&compiled.emit()?)
                .map_err(|error| error.context(place.clone()))?;
            for (bytes, verdict, expected) in cases {
                let packet = [&bytes[..], &[0; 30]].concat();
                object.map(".bss")?.set(&[0; 4], &[0; 4])?;
                assert_eq!(
                    object.program("main")?.run(&Input::packet(&packet))?.value,
                    verdict,
                    "{place}"
                );
                assert_eq!(
                    describe(&object.map(".bss")?.get(&[0; 4])?.unwrap()),
                    expected,
                    "{place}"
                );
                if first < (6, 12) {
                    let mut instance = compiled.interpreter()?;
                    assert_eq!(
                        instance.run_xdp("main", &mut Packet::new(packet))?,
                        verdict,
                        "{place}"
                    );
                    assert_eq!(describe(instance.data("outcome")?), expected, "{place}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_trap_destroys_the_iterator_of_a_plain_builder() -> Result<()> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    let numbers = module.declare_number_iterator()?;
    let program = module.declare_program("main", "xdp", &signature(&[I64], &[I32]))?;
    module.build(program, |module, b, _| {
        let args = [0, 3].map(|number| b.ins().iconst(I32, number));
        numbers.for_each(module, b, &args, |_, b, element, _| {
            let number = b.ins().load(I32, MemFlagsData::trusted(), element, 0);
            b.ins().trapnz(number, TrapCode::unwrap_user(1));
            Ok(())
        })?;
        b.ins().return_(&args[1..]);
        Ok(())
    })?;
    let object = Kernel::V6_12.guest().load(&module.finish()?.emit()?)?;
    assert_eq!(
        object.program("main")?.run(&Input::packet(&[0; 32]))?.value,
        0
    );
    Ok(())
}
