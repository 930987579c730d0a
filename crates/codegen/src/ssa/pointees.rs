//! Which stack slots each register may point into.
//!
//! Slots that one register may point into form a group, which one of them stands for.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use super::cfg::Cfg;
use crate::mir::{Addr, CallKind, Constant, Def, Exit, Op, SlotId, SlotKind, Src, Ssa, VReg};

pub(crate) struct Pointees {
    slot: SecondaryMap<VReg, PackedOption<SlotId>>,
    leader: Vec<SlotId>,
    /// The group's address is stored, or passed to code that may keep it.
    escapes: Vec<bool>,
    /// That code may be BPF, in which the verifier follows what it loads.
    is_read_elsewhere: Vec<bool>,
}

impl Pointees {
    pub(crate) fn new(ssa: &Ssa, cfg: &Cfg) -> Self {
        let count = ssa.tables.slots.len();
        let mut this = Self {
            slot: SecondaryMap::new(),
            leader: ssa.tables.slots.keys().collect(),
            escapes: vec![false; count],
            is_read_elsewhere: vec![false; count],
        };
        if count == 0 {
            return this;
        }
        this.slot.resize(ssa.vregs.len());
        while this.spread(ssa, cfg) && !cfg.cycles.is_empty() {}
        for slot in ssa.tables.slots.keys() {
            this.leader[slot.index()] = this.group(slot);
        }
        for inst in ssa.insts.iter().filter(|inst| inst.is_reachable()) {
            match inst.op {
                Op::Store {
                    src: Src::Reg(src), ..
                }
                | Op::Atomic { src, .. } => this.escape(ssa, src, true),
                Op::Call { kind, args, .. } => {
                    let reaches_bpf = matches!(kind, CallKind::Linked(callee) if ssa.tables.is_function(callee))
                        || args.iter().any(|arg| matches!(ssa.constant(arg), Some(Constant::Address(callback)) if ssa.tables.is_function(callback)));
                    // A helper keeps nothing, but the callback that it is given may.
                    if reaches_bpf || matches!(kind, CallKind::Linked(_)) {
                        args.iter()
                            .for_each(|arg| this.escape(ssa, arg, reaches_bpf));
                    }
                }
                _ => {}
            }
        }
        this
    }

    pub(crate) fn group(&self, mut slot: SlotId) -> SlotId {
        while self.leader[slot.index()] != slot {
            slot = self.leader[slot.index()];
        }
        slot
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
        self.escapes[group.index()]
    }

    pub(crate) fn is_read_elsewhere(&self, group: SlotId) -> bool {
        self.is_read_elsewhere[group.index()]
    }

    fn escape(&mut self, ssa: &Ssa, reg: VReg, reaches_bpf: bool) {
        if let Some(group) = self.of(reg) {
            self.is_read_elsewhere[group.index()] |= reaches_bpf;
            self.escapes[group.index()] |= ssa.tables.slots[group].kind != SlotKind::Temporary;
        }
    }

    /// Registers are numbered after their operands, so only a loop needs a second round.
    fn spread(&mut self, ssa: &Ssa, cfg: &Cfg) -> bool {
        let mut changed = false;
        for (reg, data) in &ssa.vregs {
            match data.def {
                Def::Const(Constant::Stack(slot, _)) => self.slot[reg] = slot.into(),
                Def::Const(_) => {}
                Def::Inst(index) => {
                    if let op @ (Op::Unary { .. } | Op::Alu { .. }) = ssa.insts[index as usize].op {
                        op.each_use(|source| changed |= self.derive(reg, source));
                    }
                }
                Def::Param(block, index) => {
                    if ssa.is_param(reg) {
                        for pred in cfg
                            .preds(block)
                            .iter()
                            .map(|&pred| &ssa.blocks[pred])
                            .filter(|pred| matches!(pred.exit, Exit::Jump(_)))
                        {
                            changed |= self.derive(reg, pred.args[index as usize]);
                        }
                    }
                }
            }
        }
        changed
    }

    fn derive(&mut self, reg: VReg, source: VReg) -> bool {
        match (self.of(reg), self.of(source)) {
            (None, Some(group)) => self.slot[reg] = group.into(),
            (Some(a), Some(b)) if a != b => self.leader[a.max(b).index()] = a.min(b),
            _ => return false,
        }
        true
    }
}
