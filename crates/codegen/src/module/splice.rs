//! Replaces a call by a copy of its callee's body.
//!
//! Cranelift's own inliner will not do. It leaves a symbol with the number that its name had in
//! the callee, drops source locations, and takes quadratic time on a block of many calls.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::instructions::InstructionMapper;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self, Block, BlockArg, BlockCall, ExternalName, Function, GlobalValueData, Inst, InstBuilder,
    InstructionData, Opcode, SourceLoc, Value,
};
use cranelift_codegen::traversals::Dfs;
use rustc_hash::FxHashMap;

use crate::clif::{import_intrinsic, instructions, split_after};
use crate::job::{Callees, Member};
use crate::unit::{Callee, Intrinsic};
use crate::{CompileError, ErrorKind};

/// The caller has as many distinct flags of memory accesses as Cranelift can number.
pub(super) struct TooManyFlags;

impl TooManyFlags {
    pub(super) fn in_function(self, name: &str) -> CompileError {
        let cause = "inlining would give it too many kinds of access";
        CompileError::in_function(name, ErrorKind::Unsupported, cause)
    }
}

/// A copy of a function, into which others are spliced.
pub(super) struct Caller {
    func: Function,
    callees: Callees,
    /// Each is imported once, so that two uses of a symbol can be seen to be equal.
    globals: FxHashMap<SymbolKey, ir::GlobalValue>,
    /// The calls of the module's functions that have not been looked at. Those of a block are in order.
    calls: Vec<(Inst, usize)>,
    /// Whether a callee's slots are discarded when it returns, and the intrinsic that does it.
    ends_slots: bool,
    discard: Option<ir::FuncRef>,
}

impl Caller {
    pub(super) fn new(member: &Member) -> Self {
        let original = &member.function.body;
        let mut this = Self {
            func: Function {
                params: Function::new().params,
                stencil: original.stencil.clone(),
                name: original.name.clone(),
            },
            callees: member.calls.callees.clone(),
            globals: FxHashMap::default(),
            calls: Vec::new(),
            ends_slots: member.is_optimised,
            discard: None,
        };
        // Cranelift keeps a location as its distance from a base, and a distance of -1 stands for none.
        this.func.params.ensure_base_srcloc(SourceLoc::new(0));
        for inst in instructions(original) {
            this.func.set_srcloc(inst, original.srcloc(inst));
            this.note_call(inst);
        }
        for (callee, data) in &original.dfg.ext_funcs {
            this.func.dfg.ext_funcs[callee].name =
                import_name(&mut this.func, original, &data.name);
        }
        for (global, data) in &original.global_values {
            let data = import_global(&mut this.func, original, data);
            this.globals
                .extend(symbol_key(&data).map(|key| (key, global)));
            this.func.global_values[global] = data;
        }
        this
    }

    fn note_call(&mut self, inst: Inst) {
        if let InstructionData::Call { func_ref, .. } = self.func.dfg.insts[inst]
            && let Some(Callee::Local(callee)) = self.callees[func_ref]
        {
            self.calls.push((inst, callee));
        }
    }

    /// A call and its callee. The time to splice one grows with what follows it in its block, so a
    /// block's calls come last first.
    pub(super) fn next_call(&mut self) -> Option<(Inst, usize)> {
        self.calls.pop()
    }

    pub(super) fn finish(self) -> (Function, Callees) {
        (self.func, self.callees)
    }

    pub(super) fn splice(&mut self, call: Inst, callee: &Member) -> Result<(), TooManyFlags> {
        let call_block = (self.func.layout.inst_block(call)).expect("the call is in the layout");
        let continuation = split_after(&mut self.func, call);
        let mut copier = Copier {
            location: self.func.srcloc(call),
            caller: self,
            callee: &callee.function.body,
            callees: &callee.calls.callees,
            values: SecondaryMap::new(),
            blocks: SecondaryMap::new(),
            slots: SecondaryMap::new(),
            functions: SecondaryMap::new(),
            outcome: Ok(()),
        };
        let callee = copier.callee;
        // In this order every definition comes before its uses.
        let reachable: Vec<Block> = Dfs::new().pre_order_iter(callee).collect();
        copier.add_blocks(&reachable, call_block);
        let entry = reachable[0];
        let arguments = copier.caller.func.dfg.inst_args(call);
        for (&param, &argument) in callee.dfg.block_params(entry).iter().zip(arguments) {
            copier.values[param] = Some(argument);
        }
        let start = copier.map_block(entry);
        copier.caller.func.replace(call).jump(start, &[]);
        for block in reachable {
            for inst in callee.layout.block_insts(block) {
                copier.copy(inst, block, continuation);
            }
        }
        let (outcome, slots) = (copier.outcome, copier.slots);
        if let Some(continuation) = continuation.filter(|_| self.ends_slots) {
            slots
                .values()
                .flatten()
                .for_each(|&slot| self.discard(slot, continuation));
        }
        outcome
    }

    /// Ends the life of a slot at the start of `block`, whatever has kept its address.
    fn discard(&mut self, slot: ir::StackSlot, block: Block) {
        let discard = *self.discard.get_or_insert_with(|| {
            import_intrinsic(
                &mut self.func,
                &mut self.callees,
                Intrinsic::DiscardSlot,
                &[I64],
                &[],
            )
        });
        let mut cursor = FuncCursor::new(&mut self.func).at_first_insertion_point(block);
        let address = cursor.ins().stack_addr(I64, slot, 0);
        cursor.ins().call(discard, &[address]);
    }
}

type SymbolKey = (ExternalName, i64, bool);

fn symbol_key(data: &GlobalValueData) -> Option<SymbolKey> {
    match data {
        GlobalValueData::Symbol {
            name, offset, tls, ..
        } => Some((name.clone(), offset.bits(), *tls)),
        _ => None,
    }
}

fn import_name(into: &mut Function, from: &Function, name: &ExternalName) -> ExternalName {
    match name {
        ExternalName::User(name) if let Some(name) = from.params.user_named_funcs().get(*name) => {
            ExternalName::User(into.declare_imported_user_function(name.clone()))
        }
        _ => name.clone(),
    }
}

/// Only a symbol is ever lowered, so what the other kinds refer to need not come along.
fn import_global(into: &mut Function, from: &Function, data: &GlobalValueData) -> GlobalValueData {
    let mut data = data.clone();
    if let GlobalValueData::Symbol { name, .. } = &mut data {
        *name = import_name(into, from, name);
    }
    data
}

struct Copier<'a> {
    caller: &'a mut Caller,
    callee: &'a Function,
    callees: &'a Callees,
    /// The call's, for the instructions that have none.
    location: SourceLoc,
    values: SecondaryMap<Value, Option<Value>>,
    blocks: SecondaryMap<Block, Option<Block>>,
    slots: SecondaryMap<ir::StackSlot, Option<ir::StackSlot>>,
    functions: SecondaryMap<ir::FuncRef, Option<ir::FuncRef>>,
    outcome: Result<(), TooManyFlags>,
}

impl Copier<'_> {
    fn add_blocks(&mut self, reachable: &[Block], mut after: Block) {
        let callee = self.callee;
        for &block in reachable {
            self.blocks[block] = Some(self.caller.func.dfg.make_block());
        }
        for &block in &reachable[1..] {
            let copy = self.map_block(block);
            for &param in callee.dfg.block_params(block) {
                let ty = callee.dfg.value_type(param);
                self.values[param] = Some(self.caller.func.dfg.append_block_param(copy, ty));
            }
        }
        for block in callee.layout.blocks() {
            if let Some(copy) = self.blocks[block] {
                self.caller.func.layout.insert_block_after(copy, after);
                if callee.layout.is_cold(block) {
                    self.caller.func.layout.set_cold(copy);
                }
                after = copy;
            }
        }
    }

    fn copy(&mut self, inst: Inst, block: Block, continuation: Option<Block>) {
        let callee = self.callee;
        let mut data = callee.dfg.insts[inst].map(&mut *self);
        let block = self.map_block(block);
        let location = Some(callee.srcloc(inst)).filter(|location| !location.is_default());
        let location = location.unwrap_or(self.location);
        let continuation = continuation.filter(|_| data.opcode().is_return());
        let is_plain_return = continuation.is_some() && data.opcode() == Opcode::Return;

        let mut returned = data.arguments(&self.caller.func.dfg.value_lists).to_vec();
        if !is_plain_return {
            if let (Some(_), InstructionData::Call { opcode, .. }) = (continuation, &mut data) {
                *opcode = Opcode::Call;
            } else if let (Some(_), InstructionData::CallIndirect { opcode, .. }) =
                (continuation, &mut data)
            {
                *opcode = Opcode::CallIndirect;
            }
            let copy = self.caller.func.dfg.make_inst(data);
            (self.caller.func.dfg).make_inst_results(copy, callee.dfg.ctrl_typevar(inst));
            self.caller.func.layout.append_inst(copy, block);
            self.caller.func.set_srcloc(copy, location);
            self.caller.note_call(copy);
            returned.clear();
            returned.extend(self.caller.func.dfg.inst_results(copy));
            for (&result, &copied) in callee.dfg.inst_results(inst).iter().zip(&returned) {
                self.values[result] = Some(copied);
            }
        }
        if let Some(continuation) = continuation {
            let arguments: Vec<BlockArg> = returned.into_iter().map(BlockArg::Value).collect();
            let mut cursor = FuncCursor::new(&mut self.caller.func).with_srcloc(location);
            cursor.goto_bottom(block);
            cursor.ins().jump(continuation, &arguments);
        }
    }
}

impl InstructionMapper for Copier<'_> {
    fn map_value(&mut self, value: Value) -> Value {
        // With Cranelift's verifier off a value may lack a definition. Lowering reports that.
        *self.values[value].get_or_insert_with(|| {
            let nowhere = self.caller.func.dfg.make_block();
            (self.caller.func.dfg).append_block_param(nowhere, self.callee.dfg.value_type(value))
        })
    }

    fn map_value_list(&mut self, list: ir::ValueList) -> ir::ValueList {
        let values = list.as_slice(&self.callee.dfg.value_lists).iter();
        let values: Vec<Value> = values.map(|&value| self.map_value(value)).collect();
        ir::ValueList::from_slice(&values, &mut self.caller.func.dfg.value_lists)
    }

    fn map_block(&mut self, block: Block) -> Block {
        self.blocks[block].expect("a reachable block leads only to reachable ones")
    }

    fn map_block_call(&mut self, call: BlockCall) -> BlockCall {
        let pool = &self.callee.dfg.value_lists;
        let arguments = (call.args(pool)).map(|arg| arg.map_value(|value| self.map_value(value)));
        let arguments: Vec<BlockArg> = arguments.collect();
        let block = self.map_block(call.block(pool));
        BlockCall::new(block, arguments, &mut self.caller.func.dfg.value_lists)
    }

    fn map_jump_table(&mut self, table: ir::JumpTable) -> ir::JumpTable {
        let branches = self.callee.dfg.jump_tables[table].all_branches().iter();
        let branches: Vec<BlockCall> = branches.map(|&call| self.map_block_call(call)).collect();
        (self.caller.func).create_jump_table(ir::JumpTableData::new(branches[0], &branches[1..]))
    }

    fn map_global_value(&mut self, global: ir::GlobalValue) -> ir::GlobalValue {
        let data = import_global(
            &mut self.caller.func,
            self.callee,
            &self.callee.global_values[global],
        );
        let Caller { globals, func, .. } = self.caller;
        match symbol_key(&data) {
            Some(key) => *(globals.entry(key)).or_insert_with(|| func.create_global_value(data)),
            None => func.create_global_value(data),
        }
    }

    fn map_func_ref(&mut self, func_ref: ir::FuncRef) -> ir::FuncRef {
        if let Some(imported) = self.functions[func_ref] {
            return imported;
        }
        let data = &self.callee.dfg.ext_funcs[func_ref];
        let data = ir::ExtFuncData {
            name: import_name(&mut self.caller.func, self.callee, &data.name),
            signature: self.map_sig_ref(data.signature),
            ..*data
        };
        let imported = self.caller.func.import_function(data);
        self.caller.callees[imported] = self.callees[func_ref];
        *self.functions[func_ref].insert(imported)
    }

    fn map_sig_ref(&mut self, signature: ir::SigRef) -> ir::SigRef {
        (self.caller.func).import_signature(self.callee.dfg.signatures[signature].clone())
    }

    fn map_stack_slot(&mut self, slot: ir::StackSlot) -> ir::StackSlot {
        *self.slots[slot].get_or_insert_with(|| {
            (self.caller.func).create_sized_stack_slot(self.callee.sized_stack_slots[slot].clone())
        })
    }

    /// Alias regions mean nothing to this backend.
    fn map_mem_flags(&mut self, flags: ir::MemFlags) -> ir::MemFlags {
        let mut data = self.callee.dfg.mem_flags[flags];
        data.set_alias_region(None);
        self.caller
            .func
            .dfg
            .mem_flags
            .insert(data)
            .unwrap_or_else(|_| {
                self.outcome = Err(TooManyFlags);
                flags
            })
    }

    // The instructions that have the rest are refused, so these are never looked at.

    fn map_exception_table(&mut self, _: ir::ExceptionTable) -> ir::ExceptionTable {
        EntityRef::new(0)
    }

    fn map_dynamic_stack_slot(&mut self, slot: ir::DynamicStackSlot) -> ir::DynamicStackSlot {
        slot
    }

    fn map_constant(&mut self, constant: ir::Constant) -> ir::Constant {
        constant
    }

    fn map_immediate(&mut self, immediate: ir::Immediate) -> ir::Immediate {
        immediate
    }
}
