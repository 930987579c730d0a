//! The verifier's limits on a program together with all that it reaches.
//!
//! A program over one of them still runs in the interpreter, so each is a warning.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::asm::{CallTarget, Inst};
use crate::object::{Item, SectionKind};
use crate::{CompiledFunction, CompiledModule, Helper, RelocationKind, Warning, WarningKind};

/// The kernel's `MAX_USED_MAPS`.
const MOST_MAPS: usize = 64;
/// Many programs may share a subprogram that uses many maps, so the count stops here.
const MOST_MAPS_COUNTED: usize = 1000;
/// The kernel's `BPF_MAX_SUBPROGS`, which counts the program too.
const MOST_FUNCTIONS: usize = 256;
/// The frames above a subprogram that makes a tail call must take less than this.
const TAIL_CALLER_BYTES: u64 = 256;

const TAIL_CALL: Inst = Inst::Call(CallTarget::Helper(Helper::TailCall as i32));

/// What a loader makes one map of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UsedMap {
    Declared(Item),
    Section(usize),
}

/// What one function refers to, without repeats.
#[derive(Default)]
struct Uses {
    /// Its callees and its callbacks.
    functions: FxHashSet<usize>,
    callees: FxHashSet<usize>,
    maps: FxHashSet<UsedMap>,
    /// The slot of its first tail call.
    tail_call: Option<u32>,
}

/// A tail call in a subprogram, seen from a function that reaches it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TailCall {
    /// The frames from that function down to the subprogram's caller.
    bytes_above: u64,
    subprogram: usize,
    slot: u32,
}

struct Checker<'a> {
    module: &'a CompiledModule,
    uses: Vec<Uses>,
    deepest: FxHashMap<usize, Option<TailCall>>,
}

impl CompiledModule {
    /// A warning for each limit that a program is over.
    pub(crate) fn limit_warnings(&self) -> Vec<Warning> {
        if self.is_within_limits_as_a_whole() {
            return Vec::new();
        }
        let functions = 0..self.functions.len();
        let mut checker = Checker {
            module: self,
            uses: functions.clone().map(|index| self.uses(index)).collect(),
            deepest: FxHashMap::default(),
        };
        (functions.filter(|&index| self.section_of(index).is_some()))
            .flat_map(|program| checker.check(program))
            .collect()
    }

    /// Most modules are, and then so is each of their programs.
    fn is_within_limits_as_a_whole(&self) -> bool {
        let maps = (self.layout.sections.iter()).map(|section| match section.kind {
            SectionKind::Code | SectionKind::Kernel => 0,
            SectionKind::Maps => section.symbols.len(),
            _ => 1,
        });
        let makes_tail_call = |function: &CompiledFunction| function.insts.contains(&TAIL_CALL);
        self.functions.len() <= MOST_FUNCTIONS
            && maps.sum::<usize>() <= MOST_MAPS
            && !self.functions.iter().any(makes_tail_call)
    }

    fn uses(&self, index: usize) -> Uses {
        let function = &self.functions[index];
        let mut uses = Uses::default();
        for relocation in &function.relocations {
            match self.item_for(&relocation.target) {
                Some(Item::Code(other)) => {
                    uses.functions.insert(other);
                    if relocation.kind == RelocationKind::Call {
                        uses.callees.insert(other);
                    }
                }
                Some(item) => uses.maps.extend(self.map_behind(item)),
                None => {}
            }
        }
        uses.tail_call = (function.insts.iter().position(|inst| *inst == TAIL_CALL))
            .map(|position| function.insts[..position].iter().map(Inst::slots))
            .map(|slots| slots.sum::<usize>() as u32);
        uses
    }

    fn map_behind(&self, item: Item) -> Option<UsedMap> {
        let section = self.layout.symbol(item)?.section?;
        match self.layout.sections[section].kind {
            SectionKind::Code | SectionKind::Kernel => None,
            SectionKind::Maps => Some(UsedMap::Declared(item)),
            SectionKind::Arena => Some(UsedMap::Declared(Item::Data(
                self.symbols.arenas().next()?.0,
            ))),
            _ => Some(UsedMap::Section(section)),
        }
    }
}

impl Checker<'_> {
    fn check(&mut self, program: usize) -> Vec<Warning> {
        let module = self.module;
        let Some(reached) = self.reached_from(program) else {
            return vec![module.warning_at(
                WarningKind::TooManySubprograms,
                program,
                0,
                format!(
                    "the program and its subprograms are more than the {MOST_FUNCTIONS} functions \
                     that the kernel allows"
                ),
                "inline some of them, or split the program with tail calls",
            )];
        };
        let mut warnings = Vec::new();
        let mut seen = FxHashSet::default();
        let maps = reached.iter().flat_map(|&index| &self.uses[index].maps);
        let maps = (maps.filter(|&map| seen.insert(map)).take(MOST_MAPS_COUNTED)).count();
        if maps > MOST_MAPS {
            let or_more = if maps == MOST_MAPS_COUNTED {
                " or more"
            } else {
                ""
            };
            warnings.push(module.warning_at(
                WarningKind::TooManyMaps,
                program,
                0,
                format!(
                    "the program uses {maps}{or_more} maps, counting one for each section of \
                     data, and the kernel allows {MOST_MAPS}"
                ),
                "merge some of them, or put them in a map of maps",
            ));
        }
        if let Some(call) = self.deepest_tail_call(program)
            && call.bytes_above >= TAIL_CALLER_BYTES
        {
            warnings.push(module.warning_at(
                WarningKind::TailCallStack,
                call.subprogram,
                call.slot,
                format!(
                    "the callers of this tail call, from `{}` down, hold {} bytes of stack, and \
                     the kernel allows less than {TAIL_CALLER_BYTES}",
                    module.functions[program].name, call.bytes_above
                ),
                "inline this function, or move the callers' large slots to scratch space",
            ));
        }
        warnings
    }

    /// The program and its subprograms, unless they are too many.
    fn reached_from(&self, program: usize) -> Option<FxHashSet<usize>> {
        let (mut reached, mut pending) = (FxHashSet::from_iter([program]), vec![program]);
        while let Some(index) = pending.pop() {
            for &other in &self.uses[index].functions {
                if reached.insert(other) {
                    pending.push(other);
                }
                if reached.len() > MOST_FUNCTIONS {
                    return None;
                }
            }
        }
        Some(reached)
    }

    /// Calls have no cycles, so this recurses no deeper than a program has functions.
    fn deepest_tail_call(&mut self, caller: usize) -> Option<TailCall> {
        if let Some(&known) = self.deepest.get(&caller) {
            return known;
        }
        let mut deepest = None;
        for callee in std::mem::take(&mut self.uses[caller].callees) {
            let own = self.uses[callee].tail_call.map(|slot| TailCall {
                bytes_above: 0,
                subprogram: callee,
                slot,
            });
            deepest = deepest.max(own).max(self.deepest_tail_call(callee));
        }
        let frame = self.module.functions[caller].frame_size;
        let deepest = deepest.map(|call| TailCall {
            bytes_above: call.bytes_above + self.module.target.rounded_frame(frame.into()),
            ..call
        });
        self.deepest.insert(caller, deepest);
        deepest
    }
}
