//! Checks docs/opcodes.md against Cranelift's list of opcodes, and against what the backend does
//! with each.

use std::collections::BTreeMap;

use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::ErrorKind;
use cranelift_codegen::ir::instructions::{InstructionFormat, ResolvedConstraint, ValueTypeSet};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Opcode, Type};

const TYPES: [Type; 13] = [
    I8, I16, I32, I64, I128, F32, F64, I8X16, I16X8, I32X4, I64X2, F32X4, F64X2,
];

const PREAMBLE: &str = "ss0 = explicit_slot 16, align = 16
    gv0 = symbol %cell
    sig0 = () tail
    fn0 = %callee sig0";

/// A function that uses an opcode once.
struct Probe {
    text: String,
    is_scalar: bool,
}

/// Of a set that holds only addresses, BPF's own type.
fn choices(set: ValueTypeSet) -> Vec<Type> {
    let types: Vec<_> = TYPES.into_iter().filter(|&ty| set.contains(ty)).collect();
    if types == [I32, I64] {
        vec![I64]
    } else {
        types
    }
}

/// For the opcodes that are valid only among others.
fn whole_probe(opcode: Opcode) -> Option<&'static str> {
    match opcode {
        Opcode::ExtractVector => Some(
            "function %probe(i32) -> i32x4 {
                gv0 = dyn_scale_target_const.i32x4
                dt0 = i32x4*gv0
            block0(v0: i32):
                v1 = splat.dt0 v0
                v2 = extract_vector v1, 0
                return v2
            }",
        ),
        Opcode::GetExceptionHandlerAddress => Some(
            "function %probe(i64) -> i64 tail {
                sig0 = () tail
            block0(v0: i64):
                jump block1
            block1:
                v1 = get_exception_handler_address.i64 block1, 0
                try_call_indirect v0(), sig0, block2, [default: block2]
            block2:
                return v1
            }",
        ),
        _ => None,
    }
}

fn probes(opcode: Opcode) -> Vec<Probe> {
    let constraints = opcode.constraints();
    let mut probes = Vec::new();
    if let Some(text) = whole_probe(opcode) {
        return vec![Probe {
            text: text.into(),
            is_scalar: false,
        }];
    }
    for control in constraints.ctrl_typeset().map_or(vec![INVALID], choices) {
        let mut lists = vec![Vec::new()];
        for index in 0..constraints.num_fixed_value_arguments() {
            let types = match constraints.value_argument_constraint(index, control) {
                ResolvedConstraint::Bound(ty) => vec![ty],
                ResolvedConstraint::Free(set) => choices(set),
            };
            lists = lists
                .iter()
                .flat_map(|list: &Vec<_>| types.iter().map(|&ty| [list, &[ty][..]].concat()))
                .collect();
        }
        let results: Vec<_> = (0..constraints.num_fixed_results())
            .map(|index| constraints.result_type(index, control))
            .collect();
        for params in lists {
            if opcode == Opcode::Bitcast && params[0].bits() != control.bits()
                || opcode == Opcode::Iconst && control == I128
            {
                continue;
            }
            let is_scalar = params.iter().chain(&results).all(|ty| !ty.is_vector());
            probes.extend(
                texts(opcode, control, &params, &results)
                    .into_iter()
                    .map(|text| Probe { text, is_scalar }),
            );
        }
    }
    probes
}

fn texts(opcode: Opcode, control: Type, params: &[Type], results: &[Type]) -> Vec<String> {
    let list =
        |count, each: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(each)).join(", ");
    let arguments = list(params.len(), &|index| format!("v{index}"));
    let values = list(results.len(), &|index| format!("v1{index}"));
    let suffix = if control == INVALID {
        String::new()
    } else {
        format!(".{control}")
    };
    let (equals, arrow) = if results.is_empty() {
        ("", "")
    } else {
        ("=", "->")
    };
    let unique = |operands: String| {
        let ending = if opcode.is_terminator() {
            String::new()
        } else {
            format!("return {values}")
        };
        format!(
            ";;! data.cell = {{ kind = 'mutable', size = 16 }}
            function %probe({}) {arrow} {} tail {{
                {PREAMBLE}
                {}
            block0({}):
                v20 = func_addr.i64 fn0
                v21 = stack_addr.i64 ss0
                {values} {equals} {opcode}{suffix} {operands}
                {ending}
            block1:
                trap user1
            }}
            function %callee() tail {{
            block0:
                return
            }}",
            list(params.len(), &|index| params[index].to_string()),
            list(results.len(), &|index| results[index].to_string()),
            if opcode == Opcode::DynamicStackAddr {
                "gv1 = dyn_scale_target_const.i32x4\ndt0 = i32x4*gv1\ndss0 = explicit_dynamic_slot dt0"
            } else {
                ""
            },
            list(params.len(), &|index| format!(
                "v{index}: {}",
                params[index]
            )),
        )
    };
    operands(opcode, &arguments)
        .into_iter()
        .map(unique)
        .collect()
}

/// Where it matters, a form with a known address follows the general one.
fn operands(opcode: Opcode, arguments: &str) -> Vec<String> {
    use InstructionFormat::*;
    let format = opcode.format();
    let one = |text: &str| vec![text.replace('_', arguments)];
    match format {
        AtomicRmw => ["add v0", "umax v0", "umax v21"]
            .map(|start| format!("{start}, v1"))
            .into(),
        LoadNoOffset if opcode == Opcode::Bitcast => one("little _"),
        AtomicCas => vec![arguments.into(), "v21, v1, v2".into()],
        CallIndirect => vec!["sig0, v0()".into(), "sig0, v20()".into()],
        Call => one("fn0()"),
        FuncAddr => one("fn0"),
        TryCall => one("fn0(), sig0, block1, []"),
        TryCallIndirect => one("v0(), sig0, block1, []"),
        Jump => one("block1"),
        Brif => one("_, block1, block1"),
        BranchTable => one("_, block1, [block1]"),
        Trap => one("user1"),
        CondTrap | IntAddTrap => one("_, user1"),
        IntCompare | FloatCompare => one("eq _"),
        BinaryImm8 | TernaryImm8 => one("_, 0"),
        Shuffle => one("_, [0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0]"),
        StackAddr => one("ss0"),
        DynamicStackAddr => one("dss0"),
        UnaryGlobalValue => one("gv0"),
        UnaryImm => one("1"),
        UnaryConst if opcode == Opcode::Vconst => one("0x01"),
        UnaryIeee16 | UnaryIeee32 | UnaryIeee64 | UnaryConst => one("0x1.0"),
        _ => one("_"),
    }
}

/// `yes`: every scalar form compiles. `no`: no form does. `partly`: anything between.
fn status(opcode: Opcode) -> Result<&'static str, String> {
    let (mut compiled, mut refused, mut refused_scalars) = (0, 0, 0);
    for Probe { text, is_scalar } in probes(opcode) {
        for target in ["v1 none", "v4"] {
            let options = Options::checked(target.parse::<Config>().unwrap());
            match ClifFile::parse("probe", &text).and_then(|file| file.compile(&options)) {
                Ok(_) => compiled += 1,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    refused += 1;
                    refused_scalars += usize::from(is_scalar);
                }
                Err(error) => return Err(format!("{opcode}: {error}")),
            }
        }
    }
    match (compiled, refused, refused_scalars) {
        (0, 0, _) => Err(format!("{opcode} has no probe")),
        (0, ..) => Ok("no"),
        (.., 0) => Ok("yes"),
        _ => Ok("partly"),
    }
}

#[test]
fn the_table_gives_the_status_of_every_opcode() {
    let page = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/opcodes.md"
    ))
    .unwrap();
    let mut documented = BTreeMap::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        for name in cells[1].split(", ") {
            assert!(
                documented
                    .insert(name.trim_matches('`'), cells[2])
                    .is_none(),
                "{name} has two rows"
            );
        }
    }
    let mut faults = Vec::new();
    for &opcode in Opcode::all() {
        match (
            status(opcode),
            documented.remove(opcode.to_string().as_str()),
        ) {
            (Ok(found), Some(stated)) if found == stated => {}
            (Ok(found), stated) => faults.push(format!(
                "{opcode} is `{found}`, but the table says {stated:?}"
            )),
            (Err(fault), _) => faults.push(fault),
        }
    }
    faults.extend(
        documented
            .keys()
            .map(|name| format!("{name} is not an opcode")),
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
