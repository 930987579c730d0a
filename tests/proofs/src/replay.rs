//! A CLIF function that runs a case on given inputs, memory included.

use cranelift_codegen::ir::ArgumentExtension;

use crate::case::Case;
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
    pub has_pointers: bool,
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

    fn size(&self) -> u64 {
        let start = self.start();
        let offsets = self.addresses.iter().map(|a| a.wrapping_sub(start));
        (offsets.max().unwrap_or(0) + 1).next_multiple_of(8)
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

/// The body of `%replay`.
struct Body {
    preamble: Vec<String>,
    lines: Vec<String>,
    values: usize,
}

impl Body {
    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("v{}", self.values - 1)
    }

    fn define(&mut self, text: String) -> String {
        let value = self.fresh();
        self.lines.push(format!("{value} = {text}"));
        value
    }

    /// Makes a slot of each buffer. Gives the address of each word, and what it must hold at the end.
    fn fill(
        &mut self,
        buffers: &[Buffer],
        meaning: &Meaning,
        inputs: &Assignment,
    ) -> Vec<(String, u128)> {
        let untouched = World::new("", meaning.world.endianness);
        let mut expected = Vec::new();
        for (slot, buffer) in buffers.iter().enumerate() {
            let size = buffer.size();
            self.preamble
                .push(format!("ss{slot} = explicit_slot {size}, align = 8"));
            let start = self.define(format!("stack_addr.i64 ss{slot}"));
            for offset in (0..size).step_by(8) {
                let word = |world: &World, path: &Path| {
                    let address = |index| Term::word(buffer.start().wrapping_add(offset + index));
                    let bytes = (0..8).map(|index| world.peek(path, address(index)));
                    inputs.value(Term::concat(&bytes.collect::<Vec<_>>()))
                };
                let before = self.define(format!(
                    "iconst.i64 {:#x}",
                    word(&untouched, &Path::start())
                ));
                self.lines
                    .push(format!("store little {before}, {start}+{offset}"));
                expected.push((
                    format!("{start}+{offset}"),
                    word(&meaning.world, &meaning.end),
                ));
            }
        }
        expected
    }

    /// Calls the case, and gives the names of its results.
    fn call(
        &mut self,
        case: &Case,
        buffers: &[Buffer],
        meaning: &Meaning,
        inputs: &Assignment,
    ) -> Vec<String> {
        let (name, signature) = (&case.functions[0].name, &case.functions[0].body.signature);
        let mut args = Vec::new();
        for (index, (&register, param)) in
            meaning.registers.iter().zip(&signature.params).enumerate()
        {
            args.push(
                match buffers.iter().position(|b| b.pointers.contains(&register)) {
                    Some(slot) => {
                        let offset =
                            (inputs.value(register) as u64).wrapping_sub(buffers[slot].start());
                        let start = self.define(format!("stack_addr.i64 ss{slot}"));
                        let offset = self.define(format!("iconst.i64 {offset:#x}"));
                        self.define(format!("iadd {start}, {offset}"))
                    }
                    None if param.value_type.bits() < 64 => {
                        self.define(format!("ireduce.{} v{index}", param.value_type))
                    }
                    None => format!("v{index}"),
                },
            );
        }
        let results: Vec<String> = signature.returns.iter().map(|_| self.fresh()).collect();
        let equals = if results.is_empty() { "" } else { " = " };
        self.preamble.push(format!("fn0 = %{name}{signature}"));
        self.lines.push(format!(
            "{}{equals}call fn0({})",
            results.join(", "),
            args.join(", ")
        ));
        results
    }

    fn holds_all(&mut self, expected: Vec<(String, u128)>) -> String {
        let mut is_right = self.define("iconst.i8 1".into());
        for (address, word) in expected {
            let found = self.define(format!("load.i64 little {address}"));
            let word = self.define(format!("iconst.i64 {word:#x}"));
            let is_same = self.define(format!("icmp eq {found}, {word}"));
            is_right = self.define(format!("band {is_right}, {is_same}"));
        }
        is_right
    }
}

impl Replay {
    pub fn new(case: &Case, meaning: &Meaning, inputs: &Assignment) -> Option<Self> {
        let buffers = buffers(meaning, inputs).filter(|b| can_replay(meaning, inputs, b))?;
        let mut body = Body {
            preamble: Vec::new(),
            lines: Vec::new(),
            values: meaning.registers.len(),
        };
        let expected = body.fill(&buffers, meaning, inputs);
        let called = body.call(case, &buffers, meaning, inputs);

        // Extending a result as it is declared shows whether its register was.
        let (mut returned, mut results) = (Vec::new(), Vec::new());
        let returns = &case.functions[0].body.signature.returns;
        for ((value, &result), param) in called.into_iter().zip(&meaning.results).zip(returns) {
            let whole = extended(result, param, ArgumentExtension::None);
            results.push(whole);
            returned.push(match param.extension {
                _ if whole == result => value,
                ArgumentExtension::Sext => body.define(format!("sextend.i64 {value}")),
                _ => body.define(format!("uextend.i64 {value}")),
            });
        }
        returned.push(body.holds_all(expected));
        results.push(Term::constant(8, 1));
        body.lines.push(format!("return {}", returned.join(", ")));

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
                body.preamble.join("\n    "),
                params.join(", "),
                body.lines.join("\n    "),
            ),
            args: Tape::new(&meaning.registers).evaluate(inputs),
            results: (inputs.value(meaning.traps) == 0)
                .then(|| Tape::new(&results).evaluate(inputs)),
            has_pointers: !buffers.is_empty(),
        })
    }
}
