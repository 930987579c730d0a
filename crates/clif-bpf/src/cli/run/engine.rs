//! What runs a program: the interpreter, or the kernel.

use anyhow::{Error, Result, ensure};
use cranelift_bpf::{Map, SourceLine};

use super::maps::{self, Entry, Shape};
use crate::test::{Interpreter, PacketKind};

/// The interpreter or the kernel, with a module loaded.
pub trait Engine {
    /// Gives the verdict, and leaves the packet as the program left it.
    fn run_packet(&mut self, program: &str, kind: PacketKind, packet: &mut Vec<u8>) -> Result<u32>;

    /// `None` if this type of map cannot be listed. An array's zero entries may be left out.
    fn entries(&mut self, map: &Map) -> Result<Option<Vec<Entry>>>;

    /// An entry with no key is pushed. One with no CPU is for every CPU that runs the program.
    fn set(&mut self, map: &Map, entry: &Entry) -> Result<()>;

    /// What is known of the last run.
    fn account(&mut self) -> Account;
}

#[derive(Default)]
pub struct Account {
    /// What `bpf_trace_printk` wrote.
    pub printed: Vec<String>,
    /// The return or trap that ended the run.
    pub line: Option<SourceLine>,
    pub instructions: Option<u64>,
    /// Empty unless it is being recorded.
    pub path: Vec<SourceLine>,
    /// Whether the run went on after the end of `path`.
    pub is_path_cut: bool,
}

impl Engine for Interpreter<'_> {
    fn run_packet(&mut self, program: &str, kind: PacketKind, packet: &mut Vec<u8>) -> Result<u32> {
        Interpreter::run_packet(self, program, kind, packet).map_err(Error::msg)
    }

    fn entries(&mut self, map: &Map) -> Result<Option<Vec<Entry>>> {
        let Some(shape) = maps::shape(map) else {
            return Ok(None);
        };
        let entry = |(key, value)| Entry {
            key,
            cpu: None,
            value,
        };
        if let Some(mut value) = map.contents.clone() {
            for (name, range) in &map.variables {
                value[range.clone()].copy_from_slice(self.instance.data(name)?);
            }
            return Ok(Some(vec![entry((Vec::new(), value))]));
        }
        let mut map = self.instance.map(&map.name)?;
        Ok(Some(match shape {
            Shape::Ring => (map.take_records().into_iter())
                .map(|record| entry((Vec::new(), record)))
                .collect(),
            _ => map.used_entries().into_iter().map(entry).collect(),
        }))
    }

    fn set(&mut self, map: &Map, entry: &Entry) -> Result<()> {
        ensure!(
            entry.cpu.unwrap_or(0) == 0,
            "the interpreter runs on CPU 0 alone"
        );
        let mut map = self.instance.map(&map.name)?;
        match entry.key.is_empty() {
            true => Ok(map.push(&entry.value)?),
            false => Ok(map.set(&entry.key, &entry.value)?),
        }
    }

    fn account(&mut self) -> Account {
        let printed = self.instance.machine().take_trace();
        Account {
            printed: printed.iter().map(|line| line.trim_end().into()).collect(),
            line: self.instance.last_line(),
            instructions: Some(self.instance.executed()),
            path: self.instance.path(),
            is_path_cut: self.instance.machine().is_path_cut(),
        }
    }
}
