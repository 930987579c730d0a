//! Makes the changes of a plan.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    AbiParam, BlockArg, ExtFuncData, ExternalName, FuncRef, Function, Inst, InstBuilder,
    InstructionData, MemFlagsData, Opcode, Signature, TrapCode, Type, Value,
};
use cranelift_codegen::isa::CallConv;
use rustc_hash::FxHashMap;

use super::fuse::fuse;
use super::offsets;
use super::plan::{
    Base, Clamp, End, Enforcement, Exact, Handover, MovedEnd, Plan, Release, Releaser, Root,
    SizeLimit,
};
use crate::analysis::accesses::Span;
use crate::clif::{before, constant, new_cold_block, split_after};
use crate::job::{Callees, Member};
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
    parts: FxHashMap<Value, [Value; 2]>,
    splits: FxHashMap<Inst, Split>,
    guards: Vec<Guard>,
}

/// Gives the guards that it added.
pub(crate) fn apply(plan: Plan, member: &mut Member, environment: &dyn Environment) -> Vec<Guard> {
    let func = &mut member.function.body;
    plan.clamps.iter().for_each(|it| clamp_operand(func, it));
    hand_over(func, &plan.handovers);
    for &(comparison, pointer) in &plan.bare_checks {
        compare_next_byte(func, comparison, pointer);
    }
    (plan.moved_ends.iter()).for_each(|it| move_pointer_instead(func, it));
    let parts = offsets::part(func, &plan.derivations);
    plan.chains.iter().for_each(|chain| fuse(func, chain));
    let mut editor = Editor {
        func,
        parts,
        splits: FxHashMap::default(),
        guards: Vec::new(),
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
            Split::Release(releases) => release_before_trap(
                editor.func,
                &mut member.calls.callees,
                environment,
                inst,
                releases,
            ),
        }
    }
    for (resume, releases) in &plan.leftovers {
        release_after_cleanup(
            editor.func,
            &mut member.calls.callees,
            environment,
            *resume,
            releases,
        );
    }
    editor.guards
}

fn plus(cursor: &mut FuncCursor, value: Value, by: i64) -> Value {
    if by == 0 {
        value
    } else {
        cursor.ins().iadd_imm_s(value, by)
    }
}

fn widened(cursor: &mut FuncCursor, value: Value, is_signed: bool) -> Value {
    match cursor.func.dfg.value_type(value) {
        I64 => value,
        _ if is_signed => cursor.ins().sextend(I64, value),
        _ => cursor.ins().uextend(I64, value),
    }
}

fn narrowed_like(cursor: &mut FuncCursor, wide: Value, like: Value) -> Value {
    match cursor.func.dfg.value_type(like) {
        I64 => wide,
        ty => cursor.ins().ireduce(ty, wide),
    }
}

/// `p < end` becomes `p + 1 <= end`.
fn compare_next_byte(func: &mut Function, comparison: Inst, pointer: usize) {
    let bare = func.dfg.inst_args(comparison)[pointer];
    let next = plus(&mut before(func, comparison), bare, 1);
    if let InstructionData::IntCompare { cond, args, .. } = &mut func.dfg.insts[comparison] {
        args[pointer] = next;
        *cond = match *cond {
            IntCC::UnsignedLessThan => IntCC::UnsignedLessThanOrEqual,
            IntCC::UnsignedGreaterThan => IntCC::UnsignedGreaterThanOrEqual,
            _ => cond.without_equal(),
        };
    }
}

/// `p > end - n` becomes `p + n > end`.
fn move_pointer_instead(
    func: &mut Function,
    &MovedEnd {
        inst,
        side,
        end,
        by,
    }: &MovedEnd,
) {
    let pointer = func.dfg.inst_args(inst)[1 - side];
    let number = constant(func, by.value);
    let mut cursor = before(func, inst);
    let moved = match (by.is_subtracted, number) {
        (true, _) => cursor.ins().iadd(pointer, by.value),
        (false, Some(number)) => plus(&mut cursor, pointer, -(number as i64)),
        (false, None) => cursor.ins().isub(pointer, by.value),
    };
    let args = func.dfg.inst_args_mut(inst);
    (args[side], args[1 - side]) = (end, moved);
}

fn clamp_operand(
    func: &mut Function,
    &Clamp {
        inst,
        value,
        span,
        is_signed,
        is_foreign,
    }: &Clamp,
) {
    let mut cursor = before(func, inst);
    let wide = widened(&mut cursor, value, is_signed);
    let wide = if is_foreign {
        clamp_by_jumps(&mut cursor, wide, span)
    } else {
        let above = clamp(&mut cursor, wide, span);
        plus(&mut cursor, above, span.min)
    };
    let clamped = narrowed_like(&mut cursor, wide, value);
    replace_operand(func, inst, value, clamped);
}

fn replace_operand(func: &mut Function, inst: Inst, old: Value, new: Value) {
    // Another branch may share these lists.
    let dfg = &mut func.dfg;
    dfg.insts[inst] = dfg.insts[inst].deep_clone(&mut dfg.value_lists);
    dfg.map_inst_values(inst, |it| if it == old { new } else { it });
}

/// `start + n` becomes `(start + (n - c)) + c`, since a check gives a range only to the last `c` bytes.
fn hand_over(func: &mut Function, handovers: &[Handover]) {
    let mut least: FxHashMap<Value, i64> = FxHashMap::default();
    for handover in handovers {
        let distance = least.entry(handover.checked).or_default();
        *distance = handover.distance.min(*distance);
    }
    let mut lowest: FxHashMap<Value, Value> = FxHashMap::default();
    for &Handover {
        inst,
        pointer,
        checked,
        term,
        distance,
    } in handovers
    {
        let least = least[&checked];
        let lowest = *lowest.entry(checked).or_insert_with(|| {
            let sum = func.dfg.value_def(checked).unwrap_inst();
            let [from, term] = [1 - term, term].map(|it| func.dfg.inst_args(sum)[it]);
            let mut cursor = before(func, sum);
            let offset = plus(&mut cursor, term, least);
            let lowest = cursor.ins().iadd(from, offset);
            let rest = cursor.ins().iconst(I64, -least);
            func.replace(sum).iadd(lowest, rest);
            lowest
        });
        let moved = plus(&mut before(func, inst), lowest, distance - least);
        replace_operand(func, inst, pointer, moved);
    }
}

/// How far `value` is above the least of `span`, in a form whose range the verifier sees.
fn clamp(cursor: &mut FuncCursor, value: Value, span: Span) -> Value {
    let above = plus(cursor, value, -span.min);
    let mask = (span.width() + 1).next_power_of_two() - 1;
    // The mask also keeps the nonsense that the side never taken would teach from reaching `value`.
    let masked = cursor.ins().band_imm_u(above, mask as i64);
    if mask == span.width() {
        return masked;
    }
    let most = cursor.ins().iconst(I64, span.width() as i64);
    cursor.ins().umin(masked, most)
}

/// The same number, with both its range and all that the verifier knew of it.
fn clamp_by_jumps(cursor: &mut FuncCursor, value: Value, span: Span) -> Value {
    // In a sum, the nonsense that a side never taken would teach does not reach `value`.
    let raised = plus(cursor, value, 1);
    let [least, most] = [span.min, span.max].map(|it| cursor.ins().iconst(I64, it + 1));
    let above = cursor.ins().smax(raised, least);
    let within = cursor.ins().smin(above, most);
    plus(cursor, within, -1)
}

/// The same number, built from constants by one branch for each bit, so that the verifier knows it on each path.
fn made_exact(cursor: &mut FuncCursor, value: Value, most: u64) -> Value {
    let mut exact = cursor.ins().iconst(I64, 0);
    for bit in (0..64 - most.leading_zeros()).map(|it| 1 << it) {
        let (is_set, more) = (
            cursor.ins().band_imm_u(value, bit),
            cursor.ins().iadd_imm_u(exact, bit),
        );
        exact = cursor.ins().select(is_set, more, exact);
    }
    exact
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

    /// How far `value` is above the least of `span`, which it is made to lie in.
    fn limited(&mut self, base: &Base, value: Value, span: Span) -> Value {
        let mut cursor = before(self.func, base.at);
        if let Enforcement::Restated { .. } = base.enforcement {
            return clamp(&mut cursor, value, span);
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
        let mut shift = 0;
        if let Some(limit) = base.limit {
            let value = sum.unwrap_or_else(|| cursor.ins().iconst(I64, 0));
            (sum, shift) = (Some(self.limited(base, value, limit)), limit.min);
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
                Enforcement::Restated { may_trap } => {
                    let is_beyond = cursor.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
                    if may_trap {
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
        for &(reach, distance) in &base.uses {
            let moved = plus(
                &mut before(self.func, reach.inst),
                pointer,
                shift + distance - i64::from(reach.offset),
            );
            self.func.dfg.inst_args_mut(reach.inst)[reach.operand] = moved;
        }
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
        let mut size = self.limited(base, wide, limit.span);
        if let (Some((together, exact)), Some(terms), Some(sum)) =
            (limit.together, base.limit, &mut sum)
        {
            let (known, other, span) = match exact {
                Exact::Terms => (sum, size, terms),
                Exact::Size => (&mut size, *sum, limit.span),
            };
            let mut cursor = before(self.func, base.at);
            *known = made_exact(&mut cursor, *known, span.width());
            let [most, room] = [span.width() as i64, together - terms.min - limit.span.min]
                .map(|it| cursor.ins().iconst(I64, it));
            let left = cursor.ins().isub(room, *known);
            self.trap_if(
                base,
                GuardKind::Bounds,
                (IntCC::UnsignedGreaterThan, *known, most),
            );
            self.trap_if(
                base,
                GuardKind::Bounds,
                (IntCC::UnsignedGreaterThan, other, left),
            );
        }
        let mut cursor = before(self.func, base.at);
        let size = plus(&mut cursor, size, limit.span.min);
        let size = narrowed_like(&mut cursor, size, written);
        self.func.dfg.inst_args_mut(base.at)[limit.operand] = size;
        sum
    }
}

fn zero(cursor: &mut FuncCursor, ty: Type) -> Value {
    let low = cursor
        .ins()
        .iconst(if ty.bits() > 64 { I64 } else { ty }, 0);
    if ty.bits() > 64 {
        cursor.ins().uextend(ty, low)
    } else {
        low
    }
}

/// The jump is never taken. Unlike a trap, it may be made while a lock or a record is held.
fn skip_if(func: &mut Function, access: Inst, is_beyond: Value) {
    let (location, ty) = (func.srcloc(access), func.dfg.ctrl_typevar(access));
    let (Some(from), Some(join)) = (func.layout.inst_block(access), split_after(func, access))
    else {
        return;
    };
    let made = func.dfg.make_block();
    func.layout.split_block(made, access);
    func.dfg.make_inst_results(access, ty);
    let results = func.dfg.inst_results(access).to_vec();
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(made);
    cursor.ins().jump(
        join,
        &Vec::from_iter(results.iter().map(|&it| BlockArg::Value(it))),
    );
    cursor.goto_bottom(from);
    let mut zeros = Vec::new();
    for result in results {
        let ty = cursor.func.dfg.value_type(result);
        zeros.push(BlockArg::Value(zero(&mut cursor, ty)));
    }
    cursor.ins().brif(is_beyond, join, &zeros, made, &[]);
}

fn release_before_trap(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    trap: Inst,
    releases: &[Release],
) {
    let (InstructionData::CondTrap { arg, code, .. }, location) =
        (func.dfg.insts[trap], func.srcloc(trap))
    else {
        return;
    };
    let Some(rest) = split_after(func, trap) else {
        return;
    };
    let first = new_cold_block(func);
    func.replace(trap).brif(arg, first, &[], rest, &[]);
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(first);
    release(&mut cursor, callees, environment, releases);
    cursor.ins().trap(code);
}

/// `resume` is the `%resume_trap` that ends a cleanup, with the trap after it.
fn release_after_cleanup(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    resume: Inst,
    releases: &[Release],
) {
    let Some(block) = func.layout.inst_block(resume) else {
        return;
    };
    let (location, end) = (func.srcloc(resume), func.dfg.make_block());
    func.layout.split_block(end, resume);
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(block);
    release(&mut cursor, callees, environment, releases);
    cursor.ins().jump(end, &[]);
}

fn release(
    cursor: &mut FuncCursor,
    callees: &mut Callees,
    environment: &dyn Environment,
    releases: &[Release],
) {
    for release in releases {
        let after = release.may_be_null.then(|| {
            let [held, after] = [(); 2].map(|()| new_cold_block(cursor.func));
            cursor.ins().brif(release.value, held, &[], after, &[]);
            cursor.goto_bottom(held);
            after
        });
        let callee = match release.function {
            Releaser::Imported(callee) => callee,
            Releaser::Helper(number) => import_helper(cursor.func, callees, environment, number),
        };
        let params = cursor.func.dfg.signatures[cursor.func.dfg.ext_funcs[callee].signature]
            .params
            .clone();
        let mut args = vec![release.value];
        args.extend(params.iter().skip(1).map(|it| zero(cursor, it.value_type)));
        cursor.ins().call(callee, &args);
        if let Some(after) = after {
            cursor.ins().jump(after, &[]);
            cursor.goto_bottom(after);
        }
    }
}

fn import_helper(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    number: i32,
) -> FuncRef {
    let mut signature = Signature::new(CallConv::SystemV);
    let prototype = environment.prototype(number);
    signature.params = vec![AbiParam::new(I64); prototype.map_or(1, |it| it.arguments.len())];
    let name = ExternalName::testcase(format!("bpf_{}", prototype.map_or("", |it| it.name)));
    let signature = func.import_signature(signature);
    let callee = func.import_function(ExtFuncData {
        name,
        signature,
        colocated: false,
        patchable: false,
    });
    callees[callee] = environment.helper(number);
    callee
}
