//! The machine: what it holds between runs, and how a run starts and ends.

use std::collections::BTreeMap;

use cranelift_bpf_asm::Endianness;

use crate::context::{Context, ContextKind};
use crate::host::{Callee, HostFunction};
use crate::maps::MapState;
use crate::memory::CONTEXT;
use crate::path::Path;
use crate::per_cpu::PerCpuBuffer;
use crate::program::Program;
use crate::random::Random;
use crate::{Cause, Environment, Fault, MapId, Memory, Packet, ProgramId};

type ResultFilter = Box<dyn FnMut(i32, u64) -> u64 + Send>;

/// The limits and checks of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The most instructions that one run may execute. The default is 2^28.
    pub step_limit: u64,
    /// How often `may_goto` falls through in one frame. The default is Linux's 2^23.
    pub loop_budget: u64,
    /// Whether a misaligned atomic operation or stack access is a fault, as it is to Linux's
    /// verifier. The default is no.
    pub check_alignment: bool,
    /// Whether a run keeps its [path](Machine::path). The default is no.
    pub records_path: bool,
    /// The most bytes that entries of maps, records, printed messages and clones of the packet
    /// may take together. A call that adds to them past this limit faults. The default is 1 GiB.
    pub memory_limit: u64,
    /// How many CPUs there are, unless [`Environment::cpu`] shows that there are more. The
    /// default is 64.
    pub cpus: u32,
    /// The most frames at once, up to 16. The default is 8.
    pub frame_limit: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            step_limit: 1 << 28,
            loop_budget: 1 << 23,
            check_alignment: false,
            records_path: false,
            memory_limit: 1 << 30,
            cpus: 64,
            frame_limit: 8,
        }
    }
}

/// What lasts for one run.
#[derive(Default)]
pub(crate) struct Run {
    pub executed: u64,
    pub depth: usize,
    pub tail_calls: u32,
    /// The stack arguments that have been stored for the next call.
    pub passed: [Option<u64>; 7],
    pub lock: Option<u64>,
    /// Ring-buffer records that are neither submitted nor discarded.
    pub reserved: Vec<(u64, MapId)>,
    pub context: Option<Context>,
    pub path: Path,
    /// Whether the program has loaded a null pointer from a kernel object.
    pub has_kernel_null: bool,
}

/// Programs, their maps and their memory. Maps and buffers keep their contents between runs.
pub struct Machine {
    pub(crate) memory: Memory,
    pub(crate) maps: Vec<MapState>,
    pub(crate) programs: Vec<Program>,
    pub(crate) host_functions: BTreeMap<Callee, HostFunction>,
    pub(crate) result_filter: Option<ResultFilter>,
    pub(crate) variables: BTreeMap<i32, u64>,
    pub(crate) per_cpu: Vec<PerCpuBuffer>,
    pub(crate) settings: Settings,
    pub(crate) environment: Environment,
    pub(crate) trace: Vec<String>,
    pub(crate) garbage: Random,
    /// The task of an environment that names none, once it has been asked for.
    pub(crate) blank_task: Option<u64>,
    pub(crate) run: Run,
}

impl Machine {
    /// A machine of this byte order, with no programs and no maps.
    pub fn new(endianness: Endianness) -> Self {
        Self {
            memory: Memory::new(endianness),
            maps: Vec::new(),
            programs: Vec::new(),
            host_functions: BTreeMap::new(),
            result_filter: None,
            variables: BTreeMap::new(),
            per_cpu: Vec::new(),
            settings: Settings::default(),
            environment: Environment::default(),
            trace: Vec::new(),
            garbage: Random(0),
            blank_task: None,
            run: Run::default(),
        }
    }

    /// Runs `program` with up to five arguments, and gives r0.
    pub fn run(&mut self, program: ProgramId, args: &[u64]) -> Result<u64, Fault> {
        self.start(program, args, None)
    }

    /// Runs `program` on a `struct xdp_md`, and gives its verdict.
    pub fn run_xdp(&mut self, program: ProgramId, packet: &mut Packet) -> Result<u32, Fault> {
        self.run_on_packet(program, ContextKind::Xdp, packet)
    }

    /// Runs `program` on a `struct __sk_buff`, and gives its verdict.
    pub fn run_skb(&mut self, program: ProgramId, packet: &mut Packet) -> Result<u32, Fault> {
        self.run_on_packet(program, ContextKind::Skb, packet)
    }

    fn run_on_packet(
        &mut self,
        program: ProgramId,
        kind: ContextKind,
        packet: &mut Packet,
    ) -> Result<u32, Fault> {
        let context = Context::open(kind, packet, &mut self.memory);
        let result = self.start(program, &[CONTEXT], Some(context));
        if let Some(context) = self.run.context.take() {
            context.close(packet, &mut self.memory);
        }
        result.map(|verdict| verdict as u32)
    }

    fn start(
        &mut self,
        program: ProgramId,
        args: &[u64],
        context: Option<Context>,
    ) -> Result<u64, Fault> {
        self.run = Run {
            context,
            ..Run::default()
        };
        self.switch_cpu();
        let entry = self.program(program)?.entry;
        if args.len() > 5 {
            return Err(Fault::new(
                program,
                entry,
                Cause::TooManyArguments(args.len()),
            ));
        }
        let result = self
            .call(program, entry, args)
            .or_else(|fault| match fault.cause {
                Cause::Thrown(result) => match self.check_released() {
                    Ok(()) => Ok(result),
                    Err(cause) => Err(Fault { cause, ..fault }),
                },
                _ => Err(fault),
            });
        // A fault may leave records reserved, and they would block their ring for ever.
        while let Some((record, map)) = self.run.reserved.pop() {
            self.map(map).finish_record(record, false);
        }
        result
    }

    /// How many instructions the last run executed. A wide load and a helper call count as one.
    pub fn executed(&self) -> u64 {
        self.run.executed
    }

    /// Faults if more is charged than `before`, and more than the limit.
    pub(crate) fn check_memory(&self, before: u64) -> Result<(), Cause> {
        match self.settings.memory_limit {
            limit if self.memory.charged > limit.max(before) => Err(Cause::MemoryLimit(limit)),
            _ => Ok(()),
        }
    }

    /// The bytes that count towards [`Settings::memory_limit`] now.
    pub fn memory_used(&self) -> u64 {
        self.memory.charged
    }

    /// Takes the messages that `bpf_trace_printk` has printed.
    pub fn take_trace(&mut self) -> Vec<String> {
        for message in &self.trace {
            self.memory.release(message.len());
        }
        std::mem::take(&mut self.trace)
    }

    /// Passes the number and result of each helper call through `filter`, which gives r0.
    pub fn filter_helper_results(&mut self, filter: impl FnMut(i32, u64) -> u64 + Send + 'static) {
        self.result_filter = Some(Box::new(filter));
    }

    /// Gives the platform's variable `id` an address.
    pub fn define_variable(&mut self, id: i32, address: u64) {
        self.variables.insert(id, address);
    }

    /// The memory.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The memory, to allocate or change buffers.
    pub fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// The limits and checks of later runs.
    pub fn settings_mut(&mut self) -> &mut Settings {
        &mut self.settings
    }

    /// What the helpers tell later runs.
    pub fn environment_mut(&mut self) -> &mut Environment {
        &mut self.environment
    }
}
