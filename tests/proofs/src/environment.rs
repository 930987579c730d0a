//! The functions and symbols that every case may name.

use anyhow::{Context, Result, bail};
use cranelift_bpf_codegen::Name;
use cranelift_bpf_codegen::unit::{CallResult, Callee, CoreForm, Environment, Intrinsic, Symbol};
use cranelift_codegen::ir;

use crate::case::Case;
use crate::term::Term;

/// The contents of `%table`. Words of each size and order have the sign bit set, and clear.
pub const TABLE: &[u8] = &[
    0x81, 0x92, 0xa3, 0xb4, 0xc5, 0xd6, 0xe7, 0xf8, 0x01, 0x12, 0x23, 0x34, 0x45, 0x56, 0x67, 0x78,
    0xfd, 0xff, 0xff, 0xff, 0x00, 0x00, 0x00, 0x80,
];

/// A function outside the unit. It may give anything, and may read and change all outside memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Source,
    External,
    Five,
    /// Only the lowest bit of its result counts.
    Predicate,
    /// It also reads the eight bytes that it is pointed to, then overwrites them. They may be in the stack.
    Buffer,
    Random,
    Lookup,
}

/// Each function with its name, its argument words, and its number if it is a helper.
pub const FUNCTIONS: [(Function, &str, usize, Option<i32>); 7] = [
    (Function::Source, "source", 0, None),
    (Function::External, "external", 1, None),
    (Function::Five, "five", 5, None),
    (Function::Predicate, "predicate", 0, None),
    (Function::Buffer, "buffer", 1, None),
    (Function::Random, "bpf_get_prandom_u32", 0, Some(7)),
    (Function::Lookup, "bpf_map_lookup_elem", 2, Some(1)),
];

impl Function {
    pub fn named(name: &str) -> Result<Self> {
        let row = FUNCTIONS.iter().find(|row| row.1 == name);
        Ok(row
            .with_context(|| format!("no function is named %{name}"))?
            .0)
    }

    pub fn numbered(number: i32) -> Result<Self> {
        let row = FUNCTIONS.iter().find(|row| row.3 == Some(number));
        Ok(row
            .with_context(|| format!("no helper has the number {number}"))?
            .0)
    }

    pub fn argument_words(self) -> usize {
        FUNCTIONS[self as usize].2
    }
}

#[derive(Clone, Copy)]
pub enum Data {
    Table,
    Variable,
    /// At this offset in a section whose layout is settled.
    Placed(u32),
    Map,
    /// The CO-RE values: offsets that fit an instruction's 16 bits and that do not, and two numbers.
    Field,
    FarField,
    Size,
    Enumerator,
}

impl Data {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "table" => Data::Table,
            "variable" => Data::Variable,
            "first" => Data::Placed(0),
            "second" => Data::Placed(8),
            "distant" => Data::Placed(40_000),
            "map" => Data::Map,
            "field" => Data::Field,
            "far_field" => Data::FarField,
            "size" => Data::Size,
            "enumerator" => Data::Enumerator,
            _ => bail!("no data is named %{name}"),
        })
    }

    /// Any value that a loader may give it.
    pub fn value(self) -> Term {
        let any = |name, bits| Term::variable(name, 0, bits).zext(64);
        match self {
            Data::Table => any("%table", 64),
            Data::Variable => any("%variable", 64),
            Data::Placed(offset) => any("%first", 64) + Term::word(offset.into()),
            Data::Map => any("%map", 64),
            Data::Field => any("%field", 15),
            Data::FarField => any("%far_field", 31),
            Data::Size => any("%size", 31),
            Data::Enumerator => any("%enumerator", 64),
        }
    }

    fn symbol(self) -> Symbol<'static> {
        let core = |local_value, form| Symbol::Core { local_value, form };
        match self {
            Data::Table => Symbol::Constant {
                bytes: TABLE,
                relocated: &[],
            },
            Data::Variable => Symbol::Data,
            Data::Placed(offset) => Symbol::Placed { section: 0, offset },
            Data::Map => Symbol::Map { holds_bytes: true },
            Data::Field => core(
                8,
                CoreForm::Offset {
                    size: 4,
                    may_vary: false,
                },
            ),
            Data::FarField => core(
                65_544,
                CoreForm::Offset {
                    size: 4,
                    may_vary: false,
                },
            ),
            Data::Size => core(4, CoreForm::Narrow),
            Data::Enumerator => core(1, CoreForm::Wide),
        }
    }
}

pub fn name_of(name: &ir::ExternalName) -> Result<String> {
    match name {
        ir::ExternalName::TestCase(name) => Ok(String::from_utf8_lossy(name.raw()).into_owned()),
        _ => bail!("a name must begin with %"),
    }
}

pub fn callee(case: &Case, name: &str) -> Result<Callee> {
    if let Some(index) = case.functions.iter().position(|f| f.name == name) {
        return Ok(Callee::Local(index));
    }
    Ok(Callee::Intrinsic(match name {
        "opaque" => Intrinsic::Opaque,
        "volatile_load" => Intrinsic::VolatileLoad,
        "volatile_store" => Intrinsic::VolatileStore,
        "aligned_copy8" => Intrinsic::AlignedCopy(8),
        "aligned_move8" => Intrinsic::AlignedMove(8),
        "aligned_fill8" => Intrinsic::AlignedFill(8),
        _ => {
            let function = Function::named(name)?;
            let result = match function {
                Function::Predicate => CallResult::Bool,
                Function::Lookup => CallResult::Memory,
                _ => CallResult::Unknown,
            };
            return Ok(match FUNCTIONS[function as usize].3 {
                Some(number) => Callee::Helper {
                    number,
                    result,
                    helper: Default::default(),
                },
                None => Callee::External { result },
            });
        }
    }))
}

pub fn function_address(case: &Case, name: &str) -> Result<Term> {
    Ok(match callee(case, name)? {
        Callee::Local(index) => Term::variable("local function", index, 64),
        _ => Term::variable("function", Function::named(name)? as usize, 64),
    })
}

fn text(name: &Name) -> String {
    name.to_string().trim_start_matches('%').to_owned()
}

impl Environment for Case {
    fn callee(&self, name: &Name, _: &ir::Signature) -> Result<Callee, String> {
        callee(self, &text(name)).map_err(|error| error.to_string())
    }

    fn symbol(&self, name: &Name) -> Result<Symbol<'_>, String> {
        (Data::named(&text(name)).map(Data::symbol)).map_err(|error| error.to_string())
    }
}
