//! Programs of loops, branches and reads, which can be run here and written as CLIF.
//!
//! Each turn adds every variable to the result, which shows a mask or a count of turns that is too small.

use std::fmt::Debug;
use std::marker::PhantomData;

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::formula::{LETTERS, Number, Writer, evaluate, inputs, vary};
use crate::table::{self, Loop, Run};

pub const PACKETS: usize = 40;
const MOST_TURNS: usize = 1500;

/// `a` stands for the data, and changes before each test of it.
pub const DATA: &str = "ult band ushr a 3 7 5";
pub const STIR: &str = "a iadd imul a 77 13";

#[derive(Debug)]
pub enum Statement {
    Set(usize, String),
    Read(String),
    If(String, [Vec<Statement>; 2]),
    While(String, Vec<Statement>),
}

/// Semicolons part the statements. Each is a letter and its new value, or begins with `read`,
/// `when` or `while`. The last two go on to an `end`, and a `when` may have an `else`.
pub fn parse(text: &str) -> Vec<Statement> {
    let mut parts = text.split(';').map(str::trim).filter(|it| !it.is_empty());
    parse_block(&mut parts).0
}

/// The same with a word or two changed, where `?` stands for a test of the data and `!` changes that.
pub fn varied(text: &str, random: &mut Rng) -> Vec<Statement> {
    let text = vary(&text.replace(';', " ;"), random);
    parse(&text.replace('?', DATA).replace('!', STIR))
}

/// Also tells whether an `else` has ended it.
fn parse_block<'a>(parts: &mut impl Iterator<Item = &'a str>) -> (Vec<Statement>, bool) {
    let mut all = Vec::new();
    while let Some(part) = parts.next() {
        let Some((word, formula)) = part.split_once(' ') else {
            return (all, part == "else");
        };
        all.push(match word {
            "read" => Statement::Read(formula.into()),
            "while" => Statement::While(formula.into(), parse_block(parts).0),
            "when" => {
                let (first, has_other) = parse_block(parts);
                let other = has_other.then(|| parse_block(parts).0);
                Statement::If(formula.into(), [first, other.unwrap_or_default()])
            }
            _ => Statement::Set(
                LETTERS.iter().position(|&it| it == word).unwrap(),
                formula.into(),
            ),
        });
    }
    (all, false)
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

#[derive(Clone, Copy)]
pub enum Memory {
    /// With what is added to each offset.
    Table(DataId, i64),
    /// Its start.
    Packet(Value),
}

struct Function<'a, 'b> {
    b: &'a mut FunctionBuilder<'b>,
    blank: Writer,
    ty: Type,
    letters: [Variable; 6],
    total: Variable,
    memory: Memory,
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
                    let index = self.widened(index);
                    let (base, shift) = match self.memory {
                        Memory::Table(table, shift) => (self.b.address_of(table), shift),
                        Memory::Packet(start) => (start, 0),
                    };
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

/// A sort of program.
pub trait Family: Debug {
    fn body(random: &mut Rng) -> Vec<Statement>;

    /// Whether the output of the passes shows the change that is under test.
    fn is_changed(passes: &[(&str, String)]) -> bool;
}

#[derive(Debug)]
pub struct Program<F> {
    pub ty: Type,
    branches: bool,
    body: Vec<Statement>,
    family: PhantomData<F>,
}

impl<F> Program<F> {
    /// Gives nothing if it traps, or goes on for long.
    pub fn run(&self, [a, b, c]: [u64; 3]) -> Option<Run> {
        let all = [a, b, c, 0, 0, 0];
        let mut machine = Machine {
            letters: all.map(|it| Number::new(it, self.ty)),
            offsets: Vec::new(),
            total: 0,
            turns: 0,
        };
        machine.run(self.ty, &self.body)?;
        Some(Run {
            packet: all[..3].iter().flat_map(|it| it.to_le_bytes()).collect(),
            offsets: machine.offsets,
            addend: Some(machine.total),
        })
    }

    /// The inputs are the first words of the `packet`, unless `c` is given.
    pub fn write_over(
        &self,
        b: &mut FunctionBuilder,
        packet: Value,
        c: Option<Value>,
        memory: Memory,
    ) {
        let mut blank = Writer::new(b, packet, self.ty, self.branches);
        if let Some(c) = c {
            blank.letters[2] = blank.clone().resized(b, c, self.ty, false);
        }
        let [zero, nothing] = [self.ty, I64].map(|it| b.ins().iconst(it, 0));
        let first = |index| *blank.letters.get(index).unwrap_or(&zero);
        let mut function = Function {
            letters: std::array::from_fn(|it| table::variable(b, first(it))),
            total: table::variable(b, nothing),
            b,
            blank,
            ty: self.ty,
            memory,
        };
        function.write(&self.body);
        let total = function.b.use_var(function.total);
        function.b.ins().return_(&[total]);
    }
}

impl<F: Family> Loop for Program<F> {
    fn new(random: &mut Rng) -> Self {
        Self {
            body: F::body(random),
            ty: [I8, I16, I32, I32, I32, I64][random.usize(..6)],
            branches: random.bool(),
            family: PhantomData,
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let run = |_| {
            let [_, b, c] = inputs(self.ty, random);
            self.run([random.u64(..), b, c])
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
        self.write_over(b, packet, None, Memory::Table(table, shift));
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        F::is_changed(passes)
    }
}
