//! Joins functions into one run of instructions, for flat images and for the interpreter.

use crate::asm::{CallTarget, Inst, WideImm};
use crate::object::Item;
use crate::{CompiledModule, Result};

/// What becomes of an instruction that refers to something other than the module's code.
pub(crate) enum Patch {
    /// An instruction with as many slots.
    Replace(Inst),
    /// A call in each slot to this number, which no helper has. The verifier refuses the program
    /// only if it can get there.
    Poison(i32),
}

#[derive(Debug)]
pub(crate) struct Flat {
    pub insts: Vec<Inst>,
    /// The index and the first slot of each function, in order of slot.
    pub starts: Vec<(usize, usize)>,
}

impl CompiledModule {
    /// Joins the functions `roots`, and after them those that they reach.
    pub(crate) fn flatten(
        &self,
        roots: impl IntoIterator<Item = usize>,
        mut patch: impl FnMut(Inst, Item) -> Result<Patch>,
    ) -> Result<Flat> {
        let mut start_of = vec![None; self.functions.len()];
        let mut end = 0;
        let mut place = |index: usize, starts: &mut Vec<(usize, usize)>| {
            *start_of[index].get_or_insert_with(|| {
                let start = end;
                end += self.code(index).slots();
                starts.push((index, start));
                start
            })
        };
        let (mut insts, mut starts) = (Vec::new(), Vec::new());
        for root in roots {
            place(root, &mut starts);
        }

        let mut done = 0;
        while let Some(&(index, start)) = starts.get(done) {
            done += 1;
            let function = self.code(index);
            let mut relocations = function.relocations.iter().peekable();
            let mut slot = 0;
            for &inst in &function.insts {
                let relocation = relocations.next_if(|r| r.slot as usize == slot);
                match relocation.map(|r| self.target_of(r)).transpose()? {
                    None => insts.push(inst),
                    Some(Item::Code(callee)) => {
                        let distance =
                            place(callee, &mut starts) as i32 - (start + slot + 1) as i32;
                        insts.push(match inst {
                            Inst::Call(_) => Inst::Call(CallTarget::Local(distance)),
                            _ => loading(inst, WideImm::Code(distance)),
                        });
                    }
                    Some(item) => match patch(inst, item)? {
                        Patch::Replace(inst) => insts.push(inst),
                        Patch::Poison(number) => {
                            let call = Inst::Call(CallTarget::Helper(number));
                            insts.extend(std::iter::repeat_n(call, inst.slots()));
                        }
                    },
                }
                slot += inst.slots();
            }
        }
        Ok(Flat { insts, starts })
    }
}

/// The two-slot load `inst`, with another value.
pub(crate) fn loading(inst: Inst, imm: WideImm) -> Inst {
    match inst {
        Inst::LoadImm64 { dst, .. } => Inst::LoadImm64 { dst, imm },
        other => other,
    }
}

/// What a relocated two-slot load adds to its symbol's address.
pub(crate) fn addend(inst: Inst) -> i64 {
    match inst {
        Inst::LoadImm64 {
            imm: WideImm::Value(addend),
            ..
        } => addend as i64,
        _ => 0,
    }
}
