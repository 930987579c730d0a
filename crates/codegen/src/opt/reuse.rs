//! Finds an earlier result for a repeated expression, where that costs no bound and no spill.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::{I8, I16, I32};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};
use rustc_hash::FxHashMap;

use super::body::{Atom, Body};
use crate::analysis::sharing::Sharing;
use crate::clif::{operands_of, unextended};
use crate::mir::BlockId;

/// How many values of a condition are looked at, to see what it checks.
const MOST_CHECKED: usize = 16;

#[derive(PartialEq, Eq, Hash)]
struct Expression(Opcode, Type, [Atom; 2]);

#[derive(Clone, Copy)]
struct Earlier {
    value: Value,
    block: BlockId,
    time: u32,
}

/// Each time is a count of instructions.
#[derive(Clone, Copy, Default)]
struct History {
    /// When it was made or last used, and how many of its uses have come.
    last_use: u32,
    uses: u32,
    checked: u32,
    /// When it was last checked at any width.
    register_checked: u32,
}

pub(super) struct Reuse {
    computed: FxHashMap<Expression, Earlier>,
    history: SecondaryMap<Value, History>,
    /// What has been compared since the last check.
    compared: Vec<Value>,
    sharing: Sharing,
    time: u32,
    /// When the current block began.
    block_start: u32,
}

impl Reuse {
    pub fn new(body: &Body) -> Self {
        let mut history = SecondaryMap::new();
        history.resize(body.func.dfg.num_values());
        Self {
            computed: FxHashMap::default(),
            history,
            compared: Vec::new(),
            sharing: Sharing::default(),
            time: 1,
            block_start: 1,
        }
    }

    pub fn note_block(&mut self) {
        self.block_start = self.time;
    }

    /// Whether a value that the block's predecessors pass on may be kept until now.
    pub fn may_keep_passed(&mut self) -> bool {
        self.sharing.extends(self.block_start, self.time)
    }

    pub fn note_uses(&mut self, body: &Body, inst: Inst) {
        self.time += 1;
        for &value in body.func.dfg.inst_args(inst) {
            let history = &mut self.history[value];
            (history.last_use, history.uses) = (self.time, history.uses + 1);
        }
        if let Some(&result) = body.func.dfg.inst_results(inst).first() {
            self.history[result].last_use = self.time;
        }
    }

    /// Notes that a jump on `tested` may tell the verifier of the values that it was computed from.
    pub fn note_check(&mut self, body: &Body, tested: Value) {
        self.time += 1;
        let mut done = self.compared.len();
        let most = done + MOST_CHECKED;
        self.compared.push(tested);
        while let Some(&value) = self.compared.get(done).filter(|_| done < most) {
            done += 1;
            match body.definition(unextended(body.func, value)) {
                Some(&InstructionData::IntCompare { args, .. }) => self.note_compared(body, args),
                Some(InstructionData::Binary {
                    opcode: Opcode::Band | Opcode::Bor | Opcode::Bxor,
                    args,
                }) if body.greatest(value) <= 1 => self.compared.extend(args),
                _ => {}
            }
        }
        for value in self
            .compared
            .drain(..)
            .filter(|&value| body.int(value).is_none())
        {
            self.history[value].checked = self.time;
            self.history[unextended(body.func, value)].register_checked = self.time;
        }
    }

    /// A test for a carry gives no bound.
    fn note_compared(&mut self, body: &Body, [a, b]: [Value; 2]) {
        let is_term = |term, sum| {
            operands_of(body.func, sum, Opcode::Iadd).is_some_and(|it| it.contains(&term))
        };
        if !is_term(a, b) && !is_term(b, a) {
            self.compared.extend([a, b]);
        }
    }

    /// A callee may test its arguments, or give the result of a test, and may yet be inlined.
    pub fn note_call(&mut self, body: &Body, call: Inst) {
        let args = body.func.dfg.inst_args(call);
        args.iter().for_each(|&arg| self.note_check(body, arg));
        self.compared.extend(args);
    }

    pub fn is_checked(&self, body: &Body, value: Value) -> bool {
        self.history[unextended(body.func, value)].register_checked > 0
    }

    /// A low part of `value` that has been checked since the whole was.
    pub fn checked_part(&self, body: &Body, block: BlockId, value: Value) -> Option<Value> {
        let types = [I32, I16, I8]
            .into_iter()
            .take_while(|_| self.is_checked(body, value));
        let parts = types.filter_map(|ty| {
            self.computed
                .get(&Expression(Opcode::Ireduce, ty, [body.atom(value); 2]))
        });
        parts
            .filter(|it| body.graph.cfg.dominates(it.block, block))
            .map(|it| it.value)
            .find(|&it| self.history[it].checked > self.history[value].checked)
    }

    /// Whether `value` may be kept until now, in place of `instead`.
    pub fn may_keep(&mut self, body: &Body, value: Value, instead: Value) -> bool {
        let History { last_use, uses, .. } = self.history[value];
        // The verifier must see a check and a use on one register, whatever that costs.
        let is_checked = self.is_checked(body, value);
        let has_bound = is_checked && !is_only_compared(body, instead);
        // Each round would keep a few more of a rule's cheap terms, so they are left to lowering.
        let is_term =
            is_checked && matches!(body.definition(value), Some(InstructionData::Binary { .. }));
        let may_keep = has_bound
            || uses < body.uses[value]
            || body.is_placeless(value)
            || (!is_term && self.sharing.extends(last_use, self.time));
        if may_keep {
            self.history[value].last_use = self.time;
        }
        may_keep
    }

    /// An earlier value that is equal to the result of `inst`. If there is none, that is noted.
    pub fn earlier_result(&mut self, body: &Body, block: BlockId, inst: Inst) -> Option<Value> {
        let (data, result) = (body.func.dfg.insts[inst], body.func.dfg.first_result(inst));
        let operands = match data {
            InstructionData::Unary { arg, .. } => [arg, arg],
            InstructionData::Call { .. } => [body.cast_address(inst)?; 2],
            // A packet check that fails takes the range from its register.
            InstructionData::Binary {
                args: [base, by], ..
            } if body.as_sum(result).is_some()
                && body.int(by).is_some()
                && (body.is_loaded_word(base) || body.as_sum(base).is_some()) =>
            {
                return None;
            }
            InstructionData::Binary { args, .. } => args,
            // A comparison is made where it is tested, and would only keep its operands alive.
            InstructionData::IntCompare { args, .. } => {
                self.note_compared(body, args);
                return None;
            }
            _ => return None,
        };
        let atoms = operands.map(|operand| body.atom(operand));
        let expression = Expression(data.opcode(), body.ty(result), atoms);
        if let Some(&earlier) = self.computed.get(&expression)
            && body.graph.cfg.dominates(earlier.block, block)
            && (data.opcode().is_call()
                || !operands
                    .into_iter()
                    .any(|it| self.is_outdated(body, earlier, it)))
            && self.may_keep(body, earlier.value, result)
        {
            return Some(earlier.value);
        }
        let (value, time) = (result, self.time);
        self.history[result].last_use = time;
        self.computed
            .insert(expression, Earlier { value, block, time });
        None
    }

    /// The verifier does not carry a new bound of an operand over to what was computed before.
    fn is_outdated(&self, body: &Body, earlier: Earlier, operand: Value) -> bool {
        let register = unextended(body.func, operand);
        let checked = self.history[register].register_checked;
        let was_itself_checked = register == unextended(body.func, earlier.value)
            && self.history[earlier.value].checked == checked
            && self.history[operand].checked <= earlier.time;
        checked > earlier.time && !was_itself_checked
    }
}

/// Whether the one use of `value` is a comparison that follows it closely.
pub(super) fn is_only_compared(body: &Body, value: Value) -> bool {
    let dfg = &body.func.dfg;
    let following = std::iter::successors(dfg.value_def(value).inst(), |&inst| {
        body.func.layout.next_inst(inst)
    });
    let mut following = following.take(10);
    // What a rule has just made stands for the result of the instruction after it.
    let is_used = |it: &Value| body.uses[*it] > 0 && body.int(*it).is_none();
    let used = following.find_map(|inst| dfg.inst_results(inst).first().copied().filter(is_used));
    used.is_some_and(|value| {
        body.uses[value] == 1
            && following.any(|inst| matches!(dfg.insts[inst], InstructionData::IntCompare { args, .. } if args.contains(&value)))
    })
}
