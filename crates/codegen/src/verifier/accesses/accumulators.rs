//! Finds the counts, scores and sets of flags that the verifier should forget before they are used.
//!
//! Once such a number has decided a jump or moved a pointer, the verifier follows the code that
//! computed it again for each of its values. Of a number that it has forgotten, it compares nothing.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::Reviewer;
use super::needed::{Use, tested_operands};
use super::plan::{Clamp, Forgotten, Plan};
use super::restate::MOST_OFFSET;
use crate::analysis::accesses::{Accesses, Extent, Pointer, Span, Varieties};
use crate::clif::{constant, constant_factor, definition, is_equality};
use crate::mir::{BlockId, ENTRY};

/// How many instructions back from its use a number is forgotten.
const MOST_STEPS: usize = 3;

/// The verifier can afford so many turns, where a number that it remembered would end the loop sooner.
const FEW_TURNS: u32 = 8192;

/// What the verifier must be told again of a number that it has forgotten.
enum Reminder {
    Nothing,
    Range { span: Span, unit: u64 },
}

struct Finder<'a> {
    accesses: &'a Accesses<'a>,
    varieties: Varieties<'a>,
    /// The first blocks of the cycles that end after a few turns, whatever is forgotten.
    short_cycles: EntitySet<BlockId>,
}

impl Reviewer<'_> {
    pub(super) fn find_accumulators(&self) -> Option<Plan> {
        let none = EntitySet::new();
        let all = Finder::new(self.accesses, &none)?;
        let needed = self.values_with_needed_bounds(|it| all.reminder(it).is_some());
        let mut plan = self.forget_at_uses(&needed).unwrap_or_default();
        plan.forgotten
            .extend(self.steps_of_masked_cursors(&all, &needed));
        Some(plan)
    }

    /// A cursor that may come to any value is safe only where it is masked, yet the verifier would
    /// tell apart all the ranges that its steps give it.
    fn steps_of_masked_cursors(
        &self,
        finder: &Finder,
        needed: &EntitySet<Value>,
    ) -> Vec<Forgotten> {
        let (accesses, dfg) = (self.accesses, &self.accesses.func.dfg);
        let mut steps = Vec::from_iter(accesses.instructions().filter_map(|it| finder.step(it)));
        steps.retain(|it| needed.contains(dfg.first_result(it.inst)));
        let cycle = |it: &Forgotten| {
            accesses
                .graph
                .cfg
                .cycle_around(accesses.site(it.inst).block())
        };
        let Some((header, _)) = steps.first().and_then(cycle) else {
            return steps;
        };
        let is_address = |(inst, value): Use| {
            accesses
                .reaches_of(inst)
                .iter()
                .any(|it| it.pointer == value)
        };
        let needed_otherwise = self.values_with_needed_bounds(is_address);
        steps.retain(|it| !needed_otherwise.contains(dfg.first_result(it.inst)));
        // The verifier refuses even to add a number that may be far below zero.
        let may_move_far_back = |inst| {
            let moved = dfg
                .inst_results(inst)
                .first()
                .and_then(|&it| accesses.as_moved(it));
            moved.is_some_and(|(_, by)| {
                finder.varieties.has_many(by.value)
                    && Span::of(&accesses.bounds(by.value, accesses.site(inst), true).actual).min
                        <= -MOST_OFFSET
            })
        };
        let is_safe = self.is_safe_on_every_path_from(&steps, &finder.varieties, header)
            && !accesses.instructions().any(may_move_far_back);
        if is_safe { steps } else { Vec::new() }
    }

    fn forget_at_uses(&self, needed: &EntitySet<Value>) -> Option<Plan> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let (finder, mut plan) = (Finder::new(accesses, needed)?, Plan::default());
        for inst in accesses.instructions() {
            let tested = tested_operands(func, inst);
            let bounds_another = tested.iter().any(|&it| needed.contains(it));
            for &value in func.dfg.inst_args(inst) {
                match finder.reminder((inst, value)) {
                    Some(Reminder::Range { span, unit }) => plan.clamps.push(Clamp {
                        unit,
                        ..Clamp::new(inst, value, span, span.min < 0)
                    }),
                    _ if !(tested.contains(&value) && finder.varieties.has_many(value)) => continue,
                    _ if bounds_another => return None,
                    _ => {}
                }
                plan.forgotten.push(finder.at_its_source(inst, value));
            }
        }
        // Nothing here shows whether a caller or the kernel relies on how a flag goes with the result.
        if self.member.function.role.has_free_result() {
            plan.forgotten.extend(finder.only_test_of_a_flag(needed));
        }
        let remainders = Vec::from_iter(finder.remainders_after_loops(needed));
        if self.is_safe_on_every_path_from(&remainders, &finder.varieties, ENTRY) {
            plan.forgotten.extend(remainders);
        }
        plan.clamps.dedup_by_key(|it| (it.inst, it.value));
        (plan.forgotten).sort_by_key(|it| (accesses.site(it.inst).position, it.value));
        plan.forgotten.dedup_by_key(|it| (it.inst, it.value));
        finder.share(&mut plan.forgotten);
        self.is_safe_on_every_path_from(&plan.forgotten, &finder.varieties, ENTRY)
            .then_some(plan)
    }
}

impl<'a> Finder<'a> {
    fn new(accesses: &'a Accesses<'a>, ignored: &'a EntitySet<Value>) -> Option<Self> {
        let varieties = Varieties::new(accesses, ignored)?;
        let turns = |header| accesses.most_turns(header, |it| !varieties.has_many(it));
        let is_short = |&&cycle: &&_| {
            let times = |all: u32, header| {
                all.checked_mul(turns(header)?)
                    .filter(|&it| it <= FEW_TURNS)
            };
            accesses.headers_in(cycle).try_fold(1, times).is_some()
        };
        let mut short_cycles = EntitySet::new();
        short_cycles.extend(
            accesses
                .graph
                .cfg
                .cycles
                .iter()
                .filter(is_short)
                .map(|it| it.0),
        );
        Some(Self {
            accesses,
            varieties,
            short_cycles,
        })
    }

    /// Gives nothing unless the number has many values, and this use can do without them.
    fn reminder(&self, (inst, value): Use) -> Option<Reminder> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        if !self.varieties.has_many(value) {
            return None;
        }
        let (site, tested) = (accesses.site(inst), tested_operands(func, inst));
        let within = |least, most, most_unit: u64| {
            let range = accesses.bounds(value, site, true).actual;
            let Span { min, max } = Span::of_multiples(&range);
            let unit = 1 << (range.bits.max() | (min | max) as u64 | most_unit).trailing_zeros();
            let (span, is_told) = (Span { min, max }, (unit > 1) == (most_unit > 1));
            (span.lies_within(least, most) && is_told).then_some(Reminder::Range { span, unit })
        };
        if tested.contains(&value) {
            let (first, _) = accesses.graph.cfg.cycle_around(site.block())?;
            let other = |&it: &Value| constant(func, it).is_none() && !self.varieties.has_many(it);
            return match (tested.iter().any(other), func.dfg.insts[inst].cond_code()) {
                _ if !self.short_cycles.contains(first) => None,
                (false, _) => Some(Reminder::Nothing),
                (true, None | Some(IntCC::Equal | IntCC::NotEqual)) => None,
                // It may be the limit of the loop's counter.
                (true, _) => {
                    within(0, FEW_TURNS.into(), 1).filter(|_| accesses.home(value) < first)
                }
            };
        } else if self.is_index(inst, value) {
            // The verifier may rely on its low bits for an alignment.
            let is_even = self
                .varieties
                .seems_even(self.at_its_source(inst, value).value);
            return within(-MOST_OFFSET, MOST_OFFSET, if is_even { 8 } else { 1 });
        }
        let is_size = |extent| matches!(extent, Extent::Operand { index, .. } if func.dfg.inst_args(inst)[index] == value);
        (accesses
            .reaches_of(inst)
            .iter()
            .any(|it| is_size(it.extent)))
        .then(|| within(0, MOST_OFFSET, 1))?
    }

    /// The varying amount by which `inst` moves a word of many values in a short loop, if nothing bounds the result.
    fn step(&self, inst: Inst) -> Option<Forgotten> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let InstructionData::Binary {
            opcode: Opcode::Iadd | Opcode::Isub,
            args: [cursor, value],
        } = func.dfg.insts[inst]
        else {
            return None;
        };
        let (result, site) = (func.dfg.first_result(inst), accesses.site(inst));
        let is_unbounded = || {
            let both =
                accesses.both_bounds(result, accesses.site(accesses.terminator(site.block())));
            both.iter()
                .all(|it| Span::of(&it.actual).width() > MOST_OFFSET as u64)
        };
        (self.varieties.has_many(cursor)
            && self.varieties.has_many(result)
            && constant(func, value).is_none()
            && (accesses.graph.cfg.cycle_around(site.block()))
                .is_some_and(|it| self.short_cycles.contains(it.0))
            && is_unbounded())
        .then_some(Forgotten {
            inst,
            value,
            earlier: None,
        })
    }

    /// With a second test, the verifier would have to see that the two agree.
    fn only_test_of_a_flag(&self, needed: &EntitySet<Value>) -> Option<Forgotten> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let uses = (accesses.instructions()).flat_map(|inst| {
            tested_operands(func, inst)
                .iter()
                .map(move |&it| (inst, it))
        });
        let mut tests = uses.filter(|it| self.varieties.is_flag(it.1));
        let (inst, value) = tests.next().filter(|_| tests.next().is_none())?;
        let is_free = |&it: &Value| !needed.contains(it);
        (tested_operands(func, inst).iter().all(is_free)
            && accesses
                .graph
                .cfg
                .cycle_around(accesses.site(inst).block())
                .is_none())
        .then_some(Forgotten {
            inst,
            value,
            earlier: None,
        })
    }

    /// A padding or a bucket needs only the low bits of a cursor, but would make the verifier tell all its ranges apart.
    fn remainders_after_loops(&self, needed: &EntitySet<Value>) -> impl Iterator<Item = Forgotten> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        accesses.instructions().filter_map(move |inst| {
            let InstructionData::Binary {
                opcode,
                args: [value, by],
            } = func.dfg.insts[inst]
            else {
                return None;
            };
            let (result, site) = (func.dfg.first_result(inst), accesses.site(inst));
            let most = match opcode {
                Opcode::Band => accesses.signed(by)?,
                Opcode::Urem => accesses.signed(by)?.checked_sub(1)?,
                _ => return None,
            };
            let is_candidate = self.varieties.drifts(value)
                && needed.contains(result)
                && accesses.graph.cfg.cycle_around(site.block()).is_none();
            let loses_nothing = || {
                let known = accesses.bounds(result, site, false);
                !known.exact && Span::of(&known.actual) == Span { min: 0, max: most }
            };
            (is_candidate && loses_nothing()).then_some(Forgotten {
                inst,
                value,
                earlier: None,
            })
        })
    }

    /// Whether `sum` adds it to a fixed place in an object of a known size.
    fn is_index(&self, sum: Inst, value: Value) -> bool {
        let accesses = self.accesses;
        let moved =
            (accesses.func.dfg.inst_results(sum).first()).and_then(|&it| accesses.as_moved(it));
        moved.is_some_and(|(from, by)| {
            let origin = accesses.origin(from);
            by.value == value
                && matches!(origin.object(), Some(Pointer::Bytes { .. }))
                && origin.offset().is_some()
        })
    }

    /// Before its extensions, masks and factors, a number that has several uses need be forgotten only once.
    fn at_its_source(&self, mut inst: Inst, mut value: Value) -> Forgotten {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let cycle = |inst| accesses.graph.cfg.cycle_around(accesses.site(inst).block());
        for _ in 0..MOST_STEPS {
            let source = match definition(func, value) {
                _ if let Some((operand, _)) = constant_factor(func, value) => operand,
                Some(InstructionData::Unary {
                    opcode: Opcode::Uextend | Opcode::Sextend,
                    arg,
                }) => arg,
                Some(InstructionData::Binary {
                    opcode: Opcode::Band,
                    args: [flags, mask],
                }) if constant(func, mask).is_some() => flags,
                // Two counts may be equal in every turn, and the verifier remembers a zero that is stored.
                Some(InstructionData::Binary {
                    opcode: Opcode::Isub,
                    args: [count, _],
                }) if func.dfg.insts[inst].cond_code().is_some_and(is_equality) => count,
                _ => break,
            };
            let step = func.dfg.value_def(value).unwrap_inst();
            if !self.varieties.has_many(source) || cycle(step) != cycle(inst) {
                break;
            }
            (inst, value) = (step, source);
        }
        Forgotten {
            inst,
            value,
            earlier: None,
        }
    }

    fn share(&self, uses: &mut [Forgotten]) {
        let accesses = self.accesses;
        let mut last = FxHashMap::default();
        for it in uses {
            let is_at_hand = |&earlier: &Inst| {
                accesses.dominates(accesses.site(earlier), accesses.site(it.inst))
            };
            it.earlier = last.get(&it.value).copied().filter(is_at_hand);
            last.insert(it.value, it.earlier.unwrap_or(it.inst));
        }
    }
}
