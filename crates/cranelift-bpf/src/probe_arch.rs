//! Where each machine keeps the arguments of a function and of a system call.

use cranelift_bpf_codegen::Arch;

/// The architecture of a probed kernel or process, which decides where arguments are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProbeArch {
    /// x86-64, with six arguments in registers.
    X86_64,
    /// 64-bit Arm, with eight.
    Arm64,
    /// 64-bit RISC-V, with eight.
    Riscv64,
    /// IBM Z, with five.
    S390x,
    /// 64-bit PowerPC under the ELFv2 ABI, with eight.
    Ppc64,
    /// 64-bit LoongArch, with eight.
    Loongarch64,
}

/// Offsets in `struct pt_regs`.
pub(crate) struct Registers {
    pub arguments: &'static [i32],
    /// The first is a copy where the result overwrites its register.
    pub syscall_arguments: [i32; 6],
    pub result: i32,
    pub stack_pointer: i32,
    pub program_counter: i32,
    /// How far above the stack pointer the other arguments are, as a function begins.
    pub stack_arguments: i64,
    /// Whether every supported kernel enters a system call through a function that takes `pt_regs`.
    pub always_wraps_syscalls: bool,
}

const X86_64: Registers = Registers {
    arguments: &[112, 104, 96, 88, 72, 64], // rdi, rsi, rdx, rcx, r8, r9
    syscall_arguments: [112, 104, 96, 56, 72, 64], // r10 for rcx
    result: 80,
    stack_pointer: 152,
    program_counter: 128,
    stack_arguments: 8,
    always_wraps_syscalls: true,
};

const ARM64: Registers = Registers {
    arguments: &[0, 8, 16, 24, 32, 40, 48, 56], // x0 to x7
    syscall_arguments: [272, 8, 16, 24, 32, 40],
    result: 0,
    stack_pointer: 248,
    program_counter: 256,
    stack_arguments: 0,
    always_wraps_syscalls: true,
};

const RISCV64: Registers = Registers {
    arguments: &[80, 88, 96, 104, 112, 120, 128, 136], // a0 to a7
    syscall_arguments: [280, 88, 96, 104, 112, 120],
    result: 80,
    stack_pointer: 16,
    program_counter: 0,
    stack_arguments: 0,
    always_wraps_syscalls: false,
};

const S390X: Registers = Registers {
    arguments: &[40, 48, 56, 64, 72], // gprs[2] to gprs[6]
    syscall_arguments: [152, 48, 56, 64, 72, 80],
    result: 40,
    stack_pointer: 144,
    program_counter: 16,
    stack_arguments: 160,
    always_wraps_syscalls: true,
};

const PPC64: Registers = Registers {
    arguments: &[24, 32, 40, 48, 56, 64, 72, 80], // gpr[3] to gpr[10]
    syscall_arguments: [272, 32, 40, 48, 56, 64],
    result: 24,
    stack_pointer: 8,
    program_counter: 256,
    stack_arguments: 96,
    always_wraps_syscalls: false,
};

const LOONGARCH64: Registers = Registers {
    arguments: &[32, 40, 48, 56, 64, 72, 80, 88], // regs[4] to regs[11]
    syscall_arguments: [256, 40, 48, 56, 64, 72],
    result: 32,
    stack_pointer: 24,
    program_counter: 264,
    stack_arguments: 0,
    always_wraps_syscalls: false,
};

impl ProbeArch {
    /// The architecture that this code was built for, if it is one of these.
    pub fn host() -> Option<Self> {
        Self::of(Arch::host()?)
    }

    /// That of a target's machine, or else the host's.
    pub(crate) fn for_target(target: crate::Target) -> Result<Self, &'static str> {
        (target.arch().or(Arch::host()).and_then(Self::of))
            .ok_or("name the probed machine with `Target::with_arch`")
    }

    fn of(arch: Arch) -> Option<Self> {
        Some(match arch {
            Arch::X86_64 => Self::X86_64,
            Arch::Arm64 => Self::Arm64,
            Arch::Riscv64 => Self::Riscv64,
            Arch::S390x => Self::S390x,
            Arch::Ppc64 => Self::Ppc64,
            Arch::Loongarch64 => Self::Loongarch64,
            _ => return None,
        })
    }

    pub(crate) fn registers(self) -> &'static Registers {
        match self {
            Self::X86_64 => &X86_64,
            Self::Arm64 => &ARM64,
            Self::Riscv64 => &RISCV64,
            Self::S390x => &S390X,
            Self::Ppc64 => &PPC64,
            Self::Loongarch64 => &LOONGARCH64,
        }
    }
}
