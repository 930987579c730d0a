//! The functions that each call through a pointer may reach.
//!
//! It is a points-to analysis by inclusion, which tells apart neither the fields of an object nor
//! the order of the instructions. An address is followed through copies of any width, and through
//! sums, masks and minima of a whole word.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_bpf_codegen::body::{instructions, params, same_types};
use cranelift_bpf_codegen::unit::UnitFunction;
use cranelift_codegen::ir::{
    ExternalName, FuncRef, GlobalValueData, Inst, InstructionData, LibCall, Opcode, StackSlot,
    Value,
};
use cranelift_module::{DataId, FuncId, FuncOrDataId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::addressed;
use crate::imports::called_intrinsic;
use crate::symbols::{Data, Symbols};
use crate::{DataKind, Intrinsic};

/// What may hold an address. An index is that of a function in the unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Value(usize, Value),
    Result(usize, usize),
    /// The bytes that a `memcpy` moves.
    Copied(usize, Inst),
    Slot(usize, StackSlot),
    Data(DataId),
    /// All that the kernel has, or has been given.
    Outside,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address {
    Object(Holder),
    Function(FuncId),
}

/// What is done with the addresses in a holder.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    CopyTo(Holder),
    LoadInto(Holder),
    StoreFrom(Holder),
    Call(usize, Inst),
}

/// By the caller's index and the call.
pub(super) type Targets = BTreeMap<(usize, Inst), BTreeSet<FuncId>>;

struct Solver<'a> {
    unit: &'a [UnitFunction],
    symbols: &'a Symbols,
    addresses: FxHashMap<Holder, FxHashSet<Address>>,
    uses: FxHashMap<Holder, FxHashSet<Use>>,
    pending: Vec<(Address, Use)>,
    targets: Targets,
}

/// The functions have no aliases.
pub(super) fn find(unit: &[UnitFunction], symbols: &Symbols) -> Targets {
    let mut solver = Solver {
        unit,
        symbols,
        addresses: FxHashMap::default(),
        uses: FxHashMap::default(),
        pending: Vec::new(),
        targets: Targets::new(),
    };
    solver.add(Holder::Outside, Address::Object(Holder::Outside));
    for (id, data) in &symbols.data {
        if let Data::Variable(variable) = data
            && !variable.is_struct_ops()
        {
            for pointer in &variable.pointers {
                solver.add(solver.data(id), solver.address_of(pointer.target));
            }
        }
    }
    for (index, function) in unit.iter().enumerate() {
        if function.is_wanted {
            solver.enter_from_outside(index);
        }
        instructions(&function.body).for_each(|inst| solver.visit(index, inst));
    }
    while let Some((address, usage)) = solver.pending.pop() {
        solver.apply(address, usage);
    }
    solver.targets
}

impl Solver<'_> {
    fn add(&mut self, holder: Holder, address: Address) {
        match (holder, address) {
            // From now on it is one with the rest of the outside, which keeps the sets small.
            (Holder::Outside, Address::Object(object)) if object != holder => {
                self.copy(object, holder);
                self.copy(holder, object);
            }
            _ if self.addresses.entry(holder).or_default().insert(address) => {
                let uses = self.uses.get(&holder).into_iter().flatten();
                self.pending.extend(uses.map(|&it| (address, it)));
                // It may be a callback.
                if let (Holder::Outside, Address::Function(id)) = (holder, address)
                    && let Some(index) = self.symbols.functions[id].index
                {
                    self.enter_from_outside(index);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, holder: Holder, usage: Use) {
        if self.uses.entry(holder).or_default().insert(usage) {
            let addresses = self.addresses.get(&holder).into_iter().flatten();
            self.pending.extend(addresses.map(|&it| (it, usage)));
        }
    }

    fn copy(&mut self, from: Holder, to: Holder) {
        self.note(from, Use::CopyTo(to));
    }

    fn apply(&mut self, address: Address, usage: Use) {
        match (address, usage) {
            (_, Use::CopyTo(holder)) => self.add(holder, address),
            (Address::Object(object), Use::LoadInto(holder)) => self.copy(object, holder),
            (Address::Object(object), Use::StoreFrom(holder)) => self.copy(holder, object),
            (Address::Function(id), Use::Call(index, call)) => {
                let dfg = &self.unit[index].body.dfg;
                let declared = &self.symbols.declarations.get_function_decl(id).signature;
                if (dfg.call_signature(call))
                    .is_some_and(|it| same_types(&dfg.signatures[it], declared))
                {
                    self.targets.entry((index, call)).or_default().insert(id);
                    self.call(index, call, self.symbols.functions[id].index);
                }
            }
            _ => {}
        }
    }

    /// An address in an arena may be computed in any way.
    fn data(&self, id: DataId) -> Holder {
        match &self.symbols.data[id] {
            Data::Variable(variable) if variable.kind != DataKind::Arena => Holder::Data(id),
            _ => Holder::Outside,
        }
    }

    fn address_of(&self, id: FuncOrDataId) -> Address {
        match id {
            FuncOrDataId::Func(id) => Address::Function(id),
            FuncOrDataId::Data(id) => Address::Object(self.data(id)),
        }
    }

    fn enter_from_outside(&mut self, index: usize) {
        for &param in params(&self.unit[index].body) {
            self.copy(Holder::Outside, Holder::Value(index, param));
        }
    }

    fn visit(&mut self, index: usize, inst: Inst) {
        use Opcode::*;
        let (body, held) = (&self.unit[index].body, |it| Holder::Value(index, it));
        let (dfg, data) = (&body.dfg, body.dfg.insts[inst]);
        let (args, results) = (dfg.inst_args(inst), dfg.inst_results(inst));
        for edge in data.branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let passed = edge.args(&dfg.value_lists).map(|it| it.as_value());
            for (arg, &param) in passed.zip(dfg.block_params(edge.block(&dfg.value_lists))) {
                arg.inspect(|&it| self.copy(held(it), held(param)));
            }
        }
        let name = match data {
            InstructionData::StackAddr { stack_slot, .. } => {
                return self.add(
                    held(results[0]),
                    Address::Object(Holder::Slot(index, stack_slot)),
                );
            }
            InstructionData::Call { func_ref, .. } => {
                return self.visit_call(index, inst, func_ref);
            }
            InstructionData::CallIndirect { .. } => {
                return self.note(held(args[0]), Use::Call(index, inst));
            }
            InstructionData::FuncAddr { func_ref, .. } => Some(&dfg.ext_funcs[func_ref].name),
            InstructionData::UnaryGlobalValue { global_value, .. }
                if let GlobalValueData::Symbol { name, .. } = &body.global_values[global_value] =>
            {
                Some(name)
            }
            _ => None,
        };
        if let Some(id) = name.and_then(|it| self.symbols.find_in(body, it)) {
            return self.add(held(results[0]), self.address_of(id));
        }
        let sources = match data.opcode() {
            Return => {
                let returned = args.iter().enumerate();
                return returned
                    .for_each(|(at, &it)| self.copy(held(it), Holder::Result(index, at)));
            }
            AtomicRmw | AtomicCas => return self.access(index, args[0], &args[1..], results),
            opcode if opcode.can_load() && !args.is_empty() => {
                return self.access(index, args[0], &[], results);
            }
            opcode if opcode.can_store() && args.len() == 2 => {
                return self.access(index, args[1], &args[..1], &[]);
            }
            Select | SelectSpectreGuard => &args[1..],
            Uextend | Sextend | Ireduce | Bitcast | Iconcat | Isplit => args,
            Iadd | Isub | Band | Bor | Bxor | Bitselect | Umin | Umax | Smin | Smax
                if dfg.ctrl_typevar(inst).bits() >= 64 =>
            {
                args
            }
            _ => &[],
        };
        self.copy_all(index, sources, results);
    }

    fn copy_all(&mut self, index: usize, sources: &[Value], results: &[Value]) {
        for &source in sources {
            for &result in results {
                self.copy(Holder::Value(index, source), Holder::Value(index, result));
            }
        }
    }

    fn access(&mut self, index: usize, pointer: Value, stored: &[Value], loaded: &[Value]) {
        let held = |&it: &Value| Holder::Value(index, it);
        let stores = stored.iter().map(held).map(Use::StoreFrom);
        for usage in stores.chain(loaded.iter().map(held).map(Use::LoadInto)) {
            self.note(held(&pointer), usage);
        }
    }

    fn visit_call(&mut self, index: usize, call: Inst, callee: FuncRef) {
        use Intrinsic::*;
        let body = &self.unit[index].body;
        let (args, results) = (body.dfg.inst_args(call), body.dfg.inst_results(call));
        let callee = &body.dfg.ext_funcs[callee];
        match (called_intrinsic(body, call), &callee.name, args) {
            (Some(AlignedCopy(_) | AlignedMove(_)), _, &[to, from, _])
            | (_, ExternalName::LibCall(LibCall::Memcpy | LibCall::Memmove), &[to, from, _]) => {
                let bytes = Holder::Copied(index, call);
                self.note(Holder::Value(index, from), Use::LoadInto(bytes));
                self.note(Holder::Value(index, to), Use::StoreFrom(bytes));
                self.copy_all(index, &[to], results);
            }
            (Some(VolatileLoad), _, &[pointer]) => self.access(index, pointer, &[], results),
            (Some(VolatileStore), _, &[value, pointer]) => {
                self.access(index, pointer, &[value], &[])
            }
            (Some(ArenaPointer | ArenaAddress), ..) => self.call(index, call, None),
            (Some(_), ..) | (_, ExternalName::LibCall(_), _) => {
                self.copy_all(index, args.get(..1).unwrap_or_default(), results)
            }
            _ => self.call(index, call, self.symbols.index_of_callee(body, callee)),
        }
    }

    /// With no index the callee is outside the module.
    fn call(&mut self, index: usize, call: Inst, callee: Option<usize>) {
        let (body, held) = (&self.unit[index].body, |it| Holder::Value(index, it));
        let args = body.dfg.inst_variable_args(call);
        for (at, &arg) in args.iter().enumerate() {
            let callback = addressed(body, arg)
                .and_then(|it| self.symbols.index_of_callee(body, &body.dfg.ext_funcs[it]));
            match (callee, callback) {
                (Some(callee), _) => {
                    let param = params(&self.unit[callee].body).get(at);
                    param.inspect(|&&it| self.copy(held(arg), Holder::Value(callee, it)));
                }
                (None, Some(callback)) => self.enter_from_outside(callback),
                (None, None) => self.copy(held(arg), Holder::Outside),
            }
        }
        let is_tail_call = body.dfg.insts[call].opcode().is_terminator();
        let handed_on = (0..body.signature.returns.len()).filter(|_| is_tail_call);
        let results = body.dfg.inst_results(call).iter().copied().map(held);
        for (at, result) in results
            .chain(handed_on.map(|it| Holder::Result(index, it)))
            .enumerate()
        {
            self.copy(
                callee.map_or(Holder::Outside, |it| Holder::Result(it, at)),
                result,
            );
        }
    }
}
