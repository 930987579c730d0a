//! Parts a pointer that depends on the path into the start of its object and an offset.
//!
//! The verifier takes a bound only on a number, before it is added to a pointer.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, Function, InstBuilder, Value, ValueDef};
use rustc_hash::FxHashMap;

use super::plan::{Derivation, Plan};
use crate::analysis::accesses::{Accesses, Source};
use crate::clif::{constant, edges, is_merge, set_edges};

/// The start and the offset.
pub(super) type Parts = [Value; 2];

impl Plan {
    /// Notes how `root` was made, back to the starts of its objects.
    pub(super) fn trace(&mut self, accesses: &Accesses, root: Value) {
        let mut work = vec![root];
        while let Some(pointer) = work.pop() {
            (self.derivations.entry(pointer))
                .or_insert_with(|| derive(accesses, pointer, &mut work));
        }
    }
}

/// Adds what `pointer` is made from to `work`.
fn derive(accesses: &Accesses, pointer: Value, work: &mut Vec<Value>) -> Derivation {
    let (origin, dfg) = (accesses.origin(pointer), &accesses.func.dfg);
    let start = Derivation::Fixed {
        root: pointer,
        at: 0,
        offset: 0,
    };
    match (
        origin.offset(),
        accesses.as_moved(pointer),
        dfg.value_def(pointer),
    ) {
        (Some(offset), ..) => {
            let root = accesses.address(pointer).root;
            let (root, at) =
                (accesses.origin(root).offset()).map_or((pointer, offset), |at| (root, at));
            Derivation::Fixed { root, at, offset }
        }
        (_, Some((from, by)), _) => {
            work.push(from);
            Derivation::Moved(from, by)
        }
        _ if origin.is_number() => start,
        (.., ValueDef::Result(inst, _)) if !is_merge(accesses.func, pointer) => {
            match *dfg.inst_args(inst) {
                [from] => {
                    work.push(from);
                    Derivation::Copied(from)
                }
                _ => start,
            }
        }
        _ => {
            work.extend(accesses.choices(pointer).map(|it| it.0));
            let source = match accesses.source(pointer) {
                Some(Source::Value(root)) if root != pointer => Some(root),
                _ => None,
            };
            Derivation::Chosen(source.filter(|&it| accesses.origin(it).offset() == Some(0)))
        }
    }
}

pub(super) fn part(
    func: &mut Function,
    derivations: &FxHashMap<Value, Derivation>,
) -> FxHashMap<Value, Parts> {
    let mut parts = FxHashMap::default();
    let mut params = FxHashMap::<Block, Vec<usize>>::default();
    let mut pointers: Vec<Value> = derivations.keys().copied().collect();
    pointers.sort_unstable();
    for &pointer in &pointers {
        if let (Derivation::Chosen(start), ValueDef::Param(block, index)) =
            (derivations[&pointer], func.dfg.value_def(pointer))
        {
            let [chosen, offset] = [(); 2].map(|()| func.dfg.append_block_param(block, I64));
            parts.insert(pointer, [start.unwrap_or(chosen), offset]);
            params.entry(block).or_default().push(index);
        }
    }
    while let Some(&pointer) = pointers.last() {
        let sources = match (derivations[&pointer], func.dfg.value_def(pointer)) {
            _ if parts.contains_key(&pointer) => {
                pointers.pop();
                continue;
            }
            (Derivation::Moved(from, _) | Derivation::Copied(from), _) => vec![from],
            (Derivation::Chosen(_), ValueDef::Result(select, _)) => {
                func.dfg.inst_args(select)[1..].to_vec()
            }
            _ => Vec::new(),
        };
        match sources
            .iter()
            .map(|it| parts.get(it).copied())
            .collect::<Option<Vec<_>>>()
        {
            Some(of_sources) => {
                _ = parts.insert(
                    pointer,
                    compute(func, pointer, derivations[&pointer], &of_sources),
                )
            }
            None => pointers.extend(sources),
        }
    }
    for block in Vec::from_iter(func.layout.blocks()) {
        pass_on(func, block, &params, &parts);
    }
    parts
}

fn compute(
    func: &mut Function,
    pointer: Value,
    derivation: Derivation,
    sources: &[Parts],
) -> Parts {
    let definition = func.dfg.value_def(pointer);
    let location = definition
        .inst()
        .map(|it| func.srcloc(it))
        .unwrap_or_default();
    let cursor = FuncCursor::new(func).with_srcloc(location);
    let mut cursor = match definition {
        ValueDef::Param(block, _) => cursor.at_first_insertion_point(block),
        _ => cursor.after_inst(definition.unwrap_inst()),
    };
    match derivation {
        Derivation::Fixed { root, at, offset } => {
            let start = match at {
                0 => root,
                _ => cursor.ins().iadd_imm_s(root, -i64::from(at)),
            };
            [start, cursor.ins().iconst(I64, i64::from(offset))]
        }
        Derivation::Copied(_) => sources[0],
        Derivation::Moved(_, by) if by.is_subtracted => {
            [sources[0][0], cursor.ins().isub(sources[0][1], by.value)]
        }
        Derivation::Moved(_, by) if constant(cursor.func, sources[0][1]) == Some(0) => {
            [sources[0][0], by.value]
        }
        Derivation::Moved(_, by) => [sources[0][0], cursor.ins().iadd(sources[0][1], by.value)],
        Derivation::Chosen(_) => {
            let tested = cursor.func.dfg.inst_args(definition.unwrap_inst())[0];
            [0, 1].map(|it| cursor.ins().select(tested, sources[0][it], sources[1][it]))
        }
    }
}

/// Gives each edge from `block` the parts of the pointers that it passes. An edge or a table may
/// be shared with another branch, so none is changed in place.
fn pass_on(
    func: &mut Function,
    block: Block,
    params: &FxHashMap<Block, Vec<usize>>,
    parts: &FxHashMap<Value, Parts>,
) {
    let Some(branch) = func.layout.last_inst(block) else {
        return;
    };
    let mut all = edges(func, branch).to_vec();
    let pool = &mut func.dfg.value_lists;
    let mut is_changed = false;
    for edge in &mut all {
        if let Some(indices) = params.get(&edge.block(pool)) {
            let args: Vec<_> = edge.args(pool).filter_map(|it| it.as_value()).collect();
            *edge = edge.deep_clone(pool);
            edge.extend(
                indices
                    .iter()
                    .flat_map(|&it| parts[&args[it]])
                    .map(BlockArg::Value),
                pool,
            );
            is_changed = true;
        }
    }
    if is_changed {
        set_edges(func, branch, &all);
    }
}
