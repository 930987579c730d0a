//! Random programs: their functions, blocks and statements.

mod idioms;
mod memory;
mod values;

use cranelift_bpf::codegen::ir::types::{I8, I16, I32, I64, I128};
use cranelift_bpf::codegen::ir::{ArgumentExtension, Opcode, Type};
use cranelift_bpf::{Cpu, Division, Endianness};
use fastrand::Rng;

use crate::case::{Block, Case, Exit, Expr, Function, Op, Place, Settings, Statement, Ty};

const TYPES: [Type; 5] = [I8, I16, I32, I64, I128];
const INPUTS: usize = 4;

/// The case for `seed`.
pub fn generate(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    let settings = Settings {
        cpu: [Cpu::V1, Cpu::V2, Cpu::V3, Cpu::V4][rng.usize(..4)],
        endianness: if rng.bool() {
            Endianness::Little
        } else {
            Endianness::Big
        },
        optimise: rng.u8(..3) != 0,
        division: if rng.u8(..6) == 0 {
            Division::Total
        } else {
            Division::Trapping
        },
    };
    let mut generator = Generator::new(rng, settings);
    let count = generator.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4]);
    // A chain of ten is deeper than the kernel allows.
    let count = if generator.one_in(200) { 10 } else { count };
    generator.functions.resize_with(count, Function::default);
    for index in (0..count).rev() {
        generator.function(index);
    }
    Case {
        settings,
        table: std::array::from_fn(|_| generator.number(I8) as u8),
        inputs: (0..INPUTS).map(|_| generator.input()).collect(),
        functions: generator.functions,
    }
}

/// Each case uses only some types and operations, so that those few meet each other often.
struct Generator {
    rng: Rng,
    settings: Settings,
    types: Vec<Type>,
    forms: Vec<values::Form>,
    uses_memory: bool,
    uses_traps: bool,
    /// Only four registers last across a call, so even a small function spills.
    calls_helpers: bool,
    /// Numbers that were used before, so that comparisons are sometimes equal.
    numbers: Vec<u128>,
    /// This function's expressions so far. Using one again gives the optimiser something to find.
    earlier: Vec<Expr>,
    functions: Vec<Function>,
    current: usize,
    /// The places whose bytes are all set at this point.
    places: Vec<Place>,
}

impl Generator {
    fn new(mut rng: Rng, settings: Settings) -> Self {
        let mut types: Vec<Type> = TYPES
            .into_iter()
            .filter(|&ty| rng.u8(..10) < if ty == I128 { 2 } else { 6 })
            .collect();
        if types.is_empty() {
            types.push(TYPES[rng.usize(..5)]);
        }
        let forms = (0..rng.usize(2..12))
            .map(|_| values::FORMS[rng.usize(..values::FORMS.len())])
            .collect();
        Self {
            uses_memory: rng.u8(..5) < 2,
            uses_traps: rng.u8(..4) == 0,
            calls_helpers: rng.u8(..3) == 0,
            rng,
            settings,
            types,
            forms,
            numbers: Vec::new(),
            earlier: Vec::new(),
            functions: Vec::new(),
            current: 0,
            places: Vec::new(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn any_type(&mut self) -> Type {
        self.types[self.rng.usize(..self.types.len())]
    }

    fn this(&mut self) -> &mut Function {
        &mut self.functions[self.current]
    }

    fn new_variable(&mut self, ty: Ty) -> usize {
        self.this().variables.push(ty);
        self.this().variables.len() - 1
    }

    fn old_variable(&mut self, ty: Ty) -> Option<usize> {
        let variables = &self.functions[self.current].variables;
        let matching: Vec<_> = (0..variables.len())
            .filter(|&index| variables[index] == ty)
            .collect();
        self.rng.choice(matching)
    }

    fn input(&mut self) -> [u64; 5] {
        let mut registers: [u64; 5] = std::array::from_fn(|_| self.rng.u64(..));
        let mut next = 0;
        for (variable, _) in self.functions[0].params.clone() {
            let Ty::Int(ty) = self.functions[0].variables[variable] else {
                continue;
            };
            let (number, bits) = (self.number(ty), crate::case::mask(ty) as u64);
            registers[next] = registers[next] & !bits | number as u64;
            if ty == I128 {
                next += 1;
                registers[next] = (number >> 64) as u64;
            }
            next += 1;
        }
        registers
    }

    fn function(&mut self, index: usize) {
        self.current = index;
        self.places.clear();
        self.earlier.clear();
        self.signature();
        let is_chain = self.functions.len() > 4;
        let mut prologue = Vec::new();
        if self.uses_memory && !is_chain {
            self.open_places(&mut prologue);
        }
        let locals = if is_chain {
            0
        } else {
            self.pick(&[0, 1, 1, 2, 2, 3, 5, 12])
        };
        for _ in 0..locals {
            let ty = self.any_type();
            let expr = self.value(ty, 1);
            prologue.push(assign(self.new_variable(Ty::Int(ty)), expr));
        }
        let count = if is_chain {
            1
        } else {
            self.pick(&[1, 1, 1, 2, 3, 3, 4, 5, 8])
        };
        let mut blocks: Vec<Block> = (0..count).map(|index| self.block(index, count)).collect();
        // Every function has a caller.
        if index + 1 < self.functions.len() {
            let block = self.rng.usize(..count);
            blocks[block].statements.insert(0, self.call(index + 1));
        }
        blocks[0].statements.splice(0..0, prologue);
        (self.this().blocks, self.this().fuel) = (blocks, self.rng.u8(2..12));
        self.this().inline = index > 0 && self.one_in(6);
    }

    fn signature(&mut self) {
        let is_first = self.current == 0;
        let mut words = 0;
        for _ in 0..self.pick(&[1, 2, 2, 3, 3, 4, 5, 6, 9]) {
            let ty = self.any_type();
            words += ty.bytes().div_ceil(8);
            if is_first && words > 5 {
                break;
            }
            let param = if !is_first && self.uses_memory && self.one_in(5) {
                (self.new_variable(Ty::Pointer), ArgumentExtension::None)
            } else {
                (self.new_variable(Ty::Int(ty)), self.extension(ty))
            };
            self.this().params.push(param);
        }
        let types: Vec<Type> = match self.functions.get(self.current + 1) {
            _ if is_first => vec![self.pick(&[I8, I16, I32, I64, I64, I64, I64, I64])],
            // The same results allow a tail call.
            Some(next) if self.rng.bool() => next.results.iter().map(|&(ty, _)| ty).collect(),
            _ => (0..self.pick(&[0, 1, 1, 1, 1, 2, 3, 6]))
                .map(|_| self.any_type())
                .collect(),
        };
        self.this().results = types
            .into_iter()
            .map(|ty| (ty, self.extension(ty)))
            .collect();
    }

    /// The first function's arguments have garbage above them, so it may not claim otherwise.
    fn extension(&mut self, ty: Type) -> ArgumentExtension {
        use ArgumentExtension::{None, Sext, Uext};
        if self.current == 0 || ty.bits() >= 64 {
            None
        } else {
            self.pick(&[None, None, Uext, Sext])
        }
    }

    fn block(&mut self, index: usize, count: usize) -> Block {
        let (mut statements, outer_places) = (Vec::new(), self.places.len());
        for _ in 0..self.pick(&[0, 1, 1, 2, 2, 3, 5]) {
            self.statement(&mut statements);
        }
        let (exit, args, targets) = match self.rng.u8(..20) {
            _ if index + 1 == count => self.leave(),
            0 => self.leave(),
            1 if self.uses_traps && index > 0 => (Exit::Trap, Vec::new(), 0),
            1..=3 => (Exit::Jump, Vec::new(), 1),
            4..=6 => (
                Exit::Table,
                vec![self.table_index()],
                self.pick(&[1, 2, 3, 4, 6, 9, 18]),
            ),
            _ => (Exit::Branch, vec![self.condition(2)], 2),
        };
        // Going back to any block makes loops with several entries.
        let mut targets: Vec<usize> = (0..targets)
            .map(|_| {
                if index > 0 && self.one_in(4) {
                    self.rng.usize(1..=index)
                } else {
                    self.rng.usize(index + 1..count)
                }
            })
            .collect();
        if !targets.is_empty() && !self.one_in(8) {
            let position = self.rng.usize(..targets.len());
            targets[position] = index + 1;
        }
        self.places.truncate(outer_places);
        Block {
            statements,
            exit,
            args,
            targets,
            is_cold: index > 0 && self.one_in(10),
        }
    }

    fn leave(&mut self) -> (Exit, Vec<Expr>, usize) {
        let types = |function: &Function| {
            function
                .results
                .iter()
                .map(|&(ty, _)| ty)
                .collect::<Vec<_>>()
        };
        let (results, next) = (types(self.this()), self.current + 1);
        // A tail call ends the frame, so it takes no pointers.
        let fits = |callee: &Function| {
            types(callee) == results && !callee.variables.contains(&Ty::Pointer)
        };
        if self.functions.get(next).is_some_and(fits) && self.one_in(3) {
            return (Exit::TailCall(next), self.arguments(next), 0);
        }
        let mut args: Vec<Expr> = results.iter().map(|&ty| self.value(ty, 2)).collect();
        if !args.is_empty() && !self.one_in(4) {
            let digest = self.digest(results[0]);
            args[0] = Expr::plain(Opcode::Bxor, results[0], [args[0].clone(), digest]);
        }
        (Exit::Return, args, 0)
    }

    /// A number that depends on most of the variables and memory, and so keeps them alive.
    fn digest(&mut self, result: Type) -> Expr {
        let mut parts = self.contents();
        for (variable, &ty) in self.functions[self.current].variables.iter().enumerate() {
            let value = Expr::new(ty, Op::Variable(variable), []);
            if ty == Ty::Int(I128) {
                parts.push(Expr {
                    result: 1,
                    ..Expr::new(
                        Ty::Int(I64),
                        Op::Plain(Opcode::Isplit, I128),
                        [value.clone()],
                    )
                });
            }
            parts.extend((ty != Ty::Pointer).then_some(value));
        }
        let mut sum = Expr::constant(I64, 0);
        for part in parts {
            if !self.one_in(5) {
                let part = part.convert(I64, self.pick(&[Opcode::Uextend, Opcode::Sextend]));
                sum = Expr::plain(
                    self.pick(&[Opcode::Iadd, Opcode::Isub, Opcode::Bxor]),
                    I64,
                    [sum, part],
                );
            }
        }
        sum.convert(result, Opcode::Uextend)
    }

    fn table_index(&mut self) -> Expr {
        let index = self.value(I32, 1);
        match self.pick(&[None, Some(3), Some(7), Some(15)]) {
            Some(mask) => Expr::plain(Opcode::Band, I32, [index, Expr::constant(I32, mask)]),
            None => index,
        }
    }

    fn statement(&mut self, statements: &mut Vec<Statement>) {
        let later = self.current + 1..self.functions.len().min(4);
        let statement = match self.rng.u8(..20) {
            0..=8 if !self.places.is_empty() => return self.memory_statement(statements),
            9 | 10 if !later.is_empty() => {
                let callee = self.rng.usize(later);
                self.call(callee)
            }
            11 | 12 if self.uses_traps => {
                let op = Op::Plain(self.pick(&[Opcode::Trapz, Opcode::Trapnz]), I8);
                effect(Expr::new(Ty::Nothing, op, [self.condition(1)]))
            }
            14..=17 if self.calls_helpers => effect(Expr::new(Ty::Nothing, Op::Helper, [])),
            13 => {
                let ty = self.any_type();
                let expr = self.overflow(ty, 1);
                self.keep_results(&[ty, I8], expr)
            }
            _ => {
                let ty = self.any_type();
                let depth = self.rng.u32(..4);
                let expr = self.value(ty, depth);
                self.keep_results(&[ty], expr)
            }
        };
        statements.push(statement);
    }

    fn call(&mut self, function: usize) -> Statement {
        let op = Op::Call {
            function,
            is_indirect: self.one_in(10),
        };
        let expr = Expr::new(Ty::Nothing, op, self.arguments(function));
        let types: Vec<Type> = self.functions[function]
            .results
            .iter()
            .map(|&(ty, _)| ty)
            .collect();
        self.keep_results(&types, expr)
    }

    fn arguments(&mut self, function: usize) -> Vec<Expr> {
        let callee = &self.functions[function];
        let types: Vec<Ty> = callee
            .params
            .iter()
            .map(|&(variable, _)| callee.variables[variable])
            .collect();
        let argument = |ty| match ty {
            Ty::Int(ty) => self.value(ty, 0),
            _ => self.pointer(),
        };
        types.into_iter().map(argument).collect()
    }

    /// A variable that is read before it is set is zero.
    fn keep_results(&mut self, types: &[Type], expr: Expr) -> Statement {
        let keep = |&ty: &Type| match self.old_variable(Ty::Int(ty)) {
            _ if self.one_in(10) => None,
            Some(variable) if !self.one_in(4) => Some(variable),
            _ => Some(self.new_variable(Ty::Int(ty))),
        };
        Statement {
            variables: types.iter().map(keep).collect(),
            expr,
        }
    }
}

fn assign(variable: usize, expr: Expr) -> Statement {
    Statement {
        variables: vec![Some(variable)],
        expr,
    }
}

fn effect(expr: Expr) -> Statement {
    Statement {
        variables: Vec::new(),
        expr,
    }
}
