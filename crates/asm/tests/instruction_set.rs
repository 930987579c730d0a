//! Encoding, decoding, printing and meaning, over the whole instruction set.

use std::collections::BTreeSet;

use cranelift_bpf_asm::Endianness::{Big, Little};
use cranelift_bpf_asm::Width::{W32, W64};
use cranelift_bpf_asm::{AluOp, DecodeErrorKind, Inst, JumpCond, decode, encode};

fn slot(opcode: u8, dst: u8, src: u8, offset: i16, imm: i32) -> Vec<u8> {
    [
        &[opcode, src << 4 | dst][..],
        &offset.to_le_bytes(),
        &imm.to_le_bytes(),
    ]
    .concat()
}

/// Every opcode, with every value of the other fields that selects an instruction, and extremes.
fn every_encoding() -> Vec<(Vec<u8>, Inst)> {
    let offsets = [0, 1, 8, 16, 32, -1, i16::MIN, i16::MAX];
    let imms = [
        0,
        1,
        16,
        32,
        64,
        0x41,
        0x50,
        0x51,
        0xa0,
        0xa1,
        0xe1,
        0xf1,
        0x100,
        0x110,
        0x1_0000,
        -1,
        i32::MIN,
        i32::MAX,
    ];
    let mut found = Vec::new();
    for opcode in 0..=u8::MAX {
        for (dst, src) in [0, 3, 10, 11]
            .into_iter()
            .flat_map(|dst| (0..12).map(move |src| (dst, src)))
        {
            for (offset, imm) in offsets
                .into_iter()
                .flat_map(|offset| imms.map(|imm| (offset, imm)))
            {
                let mut bytes = slot(opcode, dst, src, offset, imm);
                if opcode == 0x18 {
                    bytes.extend(slot(0, 0, 0, 0, imm / 2));
                }
                if let Ok(insts) = decode(&bytes, Little) {
                    found.push((bytes, insts[0]));
                }
            }
        }
    }
    found
}

#[test]
fn every_instruction_round_trips_in_both_byte_orders() {
    let all = every_encoding();
    for (bytes, inst) in &all {
        assert_eq!(&encode(&[*inst], Little), bytes, "{inst}");
        assert_eq!(decode(&encode(&[*inst], Big), Big), Ok(vec![*inst]));
    }
    // Arithmetic: 12 operations in 4 forms, 2 negations, 3 swaps. Jumps: 11 conditions in 4
    // forms, goto, gotol, gotox, may_goto, call, callx, exit. Memory: 4 + 3 loads, 8 stores,
    // 4 atomics, 6 packet loads, the two-slot load.
    let opcodes: BTreeSet<u8> = all.iter().map(|(bytes, _)| bytes[0]).collect();
    assert_eq!(opcodes.len(), 53 + 51 + 26);
}

#[test]
fn big_endian_swaps_registers_offset_and_immediate() {
    let insts = decode(&[0x15, 0x01, 0x02, 0x03, 0x44, 0x33, 0x22, 0x11], Little).unwrap();
    assert_eq!(
        encode(&insts, Big),
        [0x15, 0x10, 0x03, 0x02, 0x11, 0x22, 0x33, 0x44]
    );
}

#[test]
fn errors_name_the_slot_and_the_cause() {
    use DecodeErrorKind::*;
    let wide = slot(0x18, 1, 0, 0, 1);
    for (bad, kind) in [
        (vec![0x95, 0, 0], Truncated),
        (wide.clone(), Truncated),
        (
            [wide.clone(), slot(0x95, 0, 0, 0, 0)].concat(),
            ReservedField(0x18),
        ),
        (slot(0x95, 0, 0, 0, 1), ReservedField(0x95)),
        (slot(0x07, 1, 2, 0, 1), ReservedField(0x07)),
        (slot(0x0f, 1, 2, 0, 1), ReservedField(0x0f)),
        (slot(0x0f, 11, 2, 0, 0), UnknownRegister(11)),
        (slot(0x61, 1, 11, 8, 0), UnknownRegister(11)),
        (slot(0x8e, 0, 0, 0, 0), UnknownInstruction(0x8e)),
        (slot(0xbc, 1, 2, 32, 0), UnknownInstruction(0xbc)),
        (slot(0xd3, 1, 2, 0, 0), UnknownInstruction(0xd3)),
    ] {
        let bytes = [wide.clone(), slot(0, 0, 0, 0, 0), bad].concat();
        let error = decode(&bytes, Little).unwrap_err();
        assert_eq!((error.slot, error.kind), (2, kind));
    }
}

#[test]
fn each_family_prints_as_llvm_does() {
    for (bytes, text) in [
        (slot(0x07, 1, 0, 0, -8), "r1 += -0x8"),
        (slot(0x3c, 1, 2, 1, 0), "w1 s/= w2"),
        (slot(0x84, 1, 0, 0, 0), "w1 = -w1"),
        (slot(0xbf, 1, 2, 32, 0), "r1 = (s32)r2"),
        (slot(0xdc, 1, 0, 0, 16), "r1 = be16 r1"),
        (
            [slot(0x18, 1, 0, 0, 5), slot(0, 0, 0, 0, 1)].concat(),
            "r1 = 0x100000005 ll",
        ),
        (slot(0x71, 1, 10, -1, 0), "w1 = *(u8 *)(r10 - 0x1)"),
        (slot(0x89, 1, 2, 2, 0), "r1 = *(s16 *)(r2 + 0x2)"),
        (slot(0x7a, 1, 0, 0, 7), "*(u64 *)(r1 + 0x0) = 0x7"),
        (slot(0xc3, 1, 2, 0, 0), "lock *(u32 *)(r1 + 0x0) += w2"),
        (
            slot(0xdb, 1, 2, 0, 0xa1),
            "r2 = atomic_fetch_xor((u64 *)(r1 + 0x0), r2)",
        ),
        (
            slot(0xc3, 1, 2, 0, 0xf1),
            "w0 = cmpxchg32_32(r1 + 0x0, w0, w2)",
        ),
        (slot(0x28, 0, 0, 0, 12), "r0 = *(u16 *)skb[0xc]"),
        (slot(0xc6, 1, 0, -3, 9), "if w1 s< 0x9 goto -0x3"),
        (slot(0x06, 0, 0, 0, 40_000), "gotol +0x9c40"),
        (slot(0xe5, 0, 0, 1, 0), "may_goto +0x1"),
        (slot(0x85, 0, 1, 0, -1), "call -0x1"),
    ] {
        assert_eq!(decode(&bytes, Little).unwrap()[0].to_string(), text);
    }
}

#[test]
fn arithmetic_is_total() {
    const MIN: u64 = 1 << 63;
    for (op, width, a, b, result) in [
        (AluOp::Div, W32, 7, 1 << 32, 0),
        (AluOp::Mod, W32, u64::MAX, 0, 0xffff_ffff),
        (AluOp::SMod, W64, MIN, 0, MIN),
        (AluOp::SDiv, W64, MIN, u64::MAX, MIN),
        (AluOp::SDiv, W32, 1 << 31, u64::MAX, 1 << 31),
        (AluOp::SMod, W64, MIN, u64::MAX, 0),
        (AluOp::SMod, W32, -17i64 as u64, 5, 0xffff_fffe),
        (AluOp::Lsh, W32, 1, 33, 2),
        (AluOp::Arsh, W32, 1 << 31, 31, 0xffff_ffff),
        (AluOp::Rsh, W32, 1 << 32, 1, 0),
    ] {
        assert_eq!(op.apply(width, a, b), result, "{a:#x} {op} {b:#x}");
    }
}

#[test]
fn narrow_comparisons_ignore_the_upper_half() {
    assert!(JumpCond::Eq.holds(W32, 1 << 32, 0));
    assert!(!JumpCond::Set.holds(W32, 1 << 32, u64::MAX));
    assert!(JumpCond::SLt.holds(W32, 1 << 31, 0));
    assert!(!JumpCond::SLt.holds(W64, 1 << 31, 0));
}
