//! Empty blocks and traps, wherever they are laid out.

use cranelift_bpf::asm::Inst;
use cranelift_bpf::codegen::ir::Function;
use cranelift_bpf::prelude::*;

use crate::{TRAPPED, compile, every_isa, parse, run};

const BLOCKS: [&str; 5] = [
    "block1:\n jump block2",
    "block2:\n trap user1",
    "block3:\n brif v1, block4, block5",
    "block4:\n v2 = iconst.i64 7\n return v2",
    "block5:\n v3 = iadd.i64 v1, v4\n return v3",
];

/// The function with its blocks in the `number`th of their 120 orders.
fn in_order(mut number: usize) -> Function {
    let mut text = String::from(
        "function %f(i64, i64) -> i64 {
         block0(v0: i64, v1: i64):
            v4 = iconst.i64 9
            brif v0, block1, block3\n",
    );
    let mut left = BLOCKS.to_vec();
    for count in (1..=left.len()).rev() {
        text += left.remove(number % count);
        text += "\n";
        number /= count;
    }
    parse(&(text + "}"))
}

#[test]
fn each_arm_keeps_its_result_in_every_order() {
    for isa in every_isa() {
        for order in 0..120 {
            let module = compile(BpfModule::new(isa.clone()), in_order(order));
            let results = [[1, 0], [0, 1], [0, 0]].map(|args| run(&module, &args));
            assert_eq!(
                results,
                [TRAPPED, 7, 9],
                "order {order}, {:?}",
                isa.target()
            );
        }
    }
}

#[test]
fn source_locations_do_not_change_the_code() {
    let ends_in_a_trap = parse(
        "function %f(i64, i64) -> i64 {\n block0(v0: i64, v1: i64):\n v2 = udiv v0, v1\n trap user1\n }",
    );
    let bodies: Vec<Function> = (0..120)
        .step_by(7)
        .map(in_order)
        .chain([ends_in_a_trap])
        .collect();
    for isa in every_isa() {
        for body in &bodies {
            let (mut module, mut located) = (BpfModule::new(isa.clone()), body.clone());
            let insts = body
                .layout
                .blocks()
                .flat_map(|block| body.layout.block_insts(block));
            for (line, inst) in (1..).zip(insts) {
                located.set_srcloc(inst, module.source_location("f.src", line, 1, "text"));
            }
            let (with, without) = (
                compile(module, located),
                compile(BpfModule::new(isa.clone()), body.clone()),
            );
            let code = &with.functions()[0];
            assert!(
                code.source_locations
                    .iter()
                    .any(|run| with.source_line(run.location).is_some())
            );
            assert_eq!(code.insts, without.functions()[0].insts);
            assert!(matches!(
                code.insts.last(),
                Some(Inst::Exit | Inst::Jump { .. })
            ));
            assert_eq!(run(&with, &[1, 1]), TRAPPED);
        }
    }
}
