//! The instruction-selection rules of `cranelift-bpf`, as text for its build script.

macro_rules! sources {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../", $name)))),*]
    };
}

/// The name and contents of each file of the rules that select instructions.
pub const SOURCES: &[(&str, &str)] = sources![
    "clif.isle",
    "prelude.isle",
    "inst.isle",
    "alu.isle",
    "extend.isle",
    "arithmetic.isle",
    "overflow.isle",
    "divide.isle",
    "bitwise.isle",
    "shift.isle",
    "bit_count.isle",
    "compare.isle",
    "select.isle",
    "memory.isle",
    "atomic.isle",
    "control.isle",
];

/// The same for the rules that keep ranges for the verifier.
pub const RANGE_SOURCES: &[(&str, &str)] = sources!["ranges.isle"];

/// The same for the optimiser's rules.
pub const SIMPLIFY_SOURCES: &[(&str, &str)] = sources!["clif.isle", "simplify.isle"];
