//! Floats: the CLIF that they become, and what C computes with them.

use anyhow::Result;

use crate::{for_each_build, listing, refusal};

fn function(instruction: &str, result: &str) -> String {
    format!(
        "define {result} @f(double %x, double %y, float %s, i24 %n) {{
            %r = {instruction}
            ret {result} %r
        }}"
    )
}

#[test]
fn each_operation_has_its_opcodes() -> Result<()> {
    for (instruction, result, expected) in [
        ("fadd double %x, 1.5", "double", "f64const fadd"),
        ("fsub fast float %s, 1.5", "float", "f32const fsub"),
        ("fmul double %x, %y", "double", "fmul"),
        ("fdiv double %x, %y", "double", "fdiv"),
        ("fneg double %x", "double", "fneg"),
        ("fcmp ult double %x, %y", "i1", "fcmp"),
        ("fpext float %s to double", "double", "fpromote"),
        ("fptrunc double %x to float", "float", "fdemote"),
        ("bitcast double %x to i64", "i64", "bitcast"),
        ("fptosi double %x to i8", "i8", "fcvt_to_sint_sat ireduce"),
        ("fptoui double %x to i64", "i64", "fcvt_to_uint_sat"),
        (
            "sitofp i24 %n to float",
            "float",
            "ishl sshr fcvt_from_sint",
        ),
        ("uitofp i24 %n to float", "float", "fcvt_from_uint"),
        (
            "call i8 @llvm.fptosi.sat(double %x)",
            "i8",
            "fcvt_to_sint_sat smin smax ireduce",
        ),
        (
            "call i24 @llvm.fptoui.sat(double %x)",
            "i24",
            "fcvt_to_uint_sat umin band",
        ),
        ("call double @llvm.sqrt(double %x)", "double", "sqrt"),
        ("call double @llvm.fabs(double %x)", "double", "fabs"),
        ("call double @llvm.floor(double %x)", "double", "floor"),
        ("call double @llvm.ceil(double %x)", "double", "ceil"),
        ("call double @llvm.trunc(double %x)", "double", "trunc"),
        (
            "call double @llvm.roundeven(double %x)",
            "double",
            "nearest",
        ),
        (
            "call double @llvm.round(double %x)",
            "double",
            "f64const fcopysign fadd trunc",
        ),
        (
            "call double @llvm.copysign(double %x, double %y)",
            "double",
            "fcopysign",
        ),
        (
            "call double @llvm.minimum(double %x, double %y)",
            "double",
            "fmin",
        ),
        (
            "call double @llvm.maxnum(double %x, double %y)",
            "double",
            "fcmp select fcmp select fmax",
        ),
        (
            "call double @llvm.fma(double %x, double %y, double %y)",
            "double",
            "fma",
        ),
        (
            "call double @llvm.fmuladd(double %x, double %y, double %y)",
            "double",
            "fmul fadd",
        ),
    ] {
        let clif = listing(&function(instruction, result))?;
        let opcodes = (clif.lines())
            .filter_map(|line| line.split_once(" = ")?.1.split([' ', '.']).next())
            .filter(|&opcode| opcode != "iconst")
            // The first cleans `%n`.
            .skip(1);
        assert_eq!(opcodes.collect::<Vec<_>>().join(" "), expected, "{clif}");
    }
    Ok(())
}

#[test]
fn predicates_keep_their_meaning() -> Result<()> {
    let ordered = ["eq", "gt", "ge", "lt", "le"].map(|it| (format!("o{it}"), it));
    let same = ["one", "ord", "uno", "ueq", "ugt", "uge", "ult", "ule"].map(|it| (it.into(), it));
    for (predicate, condition) in ordered
        .into_iter()
        .chain(same)
        .chain([("une".into(), "ne")])
    {
        let clif = listing(&function(&format!("fcmp {predicate} double %x, %y"), "i1"))?;
        assert!(clif.contains(&format!("fcmp {condition} v0, v1")), "{clif}");
    }
    Ok(())
}

#[test]
fn a_class_is_a_range_of_bits() -> Result<()> {
    let clif = listing(&function(
        "call i1 @llvm.is.fpclass(float %s, i32 504)",
        "i1",
    ))?;
    // The finite numbers start at each zero, and end before infinity.
    assert_eq!(clif.matches("iconst.i32 0x7f7f_ffff").count(), 2, "{clif}");
    assert_eq!(clif.matches("icmp ule").count(), 2, "{clif}");
    Ok(())
}

#[test]
fn a_remainder_is_refused() {
    assert!(refusal(&function("frem double %x, %y", "double")).contains("`frem`"));
}

#[test]
fn c_computes_as_the_host_does() {
    let source = r#"
        typedef unsigned long u64;
        static __attribute__((noinline)) double decay(double mean, float sample) {
            return mean + (sample - mean) / 8;
        }
        double average(u64 count) {
            double mean = 0.1;
            for (u64 i = 0; i < count; i++) mean = decay(mean, (float)(i * i) / 3);
            return mean;
        }
        int percent(long part, unsigned whole) { return 100.0f * part / whole; }
        double distance(double x, double y) {
            return x < y ? __builtin_fabs(x - y) : __builtin_isnan(x) ? -1.0 : x * y + 0.1;
        }"#;
    for_each_build(source, |compiled, _| {
        let mut instance = compiled.interpreter()?;
        let decay = |mean: f64, i: u64| mean + (f64::from((i * i) as f32 / 3.) - mean) / 8.;
        let mean = (0..20).fold(0.1, decay);
        assert_eq!(instance.run("average", &[20])?, mean.to_bits());
        assert_eq!(instance.run("percent", &[-2i64 as u64, 3])? as i32, -66);
        for (x, y, expected) in [(0.1, 0.3, 0.3 - 0.1), (4., 0.5, 2.1), (f64::NAN, 0., -1.)] {
            let found = instance.run("distance", &[x, y].map(f64::to_bits))?;
            assert_eq!(f64::from_bits(found), expected);
        }
        Ok(())
    });
}
