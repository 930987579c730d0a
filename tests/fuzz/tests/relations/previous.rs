//! What an induction would prove, if it took something that changes for the same in each turn.

use cranelift_bpf::CompiledModule;
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;

use crate::table;

const TURNS: usize = 14;

fn compile(write: impl FnOnce(&mut FunctionBuilder, Value, DataId)) -> CompiledModule {
    let mut module = BpfModule::for_target(Target::default());
    let table = module
        .add_data("table", DataKind::Mutable, &[1; 256])
        .unwrap();
    crate::compile_program(module, |_, b, context| write(b, context, table))
}

fn run(compiled: &CompiledModule, packet: Vec<u8>) -> Option<u32> {
    let mut instance = compiled.interpreter().unwrap();
    instance.run_xdp("main", &mut Packet::new(packet)).ok()
}

/// The index is the difference of two inputs in a row.
fn write_rises(b: &mut FunctionBuilder, context: Value, table: DataId) {
    let flags = MemFlagsData::new().with_notrap();
    let (packet, zero) = (table::packet(b, context, TURNS), b.ins().iconst(I64, 0));
    let variables = [zero; 3].map(|it| table::variable(b, it));
    let [header, exit] = [(); 2].map(|()| b.create_block());
    b.ins().jump(header, &[]);

    b.switch_to_block(header);
    let [previous, sum, turn] = variables.map(|it| b.use_var(it));
    let at = b.ins().iadd(packet, turn);
    let input = b.ins().uload8(I64, flags, at, 0);
    let (base, rise) = (b.address_of(table), b.ins().isub(input, previous));
    let entry = b.ins().iadd(base, rise);
    let entry = b.ins().uload8(I64, flags, entry, 0);
    let (sum, turn) = (b.ins().iadd(sum, entry), b.ins().iadd_imm_s(turn, 1));
    for (variable, value) in variables.into_iter().zip([input, sum, turn]) {
        b.def_var(variable, value);
    }
    let goes_on = b
        .ins()
        .icmp_imm_s(IntCC::SignedLessThan, turn, TURNS as i64);
    b.ins().brif(goes_on, header, &[], exit, &[]);

    b.switch_to_block(exit);
    b.ins().return_(&[sum]);
}

#[test]
fn what_each_turn_loads_afresh_is_no_part_of_an_induction() {
    let compiled = compile(write_rises);
    assert_eq!(
        run(&compiled, (0..TURNS as u8).collect()),
        Some(TURNS as u32)
    );
    assert_eq!(run(&compiled, (0..TURNS as u8).rev().collect()), None);
}

/// Each turn takes 40 bytes if `length - taken` is as much, and then cuts 30 off the packet.
fn write_shrinking(b: &mut FunctionBuilder, context: Value) {
    let (flags, zero) = (MemFlagsData::new().with_notrap(), b.ins().iconst(I64, 0));
    let variables = [zero; 3].map(|it| table::variable(b, it));
    let [header, body, exit] = [(); 3].map(|()| b.create_block());
    b.ins().jump(header, &[]);

    b.switch_to_block(header);
    let [taken, sum, turn] = variables.map(|it| b.use_var(it));
    let [start, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
    let length = b.ins().isub(end, start);
    let left = b.ins().isub(length, taken);
    let has_room = b
        .ins()
        .icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, left, 40);
    b.ins().brif(has_room, body, &[], exit, &[]);

    b.switch_to_block(body);
    let at = b.ins().iadd(start, taken);
    let (byte, cut) = (b.ins().uload8(I64, flags, at, 39), b.ins().iconst(I64, -30));
    b.call_helper(Helper::XdpAdjustTail, &[context, cut]);
    let next = [
        b.ins().iadd_imm_s(taken, 40),
        b.ins().iadd(sum, byte),
        b.ins().iadd_imm_s(turn, 1),
    ];
    for (variable, value) in variables.into_iter().zip(next) {
        b.def_var(variable, value);
    }
    let goes_on = b
        .ins()
        .icmp_imm_s(IntCC::SignedLessThan, next[2], TURNS as i64);
    b.ins().brif(goes_on, header, &[], exit, &[]);

    b.switch_to_block(exit);
    let result = b.use_var(variables[1]);
    b.ins().return_(&[result]);
}

#[test]
fn a_packet_that_shrinks_is_no_part_of_an_induction() {
    let compiled = compile(|b, context, _| write_shrinking(b, context));
    assert_eq!(run(&compiled, vec![1; 80]), Some(1));
    assert_eq!(run(&compiled, vec![1; 60]), None);
}
