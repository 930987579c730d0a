//! Finds the narrow fields of which the verifier must know more than their function shows.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::values::{parts, record_with, records_of, results};
use crate::analysis::accesses::{Accesses, Extent, Reach, Site, Span};
use crate::clif::{access_type, definition, operands_of};
use crate::mir::BlockId;
use crate::verifier::accesses::is_within_object;

/// Gives their addresses.
pub(super) fn trusted_fields(accesses: &Accesses) -> Vec<Value> {
    let indexed = accesses.reaches.iter().filter(|it| accesses.is_indexed(it));
    let mut found = Vec::from_iter(indexed.flat_map(|it| of_access(accesses, it)));
    for header in accesses.headers() {
        let site = accesses.site(accesses.terminator(header));
        let compared = uncounted_test(accesses, header).into_iter().flatten();
        found.extend(compared.flat_map(|it| unbounded_fields(accesses, it, site)));
    }
    for (exit, result) in results(accesses) {
        let sums = parts(accesses, result).into_iter();
        let indices = sums.filter_map(|it| index_of_element(accesses, it));
        found.extend(indices.flat_map(|it| unbounded_fields(accesses, it, accesses.site(exit))));
    }
    found
}

fn of_access(accesses: &Accesses, reach: &Reach) -> Vec<Value> {
    let size = match reach.extent {
        Extent::Operand { index, .. } => Some(accesses.func.dfg.inst_args(reach.inst)[index]),
        _ => None,
    };
    let operands = [reach.pointer].into_iter().chain(size);
    let site = accesses.site(reach.inst);
    let mut fields = Vec::from_iter(operands.flat_map(|it| unbounded_fields(accesses, it, site)));
    if !fields.is_empty() && is_shown_otherwise(accesses, reach) {
        fields.clear();
    }
    fields
}

/// What a header compares, if its loop does not count to a constant.
fn uncounted_test(accesses: &Accesses, header: BlockId) -> Option<[Value; 2]> {
    let &test = accesses
        .func
        .dfg
        .inst_args(accesses.terminator(header))
        .first()?;
    match definition(accesses.func, test)? {
        InstructionData::IntCompare { args, .. } if accesses.plain_counter(header).is_none() => {
            Some(args)
        }
        _ => None,
    }
}

/// What `sum` adds to a word that may be a pointer.
fn index_of_element(accesses: &Accesses, sum: Value) -> Option<Value> {
    let [array, index] = operands_of(accesses.func, sum, Opcode::Iadd)?;
    let root = accesses.address(array).root;
    let is_given = accesses.is_parameter(root) || record_with(accesses, root) != 0;
    (accesses.ty(root) == I64 && is_given).then_some(index)
}

fn is_shown_otherwise(accesses: &Accesses, reach: &Reach) -> bool {
    accesses.may_be_in_packet(reach.pointer)
        || is_within_object(accesses, reach, &accesses.address(reach.pointer)) == Some(true)
}

fn unbounded_fields<'a>(
    accesses: &'a Accesses,
    value: Value,
    site: Site,
) -> impl Iterator<Item = Value> + 'a {
    parts(accesses, value).into_iter().filter_map(move |part| {
        let InstructionData::Load { opcode, arg, .. } = definition(accesses.func, part)? else {
            return None;
        };
        let bits = access_type(opcode, accesses.ty(part)).bits();
        let is_field = records_of(accesses, [arg]) != 0 || accesses.origin(arg).offset().is_some();
        let span = || Span::of(&accesses.bounds(part, site, false).actual);
        (bits < 64 && is_field && span().width() >= 1 << (bits - 1)).then_some(arg)
    })
}
