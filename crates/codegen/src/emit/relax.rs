//! Brings every jump within reach of its label, and fills in the offsets.
//!
//! The kernel expands some instructions in place, and fails if a jump over them then needs more
//! than 16 bits. So distances are measured here as they may be after that.

use std::collections::BTreeMap;

use cranelift_bpf_asm::Inst;
use cranelift_codegen::ir::SourceLoc;

use crate::mir::{RefId, Tables};
use crate::{CompiledFunction, JumpTable, Relocation, RelocationKind, SourceRun};

pub(super) type Label = u32;

const REACH: i64 = i16::MAX as i64;

/// A far jump goes by way of islands of jumps, this many slots apart. With the long jump, the
/// first island is enough. Closer islands cost more jumps, and leave each more room.
const ISLAND_SPACINGS: [i64; 2] = [24_000, 6_000];

/// Islands push other jumps out of reach, which need islands in turn.
const MOST_ROUNDS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Item {
    Label(Label),
    /// It applies to the next item.
    Relocation(RelocationKind, RefId),
    /// The next item loads the address of the next jump table.
    Table,
    Inst(Inst, SourceLoc),
    Jump(Inst, Label, SourceLoc),
    /// The kernel may add this many slots here.
    Growth(u8),
}

impl Item {
    fn slots(&self) -> i64 {
        match self {
            Item::Inst(inst, _) | Item::Jump(inst, ..) => inst.slots() as i64,
            _ => 0,
        }
    }

    fn span(&self) -> i64 {
        match *self {
            Item::Growth(slots) => slots.into(),
            _ => self.slots(),
        }
    }

    fn never_falls_through(&self) -> bool {
        matches!(
            self,
            Item::Inst(Inst::Exit | Inst::JumpIndirect { .. }, _)
                | Item::Jump(Inst::Jump { .. } | Inst::JumpLong { .. }, ..)
        )
    }
}

const GOTO: Inst = Inst::Jump { offset: 0 };
const GOTOL: Inst = Inst::JumpLong { offset: 0 };

/// Instructions whose jumps name labels.
#[derive(Clone)]
pub(crate) struct Code {
    items: Vec<Item>,
    /// The slot of each label.
    labels: Vec<i64>,
}

impl Code {
    pub(super) fn new(items: Vec<Item>, labels: usize) -> Self {
        Self {
            items,
            labels: vec![0; labels],
        }
    }

    fn new_label(&mut self) -> Label {
        self.labels.push(0);
        self.labels.len() as Label - 1
    }

    fn with_slots(&self, size: fn(&Item) -> i64) -> impl Iterator<Item = (i64, Item)> + '_ {
        self.items.iter().scan(0, move |slot, &item| {
            Some((std::mem::replace(slot, *slot + size(&item)), item))
        })
    }

    /// Gives the length of the code.
    fn place_labels(&mut self, size: fn(&Item) -> i64) -> i64 {
        let mut slot = 0;
        for item in &self.items {
            if let Item::Label(label) = *item {
                self.labels[label as usize] = slot;
            }
            slot += size(item);
        }
        slot
    }

    /// Whether `item` is a short jump that goes further than `reach`.
    fn is_beyond(&self, reach: i64, slot: i64, item: Item) -> bool {
        let Item::Jump(inst, label, _) = item else {
            return false;
        };
        let distance = self.labels[label as usize] - slot - 1;
        inst != GOTOL && !(-reach - 1..=reach).contains(&distance)
    }

    fn is_in_reach(&mut self) -> bool {
        self.place_labels(Item::span) <= REACH
            || !(self.with_slots(Item::span)).any(|(slot, item)| self.is_beyond(REACH, slot, item))
    }

    pub(crate) fn relax(mut self, has_long_jump: bool) -> Option<Self> {
        if self.is_in_reach() {
            return Some(self);
        }
        ISLAND_SPACINGS.into_iter().find_map(|spacing| {
            let mut code = self.clone();
            for _ in 0..MOST_ROUNDS {
                code.add_islands(spacing, has_long_jump)?;
                if code.is_in_reach() {
                    return Some(code);
                }
            }
            None
        })
    }

    /// Fails if an island would have so many jumps that the next is out of reach.
    fn add_islands(&mut self, spacing: i64, has_long_jump: bool) -> Option<()> {
        // For each island, and each label that it leads towards: its own label, and where it jumps.
        let mut islands: BTreeMap<i64, BTreeMap<Label, (Label, Label)>> = BTreeMap::new();
        let mut old: Vec<_> = self.with_slots(Item::span).collect();
        for (slot, item) in &mut old {
            // Those that the islands themselves would push out of reach go too.
            let is_far = self.is_beyond(spacing.midpoint(REACH), *slot, *item);
            let Item::Jump(inst, label, _) = item else {
                continue;
            };
            if !is_far {
                continue;
            } else if has_long_jump && *inst == GOTO {
                *inst = GOTOL;
                continue;
            }
            let (goal, from, to) = (
                *label,
                *slot / spacing,
                self.labels[*label as usize] / spacing,
            );
            let from_the_goal: Vec<i64> = if from < to {
                (from + 1..=to).rev().collect()
            } else {
                (to + 1..=from).collect()
            };
            let skipped = if has_long_jump {
                from_the_goal.len() - 1
            } else {
                0
            };
            for &island in &from_the_goal[skipped..] {
                let island = islands.entry(island).or_default();
                (*label, _) = *island
                    .entry(goal)
                    .or_insert_with(|| (self.new_label(), *label));
                if spacing + island.len() as i64 >= REACH {
                    return None;
                }
            }
        }

        self.items.clear();
        for (slot, item) in old {
            // An island goes before the labels and the relocation of the instruction at its slot.
            if let Some(island) = islands
                .first_entry()
                .filter(|island| island.key() * spacing <= slot)
            {
                let rest = self.new_label();
                if !self.items.last().is_some_and(Item::never_falls_through) {
                    self.items
                        .push(Item::Jump(GOTO, rest, SourceLoc::default()));
                }
                for (label, onwards) in island.remove().into_values() {
                    self.items.extend([
                        Item::Label(label),
                        Item::Jump(
                            if has_long_jump { GOTOL } else { GOTO },
                            onwards,
                            SourceLoc::default(),
                        ),
                    ]);
                }
                self.items.push(Item::Label(rest));
            }
            self.items.push(item);
        }
        Some(())
    }

    pub(crate) fn finish(
        mut self,
        tables: &Tables,
        entries: &[Vec<Label>],
        compiled: &mut CompiledFunction,
    ) {
        compiled.insts.reserve(self.items.len());
        compiled.source_locations.reserve(self.items.len() / 4);
        self.place_labels(Item::slots);
        for (slot, item) in self.with_slots(Item::slots) {
            let (inst, location) = match item {
                Item::Label(_) | Item::Growth(_) => continue,
                Item::Table => {
                    let labels = entries[compiled.jump_tables.len()].iter();
                    compiled.jump_tables.push(JumpTable {
                        slot: slot as u32,
                        targets: labels.map(|&it| self.labels[it as usize] as u32).collect(),
                    });
                    continue;
                }
                Item::Relocation(kind, reference) => {
                    compiled.relocations.push(Relocation {
                        slot: slot as u32,
                        kind,
                        target: tables.references[reference].clone(),
                    });
                    continue;
                }
                Item::Inst(inst, location) => (inst, location),
                Item::Jump(mut inst, label, location) => {
                    let distance = self.labels[label as usize] - slot - 1;
                    match &mut inst {
                        Inst::JumpLong { offset } => *offset = distance as i32,
                        Inst::Jump { offset }
                        | Inst::JumpIf { offset, .. }
                        | Inst::MayGoto { offset } => *offset = distance as i16,
                        _ => unreachable!("only a jump names a label"),
                    }
                    (inst, location)
                }
            };
            compiled.insts.push(inst);
            if compiled
                .source_locations
                .last()
                .is_none_or(|run| run.location != location && !location.is_default())
            {
                compiled.source_locations.push(SourceRun {
                    slot: slot as u32,
                    location,
                });
            }
        }
    }
}
