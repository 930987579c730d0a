//! What the statements of assembly do.

use cranelift_bpf::Intrinsic;
use cranelift_bpf::codegen::ir::{self, AtomicRmwOp, InstBuilder, MemFlagsData, Opcode, types};

use super::Contents;
use super::listing::{Destination, Line, Listing};
use super::operands::Operands;
use super::syntax::{Condition, Expression, Place, Register, Source, Statement, Test};
use crate::error::{Cause, Outcome};
use crate::ir::{Access, BinaryOp, GlobalId, Ordering, ValueId};
use crate::translate::call::{Values, helper};
use crate::translate::control::Edge;
use crate::translate::word::{Scalar, Word};
use crate::translate::{Translator, UNREACHABLE};

/// The registers that hold the arguments of a call are r1 to this one.
const LAST_ARGUMENT: usize = 5;

/// An access is in assembly so that it happens as it is written.
const AS_WRITTEN: Access = Access {
    alignment: 1,
    is_volatile: true,
    ordering: Ordering::NotAtomic,
};

pub(super) struct Machine<'m, 'a> {
    translator: &'m mut Translator<'a>,
    listing: &'m Listing<'m>,
    operands: &'m Operands,
    /// The targets of an `asm goto`. Other assembly has none.
    exits: &'m [Edge],
    /// The block that starts at each line, and after the last, if one does.
    blocks: Vec<Option<ir::Block>>,
    /// Whether an operand or an earlier line gives each register a value.
    is_set: Vec<bool>,
    /// The index of the line at hand.
    at: usize,
}

impl<'m, 'a> Machine<'m, 'a> {
    pub(super) fn new(
        translator: &'m mut Translator<'a>,
        listing: &'m Listing<'m>,
        operands: &'m Operands,
        exits: &'m [Edge],
    ) -> Self {
        Self {
            translator,
            listing,
            operands,
            exits,
            blocks: vec![None; listing.lines.len() + 1],
            is_set: vec![false; operands.register_count()],
            at: 0,
        }
    }

    /// What the outputs' registers hold at the end.
    pub(super) fn run(mut self, mut contents: Contents) -> Outcome<Contents> {
        let zero = self.translator.constant(Scalar::Int(64), 0);
        for (index, content) in contents.iter().enumerate() {
            if self.translator.registers.len() == index {
                let register = self.translator.builder.declare_var(types::I64);
                self.translator.registers.push(register);
            }
            self.set(index, content.unwrap_or(zero).value);
            self.is_set[index] = content.is_some();
        }
        self.make_blocks()?;

        let mut goes_on = true;
        for at in 0..self.blocks.len() {
            self.at = at;
            let is_end = at == self.listing.lines.len();
            if goes_on && (self.blocks[at].is_some() || is_end && !self.exits.is_empty()) {
                self.jump(Destination::Line(at));
            }
            if let Some(block) = self.blocks[at] {
                self.translator.builder.switch_to_block(block);
            }
            if !is_end {
                goes_on = self.statement()?;
            }
        }
        for &block in self.blocks.iter().flatten() {
            self.translator.builder.seal_block(block);
        }
        for output in &self.operands.outputs {
            contents[output.register] = Some(Word::pointer(self.get(output.register)));
        }
        Ok(contents)
    }

    fn make_blocks(&mut self) -> Outcome<()> {
        let mut starts_block = vec![false; self.blocks.len()];
        for (at, line) in self.listing.lines.iter().enumerate() {
            starts_block[at + 1] |= matches!(line.statement, Statement::Jump(..) | Statement::Exit);
            if let Statement::Jump(_, target) = line.statement
                && let Destination::Line(to) =
                    self.listing.destination(at, target, self.operands)?
            {
                starts_block[to] = true;
            }
        }
        starts_block[self.listing.lines.len()] &= self.exits.is_empty();
        let builder = &mut self.translator.builder;
        let mut last = builder.current_block().expect("a block is being filled");
        for (block, _) in self.blocks.iter_mut().zip(starts_block).filter(|it| it.1) {
            let new = *block.insert(builder.create_block());
            builder.func.layout.insert_block_after(new, last);
            last = new;
        }
        Ok(())
    }

    fn line(&self) -> &'m Line<'m> {
        &self.listing.lines[self.at]
    }

    /// Translates the line at hand, and says whether its block goes on.
    fn statement(&mut self) -> Outcome<bool> {
        match self.line().statement {
            Statement::Assign(register, expression) => {
                let word = self.expression(register, expression)?;
                let value = self.translator.extended(word, types::I64, false);
                self.check(register.index < self.is_set.len(), "")?;
                self.set(register.index, value);
            }
            Statement::Store(place, source) => {
                let (base, word) = (self.read(place.base, 64)?, self.source(source, place.bits)?);
                (self.translator).store_piece(base.value, place.offset.into(), word, AS_WRITTEN);
            }
            Statement::Atomic(op, place, register) => self.atomic(op, place, register)?,
            Statement::Jump(condition, target) => {
                self.branch(
                    condition,
                    self.listing.destination(self.at, target, self.operands)?,
                )?;
                return Ok(false);
            }
            Statement::CallHelper(number) => self.call_helper(number)?,
            Statement::CallFunction(name) => self.call_function(name)?,
            Statement::Exit => {
                let returns = self.translator.builder.func.signature.returns.clone();
                let values = self.registers_as(0..=0, &returns)?;
                self.translator.builder.ins().return_(&values);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn expression(&mut self, to: Register, expression: Expression) -> Outcome<Word> {
        let ty = Scalar::Int(to.bits);
        Ok(match expression {
            Expression::Move(source) => self.source(source, to.bits)?,
            Expression::Binary(op, source) => {
                let (x, y) = (self.read(to, to.bits)?, self.source(source, to.bits)?);
                self.translator.integer_binary(op, x, y)
            }
            Expression::Negate(from) => {
                let x = self.read(from, to.bits)?;
                Word::new(ty, self.translator.unary(Opcode::Ineg, x.value))
            }
            Expression::SignExtend(from, bits) => {
                let x = self.read(from, bits)?;
                self.translator.convert(x, ty, true)
            }
            Expression::Swap(from, bits, order) => match self.read(from, bits)? {
                x if order == Some(self.translator.body.module.endianness) => x,
                x => self.translator.integer_unary(Opcode::Bswap, x)?,
            },
            Expression::Load(place) => {
                let (base, narrow) = (self.read(place.base, 64)?.value, Scalar::Int(place.bits));
                let value =
                    (self.translator).load_piece(base, place.offset.into(), narrow, AS_WRITTEN);
                (self.translator).convert(Word::new(narrow, value), ty, place.is_signed)
            }
            Expression::Symbol(name) => self.translator.word(ValueId(self.global(name)?.0))?,
        })
    }

    fn atomic(&mut self, op: BinaryOp, place: Place, register: Register) -> Outcome<()> {
        let op = match op {
            BinaryOp::Add => AtomicRmwOp::Add,
            BinaryOp::And => AtomicRmwOp::And,
            BinaryOp::Or => AtomicRmwOp::Or,
            BinaryOp::Xor => AtomicRmwOp::Xor,
            _ => return Err(self.line().refusal("")),
        };
        let (base, x) = (self.read(place.base, 64)?, self.read(register, place.bits)?);
        let address = self.translator.displaced(base.value, place.offset.into());
        let ins = self.translator.builder.ins();
        ins.atomic_rmw(x.ty.clif(), MemFlagsData::trusted(), op, address, x.value);
        Ok(())
    }

    fn branch(&mut self, condition: Condition, to: Destination) -> Outcome<()> {
        let (taken, next) = (self.edge(to), self.edge(Destination::Line(self.at + 1)));
        match condition {
            // Macros put a jump to itself where control must never come.
            Condition::Always if to == Destination::Line(self.at) => {
                self.translator.builder.ins().trap(UNREACHABLE);
            }
            Condition::Always => self.jump(to),
            Condition::OutOfBudget => {
                let can_loop = (self.translator).call_for_value(Intrinsic::CanLoop, &[], types::I8);
                self.translator.branch(can_loop, &next, &taken);
            }
            Condition::Holds(test, x, y) => {
                let (x, y) = (self.read(x, x.bits)?, self.source(y, x.bits)?);
                let holds = match test {
                    Test::Compare(condition) => self.translator.compare(condition, x, y),
                    Test::SharesBits => self.translator.integer_binary(BinaryOp::And, x, y),
                };
                self.translator.branch(holds.value, &taken, &next);
            }
        }
        Ok(())
    }

    fn edge(&self, to: Destination) -> Edge {
        match to {
            Destination::Label(label) => self.exits[label].clone(),
            Destination::Line(line) => match self.blocks[line] {
                Some(block) => (block, Vec::new()),
                None => self.exits[0].clone(),
            },
        }
    }

    fn jump(&mut self, to: Destination) {
        let (block, args) = self.edge(to);
        self.translator.builder.ins().jump(block, &args);
    }

    /// A helper gets the registers up to the last that has been set for it.
    fn call_helper(&mut self, number: i64) -> Outcome<()> {
        let last = (1..=LAST_ARGUMENT).rfind(|&index| self.is_set[index]);
        let args: Values = (1..=last.unwrap_or(0)).map(|it| self.get(it)).collect();
        let results = (self.translator).call_as_is(helper(number)?, &args, &[types::I64]);
        self.finish_call(&results)
    }

    fn call_function(&mut self, name: &str) -> Outcome<()> {
        let (function, signature) = self.translator.function(self.global(name)?)?;
        let args = self.registers_as(1..=LAST_ARGUMENT, &signature.params)?;
        let call = self.translator.builder.ins().call(function, &args);
        self.finish_call(&Values::from(self.translator.builder.inst_results(call)))
    }

    fn finish_call(&mut self, results: &[ir::Value]) -> Outcome<()> {
        self.is_set[..=LAST_ARGUMENT].fill(false);
        if let &[result] = results {
            self.check_fit(fits_register(self.translator.type_of(result)))?;
            let value = self.translator.resize(result, types::I64, false);
            self.set(0, value);
        }
        Ok(())
    }

    /// The first of `registers`, as arguments or results.
    fn registers_as(
        &mut self,
        mut registers: impl Iterator<Item = usize>,
        params: &[ir::AbiParam],
    ) -> Outcome<Values> {
        let values = params.iter().map(|param| {
            let index = registers.next().filter(|_| fits_register(param.value_type));
            self.check_fit(index.is_some())?;
            let register = Register {
                index: index.unwrap_or(0),
                bits: 64,
            };
            Ok(self.read(register, param.value_type.bits())?.value)
        });
        values.collect()
    }

    fn global(&self, name: &str) -> Outcome<GlobalId> {
        let module = self.translator.body.module;
        let found = module
            .global_ids()
            .find(|&id| module.global(id).name == name);
        found.ok_or_else(|| Cause::Undefined(name.into()))
    }

    fn source(&mut self, source: Source, bits: u32) -> Outcome<Word> {
        match source {
            Source::Register(register) => self.read(register, bits),
            Source::Immediate(it) => Ok(self.translator.constant(Scalar::Int(bits), it as u128)),
        }
    }

    /// The low bits of a register.
    fn read(&mut self, register: Register, bits: u32) -> Outcome<Word> {
        let is_set = self.is_set.get(register.index) == Some(&true);
        self.check(is_set, ", which reads a register that it has not set,")?;
        let whole = Word::pointer(self.get(register.index));
        Ok(self.translator.convert(whole, Scalar::Int(bits), false))
    }

    fn get(&mut self, index: usize) -> ir::Value {
        let register = self.translator.registers[index];
        self.translator.builder.use_var(register)
    }

    fn set(&mut self, index: usize, value: ir::Value) {
        let register = self.translator.registers[index];
        self.translator.builder.def_var(register, value);
        self.is_set[index] = true;
    }

    fn check_fit(&self, fits: bool) -> Outcome<()> {
        self.check(fits, ", whose values do not fit its registers,")
    }

    fn check(&self, holds: bool, why: &str) -> Outcome<()> {
        holds.then_some(()).ok_or_else(|| self.line().refusal(why))
    }
}

fn fits_register(ty: ir::Type) -> bool {
    ty.is_int() && ty.bits() <= 64
}
