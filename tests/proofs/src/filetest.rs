//! Turns a case and its inputs into a filetest that expects what the model of CLIF gives.

use clif_bpf::{ClifFile, Config};
use cranelift_bpf_codegen::Division;
use cranelift_bpf_codegen::unit::Role;
use cranelift_codegen::ir::ArgumentExtension;

use crate::case::{Case, TRAP_VALUE};
use crate::environment::{FUNCTIONS, Function, TABLE};
use crate::goal::{ARGUMENT, Meaning};
use crate::model::clif::extended;
use crate::model::path::Path;
use crate::model::world::{MEMORY, RESULT, World};
use crate::term::{Assignment, Op, Tape, Term};

/// Accesses that lie this close share a stack slot.
const NEAR: u64 = 128;

/// `%replay`, which calls the case with whole registers, and with stack slots for its pointers.
/// Its last result is 1 if the slots then hold what they should.
pub struct Replay {
    pub function: String,
    pub args: Vec<u128>,
    /// None for a trap.
    pub results: Option<Vec<u128>>,
    has_pointers: bool,
}

/// Some outside bytes, and the arguments that lead to them.
struct Buffer {
    pointers: Vec<Term>,
    addresses: Vec<u64>,
}

impl Buffer {
    fn start(&self) -> u64 {
        let first = self.addresses[0];
        let lowest = self
            .addresses
            .iter()
            .min_by_key(|a| a.wrapping_sub(first) as i64);
        lowest.unwrap_or(&first) & !7
    }
}

/// The argument that an address is computed from.
fn pointer_of(address: Term, inputs: &Assignment) -> Option<Term> {
    let args = address.node().args;
    match address.op() {
        Op::Input(ARGUMENT) => Some(address),
        Op::Add => pointer_of(args[0], inputs).or_else(|| pointer_of(args[1], inputs)),
        Op::Sub => pointer_of(args[0], inputs),
        Op::Ite => pointer_of(args[2 - inputs.value(args[0]) as usize], inputs),
        _ => None,
    }
}

fn buffers(meaning: &Meaning, inputs: &Assignment) -> Option<Vec<Buffer>> {
    let mut buffers: Vec<Buffer> = Vec::new();
    for &(is_made, address) in &meaning.world.accesses {
        if inputs.value(is_made) == 0 {
            continue;
        }
        let (pointer, address) = (pointer_of(address, inputs)?, inputs.value(address) as u64);
        let is_near =
            |b: &Buffer| (address.wrapping_sub(b.addresses[0]) as i64).unsigned_abs() < NEAR;
        match buffers
            .iter_mut()
            .find(|b| b.pointers.contains(&pointer) || is_near(b))
        {
            Some(buffer) if !is_near(buffer) => return None,
            Some(buffer) => {
                buffer.pointers.push(pointer);
                buffer.addresses.push(address);
            }
            None => buffers.push(Buffer {
                pointers: vec![pointer],
                addresses: vec![address],
            }),
        }
    }
    Some(buffers)
}

/// Whether a filetest can supply all that the outcome depends on. It cannot choose an address or a
/// CO-RE value, and a function's stand-in gives one result and changes no memory.
fn can_replay(meaning: &Meaning, inputs: &Assignment, buffers: &[Buffer]) -> bool {
    let outcome = [
        &[meaning.traps, meaning.world.is_defined],
        &meaning.results[..],
    ]
    .concat();
    let tape = Tape::new(&outcome);
    let is_pointer = |word| {
        let argument = Term::variable(ARGUMENT, word as usize, 64);
        buffers
            .iter()
            .any(|buffer| buffer.pointers.contains(&argument))
    };
    let moved = tape.run(|name, args, width| match name {
        ARGUMENT if is_pointer(args[0]) => inputs.get(name, args, width) + (1 << 20),
        MEMORY => inputs.get(
            name,
            &[args[0], (args[1] as u64).wrapping_sub(1 << 20).into()],
            width,
        ),
        ARGUMENT | RESULT => inputs.get(name, args, width),
        _ => !inputs.get(name, args, width),
    });
    let most_calls = u128::from(buffers.is_empty());
    moved == tape.evaluate(inputs) && moved[1] == 1 && inputs.value(meaning.end.calls) <= most_calls
}

impl Replay {
    pub fn new(case: &Case, meaning: &Meaning, inputs: &Assignment) -> Option<Self> {
        let buffers = buffers(meaning, inputs).filter(|b| can_replay(meaning, inputs, b))?;
        let (name, signature) = (&case.functions[0].name, &case.functions[0].body.signature);
        let count = meaning.registers.len();
        let (mut preamble, mut lines, mut next) = (Vec::new(), Vec::new(), count);
        let mut define = |text: String| {
            next += 1;
            lines.push(format!("v{} = {text}", next - 1));
            format!("v{}", next - 1)
        };

        let mut args = Vec::new();
        for (index, (&register, param)) in
            meaning.registers.iter().zip(&signature.params).enumerate()
        {
            let slot = buffers.iter().position(|b| b.pointers.contains(&register));
            args.push(match slot {
                Some(slot) => {
                    let offset =
                        (inputs.value(register) as u64).wrapping_sub(buffers[slot].start());
                    let start = define(format!("stack_addr.i64 ss{slot}"));
                    let offset = define(format!("iconst.i64 {offset:#x}"));
                    define(format!("iadd {start}, {offset}"))
                }
                None if param.value_type.bits() < 64 => {
                    define(format!("ireduce.{} v{index}", param.value_type))
                }
                None => format!("v{index}"),
            });
        }
        let (mut stores, mut expected) = (Vec::new(), Vec::new());
        for (slot, buffer) in buffers.iter().enumerate() {
            let start = define(format!("stack_addr.i64 ss{slot}"));
            let offsets = buffer
                .addresses
                .iter()
                .map(|a| a.wrapping_sub(buffer.start()));
            let size = (offsets.max()? + 1).next_multiple_of(8);
            preamble.push(format!("ss{slot} = explicit_slot {size}, align = 8"));
            for offset in (0..size).step_by(8) {
                let word = |path: &Path, world: &World| {
                    let address = |index| Term::word(buffer.start().wrapping_add(offset + index));
                    let bytes = (0..8).map(|index| world.peek(path, address(index)));
                    inputs.value(Term::concat(&bytes.collect::<Vec<_>>()))
                };
                let untouched = World::new("", meaning.world.endianness);
                let before = define(format!(
                    "iconst.i64 {:#x}",
                    word(&Path::start(), &untouched)
                ));
                stores.push(format!("store little {before}, {start}+{offset}"));
                expected.push((
                    format!("{start}+{offset}"),
                    word(&meaning.end, &meaning.world),
                ));
            }
        }

        lines.extend(stores);
        let called: Vec<String> = (next..)
            .take(meaning.results.len())
            .map(|n| format!("v{n}"))
            .collect();
        next += called.len();
        let equals = if called.is_empty() { "" } else { " = " };
        lines.push(format!(
            "{}{equals}call fn0({})",
            called.join(", "),
            args.join(", ")
        ));
        preamble.push(format!("fn0 = %{name}{signature}"));
        let mut define = |text: String| {
            next += 1;
            lines.push(format!("v{} = {text}", next - 1));
            format!("v{}", next - 1)
        };
        let (mut returned, mut results) = (Vec::new(), Vec::new());
        for ((value, &result), param) in called
            .into_iter()
            .zip(&meaning.results)
            .zip(&signature.returns)
        {
            let whole = extended(result, param, ArgumentExtension::None);
            results.push(whole);
            returned.push(match param.extension {
                _ if whole == result => value,
                ArgumentExtension::Sext => define(format!("sextend.i64 {value}")),
                _ => define(format!("uextend.i64 {value}")),
            });
        }
        let mut is_right = define("iconst.i8 1".into());
        for (address, word) in expected {
            let found = define(format!("load.i64 little {address}"));
            let word = define(format!("iconst.i64 {word:#x}"));
            let is_same = define(format!("icmp eq {found}, {word}"));
            is_right = define(format!("band {is_right}, {is_same}"));
        }
        returned.push(is_right);
        results.push(Term::constant(8, 1));
        lines.push(format!("return {}", returned.join(", ")));

        let ty = |term: &Term| format!("i{}", term.width());
        let types = |terms: &[Term]| terms.iter().map(ty).collect::<Vec<_>>().join(", ");
        let params = meaning.registers.iter().enumerate();
        let params: Vec<String> = params
            .map(|(n, term)| format!("v{n}: {}", ty(term)))
            .collect();
        Some(Self {
            function: format!(
                "function %replay({}) -> {} {{\n    {}\nblock0({}):\n    {}\n}}\n",
                types(&meaning.registers),
                types(&results),
                preamble.join("\n    "),
                params.join(", "),
                lines.join("\n    "),
            ),
            args: Tape::new(&meaning.registers).evaluate(inputs),
            results: (inputs.value(meaning.traps) == 0)
                .then(|| Tape::new(&results).evaluate(inputs)),
            has_pointers: !buffers.is_empty(),
        })
    }
}

fn header(case: &Case, inputs: &Assignment) -> Vec<String> {
    let mut keys = vec!["test.assembly = false".to_owned()];
    if case.division == Division::Total {
        keys.push("division = \"total\"".into());
    }
    if case.text.contains("%table") {
        keys.push(format!(
            "data.table = {{ kind = \"const\", bytes = {TABLE:?} }}"
        ));
    }
    for (function, name, _, helper) in FUNCTIONS {
        if helper.is_none() && case.text.contains(&format!("%{name}(")) {
            keys.push(format!(
                "externs.{name}.stand_in.value = {}",
                inputs.get(RESULT, &[0], 64) as i64
            ));
            keys.extend(
                (function == Function::Predicate)
                    .then(|| format!("externs.{name}.returns = \"bool\"")),
            );
        }
    }
    for function in &case.functions {
        let (table, key) = match function.role {
            Role::Global => ("functions", "linkage = \"global\""),
            Role::Static if function.inline => ("functions", "inline = true"),
            Role::Static => continue,
            _ => ("programs", "section = \"syscall\""),
        };
        keys.push(format!(
            "{table}.{} = {{ {key}, trap_value = {TRAP_VALUE} }}",
            function.name
        ));
    }
    keys
}

/// Whether [`header`] declares all that the case names.
fn has_stand_ins(case: &Case) -> bool {
    let mut symbols = case.text.split("symbol %").skip(1);
    symbols.all(|name| name.starts_with("table"))
        && !["%bpf_", "%buffer"]
            .iter()
            .any(|name| case.text.contains(name))
}

/// None if a filetest cannot supply these inputs.
pub fn filetest(
    case: &Case,
    config: Config,
    meaning: &Meaning,
    inputs: &Assignment,
) -> Option<String> {
    let replay = Replay::new(case, meaning, inputs).filter(|_| has_stand_ins(case))?;
    let function = &case.functions[0];
    let list = |values: &[u128]| {
        values
            .iter()
            .map(|v| format!("{v:#x}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let run = |name: &str, args: &[u128], results: Option<&[u128]>| {
        let ending = match results {
            None => "traps".into(),
            Some([result]) => format!("== {result:#x}"),
            Some(results) => format!("== [{}]", list(results)),
        };
        format!("; run {config}: %{name}({}) {ending}\n", list(args))
    };
    let mut tests = String::new();
    if !replay.has_pointers && !meaning.results.is_empty() {
        let params = meaning
            .registers
            .iter()
            .zip(&function.body.signature.params);
        let args: Vec<u128> = params
            .map(|(arg, param)| inputs.value(arg.low(param.value_type.bits())))
            .collect();
        let results = Tape::new(&meaning.results).evaluate(inputs);
        tests += &run(
            &function.name,
            &args,
            replay.results.as_ref().map(|_| &results[..]),
        );
    }
    if function.role == Role::Static {
        tests += &format!(
            "\n{}{}",
            replay.function,
            run("replay", &replay.args, replay.results.as_deref())
        );
    }
    let header: String = header(case, inputs)
        .iter()
        .map(|key| format!(";;! {key}\n"))
        .collect();
    (!tests.is_empty()).then(|| format!("{header}\n{}{tests}", case.text))
}

/// What `clif-bpf test` finds wrong. A test that cannot be read or compiled is an error, not a failure.
pub fn failures(filetest: &str, config: Config) -> anyhow::Result<Vec<String>> {
    let file = ClifFile::parse("counterexample.clif", filetest)?;
    for line in file.run_lines() {
        file.compile_wrapper(line?.call().function(), &config.into())?;
    }
    let report = file.test(config);
    anyhow::ensure!(report.skipped.is_empty(), "{}", report.skipped[0]);
    anyhow::ensure!(report.passed + report.failed.len() > 0, "no line ran");
    Ok(report.failed.iter().map(ToString::to_string).collect())
}
