//! Follows which registers and spill slots hold the same value, and drops the moves, spills,
//! fills and constants that change nothing.
//!
//! Older verifiers do not carry a check over to a copy in the stack. So after a guarding jump
//! the register is spilled again.

use cranelift_bpf_asm::{JumpCond, Reg, Width};
use cranelift_codegen::entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::known::low_mask;
use crate::mir::{
    Allocated, BlockId, Constant, Exit, Identity, Inst, Op, Role, SlotId, Src, Test, Unary,
};

const REGISTERS: usize = 10;

/// Spill slots beyond this many, which no frame has room for, are not followed.
const MOST_SLOTS: usize = 118;

/// The number of a value. Nothing equals `UNKNOWN`, not even itself.
type Number = u32;
const UNKNOWN: Number = 0;

/// The value in each register, and then in each spill slot.
type State = SmallVec<[Number; 16]>;

#[derive(Clone, Copy)]
struct Facts {
    constant: Option<Constant>,
    /// The register that got the value first.
    origin: Reg,
}

struct Values {
    facts: Vec<Facts>,
    constants: FxHashMap<Constant, Number>,
    first_spill: usize,
}

pub(crate) fn drop_redundant(function: &mut Allocated) {
    let first_spill = function.first_spill.index();
    let blank: State =
        smallvec![UNKNOWN; REGISTERS + (function.tables.slots.len() - first_spill).min(MOST_SLOTS)];
    let mut values = Values {
        facts: vec![Facts {
            constant: None,
            origin: Reg::R0,
        }],
        constants: FxHashMap::default(),
        first_spill,
    };
    let mut entries: Vec<Option<State>> = vec![None; function.blocks.len()];
    let mut is_header = vec![false; function.blocks.len()];
    for (id, block) in &function.blocks {
        for successor in block
            .exit
            .successors()
            .iter()
            .filter(|&&successor| successor <= id)
        {
            is_header[successor.index()] = true;
        }
    }
    is_header[0] = true;

    for id in function.blocks.keys() {
        let entry = if is_header[id.index()] {
            Some(blank.clone())
        } else {
            entries[id.index()].take()
        };
        let block = &mut function.blocks[id];
        let Some(mut state) = entry else {
            (block.insts, block.exit) = (Vec::new(), Exit::Return(None));
            continue;
        };
        block
            .insts
            .retain_mut(|inst| values.step(&mut state, &mut inst.op));
        block.exit = block.exit.map(|reg, role| values.source(&state, reg, role));

        let mut exit = values
            .outcome(&state, block.exit)
            .map_or(block.exit, Exit::Jump);
        if let Exit::Jump(target) = &mut exit {
            // A block that does nothing but jump, on a value known here, is passed by.
            while *target > id
                && !is_header[target.index()]
                && function.blocks[*target].insts.is_empty()
            {
                let passed = function.blocks[*target].exit;
                // The spills that follow a guard are right only for those who come through it.
                let may_spill = state.len() > REGISTERS
                    && matches!(passed, Exit::Branch(Test::Compare { guards: true, .. }, _));
                let Some(next) = values.outcome(&state, passed).filter(|_| !may_spill) else {
                    break;
                };
                *target = next;
            }
        }
        function.blocks[id].exit = exit;
        // A branch's successors have no other way in.
        for op in values.refresh_guarded(&mut state, exit) {
            let spill = Inst {
                op,
                location: function.blocks[id].location,
                identity: Identity::Anonymous,
            };
            exit.successors()
                .iter()
                .for_each(|&successor| function.blocks[successor].insts.insert(0, spill));
        }
        for (way, successor) in exit
            .successors()
            .iter()
            .enumerate()
            .filter(|(_, successor)| !is_header[successor.index()])
        {
            let mut state = state.clone();
            values.learn(&mut state, exit, way == 0);
            match &mut entries[successor.index()] {
                Some(entry) => values.meet(entry, &state),
                entry => *entry = Some(state),
            }
        }
    }
}

impl Values {
    fn fresh(&mut self, origin: Reg, constant: Option<Constant>) -> Number {
        self.facts.push(Facts { constant, origin });
        self.facts.len() as Number - 1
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
    fn source(&self, state: &State, reg: Reg, role: Role) -> Reg {
        let number = state[reg as usize];
        let origin = self.facts[number as usize].origin;
        if role == Role::Use && number != UNKNOWN && state[origin as usize] == number {
            origin
        } else {
            reg
        }
    }

    /// Tells whether the instruction is still needed.
    fn step(&mut self, state: &mut State, op: &mut Op<Reg>) -> bool {
        *op = op.map(|reg, role| self.source(state, reg, role));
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
            .map(|index| self.source(state, Reg::ALL[index], Role::Use));
        match (self.facts[number as usize].constant, holder) {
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
            self.facts[number as usize].origin = dst;
        }
        state[dst as usize] = number;
        true
    }

    /// Spills that bring the stack's copies of the guarded registers up to date. Those that no
    /// fill reads are dropped later.
    fn refresh_guarded(&self, state: &mut State, exit: Exit<Reg>) -> SmallVec<[Op<Reg>; 2]> {
        let mut spills = SmallVec::new();
        if let Exit::Branch(Test::Compare { guards: true, .. }, _) = exit {
            exit.each_use(|src| {
                let number = state[src as usize];
                let is_variable =
                    number != UNKNOWN && self.facts[number as usize].constant.is_none();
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
        if let Exit::Branch(
            Test::Compare {
                cond,
                width,
                lhs,
                rhs: Src::Imm(imm),
                settles: true,
                ..
            },
            _,
        ) = exit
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
        let int = |reg: Reg| match self.facts[state[reg as usize] as usize].constant {
            Some(Constant::Int(_, value)) => Some(value),
            _ => None,
        };
        match exit {
            Exit::Jump(target) => Some(target),
            Exit::Branch(
                Test::Compare {
                    cond,
                    width,
                    lhs,
                    rhs,
                    ..
                },
                [taken, otherwise],
            ) => {
                let rhs = match rhs {
                    Src::Reg(reg) => int(reg)?,
                    Src::Imm(imm) => imm as u64,
                };
                Some(if cond.holds(width, int(lhs)?, rhs) {
                    taken
                } else {
                    otherwise
                })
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

/// Whether one move makes the constant.
pub(crate) fn is_short(value: u64) -> bool {
    u32::try_from(value).is_ok() || i32::try_from(value as i64).is_ok()
}
