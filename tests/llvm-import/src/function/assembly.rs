//! The inline assembly in the headers of libbpf and of the selftests, by what it means.

use anyhow::{Result, bail};
use cranelift_bpf::BpfBuilder;
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{self, InstBuilder, MemFlagsData, types};
use llvm_sys::LLVMOpcode::LLVMTrunc;

use super::Translator;
use super::call::Callee;
use crate::llvm::{Block, Value};

const TAIL_CALL: i32 = 12;

impl<'m> Translator<'_, 'm> {
    pub(super) fn assembly(
        &mut self,
        text: &str,
        constraints: &str,
        operands: &[Value<'m>],
    ) -> Result<Vec<ir::Value>> {
        let args = self.all_values(operands)?;
        let words: Vec<_> = text.split_whitespace().collect();
        Ok(match (&*words.join(" "), constraints, &args[..]) {
            // `barrier()`
            ("", "" | "~{memory}", []) => Vec::new(),
            // `barrier_var(x)`
            ("", "=r,0", &[x]) => vec![self.builder.opaque(x)],
            // `__sink(x)`
            ("", "=*imr,0", &[address, x]) => {
                let x = self.builder.opaque(x);
                self.builder
                    .ins()
                    .store(MemFlagsData::trusted(), x, address, 0);
                Vec::new()
            }
            // `bpf_nop_mov(x)`
            ("$0=$0", "r", &[x]) => {
                self.builder.opaque(x);
                Vec::new()
            }
            // A subtraction of whole registers, with which a pointer becomes an offset.
            ("$0 -= $1", "=r,r,0", &[y, x]) => {
                let y = self.resize(y, self.type_of(x), false);
                vec![self.builder.ins().isub(x, y)]
            }
            // `bpf_tail_call_static(context, map, index)`
            ("r1 = $0 r2 = $1 r3 = $2 call 12", _, [_, _, _]) => {
                self.call_as_is(Callee::Helper(TAIL_CALL), &args, &[])
            }
            // `set_if_not_errno_or_zero(x, -EFAULT)`, on a whole register
            ("if $0 s< -4095 goto +1 if $0 s<= 0 goto +1 $0 = -14", "=r,0", &[x]) => {
                let ty = self.type_of(x);
                let [least, zero, fault] = [-4095, 0, -14].map(|number| self.constant(ty, number));
                let is_below = self.builder.ins().icmp(IntCC::SignedLessThan, x, least);
                let is_above = self.builder.ins().icmp(IntCC::SignedGreaterThan, x, zero);
                let is_outside = self.builder.ins().bor(is_below, is_above);
                vec![self.builder.ins().select(is_outside, fault, x)]
            }
            // Macros put these where they must never be reached.
            ("r0 <= invalid compare" | "goto -1", "", []) => self.trap(),
            _ => bail!("inline assembly"),
        })
    }

    /// An `asm goto`, which goes on to its first successor or jumps to its second.
    pub(super) fn assembly_branch(
        &mut self,
        block: Block<'m>,
        instruction: Value<'m>,
        successors: &[Block<'m>],
    ) -> Result<()> {
        let (callee, operands) = instruction.call_parts();
        let (Some((text, _)), &[next, label]) = (callee.as_assembly(), successors) else {
            bail!("inline assembly");
        };
        match (
            &text.split_whitespace().collect::<Vec<_>>()[..],
            &operands[..],
        ) {
            // `can_loop` and `cond_break`
            (["may_goto", "${0:l}"], []) => {
                let can_loop = self.builder.can_loop();
                self.branch(block, can_loop, next, label)
            }
            // `bpf_cmp_likely(x, <, y)`, which compares whole registers
            (["if", "$0", operator, "$1", "goto", "${2:l}"], &[x, y]) => {
                let condition = comparison(operator)?;
                let x = self.whole_register(x, condition)?;
                let y = self.whole_register(y, condition)?;
                let holds = self.builder.ins().icmp(condition, x, y);
                self.branch(block, holds, label, next)
            }
            _ => bail!("inline assembly"),
        }
    }

    fn whole_register(&mut self, operand: Value<'m>, condition: IntCC) -> Result<ir::Value> {
        if let Some(immediate) = operand.as_int() {
            return Ok(self.constant(types::I64, immediate));
        }
        // The macro casts to `short` only to keep clang from extending. llc's register holds all the bits.
        let operand = match operand.opcode() {
            Some(LLVMTrunc) => operand.operands()[0],
            _ => operand,
        };
        let value = self.value(operand)?;
        Ok(self.resize(value, types::I64, condition != condition.unsigned()))
    }
}

fn comparison(operator: &str) -> Result<IntCC> {
    Ok(match operator {
        "==" | "s==" => IntCC::Equal,
        "!=" | "s!=" => IntCC::NotEqual,
        ">" => IntCC::UnsignedGreaterThan,
        ">=" => IntCC::UnsignedGreaterThanOrEqual,
        "<" => IntCC::UnsignedLessThan,
        "<=" => IntCC::UnsignedLessThanOrEqual,
        "s>" => IntCC::SignedGreaterThan,
        "s>=" => IntCC::SignedGreaterThanOrEqual,
        "s<" => IntCC::SignedLessThan,
        "s<=" => IntCC::SignedLessThanOrEqual,
        _ => bail!("inline assembly"),
    })
}
