//! A guess at how many slots an instruction will take.

use cranelift_codegen::ir::{Function, Inst, Opcode};

pub(crate) fn cost(func: &Function, inst: Inst) -> usize {
    use Opcode::*;
    let dfg = &func.dfg;
    let branches = dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    match dfg.insts[inst].opcode() {
        Iconst | StackAddr | Ireduce | Uextend | Icmp | Jump => 0,
        Call | ReturnCall => 1 + dfg.inst_args(inst).len(),
        BrTable => branches.len(),
        SymbolValue | FuncAddr | Select | Sextend => 2,
        _ => 1,
    }
}
