//! Inline assembly, by what it means: its registers become variables, and its statements CLIF.

mod listing;
mod machine;
mod operands;
mod syntax;

use cranelift_bpf::Intrinsic;
use cranelift_bpf::codegen::ir::{InstBuilder, types::I64};

use self::listing::{Listing, without_comments};
use self::machine::Machine;
use self::operands::{Operands, mismatch};
use self::syntax::{Condition, Expression, Source, Statement, Test};
use super::Translator;
use super::arena::spelt_cast;
use super::integer::is_signed;
use super::word::{Scalar, Word, Words, parts};
use crate::error::{Outcome, unsupported};
use crate::ir::{Access, Assembly, BlockId, Call, CastOp, Op, Ordering, TypeId, ValueId};

/// What each register holds, by its index.
type Contents = Vec<Option<Word>>;

impl Translator<'_> {
    /// `ty` is the type of the result.
    pub(super) fn assembly(&mut self, code: &Assembly, call: &Call, ty: TypeId) -> Outcome<Words> {
        let operands = Operands::new(self.body, code, call)?;
        if operands.labels > 0 {
            return Err(mismatch());
        }
        self.spend(code.text.len() + code.constraints.len())?;
        let text = operands.expand(&without_comments(&code.text))?;
        if let Some(cast) = spelt_cast(&text)
            && let ([(register, input)], [output]) = (&operands.inputs[..], &operands.outputs[..])
            && output.register == *register
        {
            let (mut contents, x) = (vec![None; operands.register_count()], self.pointer(*input)?);
            contents[*register] = Some(Word::pointer(self.call_for_value(cast, &[x], I64)));
            return self.outputs(&operands, &contents, ty);
        }
        let listing = Listing::parse(&text)?;
        let contents = match listing.lines.iter().all(|it| does_nothing(it.statement)) {
            true => self.barrier(&operands)?,
            false => {
                let inputs = self.inputs(&operands, &listing, false)?;
                Machine::new(self, &listing, &operands, &[]).run(inputs)?
            }
        };
        self.outputs(&operands, &contents, ty)
    }

    /// An `asm goto`, which goes on to its first target or jumps to another.
    pub(super) fn assembly_goto(
        &mut self,
        code: &Assembly,
        call: &Call,
        from: BlockId,
        targets: &[BlockId],
    ) -> Outcome<()> {
        let operands = Operands::new(self.body, code, call)?;
        if !operands.outputs.is_empty() {
            return Err(unsupported("an `asm goto` with outputs"));
        }
        if operands.labels + 1 != targets.len() {
            return Err(mismatch());
        }
        self.spend(code.text.len() + code.constraints.len())?;
        let text = operands.expand(&without_comments(&code.text))?;
        let listing = Listing::parse(&text)?;
        let inputs = self.inputs(&operands, &listing, true)?;
        let exits = targets.iter().map(|&to| self.edge(from, to));
        let exits = exits.collect::<Outcome<Vec<_>>>()?;
        let args: usize = exits.iter().map(|(_, args)| args.len()).sum();
        self.spend(args.saturating_mul(listing.lines.len()))?;
        if listing.lines.is_empty() {
            self.builder.ins().jump(exits[0].0, &exits[0].1);
            return Ok(());
        }
        let machine = Machine::new(self, &listing, &operands, &exits);
        machine.run(inputs).map(drop)
    }

    /// Assembly that does nothing is there to hide its operands from the optimiser.
    fn barrier(&mut self, operands: &Operands) -> Outcome<Contents> {
        let mut contents = vec![None; operands.register_count()];
        for &(register, input) in &operands.inputs {
            let word = self.register_operand(input)?;
            let value = self.call_for_value(Intrinsic::Opaque, &[word.value], word.ty.clif());
            contents[register] = Some(Word::new(word.ty, value));
        }
        Ok(contents)
    }

    /// Nothing says what a register holds above a narrow operand. It is extended by its sign if the
    /// assembly compares by sign, as its author will have expected.
    fn inputs(
        &mut self,
        operands: &Operands,
        listing: &Listing,
        is_goto: bool,
    ) -> Outcome<Contents> {
        let extends_sign = listing.lines.iter().any(|line| {
            matches!(line.statement, Statement::Jump(Condition::Holds(Test::Compare(test), ..), _)
                if is_signed(test))
        });
        let mut contents = vec![None; operands.register_count()];
        for &(register, input) in &operands.inputs {
            let input = match self.definition(input) {
                // `bpf_cmp_likely` casts to `short` only to keep clang from extending, and counts on
                // the register to hold all the bits.
                Some(&Op::Cast(CastOp::Trunc, whole)) if is_goto => whole,
                _ => input,
            };
            let word = self.register_operand(input)?;
            contents[register] = Some(self.convert(word, Scalar::Int(64), extends_sign));
        }
        Ok(contents)
    }

    fn register_operand(&mut self, id: ValueId) -> Outcome<Word> {
        match self.words(id)?[..] {
            [word] if word.ty.bits() <= 64 => {
                Ok(self.reinterpret(word, Scalar::Int(word.ty.bits())))
            }
            _ => Err(too_wide()),
        }
    }

    /// Stores the outputs that are in memory, and gives the others.
    fn outputs(&mut self, operands: &Operands, contents: &Contents, ty: TypeId) -> Outcome<Words> {
        let (mut types, mut results) = (parts(self.types, ty)?.into_iter(), Words::new());
        for output in &operands.outputs {
            let content = contents[output.register];
            let Some((address, ty)) = output.place else {
                results.push(self.output(content, types.next().ok_or_else(mismatch)?.ty)?);
                continue;
            };
            let access = Access {
                alignment: self.types.alignment(ty),
                is_volatile: false,
                ordering: Ordering::NotAtomic,
            };
            let [part] = parts(self.types, ty)?[..] else {
                return Err(too_wide());
            };
            let (word, address) = (self.output(content, part.ty)?, self.accessed(address)?);
            self.store(address, &[word], ty, access)?;
        }
        Ok(results)
    }

    fn output(&mut self, content: Option<Word>, ty: Scalar) -> Outcome<Word> {
        let bits = match content {
            _ if ty.bits() > 64 => return Err(too_wide()),
            Some(word) => self.convert(word, Scalar::Int(ty.bits()), false),
            None => self.constant(ty, 0),
        };
        Ok(self.reinterpret(bits, ty))
    }
}

fn does_nothing(statement: Statement) -> bool {
    matches!(statement, Statement::Assign(to, Expression::Move(Source::Register(from)))
        if to == from && to.bits == 64)
}

fn too_wide() -> crate::Cause {
    unsupported("an operand of assembly that does not fit a register")
}
