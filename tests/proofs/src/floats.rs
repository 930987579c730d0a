//! Proves routines for floats against Z3's theory of IEEE 754, for all operands.
//!
//! What is proved is the list of steps that the backend compiles, and that it evaluates for constants.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cranelift_bpf_codegen::internals::{Operation, Operator, Step};

use crate::jobs;

/// The work that one claim may take, in Z3's own units.
const RESOURCE_LIMIT: u64 = 4_000_000_000;

const ZERO: &str = "(_ bv0 64)";

/// A truth about a routine's arguments `a0` and `a1`, and its `result`.
struct Claim {
    routine: String,
    given: String,
    truth: String,
}

#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    sort: &'static str,
}

const SINGLE: Format = Format {
    bits: 32,
    sort: "8 24",
};
const DOUBLE: Format = Format {
    bits: 64,
    sort: "11 53",
};

fn low(bits: u32, word: &str) -> String {
    format!("((_ extract {} 0) {word})", bits - 1)
}

impl Format {
    fn read(self, word: &str) -> String {
        format!("((_ to_fp {}) {})", self.sort, low(self.bits, word))
    }

    fn claim(self, routine: &str, given: &str, truth: String) -> Claim {
        Claim {
            routine: format!("f{}_{routine}", self.bits),
            given: given.into(),
            truth,
        }
    }

    /// The theory's equality tells the zeros apart, and has one NaN.
    fn is_result(self, float: &str) -> String {
        format!("(= {} {float})", self.read("result"))
    }

    fn compare(self) -> Claim {
        let (x, y) = (self.read("a0"), self.read("a1"));
        let relation = [("eq", 1), ("lt", 2), ("gt", 4)].into_iter().fold(
            "(_ bv8 64)".to_owned(),
            |otherwise, (test, bit)| {
                format!("(ite (fp.{test} {x} {y}) (_ bv{bit} 64) {otherwise})")
            },
        );
        self.claim("cmp", "true", format!("(= result {relation})"))
    }

    fn convert(self, to: Format) -> Claim {
        let converted = format!("((_ to_fp {}) RNE {})", to.sort, self.read("a0"));
        self.claim("convert", "true", to.is_result(&converted))
    }

    fn of_integers(self) -> [Claim; 5] {
        let pair = "(concat a1 a0)";
        let forms = [
            ("from_i64", "true", "to_fp", "a0"),
            ("from_u64", "true", "to_fp_unsigned", "a0"),
            ("from_i128", "(bvslt a1 (_ bv0 64))", "to_fp", pair),
            ("from_i128", "(bvsge a1 (_ bv0 64))", "to_fp", pair),
            ("from_u128", "true", "to_fp_unsigned", pair),
        ];
        forms.map(|(routine, given, function, integer)| {
            let converted = format!("((_ {function} {}) RNE {integer})", self.sort);
            self.claim(routine, given, self.is_result(&converted))
        })
    }

    /// The whole part of `a0`, or the nearest integer of the type, or zero for a NaN.
    fn saturated(self, width: u32, is_signed: bool) -> String {
        let x = self.read("a0");
        let greatest = u128::MAX >> (128 - width + u32::from(is_signed));
        let (function, least) = match is_signed {
            true => ("sbv", greatest + 1),
            false => ("ubv", 0),
        };
        // One more than the greatest may not fit in a `u128`.
        let float =
            |number: u128, more| format!("((_ to_fp {}) RNE (+ {number}.0 {more}.0))", self.sort);
        format!(
            "(ite (fp.isNaN {x}) (_ bv0 {width})
             (ite (fp.geq {x} {}) (_ bv{greatest} {width})
             (ite (fp.leq {x} (fp.neg {})) (_ bv{least} {width})
             ((_ fp.to_{function} {width}) RTZ {x}))))",
            float(greatest, 1),
            float(least, 0),
        )
    }

    fn to_integers(self) -> Vec<Claim> {
        let second_is = |value: u32| format!("(= a1 (_ bv{value} 64))");
        let mut claims = Vec::new();
        for width in [8, 16, 32, 64] {
            for (routine, is_signed) in [("to_sint", true), ("to_uint", false)] {
                let (found, wanted) = (low(width, "result"), self.saturated(width, is_signed));
                claims.push(self.claim(
                    routine,
                    &second_is(width),
                    format!("(= {found} {wanted})"),
                ));
            }
        }
        for (is_high, bits) in [(0, "63 0"), (1, "127 64")] {
            for (routine, is_signed) in [("to_i128", true), ("to_u128", false)] {
                let wanted = self.saturated(128, is_signed);
                let truth = format!("(= result ((_ extract {bits}) {wanted}))");
                claims.push(self.claim(routine, &second_is(is_high), truth));
            }
        }
        claims
    }
}

fn claims() -> Vec<Claim> {
    let sum = format!("(fp.add RNE {} {})", SINGLE.read("a0"), SINGLE.read("a1"));
    let mut claims = vec![SINGLE.claim("add", "true", SINGLE.is_result(&sum))];
    for (format, other) in [(SINGLE, DOUBLE), (DOUBLE, SINGLE)] {
        claims.extend([format.compare(), format.convert(other)]);
        claims.extend(format.of_integers());
        claims.extend(format.to_integers());
    }
    claims
}

/// Asks for arguments that refute a claim about a routine with these steps.
fn question(claim: &Claim, steps: &[Step]) -> Result<String> {
    let mut text = format!("(set-option :rlimit {RESOURCE_LIMIT})\n");
    for at in 0..3 {
        writeln!(text, "(declare-const a{at} (_ BitVec 64))")?;
    }
    write!(text, "(assert {})\n(assert ", claim.given)?;
    for (index, word) in words(steps).iter().enumerate() {
        writeln!(text, "(let ((w{index} {word}))")?;
    }
    let (last, closing) = (steps.len() - 1, ")".repeat(steps.len()));
    writeln!(
        text,
        "(let ((result w{last})) (not {})){closing})",
        claim.truth
    )?;
    // `fpa2bv` leaves a function for the integers that the theory does not define, which `sat` cannot take.
    let has_function = claim.truth.contains("fp.to_");
    let removal = if has_function { "ackermannize_bv" } else { "" };
    writeln!(
        text,
        "(check-sat-using (then simplify propagate-values solve-eqs fpa2bv simplify {removal}
            propagate-values bit-blast simplify aig sat))"
    )?;
    Ok(text)
}

/// Each step as a term. A product with a word that can only be 0 or 1 is written as a choice, and so is
/// a sum with such a product, since the solver is slow to see that through the carries.
fn words(steps: &[Step]) -> Vec<String> {
    use Operator::*;
    let (mut words, mut is_flag) = (Vec::new(), Vec::<bool>::new());
    let name = |index| format!("w{index}");
    for &step in steps {
        let as_choice = |index: usize| match steps[index] {
            Step::Apply(Multiply, value, flag) if is_flag[flag] => Some((name(value), flag)),
            _ => None,
        };
        let choose =
            |flag, set: &str, clear: &str| format!("(ite (= w{flag} {ZERO}) {clear} {set})");
        words.push(match step {
            Step::Argument(at) => format!("a{at}"),
            Step::Constant(value) => format!("#x{value:016x}"),
            Step::Apply(Multiply, a, b) if is_flag[b] => choose(b, &name(a), ZERO),
            // `(value ^ -flag) + flag`
            Step::Apply(Add, a, flag)
                if let Step::Apply(Xor, value, mask) = steps[a]
                    && let Step::Apply(Subtract, zero, negated) = steps[mask]
                    && matches!(steps[zero], Step::Constant(0))
                    && negated == flag
                    && is_flag[flag] =>
            {
                choose(flag, &format!("(bvneg w{value})"), &name(value))
            }
            Step::Apply(Add, a, b) if let Some((value, flag)) = as_choice(a) => {
                choose(flag, &apply(Add, &value, &name(b)), &name(b))
            }
            Step::Apply(operator @ (Add | Subtract), a, b)
                if let Some((value, flag)) = as_choice(b) =>
            {
                choose(flag, &apply(operator, &name(a), &value), &name(a))
            }
            Step::Apply(operator, a, b) => apply(operator, &name(a), &name(b)),
        });
        is_flag.push(match step {
            Step::Constant(value) => value == 1,
            Step::Apply(ShiftRight, _, count) => matches!(steps[count], Step::Constant(63)),
            Step::Apply(And, a, b) => is_flag[a] || is_flag[b],
            Step::Apply(Or | Xor, a, b) => is_flag[a] && is_flag[b],
            _ => false,
        });
    }
    words
}

fn apply(operator: Operator, a: &str, b: &str) -> String {
    let shift = |name| format!("({name} {a} (bvand {b} (_ bv63 64)))");
    let name = match operator {
        Operator::Add => "bvadd",
        Operator::Subtract => "bvsub",
        Operator::Multiply => "bvmul",
        Operator::Divide => "bvudiv",
        Operator::And => "bvand",
        Operator::Or => "bvor",
        Operator::Xor => "bvxor",
        Operator::ShiftLeft => return shift("bvshl"),
        Operator::ShiftRight => return shift("bvlshr"),
        Operator::ShiftRightSigned => return shift("bvashr"),
    };
    format!("({name} {a} {b})")
}

fn ask(program: &Path, question: &str) -> Result<String> {
    let mut solver = (Command::new(program).args(["-smt2", "-in"]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    (solver.stdin.take().context("no pipe")?).write_all(question.as_bytes())?;
    Ok(String::from_utf8(solver.wait_with_output()?.stdout)?
        .trim()
        .into())
}

pub fn check(program: &Path) -> Result<String> {
    let claims = claims();
    jobs::run(program, claims.iter(), |claim, _| {
        let Claim { routine, given, .. } = claim;
        let operation = Operation::all().find(|it| it.name() == *routine);
        let steps = &operation.context("no such routine")?.recipe().steps;
        let answer = ask(program, &question(claim, steps)?)?;
        ensure!(
            answer == "unsat",
            "{routine}, given {given}: the solver said {answer}"
        );
        // A claim that a wrong routine meets too would say nothing.
        let (mut wrong, last) = (steps.clone(), steps.len() - 1);
        wrong.extend([Step::Constant(1), Step::Apply(Operator::Or, last, last + 1)]);
        let answer = ask(program, &question(claim, &wrong)?)?;
        ensure!(
            answer == "sat",
            "a fault in {routine}, given {given}: the solver said {answer}"
        );
        Ok(())
    })?;
    Ok(format!("{} claims are proved", claims.len()))
}
