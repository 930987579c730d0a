//! Makes one test of a word's bits do for several that follow each other and fail to the same place.
//!
//! ```text
//! if flags & SYN == 0 goto pass
//! if flags & ACK != 0 goto pass    =>    if flags & (SYN | ACK | RST) != SYN goto pass
//! if flags & RST != 0 goto pass
//! ```

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value};

use super::body::Body;
use super::chain::Test;
use crate::clif::{is_equality, operands_of};

/// It is passed if `word & mask == bits`.
#[derive(Clone, Copy)]
struct BitTest {
    test: Test,
    word: Value,
    mask: u64,
    bits: u64,
}

/// The function has been swept. Tells whether any test was dropped.
pub(super) fn merge_bit_tests(body: &mut Body) -> bool {
    let (mut is_merged, mut chains) = (EntitySet::new(), Vec::new());
    for first in body.tests().filter_map(|it| BitTest::of(body, it)) {
        if is_merged.contains(first.test.inst) {
            continue;
        }
        let (mut whole, mut slots, mut later) = (first, first.slots(), Vec::new());
        for test in first.test.failing_alike(body) {
            if let Some(next) = BitTest::of(body, test)
                && let Some(both) = whole.and(next)
                && !is_merged.contains(test.inst)
            {
                (whole, slots) = (both, slots + next.slots());
                later.push(test);
            }
        }
        if whole.slots() < slots {
            is_merged.extend(later.iter().chain([&first.test]).map(|it| it.inst));
            chains.push((whole, later));
        }
    }
    if !chains.is_empty() {
        // The verifier may rely on what a test has shown of a word that is also used whole.
        let masks = count_masks(body);
        chains.retain(|(it, _)| masks[it.word] == body.uses[it.word]);
    }
    for (whole, later) in &chains {
        let (ty, inst) = (body.ty(whole.word), whole.test.inst);
        let [mask, bits] = [whole.mask, whole.bits].map(|it| body.make_int(ty, it, inst));
        let masked = body.before(inst).ins().band(whole.word, mask);
        whole.test.require(body, IntCC::Equal, masked, bits);
        later.iter().for_each(|it| it.pass(body));
    }
    !chains.is_empty()
}

impl BitTest {
    fn of(body: &Body, test: Test) -> Option<Self> {
        let tested = body.func.dfg.inst_args(test.inst)[0];
        let (cond, masked, number) = match test.requirement(body) {
            Some((cond, [masked, number])) if body.uses[tested] == 1 => {
                (cond, masked, body.int(number)?)
            }
            Some(_) => return None,
            None if test.passes_if => (IntCC::NotEqual, tested, 0),
            None => (IntCC::Equal, tested, 0),
        };
        let [word, mask] = operands_of(body.func, masked, Opcode::Band)?;
        // A greater mask would be no immediate.
        let mask = body.int(mask).filter(|&it| it <= i32::MAX as u64)?;
        let bits = match cond {
            _ if !is_equality(cond) || number & !mask != 0 || body.uses[masked] > 1 => return None,
            IntCC::Equal => number,
            _ => mask.is_power_of_two().then_some(mask ^ number)?,
        };
        Some(Self {
            test,
            word,
            mask,
            bits,
        })
    }

    fn and(self, other: Self) -> Option<Self> {
        let agree = (self.bits ^ other.bits) & self.mask & other.mask == 0;
        (self.word == other.word && agree).then_some(Self {
            mask: self.mask | other.mask,
            bits: self.bits | other.bits,
            ..self
        })
    }

    /// BPF can jump if any bit is set, and not if none is. Other tests take a masked copy.
    fn slots(self) -> usize {
        match self.bits {
            0 => 1,
            _ if self.mask.is_power_of_two() => 2,
            _ => 3,
        }
    }
}

/// How often a field is taken out of each value, by a constant mask or shift.
fn count_masks(body: &Body) -> SecondaryMap<Value, u32> {
    let mut counts = SecondaryMap::new();
    let is_field = |inst: Inst| match body.func.dfg.insts[inst] {
        InstructionData::Binary {
            opcode: Opcode::Band | Opcode::Ushr,
            args: [word, by],
        } => body.int(by).map(|_| word),
        _ => None,
    };
    (body.instructions().filter_map(is_field)).for_each(|word| counts[word] += 1);
    counts
}
