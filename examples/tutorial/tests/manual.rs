//! The manual shows the code that is compiled and run here.

use std::process::Command;

/// The code blocks of one language, without indentation or empty lines.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let fence = format!("```{language}\n");
    let starts = page.split(&fence).skip(1);
    starts
        .map(|it| plain(it.split("```").next().unwrap()))
        .collect()
}

fn plain(code: &str) -> String {
    Vec::from_iter(code.lines().map(str::trim).filter(|line| !line.is_empty())).join("\n")
}

#[test]
fn the_tutorial_is_its_two_programs() {
    let sources = [
        include_str!("../src/bin/filter.rs"),
        include_str!("../src/bin/unlinks.rs"),
    ];
    let sources = sources
        .map(|source| source.split_once('\n').unwrap().1)
        .concat();
    assert_eq!(
        blocks(include_str!("../../../docs/tutorial.md"), "rust").join("\n"),
        plain(&sources)
    );
}

#[test]
fn the_readme_shows_a_program_and_its_assembly() {
    let readme = include_str!("../../../README.md");
    assert!(plain(include_str!("../src/bin/runts.rs")).contains(&blocks(readme, "rust")[0]));
    let printed = Command::new(env!("CARGO_BIN_EXE_runts"))
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        blocks(readme, "asm"),
        [plain(&String::from_utf8(printed).unwrap())]
    );
}
