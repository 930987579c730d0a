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

const ENTITIES: [&str; 8] = ["v", "block", "ss", "dss", "dt", "gv", "fn", "sig"];

/// Follows the code of a file, a line at a time.
#[derive(Default)]
pub struct Budget {
    entities: u64,
    function: FunctionBudget,
}

#[derive(Default)]
struct FunctionBudget {
    /// One more than the highest number of each of [`ENTITIES`].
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
        let in_word = |&byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'%');
        let mut at = 0;
        while let Some(rest @ [first, ..]) = bytes.get(at..) {
            if in_word(first) {
                let length = rest.iter().take_while(|byte| in_word(byte)).count();
                self.word(&code[at..at + length])?;
                at += length;
            } else {
                if rest.starts_with(b"->") {
                    self.function.alias = self.function.last_value;
                }
                at += 1;
            }
        }
        Ok(())
    }

    fn word(&mut self, word: &str) -> Result<(), String> {
        if word == "function" {
            self.function = FunctionBudget::default();
        }
        let function = &mut self.function;
        let alias = function.alias.take();
        function.last_value = None;

        let digits = word.bytes().rev().take_while(u8::is_ascii_digit).count();
        let prefix = &word[..word.len() - digits];
        if digits == 0 {
            return Ok(());
        }
        if prefix == "u" {
            function.numbered_names += 1;
            if function.numbered_names > NUMBERED_NAMES {
                return Err(format!(
                    "a function may hold {NUMBERED_NAMES} names such as u0:1"
                ));
            }
        }
        let Some(kind) = ENTITIES.iter().position(|&entity| entity == prefix) else {
            return Ok(());
        };
        let number = word[prefix.len()..].parse().unwrap_or(u64::MAX);
        let limit = if prefix == "block" {
            BLOCK_NUMBER
        } else {
            ENTITY_NUMBER
        };
        if number > limit {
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

        if prefix == "v" {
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
