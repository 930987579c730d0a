//! Reads a verifier's log, for tools that load programs themselves.

use crate::object::Item;
use crate::{CompiledModule, Image, SourceLine};

const STATISTICS: [&str; 5] = [
    "processed ",
    "verification time ",
    "stack depth ",
    "subprog ",
    "insns processed ",
];

/// A hint for each of the commonest refusals, by words that any kernel's message for it has.
const HINTS: &[(&[&str], &str)] = &[
    (
        &["_or_null"],
        "a helper's result may be null: branch on it before any use or arithmetic, or turn guards on",
    ),
    (
        &[
            "invalid access to packet",
            "offset is outside of the packet",
        ],
        "compare this pointer plus the size of the access with the packet's end first, or turn guards on",
    ),
    (
        &[
            "invalid access to map value",
            "outside of the allowed memory range",
            "unbounded memory access",
            "unbounded min value",
            "min value is negative",
            "invalid access to memory",
            "variable-offset",
            "variable offset stack",
        ],
        "an index or a size may be out of range: compare it with a constant, as unsigned, just before this use, or turn guards on",
    ),
    (
        &["32-bit pointer arithmetic"],
        "widen the packet's start and end to 64 bits before you add to them",
    ),
    (
        &["write into map forbidden"],
        "this data or map is read-only: make it mutable, or write to a copy in a stack slot",
    ),
    (
        &["invalid zero-sized read"],
        "this helper takes no size of zero: check the size first, or turn guards on",
    ),
    (
        &["invalid mem access 'scalar'", "invalid mem access 'inv'"],
        "this is a number to the verifier: read the kernel's memory with `bpf_probe_read_kernel`, and load pointers into the packet again after a helper that moves it",
    ),
    (
        &["invalid bpf_context access", "modified ctx ptr"],
        "this type of program has no such field, or may not write it: use the field's own width and a constant offset",
    ),
    (
        &["unknown func", "cannot use helper", "invalid func"],
        "this type of program, or this kernel, lacks the helper: `bpftool feature` lists those that it has",
    ),
    (
        &["GPL-restricted", "non-GPL compatible"],
        "set the licence to \"GPL\" or \"Dual MIT/GPL\"",
    ),
    (
        &[
            "Unreleased reference",
            "reference leak",
            "bpf_spin_unlock is missing",
            "inside bpf_spin_lock",
        ],
        "every exit, and every trap, must first give back each record, reference, lock and iterator",
    ),
    (
        &["BPF program is too large", "jumps is too complex"],
        "the verifier has too many paths to follow: bound the loops lower, use `bpf_loop`, or move work to a global subprogram, which is verified once",
    ),
    (
        &["infinite loop", "back-edge"],
        "the verifier must see each loop end: count to a constant, or leave when `can_loop` gives 0",
    ),
    (
        &[
            "read from stack",
            "access to stack",
            "write to stack",
            "stack off",
        ],
        "the stack slot is smaller than this access, or has bytes that were never written: enlarge it, or clear it first",
    ),
    (
        &[
            "cannot return stack pointer",
            "cannot spill pointers to stack",
        ],
        "a subprogram may not give its caller a pointer into the stack: let it be inlined, or give back an offset",
    ),
    (
        &["cannot pass map_type"],
        "this helper takes another type of map",
    ),
    (
        &[" expected="],
        "an argument is of the wrong kind: pass a map as its symbol, and a key, value or buffer as an address",
    ),
    (
        &["At program exit"],
        "this type of program may return only the values that the message gives",
    ),
];

/// What a verifier's log says.
///
/// ```
/// # use cranelift_bpf::VerifierLog;
/// let log = VerifierLog::parse("7: (61) r0 = *(u32 *)(r0 +0)\nR0 invalid mem access 'map_value_or_null'");
/// assert_eq!(log.slot, Some(7));
/// assert!(log.hint().unwrap().contains("null"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifierLog {
    /// The lines after the last instruction. In the log of a refusal they are the reason.
    pub reason: String,
    /// The slot of the last instruction, in the program as it was loaded.
    pub slot: Option<usize>,
    /// The line of that instruction, if the log was read by its module or its image.
    pub source_line: Option<SourceLine>,
    /// How many instructions the verifier processed, and its limit.
    pub processed: Option<(u64, u64)>,
    /// The bytes of stack in each function, if the log's level asked for statistics.
    pub stack_depths: Vec<u32>,
}

impl VerifierLog {
    /// Reads the log of any supported kernel. [`CompiledModule::read_log`] and [`Image::read_log`]
    /// also find the source line.
    pub fn parse(log: &str) -> Self {
        let (mut this, mut reason) = (Self::default(), Vec::new());
        for line in log.lines() {
            let numbers = || {
                line.split([' ', '+', ')'])
                    .filter_map(|word| word.parse::<u64>().ok())
            };
            match line
                .split_once(": ")
                .map(|(slot, rest)| (slot.parse(), rest))
            {
                Some((Ok(slot), rest)) => {
                    this.slot = if rest.starts_with('(') {
                        Some(slot)
                    } else {
                        this.slot
                    };
                    reason.clear();
                }
                _ if line.starts_with("from ") || line.starts_with("; ") => reason.clear(),
                _ if line.starts_with("processed ") => {
                    this.processed = numbers().next().zip(numbers().nth(1))
                }
                _ if line.starts_with("stack depth ") && !line.contains("max") => {
                    this.stack_depths = numbers().map(|it| it as u32).collect()
                }
                _ if line.starts_with("subprog ") && line.contains(" stack ") => this
                    .stack_depths
                    .extend(numbers().next_back().map(|it| it as u32)),
                _ if line.is_empty() || STATISTICS.iter().any(|start| line.starts_with(start)) => {}
                _ => reason.push(line),
            }
        }
        Self {
            reason: reason.join("\n"),
            ..this
        }
    }

    /// What to do about the reason, if it is a common one.
    pub fn hint(&self) -> Option<&'static str> {
        // The states that some kernels print with the reason name types too.
        let lines = || {
            self.reason
                .lines()
                .filter(|line| !line.contains("R10=") && !line.contains(" state:"))
        };
        let fits = |words: &[&str]| lines().any(|line| words.iter().any(|it| line.contains(it)));
        HINTS.iter().find(|row| fits(row.0)).map(|row| row.1)
    }
}

impl Image {
    /// Reads the log of a load of this image.
    pub fn read_log(&self, log: &str) -> VerifierLog {
        let log = VerifierLog::parse(log);
        VerifierLog {
            source_line: log.slot.and_then(|slot| self.source_line(slot)).cloned(),
            ..log
        }
    }
}

impl CompiledModule {
    /// Reads the log of a load of `program` from this module's object, by any loader.
    pub fn read_log(&self, program: &str, log: &str) -> VerifierLog {
        let read = VerifierLog::parse(log);
        let own = self.index_of(program).ok().zip(read.slot);
        let source_line = match own.filter(|&(index, slot)| slot < self.functions[index].slots()) {
            Some((index, slot)) => self.line_at(index, slot as u32),
            None => self.line_shown_last(log),
        };
        VerifierLog {
            source_line,
            ..read
        }
    }

    /// Each loader appends the subprograms in an order of its own, but the log shows each line's
    /// text, and from Linux 6.9 its number.
    fn line_shown_last(&self, log: &str) -> Option<SourceLine> {
        let shown = log
            .lines()
            .rev()
            .find_map(|line| Some(line.strip_prefix("; ")?.trim()))?;
        let (text, number) = match shown
            .rsplit_once(" @ ")
            .and_then(|(text, place)| Some((text, place.rsplit_once(':')?.1.parse().ok()?)))
        {
            Some((text, number)) => (text, Some(number)),
            None => (shown, None),
        };
        let kept = (0..self.functions.len()).filter(|&index| {
            self.layout.is_in_object(Item::Code(index)) && self.section_of(index).is_none()
        });
        let mut lines = kept.flat_map(|index| self.lines.changes(&self.functions[index]));
        let found = lines.find(|(_, it)| {
            it.text.trim() == text.trim() && number.is_none_or(|number: u32| number == it.line)
        });
        found.map(|(_, line)| line.into())
    }
}
