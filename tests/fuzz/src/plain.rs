//! Rewrites a function as a front end with no optimiser would have written it.

use std::collections::{BTreeMap, HashMap};

use cranelift_bpf::codegen::cursor::{Cursor, FuncCursor};
use cranelift_bpf::codegen::ir::types::I64;
use cranelift_bpf::codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, Function, Inst, InstBuilder, InstructionData,
    MemFlagsData, Opcode, Signature, StackSlot, StackSlotData, StackSlotKind, UserFuncName, Value,
};
use cranelift_bpf::codegen::isa::CallConv;
use fastrand::Rng;

/// The fields of one struct of variables.
const MOST_FIELDS: u32 = 4;

/// Keeps variables in stack slots, and computes by calls of a small runtime library.
pub struct Plain {
    rng: Rng,
    /// One value in this many is kept in a slot, and one operation in this many is a call.
    odds: (u32, u32),
    runtime: BTreeMap<String, Function>,
}

impl Plain {
    /// The seed chooses how much is rewritten, and what.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let odds = ([1, 1, 2, 6][rng.usize(..4)], [1, 3, 12][rng.usize(..3)]);
        Self {
            rng,
            odds,
            runtime: BTreeMap::new(),
        }
    }

    /// The function must name others as text, and have no aliases.
    pub fn rewrite(&mut self, func: &mut Function) {
        // Some targets take these only on a slot whose address is in sight, or with no result.
        let is_atomic = |&inst: &Inst| {
            matches!(
                func.dfg.insts[inst].opcode(),
                Opcode::AtomicRmw | Opcode::AtomicCas
            )
        };
        if instructions(func).iter().any(is_atomic) {
            return;
        }
        for inst in instructions(func) {
            if self.rng.u32(..self.odds.1) == 0 {
                self.call_runtime(func, inst);
            }
        }
        self.keep_in_slots(func);
    }

    /// The functions that the rewritten ones call, as text.
    pub fn runtime(&self) -> String {
        (self.runtime.values().map(|func| format!("\n{func}"))).collect()
    }

    fn call_runtime(&mut self, func: &mut Function, inst: Inst) {
        let mut data = func.dfg.insts[inst];
        let detail = match data {
            InstructionData::Unary { .. } | InstructionData::Binary { .. } => String::new(),
            InstructionData::IntCompare { cond, .. } => format!("_{cond}"),
            _ => return,
        };
        let (args, results) = (func.dfg.inst_args(inst), func.dfg.inst_results(inst));
        let ty = |&value: &Value| func.dfg.value_type(value);
        let types: String = (args.iter().chain(results).map(|it| format!("_{}", ty(it)))).collect();
        let name = format!("{}{detail}{types}", data.opcode());
        let signature = Signature {
            params: args.iter().map(ty).map(AbiParam::new).collect(),
            returns: results.iter().map(ty).map(AbiParam::new).collect(),
            call_conv: CallConv::Fast,
        };
        self.runtime.entry(name.clone()).or_insert_with(|| {
            let mut body =
                Function::with_name_signature(UserFuncName::testcase(&name), signature.clone());
            let entry = body.dfg.make_block();
            body.layout.append_block(entry);
            for arg in data.arguments_mut(&mut body.dfg.value_lists.clone()) {
                *arg = body.dfg.append_block_param(entry, ty(arg));
            }
            let copy = body.dfg.make_inst(data);
            (body.dfg).make_inst_results(copy, func.dfg.ctrl_typevar(inst));
            body.layout.append_inst(copy, entry);
            let results = body.dfg.inst_results(copy).to_vec();
            (FuncCursor::new(&mut body).at_bottom(entry).ins()).return_(&results);
            body
        });
        let args = args.to_vec();
        let signature = func.import_signature(signature);
        let callee = func.import_function(ExtFuncData {
            name: ExternalName::testcase(name),
            signature,
            colocated: true,
            patchable: false,
        });
        func.replace(inst).call(callee, &args);
    }

    fn keep_in_slots(&mut self, func: &mut Function) {
        let originals = instructions(func);
        let mut homes = HashMap::new();
        let mut last = None;
        let mut store = |func: &mut Function, value: Value, before: Inst| {
            if self.rng.u32(..self.odds.0) == 0 {
                let is_field = self.rng.bool();
                let home = allot(func, value, last.filter(|_| is_field));
                let mut cursor = FuncCursor::new(func).at_inst(before);
                let address = cursor.ins().stack_addr(I64, home.0, 0);
                (cursor.ins()).store(MemFlagsData::trusted(), value, address, home.1);
                homes.insert(value, home);
                last = Some(home.0);
            }
        };
        for &inst in &originals {
            let block = func.layout.inst_block(inst).expect("it is in the layout");
            if func.layout.first_inst(block) == Some(inst) {
                for param in func.dfg.block_params(block).to_vec() {
                    store(func, param, inst);
                }
            }
            if let Some(next) = func.layout.next_inst(inst) {
                // An indirect call is taken only where its callee's address is in sight.
                let is_callee = matches!(func.dfg.insts[inst], InstructionData::FuncAddr { .. });
                for result in func.dfg.inst_results(inst).to_vec() {
                    if !is_callee {
                        store(func, result, next);
                    }
                }
            }
        }
        for inst in originals {
            let mut loaded = Vec::new();
            for value in Vec::from_iter(func.dfg.inst_values(inst)) {
                let ty = func.dfg.value_type(value);
                let mut cursor = FuncCursor::new(func).at_inst(inst);
                loaded.push(homes.get(&value).map_or(value, |&(slot, offset)| {
                    let address = cursor.ins().stack_addr(I64, slot, offset);
                    cursor.ins().load(ty, MemFlagsData::trusted(), address, 0)
                }));
            }
            func.dfg.overwrite_inst_values(inst, loaded.into_iter());
        }
    }
}

/// A place for `value`: the next field of `within` if it has room, or else a slot of its own.
fn allot(func: &mut Function, value: Value, within: Option<StackSlot>) -> (StackSlot, i32) {
    let size = func.dfg.value_type(value).bytes();
    let within = within.filter(|&slot| func.sized_stack_slots[slot].size < 8 * (MOST_FIELDS - 1));
    let slot = within.unwrap_or_else(|| {
        func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 3))
    });
    let offset = func.sized_stack_slots[slot].size.next_multiple_of(size);
    func.sized_stack_slots[slot].size = offset + size;
    (slot, offset as i32)
}

fn instructions(func: &Function) -> Vec<Inst> {
    let blocks = func.layout.blocks();
    (blocks.flat_map(|block| func.layout.block_insts(block))).collect()
}
