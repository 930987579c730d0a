//! Nests of loops that move several cursors by uneven steps, and so are widened.
//!
//! Each turn adds every variable to the result, which shows a mask or a count of turns that is too small.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::formula::{LETTERS, Number, Writer, evaluate, inputs, sized, vary};
use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..1_500;
const PACKETS: usize = 40;
const MOST_TURNS: usize = 1500;
const MOST_DEPTH: u32 = 2;

/// `a` stands for the data, and changes before each test of it.
const DATA: &str = "ult band ushr a 3 7 5";
const STIR: &str = "a iadd imul a 77 13";

/// What comes before a loop, its test, and the ways in which a turn may end.
type Shape = (&'static str, &'static str, &'static [&'static str]);

const LOOPS: &[Shape] = &[
    ("x 0", "slt x N", &["x iadd x 1", "x iadd x 3"]),
    (
        "b umin b N; x 1",
        "ult x b",
        &["x iadd x 2", "x iadd x iadd band a 3 1"],
    ),
    ("b smin b N; x 0", "slt iadd x 1 b", &["x iadd x 1"]),
    (
        "x umin b N",
        "sge x 2",
        &["x isub x 2", "x isub x iadd band a 7 1"],
    ),
    ("c 0", "slt c N", &["c iadd c 1"]),
    ("c 0", "ne c N", &["c iadd c 1"]),
    (
        "x 0; y 0",
        "band slt x N slt y 20",
        &["x iadd x 1", "y iadd y 1"],
    ),
    (
        "x 0; y umin b N",
        "ult x y",
        &[
            "x iadd iadd x udiv isub y x 2 1",
            "y iadd x udiv isub y x 2",
        ],
    ),
    ("x 0; y N", "sle x y", &["x iadd x 1", "y isub y 1"]),
];

/// These leave the outer loop's cursor alone, or go on with it.
const INNER_LOOPS: &[Shape] = &[
    ("", "slt x 24", &["x iadd x 1"]),
    ("", "sgt y 0", &["y iadd y -1"]),
    ("z 0", "ult z band b 7", &["z iadd z 1; y iadd y 1"]),
    ("z 1", "slt iadd x z 20", &["z iadd z 1"]),
];

/// A test, if it has one, and what is then set.
const CHANGES: &[&str] = &[
    "ne y N ? y iadd y 1",
    "ne y 0 ? y isub y 1",
    "slt z N ? z iadd z 2",
    "sgt z -N ? z iadd z -1",
    "ule band a 15 isub N y ? y iadd y band a 15",
    "ule iadd z band a 7 N ? z iadd z band a 7",
    "slt z y ? z y",
    "y iadd y 1",
    "y iadd y 4",
    "y iadd z 1",
    "z x",
    "z -1",
    "z if eq z 0 1 0",
    "sgt z 0 ? x iadd x z",
    "x iadd x band a 3",
    "z if ult band a 3 2 3 -1",
];

const CHECKS: &[&str] = &["sle y N", "slt z x", "ult x N", "sge z 0", "ne y 0"];

const INDICES: &[&str] = &["x", "y", "z", "iadd x y", "isub x z", "iadd y -1"];

#[derive(Debug)]
enum Statement {
    Set(usize, String),
    Read(String),
    If(String, [Vec<Statement>; 2]),
    While(String, Vec<Statement>),
}

#[derive(Debug)]
struct Case {
    ty: Type,
    branches: bool,
    body: Vec<Statement>,
}

/// A loop with many spoiled words seldom ends.
fn perhaps_varied(text: &str, random: &mut Rng) -> String {
    match random.u8(..4) {
        0 => vary(text, random),
        _ => sized(text, random),
    }
}

/// Each is a letter and its new value.
fn settings(text: &str) -> Vec<Statement> {
    let set = |text: &str| {
        let (letter, formula) = text.trim().split_once(' ').unwrap();
        Statement::Set(
            LETTERS.iter().position(|&it| it == letter).unwrap(),
            formula.into(),
        )
    };
    text.split(';')
        .filter(|it| !it.trim().is_empty())
        .map(set)
        .collect()
}

fn on_data(sides: [Vec<Statement>; 2]) -> Vec<Statement> {
    let mut all = settings(STIR);
    all.push(Statement::If(DATA.into(), sides));
    all
}

fn nest(random: &mut Rng, depth: u32) -> Vec<Statement> {
    let &(start, test, ends) = random
        .choice(if depth > 1 { INNER_LOOPS } else { LOOPS })
        .unwrap();
    let ends = [(); 2].map(|()| *random.choice(ends).unwrap()).join(" | ");
    let text = perhaps_varied(
        &format!("{start} | {test} | {ends}").replace(';', " ;"),
        random,
    );
    let parts = Vec::from_iter(text.split('|'));
    let mut body =
        Vec::from_iter((0..random.u32(2..5) / depth).flat_map(|_| step(random, depth, test)));
    body.extend(on_data([parts[2], parts[3]].map(settings)));
    let mut all = settings(parts[0]);
    let test = match depth > 1 && random.bool() {
        true => format!("band {} {DATA}", parts[1]),
        false => parts[1].into(),
    };
    all.push(Statement::While(test, body));
    all
}

/// It seldom changes what the loop's `test` reads.
fn step(random: &mut Rng, depth: u32, test: &str) -> Vec<Statement> {
    let change = |random: &mut Rng| {
        let is_free = random.u8(..8) == 0;
        let spares_test = |change: &&&str| {
            let letter = change.rsplit("? ").next().unwrap().split(' ').next();
            is_free || test.split(' ').all(|it| Some(it) != letter)
        };
        let changes = Vec::from_iter(CHANGES.iter().filter(spares_test));
        let text = perhaps_varied(random.choice(changes).unwrap(), random);
        match text.split_once('?') {
            Some((test, rest)) => vec![Statement::If(test.into(), [settings(rest), Vec::new()])],
            None => settings(&text),
        }
    };
    match random.u8(..10) {
        0 if depth < MOST_DEPTH => nest(random, depth + 1),
        1 if random.bool() => {
            let read = vec![Statement::Read(random.choice(INDICES).unwrap().to_string())];
            match random.choice(CHECKS).filter(|_| random.bool()) {
                Some(check) => vec![Statement::If(vary(check, random), [read, Vec::new()])],
                None => read,
            }
        }
        2 | 3 => vec![Statement::Read(format!(
            "band {} 7",
            random.choice(INDICES).unwrap()
        ))],
        _ => on_data([change(random), change(random)]),
    }
}

struct Machine {
    letters: [Number; 6],
    offsets: Vec<i64>,
    total: u32,
    turns: usize,
}

impl Machine {
    /// Gives nothing if it traps, or goes on for long.
    fn run(&mut self, ty: Type, statements: &[Statement]) -> Option<()> {
        for statement in statements {
            match statement {
                Statement::Set(letter, formula) => {
                    self.letters[*letter] = Number::new(evaluate(formula, &self.letters)?.bits, ty)
                }
                Statement::Read(index) => (self.offsets)
                    .push(Number::new(evaluate(index, &self.letters)?.bits, ty).signed()),
                Statement::If(test, sides) => self.run(
                    ty,
                    &sides[usize::from(evaluate(test, &self.letters)?.bits == 0)],
                )?,
                Statement::While(test, body) => {
                    while evaluate(test, &self.letters)?.bits != 0 {
                        self.turns = Some(self.turns + 1).filter(|&it| it < MOST_TURNS)?;
                        let all = self.letters[2..].iter().map(|it| it.signed() as u32);
                        self.total = all.fold(self.total, u32::wrapping_add);
                        self.run(ty, body)?;
                    }
                }
            }
        }
        Some(())
    }
}

struct Function<'a, 'b> {
    b: &'a mut FunctionBuilder<'b>,
    blank: Writer,
    ty: Type,
    letters: [Variable; 6],
    total: Variable,
    table: (DataId, i64),
}

impl Function<'_, '_> {
    fn value(&mut self, formula: &str, ty: Type) -> Value {
        let mut writer = self.blank.clone();
        writer.letters = self.letters.map(|it| self.b.use_var(it)).into();
        writer.write(self.b, formula, ty)
    }

    fn widened(&mut self, formula: &str) -> Value {
        let value = self.value(formula, self.ty);
        self.blank.clone().resized(self.b, value, I64, true)
    }

    fn add(&mut self, value: Value) {
        let earlier = self.b.use_var(self.total);
        let total = self.b.ins().iadd(earlier, value);
        self.b.def_var(self.total, total);
    }

    fn branch(&mut self, test: &str) -> [Block; 2] {
        let (test, sides) = (
            self.value(test, I8),
            [(); 2].map(|()| self.b.create_block()),
        );
        self.b.ins().brif(test, sides[0], &[], sides[1], &[]);
        sides
    }

    fn write(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Set(letter, formula) => {
                    let value = self.value(formula, self.ty);
                    self.b.def_var(self.letters[*letter], value);
                }
                Statement::Read(index) => {
                    let (index, (table, shift)) = (self.widened(index), self.table);
                    let base = self.b.address_of(table);
                    let (pointer, flags) = (
                        self.b.ins().iadd(base, index),
                        MemFlagsData::new().with_notrap(),
                    );
                    let byte = self.b.ins().uload8(I64, flags, pointer, shift as i32);
                    self.add(byte);
                }
                Statement::If(test, sides) => {
                    let join = self.b.create_block();
                    for (block, side) in self.branch(test).into_iter().zip(sides) {
                        self.b.switch_to_block(block);
                        self.write(side);
                        self.b.ins().jump(join, &[]);
                    }
                    self.b.switch_to_block(join);
                }
                Statement::While(test, body) => {
                    let header = self.b.create_block();
                    self.b.ins().jump(header, &[]);
                    self.b.switch_to_block(header);
                    let [turn, exit] = self.branch(test);
                    self.b.switch_to_block(turn);
                    for letter in &LETTERS[2..] {
                        let value = self.widened(letter);
                        self.add(value);
                    }
                    self.write(body);
                    self.b.ins().jump(header, &[]);
                    self.b.switch_to_block(exit);
                }
            }
        }
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let mut body = Vec::from_iter((0..1 + random.u8(..5) / 4).flat_map(|_| nest(random, 1)));
        body.push(Statement::Read("band iadd x iadd y z 7".into()));
        Self {
            ty: [I8, I16, I32, I32, I32, I64][random.usize(..6)],
            branches: random.bool(),
            body,
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let run = |_| {
            let [_, b, c] = inputs(self.ty, random);
            let all = [random.u64(..), b, c, 0, 0, 0];
            let mut machine = Machine {
                letters: all.map(|it| Number::new(it, self.ty)),
                offsets: Vec::new(),
                total: 0,
                turns: 0,
            };
            machine.run(self.ty, &self.body)?;
            Some(Run {
                packet: all.map(u64::to_le_bytes).concat(),
                offsets: machine.offsets,
                addend: Some(machine.total),
            })
        };
        (0..PACKETS).filter_map(run).collect()
    }

    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let packet = table::packet(b, context, 24);
        let blank = Writer::new(b, packet, self.ty, self.branches);
        let [zero, nothing] = [self.ty, I64].map(|it| b.ins().iconst(it, 0));
        let first = |index| *blank.letters.get(index).unwrap_or(&zero);
        let mut function = Function {
            letters: std::array::from_fn(|it| table::variable(b, first(it))),
            total: table::variable(b, nothing),
            b,
            blank,
            ty: self.ty,
            table: (table, shift),
        };
        function.write(&self.body);
        let total = function.b.use_var(function.total);
        function.b.ins().return_(&[total]);
    }

    /// A number that is to be forgotten and masked gets this bit.
    fn is_changed(passes: &[(&str, String)]) -> bool {
        (passes.iter()).any(|it| it.0 == "accesses" && it.1.contains("iconst.i32 0x4000_0000"))
    }
}

#[test]
fn a_widened_loop_keeps_its_numbers_and_its_turns() {
    crate::check_all(SEEDS, table::check::<Case>);
}

/// `x - y` is read only where `y` is small, and it grows when a `y` that is not is set back.
#[derive(Debug)]
struct Lagging(Case);

impl Loop for Lagging {
    fn new(random: &mut Rng) -> Self {
        let read = vec![Statement::Read("isub x y".into())];
        let mut turn = vec![Statement::If("sle y 5".into(), [read, Vec::new()])];
        turn.extend(on_data(["x iadd x 1; y iadd y 1", "y 5"].map(settings)));
        turn.extend(settings("c iadd c 1"));
        let mut body = settings("x band b 3; y x; c 0");
        let test = "band slt c 12 band ult x 100 ult y 100";
        body.push(Statement::While(test.into(), turn));
        Self(Case {
            body,
            ..Case::new(random)
        })
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        self.0.runs(random)
    }

    fn write(
        &self,
        module: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        self.0.write(module, b, context, table, shift)
    }

    fn is_changed(_: &[(&str, String)]) -> bool {
        true
    }
}

#[test]
fn an_induction_does_not_take_one_turns_check_for_every_turns() {
    crate::check_all(0..100, table::check::<Lagging>);
}
