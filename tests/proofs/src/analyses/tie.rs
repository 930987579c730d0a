//! Compares a description with the real code.

use anyhow::{Result, ensure};
use cranelift_bpf_codegen::internals as real;
use fastrand::Rng;

use super::describe::Bits;
use crate::term::{Op, Tape, Term, interesting};

/// Where the windows of bits start: at the bottom, across bit 32, and at the top.
fn places(window: u32) -> [u32; 3] {
    [0, 32 - window / 2, 64 - window]
}

const RANDOM_SAMPLES: usize = 4000;

/// All that a function of the analysis can be given.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<Set, Word, Count> {
    pub a: Set,
    pub b: Set,
    pub x: Word,
    pub y: Word,
    /// From 1 to 64.
    pub bits: Count,
}

pub type Symbols = Inputs<Bits, Term, Term>;
pub type Sample = Inputs<real::Bits, u64, u32>;
/// A function of the backend, with its result as numbers.
pub type Real = dyn Fn(&Sample) -> Vec<u128>;

impl Symbols {
    pub fn new() -> Self {
        let set = |name| Bits {
            zeros: Term::variable(name, 0, 64),
            ones: Term::variable(name, 1, 64),
            signs: Term::variable(name, 2, 64).low(8),
        };
        Self {
            a: set("a"),
            b: set("b"),
            x: Term::variable("x", 0, 64),
            y: Term::variable("y", 0, 64),
            bits: Term::variable("bits", 0, 8),
        }
    }
}

impl Sample {
    fn get(&self, name: &str, index: u128) -> u128 {
        let field = |set: real::Bits| [set.zeros, set.ones, set.signs.into()][index as usize];
        u128::from(match name {
            "a" => field(self.a),
            "b" => field(self.b),
            "x" => self.x,
            "y" => self.y,
            _ => self.bits.into(),
        })
    }
}

/// Every state of a window of bits in each place, with the other bits all clear, set or unknown.
fn sets(window: u32) -> Vec<real::Bits> {
    let all = 1u64 << window;
    let states = (0..all).flat_map(|zeros| (0..all).map(move |ones| (zeros, ones)));
    let mut sets = Vec::new();
    for (zeros, ones) in states.filter(|(zeros, ones)| zeros & ones == 0) {
        for place in places(window) {
            let rest = !((all - 1) << place);
            for (clear, set) in [(rest, 0), (0, rest), (0, 0)] {
                sets.push(real::Bits::new(zeros << place | clear, ones << place | set));
            }
        }
    }
    sets
}

/// Every value of a window of bits in each place, with the other bits all clear or all set.
fn words(window: u32) -> impl Iterator<Item = u64> {
    let placed = move |value: u64| places(window).map(|place| value << place);
    (0..1 << window)
        .flat_map(placed)
        .flat_map(|word| [word, !word])
}

fn random(rng: &mut Rng) -> Sample {
    let mut member = || {
        let (value, known) = (interesting(rng, 64) as u64, interesting(rng, 64) as u64);
        let mut set = real::Bits::new(!value & known, value & known);
        set.signs = rng.u8(1..=real::Bits::constant(value).signs);
        (set, value)
    };
    let ((a, x), (b, y)) = (member(), member());
    Sample {
        a,
        b,
        x,
        y,
        bits: rng.u32(1..=64),
    }
}

/// The more that a function takes, the smaller the window.
pub struct Samples {
    two_sets: Vec<Sample>,
    one_set: Vec<Sample>,
    no_set: Vec<Sample>,
}

impl Samples {
    pub fn new() -> Self {
        let mut rng = Rng::with_seed(0);
        let mut any = || random(&mut rng);
        let randoms: Vec<Sample> = (0..RANDOM_SAMPLES).map(|_| any()).collect();
        let [mut two_sets, mut one_set, mut no_set] = [(); 3].map(|()| randoms.clone());
        for a in sets(2) {
            two_sets.extend(sets(2).into_iter().map(|b| Sample { a, b, ..any() }));
        }
        one_set.extend(sets(6).into_iter().map(|a| Sample { a, ..any() }));
        no_set.extend(words(8).map(|word| Sample {
            x: word,
            y: word,
            ..any()
        }));
        Self {
            two_sets,
            one_set,
            no_set,
        }
    }

    /// Gives how many results were compared.
    pub fn compare(&self, name: &str, described: &[Term], real: &Real) -> Result<usize> {
        let tape = Tape::new(described);
        let reads = |input| tape.steps.iter().any(|step| step.op == Op::Input(input));
        let samples = match (reads("a"), reads("b")) {
            (true, false) => &self.one_set,
            (false, false) if reads("x") || reads("y") => &self.no_set,
            _ => &self.two_sets,
        };
        for sample in samples {
            let (found, expected) = (
                real(sample),
                tape.run(|name, args, _| sample.get(name, args[0])),
            );
            ensure!(
                found == expected,
                "{name} gives {found:x?} for {sample:x?}, but analyses/describe.rs gives {expected:x?}"
            );
        }
        Ok(samples.len())
    }
}
