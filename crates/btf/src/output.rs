//! The buffers that the writers fill.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use cranelift_bpf_asm::Endianness;
use rustc_hash::FxHashMap;

use crate::wire;

/// A sequence of 32-bit words.
pub(crate) struct Words {
    pub(crate) bytes: Vec<u8>,
    endianness: Endianness,
}

impl Words {
    pub(crate) fn new(endianness: Endianness) -> Self {
        let bytes = Vec::new();
        Self { bytes, endianness }
    }

    /// Starts with the magic number and version, which `.BTF` and `.BTF.ext` share.
    pub(crate) fn with_preamble(endianness: Endianness) -> Self {
        let [first, second] = match endianness {
            Endianness::Little => wire::MAGIC.to_le_bytes(),
            Endianness::Big => wire::MAGIC.to_be_bytes(),
        };
        let bytes = vec![first, second, wire::VERSION, 0];
        Self { bytes, endianness }
    }

    pub(crate) fn put<const N: usize>(&mut self, words: [u32; N]) {
        let words = match self.endianness {
            Endianness::Little => words.map(u32::to_le_bytes),
            Endianness::Big => words.map(u32::to_be_bytes),
        };
        self.bytes.extend_from_slice(words.as_flattened());
    }

    pub(crate) fn size(&self) -> u32 {
        self.bytes.len() as u32
    }
}

/// The string table, which holds each string once.
pub(crate) struct Strings<'a> {
    pub(crate) bytes: Vec<u8>,
    offsets: FxHashMap<Cow<'a, str>, u32>,
}

impl<'a> Strings<'a> {
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self {
            bytes: vec![0],
            offsets: FxHashMap::with_capacity_and_hasher(count, Default::default()),
        }
    }

    /// The offset of `text`. A NUL would end it early, and becomes U+FFFD.
    pub(crate) fn offset(&mut self, text: impl Into<Cow<'a, str>>) -> u32 {
        let text = text.into();
        if text.is_empty() {
            return 0;
        }
        match self.offsets.entry(text) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let offset = self.bytes.len() as u32;
                match entry.key() {
                    text if text.contains('\0') => {
                        self.bytes.extend(text.replace('\0', "\u{fffd}").bytes());
                    }
                    text => self.bytes.extend_from_slice(text.as_bytes()),
                }
                self.bytes.push(0);
                *entry.insert(offset)
            }
        }
    }
}
