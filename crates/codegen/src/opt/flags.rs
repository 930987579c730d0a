//! Translates flags by masks and shifts, in place of a branch for each.
//!
//! ```text
//! if (mode & 0x8) out |= 0x1;         out |= mode >> 3 & 0x7;
//! if (mode & 0x10) out |= 0x2;
//! if (mode & 0x20) out |= 0x4;
//! ```

use std::iter::successors;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockCall, Inst, InstBuilder, InstructionData, Opcode, Type, Value,
};

use super::body::Body;
use crate::clif::operands_of;
use crate::mir::BlockId;

/// With fewer, the constant that the verifier knows on each path may be worth more than the slots.
const FEWEST_FLAGS: usize = 3;

const MOST_IN_ARM: usize = 8;

/// A branch whose only effect is to set one bit of a result, if one bit of a word is set.
#[derive(Clone, Copy)]
struct Flag {
    branch: Inst,
    join: Block,
    /// The result, without the bit.
    before: Value,
    word: Value,
    /// How far to the left of the tested bit the other lies.
    shift: i32,
    bit: u64,
}

/// The function has been swept. Tells whether any branch was dropped.
pub(super) fn translate_flags(body: &mut Body) -> bool {
    let (mut is_taken, mut found) = (EntitySet::new(), Vec::new());
    for block in body.graph.blocks.keys() {
        if is_taken.contains(body.terminator(body.graph.blocks[block])) {
            continue;
        }
        let mut run = Vec::from_iter(successors(flag(body, block), |it| next(body, it)));
        is_taken.extend(run.iter().map(|it| it.branch));
        run.sort_by_key(|it| (it.word, it.shift));
        // A shift of its own would make one flag longer than its branch.
        let groups = (run.chunk_by(|a, b| (a.word, a.shift) == (b.word, b.shift)))
            .filter(|it| it.len() > 1 || it[0].shift == 0);
        if groups.clone().map(<[Flag]>::len).sum::<usize>() >= FEWEST_FLAGS {
            found.extend(groups.map(<[Flag]>::to_vec));
        }
    }
    for group in &found {
        let mask = group.iter().fold(0, |mask, it| mask | it.bit);
        for (index, flag) in group.iter().enumerate() {
            let mut result = match body.int(flag.before) {
                Some(_) => body.remake(flag.before, flag.branch),
                None => flag.before,
            };
            if index + 1 == group.len() {
                result = with_bits(body, flag, result, mask);
            }
            body.func
                .replace(flag.branch)
                .jump(flag.join, &[result.into()]);
        }
    }
    !found.is_empty()
}

/// The flag that follows at once, if nothing else sees the result between the two.
fn next(body: &Body, earlier: &Flag) -> Option<Flag> {
    let between = body.func.dfg.block_params(earlier.join)[0];
    flag(body, body.graph.id(earlier.join))
        .filter(|it| it.before == between && body.uses[between] == 2)
}

fn flag(body: &Body, block: BlockId) -> Option<Flag> {
    let branch = body.terminator(body.graph.blocks[block]);
    let InstructionData::Brif {
        arg,
        blocks: [taken, other],
        ..
    } = body.func.dfg.insts[branch]
    else {
        return None;
    };
    let (masked, edges) = match *body.definition(arg)? {
        InstructionData::IntCompare { cond, args, .. } if body.int(args[1]) == Some(0) => {
            match cond {
                IntCC::NotEqual => (args[0], [taken, other]),
                IntCC::Equal => (args[0], [other, taken]),
                _ => return None,
            }
        }
        _ => (arg, [taken, other]),
    };
    let [word, mask] = operands_of(body.func, masked, Opcode::Band)?;
    let tested = body.int(mask).filter(|it| it.is_power_of_two())?.ilog2();
    let ((join, with), (same, before)) = (way(body, edges[0])?, way(body, edges[1])?);
    let is_at_hand = body.int(before).is_some() || body.home(before) != Some(body.target(edges[1]));
    let id = body.graph.id(join);
    if join != same || id <= block || body.graph.cfg.preds(id).len() != 2 || !is_at_hand {
        return None;
    }
    let bit = added_bits(body, before, with).filter(|it| it.is_power_of_two())?;
    Some(Flag {
        branch,
        join,
        before,
        word: narrowest_with(body, word, tested),
        shift: bit.ilog2() as i32 - tested as i32,
        bit,
    })
}

/// The block with one parameter that `edge` leads to with nothing done, and what it is passed.
fn way(body: &Body, mut edge: BlockCall) -> Option<(Block, Value)> {
    let arm = body.target(edge);
    if body.func.dfg.num_block_params(arm) == 0 {
        let mut insts = body.func.layout.block_insts(arm).take(MOST_IN_ARM);
        let last = insts.find(|&it| !body.only_computes(it))?;
        let (&[onward], [_]) = (body.edges(last), body.graph.cfg.preds(body.graph.id(arm))) else {
            return None;
        };
        edge = onward;
    }
    let join = body.target(edge);
    (body.func.dfg.num_block_params(join) == 1).then_some((join, body.arguments(edge).next()?))
}

/// The constant that makes `with` of `before` by an `or`, which C does in an `int`.
fn added_bits(body: &Body, before: Value, with: Value) -> Option<u64> {
    if let (Some(before), Some(with)) = (body.int(before), body.int(with)) {
        return (with & before == before).then_some(with ^ before);
    }
    let inside = |value, opcodes: &[Opcode]| match body.definition(value) {
        Some(&InstructionData::Unary { opcode, arg })
            if opcodes.contains(&opcode) && body.uses[value] == 1 =>
        {
            arg
        }
        _ => value,
    };
    let sum = inside(with, &[Opcode::Ireduce]);
    let [wide, bits] = operands_of(body.func, sum, Opcode::Bor).filter(|_| body.uses[sum] == 1)?;
    let is_same = wide == before || inside(wide, &[Opcode::Uextend, Opcode::Sextend]) == before;
    (body.int(bits)).filter(|it| {
        is_same && body.ty(sum).bits() <= 64 && it.leading_zeros() >= 64 - body.ty(with).bits()
    })
}

/// What `word` is an extension of, if that has the bit too.
fn narrowest_with(body: &Body, word: Value, bit: u32) -> Value {
    match body.definition(word) {
        Some(&InstructionData::Unary {
            opcode: Opcode::Uextend | Opcode::Sextend,
            arg,
        }) if bit < body.ty(arg).bits() => arg,
        _ => word,
    }
}

/// `result`, with those bits of the shifted word that are in `mask`.
fn with_bits(body: &mut Body, flag: &Flag, result: Value, mask: u64) -> Value {
    let (from, to) = (body.ty(flag.word), body.ty(result));
    let wide: Type = if from.bits() > to.bits() { from } else { to };
    let mask = body.make_int(to, mask, flag.branch);
    let mut at = body.before(flag.branch);
    let mut bits = flag.word;
    if from != wide {
        bits = at.ins().uextend(wide, bits);
    }
    bits = match flag.shift {
        0 => bits,
        left @ 1.. => at.ins().ishl_imm_u(bits, i64::from(left)),
        right => at.ins().ushr_imm_u(bits, i64::from(-right)),
    };
    if to != wide {
        bits = at.ins().ireduce(to, bits);
    }
    let bits = at.ins().band(bits, mask);
    at.ins().bor(result, bits)
}
