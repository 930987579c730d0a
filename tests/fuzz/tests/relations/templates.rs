//! Indices and loops of the forms that the backend knows, and forms that differ from those by a word or two.

use std::collections::HashSet;

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::formula::{Number, Writer, evaluate, inputs, vary};
use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..12_000;
const PACKETS: usize = 250;
const MOST_TURNS: usize = 300;
const MOST_ENDLESS: usize = 4;

/// Each has checks, and after `@` an index. A loop comes between them: `from` gives its variables,
/// and `round` those of the next turn. Either may have a test and a second list, after `or`.
/// It goes on `while` a test holds before the index is used, or `again` if one holds after.
const TEMPLATES: &[&str] = &[
    // Shares and multiples.
    "ult a b @ udiv imul a N b",
    "ule a b @ udiv imul a N b",
    "sge a 0, slt a b, slt b 999 @ sdiv imul a N b",
    "ult byte a byte b @ udiv imul zeros byte a N zeros byte b",
    "ult a b, ule c N @ udiv imul c a b",
    "uge a b, ult a c @ udiv imul isub a b N isub c b",
    "sge a b, slt a c @ udiv imul isub a b N isub c b",
    "ult a N @ imul udiv a b b",
    "ult a N @ isub a urem a b",
    "ult a N @ isub a band a b",
    "ult a N @ isub a if ult a b a b",
    "ult a udiv N b @ imul a b",
    "ule a udiv N b @ imul b a",
    "ult zeros byte a udiv N zeros byte b @ imul byte a byte b",
    "ult a zeros udiv byte N byte b @ imul a zeros byte b",
    "ult zeros byte a b @ udiv imul zeros byte a N b",
    "ule b 3 @ ushr a isub -1 b",
    "ule a N, ne urem a 4 0 @ udiv a 4",
    "ule a N, ugt band a 3 0 @ a",
    "sge a 0, sle a N, sgt srem a 2 0 @ a",
    // Records whose size is a variable.
    "ule imul a b N, ult c a @ imul c b",
    "ule a 12, ule b 12, ule imul a b N, ule c a @ imul b c",
    "ule a 12, ule b 12, ule imul a b N, ult c a, ne b 0 @ iadd imul c b isub b 1",
    "ule b 12, ule a udiv N b, ult c a @ iadd imul c b isub b 1",
    "ule a 12, ule b 12, ule imul a b N, ult c b from 0 while ult x a round iadd x 1 @ iadd imul x b c",
    "ule a 12, ule b 12, ule imul a b N, ult c b from 0, c while ult x a round iadd x 1, iadd y b @ y",
    "ule a 12, ule b 12, ule imul a b N from a, 0 while ne x 0 round iadd x -1, iadd y b @ y",
    // Cuts and clamps.
    "ule a N, ult b zeros byte a @ b",
    "sge a -N, slt a 99 @ isub a smin a N",
    "sge a -99, slt a N @ isub smax a -N a",
    // One test for two numbers.
    "ult bor a b N @ iadd a b",
    "ult bor bor a b c N @ a",
    "ult umax a b N @ b",
    "sge a 0, slt smax a b N @ a",
    "ult if ugt a b a b N @ a",
    "sge b 0, sle if slt a b b a N @ b",
    // Windows.
    "uge a b, ult a iadd b N @ isub a b",
    "sge a b, sle a iadd b N @ isub a b",
    "ule isub c b N, uge a b, ult a c @ isub a b",
    "ule a c, uge a isub c N @ isub a isub c N",
    "ule isub b a N from a while ult x b round iadd x 1 @ isub x a",
    "ule isub b a N from a while ne x b round iadd x 1 @ isub x a",
    "ule isub b a N, ne a b from a again ne x b round iadd x 1 @ isub x a",
    "ule isub b a N from a again ne x b round iadd x 1 @ band x 7",
    "ule isub b a N from a again ne y b round iadd x 1, x @ isub x a",
    "ule isub a b N from a while ne x b round iadd x -1 @ band x 7",
    "ule c N from a while slt x iadd a c round iadd x 1 @ band x 7",
    "from a or ugt isub b a N, iadd b -N while ne x b round iadd x 1 @ band x 7",
    "ule a N from iadd a -1 while ult x a round iadd x -1 @ x",
    // Rings.
    "ult b N from band a N-1 while ne x b round band iadd x 1 N-1 @ x",
    "ult b N from a again ne x b round band isub x 3 N-1 @ band x 7",
    "ult b N from a while ne x b round urem iadd x 1 N @ band x 7",
    "ult a N, ult b N from a while ne x b round srem iadd x 1 N @ x",
    "ult b N from a while ne zeros byte x b round urem iadd signs byte x 1 N @ band x 7",
    "ult a N, ult b N from a while ne x b round if eq iadd x 1 N 0 iadd x 1 @ x",
    "ult a N, ult b N from a while ne x b round iadd x 1 or uge x N-1, 0 @ x",
    // Uneven steps.
    "ult a N from a while sgt x 0 round isub x band x isub 0 x @ x",
    "from a while ne x 0 round bxor x band x isub 0 x @ urem x 7",
    "ult a 200 from a while ne x 0 round isub x umin x N @ x",
    "ult a 200 from a while ne x 0 round isub x if ult x N x N @ x",
    "from a or ult b c, b while ne x 0 round udiv x 10 @ urem x 10",
    "from a, b while ne y 0 round y, urem x y @ band x 7",
    "from a, b again ne y 0 round y, srem x y @ band x 7",
    // What rises in some turns only.
    "ule b N from 0, 0 while ult x b round iadd x 1, iadd y 1 or eq urem x a 1, iadd x 1, y @ y",
    "from 0, 0 again ult x N round iadd x 1, iadd y 2 or ult x a, iadd x 1, y @ y",
    "ule a N from a, 0 while ne x 0 round ushr x 1, iadd y band x 1 @ y",
    "ule a N from a, 0 again ugt x 0 round udiv x 3, iadd y 1 @ y",
    // Two that move together, by steps that differ from path to path.
    "ule a N from a, 0 while uge x 2 round iadd x -2, iadd y 2 or ult y b, iadd x -1, iadd y 1 @ y",
    "ule a N from a, 0 while uge x 2 round iadd x -2, iadd y 4 or ult y b, iadd x -1, iadd y 2 @ y",
    "ule b N from 0 while ne x b round iadd x 1 or ult x a, isub x -1 @ x",
];

/// The variables that an edge passes, or those of `other` if its test holds.
#[derive(Debug)]
struct Ways {
    usual: Vec<String>,
    other: Option<(String, Vec<String>)>,
}

#[derive(Debug)]
struct Case {
    ty: Type,
    branches: bool,
    checks: Vec<String>,
    from: Ways,
    before: Option<String>,
    after: Option<String>,
    round: Option<Ways>,
    index: String,
}

fn list(text: &str) -> Vec<String> {
    let parts = text.split(',').filter(|it| !it.trim().is_empty());
    parts.map(Into::into).collect()
}

impl Ways {
    fn new(text: &str) -> Self {
        let three = |mut all: Vec<String>| {
            all.resize(3, "0".into());
            all
        };
        let (usual, other) = text.split_once(" or ").unzip();
        Self {
            usual: three(list(usual.unwrap_or(text))),
            other: other.map(list).map(|mut it| (it.remove(0), three(it))),
        }
    }

    fn take(&self, letters: &mut [Number; 6], ty: Type) -> Option<()> {
        let chosen = match &self.other {
            Some((test, other)) if evaluate(test, letters)?.bits != 0 => other,
            _ => &self.usual,
        };
        let before = *letters;
        for (letter, formula) in letters[3..].iter_mut().zip(chosen) {
            *letter = Number::new(evaluate(formula, &before)?.bits, ty);
        }
        Some(())
    }

    fn write(
        &self,
        b: &mut FunctionBuilder,
        writer: &mut Writer,
        variables: [Variable; 3],
        to: Block,
    ) {
        let pass = |b: &mut FunctionBuilder, mut writer: Writer, formulas: &[String]| {
            for (variable, formula) in variables.into_iter().zip(formulas) {
                let value = writer.write(b, formula, b.func.dfg.value_type(writer.letters[0]));
                b.def_var(variable, value);
            }
            b.ins().jump(to, &[]);
            writer
        };
        let Some((test, formulas)) = &self.other else {
            *writer = pass(b, writer.clone(), &self.usual);
            return;
        };
        let (test, [other, usual]) = (
            writer.write(b, test, I8),
            [(); 2].map(|()| b.create_block()),
        );
        b.ins().brif(test, other, &[], usual, &[]);
        for (block, formulas) in [(other, formulas), (usual, &self.usual)] {
            b.switch_to_block(block);
            pass(b, writer.clone(), formulas);
        }
    }
}

impl Case {
    /// What it does, unless it traps, or goes on for long without repeating itself.
    fn run(&self, inputs: [u64; 3]) -> Option<Run> {
        let mut letters =
            std::array::from_fn(|it| Number::new(*inputs.get(it).unwrap_or(&0), self.ty));
        let holds = |test: &String, letters: &[Number]| Some(evaluate(test, letters)?.bits != 0);
        for check in &self.checks {
            holds(check, &letters).filter(|&it| it)?;
        }
        self.from.take(&mut letters, self.ty)?;
        let (mut offsets, mut states, mut addend) = (Vec::new(), HashSet::new(), Some(0));
        while self
            .before
            .as_ref()
            .map_or(Some(true), |it| holds(it, &letters))?
        {
            if !states.insert(letters.map(|it| it.bits)) {
                addend = None;
                break;
            }
            offsets.push(Number::new(evaluate(&self.index, &letters)?.bits, self.ty).signed());
            let Some(round) = &self.round else { break };
            round
                .take(&mut letters, self.ty)
                .filter(|()| offsets.len() < MOST_TURNS)?;
            if !self
                .after
                .as_ref()
                .map_or(Some(true), |it| holds(it, &letters))?
            {
                break;
            }
        }
        let packet = inputs.map(u64::to_le_bytes).concat();
        Some(Run {
            packet,
            offsets,
            addend,
        })
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let text = vary(
            &random.choice(TEMPLATES).unwrap().replace(',', " ,"),
            random,
        );
        let mut rest = text.as_str();
        let [index, round, after, before, from] =
            ["@", "round", "again", "while", "from"].map(|word| {
                let (head, tail) = rest.split_once(word)?;
                rest = head;
                Some(tail)
            });
        Self {
            ty: [I8, I16, I32, I32, I64, I64][random.usize(..6)],
            branches: random.bool(),
            checks: list(rest),
            from: Ways::new(from.unwrap_or_default()),
            before: before.map(Into::into),
            after: after.map(Into::into),
            round: round.map(Ways::new),
            index: index.unwrap().into(),
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let all = (0..PACKETS).filter_map(|_| self.run(inputs(self.ty, random)));
        let (mut runs, endless): (Vec<_>, Vec<_>) = all.partition(|it| it.addend.is_some());
        runs.extend(endless.into_iter().take(MOST_ENDLESS));
        runs
    }

    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let packet = table::packet(b, context, 24);
        let mut writer = Writer::new(b, packet, self.ty, self.branches);
        let [zero, nothing] = [self.ty, I64].map(|it| b.ins().iconst(it, 0));
        let (variables, sum) = (
            [zero; 3].map(|it| table::variable(b, it)),
            table::variable(b, nothing),
        );
        let [header, latch, exit] = [(); 3].map(|()| b.create_block());
        let require = |b: &mut FunctionBuilder, writer: &mut Writer, test: &str| {
            let (test, next) = (writer.write(b, test, I8), b.create_block());
            b.ins().brif(test, next, &[], exit, &[]);
            b.switch_to_block(next);
        };
        let enter = |b: &mut FunctionBuilder, writer: &mut Writer, block| {
            b.switch_to_block(block);
            writer
                .letters
                .splice(3.., variables.map(|it| b.use_var(it)));
        };
        writer.letters.extend([zero; 3]);
        self.checks
            .iter()
            .for_each(|it| require(b, &mut writer, it));
        self.from.write(b, &mut writer, variables, header);

        enter(b, &mut writer, header);
        self.before
            .iter()
            .for_each(|it| require(b, &mut writer, it));
        let (index, base) = (writer.write(b, &self.index, self.ty), b.address_of(table));
        let index = writer.resized(b, index, I64, true);
        let pointer = b.ins().iadd(base, index);
        let byte = b.ins().uload8(
            I64,
            MemFlagsData::new().with_notrap(),
            pointer,
            shift as i32,
        );
        let earlier = b.use_var(sum);
        let total = b.ins().iadd(earlier, byte);
        b.def_var(sum, total);
        match (&self.round, &self.after) {
            (None, _) => _ = b.ins().jump(exit, &[]),
            (Some(round), None) => round.write(b, &mut writer, variables, header),
            (Some(round), Some(test)) => {
                round.write(b, &mut writer, variables, latch);
                enter(b, &mut writer, latch);
                require(b, &mut writer, test);
                b.ins().jump(header, &[]);
            }
        }
        b.switch_to_block(exit);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.0 == "accesses")
    }
}

#[test]
fn a_form_that_is_nearly_safe_is_not_taken_for_safe() {
    crate::check_all(SEEDS, table::check::<Case>);
}
