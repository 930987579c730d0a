//! The passes over CLIF that make accesses acceptable to the verifier, or say why they are not.

mod apply;
mod chains;
mod formats;
mod fuse;
mod guard;
mod mistakes;
mod offsets;
mod operands;
mod plan;
mod resources;
mod restate;
mod unchecked;

use cranelift_codegen::ir::Inst;

pub(crate) use self::apply::apply;
pub(crate) use self::plan::Plan;
use crate::analysis::accesses::Accesses;
use crate::job::Member;
use crate::unit::{Environment, Role};
use crate::{BpfIsa, CompileWarning, WarningKind};

/// What a function needs, and what is wrong with it.
#[derive(Default)]
pub(crate) struct Review {
    pub plan: Plan,
    pub warnings: Vec<CompileWarning>,
    /// The verifier may refuse an index, for a check that the optimiser could bring into sight.
    pub wants_optimiser: bool,
    /// The plan only shows some numbers' ranges, and the function is to be reviewed again after it.
    pub is_preliminary: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Round {
    First {
        has_callers: bool,
    },
    /// After a preliminary plan.
    Second,
}

struct Reviewer<'a> {
    accesses: &'a Accesses<'a>,
    member: &'a Member,
    isa: &'a BpfIsa,
    review: Review,
}

/// `may_trap` tells of each of the module's functions whether a call of it may trap.
pub(crate) fn review(
    member: &Member,
    isa: &BpfIsa,
    environment: &dyn Environment,
    may_trap: &[bool],
    round: Round,
) -> Review {
    let accesses = &Accesses::new(member, environment, isa.target);
    if let Round::First { has_callers } = round {
        let plan = operands::find(
            accesses,
            has_callers && member.function.role == Role::Static,
        );
        if !plan.is_empty() {
            return Review {
                plan,
                is_preliminary: true,
                ..Review::default()
            };
        }
    }
    let mut reviewer = Reviewer {
        accesses,
        member,
        isa,
        review: Review::default(),
    };
    let holdings = accesses.holdings();
    reviewer.find_mistakes();
    reviewer.find_traps_while_held(&holdings, may_trap);
    if member.is_guarded {
        reviewer.place_guards(&holdings);
    }
    reviewer.find_chains();
    reviewer.restate();
    reviewer.review
}

impl Reviewer<'_> {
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
