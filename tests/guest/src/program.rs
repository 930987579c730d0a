//! Programs in a guest.

use anyhow::Result;

use crate::protocol::LOG_SIZE;
use crate::syscall::{Answer, Call, Command};
use crate::{Descriptor, Guest, Log, Refusal};

/// The `BPF_PROG_TYPE_*` numbers that tests use.
#[allow(missing_docs, reason = "these are the kernel's names")]
pub mod program_type {
    pub const SOCKET_FILTER: u32 = 1;
    pub const SCHED_CLS: u32 = 3;
    pub const XDP: u32 = 6;
    pub const RAW_TRACEPOINT: u32 = 17;
    pub const TRACING: u32 = 26;
    pub const SYSCALL: u32 = 31;
}

/// A linked program, as bpf(2) takes it. Its bytes are in the guest's order.
#[derive(Clone, Debug, Default)]
pub struct RawProgram<'a> {
    /// Its [`program_type`].
    pub kind: u32,
    /// The instructions.
    pub code: &'a [u8],
    /// The licence string.
    pub license: &'a str,
    /// The descriptor of its BTF.
    pub btf: Option<i32>,
    /// Its `bpf_func_info` records.
    pub func_info: &'a [u8],
    /// Its `bpf_line_info` records.
    pub line_info: &'a [u8],
    /// The descriptors of the kernel modules' BTF that it refers to.
    pub fd_array: &'a [i32],
    /// Its `bpf_attach_type`.
    pub expected_attach_type: u32,
    /// The kernel function that it traces.
    pub attach_btf_id: u32,
    /// Its `BPF_F_*` flags.
    pub flags: u32,
    /// How much the verifier says.
    pub log: Log,
}

/// What `BPF_PROG_TEST_RUN` gives a program.
#[derive(Clone, Debug, Default)]
pub struct Input<'a> {
    /// The packet, for a type that has one.
    pub packet: &'a [u8],
    /// The context, if not the kernel's default.
    pub context: &'a [u8],
    /// How often to run it, if more than once.
    pub repeat: u32,
}

impl<'a> Input<'a> {
    /// Only a packet.
    pub fn packet(packet: &'a [u8]) -> Self {
        Input {
            packet,
            ..Input::default()
        }
    }

    /// Only a context.
    pub fn context(context: &'a [u8]) -> Self {
        Input {
            context,
            ..Input::default()
        }
    }
}

/// What a run left.
#[derive(Clone, Debug)]
pub struct Output {
    /// The lower half of r0.
    pub value: u32,
    /// The packet.
    pub packet: Vec<u8>,
    /// The context, if the input had one.
    pub context: Vec<u8>,
    /// The mean time of a run.
    pub nanoseconds: u32,
}

/// A program that the verifier accepted.
#[derive(Debug)]
pub struct Program<'g> {
    name: String,
    descriptor: Descriptor<'g>,
    kind: u32,
    log: String,
}

impl Guest {
    /// Loads a linked program. The error is a [`Refusal`] if the kernel refuses it.
    pub fn load_raw(&self, program: &RawProgram) -> Result<Program<'_>> {
        let mut answer = self.verify(program, program.log)?;
        // The path to a refusal for complexity takes long to print, and says little.
        let is_too_complex = |code| [libc::E2BIG, libc::EFAULT].contains(&code);
        let code = answer.error().and_then(|error| error.raw_os_error());
        if code.is_some_and(|code| !is_too_complex(code)) && program.log == Log::Stats {
            answer = self.verify(program, Log::Path)?;
        }
        refusal(&answer).map_or(Ok(()), Err)?;
        Ok(Program {
            name: String::new(),
            kind: program.kind,
            log: std::mem::take(&mut answer.log),
            descriptor: answer.descriptor()?,
        })
    }

    fn verify(&self, program: &RawProgram, log: Log) -> Result<Answer<'_>> {
        let count = |bytes: &[u8], record_size: u32| bytes.len() as u32 / record_size;
        let (func_info_size, line_info_size) = (8, 16);
        let btf = program.btf.unwrap_or(0) as u32;
        let mut call = Call::new(self, Command::ProgramLoad);
        call.numbers(&[program.kind, count(program.code, 8)]);
        call.input(program.code);
        call.input(format!("{}\0", program.license).as_bytes());
        call.numbers(&[log.level(), LOG_SIZE as u32]);
        call.log();
        call.numbers(&[0, program.flags]);
        call.numbers(&[0; 5]); // The name and the interface.
        call.numbers(&[program.expected_attach_type, btf, func_info_size]);
        call.input(program.func_info);
        call.numbers(&[count(program.func_info, func_info_size), line_info_size]);
        call.input(program.line_info);
        let lines = count(program.line_info, line_info_size);
        call.numbers(&[lines, program.attach_btf_id]);
        if !program.fd_array.is_empty() {
            call.numbers(&[0; 2]); // What it attaches to, and its CO-RE relocations.
            let is_big = self.kernel().is_big_endian();
            let bytes = |fd: &i32| {
                if is_big {
                    fd.to_be_bytes()
                } else {
                    fd.to_le_bytes()
                }
            };
            call.input(&Vec::from_iter(program.fd_array.iter().flat_map(bytes)));
        }
        call.send()
    }

    /// Loads the kernel's spare module `name`, and gives the descriptor of its BTF.
    ///
    /// The guest must have `insmod`, and nothing else may load BTF meanwhile.
    pub fn load_module(&self, name: &str) -> Result<Descriptor<'_>> {
        const MOST_IDS: u32 = 64;
        let file = self.kernel().fetch()?.join(format!("spare/{name}.ko"));
        let bytes =
            std::fs::read(&file).map_err(|error| anyhow::anyhow!("{}: {error}", file.display()))?;
        self.write_file("/tmp/module.ko", &bytes)?;
        self.run(&["insmod", "/tmp/module.ko"])?.success()?;
        for id in (1..MOST_IDS).rev() {
            let mut call = Call::new(self, Command::BtfById);
            call.numbers(&[id]);
            if let Some(newest) = call.send()?.found()? {
                return newest.descriptor();
            }
        }
        anyhow::bail!("the guest has no BTF")
    }

    /// Loads BTF. The error is a [`Refusal`] if the kernel refuses it.
    pub fn load_btf(&self, btf: &[u8]) -> Result<Descriptor<'_>> {
        let mut call = Call::new(self, Command::BtfLoad);
        call.input(btf);
        call.log();
        call.numbers(&[btf.len() as u32, LOG_SIZE as u32 - 1, 1]);
        let answer = call.send()?;
        refusal(&answer).map_or_else(|| answer.descriptor(), Err)
    }
}

fn refusal(answer: &Answer) -> Option<anyhow::Error> {
    Some(anyhow::Error::new(Refusal {
        message: answer.error()?.to_string(),
        log: answer.log.clone(),
    }))
}

impl<'g> Program<'g> {
    pub(crate) fn open(name: String, descriptor: Descriptor<'g>, log: String) -> Result<Self> {
        let [kind] = descriptor.info()?;
        Ok(Program {
            name,
            descriptor,
            kind,
            log,
        })
    }

    /// Its name in its object.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its descriptor in the guest.
    pub fn fd(&self) -> i32 {
        self.descriptor.fd()
    }

    /// The id that `bpftool` knows it by.
    pub fn id(&self) -> Result<u32> {
        self.descriptor.info().map(|[_kind, id]| id)
    }

    /// Its [`program_type`].
    pub fn kind(&self) -> u32 {
        self.kind
    }

    /// The verifier's log.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// How many instructions the verifier processed.
    pub fn processed(&self) -> Option<u64> {
        self.statistic("processed ")?.parse().ok()
    }

    /// The bytes of stack in each function, as the verifier found them.
    pub fn stack_depths(&self) -> Vec<u32> {
        let depths: Vec<_> = match self.statistic("stack depth ") {
            // The newest kernels give each function a line of its own.
            Some("max") => (self.log.lines())
                .filter(|line| line.starts_with("subprog "))
                .filter_map(|line| line.rsplit(' ').next())
                .collect(),
            depths => depths.unwrap_or_default().split('+').collect(),
        };
        depths.into_iter().flat_map(str::parse).collect()
    }

    fn statistic(&self, label: &str) -> Option<&str> {
        let mut lines = self.log.lines().rev();
        let rest = lines.find_map(|line| line.strip_prefix(label))?;
        rest.split(' ').next()
    }

    /// Runs it with `BPF_PROG_TEST_RUN`.
    pub fn run(&self, input: &Input) -> Result<Output> {
        use program_type::{RAW_TRACEPOINT, SYSCALL, TRACING};
        // These types take no second buffer for the context.
        let in_place = matches!(self.kind, RAW_TRACEPOINT | SYSCALL | TRACING);
        let room = |bytes: &[u8]| {
            if bytes.is_empty() {
                0
            } else {
                bytes.len() + 512
            }
        };
        let packet_room = room(input.packet);
        let context_room = if in_place { 0 } else { room(input.context) };

        let mut call = self.descriptor.call(Command::ProgramTestRun);
        let value = call.numbers(&[0, input.packet.len() as u32]);
        let packet_size = call.numbers(&[packet_room as u32]);
        call.input(input.packet);
        let packet = call.output(packet_room);
        call.numbers(&[input.repeat]);
        let duration = call.numbers(&[0, input.context.len() as u32]);
        let context_size = call.numbers(&[context_room as u32]);
        let context_in = call.input(input.context);
        let context_out = call.output(context_room);
        let answer = call.send()?.succeeded()?;

        let filled = |room: std::ops::Range<usize>, size| {
            let size = room.len().min(answer.number(size) as usize);
            answer.block[room][..size].to_vec()
        };
        Ok(Output {
            value: answer.number(value),
            packet: filled(packet, packet_size),
            context: match in_place {
                true => answer.block[context_in].to_vec(),
                false => filled(context_out, context_size),
            },
            nanoseconds: answer.number(duration),
        })
    }

    /// Attaches it to a raw tracepoint, or with no name to its `attach_btf_id`, until the result
    /// is dropped.
    pub fn attach_raw_tracepoint(&self, name: Option<&str>) -> Result<Descriptor<'g>> {
        let name = name.map(|name| format!("{name}\0")).unwrap_or_default();
        let mut call = Call::new(self.descriptor.guest, Command::RawTracepointOpen);
        call.input(name.as_bytes());
        call.numbers(&[self.fd() as u32]);
        call.send()?.descriptor()
    }
}
