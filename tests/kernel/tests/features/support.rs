//! Short ways to write the test programs.

use anyhow::Result;
use cranelift_bpf::Feature;
use cranelift_bpf::prelude::*;

pub const TRUSTED: MemFlagsData = MemFlagsData::trusted();

/// Its code loads on every guest.
pub fn new_module() -> BpfModule {
    module_for(Target::default().without(Feature::FetchAtomics))
}

pub fn module_for(target: Target) -> BpfModule {
    let mut module = BpfModule::for_target(target);
    module.set_license("GPL");
    module
}

/// Defines an XDP program that returns the low half of what `body` makes of its context.
pub fn program(
    module: &mut BpfModule,
    name: &str,
    body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value) -> Result<Value>,
) -> Result<FuncId> {
    let id = module.declare_program(name, "xdp", &signature(&[I64], &[I32]))?;
    module.try_build(id, |module, b, params| {
        let result = body(module, b, params[0])?;
        let result = b.ins().ireduce(I32, result);
        b.ins().return_(&[result]);
        anyhow::Ok(())
    })?;
    Ok(id)
}

/// Defines the program `main`, and compiles the module.
pub fn finish(
    mut module: BpfModule,
    body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value) -> Result<Value>,
) -> Result<CompiledModule> {
    program(&mut module, "main", body)?;
    Ok(module.finish()?)
}

/// Defines a subprogram on `i64`s.
pub fn subprogram(
    module: &mut BpfModule,
    name: &str,
    linkage: Linkage,
    arguments: usize,
    body: impl FnOnce(&mut FunctionBuilder, &[Value]) -> Value,
) -> Result<FuncId> {
    let id = module.declare_function(name, linkage, &signature(&vec![I64; arguments], &[I64]))?;
    module.build(id, |_, b, params| {
        let result = body(b, params);
        b.ins().return_(&[result]);
        Ok(())
    })?;
    Ok(id)
}

pub fn call(module: &mut BpfModule, b: &mut FunctionBuilder, id: FuncId, args: &[Value]) -> Value {
    let callee = module.declare_func_in_func(id, b.func);
    let call = b.ins().call(callee, args);
    b.inst_results(call)[0]
}

pub fn function_address(module: &mut BpfModule, b: &mut FunctionBuilder, id: FuncId) -> Value {
    let function = module.declare_func_in_func(id, b.func);
    b.ins().func_addr(I64, function)
}

pub fn number(b: &mut FunctionBuilder, value: i64) -> Value {
    b.ins().iconst(I64, value)
}

/// A number that only the verifier can see through.
pub fn hidden(b: &mut FunctionBuilder, value: i64) -> Value {
    let value = number(b, value);
    b.opaque(value)
}

/// The value at a 4-byte key. It traps if there is none.
pub fn lookup(b: &mut FunctionBuilder, map: Value, key: i64) -> Value {
    let key = b.ins().iconst(I32, key);
    let key = b.address_of_copy(key);
    let value = b.call_helper(Helper::MapLookupElem, &[map, key]);
    b.ins().trapz(value, TrapCode::HEAP_OUT_OF_BOUNDS);
    value
}

/// Adds to the `i64` at an address, and gives the sum.
pub fn add_to(b: &mut FunctionBuilder, address: Value, amount: Value) -> Value {
    let old = b.ins().load(I64, TRUSTED, address, 0);
    let new = b.ins().iadd(old, amount);
    b.ins().store(TRUSTED, new, address, 0);
    new
}

/// What `then` gives if `condition` holds, and else zero.
pub fn when(
    b: &mut FunctionBuilder,
    condition: Value,
    then: impl FnOnce(&mut FunctionBuilder) -> Value,
) -> Value {
    let (result, zero, done) = (b.declare_var(I64), number(b, 0), b.create_block());
    b.def_var(result, zero);
    b.continue_if(condition, done);
    let value = then(b);
    b.def_var(result, value);
    b.ins().jump(done, &[]);
    b.switch_to_block(done);
    b.use_var(result)
}
