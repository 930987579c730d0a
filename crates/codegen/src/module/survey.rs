//! One look at every instruction of a function: what it calls, and whether it may trap.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, ExternalName, InstructionData, Opcode, Value, ValueList, types};

use super::floats;
use crate::abi::MOST_INLINE_BYTES;
use crate::clif::scopes::resumption;
use crate::clif::{check, constant, instructions, is_safe_divisor, name_of, same_types};
use crate::job::{Callees, Calls, Member};
use crate::unit::{Callee, Control, Environment, Intrinsic, UnitFunction};
use crate::{BpfIsa, CompileError, Division, ErrorKind};

/// Checks a function, and takes it in.
pub(super) fn admit(
    mut function: UnitFunction,
    isa: &BpfIsa,
    environment: &dyn Environment,
) -> Result<Member, CompileError> {
    check::verify(&function.name, &function.body, &isa.flags)?;
    function.body.dfg.resolve_all_aliases();
    let callees = super::arena::place_casts(&mut function, isa, environment)?;
    let mut calls = Calls::new(&mut function, callees, isa, environment)?;
    if floats::occur_in(&function.body) {
        floats::remove(&mut function, &mut calls.callees)?;
        calls = Calls::new(&mut function, calls.callees, isa, environment)?;
    }
    let mut member = Member::new(function, calls);
    if member.calls.has_scopes {
        member.tells_causes = super::scopes::prepare(&mut member)?;
    }
    Ok(member)
}

impl Calls {
    /// Also makes each indirect call of a known function a direct one. The `callees` are known already.
    pub(super) fn new(
        function: &mut UnitFunction,
        callees: Callees,
        isa: &BpfIsa,
        environment: &dyn Environment,
    ) -> Result<Self, CompileError> {
        let UnitFunction {
            name, body: func, ..
        } = function;
        let mut calls = Self {
            callees,
            ..Self::default()
        };
        let (mut addresses, mut resumes) = (Vec::new(), false);
        let mut next_block = func.layout.entry_block();
        while let Some(block) = next_block {
            next_block = func.layout.next_block(block);
            let mut next_inst = func.layout.first_inst(block);
            while let Some(inst) = next_inst {
                next_inst = func.layout.next_inst(inst);
                make_direct(func, inst);
                check::instruction(func, inst).map_err(|cause| {
                    CompileError::at(name, func, inst, ErrorKind::Unsupported, cause)
                })?;
                match func.dfg.insts[inst] {
                    InstructionData::Call { func_ref, .. } => {
                        match calls.resolve(name, func, inst, func_ref, environment)? {
                            Some(Callee::Local(index)) => calls.direct.push(index),
                            Some(Callee::Helper { helper, .. }) => {
                                calls.makes_tail_call |= helper.control == Control::TailCalls;
                                calls.calls_back |= helper.control == Control::CallsBack;
                            }
                            None
                            | Some(Callee::Intrinsic(
                                Intrinsic::AlignedCopy(_)
                                | Intrinsic::AlignedMove(_)
                                | Intrinsic::AlignedFill(_),
                            )) => {
                                let size = func
                                    .dfg
                                    .inst_args(inst)
                                    .last()
                                    .and_then(|&size| constant(func, size));
                                calls.needs_routine |=
                                    size.is_none_or(|size| size > MOST_INLINE_BYTES);
                            }
                            Some(Callee::Intrinsic(
                                Intrinsic::EnterScope | Intrinsic::LeaveScope,
                            )) => calls.has_scopes = true,
                            Some(Callee::Intrinsic(Intrinsic::Float(_))) => {
                                calls.needs_routine = true
                            }
                            Some(_) => {}
                        }
                    }
                    InstructionData::UnaryGlobalValue { global_value, .. } => {
                        if let ir::GlobalValueData::Symbol { name: symbol, .. } =
                            &func.global_values[global_value]
                            && let Some(Err(cause)) =
                                name_of(func, symbol).map(|symbol| environment.symbol(&symbol))
                        {
                            return Err(CompileError::at(
                                name,
                                func,
                                inst,
                                ErrorKind::Invalid,
                                cause,
                            ));
                        }
                    }
                    InstructionData::FuncAddr { func_ref, .. } => {
                        if let Some(Callee::Local(index)) =
                            calls.resolve(name, func, inst, func_ref, environment)?
                        {
                            addresses.push((func.dfg.first_result(inst), index));
                        }
                    }
                    InstructionData::Binary {
                        opcode: opcode @ (Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem),
                        args: [_, divisor],
                    } => {
                        calls.needs_routine |= func.dfg.value_type(divisor) == types::I128;
                        calls.traps |= isa.division == Division::Trapping
                            && !is_safe_divisor(func, opcode, divisor);
                    }
                    InstructionData::Trap { .. }
                        if resumption(func, &calls.callees, inst).is_some() =>
                    {
                        resumes = true
                    }
                    data => calls.traps |= data.opcode().can_trap(),
                }
            }
        }
        // Until the function is unwound, a cleanup seems to be reached even if nothing traps.
        calls.traps |= resumes && !calls.has_scopes;
        if !addresses.is_empty() {
            calls.find_callbacks(func, addresses);
        }
        Ok(calls)
    }

    fn find_callbacks(&mut self, func: &ir::Function, addresses: Vec<(Value, usize)>) {
        // For each value that is used: whether any use may call it at once.
        let mut is_run_now = SecondaryMap::<Value, Option<bool>>::new();
        for inst in instructions(func) {
            let defers = match func.dfg.insts[inst] {
                InstructionData::Call { func_ref, .. } => match self.callees[func_ref] {
                    Some(Callee::Helper { helper, .. }) => helper.control == Control::Defers,
                    callee => matches!(callee, Some(Callee::External { .. })),
                },
                _ => false,
            };
            for value in func.dfg.inst_values(inst) {
                *is_run_now[value].get_or_insert(false) |= !defers;
            }
        }
        for (address, index) in addresses {
            match is_run_now[address] {
                Some(true) => self.callbacks.push(index),
                Some(false) => self.deferred.push(index),
                None => {}
            }
        }
    }

    fn resolve(
        &mut self,
        name: &str,
        func: &ir::Function,
        inst: ir::Inst,
        func_ref: ir::FuncRef,
        environment: &dyn Environment,
    ) -> Result<Option<Callee>, CompileError> {
        let data = &func.dfg.ext_funcs[func_ref];
        if self.callees[func_ref].is_none() && !matches!(data.name, ExternalName::LibCall(_)) {
            let error = |kind, cause| CompileError::at(name, func, inst, kind, cause);
            let signature = &func.dfg.signatures[data.signature];
            check::signature(signature).map_err(|cause| error(ErrorKind::Unsupported, cause))?;
            let callee = name_of(func, &data.name).ok_or_else(|| {
                error(
                    ErrorKind::Invalid,
                    format!("{func_ref} does not name a function"),
                )
            })?;
            self.callees[func_ref] = Some(
                environment
                    .callee(&callee, signature)
                    .map_err(|cause| error(ErrorKind::Invalid, cause))?,
            );
        }
        Ok(self.callees[func_ref])
    }
}

fn make_direct(func: &mut ir::Function, inst: ir::Inst) {
    let dfg = &mut func.dfg;
    let InstructionData::CallIndirect {
        opcode, sig_ref, ..
    } = dfg.insts[inst]
    else {
        return;
    };
    let args = dfg.inst_args(inst).to_vec();
    if let Some(source) = args
        .first()
        .and_then(|&callee| dfg.value_def(callee).inst())
        && let InstructionData::FuncAddr { func_ref, .. } = dfg.insts[source]
        && same_types(
            &dfg.signatures[sig_ref],
            &dfg.signatures[dfg.ext_funcs[func_ref].signature],
        )
    {
        let opcode = if opcode == Opcode::CallIndirect {
            Opcode::Call
        } else {
            Opcode::ReturnCall
        };
        dfg.insts[inst] = InstructionData::Call {
            opcode,
            func_ref,
            args: ValueList::from_slice(&args[1..], &mut dfg.value_lists),
        };
    }
}
