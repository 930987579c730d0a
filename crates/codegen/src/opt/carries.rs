//! Parts unsigned checked arithmetic into a sum or a difference and a comparison, which every
//! pass and analysis follows.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode};

use crate::clif::{before, constant, instructions};

pub(super) fn part_carries(func: &mut Function) {
    use Opcode::{UaddOverflow, UaddOverflowTrap, UsubOverflow};
    let is_checked = |&inst: &_| {
        matches!(
            func.dfg.insts[inst].opcode(),
            UaddOverflow | UaddOverflowTrap | UsubOverflow
        ) && func.dfg.ctrl_typevar(inst).bits() <= 64
    };
    for inst in Vec::from_iter(instructions(func).filter(is_checked)) {
        let (data, results) = (func.dfg.insts[inst], func.dfg.inst_results(inst).to_vec());
        let &[x, y] = func.dfg.inst_args(inst) else {
            continue;
        };
        let variable = if constant(func, y).is_some() { x } else { y };
        func.dfg.clear_results(inst);
        let mut cursor = before(func, inst);
        let result = cursor.ins().with_result(results[0]);
        let [less, greater] = match data.opcode() {
            UsubOverflow => {
                result.isub(x, y);
                [x, y]
            }
            _ => [result.iadd(x, y), variable],
        };
        let carry = cursor.ins().with_results([results.get(1).copied()]);
        let carry = carry.icmp(IntCC::UnsignedLessThan, less, greater);
        if let InstructionData::IntAddTrap { code, .. } = data {
            cursor.ins().trapnz(carry, code);
        }
        func.layout.remove_inst(inst);
    }
}
