//! Renames registers so that the two sides of a move become one.
//!
//! regalloc2 splits a live range wherever it meets a conflict, and seldom gives the pieces the
//! same register again. Here each web (the writes and reads of one register that reach each
//! other) may take another register, if no web that is live beside it has that one.

use std::cell::Cell;
use std::ops::Range;

use cranelift_bpf_asm::Reg;
use cranelift_codegen::bitset::ScalarBitSet;
use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

use crate::analysis::liveness::{Liveness, step_back};
use crate::collections::is_worth_keeping;
use crate::mir::{self, Allocated, Constraint, Op, Unary};

type WebId = u32;

const NONE: u32 = u32::MAX;

/// A web with more neighbours than this keeps its register, which keeps the pass linear.
const MOST_NEIGHBOURS: u32 = 160;

#[derive(Clone, Copy)]
struct Web {
    /// The web that this one has become part of, or itself.
    parent: WebId,
    reg: Reg,
    allowed: Registers,
    /// The ends of its list in `Webs::neighbours`.
    first: u32,
    last: u32,
    degree: u32,
}

#[derive(Default)]
struct Webs {
    webs: Vec<Web>,
    /// Linked lists: a neighbour, and the next entry.
    neighbours: Vec<(WebId, u32)>,
    /// The web of every register operand, in order.
    operands: Vec<WebId>,
    moves: Vec<(WebId, WebId)>,
    /// The webs that start in each block.
    made_in_block: Vec<Range<WebId>>,
}

/// A set of registers alone.
type Registers = u16;

const CALLER_SAVED: Registers = mir::CALLER_SAVED as Registers;
const EVERY_REGISTER: Registers = mir::EVERY_REGISTER as Registers;

fn bit(reg: Reg) -> Registers {
    mir::bit(reg) as Registers
}

fn registers(set: Registers) -> impl Iterator<Item = Reg> {
    (ScalarBitSet(set & EVERY_REGISTER).iter()).map(|number| Reg::ALL[usize::from(number)])
}

thread_local! {
    /// Kept from one function to the next.
    static BUFFERS: Cell<Webs> = Cell::default();
}

pub(crate) fn coalesce(code: &mut Allocated, liveness: &mut Liveness) {
    let mut webs = BUFFERS.take();
    webs.find_all(code, liveness);
    for index in 0..webs.moves.len() {
        let (a, b) = webs.moves[index];
        webs.unite_if_possible(a, b);
    }
    if code.blocks.len() > 1 {
        for index in 0..webs.made_in_block.len() {
            webs.normalise(webs.made_in_block[index].clone());
        }
    }
    let mut operands = 0..webs.operands.len();
    let mut rename =
        |reg, _| (operands.next()).map_or(reg, |index| webs.get(webs.operands[index]).reg);
    for block in code.blocks.values_mut() {
        for inst in &mut block.insts {
            inst.op = inst.op.map(&mut rename);
        }
        block.exit = block.exit.map(&mut rename);
    }
    if is_worth_keeping(webs.webs.len()) {
        BUFFERS.set(webs);
    }
    super::drop_dead(code, liveness);
}

impl Webs {
    /// Replaces those of the function before.
    fn find_all(&mut self, code: &Allocated, liveness: &Liveness) {
        self.webs.clear();
        self.neighbours.clear();
        self.operands.clear();
        self.moves.clear();
        self.made_in_block.clear();
        let mut entries = vec![[NONE; 10]; code.blocks.len()];
        let mut live_after = SmallVec::<[Registers; 64]>::new();
        for (id, block) in &code.blocks {
            for reg in registers(liveness.at_start[id] as Registers) {
                if entries[id.index()][reg as usize] == NONE {
                    entries[id.index()][reg as usize] = self.add(
                        reg,
                        if id.index() == 0 {
                            bit(reg)
                        } else {
                            EVERY_REGISTER
                        },
                    );
                }
            }
            let mut live = liveness.at_end(block);
            for inst in block.insts.iter().rev() {
                live_after.push(live as Registers);
                step_back(code, &mut live, &inst.op);
            }

            let (mut current, first_made) = (entries[id.index()], self.webs.len() as WebId);
            for inst in &block.insts {
                inst.op
                    .map(|reg, constraint| self.add_operand(&mut current, reg, constraint));
                let spoilt = code.tables.spoilt_by(&inst.op) as Registers;
                self.add_conflicts(&inst.op, spoilt, &current, live_after.pop().unwrap_or(0));
            }
            block
                .exit
                .map(|reg, constraint| self.add_operand(&mut current, reg, constraint));
            self.made_in_block
                .extend(Some(first_made..self.webs.len() as WebId).filter(|made| !made.is_empty()));
            for successor in block.exit.successors() {
                for reg in registers(liveness.at_start[*successor] as Registers) {
                    match &mut entries[successor.index()][reg as usize] {
                        entry @ &mut NONE => *entry = current[reg as usize],
                        entry => self.unite(*entry, current[reg as usize]),
                    }
                }
            }
        }
    }

    fn add(&mut self, reg: Reg, allowed: Registers) -> WebId {
        let id = self.webs.len() as WebId;
        self.webs.push(Web {
            parent: id,
            reg,
            allowed,
            first: NONE,
            last: NONE,
            degree: 0,
        });
        id
    }

    fn add_operand(&mut self, current: &mut [WebId; 10], reg: Reg, constraint: Constraint) {
        if matches!(constraint, Constraint::Def | Constraint::FixedDef(_)) {
            current[reg as usize] = self.add(reg, EVERY_REGISTER);
        }
        if matches!(
            constraint,
            Constraint::FixedUse(_) | Constraint::FixedDef(_)
        ) {
            self.get(current[reg as usize]).allowed = bit(reg);
        }
        self.operands.push(current[reg as usize]);
    }

    fn add_conflicts(
        &mut self,
        op: &Op<Reg>,
        spoilt: Registers,
        current: &[WebId; 10],
        mut live: Registers,
    ) {
        live &= !op.dst().map_or(0, bit);
        if let Op::Call { .. } = op {
            return registers(live)
                .for_each(|reg| self.get(current[reg as usize]).allowed &= !spoilt);
        }
        let Some(dst) = op.dst() else { return };
        if let Op::Unary {
            op: Unary::Copy,
            src,
            ..
        } = *op
        {
            live &= !bit(src);
            self.moves
                .push((current[dst as usize], current[src as usize]));
        }
        for reg in registers(live) {
            let (a, b) = (
                self.find(current[dst as usize]),
                self.find(current[reg as usize]),
            );
            self.add_neighbour(a, b);
            self.add_neighbour(b, a);
        }
    }

    fn add_neighbour(&mut self, web: WebId, neighbour: WebId) {
        let web = &mut self.webs[web as usize];
        web.degree += 1;
        if web.degree <= MOST_NEIGHBOURS {
            let entry = self.neighbours.len() as u32;
            self.neighbours
                .push((neighbour, std::mem::replace(&mut web.first, entry)));
            web.last = web.last.min(entry);
        }
    }

    fn find(&mut self, mut web: WebId) -> WebId {
        while self.webs[web as usize].parent != web {
            let above = self.webs[self.webs[web as usize].parent as usize].parent;
            self.webs[web as usize].parent = above;
            web = above;
        }
        web
    }

    fn get(&mut self, web: WebId) -> &mut Web {
        let root = self.find(web);
        &mut self.webs[root as usize]
    }

    fn unite(&mut self, a: WebId, b: WebId) {
        let (a, b) = (self.find(a), self.find(b));
        if a == b {
            return;
        }
        let other = self.webs[b as usize];
        self.webs[b as usize].parent = a;
        let web = &mut self.webs[a as usize];
        web.allowed &= other.allowed;
        web.degree += other.degree;
        if web.first == NONE {
            (web.first, web.last) = (other.first, other.last);
        } else if other.first != NONE {
            self.neighbours[web.last as usize].1 = other.first;
            web.last = other.last;
        }
    }

    fn choices(&self, web: WebId) -> Registers {
        let web = self.webs[web as usize];
        if web.degree > MOST_NEIGHBOURS {
            bit(web.reg)
        } else {
            web.allowed
        }
    }

    /// The neighbours of a web that may move. Those of a crowded one are not all recorded.
    fn neighbours_of(&mut self, web: WebId) -> SmallVec<[WebId; 32]> {
        let mut found = SmallVec::new();
        let mut entry = if self.webs[web as usize].degree > MOST_NEIGHBOURS {
            NONE
        } else {
            self.webs[web as usize].first
        };
        while let Some(&(neighbour, next)) = self.neighbours.get(entry as usize) {
            found.push(self.find(neighbour));
            entry = next;
        }
        found
    }

    fn taken(&self, webs: &[WebId]) -> Registers {
        webs.iter()
            .fold(0, |taken, &web| taken | bit(self.webs[web as usize].reg))
    }

    fn unite_if_possible(&mut self, a: WebId, b: WebId) {
        let (a, b) = (self.find(a), self.find(b));
        let choices = self.choices(a) & self.choices(b);
        if a == b || choices == 0 {
            return;
        }
        let mut around = self.neighbours_of(a);
        around.extend(self.neighbours_of(b));
        if around.contains(&a) || around.contains(&b) {
            return;
        }
        let present = self.taken(&[a, b]);
        let free = choices & !self.taken(&around);
        let chosen = registers(free & present)
            .chain(registers(free))
            .next()
            .or_else(|| registers(choices & present).find(|&reg| self.clear_way(&around, reg)));
        if let Some(reg) = chosen {
            self.unite(a, b);
            self.get(a).reg = reg;
        }
    }

    /// Gives a block's webs the lowest registers that they can have, from its end backwards, and r0
    /// after the others that calls clobber. Equal code in two blocks then gets equal registers, and
    /// so can be merged, and r0 stays free for a result that is set early.
    fn normalise(&mut self, made: Range<WebId>) {
        let mut movable: SmallVec<[(WebId, Reg); 16]> = SmallVec::new();
        for web in made.rev() {
            if self.webs[web as usize].parent == web && self.choices(web).count_ones() > 1 {
                // r10 is in no set, so this frees the web's register.
                movable.push((
                    web,
                    std::mem::replace(&mut self.webs[web as usize].reg, Reg::R10),
                ));
            }
        }
        for &(web, _) in &movable {
            let around = self.neighbours_of(web);
            let free = self.choices(web) & !self.taken(&around);
            match registers(free & CALLER_SAVED & !bit(Reg::R0))
                .chain(registers(free))
                .next()
            {
                Some(reg) => self.webs[web as usize].reg = reg,
                None => {
                    return movable
                        .iter()
                        .for_each(|&(web, reg)| self.webs[web as usize].reg = reg);
                }
            }
        }
    }

    /// Moves those of some webs that have `reg` to other registers, or leaves all where they are.
    fn clear_way(&mut self, webs: &[WebId], reg: Reg) -> bool {
        let mut moved: SmallVec<[WebId; 4]> = SmallVec::new();
        for &web in webs {
            if self.webs[web as usize].reg != reg {
                continue;
            }
            let choices = self.choices(web) & !bit(reg);
            let around = if choices == 0 {
                SmallVec::new()
            } else {
                self.neighbours_of(web)
            };
            let Some(other) = registers(choices & !self.taken(&around)).next() else {
                moved
                    .into_iter()
                    .for_each(|web| self.webs[web as usize].reg = reg);
                return false;
            };
            self.webs[web as usize].reg = other;
            moved.push(web);
        }
        true
    }
}
