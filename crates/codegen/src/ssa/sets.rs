//! Sets of registers that can be joined, each with some facts.

use cranelift_codegen::entity::EntityRef;

use crate::mir::{Ssa, VReg};

pub(super) trait Facts: Copy + Default {
    /// Takes in the facts of a set that is joined to this one.
    fn absorb(&mut self, other: Self);
}

pub(super) struct Sets<F> {
    leaders: Vec<VReg>,
    facts: Vec<F>,
}

impl<F: Facts> Sets<F> {
    /// Each register alone.
    pub(super) fn new(ssa: &Ssa) -> Self {
        Self {
            leaders: ssa.vregs.keys().collect(),
            facts: vec![F::default(); ssa.vregs.len()],
        }
    }

    pub(super) fn of(&mut self, reg: VReg) -> &mut F {
        let leader = self.leader(reg);
        &mut self.facts[leader.index()]
    }

    pub(super) fn join(&mut self, a: VReg, b: VReg) {
        let (a, b) = (self.leader(a), self.leader(b));
        if a != b {
            self.leaders[a.index()] = b;
            let joined = self.facts[a.index()];
            self.facts[b.index()].absorb(joined);
        }
    }

    fn leader(&mut self, mut reg: VReg) -> VReg {
        while self.leaders[reg.index()] != reg {
            let next = self.leaders[self.leaders[reg.index()].index()];
            self.leaders[reg.index()] = next;
            reg = next;
        }
        reg
    }
}
