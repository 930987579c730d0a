//! The processes that the host starts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use guest::Finished;

#[derive(Default)]
pub struct Processes {
    /// By process id: the child, and the files that take its two streams.
    children: HashMap<u32, (Child, [String; 2])>,
}

impl Processes {
    pub fn spawn(&mut self, command: &[&str]) -> Result<u32> {
        let (program, arguments) = command.split_first().context("an empty command")?;
        let paths = ["stdout", "stderr"].map(|stream| format!("/{stream}.{}", self.children.len()));
        let child = Command::new(program)
            .args(arguments)
            .env("PATH", "/bin")
            .stdin(Stdio::null())
            .stdout(File::create(&paths[0])?)
            .stderr(File::create(&paths[1])?)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let pid = child.id();
        self.children.insert(pid, (child, paths));
        Ok(pid)
    }

    pub fn poll(&mut self, pid: u32) -> Result<(bool, Finished)> {
        let (child, [stdout, stderr]) = self.children.get_mut(&pid).context("no such process")?;
        let status = child.try_wait()?;
        let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let so_far = Finished {
            code: status.and_then(|status| status.code()),
            stdout: text(stdout)?,
            stderr: text(stderr)?,
        };
        Ok((status.is_some(), so_far))
    }

    pub fn signal(&mut self, pid: u32, signal: i32) -> Result<()> {
        let (child, _) = self.children.get_mut(&pid).context("no such process")?;
        if child.try_wait()?.is_none() {
            crate::system::signal(pid, signal)?;
        }
        Ok(())
    }
}
