//! Sends each trap in a cleanup scope to that cleanup. It runs after inlining and the guards, when
//! every trap is there.

use std::borrow::Cow;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::{I64, I128};
use cranelift_codegen::ir::{
    self, AbiParam, Block, BlockArg, Inst, InstBuilder, InstructionData, Opcode, TrapCode, Type,
    Value, ValueList,
};

use super::Result;
use super::optimise::resurvey;
use crate::clif::scopes::{self, Scope, Scopes, intrinsic, resumption};
use crate::clif::{before, edges, import_intrinsic, is_safe_divisor, new_cold_block};
use crate::job::{Callees, Member};
use crate::opt::{self, Surroundings};
use crate::unit::{Callee, Environment, Intrinsic, Role};
use crate::{CompileError, Division, ErrorKind};

/// `may_trap` tells of each of the module's functions whether a call of it may trap.
pub(super) fn unwind(
    member: &mut Cow<Member>,
    around: Surroundings,
    may_trap: &[bool],
) -> Result<()> {
    let tells_callers =
        member.tells_causes && member.function.role == Role::Static && member.calls.traps;
    if !member.calls.has_scopes && !tells_callers {
        return Ok(());
    }
    let member = member.to_mut();
    let (func, callees) = (&mut member.function.body, &mut member.calls.callees);
    let scopes = Scopes::new(func, callees).map_err(|inst| {
        let cause = "the optimiser has mixed up two cleanup scopes";
        CompileError::at(
            &member.function.name,
            func,
            inst,
            ErrorKind::Internal,
            cause,
        )
    })?;
    let mut editor = Editor {
        func,
        callees,
        environment: around.environment,
        tells_causes: member.tells_causes,
    };
    let mut landings: Vec<Option<Block>> = Vec::new();
    for scope in &scopes.all {
        landings.push(editor.open(scope).or_else(|| landings[scope.parent?]));
    }
    // Backwards, so that splitting a block moves few instructions.
    for &(inst, scope) in scopes.insts.iter().rev() {
        let landing = scope.and_then(|scope| landings[scope]);
        if editor.func.layout.inst_block(inst).is_none() {
            continue;
        } else if intrinsic(editor.func, editor.callees, inst) == Some(Intrinsic::LeaveScope) {
            editor.func.layout.remove_inst(inst);
            continue;
        }
        let mut traps = vec![inst];
        if (landing.is_some() || tells_callers) && around.isa.division == Division::Trapping {
            traps.extend(check_division(editor.func, inst).into_iter().rev());
            member
                .checked_divisions
                .extend((traps.len() > 1).then_some(inst));
        }
        if let Some(landing) = landing {
            traps
                .into_iter()
                .for_each(|trap| editor.redirect(trap, landing, may_trap));
        }
    }
    member.function.body.dfg.resolve_all_aliases();
    opt::clean(&mut member.function, &member.calls.callees, around);
    if around.isa.keep_passes {
        (member.log.passes).push(("unwind", member.function.body.to_string()));
    }
    resurvey(member, around, "unwinding")
}

/// Spells out the traps of a division before it.
fn check_division(func: &mut ir::Function, inst: Inst) -> Vec<Inst> {
    let InstructionData::Binary {
        opcode: opcode @ (Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem),
        args: [dividend, divisor],
    } = func.dfg.insts[inst]
    else {
        return Vec::new();
    };
    if is_safe_divisor(func, opcode, divisor) {
        return Vec::new();
    }
    let (ty, mut at) = (func.dfg.value_type(divisor), before(func, inst));
    let mut traps = vec![at.ins().trapz(divisor, TrapCode::INTEGER_DIVISION_BY_ZERO)];
    if opcode == Opcode::Sdiv {
        let least = least_signed(&mut at, ty);
        let differences = [at.ins().bnot(divisor), at.ins().bxor(dividend, least)];
        let any = at.ins().bor(differences[0], differences[1]);
        traps.push(at.ins().trapz(any, TrapCode::INTEGER_OVERFLOW));
    }
    traps
}

fn least_signed(at: &mut FuncCursor, ty: Type) -> Value {
    if ty != I128 {
        return at.ins().iconst(ty, 1 << (ty.bits() - 1));
    }
    let (low, high) = (at.ins().iconst(I64, 0), least_signed(at, I64));
    at.ins().iconcat(low, high)
}

struct Editor<'a> {
    func: &'a mut ir::Function,
    callees: &'a mut Callees,
    environment: &'a dyn Environment,
    tells_causes: bool,
}

impl Editor<'_> {
    /// Gives the block that traps go to. It takes the cause, if any cleanup reads one.
    fn open(&mut self, scope: &Scope) -> Option<Block> {
        let func = &mut *self.func;
        let Some(branch) = scope.branch else {
            func.replace(scope.enter).iconst(I64, 0);
            return None;
        };
        let (cleanup, body) = (edges(func, branch)[0], edges(func, branch)[1]);
        func.dfg.insts[branch] = InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: body,
        };
        let pool = &func.dfg.value_lists;
        let (target, args) = (cleanup.block(pool), Vec::from_iter(cleanup.args(pool)));
        let (landing, location) = (new_cold_block(func), func.srcloc(branch));
        let mut at = FuncCursor::new(func)
            .with_srcloc(location)
            .at_bottom(landing);
        let cause = match self.tells_causes {
            true => at.func.dfg.append_block_param(landing, I64),
            false => at.ins().iconst(I64, 1),
        };
        at.ins().jump(target, &args);
        let result = func.dfg.first_result(scope.enter);
        func.dfg.clear_results(scope.enter);
        func.dfg.change_to_alias(result, cause);
        func.layout.remove_inst(scope.enter);
        Some(landing)
    }

    fn redirect(&mut self, inst: Inst, landing: Block, may_trap: &[bool]) {
        match self.func.dfg.insts[inst] {
            InstructionData::Trap { code, .. } => {
                let cause = match resumption(self.func, self.callees, inst) {
                    Some(resume) => {
                        self.func.layout.remove_inst(resume);
                        self.func.dfg.inst_args(resume)[0]
                    }
                    None => self.cause(inst, code),
                };
                let args = self.passing(cause);
                self.func.replace(inst).jump(landing, &args);
            }
            InstructionData::CondTrap { opcode, arg, code } => {
                let cause = self.cause(inst, code);
                let (args, rest) = (self.passing(cause), self.split_after(inst));
                match opcode {
                    Opcode::Trapz => self.func.replace(inst).brif(arg, rest, &[], landing, &args),
                    _ => self.func.replace(inst).brif(arg, landing, &args, rest, &[]),
                };
            }
            InstructionData::Call {
                opcode: Opcode::Call,
                func_ref,
                ..
            } if matches!(self.callees[func_ref], Some(Callee::Local(index)) if may_trap[index]) => {
                self.catch(inst, func_ref, landing);
            }
            _ => {}
        }
    }

    /// A function that has trapped leaves its results unwritten, so they are read after the test.
    fn catch(&mut self, call: Inst, callee: ir::FuncRef, landing: Block) {
        let (block, rest) = (self.func.layout.inst_block(call), self.split_after(call));
        let dfg = &self.func.dfg;
        let returns = dfg.signatures[dfg.ext_funcs[callee].signature]
            .returns
            .clone();
        let caught = import_intrinsic(
            self.func,
            self.callees,
            Intrinsic::Caught,
            &[],
            &[AbiParam::new(I64)],
        );
        let collect = import_intrinsic(
            self.func,
            self.callees,
            Intrinsic::Collect,
            &[I64],
            &returns,
        );

        let location = self.func.srcloc(call);
        let mut at = FuncCursor::new(self.func).with_srcloc(location);
        at.goto_bottom(block.expect("the call is in the layout"));
        let caught = at.ins().call(caught, &[]);
        let cause = at.func.dfg.first_result(caught);
        let args = Vec::from_iter(self.tells_causes.then_some(BlockArg::Value(cause)));
        at.ins().brif(cause, landing, &args, rest, &[]);

        let results = at.func.dfg.inst_results(call).to_vec();
        at.func.dfg.clear_results(call);
        at.func.dfg.make_inst_results(call, ir::types::INVALID);
        let args = ValueList::from_slice(&[cause], &mut at.func.dfg.value_lists);
        let collect = at.func.dfg.make_inst(InstructionData::Call {
            opcode: Opcode::Call,
            func_ref: collect,
            args,
        });
        (at.func.dfg).make_inst_results_reusing(
            collect,
            ir::types::INVALID,
            results.into_iter().map(Some),
        );
        at.goto_first_insertion_point(rest);
        at.insert_inst(collect);
        self.func.set_srcloc(collect, location);
    }

    fn split_after(&mut self, inst: Inst) -> Block {
        let next = (self.func.layout.next_inst(inst)).expect("a terminator follows");
        let rest = self.func.dfg.make_block();
        self.func.layout.split_block(rest, next);
        rest
    }

    fn cause(&mut self, trap: Inst, code: TrapCode) -> Value {
        let cause = scopes::cause(code, self.func.srcloc(trap), self.environment);
        before(self.func, trap).ins().iconst(I64, cause as i64)
    }

    fn passing(&self, cause: Value) -> Vec<BlockArg> {
        Vec::from_iter(self.tells_causes.then_some(cause.into()))
    }
}
