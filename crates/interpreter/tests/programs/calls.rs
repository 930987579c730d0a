//! Frames, callbacks, tail calls, host functions and limits.

use cranelift_bpf_asm::JumpCond;

use crate::*;

#[test]
fn each_frame_has_its_own_stack_which_ends_with_it() {
    let caller = [
        store(Size::DW, R10, -8, 1),
        call(2),
        load(Size::DW, R0, R10, -8),
        Inst::Exit,
    ];
    let mut program = [&caller[..], &[store(Size::DW, R10, -8, 2), mov(R0, R10)]].concat();
    assert_eq!(run(&mut machine(), &program, &[]), Ok(1));
    program[2] = load(Size::DW, R0, R0, -8);
    assert!(matches!(
        cause(run(&mut machine(), &program, &[])),
        Cause::NotAPointer { .. }
    ));
}

#[test]
fn there_are_eight_frames() {
    let stop = Inst::JumpIf {
        cond: JumpCond::Eq,
        width: Width::W64,
        lhs: R1,
        rhs: Operand::Imm(0),
        offset: 1,
    };
    let (mut machine, program) = (machine(), [add(R1, -1), stop, call(-3)]);
    let fault = run(&mut machine, &program, &[9]).unwrap_err();
    assert_eq!(
        (fault.cause, fault.callers),
        (Cause::TooManyFrames, vec![2; 8])
    );
    assert!(run(&mut machine, &program, &[8]).is_ok());
}

#[test]
fn loops_end_by_their_budget_or_the_step_limit() {
    let program = [
        set(R0, 0),
        Inst::MayGoto { offset: 2 },
        add(R0, 1),
        Inst::Jump { offset: -3 },
    ];
    let mut machine = machine();
    machine.settings_mut().loop_budget = 10;
    machine.settings_mut().step_limit = 33;
    assert_eq!(
        (run(&mut machine, &program, &[]), machine.executed()),
        (Ok(10), 33)
    );
    machine.settings_mut().step_limit = 32;
    assert_eq!(
        cause(run(&mut machine, &program, &[])),
        Cause::StepLimit(32)
    );
}

#[test]
fn host_functions_see_arguments_and_memory() {
    let mut machine = machine();
    let kernel_call = Inst::Call(CallTarget::Kernel {
        btf_id: 9,
        btf_index: 0,
    });
    assert_eq!(
        cause(run(&mut machine, &[kernel_call], &[])),
        Cause::UnknownKernelFunction(9)
    );
    assert_eq!(
        cause(run(&mut machine, &[helper(9999)], &[])),
        Cause::UnknownHelper(9999)
    );

    machine.define_kernel_function(9, |memory, [address, ..]| memory.load(address, Size::B));
    let address = buffer(&mut machine, &[42]);
    machine.define_variable(3, address);
    assert_eq!(
        run(
            &mut machine,
            &[wide(R1, WideImm::Variable(3)), kernel_call],
            &[]
        ),
        Ok(42)
    );

    machine.define_helper(5, |_, args| Ok(args.iter().sum()));
    machine.filter_helper_results(|number, result| result * 10 + number as u64);
    assert_eq!(ask(&mut machine, 5, &[1, 2, 3, 4, 5]), 155);
}

#[test]
fn bpf_loop_runs_until_the_callback_stops_it() {
    // The callback returns its index shifted right by 3.
    let shift = Inst::Alu {
        op: AluOp::Rsh,
        width: Width::W64,
        dst: R0,
        src: Operand::Imm(3),
    };
    let program = [
        wide(R2, WideImm::Code(4)),
        set(R4, 0),
        helper(181),
        Inst::Exit,
        mov(R0, R1),
        shift,
    ];
    let counts =
        [0, 5, 100, 1 << 24].map(|count| run(&mut machine(), &program, &[count]).unwrap() as i64);
    assert_eq!(counts, [0, 5, 9, -7]);
}

#[test]
fn for_each_map_elem_passes_keys_and_values() {
    let mut machine = machine();
    let (id, map) = new_map(&mut machine, MapKind::Array, [4, 1, 3]);
    let copy_key = Inst::Store {
        size: Size::B,
        base: R3,
        offset: 0,
        src: Operand::Reg(R0),
    };
    let program = [
        wide(R2, WideImm::Code(4)),
        set(R4, 0),
        helper(164),
        Inst::Exit,
        load(Size::W, R0, R2, 0),
        copy_key,
        set(R0, 0),
    ];
    assert_eq!(run(&mut machine, &program, &[map]), Ok(3));
    assert!(
        machine
            .map(id)
            .entries()
            .into_iter()
            .map(|(_, value)| value[0])
            .eq(0..3)
    );
}

#[test]
fn tail_calls_stop_at_an_empty_entry_and_after_33() {
    let mut machine = machine();
    let (id, _) = new_map(&mut machine, MapKind::ProgArray, [4, 4, 2]);
    let count = Inst::Store {
        size: Size::B,
        base: R1,
        offset: 0,
        src: Operand::Reg(R6),
    };
    let insts = [
        load(Size::B, R6, R1, 0),
        add(R6, 1),
        count,
        wide(R2, WideImm::MapByIndex(0)),
        set(R3, 1),
        helper(12),
        mov(R0, R6),
        Inst::Exit,
    ];
    let program = machine.load(&insts, 0).unwrap();
    let [first, second] = [(); 2].map(|()| buffer(&mut machine, &[0]));
    assert_eq!(machine.run(program, &[first]), Ok(1));
    machine.map(id).set_program(1, program).unwrap();
    assert_eq!(machine.run(program, &[second]), Ok(34));
}
