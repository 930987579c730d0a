use std::fmt::{Debug, Display};

use cranelift_bpf::Result;
use cranelift_bpf::btf::Btf;
use cranelift_bpf::prelude::*;
use object::{Object, ObjectSection};

pub const TRUSTED: MemFlagsData = MemFlagsData::trusted();

pub fn new_module() -> BpfModule {
    BpfModule::for_target(Target::default())
}

/// Defines `name(i64) -> i64` to return what `body` makes of its argument. Its calls stay calls.
pub fn function(
    module: &mut BpfModule,
    name: &str,
    body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value) -> Value,
) -> FuncId {
    let id = module.declare_function(name, Linkage::Local, &signature(&[I64], &[I64]));
    let id = fill(module, id.unwrap(), body);
    module.set_inline(id, false).unwrap();
    id
}

/// The same for a program.
pub fn program(
    module: &mut BpfModule,
    name: &str,
    section: &str,
    body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value) -> Value,
) -> FuncId {
    let id = module.declare_program(name, section, &signature(&[I64], &[I64]));
    fill(module, id.unwrap(), body)
}

fn fill(
    module: &mut BpfModule,
    id: FuncId,
    body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value) -> Value,
) -> FuncId {
    let built = module.build(id, |module, b, params| {
        let result = body(module, b, params[0]);
        b.ins().return_(&[result]);
        Ok(())
    });
    built.unwrap();
    id
}

pub fn call(module: &mut BpfModule, b: &mut FunctionBuilder, id: FuncId, args: &[Value]) -> Value {
    let callee = module.declare_func_in_func(id, b.func);
    let call = b.ins().call(callee, args);
    b.inst_results(call)[0]
}

pub fn load(b: &mut FunctionBuilder, data: DataId) -> Value {
    let address = b.address_of(data);
    b.ins().load(I64, TRUSTED, address, 0)
}

/// Defines each function of CLIF text as a static subprogram.
pub fn define_text(module: &mut BpfModule, text: &str) -> Result<()> {
    for body in cranelift_reader::parse_functions(text).unwrap() {
        let name = body.name.to_string();
        let id = module.declare_function(&name[1..], Linkage::Local, &body.signature)?;
        module.define(id, body)?;
    }
    Ok(())
}

pub fn section<'a>(elf: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let file = object::File::parse(elf).unwrap();
    file.section_by_name(name)
        .map(|found| found.data().unwrap())
}

pub fn btf_of(elf: &[u8]) -> Btf {
    Btf::parse(section(elf, ".BTF").unwrap()).unwrap()
}

#[track_caller]
pub fn assert_refused(outcome: Result<impl Debug, impl Display>, parts: &[&str]) {
    let message = outcome.expect_err("it was accepted").to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
