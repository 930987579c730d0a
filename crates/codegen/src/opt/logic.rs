//! The many ways to spell a condition or its opposite: `c ^ 1`, `!c & 1`, `(c ? 1 : 0) != 0`.
//!
//! The analyses know a check only in comparisons that are joined by `band` and `bor`, or compared with zero.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::body::Body;
use super::simplify::Simplifier;
use crate::clif::is_truth;

/// How many instructions may lie between a condition and its use.
const MOST_LEVELS: u32 = 6;

/// A condition, and what a value is where that fails and where it holds.
type Spelling = (Value, [u64; 2]);

impl Body<'_> {
    /// For an instruction whose one variable operand depends on nothing but a condition.
    fn spelling(&self, inst: Inst, levels: u32) -> Option<Spelling> {
        use InstructionData::{Binary, IntCompare, Ternary, Unary};
        let (dfg, levels) = (&self.func.dfg, levels.checked_sub(1)?);
        matches!(
            dfg.insts[inst],
            Unary { .. } | Binary { .. } | IntCompare { .. } | Ternary { .. }
        )
        .then_some(())?;
        let mut variables = (dfg.inst_args(inst).iter()).filter(|&&it| self.int(it).is_none());
        let (Some(&operand), None) = (variables.next(), variables.next()) else {
            return None;
        };
        let is_condition = || self.ty(operand) == I8 && is_truth(self.func, operand);
        let (condition, numbers) = (self.spelling(dfg.value_def(operand).inst()?, levels))
            .or_else(|| is_condition().then_some((operand, [0, 1])))?;
        Some((condition, self.results_for(inst, numbers)?))
    }

    /// Makes a `brif` of a `br_table` that asks only whether its operand is zero.
    pub fn shorten_table(&mut self, branch: Inst) {
        let InstructionData::BranchTable { arg, .. } = self.func.dfg.insts[branch] else {
            return;
        };
        if self.edges(branch).len() <= 2 || self.greatest(arg) <= 1 {
            let blocks = [1, 0].map(|it| self.edges(branch)[self.edge_for(branch, it)]);
            let blocks = blocks.map(|it| it.deep_clone(&mut self.func.dfg.value_lists));
            let opcode = Opcode::Brif;
            self.func.dfg.insts[branch] = InstructionData::Brif {
                opcode,
                arg,
                blocks,
            };
        }
    }
}

impl Simplifier<'_, '_> {
    /// The condition or its opposite, if a byte is a longer way to say that.
    pub fn plain_condition(&mut self, inst: Inst) -> Option<Value> {
        let (condition, numbers) = self.body.spelling(inst, MOST_LEVELS)?;
        let is_plain = matches!(self.body.func.dfg.insts[inst],
            InstructionData::IntCompare { cond: IntCC::Equal, args: [tested, zero], .. }
                if tested == condition && self.body.int(zero) == Some(0));
        (!is_plain && numbers[0].max(numbers[1]) == 1)
            .then(|| self.with_outcomes(condition, numbers))?
    }

    /// The same for a value of which it matters only whether it has any of `bits`.
    pub fn condition_in_bits(&mut self, value: Value, bits: u64) -> Option<Value> {
        let inst = self.body.func.dfg.value_def(value).inst()?;
        let (condition, numbers) = self.body.spelling(inst, MOST_LEVELS)?;
        (self.body.ty(value) != I8 || !is_truth(self.body.func, value))
            .then(|| self.with_outcomes(condition, numbers.map(|it| it & bits)))?
    }

    fn with_outcomes(&mut self, condition: Value, numbers: [u64; 2]) -> Option<Value> {
        match numbers.map(|it| it != 0) {
            [false, true] => Some(condition),
            [true, false] => {
                let zero = self.int(I8, 0);
                Some(self.compare(IntCC::Equal, [condition, zero]))
            }
            _ => None,
        }
    }
}
