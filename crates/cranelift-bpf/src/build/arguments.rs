//! The arguments and the result of whatever a tracing program is attached to.

use cranelift_bpf_btf::{self as btf, TypeId};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::place::{NO_TRAP, scalar};
use super::{Body, Failure, Shape};
use crate::probe_arch::Registers;
use crate::probe_kind::{Hook, ProbeKind, SYSCALL_EVENT_WORDS, Word};
use crate::{DataId, Extern, FuncOrDataId, Module, ProbeArch};

/// libbpf sets this if a system call's function takes the caller's registers.
pub(crate) const HAS_SYSCALL_WRAPPER: &str = "LINUX_HAS_SYSCALL_WRAPPER";

/// The kernel passes a hook no more.
const MOST_WORDS: usize = 12;

impl Body<'_, '_> {
    /// The argument at `index`, from 0, of what the program's section attaches it to: a function, a
    /// system call, a raw or BTF tracepoint, an LSM hook or a USDT probe.
    ///
    /// Where the module has [a kernel's types](crate::BpfModule::set_kernel_types), a hook's integer is
    /// extended as its type says. Any other is the whole register. The machine is the target's, or
    /// else the host's.
    pub fn argument(&mut self, index: usize) -> Value {
        let value = self.find_argument(index);
        self.number_or_fail(value.map_err(|cause| format!("argument {index}: {cause}")))
    }

    /// The result of what a returning probe, `fexit`, `fmod_ret` or an LSM program is attached to.
    pub fn result(&mut self) -> Value {
        let value = self.find_result();
        self.number_or_fail(value.map_err(|cause| format!("the result: {cause}")))
    }

    pub(super) fn probe_kind(&self) -> Result<(ProbeKind, String), Failure> {
        let section = (self.module.section_of(self.id))
            .ok_or("only a program knows what it is attached to: pass the value from there")?;
        let (kind, target) = ProbeKind::of_section(section)
            .ok_or_else(|| format!("a program in the section `{section}` is no probe"))?;
        Ok((kind, target.into()))
    }

    pub(super) fn registers(&self) -> Result<&'static Registers, Failure> {
        Ok(ProbeArch::for_target(self.module.bpf_isa().target())?.registers())
    }

    pub(super) fn context_word(&mut self, offset: i32) -> Value {
        let context = self.context();
        self.ins().load(I64, NO_TRAP, context, offset)
    }

    fn find_argument(&mut self, index: usize) -> Result<Value, Failure> {
        use ProbeKind::*;
        Ok(match self.probe_kind()? {
            (
                Function {
                    is_return: true, ..
                }
                | Syscall { is_return: true }
                | SyscallEvent { is_return: true },
                _,
            ) => {
                return Err(
                    "the arguments are gone by the return: save them in a map at the entry".into(),
                );
            }
            (Syscall { .. } | SyscallEvent { .. }, _) if index >= 6 => {
                return Err("a system call has only six".into());
            }
            (Function { is_user, .. }, _) => self.function_argument(index, is_user)?,
            (Syscall { .. }, _) => self.syscall_argument(index)?,
            (SyscallEvent { .. }, _) => self.context_word(SYSCALL_EVENT_WORDS + 8 * index as i32),
            (Event, _) => {
                let advice = "this tracepoint has fields: `read` them from the context, as a `trace_event_raw_` struct";
                return Err(advice.into());
            }
            (Words { hook, .. }, name) => match self.hook_words(hook, &name) {
                Some((words, _)) => {
                    let word = (words.get(index))
                        .ok_or_else(|| format!("`{name}` has only {}", words.len()))?;
                    self.typed_word(*word, hook)
                }
                None if index < MOST_WORDS => self.context_word(8 * index as i32),
                None => return Err(format!("a hook has at most {MOST_WORDS}").into()),
            },
            (Usdt, _) => self.usdt_argument(index)?,
        })
    }

    fn find_result(&mut self) -> Result<Value, Failure> {
        use ProbeKind::*;
        Ok(match self.probe_kind()? {
            (Function { is_return: true, .. } | Syscall { is_return: true }, _) => self.context_word(self.registers()?.result),
            (SyscallEvent { is_return: true }, _) => self.context_word(SYSCALL_EVENT_WORDS),
            (Words { hook, has_result: true }, name) => match self.hook_words(hook, &name) {
                Some((_, result)) if result.ty == TypeId::VOID => return Err(format!("`{name}` has none").into()),
                Some((_, result)) => self.typed_word(result, hook),
                None => return Err(format!("its place follows from the prototype of `{name}`: call `set_kernel_types` with a kernel that has it").into()),
            },
            _ => return Err("this program does not run at a return".into()),
        })
    }

    fn function_argument(&mut self, index: usize, is_user: bool) -> Result<Value, Failure> {
        let registers = self.registers()?;
        let Some(beyond) = index.checked_sub(registers.arguments.len()) else {
            return Ok(self.context_word(registers.arguments[index]));
        };
        let stack = self.context_word(registers.stack_pointer);
        let address = self.ins().iadd_imm_u(
            stack,
            registers.stack_arguments + 8 * i64::from(u16::try_from(beyond)?),
        );
        Ok(match is_user {
            true => self.load_user(Shape::U64, address),
            false => self.load_kernel(Shape::U64, address),
        })
    }

    fn syscall_argument(&mut self, index: usize) -> Result<Value, Failure> {
        let registers = self.registers()?;
        let through_wrapper = |b: &mut Self| {
            let caller = b.context_word(registers.arguments[0]);
            let address = b
                .ins()
                .iadd_imm_u(caller, i64::from(registers.syscall_arguments[index]));
            b.load_kernel(Shape::U64, address)
        };
        if registers.always_wraps_syscalls {
            return Ok(through_wrapper(self));
        }
        let has_wrapper = self.loader_says(HAS_SYSCALL_WRAPPER)?;
        Ok(self.choose(has_wrapper, through_wrapper, |b| {
            b.context_word(registers.arguments[index])
        }))
    }

    /// One of the truth values that libbpf finds out about the running kernel.
    pub(super) fn loader_says(&mut self, name: &str) -> Result<Value, Failure> {
        let data = self.data_once(name, |module| {
            let boolean = module.types_mut().boolean();
            module.declare_extern_data(name, Some(boolean), Extern::kconfig())
        })?;
        let place = self.place(data, Shape::U8);
        Ok(self.get(place, ""))
    }

    pub(super) fn data_once(
        &mut self,
        name: &str,
        declare: impl FnOnce(&mut crate::BpfModule) -> crate::Result<DataId>,
    ) -> crate::Result<DataId> {
        match self.module.get_name(name) {
            Some(FuncOrDataId::Data(id)) => Ok(id),
            _ => declare(self.module),
        }
    }

    fn hook_words(&self, hook: Hook, name: &str) -> Option<(Vec<Word>, Word)> {
        hook.words(name, self.module.shared.kernel.as_ref()?)
    }

    fn typed_word(&mut self, word: Word, hook: Hook) -> Value {
        let value = self.context_word(8 * word.index as i32);
        let Some(kernel) = self.module.shared.kernel.clone() else {
            return value;
        };
        if let Ok((_, &btf::Type::Pointer(pointee))) = kernel.underlying(word.ty)
            && let Ok((id, btf::Type::Struct(_))) = kernel.underlying(pointee)
            && !matches!(kernel.get(pointee), Ok(btf::Type::TypeTag { .. }))
            && hook != Hook::RawTracepoint
        {
            self.typed.insert(value, id);
        }
        scalar(&kernel, word.ty).map_or(value, |(ty, is_signed)| {
            let narrow = self.resize(value, ty, false);
            self.resize(narrow, I64, is_signed)
        })
    }
}
