//! Follows which registers and spill slots hold the same value, and drops the moves, spills,
//! fills and constants that change nothing.
//!
//! Older verifiers do not carry a check over to a copy in the stack. So after a jump that
//! refines a range, the register is spilled again.

use cranelift_bpf_asm::{JumpCond, Reg, Width};
use cranelift_codegen::entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::analysis::Liveness;
use crate::job::Job;
use crate::mir::{
    Allocated, BlockId, Compare, Constant, Constraint, Exit, Inst, Op, REGISTERS, SlotId, Src,
    Test, Unary,
};
use crate::target::Quirk;
use crate::value::{is_short, low_mask};

/// How many blocks in a row an edge is sent past, which keeps the pass linear.
const MOST_PASSED: usize = 64;

/// Spill slots beyond this many, which no frame has room for, are not followed.
const MOST_SLOTS: usize = 118;

/// The number of a value. Nothing equals `UNKNOWN`, not even itself.
type Number = u32;
const UNKNOWN: Number = 0;

/// The value in each register, and then in each spill slot.
type State = SmallVec<[Number; 16]>;

#[derive(Clone, Copy)]
struct ValueData {
    constant: Option<Constant>,
    /// The register that got the value first.
    origin: Reg,
}

struct Values {
    data: Vec<ValueData>,
    constants: FxHashMap<Constant, Number>,
    first_spill: usize,
}

pub(crate) fn drop_redundant_moves(job: &Job, code: &mut Allocated, liveness: &mut Liveness) {
    let spills_again = job.has_quirk(Quirk::SpillsLoseScalarIds);
    let first_spill = code.first_spill.index();
    let blank: State =
        smallvec![UNKNOWN; REGISTERS + (code.tables.slots.len() - first_spill).min(MOST_SLOTS)];
    let mut values = Values {
        data: vec![ValueData {
            constant: None,
            origin: Reg::R0,
        }],
        constants: FxHashMap::with_capacity_and_hasher(16, Default::default()),
        first_spill,
    };
    let mut entries: Vec<Option<State>> = vec![None; code.blocks.len()];
    let mut is_header = vec![false; code.blocks.len()];
    for (id, block) in &code.blocks {
        for successor in block
            .exit
            .successors()
            .iter()
            .filter(|&&successor| successor <= id)
        {
            is_header[successor.index()] = true;
        }
    }
    let filled = filled_on_every_latch(code);
    is_header[0] = true;

    for id in code.blocks.keys() {
        let entry = if is_header[id.index()] {
            let (mut state, entry) = (blank.clone(), entries[id.index()].take());
            for &(reg, slot) in filled.get(&id).into_iter().flatten() {
                let is_equal = |it: &State, place: usize| {
                    it[place] != UNKNOWN && it[place] == it[reg as usize]
                };
                if let Some(place) = values.place(&state, slot)
                    && entry.as_ref().is_some_and(|it| is_equal(it, place))
                {
                    state[reg as usize] = values.held(&mut state, place, reg);
                }
            }
            Some(state)
        } else {
            entries[id.index()].take()
        };
        let block = &mut code.blocks[id];
        let Some(mut state) = entry else {
            (block.insts, block.exit) = (Vec::new(), Exit::Return(None));
            continue;
        };
        block
            .insts
            .retain_mut(|inst| values.step(&mut state, &mut inst.op));
        block.exit = block
            .exit
            .map(|reg, constraint| values.source(&state, reg, constraint));

        let mut exit = values
            .outcome(&state, block.exit)
            .map_or(block.exit, Exit::Jump);
        if let Exit::Jump(target) = &mut exit {
            // A block that does nothing but jump, on a value known here, is passed by.
            for _ in 0..MOST_PASSED {
                if *target <= id
                    || is_header[target.index()]
                    || !code.blocks[*target].insts.is_empty()
                {
                    break;
                }
                let passed = code.blocks[*target].exit;
                // The spills that follow a jump are right only for those who come through it.
                let may_spill = state.len() > REGISTERS && refines(&passed);
                let Some(next) = values.outcome(&state, passed).filter(|_| !may_spill) else {
                    break;
                };
                *target = next;
            }
        }
        code.blocks[id].exit = exit;
        // A branch's successors have no other way in.
        for op in values.spill_refined(
            &mut state,
            Some(exit).filter(|exit| spills_again && refines(exit)),
        ) {
            let spill = Inst::anonymous(op, code.blocks[id].location);
            exit.successors()
                .iter()
                .for_each(|&successor| code.blocks[successor].insts.insert(0, spill));
        }
        for (way, successor) in
            (exit.successors().iter().enumerate()).filter(|(_, successor)| **successor > id)
        {
            let mut state = state.clone();
            values.learn(&mut state, exit, way == 0);
            match &mut entries[successor.index()] {
                Some(entry) => values.meet(entry, &state),
                entry => *entry = Some(state),
            }
        }
    }
    super::drop_dead(code, liveness);
}

/// For each loop's header, the registers that hold what a spill slot does on every way back to it.
fn filled_on_every_latch(code: &Allocated) -> FxHashMap<BlockId, Vec<(Reg, SlotId)>> {
    let mut filled = FxHashMap::default();
    for (id, block) in &code.blocks {
        for &header in (block.exit.successors().iter()).filter(|&&it| it <= id) {
            // The moves for an edge come last. A later one may overwrite a fill's register or its slot.
            let mut fills: Vec<(Reg, SlotId)> = Vec::new();
            let (mut written, mut spilled) = (0u16, SmallVec::<[SlotId; 4]>::new());
            for inst in block.insts.iter().rev() {
                match inst.op {
                    Op::Fill { dst, slot }
                        if written >> dst as u8 & 1 == 0 && !spilled.contains(&slot) =>
                    {
                        fills.push((dst, slot));
                    }
                    Op::Spill { slot, .. } if spilled.len() < REGISTERS => spilled.push(slot),
                    Op::Spill { .. } | Op::Call { .. } => break,
                    _ => {}
                }
                written |= inst.op.dst().map_or(0, |dst| 1 << dst as u8);
            }
            (filled.entry(header))
                .and_modify(|all: &mut Vec<_>| all.retain(|fill| fills.contains(fill)))
                .or_insert(fills);
        }
    }
    filled
}

fn refines(exit: &Exit<Reg>) -> bool {
    exit.compare().is_some_and(|test| test.refines)
}

impl Values {
    fn fresh(&mut self, origin: Reg, constant: Option<Constant>) -> Number {
        self.data.push(ValueData { constant, origin });
        self.data.len() as Number - 1
    }

    fn of_constant(&mut self, constant: Constant, reg: Reg) -> Number {
        let key = if let Constant::Int(_, value) = constant {
            Constant::Int(Width::W64, value)
        } else {
            constant
        };
        match self.constants.get(&key) {
            _ if matches!(constant, Constant::Core { .. }) => self.fresh(reg, None),
            Some(&number) => number,
            None => {
                let number = self.fresh(reg, Some(constant));
                self.constants.insert(key, number);
                number
            }
        }
    }

    /// The value in a place, which gets a number if it has none.
    fn held(&mut self, state: &mut State, place: usize, origin: Reg) -> Number {
        if state[place] == UNKNOWN {
            state[place] = self.fresh(origin, None);
        }
        state[place]
    }

    fn place(&self, state: &State, slot: SlotId) -> Option<usize> {
        Some(REGISTERS + slot.index() - self.first_spill).filter(|&place| place < state.len())
    }

    /// Reading the original may leave the copy unused.
    fn source(&self, state: &State, reg: Reg, constraint: Constraint) -> Reg {
        let number = state[reg as usize];
        let origin = self.data[number as usize].origin;
        if constraint == Constraint::Use && number != UNKNOWN && state[origin as usize] == number {
            origin
        } else {
            reg
        }
    }

    /// Tells whether the instruction is still needed.
    fn step(&mut self, state: &mut State, op: &mut Op<Reg>) -> bool {
        *op = op.map(|reg, constraint| self.source(state, reg, constraint));
        let (dst, number) = match *op {
            Op::Unary {
                op: Unary::Copy,
                dst,
                src,
            } => (dst, self.held(state, src as usize, src)),
            Op::Const { dst, value } => (dst, self.of_constant(value, dst)),
            Op::Fill { dst, slot } if let Some(place) = self.place(state, slot) => {
                (dst, self.held(state, place, dst))
            }
            Op::Spill { slot, src } => {
                let number = self.held(state, src as usize, src);
                return self
                    .place(state, slot)
                    .is_none_or(|place| std::mem::replace(&mut state[place], number) != number);
            }
            // It keeps the load of a map's address, by which a program refers to its arena.
            Op::Unary {
                op: Unary::Opaque,
                src,
                ..
            } if let Some(Constant::Address(_)) =
                self.data[state[src as usize] as usize].constant =>
            {
                state[src as usize] = UNKNOWN;
                return true;
            }
            _ => {
                if let Op::Call { .. } = op {
                    state[..=Reg::R5 as usize].fill(UNKNOWN);
                } else if let Some(dst) = op.dst() {
                    state[dst as usize] = UNKNOWN;
                }
                return !matches!(
                    op,
                    Op::Unary {
                        op: Unary::Opaque,
                        ..
                    }
                );
            }
        };
        if state[dst as usize] == number {
            return false;
        }
        let holder = state[..REGISTERS]
            .iter()
            .position(|&held| held == number)
            .map(|index| self.source(state, Reg::ALL[index], Constraint::Use));
        match (self.data[number as usize].constant, holder) {
            (Some(Constant::Int(_, int)), _) if is_short(int) && matches!(op, Op::Const { .. }) => {
            }
            (Some(value @ Constant::Int(_, int)), _) if is_short(int) => {
                *op = Op::Const { dst, value }
            }
            (_, Some(src)) if !matches!(op, Op::Unary { .. }) => {
                *op = Op::Unary {
                    op: Unary::Copy,
                    dst,
                    src,
                }
            }
            (Some(value), None) => *op = Op::Const { dst, value },
            _ => {}
        }
        if holder.is_none() {
            self.data[number as usize].origin = dst;
        }
        state[dst as usize] = number;
        true
    }

    /// Spills that bring the stack's copies of the tested registers up to date. Those that no
    /// fill reads are dropped later.
    fn spill_refined(&self, state: &mut State, exit: Option<Exit<Reg>>) -> SmallVec<[Op<Reg>; 2]> {
        let mut spills = SmallVec::new();
        if let Some(exit) = exit {
            exit.each_use(|src| {
                let number = state[src as usize];
                let is_variable =
                    number != UNKNOWN && self.data[number as usize].constant.is_none();
                for (index, held) in state[REGISTERS..]
                    .iter_mut()
                    .enumerate()
                    .filter(|(_, held)| is_variable && **held == number)
                {
                    *held = UNKNOWN;
                    spills.push(Op::Spill {
                        slot: SlotId::new(self.first_spill + index),
                        src,
                    });
                }
            });
        }
        spills
    }

    fn learn(&mut self, state: &mut State, exit: Exit<Reg>, taken: bool) {
        if let Some(
            test @ Compare {
                cond, width, lhs, ..
            },
        ) = exit.compare()
            && let (true, Src::Imm(imm)) = (test.marks_known, test.rhs)
            && cond == if taken { JumpCond::Eq } else { JumpCond::Ne }
            && (state[lhs as usize] == UNKNOWN
                || state
                    .iter()
                    .filter(|&&held| held == state[lhs as usize])
                    .count()
                    == 1)
        {
            state[lhs as usize] = self.of_constant(
                Constant::Int(width, imm as u64 & low_mask(width.bits())),
                lhs,
            );
        }
    }

    /// Where an exit leads, if that is certain.
    fn outcome(&self, state: &State, exit: Exit<Reg>) -> Option<BlockId> {
        let int = |reg: Reg| match self.data[state[reg as usize] as usize].constant {
            Some(Constant::Int(_, value)) => Some(value),
            _ => None,
        };
        match exit {
            Exit::Jump(target) => Some(target),
            Exit::Branch(Test::Compare(test), targets) => {
                let rhs = match test.rhs {
                    Src::Reg(reg) => int(reg)?,
                    Src::Imm(imm) => imm as u64,
                };
                Some(targets[usize::from(!test.cond.holds(test.width, int(test.lhs)?, rhs))])
            }
            _ => None,
        }
    }

    /// Places that are equal on both paths stay equal, even if the paths' values differ.
    fn meet(&mut self, state: &mut State, other: &State) {
        let mut joined: SmallVec<[(Number, Number, Number); 8]> = SmallVec::new();
        for (place, (ours, &theirs)) in state
            .iter_mut()
            .zip(other)
            .enumerate()
            .filter(|(_, (ours, theirs))| **ours != **theirs)
        {
            *ours = match joined
                .iter()
                .find(|pair| (pair.0, pair.1) == (*ours, theirs))
            {
                _ if *ours == UNKNOWN || theirs == UNKNOWN => UNKNOWN,
                Some(pair) => pair.2,
                None => {
                    let number = self.fresh(Reg::ALL[place.min(REGISTERS - 1)], None);
                    joined.push((*ours, theirs, number));
                    number
                }
            };
        }
    }
}
