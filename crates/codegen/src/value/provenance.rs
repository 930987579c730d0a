//! What a register may point into: what is certain, and apart from that what is likely.
//!
//! Both rest on the verifier's own rule, that an address reaches only the object which it was
//! computed from by adding and subtracting numbers.

use std::ops::BitOr;

/// The set of all that a register may hold. Decisions about meaning may rest on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Provenance(u8);

impl BitOr for Provenance {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Provenance {
    pub(crate) const NONE: Self = Self(0);
    /// Null is one.
    pub(crate) const NUMBER: Self = Self(1);
    /// This function's frame.
    pub(crate) const STACK: Self = Self(2);
    /// Data, a map value or a record.
    pub(crate) const MEMORY: Self = Self(4);
    pub(crate) const PACKET: Self = Self(8);
    pub(crate) const SOCKET: Self = Self(16);
    pub(crate) const ARENA: Self = Self(64);
    /// Those, and the context, a caller's frame, a map, a function or an object of the kernel.
    pub(crate) const ANY: Self = Self(127);

    pub(crate) fn may_be(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    /// Whether an access through it can only reach `kinds`.
    pub(crate) fn points_only_into(self, kinds: Self) -> bool {
        let pointers = self.without(Self::NUMBER);
        pointers != Self::NONE && pointers.without(kinds) == Self::NONE
    }

    fn without(self, kinds: Self) -> Self {
        Self(self.0 & !kinds.0)
    }

    /// What it becomes when `offset` is added or subtracted, where that is a number. The verifier
    /// allows no arithmetic on a socket.
    fn moved_by(self, offset: Self) -> Self {
        if offset.may_be(Self::NUMBER) {
            self.without(Self::SOCKET)
        } else {
            Self::NONE
        }
    }

    fn or_any(self) -> Self {
        if self == Self::NONE { Self::ANY } else { self }
    }

    pub(crate) fn sum(self, other: Self) -> Self {
        (self.moved_by(other) | other.moved_by(self)).or_any()
    }

    pub(crate) fn difference(self, other: Self) -> Self {
        let distance = if other == Self::NUMBER {
            Self::NONE
        } else {
            Self::NUMBER
        };
        (self.moved_by(other) | distance).or_any()
    }
}

/// What the verifier probably takes a register for, if it is a pointer at all. This chooses among
/// forms that are all correct, and nothing else may rest on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Guess {
    /// This function's frame.
    Stack,
    /// A map value or data, which takes any width and alignment.
    Memory,
    /// It was loaded as 32 bits.
    Packet,
    /// Anything but the context.
    NotContext,
    Unknown,
}

impl Guess {
    pub(crate) fn meet(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Guess::Unknown, _) | (_, Guess::Unknown) => Guess::Unknown,
            _ => Guess::NotContext,
        }
    }

    pub(crate) fn is_pointer(self) -> bool {
        matches!(self, Guess::Stack | Guess::Memory)
    }
}

/// Both, as a new register is given them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pointee {
    pub provenance: Provenance,
    pub guess: Guess,
}

impl Pointee {
    pub(crate) const UNKNOWN: Self = Self::new(Provenance::ANY, Guess::Unknown);
    pub(crate) const NUMBER: Self = Self::new(Provenance::NUMBER, Guess::Unknown);
    pub(crate) const STACK: Self = Self::new(Provenance::STACK, Guess::Stack);
    pub(crate) const DATA: Self = Self::new(Provenance::MEMORY, Guess::Memory);
    pub(crate) const ARENA: Self = Self::new(Provenance::ARENA, Guess::NotContext);
    /// What a 32-bit load gives: the context's packet fields are such loads.
    pub(crate) const WORD: Self = Self::new(
        Provenance(Provenance::NUMBER.0 | Provenance::PACKET.0),
        Guess::Packet,
    );
    /// What a lookup gives, which in a map of sockets is a socket.
    pub(crate) const LOOKUP: Self = Self::new(
        Provenance(Provenance::NUMBER.0 | Provenance::MEMORY.0 | Provenance::SOCKET.0),
        Guess::Memory,
    );
    pub(crate) const NOT_CONTEXT: Self = Self::new(Provenance::ANY, Guess::NotContext);

    pub(crate) const fn new(provenance: Provenance, guess: Guess) -> Self {
        Self { provenance, guess }
    }
}
