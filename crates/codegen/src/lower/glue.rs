//! The external terms of the rules. Each is described where `isle/` declares it.

use cranelift_bpf_asm::{AtomicOp, SwapSize};
use cranelift_codegen::ir;

use self::types::*;
use super::{Lower, Lowered, rules};
use crate::abi::Routine;
use crate::build::Pure;
use crate::mir::{self, Op, Unary};
use crate::target::Quirk;
use crate::value::{self, Guess, Provenance, immediate, low_mask, numbers};
use crate::{Division, ErrorKind, WarningKind};

/// The Rust types behind those that the rules name.
pub(super) mod types {
    pub(crate) use cranelift_bpf_asm::{AluOp, AtomicAluOp, JumpCond, Width};

    pub(crate) use crate::Feature;
    pub(crate) use crate::build::Cond;
    pub(crate) use crate::clif::isle_types::*;
    pub(crate) use crate::lower::memory::Access;
    pub(crate) use crate::mir::{CoreValue, VReg as Reg};
    pub(crate) use crate::value::Certainty;

    pub(crate) type Pair = [Reg; 2];
    pub(crate) type Output = [crate::lower::Lowered; 2];
    pub(crate) type Src = crate::mir::Src<Reg>;
    pub(crate) type Addr = crate::mir::Addr<Reg>;

    #[derive(Clone, Copy)]
    pub(crate) enum Refusal {
        SharedAtomic,
        MissingAtomics,
    }

    #[derive(Clone, Copy)]
    pub(crate) enum Doubt {
        Unordered,
        Speculative,
    }
}

impl<'a> Lower<'a> {
    fn slice(&self, (list, from): ValueSlice) -> &'a [Value] {
        &list.as_slice(&self.func.dfg.value_lists)[from..]
    }

    pub(super) fn result(&self) -> Option<Value> {
        self.func
            .dfg
            .inst_results(self.source_inst?)
            .first()
            .copied()
    }

    fn fetch(
        &mut self,
        op: AtomicOp,
        width: Width,
        addr: Addr,
        src: Reg,
        expected: Option<Reg>,
    ) -> Reg {
        if self.modify_in_arena(op, width, addr, src) {
            return src;
        }
        self.mir.define(|dst| Op::Atomic {
            op,
            width,
            dst: Some(dst),
            addr,
            src,
            expected,
        })
    }

    fn divide128(&mut self, x: Pair, y: Pair, result: usize) -> Pair {
        let words = self.call_routine(Routine::Divide128, &[x[0], x[1], y[0], y[1]]);
        [words[2 * result], words[2 * result + 1]]
    }
}

impl rules::Context for Lower<'_> {
    #[inline]
    fn fired(&mut self, rule: &'static str) {
        if self.job.isa.keep_passes {
            self.output.rules.push(rule);
        }
    }

    fn refuse(&mut self, refusal: &Refusal) -> Output {
        let cause = match refusal {
            Refusal::SharedAtomic => {
                "outside the stack this cannot be both atomic and verifiable: BPF has add, sub, and, or, xor, \
                 xchg and cas on i32 and i64 only, and add and sub only in the target's byte order"
            }
            Refusal::MissingAtomics => {
                "the target lacks the feature FetchAtomics, which came with v3 and Linux 5.12; it has only an atomic add whose result is unused"
            }
        };
        self.fail(ErrorKind::Unsupported, cause);
        Output::default()
    }

    fn doubt(&mut self, doubt: &Doubt) {
        let (kind, cause, advice) = match doubt {
            Doubt::Unordered => (
                WarningKind::UnorderedAtomic,
                "the target has no barrier, so other accesses may overtake this atomic one",
                "compile for v3, or for Linux 5.12 or later",
            ),
            Doubt::Speculative => (
                WarningKind::SpeculativeSelect,
                "`select_spectre_guard` is a branch in BPF, and the verifier guards it against \
                 speculation only if the loader lacks CAP_PERFMON",
                "mask the index with `band`, or write `select` if speculation does no harm",
            ),
        };
        (self.output.warnings).push(self.job.warning(kind, self.mir.at.location, cause, advice));
    }

    fn boolean(&mut self, value: Value) -> Option<Cond> {
        match self.values[value] {
            Lowered::Cond(cond) => Some(cond),
            Lowered::Word(reg) if self.mir.is_boolean(reg) => Some(self.mir.boolean_cond(reg)),
            _ => None,
        }
    }

    fn masked(&mut self, reg: Reg) -> Option<(Reg, u64)> {
        let Op::Alu {
            op: AluOp::And,
            width,
            lhs,
            rhs,
            ..
        } = self.mir.origin(reg)?
        else {
            return None;
        };
        let mask = match rhs {
            mir::Src::Imm(imm) => imm as u64,
            mir::Src::Reg(reg) => self.mir.int_value(reg)?,
        };
        Some((lhs, mask & low_mask(width.bits())))
    }

    fn swapped(&mut self, reg: Reg) -> Option<(Type, Reg)> {
        match self.mir.origin(reg)? {
            Op::Unary {
                op: Unary::Swap(SwapSize::H),
                src,
                ..
            } => Some((I16, src)),
            Op::Unary {
                op: Unary::Swap(SwapSize::W),
                src,
                ..
            } => Some((I32, src)),
            Op::Unary {
                op: Unary::Swap(SwapSize::DW),
                src,
                ..
            } => Some((I64, src)),
            _ => None,
        }
    }

    fn emit_swap(&mut self, ty: Type, x: Reg) -> Reg {
        let size = match ty {
            I16 => SwapSize::H,
            I32 => SwapSize::W,
            _ => SwapSize::DW,
        };
        self.mir.compute(Pure::Unary(Unary::Swap(size), x))
    }

    fn swap_folds(&mut self, ty: Type, part: Type, value: u64) -> bool {
        let fits = |value| immediate(numbers::width(part), value).is_some();
        part.bits() <= ty.bits()
            && value <= low_mask(part.bits())
            && (fits(numbers::bytes_swapped(part, value)) || !fits(value))
    }

    fn outcome(&mut self, cond: &JumpCond, ty: Type, x: Reg, y: Reg) -> Option<bool> {
        if x == y {
            return Some(cond.holds(Width::W64, 0, 0));
        }
        // Not the intervals: a later jump may take those from an old verifier.
        let [x, y] = [x, y].map(|reg| self.mir.known(reg).seen.bits);
        numbers::outcome(*cond, ty, x, y)
    }

    clif_terms!(self, self.func.dfg);

    terms! { self;
        fn atomic_type(ty: Type) -> Option<Type> = matches!(ty, I32 | I64).then_some(ty);
        fn jump_cond(cond: &IntCC) -> JumpCond = numbers::jump_cond(*cond);
    }

    // Values and results.
    terms! { self;
        fn from_reg(reg: Reg) -> Output = [Lowered::Word(reg), Lowered::None];
        fn from_pair(pair: Pair) -> Output = [Lowered::Pair(pair), Lowered::None];
        fn from_cond(cond: Cond) -> Output = [Lowered::Cond(cond), Lowered::None];
        fn from_unit(_: Unit) -> Output = Output::default();
        fn two_results(first: Output, second: Output) -> Output = [first[0], second[0]];
        fn nothing() -> Unit = ();
        fn reg(value: Value) -> Reg = self.reg_of(value);
        fn low_reg(value: Value) -> Reg = self.reg_of(value);
        fn pair(value: Value) -> Pair = self.pair_of(value);
        fn same(value: Value) -> Output = [self.values[value], Lowered::None];
        fn halves(low: Reg, high: Reg) -> Pair = [low, high];
        fn lo(pair: Pair) -> Reg = pair[0];
        fn hi(pair: Pair) -> Reg = pair[1];
        fn const_value(value: Value) -> Option<u64> = Some(numbers::truncated(self.func.dfg.value_type(value), self.mir.int_value(self.values[value].word()?)?));
        fn condition(value: Value) -> Option<Cond> = if let Lowered::Cond(cond) = self.values[value] { Some(cond) } else { None };
        fn private(value: Value) -> Option<Reg> = self.values[value].word().filter(|&reg| self.mir.provenance(reg).points_only_into(Provenance::STACK));
        fn loaded_word(value: Value) -> Option<Reg> = self.values[value].word().filter(|&reg| self.mir.guess(reg) == Guess::Packet);
        fn only_tested(value: Value) -> Option<Value> = self.uses.is_only_tested(value).then_some(value);
        fn used_once(value: Value) -> Option<Value> = (self.uses.count(value) == 1).then_some(value);
        fn result_is_unused() -> bool = self.result().is_none_or(|result| self.uses.count(result) == 0);
        fn result_is_read_as(ty: Type) -> bool = self.result().is_some_and(|result| self.uses.reads_only(result, ty));
        fn result_wants_sign() -> bool = self.result().is_some_and(|result| self.uses.wants_sign(result, self.func.dfg.value_type(result)));
    }

    // The target, and numbers.
    terms! { self;
        fn has(feature: &Feature) -> bool = self.job.has(*feature);
        fn big_endian() -> bool = self.job.is_big_endian();
        fn division_traps() -> bool = self.job.isa.division == Division::Trapping
            && self.source_inst.is_none_or(|inst| !self.job.checked_divisions.contains(&inst));
        fn bits(ty: Type) -> u64 = ty.bits().into();
        fn top_bit(ty: Type) -> u64 = u64::from(ty.bits()) - 1;
        fn all_ones(ty: Type) -> u64 = low_mask(ty.bits());
        fn signed_min(ty: Type) -> u64 = 1 << (ty.bits() - 1);
        fn signed_max(ty: Type) -> u64 = low_mask(ty.bits() - 1);
        fn half_type(ty: Type) -> Type = ty.half_width().unwrap_or(ty);
        fn size_of(ty: Type) -> i64 = ty.bytes().into();
        fn width(ty: Type) -> Width = numbers::width(ty);
        fn truncated(ty: Type, value: u64) -> u64 = numbers::truncated(ty, value);
        fn sign_extended(ty: Type, value: u64) -> u64 = numbers::sign_extended(ty, value);
        fn bytes_swapped(ty: Type, value: u64) -> u64 = numbers::bytes_swapped(ty, value);
        fn exact_log2(value: u64) -> Option<u64> = value.is_power_of_two().then(|| value.ilog2().into());
        fn equal(a: u64, b: u64) -> bool = a == b;
        fn at_most(a: u64, b: u64) -> bool = a <= b;
        fn offset_plus(a: i64, b: i64) -> i64 = a + b;
        fn offset_bits(offset: i64) -> u64 = offset as u64;
        fn fold(op: &AluOp, ty: Type, a: u64, b: u64) -> u64 = numbers::truncated(ty, op.apply(numbers::width(ty), a, b));
        fn immediate(width: &Width, value: u64) -> Option<Src> = immediate(*width, value).map(Src::Imm);
        fn alu_immediate(op: &AluOp, ty: Type, value: u64) -> Option<Src> = numbers::alu_immediate(*op, ty, value).map(Src::Imm);
        fn commutes(op: &AluOp) -> bool = mir::commutes(*op);
        fn is_identity(op: &AluOp, ty: Type, value: u64) -> bool = numbers::is_identity(*op, ty, value);
        fn is_absorbing(op: &AluOp, ty: Type, value: u64) -> bool = numbers::is_absorbing(*op, ty, value);
    }

    // Instructions, and what is known of registers.
    terms! { self;
        fn src_reg(reg: Reg) -> Src = Src::Reg(reg);
        fn imm(ty: Type, value: u64) -> Reg = self.mir.int(ty, value);
        fn emit_alu(op: &AluOp, width: &Width, x: Reg, y: Src) -> Reg = {
            self.refuse_seeing_alignment(*op, x);
            self.mir.compute(Pure::Alu(*op, *width, x, y))
        };
        fn emit_neg(width: &Width, x: Reg) -> Reg = self.mir.compute(Pure::Unary(Unary::Neg(*width), x));
        fn emit_mov32(x: Reg) -> Reg = self.mir.compute(Pure::Unary(Unary::ZeroExtend, x));
        fn emit_movsx(ty: Type, x: Reg) -> Reg = self.mir.compute(Pure::Unary(Unary::SignExtend(numbers::narrow_size(ty)), x));
        fn emit_shift_pair(ty: Type, x: Reg) -> Reg = self.mir.compute(Pure::Unary(Unary::ShiftPair(numbers::narrow_size(ty)), x));
        fn emit_patched(op: &AluOp, width: &Width, x: Reg, value: CoreValue) -> Reg = self.mir.compute(Pure::Unary(Unary::Patched(*op, *width, value), x));
        fn const_reg(reg: Reg) -> Option<u64> = self.mir.int_value(reg);
        fn excludes_zero(ty: Type, reg: Reg) -> bool = self.mir.refined(reg).actual.is_nonzero(ty.bits());
        fn low_half(reg: Reg) -> Option<Reg> = if let Op::Unary { op: Unary::ZeroExtend, src, .. } = self.mir.ssa.defining(reg)?.op { Some(src) } else { None };
        fn computed_word(reg: Reg) -> Option<Reg> = self.mir.is_computed_word(reg).then_some(reg);
        fn boolean_reg(reg: Reg) -> Option<Reg> = self.mir.is_boolean(reg).then_some(reg);
        fn displaced(reg: Reg) -> Option<(Reg, i64)> = self.mir.as_displaced(reg);
        fn zero_extension(ty: Type, x: Reg) -> Certainty = self.mir.known(x).certainty(|range| range.is_unsigned(ty.bits()));
        fn sign_extension(ty: Type, x: Reg) -> Certainty = self.mir.known(x).certainty(|range| range.is_signed(ty.bits()));
        fn mask_is_idle(ty: Type, x: Reg, mask: u64) -> Certainty = self.mir.known(x).certainty(|range| numbers::truncated(ty, range.bits.max() & !mask) == 0);
        fn sext_is_free(ty: Type, x: Reg) -> bool = self.mir.int_value(x).is_some() || self.mir.known(x).actual.is_signed(ty.bits());
    }

    // Memory.
    terms! { self;
        fn slot_address(slot: StackSlot, offset: i64) -> Reg = self.address_of_slot(slot, offset);
        fn symbol_address(symbol: ir::GlobalValue) -> Reg = self.address_of_symbol(symbol);
        fn moved_address(reg: Reg, by: u64) -> Option<Reg> = self.moved(reg, by as i64);
        fn patched_immediate(op: &AluOp, width: &Width, reg: Reg) -> Option<CoreValue> = self.as_patched_immediate(*op, *width, reg);
        fn field_of(reg: Reg) -> Option<(Reg, CoreValue)> = self.mir.ssa.as_field_address(reg);
        fn field_at(ty: Type, base: Reg, field: CoreValue) -> Option<Addr> = self.field_address(ty, base, field);
        fn base_plus(base: Reg, offset: i64) -> Option<Addr> = self.near_address(base, offset);
        fn base_only(base: Reg) -> Addr = Addr::Reg(base, 0);
        fn follows_barrier() -> bool = self.is_after_barrier();
        fn scratch_word() -> Addr = Addr::Slot(self.mir.temporary_slot(8), 0);
        fn access(flags: MemFlags) -> Access = self.access_of(flags);
        fn foreign(access: Access) -> Option<Access> = access.foreign.then_some(access);
        fn is_native(access: Access) -> bool = !access.foreign;
        fn misaligned(ty: Type, access: Access, base: Reg, offset: i64) -> bool = self.is_misaligned(ty, access, base, offset);
        fn constant_at(ty: Type, base: Reg, offset: i64) -> Option<u64> = self.constant_data(ty, base, offset);
        fn takes_immediate(base: Reg) -> bool = self.mir.guess(base) != Guess::Unknown || !self.job.has_quirk(Quirk::StoredImmediateIsUntracked);
        fn takes_signed_load(ty: Type, access: Access, base: Reg, offset: i64) -> bool = self.may_load_signed(ty, access, base, offset);
        fn pin() -> Unit = self.mir.at.is_volatile = true;
        fn emit_load(ty: Type, addr: Addr) -> Reg = self.mir.load(ty, false, addr);
        fn emit_signed_load(ty: Type, addr: Addr) -> Reg = self.mir.load(ty, true, addr);
        fn emit_store(ty: Type, addr: Addr, src: Src) -> Unit = _ = self.mir.push(Op::Store { size: numbers::size(ty), addr, src });
        fn takes_ordered_access(ty: Type, address: Value) -> bool = self.values[address].word().is_some_and(|reg| self.is_aligned_memory(ty, reg));
        fn stores_have_one_order() -> bool = self.job.isa.target.arch() != Some(crate::Arch::Ppc64);
        fn emit_load_acquire(ty: Type, addr: Addr) -> Reg = self.mir.define(|dst| Op::LoadAcquire { size: numbers::size(ty), dst, addr });
        fn emit_store_release(ty: Type, addr: Addr, src: Reg) -> Unit = _ = self.mir.push(Op::StoreRelease { size: numbers::size(ty), addr, src });
        fn emit_atomic(op: &AtomicAluOp, width: &Width, addr: Addr, src: Reg) -> Unit =
            _ = self.mir.push(Op::Atomic { op: AtomicOp::Modify(*op), width: *width, dst: None, addr, src, expected: None });
        fn emit_fetch(op: &AtomicAluOp, width: &Width, addr: Addr, src: Reg) -> Reg = self.fetch(AtomicOp::Fetch(*op), *width, addr, src, None);
        fn emit_exchange(width: &Width, addr: Addr, src: Reg) -> Reg = self.fetch(AtomicOp::Exchange, *width, addr, src, None);
        fn emit_compare_exchange(width: &Width, addr: Addr, expected: Reg, src: Reg) -> Reg =
            self.fetch(AtomicOp::CompareExchange, *width, addr, src, Some(expected));
    }

    // Conditions and control.
    terms! { self;
        fn equality(cond: &JumpCond) -> Option<JumpCond> = matches!(cond, JumpCond::Eq | JumpCond::Ne).then_some(*cond);
        fn signed(cond: &JumpCond) -> Option<JumpCond> = value::is_signed(*cond).then_some(*cond);
        fn is_eq(cond: &JumpCond) -> bool = *cond == JumpCond::Eq;
        fn mirrored(cond: &JumpCond) -> JumpCond = value::mirrored(*cond);
        fn as_unsigned(cond: &JumpCond) -> JumpCond = value::as_unsigned(*cond);
        fn as_strict(cond: &JumpCond) -> JumpCond = numbers::as_strict(*cond);
        fn sign_test(cond: &JumpCond, ty: Type, rhs: u64) -> Option<bool> = numbers::sign_test(*cond, ty, rhs);
        fn certain(holds: bool) -> Cond = if holds { Cond::TRUE } else { Cond::FALSE };
        fn jump_if(cond: &JumpCond, width: &Width, x: Reg, y: Src) -> Cond = self.mir.conds.compare(*cond, *width, x, y);
        fn not(cond: Cond) -> Cond = !cond;
        fn both(a: Cond, b: Cond) -> Cond = self.mir.conds.both(a, b);
        fn either(a: Cond, b: Cond) -> Cond = !self.mir.conds.both(!a, !b);
        fn cond_reg(cond: Cond) -> Reg = self.mir.materialise(cond);
        fn choose(cond: Cond, x: Reg, y: Reg) -> Reg = self.mir.select(cond, [x], [y])[0];
        fn choose_pair(cond: Cond, x: Pair, y: Pair) -> Pair = self.mir.select(cond, x, y);
        fn trap_if(cond: Cond) -> Unit = self.trap_when(cond);
        fn always_trap() -> Unit = self.trap_when(Cond::TRUE);
        fn goto(target: BlockCall) -> Unit = self.follow(target);
        fn branch_to(cond: Cond, taken: BlockCall, otherwise: BlockCall) -> Unit = self.branch(cond, taken, otherwise);
        fn switch(index: Reg, table: JumpTable) -> Unit = self.jump_table(index, table);
        fn call_and_continue(callee: FuncRef, args: ValueSlice) -> Unit = self.call(callee, self.slice(args));
        fn call_and_return(callee: FuncRef, args: ValueSlice) -> Unit = self.tail_call(callee, self.slice(args));
        fn return_values(values: ValueSlice) -> Unit = self.return_from_function(self.slice(values));
        fn function_address(callee: FuncRef) -> Reg = self.address_of_function(callee);
        fn call_quotient128(x: Pair, y: Pair) -> Pair = self.divide128(x, y, 0);
        fn call_remainder128(x: Pair, y: Pair) -> Pair = self.divide128(x, y, 1);
    }
}
