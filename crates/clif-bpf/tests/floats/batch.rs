//! Runs one instruction on many rows of operands, and finds the rows at which it traps.

use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::{CompiledModule, Instance};

use crate::host::Form;
use crate::inputs::mask;

pub const ROWS: usize = 1000;

/// Three operands, and then the result.
const ROW_BYTES: usize = 4 * 16;

pub fn bits(ty: &str) -> u32 {
    ty[1..].parse().unwrap()
}

/// `%each` starts at a given row, and notes in `%row` which one it is at.
pub fn compile(form: &Form, config: &str) -> CompiledModule {
    let (mut loads, mut operands) = (String::new(), Vec::new());
    for (at, ty) in form.params.iter().enumerate() {
        let (width, offset) = (bits(ty), 16 * at);
        // The rest of the word stays in the register.
        loads += &match width {
            ..64 => {
                format!("v1{at} = load.i64 little v5+{offset}\nv2{at} = ireduce.i{width} v1{at}\n")
            }
            _ => format!("v2{at} = load.i{width} little v5+{offset}\n"),
        };
        loads += &format!("v3{at} = bitcast.{ty} v2{at}\n");
        operands.push(format!("v3{at}"));
    }
    let (instruction, operands, size) = (&form.text, operands.join(", "), ROWS * ROW_BYTES);
    let text = format!(
        ";;! data.rows = {{ kind = 'mutable', size = {size} }}
        ;;! data.row = {{ kind = 'mutable', size = 8 }}
        function %each(i64) {{
            gv0 = symbol %rows
            gv1 = symbol %row
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = symbol_value.i64 gv1
            jump block1(v0)
        block1(v3: i64):
            store little v3, v2
            v40 = iconst.i64 {ROWS}
            v41 = icmp ult v3, v40
            brif v41, block2, block3
        block2:
            v42 = iconst.i64 {ROW_BYTES}
            v4 = imul v3, v42
            v5 = iadd v1, v4
            {loads}
            v6 = {instruction} {operands}
            store little v6, v5+48
            v43 = iconst.i64 1
            v7 = iadd v3, v43
            jump block1(v7)
        block3:
            return
        }}"
    );
    let options = Options::from(config.parse::<Config>().unwrap());
    let file = ClifFile::parse("form.clif", &text).unwrap();
    file.compile(&options).unwrap()
}

/// The result for each row of operands, or `None` if it trapped.
pub fn run(
    form: &Form,
    instance: &mut Instance,
    rows: &[[u128; 3]],
    garbage: u128,
) -> Vec<Option<u128>> {
    let garbage = garbage & !mask(bits(form.params[0]));
    let mut bytes = vec![0; ROWS * ROW_BYTES];
    for (row, operands) in bytes.chunks_mut(ROW_BYTES).zip(rows) {
        for (cell, operand) in row.chunks_mut(16).zip(operands) {
            cell.copy_from_slice(&(operand | garbage).to_le_bytes());
        }
    }
    instance.set_data("rows", &bytes).unwrap();
    let (mut has_trapped, mut next) = ([false; ROWS + 1], 0);
    while next < ROWS {
        instance.run("each", &[next as u64]).unwrap();
        let end = u64::from_le_bytes(instance.data("row").unwrap().try_into().unwrap()) as usize;
        (has_trapped[end], next) = (true, end + 1);
    }
    let result = |row: &[u8]| u128::from_le_bytes(row[48..].try_into().unwrap());
    let rows = instance.data("rows").unwrap().chunks(ROW_BYTES);
    (rows.zip(has_trapped))
        .map(|(row, has_trapped)| (!has_trapped).then(|| result(row)))
        .collect()
}
