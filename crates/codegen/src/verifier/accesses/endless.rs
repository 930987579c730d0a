//! Finds the loops that the verifier is sure never to see end.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::Reviewer;
use crate::WarningKind;
use crate::analysis::accesses::{Pointer, Region};
use crate::clif::{access_type, definition, edges};
use crate::mir::BlockId;
use crate::unit::Callee;

/// How many instructions of a loop are read.
const MOST_INSTRUCTIONS: usize = 128;

/// In such steps a counter is far from 2³¹ when the verifier gives up.
const MOST_STEP: i64 = 256;

impl Reviewer<'_> {
    pub(super) fn find_endless_loop(&mut self) {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        if cfg.cycles.is_empty() {
            return;
        }
        let may_leave = |inst| {
            let opcode = accesses.func.dfg.insts[inst].opcode();
            matches!(opcode, Opcode::Trapz | Opcode::Trapnz)
                || matches!(
                    accesses.callee(inst),
                    Some(Callee::Local(_) | Callee::External { .. })
                )
                || (opcode.is_terminator() && edges(accesses.func, inst).is_empty())
        };
        let mut can_end = vec![false; accesses.graph.blocks.len()];
        let mut work: Vec<_> = (accesses
            .instructions()
            .filter(|&it| may_leave(it))
            .map(|it| accesses.site(it).block()))
        .collect();
        while let Some(block) = work.pop() {
            if !std::mem::replace(&mut can_end[block.index()], true) {
                work.extend(cfg.preds(block));
            }
        }
        if let Some(header) =
            (accesses.graph.blocks.keys()).find(|&it| !can_end[it.index()] && cfg.is_header(it))
        {
            let latch = cfg.preds(header).last().map_or(header, |&it| it);
            self.warn(
                WarningKind::EndlessLoop,
                accesses.terminator(latch),
                "this loop has no way out",
                "leave it when a counter reaches a constant, or when `can_loop` gives 0",
            );
        }
    }

    pub(super) fn find_unbounded_loop(&mut self) {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let mut headers = accesses.graph.blocks.keys().filter(|&it| cfg.is_header(it));
        if let Some(test) = headers.find_map(|it| self.only_tests_memory(it)) {
            self.warn(
                WarningKind::UnboundedLoop,
                test,
                "this loop ends only by what it reads from memory again in each turn, so no earlier check bounds it",
                "read the limit once into a variable and check that, or also leave when a counter reaches a constant",
            );
        }
    }

    /// The first test of a loop with one way round, if the verifier can take that way past every test.
    fn only_tests_memory(&self, header: BlockId) -> Option<Inst> {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let &[_, mut block] = cfg.preds(header) else {
            return None;
        };
        let (mut next, mut first, mut left) = (header, None, MOST_INSTRUCTIONS);
        loop {
            for inst in accesses
                .func
                .layout
                .block_insts(accesses.graph.blocks[block])
                .rev()
            {
                left = left.checked_sub(1)?;
                let (tested, stays_if) = match accesses.func.dfg.insts[inst] {
                    InstructionData::Brif { arg, blocks, .. } => (
                        arg,
                        blocks[0].block(&accesses.func.dfg.value_lists)
                            == accesses.graph.blocks[next],
                    ),
                    InstructionData::CondTrap { opcode, arg, .. } => (arg, opcode == Opcode::Trapz),
                    InstructionData::BranchTable { .. } => return None,
                    _ if matches!(
                        accesses.callee(inst),
                        Some(Callee::Local(_) | Callee::External { .. })
                    ) =>
                    {
                        return None;
                    }
                    _ => continue,
                };
                first = Some(
                    self.may_always_be(tested, stays_if, header)
                        .then_some(inst)?,
                );
            }
            match *cfg.preds(block) {
                _ if block == header => return first,
                [pred] => (next, block) = (block, pred),
                _ => return None,
            }
        }
    }

    /// Whether what each turn loads can give `tested` that outcome.
    fn may_always_be(&self, tested: Value, outcome: bool, header: BlockId) -> bool {
        let accesses = self.accesses;
        let Some(InstructionData::IntCompare {
            cond, args: [a, b], ..
        }) = definition(accesses.func, tested)
        else {
            return outcome && self.bits_loaded(tested, header).is_some();
        };
        let cond = if outcome { cond } else { cond.complement() };
        let bits = |it| self.bits_loaded(it, header);
        let (counter, limit) = match cond.without_equal().unsigned() {
            IntCC::NotEqual => return a != b && bits(a).or(bits(b)).is_some(),
            IntCC::UnsignedLessThan => (a, b),
            IntCC::UnsignedGreaterThan => (b, a),
            _ => return false,
        };
        bits(limit) >= Some(32) && accesses.rises_slowly(self.unextended(counter), MOST_STEP)
    }

    /// The width of a number that each turn loads from writable memory.
    fn bits_loaded(&self, value: Value, header: BlockId) -> Option<u32> {
        let (accesses, value) = (self.accesses, self.unextended(value));
        let load = accesses.func.dfg.value_def(value).inst()?;
        let InstructionData::Load { opcode, arg, .. } = accesses.func.dfg.insts[load] else {
            return None;
        };
        let is_shared = matches!(
            accesses.origin(arg).object()?,
            Pointer::Bytes {
                region: Region::Data | Region::MapValue,
                is_writable: true,
                ..
            }
        );
        (is_shared && accesses.site(load).block() >= header)
            .then(|| access_type(opcode, accesses.ty(value)).bits())
    }

    fn unextended(&self, value: Value) -> Value {
        match definition(self.accesses.func, value) {
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend,
                arg,
            }) => arg,
            _ => value,
        }
    }
}
