//! Branches beyond the 16 bits of a jump's offset, with the long jump and without it.

use std::fmt::Write;

use anyhow::{Context, Result};
use clif_bpf::{ClifFile, Garbage, WRAPPER};
use cranelift_bpf::asm::Inst;
use guest::{Input, Kernel, program_type};
use kernel_tests::Flat;

/// `%far(x, skip)` goes twice round a loop whose body is `steps` times three slots, with a wide
/// constant in each step, unless it jumps over the whole loop.
fn far(steps: u64) -> Result<ClifFile> {
    let mut body = String::new();
    let mut round = Vec::new();
    for step in 0..steps {
        let (x, constant) = (
            10 + 2 * step,
            (step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15),
        );
        let opcode = ["bxor", "iadd"][step as usize % 2];
        writeln!(body, "v{} = iconst.i64 {constant:#x}", x + 1)?;
        writeln!(body, "v{} = {opcode} v{x}, v{}", x + 2, x + 1)?;
        round.push((
            [std::ops::BitXor::bitxor, u64::wrapping_add][step as usize % 2],
            constant,
        ));
    }
    let twice = round.iter().chain(&round);
    let expected = twice.fold(7, |x, (operation, constant)| operation(x, *constant));
    let last = 10 + 2 * steps;
    let text = format!(
        "function %far(i64, i64) -> i64 {{
        block0(v0: i64, v1: i64):
            v2 = iconst.i64 2
            brif v1, block2(v0), block1(v0, v2)
        block1(v10: i64, v3: i64):
            {body}
            v4 = iconst.i64 1
            v5 = isub v3, v4
            brif v5, block1(v{last}, v5), block2(v{last})
        block2(v6: i64):
            return v6
        }}
        ; run: %far(7, 1) == 7
        ; run: %far(7, 0) == {expected:#x}"
    );
    Ok(ClifFile::parse("far", &text)?)
}

#[test]
fn long_branches_go_both_ways() -> Result<()> {
    // Within the reach of a short jump, just beyond it, and far beyond it.
    for steps in [10_900, 10_923, 13_334] {
        let file = far(steps)?;
        for kernel in [Kernel::V5_10, Kernel::V6_1, Kernel::V6_12, Kernel::S390x] {
            let (guest, config) = (kernel.guest(), kernel_tests::config(kernel.guest()));
            let place = format!("[{config}] {steps} steps");
            let module = file.compile_wrapper("far", &config.into())?;
            let code = module.function("far").context("no function")?;
            assert!(code.slots() as u64 > 3 * steps, "{place}");
            let has_long_jump = code
                .insts
                .iter()
                .any(|inst| matches!(inst, Inst::JumpLong { .. }));
            assert_eq!(
                has_long_jump,
                kernel == Kernel::V6_12 && steps > 10_900,
                "{place}"
            );

            let flat =
                Flat::load(guest, &module, WRAPPER, program_type::XDP).context(place.clone())?;
            for line in file.run_lines() {
                let line = line?;
                let packet = line.call().packet(Garbage::BOTH[0]);
                let output = flat.program.run(&Input::packet(&packet))?;
                let ending = line.call().ending(output.value, &output.packet);
                assert_eq!(
                    ending.and_then(|ending| line.judge(&ending)),
                    Ok(()),
                    "{place}"
                );
            }
        }
    }
    Ok(())
}
