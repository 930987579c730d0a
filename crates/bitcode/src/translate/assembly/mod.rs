//! Inline assembly, by what it means.

use super::Translator;
use super::word::Words;
use crate::error::{Outcome, unsupported};
use crate::ir::{Assembly, BlockId, Call, TypeId};

impl Translator<'_> {
    pub(super) fn assembly(&mut self, _: &Assembly, _: &Call, _: TypeId) -> Outcome<Words> {
        Err(unsupported("inline assembly"))
    }

    pub(super) fn assembly_goto(
        &mut self,
        _: &Assembly,
        _: &Call,
        _: BlockId,
        _: &[BlockId],
    ) -> Outcome<()> {
        Err(unsupported("inline assembly"))
    }
}
