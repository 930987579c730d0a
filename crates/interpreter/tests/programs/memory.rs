//! Bounds, byte order and garbage.

use cranelift_bpf_asm::{SwapKind, SwapSize};

use crate::*;

#[test]
fn memory_and_swaps_follow_the_byte_order() {
    let swap = Inst::Swap {
        kind: SwapKind::ToBig,
        size: SwapSize::H,
        dst: R0,
    };
    let program = [
        store(Size::W, R10, -4, 0x1122_3344),
        load(Size::H, R0, R10, -4),
        swap,
    ];
    let results = ORDERS.map(|order| run(&mut Machine::new(order), &program, &[]));
    assert_eq!(results, [Ok(0x4433), Ok(0x1122)]);
}

#[test]
fn the_stack_has_512_bytes() {
    assert!(run(&mut machine(), &[store(Size::B, R10, -512, 0)], &[]).is_ok());
    for offset in [-513, -3, 0] {
        let fault = run(
            &mut machine(),
            &[set(R0, 0), store(Size::W, R10, offset, 0)],
            &[],
        );
        let expected = format!(
            "slot 1: write of 4 bytes at offset {offset} of the stack, which spans -512..0"
        );
        assert_eq!(fault.unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_32_bit_move_destroys_a_pointer() {
    let cut = Inst::Mov {
        width: Width::W32,
        dst: R1,
        src: Operand::Reg(R10),
    };
    let result = run(&mut machine(), &[cut, load(Size::B, R0, R1, -1)], &[]);
    assert!(matches!(cause(result), Cause::NotAPointer { .. }));
}

#[test]
fn what_was_never_set_differs_between_runs() {
    for program in [
        &[load(Size::DW, R0, R10, -8)][..],
        &[mov(R0, R2)],
        &[mov(R0, R6)],
        &[set(R5, 1), helper(5), mov(R0, R5)],
    ] {
        let mut machine = machine();
        let [first, second] = [(); 2].map(|()| run(&mut machine, program, &[1]).unwrap());
        assert_ne!(first, second);
    }
}

#[test]
fn misalignment_faults_on_request() {
    let (mut machine, program) = (machine(), [store(Size::W, R10, -6, 0)]);
    assert!(run(&mut machine, &program, &[]).is_ok());
    machine.settings_mut().check_alignment = true;
    assert!(matches!(
        cause(run(&mut machine, &program, &[])),
        Cause::Misaligned { .. }
    ));
}

#[test]
fn a_freed_buffer_is_gone() {
    let (mut machine, program) = (machine(), [store(Size::B, R1, 1, 7)]);
    let address = buffer(&mut machine, &[0, 0]);
    run(&mut machine, &program, &[address]).unwrap();
    assert_eq!(machine.memory_mut().free(address), Some(vec![0, 7]));
    assert!(matches!(
        cause(run(&mut machine, &program, &[address])),
        Cause::NotAPointer { .. }
    ));
}

#[test]
fn read_only_data_is_set_by_the_host_alone() {
    let mut machine = machine();
    let spec = MapSpec::new(MapKind::Array, 4, 2, 1).with_flags(MapSpec::READ_ONLY);
    let id = machine.create_map(spec).unwrap();
    machine.map(id).set(&[0; 4], &[5, 6]).unwrap();
    let address = wide(R1, WideImm::MapValueByFd { fd: 0, offset: 1 });
    assert_eq!(
        run(&mut machine, &[address, load(Size::B, R0, R1, 0)], &[]),
        Ok(6)
    );
    let result = run(&mut machine, &[address, store(Size::B, R1, 0, 0)], &[]);
    assert!(matches!(cause(result), Cause::ReadOnly { .. }));
}

#[test]
fn loading_refuses_code_that_points_nowhere() {
    let constant = wide(R0, WideImm::Value(0));
    for (inst, expected) in [
        (Inst::Jump { offset: -2 }, Cause::NoInstruction(1)),
        (call(1), Cause::NoInstruction(4)),
        (set(R10, 0), Cause::FramePointerWritten),
        (wide(R0, WideImm::MapByIndex(0)), Cause::UnknownMap(0)),
    ] {
        let fault = machine()
            .load(&[constant, inst, Inst::Exit], 0)
            .unwrap_err();
        assert_eq!((fault.slot, fault.cause), (2, expected));
    }
    let mut machine = machine();
    let endless = machine.load(&[constant], 0).unwrap();
    assert_eq!(cause(machine.run(endless, &[])), Cause::NoInstruction(2));
}
