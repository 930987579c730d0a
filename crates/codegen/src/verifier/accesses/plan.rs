//! The changes that a function needs, as they are found before any is made.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, FuncRef, Inst, UserExternalName, Value};
use smallvec::SmallVec;

use crate::analysis::accesses::{
    Address, LastTurn, PassedTest, Reach, Span, Term, Uncounted, WholeStep, Widened,
};
use crate::facts::PacketFields;

#[derive(Default)]
pub(crate) struct Plan {
    pub(super) bases: Vec<Base>,
    /// A restated access beyond the end is to trap, which ends the verifier's path.
    pub(super) may_trap: bool,
    pub(super) clamps: Vec<Clamp>,
    /// Clamps that hold only on a branch's edge to this block.
    pub(super) starts: Vec<(Clamp, Block)>,
    pub(super) forgotten: Vec<Forgotten>,
    /// Each pointer among them has a derivation.
    pub(super) widened: Vec<Widened>,
    pub(super) cursors: Cursors,
    pub(super) lookups: Vec<Lookup>,
    /// The remainders that are to be shown to lie below their divisors.
    pub(super) remainders: Vec<Inst>,
    /// The sign extensions of what the verifier sees not to be negative.
    pub(super) naturals: Vec<Inst>,
    /// The narrowings of an `i16` that may come with a carry above it, which is to be taken off first.
    pub(super) narrowings: Vec<Inst>,
    pub(super) bare_checks: Vec<BareCheck>,
    pub(super) moved_ends: Vec<MovedEnd>,
    pub(super) trailers: Vec<Trailer>,
    pub(super) length_tests: Vec<LengthTest>,
    pub(super) joins: Vec<Join>,
    /// The comparisons that are to have these conditions instead.
    pub(super) orders: Vec<(Inst, IntCC)>,
    pub(super) whole_steps: Vec<WholeStep>,
    pub(super) last_turns: Vec<LastTurn>,
    /// The loops that are to get a counter.
    pub(super) uncounted: Vec<Uncounted>,
    pub(super) handovers: Vec<Handover>,
    pub(super) chains: Vec<Chain>,
    /// Comparisons, branches and conditional traps, each with the outcome that it always has.
    pub(super) decided: Vec<(Inst, bool)>,
    /// What each `%resume_trap` of a guarded function must give back, since its cleanup has not.
    pub(super) leftovers: Vec<(Inst, Vec<Release>)>,
    /// How each pointer that is a root was made, back to the starts of its objects.
    pub(super) derivations: rustc_hash::FxHashMap<Value, Derivation>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.bases.is_empty()
            && self.clamps.is_empty()
            && self.starts.is_empty()
            && self.forgotten.is_empty()
            && self.widened.is_empty()
            && self.derivations.is_empty()
            && self.remainders.is_empty()
            && self.naturals.is_empty()
            && self.narrowings.is_empty()
            && self.bare_checks.is_empty()
            && self.moved_ends.is_empty()
            && self.trailers.is_empty()
            && self.length_tests.is_empty()
            && self.joins.is_empty()
            && self.orders.is_empty()
            && self.whole_steps.is_empty()
            && self.last_turns.is_empty()
            && self.uncounted.is_empty()
            && self.handovers.is_empty()
            && self.decided.is_empty()
            && self.chains.is_empty()
            && self.leftovers.is_empty()
    }
}

/// A test of the packet's length that is to be made on a pointer.
pub(super) struct LengthTest {
    pub passed: PassedTest,
    /// The accesses that are to take that pointer, each with its distance from the root and the terms.
    pub uses: Vec<(Reach, i64)>,
}

/// The branches into a loop, or round it, that are to meet in a block of their own.
pub(super) struct Join {
    pub header: Block,
    pub branches: Vec<Inst>,
}

/// A number that `inst` takes, with the span that it truly has.
pub(super) struct Clamp {
    pub inst: Inst,
    /// It is computed before this, which may be the branch into a loop.
    pub made_at: Inst,
    pub value: Value,
    pub span: Span,
    pub is_signed: bool,
    /// The verifier may know more of it than we do, which a mask would make it forget.
    pub is_foreign: bool,
    /// A power of two that divides it and both ends of the span, as the verifier is to see too.
    pub unit: u64,
}

impl Clamp {
    pub fn new(inst: Inst, value: Value, span: Span, is_signed: bool) -> Self {
        Self {
            inst,
            made_at: inst,
            value,
            span,
            is_signed,
            is_foreign: false,
            unit: 1,
        }
    }
}

/// A number that `inst` is to take with nothing known of it.
pub(super) struct Forgotten {
    pub inst: Inst,
    pub value: Value,
    /// Another instruction for which it has been forgotten, on every path here.
    pub earlier: Option<Inst>,
}

/// The uses of pointers that are to take their offsets instead.
#[derive(Default)]
pub(super) struct Cursors {
    /// Comparisons and differences, each with the index of the side that is to take both constants.
    pub pairs: Vec<(Inst, [Displaced; 2], usize)>,
    /// Accesses and tests for null, each with the index of its pointer among the operands.
    pub uses: Vec<(Inst, usize, Displaced)>,
    pub has_null_tests: bool,
}

/// A load from constant data, with what it gives at each offset that its pointer may have.
/// The first entry is for all the offsets that no other has.
pub(super) struct Lookup {
    pub load: Inst,
    pub pointer: Displaced,
    pub entries: Vec<(i64, Entry)>,
}

pub(super) enum Entry {
    /// What the load itself gives.
    Loaded,
    Number(u64),
    /// With its addend.
    Address(UserExternalName, i64),
}

/// A pointer that has a derivation, plus a constant.
#[derive(Clone, Copy)]
pub(super) struct Displaced {
    pub base: Value,
    pub by: i64,
}

/// A comparison with the packet's end, whose operand at `side` is to get a constant.
pub(super) struct BareCheck {
    pub inst: Inst,
    pub side: usize,
    /// Nothing here shows that the operand is not the greatest address.
    pub may_wrap: bool,
}

/// A comparison whose operand at `side` is the packet's `end`, moved `by` a number.
pub(super) struct MovedEnd {
    pub inst: Inst,
    pub side: usize,
    pub end: Value,
    pub by: Term,
    /// The pointer may lie so far beyond the end that it would wrap if it were moved instead.
    pub may_wrap: bool,
}

/// An access whose `address` is counted from the packet's end, which is `from + length`.
pub(super) struct Trailer {
    pub reach: Reach,
    pub address: Address,
    pub from: Value,
    pub length: Value,
}

/// A packet pointer that another function gets, and that is to be made from one that was checked.
pub(super) struct Handover {
    pub inst: Inst,
    pub pointer: Value,
    /// It is `checked + distance`. `checked` is a sum, whose operand at `term` is the number.
    pub checked: Value,
    pub term: usize,
    pub distance: i64,
}

/// Branches that all go to one place if they fail, each with the index of its edge to the next.
pub(super) type Chain = Vec<(Inst, usize)>;

/// A pointer that is computed afresh, with its bounds, for some accesses at constant distances from it.
pub(super) struct Base {
    /// The first of those.
    pub at: Inst,
    pub root: Root,
    pub terms: SmallVec<[Term; 2]>,
    /// Each with its distance from the root and the terms.
    pub uses: Vec<(Reach, i64)>,
    /// What happens where a limit is exceeded.
    pub enforcement: Enforcement,
    pub tests_null: bool,
    /// What the sum of the terms must lie in.
    pub limit: Option<Span>,
    /// Where it needs no limit, this much of it is to go into the constant.
    pub shift: i64,
    /// A power of two that divides that sum and the least of its limit.
    pub unit: u64,
    /// That sum is a multiple of eight, and is to be a constant on each path.
    pub is_exact: bool,
    pub size: Option<SizeLimit>,
    /// The packet's end, and how far from the root and the terms it must be.
    pub end: Option<(End, i64)>,
}

impl Base {
    /// For one access, with no limit yet.
    pub fn restated(reach: &Reach, address: &Address) -> Self {
        Self {
            at: reach.inst,
            root: Root::Whole(address.root),
            terms: address.terms.clone(),
            uses: vec![(*reach, address.offset + i64::from(reach.offset))],
            enforcement: Enforcement::Restated,
            tests_null: false,
            limit: None,
            shift: 0,
            unit: 1,
            is_exact: false,
            size: None,
            end: None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Root {
    /// The verifier knows its offset well enough.
    Whole(Value),
    /// It is parted into the start of its object and an offset, which counts among the terms.
    Parted(Value),
}

pub(super) enum Enforcement {
    /// The limits are true already. An index is clamped. An access beyond the end traps or is skipped.
    Restated,
    /// A trap, after these have been given back.
    Guard(Vec<Release>),
}

#[derive(Clone, Copy)]
pub(super) struct Release {
    pub function: Releaser,
    pub value: Value,
    pub may_be_null: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Releaser {
    Helper(i32),
    Imported(FuncRef),
}

#[derive(Clone, Copy)]
pub(super) enum End {
    Loaded(Value),
    InContext(Value, PacketFields),
}

/// For a buffer whose size is an operand.
#[derive(Clone, Copy)]
pub(super) struct SizeLimit {
    pub operand: usize,
    pub span: Span,
    pub together: Option<Together>,
}

/// The most that the sum of the terms and the size may be, and which of the two is to be a constant on each path.
#[derive(Clone, Copy)]
pub(super) struct Together {
    pub most: i64,
    pub exact: Exact,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exact {
    Terms,
    Size,
}

#[derive(Clone, Copy)]
pub(super) enum Derivation {
    /// It lies at `offset` in its object, and is moved from a `root` that lies `at` another.
    Fixed {
        root: Value,
        at: i32,
        offset: i32,
    },
    Moved(Value, Term),
    Copied(Value),
    /// It is a block's parameter or a select. Every path may have one start.
    Chosen(Option<Value>),
}
