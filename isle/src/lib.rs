//! The instruction-selection rules of `cranelift-bpf`, as text for its build script.

macro_rules! sources {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../", $name)))),*]
    };
}

/// The name and contents of each ISLE file.
pub const SOURCES: &[(&str, &str)] = sources![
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
