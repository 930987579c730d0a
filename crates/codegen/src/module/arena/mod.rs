//! Moves each cast to an arena's pointer down to the accesses that need it.
//!
//! The verifier takes whatever is computed from such a pointer for another one, cuts that
//! arithmetic to 32 bits, and refuses an instruction that sees one on some paths only. So the
//! arithmetic is done on plain numbers, which every later pass may treat as it likes.

mod classes;
mod fetch;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    self, BlockArg, ExternalName, FuncRef, Inst, InstBuilder, InstructionData, LibCall, Opcode,
    Value, types::I64,
};
use cranelift_codegen::traversals::Dfs;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::classes::{Class, Classes, constant};
use crate::clif::import_intrinsic;
use crate::job::Callees;
use crate::unit::{Environment, Intrinsic, MOST_ARENA_OFFSET, UnitFunction};
use crate::{BpfIsa, CompileError, ErrorKind, Feature};

/// How many constant terms of an address are looked through.
const MOST_TERMS: usize = 8;

/// What an instruction does with an operand.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// The result leads into the arena too.
    Derives,
    Accesses,
    /// Code that is out of sight may make an access through it.
    PassesOn,
    /// It is a number.
    Observes,
}

/// Gives the callees that it added.
pub(super) fn place_casts(
    function: &mut UnitFunction,
    isa: &BpfIsa,
    environment: &dyn Environment,
) -> Result<Callees, CompileError> {
    let func: &mut ir::Function = &mut function.body;
    let mut callees = Callees::new();
    if !isa.target.has(Feature::Arenas) || !environment.has_arena() {
        return Ok(callees);
    }
    let blocks: Vec<_> = Dfs::new().pre_order_iter(&*func).collect();
    let classes = Classes::new(func, &blocks, environment);
    if !classes.of.values().any(|class| class.is_in_arena()) {
        return Ok(callees);
    }
    let insts: Vec<Inst> = (blocks.iter().flat_map(|&it| func.layout.block_insts(it))).collect();
    let is_atomic = |inst: &Inst| match func.dfg.insts[*inst] {
        InstructionData::AtomicRmw { args: [at, _], .. }
        | InstructionData::AtomicCas { args: [at, ..], .. }
        | InstructionData::StoreNoOffset { args: [_, at], .. } => classes.of[at].is_in_arena(),
        _ => false,
    };
    let atomics: Vec<Inst> = insts.iter().copied().filter(is_atomic).collect();
    if let Some(&inst) = atomics
        .first()
        .filter(|_| !isa.target.has_atomics_in_arenas())
    {
        let (kind, cause) = (
            ErrorKind::Unsupported,
            "atomics in an arena need Linux 6.10",
        );
        return Err(CompileError::at(&function.name, func, inst, kind, cause));
    }

    let cast = import_intrinsic(
        func,
        &mut callees,
        Intrinsic::ArenaPointer,
        &[I64],
        &[ir::AbiParam::new(I64)],
    );
    let mut placer = Placer {
        func,
        classes,
        cast,
        casts: FxHashMap::default(),
    };
    insts.iter().for_each(|&inst| placer.rewrite(inst));
    insts.iter().for_each(|&inst| placer.drop_if_cast(inst));
    func.dfg.resolve_all_aliases();

    if !isa.target.fetches_logic_in_arenas() && !atomics.is_empty() {
        let all = func
            .layout
            .blocks()
            .flat_map(|it| func.layout.block_insts(it));
        let used: FxHashSet<Value> = all.flat_map(|it| func.dfg.inst_values(it)).collect();
        // From the last, so that no instruction changes its block twice.
        for &inst in atomics.iter().rev() {
            if (func.dfg.inst_results(inst).iter()).any(|result| used.contains(result)) {
                fetch::retry_until_exchanged(func, &mut callees, inst);
            }
        }
        func.dfg.resolve_all_aliases();
    }
    Ok(callees)
}

struct Placer<'a> {
    func: &'a mut ir::Function,
    classes: Classes,
    cast: FuncRef,
    casts: FxHashMap<(Option<ir::Block>, Value), Value>,
}

impl Placer<'_> {
    fn rewrite(&mut self, inst: Inst) {
        let dfg = &self.func.dfg;
        let args = dfg.inst_args(inst).iter().enumerate();
        let mut uses: SmallVec<[(Value, Use); 8]> =
            (args.map(|(index, &arg)| (arg, self.use_of(inst, index)))).collect();
        for edge in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                if let BlockArg::Value(value) = arg {
                    uses.push((value, self.merged_into(param)));
                }
            }
        }
        // Lowering refuses the instructions that have any other operands.
        if uses.len() != dfg.inst_values(inst).count() {
            return;
        }
        let values: SmallVec<[Value; 8]> = (uses.into_iter())
            .map(|(value, how)| self.operand(value, how, inst))
            .collect();
        (self.func.dfg).overwrite_inst_values(inst, values.into_iter());
    }

    fn merged_into(&self, value: Value) -> Use {
        match self.classes.of[value].is_in_arena() {
            true => Use::Derives,
            false => Use::PassesOn,
        }
    }

    fn use_of(&self, inst: Inst, index: usize) -> Use {
        use Intrinsic::*;
        let dfg = &self.func.dfg;
        let (data, result) = (&dfg.insts[inst], dfg.inst_results(inst).first());
        let libcall = match *data {
            InstructionData::Call { func_ref, .. }
                if let ExternalName::LibCall(libcall) = dfg.ext_funcs[func_ref].name =>
            {
                Some(libcall)
            }
            _ => None,
        };
        match (data, self.classes.intrinsic(self.func, inst), index) {
            (InstructionData::Load { .. } | InstructionData::LoadNoOffset { .. }, _, 0)
            | (InstructionData::AtomicRmw { .. } | InstructionData::AtomicCas { .. }, _, 0)
            | (InstructionData::Store { .. } | InstructionData::StoreNoOffset { .. }, _, 1)
            | (_, Some(VolatileLoad | AlignedFill(_)), 0)
            | (_, Some(VolatileStore), 1)
            | (_, Some(AlignedCopy(_) | AlignedMove(_)), 0 | 1) => Use::Accesses,
            (.., 0) if libcall.is_some() => Use::Accesses,
            (.., 1) if libcall.is_some_and(|it| it != LibCall::Memset) => Use::Accesses,
            (
                InstructionData::Ternary {
                    opcode: Opcode::Select | Opcode::SelectSpectreGuard,
                    ..
                },
                _,
                _,
            ) => match result {
                Some(&result) if index > 0 => self.merged_into(result),
                _ => Use::Observes,
            },
            _ if result.is_some_and(|&it| self.classes.of[it].is_in_arena()) => Use::Derives,
            (InstructionData::Store { .. }, ..) => Use::PassesOn,
            _ if data.opcode().is_call() || data.opcode().is_return() => Use::PassesOn,
            _ => Use::Observes,
        }
    }

    fn operand(&mut self, value: Value, how: Use, inst: Inst) -> Value {
        match (self.classes.of[value], how) {
            (Class::Pointer | Class::Address, Use::Accesses) => match self.split(value) {
                (base, 0) => self.cast(base, inst),
                (base, offset) => {
                    let base = self.cast(base, inst);
                    self.before(inst).ins().iadd_imm_u(base, offset)
                }
            },
            (Class::Pointer, Use::PassesOn) => self.cast(value, inst),
            (Class::Pointer, Use::Observes) => {
                let mut at = self.before(inst);
                let half = at.ins().ireduce(ir::types::I32, value);
                at.ins().uextend(I64, half)
            }
            _ => value,
        }
    }

    /// An address as a base and a small offset.
    fn split(&self, mut base: Value) -> (Value, i64) {
        let (dfg, mut offset) = (&self.func.dfg, 0);
        for _ in 0..MOST_TERMS {
            let Some(inst) = dfg.value_def(base).inst() else {
                break;
            };
            base = match (dfg.insts[inst], self.classes.conversion(self.func, inst)) {
                (_, Some((Intrinsic::ArenaPointer | Intrinsic::ArenaAddress, x))) => x,
                (
                    InstructionData::Binary {
                        opcode: Opcode::Iadd,
                        args: [x, term],
                    },
                    _,
                ) if let Some(term) = constant(self.func, term)
                    && (0..MOST_ARENA_OFFSET - offset).contains(&term) =>
                {
                    offset += term;
                    x
                }
                _ => break,
            };
        }
        (base, offset)
    }

    fn cast(&mut self, value: Value, inst: Inst) -> Value {
        let (key, cast) = ((self.func.layout.inst_block(inst), value), self.cast);
        if let Some(&pointer) = self.casts.get(&key) {
            return pointer;
        }
        let call = self.before(inst).ins().call(cast, &[value]);
        let pointer = self.func.dfg.first_result(call);
        self.casts.insert(key, pointer);
        pointer
    }

    /// Each use of a cast that the front end wrote has by now what it needs.
    fn drop_if_cast(&mut self, inst: Inst) {
        if let Some((Intrinsic::ArenaPointer, x)) = self.classes.conversion(self.func, inst) {
            let result = self.func.dfg.first_result(inst);
            self.func.dfg.clear_results(inst);
            self.func.dfg.change_to_alias(result, x);
            self.func.layout.remove_inst(inst);
        }
    }

    fn before(&mut self, inst: Inst) -> FuncCursor<'_> {
        let mut at = FuncCursor::new(self.func).at_inst(inst);
        at.use_srcloc(inst);
        at
    }
}
