//! What a tracing program's section says about its arguments.

use cranelift_bpf_btf::{Btf, Type, TypeId};

/// Where a system call's tracepoint has its arguments, or its result.
pub(crate) const SYSCALL_EVENT_WORDS: i32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProbeKind {
    /// The context is the probed function's registers.
    Function {
        is_user: bool,
        is_return: bool,
    },
    /// The same, for the function through which a system call enters.
    Syscall {
        is_return: bool,
    },
    /// A tracepoint of a system call.
    SyscallEvent {
        is_return: bool,
    },
    /// Any other tracepoint, whose context is its own record.
    Event,
    /// The context is an array of the arguments, and then of any result.
    Words {
        hook: Hook,
        has_result: bool,
    },
    Usdt,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hook {
    /// The verifier takes its pointers for numbers.
    RawTracepoint,
    Tracepoint,
    Function,
    Security,
}

impl ProbeKind {
    /// The kind, and what it attaches to.
    pub fn of_section(section: &str) -> Option<(Self, &str)> {
        let (kind, target) = section.split_once('/').unwrap_or((section, ""));
        let function = |is_user, is_return| Self::Function { is_user, is_return };
        let words = |hook, has_result| Self::Words { hook, has_result };
        let event = |name| {
            ["syscalls/", "raw_syscalls/"].iter().any(|it| {
                target
                    .strip_prefix(it)
                    .is_some_and(|it| it.starts_with(name))
            })
        };
        let kind = match kind.trim_start_matches('?').split('.').next()? {
            "kprobe" => function(false, false),
            "kretprobe" => function(false, true),
            "uprobe" => function(true, false),
            "uretprobe" => function(true, true),
            "ksyscall" => Self::Syscall { is_return: false },
            "kretsyscall" => Self::Syscall { is_return: true },
            "tracepoint" | "tp" if event("sys_enter") => Self::SyscallEvent { is_return: false },
            "tracepoint" | "tp" if event("sys_exit") => Self::SyscallEvent { is_return: true },
            "tracepoint" | "tp" => Self::Event,
            "raw_tracepoint" | "raw_tp" => words(Hook::RawTracepoint, false),
            "tp_btf" => words(Hook::Tracepoint, false),
            "fentry" => words(Hook::Function, false),
            "fexit" | "fmod_ret" => words(Hook::Function, true),
            "lsm" => words(Hook::Security, true),
            "lsm_cgroup" => words(Hook::Security, false),
            "usdt" => Self::Usdt,
            _ => return None,
        };
        Some((kind, target))
    }
}

/// One argument or result of a hook: its type in the kernel's BTF, and its word in the context.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    pub ty: TypeId,
    pub index: usize,
}

impl Hook {
    /// The arguments and the result, if `kernel` has the hook.
    pub fn words(self, name: &str, kernel: &Btf) -> Option<(Vec<Word>, Word)> {
        let (id, skipped) = match self {
            Hook::Function => (kernel.find_func(name).ok()?, 0),
            Hook::Security => (kernel.find_func(&format!("bpf_lsm_{name}")).ok()?, 0),
            Hook::RawTracepoint | Hook::Tracepoint => {
                let (typedef, _) = kernel.named(&format!("btf_trace_{name}")).next()?;
                let &Type::Pointer(prototype) = kernel.underlying(typedef).ok()?.1 else {
                    return None;
                };
                (prototype, 1)
            }
        };
        let (result, params) = kernel.prototype(id).ok()?;
        let (mut words, mut index) = (Vec::new(), 0);
        for param in params.iter().skip(skipped) {
            words.push(Word {
                ty: param.ty,
                index,
            });
            // A small struct is passed by value, in one word or two.
            index += kernel.size_of(param.ty).ok()?.div_ceil(8).max(1) as usize;
        }
        Some((words, Word { ty: result, index }))
    }
}
