//! Runs the tool in a directory of its own.

#![allow(dead_code, reason = "each test file uses a part")]

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

pub const ADD: &str = "\
function %add(i32, i32) -> i32 {
block0(v0: i32, v1: i32):
    v2 = iadd v0, v1
    return v2
}
";

pub struct Workshop(tempfile::TempDir);

pub struct Outcome {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Workshop {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            workshop.write(name, text);
        }
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn file_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_clif-bpf"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path());
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Outcome {
        let outcome = self.run(arguments);
        assert_eq!(
            outcome.status, 0,
            "{arguments}: {}{}",
            outcome.stdout, outcome.stderr
        );
        outcome
    }

    /// The tool must exit with `status`, and say each of `phrases`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, status: i32, phrases: &[&str]) -> Outcome {
        let outcome = self.run(arguments);
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        assert_eq!(outcome.status, status, "{arguments}: {said}");
        assert!(!said.contains("panicked"), "{said}");
        for phrase in phrases {
            assert!(said.contains(phrase), "no `{phrase}` in: {said}");
        }
        outcome
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().expect("the tool was killed"),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            bytes: output.stdout,
        }
    }
}

/// An Ethernet frame with an IPv4 packet from `network`.0.0.1.
pub fn frame_from(network: u8) -> [u8; 40] {
    let mut frame = [0; 40];
    (frame[12], frame[14], frame[26], frame[29]) = (8, 0x45, network, 1);
    frame
}

/// A pcap file whose packets are all whole, and from 1.5 s.
pub fn pcap_of(link_type: u32, packets: &[&[u8]]) -> Vec<u8> {
    let header = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, link_type];
    let mut bytes = header.map(u32::to_le_bytes).concat();
    for &packet in packets {
        let length = packet.len() as u32;
        bytes.extend([1, 500_000, length, length].map(u32::to_le_bytes).concat());
        bytes.extend(packet);
    }
    bytes
}
