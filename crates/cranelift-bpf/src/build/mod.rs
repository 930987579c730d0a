//! Short ways to write the ordinary parts of a tracer or a filter.
//!
//! A [`Body`] is a `FunctionBuilder` with more methods, and all of Cranelift's are still there.
//! This program reports each process that a task called `bash` starts:
//!
//! ```
//! use cranelift_bpf::build::Shape::{Text, U32};
//! use cranelift_bpf::prelude::*;
//!
//! let mut module = BpfModule::for_target(Target::default());
//! module.set_license("GPL");
//! let event = module.record("event", &[("pid", U32), ("path", Text(64))])?;
//! let events = module.ring_buffer("events", 4096)?;
//! module.program("on_exec", "tracepoint/syscalls/sys_enter_execve", |b| {
//!     let comm = b.temporary(Text(16));
//!     b.copy_comm(comm);
//!     let is_bash = b.text_equals(comm, "bash");
//!     b.exit_unless(is_bash, 0);
//!     b.emit(events, event, |b, event| {
//!         let (pid, path) = (b.pid(), b.argument(0));
//!         b.set(event, "pid", pid);
//!         let buffer = b.field(event, "path");
//!         b.copy_user_text(buffer, path);
//!     });
//! })?;
//! module.finish()?;
//! # Ok::<(), cranelift_bpf::Error>(())
//! ```
//!
//! Every number that these methods give is an `i64`, and every truth value an `i8`. None returns a
//! `Result`: the first mistake is kept, and the call that began the body returns it.

pub(crate) mod arguments;
pub(crate) mod cleanup;
mod context;
mod control;
mod format;
pub(crate) mod kernel;
mod maps;
mod operand;
mod place;
mod probe;
mod text;
pub(crate) mod usdt;
pub mod verdict;

use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cranelift_bpf_btf::{Btf, TypeId};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, SourceLoc, StackSlot, Type, Value};
use cranelift_frontend::{FunctionBuilder, Variable};
use rustc_hash::FxHashMap;

pub use self::cleanup::{Trap, trap_name};
pub use self::operand::{Operand, Operands};
pub use self::place::{Place, Shape};
use crate::probe_kind::ProbeKind;
use crate::{
    BpfBuilder, BpfModule, DataId, Error, FuncId, Helper, Linkage, Module, Result, signature,
};

/// What the bodies of one module have in common.
#[derive(Default)]
pub(crate) struct Shared {
    kernel: Option<Arc<Btf>>,
    /// The module's copy of each of the kernel's structs that has been read.
    structs: FxHashMap<TypeId, TypeId>,
    strings: FxHashMap<Vec<u8>, DataId>,
    pub libbpf: Option<(u32, u32)>,
}

/// A function that is being built. It dereferences to its `FunctionBuilder`.
pub struct Body<'a, 'f> {
    /// The module, to declare more in.
    pub module: &'a mut BpfModule,
    builder: &'a mut FunctionBuilder<'f>,
    id: FuncId,
    params: Vec<Value>,
    results: Vec<Variable>,
    /// The loops and cleanups that the current place is in, the outermost first.
    frames: Vec<control::Frame>,
    /// Those of each scope that is open.
    temporaries: Vec<Vec<StackSlot>>,
    /// The values that the verifier knows to point to these structs of the kernel.
    typed: FxHashMap<Value, TypeId>,
    locks: usize,
    location: SourceLoc,
    error: Option<Error>,
}

impl BpfModule {
    /// Declares and builds a program, which takes its context and returns an `i32`. That is what
    /// `fill` gives, or 0 if it gives `()`.
    pub fn program<R: Operands>(
        &mut self,
        name: &str,
        section: &str,
        fill: impl FnOnce(&mut Body) -> R,
    ) -> Result<FuncId> {
        let id = self.declare_program(name, section, &signature(&[I64], &[I32]))?;
        let fill = |b: &mut Body, _: &[Value]| {
            if matches!(b.probe_kind(), Ok((ProbeKind::Usdt, _))) {
                let maps = b.prepare_usdt();
                b.or_fail(maps);
            }
            fill(b)
        };
        self.build_body(id, fill).map(|()| id)
    }

    /// Declares and builds a `Local` function, as [`build_body`](Self::build_body) does.
    pub fn function<R: Operands>(
        &mut self,
        name: &str,
        params: &[Type],
        returns: &[Type],
        fill: impl FnOnce(&mut Body, &[Value]) -> R,
    ) -> Result<FuncId> {
        let id = self.declare_function(name, Linkage::Local, &signature(params, returns))?;
        self.build_body(id, fill).map(|()| id)
    }

    /// Builds a function that has been declared. `fill` gets its parameters and gives its results,
    /// or `()` for zeros.
    pub fn build_body<R: Operands>(
        &mut self,
        id: FuncId,
        fill: impl FnOnce(&mut Body, &[Value]) -> R,
    ) -> Result<()> {
        self.build(id, |module, builder, params| {
            let returns = builder.func.signature.returns.clone();
            let mut body = Body {
                results: returns
                    .iter()
                    .map(|it| builder.declare_var(it.value_type))
                    .collect(),
                module,
                builder,
                id,
                params: params.to_vec(),
                frames: Vec::new(),
                temporaries: Vec::new(),
                typed: FxHashMap::default(),
                locks: 0,
                location: SourceLoc::default(),
                error: None,
            };
            let results = fill(&mut body, params);
            if body.is_open() {
                body.exit(results);
            }
            body.error.map_or(Ok(()), Err)
        })
    }

    /// Gives the module a kernel's BTF, from which [`Body::read`] and [`Body::argument`] take their
    /// types. The object still runs on other kernels.
    pub fn set_kernel_types(&mut self, kernel: impl Into<Arc<Btf>>) {
        self.shared.kernel = Some(kernel.into());
        self.shared.structs.clear();
    }
}

impl<'f> Deref for Body<'_, 'f> {
    type Target = FunctionBuilder<'f>;

    fn deref(&self) -> &Self::Target {
        self.builder
    }
}

impl DerefMut for Body<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.builder
    }
}

impl Body<'_, '_> {
    /// The function's first parameter, which in a program is its context.
    pub fn context(&mut self) -> Value {
        let first = self.params.first().copied();
        self.number_or_fail(first.ok_or("it has no parameter to be its context"))
    }

    /// Gives what follows this place in the user's source.
    pub fn at_line(&mut self, file: &str, line: u32, text: &str) {
        self.location = self.module.source_location(file, line, 0, text);
        self.builder.set_srcloc(self.location);
    }

    /// Makes the body fail with this cause, unless it has failed already.
    pub fn fail(&mut self, cause: impl Display) {
        let (name, line) = self.module.describe_place(self.id, self.location);
        let line = line.map_or(String::new(), |line| format!("at {line}: "));
        (self.error).get_or_insert_with(|| Error::invalid(name, format!("{line}{cause}")));
    }

    /// An operand as a CLIF value.
    pub fn value(&mut self, operand: impl Operand) -> Value {
        operand.value(self)
    }

    /// Calls a helper, as in `b.helper(Helper::Redirect, (ifindex, 0))`, and gives its result or 0.
    pub fn helper(&mut self, helper: Helper, args: impl Operands) -> Value {
        let args = args.values(self);
        let result = self.call_helper(helper, &args);
        self.resize(result, I64, false)
    }

    /// Calls a function. Each argument is cut or zero-extended to its parameter's type.
    pub fn call(&mut self, function: FuncId, args: impl Operands) -> Vec<Value> {
        if let Err(error) = self.module.note_call(function, self.locks > 0) {
            self.fail(error);
            return Vec::new();
        }
        let callee = self
            .module
            .declare_func_in_func(function, self.builder.func);
        let signature = self.func.dfg.signatures[self.func.dfg.ext_funcs[callee].signature].clone();
        let types = Vec::from_iter(signature.params.iter().map(|it| it.value_type));
        let args = args.values(self);
        let args = self.fit(args, &types, "arguments");
        let call = self.ins().call(callee, &args);
        self.inst_results(call).to_vec()
    }

    /// Compares two operands. The narrower is extended as `relation` implies, and with zeros for equality.
    pub fn test(&mut self, left: impl Operand, relation: IntCC, right: impl Operand) -> Value {
        let both = [self.value(left), self.value(right)];
        let [a, b] = both.map(|it| self.type_of(it));
        let ty = if a.bits() > b.bits() { a } else { b };
        let [left, right] = both.map(|it| self.resize(it, ty, relation != relation.unsigned()));
        self.ins().icmp(relation, left, right)
    }

    fn type_of(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    fn resize(&mut self, value: Value, ty: Type, is_signed: bool) -> Value {
        match self.type_of(value) {
            from if from == ty || !from.is_int() || !ty.is_int() => value,
            from if from.bits() > ty.bits() => self.ins().ireduce(ty, value),
            _ if is_signed => self.ins().sextend(ty, value),
            _ => self.ins().uextend(ty, value),
        }
    }

    fn word(&mut self, operand: impl Operand) -> Value {
        let value = self.value(operand);
        self.resize(value, I64, false)
    }

    fn fit(&mut self, mut values: Vec<Value>, types: &[Type], what: &str) -> Vec<Value> {
        if values.len() != types.len() {
            self.fail(format!(
                "{} {what} are given where {} are wanted",
                values.len(),
                types.len()
            ));
            values.resize_with(types.len(), || self.value(0));
        }
        (values.into_iter().zip(types))
            .map(|(value, &ty)| self.resize(value, ty, false))
            .collect()
    }

    fn or_fail<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|cause| self.fail(cause)).ok()
    }

    fn number_or_fail(&mut self, result: Result<Value, impl Display>) -> Value {
        self.or_fail(result).unwrap_or_else(|| self.value(0))
    }
}

/// Why a method failed.
type Failure = Box<dyn std::error::Error>;
