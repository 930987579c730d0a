//! Calling bpf(2) in a guest of either byte order.

use std::fmt;
use std::io;
use std::ops::Range;

use anyhow::Result;

use crate::{Guest, protocol};

/// The commands, numbered as in `<linux/bpf.h>`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    MapCreate = 0,
    MapLookup = 1,
    MapUpdate = 2,
    MapDelete = 3,
    MapNextKey = 4,
    ProgramLoad = 5,
    OpenPin = 7,
    ProgramTestRun = 10,
    Info = 15,
    RawTracepointOpen = 17,
    BtfLoad = 18,
    BtfById = 19,
    MapFreeze = 22,
}

const ATTRIBUTES_SIZE: usize = 128;

/// A call whose `union bpf_attr` is written one field after another.
pub(crate) struct Call<'g> {
    guest: &'g Guest,
    command: Command,
    /// The attributes, and then what they point to.
    block: Vec<u8>,
    next_field: usize,
    pointers: Vec<usize>,
    log_pointer: Option<usize>,
    returned: usize,
}

impl<'g> Call<'g> {
    pub fn new(guest: &'g Guest, command: Command) -> Self {
        Call {
            guest,
            command,
            block: vec![0; ATTRIBUTES_SIZE],
            next_field: 0,
            pointers: Vec::new(),
            log_pointer: None,
            returned: 0,
        }
    }

    /// Writes the next field at its natural alignment, and gives its offset.
    fn field<const N: usize>(&mut self, little_endian: [u8; N]) -> usize {
        let offset = self.next_field.next_multiple_of(N);
        self.next_field = offset + N;
        self.block[offset..][..N].copy_from_slice(&self.guest.reorder(little_endian));
        offset
    }

    /// Adds 32-bit fields, and gives the offset of the first.
    pub fn numbers(&mut self, values: &[u32]) -> usize {
        let first = self.next_field;
        for value in values {
            self.field(value.to_le_bytes());
        }
        first
    }

    /// Adds a pointer to a copy of `bytes`, or a null pointer if there are none.
    pub fn input(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.block.len();
        if bytes.is_empty() {
            self.field([0; 8]);
        } else {
            let pointer = self.field((start as u64).to_le_bytes());
            self.pointers.push(pointer);
            self.block.extend(bytes);
            self.block.resize(self.block.len().next_multiple_of(8), 0);
        }
        start..start + bytes.len()
    }

    /// Adds a pointer to `size` bytes that the answer will hold.
    pub fn output(&mut self, size: usize) -> Range<usize> {
        let range = self.input(&vec![0; size]);
        self.returned = range.end;
        range
    }

    /// Adds a pointer to room for a log.
    pub fn log(&mut self) {
        let pointer = self.field([0; 8]);
        self.pointers.push(pointer);
        self.log_pointer = Some(pointer);
    }

    pub fn send(mut self) -> Result<Answer<'g>> {
        let guest = self.guest;
        if let Some(pointer) = self.log_pointer {
            let end = guest.word(self.block.len() as u64);
            self.block[pointer..][..8].copy_from_slice(&end);
        }
        let (command, count) = (self.command as usize, self.pointers.len());
        let mut message: Vec<u8> = [command, ATTRIBUTES_SIZE, self.returned, count]
            .into_iter()
            .chain(self.pointers)
            .flat_map(|word| guest.word(word as u64))
            .collect();
        message.extend(self.block);

        let answer = guest.ask(protocol::BPF, &message)?;
        let result = i64::from_le_bytes(guest.reorder(answer[..8].try_into()?)) as i32;
        let (block, log) = answer[8..].split_at(self.returned);
        Ok(Answer {
            guest,
            command: self.command,
            result,
            block: block.to_vec(),
            log: String::from_utf8_lossy(log).into_owned(),
        })
    }
}

pub(crate) struct Answer<'g> {
    guest: &'g Guest,
    command: Command,
    result: i32,
    pub block: Vec<u8>,
    pub log: String,
}

impl<'g> Answer<'g> {
    pub fn error(&self) -> Option<io::Error> {
        (self.result < 0).then(|| io::Error::from_raw_os_error(-self.result))
    }

    pub fn succeeded(self) -> Result<Self> {
        match self.error() {
            None => Ok(self),
            Some(error) => Err(anyhow::Error::new(error).context(format!(
                "{:?} failed in the {} guest",
                self.command,
                self.guest.kernel()
            ))),
        }
    }

    /// Nothing if the key does not exist.
    pub fn found(self) -> Result<Option<Self>> {
        if self.result == -libc::ENOENT {
            return Ok(None);
        }
        self.succeeded().map(Some)
    }

    pub fn descriptor(self) -> Result<Descriptor<'g>> {
        let Answer { guest, result, .. } = self.succeeded()?;
        Ok(Descriptor {
            guest,
            fd: result,
            owned: true,
        })
    }

    /// The 32-bit number at `offset` in the block.
    pub fn number(&self, offset: usize) -> u32 {
        let bytes = std::array::from_fn(|index| self.block[offset + index]);
        u32::from_le_bytes(self.guest.reorder(bytes))
    }
}

/// A file descriptor in a guest.
pub struct Descriptor<'g> {
    pub(crate) guest: &'g Guest,
    pub(crate) fd: i32,
    /// If not, a loader will close it.
    pub(crate) owned: bool,
}

impl<'g> Descriptor<'g> {
    /// Its number in the agent.
    pub fn fd(&self) -> i32 {
        self.fd
    }

    /// A call whose first field is this descriptor.
    pub(crate) fn call(&self, command: Command) -> Call<'g> {
        let mut call = Call::new(self.guest, command);
        call.numbers(&[self.fd as u32]);
        call
    }

    /// The first fields of its `bpf_map_info` or `bpf_prog_info`.
    pub(crate) fn info<const N: usize>(&self) -> Result<[u32; N]> {
        let mut call = self.call(Command::Info);
        call.numbers(&[4 * N as u32]);
        let info = call.output(4 * N);
        let answer = call.send()?.succeeded()?;
        Ok(std::array::from_fn(|n| answer.number(info.start + 4 * n)))
    }
}

impl fmt::Debug for Descriptor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} in the {} guest", self.fd, self.guest.kernel())
    }
}

impl Drop for Descriptor<'_> {
    fn drop(&mut self) {
        if self.owned {
            let fd = self.guest.word(self.fd as u64);
            self.guest.tell(protocol::CLOSE, &fd).ok();
        }
    }
}
