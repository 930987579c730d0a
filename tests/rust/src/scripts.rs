//! Each program's script holds its commands, and all that they must cause.

use std::fs;

use anyhow::{Result, ensure};
use guest::Kernel;
use similar::TextDiff;

use crate::link::{Linker, Program};
use crate::{KERNELS, in_each_guest};

/// The failures of one linker.
pub fn check(programs: &[Program], linker: &Linker) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    let objects = link_all(programs, linker);
    let transcripts = in_each_guest(|kernel| transcripts(kernel, programs, &objects))?;
    for (kernel, transcripts) in KERNELS.iter().zip(transcripts) {
        let mut agreed = 0;
        for (program, found) in programs.iter().zip(transcripts) {
            let place = format!("{} from {} on {kernel}", program.name, linker.name);
            let wanted = fs::read_to_string(program.script())?;
            if linker.is_peer && program.is_beyond_peer() {
                match refusal(&found) {
                    Some(reason) => println!("{place}: {reason}"),
                    None => failures.push(format!("{place}: it loads")),
                }
            } else if found == wanted {
                agreed += 1;
            } else if found.starts_with("error: ") {
                failures.push(format!("{place}: {}", ending(&found)));
            } else {
                let difference = TextDiff::from_lines(&wanted, &found)
                    .unified_diff()
                    .to_string();
                failures.push(format!("{place}:\n{}", ending(&difference)));
            }
        }
        println!(
            "{} on {kernel}: {agreed} do as their scripts say",
            linker.name
        );
    }
    Ok(failures)
}

pub fn bless(programs: &[Program], peer: &Linker) -> Result<()> {
    let found = transcripts(Kernel::V6_12, programs, &link_all(programs, peer))?;
    let mut errors = String::new();
    for (program, found) in programs.iter().zip(found) {
        if program.is_beyond_peer() {
            continue;
        }
        match found.lines().any(|line| line.starts_with("error: ")) {
            true => errors += &format!("{}: {}\n", program.name, ending(&found)),
            false => fs::write(program.script(), found)?,
        }
    }
    ensure!(errors.is_empty(), "these are left as they were:\n{errors}");
    Ok(())
}

fn link_all(programs: &[Program], linker: &Linker) -> Vec<Result<Vec<u8>>> {
    programs.iter().map(|it| linker.link(it)).collect()
}

/// The last words of the linker or the verifier, if the first command was never reached.
fn refusal(transcript: &str) -> Option<&str> {
    const STATISTICS: [&str; 5] = [
        "processed ",
        "verification ",
        "stack depth ",
        "Error: LLVM",
        ":",
    ];
    let lines = transcript.strip_prefix("error: ")?.lines().map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty());
    lines.rfind(|line| !STATISTICS.iter().any(|it| line.starts_with(it)))
}

/// A verifier's log may be very long.
fn ending(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}

fn transcripts(
    kernel: Kernel,
    programs: &[Program],
    objects: &[Result<Vec<u8>>],
) -> Result<Vec<String>> {
    let guest = kernel.guest();
    guest.install(guest::built("aya-driver")?)?;
    let mut command = vec!["aya-driver".to_owned()];
    for (program, object) in programs.iter().zip(objects) {
        let Ok(object) = object else { continue };
        let [script, path] = ["script", "o"].map(|it| format!("/rust/{}.{it}", program.name));
        guest.write_file(&script, &fs::read(program.script())?)?;
        guest.write_file(&path, object)?;
        command.extend([script, path]);
    }
    guest
        .run(&Vec::from_iter(command.iter().map(String::as_str)))?
        .success()?;
    let transcript = |(program, object): (&Program, &Result<_>)| match object {
        Ok(_) => Ok(String::from_utf8(
            guest.read_file(&format!("/rust/{}.o.txt", program.name))?,
        )?),
        Err(error) => Ok(format!("error: {error:#}")),
    };
    programs.iter().zip(objects).map(transcript).collect()
}
