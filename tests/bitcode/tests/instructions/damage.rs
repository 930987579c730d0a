//! Bodies whose operands have the wrong types or are not defined.

use anyhow::Result;
use bitcode_tests::read;
use cranelift_bpf::{Endianness, Error, ErrorKind};

use crate::{Random, aggregates, bitcode, panics};

const ROUNDS: usize = 2000;

const MIXED: &str = r#"
    @cell = global i64 0
    define i64 @f(ptr %p, i64 %x, i24 %odd, i128 %wide) {
    entry:
        %slot = alloca [4 x i32]
        %narrow = trunc i64 %x to i8
        %is_odd = trunc i24 %odd to i1
        br label %head
    head:
        %n = phi i64 [0, %entry], [%next, %left], [%turned, %right]
        %at = getelementptr [4 x i32], ptr %slot, i64 0, i8 %narrow
        store volatile i24 %odd, ptr %at
        switch i8 %narrow, label %done [i8 1, label %left  i8 2, label %right  i8 4, label %left]
    left:
        %pair = call {i64, i1} @llvm.sadd.with.overflow(i64 %n, i64 %x)
        %next = extractvalue {i64, i1} %pair, 0
        %old = cmpxchg ptr @cell, i64 %n, i64 %next seq_cst seq_cst
        br i1 %is_odd, label %head, label %done
    right:
        %turned = call i64 @llvm.fshl(i64 %n, i64 %x, i64 %n)
        call void @llvm.memcpy(ptr %p, ptr %slot, i64 %n, i1 0)
        callbr void asm "if $0 > 4 goto ${1:l}", "r,!i"(i64 %turned) to label %done [label %head]
    done:
        %shifted = ashr i128 %wide, 70
        %low = trunc i128 %shifted to i64
        %chosen = select i1 %is_odd, i64 %low, i64 ptrtoint (ptr getelementptr (i8, ptr @cell, i64 4) to i64)
        %r = call i64 asm "if $1 s< 0 goto +1; $0 += $1", "=r,r,0"(i64 %n, i64 %chosen)
        ret i64 %r
    }"#;

/// Whatever is read must be valid CLIF, even if the code generator then refuses it.
#[test]
fn flipped_bits_never_give_invalid_clif() -> Result<()> {
    let (mut random, mut damaged_bodies) = (Random(1), 0);
    // Valid CLIF may still not call a program.
    let panicking = panics::FORMATTED.replace("section \"xdp\"", "");
    for ir in [MIXED, aggregates::NESTED, &panicking] {
        let original = bitcode(Endianness::Little, ir)?;
        read(&original)?;
        for _ in 0..ROUNDS {
            let mut bytes = original.clone();
            for _ in 0..=random.next() % 2 {
                let bit = random.next() as usize % (8 * bytes.len());
                bytes[bit / 8] ^= 1 << (bit % 8);
            }
            match read(&bytes).map(|module| module.finish()) {
                Ok(Err(Error::Compile { error, .. })) => {
                    assert!(
                        !matches!(error.kind, ErrorKind::Invalid | ErrorKind::Internal),
                        "{error}"
                    );
                }
                Ok(_) => {}
                Err(error) => {
                    damaged_bodies += usize::from(error.to_string().contains("wrong type"))
                }
            }
        }
    }
    assert!(damaged_bodies > 20, "{damaged_bodies}");
    Ok(())
}

/// LLVM's assembler writes no such switch, but one flipped bit does.
#[test]
fn a_repeated_case_is_an_error_even_if_it_leads_to_the_default() -> Result<()> {
    let ir = "define i8 @f(i8 %x) {
        switch i8 %x, label %other [i8 2, label %other  i8 3, label %other]
    other:
        ret i8 0
    }";
    let original = bitcode(Endianness::Little, ir)?;
    let repeats_a_case = |bit: usize| {
        let mut bytes = original.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        read(&bytes).is_err_and(|it| it.to_string().contains("a case that is repeated"))
    };
    assert!((0..8 * original.len()).any(repeats_a_case));
    Ok(())
}
