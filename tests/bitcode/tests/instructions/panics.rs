//! Rust's panics, and the other ways in which a function never returns.

use anyhow::Result;

use crate::{compile, listing};

const XDP_ABORTED: u64 = 0;

/// What rustc makes of `if x > 9 { panic!("{x}") }`. Nothing defines what the message needs.
pub(crate) const FORMATTED: &str = r#"
    @location = external constant [24 x i8]
    @other_location = external constant [24 x i8]
    declare i1 @display(ptr, ptr)
    declare void @_ZN4core3fmt9Arguments6new_v117h0123456789abcdefE(ptr sret([48 x i8]), ptr)
    declare void @_ZN4core9panicking9panic_fmt17h0123456789abcdefE(ptr, ptr) cold noreturn
    define i64 @f(i64 %x) section "xdp" {
    entry:
        %copy = alloca i64
        %argument = alloca [16 x i8]
        %arguments = alloca [16 x i8]
        %message = alloca [48 x i8]
        store i64 %x, ptr %copy
        switch i64 %x, label %fine [i64 10, label %fail  i64 11, label %other]
    other:
        br label %fail
    fail:
        %place = phi ptr [@location, %entry], [@other_location, %other]
        call void @llvm.lifetime.start(ptr %argument)
        store ptr %copy, ptr %argument
        %second = getelementptr i8, ptr %argument, i64 8
        store ptr @display, ptr %second
        call void @llvm.memcpy(ptr %arguments, ptr %argument, i64 16, i1 0)
        call void @llvm.lifetime.end(ptr %argument)
        call void @_ZN4core3fmt9Arguments6new_v117h0123456789abcdefE(
            ptr sret([48 x i8]) %message, ptr %arguments)
        call void @_ZN4core9panicking9panic_fmt17h0123456789abcdefE(ptr %message, ptr %place)
        unreachable
    fine:
        ret i64 %x
    }"#;

#[test]
fn a_panic_is_a_trap_and_its_message_is_never_built() -> Result<()> {
    let clif = listing(FORMATTED)?;
    for trace in ["slot", "store", "call", "symbol", "func_addr"] {
        assert!(!clif.contains(trace), "{clif}");
    }
    let compiled = compile(FORMATTED)?;
    let mut instance = compiled.interpreter()?;
    for (x, result) in [(2, 2), (10, XDP_ABORTED), (11, XDP_ABORTED), (12, 12)] {
        assert_eq!(instance.run("f", &[x])?, result);
    }
    Ok(())
}

/// A program that notes that it ran, and then does `failure` unless its argument is 2.
fn failing(failure: &str, declarations: &str) -> String {
    format!(
        r#"@note = global i8 0
        {declarations}
        define i64 @f(i64 %x) section "xdp" {{
        entry:
            %is_fine = icmp eq i64 %x, 2
            br i1 %is_fine, label %fine, label %fail
        fine:
            ret i64 2
        fail:
            store i8 1, ptr @note
            {failure}
        }}"#
    )
}

fn check(ir: &str, note: u8) -> Result<()> {
    let compiled = compile(ir)?;
    let mut instance = compiled.interpreter()?;
    assert_eq!(instance.run("f", &[2])?, 2, "{ir}");
    assert_eq!(instance.run("f", &[3])?, XDP_ABORTED, "{ir}");
    assert_eq!(instance.data("note")?, [note], "{ir}");
    Ok(())
}

#[test]
fn what_cannot_go_on_traps_after_its_effects() -> Result<()> {
    for failure in [
        "unreachable",
        "call void @llvm.trap()  ret i64 1",
        "call void @llvm.debugtrap()  ret i64 1",
        "call void @llvm.ubsantrap(i8 1)  unreachable",
        "br label %spin  spin: br label %spin",
        "br label %spin  spin: fence syncscope(\"singlethread\") seq_cst  br label %spin",
        "br label %a  a: call void @llvm.sideeffect()  br label %b
         b: %y = load i8, ptr @note  %c = trunc i8 %y to i1  br i1 %c, label %a, label %b",
    ] {
        check(&failing(failure, ""), 1)?;
    }
    Ok(())
}

#[test]
fn only_the_standard_librarys_panics_are_left_out() -> Result<()> {
    for (name, attributes, is_panic) in [
        (
            "_ZN4core6option13unwrap_failed17h0123456789abcdefE",
            "cold noreturn",
            true,
        ),
        (
            "_RNvNtCs1234_5alloc7raw_vec17capacity_overflow",
            "cold noreturn",
            true,
        ),
        (
            "_RNvNtCs1234_4core9panicking13panic_display",
            "noreturn",
            true,
        ),
        ("_RNvCs1234_7___rustc17rust_begin_unwind", "noreturn", true),
        ("_ZN4core6option5other17h0123456789abcdefE", "cold", false),
        (
            "_ZN4core3ops8function6FnOnce9call_once17h0123456789abcdefE",
            "cold noreturn",
            false,
        ),
        (
            "_ZN4mine4core7give_up17h0123456789abcdefE",
            "cold noreturn",
            false,
        ),
    ] {
        let callee = format!(
            "define internal void @{name}() {attributes} {{ store i8 2, ptr @note  unreachable }}"
        );
        let ir = failing(&format!("call void @{name}()  unreachable"), &callee);
        check(&ir, if is_panic { 1 } else { 2 })?;
    }
    Ok(())
}

#[test]
fn a_store_stays_if_its_slot_is_read_through_another() -> Result<()> {
    let compiled = compile(
        "define i64 @f(i64 %x) {
            %inner = alloca i64
            %outer = alloca ptr
            store ptr %inner, ptr %outer
            store i64 %x, ptr %inner
            %p = load ptr, ptr %outer
            %r = load i64, ptr %p
            ret i64 %r
        }",
    )?;
    assert_eq!(compiled.interpreter()?.run("f", &[77])?, 77);
    Ok(())
}
