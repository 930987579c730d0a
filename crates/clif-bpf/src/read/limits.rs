//! Limits on input, checked before `cranelift-reader` sees it. That parser allocates by the
//! largest entity number, and takes quadratic time over aliases and `uN:M` names.

use std::collections::HashMap;

/// The most bytes in a file.
pub const FILE_BYTES: usize = 64 << 20;
/// The most lines in a file.
pub const LINES: usize = 2_000_000;
/// The most bytes in the header.
pub const HEADER_BYTES: usize = 16 << 20;
/// The most bytes of data that a header may declare.
pub const DATA_BYTES: usize = 64 << 20;
/// The most types around a type, in the header.
pub const TYPE_DEPTH: usize = 32;

const ENTITY_NUMBER: u64 = 1_999_999;
const BLOCK_NUMBER: u64 = 99_999;
const ENTITIES_IN_A_FILE: u64 = 8_000_000;
const ALIAS_DEPTH: u32 = 100;
const NUMBERED_NAMES: u32 = 10_000;

/// The prefix of each kind of entity, and its highest number.
const ENTITIES: [(&[u8], u64); 8] = [
    (b"v", ENTITY_NUMBER),
    (b"block", BLOCK_NUMBER),
    (b"ss", ENTITY_NUMBER),
    (b"dss", ENTITY_NUMBER),
    (b"dt", ENTITY_NUMBER),
    (b"gv", ENTITY_NUMBER),
    (b"fn", ENTITY_NUMBER),
    (b"sig", ENTITY_NUMBER),
];

/// What a byte is to a word.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Letter,
    Digit,
    Other,
}

static CLASSES: [Class; 256] = {
    let mut table = [Class::Other; 256];
    let mut index = 0;
    while index < 256 {
        table[index] = match index as u8 {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'%' => Class::Letter,
            b'0'..=b'9' => Class::Digit,
            _ => Class::Other,
        };
        index += 1;
    }
    table
};

/// Follows the code of a file, a line at a time.
#[derive(Default)]
pub struct Budget {
    entities: u64,
    function: FunctionBudget,
}

#[derive(Default)]
struct FunctionBudget {
    /// One more than the highest number of each kind of entity.
    counts: [u64; ENTITIES.len()],
    alias_depths: HashMap<u64, u32>,
    numbered_names: u32,
    last_value: Option<u64>,
    /// The value before a `->`.
    alias: Option<u64>,
}

impl Budget {
    pub fn spend(&mut self, code: &str) -> Result<(), String> {
        let bytes = code.as_bytes();
        let mut at = 0;
        while let Some(&first) = bytes.get(at) {
            let start = at;
            let mut prefix_end = at;
            while let Some(&class @ (Class::Letter | Class::Digit)) =
                bytes.get(at).map(|&byte| &CLASSES[usize::from(byte)])
            {
                at += 1;
                if class == Class::Letter {
                    prefix_end = at;
                }
            }
            if at > start {
                self.word(&bytes[start..prefix_end], &bytes[prefix_end..at])?;
            } else {
                at += 1;
                if first == b'-' && bytes.get(at) == Some(&b'>') {
                    self.function.alias = self.function.last_value;
                }
            }
        }
        Ok(())
    }

    fn word(&mut self, prefix: &[u8], digits: &[u8]) -> Result<(), String> {
        let function = &mut self.function;
        let alias = function.alias.take();
        function.last_value = None;
        if digits.is_empty() {
            if prefix == b"function" {
                self.function = FunctionBudget::default();
            }
            return Ok(());
        }
        if prefix == b"u" {
            function.numbered_names += 1;
            if function.numbered_names > NUMBERED_NAMES {
                return Err(format!(
                    "a function may hold {NUMBERED_NAMES} names such as u0:1"
                ));
            }
        }
        let Some(kind) = ENTITIES.iter().position(|&(name, _)| name == prefix) else {
            return Ok(());
        };
        let limit = ENTITIES[kind].1;
        let append =
            |number: u64, digit: &u8| (10 * number + u64::from(digit - b'0')).min(limit + 1);
        let number = digits.iter().fold(0, append);
        if number > limit {
            let prefix = prefix.escape_ascii();
            let word = format!("{prefix}{}", digits.escape_ascii());
            return Err(format!(
                "`{word:.40}` is beyond the limit of {prefix}{limit}"
            ));
        }

        let added = (number + 1).saturating_sub(function.counts[kind]);
        function.counts[kind] += added;
        self.entities += added;
        if self.entities > ENTITIES_IN_A_FILE {
            return Err(format!(
                "the highest entity numbers of the file's functions add up to more than the limit \
                 of {ENTITIES_IN_A_FILE}"
            ));
        }

        if prefix == b"v" {
            function.last_value = Some(number);
            if let Some(alias) = alias {
                let depth = function
                    .alias_depths
                    .get(&number)
                    .map_or(1, |depth| depth + 1);
                if depth > ALIAS_DEPTH {
                    return Err(format!(
                        "aliases nest deeper than the limit of {ALIAS_DEPTH}"
                    ));
                }
                function.alias_depths.insert(alias, depth);
            }
        }
        Ok(())
    }
}
