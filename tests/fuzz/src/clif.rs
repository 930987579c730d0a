//! A case's functions as CLIF.

use cranelift_bpf::codegen::ir::{self, ExternalName, GlobalValueData, Opcode, UserFuncName};
use cranelift_bpf::codegen::isa::{CallConv, TargetFrontendConfig};
use cranelift_bpf::prelude::*;

use crate::case::{self, Case, Exit, Expr, Op, Place, Ty};

pub const HELPER: &str = "bpf_get_smp_processor_id";
pub const OPAQUE: &str = "opaque";
pub const SHARED: &str = "shared";
pub const TABLE: &str = "table";

pub fn function_name(index: usize) -> String {
    format!("f{index}")
}

/// The CLIF of each function that the first can reach, with its index.
pub fn functions(case: &Case, config: TargetFrontendConfig) -> Vec<(usize, ir::Function)> {
    let mut context = FunctionBuilderContext::new();
    let mut is_called = vec![false; case.functions.len()];
    is_called[0] = true;
    let mut built = Vec::new();
    for (index, function) in case.functions.iter().enumerate() {
        if is_called[index] {
            let name = UserFuncName::testcase(function_name(index));
            let mut body = ir::Function::with_name_signature(name, signature_of(case, index));
            let writer = Writer {
                case,
                function,
                config,
                builder: FunctionBuilder::new(&mut body, &mut context),
                variables: Vec::new(),
                slots: vec![None; function.slots.len()],
                is_called: &mut is_called,
            };
            writer.body();
            body.dfg.resolve_all_aliases();
            built.push((index, body));
        }
    }
    built
}

fn signature_of(case: &Case, index: usize) -> Signature {
    let blocks = || case.functions.iter().flat_map(|function| &function.blocks);
    let has_tail_calls = blocks().any(|block| matches!(block.exit, Exit::TailCall(_)));
    let function = &case.functions[index];
    let param = |ty, extension| AbiParam {
        extension,
        ..AbiParam::new(ty)
    };
    Signature {
        params: function
            .params
            .iter()
            .map(|&(variable, extension)| param(clif_type(function.variables[variable]), extension))
            .collect(),
        returns: function
            .results
            .iter()
            .map(|&(ty, extension)| param(ty, extension))
            .collect(),
        call_conv: if has_tail_calls {
            CallConv::Tail
        } else {
            CallConv::SystemV
        },
    }
}

fn reached_blocks(function: &case::Function) -> Vec<bool> {
    let mut is_reached = vec![false; function.blocks.len()];
    let mut pending = vec![0];
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut is_reached[block], true) {
            pending.extend(&function.blocks[block].targets);
        }
    }
    is_reached
}

fn clif_type(ty: Ty) -> Type {
    match ty {
        Ty::Int(ty) => ty,
        Ty::Pointer | Ty::Nothing => I64,
    }
}

struct Writer<'a> {
    case: &'a Case,
    function: &'a case::Function,
    config: TargetFrontendConfig,
    builder: FunctionBuilder<'a>,
    variables: Vec<Variable>,
    /// Made on first use, so that a shrunk case has no spare ones.
    slots: Vec<Option<StackSlot>>,
    is_called: &'a mut [bool],
}

impl Writer<'_> {
    fn body(mut self) {
        let function = self.function;
        self.variables = function
            .variables
            .iter()
            .map(|&ty| self.builder.declare_var(clif_type(ty)))
            .collect();
        let blocks: Vec<Block> = function
            .blocks
            .iter()
            .map(|_| self.builder.create_block())
            .collect();
        let starts_loop = |index| {
            function.blocks[index..]
                .iter()
                .any(|block| block.targets.contains(&index))
        };
        let fuel = self.builder.declare_var(I32);
        let is_reached = reached_blocks(function);

        self.builder
            .append_block_params_for_function_params(blocks[0]);
        for (index, block) in function.blocks.iter().enumerate() {
            self.builder.switch_to_block(blocks[index]);
            if index == 0 {
                self.builder.seal_block(blocks[0]);
                for (position, &(variable, _)) in function.params.iter().enumerate() {
                    let value = self.builder.block_params(blocks[0])[position];
                    self.builder.def_var(self.variables[variable], value);
                }
                if (0..blocks.len()).any(starts_loop) {
                    let full = self.constant(I32, function.fuel.into());
                    self.builder.def_var(fuel, full);
                }
            } else if starts_loop(index) {
                if !is_reached[index] {
                    self.define_all(fuel);
                }
                self.spend(fuel, blocks[blocks.len() - 1]);
            }
            if block.is_cold && index > 0 {
                self.builder.set_cold_block(blocks[index]);
            }
            self.block(block, &blocks);
        }
        self.builder.seal_all_blocks();
        self.builder.finalize(self.config);
    }

    /// In a loop that nothing enters, the front end would make a value its own operand, and
    /// `cranelift-reader` cannot read that back.
    fn define_all(&mut self, fuel: Variable) {
        let types = self.function.variables.iter().map(|&ty| clif_type(ty));
        for (variable, ty) in self
            .variables
            .clone()
            .into_iter()
            .zip(types)
            .chain([(fuel, I32)])
        {
            let zero = self.constant(ty, 0);
            self.builder.def_var(variable, zero);
        }
    }

    fn spend(&mut self, fuel: Variable, when_spent: Block) {
        let (before, one) = (self.builder.use_var(fuel), self.constant(I32, 1));
        let left = self.builder.ins().isub(before, one);
        self.builder.def_var(fuel, left);
        let rest = self.builder.create_block();
        self.builder.ins().brif(left, rest, &[], when_spent, &[]);
        self.builder.switch_to_block(rest);
    }

    fn block(&mut self, block: &case::Block, blocks: &[Block]) {
        for statement in &block.statements {
            let mut results = self.results(&statement.expr);
            results.drain(..statement.expr.result);
            for (variable, value) in statement.variables.iter().zip(results) {
                if let &Some(variable) = variable {
                    self.builder.def_var(self.variables[variable], value);
                }
            }
        }
        let args = self.values(&block.args);
        let targets: Vec<Block> = block.targets.iter().map(|&target| blocks[target]).collect();
        match block.exit {
            Exit::Jump => self.builder.ins().jump(targets[0], &[]),
            Exit::Branch => self
                .builder
                .ins()
                .brif(args[0], targets[0], &[], targets[1], &[]),
            Exit::Table => {
                let calls: Vec<_> = targets
                    .iter()
                    .map(|&target| self.builder.func.dfg.block_call(target, &[]))
                    .collect();
                let table = self
                    .builder
                    .create_jump_table(ir::JumpTableData::new(calls[0], &calls[1..]));
                self.builder.ins().br_table(args[0], table)
            }
            Exit::Return => self.builder.ins().return_(&args),
            Exit::TailCall(function) => {
                let callee = self.callee(function);
                self.builder.ins().return_call(callee, &args)
            }
            Exit::Trap => self.builder.ins().trap(TrapCode::unwrap_user(1)),
        };
    }

    fn values(&mut self, exprs: &[Expr]) -> Vec<Value> {
        let mut values: Vec<Value> = Vec::new();
        for (index, expr) in exprs.iter().enumerate() {
            // Two equal operands are one value with two uses.
            let is_repeat = index > 0 && exprs[index - 1] == *expr;
            values.push(if is_repeat {
                values[index - 1]
            } else {
                self.results(expr)[expr.result]
            });
        }
        values
    }

    fn results(&mut self, expr: &Expr) -> Vec<Value> {
        let (args, ty) = (self.values(&expr.args), clif_type(expr.ty));
        let value = match expr.op {
            Op::Constant(value) => self.constant(ty, value),
            Op::Variable(variable) => self.builder.use_var(self.variables[variable]),
            Op::Plain(opcode, ty) => {
                let inst = self.plain(opcode, ty, &args);
                return self.builder.inst_results(inst).to_vec();
            }
            Op::Compare(cond) => self.builder.ins().icmp(cond, args[0], args[1]),
            Op::Address(place, offset) => self.address(place, offset),
            Op::Offset(bytes) => {
                let distance = self.constant(I64, bytes.unsigned_abs().into());
                if bytes < 0 {
                    self.builder.ins().isub(args[0], distance)
                } else {
                    self.builder.ins().iadd(args[0], distance)
                }
            }
            Op::Index(mask) => {
                let mask = self.constant(I64, mask.into());
                let index = self.builder.ins().band(args[1], mask);
                self.builder.ins().iadd(args[0], index)
            }
            Op::Access(opcode, ty, flags, offset) => {
                let inst = self.access(opcode, ty, flags, offset, &args);
                return self.builder.inst_results(inst).to_vec();
            }
            Op::Modify(op, flags) => {
                let ty = self.builder.func.dfg.value_type(args[1]);
                self.builder
                    .ins()
                    .atomic_rmw(ty, flags, op, args[0], args[1])
            }
            Op::Copy { len, .. } | Op::Fill(len) => {
                let len = self.constant(I64, len.into());
                let call = match expr.op {
                    Op::Copy {
                        may_overlap: true, ..
                    } => FunctionBuilder::call_memmove,
                    Op::Copy { .. } => FunctionBuilder::call_memcpy,
                    _ => FunctionBuilder::call_memset,
                };
                call(&mut self.builder, self.config, args[0], args[1], len);
                return Vec::new();
            }
            Op::CompareBytes(len, cond) => {
                let (len, zero) = (self.constant(I64, len.into()), self.constant(I32, 0));
                let order = self.builder.call_memcmp(self.config, args[0], args[1], len);
                self.builder.ins().icmp(cond, order, zero)
            }
            Op::Call {
                function,
                is_indirect,
            } => {
                let callee = self.callee(function);
                return self.call(callee, is_indirect, &args);
            }
            Op::Helper => {
                let callee = self.import(HELPER, signature(&[], &[I32]));
                return self.call(callee, false, &args);
            }
            Op::Opaque => {
                let callee = self.import(OPAQUE, signature(&[ty], &[ty]));
                return self.call(callee, false, &args);
            }
        };
        vec![value]
    }

    fn constant(&mut self, ty: Type, value: u128) -> Value {
        if ty != I128 {
            return self.builder.ins().iconst(ty, value as i64);
        }
        let low = self.constant(I64, value);
        if value >> 63 == 0 {
            return self.builder.ins().uextend(I128, low);
        }
        let high = self.constant(I64, value >> 64);
        self.builder.ins().iconcat(low, high)
    }

    fn plain(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> ir::Inst {
        let (ins, code) = (self.builder.ins(), TrapCode::unwrap_user(1));
        match (opcode, args) {
            (Opcode::Trapz, &[x]) => ins.trapz(x, code),
            (Opcode::Trapnz, &[x]) => ins.trapnz(x, code),
            (Opcode::UaddOverflowTrap, &[x, y]) => ins.IntAddTrap(opcode, ty, code, x, y).0,
            (_, &[x]) => ins.Unary(opcode, ty, x).0,
            (_, &[x, y]) => ins.Binary(opcode, ty, x, y).0,
            _ => ins.Ternary(opcode, ty, args[0], args[1], args[2]).0,
        }
    }

    fn access(
        &mut self,
        opcode: Opcode,
        ty: Type,
        flags: MemFlagsData,
        offset: i32,
        args: &[Value],
    ) -> ir::Inst {
        let flags = self
            .builder
            .func
            .dfg
            .mem_flags
            .insert(flags)
            .expect("there are few kinds of flags");
        let ins = self.builder.ins();
        match opcode {
            Opcode::AtomicLoad => ins.LoadNoOffset(opcode, ty, flags, args[0]).0,
            Opcode::AtomicStore => ins.StoreNoOffset(opcode, ty, flags, args[0], args[1]).0,
            Opcode::AtomicCas => {
                ins.AtomicCas(opcode, ty, flags, args[0], args[1], args[2])
                    .0
            }
            _ if opcode.can_load() => ins.Load(opcode, ty, flags, offset.into(), args[0]).0,
            _ => {
                ins.Store(opcode, ty, flags, offset.into(), args[0], args[1])
                    .0
            }
        }
    }

    fn address(&mut self, place: Place, offset: u32) -> Value {
        let name = match place {
            Place::Shared => SHARED,
            Place::Table => TABLE,
            Place::Slot(index) => {
                let case::Slot { size, align } = self.function.slots[index];
                let data =
                    StackSlotData::new(StackSlotKind::ExplicitSlot, size, align.ilog2() as u8);
                let slot = *self.slots[index]
                    .get_or_insert_with(|| self.builder.create_sized_stack_slot(data));
                return self.builder.ins().stack_addr(I64, slot, offset as i32);
            }
        };
        let symbol = self.builder.create_global_value(GlobalValueData::Symbol {
            name: ExternalName::testcase(name),
            offset: i64::from(offset).into(),
            colocated: false,
            tls: false,
        });
        self.builder.ins().symbol_value(I64, symbol)
    }

    fn callee(&mut self, function: usize) -> ir::FuncRef {
        self.is_called[function] = true;
        self.import(&function_name(function), signature_of(self.case, function))
    }

    fn import(&mut self, name: &str, signature: Signature) -> ir::FuncRef {
        let signature = self.builder.import_signature(signature);
        let name = ExternalName::testcase(name);
        self.builder.import_function(ir::ExtFuncData {
            name,
            signature,
            colocated: false,
            patchable: false,
        })
    }

    fn call(&mut self, callee: ir::FuncRef, is_indirect: bool, args: &[Value]) -> Vec<Value> {
        let inst = if is_indirect {
            let signature = self.builder.func.dfg.ext_funcs[callee].signature;
            let address = self.builder.ins().func_addr(I64, callee);
            self.builder.ins().call_indirect(signature, address, args)
        } else {
            self.builder.ins().call(callee, args)
        };
        self.builder.inst_results(inst).to_vec()
    }
}
