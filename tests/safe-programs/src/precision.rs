//! Random programs that choose numbers, carry them across static calls, and then test them. They
//! meet the fault in the precision tracking of 5.10 and 6.1, for which the backend spills them.

use anyhow::{Context, Result, ensure};
use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::{Bindings, CompiledModule};
use guest::{Guest, Input, Kernel, RawProgram, program_type};

use crate::dice::Dice;
use crate::write::never_inlined;
use crate::write::text::{Text, Value, list};

const PROGRAMS: u64 = 150;
const INPUTS: usize = 12;
const CONTEXT_WORDS: u64 = 8;
/// Every number is below this, so that a test for equality often holds.
const NUMBERS: u64 = 4;
/// `BPF_F_TEST_STATE_FREQ`: the verifier looks for a reason to stop at every chance.
const STOP_OFTEN: u32 = 8;

/// It writes r6 to r9 and its frame, and then two of its paths meet.
const CALLBACK: &str = "
function %callback(i64, i64) -> i64 {
    fn0 = %bpf_ktime_get_ns() -> i64
block0(v0: i64, v1: i64):
    v2 = call fn0()
    v3 = call fn0()
    v4 = call fn0()
    v5 = call fn0()
    v6 = call fn0()
    v7 = call fn0()
    v8 = select v7, v2, v3
    v9 = iadd v8, v4
    v10 = iadd v9, v5
    v11 = iadd v10, v6
    v12 = iconst.i64 1
    v13 = band v11, v12
    return v13
}
";

/// What the functions of one program share.
struct Module {
    dice: Dice,
    functions: Vec<String>,
    has_callback: bool,
}

struct Writer<'a> {
    module: &'a mut Module,
    text: Text,
    context: Value,
    numbers: Vec<Value>,
    sum: Value,
    depth: u32,
}

impl<'a> Writer<'a> {
    /// Its parameters are the context and some numbers.
    fn new(module: &'a mut Module, numbers: usize, depth: u32) -> Self {
        let mut text = Text::default();
        let entry = text.block();
        let parameters = text.start(entry, &vec![64; 1 + numbers]);
        let sum = text.load(64, parameters[0], 0);
        let (context, numbers) = (parameters[0], parameters[1..].to_vec());
        let mut writer = Writer {
            module,
            text,
            context,
            numbers,
            sum,
            depth,
        };
        writer.choose();
        writer
    }

    fn statements(&mut self) {
        for _ in 0..self.module.dice.between(2, 5) {
            match self.module.dice.below(11) {
                0 | 1 => self.choose(),
                2 => self.test(),
                3 => self.bound(),
                4 => self.crowd(),
                5 => self.through_slot(),
                6 if self.depth == 0 => self.repeat(),
                7 if self.module.has_callback => self.call_back(),
                _ if self.depth < 2 => self.call(),
                _ => self.crowd(),
            }
        }
        self.test();
    }

    fn unknown(&mut self) -> Value {
        let offset = 8 * self.module.dice.below(CONTEXT_WORDS) as i64;
        self.text.load(64, self.context, offset)
    }

    fn constant(&mut self) -> Value {
        self.text
            .constant(64, self.module.dice.below(NUMBERS) as i64)
    }

    fn number(&mut self) -> Value {
        self.module.dice.pick(&self.numbers)
    }

    fn select(&mut self, tested: Value, a: Value, b: Value) -> Value {
        let (relation, limit) = (self.module.dice.pick(&["eq", "ne", "ult"]), self.constant());
        let condition = self.text.binary(&format!("icmp {relation}"), tested, limit);
        (self.text).value(64, format_args!("select {condition}, {a}, {b}"))
    }

    fn choose(&mut self) {
        let (tested, a, b) = (self.unknown(), self.constant(), self.constant());
        let chosen = self.select(tested, a, b);
        self.numbers.push(chosen);
    }

    fn bound(&mut self) {
        let number = self.unknown();
        self.numbers.push(number);
        self.add_if(number);
    }

    fn test(&mut self) {
        let number = self.number();
        self.add_if(number);
    }

    fn add_if(&mut self, tested: Value) {
        let term = self.module.dice.between(1, 1 << 20);
        let greater = self.text.with_constant("iadd", self.sum, term);
        self.sum = self.select(tested, greater, self.sum);
    }

    /// Fills r6 to r9, and sometimes the frame, ahead of a place where paths meet.
    fn crowd(&mut self) {
        let crowd: Vec<_> = (0..self.module.dice.between(1, 7))
            .map(|_| self.unknown())
            .collect();
        self.text.call("%bpf_get_prandom_u32() -> i32", &[], &[32]);
        let tested = self.unknown();
        self.add_if(tested);
        for value in crowd {
            self.sum = self.text.binary("iadd", self.sum, value);
        }
    }

    fn through_slot(&mut self) {
        let slot = format!("ss{}", self.depth);
        (self.text).declare(&format!("{slot} = explicit_slot 8, align = 8"));
        let address = self.text.value(64, format_args!("stack_addr.i64 {slot}"));
        let number = self.number();
        (self.text).line(format_args!("store notrap {number}, {address}"));
        if self.depth < 2 {
            self.call();
        }
        let loaded = self.text.load(64, address, 0);
        self.add_if(loaded);
    }

    /// Two rounds, in which the counter is one of the numbers.
    fn repeat(&mut self) {
        let [head, done] = [(); 2].map(|()| self.text.block());
        let zero = self.text.constant(64, 0);
        (self.text).line(format_args!("jump {}", head.with(&[zero, self.sum])));
        let parameters = self.text.start(head, &[64, 64]);
        self.sum = parameters[1];
        self.numbers.push(parameters[0]);
        self.call();
        self.test();
        let next = self.text.with_constant("iadd", parameters[0], 1);
        let goes_on = self.text.with_constant("icmp ult", next, 2);
        let again = head.with(&[next, self.sum]);
        (self.text).line(format_args!("brif {goes_on}, {again}, {done}"));
        self.text.start(done, &[]);
    }

    fn call_back(&mut self) {
        (self.text).declare("fn99 = %callback(i64, i64) -> i64");
        let callback = self.text.value(64, "func_addr.i64 fn99");
        let (rounds, zero) = (self.text.constant(32, 1), self.text.constant(64, 0));
        let helper = "%bpf_loop(i32, i64, i64, i64) -> i64";
        self.text
            .call(helper, &[rounds, callback, zero, zero], &[64]);
    }

    /// The callee returns its sum, or a number, or both.
    fn call(&mut self) {
        let mut arguments = vec![self.context];
        arguments.extend((0..self.module.dice.below(3)).map(|_| self.number()));
        let (first, last) = self.module.dice.pick(&[(0, 0), (0, 0), (1, 1), (0, 1)]);
        let mut callee = Writer::new(self.module, arguments.len() - 1, self.depth + 1);
        callee.statements();
        let results = &[callee.sum, callee.number()][first..=last];
        callee.text.line(format_args!("return {}", list(results)));

        let types = |values: &[Value]| list(values.iter().map(|_| "i64"));
        let (number, body) = (callee.module.functions.len() - 1, callee.text);
        let head = format!("%part{number}({}) -> {}", types(&arguments), types(results));
        self.module.functions.push(body.finish(&head));
        let results = self.text.call(&head, &arguments, &vec![64; results.len()]);
        for (place, result) in (first..).zip(results) {
            match place {
                0 => self.sum = self.text.binary("bxor", self.sum, result),
                _ => self.numbers.push(result),
            }
        }
    }
}

fn program(seed: u64, has_callback: bool) -> Result<ClifFile> {
    let mut module = Module {
        dice: Dice::new(seed, 0),
        functions: vec![CALLBACK.into()],
        has_callback,
    };
    let mut writer = Writer::new(&mut module, 0, 0);
    writer.choose();
    writer.call();
    writer.statements();
    let result = writer.text.resize("uextend", writer.sum, 32);
    writer.text.line(format_args!("return {result}"));
    let main = writer.text.finish("%main(i64) -> i32");
    let header = ";;! license = \"GPL\"\n;;! programs.main = { section = \"raw_tp\" }\n";
    let calls = never_inlined(module.functions.len() - 1);
    let text = format!("{header}{calls}{}{main}", module.functions.concat());
    Ok(ClifFile::parse("generated", &text)?)
}

fn compile(file: &ClifFile, config: &str) -> Result<CompiledModule> {
    let config: Config = config.parse().map_err(anyhow::Error::msg)?;
    Ok(file.compile(&Options::checked(config))?)
}

fn agrees(guest: &Guest, seed: u64, config: &str) -> Result<bool> {
    let file = program(seed, guest.kernel() >= Kernel::V6_1)?;
    let image = compile(&file, config)?.link("main", &Bindings::new())?;
    let btf = guest.load_btf(&image.btf)?;
    let loaded = guest.load_raw(&RawProgram {
        kind: program_type::RAW_TRACEPOINT,
        code: &image.bytes(),
        license: "GPL",
        btf: Some(btf.fd()),
        func_info: &image.func_info,
        flags: STOP_OFTEN,
        ..RawProgram::default()
    })?;
    let reference = compile(&file, "6.12")?;
    let mut interpreter = reference.interpreter()?;
    let mut dice = Dice::new(!seed, 0);
    for _ in 0..INPUTS {
        let words = (0..CONTEXT_WORDS).flat_map(|_| dice.below(NUMBERS).to_le_bytes());
        let context: Vec<u8> = words.collect();
        let found = loaded.run(&Input::context(&context))?.value;
        let context = interpreter
            .machine()
            .memory_mut()
            .allocate_read_only(context);
        if found != interpreter.run("main", &[context])? as u32 {
            return Ok(false);
        }
    }
    Ok(true)
}

fn disagreeing(kernel: Kernel, config: &str) -> Result<Vec<u64>> {
    let mut seeds = Vec::new();
    for seed in 0..PROGRAMS {
        let place = || format!("{kernel} [{config}]: seed {seed}");
        if !agrees(kernel.guest(), seed, config).with_context(place)? {
            seeds.push(seed);
        }
    }
    Ok(seeds)
}

#[test]
fn spilled_numbers_decide_their_jumps() -> Result<()> {
    for kernel in [Kernel::V5_10, Kernel::V6_1] {
        for config in ["v2 none", "v3"] {
            let seeds = disagreeing(kernel, config)?;
            ensure!(seeds.is_empty(), "{kernel} [{config}]: seeds {seeds:?}");
        }
    }
    Ok(())
}

/// Code for 6.12 spills nothing for precision.
#[test]
fn without_the_spills_old_kernels_give_wrong_results() -> Result<()> {
    for (kernel, has_fault) in [
        (Kernel::V5_10, true),
        (Kernel::V6_1, true),
        (Kernel::V6_12, false),
    ] {
        let seeds = disagreeing(kernel, "6.12 v3")?;
        ensure!(seeds.is_empty() != has_fault, "{kernel}: seeds {seeds:?}");
    }
    Ok(())
}
