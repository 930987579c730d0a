//! Sets of parameters, and the values that a number is made from.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use crate::analysis::accesses::Accesses;
use crate::clif::{definition, keeps_bounds, params};

/// How many values back a number is followed.
const MOST_PARTS: usize = 24;

/// Some of a function's first parameters, as bits.
pub(super) type Params = u8;

/// Each value that is returned, and where.
pub(super) fn results<'a>(accesses: &'a Accesses) -> impl Iterator<Item = (Inst, Value)> + 'a {
    let (dfg, blocks) = (&accesses.func.dfg, accesses.graph.blocks.keys());
    let exits = blocks.map(|it| accesses.terminator(it));
    let returns = exits.filter(|&it| dfg.insts[it].opcode() == Opcode::Return);
    returns.flat_map(|exit| dfg.inst_args(exit).iter().map(move |&it| (exit, it)))
}

/// `value`, and some of those from which it gets its bounds.
pub(super) fn parts(accesses: &Accesses, value: Value) -> SmallVec<[Value; MOST_PARTS]> {
    let (mut found, mut done) = (SmallVec::from_elem(value, 1), 0);
    while let Some(&value) = SmallVec::as_slice(&found).get(done) {
        for part in sources_of_bounds(accesses, value).take(MOST_PARTS) {
            if found.len() < MOST_PARTS && !found.contains(&part) {
                found.push(part);
            }
        }
        done += 1;
    }
    found
}

pub(super) fn sources_of_bounds<'a>(
    accesses: &'a Accesses,
    value: Value,
) -> impl Iterator<Item = Value> + 'a {
    let (dfg, choices) = (&accesses.func.dfg, accesses.choices(value).map(|it| it.0));
    let inst = dfg.value_def(value).inst();
    let is_followed =
        |opcode| keeps_bounds(opcode) || matches!(opcode, Opcode::Udiv | Opcode::Sdiv);
    let inst = inst.filter(|&it| is_followed(dfg.insts[it].opcode()));
    (inst.into_iter().flat_map(|it| dfg.inst_args(it)).copied()).chain(choices)
}

pub(super) fn those_of(values: &[Value], is_wanted: impl Fn(Value) -> bool) -> Params {
    (0..Params::BITS).zip(values).fold(0, |bits, (index, &it)| {
        bits | Params::from(is_wanted(it)) << index
    })
}

pub(super) fn among(values: &[Value], bits: Params) -> impl Iterator<Item = Value> {
    (0..Params::BITS)
        .zip(values)
        .filter_map(move |(index, &it)| (bits >> index & 1 == 1).then_some(it))
}

/// The parameters into which `pointers` lead at a fixed offset.
pub(super) fn records_of(accesses: &Accesses, pointers: impl IntoIterator<Item = Value>) -> Params {
    let addresses = pointers.into_iter().map(|it| accesses.address(it));
    let roots = addresses.filter(|it| it.terms.is_empty()).map(|it| it.root);
    roots.fold(0, |all, root| {
        all | those_of(params(accesses.func), |it| it == root)
    })
}

/// The parameter from whose record `value` is loaded, if any.
pub(super) fn record_with(accesses: &Accesses, value: Value) -> Params {
    match definition(accesses.func, value) {
        Some(InstructionData::Load { arg, .. }) => records_of(accesses, [arg]),
        _ => 0,
    }
}
