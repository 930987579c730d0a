//! Calls of functions and helpers, and the passing of words.

use cranelift_bpf::codegen::ir::{self, AbiParam, ArgumentExtension, InstBuilder, LibCall, types};
use cranelift_bpf::codegen::isa::CallConv;
use cranelift_bpf::{FuncId, Intrinsic, Module as _, import_helper_number, import_intrinsic};
use smallvec::SmallVec;

use super::callee::Callee;
use super::word::{Scalar, Word, Words, parts, signature};
use super::{Symbol, Translator, wrong_type};
use crate::error::{Outcome, unsupported};
use crate::ir::{Call, GlobalId, Type, TypeId, ValueId, ValueKind};
use crate::link::demangled;

pub(super) type Values = SmallVec<[ir::Value; 5]>;

/// What a CLIF function may call by name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Import {
    Declared(FuncId),
    Helper(i32),
    Library(LibCall),
    Intrinsic(Intrinsic),
}

impl Translator<'_> {
    pub(super) fn receive_params(&mut self, entry: ir::Block) -> Outcome<()> {
        self.builder.append_block_params_for_function_params(entry);
        let values = self.builder.block_params(entry).to_vec();
        let (body, mut values) = (self.body, values.into_iter());
        for (index, param) in body.values.iter().enumerate() {
            let ValueKind::Param = param.kind else {
                break;
            };
            let words = self.receive(&mut values, param.ty)?;
            self.define(self.param(index), words)?;
        }
        Ok(())
    }

    fn param(&self, index: usize) -> ValueId {
        ValueId((self.body.module.values.len() + index) as u32)
    }

    /// The words of a parameter or a result. Of the other side's padding, only an `i1`'s is known.
    fn receive(
        &mut self,
        values: impl IntoIterator<Item = ir::Value>,
        ty: TypeId,
    ) -> Outcome<Words> {
        let pairs = parts(self.types, ty)?.into_iter().zip(values);
        let words = pairs.map(|(part, value)| match part.ty {
            Scalar::BOOL => Word::bool(value),
            ty => self.wrap(ty, value),
        });
        Ok(words.collect())
    }

    /// The values that stand for `words` as arguments or results.
    pub(super) fn pass(&mut self, words: &[Word], params: &[AbiParam]) -> Values {
        let is_signed = |param: &AbiParam| param.extension == ArgumentExtension::Sext;
        let values = words.iter().zip(params).map(|(&word, param)| {
            self.filled(
                word,
                is_signed(param) && word.is_int() && word.ty != Scalar::BOOL,
            )
        });
        values.collect()
    }

    /// `ty` is the type of the result.
    pub(super) fn call(&mut self, call: &Call, ty: TypeId) -> Outcome<Words> {
        let callee = Callee::of(self.body, call);
        match callee {
            Callee::Builtin(builtin) => return self.builtin(builtin, call, ty),
            Callee::Assembly(assembly) => return self.assembly(assembly, call, ty),
            Callee::UnknownBuiltin(name) => {
                return Err(unsupported(format_args!("the intrinsic `{name}`")));
            }
            _ => {}
        }
        let (args, copies) = self.arguments(call, callee)?;
        let returns = parts(self.types, ty)?;
        let returns: SmallVec<[_; 2]> = returns.iter().map(|part| part.ty.clif()).collect();
        let plain: Values = args.iter().map(|word| word.value).collect();
        let results = match callee {
            Callee::Function(global) => self.call_function(global, &args, &returns)?,
            Callee::Library(routine) => self.call_as_is(Import::Library(routine), &plain, &returns),
            Callee::Helper(number) => {
                let mut results = self.call_as_is(helper(number)?, &plain, &returns);
                if self.types[ty] == Type::Int(1) {
                    results[0] = self.wrap(Scalar::BOOL, results[0]).value;
                }
                results
            }
            _ => self.call_indirect(call, &args)?,
        };
        for slot in copies {
            self.discard(slot);
        }
        self.receive(results, ty)
    }

    /// The words of the arguments, and the slots that hold those that are `byval`.
    fn arguments(&mut self, call: &Call, callee: Callee) -> Outcome<(Words, Vec<ir::StackSlot>)> {
        let module = self.body.module;
        let is_global = matches!(callee, Callee::Function(id) if !module.global(id).is_local());
        let (mut words, mut copies) = (Words::new(), Vec::new());
        for (index, &arg) in call.args.iter().enumerate() {
            let attributes = module.attributes(call.attributes).param(index);
            let Some(ty) = attributes.by_value else {
                let arg = if is_global {
                    self.checkable(arg, index)
                } else {
                    arg
                };
                words.extend(self.words(arg)?);
                continue;
            };
            let size = self.types.size(ty).into();
            let alignment = attributes.alignment.max(1);
            let slot = self.new_slot(size, alignment.max(self.types.alignment(ty)))?;
            let from = self.accessed(arg)?;
            let to = self.builder.ins().stack_addr(types::I64, slot, 0);
            let size = self.constant(Scalar::POINTER, size).value;
            let copy = Intrinsic::AlignedCopy(alignment.min(8) as u8);
            self.call_as_is(Import::Intrinsic(copy), &[to, from, size], &[]);
            words.push(Word::pointer(to));
            copies.push(slot);
        }
        Ok((words, copies))
    }

    /// LLVM passes `poison` for a parameter that the callee ignores, but the verifier still checks
    /// the arguments of a global subprogram. Any value is right, and llc's is whatever the register
    /// holds. The nearest thing in CLIF is the caller's own parameter in that place.
    fn checkable(&self, arg: ValueId, index: usize) -> ValueId {
        let value = self.body.value(arg);
        match (&value.kind, self.body.values.get(index)) {
            (ValueKind::Undefined, Some(own))
                if matches!(own.kind, ValueKind::Param) && own.ty == value.ty =>
            {
                self.param(index)
            }
            _ => arg,
        }
    }

    pub(super) fn function(&mut self, global: GlobalId) -> Outcome<(ir::FuncRef, ir::Signature)> {
        let Symbol::Function(id) = self.environment.symbol(global)? else {
            return Err(unsupported("a call of a variable"));
        };
        let (function, dfg) = (self.function_ref(id), &self.builder.func.dfg);
        let signature = dfg.signatures[dfg.ext_funcs[function].signature].clone();
        Ok((function, signature))
    }

    /// A call may ignore the callee's result, but must otherwise agree with it.
    fn call_function(
        &mut self,
        global: GlobalId,
        args: &[Word],
        returns: &[ir::Type],
    ) -> Outcome<Values> {
        let (function, signature) = self.function(global)?;
        // A body that reads its variable arguments is refused for its `va_start`.
        let args = match self.body.module.global(global) {
            it if it.is_defined() && self.is_variadic(it.ty) => {
                &args[..args.len().min(signature.params.len())]
            }
            _ => args,
        };
        let results = signature.returns.iter().map(|param| param.value_type);
        if !takes(&signature, args) || !(returns.is_empty() || results.eq(returns.iter().copied()))
        {
            let name = demangled(&self.body.module.global(global).name);
            return Err(unsupported(format_args!(
                "a call of `{name}` with variable arguments, or with other types than its own,"
            )));
        }
        let args = self.pass(args, &signature.params);
        let call = self.builder.ins().call(function, &args);
        Ok(self.builder.inst_results(call).into())
    }

    fn is_variadic(&self, function: TypeId) -> bool {
        matches!(self.types[function], Type::Function { is_variadic, .. } if is_variadic)
    }

    /// The code generator takes this if it finds that the pointer is one function's address.
    fn call_indirect(&mut self, call: &Call, args: &[Word]) -> Outcome<Values> {
        let attributes = self.body.module.attributes(call.attributes);
        let signature = signature(self.types, call.ty, attributes)?;
        if !takes(&signature, args) {
            return Err(match self.is_variadic(call.ty) {
                true => unsupported("an indirect call with variable arguments"),
                false => wrong_type(),
            });
        }
        let (pointer, args) = (
            self.pointer(call.callee)?,
            self.pass(args, &signature.params),
        );
        let signature = self.builder.import_signature(signature);
        let call = self.builder.ins().call_indirect(signature, pointer, &args);
        Ok(self.builder.inst_results(call).into())
    }

    /// A call whose signature is that of its arguments.
    pub(super) fn call_as_is(
        &mut self,
        callee: Import,
        args: &[ir::Value],
        returns: &[ir::Type],
    ) -> Values {
        let params = args.iter().map(|&arg| AbiParam::new(self.type_of(arg)));
        let signature = ir::Signature {
            params: params.collect(),
            returns: returns.iter().copied().map(AbiParam::new).collect(),
            call_conv: CallConv::SystemV,
        };
        let function = self.import(callee, signature);
        let call = self.builder.ins().call(function, args);
        self.builder.inst_results(call).into()
    }

    pub(super) fn call_for_value(
        &mut self,
        intrinsic: Intrinsic,
        args: &[ir::Value],
        result: ir::Type,
    ) -> ir::Value {
        self.call_as_is(Import::Intrinsic(intrinsic), args, &[result])[0]
    }

    pub(super) fn discard(&mut self, slot: ir::StackSlot) {
        let address = self.builder.ins().stack_addr(types::I64, slot, 0);
        self.call_as_is(Import::Intrinsic(Intrinsic::DiscardSlot), &[address], &[]);
    }

    pub(super) fn function_ref(&mut self, id: FuncId) -> ir::FuncRef {
        // The module has its signature.
        self.import(Import::Declared(id), ir::Signature::new(CallConv::SystemV))
    }

    fn import(&mut self, callee: Import, signature: ir::Signature) -> ir::FuncRef {
        let func = &mut *self.builder.func;
        let entry = self.imports.entry((callee, signature));
        *entry.or_insert_with_key(|(_, signature)| match callee {
            Import::Declared(id) => self.environment.module().declare_func_in_func(id, func),
            Import::Helper(number) => import_helper_number(func, number, signature.clone()),
            Import::Intrinsic(intrinsic) => import_intrinsic(func, intrinsic, signature.clone()),
            Import::Library(routine) => {
                let signature = func.import_signature(signature.clone());
                func.import_function(ir::ExtFuncData {
                    name: ir::ExternalName::LibCall(routine),
                    signature,
                    colocated: false,
                    patchable: false,
                })
            }
        })
    }
}

pub(super) fn helper(number: i64) -> Outcome<Import> {
    match i32::try_from(number) {
        Ok(number @ 1..) => Ok(Import::Helper(number)),
        _ => Err(unsupported(format_args!(
            "a call of the address {number:#x}"
        ))),
    }
}

fn takes(signature: &ir::Signature, args: &[Word]) -> bool {
    let params = signature.params.iter().map(|param| param.value_type);
    params.eq(args.iter().map(|word| word.ty.clif()))
}
