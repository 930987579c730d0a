//! What to write for the opcodes that older CLIF had.

/// `message` is the parser's, to which this adds any advice.
pub fn explain(message: String) -> String {
    let opcode = message.strip_prefix("Unknown opcode: '");
    match opcode.and_then(|rest| advice(rest.strip_suffix('\'')?)) {
        Some(advice) => format!("{message}; CLIF no longer has it: {advice}"),
        None => message,
    }
}

fn advice(opcode: &str) -> Option<String> {
    let advice = match opcode {
        "iadd_imm" | "imul_imm" | "udiv_imm" | "sdiv_imm" | "urem_imm" | "srem_imm"
        | "band_imm" | "bor_imm" | "bxor_imm" | "rotl_imm" | "rotr_imm" | "ishl_imm"
        | "ushr_imm" | "sshr_imm" => {
            let plain = opcode.trim_end_matches("_imm");
            return Some(format!(
                "write `v1 = iconst.i64 N`, with the operand's type, and then `{plain} v0, v1`"
            ));
        }
        "band_not" | "bor_not" | "bxor_not" => {
            let plain = opcode.trim_end_matches("_not");
            return Some(format!("write `v2 = bnot v1`, and then `{plain} v0, v2`"));
        }
        "icmp_imm" => {
            "write `v1 = iconst.i64 N`, with the operand's type, and then `icmp COND v0, v1`"
        }
        "irsub_imm" => "write `v1 = iconst.i64 N`, with the operand's type, and then `isub v1, v0`",
        "stack_load" => "write `v0 = stack_addr.i64 ss0`, and then `load.TYPE v0+OFFSET`",
        "stack_store" => "write `v1 = stack_addr.i64 ss0`, and then `store v0, v1+OFFSET`",
        "dynamic_stack_load" | "dynamic_stack_store" => {
            "write `dynamic_stack_addr`, and then `load` or `store`"
        }
        "global_value" => "write `symbol_value` for a symbol, and `load` or `iadd` for the rest",
        "brz" | "brnz" => "write `brif v0, IF_NOT_ZERO, IF_ZERO` for it and the `jump` after it",
        "br_icmp" | "brff" => "write `icmp` or `fcmp`, and then `brif` with both blocks",
        "fallthrough" => "write `jump`",
        "fallthrough_return" => "write `return`",
        "bint" => "a comparison gives an `i8` of 0 or 1, so write `uextend`",
        "bconst" => "write `iconst.i8 0` or `iconst.i8 1`",
        "bextend" => "write `uextend`, or `bmask` for all ones",
        "breduce" => "write `ireduce`",
        "ifcmp" | "ifcmp_imm" | "trueif" => "write `icmp`",
        "ffcmp" | "trueff" => "write `fcmp`",
        "selectif" => "write `icmp`, and then `select`",
        "selectif_spectre_guard" => "write `icmp`, and then `select_spectre_guard`",
        "trapif" | "trapff" => "write `icmp` or `fcmp`, and then `trapnz`",
        "resumable_trap" => "write `trap`",
        "resumable_trapnz" => "write `trapnz`",
        "iadd_cout" | "iadd_ifcout" => "write `uadd_overflow` or `sadd_overflow`",
        "isub_bout" | "isub_ifbout" => "write `usub_overflow` or `ssub_overflow`",
        "iadd_cin" | "iadd_carry" | "iadd_ifcin" | "iadd_ifcarry" => {
            "write `uadd_overflow_cin` or `sadd_overflow_cin`"
        }
        "isub_bin" | "isub_borrow" | "isub_ifbin" | "isub_ifborrow" => {
            "write `usub_overflow_bin` or `ssub_overflow_bin`"
        }
        "imin" => "write `smin`",
        "imax" => "write `smax`",
        "copy" => "write an alias, as in `v1 -> v0`",
        "raw_bitcast" => "write `bitcast`",
        "vselect" => "write `bitselect`",
        "null" => "write `iconst.i64 0`",
        "is_null" | "is_invalid" => "write `icmp eq` with an `iconst` of 0 or -1",
        "heap_addr" | "table_addr" | "heap_load" | "heap_store" => {
            "check the bound with `icmp`, and add the offset to the base with `iadd`"
        }
        _ if opcode.ends_with("_complex") => "add the parts of the address with `iadd` first",
        _ => return None,
    };
    Some(advice.into())
}
