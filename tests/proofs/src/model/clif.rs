//! Runs CLIF on terms.

use anyhow::{Context, Result, bail};
use cranelift_bpf_asm::Endianness;
use cranelift_bpf_codegen::Division;
use cranelift_bpf_codegen::unit::{Callee, Intrinsic, Role};
use cranelift_codegen::ir::{self, AbiParam, ArgumentExtension, InstructionData, LibCall, Opcode};
use rustc_hash::FxHashMap;

use super::operations;
use super::path::{Arrival, Path, in_order, merge};
use super::world::World;
use crate::case::{Case, TRAP_VALUE};
use crate::environment::{self, Data, Function, name_of};
use crate::term::Term;

/// Runs a function of the case. The first value says whether it trapped, and its results follow.
pub fn run(case: &Case, index: usize, world: &mut World, start: Arrival) -> Result<Arrival> {
    let func = &case.functions[index].body;
    let slots = func.sized_stack_slots.iter();
    let mut frame = Frame {
        slots: slots
            .map(|(slot, data)| (slot, world.allocate(data.size)))
            .collect(),
        case,
        func,
        world,
        values: FxHashMap::default(),
        arrivals: FxHashMap::default(),
        endings: Vec::new(),
    };
    let blocks: Vec<ir::Block> = func.layout.blocks().collect();
    let place = |block| blocks.iter().position(|&other| other == block);
    let successors = |&block| func.block_successors(block).filter_map(place).collect();
    frame.arrivals.insert(blocks[0], vec![start]);
    for index in in_order(&blocks.iter().map(successors).collect::<Vec<_>>())? {
        frame.run_block(blocks[index])?;
    }
    merge(frame.endings).context("the function does not end")
}

/// The whole register of a value that is extended as declared, or else as `default` says.
pub fn extended(value: Term, param: &AbiParam, default: ArgumentExtension) -> Term {
    match (param.extension, default) {
        _ if value.width() >= 64 => value,
        (ArgumentExtension::None, ArgumentExtension::None) => value,
        (ArgumentExtension::Sext, _) => value.sext(64),
        _ => value.zext(64),
    }
}

struct Frame<'a> {
    case: &'a Case,
    func: &'a ir::Function,
    world: &'a mut World,
    slots: FxHashMap<ir::StackSlot, Term>,
    values: FxHashMap<ir::Value, Term>,
    arrivals: FxHashMap<ir::Block, Vec<Arrival>>,
    endings: Vec<Arrival>,
}

impl Frame<'_> {
    fn value(&self, value: ir::Value) -> Term {
        self.values[&self.func.dfg.resolve_aliases(value)]
    }

    fn define(&mut self, values: &[ir::Value], terms: Vec<Term>) {
        self.values.extend(values.iter().copied().zip(terms));
    }

    fn run_block(&mut self, block: ir::Block) -> Result<()> {
        let func = self.func;
        let Some((mut path, args)) = self.arrivals.remove(&block).and_then(merge) else {
            return Ok(());
        };
        self.define(func.dfg.block_params(block), args);
        for inst in func.layout.block_insts(block) {
            let (traps, results) = self.step(&mut path, inst)?;
            if let Some(path) = path.given(traps) {
                let returns = func.signature.returns.iter();
                let nothing = returns.map(|param| Term::constant(param.value_type.bits(), 0));
                let values = [Term::truth(true)].into_iter().chain(nothing);
                self.endings.push((path, values.collect()));
            }
            let Some(rest) = path.given(!traps) else {
                break;
            };
            path = rest;
            if func.dfg.insts[inst].opcode().is_return() {
                let values = [vec![Term::truth(false)], results].concat();
                self.endings.push((path, values));
                break;
            }
            self.define(func.dfg.inst_results(inst), results);
        }
        Ok(())
    }

    fn go(&mut self, path: &Path, when: Term, target: ir::BlockCall) {
        let pool = &self.func.dfg.value_lists;
        let args = target.args(pool).filter_map(|arg| arg.as_value());
        let args = args.map(|arg| self.value(arg)).collect();
        let arrivals = self.arrivals.entry(target.block(pool)).or_default();
        arrivals.extend(path.given(when).map(|path| (path, args)));
    }

    /// Whether the instruction traps, and what it gives if not.
    fn step(&mut self, path: &mut Path, inst: ir::Inst) -> Result<(Term, Vec<Term>)> {
        let dfg = &self.func.dfg;
        let (data, opcode) = (&dfg.insts[inst], dfg.insts[inst].opcode());
        let args: Vec<Term> = dfg.inst_args(inst).iter().map(|&v| self.value(v)).collect();
        let first = dfg.inst_results(inst).first();
        let width = first.map_or(0, |&result| dfg.value_type(result).bits());
        let mut traps = Term::truth(false);
        let mut results = Vec::new();
        match *data {
            InstructionData::Jump { destination, .. } => {
                self.go(path, Term::truth(true), destination);
            }
            InstructionData::Brif { blocks, .. } => {
                self.go(path, !args[0].is(0), blocks[0]);
                self.go(path, args[0].is(0), blocks[1]);
            }
            InstructionData::BranchTable { table, .. } => {
                let table = &dfg.jump_tables[table];
                for (index, &target) in (0..).zip(table.as_slice()) {
                    self.go(path, args[0].is(index), target);
                }
                let count = args[0].like(table.as_slice().len() as u128);
                self.go(path, !args[0].less(count), table.default_block());
            }
            InstructionData::Call { func_ref, .. } => return self.call(path, func_ref, args),
            InstructionData::FuncAddr { func_ref, .. } => {
                let name = name_of(&dfg.ext_funcs[func_ref].name)?;
                results.push(environment::function_address(self.case, &name)?);
            }
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => {
                results.push(self.slots[&stack_slot] + Term::word(i64::from(offset) as u64));
            }
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                let ir::GlobalValueData::Symbol { name, offset, .. } =
                    &self.func.global_values[global_value]
                else {
                    bail!("the model of CLIF has no global values but symbols");
                };
                let value = Data::named(&name_of(name)?)?.value();
                results.push(value + Term::word(offset.bits() as u64));
            }
            _ => match opcode {
                Opcode::Return => results = args,
                Opcode::Trap => traps = Term::truth(true),
                Opcode::Trapz => traps = args[0].is(0),
                Opcode::Trapnz => traps = !args[0].is(0),
                Opcode::Nop | Opcode::Debugtrap | Opcode::SequencePoint | Opcode::Fence => {}
                _ if opcode.can_load() || opcode.can_store() => {
                    results.extend(self.access(path, data, width, &args)?);
                }
                _ => {
                    let division_traps = self.case.division == Division::Trapping;
                    traps = operations::traps(opcode, &args, division_traps);
                    results = operations::results(data, width, &args)?;
                }
            },
        }
        Ok((traps, results))
    }

    fn access(
        &mut self,
        path: &Path,
        data: &InstructionData,
        width: u32,
        args: &[Term],
    ) -> Result<Option<Term>> {
        use Opcode::*;
        let flags = self.func.dfg.mem_flags[data.memflags().context("an access has flags")?];
        let is_big = self.world.endianness == Endianness::Big;
        let is_foreign = (flags.explicit_endianness())
            .is_some_and(|order| (order == ir::Endianness::Big) != is_big);
        let ordered = |value: Term| if is_foreign { value.reversed(8) } else { value };
        let opcode = data.opcode();
        let base = args[usize::from(!opcode.can_load() || opcode == AtomicStore)];
        let address = base + Term::word(data.load_store_offset().unwrap_or(0) as u64);
        let mut load = |bits| ordered(self.world.load(path, address, bits));
        let (result, stored) = match opcode {
            Load | AtomicLoad => (Some(load(width)), None),
            Uload8 => (Some(load(8).zext(width)), None),
            Uload16 => (Some(load(16).zext(width)), None),
            Uload32 => (Some(load(32).zext(width)), None),
            Sload8 => (Some(load(8).sext(width)), None),
            Sload16 => (Some(load(16).sext(width)), None),
            Sload32 => (Some(load(32).sext(width)), None),
            Store | AtomicStore => (None, Some(args[0])),
            Istore8 => (None, Some(args[0].low(8))),
            Istore16 => (None, Some(args[0].low(16))),
            Istore32 => (None, Some(args[0].low(32))),
            AtomicRmw => {
                let op = data.atomic_rmw_op().context("the format of atomic_rmw")?;
                let old = load(width);
                (Some(old), Some(operations::modified(op, old, args[1])))
            }
            AtomicCas => {
                let old = load(width);
                (Some(old), Some(old.equals(args[1]).select(args[2], old)))
            }
            _ => bail!("the model of CLIF lacks {opcode}"),
        };
        if let Some(value) = stored {
            self.world.store(path, address, ordered(value));
        }
        Ok(result)
    }

    fn call(
        &mut self,
        path: &mut Path,
        callee: ir::FuncRef,
        args: Vec<Term>,
    ) -> Result<(Term, Vec<Term>)> {
        let data = &self.func.dfg.ext_funcs[callee];
        let signature = &self.func.dfg.signatures[data.signature];
        let width = signature
            .returns
            .first()
            .map(|param| param.value_type.bits());
        let gives = |result: Term| {
            let results = width.map(|width| result.low(width));
            Ok((Term::truth(false), Vec::from_iter(results)))
        };
        if let ir::ExternalName::LibCall(libcall) = data.name {
            return gives(self.library_call(path, libcall, &args)?);
        }
        let name = name_of(&data.name)?;
        match environment::callee(self.case, &name)? {
            Callee::Local(index) => {
                let mut values;
                (*path, values) = run(self.case, index, self.world, (path.clone(), args))?;
                let trapped = values.remove(0);
                if self.case.functions[index].role == Role::Static {
                    return Ok((trapped, values));
                }
                let ended = |value: Term| trapped.select(value.like(TRAP_VALUE as u128), value);
                Ok((Term::truth(false), values.into_iter().map(ended).collect()))
            }
            Callee::Intrinsic(intrinsic) => gives(match intrinsic {
                Intrinsic::Opaque => args[0],
                Intrinsic::VolatileLoad => self.world.load(path, args[0], width.unwrap_or(8)),
                Intrinsic::VolatileStore => {
                    self.world.store(path, args[1], args[0]);
                    args[0]
                }
                Intrinsic::AlignedCopy(_) => self.library_call(path, LibCall::Memcpy, &args)?,
                Intrinsic::AlignedMove(_) => self.library_call(path, LibCall::Memmove, &args)?,
                Intrinsic::AlignedFill(_) => self.library_call(path, LibCall::Memset, &args)?,
                _ => bail!("the model of CLIF lacks {intrinsic:?}"),
            }),
            Callee::Helper { .. } | Callee::External { .. } => {
                let function = Function::named(&name)?;
                let words = args
                    .iter()
                    .zip(&signature.params)
                    .flat_map(|(&arg, param)| {
                        extended(arg, param, ArgumentExtension::Uext).pieces(64)
                    });
                let result = self.world.call(path, function, &words.collect::<Vec<_>>());
                gives(match function {
                    Function::Predicate => result.bit(0).zext(64),
                    _ => result,
                })
            }
        }
    }

    fn library_call(&mut self, path: &Path, libcall: LibCall, args: &[Term]) -> Result<Term> {
        let size = args[2]
            .value()
            .context("the model of CLIF needs a constant size")? as u64;
        let mut read = |base: Term| -> Vec<Term> {
            let addresses = (0..size).map(|offset| base + Term::word(offset));
            addresses
                .map(|address| self.world.load(path, address, 8))
                .collect()
        };
        let bytes = match libcall {
            LibCall::Memset => vec![args[1].low(8); size as usize],
            LibCall::Memcpy | LibCall::Memmove => read(args[1]),
            LibCall::Memcmp => {
                let pairs = read(args[0]).into_iter().zip(read(args[1])).rev();
                return Ok(pairs.fold(Term::word(0), |rest, (a, b)| {
                    let order = a.less(b).select(Term::word(u64::MAX), Term::word(1));
                    a.equals(b).select(rest, order)
                }));
            }
            _ => bail!("the model of CLIF lacks {libcall}"),
        };
        if libcall == LibCall::Memcpy {
            let (distance, size) = (args[0] - args[1], Term::word(size));
            self.world
                .require(path, size.at_most(distance) & size.at_most(-distance));
        }
        if libcall == LibCall::Memmove && !self.world.is_private(args[0]) {
            let does_not_wrap = |start: Term| start.at_most(Term::word(!size));
            self.world
                .require(path, does_not_wrap(args[0]) & does_not_wrap(args[1]));
        }
        for (offset, byte) in (0..).zip(bytes) {
            self.world.store(path, args[0] + Term::word(offset), byte);
        }
        Ok(args[0])
    }
}
