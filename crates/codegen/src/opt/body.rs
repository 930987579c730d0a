//! A function that is being optimised, and the edits that all the passes make.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{
    self, Block, BlockArg, BlockCall, Inst, InstBuilder, InstructionData, Opcode, Type, Value,
    ValueDef,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::slots::Slots;
use super::symbols::Symbols;
use crate::BpfIsa;
use crate::analysis::Graph;
use crate::clif::set_edges;
use crate::facts::PacketFields;
use crate::job::Callees;
use crate::value::numbers::truncated;

pub(super) type Values = SmallVec<[Value; 4]>;

pub(super) struct Body<'a> {
    pub isa: &'a BpfIsa,
    pub func: &'a mut ir::Function,
    pub callees: &'a Callees,
    /// Those of its first argument, if that is known to be a context.
    pub packet_fields: Option<PacketFields>,
    /// It may have a cleanup scope, to which any trap or guard leads.
    pub has_scopes: bool,
    /// Nothing can tell which of its traps has fired.
    pub are_traps_alike: bool,
    /// For each of the module's functions, the arguments that it may keep.
    pub kept_args: &'a [u8],
    pub symbols: Symbols<'a>,
    pub graph: Graph,
    pub slots: Slots,
    /// How often each value is used. It is exact after a sweep.
    pub uses: SecondaryMap<Value, u32>,
    /// An instruction's operands are brought up to date when a pass comes to it.
    pub replaced: SecondaryMap<Value, PackedOption<Value>>,
    /// The greatest values of loops' counters. It is filled only during `simplify`.
    pub counts: FxHashMap<Value, u64>,
    /// The bits that may be set in the blocks' parameters that get only constants, likewise.
    pub possible_bits: FxHashMap<Value, u64>,
    /// The blocks' parameters that lead into the packet, likewise.
    pub packet_params: FxHashSet<Value>,
    pub fired: Vec<&'static str>,
}

/// A value, in a form in which equal constants and addresses are equal wherever they were made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    Value(Value),
    Int(u64),
    Slot(ir::StackSlot, i32),
    Symbol(ir::GlobalValue, i64),
}

/// Whether the instruction has no operand and no effect, so that it can be made again anywhere.
pub(super) fn is_placeless(data: &InstructionData) -> bool {
    matches!(
        data.opcode(),
        Opcode::Iconst | Opcode::StackAddr | Opcode::SymbolValue | Opcode::FuncAddr
    )
}

impl Body<'_> {
    pub fn ty(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    #[inline]
    pub fn definition(&self, value: Value) -> Option<&InstructionData> {
        Some(&self.func.dfg.insts[self.func.dfg.value_def(value).inst()?])
    }

    #[inline]
    pub fn int(&self, value: Value) -> Option<u64> {
        match self.definition(value)? {
            InstructionData::UnaryImm { imm, .. } => {
                Some(truncated(self.ty(value), imm.bits() as u64))
            }
            _ => None,
        }
    }

    pub fn atom(&self, value: Value) -> Atom {
        match self.definition(value) {
            Some(InstructionData::UnaryImm { imm, .. }) => {
                Atom::Int(truncated(self.ty(value), imm.bits() as u64))
            }
            Some(&InstructionData::StackAddr {
                stack_slot, offset, ..
            }) => Atom::Slot(stack_slot, offset.into()),
            Some(&InstructionData::UnaryGlobalValue {
                opcode: Opcode::SymbolValue,
                global_value,
            }) => self.symbols.atom(global_value),
            _ => Atom::Value(value),
        }
    }

    pub fn is_placeless(&self, value: Value) -> bool {
        self.definition(value).is_some_and(is_placeless)
    }

    pub fn home(&self, value: Value) -> Option<Block> {
        match self.func.dfg.value_def(value) {
            ValueDef::Param(block, _) => Some(block),
            definition => self.func.layout.inst_block(definition.inst()?),
        }
    }

    /// What stands for `value` now.
    #[inline]
    pub fn resolve(&mut self, value: Value) -> Value {
        resolve(&mut self.replaced, value)
    }

    pub fn resolve_operands(&mut self, inst: Inst) {
        let replaced = &mut self.replaced;
        (self.func.dfg).map_inst_values(inst, |value| resolve(replaced, value));
    }

    /// `new` must be available wherever `old` is used.
    pub fn replace(&mut self, old: Value, new: Value) {
        let new = self.resolve(new);
        if new != old {
            self.replaced[old] = new.into();
            self.uses[new] = self.uses[new].saturating_add(self.uses[old]);
            self.slots.hand_on(old, new);
        }
    }

    /// Replaces a block's parameter if all that is passed to it is the same.
    pub fn merge(&mut self, block: Block, param: Value, passed: impl Iterator<Item = Value>) {
        let (mut only, mut is_one_value) = (None, true);
        for value in passed {
            let value = self.resolve(value);
            match only {
                _ if value == param => {}
                None => only = Some(value),
                Some(first) if first == value => {}
                Some(first) if self.atom(first) == self.atom(value) => is_one_value = false,
                Some(_) => return,
            }
        }
        if let Some(mut value) = only.filter(|_| self.replaced[param].is_none()) {
            if !is_one_value {
                value = self.remake(value, self.first_inst(block));
            }
            self.replace(param, value);
        }
    }

    /// In the order of the blocks.
    pub fn instructions(&self) -> impl Iterator<Item = Inst> {
        (self.graph.blocks.values()).flat_map(|&block| self.func.layout.block_insts(block))
    }

    /// Whether every way to `later` passes `earlier`, or both are one.
    pub fn dominates(&self, earlier: Inst, later: Inst) -> bool {
        let layout = &self.func.layout;
        match [earlier, later].map(|it| layout.inst_block(it).map(|it| self.graph.id(it))) {
            [a, b] if a == b => layout.pp_cmp(earlier, later).is_le(),
            [Some(a), Some(b)] => self.graph.cfg.dominates(a, b),
            _ => false,
        }
    }

    pub fn first_inst(&self, block: Block) -> Inst {
        (self.func.layout.first_inst(block)).expect("every block has a terminator")
    }

    pub fn terminator(&self, block: Block) -> Inst {
        (self.func.layout.last_inst(block)).expect("every block has a terminator")
    }

    /// Inserts before `inst`, with its source location.
    pub fn before(&mut self, inst: Inst) -> FuncCursor<'_> {
        let location = self.func.srcloc(inst);
        FuncCursor::new(self.func)
            .at_inst(inst)
            .with_srcloc(location)
    }

    pub fn insert(&mut self, data: InstructionData, ty: Type, before: Inst) -> Inst {
        let inst = self.func.dfg.make_inst(data);
        self.func.dfg.make_inst_results(inst, ty);
        self.func.layout.insert_inst(inst, before);
        self.func.srclocs[inst] = self.func.srclocs[before];
        inst
    }

    /// Makes a placeless value again.
    pub fn remake(&mut self, value: Value, before: Inst) -> Value {
        let data = self.func.dfg.insts[self.func.dfg.value_def(value).unwrap_inst()];
        let inst = self.insert(data, self.ty(value), before);
        self.func.dfg.first_result(inst)
    }

    pub fn make_int(&mut self, ty: Type, value: u64, before: Inst) -> Value {
        (self.before(before).ins()).iconst(ty, truncated(ty, value) as i64)
    }

    pub fn edges(&self, branch: Inst) -> &[BlockCall] {
        crate::clif::edges(self.func, branch)
    }

    pub fn target(&self, edge: BlockCall) -> Block {
        edge.block(&self.func.dfg.value_lists)
    }

    pub fn arguments(&self, edge: BlockCall) -> impl Iterator<Item = Value> {
        (edge.args(&self.func.dfg.value_lists)).filter_map(|argument| argument.as_value())
    }

    pub fn make_edge(&mut self, block: Block, arguments: &[Value]) -> BlockCall {
        let arguments = arguments.iter().copied().map(BlockArg::Value);
        BlockCall::new(block, arguments, &mut self.func.dfg.value_lists)
    }

    /// Replaces the edges for which `edit` gives another. Edges and tables are never changed in
    /// place, since a front end may have used one twice.
    pub fn edit_edges(
        &mut self,
        branch: Inst,
        mut edit: impl FnMut(&mut Self, usize, BlockCall) -> Option<BlockCall>,
    ) {
        let mut edges = SmallVec::<[BlockCall; 2]>::from_slice(self.edges(branch));
        let mut is_changed = false;
        for (index, edge) in edges.iter_mut().enumerate() {
            if let Some(other) = edit(self, index, *edge) {
                (*edge, is_changed) = (other, true);
            }
        }
        if is_changed {
            set_edges(self.func, branch, &edges);
        }
    }

    /// Turns a branch into a jump along one of its edges.
    pub fn take_edge(&mut self, branch: Inst, index: usize) {
        self.func.dfg.insts[branch] = InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: self.edges(branch)[index],
        };
    }

    /// The index of the edge that a branch takes if its operand is `value`.
    pub fn edge_for(&self, branch: Inst, value: u64) -> usize {
        match self.func.dfg.insts[branch] {
            InstructionData::Brif { .. } => usize::from(value == 0),
            // The default comes first.
            _ if value < self.edges(branch).len() as u64 - 1 => value as usize + 1,
            _ => 0,
        }
    }
}

#[inline]
fn resolve(replaced: &mut SecondaryMap<Value, PackedOption<Value>>, mut value: Value) -> Value {
    while let Some(next) = replaced[value].expand() {
        if replaced[next].is_some() {
            replaced[value] = replaced[next];
        }
        value = next;
    }
    value
}
