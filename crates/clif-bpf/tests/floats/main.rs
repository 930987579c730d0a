//! The compiled code of each operation on floats, against the host's arithmetic.
//!
//! `CLIF_BPF_FLOAT_INPUTS` says how many inputs each opcode gets, for each of the two formats.

mod batch;
mod host;
mod inputs;
mod manual;

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::batch::{ROWS, bits};
use crate::host::Form;
use crate::inputs::mask;

fn operands(form: &Form, rng: &mut Rng) -> [u128; 3] {
    let (mut operands, width) = ([0; 3], bits(form.params[0]));
    for (at, ty) in form.params.iter().enumerate() {
        let related = [None, Some(operands[0]), None][at];
        // While the addend is zero, `fma` gives the product.
        let related = if at == 2 {
            (form.host)(operands)
        } else {
            related
        };
        operands[at] = match ty.starts_with('f') {
            true => inputs::float(rng, width, related),
            false => inputs::integer(rng, width),
        };
    }
    operands
}

/// What a float has below its exponent, if it is a NaN.
fn payload(ty: &str, bits: u128) -> Option<u128> {
    match ty {
        "f32" if f32::from_bits(bits as u32).is_nan() => Some((bits & mask(23)) << 29),
        "f64" if f64::from_bits(bits as u64).is_nan() => Some(bits & mask(52)),
        _ => None,
    }
}

/// A NaN that is computed must be quiet, and canonical if each NaN among the operands is.
fn agrees(form: &Form, operands: [u128; 3], found: u128, expected: u128) -> bool {
    const QUIET: u128 = 1 << 51;
    let keeps_payload = ["fneg", "fabs", "fcopysign"].contains(&form.opcode());
    if keeps_payload || payload(form.result, expected).is_none() {
        return found == expected;
    }
    let mut given = (operands.into_iter()).filter_map(|it| payload(form.params[0], it));
    let is_free = given.any(|payload| payload != QUIET);
    payload(form.result, found).is_some_and(|it| it == QUIET || (is_free && it & QUIET != 0))
}

/// An opcode's inputs are shared out among its conditions or its integer types.
fn check(format: &str, forms: Vec<Form>, config: &str, count: usize) {
    let mut by_opcode = BTreeMap::<&str, Vec<&Form>>::new();
    for form in &forms {
        by_opcode.entry(form.opcode()).or_default().push(form);
    }
    for (opcode, forms) in by_opcode {
        let mut rng = Rng::with_seed(754);
        for form in &forms {
            let module = batch::compile(form, config);
            let mut instance = module.interpreter().unwrap();
            for _ in 0..count.div_ceil(forms.len() * ROWS) {
                let rows = Vec::from_iter((0..ROWS).map(|_| operands(form, &mut rng)));
                let results = batch::run(form, &mut instance, &rows, rng.u128(..));
                for (operands, found) in rows.into_iter().zip(results) {
                    let expected = (form.host)(operands).map(|it| it & mask(bits(form.result)));
                    let is_right = match (found, expected) {
                        (Some(found), Some(expected)) => agrees(form, operands, found, expected),
                        _ => found == expected,
                    };
                    assert!(
                        is_right,
                        "[{config}] {} of {:?} {operands:x?} gave {found:x?}, not {expected:x?}",
                        form.text, form.params
                    );
                }
            }
        }
        println!("[{config}] {format} {opcode}: {count} inputs agree");
    }
}

fn count() -> usize {
    std::env::var("CLIF_BPF_FLOAT_INPUTS").map_or(30_000, |count| count.parse().unwrap())
}

#[test]
fn f32_agrees_with_the_host() {
    check("f32", host::single(), "v4", count());
}

#[test]
fn f64_agrees_with_the_host() {
    check("f64", host::double(), "v4", count());
}

#[test]
fn other_targets_give_the_same() {
    for config in ["v1 none", "v2 bpfeb", "5.10 v3"] {
        check("f32", host::single(), config, 2000);
        check("f64", host::double(), config, 2000);
    }
}
