//! Replaces the instructions in which the verifier would lose a range that is needed.
//!
//! The rules in `isle/ranges.isle` choose the forms, and `emit/ranges.rs` spells them out.

use std::cell::OnceCell;

use cranelift_bpf_asm::{AluOp, JumpCond, NarrowSize, Size, Width};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use super::bit_tests::test_bits_apart;
use super::links;
use crate::CompiledFunction;
use crate::analysis::Needs;
use crate::analysis::needs::Families;
use crate::analysis::ranges::Narrowest;
use crate::job::Job;
use crate::mir::{
    BlockId, Cfg, Compare, Constant, Def, ENTRY, Exit, Extension, Op, Src, Ssa, Unary, VReg,
};
use crate::target::Quirk;
use crate::value::{Guess, mirrored, signed};

generated_rules!("ranges", {
    pub(super) use cranelift_bpf_asm::{AluOp, NarrowSize};

    pub(super) use crate::mir::{BlockId, Extension, Split, Unary as Form, VReg as Reg};
    pub(super) use crate::target::Quirk;
});

pub(crate) fn keep_ranges(
    job: &Job,
    ssa: &mut Ssa,
    cfg: &Cfg,
    needs: &Needs,
    output: &mut CompiledFunction,
) {
    test_bits_apart(job, ssa);
    let (mut at_risk, mut uses, mut has_links) = (Vec::new(), None, false);
    for index in 0..ssa.insts.len() {
        sign_merged_constants(ssa, cfg, index, &mut uses);
        let inst = &ssa.insts[index];
        let op = inst.op;
        // A test of the sum may spoil its term, even if nothing needs a bound of the sum.
        has_links |= inst.is_live() && links::term(op).is_some_and(|it| needs.is_bounded(it));
        if !inst.is_live() || !op.dst().is_some_and(|dst| needs.is_bounded(dst)) {
            continue;
        } else if op.as_extension().is_some() || as_right_shift(op).is_some() {
            at_risk.extend(
                op.dst()
                    .is_some_and(|it| needs.is_tightly_bounded(it))
                    .then_some(index),
            );
        } else if job.has_quirk(Quirk::NegationLosesRange) {
            negate_by_subtracting(ssa, index);
        }
    }
    let tests = (ssa.blocks.iter()).filter_map(|(id, block)| Some((id, block.exit.compare()?)));
    let tests: Vec<_> = tests.filter(|(_, test)| is_unsigned_limit(test)).collect();
    let equalities = match job.has_quirk(Quirk::EqualityIgnoresRange) {
        true => doubtful_equalities(job, ssa, needs),
        false => Vec::new(),
    };
    let is_of_two = |it: Compare<VReg>| it.refines && it.rhs.reg().is_some();
    let has_pairs = job.has_quirk(Quirk::OnlyConstantsDecide)
        && (ssa.blocks.values()).any(|it| it.exit.compare().is_some_and(is_of_two));
    if !has_pairs && at_risk.is_empty() && tests.is_empty() && equalities.is_empty() && !has_links {
        return;
    }

    let narrowest = Narrowest::new(ssa, cfg, job.interface.has_known_callers());
    let mut chooser = Chooser {
        job,
        families: Families::new(ssa, cfg, needs, &narrowest),
        halves: needs.bounded_halves(ssa, cfg),
        indices: OnceCell::new(),
        narrowest: &narrowest,
        ssa,
        fired: &mut output.rules,
    };
    for (block, mut test) in tests {
        let width = test.width.bits();
        test.split = match test.rhs {
            Src::Imm(limit) => {
                rules::constructor_unsigned_test(&mut chooser, width, test.lhs, limit)
            }
            Src::Reg(rhs) => {
                rules::constructor_test_of_two(&mut chooser, block, width, test.lhs, rhs)
            }
        };
        chooser.ssa.blocks[block].exit.set_compare(test);
    }
    for (block, number, is_clamped) in equalities {
        if let Some(mut test) = chooser.ssa.blocks[block].exit.compare() {
            test.split = rules::constructor_equality(&mut chooser, test.lhs, number, is_clamped);
            chooser.ssa.blocks[block].exit.set_compare(test);
        }
    }
    for index in at_risk {
        if let Some(op) = chooser.choose(chooser.ssa.insts[index].op) {
            chooser.ssa.insts[index].op = op;
        }
    }
    if has_pairs {
        put_constants_second(ssa, cfg, &narrowest);
    }
    if job.has_quirk(Quirk::LinkedSumSpoilsRange) {
        links::cut_harmful_links(job, ssa, cfg, needs, &narrowest);
    }
}

fn put_constants_second(ssa: &mut Ssa, cfg: &Cfg, narrowest: &Narrowest) {
    for id in ssa.blocks.keys() {
        let test = ssa.blocks[id].exit.compare();
        if let Some(mut test) = test.filter(|it| it.refines && it.split.is_none())
            && let Src::Reg(rhs) = test.rhs
            && let [first, second] = [test.lhs, rhs].map(|it| narrowest.constancy(ssa, cfg, it))
            && first != second
        {
            if first > second {
                (test.cond, test.lhs, test.rhs) = (mirrored(test.cond), rhs, Src::Reg(test.lhs));
            }
            test.keeps_sides = true;
            ssa.blocks[id].exit.set_compare(test);
        }
    }
}

/// The tests of equality with a constant that may contradict a needed bound. Each comes with whether
/// a jump has bounded its register on the way into a bounded parameter.
fn doubtful_equalities(job: &Job, ssa: &Ssa, needs: &Needs) -> Vec<(BlockId, i64, bool)> {
    let may_be_foreign = job.interface.has_known_callers() || job.calls.enter_any();
    let (mut is_ordered, mut is_clamped) = (EntitySet::new(), EntitySet::new());
    let (mut equalities, last_uses) = (Vec::new(), OnceCell::new());
    for (id, block) in &ssa.blocks {
        if let Exit::Jump(target) = block.exit {
            for (&argument, &param) in block.args.iter().zip(&ssa.blocks[target].params) {
                if is_ordered.contains(argument) && needs.is_bounded(param) {
                    is_clamped.insert(argument);
                }
                // A test of the parameter is one of its copy too.
                if needs.is_bounded(argument)
                    && ssa.constant(argument).is_none()
                    && last_uses.get_or_init(|| find_last_uses(ssa))[argument] >= Some(target)
                {
                    is_clamped.insert(param);
                }
            }
        } else if let Some(test) = block.exit.compare()
            && (test.refines || needs.is_bounded(links::origin(ssa, test.lhs)))
        {
            let number = match test.rhs {
                Src::Imm(number) => Some(number.into()),
                Src::Reg(rhs) => ssa.int_value(rhs).map(|it| it as i64),
            };
            let is_clamped = is_clamped.contains(test.lhs);
            match (test.cond, number) {
                (JumpCond::Eq | JumpCond::Ne, Some(number)) if is_clamped || may_be_foreign => {
                    equalities.push((id, number, is_clamped))
                }
                (JumpCond::Eq | JumpCond::Ne | JumpCond::Set, _) | (_, None) => {}
                _ => _ = is_ordered.insert(test.lhs),
            }
        }
    }
    equalities
}

/// The last block whose instructions read each register.
fn find_last_uses(ssa: &Ssa) -> SecondaryMap<VReg, Option<BlockId>> {
    let mut last = SecondaryMap::<VReg, Option<BlockId>>::with_capacity(ssa.vregs.len());
    for inst in ssa.live_insts() {
        (inst.op).each_use(|reg| last[reg] = last[reg].max(Some(inst.block)));
    }
    last
}

/// The registers that are added to one which is the base of an access.
fn find_indices(ssa: &Ssa) -> EntitySet<VReg> {
    let [mut bases, mut indices] = [(); 2].map(|()| EntitySet::new());
    for inst in ssa.live_insts() {
        if let Op::Load { addr, .. } | Op::Store { addr, .. } = inst.op {
            bases.extend(addr.base());
        }
    }
    for inst in ssa.live_insts() {
        if let Op::Alu {
            op: AluOp::Add,
            lhs,
            rhs: Src::Reg(rhs),
            ..
        } = inst.op
        {
            let is_pointer = |reg| bases.contains(reg) || ssa.vregs[reg].guess.is_pointer();
            indices.extend(
                [(lhs, rhs), (rhs, lhs)]
                    .iter()
                    .filter(|it| is_pointer(it.0))
                    .map(|it| it.1),
            );
        }
    }
    indices
}

fn is_unsigned_limit(test: &Compare<VReg>) -> bool {
    test.refines && signed(test.cond).is_some()
}

/// The operation, operand and count of a 64-bit right shift that leaves something of a lower half.
fn as_right_shift(op: Op<VReg>) -> Option<(AluOp, VReg, u8)> {
    match op {
        Op::Alu {
            op: op @ (AluOp::Rsh | AluOp::Arsh),
            width: Width::W64,
            lhs,
            rhs: Src::Imm(count @ 1..=30),
            ..
        } => Some((op, lhs, count as u8)),
        _ => None,
    }
}

fn negate_by_subtracting(ssa: &mut Ssa, index: usize) {
    if let Op::Unary { op, dst, src } = ssa.insts[index].op
        && let Unary::Neg(width) = op
    {
        ssa.insts[index].op = Op::Alu {
            op: AluOp::Sub,
            width,
            dst,
            lhs: ssa.new_constant(Constant::Int(width, 0)),
            rhs: Src::Reg(src),
        };
    }
}

/// A signed clamp merges a sign-extended number with a narrow constant. With the constant's sign
/// extended too, the result needs no extension.
fn sign_merged_constants(
    ssa: &mut Ssa,
    cfg: &Cfg,
    index: usize,
    uses: &mut Option<SecondaryMap<VReg, u32>>,
) {
    let inst = &ssa.insts[index];
    let (Some((src, size, true)), Some(dst)) = (inst.op.as_extension(), inst.op.dst()) else {
        return;
    };
    let Def::Param(block, position) = ssa.vregs[src].def else {
        return;
    };
    let size = Size::from(size);
    let can_be_signed = |argument| {
        ssa.int_value(argument).is_some() || ssa.vregs[argument].known.seen.is_signed(size.bits())
    };
    // Another use of the parameter might read the bits that change.
    if !inst.is_live()
        || block == ENTRY
        || uses.get_or_insert_with(|| ssa.count_uses())[src] > 1
        || !cfg.arguments(ssa, block, position).all(can_be_signed)
    {
        return;
    }
    for &pred in cfg.preds(block) {
        if let Some(value) = ssa.int_value(ssa.blocks[pred].args[position as usize]) {
            let signed = Constant::Int(Width::W64, size.sign_extend(value) as u64);
            ssa.blocks[pred].args[position as usize] = ssa.new_constant(signed);
        }
    }
    ssa.vregs[src].known = ssa.vregs[dst].known;
    let op = Unary::Copy;
    ssa.insts[index].op = Op::Unary { op, dst, src };
}

struct Chooser<'a> {
    job: &'a Job<'a>,
    ssa: &'a mut Ssa,
    narrowest: &'a Narrowest,
    families: Families,
    halves: EntitySet<VReg>,
    indices: OnceCell<EntitySet<VReg>>,
    fired: &'a mut Vec<&'static str>,
}

impl Chooser<'_> {
    fn choose(&mut self, op: Op<VReg>) -> Option<Op<VReg>> {
        let dst = op.dst()?;
        let (op, src) = match (as_right_shift(op), op.as_extension()) {
            (Some((op, src, count)), _) => (
                rules::constructor_right_shift(self, &op, count, src, dst)?,
                src,
            ),
            (_, Some((src, size, true))) => (
                rules::constructor_sign_extension(self, &size, src, dst)?,
                src,
            ),
            (_, Some((src, size, false))) => (
                rules::constructor_zero_extension(self, &size, src, dst)?,
                src,
            ),
            _ => return None,
        };
        Some(Op::Unary { op, dst, src })
    }

    fn is_fresh_from_memory(&self, reg: VReg) -> bool {
        let Some(Op::Load { addr, .. }) = self.ssa.operation(reg) else {
            return false;
        };
        let guess = addr.base().map(|base| self.ssa.vregs[base].guess);
        matches!(guess, Some(Guess::Memory | Guess::Packet))
    }
}

impl rules::Context for Chooser<'_> {
    fn fired(&mut self, rule: &'static str) {
        if self.job.isa.keep_passes && !self.fired.contains(&rule) {
            self.fired.push(rule);
        }
    }

    terms! { self;
        fn has_quirk(quirk: &Quirk) -> bool = self.job.has_quirk(*quirk);
        fn bits(size: &NarrowSize) -> u32 = Size::from(*size).bits();
        fn one_less(bits: u32) -> u32 = bits - 1;
        fn is_natural(limit: i32) -> bool = limit >= 0;
        fn is_negative(number: i64) -> bool = number < 0;
        fn may_be_foreign(reg: VReg) -> bool = [reg, links::origin(self.ssa, reg)].iter().any(|&it| self.families.of(it).is_foreign);
        fn is_index(reg: VReg) -> bool = self.indices.get_or_init(|| find_indices(self.ssa)).contains(reg);
        fn may_have_range(reg: VReg, bits: u32) -> bool = self.narrowest.has_range(reg, bits);
        fn constant_on_each_path(reg: VReg) -> bool = self.narrowest.is_constant(reg);
        fn carries(reg: VReg) -> u8 = if self.families.of(reg).may_carry() { self.narrowest.carries(reg) } else { 0 };
        fn seen_signed(reg: VReg, bits: u32) -> bool = self.ssa.vregs[reg].known.seen.is_signed(bits);
        fn seen_unsigned(reg: VReg, bits: u32) -> bool = self.ssa.vregs[reg].known.seen.is_unsigned(bits);
        fn fresh_from_memory(reg: VReg) -> bool = self.is_fresh_from_memory(reg);
        fn lower_half_is_needed(reg: VReg) -> bool = self.halves.contains(reg);
        fn spanning_word_is_tested_whole(reg: VReg) -> bool = self.families.is_spanning_word_tested_whole(reg);
        fn signed_range_is_needed(reg: VReg, limit: i32) -> bool = {
            let family = self.families.of(reg);
            family.may_be_signed() && (family.tests != 1 || limit < 0 || family.is_shared)
        };
        fn is_tested_with_sign_after(reg: VReg, block: BlockId) -> bool = self.families.is_tested_with_sign_after(reg, block);
        fn stays_unsigned(reg: VReg, limit: i32) -> bool = {
            let is_alone = !self.families.of(reg).is_shared && !self.job.has_quirk(Quirk::Jump64LosesSignedWord);
            limit >= 0 && is_alone && self.is_fresh_from_memory(reg) && !self.families.may_span_zero(reg)
        };
        fn copy() -> Unary = Unary::Copy;
        fn shift_pair(size: &NarrowSize) -> Unary = Unary::ShiftPair(*size);
        fn by_additions(how: &Extension, size: &NarrowSize) -> Unary = Unary::Extend(*how, *size);
        fn shift_in_half(op: &AluOp, count: u8) -> Unary = Unary::ShiftInHalf(*op, count);
    }
}
