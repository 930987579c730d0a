//! Takes apart a loop that only hands control from one state to the next.
//!
//! A language with no `goto` writes `for (;;) switch (state)`. That hides from every analysis which
//! code comes after which check. If each way round sets the state to a constant, it can go straight there.

mod machine;

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Inst, InstBuilder, Value};
use rustc_hash::FxHashMap;

use super::body::{Body, Values};
use super::thread::{Path, Shortcut, thread};
use crate::analysis::Graph;

/// For each instruction of the function, which keeps the time linear.
const STEPS_PER_INSTRUCTION: usize = 32;

/// A block, and the index of an edge out of it.
type Edge = (Block, usize);

/// An edge that passes a constant state, or a choice among some.
struct Setting {
    edge: Edge,
    /// The index of the state among its arguments.
    argument: usize,
    next: Next,
}

enum Next {
    State(u64, Path),
    /// The first is taken if the value is other than zero.
    Either(Value, Box<[Next; 2]>),
}

/// The function has been swept. Tells whether any loop was taken apart.
pub(super) fn resolve_states(body: &mut Body) -> bool {
    let mut steps = STEPS_PER_INSTRUCTION * body.func.dfg.num_insts();
    let headers = body.headers().filter(|_| !body.graph.cfg.is_irreducible);
    let all = headers.filter_map(|it| machine::settings(body, it, &mut steps));
    let mut settings = FxHashMap::from_iter(all.flatten().map(|it| (it.edge, it)));
    if settings.is_empty() {
        return false;
    }
    let (written, mut shortcuts) = (body.func.clone(), Vec::new());
    for from in Vec::from_iter(body.graph.blocks.values().copied()) {
        let branch = body.terminator(from);
        body.edit_edges(branch, |body, index, edge| {
            let Setting { argument, next, .. } = settings.remove(&(from, index))?;
            let block = open(body, branch, edge, argument, next, &mut shortcuts);
            Some(body.make_edge(block, &[]))
        });
    }
    thread(body, &shortcuts);
    // Nothing is proved of a loop with two ways in, so such a machine is better left as it was.
    let is_tangled = Graph::new(body.func).cfg.is_irreducible;
    if is_tangled {
        *body.func = written;
    }
    !is_tangled
}

/// Makes a block that does as `edge` does, with an edge of its own for each state.
fn open(
    body: &mut Body,
    branch: Inst,
    edge: BlockCall,
    argument: usize,
    next: Next,
    shortcuts: &mut Vec<Shortcut>,
) -> Block {
    let (block, target) = (body.func.dfg.make_block(), body.target(edge));
    body.func.layout.insert_block(block, target);
    match next {
        Next::State(state, path) => {
            let mut arguments = Values::from_iter(body.arguments(edge));
            let (ty, mut at) = (body.ty(arguments[argument]), body.before(branch));
            at.goto_bottom(block);
            arguments[argument] = at.ins().iconst(ty, state as i64);
            at.ins().jump(
                target,
                &Vec::from_iter(arguments.into_iter().map(BlockArg::Value)),
            );
            shortcuts.push(Shortcut {
                from: block,
                edge: 0,
                path,
            });
        }
        Next::Either(tested, ways) => {
            let [taken, other] = ways.map(|it| open(body, branch, edge, argument, it, shortcuts));
            let mut at = body.before(branch);
            at.goto_bottom(block);
            at.ins().brif(tested, taken, &[], other, &[]);
        }
    }
    block
}
