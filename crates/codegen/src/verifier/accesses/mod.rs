//! The passes over CLIF that make accesses acceptable to the verifier, or say why they are not.

mod accumulators;
mod apply;
mod buffers;
mod chains;
mod copies;
mod cursors;
mod endless;
mod followed;
mod formats;
mod fuse;
mod guard;
mod lengths;
mod loops;
mod mistakes;
mod needed;
mod needless;
mod offsets;
mod operands;
mod packet;
mod path_safety;
mod pending;
mod plan;
mod resources;
mod restate;
mod slots;
mod tables;
mod unchecked;
mod unreachable;
mod unrelocated;
mod widening;
mod work;

use std::cell::OnceCell;

use cranelift_codegen::ir::Inst;

pub(crate) use self::apply::apply;
pub(crate) use self::operands::{is_within_object, unproved_terms};
pub(crate) use self::plan::Plan;
pub(crate) use self::widening::Widening;
use crate::abi::Routine;
use crate::analysis::accesses::{Accesses, Reach};
use crate::job::Member;
use crate::unit::{Environment, Role};
use crate::{BpfIsa, CompileWarning, WarningKind};

/// What a function needs, and what is wrong with it.
#[derive(Default)]
pub(crate) struct Review {
    pub plan: Plan,
    /// The calls whose routines are to be inlined.
    pub copies: Vec<(Inst, Routine)>,
    pub warnings: Vec<CompileWarning>,
    /// The verifier may refuse an index, for a check that the optimiser could bring into sight.
    pub wants_optimiser: bool,
    /// The verifier should follow the exits of its loops first.
    pub has_long_paths: bool,
    /// Its loops should be widened.
    pub widening: Option<Widening>,
    /// They were to be, and one cannot be counted.
    pub is_given_up: bool,
    /// The plan only prepares the function, which is then to be reviewed from this round on.
    pub resumes_at: Option<Round>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Round {
    Parameters,
    Copies,
    Joins,
    Orders,
    Needless,
    Unreachable,
    Cursors,
    NullCursors,
    Tables,
    Counters,
    Accumulators,
    Work,
    Operands,
    Accesses,
}

struct Reviewer<'a> {
    accesses: &'a Accesses<'a>,
    member: &'a Member,
    isa: &'a BpfIsa,
    /// The accesses that nothing has shown to be safe.
    unproved: Vec<&'a Reach>,
    may_end: OnceCell<bool>,
    review: Review,
}

/// What the function's module tells of it.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    /// For each of the module's functions, whether a call of it may trap.
    pub may_trap: &'a [bool],
    /// And whether the verifier checks it on its own, for any numbers as arguments.
    pub is_global: &'a [bool],
    /// And whether it leaves the packet where it is.
    pub packet_keepers: &'a [bool],
    pub has_callers: bool,
    /// The stack has room for the word through which a number is forgotten.
    pub may_forget: bool,
    pub widening: Option<&'a Widening>,
}

pub(crate) fn review(
    member: &Member,
    isa: &BpfIsa,
    environment: &dyn Environment,
    setting: Setting,
    first: Round,
) -> Review {
    let mut accesses = Accesses::among(setting.packet_keepers, member, environment, isa.target);
    setting
        .widening
        .inspect(|it| accesses.widen(&it.steady, &it.invariants));
    let accesses = &accesses;
    let mut reviewer = Reviewer::new(accesses, member, isa);
    let returns_to_callers = setting.has_callers && member.function.role == Role::Static;
    let is_untidy = || has_unreachable_block(accesses) || has_idle_parameter(accesses);
    if first == Round::Parameters && !member.is_optimised && is_untidy() {
        // Carrying out any plan drops those.
        return Review {
            resumes_at: Some(Round::Copies),
            ..Review::default()
        };
    }
    let may_bound_an_index = || {
        returns_to_callers
            || !member.calls.direct.is_empty()
            || accesses
                .reaches
                .iter()
                .any(|it| accesses.is_indexed(it) || accesses.is_chosen(it))
    };
    // A clamp that is made before all checks are in sight may hide what the verifier would have seen.
    if first <= Round::Copies
        && !member.is_optimised
        && !isa.optimises()
        && may_bound_an_index()
        && (accesses.has_hidden_checks() || accesses.has_hidden_loop_end())
    {
        return Review {
            wants_optimiser: true,
            ..Review::default()
        };
    }
    let (mut round, is_widened) = (first, accesses.is_widened());
    let after_cursors = if is_widened {
        Round::Operands
    } else {
        Round::Tables
    };
    loop {
        let plan;
        (plan, round) = match round {
            Round::Parameters => (Plan::default(), Round::Copies),
            Round::Copies => {
                reviewer.review.copies = copies::find(accesses);
                (Plan::default(), Round::Joins)
            }
            Round::Joins => (loops::find_joins(accesses), Round::Orders),
            Round::Orders => (loops::find_orders(accesses), Round::Needless),
            Round::Needless if is_widened => (needless::find(accesses), Round::Cursors),
            Round::Needless => (needless::find(accesses), Round::Unreachable),
            Round::Unreachable => (unreachable::find(accesses), Round::Cursors),
            Round::Cursors => match reviewer.find_cursors() {
                plan if plan.cursors.has_null_tests => (plan, Round::NullCursors),
                plan => (plan, after_cursors),
            },
            Round::NullCursors => (needless::find(accesses), after_cursors),
            Round::Tables => (tables::find(accesses), Round::Counters),
            Round::Counters => (loops::find_uncounted(accesses), Round::Accumulators),
            Round::Accumulators => {
                let plan = setting.may_forget.then(|| reviewer.find_accumulators());
                (plan.flatten().unwrap_or_default(), Round::Work)
            }
            Round::Work => {
                let widening = setting.may_forget.then(|| reviewer.find_costly_loops());
                reviewer.review.widening = widening.flatten();
                (Plan::default(), Round::Operands)
            }
            Round::Operands => {
                let plan = operands::find(accesses, setting.is_global, returns_to_callers);
                (plan, Round::Accesses)
            }
            Round::Accesses => break,
        };
        let Review {
            copies, widening, ..
        } = &reviewer.review;
        if !(plan.is_empty() && copies.is_empty() && widening.is_none()) {
            return Review {
                plan,
                resumes_at: Some(round),
                ..reviewer.review
            };
        }
    }
    let holdings = accesses.holdings();
    if !is_widened {
        reviewer.find_mistakes();
        reviewer.find_traps_while_held(&holdings, setting.may_trap);
    }
    reviewer.find_chains();
    reviewer.review.plan.length_tests = reviewer.find_length_tests();
    if member.is_guarded {
        reviewer.place_guards(&holdings);
    }
    reviewer.restate();
    if is_widened {
        reviewer.review.is_given_up = reviewer.widen_loops().is_none();
    } else {
        reviewer.review.has_long_paths = pending::has_long_paths(accesses, false);
        reviewer.review.wants_optimiser |= !reviewer.unproved.is_empty();
        let may_widen = setting.may_forget && member.is_optimised;
        let widening = may_widen.then(|| reviewer.widening_for_proofs());
        reviewer.review.widening = widening.flatten();
    }
    reviewer.review
}

/// Whether a function whose loops have been widened has long paths. Nothing if the verifier cannot follow it.
pub(crate) fn review_widened(
    member: &Member,
    isa: &BpfIsa,
    environment: &dyn Environment,
    setting: Setting,
    widening: &Widening,
) -> Option<bool> {
    let mut accesses = Accesses::among(setting.packet_keepers, member, environment, isa.target);
    accesses.follow_only_counters();
    let accesses = &accesses;
    let reviewer = Reviewer::new(accesses, member, isa);
    reviewer
        .is_followed(widening)
        .then(|| pending::has_long_paths(accesses, true))
}

/// No plan knows what such a block passes to the others.
fn has_unreachable_block(accesses: &Accesses) -> bool {
    accesses.func.layout.blocks().count() > accesses.graph.blocks.len()
}

/// Whether a block parameter is only another name for one value, and so hides what is known of that.
fn has_idle_parameter(accesses: &Accesses) -> bool {
    let blocks = accesses.graph.blocks.values().skip(1);
    let mut params = blocks.flat_map(|&it| accesses.func.dfg.block_params(it));
    params.any(|&param| {
        let mut passed = accesses
            .choices(param)
            .map(|it| it.0)
            .filter(|&it| it != param);
        passed
            .next()
            .is_some_and(|first| passed.all(|it| it == first))
    })
}

impl<'a> Reviewer<'a> {
    fn new(accesses: &'a Accesses<'a>, member: &'a Member, isa: &'a BpfIsa) -> Self {
        Self {
            accesses,
            member,
            isa,
            unproved: Vec::new(),
            may_end: OnceCell::new(),
            review: Review::default(),
        }
    }

    fn warn(
        &mut self,
        kind: WarningKind,
        inst: Inst,
        cause: impl Into<String>,
        advice: impl Into<String>,
    ) {
        self.review.warnings.push(CompileWarning {
            kind,
            function: self.member.function.name.clone(),
            location: self.accesses.func.srcloc(inst),
            cause: cause.into(),
            advice: advice.into(),
        });
    }
}
