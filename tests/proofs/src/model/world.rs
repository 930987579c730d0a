//! Memory, and calls that leave the unit.
//!
//! Memory is *outside*, where any two pointers may overlap and any call may change any byte, or it
//! is a *region*: a stack slot, a frame or constant data. Only an address that is computed from a
//! region's start reaches the region.

use cranelift_bpf_asm::Endianness;

use super::path::Path;
use crate::environment::{self, Function};
use crate::term::{Op, Term};

/// The input that gives each outside byte, by the number of calls so far and the address.
pub const MEMORY: &str = "memory";
/// The input that gives the result of each call, by the number of calls so far.
pub const RESULT: &str = "result";

struct Region {
    start: Term,
    size: u32,
    constant: Option<&'static [u8]>,
}

struct Write {
    path: Path,
    /// None is outside.
    region: Option<usize>,
    offset: Term,
    byte: Term,
}

/// A call that leaves the unit.
struct Call {
    path: Path,
    /// Five arguments, and the callee.
    words: Vec<Term>,
}

pub struct World {
    pub endianness: Endianness,
    /// Keeps this world's unknowns apart from another's.
    name: &'static str,
    unknowns: usize,
    regions: Vec<Region>,
    writes: Vec<Write>,
    calls: Vec<Call>,
    /// Each access of an outside byte: whether it is made, and the address.
    pub accesses: Vec<(Term, Term)>,
    /// No access leaves its region or writes to a constant, and nothing else is undefined.
    pub is_defined: Term,
}

impl World {
    pub fn new(name: &'static str, endianness: Endianness) -> Self {
        Self {
            endianness,
            name,
            unknowns: 0,
            regions: vec![Region {
                start: environment::Data::Table.value(),
                size: environment::TABLE.len() as u32,
                constant: Some(environment::TABLE),
            }],
            writes: Vec::new(),
            calls: Vec::new(),
            accesses: Vec::new(),
            is_defined: Term::truth(true),
        }
    }

    /// A word of which nothing is known.
    pub fn garbage(&mut self) -> Term {
        self.unknowns += 1;
        Term::variable(self.name, self.unknowns, 64)
    }

    /// The start of a new region, which holds garbage.
    pub fn allocate(&mut self, size: u32) -> Term {
        let start = self.garbage();
        self.regions.push(Region {
            start,
            size,
            constant: None,
        });
        start
    }

    pub fn require(&mut self, path: &Path, truth: Term) {
        self.is_defined = self.is_defined & path.is_taken().implies(truth);
    }

    /// Each place that an address may be: when it is, the region, and the offset.
    fn locate(&self, address: Term) -> Vec<(Term, Option<usize>, Term)> {
        let always = Term::truth(true);
        if let Some(region) = self.regions.iter().position(|r| r.start == address) {
            return vec![(always, Some(region), Term::word(0))];
        }
        let (op, args) = (address.op(), address.node().args);
        let moved = |base: Term, by: Term| {
            let places = self.locate(base).into_iter();
            places.map(move |(when, region, offset)| (when, region, offset.binary(op, by)))
        };
        let chosen = |cond: Term, arm: Term| {
            let places = self.locate(arm).into_iter();
            places.map(move |(when, region, offset)| (cond & when, region, offset))
        };
        let candidates: Vec<Vec<_>> = match (op, &args[..]) {
            (Op::Add, &[a, b]) => vec![moved(a, b).collect(), moved(b, a).collect()],
            (Op::Sub, &[a, b]) => vec![moved(a, b).collect()],
            (Op::Ite, &[cond, a, b]) => vec![chosen(cond, a).chain(chosen(!cond, b)).collect()],
            _ => Vec::new(),
        };
        let mut candidates = candidates.into_iter();
        candidates
            .find(|places| places.iter().any(|place| place.1.is_some()))
            .unwrap_or_else(|| vec![(always, None, address)])
    }

    pub fn is_private(&self, address: Term) -> bool {
        self.locate(address).iter().all(|place| place.1.is_some())
    }

    fn note_access(&mut self, path: &Path, region: Option<usize>, offset: Term) {
        match region {
            None => self.accesses.push((path.is_taken(), offset)),
            Some(region) => {
                let size = Term::word(self.regions[region].size.into());
                self.require(path, offset.less(size));
            }
        }
    }

    fn byte(&self, path: &Path, region: Option<usize>, offset: Term) -> Term {
        let first = match region.map(|region| &self.regions[region]) {
            None => Term::input(MEMORY, 8, &[path.calls, offset]),
            Some(&Region {
                start,
                constant: None,
                ..
            }) => Term::input("unwritten", 8, &[start, offset]),
            Some(Region {
                constant: Some(bytes),
                ..
            }) => {
                let byte = |value: u8| Term::constant(8, value.into());
                (0..).zip(*bytes).fold(byte(0), |other, (index, &value)| {
                    offset.is(index).select(byte(value), other)
                })
            }
        };
        let writes = self.writes.iter().filter(|write| write.region == region);
        writes.fold(first, |older, write| {
            let mut hits = write.offset.equals(offset);
            if hits.value() != Some(0) {
                hits = hits & write.path.is_taken_before(path);
            }
            if region.is_none() {
                hits = hits & write.path.calls.equals(path.calls);
            }
            hits.select(write.byte, older)
        })
    }

    /// Looks at an outside byte, with no access.
    pub fn peek(&self, path: &Path, address: Term) -> Term {
        self.byte(path, None, address)
    }

    /// Converts between a value and its bytes in memory, the first lowest.
    fn in_order(&self, value: Term) -> Term {
        match self.endianness {
            Endianness::Little => value,
            Endianness::Big => value.reversed(8),
        }
    }

    pub fn load(&mut self, path: &Path, address: Term, bits: u32) -> Term {
        let mut value = None;
        for (when, region, start) in self.locate(address) {
            let Some(path) = path.given(when) else {
                continue;
            };
            let mut bytes = Vec::new();
            for index in 0..bits / 8 {
                let offset = start + Term::word(index.into());
                self.note_access(&path, region, offset);
                bytes.push(self.byte(&path, region, offset));
            }
            let here = self.in_order(Term::concat(&bytes));
            value = Some(value.map_or(here, |other| when.select(here, other)));
        }
        value.expect("an address is somewhere")
    }

    pub fn store(&mut self, path: &Path, address: Term, value: Term) {
        for (when, region, start) in self.locate(address) {
            let Some(path) = path.given(when) else {
                continue;
            };
            if region.is_some_and(|region| self.regions[region].constant.is_some()) {
                self.require(&path, Term::truth(false));
            }
            for (index, byte) in (0..).zip(self.in_order(value).pieces(8)) {
                let offset = start + Term::word(index);
                self.note_access(&path, region, offset);
                self.writes.push(Write {
                    path: path.clone(),
                    region,
                    offset,
                    byte,
                });
            }
        }
    }

    /// Calls out of the unit with whole registers, and gives the whole of r0.
    pub fn call(&mut self, path: &mut Path, callee: Function, args: &[Term]) -> Term {
        let mut words = args.to_vec();
        if callee == Function::Buffer {
            words[0] = self.load(path, args[0], 64);
        }
        words.resize(5, Term::word(0));
        words.push(Term::word(callee as u64));
        self.calls.push(Call {
            path: path.clone(),
            words,
        });
        let before = path.calls;
        path.calls = before + before.like(1);
        if callee == Function::Buffer {
            self.store(path, args[0], Term::input("filled", 64, &[before]));
        }
        Term::input(RESULT, 64, &[before])
    }

    /// What the call with this number sees, with the bytes at these addresses. Zeros if fewer are made.
    fn seen_by(&self, number: u128, addresses: &[Term]) -> Vec<Term> {
        let mut seen = [
            vec![Term::word(0); 6],
            vec![Term::constant(8, 0); addresses.len()],
        ]
        .concat();
        for call in &self.calls {
            let is_it = call.path.is_taken() & call.path.calls.is(number);
            let bytes = addresses
                .iter()
                .map(|&address| self.peek(&call.path, address));
            for (seen, here) in seen.iter_mut().zip(call.words.iter().copied().chain(bytes)) {
                *seen = is_it.select(here, *seen);
            }
        }
        seen
    }

    /// The only outside addresses at which the two worlds can differ.
    fn written_by_either(&self, other: &World) -> Vec<Term> {
        let writes = self.writes.iter().chain(&other.writes);
        let outside = writes.filter(|write| write.region.is_none());
        let mut addresses: Vec<Term> = outside.map(|write| write.offset).collect();
        addresses.sort();
        addresses.dedup();
        addresses
    }

    /// Whether both worlds call the same functions in the same order, and show them the same.
    pub fn has_same_calls(&self, other: &World) -> Term {
        let addresses = self.written_by_either(other);
        let numbers = 0..self.calls.len().max(other.calls.len()) as u128;
        let pairs = numbers.flat_map(|n| {
            self.seen_by(n, &addresses)
                .into_iter()
                .zip(other.seen_by(n, &addresses))
        });
        Term::all(pairs.map(|(a, b)| a.equals(b)))
    }

    /// Whether outside memory is the same at the ends of two paths that made the same calls.
    pub fn has_same_memory(&self, end: &Path, other: &World, other_end: &Path) -> Term {
        let addresses = self.written_by_either(other).into_iter();
        Term::all(addresses.map(|address| {
            self.peek(end, address)
                .equals(other.peek(other_end, address))
        }))
    }

    /// Whether each outside byte that this world accesses is one that the other does.
    pub fn stays_within(&self, other: &World) -> Term {
        let new = (self.accesses.iter()).filter(|access| !other.accesses.contains(access));
        Term::all(new.map(|&(is_made, address)| {
            let others = other.accesses.iter();
            let differs = others.map(|&(is_made, other)| !(is_made & other.equals(address)));
            is_made.implies(!Term::all(differs))
        }))
    }
}
