//! The casts of an arena's pointers, and the atomics that JITs refuse on them.

use cranelift_bpf_asm::{AddressSpace, AtomicAluOp, AtomicOp, Width};
use cranelift_codegen::ir::Value;

use super::{Lower, rules};
use crate::mir::{Addr, Op, Unary, VReg};
use crate::value::{Known, Pointee, Provenance};
use crate::{Arch, ErrorKind, Feature};

impl Lower<'_> {
    pub(super) fn cast_in_arena(&mut self, to: AddressSpace, value: Value) -> VReg {
        if !self.job.has(Feature::Arenas) {
            self.fail(
                ErrorKind::Unsupported,
                "the target lacks arenas: name a kernel that has them, Linux 6.9 or later",
            );
        } else if !self.job.environment.has_arena() {
            self.fail(
                ErrorKind::Invalid,
                "this uses an arena, and the module declares no map of type arena",
            );
        }
        let pointee = match to {
            AddressSpace::Kernel => Pointee::ARENA,
            AddressSpace::User => Pointee::NOT_CONTEXT,
        };
        let (op, src) = (Unary::Cast(to), self.reg_of(value));
        let dst = self.mir.new_result(Known::NOTHING, pointee);
        self.mir.push(Op::Unary { op, dst, src });
        dst
    }

    /// Makes a logical operation in the arena without fetching, and tells whether it did.
    /// `module/arena` has made a loop of each one whose result is used, where it saw the pointer.
    pub(super) fn modify_in_arena(
        &mut self,
        op: AtomicOp,
        width: Width,
        addr: Addr<VReg>,
        src: VReg,
    ) -> bool {
        let target = self.job.isa.target;
        let in_arena = |base| (self.mir.provenance(base)).points_only_into(Provenance::ARENA);
        let AtomicOp::Fetch(op) = op else {
            return false;
        };
        if op == AtomicAluOp::Add
            || target.fetches_logic_in_arenas()
            || !addr.base().is_some_and(in_arena)
        {
            return false;
        }
        if self.result().is_some_and(|it| self.uses.count(it) > 0) {
            self.fail(
                ErrorKind::Unsupported,
                "in an arena, this needs its pointer from `%arena_pointer` in the same function",
            );
        }
        // On x86-64 every atomic is a full barrier.
        let order = |this: &mut Self| {
            if target.arch() != Some(Arch::X86_64) {
                rules::constructor_barrier(this);
            }
        };
        order(self);
        self.mir.push(Op::Atomic {
            op: AtomicOp::Modify(op),
            width,
            dst: None,
            addr,
            src,
            expected: None,
        });
        order(self);
        true
    }
}
