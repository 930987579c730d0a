//! An index that is the difference of two inputs in a row. An induction that took the newer one
//! for the same in each turn would find it positive.

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;

use crate::table;

const TURNS: usize = 14;

fn write(b: &mut FunctionBuilder, context: Value, table: DataId) {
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
    let mut module = BpfModule::for_target(Target::default());
    let table = module
        .add_data("table", DataKind::Mutable, &[1; 256])
        .unwrap();
    let id = module.declare_program("main", "xdp", &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |_, b, params| {
        write(b, params[0], table);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    let mut run = |inputs: Vec<u8>| instance.run_xdp("main", &mut Packet::new(inputs)).ok();
    assert_eq!(run((0..TURNS as u8).collect()), Some(TURNS as u32));
    assert_eq!(run((0..TURNS as u8).rev().collect()), None);
}
