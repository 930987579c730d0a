//! The pointers that lead into the packet, which shares no byte with a slot, data or a map value.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{FuncRef, Inst, InstructionData, Value, ValueDef};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::body::{Atom, Body};
use super::effect::Effect;
use crate::clif::{params, unextended};
use crate::unit::{Callee, Control, Symbol};

/// How many values a parameter is traced through, and how many of a block's parameters and ways in.
const MOST_VALUES: usize = 16;

impl Body<'_> {
    /// Whether `value` is a word of an argument, as the context's pointers into the packet are.
    pub fn is_packet_field(&self, value: Value) -> bool {
        let load = self.func.dfg.value_def(unextended(self.func, value)).inst();
        self.is_loaded_word(value)
            && matches!(load.map(|it| self.effect(it)), Some(Effect::Load(access))
                if self.is_parameter(self.displaced(access.pointer).0))
    }

    /// Whether `value` surely is one of those pointers, in the 32 bits in which it was loaded.
    pub fn is_packet_word(&self, value: Value) -> bool {
        let fields = (self.packet_fields).filter(|it| it.size == 4 && self.ty(value) == I32);
        let (Some(fields), ValueDef::Result(load, _)) = (fields, self.func.dfg.value_def(value))
        else {
            return false;
        };
        matches!(self.effect(load), Effect::Load(access) if access.ty == I32 && {
            let place = self.place(access.pointer, access.offset, 0);
            Some(place.base) == params(self.func).first().map(|&it| self.atom(it))
                && [fields.start, fields.end].iter().any(|&it| place.offset == it.into())
        })
    }

    /// Whether a pointer into the packet stays one when `addend` is added. No other is a word.
    pub fn keeps_to_packet(&self, addend: Value) -> bool {
        let is_short = |it| self.ty(unextended(self.func, it)).bits() < 64 || self.is_number(it);
        is_short(addend) || (self.as_sum(addend)).is_some_and(|it| it.into_iter().all(is_short))
    }

    /// Whether `inst` surely neither writes the packet nor moves it.
    pub fn spares_packet(&self, inst: Inst) -> bool {
        let is_elsewhere = |pointer| {
            let place = self.place(pointer, 0, 0);
            place.slot().is_some() || self.is_of_module(place)
        };
        match self.effect(inst) {
            Effect::None | Effect::Load(_) | Effect::Discard(_) => true,
            Effect::Call(_) if self.is_volatile_load(inst) => true,
            Effect::Store(access) => is_elsewhere(access.pointer),
            Effect::Bulk(bulk) => is_elsewhere(bulk.to),
            Effect::Call(call) => match self.func.dfg.insts[inst] {
                InstructionData::AtomicRmw { args, .. } => is_elsewhere(args[0]),
                // A slot may hold the context or a pointer into the packet, and no other memory can.
                InstructionData::Call { .. } if self.is_local_call(inst) => {
                    (self.func.dfg.inst_args(inst).iter()).all(|&it| {
                        self.is_number(it)
                            || self.is_map(it)
                            || self.is_of_module(self.place(it, 0, 0))
                    })
                }
                InstructionData::Call { func_ref, .. } => {
                    let args = self.func.dfg.inst_args(inst);
                    let is_harmless = |(index, &it): (usize, &Value)| {
                        call.only_reads(index) || self.int(it).is_some() || is_elsewhere(it)
                    };
                    // Any other helper might reach it through the context or a dynamic pointer.
                    self.is_plain_helper(func_ref)
                        && args.first().is_none_or(|&it| self.is_map(it))
                        && args.iter().enumerate().skip(1).all(is_harmless)
                }
                _ => false,
            },
        }
    }

    fn is_plain_helper(&self, callee: FuncRef) -> bool {
        matches!(self.callees[callee], Some(Callee::Helper { helper, .. })
            if helper.control != Control::CallsBack)
    }

    fn is_map(&self, value: Value) -> bool {
        matches!(self.atom(value), Atom::Symbol(it, _)
            if matches!(self.symbols.get(it), Symbol::Map { .. }))
    }

    /// The blocks' parameters that are moved from such a word on every path.
    pub fn find_packet_params(&self) -> FxHashSet<Value> {
        let mut found = FxHashSet::default();
        for &block in self.graph.blocks.values().skip(1) {
            for &param in self.func.dfg.block_params(block).iter().take(MOST_VALUES) {
                if self.ty(param) == I64 && self.comes_from_packet(param, &found).is_some() {
                    found.insert(param);
                }
            }
        }
        found
    }

    pub fn comes_from_packet(&self, param: Value, known: &FxHashSet<Value>) -> Option<()> {
        let (mut values, mut done): (SmallVec<[Value; MOST_VALUES]>, _) = (smallvec![param], 0);
        while let Some(&value) = values.get(done) {
            done += 1;
            let mut add = |source| {
                if !values.contains(&source) {
                    (values.len() < MOST_VALUES).then(|| values.push(source))?;
                }
                Some(())
            };
            match self.func.dfg.value_def(value) {
                _ if known.contains(&value) || self.is_packet_field(value) => {}
                ValueDef::Param(block, index) => {
                    let id = self.graph.id(block);
                    let preds = self.graph.cfg.preds(id);
                    ((1..MOST_VALUES).contains(&preds.len()) && index < MOST_VALUES)
                        .then_some(())?;
                    let mut edges = preds.iter().flat_map(|&it| self.edges_between(it, id));
                    edges.try_for_each(|edge| add(self.arguments(edge).nth(index)?))?;
                }
                _ => {
                    let [base, by] = self.as_sum(value)?;
                    self.keeps_to_packet(by).then(|| add(base))??;
                }
            }
        }
        Some(())
    }
}
