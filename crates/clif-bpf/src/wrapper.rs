//! The XDP program through which any function can be called, in the interpreter or in a kernel.
//!
//! The packet holds a 16-byte little-endian cell for each argument, and the results replace them.

use cranelift_bpf::BpfModule;
use cranelift_codegen::ir::{Signature, types};

/// The name of the program that [`ClifFile::compile_wrapper`](crate::ClifFile::compile_wrapper) adds.
pub const WRAPPER: &str = "clif_wrapper";

pub(crate) const CELL_BYTES: usize = 16;
pub(crate) const TRAPPED: u32 = 1;
pub(crate) const FINISHED: u32 = 2;

/// At least one cell, since the kernel runs no packet shorter than an Ethernet header.
pub(crate) fn packet_bytes(signature: &Signature) -> usize {
    CELL_BYTES * signature.params.len().max(signature.returns.len()).max(1)
}

pub(crate) fn define(
    module: &mut BpfModule,
    name: &str,
    signature: &Signature,
) -> anyhow::Result<()> {
    let mut body = cranelift_reader::parse_functions(&text(signature))?.remove(0);
    // The parser would take a name such as `%Memcpy` for a libcall.
    for callee in body.dfg.ext_funcs.values_mut() {
        callee.name = cranelift_codegen::ir::ExternalName::testcase(name);
    }
    let id = module.declare_program(WRAPPER, "xdp", &body.signature)?;
    module.set_trap_value(id, TRAPPED.into())?;
    Ok(module.define(id, body)?)
}

fn text(signature: &Signature) -> String {
    let mut code = Code {
        text: String::new(),
        values: 10,
    };
    let mut arguments = Vec::new();
    for (offset, param) in (0..).step_by(CELL_BYTES).zip(&signature.params) {
        let mut load =
            |ty, offset: usize| code.value(format!("load.{ty} notrap little v1+{offset}"));
        arguments.push(match param.value_type {
            types::I128 => {
                let (low, high) = (load(types::I64, offset), load(types::I64, offset + 8));
                code.value(format!("iconcat {low}, {high}"))
            }
            // The rest of the word stays in the register.
            ty @ (types::I8 | types::I16 | types::I32) => {
                let word = load(types::I64, offset);
                code.value(format!("ireduce.{ty} {word}"))
            }
            ty => load(ty, offset),
        });
    }
    let results = code.values(
        signature.returns.len(),
        format!("call fn0({})", arguments.join(", ")),
    );
    for ((offset, param), result) in (0..)
        .step_by(CELL_BYTES)
        .zip(&signature.returns)
        .zip(results)
    {
        let words = match param.value_type {
            types::I128 => code.values(2, format!("isplit {result}")),
            types::I8 | types::I16 | types::I32 => code.values(1, format!("uextend.i64 {result}")),
            _ => vec![result],
        };
        for (offset, word) in (offset..).step_by(8).zip(words) {
            code.values(0, format!("store notrap little {word}, v1+{offset}"));
        }
    }
    let (length, body) = (packet_bytes(signature), code.text);
    format!(
        "function %{WRAPPER}(i64) -> i32 system_v {{
            fn0 = %callee{signature}
        block0(v0: i64):
            v1 = uload32 notrap v0
            v2 = uload32 notrap v0+4
            v3 = iconst.i64 {length}
            v4 = iadd v1, v3
            v5 = icmp ugt v4, v2
            brif v5, block2, block1
        block1:
            {body}
            v6 = iconst.i32 {FINISHED}
            return v6
        block2:
            v7 = iconst.i32 0
            return v7
        }}"
    )
}

struct Code {
    text: String,
    values: usize,
}

impl Code {
    fn value(&mut self, instruction: String) -> String {
        self.values(1, instruction).remove(0)
    }

    fn values(&mut self, count: usize, instruction: String) -> Vec<String> {
        let names: Vec<_> = (self.values..)
            .take(count)
            .map(|number| format!("v{number}"))
            .collect();
        self.values += count;
        let equals = if count == 0 { "" } else { " = " };
        self.text += &format!("{}{equals}{instruction}\n", names.join(", "));
        names
    }
}
