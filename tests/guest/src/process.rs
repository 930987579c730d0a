//! The host's binaries, and running them in a guest.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::machine::TIME_OUT;
use crate::protocol::Request;
use crate::{Finished, Guest};

/// The path of one of the workspace's binaries, such as `clif-bpf` or `examples/NAME`, which must
/// have been built with the running one's profile.
pub fn built(name: &str) -> Result<PathBuf> {
    let path = profile_directory()?.join(name);
    ensure!(
        path.is_file(),
        "{} is missing: run `cargo build --workspace --all-targets`",
        path.display()
    );
    Ok(path)
}

/// The directory, such as `target/debug`, that the running test or binary was built in.
pub(crate) fn profile_directory() -> Result<PathBuf> {
    let mut path = env::current_exe()?;
    path.pop();
    if path.ends_with("deps") || path.ends_with("examples") {
        path.pop();
    }
    Ok(path)
}

/// Runs a command on the host, which must succeed.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{stderr}");
    Ok(String::from_utf8(output.stdout)?)
}

pub(crate) fn shared_libraries(binary: &Path) -> Result<Vec<PathBuf>> {
    let listing = output_of(Command::new("ldd").arg(binary))?;
    let words = listing.split_whitespace();
    let paths = words.filter(|word| word.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}

fn find_in_path(name: &Path) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{} is not installed", name.display()))
}

impl Guest {
    /// Writes a file, and makes its directories.
    pub fn write_file(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.request(Request::Write { path, bytes })
    }

    /// Reads a file.
    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        self.request(Request::Read { path })
    }

    /// Copies a binary of the host to `/bin`, with its shared libraries. A relative path is looked
    /// up in `PATH`.
    pub fn install(&self, binary: impl AsRef<Path>) -> Result<()> {
        let binary = find_in_path(binary.as_ref())?;
        for library in shared_libraries(&binary)? {
            self.write_file(&library.to_string_lossy(), &fs::read(&library)?)?;
        }
        let name = binary.file_name().unwrap_or_default();
        self.write_file(&format!("/bin/{}", name.display()), &fs::read(&binary)?)
    }

    /// Runs a command to its end.
    pub fn run(&self, command: &[&str]) -> Result<Finished> {
        self.spawn(command)?.wait()
    }

    /// Starts a command.
    pub fn spawn(&self, command: &[&str]) -> Result<Child<'_>> {
        let command = command.to_vec();
        let pid = self.request(Request::Spawn { command })?;
        Ok(Child { guest: self, pid })
    }

    /// Sends a datagram between two loopback addresses of the guest, and says whether it arrived.
    pub fn send_udp(&self, from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Result<bool> {
        self.request(Request::SendUdp { from, to, payload })
    }
}

/// A process in a guest. Dropping it kills it.
pub struct Child<'g> {
    guest: &'g Guest,
    pid: u32,
}

impl Child<'_> {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits until it has printed `text` on either stream, and gives its standard output so far.
    pub fn wait_for_output(&self, text: &str) -> Result<String> {
        let printed =
            |so_far: &Finished| so_far.stdout.contains(text) || so_far.stderr.contains(text);
        let so_far = self.wait_until(printed)?;
        ensure!(printed(&so_far), "it ended before `{text}`: {so_far:#?}");
        Ok(so_far.stdout)
    }

    /// Sends it SIGINT.
    pub fn interrupt(&self) -> Result<()> {
        self.signal(libc::SIGINT)
    }

    /// Waits for its end.
    pub fn wait(&self) -> Result<Finished> {
        self.wait_until(|_| false)
    }

    fn wait_until(&self, enough: impl Fn(&Finished) -> bool) -> Result<Finished> {
        let start = Instant::now();
        loop {
            let (ended, so_far) = self.guest.request(Request::Poll { pid: self.pid })?;
            if ended || enough(&so_far) {
                return Ok(so_far);
            }
            ensure!(start.elapsed() < TIME_OUT, "it timed out: {so_far:#?}");
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn signal(&self, signal: i32) -> Result<()> {
        let pid = self.pid;
        self.guest.request(Request::Signal { pid, signal })
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL).ok();
    }
}
