//! Calls through pointers, which BPF lacks. The address of each function that one may reach
//! becomes a number, in code and in data, and the call becomes a choice among direct calls.

mod targets;

use std::collections::{BTreeMap, BTreeSet};

use cranelift_bpf_codegen::body::{before, instructions, split_after};
use cranelift_bpf_codegen::unit::{Role, UnitFunction};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, BlockArg, ExtFuncData, ExternalName, FuncRef, Function, Inst, InstBuilder,
    InstructionData, SigRef, TrapCode, UserExternalName, Value,
};
use cranelift_module::{FuncId, FuncOrDataId};

use crate::Endianness;
use crate::imports::{called_intrinsic, namespace};
use crate::symbols::{Data, Symbols};

/// It is above every helper's number, which C keeps in function pointers too.
const FIRST_NUMBER: u32 = 0x1_0000;

/// The numbers are aligned as addresses are, which leaves their low bits for a tag.
const STEP: usize = 8;

/// More choices than this are halved first.
const MOST_IN_A_ROW: usize = 3;

type Numbers = BTreeMap<FuncId, u32>;

pub(super) fn occur_in(unit: &[UnitFunction]) -> bool {
    unit.iter().any(|UnitFunction { body, .. }| {
        (0..body.dfg.num_insts()).any(|it| called_signature(body, Inst::new(it)).is_some())
    })
}

/// Leaves a call as it is if its callee may lie outside the module, or if it can have none.
pub(super) fn remove(unit: &mut [UnitFunction], symbols: &mut Symbols, endianness: Endianness) {
    (unit.iter_mut()).for_each(|it| it.body.dfg.resolve_all_aliases());
    let is_subprogram = |&id: &FuncId| {
        let index = symbols.functions[id].index;
        index.is_some_and(|it| matches!(unit[it].role, Role::Static | Role::Global))
    };
    let mut targets = targets::find(unit, symbols);
    targets.retain(|&(index, call), callees| {
        let body = &unit[index].body;
        addressed(body, body.dfg.inst_args(call)[0]).is_none() && callees.iter().all(is_subprogram)
    });
    let callees = BTreeSet::from_iter(targets.values().flatten().copied());
    let numbers = Numbers::from_iter(callees.into_iter().zip((FIRST_NUMBER..).step_by(STEP)));

    (unit.iter_mut()).for_each(|it| number_addresses(&mut it.body, symbols, &numbers));
    for ((index, call), callees) in targets {
        let cases = Vec::from_iter(callees.into_iter().map(|it| (numbers[&it], it)));
        choose_callee(&mut unit[index].body, call, &cases);
    }
    let bytes_of = |target| {
        let FuncOrDataId::Func(id) = target else {
            return None;
        };
        let number = u64::from(*numbers.get(&id)?);
        Some(match endianness {
            Endianness::Little => number.to_le_bytes(),
            Endianness::Big => number.to_be_bytes(),
        })
    };
    for data in symbols.data.values_mut() {
        if let Data::Variable(variable) = data
            && !variable.is_struct_ops()
        {
            variable.settle_pointers(bytes_of);
        }
    }
}

fn called_signature(body: &Function, inst: Inst) -> Option<SigRef> {
    match body.dfg.insts[inst] {
        InstructionData::CallIndirect { sig_ref, .. } => Some(sig_ref),
        _ => None,
    }
}

/// The function of which `value` is the `func_addr`.
fn addressed(body: &Function, value: Value) -> Option<FuncRef> {
    match body.dfg.insts[body.dfg.value_def(value).inst()?] {
        InstructionData::FuncAddr { func_ref, .. } if body.dfg.value_type(value) == I64 => {
            Some(func_ref)
        }
        _ => None,
    }
}

/// How many of the first operands of `inst` must stay true addresses: a callee, or the kernel's callbacks.
fn true_addresses(body: &Function, symbols: &Symbols, inst: Inst) -> usize {
    match body.dfg.insts[inst] {
        InstructionData::CallIndirect { .. } => 1,
        InstructionData::Call { func_ref, .. }
            if called_intrinsic(body, inst).is_none()
                && (symbols.index_of_callee(body, &body.dfg.ext_funcs[func_ref])).is_none() =>
        {
            body.dfg.inst_args(inst).len()
        }
        _ => 0,
    }
}

fn number_addresses(body: &mut Function, symbols: &Symbols, numbers: &Numbers) {
    let insts = Vec::from_iter(instructions(body));
    for &inst in &insts {
        for index in 0..true_addresses(body, symbols, inst) {
            if let Some(callee) = addressed(body, body.dfg.inst_args(inst)[index]) {
                let address = before(body, inst).ins().func_addr(I64, callee);
                body.dfg.inst_args_mut(inst)[index] = address;
            }
        }
    }
    for inst in insts {
        if let &[result] = body.dfg.inst_results(inst)
            && let Some(callee) = addressed(body, result)
            && let Some(&number) = symbols
                .function_in(body, &body.dfg.ext_funcs[callee])
                .and_then(|it| numbers.get(&it))
        {
            body.replace(inst).iconst(I64, i64::from(number));
        }
    }
}

/// The `cases` are in the order of their numbers. Any other pointer traps.
fn choose_callee(body: &mut Function, call: Inst, cases: &[(u32, FuncId)]) {
    let (Some(signature), Some(from)) =
        (called_signature(body, call), body.layout.inst_block(call))
    else {
        return;
    };
    let operands = body.dfg.inst_args(call).to_vec();
    let join = split_after(body, call);
    let mut at = before(body, call);
    at.remove_inst();
    let otherwise = at.func.dfg.make_block();
    at.func.layout.insert_block_after(otherwise, from);
    at.func.layout.set_cold(otherwise);
    at.goto_bottom(otherwise);
    at.ins().trap(TrapCode::HEAP_OUT_OF_BOUNDS);
    let mut choice = Choice {
        at,
        pointer: operands[0],
        args: &operands[1..],
        signature,
        join,
        otherwise,
    };
    choice.search(from, cases);
}

struct Choice<'a> {
    at: FuncCursor<'a>,
    pointer: Value,
    args: &'a [Value],
    signature: SigRef,
    /// It takes the results. Nothing follows a tail call.
    join: Option<Block>,
    otherwise: Block,
}

impl Choice<'_> {
    fn search(&mut self, block: Block, cases: &[(u32, FuncId)]) {
        self.at.goto_bottom(block);
        match *cases {
            [] => _ = self.at.ins().jump(self.otherwise, &[]),
            [(number, id), ref others @ ..] if cases.len() <= MOST_IN_A_ROW => {
                let [equal, unequal] = self.branch(IntCC::Equal, number);
                self.call(equal, id);
                self.search(unequal, others);
            }
            _ => {
                let (lower, upper) = cases.split_at(cases.len() / 2);
                let [below, above] = self.branch(IntCC::UnsignedLessThan, upper[0].0);
                self.search(below, lower);
                self.search(above, upper);
            }
        }
    }

    fn branch(&mut self, cond: IntCC, number: u32) -> [Block; 2] {
        let blocks = [(); 2].map(|()| self.at.func.dfg.make_block());
        (blocks.iter()).for_each(|&it| self.at.func.layout.insert_block(it, self.otherwise));
        let holds = self
            .at
            .ins()
            .icmp_imm_u(cond, self.pointer, i64::from(number));
        self.at.ins().brif(holds, blocks[0], &[], blocks[1], &[]);
        blocks
    }

    fn call(&mut self, block: Block, id: FuncId) {
        let at = &mut self.at;
        let name = UserExternalName::new(namespace::FUNCTION, id.as_u32());
        let name = ExternalName::User(at.func.declare_imported_user_function(name));
        let callee = at.func.import_function(ExtFuncData {
            name,
            signature: self.signature,
            colocated: true,
            patchable: false,
        });
        at.goto_bottom(block);
        let Some(join) = self.join else {
            at.ins().return_call(callee, self.args);
            return;
        };
        let call = at.ins().call(callee, self.args);
        let results = at.func.dfg.inst_results(call).iter();
        let results = Vec::from_iter(results.copied().map(BlockArg::Value));
        at.ins().jump(join, &results);
    }
}
