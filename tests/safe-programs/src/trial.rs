//! Loading one program into one guest, and comparing it with the interpreter.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::{Bindings, CompiledModule, Image, WarningKind};
use guest::{Guest, Input, Log, Map, Program, RawProgram, Refusal, program_type};

use crate::dice::Dice;
use crate::plan::{Checks, Plan, ProgramKind, Style};
use crate::write::{CONTEXT_WORDS, PROGRAM, TABLE, TABLE_BYTES, TRAPPED, write};

const KEY: [u8; 4] = [0; 4];

/// Why a program failed.
pub struct Failure {
    pub config: Config,
    /// One line.
    pub reason: String,
    /// The verifier's log, after any results that differ.
    pub details: String,
}

impl Failure {
    /// The reason without its numbers, which tells failures apart.
    pub fn sort(&self) -> String {
        let words = self.reason.split(' ');
        let words = words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        words.collect::<Vec<_>>().join(" ")
    }
}

/// The memory that a program starts with or leaves.
#[derive(Clone, Debug, PartialEq)]
struct State {
    result: u32,
    table: Vec<u8>,
    /// The packet, or a tracepoint's context.
    input: Vec<u8>,
}

impl State {
    /// Most words pass a check at some width, and many fail one at another.
    fn random(dice: &mut Dice, kind: ProgramKind) -> State {
        let input_bytes = match kind {
            ProgramKind::Xdp => dice.pick(&[14, 40, 300, 300]),
            ProgramKind::RawTracepoint => 8 * CONTEXT_WORDS,
        };
        let mut bytes = |count: i64| {
            let words = std::iter::repeat_with(|| match dice.below(10) {
                0..=4 => dice.below(16),
                5 => dice.below(256),
                6 => dice.between(-40, -1) as u64,
                7 => dice.below(16) << dice.pick(&[8, 24, 56]),
                8 => dice.below(16) | dice.word() << dice.pick(&[8, 16, 32]),
                _ => dice.word(),
            });
            let bytes = words.flat_map(u64::to_le_bytes);
            bytes.take(count as usize).collect()
        };
        State {
            result: 0,
            table: bytes(TABLE_BYTES),
            input: bytes(input_bytes),
        }
    }
}

/// An image, which is loaded without its BTF unless the kernel counts stack arguments there.
struct Linked {
    image: Image,
    needs_btf: bool,
}

/// A guest with the maps that all programs share.
pub struct Bench<'g> {
    guest: &'g Guest,
    maps: HashMap<String, Map<'g>>,
    pub loads: u64,
    /// The instructions that the verifier has processed.
    pub processed: u64,
}

impl<'g> Bench<'g> {
    pub fn new(guest: &'g Guest) -> Self {
        let maps = HashMap::new();
        Bench {
            guest,
            maps,
            loads: 0,
            processed: 0,
        }
    }

    /// The first configuration in which the program fails. `Err` is a fault of the harness.
    pub fn try_plan(
        &mut self,
        plan: &Plan,
        seed: u64,
        configs: &[Config],
    ) -> Result<Option<Failure>> {
        let file = ClifFile::parse("generated", &write(plan))?;
        let start = State::random(&mut Dice::new(!seed, 0), plan.kind);
        let mut expected = None;
        let mut tried = HashSet::new();
        for &(mut config) in configs {
            config.optimise |= matches!(plan.style, Style::Plain(_));
            let failure = |reason, details| {
                Ok(Some(Failure {
                    config,
                    reason,
                    details,
                }))
            };
            let module = match compile(&file, config) {
                Ok(module) => module,
                Err(error) => return failure("the compiler refused it".into(), error.to_string()),
            };
            // An access whose check was deleted may be out of bounds on some turn of a loop.
            let may_be_true = |kind| {
                kind == WarningKind::ExposedToKernelFault
                    || (kind == WarningKind::OutOfBounds && plan.checks == Checks::Deleted)
            };
            if let Some(warning) = module.warnings().iter().find(|it| !may_be_true(it.kind)) {
                return failure(
                    format!("it has the warning {:?}", warning.kind),
                    warning.to_string(),
                );
            }
            let code = self.link(&module)?;
            if !tried.insert(code.image.bytes()) {
                continue;
            }
            let found = match self.run(&code, plan.kind, &start) {
                Ok(found) => found,
                Err(error) => {
                    let refusal: Refusal = error.downcast()?;
                    return failure(refusal.reason().into(), refusal.to_string());
                }
            };
            let expected = expected.get_or_insert_with(|| expect(plan, &start));
            match expected {
                Ok(expected) if *expected == found => {}
                Ok(expected) => {
                    let program = self.load(&code, plan.kind, Log::Full)?;
                    let log = program.log();
                    let details = format!("interpreter: {expected:x?}\nkernel: {found:x?}\n{log}");
                    return failure("the results differ".into(), details);
                }
                Err(error) => return failure("the interpreter failed".into(), error.to_string()),
            }
        }
        Ok(None)
    }

    fn link(&mut self, module: &CompiledModule) -> Result<Linked> {
        let mut bindings = Bindings::new();
        for map in module.maps() {
            if !self.maps.contains_key(&map.name) {
                let created = kernel_tests::create_map(self.guest, &map)?;
                self.maps.insert(map.name.clone(), created);
            }
            bindings = bindings.map(&map.name, self.maps[&map.name].fd());
        }
        Ok(Linked {
            image: module.link(PROGRAM, &bindings)?,
            needs_btf: module.functions().iter().any(|it| it.stack_arguments > 0),
        })
    }

    fn load(&mut self, code: &Linked, kind: ProgramKind, log: Log) -> Result<Program<'g>> {
        self.loads += 1;
        let Linked { image, needs_btf } = code;
        let btf = needs_btf.then(|| self.guest.load_btf(&image.btf));
        let btf = btf.transpose()?;
        self.guest.load_raw(&RawProgram {
            kind: match kind {
                ProgramKind::Xdp => program_type::XDP,
                ProgramKind::RawTracepoint => program_type::RAW_TRACEPOINT,
            },
            code: &image.bytes(),
            license: "GPL",
            btf: btf.as_ref().map(guest::Descriptor::fd),
            func_info: if *needs_btf { &image.func_info } else { &[] },
            log,
            ..RawProgram::default()
        })
    }

    fn run(&mut self, code: &Linked, kind: ProgramKind, start: &State) -> Result<State> {
        let input = match kind {
            ProgramKind::Xdp => Input::packet(&start.input),
            ProgramKind::RawTracepoint => Input::context(&start.input),
        };
        let program = self.load(code, kind, Log::default())?;
        self.processed += program.processed().unwrap_or(0);
        let table = &self.maps[TABLE];
        table.set(&KEY, &start.table)?;
        let output = program.run(&input)?;
        Ok(State {
            result: output.value,
            table: table.get(&KEY)?.unwrap_or_default(),
            input: [output.packet, output.context].concat(),
        })
    }
}

/// A panic in the compiler is a failure to shrink like any other.
fn compile(file: &ClifFile, config: Config) -> Result<CompiledModule> {
    let mut options = Options::checked(config);
    options.source_name = None;
    let compile = std::panic::AssertUnwindSafe(|| file.compile(&options));
    Ok(std::panic::catch_unwind(compile).map_err(|_| anyhow::anyhow!("it panicked"))??)
}

/// Where no check would have failed, a program without them does the same. Otherwise it may trap or go
/// on, and need only stay within its memory, which the interpreter sees to.
fn expect(plan: &Plan, start: &State) -> Result<State> {
    if plan.checks == Checks::Deleted {
        let checked = interpret(
            &Plan {
                checks: Checks::Trapping,
                ..plan.clone()
            },
            start,
        )?;
        if checked.result != TRAPPED {
            return Ok(checked);
        }
    }
    interpret(plan, start)
}

/// Every configuration is compared with this one, so that they are compared with each other too.
fn interpret(plan: &Plan, start: &State) -> Result<State> {
    let tidy = Plan {
        style: Style::Calls,
        ..plan.clone()
    };
    let file = ClifFile::parse("generated", &write(&tidy))?;
    let module = compile(&file, "v3 none".parse().map_err(anyhow::Error::msg)?)?;
    let mut instance = module.interpreter()?;
    instance.map(TABLE)?.set(&KEY, &start.table)?;
    let (result, input) = match plan.kind {
        ProgramKind::Xdp => {
            let mut packet = Packet::new(start.input.clone());
            // A test run's packet comes from the loopback interface.
            packet.ifindex = 1;
            (instance.run_xdp(PROGRAM, &mut packet)?, packet.data)
        }
        ProgramKind::RawTracepoint => {
            let memory = instance.machine().memory_mut();
            let context = memory.allocate_read_only(start.input.clone());
            (
                instance.run(PROGRAM, &[context])? as u32,
                start.input.clone(),
            )
        }
    };
    let table = instance.map(TABLE)?.get(&KEY).unwrap_or_default();
    Ok(State {
        result,
        table,
        input,
    })
}
