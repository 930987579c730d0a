//! The instructions that end a block.

use std::collections::HashMap;

use anyhow::{Context, Result};
use cranelift_bpf::codegen::ir::{self, BlockArg, InstBuilder, TrapCode};
use cranelift_bpf::frontend::Switch;
use llvm_sys::LLVMOpcode::*;

use super::Translator;
use crate::llvm::{Block, Value};

const UNREACHABLE: TrapCode = TrapCode::unwrap_user(1);

impl<'m> Translator<'_, 'm> {
    pub(super) fn terminator(&mut self, block: Block<'m>, instruction: Value<'m>) -> Result<()> {
        let successors = block.successors();
        match (instruction.opcode(), &successors[..]) {
            (Some(LLVMRet), _) => {
                let results = self.all_values(&instruction.operands())?;
                self.builder.ins().return_(&results);
            }
            (Some(LLVMBr), &[target]) => self.jump(block, target)?,
            (Some(LLVMBr), &[taken, other]) => {
                let condition = self.value(instruction.operands()[0])?;
                self.branch(block, condition, taken, other)?;
            }
            (Some(LLVMSwitch), _) => self.switch(block, instruction, &successors)?,
            (Some(LLVMCallBr), _) => self.assembly_branch(block, instruction, &successors)?,
            _ => _ = self.builder.ins().trap(UNREACHABLE),
        }
        Ok(())
    }

    fn arguments(&mut self, from: Block<'m>, to: Block<'m>) -> Result<Vec<BlockArg>> {
        to.phis()
            .map(|phi| {
                Ok(self
                    .value(phi.incoming(from).context("a phi that lacks a value")?)?
                    .into())
            })
            .collect()
    }

    fn jump(&mut self, from: Block<'m>, to: Block<'m>) -> Result<()> {
        let args = self.arguments(from, to)?;
        self.builder.ins().jump(self.blocks[&to], &args);
        Ok(())
    }

    pub(super) fn branch(
        &mut self,
        from: Block<'m>,
        condition: ir::Value,
        taken: Block<'m>,
        other: Block<'m>,
    ) -> Result<()> {
        let (taken_args, other_args) = (self.arguments(from, taken)?, self.arguments(from, other)?);
        let (taken, other) = (self.blocks[&taken], self.blocks[&other]);
        self.builder
            .ins()
            .brif(condition, taken, &taken_args, other, &other_args);
        Ok(())
    }

    /// Uses `cranelift-frontend`'s switch, as any front end would. That passes no block arguments,
    /// so a target that has phis is reached through a block of its own.
    fn switch(
        &mut self,
        from: Block<'m>,
        instruction: Value<'m>,
        successors: &[Block<'m>],
    ) -> Result<()> {
        let value = self.value(instruction.operands()[0])?;
        let mut entries = HashMap::new();
        let mut edges = Vec::new();
        for &to in successors {
            entries.entry(to).or_insert_with(|| {
                if to.phis().next().is_none() {
                    return self.blocks[&to];
                }
                edges.push(to);
                self.builder.create_block()
            });
        }

        let mut switch = Switch::new();
        for (index, to) in successors.iter().enumerate().skip(1) {
            let case = instruction.case_value(index);
            let bits = if case.ty().is_bool() {
                1
            } else {
                self.type_of(value).bits()
            };
            switch.set_entry(
                Self::number(case)? as u128 & (u128::MAX >> (128 - bits)),
                entries[to],
            );
        }
        let last = self.builder.func.layout.last_block().context("no blocks")?;
        switch.emit(&mut self.builder, value, entries[&successors[0]]);
        for to in edges {
            self.builder.switch_to_block(entries[&to]);
            self.jump(from, to)?;
        }
        self.move_new_blocks(last, self.blocks[&from]);
        Ok(())
    }

    /// Moves the blocks that were appended after `last` to follow `place`.
    fn move_new_blocks(&mut self, last: ir::Block, mut place: ir::Block) {
        let layout = &mut self.builder.func.layout;
        let added: Vec<_> =
            std::iter::successors(layout.next_block(last), |&block| layout.next_block(block))
                .collect();
        for block in added {
            let insts: Vec<_> = layout.block_insts(block).collect();
            insts.iter().for_each(|&inst| layout.remove_inst(inst));
            layout.remove_block(block);
            layout.insert_block_after(block, place);
            insts
                .iter()
                .for_each(|&inst| layout.append_inst(inst, block));
            place = block;
        }
    }
}
