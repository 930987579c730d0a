//! Scopes that give something back, however they end, and the handler of a program's traps.

use std::num::NonZeroU8;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, TrapCode, Value};
use cranelift_frontend::FunctionBuilder;

use super::control::Frame;
use super::{Body, Operands, Place};
use crate::{BpfBuilder, Helper, Intrinsic, KernelIterator};

/// What a handler is told of a trap. Each field is an `i64`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trap {
    /// The number of Cranelift's `TrapCode`, which [`trap_name`] puts into words.
    pub code: Value,
    /// The line of the user's source, or 0.
    pub line: Value,
    /// The bits of the `SourceLoc`, for [`CompiledModule::source_line`](crate::CompiledModule::source_line).
    pub location: Value,
}

/// What the [code](Trap::code) of a trap means, such as "division by zero".
pub fn trap_name(code: u8) -> String {
    match NonZeroU8::new(code).map(TrapCode::from_raw) {
        Some(TrapCode::INTEGER_DIVISION_BY_ZERO) => "division by zero".into(),
        Some(TrapCode::INTEGER_OVERFLOW) => "integer overflow".into(),
        Some(TrapCode::HEAP_OUT_OF_BOUNDS) => "access out of bounds".into(),
        Some(TrapCode::BAD_CONVERSION_TO_INTEGER) => "bad conversion to an integer".into(),
        Some(TrapCode::STACK_OVERFLOW) => "no scratch space".into(),
        _ => format!("trap {code}"),
    }
}

/// A cleanup scope that has begun, and whose cleanup is still to be written.
pub(crate) struct Scope {
    cause: Value,
    cleanup: Block,
}

impl Scope {
    pub fn enter(b: &mut FunctionBuilder) -> Self {
        let cause = b.call_intrinsic(Intrinsic::EnterScope, &[], Some(I64));
        let cause = cause.expect("the call was given a result type");
        let (cleanup, body) = (b.create_block(), b.create_block());
        b.ins().brif(cause, cleanup, &[], body, &[]);
        b.seal_block(cleanup);
        b.seal_block(body);
        b.switch_to_block(body);
        Self { cause, cleanup }
    }

    pub fn leave(b: &mut FunctionBuilder) {
        b.call_intrinsic(Intrinsic::LeaveScope, &[], None);
    }

    /// Ends the current block, and goes to the cleanup. Gives the block for what follows.
    pub fn begin_cleanup(&self, b: &mut FunctionBuilder) -> Block {
        let rest = b.create_block();
        b.ins().jump(rest, &[]);
        b.seal_block(rest);
        b.switch_to_block(self.cleanup);
        rest
    }

    pub fn end_cleanup(self, b: &mut FunctionBuilder, rest: Block) {
        b.call_intrinsic(Intrinsic::ResumeTrap, &[self.cause], None);
        b.ins().trap(TrapCode::unwrap_user(1));
        b.switch_to_block(rest);
    }
}

impl Body<'_, '_> {
    /// Runs `inside`, and then `cleanup`, however that ends: normally, by an exit, or by a trap in it
    /// or in any static function that it calls. The trap then goes on outwards.
    ///
    /// `cleanup` is called once for each way, to write its code. After a trap it sees memory as the
    /// trap left it, but a `Variable` as it was when the scope began. It must not exit.
    pub fn defer<T>(
        &mut self,
        cleanup: impl Fn(&mut Self),
        inside: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let result = self.unless_finished(&cleanup, inside);
        self.scope(cleanup);
        result
    }

    /// Runs `cleanup` only if `inside` does not reach its end.
    pub(super) fn unless_finished<T>(
        &mut self,
        cleanup: impl Fn(&mut Self),
        inside: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let scope = Scope::enter(self);
        self.frames.push(Frame::Cleanup(Vec::new()));
        let result = self.scope(inside);
        let Some(Frame::Cleanup(exits)) = self.frames.pop() else {
            unreachable!("frames nest as the closures do");
        };
        Scope::leave(self);
        let rest = scope.begin_cleanup(self);
        self.scope(&cleanup);
        let mut next = exits.first().map_or(rest, |it| it.1);
        scope.end_cleanup(self, next);
        for (index, &(exit, _)) in exits.iter().enumerate() {
            self.seal_block(next);
            Scope::leave(self);
            self.scope(&cleanup);
            self.leave(exit);
            next = exits.get(index + 1).map_or(rest, |it| it.1);
            self.switch_to_block(next);
        }
        result
    }

    /// Has each later trap of this function, and of the static functions that it calls, run `handler`
    /// after all cleanups. The function then returns its trap value. Call it outside every scope.
    pub fn on_trap(&mut self, handler: impl FnOnce(&mut Self, Trap)) {
        if !self.temporaries.is_empty() {
            return self.fail("a trap handler must be set outside every condition, loop and scope");
        }
        let scope = Scope::enter(self);
        let rest = scope.begin_cleanup(self);
        let low = self.ins().ireduce(I32, scope.cause);
        let line = self.ins().ushr_imm_u(low, 8);
        let trap = Trap {
            code: self.ins().band_imm_u(scope.cause, 0xff),
            line: self.ins().uextend(I64, line),
            location: self.ins().ushr_imm_u(scope.cause, 32),
        };
        self.scope(|b| handler(b, trap));
        scope.end_cleanup(self, rest);
    }

    /// Runs `inside` with the [spin lock](super::Shape::SpinLock) at `lock` held. The functions that
    /// it [calls](Self::call) are inlined, since older kernels allow no call there.
    pub fn locked<T>(&mut self, lock: Place, inside: impl FnOnce(&mut Self) -> T) -> T {
        self.helper(Helper::SpinLock, lock);
        self.locks += 1;
        let result = self.defer(|b| _ = b.helper(Helper::SpinUnlock, lock), inside);
        self.locks -= 1;
        result
    }

    /// Runs `inside` with the pointer to each of an iterator's elements. `args` go to its constructor.
    pub fn for_each<T>(
        &mut self,
        iterator: KernelIterator,
        args: impl Operands,
        inside: impl FnOnce(&mut Self, Value) -> T,
    ) -> T {
        let (state, mut args) = (self.stack_buffer(iterator.state_bytes), args.values(self));
        args.insert(0, state);
        self.call(iterator.new, args);
        let next = |b: &mut Self| {
            let element = b.call(iterator.next, state).first().copied();
            b.number_or_fail(element.ok_or("an iterator's step has no result"))
        };
        self.defer(
            |b| _ = b.call(iterator.destroy, state),
            |b| b.while_with(next, inside),
        )
    }
}
