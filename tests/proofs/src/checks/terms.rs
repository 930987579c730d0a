//! The simplifier keeps a term's value, and the solver reads a term as the evaluator does.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;

use crate::solver::{Solver, Verdict, test};
use crate::term::{Assignment, Op, Tape, Term, interesting};

const SIMPLIFIED_TERMS: u64 = 40_000;
const ENCODED_TERMS: u64 = 400;

/// Makes each term twice: as it is written, and simplified.
struct Generator {
    rng: Rng,
    /// Many rewrites need one term in two places.
    earlier: Vec<[Term; 2]>,
}

impl Generator {
    fn random(seed: u64) -> [Term; 2] {
        let mut generator = Generator {
            rng: Rng::with_seed(seed),
            earlier: Vec::new(),
        };
        let width = generator.width();
        generator.term(width, 4)
    }

    fn width(&mut self) -> u32 {
        [1, 2, 3, 4, 4, 8, 8, 32, 64, 128][self.rng.usize(..10)]
    }

    fn term(&mut self, width: u32, depth: u32) -> [Term; 2] {
        let earlier = self.earlier.iter().filter(|pair| pair[0].width() == width);
        let earlier = self.rng.choice(earlier.copied().collect::<Vec<_>>());
        if let Some(pair) = earlier.filter(|_| self.rng.u32(..4) == 0) {
            return pair;
        }
        let (op, widths) = match self.rng.u32(..if depth == 0 { 2 } else { 14 }) {
            0 => return [Term::constant(width, interesting(&mut self.rng, width)); 2],
            1 => {
                let name = Term::variable("x", self.rng.usize(..2), 128);
                return [
                    Term::literal(Op::Extract(0), width, &[name]),
                    name.low(width),
                ];
            }
            2..=4 if width > 1 => {
                let low = self.rng.u32(1..width);
                (Op::Concat, vec![low, width - low])
            }
            2..=4 => (
                [Op::Eq, Op::Less][self.rng.usize(..2)],
                vec![self.width(); 2],
            ),
            5 | 6 => {
                let whole = self.width().max(width);
                (Op::Extract(self.rng.u32(..=whole - width)), vec![whole])
            }
            7 if self.rng.bool() => (Op::Fill, vec![1]),
            7 => (Op::Not, vec![width]),
            8 => (Op::Ite, vec![1, width, width]),
            _ => {
                use Op::*;
                let ops = [And, Or, Xor, Add, Add, Sub, Mul, Div, Rem, Shl, Shr, Sar];
                (ops[self.rng.usize(..ops.len())], vec![width; 2])
            }
        };
        let args = widths.into_iter().map(|width| {
            let depth = self.rng.u32(..depth).max(self.rng.u32(..depth));
            self.term(width, depth).into()
        });
        let (written, simplified): (Vec<Term>, Vec<Term>) =
            args.collect::<Vec<(Term, Term)>>().into_iter().unzip();
        let pair = [
            Term::literal(op, width, &written),
            Term::new(op, width, &simplified),
        ];
        self.earlier.push(pair);
        pair
    }
}

pub fn simplifier(_: &mut Solver) -> Result<String> {
    for seed in 0..SIMPLIFIED_TERMS {
        let same = Term::literal(Op::Eq, 1, &Generator::random(seed));
        ensure!(
            test(same, 16).is_none(),
            "simplifying changes the term of seed {seed}"
        );
    }
    Ok(format!(
        "{SIMPLIFIED_TERMS} random terms keep their values when simplified"
    ))
}

pub fn encoding(solver: &mut Solver) -> Result<String> {
    for seed in 0..ENCODED_TERMS {
        let inputs = Assignment::random(seed);
        // With each input replaced by its value, the solver has only to evaluate.
        let mut terms: Vec<Term> = Vec::new();
        let tape = Tape::new(&Generator::random(seed)[..1]);
        for step in &tape.steps {
            let args: Vec<Term> = step.args.iter().map(|&arg| terms[arg]).collect();
            terms.push(match step.op {
                Op::Input(_) => step.term.like(inputs.value(step.term)),
                op => Term::literal(op, step.width, &args),
            });
        }
        let agrees = |term: Term| Term::literal(Op::Eq, 1, &[term, term.like(inputs.value(term))]);
        let all = terms
            .into_iter()
            .map(agrees)
            .reduce(|a, b| Term::literal(Op::And, 1, &[a, b]));
        if !matches!(
            solver.prove_exactly(all.expect("a term has a step")),
            Ok(Verdict::Proved)
        ) {
            bail!("the solver gives another value to the term of seed {seed}");
        }
    }
    Ok(format!(
        "{ENCODED_TERMS} random terms have the same values in the solver"
    ))
}
