//! Makes the changes of a plan.

mod clamps;
mod cursors;
mod imports;
mod loops;
mod packet;
mod releases;
mod tables;
mod values;
mod widening;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, TrapCode, Value,
};
use rustc_hash::FxHashMap;

use self::clamps::{clamp, clamp_operand, clamp_remainder, extend_first, forget, made_exact};
use self::imports::Imports;
use self::loops::{add_counter, clamp_start, join, test_last_turn, test_whole_step};
use self::packet::{
    access_through, compare_next_byte, count_forwards, hand_over, move_pointer_instead, skip_if,
    test_pointer_instead,
};
use self::releases::{release_after_cleanup, release_before_trap};
use self::values::{narrowed_like, plus, widened};
use self::widening::widen;
use super::fuse::fuse;
use super::offsets;
use super::plan::{Base, End, Enforcement, Exact, Plan, Release, Root, SizeLimit, Together};
use crate::analysis::accesses::Span;
use crate::clif::before;
use crate::job::Member;
use crate::unit::Environment;
use crate::{Guard, GuardKind};

/// A branch that stands for an instruction until all the straight code has been added. Blocks
/// are then split from their ends backwards, which keeps the time linear.
enum Split {
    /// The access is made only if the condition is false.
    Skip(Value),
    Release(Vec<Release>),
}

struct Editor<'a> {
    func: &'a mut Function,
    imports: Imports<'a>,
    parts: FxHashMap<Value, [Value; 2]>,
    splits: FxHashMap<Inst, Split>,
    guards: Vec<Guard>,
    may_trap: bool,
}

/// Gives the guards that it added.
pub(crate) fn apply(
    mut plan: Plan,
    member: &mut Member,
    environment: &dyn Environment,
) -> Vec<Guard> {
    let func = &mut member.function.body;
    let mut imports = Imports::new(&mut member.calls.callees, environment);
    forget(func, &mut imports, &plan.forgotten, &mut plan.clamps);
    plan.clamps
        .iter()
        .for_each(|it| clamp_operand(func, &mut imports, it));
    (plan.starts.iter()).for_each(|it| clamp_start(func, &mut imports, it));
    (plan.remainders.iter()).for_each(|&it| clamp_remainder(func, it));
    (plan.narrowings.iter()).for_each(|&it| extend_first(func, &mut imports, it));
    for &inst in &plan.naturals {
        let operand = func.dfg.inst_args(inst)[0];
        func.replace(inst).uextend(I64, operand);
    }
    plan.joins.iter().for_each(|it| join(func, it));
    for &(inst, order) in &plan.orders {
        if let InstructionData::IntCompare { cond, .. } = &mut func.dfg.insts[inst] {
            *cond = order;
        }
    }
    plan.whole_steps
        .iter()
        .for_each(|it| test_whole_step(func, it));
    (plan.last_turns.iter()).for_each(|it| test_last_turn(func, it));
    plan.uncounted.iter().for_each(|it| add_counter(func, it));
    hand_over(func, &plan.handovers);
    (plan.bare_checks.iter()).for_each(|it| compare_next_byte(func, it));
    (plan.moved_ends.iter()).for_each(|it| move_pointer_instead(func, it));
    plan.trailers.iter().for_each(|it| count_forwards(func, it));
    (plan.length_tests.iter()).for_each(|it| test_pointer_instead(func, it));
    let parts = offsets::part(func, &plan.derivations);
    (plan.widened.iter()).for_each(|it| widen(func, &mut imports, it, &parts));
    cursors::use_offsets(func, &plan.cursors, &parts);
    tables::choose_entries(func, &plan.lookups, &parts);
    plan.chains.iter().for_each(|chain| fuse(func, chain));
    let mut editor = Editor {
        func,
        imports,
        parts,
        splits: FxHashMap::default(),
        guards: Vec::new(),
        may_trap: plan.may_trap,
    };
    plan.bases.iter().for_each(|base| editor.rebase(base));
    for (inst, outcome) in plan.decided {
        if let InstructionData::Brif { blocks, .. } = editor.func.dfg.insts[inst] {
            editor.func.dfg.insts[inst] = InstructionData::Jump {
                opcode: Opcode::Jump,
                destination: blocks[usize::from(!outcome)],
            };
        } else if let InstructionData::CondTrap { .. } = editor.func.dfg.insts[inst] {
            let tested = before(editor.func, inst)
                .ins()
                .iconst(I8, i64::from(outcome));
            editor.func.dfg.inst_args_mut(inst)[0] = tested;
        } else {
            editor.func.replace(inst).iconst(I8, i64::from(outcome));
        }
    }
    let order: Vec<Inst> = (crate::clif::instructions(editor.func)
        .filter(|it| editor.splits.contains_key(it)))
    .collect();
    for inst in order.into_iter().rev() {
        match &editor.splits[&inst] {
            &Split::Skip(is_beyond) => skip_if(editor.func, inst, is_beyond),
            Split::Release(releases) => {
                release_before_trap(editor.func, &mut editor.imports, inst, releases)
            }
        }
    }
    for (resume, releases) in &plan.leftovers {
        release_after_cleanup(editor.func, &mut editor.imports, *resume, releases);
    }
    editor.guards
}

impl Editor<'_> {
    fn trap_if(&mut self, base: &Base, kind: GuardKind, (cond, lhs, rhs): (IntCC, Value, Value)) {
        let mut cursor = before(self.func, base.at);
        let fails = cursor.ins().icmp(cond, lhs, rhs);
        let trap = cursor.ins().trapnz(fails, TrapCode::HEAP_OUT_OF_BOUNDS);
        if let Enforcement::Guard(releases) = &base.enforcement {
            // Nothing is held of a record that turns out to be null.
            let is_held = |it: &&Release| kind != GuardKind::Null || it.value != lhs;
            let releases: Vec<_> = releases.iter().filter(is_held).copied().collect();
            self.splits
                .extend((!releases.is_empty()).then_some((trap, Split::Release(releases))));
        }
        let guard = Guard {
            kind,
            location: self.func.srcloc(base.at),
        };
        if self.guards.last() != Some(&guard) {
            self.guards.push(guard);
        }
    }

    fn at_most(&mut self, base: &Base, value: Value, most: Value) -> Value {
        if let Enforcement::Restated = base.enforcement {
            return before(self.func, base.at).ins().umin(value, most);
        }
        self.trap_if(
            base,
            GuardKind::Bounds,
            (IntCC::UnsignedGreaterThan, value, most),
        );
        value
    }

    /// A multiple of `unit`, as a constant on each path.
    fn exactly(&mut self, base: &Base, value: Value, most: u64, unit: u64) -> Value {
        let mut cursor = before(self.func, base.at);
        let exact = made_exact(&mut cursor, value, most, unit);
        let most = cursor.ins().iconst(I64, most as i64);
        self.at_most(base, exact, most)
    }

    /// How far `value` is above the least of `span`, which it is made to lie in.
    fn limited(&mut self, base: &Base, value: Value, span: Span, unit: u64) -> Value {
        let mut cursor = before(self.func, base.at);
        if let Enforcement::Restated = base.enforcement {
            return clamp(&mut cursor, &mut self.imports, value, span, unit);
        }
        let above = plus(&mut cursor, value, -span.min);
        let most = cursor.ins().iconst(I64, span.width() as i64);
        // Nothing fits an empty span.
        let test = if span.min <= span.max {
            (IntCC::UnsignedGreaterThan, above, most)
        } else {
            (IntCC::Equal, most, most)
        };
        self.trap_if(base, GuardKind::Bounds, test);
        above
    }

    fn rebase(&mut self, base: &Base) {
        let (root, mut sum) = match base.root {
            Root::Whole(root) => (root, None),
            Root::Parted(root) => (self.parts[&root][0], Some(self.parts[&root][1])),
        };
        if base.tests_null {
            let null = before(self.func, base.at).ins().iconst(I64, 0);
            self.trap_if(base, GuardKind::Null, (IntCC::Equal, root, null));
        }
        let mut cursor = before(self.func, base.at);
        for term in &base.terms {
            sum = Some(match (sum, term.is_subtracted) {
                (None, false) => term.value,
                (None, true) => cursor.ins().ineg(term.value),
                (Some(sum), false) => cursor.ins().iadd(sum, term.value),
                (Some(sum), true) => cursor.ins().isub(sum, term.value),
            });
        }
        // From here on `sum` is this much less than the terms.
        let mut shift = base.shift;
        sum = sum.map(|it| plus(&mut cursor, it, -shift));
        if let Some(limit) = base.limit {
            let value = sum.unwrap_or_else(|| cursor.ins().iconst(I64, 0));
            let above = match base.is_exact {
                true => {
                    let above = plus(&mut cursor, value, -limit.min);
                    self.exactly(base, above, limit.width(), 8)
                }
                false => self.limited(base, value, limit, base.unit),
            };
            (sum, shift) = (Some(above), limit.min);
        }
        if let Some(size) = base.size {
            sum = self.limit_size(base, size, sum);
        }
        let mut cursor = before(self.func, base.at);
        let pointer = sum.map_or(root, |sum| cursor.ins().iadd(root, sum));
        if let Some((end, distance)) = base.end {
            let end = match end {
                End::Loaded(end) if cursor.func.dfg.value_type(end) == I64 => end,
                End::Loaded(end) => cursor.ins().uextend(I64, end),
                End::InContext(context, fields) if fields.size == 4 => {
                    cursor
                        .ins()
                        .uload32(MemFlagsData::trusted(), context, fields.end)
                }
                End::InContext(context, fields) => {
                    cursor
                        .ins()
                        .load(I64, MemFlagsData::trusted(), context, fields.end)
                }
            };
            let past = plus(&mut cursor, pointer, shift + distance);
            match base.enforcement {
                Enforcement::Restated => {
                    let is_beyond = cursor.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
                    if self.may_trap {
                        cursor.ins().trapnz(is_beyond, TrapCode::HEAP_OUT_OF_BOUNDS);
                    } else {
                        self.splits.insert(base.at, Split::Skip(is_beyond));
                    }
                }
                Enforcement::Guard(_) => self.trap_if(
                    base,
                    GuardKind::Packet,
                    (IntCC::UnsignedGreaterThan, past, end),
                ),
            }
        }
        access_through(self.func, pointer, shift, &base.uses);
    }

    /// Gives what takes the place of `sum`.
    fn limit_size(
        &mut self,
        base: &Base,
        limit: SizeLimit,
        mut sum: Option<Value>,
    ) -> Option<Value> {
        let written = self.func.dfg.inst_args(base.at)[limit.operand];
        let wide = widened(&mut before(self.func, base.at), written, false);
        let mut size = self.limited(base, wide, limit.span, 1);
        if let (Some(Together { most, exact }), Some(terms), Some(sum)) =
            (limit.together, base.limit, &mut sum)
        {
            let (known, other, span) = match exact {
                Exact::Terms => (sum, &mut size, terms),
                Exact::Size => (&mut size, sum, limit.span),
            };
            *known = self.exactly(base, *known, span.width(), 1);
            let room =
                (before(self.func, base.at).ins()).iconst(I64, most - terms.min - limit.span.min);
            let left = before(self.func, base.at).ins().isub(room, *known);
            *other = self.at_most(base, *other, left);
        }
        let mut cursor = before(self.func, base.at);
        let size = plus(&mut cursor, size, limit.span.min);
        let size = narrowed_like(&mut cursor, size, written);
        self.func.dfg.inst_args_mut(base.at)[limit.operand] = size;
        sum
    }
}
