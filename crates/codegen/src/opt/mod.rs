//! The optimiser, from CLIF to CLIF. `docs/internals/optimiser.md` has its rules.

mod address;
mod alike;
mod bit_tests;
mod body;
mod bulk;
mod byte_tests;
mod bytes;
mod cases;
mod casts;
mod cells;
mod chain;
mod choices;
mod copy;
mod counters;
mod destination;
mod dispatch;
mod effect;
mod facts;
mod flags;
mod fold;
mod graph;
mod hoist;
mod latches;
mod logic;
mod loops;
mod memory;
mod overflow;
mod packet_checks;
mod packet_pointers;
mod promote;
mod propagate;
mod reuse;
mod rewrite;
mod roles;
mod rotate;
mod search;
mod shadows;
mod shrink;
mod simplify;
mod slots;
mod steps;
mod stores;
mod stride;
mod sweep;
mod symbols;
mod tables;
mod thread;
mod trial;
mod twins;
mod unroll;
mod variables;
mod words;

use cranelift_codegen::entity::SecondaryMap;

use self::body::Body;
pub(crate) use self::rewrite::RULES;
use self::slots::Slots;
use self::symbols::Symbols;
use crate::BpfIsa;
use crate::analysis::Graph;
use crate::job::{Callees, Log, Member};
use crate::unit::{Callee, Environment, Intrinsic, Role, UnitFunction};

/// Each pass may give the others more to do. Every round leaves a correct function, and a fixed
/// number of them keeps the time linear.
const MOST_ROUNDS: usize = 6;

/// A slot may hold the address of another, which holds that of a third.
const MOST_PROMOTIONS: usize = 6;

/// It tells whether it changed anything.
type Pass = fn(&mut Body) -> bool;

/// These run in each round, for a function that uses an arena.
const CAST_PASSES: &[(&str, Pass)] = &[
    ("offsets", casts::move_offsets),
    ("casts", casts::merge_casts),
];

const DISPATCH: (&str, Pass) = ("dispatch", dispatch::resolve_states);
const JOINED_STEPS: (&str, Pass) = ("joined steps", steps::join_steps);
const TWINS: (&str, Pass) = ("twins", twins::merge_twins);

/// These run at the end of each round, since they know only the forms that `simplify` leaves.
const LOOP_PASSES: &[(&str, Pass)] = &[
    DISPATCH,
    ("steps", steps::narrow_steps),
    ("tests of steps", steps::narrow_tests),
    JOINED_STEPS,
];

/// These run after each change for the verifier.
const CLEANING_PASSES: &[(&str, Pass)] = &[JOINED_STEPS, TWINS];

/// These run once, after the rounds.
const PASSES_BEFORE_COUNTERS: &[(&str, Pass)] = &[
    ("latches", latches::merge_latches),
    TWINS,
    ("tables", tables::read_in_place),
];

const LAST_PASSES: &[(&str, Pass)] = &[
    ("strides", stride::count_in_bytes),
    ("words", words::move_words),
    ("flags", flags::translate_flags),
    ("bit tests", bit_tests::merge_bit_tests),
    ("byte tests", byte_tests::merge_byte_tests),
    ("cases", cases::shorten_cases),
    ("hoist", hoist::hoist),
    ("dead stores", stores::drop_dead_stores),
];

/// What the optimiser is told of a function's module.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub isa: &'a BpfIsa,
    pub environment: &'a dyn Environment,
    /// For each of the module's functions, the arguments that it may keep, as bits.
    pub kept_args: &'a [u8],
    /// Some cleanup reads the cause of a trap.
    tells_causes: bool,
}

impl<'a> Surroundings<'a> {
    pub(crate) fn new(
        isa: &'a BpfIsa,
        environment: &'a dyn Environment,
        members: &[Member],
        kept_args: &'a [u8],
    ) -> Self {
        Self {
            isa,
            environment,
            kept_args,
            tells_causes: members.first().is_some_and(|it| it.tells_causes),
        }
    }
}

pub(crate) struct Optimised {
    /// The arguments that the function may keep, as bits.
    pub kept_args: u8,
    /// It has left a loop for a later run.
    pub is_unfinished: bool,
}

/// A loop gets its counter only once, so that waits if the function `may_grow` by inlining.
pub(crate) fn optimise(
    function: &mut UnitFunction,
    callees: &Callees,
    around: Surroundings,
    may_grow: bool,
    log: &mut Log,
) -> Optimised {
    let is_static = function.role == Role::Static;
    overflow::part_checked_arithmetic(&mut function.body);
    let Some(body) = &mut open(function, callees, around) else {
        return Optimised {
            kept_args: u8::MAX,
            is_unfinished: false,
        };
    };
    let (mut may_shadow, mut may_rotate, mut may_unroll) = (true, true, true);
    for _ in 0..MOST_ROUNDS {
        promote(body, log);
        if run(body, &[DISPATCH], log) {
            promote(body, log);
        }
        if body.has_casts() {
            run(body, CAST_PASSES, log);
        }
        propagate::propagate(body);
        let outcome = simplify::simplify(body);
        let threads = !outcome.shortcuts.is_empty();
        if threads {
            thread::thread(body, &outcome.shortcuts);
        }
        (outcome.stops.iter()).for_each(|&trap| graph::end_block_at(body, trap));
        tidy(body);
        let was_idle = graph::drop_idle_branches(body);
        if was_idle {
            tidy(body);
        }
        show(body, "simplify", log);
        if packet_checks::merge_checks(body) {
            tidy(body);
            show(body, "packet checks", log);
            continue;
        } else if may_shadow && shadows::shadow_fields(body) {
            may_shadow = false;
            tidy(body);
            continue;
        } else if may_rotate && rotate::rotate_counters(body) {
            may_rotate = false;
            tidy(body);
            show(body, "rotate", log);
            continue;
        } else if run(body, LOOP_PASSES, log) || threads || outcome.is_promising || was_idle {
            continue;
        } else if !(may_unroll && unroll::unroll(body, !is_static)) {
            break;
        }
        may_unroll = false;
        tidy(body);
    }
    promote(body, log);
    run(body, PASSES_BEFORE_COUNTERS, log);
    let is_unfinished = may_grow && counters::has_walks(body);
    if !is_unfinished {
        run(body, &[("counters", counters::count_walks)], log);
    }
    run(body, LAST_PASSES, log);
    shrink::shrink_slots(body);
    log.rules.append(&mut body.fired);
    // Any other function may be replaced by one that keeps more.
    let kept_args = if is_static {
        Slots::kept_args(body)
    } else {
        u8::MAX
    };
    Optimised {
        kept_args,
        is_unfinished,
    }
}

/// Tells whether any changed the function.
fn run(body: &mut Body, passes: &[(&'static str, Pass)], log: &mut Log) -> bool {
    let mut is_changed = false;
    for &(name, pass) in passes {
        if pass(body) {
            tidy(body);
            show(body, name, log);
            is_changed = true;
        }
    }
    is_changed
}

/// Drops what nothing needs any more.
pub(crate) fn clean(function: &mut UnitFunction, callees: &Callees, around: Surroundings) {
    if let Some(body) = &mut open(function, callees, around) {
        run(body, CLEANING_PASSES, &mut Log::default());
    }
}

fn open<'a>(
    function: &'a mut UnitFunction,
    callees: &'a Callees,
    around: Surroundings<'a>,
) -> Option<Body<'a>> {
    let func = &mut function.body;
    // Cranelift can number only so many kinds of access.
    func.dfg.mem_flags.insert(effect::PLAIN).ok()?;
    let has_scopes =
        (callees.values()).any(|it| *it == Some(Callee::Intrinsic(Intrinsic::EnterScope)));
    let mut body = Body {
        isa: around.isa,
        callees,
        packet_fields: function.context.and_then(|it| it.packet),
        has_scopes,
        are_traps_alike: !(has_scopes || around.tells_causes || around.isa.keeps_lines_apart),
        kept_args: around.kept_args,
        symbols: Symbols::new(func, around.environment),
        graph: Graph::in_order(func, Vec::new()),
        func,
        slots: Slots::default(),
        uses: SecondaryMap::new(),
        replaced: SecondaryMap::new(),
        counts: Default::default(),
        possible_bits: Default::default(),
        packet_params: Default::default(),
        fired: Vec::new(),
    };
    tidy(&mut body);
    Some(body)
}

fn promote(body: &mut Body, log: &mut Log) {
    for _ in 0..MOST_PROMOTIONS {
        if !promote::promote(body) {
            break;
        }
        tidy(body);
        show(body, "promote", log);
    }
}

/// Brings all that is known of the function up to date.
fn tidy(body: &mut Body) {
    graph::order_blocks(body);
    sweep::sweep(body);
    body.slots = Slots::new(body);
}

fn show(body: &Body, pass: &'static str, log: &mut Log) {
    if body.isa.keep_passes {
        log.passes.push((pass, body.func.to_string()));
    }
}
