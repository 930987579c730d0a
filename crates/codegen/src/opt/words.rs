//! Makes a loop that only fills or copies an array move a word in each turn.
//!
//! The verifier walks every turn, so a loop over bytes then costs it an eighth as much.

use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, Type, Value};

use super::address::Place;
use super::body::Body;
use super::bulk::Pattern;
use super::effect::{Access, Effect, PLAIN};
use super::loops::Counter;
use crate::clif::slot_alignment;
use crate::mir::BlockId;

const MOST_INSTRUCTIONS: usize = 32;

/// Without it, lowering would split an access to a slot at a variable offset.
const ALIGNED: MemFlagsData = PLAIN.with_aligned();

/// One side of a fill or a copy.
struct Array {
    inst: Inst,
    access: Access,
    /// What the counter is added to.
    base: Value,
    /// What all the turns reach.
    whole: Place,
}

struct Transfer {
    counter: Counter,
    to: Array,
    from: Option<Array>,
    word: Type,
}

/// The function has been swept, and its slots surveyed. Tells whether any loop was changed.
pub(super) fn move_words(body: &mut Body) -> bool {
    let found = Vec::from_iter((body.headers()).filter_map(|it| Some((it, plan(body, it)?))));
    if found.is_empty() || body.func.dfg.mem_flags.insert(ALIGNED).is_err() {
        return false;
    }
    (found.iter()).for_each(|(header, transfer)| widen(body, *header, transfer));
    true
}

fn plan(body: &Body, header: BlockId) -> Option<Transfer> {
    let (dfg, block) = (&body.func.dfg, body.graph.blocks[header]);
    let insts = || body.func.layout.block_insts(block);
    if body.graph.cfg.preds(header)[1..] != [header]
        || dfg.num_block_params(block) != 1
        || insts().nth(MOST_INSTRUCTIONS).is_some()
    {
        return None;
    }
    let counter = body.counters(header).next()?;
    let &[tested, limit] = dfg.inst_args(counter.test) else {
        return None;
    };
    body.int(limit)?;
    let size = (counter.greatest - counter.start) / counter.step * counter.step;
    let array = |inst, access| array(body, header, &counter, size, inst, access);
    let (mut to, mut from) = (None, None);
    for inst in insts() {
        let earlier = match body.effect(inst) {
            Effect::Store(access) => to.replace(array(inst, access)?),
            Effect::Load(access) => from.replace(array(inst, access)?),
            _ if body.only_computes(inst) || inst == body.terminator(block) => None,
            _ => return None,
        };
        earlier.is_none().then_some(())?;
    }
    let to = to?;
    let is_plain = match &from {
        Some(from) => {
            from.access.value == to.access.value && !body.may_overlap(from.whole, to.whole)
        }
        None => match body.int(to.access.value) {
            Some(number) => number == 0 || counter.step == 1,
            None => counter.step == 1 && body.home(to.access.value) != Some(block),
        },
    };
    let takes = |&bytes: &u64| {
        size.is_multiple_of(bytes) && from.iter().chain([&to]).all(|it| it.takes(body, bytes))
    };
    let bytes = [8, 4, 2].into_iter().find(takes)?;
    (is_plain
        && bytes > counter.step
        && body.is_widened(tested, counter.next)
        && leaves_only_its_end(body, header, &counter))
    .then_some(Transfer {
        counter,
        to,
        from,
        word: Type::int_with_byte_size(bytes as u16)?,
    })
}

/// Whether nothing after the loop uses what the last turn made, other than the counter's next value.
fn leaves_only_its_end(body: &Body, header: BlockId, counter: &Counter) -> bool {
    let mut insts = Vec::from_iter(body.instructions_in(&[header]));
    // What the branch passes on is used after the loop.
    insts.pop();
    let made = insts
        .iter()
        .flat_map(|&it| body.func.dfg.inst_results(it))
        .copied();
    let is_test = |value| {
        body.func.dfg.value_def(value).inst() == Some(counter.test) && body.uses[value] == 1
    };
    (body.used_elsewhere(&insts, made.chain([counter.value])))
        .all(|it| it == counter.next || is_test(it))
}

/// What `access` reaches in all the turns, if that is `size` bytes with no gap.
fn array(
    body: &Body,
    header: BlockId,
    counter: &Counter,
    size: u64,
    inst: Inst,
    access: Access,
) -> Option<Array> {
    let (entry, distance) = body.displaced(access.pointer);
    let [a, b] = body.as_sum(entry)?;
    let is_indexed = |&(base, index): &(Value, Value)| {
        body.is_widened(index, counter.value)
            && (body.is_placeless(base) || body.home(base) != Some(body.graph.blocks[header]))
    };
    let (base, _) = [(a, b), (b, a)].into_iter().find(is_indexed)?;
    let start = (distance + i64::from(access.offset)).checked_add_unsigned(counter.start)?;
    (u64::from(access.ty.bytes()) == counter.step && !access.is_swapped).then_some(Array {
        inst,
        access,
        base,
        whole: body.place(base, start.try_into().ok()?, size.try_into().ok()?),
    })
}

impl Array {
    /// Whether the verifier takes accesses of so many bytes to it.
    fn takes(&self, body: &Body, bytes: u64) -> bool {
        let first = Place {
            size: bytes as u32,
            ..self.whole
        };
        let is_aligned =
            |slot| u64::from(slot_alignment(&body.func.sized_stack_slots[slot])) >= bytes;
        body.may_widen(self.base, first) && self.whole.slot().is_none_or(is_aligned)
    }

    fn flags(&self) -> MemFlagsData {
        self.whole.slot().map_or(PLAIN, |_| ALIGNED)
    }
}

fn widen(body: &mut Body, header: BlockId, transfer: &Transfer) {
    let Transfer {
        counter,
        to,
        from,
        word,
    } = transfer;
    let value = match from {
        Some(from @ Array { access, .. }) => {
            (body.before(to.inst).ins()).load(*word, from.flags(), access.pointer, access.offset)
        }
        None => {
            let entrance = body.open_entrance(header);
            Pattern::default().piece(body, *word, to.access.value, entrance)
        }
    };
    (body.before(to.inst).ins()).store(to.flags(), value, to.access.pointer, to.access.offset);
    body.func.layout.remove_inst(to.inst);
    let sum = body.func.dfg.value_def(counter.next).unwrap_inst();
    let step = body.make_int(body.ty(counter.next), word.bytes().into(), sum);
    body.func.dfg.inst_args_mut(sum)[1] = step;
}
