//! Structs and arrays as values, and the passing of arguments.

use anyhow::Result;

use crate::{ORDERS, bytes_of, compile, compile_for, refusal};

pub(crate) const NESTED: &str = "
    %T = type { i8, [2 x { i24, i64 }], {}, i1 }
    define internal %T @bump(%T %t, i64 %by) noinline {
        %old = extractvalue %T %t, 1, 1
        %n = extractvalue { i24, i64 } %old, 1
        %sum = add i64 %n, %by
        %new = insertvalue { i24, i64 } %old, i64 %sum, 1
        %r = insertvalue %T %t, { i24, i64 } %new, 1, 0
        ret %T %r
    }
    define void @f(ptr %from, ptr %to, i64 %how) {
    entry:
        %loaded = load %T, ptr %from
        %is_one = icmp eq i64 %how, 1
        %chosen = select i1 %is_one, %T zeroinitializer, %T %loaded
        %is_two = icmp eq i64 %how, 2
        br i1 %is_two, label %constant, label %done
    constant:
        br label %done
    done:
        %t = phi %T [%chosen, %entry], [{ i8 1, [2 x { i24, i64 }]
            [{ i24, i64 } poison, { i24, i64 } { i24 -2, i64 3 }], {} {}, i1 true }, %constant]
        %frozen = freeze %T %t
        %r = call %T @bump(%T %frozen, i64 100)
        store %T %r, ptr %to
        ret void
    }";

#[test]
fn nested_values_flow_through_phis_selects_calls_and_memory() -> Result<()> {
    for order in ORDERS {
        // The padding must keep its filler.
        let lay_out = |filler: u8, fields: [u128; 6]| {
            let mut bytes = vec![filler; 48];
            let places = [(0, 1), (8, 3), (16, 8), (24, 3), (32, 8), (40, 1)];
            for ((at, len), field) in places.into_iter().zip(fields) {
                bytes[at..at + len].copy_from_slice(&bytes_of(order, field, len));
            }
            bytes
        };
        let compiled = compile_for(order, NESTED)?;
        let mut instance = compiled.interpreter()?;
        let expected = [
            [9, 0xabcdef, 107, 0xabcdef, 7, 1],
            [0, 0, 100, 0, 0, 0],
            [1, 0xfffffe, 103, 0xfffffe, 3, 1],
        ];
        for (how, expected) in (0..).zip(expected) {
            let memory = instance.machine().memory_mut();
            let from = memory.allocate(lay_out(0x11, [9, 4, 5, 0xabcdef, 7, 1]));
            let to = memory.allocate(vec![0x22; 48]);
            instance.run("f", &[from, to, how])?;
            let found = instance.machine().memory().read(to, 48)?;
            assert_eq!(found, lay_out(0x22, expected));
        }
    }
    Ok(())
}

#[test]
fn constant_arrays_and_expressions_are_values() -> Result<()> {
    let compiled = compile(
        r#"@table = constant [3 x i16] [i16 10, i16 20, i16 30]
        define i64 @f() {
            %a = extractvalue [2 x i8] c"\01\02", 1
            %b = extractvalue [2 x i32] [i32 300, i32 400], 0
            %p = extractvalue { i8, ptr } { i8 0, ptr getelementptr (i16, ptr @table, i64 2) }, 1
            %c = load i16, ptr %p
            %wa = zext i8 %a to i64
            %wb = zext i32 %b to i64
            %wc = zext i16 %c to i64
            %ab = add i64 %wa, %wb
            %r = add i64 %ab, %wc
            ret i64 %r
        }"#,
    )?;
    assert_eq!(compiled.interpreter()?.run("f", &[])?, 332);
    Ok(())
}

#[test]
fn a_byval_argument_is_a_copy() -> Result<()> {
    let compiled = compile(
        "define internal i64 @spoil(ptr byval([3 x i64]) align 8 %p) noinline {
            %last = getelementptr i64, ptr %p, i64 2
            %old = load i64, ptr %last
            store volatile i64 0, ptr %last
            ret i64 %old
        }
        define i64 @f(ptr %p) {
            %a = call i64 @spoil(ptr byval([3 x i64]) align 8 %p)
            %b = call i64 @spoil(ptr byval([3 x i64]) align 8 %p)
            %r = add i64 %a, %b
            ret i64 %r
        }",
    )?;
    let mut instance = compiled.interpreter()?;
    let buffer = instance.machine().memory_mut().allocate(vec![1; 24]);
    assert_eq!(instance.run("f", &[buffer])?, 0x0202_0202_0202_0202);
    Ok(())
}

#[test]
fn what_has_no_translation_is_named() {
    let copy = |ty: &str| format!("%x = load {ty}, ptr %p  store {ty} %x, ptr %p");
    for (body, cause) in [
        (&*copy("[1000 x i8]"), "a value of more than 256 parts"),
        (&copy("[4000000000 x {}]"), "a value of more than 256 parts"),
        (&copy("<2 x i32>"), "a vector"),
        (&copy("i129"), "an integer of 129 bits"),
        (&copy("half"), "a float of 16 bits"),
        (&copy("ptr addrspace(2)"), "an address space above 1"),
        (
            "call void @g(i64 1, i64 2)",
            "a call of `g` with variable arguments, or with other types",
        ),
        ("call void null()", "a call of the address 0x0"),
        (
            "%x = call i64 @llvm.readcyclecounter()",
            "the intrinsic `llvm.readcyclecounter`",
        ),
        (
            "%x = alloca i8, i64 %n  store ptr %x, ptr %p",
            "a stack allocation of variable size",
        ),
    ] {
        let error = refusal(&format!(
            "define void @g(i64 %x) {{ ret void }}
             define void @f(ptr %p, i64 %n) {{ {body}  ret void }}"
        ));
        assert!(error.contains("in `f`") && error.contains(cause), "{error}");
    }
}
