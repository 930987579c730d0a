//! The faults and limits of verifiers that the backend works around. `docs/verifier.md` shows each.

use super::{Feature, KernelVersion, Target};

/// Which kernels have a quirk. No release between two that the tests boot is trusted to be free of one.
#[derive(Clone, Copy, Debug)]
pub enum Kernels {
    /// Those before this release.
    Before(KernelVersion),
    /// This release, and perhaps later ones. Code for an older kernel must load on these too.
    Since(KernelVersion),
    /// Those that lack this feature.
    Without(Feature),
    /// All that are supported.
    All,
}

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub struct QuirkRow {
    /// The quirk.
    pub quirk: Quirk,
    /// The kernels that have it.
    pub kernels: Kernels,
    /// The function of `kernel/bpf/verifier.c` that explains it, in 6.1 or else in 6.12.
    pub source: &'static str,
    /// The file in `tests/filetests/verifier` that shows it.
    pub filetest: &'static str,
}

macro_rules! quirks {
    ($($(#[$doc:meta])+ $quirk:ident: $kernels:expr, $source:literal, $filetest:literal;)*) => {
        /// A fault or limit of some kernels' verifiers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Quirk {
            $($(#[$doc])+ $quirk,)*
        }

        /// Every quirk, in order.
        pub const QUIRKS: &[QuirkRow] = {
            use Kernels::*;
            &[$(QuirkRow {
                quirk: Quirk::$quirk,
                kernels: $kernels,
                source: $source,
                filetest: $filetest,
            },)*]
        };
    };
}

const V5_10: KernelVersion = KernelVersion::new(5, 10);
const V6_1: KernelVersion = KernelVersion::new(6, 1);
const V6_6: KernelVersion = KernelVersion::new(6, 6);
const V6_12: KernelVersion = KernelVersion::new(6, 12);
const V6_14: KernelVersion = KernelVersion::new(6, 14);

quirks! {
    /// Precision tracking takes a callee's r6 to r9 and stack for its caller's.
    PrecisionAcrossCalls: Before(V6_12), "__mark_chain_precision", "number-across-a-call-decides-a-jump";
    /// Precision tracking loses a stack word that is reached through a pointer.
    PrecisionThroughPointers: Before(V6_12), "backtrack_insn", "argument-in-the-frame-decides-a-jump";
    /// A spilled register has no scalar id, so a test of it does not bound its copy in the stack.
    /// Later kernels give it one, but link at most six copies at each jump.
    SpillsLoseScalarIds: All, "check_stack_write_fixed_off", "bound-across-a-spill";
    /// A stored immediate is refused through the context, and may be forgotten in the stack.
    StoredImmediateIsUntracked: Without(Feature::TrackedStoreImmediate), "do_check", "neighbouring-context-stores";
    /// A mask takes the least value from the tnum, and the greatest may become the mask itself.
    MaskLosesRange: All, "scalar32_min_max_and", "mask-forgets-the-least-value";
    /// A negation forgets the range.
    NegationLosesRange: All, "check_alu_op", "negated-index";
    /// A 32-bit `movsx` loses a range that may be negative.
    MovsxLosesRange: Since(V6_6), "coerce_reg_to_size_sx", "negative-word-is-widened";
    /// So does a pair of shifts. 6.1 and 6.12 keep it only since a late backport.
    ShiftPairLosesRange: Before(V6_1), "__scalar64_min_max_lsh", "negative-word-is-widened";
    /// A 64-bit right shift leaves the lower half only the range of its tnum.
    RightShiftRoundsLowerHalf: Before(V6_12), "scalar_min_max_rsh", "narrowed-after-a-right-shift";
    /// A 32-bit jump loses the range of a sign-extended register and of its copies.
    Jump32LosesSignExtended: Before(V6_1), "__reg_combine_32_into_64", "clamped-twice";
    /// The same, where the register was extended on only some paths, or in another function.
    Jump32LosesMergedSign: All, "__reg_combine_32_into_64", "signed-word-is-tested-by-a-callee";
    /// A 64-bit jump loses the signed range of a zero-extended i32.
    Jump64LosesSignedWord: Without(Feature::Jump32), "__reg_combine_64_into_32", "negative-word-is-tested-whole";
    /// The same, where the program itself compares the widened number.
    WidenedTestLosesSignedWord: Before(V6_12), "__reg_combine_64_into_32", "negative-word-is-compared-widened";
    /// An unsigned test of a range that spans zero leaves two intervals, and a register has one.
    UnsignedTestSplitsRange: All, "reg_set_min_max", "unsigned-test-before-signed-limits";
    /// A range that has wrapped past the greatest signed number is kept whole, in place of a signed limit.
    WrappedRangeIgnoresLimit: Since(V6_14), "regs_refine_cond_op", "signed-limits-of-a-sum-that-may-wrap";
    /// `x + c` shares the scalar id of `x`, and a test of either spoils the other's unsigned range.
    LinkedSumSpoilsRange: Since(V6_12), "sync_linked_regs", "test-of-a-sum-spoils-its-term";
    /// A test of bits that finds none set leaves a register only the range of its tnum.
    BitTestLosesRange: Since(V6_12), "regs_refine_cond_op", "bit-test-after-a-check";
    /// A jump is decided only if its second operand is a constant, and refines only if one of them is.
    OnlyConstantsDecide: Before(V6_12), "check_cond_jmp_op", "loop-limit-is-a-variable";
    /// Two turns of a loop look alike if its counter is spilled or in a caller, and no jump on that has been decided.
    HiddenCounterSeemsEndless: Before(V6_12), "is_state_visited", "counter-is-out-of-sight";
    /// `x != c` leaves the range as it was, even where `c` is one of its ends.
    NotEqualLeavesRange: Before(V6_12), "reg_set_min_max", "size-is-not-zero";
    /// `x == c` is followed even where the range of `x` leaves `c` out, and makes every copy `c`.
    EqualityIgnoresRange: Before(V6_12), "is_branch64_taken", "equality-after-a-clamp";
    /// A packet check that fails takes the range from its register.
    FailedPacketCheckLosesRange: All, "mark_pkt_end", "checked-pointer-is-not-shared";
    /// A register that points before its map value is refused, though the access's constant makes up for that.
    BaseMustLieWithin: Since(V6_14), "check_mem_region_access", "pointer-starts-before-its-array";
    /// A lookup in an array may give null, even with a constant key.
    ConstantKeyMayMiss: Before(V6_14), "check_helper_call", "lookup-with-a-constant-key";
    /// A subprogram may not exit with a stack pointer in r0, even as no result.
    StackPointerInR0: All, "prepare_func_exit", "stack-pointer-left-in-r0";
    /// A cycle that the search closes by falling through is refused.
    BackEdgeByFallingThrough: Before(V6_12), "push_insn", "loop-with-two-entries";
}

impl Target {
    /// Whether the code may meet a verifier that has `quirk`.
    pub(crate) fn has_quirk(self, quirk: Quirk) -> bool {
        match QUIRKS[quirk as usize].kernels {
            Kernels::Before(fixed) => self.oldest_kernel() < fixed,
            Kernels::Without(feature) => !self.has(feature),
            Kernels::Since(_) | Kernels::All => true,
        }
    }

    /// The kernel that is named, or else the oldest long-term release that has the instructions.
    fn oldest_kernel(self) -> KernelVersion {
        match self.kernel() {
            Some(kernel) => kernel,
            None if self.has(Feature::SignExtension) => V6_6,
            None if self.has(Feature::FetchAtomics) => V6_1,
            None => V5_10,
        }
    }
}
