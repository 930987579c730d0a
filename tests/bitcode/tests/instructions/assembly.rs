//! Inline assembly.

use anyhow::Result;
use cranelift_bpf::Endianness;

use crate::{ORDERS, compile, compile_for, for_each_build, refusal};

/// `$0` starts as `x` and is the result, and `$1` is `y`.
fn function(text: &str) -> String {
    format!(
        r#"define i64 @f(i64 %x, i64 %y) {{
            %r = call i64 asm sideeffect "{text}", "=&r,r,0,~{{r1}},~{{r2}}"(i64 %y, i64 %x)
            ret i64 %r
        }}"#
    )
}

type Meaning = fn(u64, u64) -> u64;

fn check(order: Endianness, text: &str, meaning: impl Fn(u64, u64) -> u64) -> Result<()> {
    let compiled = compile_for(order, &function(text))?;
    let mut instance = compiled.interpreter()?;
    let inputs = [
        0,
        1,
        5,
        0x8000_0001,
        0x1_0000_0005,
        0xfedc_ba98_7654_3280,
        -3i64 as u64,
    ];
    for (x, y) in inputs.into_iter().flat_map(|x| inputs.map(|y| (x, y))) {
        assert_eq!(
            instance.run("f", &[x, y])?,
            meaning(x, y),
            "{text} on {x:#x} and {y:#x}"
        );
    }
    Ok(())
}

#[test]
fn arithmetic_and_moves() -> Result<()> {
    let cases: [(&str, Meaning); _] = [
        ("", |x, _| x),
        ("$0 = $1", |_, y| y),
        ("$0 += $1; $0 -= 0x10", |x, y| {
            x.wrapping_add(y).wrapping_sub(16)
        }),
        ("$0 *= -3\\0A $0 ^= $1", |x, y| {
            x.wrapping_mul(3).wrapping_neg() ^ y
        }),
        ("$0 /= $1", |x, y| x.checked_div(y).unwrap_or(0)),
        ("$0 %= $1", |x, y| x.checked_rem(y).unwrap_or(x)),
        ("$0 s/= 2", |x, _| (x as i64 / 2) as u64),
        ("$0 s%= 2", |x, _| (x as i64 % 2) as u64),
        ("$0 <<= $1", |x, y| x << (y % 64)),
        ("$0 >>= 4 /* a ; comment */", |x, _| x >> 4),
        ("$0 s>>= 4 # another", |x, _| (x as i64 >> 4) as u64),
        ("$0 &= 0xfffffff0; $0 |= 010", |x, _| x & !15 | 8),
        ("$0 = -$0", |x, _| x.wrapping_neg()),
        ("$0 = 0xfffffff0 ll", |_, _| 0xffff_fff0),
        ("$0 = (s8)$1", |_, y| y as i8 as u64),
        ("$0 = bswap32 $0", |x, _| (x as u32).swap_bytes().into()),
        ("r1 = $1; w1 += -1; $0 = r1", |_, y| {
            (y as u32).wrapping_sub(1).into()
        }),
        ("r1 = $1; w1 = w1; $0 = r1", |_, y| y & 0xffff_ffff),
        ("r1 = $1; w1 s>>= 1; $0 = r1", |_, y| {
            u64::from((y as i32 >> 1) as u32)
        }),
        ("r1 = $1; w2 = (s8)w1; $0 = r2", |_, y| {
            u64::from(y as i8 as u32)
        }),
    ];
    (cases.iter()).try_for_each(|(text, meaning)| check(Endianness::Little, text, meaning))
}

#[test]
fn a_conversion_swaps_only_from_the_other_order() -> Result<()> {
    for (order, own, other) in [(ORDERS[0], "le", "be"), (ORDERS[1], "be", "le")] {
        check(order, &format!("$0 = {own}16 $0"), |x, _| x & 0xffff)?;
        check(order, &format!("$0 = {other}64 $0"), |x, _| x.swap_bytes())?;
    }
    Ok(())
}

#[test]
fn comparisons() -> Result<()> {
    type Test = fn(i128, i128) -> bool;
    let tests: [(&str, Test); _] = [
        ("==", |x, y| x == y),
        ("!=", |x, y| x != y),
        ("<", |x, y| x < y),
        ("<=", |x, y| x <= y),
        (">", |x, y| x > y),
        (">=", |x, y| x >= y),
    ];
    for (symbol, holds) in tests {
        type Reading = fn(u64) -> i128;
        let forms: [(&str, &str, Reading); _] = [
            ("r", "", |x| x.into()),
            ("r", "s", |x| (x as i64).into()),
            ("w", "", |x| (x as u32).into()),
            ("w", "s", |x| (x as i32).into()),
        ];
        for (r, sign, view) in forms {
            let text =
                format!("r1 = $0; r2 = $1; $0 = 1; if {r}1 {sign}{symbol} {r}2 goto +1; $0 = 0");
            check(ORDERS[0], &text, |x, y| holds(view(x), view(y)).into())?;
        }
    }
    Ok(())
}

#[test]
fn jumps() -> Result<()> {
    let cases: [(&str, Meaning); _] = [
        ("if $1 & 4 goto +2; $0 = 9 ll; $0 += 1", |x, y| {
            if y & 4 == 0 { 10 } else { x + 1 }
        }),
        ("goto end${:uid}; $0 = 9; end${:uid}:", |x, _| x),
        (
            "$0 = 0; r1 = $1; r1 &= 7; 1: if r1 == 0 goto 1f; $0 += r1; r1 -= 1; goto 1b; 1:",
            |_, y| (0..=y & 7).sum(),
        ),
        ("if $1 != 5 goto +2; r0 = 42; exit", |x, y| {
            if y == 5 { 42 } else { x }
        }),
    ];
    (cases.iter()).try_for_each(|(text, meaning)| check(Endianness::Little, text, meaning))
}

/// As `aya_ebpf::check_bounds_signed` has it.
#[test]
fn a_bounds_check_stays_in_the_code() -> Result<()> {
    let compiled = compile(
        r#"define i64 @f(i64 %value) {
            %is_in = call i64 asm sideeffect alignstack
                "if ${3} s< ${1} goto +2\0Aif ${3} s> ${2} goto +1\0A${0} = 1",
                "=&r,r,r,r,0,~{memory}"(i64 1, i64 100, i64 %value, i64 0)
            %holds = icmp eq i64 %is_in, 1
            %r = select i1 %holds, i64 %value, i64 -1
            ret i64 %r
        }"#,
    )?;
    let mut instance = compiled.interpreter()?;
    for (value, result) in [(-5, -1), (0, -1), (1, 1), (100, 100), (101, -1)] {
        assert_eq!(instance.run("f", &[value as u64])? as i64, result as i64);
    }
    let code = compiled.listing(compiled.function("f").unwrap());
    assert_eq!(code.matches("if r1 s").count(), 2, "{code}");
    Ok(())
}

#[test]
fn constraints_memory_calls_and_goto_from_c() {
    let source = r#"
        typedef unsigned long u64;
        u64 cell;
        static __attribute__((noinline, used)) u64 twice(u64 x) { return 2 * x; }
        u64 narrow(u64 x) {
            unsigned y = x, z;
            asm volatile("%0 += %2; %1 = %0; %1 <<= 4" : "+w"(y), "=&w"(z) : "i"(3));
            asm volatile("" : "+r"(y));
            asm volatile("" : "+g"(z) :: "memory");
            return (u64)y << 32 | z;
        }
        u64 memory(u64 x) {
            u64 pair[2] = {}, result;
            asm volatile("*(u8 *)(%1 + 9) = %2; %0 = *(s8 *)(%1 + 10 - 1)"
                         : "=r"(result) : "r"(pair), "r"(x) : "memory");
            asm volatile("*(u64 *)%0 = %1" : "=m"(pair[0]) : "r"(x));
            asm volatile("r1 = cell ll; lock *(u64 *)(r1 + 0) += %0" :: "r"(x) : "r1", "memory");
            return result + pair[0] + cell;
        }
        u64 calls(u64 x) {
            u64 cpu;
            asm volatile("call %1; %0 = r0" : "=r"(cpu) : "i"(8) : "r0", "r1", "r2", "r3", "r4", "r5");
            asm volatile("r1 = %0; call twice; %0 = r0" : "+r"(x) :: "r0", "r1", "r2", "r3", "r4", "r5");
            return x + cpu;
        }
        u64 sort(u64 x) {
            asm goto("if %0 < 10 goto %l[small]; if %0 > %1 goto %l[large]"
                     :: "r"(x), "ri"(99) :: small, large);
            return 2;
        small:
            return 1;
        large:
            return 3;
        }"#;
    for_each_build(source, |compiled, _| {
        let mut instance = compiled.interpreter()?;
        instance.machine().environment_mut().cpu = 3;
        assert_eq!(instance.run("narrow", &[0x1_ffff_fffe])?, 1 << 32 | 16);
        assert_eq!(instance.run("memory", &[0xfe])?, 2 * 0xfe - 2);
        assert_eq!(instance.run("calls", &[20])?, 43);
        for (x, class) in [(9, 1), (10, 2), (99, 2), (100, 3)] {
            assert_eq!(instance.run("sort", &[x])?, class);
        }
        Ok(())
    });
}

#[test]
fn a_refusal_quotes_the_statement() {
    for (text, cause) in [
        ("$0 = 1; .byte   0xbf", "`.byte 0xbf` is not"),
        ("$0 = r10", "= r10` is not"),
        ("r1 += 0x100000000", "`r1 += 0x100000000` is not"),
        (
            "r1 = r6",
            "`r1 = r6`, which reads a register that it has not set",
        ),
        ("goto +1", "`goto +1`, which jumps to none"),
        ("goto +1; r1 = 1 ll", "`goto +1`, which jumps to none"),
        ("call absent", "`absent` is not defined"),
    ] {
        let error = refusal(&function(text));
        assert!(error.contains(cause), "{error}");
    }
}
