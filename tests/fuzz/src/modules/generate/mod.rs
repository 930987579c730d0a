//! Random modules. A function or a symbol is made at the place that first needs it.

mod functions;
mod grammar;
mod numbers;
mod pointers;
mod routes;
mod statements;
mod symbols;

use clif_bpf::Config;
use cranelift_bpf::codegen::ir::Type;
use cranelift_bpf::codegen::ir::types::{I8, I16, I32, I64};
use cranelift_bpf::{Cpu, Endianness, Feature, Helper, KernelVersion};
use fastrand::Rng;

use self::functions::Callable;
use self::grammar::Grammar;
use super::case::{Case, Run};
use super::oracle;
use super::tree::{Node, Op};

const RUNS: usize = 3;
/// How deeply rules may nest within a function.
const MOST_NESTING: u32 = 6;

/// The case for `seed`. None of its runs does anything undefined.
pub fn generate(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    loop {
        let case = Generator::new(rng.fork()).module();
        if oracle::evaluate(&case).is_some() {
            return case;
        }
    }
}

/// What a value may be used for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Number(Type),
    /// Points to 16 bytes of numbers.
    Pointer,
    /// The same, but only for reading.
    Source,
    /// A `Pointer` or zero.
    Nullable,
    /// Points to a `Pointer`.
    Cell,
    /// Points to a map's key.
    Key,
    Map,
}

impl Kind {
    fn ty(self) -> Type {
        match self {
            Kind::Number(ty) => ty,
            _ => I64,
        }
    }

    fn is_number(self) -> bool {
        matches!(self, Kind::Number(_))
    }

    fn serves_as(self, other: Kind) -> bool {
        self == other || self == Kind::Pointer && matches!(other, Kind::Source | Kind::Nullable)
    }

    fn brief(self) -> Sort {
        Sort {
            kind: self,
            is_lasting: false,
        }
    }

    fn lasting(self) -> Sort {
        Sort {
            kind: self,
            is_lasting: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sort {
    kind: Kind,
    /// It does not point into this function's frame, and so may be returned.
    is_lasting: bool,
}

/// A variable or a slot that is in scope.
#[derive(Clone)]
struct Binding {
    node: Node,
    sort: Sort,
    is_assignable: bool,
}

/// The function that is being made.
#[derive(Default)]
struct Frame {
    shape: functions::Shape,
    has_scratch: bool,
    variables: Vec<Type>,
    slots: Vec<u32>,
    scope: Vec<Binding>,
    /// The variable into which values are mixed, so that they matter to the result.
    digest: usize,
    /// How many more rules may be applied.
    fuel: u32,
    /// The fuel that it and its callees started with, which bounds what inlining it adds.
    weight: u32,
    nesting: u32,
    loops: u32,
}

struct Generator {
    rng: Rng,
    case: Case,
    frame: Frame,
    callables: Vec<Callable>,
    /// How many more functions may be made.
    spare_functions: u32,
    /// How many more links the module's one long chain of calls needs.
    chain: u32,
    /// The fuel of each function.
    fuel: u32,
    /// One function in this many asks to be inlined, and as many of the rest allow it. If many did,
    /// no chain would be too deep.
    inline_odds: u32,
    /// Of eight pointers, how many take a route on their way.
    routed_eighths: u32,
    statements: Grammar<statements::Rule>,
    numbers: Grammar<numbers::Rule>,
    conditions: Grammar<numbers::Condition>,
    pointers: Grammar<pointers::Rule>,
    routes: Grammar<routes::Rule>,
}

impl Generator {
    fn new(mut rng: Rng) -> Self {
        let is_deep = rng.u8(..40) == 0;
        let (spare_functions, chain, fuel) = match is_deep {
            true => (1, rng.u32(9..13), 2),
            false => {
                let functions = [0, 0, 1, 1, 1, 2, 2, 4][rng.usize(..8)];
                (
                    functions,
                    functions.min(1),
                    rng.u32(5..28) / (functions + 1),
                )
            }
        };
        Self {
            case: Case {
                config: config(&mut rng),
                has_tail_calls: rng.u8(..4) == 0,
                has_alias_regions: rng.u8(..4) == 0,
                symbols: Vec::new(),
                functions: Vec::new(),
                runs: Vec::new(),
            },
            frame: Frame::default(),
            callables: Vec::new(),
            spare_functions,
            chain,
            fuel,
            inline_odds: if is_deep { 12 } else { 3 },
            routed_eighths: [0, 1, 2, 4][rng.usize(..4)],
            statements: Grammar::new(&mut rng, statements::RULES),
            numbers: Grammar::new(&mut rng, numbers::RULES),
            conditions: Grammar::new(&mut rng, numbers::CONDITIONS),
            pointers: Grammar::new(&mut rng, pointers::RULES),
            routes: Grammar::new(&mut rng, routes::RULES),
            rng,
        }
    }

    fn module(mut self) -> Case {
        let mut function = self.entry();
        for run in 0..RUNS {
            if run > 0 && self.one_in(12) {
                function = self.entry();
            }
            let params = self.case.functions[function].params;
            let args = (0..params).map(|_| self.bits()).collect();
            self.case.runs.push(Run { function, args });
        }
        self.case
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Many of these agree in one half and differ in the other.
    fn bits(&mut self) -> u64 {
        let [low, high] = [(); 2].map(|()| match self.rng.u8(..8) {
            0..3 => 0,
            3..5 => self.rng.u32(1..9),
            5 => self.pick(&[u32::MAX, 1 << 31, 0xff]),
            _ => self.rng.u32(..),
        });
        u64::from(high) << 32 | u64::from(low)
    }

    fn int_type(&mut self) -> Type {
        self.pick(&[I8, I16, I32, I32, I64, I64, I64, I64])
    }

    fn kind(&mut self) -> Kind {
        match self.rng.u8(..16) {
            0..6 => Kind::Number(self.int_type()),
            6..12 => Kind::Pointer,
            12 => Kind::Cell,
            13 => Kind::Nullable,
            _ => self.pick(&[Kind::Source, Kind::Cell, Kind::Nullable, Kind::Map]),
        }
    }

    fn has_fetch_atomics(&self) -> bool {
        self.case.config.target().has(Feature::FetchAtomics)
    }

    fn has_helper(&self, helper: Helper) -> bool {
        (self.case.config.kernel).is_none_or(|kernel| helper.first_kernel() <= kernel)
    }

    /// Applies a rule, if there is fuel for one. A rule that does not fit gives `None`.
    fn expand(&mut self, mut rule: impl FnMut(&mut Self) -> Option<Node>) -> Option<Node> {
        if self.frame.fuel == 0 || self.rng.u32(..MOST_NESTING) < self.frame.nesting {
            return None;
        }
        self.frame.fuel -= 1;
        self.frame.nesting += 1;
        let node = (0..3).find_map(|_| rule(self));
        self.frame.nesting -= 1;
        node
    }

    fn value(&mut self, sort: Sort) -> Node {
        match sort.kind {
            Kind::Number(ty) => self.number(ty),
            _ => self.pointer(sort),
        }
    }

    /// A new variable that is in no scope, and the node that reads it.
    fn variable(&mut self, ty: Type) -> (usize, Node) {
        let index = self.frame.variables.len();
        self.frame.variables.push(ty);
        (index, Op::Get(index).of(ty, []))
    }

    /// The statement that keeps `value` in a new variable, and the node that reads it.
    fn keep(&mut self, value: Node) -> (Node, Node) {
        let (variable, get) = self.variable(value.ty);
        (Op::Set(variable).statement([value]), get)
    }

    fn slot(&mut self, bytes: u32) -> Node {
        self.frame.slots.push(bytes);
        Op::Slot(self.frame.slots.len() - 1, 0).of(I64, [])
    }

    fn bind(&mut self, node: Node, sort: Sort, is_assignable: bool) {
        self.frame.scope.push(Binding {
            node,
            sort,
            is_assignable,
        });
    }

    /// Something in scope, and most often the latest.
    fn binding(&mut self, fits: impl Fn(&Binding) -> bool) -> Option<Binding> {
        let found: Vec<_> = self.frame.scope.iter().filter(|it| fits(it)).collect();
        let last = found.len().checked_sub(1)?;
        let index = if self.rng.bool() {
            last
        } else {
            self.rng.usize(..=last)
        };
        Some(found[index].clone())
    }
}

fn config(rng: &mut Rng) -> Config {
    const KERNELS: [(u16, u16); 6] = [(5, 10), (5, 15), (6, 1), (6, 6), (6, 12), (7, 3)];
    let mut config = Config::default();
    if rng.u8(..3) == 0 {
        let (major, minor) = KERNELS[rng.usize(..KERNELS.len())];
        config.kernel = Some(KernelVersion::new(major, minor));
    } else {
        config.cpu = Some([Cpu::V1, Cpu::V2, Cpu::V3, Cpu::V4][rng.usize(..4)]);
    }
    if rng.bool() {
        config.endianness = Endianness::Big;
    }
    config.optimise = rng.u8(..4) != 0;
    config
}
