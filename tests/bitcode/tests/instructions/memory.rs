//! Atomics, copies, hints, and the pointers through which helpers are called.

use anyhow::Result;

use crate::{compile, listing};

#[test]
fn atomics_give_the_old_value_and_store_the_new() -> Result<()> {
    let (x, y) = (-12i64 as u64, 10);
    for (op, new) in [
        ("xchg", y),
        ("add", x.wrapping_add(y)),
        ("sub", x - y),
        ("and", x & y),
        ("nand", !(x & y)),
        ("or", x | y),
        ("xor", x ^ y),
        ("max", y),
        ("min", x),
        ("umax", x),
        ("umin", y),
    ] {
        let compiled = compile(&format!(
            "define i64 @f(i64 %x, i64 %y, i1 zeroext %wants_old) {{
                %p = alloca i64
                store atomic i64 %x, ptr %p release, align 8
                %old = atomicrmw {op} ptr %p, i64 %y seq_cst
                fence seq_cst
                %new = load atomic i64, ptr %p acquire, align 8
                %r = select i1 %wants_old, i64 %old, i64 %new
                ret i64 %r
            }}"
        ))?;
        let mut instance = compiled.interpreter()?;
        assert_eq!(instance.run("f", &[x, y, 1])?, x, "{op}");
        assert_eq!(instance.run("f", &[x, y, 0])?, new, "{op}");
    }
    Ok(())
}

#[test]
fn compare_exchange_says_whether_it_stored() -> Result<()> {
    let compiled = compile(
        "@cell = global i32 5
        define zeroext i32 @f(i32 %expected) {
            %pair = cmpxchg ptr @cell, i32 %expected, i32 9 seq_cst seq_cst
            %old = extractvalue { i32, i1 } %pair, 0
            %stored = extractvalue { i32, i1 } %pair, 1
            %r = select i1 %stored, i32 100, i32 %old
            ret i32 %r
        }",
    )?;
    let mut instance = compiled.interpreter()?;
    for (expected, result) in [(4, 5), (5, 100), (5, 9)] {
        assert_eq!(instance.run("f", &[expected])?, result);
    }
    Ok(())
}

#[test]
fn copies_take_constant_and_variable_lengths() -> Result<()> {
    let copied = [1, 1, 2, 3, 5, 6];
    let (moved, filled) = (copied, [1, 7, 7, 7, 5, 6]);
    for (call, expected) in [
        (
            "void @llvm.memcpy(ptr %to, ptr @digits, i64 LEN, i1 0)",
            copied,
        ),
        (
            "void @llvm.memcpy.inline(ptr %to, ptr @digits, i64 LEN, i1 1)",
            copied,
        ),
        ("void @llvm.memmove(ptr %to, ptr %p, i64 LEN, i1 0)", moved),
        ("void @llvm.memset(ptr %to, i8 7, i64 LEN, i1 0)", filled),
        (
            "void @llvm.memset.inline(ptr %to, i8 7, i64 LEN, i1 0)",
            filled,
        ),
        ("ptr @memcpy(ptr %to, ptr @digits, i64 LEN)", copied),
        ("ptr @memmove(ptr %to, ptr %p, i64 LEN)", moved),
        ("ptr @memset(ptr %to, i32 263, i64 LEN)", filled),
    ] {
        for len in ["3", "%n"] {
            let compiled = compile(&format!(
                "@digits = constant [4 x i8] [i8 1, i8 2, i8 3, i8 4]
                declare ptr @memcpy(ptr, ptr, i64)
                declare ptr @memmove(ptr, ptr, i64)
                declare ptr @memset(ptr, i32, i64)
                define internal void @copy(ptr %p, i64 %n) {{
                    %to = getelementptr i8, ptr %p, i64 1
                    call {}
                    ret void
                }}
                define void @f(ptr %p, i64 %n) {{ call void @copy(ptr %p, i64 %n)  ret void }}",
                call.replace("LEN", len)
            ))?;
            let mut instance = compiled.interpreter()?;
            let buffer = instance.machine().memory_mut().allocate((1..=6).collect());
            instance.run("f", &[buffer, 3])?;
            assert_eq!(
                instance.machine().memory().read(buffer, 6)?,
                expected,
                "{call}"
            );
        }
    }
    Ok(())
}

#[test]
fn slices_are_compared() -> Result<()> {
    for name in ["memcmp", "bcmp"] {
        let compiled = compile(&format!(
            r#"@a = constant [4 x i8] c"abcd"
            @b = constant [4 x i8] c"abxd"
            declare i32 @{name}(ptr, ptr, i64)
            define zeroext i1 @f(i64 %n) {{
                %order = call i32 @{name}(ptr @a, ptr @b, i64 %n)
                %r = icmp eq i32 %order, 0
                ret i1 %r
            }}"#
        ))?;
        let mut instance = compiled.interpreter()?;
        for len in 0..=4 {
            assert_eq!(instance.run("f", &[len])?, u64::from(len < 3));
        }
    }
    Ok(())
}

#[test]
fn hints_change_nothing() -> Result<()> {
    for (call, expected) in [
        ("i64 @llvm.expect(i64 %x, i64 0)", 0x37),
        (
            "i64 @llvm.annotation(i64 %x, ptr null, ptr null, i32 0)",
            0x37,
        ),
        ("i64 @llvm.bpf.passthrough(i32 0, i64 %x)", 0x37),
        ("i64 @llvm.objectsize(ptr %p, i1 0, i1 0, i1 0)", u64::MAX),
        ("i64 @llvm.objectsize(ptr %p, i1 1, i1 0, i1 0)", 0),
        ("zeroext i1 @llvm.is.constant(i64 %x)", 0),
        ("zeroext i1 @llvm.is.constant(i64 4)", 1),
        ("zeroext i1 @llvm.bpf.compare(i32 34, i64 %x, i64 4)", 1),
        ("ptr @llvm.ptrmask(ptr %p, i64 -16)", 0x30),
        ("ptr @llvm.preserve.static.offset(ptr %p)", 0x37),
    ] {
        let result = call.split(" @").next().unwrap();
        let ty = result.trim_start_matches("zeroext ");
        let compiled = compile(&format!(
            "define {result} @f(i64 %x) {{
                %p = inttoptr i64 %x to ptr
                %stack = call ptr @llvm.stacksave()
                %is_set = icmp ne i64 %x, 0
                call void @llvm.assume(i1 %is_set)
                call void @llvm.assume(i1 1) [\"nonnull\"(ptr %p)]
                call void @llvm.sideeffect()
                call void @llvm.experimental.noalias.scope.decl(metadata !0)
                %r = call {call}
                call void @llvm.stackrestore(ptr %stack)
                ret {ty} %r
            }}
            !0 = !{{!1}}
            !1 = distinct !{{!1, !2}}
            !2 = distinct !{{!2}}"
        ))?;
        assert_eq!(
            compiled.interpreter()?.run("f", &[0x37])?,
            expected,
            "{call}"
        );
    }
    Ok(())
}

#[test]
fn accesses_at_static_offsets_are_plain() -> Result<()> {
    let compiled = compile(
        "%S = type { i32, [2 x i16] }
        define zeroext i16 @f(ptr %p) {
            call void (i16, ptr, i1, i8, i8, i8, i1, ...) @llvm.bpf.getelementptr.and.store.i16(
                i16 513, ptr elementtype(%S) %p, i1 0, i8 0, i8 1, i8 1, i1 1, i32 0, i32 1, i32 1)
            %r = call i16 (ptr, i1, i8, i8, i8, i1, ...) @llvm.bpf.getelementptr.and.load.i16(
                ptr elementtype(%S) %p, i1 1, i8 0, i8 1, i8 1, i1 1, i32 0, i32 1, i32 0)
            ret i16 %r
        }",
    )?;
    let mut instance = compiled.interpreter()?;
    let buffer = instance.machine().memory_mut().allocate(vec![7; 8]);
    assert_eq!(instance.run("f", &[buffer])?, 0x0707);
    assert_eq!(
        instance.machine().memory().read(buffer, 8)?,
        [7, 7, 7, 7, 7, 7, 1, 2]
    );
    Ok(())
}

#[test]
fn a_pointer_is_a_helper_only_if_nothing_can_change_it() -> Result<()> {
    for (kind, elsewhere, is_helper) in [
        ("internal global", "", true),
        ("constant", "call void @other(ptr @pointer)", true),
        ("global", "", false),
        ("weak constant", "", false),
        ("internal global", "store ptr null, ptr @pointer", false),
        ("internal global", "call void @other(ptr @pointer)", false),
        (
            "internal global",
            "store i8 0, ptr getelementptr (i8, ptr @pointer, i64 1)",
            false,
        ),
    ] {
        let clif = listing(&format!(
            "@pointer = {kind} ptr inttoptr (i64 5 to ptr)
            define void @other(ptr %p) {{ {elsewhere}  ret void }}
            define i64 @f() {{
                %callee = load ptr, ptr @pointer
                %r = call i64 %callee()
                ret i64 %r
            }}"
        ))?;
        assert_eq!(
            clif.contains("call_indirect"),
            !is_helper,
            "{kind}, {elsewhere}"
        );
    }
    Ok(())
}
