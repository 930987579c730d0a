//! The linker as a user meets it: under Cargo, in `examples/aya-firewall`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use guest::Kernel;

use crate::link::{Linker, cargo};
use crate::{complete, product, source};

/// Cargo does not know that the linker has changed.
fn touch(path: &Path) -> Result<()> {
    Ok(File::open(path)?.set_modified(SystemTime::now())?)
}

/// Runs the command in its README, with the linker first in `PATH`.
pub fn build(linker: &Linker) -> Result<PathBuf> {
    let example = source("../../examples/aya-firewall");
    touch(&example.join("ebpf/src/main.rs"))?;
    let installed = linker.path.parent().context("no folder")?.to_owned();
    let path = env::var_os("PATH").unwrap_or_default();
    complete(
        Command::new("cargo")
            .args(["build", "--locked"])
            .current_dir(example)
            .env(
                "PATH",
                env::join_paths(iter::once(installed).chain(env::split_paths(&path)))?,
            )
            .env("CARGO_TARGET_DIR", product("example")?)
            .env("CARGO_PROFILE_DEV_DEBUG", "false"),
    )?;
    product("example/debug/aya-firewall")
}

pub fn run(kernel: Kernel, binary: &Path) -> Result<()> {
    let guest = kernel.guest();
    guest.install(binary)?;
    let firewall = guest.spawn(&["aya-firewall", "lo", "127.0.1.0/24", "127.0.0.9"])?;
    firewall.wait_for_output("filtering lo")?;
    for (from, is_let_in) in [
        ("127.0.1.7", false),
        ("127.0.0.8", true),
        ("127.0.0.9", false),
    ] {
        let (sender, receiver) = (format!("{from}:4000").parse()?, "127.0.0.1:5353".parse()?);
        let arrived = guest.send_udp(sender, receiver, b"hello")?;
        ensure!(
            arrived == is_let_in,
            "on {kernel}, the wrong verdict for {from}"
        );
    }
    let printed = firewall.wait_for_output("127.0.0.9 to")?;
    let wanted = "filtering lo\n\
                  INFO dropped 127.0.1.7 to port 5353\n\
                  INFO dropped 127.0.0.9 to port 5353\n";
    ensure!(printed == wanted, "on {kernel}, it printed:\n{printed}");
    firewall.interrupt()?;
    firewall.wait()?;
    println!("the example works on {kernel}");
    Ok(())
}

/// What rustc shows of the linker's warnings and errors, and that `-Clink-arg` reaches it.
pub fn check_messages(linker: &Linker) -> Result<()> {
    let build = |name: &str, flags: &[&str]| {
        touch(&source(&format!("programs/examples/{name}.rs")))?;
        let mut command = cargo("rustc", &source("capture-link"))?;
        command
            .args(["--example", name, "--", "-Wlinker-messages"])
            .args(flags);
        complete(command.arg(format!("-Clinker={}", linker.path.display())))
    };
    let expect = |messages: &str, parts: &[&str]| {
        let missing = parts.iter().find(|&part| !messages.contains(part));
        ensure!(
            missing.is_none(),
            "{missing:?} is not among rustc's messages:\n{messages}"
        );
        Ok(())
    };
    let warning = [
        "unchecked.rs:13: in function `peek`",
        "13 | u32::from(unsafe",
    ];
    expect(&build("unchecked", &[])?, &warning)?;
    let denied = build("unchecked", &["-Clink-arg=--deny-warnings"]).err();
    expect(
        &denied
            .context("--deny-warnings lets a warning by")?
            .to_string(),
        &warning,
    )?;
    let guarded =
        ["--guards", "--kernel=6.1", "--deny-warnings"].map(|it| format!("-Clink-arg={it}"));
    build("unchecked", &guarded.each_ref().map(String::as_str))?;

    let undefined = build("undefined", &[]).err();
    expect(
        &undefined
            .context("an undefined function links")?
            .to_string(),
        &[
            "in `undefined::ask`",
            "undefined.rs:17:",
            "`oracle` is not defined",
            "17 | unsafe",
        ],
    )
}
