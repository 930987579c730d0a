//! Plays the kernel to a tracing program: its structs, and the events that start a run.

use cranelift_bpf_btf::{Btf, Datum, Type, TypeId};

use super::Instance;
use crate::build::arguments::HAS_SYSCALL_WRAPPER;
use crate::build::kernel::find_root;
use crate::build::usdt;
use crate::probe_kind::{ProbeKind, SYSCALL_EVENT_WORDS};
use crate::{Error, ProbeArch, Result};

/// No machine's `struct pt_regs` is larger.
const REGISTER_BYTES: usize = 512;

/// Words at offsets, in a buffer that grows to hold them.
type Words = Vec<(usize, u64)>;

fn from(start: usize, values: &[u64]) -> impl Iterator<Item = (usize, u64)> {
    (start..).step_by(8).zip(values.iter().copied())
}

impl Instance<'_> {
    /// Makes one of the kernel's structs, with these fields set and the rest zero, and gives its address.
    ///
    /// A field's name is a path, as in `("real_parent->tgid", 1.into())`: the structs on the way are made
    /// too. The instance must be [for a kernel](crate::CompiledModule::interpreter_for).
    pub fn kernel_struct(&mut self, name: &str, fields: &[(&str, Datum)]) -> Result<u64> {
        let kernel = (self.kernel).ok_or_else(|| {
            Error::invalid(
                name,
                "the instance has no kernel's types: make it with `interpreter_for`",
            )
        })?;
        let made = find_root(kernel, name)
            .map_err(Into::into)
            .and_then(|ty| self.make_struct(kernel, ty, fields));
        made.map_err(|cause| Error::invalid(name, cause))
    }

    fn make_struct(
        &mut self,
        kernel: &Btf,
        ty: TypeId,
        fields: &[(&str, Datum)],
    ) -> Result<u64, Box<dyn std::error::Error>> {
        let mut own: Vec<(&str, Datum)> = Vec::new();
        for (path, datum) in fields {
            match path.split_once("->") {
                None => own.push((path, datum.clone())),
                Some((pointer, _)) if own.iter().any(|it| it.0 == pointer) => {}
                Some((pointer, _)) => {
                    let &Type::Pointer(pointee) =
                        kernel.underlying(kernel.field(ty, pointer)?.ty)?.1
                    else {
                        return Err(format!("`{pointer}` is no pointer").into());
                    };
                    let behind = fields.iter().filter_map(|(path, datum)| {
                        Some((
                            path.strip_prefix(pointer)?.strip_prefix("->")?,
                            datum.clone(),
                        ))
                    });
                    own.push((
                        pointer,
                        self.make_struct(kernel, pointee, &Vec::from_iter(behind))?
                            .into(),
                    ));
                }
            }
        }
        let bytes = kernel.encode(ty, &Datum::fields(own), self.module.target.endianness())?;
        Ok(self.machine.memory_mut().allocate_kernel(bytes))
    }

    /// Puts a string, with a zero after it, into the traced process's memory, and gives its address.
    pub fn user_text(&mut self, text: &str) -> u64 {
        (self.machine.memory_mut()).allocate_user([text.as_bytes(), &[0]].concat())
    }

    /// The same for an array of 64-bit words.
    pub fn user_words(&mut self, words: &[u64]) -> u64 {
        let bytes = self.bytes_of(from(0, words).collect(), 0);
        self.machine.memory_mut().allocate_user(bytes)
    }

    /// Runs a tracing program as if what it is attached to were called with `args`, and gives its
    /// result. The context is the one that its section implies.
    ///
    /// For a tracepoint that has fields, [`run`](Self::run) the program on a
    /// [`kernel_struct`](Self::kernel_struct) instead.
    pub fn run_probe(&mut self, program: &str, args: &[u64]) -> Result<u64> {
        self.run_return_probe(program, args, 0)
    }

    /// The same at the return, with `result`. Only `fexit` and its like still see the arguments.
    pub fn run_return_probe(&mut self, program: &str, args: &[u64], result: u64) -> Result<u64> {
        let section = self.module.section_of(self.module.index_of(program)?);
        let (kind, name) = (section.and_then(ProbeKind::of_section))
            .ok_or_else(|| Error::invalid(program, "it is no probe"))?;
        let arch = ProbeArch::for_target(self.module.target)
            .map_err(|cause| Error::invalid(program, cause));
        let at = |offsets: &[i32]| {
            Words::from_iter(
                offsets
                    .iter()
                    .map(|&it| it as usize)
                    .zip(args.iter().copied()),
            )
        };
        let words = match kind {
            ProbeKind::Function {
                is_return: true, ..
            }
            | ProbeKind::Syscall { is_return: true } => {
                vec![(arch?.registers().result as usize, result)]
            }
            ProbeKind::Function { is_user, .. } => {
                let registers = arch?.registers();
                let beyond = args.get(registers.arguments.len()..).unwrap_or_default();
                let stack = self.bytes_of(
                    from(registers.stack_arguments as usize, beyond).collect(),
                    0,
                );
                let stack = match is_user {
                    true => self.machine.memory_mut().allocate_user(stack),
                    false => self.machine.memory_mut().allocate_kernel(stack),
                };
                [
                    at(registers.arguments),
                    vec![(registers.stack_pointer as usize, stack)],
                ]
                .concat()
            }
            ProbeKind::Syscall { .. } => {
                let registers = arch?.registers();
                if self.data(HAS_SYSCALL_WRAPPER).is_ok() {
                    self.set_data(HAS_SYSCALL_WRAPPER, &[1])?;
                }
                let caller = self.bytes_of(at(&registers.syscall_arguments), REGISTER_BYTES);
                vec![(
                    registers.arguments[0] as usize,
                    self.machine.memory_mut().allocate_kernel(caller),
                )]
            }
            ProbeKind::SyscallEvent { is_return: true } => {
                vec![(SYSCALL_EVENT_WORDS as usize, result)]
            }
            ProbeKind::SyscallEvent { .. } => from(SYSCALL_EVENT_WORDS as usize, args).collect(),
            ProbeKind::Event => {
                return Err(Error::invalid(
                    program,
                    "its tracepoint has fields, and no arguments",
                ));
            }
            ProbeKind::Words { hook, .. } => {
                match self.kernel.and_then(|kernel| hook.words(name, kernel)) {
                    Some((words, last)) => {
                        let places = words.iter().map(|word| 8 * word.index);
                        places
                            .zip(args.iter().copied())
                            .chain([(8 * last.index, result)])
                            .collect()
                    }
                    None => from(0, &[args, &[result]].concat()).collect(),
                }
            }
            ProbeKind::Usdt => self.describe_constants(args).map(|()| Vec::new())?,
        };
        let context = self.bytes_of(words, REGISTER_BYTES);
        let context = self.machine.memory_mut().allocate_kernel(context);
        let outcome = self.run(program, &[context]);
        self.machine.memory_mut().free(context);
        outcome
    }

    /// Says, as libbpf would, that each argument of the USDT probe is a constant.
    fn describe_constants(&mut self, args: &[u64]) -> Result<()> {
        let bytes = self.map(usdt::SPECS)?.spec().value_size as usize;
        let places =
            (0..usdt::MOST_ARGUMENTS).map(|index| index * (bytes / usdt::MOST_ARGUMENTS / 8 * 8));
        let spec = self.bytes_of(places.zip(args.iter().copied()).collect(), bytes);
        let described = self.map(usdt::SPECS)?.set(&[0; 4], &spec);
        let found = self.map(usdt::SPEC_IDS)?.set(&[0; 8], &[0; 4]);
        described
            .and(found)
            .map_err(|cause| Error::invalid(usdt::SPECS, cause))
    }

    fn bytes_of(&self, words: Words, least: usize) -> Vec<u8> {
        let mut bytes = vec![0; words.iter().map(|it| it.0 + 8).fold(least, usize::max)];
        for (offset, word) in words {
            bytes[offset..][..8].copy_from_slice(&self.module.word_bytes(word));
        }
        bytes
    }
}
