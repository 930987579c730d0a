//! Asks the running kernel what it has.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use crate::asm::Reg::{R0, R1, R10};
use crate::asm::{
    AluOp, AtomicOp, CallTarget, Inst, JumpCond, Operand, SignExtension, Size, SwapKind, SwapSize,
    Width, encode,
};
use crate::{Arch, Endianness, Feature, KernelVersion, Target};

const HOST: Endianness = if cfg!(target_endian = "big") {
    Endianness::Big
} else {
    Endianness::Little
};

/// The target that the running kernel is.
///
/// The release, which decides the helpers and maps that may be used, is the kernel's own word.
/// Most features are found by loading a few instructions as a socket filter, so a backport counts.
/// Nothing is attached or run.
///
/// # Errors
///
/// If the process may not load BPF programs.
pub fn probe_target() -> io::Result<Target> {
    let mut target = Target::for_kernel(release()?).with_endianness(HOST);
    if let Some(arch) = Arch::host() {
        target = target.with_arch(arch);
    }
    load(&[])?;
    for &feature in Feature::ALL {
        let Some(sample) = sample(feature) else {
            continue;
        };
        target = match load(&sample) {
            Ok(()) => target.with(feature),
            Err(error) if means_absent(&error) => target.without(feature),
            Err(error) => return Err(error),
        };
    }
    Ok(target)
}

/// Whether the kernel refused the instructions, and not the caller.
fn means_absent(error: &io::Error) -> bool {
    /// The kernel's own code, which libc does not name: the JIT lacks an instruction, and there
    /// is no interpreter to fall back on.
    const ENOTSUPP: i32 = 524;
    matches!(
        error.raw_os_error(),
        Some(libc::EINVAL | libc::EACCES | ENOTSUPP)
    )
}

fn release() -> io::Result<KernelVersion> {
    let text = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) => Ok(KernelVersion::new(major, minor)),
        _ => Err(io::Error::other(format!("{text:?} is no kernel release"))),
    }
}

const CLEAR_R0: Inst = Inst::Mov {
    width: Width::W64,
    dst: R0,
    src: Operand::Imm(0),
};

/// Instructions that load only with `feature`. They find zero in r0 and the context in r1.
fn sample(feature: Feature) -> Option<Vec<Inst>> {
    let jump = |cond, width| Inst::JumpIf {
        cond,
        width,
        lhs: R0,
        rhs: Operand::Imm(1),
        offset: 0,
    };
    let store = |size, base, offset| Inst::Store {
        size,
        base,
        offset,
        src: Operand::Imm(0),
    };
    Some(match feature {
        Feature::LessThanJumps => vec![jump(JumpCond::Lt, Width::W64)],
        Feature::Jump32 => vec![jump(JumpCond::Eq, Width::W32)],
        Feature::FetchAtomics => vec![
            store(Size::DW, R10, -8),
            Inst::Atomic {
                op: AtomicOp::Exchange,
                width: Width::W64,
                base: R10,
                offset: -8,
                src: R0,
            },
        ],
        Feature::SignExtension => vec![Inst::MovSx {
            extension: SignExtension::From8To64,
            dst: R0,
            src: R0,
        }],
        Feature::SignedDivision => vec![Inst::Alu {
            op: AluOp::SDiv,
            width: Width::W64,
            dst: R0,
            src: Operand::Imm(3),
        }],
        Feature::ByteSwap => vec![Inst::Swap {
            kind: SwapKind::Always,
            size: SwapSize::W,
            dst: R0,
        }],
        Feature::LongJump => vec![Inst::JumpLong { offset: 0 }],
        // The first word of the socket buffer's `cb`.
        Feature::TrackedStoreImmediate => vec![store(Size::W, R1, 48)],
        Feature::MayGoto => vec![Inst::MayGoto { offset: 1 }, CLEAR_R0],
        // Frames of 16 and 496 bytes fit in 512 only if neither is rounded up to 32.
        Feature::CompactFrames => vec![
            store(Size::DW, R10, -16),
            Inst::Call(CallTarget::Local(1)),
            Inst::Exit,
            store(Size::DW, R10, -496),
            CLEAR_R0,
        ],
        Feature::AcquireRelease => vec![Inst::StoreRelease {
            size: Size::DW,
            base: R10,
            offset: -8,
            src: R0,
        }],
        // The rest need a map, BTF or another type of program, so the release decides.
        _ => return None,
    })
}

/// The start of `union bpf_attr` for `BPF_PROG_LOAD`. The kernel takes the rest as zeros.
#[repr(C)]
struct ProgramLoad {
    program_type: u32,
    slots: u32,
    code: u64,
    license: u64,
}

#[allow(unsafe_code, reason = "a system call")]
fn load(sample: &[Inst]) -> io::Result<()> {
    const BPF_PROG_LOAD: libc::c_long = 5;
    const SOCKET_FILTER: u32 = 1;
    const ATTEMPTS: usize = 5;

    let code = encode(&[&[CLEAR_R0], sample, &[Inst::Exit]].concat(), HOST);
    let request = ProgramLoad {
        program_type: SOCKET_FILTER,
        slots: (code.len() / crate::asm::SLOT_BYTES) as u32,
        code: code.as_ptr() as u64,
        license: c"GPL".as_ptr() as u64,
    };
    for _ in 0..ATTEMPTS {
        // SAFETY: the kernel only reads the request, the code and the licence, which are all alive.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                BPF_PROG_LOAD,
                &raw const request,
                size_of_val(&request),
            )
        };
        if fd >= 0 {
            // SAFETY: the kernel has just opened the descriptor, and nothing else has it.
            drop(unsafe { OwnedFd::from_raw_fd(fd as i32) });
            return Ok(());
        }
        // The verifier gives up when a signal is pending.
        if io::Error::last_os_error().raw_os_error() != Some(libc::EAGAIN) {
            break;
        }
    }
    Err(io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jit_that_lacks_an_instruction_is_no_failure_of_the_probe() {
        let is_absent = |code| means_absent(&io::Error::from_raw_os_error(code));
        assert!(is_absent(524) && is_absent(libc::EINVAL));
        assert!(!is_absent(libc::EPERM) && !is_absent(libc::ENOMEM));
    }
}
