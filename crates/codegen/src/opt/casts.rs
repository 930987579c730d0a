//! Gives the accesses to one object in an arena one cast.
//!
//! ```text
//! a = load cast(p + 8)            q = cast(p)
//! if a == 0 goto out      =>      a = load q + 8
//! b = load cast(p + 16)           if a == 0 goto out
//!                                 b = load q + 16
//! ```
//!
//! The pointer takes the register of an address that nothing else needs any more, so nothing spills.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Value};

use super::body::{Atom, Body, Values};
use crate::clif::scopes::intrinsic;
use crate::mir::BlockId;
use crate::unit::{Callee, CoreForm, Intrinsic, MOST_ARENA_OFFSET, Symbol};

/// How many constant terms of an address are looked through.
const MOST_TERMS: usize = 4;

impl Body<'_> {
    pub fn has_casts(&self) -> bool {
        (self.callees.values()).any(|it| *it == Some(Callee::Intrinsic(Intrinsic::ArenaPointer)))
    }

    /// The address that `inst` casts to an arena's pointer.
    pub fn cast_address(&self, inst: Inst) -> Option<Value> {
        let dfg = &self.func.dfg;
        intrinsic(self.func, self.callees, inst).filter(|&it| it == Intrinsic::ArenaPointer)?;
        match (dfg.inst_args(inst), dfg.inst_results(inst)) {
            (&[address], &[pointer]) => {
                (self.ty(address) == I64 && self.ty(pointer) == I64).then_some(address)
            }
            _ => None,
        }
    }

    fn make_cast(&mut self, like: Inst, address: Value, before: Inst) -> Value {
        let InstructionData::Call { func_ref, .. } = self.func.dfg.insts[like] else {
            unreachable!("a cast is a call");
        };
        let cast = self.before(before).ins().call(func_ref, &[address]);
        self.func.dfg.first_result(cast)
    }
}

/// Adds the offsets of fields after the casts. The function has been swept. Tells whether any moved.
pub(super) fn move_offsets(body: &mut Body) -> bool {
    let passed_on = passed_on(body);
    let casts = (body.instructions())
        .filter(|&it| body.cast_address(it).is_some())
        .filter(|&it| !passed_on.contains(body.func.dfg.first_result(it)));
    let mut has_moved = false;
    for cast in Vec::from_iter(casts) {
        let (base, index, offsets) = parts(body, body.func.dfg.inst_args(cast)[0]);
        if offsets.is_empty() {
            continue;
        }
        let base = index.map_or(base, |it| body.before(cast).ins().iadd(base, it));
        let mut pointer = body.make_cast(cast, base, cast);
        for offset in offsets.into_iter().rev() {
            pointer = body.before(cast).ins().iadd(pointer, offset);
        }
        body.replace(body.func.dfg.first_result(cast), pointer);
        has_moved = true;
    }
    has_moved
}

/// The values that leave as they are. Nothing is gained by computing those in another way.
fn passed_on(body: &Body) -> EntitySet<Value> {
    let (dfg, mut passed) = (&body.func.dfg, EntitySet::new());
    for inst in body.instructions() {
        match dfg.insts[inst] {
            InstructionData::Store { args, .. } => _ = passed.insert(args[0]),
            _ if intrinsic(body.func, body.callees, inst).is_some() => {}
            data if data.opcode().is_call() || data.opcode().is_terminator() => {
                passed.extend(dfg.inst_values(inst))
            }
            _ => {}
        }
    }
    passed
}

/// An address as a base, perhaps an index, and small offsets with the outermost first.
fn parts(body: &Body, address: Value) -> (Value, Option<Value>, Values) {
    let (mut base, mut index, mut offsets, mut total) = (address, None, Values::new(), 0);
    while let Some([from, by]) = body.as_sum(base).filter(|_| offsets.len() < MOST_TERMS) {
        let is_small = |it: &u64| *it < (MOST_ARENA_OFFSET as u64).saturating_sub(total);
        match (offset(body, by).filter(is_small), body.as_sum(from)) {
            (Some(size), _) => {
                offsets.push(by);
                total += size;
            }
            // An element of an array within a struct.
            (None, Some([_, field]))
                if index.is_none() && offset(body, field).is_some_and(|it| is_small(&it)) =>
            {
                index = Some(by)
            }
            _ => break,
        }
        base = from;
    }
    (base, index, offsets)
}

fn offset(body: &Body, value: Value) -> Option<u64> {
    match body.atom(value) {
        Atom::Int(number) => Some(number),
        Atom::Symbol(global, 0) => match body.symbols.get(global) {
            Symbol::Core {
                local_value,
                form: CoreForm::Offset { .. },
            } => Some(local_value),
            _ => None,
        },
        _ => None,
    }
}

/// Merges the casts that follow an address's last other use. The function has been swept. Tells
/// whether any merged or moved.
pub(super) fn merge_casts(body: &mut Body) -> bool {
    let mut last_use = SecondaryMap::<Value, Option<Inst>>::new();
    let mut casts = Vec::new();
    for inst in body.instructions() {
        match body.cast_address(inst) {
            Some(address) if !body.is_placeless(address) => {
                casts.push((address, last_use[address], inst))
            }
            _ => (body.func.dfg.inst_values(inst)).for_each(|it| last_use[it] = Some(inst)),
        }
    }
    casts.retain(|&(address, used_at, _)| used_at == last_use[address]);
    casts.sort_by_key(|it| it.0);
    let mut is_changed = false;
    for group in casts.chunk_by(|a, b| a.0 == b.0) {
        let (address, used_at, first) = group[0];
        let last_block =
            used_at.map_or_else(|| body.home(address), |it| body.func.layout.inst_block(it));
        let block = shared_block(
            body,
            group.iter().map(|it| it.2),
            last_block.map(|it| body.graph.id(it)),
        );
        let block = body.graph.blocks[block];
        let pointer = match body.func.layout.inst_block(first) == Some(block) {
            true => body.func.dfg.first_result(first),
            false => body.make_cast(first, address, body.terminator(block)),
        };
        for &(.., cast) in group {
            is_changed |= body.func.dfg.first_result(cast) != pointer;
            body.replace(body.func.dfg.first_result(cast), pointer);
        }
    }
    is_changed
}

/// The block that dominates all of `casts`, outside a loop that comes after the address's last other use.
fn shared_block(body: &Body, casts: impl Iterator<Item = Inst>, last: Option<BlockId>) -> BlockId {
    let cfg = &body.graph.cfg;
    let blocks = casts.filter_map(|it| Some(body.graph.id(body.func.layout.inst_block(it)?)));
    let common = (blocks.reduce(|a, b| cfg.common_dominator(a, b))).expect("a group is not empty");
    match cfg.cycle_around(common) {
        Some((header, _))
            if !cfg.is_irreducible && last < Some(header) && cfg.dominates(header, common) =>
        {
            cfg.idom(header)
        }
        _ => common,
    }
}
