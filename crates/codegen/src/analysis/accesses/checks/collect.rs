//! Takes each condition apart into the comparisons that it shows, and notes them by the values that they bound.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

use super::{Check, Checks, MOST_LINKS, Outcome};
use crate::analysis::accesses::{Accesses, Pointer, Site};
use crate::clif::{
    constant, definition, edges, is_equality, is_truth, operands_of, word_operation,
};
use crate::collections::Lists;
use crate::mir::BlockId;

/// How many of a condition's instructions are looked through.
const MOST_PARTS: u32 = 64;

struct Collector<'a, 'b> {
    accesses: &'a Accesses<'b>,
    of_numbers: Vec<(Value, Check)>,
    of_pointers: Vec<(Value, Check)>,
    against_end: Vec<Check>,
    unequal_to_end: Vec<Check>,
    comparisons: Vec<Check>,
    outcomes: Vec<Outcome>,
    /// The branch or the trap that is being read, and where the way that is assumed leads.
    way: Option<(Inst, BlockId)>,
    parts: u32,
}

pub(super) fn collect(accesses: &Accesses) -> Checks {
    let mut collector = Collector {
        accesses,
        of_numbers: Vec::new(),
        of_pointers: Vec::new(),
        against_end: Vec::new(),
        unequal_to_end: Vec::new(),
        comparisons: Vec::new(),
        outcomes: Vec::new(),
        way: None,
        parts: 0,
    };
    let mut at_headers = accesses.header_checks.iter().peekable();
    for (id, &block) in &accesses.graph.blocks {
        while let Some(&check) = at_headers.next_if(|it| it.from.block() == id) {
            collector.note(check);
        }
        collector.join(id);
        (accesses.func.layout.block_insts(block)).for_each(|inst| collector.visit(inst));
    }
    let count = accesses.func.dfg.num_values();
    Checks {
        of_numbers: Lists::new(count, &collector.of_numbers),
        of_pointers: Lists::new(count, &collector.of_pointers),
        against_end: collector.against_end,
        unequal_to_end: collector.unequal_to_end,
        comparisons: collector.comparisons,
        outcomes: collector.outcomes,
    }
}

impl Collector<'_, '_> {
    /// Notes the comparisons of numbers that every way into a block has made on its own.
    fn join(&mut self, block: BlockId) -> Option<()> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let (graph, cfg) = (&accesses.graph, &accesses.graph.cfg);
        let ways = accesses.ways_into(block)?;
        let from = accesses.site(func.layout.first_inst(graph.blocks[block])?);
        let parting = accesses.site(accesses.terminator(cfg.idom(block)));
        let earlier = (self.comparisons).partition_point(|it| it.from.position < parting.position);
        let on_way = |way| accesses.holding(&self.comparisons[earlier..], way);
        let terms = |it: &Check| {
            let limit = it.rhs.map(|rhs| constant(func, rhs).ok_or(rhs));
            (it.cond, it.lhs, limit)
        };
        let is_common = |check: &&Check| {
            (ways[1..].iter()).all(|&way| on_way(way).any(|it| terms(it) == terms(check)))
        };
        let common = SmallVec::<[Check; 2]>::from_iter(on_way(ways[0]).filter(is_common).copied());
        for check in common {
            let block = None;
            self.note(Check {
                from,
                block,
                ..check
            });
        }
        Some(())
    }

    fn visit(&mut self, inst: Inst) {
        let (accesses, site) = (self.accesses, self.accesses.site(inst));
        let func = accesses.func;
        let mut assume = |tested, is_true, from: Site, block| {
            let after = from.edge.map_or(Some(site.block()), |_| block);
            self.way = after
                .filter(|_| accesses.has_lengths())
                .map(|it| (inst, it));
            self.parts = MOST_PARTS;
            self.assume(
                Check {
                    cond: IntCC::NotEqual,
                    lhs: tested,
                    rhs: None,
                    from,
                    is_hidden: false,
                    block,
                },
                is_true,
            );
        };
        match func.dfg.insts[inst] {
            InstructionData::CondTrap { opcode, arg, .. } => {
                assume(arg, opcode == Opcode::Trapz, site, None)
            }
            InstructionData::Ternary {
                opcode: Opcode::Select | Opcode::SelectSpectreGuard,
                args,
            } => {
                (0..2).for_each(|arm| assume(args[0], arm == 0, site.along(arm), None));
            }
            InstructionData::Brif { arg, .. } => {
                for (index, edge) in edges(func, inst).iter().enumerate() {
                    let target = accesses.graph.id(edge.block(&func.dfg.value_lists));
                    let is_only_way = accesses.graph.cfg.preds(target).len() == 1
                        || accesses.graph.only_entrance(target) == Some(site.block());
                    let only = is_only_way.then_some(target);
                    assume(arg, index == 0, site.along(index), only);
                }
            }
            _ => {}
        }
    }

    /// `check.lhs` is other than zero, or is not.
    fn assume(&mut self, check: Check, is_true: bool) {
        let func = self.accesses.func;
        let Some(left) = self.parts.checked_sub(1) else {
            return;
        };
        self.parts = left;
        let part = |lhs| Check { lhs, ..check };
        let is_truth = |value| is_truth(func, value);
        match definition(func, check.lhs) {
            Some(InstructionData::IntCompare {
                cond,
                args: [lhs, rhs],
                ..
            }) => {
                let cond = if is_true { cond } else { cond.complement() };
                if is_equality(cond) && constant(func, rhs) == Some(0) && is_truth(lhs) {
                    return self.assume(part(lhs), cond == IntCC::NotEqual);
                }
                self.outcomes
                    .extend(self.way.map(|(branch, block)| Outcome {
                        comparison: func.dfg.value_def(check.lhs).unwrap_inst(),
                        is_true,
                        branch,
                        block,
                    }));
                self.note(Check {
                    cond,
                    lhs,
                    rhs: Some(rhs),
                    ..check
                });
                self.note(Check {
                    cond: cond.swap_args(),
                    lhs: rhs,
                    rhs: Some(lhs),
                    ..check
                });
            }
            Some(InstructionData::Unary {
                opcode: Opcode::Uextend,
                arg,
            }) if is_truth(arg) => self.assume(part(arg), is_true),
            Some(InstructionData::Binary {
                opcode: opcode @ (Opcode::Band | Opcode::Bor),
                args,
            }) if is_truth(check.lhs) => {
                let is_idle =
                    |&it: &Value| constant(func, it) == Some((opcode == Opcode::Band).into());
                if is_true == (opcode == Opcode::Band) {
                    args.into_iter()
                        .for_each(|arg| self.assume(part(arg), is_true));
                } else if let Some(idle) = args.iter().position(is_idle) {
                    self.assume(part(args[1 - idle]), is_true);
                }
            }
            _ => self.note(Check {
                cond: if is_true {
                    IntCC::NotEqual
                } else {
                    IntCC::Equal
                },
                ..check
            }),
        }
    }

    fn note(&mut self, check: Check) {
        let accesses = self.accesses;
        if constant(accesses.func, check.lhs).is_some() || accesses.ty(check.lhs).bits() > 64 {
            return;
        }
        self.note_number(check.lhs, check, MOST_LINKS);
        if check.cond == IntCC::NotEqual
            && check
                .rhs
                .is_none_or(|it| constant(accesses.func, it) == Some(0))
            && let Some(InstructionData::Binary {
                opcode: Opcode::Band,
                args: [lhs, mask],
            }) = definition(accesses.func, check.lhs)
            && constant(accesses.func, mask).is_some()
        {
            let is_hidden = true;
            self.note_number(
                lhs,
                Check {
                    lhs,
                    is_hidden,
                    ..check
                },
                MOST_LINKS,
            );
        }
        self.note_other_term(check);
        self.note_parts(check, MOST_LINKS);
        if let Some((number, _)) = accesses.as_test_of_bits(&check) {
            let is_hidden = true;
            self.of_numbers.push((number, Check { is_hidden, ..check }));
        }
        let is_of_numbers = check.rhs.is_some() && accesses.origin(check.lhs).object().is_none();
        self.comparisons.extend(is_of_numbers.then_some(check));
        let limit = check.rhs.map(|it| accesses.origin(it));
        let is_of_end = matches!(
            limit.and_then(|it| it.object()),
            Some(Pointer::PacketEnd(_))
        );
        if check.cond.without_equal() == IntCC::UnsignedLessThan
            && limit.is_some_and(|it| !it.is_number())
            && !accesses.origin(check.lhs).is_number()
        {
            let address = accesses.address(check.lhs);
            self.of_pointers.push((address.base.0, check));
            self.of_pointers
                .extend((address.root != address.base.0).then_some((address.root, check)));
            self.against_end.extend(is_of_end.then_some(check));
        } else if check.cond == IntCC::NotEqual && is_of_end {
            self.unequal_to_end.push(check);
        }
    }

    /// A sum that is no less than one term has not wrapped, and so is no less than the other.
    fn note_other_term(&mut self, check: Check) {
        let func = self.accesses.func;
        let lhs = match (check.cond, operands_of(func, check.lhs, Opcode::Iadd)) {
            (IntCC::UnsignedGreaterThanOrEqual, Some([a, b])) if check.rhs == Some(a) => b,
            (IntCC::UnsignedGreaterThanOrEqual, Some([a, b])) if check.rhs == Some(b) => a,
            _ => return,
        };
        let implied = Check {
            cond: IntCC::UnsignedLessThanOrEqual,
            lhs,
            rhs: Some(check.lhs),
            is_hidden: true,
            ..check
        };
        if constant(func, lhs).is_none() {
            self.note_number(lhs, implied, MOST_LINKS);
        }
    }

    /// What stays below a limit keeps all that it is the greatest of below it too, and so does a union of bits.
    /// What stays above one does the same for those that it is the least of.
    fn note_parts(&mut self, check: Check, links: usize) {
        let func = self.accesses.func;
        let parts = match (check.cond.without_equal(), word_operation(func, check.lhs)) {
            _ if links == 0 => None,
            (IntCC::UnsignedLessThan, Some((Opcode::Bor | Opcode::Umax, args, _)))
            | (IntCC::SignedLessThan, Some((Opcode::Smax, args, _)))
            | (IntCC::UnsignedGreaterThan, Some((Opcode::Umin | Opcode::Band, args, _)))
            | (IntCC::SignedGreaterThan, Some((Opcode::Smin, args, _))) => Some(args),
            // If the least is negative, it is huge without its sign.
            (IntCC::UnsignedGreaterThan, Some((Opcode::Smin, args, _)))
                if self.accesses.signed(args[1]) >= Some(0) =>
            {
                Some(args)
            }
            (IntCC::Equal | IntCC::NotEqual, _) => None,
            (order, _) => self.as_extreme_choice(check.lhs, order.swap_args()),
        };
        for lhs in parts
            .into_iter()
            .flatten()
            .filter(|&it| constant(func, it).is_none())
        {
            let is_hidden = true;
            let implied = Check {
                lhs,
                is_hidden,
                ..check
            };
            self.note_number(lhs, implied, MOST_LINKS);
            self.note_parts(implied, links - 1);
        }
    }

    /// The two numbers of `a > b ? a : b`, for that `order` or another.
    fn as_extreme_choice(&self, value: Value, order: IntCC) -> Option<[Value; 2]> {
        let accesses = self.accesses;
        let mut choices = accesses.few_choices(value)?;
        let [Some(a), Some(b), None] = [(); 3].map(|()| choices.next()) else {
            return None;
        };
        let is_natural = |it| accesses.signed(it) >= Some(0);
        let is_same = |a, b| a == b || (is_natural(a) && accesses.signed(a) == accesses.signed(b));
        // If the least is negative, it is huge without its sign.
        let may_be_signed =
            order == IntCC::UnsignedLessThan && (is_natural(a.0) || is_natural(b.0));
        let is_chosen_by = |order: IntCC, (chosen, edge), other| {
            (accesses.holding(&self.comparisons, edge)).any(|it| {
                let compares =
                    |lhs, rhs| it.lhs == lhs && it.rhs.is_some_and(|it| is_same(it, rhs));
                let cond = it.cond.without_equal();
                (cond == order && compares(chosen, other))
                    || (cond == order.swap_args() && compares(other, chosen))
            })
        };
        let mut orders = [order]
            .into_iter()
            .chain(may_be_signed.then_some(IntCC::SignedLessThan));
        (orders.any(|it| is_chosen_by(it, a, b.0) && is_chosen_by(it, b, a.0)))
            .then_some([a.0, b.0])
    }

    fn note_number(&mut self, value: Value, check: Check, links: usize) {
        self.of_numbers.push((value, check));
        if links > 0 && self.accesses.origin(value).object().is_none() {
            for operand in self
                .accesses
                .reversible_operands(value)
                .into_iter()
                .flatten()
            {
                self.note_number(operand, check, links - 1);
            }
        }
    }
}
