//! What it means for compiled code to be right. The calling convention is stated here afresh.

use anyhow::Result;
use cranelift_bpf_asm::Endianness;
use cranelift_bpf_codegen::unit::Role;
use cranelift_codegen::ir::{AbiParam, ArgumentExtension};

use crate::case::{Case, TRAP_VALUE};
use crate::model::bpf::{Code, Machine};
use crate::model::clif::{self, extended};
use crate::model::path::Path;
use crate::model::world::World;
use crate::term::Term;

/// The input that gives each word of the arguments, by its number.
pub const ARGUMENT: &str = "argument";

/// What a case's CLIF does.
pub struct Meaning {
    /// The whole registers of each argument.
    pub registers: Vec<Term>,
    pub world: World,
    pub end: Path,
    pub traps: Term,
    pub results: Vec<Term>,
}

impl Meaning {
    pub fn of(case: &Case, endianness: Endianness) -> Result<Self> {
        let function = &case.functions[0];
        let (mut registers, mut args) = (Vec::new(), Vec::new());
        let mut words = (0..).map(|index| Term::variable(ARGUMENT, index, 64));
        for param in &function.body.signature.params {
            let bits = param.value_type.bits();
            let whole: Vec<Term> = words.by_ref().take(bits.div_ceil(64) as usize).collect();
            let whole = Term::concat(&whole);
            // Only the unit's own calls are trusted to extend an argument.
            let is_extended =
                function.role == Role::Static && param.extension != ArgumentExtension::None;
            args.push(whole.low(bits));
            registers.push(match is_extended {
                true => extended(whole.low(bits), param, ArgumentExtension::None),
                false => whole,
            });
        }
        let mut world = World::new("CLIF's garbage", endianness);
        let (end, mut results) = clif::run(case, 0, &mut world, (Path::start(), args))?;
        Ok(Self {
            registers,
            world,
            end,
            traps: results.remove(0),
            results,
        })
    }

    /// The claims that together make `code` right, each with what has gone wrong if it fails.
    pub fn claims(&self, case: &Case, code: &[Code]) -> Result<Vec<(&'static str, Term)>> {
        let function = &case.functions[0];
        let returns = &function.body.signature.returns;
        // The bits of each result word that are promised.
        let promised = |(&value, param): (&Term, &AbiParam)| {
            let value = match function.role {
                Role::Program { .. } => value.zext(64),
                _ => extended(value, param, ArgumentExtension::None),
            };
            value.pieces(value.width().min(64))
        };
        let results: Vec<Term> = self
            .results
            .iter()
            .zip(returns)
            .flat_map(promised)
            .collect();

        let mut world = World::new("BPF's garbage", self.world.endianness);
        let mut args: Vec<Term> = self
            .registers
            .iter()
            .flat_map(|arg| arg.pieces(64))
            .collect();
        let mut result_places = Vec::new();
        if args.len() > 5 || results.len() > 1 {
            let passed = args.split_off(args.len().min(4));
            let words = passed.len() + results.len().saturating_sub(1);
            let area = world.allocate(8 * words as u32);
            let mut places = (0..words as u64).map(|word| area + Term::word(8 * word));
            for (word, place) in passed.into_iter().zip(places.by_ref()) {
                world.store(&Path::start(), place, word);
            }
            result_places.extend(places);
            args.push(area);
        }
        let mut machine = Machine {
            case,
            functions: code,
            world: &mut world,
        };
        let (end, r0) = machine.run(0, Path::start(), &args)?;

        let mut claims = Vec::new();
        if let Some(&first) = results.first() {
            let trap_value = Term::constant(returns[0].value_type.bits(), TRAP_VALUE as u128);
            let expected = self
                .traps
                .select(promised((&trap_value, &returns[0]))[0], first);
            claims.push(("the result differs", r0.low(first.width()).equals(expected)));
        }
        for (place, &expected) in result_places.into_iter().zip(results.iter().skip(1)) {
            let word = world.load(&end, place, 64).low(expected.width());
            claims.push(("a later result differs", self.traps | word.equals(expected)));
        }
        let same_calls = end.calls.equals(self.end.calls) & world.has_same_calls(&self.world);
        let same_memory = world.has_same_memory(&end, &self.world, &self.end);
        claims.extend([
            ("the calls differ", same_calls),
            ("memory differs", same_memory),
            (
                "the code accesses other memory",
                world.stays_within(&self.world),
            ),
            ("the code leaves its frame", world.is_defined),
        ]);
        let assuming = |(fault, claim)| (fault, self.world.is_defined.implies(claim));
        Ok(claims.into_iter().map(assuming).collect())
    }
}
