//! Whole processes: the two compilers on a long chain of rules, and a program that embeds the library.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use corpus::inputs::Round;
use corpus::{cache_directory, interpret, run, target_directory, workspace};

pub const RULES: u32 = 2_000;
const RUNS: usize = 21;

/// Milliseconds of CPU time.
#[derive(Debug)]
pub struct RuleChain {
    pub ours: f64,
    pub llc: f64,
}

pub fn rule_chain() -> Result<RuleChain> {
    let folder = cache_directory().join("rules");
    fs::create_dir_all(&folder)?;
    let (clif, ir) = sources();
    fs::write(folder.join("rules.clif"), clif)?;
    fs::write(folder.join("rules.ll"), ir)?;

    let mut ours = Command::new(std::env::current_exe()?.with_file_name("clif-bpf"));
    let mut llc = Command::new("llc-22");
    ours.args(["compile", "rules.clif", "--cpu", "v3", "-o", "ours.o"]);
    llc.args([
        "-O2",
        "-mcpu=v3",
        "-filetype=obj",
        "rules.ll",
        "-o",
        "llc.o",
    ]);
    let mut times = RuleChain {
        ours: f64::MAX,
        llc: f64::MAX,
    };
    // In turn, so that a slow spell of the machine falls on both.
    for _ in 0..RUNS {
        times.ours = times.ours.min(time(ours.current_dir(&folder))?);
        times.llc = times.llc.min(time(llc.current_dir(&folder))?);
    }

    let (ours, llc) = (
        fs::read(folder.join("ours.o"))?,
        fs::read(folder.join("llc.o"))?,
    );
    interpret::executed(&ours, &llc, &[Round::default()])?
        .context("the chain of rules did not run")?;
    Ok(times)
}

fn time(command: &mut Command) -> Result<f64> {
    let before = children_milliseconds();
    run(command)?;
    Ok(children_milliseconds() - before)
}

/// The user and system time of the child processes that have ended.
#[allow(unsafe_code)]
fn children_milliseconds() -> f64 {
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime];
    times
        .iter()
        .map(|time| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3)
        .sum()
}

/// One XDP program as CLIF and as LLVM IR. Each rule tests a source prefix and then a port.
fn sources() -> (String, String) {
    let mut clif = String::from(
        r#";;! license = "GPL"
;;! programs.rules.section = "xdp"
function %rules(i64) -> i32 {
block0(v0: i64):
    v1 = uload32 notrap aligned v0
    v2 = uload32 notrap aligned v0+4
    v3 = iconst.i64 38
    v4 = iadd v1, v3
    v5 = icmp ugt v4, v2
    brif v5, block2, block3
block1:
    v6 = iconst.i32 1
    return v6
block2:
    v7 = iconst.i32 2
    return v7
block3:
    v8 = load.i32 notrap aligned v1+26
    v9 = load.i16 notrap aligned v1+36
    jump block10
"#,
    );
    let mut ir = String::from(
        r#"target triple = "bpfel"
@_license = global [4 x i8] c"GPL\00", section "license"
define i32 @rules(ptr %context) section "xdp" {
  %start32 = load i32, ptr %context, align 4
  %start64 = zext i32 %start32 to i64
  %start = inttoptr i64 %start64 to ptr
  %end_field = getelementptr i8, ptr %context, i64 4
  %end32 = load i32, ptr %end_field, align 4
  %end64 = zext i32 %end32 to i64
  %end = inttoptr i64 %end64 to ptr
  %needed = getelementptr i8, ptr %start, i64 38
  %short = icmp ugt ptr %needed, %end
  br i1 %short, label %verdict2, label %parse
verdict1:
  ret i32 1
verdict2:
  ret i32 2
parse:
  %source_field = getelementptr i8, ptr %start, i64 26
  %source = load i32, ptr %source_field, align 4
  %port_field = getelementptr i8, ptr %start, i64 36
  %port = load i16, ptr %port_field, align 2
  br label %rule0
"#,
    );
    for rule in 0..RULES {
        // The last rule matches the test packets, which come from 10.0.0.1 and go to port 80.
        let spread = (RULES - 1 - rule).wrapping_mul(0x9e37_79b9);
        let mask = u32::MAX >> (8 + spread % 9);
        let (prefix, port) = ((spread >> 7 ^ 10) & mask, (spread >> 18) ^ 0x5000);
        let (verdict, next) = (1 + (RULES - 1 - rule) % 2, rule + 1);
        let [first, second, third] = [10, 11, 12].map(|number| number + 2 * rule);
        let [a, b, c, d, e, f] = [10, 11, 12, 13, 14, 15].map(|number| number + 6 * rule);
        clif += &format!(
            "block{first}:
    v{a} = iconst.i32 {mask}
    v{b} = band.i32 v8, v{a}
    v{c} = iconst.i32 {prefix}
    v{d} = icmp eq v{b}, v{c}
    brif v{d}, block{second}, block{third}
block{second}:
    v{e} = iconst.i16 {port}
    v{f} = icmp.i16 eq v9, v{e}
    brif v{f}, block{verdict}, block{third}
"
        );
        ir += &format!(
            "rule{rule}:
  %v{b} = and i32 %source, {mask}
  %v{d} = icmp eq i32 %v{b}, {prefix}
  br i1 %v{d}, label %port{rule}, label %rule{next}
port{rule}:
  %v{f} = icmp eq i16 %port, {port}
  br i1 %v{f}, label %verdict{verdict}, label %rule{next}
"
        );
    }
    clif += &format!("block{}:\n    jump block2\n}}\n", 10 + 2 * RULES);
    ir += &format!("rule{RULES}:\n  br label %verdict2\n}}\n");
    (clif, ir)
}

/// The bytes of `tests/embedded`, built on its own with LTO and stripped.
pub fn embedded_size() -> Result<u64> {
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--locked",
        "--profile",
        "embedded",
        "--package",
        "embedded",
    ]);
    run(cargo.current_dir(workspace()))?;
    let program = target_directory().join("embedded/embedded");
    let object = run(&mut Command::new(&program))?;
    corpus::elf::Elf::parse(&object)?
        .programs()
        .first()
        .context("it wrote no program")?;
    Ok(program.metadata()?.len())
}
