//! Declares the functions that the changes call.

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, Signature, Type, Value,
};
use cranelift_codegen::isa::CallConv;
use rustc_hash::FxHashMap;

use crate::clif::import_intrinsic;
use crate::job::Callees;
use crate::unit::{Environment, Intrinsic};

pub(super) struct Imports<'a> {
    callees: &'a mut Callees,
    environment: &'a dyn Environment,
    intrinsics: FxHashMap<(Intrinsic, Type), FuncRef>,
}

impl<'a> Imports<'a> {
    pub fn new(callees: &'a mut Callees, environment: &'a dyn Environment) -> Self {
        Self {
            callees,
            environment,
            intrinsics: FxHashMap::default(),
        }
    }

    /// The helper's result is left out.
    pub fn helper(&mut self, func: &mut Function, number: i32) -> FuncRef {
        let mut signature = Signature::new(CallConv::SystemV);
        let prototype = self.environment.prototype(number);
        signature.params = vec![AbiParam::new(I64); prototype.map_or(1, |it| it.arguments.len())];
        let name = ExternalName::testcase(format!("bpf_{}", prototype.map_or("", |it| it.name)));
        let signature = func.import_signature(signature);
        let callee = func.import_function(ExtFuncData {
            name,
            signature,
            colocated: false,
            patchable: false,
        });
        self.callees[callee] = self.environment.helper(number);
        callee
    }

    /// Passes `value` through an intrinsic that gives its operand back.
    pub fn through(
        &mut self,
        cursor: &mut FuncCursor,
        intrinsic: Intrinsic,
        value: Value,
    ) -> Value {
        let ty = cursor.func.dfg.value_type(value);
        let callee = *self.intrinsics.entry((intrinsic, ty)).or_insert_with(|| {
            import_intrinsic(
                cursor.func,
                self.callees,
                intrinsic,
                &[ty],
                &[AbiParam::new(ty)],
            )
        });
        let call = cursor.ins().call(callee, &[value]);
        cursor.func.dfg.first_result(call)
    }
}
