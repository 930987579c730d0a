//! The values of terms.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Op, Term, mask};

/// An operation on constants, each with its width.
pub(super) fn compute(op: Op, width: u32, args: &[(u128, u32)]) -> u128 {
    let arg = |index: usize| args[index].0;
    let count = || arg(1).min(128) as u32;
    mask(width)
        & match op {
            Op::Const(value) => value,
            Op::Input(name) => unreachable!("{name} has no value of its own"),
            Op::Concat => (args.iter().rev())
                .fold(0, |high: u128, &(low, bits)| high.unbounded_shl(bits) | low),
            Op::Extract(from) => arg(0) >> from,
            Op::Fill => arg(0).wrapping_neg(),
            Op::Not => !arg(0),
            Op::And => arg(0) & arg(1),
            Op::Or => arg(0) | arg(1),
            Op::Xor => arg(0) ^ arg(1),
            Op::Add => arg(0).wrapping_add(arg(1)),
            Op::Sub => arg(0).wrapping_sub(arg(1)),
            Op::Mul => arg(0).wrapping_mul(arg(1)),
            Op::Div => arg(0).checked_div(arg(1)).unwrap_or(0),
            Op::Rem => arg(0).checked_rem(arg(1)).unwrap_or(arg(0)),
            Op::Shl => arg(0).unbounded_shl(count()),
            Op::Shr => arg(0).unbounded_shr(count()),
            Op::Sar => {
                let signed = (arg(0) << (128 - width)) as i128 >> (128 - width);
                signed.unbounded_shr(count()) as u128
            }
            Op::Eq => (arg(0) == arg(1)).into(),
            Op::Less => (arg(0) < arg(1)).into(),
            Op::Ite => arg(if arg(0) == 1 { 1 } else { 2 }),
        }
}

/// One term of a tape. Its operands are earlier steps.
pub struct Step {
    pub term: Term,
    pub op: Op,
    pub width: u32,
    pub args: SmallVec<[usize; 3]>,
}

/// Some terms and all that they are made of, each once, operands first.
pub struct Tape {
    pub steps: Vec<Step>,
    roots: Vec<usize>,
}

impl Tape {
    pub fn new(roots: &[Term]) -> Self {
        let (mut seen, mut work) = (FxHashSet::default(), roots.to_vec());
        while let Some(term) = work.pop() {
            if seen.insert(term) {
                work.extend(term.node().args);
            }
        }
        let mut terms: Vec<Term> = seen.into_iter().collect();
        terms.sort();
        let place = |term: &Term| terms.partition_point(|other| other < term);
        let step = |&term: &Term| Step {
            term,
            op: term.op(),
            width: term.width(),
            args: term.node().args.iter().map(place).collect(),
        };
        Self {
            steps: terms.iter().map(step).collect(),
            roots: roots.iter().map(place).collect(),
        }
    }

    /// The value of each root. `input` is given a name, the operands and a width.
    pub fn run(&self, input: impl Fn(&'static str, &[u128], u32) -> u128) -> Vec<u128> {
        let mut values: Vec<(u128, u32)> = Vec::with_capacity(self.steps.len());
        let mut args = Vec::new();
        for step in &self.steps {
            args.clear();
            args.extend(step.args.iter().map(|&arg| values[arg]));
            let value = match step.op {
                Op::Input(name) => {
                    let args: SmallVec<[u128; 2]> = args.iter().map(|arg| arg.0).collect();
                    input(name, &args, step.width) & mask(step.width)
                }
                op => compute(op, step.width, &args),
            };
            values.push((value, step.width));
        }
        self.roots.iter().map(|&root| values[root].0).collect()
    }

    pub fn evaluate(&self, assignment: &Assignment) -> Vec<u128> {
        self.run(|name, args, width| assignment.get(name, args, width))
    }
}

/// A value for every input: those that were set, and for the rest one that the seed picks.
#[derive(Clone, Default)]
pub struct Assignment {
    seed: u64,
    values: FxHashMap<(&'static str, SmallVec<[u128; 2]>), u128>,
}

impl Assignment {
    pub fn random(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    pub fn set(&mut self, name: &'static str, args: &[u128], value: u128) {
        self.values.insert((name, args.into()), value);
    }

    pub fn get(&self, name: &'static str, args: &[u128], width: u32) -> u128 {
        let key = (name, args.into());
        self.values.get(&key).copied().unwrap_or_else(|| {
            let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, &key));
            interesting(&mut fastrand::Rng::with_seed(seed), width)
        })
    }

    pub fn value(&self, term: Term) -> u128 {
        Tape::new(&[term]).evaluate(self)[0]
    }

    /// A line for each input that `term` depends on.
    pub fn describe(&self, term: Term) -> String {
        let line = |step: &Step| {
            let Op::Input(name) = step.op else {
                return None;
            };
            let args = Tape::new(&step.term.node().args).evaluate(self);
            Some(format!(
                "    {name} {args:x?} = {:#x}\n",
                self.value(step.term)
            ))
        };
        Tape::new(&[term]).steps.iter().filter_map(line).collect()
    }
}

/// A random number that often lies on a boundary, in the whole word or below random bits.
pub fn interesting(rng: &mut fastrand::Rng, width: u32) -> u128 {
    let part = match rng.bool() {
        true => width,
        false => width.min(8 << rng.u32(..4)),
    };
    let near = rng.u128(..3).wrapping_sub(1);
    let low = match rng.u32(..7) {
        0 => near,
        1 => near.wrapping_add(1 << (part - 1)),
        2 => near.wrapping_add(1 << rng.u32(..part)),
        3 => rng.u128(..) >> rng.u32(128 - part..128),
        4 => !(rng.u128(..) >> rng.u32(128 - part..128)),
        _ => rng.u128(..),
    };
    (low & mask(part) | rng.u128(..) & !mask(part)) & mask(width)
}
