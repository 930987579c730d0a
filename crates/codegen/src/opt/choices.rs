//! The values that comparisons choose among a few constants.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

use super::body::{Atom, Body};
use super::fold::holds;
use super::simplify::Simplifier;
use crate::clif::{is_equality, is_truth, unextended};

/// How many instructions may lie between a test of an order and the comparisons that gave it.
const MOST_LEVELS: u32 = 5;

/// What a value is if one number is less than another, equal to it, and greater.
type ByOrder = [u64; 3];

/// The two numbers that all the comparisons so far are of, and whether they read a sign.
#[derive(Default)]
struct Compared {
    pair: Option<[Value; 2]>,
    is_signed: Option<bool>,
}

/// A select of which one arm is zero.
pub(super) struct Optional {
    pub tested: Value,
    pub is_zero_if: bool,
    pub other: Value,
}

impl Body<'_> {
    pub fn as_optional(&self, choice: Value) -> Option<Optional> {
        let InstructionData::Ternary {
            opcode: Opcode::Select,
            args: [tested, a, b],
        } = *self.definition(choice)?
        else {
            return None;
        };
        let arm = [a, b].into_iter().position(|it| self.int(it) == Some(0))?;
        Some(Optional {
            tested,
            is_zero_if: arm == 0,
            other: [b, a][arm],
        })
    }

    /// What `value` tests, and what it is if that is other than zero and if not. A truth is a choice of 1 or 0.
    pub fn as_choice(&self, value: Value) -> Option<(Value, [Atom; 2])> {
        let truth = match *self.definition(value)? {
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [tested, a, b],
            } => return Some((tested, [a, b].map(|it| self.atom(it)))),
            InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            } if self.ty(value).bits() <= 64 => arg,
            _ => value,
        };
        (self.definition(truth)?.opcode() == Opcode::Icmp).then_some((truth, [1, 0].map(Atom::Int)))
    }

    /// The same, if both are constants, and the choice is made for one use alone.
    pub fn as_two_constants(&self, value: Value) -> Option<(Value, u64, u64)> {
        let (tested, [Atom::Int(a), Atom::Int(b)]) = self.as_choice(value)? else {
            return None;
        };
        (self.uses[value] <= 1 && self.uses[tested] <= 1).then_some((tested, a, b))
    }

    /// What `inst` gives with each number as its one variable operand.
    pub fn results_for(&self, inst: Inst, numbers: [u64; 2]) -> Option<[u64; 2]> {
        let [a, b] = numbers.map(|number| self.fold(inst, |it| self.int(it).or(Some(number))));
        Some([a?, b?])
    }

    fn by_order(&self, value: Value, compared: &mut Compared, levels: u32) -> Option<ByOrder> {
        if let Some(number) = self.int(value) {
            return Some([number; 3]);
        }
        let inst = self.func.dfg.value_def(value).inst()?;
        match self.func.dfg.insts[inst] {
            InstructionData::IntCompare { cond, args, .. } => {
                let pair = compared.pair.get_or_insert(args).map(|it| self.atom(it));
                let cond = match args.map(|it| self.atom(it)) {
                    same if same == pair => cond,
                    [a, b] => Some(cond.swap_args()).filter(|_| [b, a] == pair)?,
                };
                let is_signed = cond != cond.unsigned();
                (is_equality(cond) || *compared.is_signed.get_or_insert(is_signed) == is_signed)
                    .then(|| [0, 1, 2].map(|it| holds(cond, I8, it, 1).into()))
            }
            InstructionData::Unary { .. }
            | InstructionData::Binary { .. }
            | InstructionData::Ternary { .. } => {
                self.result_by_order(inst, compared, levels.checked_sub(1)?)
            }
            _ => None,
        }
    }

    fn result_by_order(&self, inst: Inst, compared: &mut Compared, levels: u32) -> Option<ByOrder> {
        let args = self.func.dfg.inst_args(inst);
        let operands = args.iter().map(|&it| self.by_order(it, compared, levels));
        let operands: SmallVec<[_; 3]> = operands.collect::<Option<_>>()?;
        let [less, equal, greater] = [0, 1, 2].map(|order| {
            self.fold(inst, |value| {
                Some(operands[args.iter().position(|&it| it == value)?][order])
            })
        });
        Some([less?, equal?, greater?])
    }
}

impl Simplifier<'_, '_> {
    /// A truth stays one, and a zero comes second.
    pub fn choice_of(&mut self, ty: Type, mut tested: Value, mut numbers: [u64; 2]) -> Value {
        if let ([0, (1..)], Some(&InstructionData::IntCompare { cond, args, .. })) =
            (numbers, self.body.definition(tested))
        {
            tested = self.compare(cond.complement(), args);
            numbers.reverse();
        }
        if numbers == [1, 0] && self.body.ty(tested) == I8 && is_truth(self.body.func, tested) {
            return self.resized(tested, ty, false);
        }
        let [a, b] = numbers.map(|it| self.int(ty, it));
        let (opcode, args) = (Opcode::Select, [tested, a, b]);
        self.make(InstructionData::Ternary { opcode, args }, ty)
    }

    pub fn compare(&mut self, cond: IntCC, args: [Value; 2]) -> Value {
        let (opcode, ty) = (Opcode::Icmp, self.body.ty(args[0]));
        self.make(InstructionData::IntCompare { opcode, cond, args }, ty)
    }

    /// One comparison of two numbers in place of `test`, if nothing but their order decides that.
    pub fn direct_comparison(&mut self, test: Inst) -> Option<Value> {
        let (body, mut compared) = (&*self.body, Compared::default());
        let tested = unextended(body.func, body.func.dfg.inst_args(test)[0]);
        matches!(
            body.definition(tested)?.opcode(),
            Opcode::Isub | Opcode::Select
        )
        .then_some(())?;
        let outcomes = body.result_by_order(test, &mut compared, MOST_LEVELS)?;
        let is_signed = compared.is_signed == Some(true);
        let cond = IntCC::all().iter().find(|&&cond| {
            (is_equality(cond) || (cond != cond.unsigned()) == is_signed)
                && outcomes == [0, 1, 2].map(|it| holds(cond, I8, it, 1).into())
        });
        Some(match cond {
            Some(&cond) => self.compare(cond, compared.pair?),
            None => self.int(I8, outcomes[0]),
        })
    }
}
