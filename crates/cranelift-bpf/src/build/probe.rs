//! The current task, and memory that may not be there.

use cranelift_codegen::ir::{InstBuilder, Value};

use super::{Body, Operand, Place, Shape};
use crate::{Helper, KernelVersion};

/// From here on every type of program that can get the task can get it with its type.
const TYPED_TASK: KernelVersion = KernelVersion::new(5, 15);

impl Body<'_, '_> {
    /// The id of the current process, which the kernel calls `tgid`.
    pub fn pid(&mut self) -> Value {
        let both = self.helper(Helper::GetCurrentPidTgid, ());
        self.ins().ushr_imm_u(both, 32)
    }

    /// The id of the current thread, which the kernel calls `pid`.
    pub fn tid(&mut self) -> Value {
        let both = self.helper(Helper::GetCurrentPidTgid, ());
        self.ins().band_imm_u(both, 0xffff_ffff)
    }

    /// The id of the current user.
    pub fn uid(&mut self) -> Value {
        let both = self.helper(Helper::GetCurrentUidGid, ());
        self.ins().band_imm_u(both, 0xffff_ffff)
    }

    /// The nanoseconds since the machine started.
    pub fn now(&mut self) -> Value {
        self.helper(Helper::KtimeGetNs, ())
    }

    /// The address of the current `task_struct`, to [`read`](Self::read) from.
    pub fn task(&mut self) -> Value {
        if self.module.bpf_isa().target().kernel() < Some(TYPED_TASK) {
            return self.helper(Helper::GetCurrentTask, ());
        }
        let task = self.helper(Helper::GetCurrentTaskBtf, ());
        let kernel = self.module.shared.kernel.as_ref();
        let ty = kernel.and_then(|kernel| kernel.find_struct("task_struct").ok());
        self.typed.extend(ty.map(|ty| (task, ty)));
        task
    }

    /// Copies the name of the current task, which has at most 15 characters.
    pub fn copy_comm(&mut self, to: Place) {
        self.helper(Helper::GetCurrentComm, (to, to.size()));
    }

    /// Fills `to` from the kernel's memory. The result is 0, or a negative error number with zeros in `to`.
    pub fn copy_kernel(&mut self, to: Place, from: impl Operand) -> Value {
        self.helper(Helper::ProbeReadKernel, (to, to.size(), from))
    }

    /// The same from the current process's memory.
    pub fn copy_user(&mut self, to: Place, from: impl Operand) -> Value {
        self.helper(Helper::ProbeReadUser, (to, to.size(), from))
    }

    /// Copies as much of a string in the kernel's memory as fits, with a zero after it. The result
    /// is the bytes written, or a negative error number.
    pub fn copy_kernel_text(&mut self, to: Place, from: impl Operand) -> Value {
        self.helper(Helper::ProbeReadKernelStr, (to, to.size(), from))
    }

    /// The same from the current process's memory.
    pub fn copy_user_text(&mut self, to: Place, from: impl Operand) -> Value {
        self.helper(Helper::ProbeReadUserStr, (to, to.size(), from))
    }

    /// The number at an address in the kernel's memory, or 0 if it cannot be read.
    pub fn load_kernel(&mut self, shape: Shape, from: impl Operand) -> Value {
        self.load_by(Helper::ProbeReadKernel, shape, from)
    }

    /// The same in the current process's memory.
    pub fn load_user(&mut self, shape: Shape, from: impl Operand) -> Value {
        self.load_by(Helper::ProbeReadUser, shape, from)
    }

    fn load_by(&mut self, helper: Helper, shape: Shape, from: impl Operand) -> Value {
        self.scope(|b| {
            let buffer = b.unfilled(shape);
            b.helper(helper, (buffer, buffer.size(), from));
            b.get(buffer, "")
        })
    }
}
