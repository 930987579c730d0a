//! Which stack slots each register may point into, and which of them escape.
//!
//! Slots that one register may point into form a group, which one of them stands for.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};

use crate::collections::{Lists, Sets};
use crate::job::Job;
use crate::mir::{Addr, CallKind, Cfg, Constant, Def, Op, SlotId, SlotKind, Src, Ssa, VReg};
use crate::unit::Control;

#[derive(Default)]
pub(crate) struct Escapes {
    slot: SecondaryMap<VReg, PackedOption<SlotId>>,
    groups: Vec<SlotId>,
    /// The group's address is stored, or passed to code that may keep it.
    escaping: EntitySet<SlotId>,
    /// That code may be BPF, in which the verifier follows what it loads.
    read_elsewhere: EntitySet<SlotId>,
}

impl Escapes {
    pub(crate) fn new(job: &Job, ssa: &Ssa, cfg: &Cfg) -> Self {
        let mut this = Self::default();
        if ssa.tables.slots.is_empty() {
            return this;
        }
        this.spread(ssa, cfg);
        for inst in ssa.live_insts() {
            match inst.op {
                Op::Store {
                    src: Src::Reg(src), ..
                }
                | Op::StoreRelease { src, .. }
                | Op::Atomic { src, .. } => this.escape(ssa, src, true),
                Op::Call { kind, args, .. } => {
                    let is_function = |arg| matches!(ssa.constant(arg), Some(Constant::Address(callback)) if ssa.tables.is_function(callback));
                    let (reaches_bpf, kept) = match kind {
                        CallKind::Linked(callee)
                            if let Some(index) = ssa.tables.function(callee) =>
                        {
                            (
                                true,
                                job.interfaces.get(index).map_or(u8::MAX, |it| it.kept_args),
                            )
                        }
                        CallKind::Linked(_) => (args.iter().any(is_function), u8::MAX),
                        // The callback that it is given may keep anything.
                        _ if kind.control() == Control::CallsBack => (true, u8::MAX),
                        CallKind::Helper { helper, .. } => (false, helper.kept_args),
                        CallKind::Packet(..) => (false, 0),
                    };
                    for (index, arg) in args.iter().enumerate() {
                        if kept >> index & 1 == 1 {
                            this.escape(ssa, arg, reaches_bpf);
                        } else if reaches_bpf {
                            this.of(arg)
                                .into_iter()
                                .for_each(|group| _ = this.read_elsewhere.insert(group));
                        }
                    }
                }
                _ => {}
            }
        }
        this
    }

    pub(crate) fn group(&self, slot: SlotId) -> SlotId {
        self.groups[slot.index()]
    }

    pub(crate) fn of(&self, reg: VReg) -> Option<SlotId> {
        self.slot[reg].expand().map(|slot| self.group(slot))
    }

    pub(crate) fn of_address(&self, addr: Addr<VReg>) -> Option<SlotId> {
        match addr {
            Addr::Slot(slot, _) => Some(self.group(slot)),
            _ => self.of(addr.base()?),
        }
    }

    pub(crate) fn escapes(&self, group: SlotId) -> bool {
        self.escaping.contains(group)
    }

    pub(crate) fn is_read_elsewhere(&self, group: SlotId) -> bool {
        self.read_elsewhere.contains(group)
    }

    fn escape(&mut self, ssa: &Ssa, reg: VReg, reaches_bpf: bool) {
        let Some(group) = self.of(reg) else { return };
        if reaches_bpf {
            self.read_elsewhere.insert(group);
        }
        if ssa.tables.slots[group].kind != SlotKind::Temporary {
            self.escaping.insert(group);
        }
    }

    /// Follows each slot's address to all that is computed from it.
    fn spread(&mut self, ssa: &Ssa, cfg: &Cfg) {
        let (mut derived, mut work) = (Vec::with_capacity(ssa.vregs.len()), Vec::new());
        self.slot.resize(ssa.vregs.len());
        for (reg, data) in &ssa.vregs {
            match data.def {
                Def::Const(Constant::Stack(slot, _)) => {
                    self.slot[reg] = slot.into();
                    work.push((reg, slot));
                }
                _ => ssa.each_source(cfg, reg, |source| derived.push((source, reg))),
            }
        }
        let derived = Lists::new(ssa.vregs.len(), &derived);
        let mut groups = Sets::<SlotId, ()>::new(ssa.tables.slots.len());
        while let Some((source, slot)) = work.pop() {
            for &reg in derived.of(source) {
                match self.slot[reg].expand() {
                    Some(other) => groups.join(slot, other),
                    None => {
                        self.slot[reg] = slot.into();
                        work.push((reg, slot));
                    }
                }
            }
        }
        self.groups = (ssa.tables.slots.keys().map(|slot| groups.leader(slot))).collect();
    }
}
