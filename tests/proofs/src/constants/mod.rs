//! Proves rules for every constant, from their text and the contracts of the terms that they use.

mod contracts;
mod instance;

use anyhow::{Context, Result, bail, ensure};

use self::instance::{Instance, instances};
use crate::isle::{Rule, Source};
use crate::mutants::mutants;
use crate::solver::{Solver, Verdict};

/// The rules that work on a constant with too many values to try.
pub const RULES: [&str; 25] = [
    "alu_immediate",
    "alu_fold",
    "alu_imm",
    "sub_constant",
    "and_low_half",
    "neg_constant",
    "zext_constant",
    "sext_constant",
    "swap_constant",
    "crossing_variable",
    "crossing_constant",
    "crossing_nothing",
    "jump_immediate",
    "is_equal",
    "any_bits_masked",
    "any_bits_jset",
    "any_bits_wide",
    "any_bits_constant",
    "matches_register",
    "matches_no_bits",
    "matches_low_half",
    "matches_swapped",
    "matches_masked_swap",
    "address_far",
    "address_displaced",
];

/// The first rule is right only for what the second leaves to it.
const RELIANCES: [(&str, &str); 1] = [("crossing_constant", "crossing_nothing")];

/// Mutants that are wrong for few constants, and that must be refuted.
const PLANTED: [&str; 4] = [
    "crossing_nothing: 63 => 31 in fold",
    "and_low_half: 0xffff_ffff => 0x100000000 in at_most",
    "matches_low_half: 0xffff_ffff => 0x100000000 in at_most",
    "matches_no_bits: no truncated in any_bits",
];

pub fn check(solver: &mut Solver) -> Result<String> {
    let source = Source::read()?;
    for name in RULES {
        let fault = refute(&source, source.rule(name)?, solver).context(name)?;
        if let Some(fault) = fault {
            bail!("{name} is wrong, where\n{fault}");
        }
    }
    let mutants = mutants(&source);
    for name in PLANTED {
        let mutant = mutants.iter().find(|mutant| mutant.name == name);
        let mutant = mutant.with_context(|| format!("`{name}` is no mutant"))?;
        let fault = refute(&source, &mutant.rule, solver).context(name)?;
        ensure!(fault.is_some(), "`{name}` was proved right");
    }
    Ok(format!(
        "{} rules are proved for every constant, and {} planted faults are found",
        RULES.len(),
        PLANTED.len()
    ))
}

/// The operands for which the rule is wrong. It is an error if it never matches.
pub fn refute(source: &Source, rule: &Rule, solver: &mut Solver) -> Result<Option<String>> {
    let reliance = RELIANCES.iter().find(|pair| pair.0 == rule.name);
    let preferred = reliance.map(|pair| source.rule(pair.1)).transpose()?;
    ensure!(
        preferred.is_none_or(|preferred| preferred.priority > rule.priority),
        "the rule that it relies on is not tried first"
    );
    let mut can_match = false;
    for Instance { given, claim } in instances(source, rule, preferred)? {
        let truth = given.implies(claim);
        match solver.prove(truth)? {
            Verdict::Proved => {}
            Verdict::Refuted(inputs) => return Ok(Some(inputs.describe(truth))),
            Verdict::Undecided => bail!("the solver cannot tell whether it is right"),
        }
        can_match = can_match || matches!(solver.prove(!given)?, Verdict::Refuted(_));
    }
    ensure!(can_match, "it never matches");
    Ok(None)
}
