//! The stack arguments and the sixteen frames of Linux 7.2.

use anyhow::Result;
use cranelift_bpf::asm::Inst;
use cranelift_bpf::btf::{Param, Type};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel, program_type};
use kernel_tests::Flat;

use crate::support::*;

fn for_linux(major: u16, minor: u16) -> BpfModule {
    module_for(Target::for_kernel(KernelVersion::new(major, minor)))
}

/// The result of `main` in the interpreter, which libbpf's load and a flat one must both repeat.
fn result(compiled: &CompiledModule) -> Result<u32> {
    let (guest, input) = (Kernel::Newest.guest(), Input::packet(&[0; 64]));
    let expected = compiled
        .interpreter()?
        .run_xdp("main", &mut Packet::new(vec![0; 64]))?;
    assert_eq!(
        guest
            .load(&compiled.emit()?)?
            .program("main")?
            .run(&input)?
            .value,
        expected
    );
    let flat = Flat::load(guest, compiled, "main", program_type::XDP)?;
    assert_eq!(flat.program.run(&input)?.value, expected);
    Ok(expected)
}

/// `outer` passes its arguments on in reverse, twice. `inner` weighs each by its place, and the
/// last is the address of its number. Both have a prototype of their own.
fn relay(mut module: BpfModule, count: usize) -> Result<CompiledModule> {
    let inner = subprogram(&mut module, "inner", Linkage::Local, count, |b, args| {
        let last = b.ins().load(I64, TRUSTED, args[count - 1], 0);
        args[..count - 1].iter().fold(last, |sum, &arg| {
            let scaled = b.ins().imul_imm_u(sum, 3);
            b.ins().iadd(scaled, arg)
        })
    })?;
    let outer = module.declare_function(
        "outer",
        Linkage::Local,
        &signature(&vec![I64; count], &[I64]),
    )?;
    module.build(outer, |module, b, params| {
        let mut args = Vec::from_iter(params.iter().rev().copied());
        args[count - 1] = b.address_of_copy(params[0]);
        args[0] = call(module, b, inner, &args);
        let result = call(module, b, inner, &args);
        b.ins().return_(&[result]);
        Ok(())
    })?;
    let result = module.types_mut().signed(8);
    let params = vec![Param::new("", result); count];
    let prototype = module.types_mut().add(Type::Prototype { result, params });
    for id in [inner, outer] {
        module.set_inline(id, false)?;
        module.set_prototype(id, prototype)?;
    }
    finish(module, |module, b, _| {
        let args = Vec::from_iter((1..=count).map(|number| hidden(b, number as i64)));
        Ok(call(module, b, outer, &args))
    })
}

#[test]
fn six_to_twelve_arguments_go_through_r11_and_others_as_before() -> Result<()> {
    for count in [5, 6, 7, 12, 13] {
        let weigh = |first: u32| {
            (2..count)
                .rev()
                .fold(3 + first, |sum, arg| sum.wrapping_mul(3).wrapping_add(arg))
        };
        for (module, has_them) in [
            (for_linux(7, 2), (6..=12).contains(&count)),
            (for_linux(7, 1), false),
        ] {
            let compiled = relay(module, count as usize)?;
            let inner = compiled.function("inner").unwrap();
            assert_eq!(
                inner
                    .insts
                    .iter()
                    .any(|it| matches!(it, Inst::LoadArgument { .. })),
                has_them
            );
            assert_eq!(result(&compiled)?, weigh(weigh(count)), "{count} arguments");
        }
    }
    Ok(())
}

#[test]
fn a_module_with_a_tail_call_keeps_its_arguments_in_the_frame() -> Result<()> {
    let mut module = for_linux(7, 2);
    let table = module.declare_map("table", MapDefinition::new(MapType::ProgArray, 4, 4, 1))?;
    let last = module.declare_function("last", Linkage::Local, &signature(&[I64; 6], &[I64]))?;
    module.build(last, |module, b, params| {
        let table = module.declare_data_in_func(table, b.func);
        let (table, index) = (b.ins().symbol_value(I64, table), b.ins().iconst(I32, 0));
        b.call_helper(Helper::TailCall, &[params[0], table, index]);
        b.ins().return_(&[params[5]]);
        Ok(())
    })?;
    let compiled = finish(module, |module, b, context| {
        let nine = hidden(b, 9);
        Ok(call(
            module,
            b,
            last,
            &[context, nine, nine, nine, nine, nine],
        ))
    })?;
    assert_eq!(result(&compiled)?, 9);
    Ok(())
}

#[test]
fn a_chain_keeps_sixteen_frames() -> Result<()> {
    for (mut module, frames) in [(for_linux(7, 2), 16), (for_linux(7, 1), 8)] {
        let mut below = None;
        for depth in 0..20 {
            let id = module.declare_function(
                &format!("f{depth}"),
                Linkage::Local,
                &signature(&[I64], &[I64]),
            )?;
            module.set_inline(id, false)?;
            module.build(id, |module, b, params| {
                let x = below.map_or(params[0], |below| call(module, b, below, params));
                let sum = b.ins().iadd_imm_u(x, 2);
                b.ins().return_(&[sum]);
                Ok(())
            })?;
            below = Some(id);
        }
        let compiled = finish(module, |module, b, _| {
            let one = hidden(b, 1);
            Ok(call(module, b, below.unwrap(), &[one]))
        })?;
        assert_eq!(
            compiled
                .functions()
                .iter()
                .filter(|it| !it.is_inlined)
                .count(),
            frames
        );
        assert_eq!(result(&compiled)?, 41);
    }
    Ok(())
}
