//! A function's blocks and values. An `i1` is an `i8` that is 0 or 1, and a phi is a block parameter.

mod assembly;
mod call;
mod control;
mod instruction;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use cranelift_bpf::Module as _;
use cranelift_bpf::codegen::ir::{self, AbiParam, InstBuilder, types};
use cranelift_bpf::codegen::isa::CallConv;
use cranelift_bpf::frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_bpf::module::{FuncId, FuncOrDataId};
use llvm_sys::LLVMValueKind::*;

pub(crate) use self::call::library_routine;
use crate::llvm::{Block, Shape, Type, Value};
use crate::module::Importer;

/// The type of the one CLIF value that holds a value of type `ty`.
fn scalar(ty: Type) -> Result<ir::Type> {
    Ok(match ty.shape() {
        Shape::Int(1) => types::I8,
        Shape::Int(bits @ (8 | 16 | 32 | 64 | 128)) => ir::Type::int(bits as u16).unwrap(),
        Shape::Pointer { address_space: 0 } => types::I64,
        Shape::Pointer { .. } => bail!("an arena's address space"),
        _ => bail!("the type `{ty}`"),
    })
}

/// The types in which a parameter or result is passed. Clang passes a small struct as an array.
fn words(ty: Type) -> Result<Vec<ir::Type>> {
    Ok(match ty.shape() {
        Shape::Void => Vec::new(),
        Shape::Array(element, len @ ..=2) => vec![scalar(element)?; len as usize],
        _ => vec![scalar(ty)?],
    })
}

pub(crate) fn signature(function: Value) -> Result<ir::Signature> {
    let mut signature = ir::Signature::new(CallConv::SystemV);
    let places = [function.return_type()]
        .into_iter()
        .chain(function.params().map(Value::ty));
    for (place, ty) in places.enumerate() {
        for word in words(ty)? {
            let param = match AbiParam::new(word) {
                param if function.has_attribute(place, "signext") && !ty.is_bool() => param.sext(),
                param if function.has_attribute(place, "zeroext") => param.uext(),
                param => param,
            };
            match place {
                0 => signature.returns.push(param),
                _ => signature.params.push(param),
            }
        }
    }
    Ok(signature)
}

pub(crate) fn translate<'m>(
    importer: &mut Importer<'m>,
    function: Value<'m>,
) -> Result<ir::Function> {
    let mut body = ir::Function::with_name_signature(Default::default(), signature(function)?);
    let mut context = FunctionBuilderContext::new();
    let config = importer.module.bpf_isa().frontend_config();
    let mut translator = Translator {
        importer,
        function,
        builder: FunctionBuilder::new(&mut body, &mut context),
        blocks: HashMap::new(),
        values: HashMap::new(),
        aggregates: HashMap::new(),
        slots: HashMap::new(),
        callees: HashMap::new(),
        symbols: HashMap::new(),
    };
    translator.run()?;
    translator.builder.seal_all_blocks();
    translator.builder.finalize(config);
    Ok(body)
}

struct Translator<'a, 'm> {
    importer: &'a mut Importer<'m>,
    function: Value<'m>,
    builder: FunctionBuilder<'a>,
    blocks: HashMap<Block<'m>, ir::Block>,
    values: HashMap<Value<'m>, ir::Value>,
    aggregates: HashMap<Value<'m>, Vec<ir::Value>>,
    slots: HashMap<Value<'m>, ir::StackSlot>,
    callees: HashMap<(call::Callee, ir::Signature), ir::FuncRef>,
    symbols: HashMap<Value<'m>, ir::GlobalValue>,
}

impl<'m> Translator<'_, 'm> {
    fn run(&mut self) -> Result<()> {
        let function = self.function;
        let entry = function
            .blocks()
            .next()
            .context("a function without blocks")?;
        let order = reverse_postorder(entry);
        let reachable: HashSet<_> = order.iter().collect();
        // The layout is LLVM's, though blocks are filled in an order that puts definitions first.
        for block in function.blocks().filter(|block| reachable.contains(block)) {
            let new = self.builder.create_block();
            self.builder.func.layout.append_block(new);
            self.blocks.insert(block, new);
            for phi in block.phis() {
                let param = self.builder.append_block_param(new, scalar(phi.ty())?);
                self.values.insert(phi, param);
            }
        }
        for param in function.params() {
            let words = words(param.ty())?.into_iter();
            let words = words.map(|ty| self.builder.append_block_param(self.blocks[&entry], ty));
            let words = words.collect();
            self.define(param, words);
        }

        for block in order {
            self.builder.switch_to_block(self.blocks[&block]);
            for instruction in block.instructions().skip(block.phis().count()) {
                let Importer {
                    sources, module, ..
                } = self.importer;
                self.builder.set_srcloc(sources.locate(module, instruction));
                let results = self.instruction(block, instruction)?;
                self.define(instruction, results);
            }
        }
        Ok(())
    }

    fn define(&mut self, value: Value<'m>, words: Vec<ir::Value>) {
        if let Shape::Array(..) | Shape::Struct(_) = value.ty().shape() {
            self.aggregates.insert(value, words);
        } else if let [word] = words[..] {
            self.values.insert(value, word);
        }
    }

    /// The CLIF value of an operand. A constant or an address is made anew for each use.
    fn value(&mut self, value: Value<'m>) -> Result<ir::Value> {
        if let Some(&known) = self.values.get(&value) {
            return Ok(known);
        }
        if let Some(&slot) = self.slots.get(&value) {
            return Ok(self.builder.ins().stack_addr(types::I64, slot, 0));
        }
        let ty = scalar(value.ty())?;
        if let Some(number) = value.as_int().or(value.is_zero_or_undefined().then_some(0)) {
            return Ok(self.constant(
                ty,
                if value.ty().is_bool() {
                    number & 1
                } else {
                    number
                },
            ));
        }
        match value.kind() {
            LLVMFunctionValueKind | LLVMGlobalVariableValueKind => self.address_of(value),
            LLVMConstantExprValueKind => self.expression(value),
            _ => bail!("the operand `{value}`"),
        }
    }

    fn all_values(&mut self, values: &[Value<'m>]) -> Result<Vec<ir::Value>> {
        let mut words = Vec::new();
        for value in values {
            match self.aggregates.get(value) {
                Some(parts) => words.extend(parts),
                None => words.push(self.value(*value)?),
            }
        }
        Ok(words)
    }

    fn constant(&mut self, ty: ir::Type, number: i64) -> ir::Value {
        if ty == types::I128 {
            let low = self.constant(types::I64, number);
            return self.builder.ins().sextend(ty, low);
        }
        let mask = u64::MAX >> (64 - ty.bits());
        self.builder.ins().iconst(ty, number & mask as i64)
    }

    fn address_of(&mut self, global: Value<'m>) -> Result<ir::Value> {
        Ok(match self.importer.symbol(global)? {
            FuncOrDataId::Func(id) => {
                let function = self.function_ref(id);
                self.builder.ins().func_addr(types::I64, function)
            }
            FuncOrDataId::Data(id) => {
                let declare = || {
                    self.importer
                        .module
                        .declare_data_in_func(id, self.builder.func)
                };
                let symbol = *self.symbols.entry(global).or_insert_with(declare);
                self.builder.ins().symbol_value(types::I64, symbol)
            }
        })
    }

    fn function_ref(&mut self, id: FuncId) -> ir::FuncRef {
        let declaration = self.importer.module.declarations().get_function_decl(id);
        let signature = declaration.signature.clone();
        self.callee_ref(call::Callee::Declared(id), signature)
    }

    fn type_of(&self, value: ir::Value) -> ir::Type {
        self.builder.func.dfg.value_type(value)
    }

    /// Cuts or extends `value` to `ty`.
    fn resize(&mut self, value: ir::Value, ty: ir::Type, is_signed: bool) -> ir::Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.builder.ins().ireduce(ty, value),
            std::cmp::Ordering::Less if is_signed => self.builder.ins().sextend(ty, value),
            std::cmp::Ordering::Less => self.builder.ins().uextend(ty, value),
        }
    }

    fn number(value: Value) -> Result<i64> {
        value
            .as_int()
            .with_context(|| format!("`{value}` where a number is needed"))
    }
}

fn reverse_postorder(entry: Block) -> Vec<Block> {
    let (mut order, mut seen) = (Vec::new(), HashSet::from([entry]));
    let mut stack = vec![(entry, entry.successors())];
    while let Some((block, successors)) = stack.last_mut() {
        match successors.pop() {
            Some(next) if seen.insert(next) => stack.push((next, next.successors())),
            Some(_) => {}
            None => {
                order.push(*block);
                stack.pop();
            }
        }
    }
    order.reverse();
    order
}
