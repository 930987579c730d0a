//! A function's blocks, instructions and values.

use std::ops::Range;

use super::instructions::Fields;
use super::{
    BlockId, GlobalId, GlobalKind, Module, Op, Type, Value, ValueId, ValueKind, block, constants,
};
use crate::bitstream::{Block, Entry, Record};
use crate::error::{Outcome, malformed};

const DECLARE_BLOCKS: u32 = 1;
const SAME_LOCATION: u32 = 33;
const LOCATION: u32 = 35;
const OPERAND_BUNDLE: u32 = 55;
const LABEL_USERS: u32 = 60;
/// The records that say where variables are.
const DEBUG_RECORDS: Range<u32> = 61..67;

/// A place in the source. The scopes are numbers of metadata nodes plus one, or 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub(crate) line: u32,
    pub(crate) column: u32,
    pub(crate) scope: u32,
    pub(crate) inlined_at: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub(crate) op: Op,
    pub(crate) result: Option<ValueId>,
    pub(crate) location: Option<Location>,
}

pub(crate) struct Body<'m> {
    pub(crate) module: &'m Module<'m>,
    pub(crate) function: GlobalId,
    /// The values that follow the module's: the parameters, the constants and the results.
    pub(crate) values: Vec<Value>,
    pub(crate) insts: Vec<Inst>,
    /// The instructions of each block. The last of them, and no other, is a terminator.
    pub(crate) blocks: Vec<Range<usize>>,
    /// The nodes that follow the module's.
    pub(crate) metadata: Option<Block<'m>>,
    /// Which nodes belong to the function and to its instructions.
    pub(crate) attachments: Option<Block<'m>>,
}

impl<'m> Body<'m> {
    pub(crate) fn value(&self, id: ValueId) -> &Value {
        match (id.0 as usize).checked_sub(self.module.values.len()) {
            Some(own) => &self.values[own],
            None => self.module.value(id),
        }
    }

    pub(crate) fn block(&self, id: BlockId) -> &[Inst] {
        &self.insts[self.blocks[id.0 as usize].clone()]
    }

    /// The number of values, with the module's.
    pub(crate) fn value_count(&self) -> usize {
        self.module.values.len() + self.values.len()
    }

    pub(crate) fn read(module: &'m Module<'m>, function: GlobalId) -> Outcome<Self> {
        let global = module.global(function);
        let (
            GlobalKind::Function {
                body: Some(outer), ..
            },
            Type::Function { params, .. },
        ) = (global.kind, &module.types[global.ty])
        else {
            return Err(malformed("a function without its body"));
        };
        let param = |&ty| Value {
            ty,
            kind: ValueKind::Param,
        };
        let mut body = Self {
            module,
            function,
            values: params.iter().map(param).collect(),
            insts: Vec::new(),
            blocks: Vec::new(),
            metadata: None,
            attachments: None,
        };
        let (mut cursor, mut record) = (outer.open(&module.abbreviations), Record::default());
        let mut location = None;
        while let Some(entry) = cursor.next(&mut record)? {
            match entry {
                Entry::Block(inner) => body.read_inner(inner)?,
                Entry::Record => body.read_record(&record, &mut location)?,
            }
        }
        body.check_references()?;
        Ok(body)
    }

    fn read_inner(&mut self, inner: Block<'m>) -> Outcome<()> {
        let module = self.module;
        match inner.id {
            block::CONSTANTS => constants::read(
                inner,
                &module.types,
                &module.abbreviations,
                &mut self.values,
            )?,
            block::METADATA => self.metadata = Some(inner),
            block::ATTACHMENTS => self.attachments = Some(inner),
            _ => {}
        }
        Ok(())
    }

    fn read_record(&mut self, record: &Record, location: &mut Option<Location>) -> Outcome<()> {
        match record.code {
            DECLARE_BLOCKS | OPERAND_BUNDLE | LABEL_USERS => {}
            code if DEBUG_RECORDS.contains(&code) => {}
            LOCATION | SAME_LOCATION => {
                if let [line, column, scope, inlined_at, ..] = record.fields[..] {
                    let [line, column, scope, inlined_at] =
                        [line, column, scope, inlined_at].map(|field| field as u32);
                    *location = Some(Location {
                        line,
                        column,
                        scope,
                        inlined_at,
                    });
                }
                if let Some(last) = self.insts.last_mut() {
                    last.location = *location;
                }
            }
            code => {
                let (op, ty) = Fields::new(self, &record.fields).instruction(code)?;
                let index = self.insts.len();
                let result = (self.module.types[ty] != Type::Void).then(|| {
                    self.values.push(Value {
                        ty,
                        kind: ValueKind::Inst(index as u32),
                    });
                    ValueId(self.value_count() as u32 - 1)
                });
                if op.is_terminator() {
                    self.blocks.push(self.terminated()..index + 1);
                }
                self.insts.push(Inst {
                    op,
                    result,
                    location: None,
                });
            }
        }
        Ok(())
    }

    /// The number of instructions in whole blocks.
    fn terminated(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.end)
    }

    fn check_references(&self) -> Outcome<()> {
        let count = self.value_count();
        let mut is_whole = !self.blocks.is_empty()
            && self.terminated() == self.insts.len()
            && self.values.iter().all(|value| value.refers_below(count));
        let is_block = |block: BlockId| (block.0 as usize) < self.blocks.len();
        for inst in &self.insts {
            inst.op
                .for_each_operand(|value| is_whole &= (value.0 as usize) < count);
            inst.op
                .for_each_successor(|block| is_whole &= is_block(block) && block.0 != 0);
            if let Op::Phi(incoming) = &inst.op {
                is_whole &= incoming.iter().all(|&(block, _)| is_block(block));
            }
        }
        is_whole
            .then_some(())
            .ok_or_else(|| malformed("an undefined value or block"))
    }
}
