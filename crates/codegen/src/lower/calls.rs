//! Calls: of the unit's functions, of the backend's routines, and of the kernel.

use cranelift_bpf_asm::AluOp;
use cranelift_codegen::ir::types::{I32, I64, I128};
use cranelift_codegen::ir::{self, ExternalName, Value};

use super::abi::{Reader, Words, declared_form, word_facts};
use super::{Lower, Lowered, rules};
use crate::abi::{Convention, Interface, Routine};
use crate::analysis::needs::Form;
use crate::clif::name_of;
use crate::clif::scopes::intrinsic;
use crate::facts::Outcome;
use crate::mir::{Addr, Args, CallKind, Constant, Op, SlotId, VReg};
use crate::unit::{CallResult, Callee, Intrinsic};
use crate::value::{Known, Pointee, Range};
use crate::{ErrorKind, RelocationTarget};

/// A call of one of the unit's functions, whose results have not been read.
#[derive(Clone, Copy)]
pub(super) struct Started {
    convention: Convention,
    in_r0: Option<VReg>,
    area: Option<SlotId>,
}

impl Lower<'_> {
    pub(super) fn emit_call(
        &mut self,
        kind: CallKind,
        args: &[VReg],
        result: Option<(Known, Pointee)>,
    ) -> Option<VReg> {
        let dst = result.map(|(known, pointee)| self.mir.new_result(known, pointee));
        self.mir.push(Op::Call {
            kind,
            dst,
            args: Args::new(args),
        });
        dst
    }

    /// Calls a function of the unit, and passes its trap on, unless `%caught` comes next.
    fn call_local(
        &mut self,
        index: usize,
        convention: Convention,
        words: &[VReg],
        (returns, is_trusted): (&[ir::AbiParam], bool),
    ) -> Option<Words> {
        let (passed, in_area) = words.split_at(convention.words_passed());
        let mut args = Words::from(passed);
        let area = convention
            .uses_area()
            .then(|| self.mir.temporary_slot(convention.area_size() as u32));
        if let Some(area) = area {
            for (word, &reg) in (passed.len()..).zip(in_area) {
                self.store_word(Addr::Slot(area, convention.argument_offset(word)), reg);
            }
            args.push(self.mir.constant(Constant::Stack(area, 0)));
        }
        let on_stack = Words::from_iter(args.drain(usize::from(convention.argument_registers())..));
        for (place, word) in (1..).zip(on_stack) {
            self.store_word(Addr::Argument(-8 * place), word);
        }

        let kind = CallKind::Linked(self.mir.reference(RelocationTarget::Function(index)));
        let known = match convention.reports_traps {
            true if self.job.tells_causes => Some(Known::NOTHING),
            true => Some(Known::visible(Range::unsigned(1))),
            false => word_facts(returns, is_trusted).next(),
        };
        let in_r0 = self.emit_call(kind, &args, known.map(|known| (known, Pointee::UNKNOWN)));
        let started = Started {
            convention,
            in_r0,
            area,
        };
        let status = in_r0.filter(|_| convention.reports_traps);
        let next = self
            .source_inst
            .and_then(|call| self.func.layout.next_inst(call));
        if let Some(next) = next.filter(|&it| {
            intrinsic(self.func, &self.job.calls.callees, it) == Some(Intrinsic::Caught)
        }) {
            self.cause = Some(status.unwrap_or_else(|| self.mir.int(I64, 0)));
            self.started
                .insert(self.func.dfg.first_result(next), started);
            return None;
        }
        if let Some(status) = status {
            let trapped = self.mir.boolean_cond(status);
            self.cause = Some(status);
            self.trap_when(trapped);
        }
        Some(self.collect(started, returns, is_trusted))
    }

    pub(super) fn collect(
        &mut self,
        call: Started,
        returns: &[ir::AbiParam],
        is_trusted: bool,
    ) -> Words {
        let mut results = Words::from_iter(call.in_r0.filter(|_| !call.convention.reports_traps));
        if let Some(area) = call.area {
            for (word, known) in (1..).zip(word_facts(returns, is_trusted).skip(results.len())) {
                results.push(
                    self.load_word(Addr::Slot(area, call.convention.result_offset(word)), known),
                );
            }
        }
        results
    }

    pub(super) fn call_routine(&mut self, routine: Routine, words: &[VReg]) -> Words {
        let signature = routine.signature();
        let (index, convention) = (
            routine.index(self.job.interfaces.len()),
            Convention::new(&signature, false),
        );
        (self.call_local(index, convention, words, (&signature.returns, true)))
            .expect("no routine traps, so no call of one is caught")
    }

    fn call_outside(
        &mut self,
        kind: CallKind,
        result: CallResult,
        signature: &ir::Signature,
        args: &[Value],
    ) -> Words {
        if Convention::new(signature, false).uses_area() {
            self.fail(ErrorKind::Unsupported, "a function outside the module takes at most five 64-bit arguments, and gives at most one result");
            return Words::new();
        }
        let words = self.words_of(args, &signature.params, Reader::Outside);
        let pointee = match (result, kind) {
            (CallResult::Memory, _) => Pointee::LOOKUP,
            (_, CallKind::Helper { .. }) => Pointee::NOT_CONTEXT,
            _ => Pointee::UNKNOWN,
        };
        let known = match kind {
            CallKind::Helper { number, .. }
                if (self.job.environment.prototype(number))
                    .is_some_and(|it| it.outcome == Outcome::Verdict) =>
            {
                Known::hidden(Range::unsigned(32))
            }
            _ => Known::NOTHING,
        };
        let returned = self.emit_call(
            kind,
            &words,
            signature.returns.first().map(|_| (known, pointee)),
        );
        let masked = |reg| {
            if result == CallResult::Bool {
                rules::constructor_alu_imm(self, &AluOp::And, I32, reg, 1)
            } else {
                reg
            }
        };
        returned.map(masked).into_iter().collect()
    }

    /// Gives the words of the results, unless the call is refused, or they are collected later.
    fn call_words(&mut self, callee: ir::FuncRef, args: &[Value]) -> Option<Words> {
        let data = &self.func.dfg.ext_funcs[callee];
        let signature = &self.func.dfg.signatures[data.signature];
        let words = match (self.job.calls.callees[callee], &data.name) {
            (Some(Callee::Local(index)), _) => {
                let Interface {
                    convention,
                    is_internal,
                    ..
                } = self.job.interfaces[index];
                let reader = if is_internal {
                    Reader::Static
                } else {
                    Reader::Outside
                };
                let words = self.words_of(args, &signature.params, reader);
                self.call_local(index, convention, &words, (&signature.returns, is_internal))?
            }
            (
                Some(Callee::Helper {
                    number,
                    result,
                    helper,
                }),
                _,
            ) => self.call_outside(CallKind::Helper { number, helper }, result, signature, args),
            (Some(Callee::External { result }), name) => {
                let kind = CallKind::Linked(
                    self.mir
                        .reference(RelocationTarget::Symbol(name_of(self.func, name)?)),
                );
                self.call_outside(kind, result, signature, args)
            }
            (Some(Callee::Intrinsic(intrinsic)), _) => self.intrinsic(intrinsic, signature, args),
            (None, &ExternalName::LibCall(libcall)) => {
                self.library_call(libcall, 1, signature, args)
            }
            (None, _) => return None,
        };
        self.error.is_none().then_some(words)
    }

    pub(super) fn call(&mut self, callee: ir::FuncRef, args: &[Value]) {
        let Some(inst) = self.source_inst else { return };
        let results = self.func.dfg.inst_results(inst);
        if let Some(cond) = self.fused_loop_budget(callee, inst) {
            self.values[results[0]] = Lowered::Cond(cond);
        } else if let Some(words) = self.call_words(callee, args) {
            self.define_words(results, &words);
        }
    }

    pub(super) fn tail_call(&mut self, callee: ir::FuncRef, args: &[Value]) {
        let Some(words) = self.call_words(callee, args) else {
            return;
        };
        let is_entry = self.job.interface.is_entry;
        let mut words = words.into_iter();
        let mut results = Words::new();
        for param in &self.func.signature.returns {
            let form = if is_entry {
                Some(Form::Zero)
            } else {
                declared_form(param)
            };
            match (param.value_type, form) {
                (I128, _) => results.extend(words.by_ref().take(2)),
                (ty, Some(form)) => {
                    results.extend(words.next().map(|word| self.extend(form, ty, word)))
                }
                (_, None) => results.extend(words.next()),
            }
        }
        self.return_words(results);
    }

    pub(super) fn address_of_function(&mut self, callee: ir::FuncRef) -> VReg {
        let target = match self.job.calls.callees[callee] {
            Some(Callee::Local(index)) => Some(RelocationTarget::Function(
                self.job.interfaces[index].as_callback,
            )),
            Some(Callee::External { .. }) => {
                name_of(self.func, &self.func.dfg.ext_funcs[callee].name)
                    .map(RelocationTarget::Symbol)
            }
            _ => None,
        };
        let Some(target) = target else {
            self.fail(
                ErrorKind::Unsupported,
                "helpers, intrinsics and library calls have no address",
            );
            return self.mir.int(I64, 0);
        };
        let reference = self.mir.reference(target);
        self.mir.constant(Constant::Address(reference))
    }
}
