//! What the host and the agent say to each other.
//!
//! A word is 64 bits in the guest's byte order. The host sends a word for the kind of message, a
//! word for its length, and the message. The agent answers with a length and the answer. It begins
//! by sending an empty answer.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// A call of bpf(2).
///
/// The message has four words: the command, the size of its attributes, how many bytes of the block
/// to send back, and a count of pointers. The pointers' offsets in the block follow, and then the
/// block, which begins with the attributes. A pointer holds an offset in the block too, and the
/// agent makes an address of it. [`LOG_SIZE`] bytes for a log lie after the block.
///
/// The answer is the result or negated error number, the start of the block, and the log.
pub const BPF: u64 = 0;
/// One word, a descriptor to close. There is no answer.
pub const CLOSE: u64 = 1;
/// A [`Request`] in postcard's encoding, answered by a `Result<_, String>`. The s390x agent lacks it.
pub const REQUEST: u64 = 2;

/// The room for a verifier's log.
pub const LOG_SIZE: usize = 16 << 20;

/// What only the x86 agent can do. Each comment ends with the answer.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields' names say what they are")]
pub enum Request<'a> {
    /// Loads an object: `Result<Loaded, Refusal>`.
    Load { elf: &'a [u8], options: LoadOptions },
    /// Attaches a program where its section says: `()`.
    Attach { object: u64, program: &'a str },
    /// Detaches and closes all of an object: `()`.
    Unload { object: u64 },
    /// Drains a ring buffer: `Vec<Vec<u8>>`.
    Records { map_id: u32 },
    /// Maps an arena's `pages` for good, and copies `bytes` to its start: `()`.
    FillArena {
        fd: i32,
        pages: u32,
        bytes: &'a [u8],
    },
    /// Writes an executable file, and makes its directories: `()`.
    Write { path: &'a str, bytes: &'a [u8] },
    /// Reads a file: `Vec<u8>`.
    Read { path: &'a str },
    /// Starts a process: its id, `u32`.
    Spawn { command: Vec<&'a str> },
    /// Says whether a process has ended, and what it has printed: `(bool, Finished)`.
    Poll { pid: u32 },
    /// Signals a process, unless it has ended: `()`.
    Signal { pid: u32, signal: i32 },
    /// Sends a datagram over the loopback interface: whether it arrived, `bool`.
    SendUdp {
        from: SocketAddr,
        to: SocketAddr,
        payload: &'a [u8],
    },
}

/// An object that the agent holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Loaded {
    /// Its name in later requests.
    pub id: u64,
    /// The name, descriptor and log of each program.
    pub programs: Vec<(String, i32, String)>,
    /// The name and descriptor of each map.
    pub maps: Vec<(String, i32)>,
}

/// A library that loads ELF objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loader {
    /// libbpf, at the version that `libbpf-rs` bundles.
    #[default]
    Libbpf,
    /// aya. It gives the verifier's log only for a refusal.
    Aya,
}

impl Loader {
    /// Every loader.
    pub const ALL: [Loader; 2] = [Loader::Libbpf, Loader::Aya];
}

/// How much the verifier says of a program that it accepts. A refusal shows its path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Log {
    /// The counts of instructions and states, and the stack depths.
    #[default]
    Stats,
    /// The last path too.
    Path,
    /// Every path.
    Full,
}

impl Log {
    /// The kernel's `log_level`.
    pub fn level(self) -> u32 {
        const STATS: u32 = 4;
        STATS | self as u32
    }
}

/// How to load an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadOptions {
    /// The library that loads it.
    pub loader: Loader,
    /// How much the verifier says.
    pub log: Log,
    /// For libbpf: the contents of data sections, such as `.rodata`.
    pub initial_values: Vec<(String, Vec<u8>)>,
    /// For aya: the contents of variables.
    pub globals: Vec<(String, Vec<u8>)>,
    /// The programs to load, if not all.
    pub only: Option<Vec<String>>,
}

impl LoadOptions {
    /// Whether the program is among those to load.
    pub fn wants(&self, program: &str) -> bool {
        let names = self.only.as_ref();
        names.is_none_or(|names| names.iter().any(|name| name == program))
    }
}

/// A load that the loader or the kernel refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// What the loader said.
    pub message: String,
    /// What the verifier said, if the load got that far.
    pub log: String,
}

impl Refusal {
    /// The verifier's last words before its statistics, or else the loader's.
    pub fn reason(&self) -> &str {
        const STATISTICS: [&str; 4] = ["processed ", "verification ", "stack depth ", "subprog "];
        // The newest kernels add a long explanation.
        let log = self.log.split("\nVerification failed: ").next();
        (log.unwrap_or_default().lines())
            .rfind(|line| !line.is_empty() && !STATISTICS.iter().any(|s| line.starts_with(s)))
            .unwrap_or(&self.message)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const LINES_SHOWN: usize = 120;
        let hidden = self.log.lines().count().saturating_sub(LINES_SHOWN);
        write!(f, "refused: {}", self.message.trim_end())?;
        let mut shown = self.log.lines().skip(hidden);
        shown.try_for_each(|line| write!(f, "\n{line}"))
    }
}

impl std::error::Error for Refusal {}

/// What a process left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    /// Its exit status, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// The standard output of a process that succeeded, or an error with all that it printed.
    pub fn success(self) -> anyhow::Result<String> {
        anyhow::ensure!(
            self.code == Some(0),
            "the process ended with {:?}\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self.stdout)
    }
}
