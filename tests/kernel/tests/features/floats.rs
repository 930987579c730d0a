//! Floats, of which the verifier knows nothing.

use anyhow::Result;
use cranelift_bpf::btf::{Param, Type};
use cranelift_bpf::codegen::ir::types::{F32, F64};
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel, program_type};
use kernel_tests::Flat;

use crate::support::*;

/// It comes from the packet, so the verifier does not know it.
fn first_word(b: &mut FunctionBuilder, context: Value) -> Value {
    let [start, end] = [0, 4].map(|field| b.ins().uload32(TRUSTED, context, field));
    let past = b.ins().iadd_imm_u(start, 8);
    let is_short = b.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
    b.ins().trapnz(is_short, TrapCode::HEAP_OUT_OF_BOUNDS);
    b.ins().load(F64, TRUSTED, start, 0)
}

/// Gives the low half of the result, and how many instructions the verifier processed.
fn run(kernel: Kernel, module: &CompiledModule, x: f64) -> Result<(u32, u64)> {
    let flat = Flat::load(kernel.guest(), module, "main", program_type::XDP)?;
    let output = flat
        .program
        .run(&Input::packet(&x.to_le_bytes().repeat(2)))?;
    Ok((output.value, flat.program.processed().unwrap_or(u64::MAX)))
}

#[test]
fn a_hundred_dependent_operations_load() -> Result<()> {
    for kernel in Kernel::X86 {
        let module = module_for(kernel_tests::config(kernel.guest()).target());
        let module = finish(module, |_, b, context| {
            let x = first_word(b, context);
            let mut value = x;
            for step in 0..100 {
                let constant = b.ins().f64const(1. + f64::from(step) / 7.);
                value = match step % 6 {
                    0 => b.ins().fadd(value, constant),
                    1 => b.ins().fmul(value, x),
                    2 => b.ins().sqrt(value),
                    3 => b.ins().fdiv(value, constant),
                    4 => b.ins().fma(value, x, constant),
                    _ => b.ins().fsub(value, x),
                };
            }
            Ok(b.ins().bitcast(I64, MemFlagsData::new(), value))
        })?;
        let x = 1.2345f64;
        let expected = (0..100).fold(x, |value, step| {
            let constant = 1. + f64::from(step) / 7.;
            match step % 6 {
                0 => value + constant,
                1 => value * x,
                2 => value.sqrt(),
                3 => value / constant,
                4 => value.mul_add(x, constant),
                _ => value - x,
            }
        });
        let (found, processed) = run(kernel, &module, x)?;
        println!("{kernel}: {processed} processed");
        assert!(expected.is_normal());
        assert_eq!(found, expected.to_bits() as u32, "{kernel}");
        // The verifier walks each routine once for each call.
        assert!(processed < 30_000, "{kernel}: {processed} processed");
    }
    Ok(())
}

#[test]
fn a_global_function_takes_and_gives_floats() -> Result<()> {
    for (kernel, has_prototype) in Kernel::X86
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut module = module_for(kernel_tests::config(kernel.guest()).target());
        let scale =
            module.declare_function("scale", Linkage::Export, &signature(&[F64, F32], &[F64]))?;
        module.build(scale, |_, b, params| {
            let factor = b.ins().fpromote(F64, params[1]);
            let product = b.ins().fmul(params[0], factor);
            b.ins().return_(&[product]);
            Ok(())
        })?;
        if has_prototype {
            let types = module.types_mut();
            let [float, double] = [("float", 4), ("double", 8)].map(|(name, size)| {
                let name = name.into();
                types.add(Type::Float { name, size })
            });
            let prototype = types.add(Type::Prototype {
                result: double,
                params: vec![Param::new("x", double), Param::new("factor", float)],
            });
            module.set_prototype(scale, prototype)?;
        }
        let module = finish(module, |module, b, context| {
            let (x, factor) = (first_word(b, context), b.ins().f32const(2.5));
            let scaled = call(module, b, scale, &[x, factor]);
            Ok(b.ins().fcvt_to_uint_sat(I64, scaled))
        })?;
        assert_eq!(run(kernel, &module, 100.5)?.0, 251, "{kernel}");
    }
    Ok(())
}
