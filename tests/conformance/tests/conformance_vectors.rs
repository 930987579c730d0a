//! The vectors of <https://github.com/Alan-Jowett/bpf_conformance>, from the folder
//! `bpf-conformance` in `CLIF_BPF_SUITES`.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::{env, fs, io};

use cranelift_bpf_asm::{Endianness, decode};
use cranelift_bpf_interpreter::Machine;
use prevail::ir::assembler::bpf_assemble;

/// The vectors that are outside RFC 9669, and why. Each must be refused.
const OUTSIDE: [(&str, &str); 1] = [("callx", "the RFC has no call through a register")];

#[test]
fn the_interpreter_passes_the_conformance_vectors() {
    let Some(suites) = env::var_os("CLIF_BPF_SUITES") else {
        // Past the harness, which hides what a passing test prints.
        return writeln!(
            io::stderr(),
            "left out: the conformance vectors, since CLIF_BPF_SUITES is not set"
        )
        .unwrap();
    };
    let (mut passed, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(Path::new(&suites).join("bpf-conformance")).unwrap() {
        let path = entry.unwrap().path();
        let Some(name) = path
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .strip_suffix(".data")
        else {
            continue;
        };
        let outside = OUTSIDE.iter().find(|(outside, _)| *outside == name);
        match (run(&fs::read_to_string(&path).unwrap()), outside) {
            (Ok(()), None) => passed += 1,
            (Err(error), None) => failures.push(format!("{name}: {error}")),
            (Ok(()), Some(_)) => failures.push(format!("{name} is outside the RFC, and ran")),
            (Err(error), Some((_, reason))) => {
                println!("{name} is refused, since {reason}: {error}")
            }
        }
    }
    println!("{passed} passed");
    assert!(passed > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

fn run(vector: &str) -> Result<(), Box<dyn Error>> {
    let sections: BTreeMap<&str, &str> = vector
        .split("-- ")
        .filter_map(|part| part.split_once('\n'))
        .collect();
    let words = |name| {
        let lines = sections.get(name).into_iter().flat_map(|text| text.lines());
        lines
            .flat_map(|line| line.split('#').take(1))
            .flat_map(str::split_whitespace)
    };
    let mut code = Vec::new();
    for inst in bpf_assemble(sections["asm"])? {
        code.extend([inst.opcode, inst.dst_src]);
        code.extend(inst.offset.to_le_bytes());
        code.extend(inst.imm.to_le_bytes());
    }
    let memory = words("mem")
        .map(|byte| u8::from_str_radix(byte, 16))
        .collect::<Result<Vec<_>, _>>()?;
    let result = words("result").next().ok_or("no result")?.to_lowercase();
    let expected = match result.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16)?,
        None => result.parse::<i128>()? as u64,
    };

    let mut machine = Machine::new(Endianness::Little);
    let program = machine.load(&decode(&code, Endianness::Little)?, 0)?;
    let len = memory.len() as u64;
    let address = machine.memory_mut().allocate(memory);
    match machine.run(program, &[address, len])? {
        found if found == expected => Ok(()),
        found => Err(format!("gives {found:#x}, not {expected:#x}").into()),
    }
}
