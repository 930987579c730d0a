//! Which values lead into the arena on every path.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    self, Block, BlockArg, FuncRef, GlobalValueData, Inst, InstructionData, Opcode, Value,
    types::I64,
};

use crate::clif::name_of;
use crate::unit::{Callee, Environment, Intrinsic};

/// After so many rounds no parameter of a block is followed, which keeps the time linear.
const MOST_ROUNDS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Class {
    #[default]
    Unreached,
    Null,
    /// It comes from `%arena_pointer`, so only its lower half counts.
    Pointer,
    /// It is an address as user space has it: a variable's, or one from `%arena_address`.
    Address,
    Other,
}

impl Class {
    pub fn is_in_arena(self) -> bool {
        matches!(self, Self::Pointer | Self::Address)
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unreached, class) | (class, Self::Unreached) => class,
            (Self::Null, class) | (class, Self::Null) => class,
            _ if self == other => self,
            _ => Self::Other,
        }
    }
}

pub(super) struct Classes {
    pub of: SecondaryMap<Value, Class>,
    intrinsics: SecondaryMap<FuncRef, Option<Intrinsic>>,
}

impl Classes {
    /// In `blocks`, each comes after those that dominate it.
    pub fn new(func: &ir::Function, blocks: &[Block], environment: &dyn Environment) -> Self {
        let mut this = Self {
            of: SecondaryMap::new(),
            intrinsics: SecondaryMap::new(),
        };
        for (callee, data) in &func.dfg.ext_funcs {
            if let Some(name) = name_of(func, &data.name)
                && let Some(signature) = func.dfg.signatures.get(data.signature)
                && let Ok(Callee::Intrinsic(intrinsic)) = environment.callee(&name, signature)
            {
                this.intrinsics[callee] = Some(intrinsic);
            }
        }
        this.give_up_on(func, &blocks[..1]);
        if (0..MOST_ROUNDS).all(|_| this.round(func, blocks, environment)) {
            this.give_up_on(func, blocks);
            this.round(func, blocks, environment);
        }
        this
    }

    /// The intrinsic that `inst` calls.
    pub fn intrinsic(&self, func: &ir::Function, inst: Inst) -> Option<Intrinsic> {
        match func.dfg.insts[inst] {
            InstructionData::Call {
                opcode: Opcode::Call,
                func_ref,
                ..
            } => self.intrinsics[func_ref],
            _ => None,
        }
    }

    /// The intrinsic that `inst` calls and its operand, if it makes one `i64` of another.
    pub fn conversion(&self, func: &ir::Function, inst: Inst) -> Option<(Intrinsic, Value)> {
        let (intrinsic, dfg) = (self.intrinsic(func, inst)?, &func.dfg);
        match (dfg.inst_args(inst), dfg.inst_results(inst)) {
            (&[x], &[result]) if [x, result].map(|it| dfg.value_type(it)) == [I64; 2] => {
                Some((intrinsic, x))
            }
            _ => None,
        }
    }

    fn give_up_on(&mut self, func: &ir::Function, blocks: &[Block]) {
        for &param in blocks.iter().flat_map(|&it| func.dfg.block_params(it)) {
            self.of[param] = Class::Other;
        }
    }

    /// Tells whether any parameter changed. Those only rise, so the rounds end.
    fn round(&mut self, func: &ir::Function, blocks: &[Block], names: &dyn Environment) -> bool {
        let (dfg, mut has_changed) = (&func.dfg, false);
        for inst in blocks.iter().flat_map(|&it| func.layout.block_insts(it)) {
            for &result in dfg.inst_results(inst) {
                self.of[result] = match dfg.value_type(result) {
                    I64 => self.of_result(func, inst, names),
                    _ => Class::Other,
                };
            }
            for edge in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                    let joined = self.of[param].join(match arg {
                        BlockArg::Value(value) => self.of[value],
                        _ => Class::Other,
                    });
                    has_changed |= std::mem::replace(&mut self.of[param], joined) != joined;
                }
            }
        }
        has_changed
    }

    fn of_result(&self, func: &ir::Function, inst: Inst, names: &dyn Environment) -> Class {
        match func.dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } if imm.bits() == 0 => Class::Null,
            InstructionData::UnaryGlobalValue {
                opcode: Opcode::SymbolValue,
                global_value,
            } if let GlobalValueData::Symbol { name, .. } = &func.global_values[global_value]
                && name_of(func, name).is_some_and(|name| names.is_in_arena(&name)) =>
            {
                Class::Address
            }
            // Any other difference or mask may be an index into some other object.
            InstructionData::Binary {
                opcode,
                args: [a, b],
            } => match (opcode, self.of[a].is_in_arena(), self.of[b].is_in_arena()) {
                (Opcode::Iadd, true, false) => self.of[a],
                (Opcode::Iadd, false, true) => self.of[b],
                (Opcode::Isub, true, false) if constant(func, b).is_some() => self.of[a],
                (Opcode::Band, true, false) if constant(func, b).is_some_and(i64::is_negative) => {
                    self.of[a]
                }
                _ => Class::Other,
            },
            InstructionData::Ternary {
                opcode: Opcode::Select | Opcode::SelectSpectreGuard,
                args: [_, a, b],
            } => self.of[a].join(self.of[b]),
            _ => match self.conversion(func, inst) {
                Some((Intrinsic::ArenaPointer, _)) => Class::Pointer,
                Some((Intrinsic::ArenaAddress, _)) => Class::Address,
                Some((Intrinsic::Opaque, x)) if self.of[x].is_in_arena() => self.of[x],
                _ => Class::Other,
            },
        }
    }
}

pub(super) fn constant(func: &ir::Function, value: Value) -> Option<i64> {
    match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits()),
        _ => None,
    }
}
