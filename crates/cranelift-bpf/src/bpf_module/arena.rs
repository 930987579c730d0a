//! What the kernel and loaders require of a module with an arena, or with per-CPU variables.

use cranelift_bpf_codegen::unit::{Role, UnitFunction};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{self, InstBuilder, types::I64};

use super::BpfModule;
use crate::imports::{called_intrinsic, import_data};
use crate::object::{Layout, SectionKind};
use crate::symbols::{Data, Symbols};
use crate::{
    DataId, DataKind, Error, Feature, Intrinsic, Result, import_intrinsic, limits, signature,
};

/// A loader counts in its machine's pages, of which these are the smallest.
const PAGE_BYTES: u64 = 4096;

impl BpfModule {
    /// Lets the module use an arena whose map is in another object, for a static linker to join.
    pub fn allow_linked_arena(&mut self) {
        self.may_link_arena = true;
    }

    /// Whether the target and the module have what each variable's kind needs.
    pub(super) fn check_data_kinds(&self) -> Result<()> {
        let (target, mut has_room) = (self.isa.target(), false);
        for (id, data) in &self.symbols.data {
            let Data::Variable(variable) = data else {
                continue;
            };
            let cause = match variable.kind {
                DataKind::Arena if !target.has(Feature::Arenas) => {
                    "the target lacks arenas: name a kernel that has them, Linux 6.9 or later"
                }
                DataKind::Arena if !has_room => {
                    has_room = self.only_arena()?.is_some() || self.may_link_arena;
                    if has_room {
                        continue;
                    }
                    "it is in an arena, and the module declares no map of type arena"
                }
                DataKind::PerCpu if !target.has(Feature::PerCpuData) => {
                    "a per-CPU variable needs Linux 7.3: name such a kernel in the target, or use a \
                     map of type percpu_array"
                }
                _ => continue,
            };
            return Err(Error::invalid(self.symbols.data_name(id), cause));
        }
        Ok(())
    }

    fn only_arena(&self) -> Result<Option<DataId>> {
        let mut arenas = self.symbols.arenas().map(|(id, _)| id);
        match (arenas.next(), arenas.next()) {
            (_, Some(second)) => Err(Error::invalid(
                self.symbols.data_name(second),
                "a module may use only one arena",
            )),
            (first, None) => Ok(first),
        }
    }

    /// The verifier takes a cast only in a program that refers to its arena's map. So each entry
    /// point that reaches a cast loads the map's address.
    pub(super) fn refer_to_arena(&self, unit: &mut [UnitFunction]) -> Result<()> {
        if self.symbols.arenas().next().is_none() {
            return Ok(());
        }
        let reaching = self.reaching_casts(unit);
        let arena = reaching.first().map(|_| self.only_arena()).transpose()?;
        let Some(arena) = arena.flatten() else {
            return Ok(());
        };
        for index in reaching {
            if unit[index].role != Role::Static {
                refer_to(&mut unit[index].body, arena);
            }
        }
        Ok(())
    }

    /// A program that casts must refer to the map, if only through a function of another object.
    pub(super) fn links_arena(&self, unit: &[UnitFunction]) -> bool {
        let is_program = |index: usize| matches!(unit[index].role, Role::Program { .. });
        self.may_link_arena
            && self.symbols.arenas().next().is_none()
            && self.isa.target().has(Feature::Arenas)
            && (self.symbols.needs_linker()
                || !self.reaching_casts(unit).into_iter().any(is_program))
    }

    /// The functions that have a cast, and those that reach one.
    fn reaching_casts(&self, unit: &[UnitFunction]) -> Vec<usize> {
        let mut pending = Vec::from_iter((0..unit.len()).filter(|&it| casts(&unit[it].body)));
        if pending.is_empty() {
            return pending;
        }
        let mut callers = vec![Vec::new(); unit.len()];
        for (caller, function) in unit.iter().enumerate() {
            (self.symbols.referred_to(&function.body)).for_each(|it| callers[it].push(caller));
        }
        let (mut is_seen, mut reaching) = (vec![false; unit.len()], Vec::new());
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut is_seen[index], true) {
                pending.append(&mut callers[index]);
                reaching.push(index);
            }
        }
        reaching
    }
}

fn casts(body: &ir::Function) -> bool {
    let insts = body
        .layout
        .blocks()
        .flat_map(|it| body.layout.block_insts(it));
    (insts.filter_map(|inst| called_intrinsic(body, inst)))
        .any(|it| matches!(it, Intrinsic::ArenaPointer | Intrinsic::ArenaAddress))
}

fn refer_to(body: &mut ir::Function, map: DataId) {
    let entry = body.layout.entry_block();
    let Some(first) = entry.and_then(|entry| body.layout.first_inst(entry)) else {
        return;
    };
    let keep = import_intrinsic(body, Intrinsic::Opaque, signature(&[I64], &[I64]));
    let map = import_data(body, map);
    let mut at = FuncCursor::new(body).at_inst(first);
    at.use_srcloc(first);
    let map = at.ins().symbol_value(I64, map);
    at.ins().call(keep, &[map]);
}

/// Whether the variables fit into their maps.
pub(super) fn check_room(symbols: &Symbols, layout: &Layout) -> Result<()> {
    for section in &layout.sections {
        let (room, owner) = match section.kind {
            SectionKind::Arena if let Some((_, map)) = symbols.arenas().next() => {
                (u64::from(map.max_entries) * PAGE_BYTES, "the arena")
            }
            SectionKind::PerCpu => (limits::PER_CPU_BYTES.into(), "a per-CPU section"),
            _ => continue,
        };
        if section.size as u64 > room {
            let size = section.size;
            let cause = format!("its variables take {size} bytes, and {owner} has {room}");
            return Err(Error::invalid(&section.name, cause));
        }
    }
    Ok(())
}
