//! `clif-bpf test`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use walkdir::WalkDir;

use super::output::{self, print};
use super::{TargetArgs, Warnings};
use crate::{ClifFile, Error, Report};

#[derive(Args)]
pub struct Test {
    /// .clif files, and directories to search for them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// First rewrite the expected assembly in each file
    #[arg(long)]
    bless: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    warnings: Warnings,
}

impl Test {
    /// Whether nothing failed.
    pub fn run(self) -> Result<bool> {
        let (mut passed, mut failed, mut skipped) = (0, 0, 0);
        for path in self.files()? {
            let report = match ClifFile::read(&path) {
                Ok(file) if self.bless && file.blessed() != file.text => {
                    self.bless(&file, &path)?
                }
                Ok(file) => file.test(self.target.config()),
                Err(error) => {
                    let mut report = Report::default();
                    report.failed.push(error);
                    report
                }
            };
            for warning in &report.warnings {
                self.warnings.report(warning);
            }
            report.printed.iter().try_for_each(print)?;
            print_grouped("skip", &report.skipped)?;
            print_grouped("FAIL", &report.failed)?;
            passed += report.passed;
            failed += report.failed.len();
            skipped += report.skipped.len();
        }
        print(format_args!(
            "{passed} passed, {failed} failed, {skipped} skipped"
        ))?;
        self.warnings.check()?;
        Ok(failed == 0)
    }

    /// Rewrites a file's assembly and tests it. A file with a denied warning is left as it is.
    fn bless(&self, file: &ClifFile, path: &Path) -> Result<Report> {
        let text = file.blessed();
        let report = ClifFile::parse(&file.name, &text)?.test(self.target.config());
        if self.warnings.are_denied() && !report.warnings.is_empty() {
            return Ok(file.test(self.target.config()));
        }
        output::to_file(path, text.as_bytes())?;
        print(format_args!("blessed {}", file.name))?;
        Ok(report)
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.paths {
            if !path.is_dir() {
                files.push(path.clone());
                continue;
            }
            let before = files.len();
            for entry in WalkDir::new(path).sort_by_file_name() {
                let path = entry?.into_path();
                if path
                    .extension()
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("clif"))
                    && !path.is_dir()
                {
                    files.push(path);
                }
            }
            ensure!(
                files.len() > before,
                "{} holds no .clif file",
                path.display()
            );
        }
        Ok(files)
    }
}

/// The run lines of a refused function all have the same message.
fn print_grouped(label: &str, errors: &[Error]) -> Result<()> {
    errors
        .chunk_by(PartialEq::eq)
        .try_for_each(|group| match group.len() {
            1 => print(format_args!("{label} {}", group[0])),
            count => print(format_args!("{label} {} ({count} run lines)", group[0])),
        })
}
