//! Reads the format string that a helper gets.

use cranelift_bpf_asm::Endianness;
use cranelift_codegen::ir::{self, Inst, InstructionData, Value};
use rustc_hash::FxHashMap;

use super::Reviewer;
use crate::clif::{access_type, constant};
use crate::facts::Format;
use crate::unit::Symbol;

/// How many instructions back the stores of a format string are looked for.
const MOST_STORES: usize = 128;

impl Reviewer<'_> {
    /// How many values the format string wants, and how many the call passes.
    pub(super) fn count_values(&self, call: Inst, format: Format) -> Option<(usize, usize)> {
        let func = self.accesses.func;
        let args = func.dfg.inst_args(call);
        let given = match format.data_size {
            Some(index) => constant(func, *args.get(index)?)? as usize / 8,
            None => args.len().checked_sub(format.text + 2)?,
        };
        let text = self.text_at(*args.get(format.text)?, call)?;
        let mut bytes = text.into_iter().take_while(|&byte| byte != 0);
        let mut wanted = 0;
        while bytes.any(|byte| byte == b'%') {
            wanted += usize::from(bytes.next() != Some(b'%'));
        }
        Some((wanted, given))
    }

    /// The bytes that are known to lie at `pointer`: constant data, or what was just stored in a slot.
    fn text_at(&self, pointer: Value, call: Inst) -> Option<Vec<u8>> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let start = accesses.origin(pointer).offset()?;
        if let Some(Symbol::Constant { bytes, .. }) =
            accesses.symbol(accesses.address(pointer).root)
        {
            let text = bytes.get(usize::try_from(start).ok()?..)?;
            return Some(text.iter().copied().take(8 * MOST_STORES).collect());
        }
        let slot = accesses.slot_of(pointer)?;
        let mut stored = FxHashMap::default();
        for inst in
            std::iter::successors(func.layout.prev_inst(call), |&it| func.layout.prev_inst(it))
                .take(MOST_STORES)
        {
            match func.dfg.insts[inst] {
                InstructionData::Store {
                    opcode,
                    args: [value, to],
                    offset,
                    flags,
                } if accesses.slot_of(to) == Some(slot) => {
                    let size = access_type(opcode, accesses.ty(value)).bytes() as usize;
                    let mut bytes = constant(func, value)?.to_le_bytes().get(..size)?.to_vec();
                    let order = func.dfg.mem_flags[flags].explicit_endianness();
                    if order.map_or(accesses.target.endianness() == Endianness::Big, |it| {
                        it == ir::Endianness::Big
                    }) {
                        bytes.reverse();
                    }
                    let first = i64::from(accesses.origin(to).offset()?) + i64::from(offset);
                    (first..)
                        .zip(bytes)
                        .for_each(|(at, byte)| _ = stored.entry(at).or_insert(byte));
                }
                data if data.opcode().is_call() => break,
                _ => {}
            }
        }
        Some(
            (i64::from(start)..)
                .map_while(|at| stored.get(&at).copied())
                .collect(),
        )
    }
}
