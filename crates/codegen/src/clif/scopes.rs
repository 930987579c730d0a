//! Cleanup scopes: which one each instruction is in.
//!
//! ```text
//!     v1 = call %enter_scope()
//!     brif v1, cleanup, body      ; the first edge is taken only by a trap in the body
//! body:
//!     ...
//!     call %leave_scope()
//! cleanup:
//!     ...
//!     call %resume_trap(v1)
//!     trap user1
//! ```

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, Block, Inst, InstructionData, TrapCode};
use cranelift_codegen::traversals::Dfs;

use super::edges;
use crate::unit::{Callee, Environment, Intrinsic};

type Callees = SecondaryMap<ir::FuncRef, Option<Callee>>;

/// An index into [`Scopes::all`], or none outside every scope.
pub(crate) type Innermost = Option<usize>;

pub(crate) struct Scope {
    pub enter: Inst,
    /// The branch on the result of `enter`, unless the optimiser has found its two ways alike.
    pub branch: Option<Inst>,
    pub parent: Innermost,
    depth: usize,
}

pub(crate) struct Scopes {
    pub all: Vec<Scope>,
    /// Every reachable instruction, in reverse postorder.
    pub insts: Vec<(Inst, Innermost)>,
    /// The edges that leave scopes with no `%leave_scope`: the branch, the edge's index, and how many.
    pub silent_exits: Vec<(Inst, usize, usize)>,
}

pub(crate) fn intrinsic(func: &ir::Function, callees: &Callees, inst: Inst) -> Option<Intrinsic> {
    match func.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. }
            if let Some(Callee::Intrinsic(intrinsic)) = callees[func_ref] =>
        {
            Some(intrinsic)
        }
        _ => None,
    }
}

/// The `%resume_trap` before `trap`, if that only goes on with an earlier trap.
pub(crate) fn resumption(func: &ir::Function, callees: &Callees, trap: Inst) -> Option<Inst> {
    let before = func.layout.prev_inst(trap)?;
    (func.dfg.insts[trap].opcode() == ir::Opcode::Trap
        && intrinsic(func, callees, before) == Some(Intrinsic::ResumeTrap))
    .then_some(before)
}

/// What `%enter_scope` gives for a trap: the location, 24 bits of the line, and the code.
pub(crate) fn cause(code: TrapCode, location: ir::SourceLoc, environment: &dyn Environment) -> u64 {
    let line = environment.line(location).min(0xff_ffff);
    u64::from(location.bits()) << 32 | u64::from(line) << 8 | u64::from(code.as_raw().get())
}

impl Scopes {
    /// A block is in the scopes that every way to it is in. The error is a branch that goes round
    /// a loop after leaving a scope that the loop began in.
    pub(crate) fn new(func: &ir::Function, callees: &Callees) -> Result<Self, Inst> {
        let mut this = Self {
            all: Vec::new(),
            insts: Vec::new(),
            silent_exits: Vec::new(),
        };
        let mut at_start = SecondaryMap::<Block, Option<Innermost>>::new();
        let mut is_passed = SecondaryMap::<Block, bool>::new();
        let mut ways = Vec::new();
        let order: Vec<Block> = Dfs::new().post_order_iter(func).collect();
        for &block in order.iter().rev() {
            is_passed[block] = true;
            let mut current = at_start[block].get_or_insert(None).to_owned();
            for inst in func.layout.block_insts(block) {
                this.insts.push((inst, current));
                match intrinsic(func, callees, inst) {
                    Some(Intrinsic::EnterScope) => current = this.open(func, inst, current),
                    Some(Intrinsic::LeaveScope) => current = this.parent(current),
                    _ => {}
                }
                for (index, edge) in edges(func, inst).iter().enumerate() {
                    let is_cleanup =
                        index == 0 && current.is_some_and(|it| this.all[it].branch == Some(inst));
                    let scope = if is_cleanup {
                        this.parent(current)
                    } else {
                        current
                    };
                    let target = edge.block(&func.dfg.value_lists);
                    let common = at_start[target].map_or(scope, |known| this.common(known, scope));
                    if at_start[target].replace(common) != Some(common) && is_passed[target] {
                        return Err(inst);
                    }
                    ways.push((inst, index, scope, target));
                }
            }
        }
        for (inst, index, scope, target) in ways {
            let left = this.depth(scope) - this.depth(at_start[target].flatten());
            this.silent_exits
                .extend((left > 0).then_some((inst, index, left)));
        }
        Ok(this)
    }

    pub(crate) fn depth(&self, scope: Innermost) -> usize {
        scope.map_or(0, |scope| self.all[scope].depth)
    }

    fn parent(&self, scope: Innermost) -> Innermost {
        self.all[scope?].parent
    }

    fn open(&mut self, func: &ir::Function, enter: Inst, parent: Innermost) -> Innermost {
        let last = (func.layout.inst_block(enter)).and_then(|block| func.layout.last_inst(block));
        let tests_it = |&branch: &Inst| matches!(func.dfg.insts[branch], InstructionData::Brif { arg, .. } if func.dfg.inst_results(enter) == [arg]);
        self.all.push(Scope {
            enter,
            branch: last.filter(tests_it),
            parent,
            depth: self.depth(parent) + 1,
        });
        Some(self.all.len() - 1)
    }

    fn common(&self, mut a: Innermost, mut b: Innermost) -> Innermost {
        while a != b {
            let deeper = if self.depth(a) >= self.depth(b) {
                &mut a
            } else {
                &mut b
            };
            *deeper = self.parent(*deeper);
        }
        a
    }
}
