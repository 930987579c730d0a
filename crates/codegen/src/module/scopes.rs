//! Checks a function's cleanup scopes, and puts them in a form that the optimiser keeps.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self, AbiParam, Block, BlockArg, BlockCall, Inst, InstBuilder, InstructionData, Value,
    ValueDef, ValueList,
};
use rustc_hash::FxHashMap;

use crate::clif::scopes::{Scopes, intrinsic};
use crate::clif::{before, edges, import_intrinsic, set_edges};
use crate::job::{Callees, Member};
use crate::unit::Intrinsic;
use crate::{CompileError, ErrorKind};

type Refusal = (Inst, &'static str);

/// Tells whether any cleanup looks at the cause of its trap.
pub(super) fn prepare(member: &mut Member) -> Result<bool, CompileError> {
    let (func, callees) = (&mut member.function.body, &mut member.calls.callees);
    prepare_body(func, callees).map_err(|(inst, cause)| {
        CompileError::at(&member.function.name, func, inst, ErrorKind::Invalid, cause)
    })
}

fn prepare_body(func: &mut ir::Function, callees: &mut Callees) -> Result<bool, Refusal> {
    let scopes = Scopes::new(func, callees).map_err(|inst| {
        (
            inst,
            "this goes round a loop after leaving a cleanup scope that the loop began in",
        )
    })?;
    let mut users = FxHashMap::<Value, Vec<Inst>>::default();
    for &(inst, _) in &scopes.insts {
        check_signature(func, callees, inst)?;
        let causes = func.dfg.inst_values(inst).filter(|&value| {
            let source = func.dfg.value_def(value).inst();
            source.and_then(|it| intrinsic(func, callees, it)) == Some(Intrinsic::EnterScope)
        });
        causes.for_each(|cause| users.entry(cause).or_default().push(inst));
    }
    let cfg = ControlFlowGraph::with_function(func);
    let mut reads_cause = false;
    let mut pins = Vec::new();
    for scope in &scopes.all {
        let branch = (scope
            .branch
            .filter(|&it| func.layout.next_inst(scope.enter) == Some(it)))
        .ok_or((
            scope.enter,
            "a `brif` on the result of `%enter_scope` must come next",
        ))?;
        let cleanup = Cleanup::new(func, &cfg, branch)?;
        let cause = func.dfg.first_result(scope.enter);
        for &user in &users[&cause] {
            let is_passed_on = user == branch
                && edges(func, branch).iter().any(|edge| {
                    edge.args(&func.dfg.value_lists)
                        .any(|arg| arg == BlockArg::Value(cause))
                });
            if is_passed_on || (user != branch && !cleanup.has(func, user)) {
                return Err((
                    user,
                    "only a scope's cleanup may use the result of its `%enter_scope`",
                ));
            }
            reads_cause |=
                user != branch && intrinsic(func, callees, user) != Some(Intrinsic::ResumeTrap);
        }
        pins.push((scope.enter, cleanup.addresses(func, branch)));
    }
    for (enter, (values, slots)) in pins {
        pin(func, callees, enter, values, &slots);
    }
    leave_explicitly(func, callees, &scopes);
    Ok(reads_cause)
}

fn check_signature(func: &ir::Function, callees: &Callees, inst: Inst) -> Result<(), Refusal> {
    let types = |values: &[Value]| Vec::from_iter(values.iter().map(|&it| func.dfg.value_type(it)));
    let (params, returns, cause): (&[_], &[_], _) = match intrinsic(func, callees, inst) {
        Some(Intrinsic::EnterScope) => {
            (&[], &[I64], "`%enter_scope` has the signature `() -> i64`")
        }
        Some(Intrinsic::LeaveScope) => (&[], &[], "`%leave_scope` has the signature `()`"),
        Some(Intrinsic::ResumeTrap) => (&[I64], &[], "`%resume_trap` has the signature `(i64)`"),
        _ => return Ok(()),
    };
    let fits = func.dfg.insts[inst].opcode() == ir::Opcode::Call
        && types(func.dfg.inst_args(inst)) == params
        && types(func.dfg.inst_results(inst)) == returns;
    fits.then_some(()).ok_or((inst, cause))
}

/// The blocks that a scope's first edge leads to.
struct Cleanup {
    blocks: Vec<Block>,
    set: EntitySet<Block>,
}

impl Cleanup {
    fn new(func: &ir::Function, cfg: &ControlFlowGraph, branch: Inst) -> Result<Self, Refusal> {
        let [first, body] =
            [0, 1].map(|index| edges(func, branch)[index].block(&func.dfg.value_lists));
        let mut this = Self {
            blocks: vec![first],
            set: EntitySet::new(),
        };
        this.set.insert(first);
        let mut done = 0;
        while let Some(&block) = this.blocks.get(done) {
            done += 1;
            this.blocks
                .extend(cfg.succ_iter(block).filter(|&next| this.set.insert(next)));
            if let Some(last) = func
                .layout
                .last_inst(block)
                .filter(|&it| func.dfg.insts[it].opcode().is_return())
            {
                return Err((
                    last,
                    "a scope's cleanup must end in a trap, and cannot return",
                ));
            }
        }
        let mut ways_in = (this.blocks.iter()).flat_map(|&block| cfg.pred_iter(block));
        let intruder = ways_in.find(|it| it.inst != branch && !this.set.contains(it.block));
        match intruder
            .map(|it| it.inst)
            .or(this.set.contains(body).then_some(branch))
        {
            Some(inst) => Err((
                inst,
                "a scope's cleanup must share no block with other code",
            )),
            None => Ok(this),
        }
    }

    fn has(&self, func: &ir::Function, inst: Inst) -> bool {
        (func.layout.inst_block(inst)).is_some_and(|block| self.set.contains(block))
    }

    /// The words from outside that it uses, and the slots whose addresses it takes.
    fn addresses(&self, func: &ir::Function, branch: Inst) -> (Vec<Value>, Vec<ir::StackSlot>) {
        let insts = || (self.blocks.iter()).flat_map(|&block| func.layout.block_insts(block));
        let is_from_outside = |&value: &Value| match func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => {
                !self.has(func, inst) && func.layout.next_inst(inst) != Some(branch)
            }
            ValueDef::Param(block, _) => !self.set.contains(block),
            ValueDef::Union(..) => false,
        };
        let used = insts()
            .chain([branch])
            .flat_map(|inst| func.dfg.inst_values(inst));
        let mut values: Vec<_> = used
            .filter(|&it| func.dfg.value_type(it) == I64)
            .filter(is_from_outside)
            .collect();
        let mut slots: Vec<_> = insts()
            .filter_map(|inst| func.dfg.insts[inst].stack_slot())
            .collect();
        values.sort_unstable();
        values.dedup();
        slots.sort_unstable();
        slots.dedup();
        (values, slots)
    }
}

/// To the optimiser a cleanup runs when its scope begins, though it must see the slots as a trap
/// leaves them. Addresses that `enter` takes have escaped, and such slots stay in memory.
fn pin(
    func: &mut ir::Function,
    callees: &mut Callees,
    enter: Inst,
    mut values: Vec<Value>,
    slots: &[ir::StackSlot],
) {
    values.extend(
        slots
            .iter()
            .map(|&slot| before(func, enter).ins().stack_addr(I64, slot, 0)),
    );
    let params = vec![I64; values.len()];
    let func_ref = import_intrinsic(
        func,
        callees,
        Intrinsic::EnterScope,
        &params,
        &[AbiParam::new(I64)],
    );
    func.dfg.insts[enter] = InstructionData::Call {
        opcode: ir::Opcode::Call,
        func_ref,
        args: ValueList::from_slice(&values, &mut func.dfg.value_lists),
    };
}

/// With every way out marked, neither inlining nor a folded branch can move a block into another scope.
fn leave_explicitly(func: &mut ir::Function, callees: &mut Callees, scopes: &Scopes) {
    let leave = import_intrinsic(func, callees, Intrinsic::LeaveScope, &[], &[]);
    for &(inst, scope) in &scopes.insts {
        if func.dfg.insts[inst].opcode().is_return() {
            (0..scopes.depth(scope)).for_each(|_| _ = before(func, inst).ins().call(leave, &[]));
        }
    }
    for exits in scopes.silent_exits.chunk_by(|a, b| a.0 == b.0) {
        let branch = exits[0].0;
        let mut ways = edges(func, branch).to_vec();
        for &(_, index, count) in exits {
            let pool = &func.dfg.value_lists;
            let (target, args) = (
                ways[index].block(pool),
                Vec::from_iter(ways[index].args(pool)),
            );
            let (block, location) = (func.dfg.make_block(), func.srcloc(branch));
            func.layout.append_block(block);
            let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(block);
            (0..count).for_each(|_| _ = cursor.ins().call(leave, &[]));
            cursor.ins().jump(target, &args);
            ways[index] = BlockCall::new(block, [], &mut func.dfg.value_lists);
        }
        set_edges(func, branch, &ways);
    }
}
