//! The ways in: one function on its own, and a module's functions together.

use cranelift_codegen::Context;
use cranelift_codegen::ir::{self, UserFuncName};

use super::Postponed;
use crate::unit::{CallResult, Callee, Environment, Symbol, UnitFunction};
use crate::{BpfIsa, CompileError, CompiledFunction, Name};

impl BpfIsa {
    /// Compiles one function on its own. Every name in it becomes a relocation, and a trap
    /// returns -1.
    ///
    /// The function comes first in the result. Any routines that it needs follow it.
    pub fn compile(&self, context: &mut Context) -> Result<Vec<CompiledFunction>, CompileError> {
        let body = context.func.clone();
        let own_name = match &body.name {
            UserFuncName::User(name) => Name::User(name.clone()),
            UserFuncName::Testcase(name) => {
                Name::Text(String::from_utf8_lossy(name.raw()).into_owned())
            }
        };
        let name = own_name.to_string().trim_start_matches('%').to_owned();
        let function = UnitFunction {
            trap_value: -1,
            ..UnitFunction::new(name, body)
        };
        let name = (context.func.name != UserFuncName::default()).then_some(own_name);
        Ok(self.compile_unit(vec![function], &Alone { name }, 1)?.0)
    }

    /// Compiles a module's functions together, on up to `threads` threads.
    ///
    /// The result has one entry for each function, in order, and then the static routines that
    /// the backend added. The entry of a postponed function has no instructions.
    #[doc(hidden)]
    pub fn compile_unit(
        &self,
        functions: Vec<UnitFunction>,
        environment: &dyn Environment,
        threads: usize,
    ) -> Result<(Vec<CompiledFunction>, Option<Postponed>), CompileError> {
        super::compile(self, functions, environment, threads)
    }
}

/// The surroundings of a function that has no module.
struct Alone {
    name: Option<Name>,
}

impl Environment for Alone {
    fn callee(&self, name: &Name, _: &ir::Signature) -> Result<Callee, String> {
        Ok(if self.name.as_ref() == Some(name) {
            Callee::Local(0)
        } else {
            Callee::External {
                result: CallResult::Unknown,
            }
        })
    }

    fn symbol(&self, _: &Name) -> Result<Symbol<'_>, String> {
        Ok(Symbol::Opaque)
    }
}
