//! The right answer, from `cranelift-interpreter` one instruction at a time.
//!
//! Stepping it lets this file supply memory with bounds, the library calls, and the few results
//! that it lacks or has wrong.

use cranelift_bpf::codegen::data_value::DataValue;
use cranelift_bpf::codegen::ir::{
    self, ExternalName, GlobalValueData, InstructionData, LibCall, Opcode,
};
use cranelift_bpf::{Division, Endianness};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::frame::Frame;
use cranelift_interpreter::instruction::DfgInstructionContext;
use cranelift_interpreter::interpreter::InterpreterState;
use cranelift_interpreter::state::State;
use cranelift_interpreter::step::{ControlFlow, CraneliftTrap, step};

use crate::case::{Case, DATA_BYTES, mask};
use crate::clif::{HELPER, OPAQUE, SHARED};

const MAX_STEPS: u32 = 50_000;
const MAX_ALIGN: usize = 16;

/// Why a function gave no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Trap,
    /// It read what was never written, left its bounds or ran too long. Any result is right.
    Undefined,
}

#[derive(Clone, Copy, PartialEq)]
enum Byte {
    Outside,
    Unset,
    Set,
}

struct Oracle<'a> {
    state: InterpreterState<'a>,
    /// One for each byte of `state.stack`, which holds the data objects too.
    bytes: Vec<Byte>,
    shared: usize,
    table: usize,
    division: Division,
    steps: u32,
}

/// The first function's arguments, less the garbage in their registers.
pub fn arguments(function: &ir::Function, registers: &[u64]) -> Vec<DataValue> {
    let mut words = registers.iter().map(|&word| u128::from(word));
    let argument = |param: &ir::AbiParam| {
        let count = param.value_type.bytes().div_ceil(8) as usize;
        let parts = words.by_ref().take(count).enumerate();
        int(
            parts.map(|(index, word)| word << (64 * index)).sum(),
            param.value_type,
        )
    };
    function.signature.params.iter().map(argument).collect()
}

/// What the first of `functions` gives for these registers.
pub fn evaluate(
    case: &Case,
    functions: &[(usize, ir::Function)],
    registers: &[u64],
) -> Result<DataValue, Stop> {
    let mut store = FunctionStore::default();
    for (_, function) in functions {
        store.add(function.name.to_string(), function);
    }
    let mut state = InterpreterState::default().with_function_store(store);
    state.native_endianness = match case.settings.endianness {
        Endianness::Little => ir::Endianness::Little,
        Endianness::Big => ir::Endianness::Big,
    };
    let mut oracle = Oracle {
        state,
        bytes: Vec::new(),
        shared: 0,
        table: 0,
        division: case.settings.division,
        steps: 0,
    };
    oracle.shared = oracle.allocate(DATA_BYTES);
    oracle.table = oracle.allocate(DATA_BYTES);
    oracle.write(oracle.table, &case.table)?;
    let first = &functions[0].1;
    Ok(oracle.call(first, arguments(first, registers))?.remove(0))
}

impl<'a> Oracle<'a> {
    fn allocate(&mut self, size: u32) -> usize {
        let start = (self.bytes.len() + 1).next_multiple_of(MAX_ALIGN);
        self.bytes.resize(start, Byte::Outside);
        self.bytes.resize(start + size as usize, Byte::Unset);
        self.state.stack.resize(self.bytes.len(), 0);
        start
    }

    fn read(&self, address: usize, len: usize) -> Result<Vec<u8>, Stop> {
        let range = address..address.saturating_add(len);
        match self.bytes.get(range.clone()) {
            Some(bytes) if bytes.iter().all(|&byte| byte == Byte::Set) => {
                Ok(self.state.stack[range].to_vec())
            }
            _ => Err(Stop::Undefined),
        }
    }

    fn write(&mut self, address: usize, data: &[u8]) -> Result<(), Stop> {
        let range = address..address.saturating_add(data.len());
        let bytes = self
            .bytes
            .get_mut(range.clone())
            .filter(|bytes| !bytes.contains(&Byte::Outside));
        bytes.ok_or(Stop::Undefined)?.fill(Byte::Set);
        self.state.stack[range].copy_from_slice(data);
        Ok(())
    }

    fn call(
        &mut self,
        function: &'a ir::Function,
        args: Vec<DataValue>,
    ) -> Result<Vec<DataValue>, Stop> {
        let outer_bytes = self.bytes.len();
        let slots: Vec<usize> = function
            .sized_stack_slots
            .values()
            .map(|slot| self.allocate(slot.size))
            .collect();
        self.state.frame_stack.push(Frame::new(function));
        let mut inst = self.enter(function.layout.entry_block().unwrap(), args);
        let results = loop {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err(Stop::Undefined);
            }
            let results = match self.execute(function, inst, &slots)? {
                ControlFlow::Assign(values) => values.to_vec(),
                ControlFlow::Continue => Vec::new(),
                ControlFlow::Call(callee, args) => self.call(callee, args.to_vec())?,
                ControlFlow::ContinueAt(block, args) => {
                    inst = self.enter(block, args.to_vec());
                    continue;
                }
                ControlFlow::ReturnCall(callee, args) => break self.call(callee, args.to_vec())?,
                ControlFlow::Return(values) => break values.to_vec(),
                ControlFlow::Trap(CraneliftTrap::User(_)) => return Err(Stop::Trap),
                ControlFlow::Trap(_) => return Err(Stop::Undefined),
            };
            self.state
                .current_frame_mut()
                .set_all(function.dfg.inst_results(inst), results);
            inst = function.layout.next_inst(inst).unwrap();
        };
        self.state.frame_stack.pop();
        self.bytes.truncate(outer_bytes);
        Ok(results)
    }

    fn enter(&mut self, block: ir::Block, args: Vec<DataValue>) -> ir::Inst {
        let frame = self.state.current_frame_mut();
        let function = frame.function();
        frame.set_all(function.dfg.block_params(block), args);
        function.layout.first_inst(block).unwrap()
    }

    fn execute(
        &mut self,
        function: &'a ir::Function,
        inst: ir::Inst,
        slots: &[usize],
    ) -> Result<ControlFlow<'a>, Stop> {
        let (data, values) = (function.dfg.insts[inst], function.dfg.inst_args(inst));
        let args = self.state.current_frame().get_all(values);
        let supplied = match data {
            InstructionData::StackAddr {
                stack_slot, offset, ..
            } => Some(vec![DataValue::I64(
                slots[stack_slot.as_u32() as usize] as i64 + i64::from(offset),
            )]),
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                let GlobalValueData::Symbol { name, offset, .. } =
                    &function.global_values[global_value]
                else {
                    unreachable!("only symbols are generated");
                };
                let start = if *name == ExternalName::testcase(SHARED) {
                    self.shared
                } else {
                    self.table
                };
                Some(vec![DataValue::I64(start as i64 + offset.bits())])
            }
            InstructionData::Call { func_ref, .. } => {
                self.outside_call(&function.dfg.ext_funcs[func_ref].name, &args)?
            }
            _ if data.memflags().is_some() => return self.access(function, inst, &args),
            _ => correction(data.opcode(), &args, self.division),
        };
        Ok(match supplied {
            Some(values) => ControlFlow::Assign(values.into()),
            None => self.step(function, inst),
        })
    }

    fn step(&mut self, function: &'a ir::Function, inst: ir::Inst) -> ControlFlow<'a> {
        step(
            &mut self.state,
            DfgInstructionContext::new(inst, &function.dfg),
        )
        .expect("the oracle takes valid CLIF")
    }

    fn access(
        &mut self,
        function: &'a ir::Function,
        inst: ir::Inst,
        args: &[DataValue],
    ) -> Result<ControlFlow<'a>, Stop> {
        use Opcode::*;
        let data = function.dfg.insts[inst];
        let len = match data.opcode() {
            Uload8 | Sload8 | Istore8 => 1,
            Uload16 | Sload16 | Istore16 => 2,
            Uload32 | Sload32 | Istore32 => 4,
            _ => function.dfg.ctrl_typevar(inst).bytes() as usize,
        };
        let only_stores = !data.opcode().can_load();
        let position = usize::from(only_stores);
        let (pointer, offset) = (
            signed(&args[position]) as i64,
            data.load_store_offset().unwrap_or(0),
        );
        let address = pointer.wrapping_add(offset.into()) as usize;
        if only_stores {
            self.write(address, &vec![0; len])?;
        } else {
            self.read(address, len)?;
        }
        // Cranelift's interpreter extends a negative offset with zeros.
        let value = function.dfg.inst_args(inst)[position];
        let compensated = address as i64 - i64::from(offset as u32);
        self.state
            .current_frame_mut()
            .set(value, DataValue::I64(compensated));
        let flow = self.step(function, inst);
        self.state
            .current_frame_mut()
            .set(value, DataValue::I64(pointer));
        Ok(flow)
    }

    fn outside_call(
        &mut self,
        name: &ExternalName,
        args: &[DataValue],
    ) -> Result<Option<Vec<DataValue>>, Stop> {
        let arg = |index: usize| signed(&args[index]) as usize;
        match name {
            ExternalName::LibCall(LibCall::Memcpy | LibCall::Memmove) => {
                self.write(arg(0), &self.read(arg(1), arg(2))?)?
            }
            ExternalName::LibCall(LibCall::Memset) => {
                self.write(arg(0), &vec![arg(1) as u8; arg(2)])?
            }
            ExternalName::LibCall(LibCall::Memcmp) => {
                let order = self.read(arg(0), arg(2))?.cmp(&self.read(arg(1), arg(2))?);
                return Ok(Some(vec![DataValue::I32(order as i32)]));
            }
            _ if *name == ExternalName::testcase(HELPER) => {
                return Ok(Some(vec![DataValue::I32(0)]));
            }
            _ if *name == ExternalName::testcase(OPAQUE) => {}
            _ => return Ok(None),
        }
        Ok(Some(vec![args[0].clone()]))
    }
}

/// The results that CLIF defines, where Cranelift's interpreter gives others or none.
fn correction(opcode: Opcode, args: &[DataValue], division: Division) -> Option<Vec<DataValue>> {
    use Opcode::*;
    let (x, ty) = (signed(args.first()?), args[0].ty());
    let y = args.get(1).map_or(0, signed);
    let (bits, is_total) = (ty.bits(), division == Division::Total);
    let one = |value: i128| vec![int(value as u128, ty)];
    Some(match opcode {
        // It traps on the least value.
        Srem if y == -1 => one(0),
        Sdiv if is_total && y == -1 => one(x.wrapping_neg()),
        Sdiv | Udiv if is_total && y == 0 => one(0),
        Srem | Urem if is_total && y == 0 => one(x),
        // It reports an overflow that the carry takes back.
        SaddOverflowCin | SsubOverflowBin => {
            let apply = if opcode == SaddOverflowCin {
                i128::overflowing_add
            } else {
                i128::overflowing_sub
            };
            let (unit, carry) = (128 - bits, i128::from(signed(&args[2]) != 0));
            let (partial, first) = apply(x << unit, y << unit);
            let (whole, second) = apply(partial, carry << unit);
            vec![
                int((whole >> unit) as u128, ty),
                DataValue::I8((first != second).into()),
            ]
        }
        // It has the rest only at other widths.
        Umulhi | Smulhi if bits == 128 => {
            let high = (x as u128).carrying_mul(y as u128, 0).1 as i128;
            let excess = ((x >> 127) & y).wrapping_add((y >> 127) & x);
            one(if opcode == Smulhi {
                high.wrapping_sub(excess)
            } else {
                high
            })
        }
        Isplit if bits < 128 => [x, x >> (bits / 2)]
            .map(|half| int(half as u128, ty.half_width().unwrap()))
            .into(),
        Iconcat if bits < 64 => vec![int(
            x as u128 & mask(ty) | (y as u128) << bits,
            ty.double_width()?,
        )],
        _ => return None,
    })
}

pub fn signed(value: &DataValue) -> i128 {
    match *value {
        DataValue::I8(value) => value.into(),
        DataValue::I16(value) => value.into(),
        DataValue::I32(value) => value.into(),
        DataValue::I64(value) => value.into(),
        DataValue::I128(value) => value,
        _ => unreachable!("only integers are generated"),
    }
}

fn int(value: u128, ty: ir::Type) -> DataValue {
    DataValue::from_integer(value as i128, ty).expect("only integers are generated")
}
