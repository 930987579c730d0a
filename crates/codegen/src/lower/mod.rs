//! CLIF to machine IR, in one pass from the entry block onwards. The rules in `isle/` choose the
//! instructions, and `build` makes them.

mod abi;
mod arena;
mod bulk;
mod calls;
mod edges;
mod glue;
mod intrinsics;
mod loops;
mod memory;
mod ordered;
mod tables;

generated_rules!("lower", {
    use super::glue::types::*;
});

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, Type, Value, types};
use rustc_hash::FxHashMap;

use self::edges::Entrance;
use crate::analysis::needs::{Form, Uses};
use crate::build::{Builder, Cond};
use crate::clif::{Flow, check};
use crate::job::Job;
use crate::mir::{BlockId, ENTRY, Rank, RefId, SlotId, Ssa, VReg};
use crate::target::Quirk;
use crate::{CompileError, CompiledFunction, ErrorKind, Feature};

/// A condition that is used twice and takes more jumps than this gets a register.
const MOST_REPEATED_JUMPS: u32 = 2;

/// What stands for a CLIF value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Lowered {
    #[default]
    None,
    Word(VReg),
    /// The low half and the high half.
    Pair([VReg; 2]),
    Cond(Cond),
}

impl Lowered {
    fn word(self) -> Option<VReg> {
        if let Lowered::Word(reg) = self {
            Some(reg)
        } else {
            None
        }
    }

    fn from_words(ty: Type, mut next: impl FnMut() -> VReg) -> Self {
        if ty == types::I128 {
            Lowered::Pair([next(), next()])
        } else {
            Lowered::Word(next())
        }
    }
}

struct Lower<'a> {
    job: &'a Job<'a>,
    flow: &'a Flow<'a>,
    func: &'a ir::Function,
    uses: Uses,
    mir: Builder<'a>,

    values: SecondaryMap<Value, Lowered>,
    entrances: SecondaryMap<ir::Block, Entrance>,
    slots: SecondaryMap<ir::StackSlot, Option<SlotId>>,
    has_overaligned_slot: bool,
    loop_booleans: FxHashMap<Value, bool>,
    /// For each section: the data whose address reaches the rest, and its offset.
    anchors: FxHashMap<u32, (RefId, u32)>,
    /// The pointer into the caller's frame.
    caller_area: Option<VReg>,
    trap_block: Option<BlockId>,
    /// The cause of the trap that comes next, if it goes on with another.
    cause: Option<VReg>,
    /// The calls whose traps are caught, by the results of their `%caught`.
    started: FxHashMap<Value, calls::Started>,

    source_inst: Option<ir::Inst>,
    error: Option<CompileError>,
    /// Takes the warnings, and the rules that fire.
    output: &'a mut CompiledFunction,
}

pub(crate) fn lower(job: &Job, output: &mut CompiledFunction) -> Result<Ssa, CompileError> {
    let flow = Flow::new(&job.function.body);
    let ssa = lower_blocks(job, &flow, output);
    flow.release();
    ssa
}

fn lower_blocks(
    job: &Job,
    flow: &Flow,
    output: &mut CompiledFunction,
) -> Result<Ssa, CompileError> {
    let func = flow.func;
    let entry = (func.layout.entry_block()).expect("the function was checked to have a body");
    let mut lower = Lower {
        job,
        flow,
        func,
        uses: Uses::new(flow, job),
        mir: Builder::new(job, flow, entry),
        values: SecondaryMap::new(),
        entrances: SecondaryMap::new(),
        slots: SecondaryMap::new(),
        has_overaligned_slot: (func.sized_stack_slots.values()).any(|slot| slot.align_shift > 3),
        loop_booleans: FxHashMap::default(),
        anchors: FxHashMap::default(),
        caller_area: None,
        trap_block: None,
        cause: None,
        started: FxHashMap::default(),
        source_inst: None,
        error: None,
        output,
    };
    lower.values.resize(func.dfg.num_values());
    lower.survey_blocks();
    lower.entrances[entry].start_at(ENTRY);
    for &block in flow.domtree.cfg_rpo() {
        let first = func.layout.first_inst(block);
        let at = &mut lower.mir.at;
        (at.scope, at.rank) = (block, lower.entrances[block].rank);
        at.location = first.map(|inst| func.srcloc(inst)).unwrap_or_default();
        if block == entry {
            lower.receive_arguments(entry);
        } else if !lower.enter(block) {
            continue;
        }
        lower.lower_block(block)?;
    }
    lower.output.rules.sort_unstable();
    lower.output.rules.dedup();
    Ok(lower.mir.ssa)
}

impl Lower<'_> {
    /// Ranks the blocks, and finds those that an edge goes back to.
    fn survey_blocks(&mut self) {
        let Flow {
            func, cfg, domtree, ..
        } = self.flow;
        self.entrances.resize(func.dfg.num_blocks());
        let mut passed = SecondaryMap::<ir::Block, bool>::with_capacity(func.dfg.num_blocks());
        for &block in domtree.cfg_rpo() {
            passed[block] = true;
            for successor in cfg.succ_iter(block).filter(|&successor| passed[successor]) {
                self.entrances[successor].is_header = true;
                self.entrances[successor].is_irreducible |=
                    !domtree.block_dominates(successor, block);
            }
        }
        let has_loops = self.entrances.values().any(|entrance| entrance.is_header);
        let depths = if has_loops {
            self.flow.loop_depths()
        } else {
            SecondaryMap::new()
        };
        for (index, block) in (0..).zip(func.layout.blocks()) {
            self.entrances[block].rank =
                Rank::new(depths[block], func.layout.is_cold(block), index);
        }
    }

    fn lower_block(&mut self, block: ir::Block) -> Result<(), CompileError> {
        let func = self.func;
        for inst in func.layout.block_insts(block) {
            if !self.uses.is_needed(func, inst) {
                continue;
            }
            self.source_inst = Some(inst);
            self.mir.at.location = func.srcloc(inst);
            self.mir.at.is_volatile = false;
            let Some(output) = rules::constructor_lower(self, inst) else {
                return Err(CompileError::at(
                    &self.job.function.name,
                    func,
                    inst,
                    ErrorKind::Unsupported,
                    check::why_unsupported(func, inst),
                ));
            };
            if let Some(mut error) = self.error.take() {
                error.rules = std::mem::take(&mut self.output.rules);
                return Err(error);
            }
            for (&result, lowered) in func.dfg.inst_results(inst).iter().zip(output) {
                if !matches!(lowered, Lowered::None) {
                    self.define(result, lowered);
                }
            }
        }
        Ok(())
    }

    /// Refuses the current instruction. Lowering stops once its rule has finished.
    fn fail(&mut self, kind: ErrorKind, cause: impl Into<String>) {
        if let (None, Some(inst)) = (&self.error, self.source_inst) {
            self.error = Some(CompileError::at(
                &self.job.function.name,
                self.func,
                inst,
                kind,
                cause,
            ));
        }
    }

    fn define(&mut self, value: Value, lowered: Lowered) {
        let ty = self.func.dfg.value_type(value);
        self.values[value] = match (lowered, self.uses.home(value, ty)) {
            (Lowered::Cond(cond), _) => {
                let jumps = self.mir.conds.jumps(cond);
                if jumps == 0 || (jumps > MOST_REPEATED_JUMPS && self.uses.count(value) > 1) {
                    Lowered::Word(self.mir.materialise(cond))
                } else {
                    lowered
                }
            }
            (Lowered::Word(reg), Some(form)) if self.mir.int_value(reg).is_none() => {
                Lowered::Word(match form {
                    Form::Zero => rules::constructor_zext_for_tests(self, ty, reg),
                    Form::Sign => rules::constructor_sext(self, ty, reg),
                })
            }
            (Lowered::Word(reg), None)
                if self.mir.is_partly_signed(reg) && self.uses.is_compared(value) =>
            {
                Lowered::Word(self.for_word_jumps(ty, reg))
            }
            _ => lowered,
        };
    }

    /// An i32 for code that cannot tell whether it is sign-extended. If it were, a 32-bit jump on 6.1
    /// would lose the range of each of its copies.
    fn for_word_jumps(&mut self, ty: Type, reg: VReg) -> VReg {
        if ty == types::I32
            && self.job.has(Feature::Jump32)
            && self.job.has_quirk(Quirk::Jump32LosesMergedSign)
            && self.mir.may_hold_sign(reg)
        {
            self.extend(Form::Zero, ty, reg)
        } else {
            reg
        }
    }

    fn extend(&mut self, form: Form, ty: Type, reg: VReg) -> VReg {
        match form {
            Form::Zero => rules::constructor_zext(self, ty, reg),
            Form::Sign => rules::constructor_sext(self, ty, reg),
        }
    }

    /// The value's register, or the low half of an i128.
    fn reg_of(&mut self, value: Value) -> VReg {
        match self.values[value] {
            Lowered::Word(reg) | Lowered::Pair([reg, _]) => reg,
            Lowered::Cond(cond) => self.mir.materialise(cond),
            Lowered::None => self.missing(value),
        }
    }

    fn pair_of(&mut self, value: Value) -> [VReg; 2] {
        match self.values[value] {
            Lowered::Pair(pair) => pair,
            _ => [self.missing(value); 2],
        }
    }

    fn missing(&mut self, value: Value) -> VReg {
        self.fail(
            ErrorKind::Invalid,
            format!("{value} is not defined on every path to this instruction"),
        );
        self.mir.int(types::I64, 0)
    }
}
