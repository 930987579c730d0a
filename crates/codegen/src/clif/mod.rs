//! Questions about the CLIF that is compiled.

pub(crate) mod check;
mod cost;
mod flow;
pub(crate) mod scopes;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, ExternalName, InstructionData, Opcode, Value};
use cranelift_codegen::isa::CallConv;
use smallvec::SmallVec;

pub(crate) use self::cost::cost;
pub(crate) use self::flow::Flow;
use crate::Name;
use crate::unit::{Callee, Intrinsic};
use crate::value::numbers::sign_extended;

/// In the order of the layout.
pub fn instructions(func: &ir::Function) -> impl Iterator<Item = ir::Inst> + '_ {
    (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block))
}

/// Front ends often leave the alignment out, so a slot gets that of the widest access that fits.
pub(crate) fn slot_alignment(slot: &ir::StackSlotData) -> u8 {
    1 << (slot.size.max(1).ilog2())
        .max(slot.align_shift.into())
        .min(3)
}

pub(crate) fn name_of(func: &ir::Function, name: &ExternalName) -> Option<Name> {
    match name {
        ExternalName::User(name) => {
            (func.params.user_named_funcs().get(*name).cloned()).map(Name::User)
        }
        ExternalName::TestCase(name) => {
            Some(Name::Text(String::from_utf8_lossy(name.raw()).into_owned()))
        }
        _ => None,
    }
}

/// The instruction that gives `value`, unless it is a block's parameter.
pub(crate) fn definition(func: &ir::Function, value: Value) -> Option<InstructionData> {
    Some(func.dfg.insts[func.dfg.value_def(value).inst()?])
}

/// The two operands of the instruction that gives `value`, if it has that opcode.
pub(crate) fn operands_of(func: &ir::Function, value: Value, wanted: Opcode) -> Option<[Value; 2]> {
    match definition(func, value)? {
        InstructionData::Binary { opcode, args } if opcode == wanted => Some(args),
        _ => None,
    }
}

/// The value of an `iconst`.
pub(crate) fn constant(func: &ir::Function, value: Value) -> Option<u64> {
    match definition(func, value)? {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64),
        _ => None,
    }
}

/// The operation of two operands that gives `value`, and its type, if that has at most 64 bits.
pub(crate) fn word_operation(
    func: &ir::Function,
    value: Value,
) -> Option<(Opcode, [Value; 2], ir::Type)> {
    let ty = func.dfg.value_type(value);
    match definition(func, value)? {
        InstructionData::Binary { opcode, args } if ty.bits() <= 64 => Some((opcode, args, ty)),
        _ => None,
    }
}

/// The operand that `value` is a multiple of, by a product or a shift, and the factor with its sign.
pub(crate) fn constant_factor(func: &ir::Function, value: Value) -> Option<(Value, i64)> {
    let (opcode, [a, b], ty) = word_operation(func, value)?;
    let (operand, factor) = match opcode {
        Opcode::Ishl => (a, 1 << (constant(func, b)? % u64::from(ty.bits()))),
        Opcode::Imul if let Some(factor) = constant(func, b) => (a, factor),
        Opcode::Imul => (b, constant(func, a)?),
        _ => return None,
    };
    Some((operand, sign_extended(ty, factor) as i64))
}

/// The operand that `value` is a quotient of, the positive divisor, and whether the sign is read.
pub(crate) fn constant_divisor(func: &ir::Function, value: Value) -> Option<(Value, i64, bool)> {
    let (opcode, [a, b], ty) = word_operation(func, value)?;
    let divisor = match opcode {
        Opcode::Ushr | Opcode::Sshr => 1 << (constant(func, b)? % u64::from(ty.bits())),
        Opcode::Udiv | Opcode::Sdiv => constant(func, b)?,
        _ => return None,
    };
    let divisor = match opcode {
        Opcode::Udiv => divisor as i64,
        _ => sign_extended(ty, divisor) as i64,
    };
    (divisor > 0).then_some((a, divisor, matches!(opcode, Opcode::Sshr | Opcode::Sdiv)))
}

/// Whether the form of a divisor shows that the division cannot trap.
pub(crate) fn is_safe_divisor(func: &ir::Function, opcode: Opcode, divisor: Value) -> bool {
    let bits = func.dfg.value_type(divisor).bits().min(64);
    let is_nonzero = |value| constant(func, value).is_some_and(|value| value << (64 - bits) != 0);
    match (constant(func, divisor), definition(func, divisor)) {
        (Some(value), _) => {
            is_nonzero(divisor) && (opcode != Opcode::Sdiv || !value << (64 - bits) != 0)
        }
        (
            _,
            Some(InstructionData::Binary {
                opcode: Opcode::Bor,
                args,
            }),
        ) => opcode != Opcode::Sdiv && args.into_iter().any(is_nonzero),
        _ => false,
    }
}

pub(crate) fn is_equality(cond: IntCC) -> bool {
    matches!(cond, IntCC::Equal | IntCC::NotEqual)
}

/// The same order among numbers with a sign.
pub(crate) fn signed_order(cond: IntCC) -> IntCC {
    use IntCC::*;
    match cond {
        UnsignedLessThan => SignedLessThan,
        UnsignedLessThanOrEqual => SignedLessThanOrEqual,
        UnsignedGreaterThan => SignedGreaterThan,
        UnsignedGreaterThanOrEqual => SignedGreaterThanOrEqual,
        _ => cond,
    }
}

/// Whether `value` is a block's parameter or a select.
pub(crate) fn is_merge(func: &ir::Function, value: Value) -> bool {
    definition(func, value)
        .is_none_or(|data| matches!(data.opcode(), Opcode::Select | Opcode::SelectSpectreGuard))
}

pub(crate) fn is_sum(func: &ir::Function, value: Value) -> bool {
    definition(func, value).is_some_and(|it| matches!(it.opcode(), Opcode::Iadd | Opcode::Isub))
}

/// Whether `value` is made of comparisons alone, so that lowering gives each of them a jump.
pub(crate) fn is_truth(func: &ir::Function, value: Value) -> bool {
    const MOST_LEVELS: u32 = 8;
    fn within(func: &ir::Function, value: Value, levels: u32) -> bool {
        match definition(func, value).filter(|_| levels > 0) {
            Some(InstructionData::IntCompare { .. }) => true,
            // A part whose outcome is known, to the front end or to a pass.
            Some(InstructionData::UnaryImm { imm, .. }) => {
                levels < MOST_LEVELS && matches!(imm.bits(), 0 | 1)
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) => within(func, arg, levels - 1),
            Some(InstructionData::Binary {
                opcode: Opcode::Band | Opcode::Bor,
                args,
            }) => args.into_iter().all(|it| within(func, it, levels - 1)),
            _ => false,
        }
    }
    within(func, value, MOST_LEVELS)
}

/// Whether `value` is computed in any way from comparisons and constants, and from nothing else.
pub(crate) fn is_logic(func: &ir::Function, value: Value) -> bool {
    const MOST_VALUES: usize = 32;
    let mut pending = SmallVec::<[Value; 8]>::from_slice(&[value]);
    for _ in 0..MOST_VALUES {
        match pending.pop().map(|it| definition(func, it)) {
            None => return true,
            Some(Some(InstructionData::IntCompare { .. } | InstructionData::UnaryImm { .. })) => {}
            Some(Some(InstructionData::Unary { arg, .. })) => pending.push(arg),
            Some(Some(InstructionData::Binary { args, .. })) => pending.extend(args),
            Some(Some(InstructionData::Ternary { args, .. })) => pending.extend(args),
            Some(_) => return false,
        }
    }
    true
}

pub(crate) fn edges(func: &ir::Function, branch: ir::Inst) -> &[ir::BlockCall] {
    let dfg = &func.dfg;
    dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
}

/// Gives `branch` other edges. It gets a new table, since another branch may share the old one.
pub(crate) fn set_edges(func: &mut ir::Function, branch: ir::Inst, edges: &[ir::BlockCall]) {
    let dfg = &mut func.dfg;
    match &mut dfg.insts[branch] {
        InstructionData::Jump { destination, .. } => *destination = edges[0],
        InstructionData::Brif { blocks, .. } => blocks.copy_from_slice(edges),
        InstructionData::BranchTable { table, .. } => {
            *table = (dfg.jump_tables).push(ir::JumpTableData::new(edges[0], &edges[1..]));
        }
        _ => {}
    }
}

/// What a load or a store of a value of the type `whole` reaches in memory.
pub(crate) fn access_type(opcode: Opcode, whole: ir::Type) -> ir::Type {
    use Opcode::*;
    match opcode {
        Uload8 | Sload8 | Istore8 => ir::types::I8,
        Uload16 | Sload16 | Istore16 => ir::types::I16,
        Uload32 | Sload32 | Istore32 => ir::types::I32,
        _ => whole,
    }
}

/// Moves what follows an instruction to a block whose parameters are its results. Nothing follows a terminator.
pub fn split_after(func: &mut ir::Function, inst: ir::Inst) -> Option<ir::Block> {
    let next = func.layout.next_inst(inst)?;
    let block = func.dfg.make_block();
    func.layout.split_block(block, next);
    let results = func.dfg.inst_results(inst).to_vec();
    func.dfg.detach_inst_results(inst);
    for result in results {
        func.dfg.attach_block_param(block, result);
    }
    Some(block)
}

/// Lets `func` call an intrinsic that no front end has named.
pub(crate) fn import_intrinsic(
    func: &mut ir::Function,
    callees: &mut SecondaryMap<ir::FuncRef, Option<Callee>>,
    intrinsic: Intrinsic,
    params: &[ir::Type],
    returns: &[ir::AbiParam],
) -> ir::FuncRef {
    let signature = func.import_signature(ir::Signature {
        params: params.iter().copied().map(ir::AbiParam::new).collect(),
        returns: returns.to_vec(),
        call_conv: CallConv::SystemV,
    });
    let callee = func.import_function(ir::ExtFuncData {
        name: ExternalName::testcase(format!("{intrinsic:?}")),
        signature,
        colocated: false,
        patchable: false,
    });
    callees[callee] = Some(Callee::Intrinsic(intrinsic));
    callee
}

/// A cursor that inserts before `inst`, with its source location.
pub fn before(func: &mut ir::Function, inst: ir::Inst) -> FuncCursor<'_> {
    let location = func.srcloc(inst);
    FuncCursor::new(func).at_inst(inst).with_srcloc(location)
}

pub(crate) fn new_cold_block(func: &mut ir::Function) -> ir::Block {
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    func.layout.set_cold(block);
    block
}

/// The Rust types behind those that `isle/clif.isle` and Cranelift's extractors name.
pub(crate) mod isle_types {
    pub(crate) use cranelift_codegen::ir::condcodes::IntCC;
    pub(crate) use cranelift_codegen::ir::immediates::*;
    pub(crate) use cranelift_codegen::ir::types::{I8, I16, I32, I64, I128, INVALID};
    pub(crate) use cranelift_codegen::ir::{
        AtomicRmwOp, BlockCall, FuncRef, GlobalValue, Inst, InstructionData, JumpTable, MemFlags,
        Opcode, StackSlot, Type, Value, ValueList,
    };

    pub(crate) type Unit = ();
    pub(crate) type ValueArray2 = [Value; 2];
    pub(crate) type ValueArray3 = [Value; 3];
    pub(crate) type BlockArray2 = [BlockCall; 2];
    /// A list, from an index on.
    pub(crate) type ValueSlice = (ValueList, usize);
}

/// Whether two signatures differ at most in their extensions and their convention.
pub fn same_types(a: &ir::Signature, b: &ir::Signature) -> bool {
    let same = |a: &[ir::AbiParam], b: &[ir::AbiParam]| {
        a.iter()
            .map(|param| param.value_type)
            .eq(b.iter().map(|param| param.value_type))
    };
    same(&a.params, &b.params) && same(&a.returns, &b.returns)
}

/// Those of the entry block.
pub fn params(func: &ir::Function) -> &[Value] {
    let entry = func.layout.entry_block();
    entry.map_or(&[], |it| func.dfg.block_params(it))
}

/// Whether a bound of an operand gives one of the result.
pub(crate) fn keeps_bounds(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Iadd | Isub | Imul | Ishl | Ushr | Sshr | Uextend | Sextend | Ireduce
    )
}

/// The plain operation that gives the first result of one with a check for overflow.
pub(crate) fn unchecked_opcode(checked: Opcode) -> Option<Opcode> {
    match checked {
        Opcode::UaddOverflow | Opcode::UaddOverflowTrap | Opcode::SaddOverflow => {
            Some(Opcode::Iadd)
        }
        Opcode::UsubOverflow | Opcode::SsubOverflow => Some(Opcode::Isub),
        Opcode::UmulOverflow | Opcode::SmulOverflow => Some(Opcode::Imul),
        _ => None,
    }
}

/// What `value` was made from by changes of width alone.
pub(crate) fn unextended(func: &ir::Function, mut value: Value) -> Value {
    const MOST_STEPS: usize = 8;
    for _ in 0..MOST_STEPS {
        match definition(func, value) {
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Sextend | Opcode::Ireduce,
                arg,
            }) => value = arg,
            _ => break,
        }
    }
    value
}
