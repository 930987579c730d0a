//! Tests bits in a masked copy, where what a jump would teach the verifier of the register does harm.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_codegen::entity::EntitySet;

use super::links;
use crate::job::Job;
use crate::mir::{BlockId, Compare, Def, Exit, Op, Src, Ssa, SsaInst, Test, VReg, VRegData};
use crate::target::Quirk;
use crate::value::{Known, Pointee};

/// With fewer tests of one register, the verifier can afford a path for each way that they come out.
const MANY_TESTS: usize = 6;

#[derive(Clone, Copy)]
struct BitTest {
    /// The register that is tested, or one to which that is linked.
    word: VReg,
    block: BlockId,
    test: Compare<VReg>,
}

pub(super) fn test_bits_apart(job: &Job, ssa: &mut Ssa) {
    let (mut tests, mut is_ordered) = (Vec::new(), EntitySet::new());
    for (block, data) in &ssa.blocks {
        match data.exit.compare() {
            Some(test) if test.cond == JumpCond::Set => {
                let word = links::origin(ssa, test.lhs);
                tests.push(BitTest { word, block, test });
            }
            Some(test) if test.refines && !matches!(test.cond, JumpCond::Eq | JumpCond::Ne) => {
                (data.exit).each_use(|reg| _ = is_ordered.insert(links::origin(ssa, reg)));
            }
            _ => {}
        }
    }
    tests.sort_unstable_by_key(|it| (it.word, it.block));
    for tests in tests.chunk_by(|a, b| a.word == b.word) {
        if job.has_quirk(Quirk::BitTestLosesRange) && is_ordered.contains(tests[0].word) {
            tests.iter().for_each(|it| mask_first(ssa, it));
        } else if tests.len() >= MANY_TESTS {
            (deciding_others(tests)).for_each(|it| mask_first(ssa, it));
        }
    }
}

/// The tests that share a bit with a later mask of several. Once the verifier has decided a jump by
/// such a bit, it tells paths apart by every bit that was tested.
fn deciding_others(tests: &[BitTest]) -> impl Iterator<Item = &BitTest> {
    let (mut later, mut later_in_groups) = (0, 0);
    tests.iter().rev().filter(move |it| {
        let Src::Imm(mask) = it.test.rhs else {
            return false;
        };
        // A second test of the same single bit may be what shows an access to be safe.
        let is_group = mask.count_ones() > 1;
        let decides = mask & if is_group { later } else { later_in_groups } != 0;
        later |= mask;
        later_in_groups |= if is_group { mask } else { 0 };
        decides
    })
}

fn mask_first(ssa: &mut Ssa, &BitTest { block, test, .. }: &BitTest) {
    let def = Def::Inst(ssa.insts.len() as u32);
    let dst = (ssa.vregs).push(VRegData::new(def, Known::NOTHING, Pointee::NUMBER));
    let masked = Op::Alu {
        op: AluOp::And,
        width: test.width,
        dst,
        lhs: test.lhs,
        rhs: test.rhs,
    };
    (ssa.insts).push(SsaInst::new(masked, block, ssa.blocks[block].location));
    if let Exit::Branch(test, _) = &mut ssa.blocks[block].exit {
        *test = Test::compare(JumpCond::Ne, Width::W64, dst, Src::Imm(0));
    }
}
