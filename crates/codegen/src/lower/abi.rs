//! Parameters, results and traps, by the convention in `crate::abi`.

use cranelift_bpf_asm::Size;
use cranelift_codegen::ir::types::{I32, I64, I128};
use cranelift_codegen::ir::{self, AbiParam, ArgumentExtension, Value};
use smallvec::SmallVec;

use super::{Lower, Lowered};
use crate::RelocationTarget;
use crate::abi::Interface;
use crate::analysis::needs::Form;
use crate::build::Cond;
use crate::clif::scopes;
use crate::mir::{Addr, CallKind, ENTRY, Exit, Op, Rank, Src, VReg};
use crate::value::{Known, Pointee, Range};

pub(super) type Words = SmallVec<[VReg; 6]>;

/// Who gets an argument or a result, which decides the form of a narrow one with no attribute.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    /// A function that may read the whole register.
    Outside,
    /// A function that the verifier enters or returns to with all that it knows.
    Static,
    UnknownCaller,
}

pub(super) fn declared_form(param: &AbiParam) -> Option<Form> {
    match param.extension {
        ArgumentExtension::None => None,
        ArgumentExtension::Uext => Some(Form::Zero),
        ArgumentExtension::Sext => Some(Form::Sign),
    }
    .filter(|_| param.value_type.bits() < 64)
}

/// What is known of each word of some parameters. Only our own code is `trusted` to extend them.
pub(super) fn word_facts(params: &[AbiParam], trusted: bool) -> impl Iterator<Item = Known> + '_ {
    params.iter().flat_map(move |param| {
        let bits = param.value_type.bits();
        let known = match declared_form(param).filter(|_| trusted) {
            None => Known::NOTHING,
            Some(Form::Zero) => Known::visible(Range::unsigned(bits)),
            Some(Form::Sign) => Known::NOTHING.sign_extend(bits),
        };
        std::iter::repeat_n(known, if bits > 64 { 2 } else { 1 })
    })
}

impl Lower<'_> {
    pub(super) fn load_word(&mut self, addr: Addr<VReg>, known: Known) -> VReg {
        let dst = self.mir.new_result(known, Pointee::UNKNOWN);
        let load = self.mir.push(Op::Load {
            size: Size::DW,
            signed: false,
            dst,
            addr,
        });
        load.is_readonly = matches!(addr, Addr::Reg(..));
        // The verifier takes no load of a stack argument after a call.
        load.is_volatile = matches!(addr, Addr::Argument(_));
        dst
    }

    pub(super) fn store_word(&mut self, addr: Addr<VReg>, word: VReg) {
        let store = self.mir.push(Op::Store {
            size: Size::DW,
            addr,
            src: Src::Reg(word),
        });
        store.is_volatile = matches!(addr, Addr::Argument(_));
    }

    pub(super) fn define_words(&mut self, values: &[Value], words: &[VReg]) {
        let mut words = words.iter();
        for &value in values {
            let lowered = Lowered::from_words(self.func.dfg.value_type(value), || {
                *words.next().expect("a word for each of the signature's")
            });
            self.define(value, lowered);
        }
    }

    pub(super) fn words_of(
        &mut self,
        values: &[Value],
        params: &[AbiParam],
        reader: Reader,
    ) -> Words {
        let mut words = Words::new();
        for (&value, param) in values.iter().zip(params) {
            if param.value_type == I128 {
                words.extend(self.pair_of(value));
                continue;
            }
            let reg = self.reg_of(value);
            let ty = param.value_type;
            words.push(match (declared_form(param), reader) {
                (Some(form), _) => self.extend(form, ty, reg),
                (None, Reader::Outside) => self.extend(Form::Zero, ty, reg),
                (None, Reader::Static) => self.for_word_jumps(ty, reg),
                (None, Reader::UnknownCaller) => reg,
            });
        }
        words
    }

    pub(super) fn receive_arguments(&mut self, entry: ir::Block) {
        let Interface {
            convention,
            is_internal,
            ..
        } = self.job.interface;
        let (params, alignments) = (&self.func.signature.params, self.job.alignments);
        let mut facts = params.chunks(1).enumerate().flat_map(|(index, param)| {
            let align = alignments.get(index).filter(|&&align| align > 1);
            let aligned = align.map(|&align| Known::aligned(align.into(), 0));
            word_facts(param, is_internal).map(move |known| aligned.unwrap_or(known))
        });
        let mut words = Words::new();
        let of_area = convention.uses_area().then_some(Known::NOTHING);
        let registers = usize::from(convention.argument_registers());
        for (index, known) in facts
            .by_ref()
            .take(convention.words_passed())
            .chain(of_area)
            .enumerate()
        {
            words.push(match index.checked_sub(registers) {
                None => self.mir.new_param(ENTRY, known, Pointee::UNKNOWN),
                Some(place) => self.load_word(Addr::Argument(8 * (place as i16 + 1)), known),
            });
        }
        if let Some(area) = of_area.and_then(|_| words.pop()) {
            self.caller_area = Some(area);
            for known in facts {
                words.push(self.load_word(
                    Addr::Reg(area, convention.argument_offset(words.len())),
                    known,
                ));
            }
        }
        self.define_words(self.func.dfg.block_params(entry), &words);
    }

    pub(super) fn return_from_function(&mut self, values: &[Value]) {
        let interface = self.job.interface;
        let mut returns: SmallVec<[AbiParam; 2]> = self.func.signature.returns.as_slice().into();
        if interface.is_entry {
            returns
                .iter_mut()
                .for_each(|param| param.extension = ArgumentExtension::Uext);
        }
        let reader = if interface.has_known_callers() {
            Reader::Static
        } else {
            Reader::UnknownCaller
        };
        let words = self.words_of(values, &returns, reader);
        self.return_words(words);
    }

    pub(super) fn return_words(&mut self, mut words: Words) {
        let Interface {
            convention,
            must_set_r0,
            ..
        } = self.job.interface;
        if convention.reports_traps || (words.is_empty() && must_set_r0) {
            words.insert(0, self.mir.int(I32, 0));
        }
        if let Some(area) = self.caller_area {
            for (index, &word) in words.iter().enumerate().skip(1) {
                self.store_word(Addr::Reg(area, convention.result_offset(index)), word);
            }
        }
        self.mir.end_block(Exit::Return(words.first().copied()));
    }

    pub(super) fn trap_when(&mut self, cond: Cond) {
        let cause = self.cause.take();
        if cond == Cond::FALSE {
            return;
        }
        let reports_traps = self.job.interface.convention.reports_traps;
        let tells_cause = reports_traps && self.job.tells_causes;
        let is_shared = !tells_cause && !self.job.isa.keeps_lines_apart;
        let target = self.trap_block.filter(|_| is_shared).unwrap_or_else(|| {
            let block = self.mir.ssa.new_block(Rank::LAST);
            let resume = std::mem::replace(&mut self.mir.at.block, block);
            let status = match reports_traps {
                true if tells_cause => cause.unwrap_or_else(|| self.own_cause()),
                true => self.mir.int(I32, 1),
                false => self.trap_result(),
            };
            if self.job.function.throws {
                self.throw();
            }
            self.mir.end_block(Exit::Return(Some(status)));
            std::mem::replace(&mut self.mir.at.block, resume)
        });
        self.trap_block = Some(target);
        self.mir.leave_if(cond, target);
        self.mir.assume(!cond);
    }

    /// The return that follows is never reached, but a function may not end in a call.
    fn throw(&mut self) {
        if let Some(name) = self.job.environment.thrower() {
            let kind = CallKind::Linked(self.mir.reference(RelocationTarget::Symbol(name)));
            let result = self.mir.int(I64, self.job.function.trap_value as u64);
            self.emit_call(kind, &[result], None);
        }
    }

    fn own_cause(&mut self) -> VReg {
        let code = self
            .source_inst
            .and_then(|inst| self.func.dfg.insts[inst].trap_code());
        let code = code.unwrap_or(ir::TrapCode::INTEGER_DIVISION_BY_ZERO);
        self.mir.int(
            I64,
            scopes::cause(code, self.mir.at.location, self.job.environment),
        )
    }

    fn trap_result(&mut self) -> VReg {
        let value = self.job.function.trap_value as u64;
        match self.func.signature.returns.first() {
            Some(param) if param.value_type.bits() < 64 => {
                let result = self.mir.int(param.value_type, value);
                let form = declared_form(param).filter(|_| !self.job.interface.is_entry);
                self.extend(form.unwrap_or(Form::Zero), param.value_type, result)
            }
            _ => self.mir.int(I64, value),
        }
    }
}
