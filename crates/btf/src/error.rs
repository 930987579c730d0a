//! What can go wrong.

use crate::TypeId;

/// A fault in BTF, or in a question asked of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not BTF.
    #[error("malformed BTF at byte {offset}: {cause}")]
    Malformed {
        /// Where in the bytes.
        offset: usize,
        /// The cause, in words.
        cause: String,
    },
    /// No type has this id.
    #[error("there is no BTF type {0}")]
    UnknownId(TypeId),
    /// A type cannot be written, or does not suit its use.
    #[error("BTF type {id} ({description}) {cause}")]
    BadType {
        /// The type.
        id: TypeId,
        /// Its kind and name.
        description: String,
        /// The cause, in words.
        cause: String,
    },
    /// No type of the wanted kind has this name.
    #[error("the BTF has no {kind} named `{name}`")]
    NotFound {
        /// The kind.
        kind: &'static str,
        /// The name.
        name: String,
    },
    /// A field path, an enumerator's name or an access string leads nowhere.
    #[error("cannot follow `{path}` from {root}: {cause}")]
    BadPath {
        /// The kind and name of the type at which it starts.
        root: String,
        /// The path.
        path: String,
        /// The cause, in words.
        cause: String,
    },
    /// A value does not suit its type.
    #[error("bad value for {place}: {cause}")]
    BadValue {
        /// The field's path, or the type.
        place: String,
        /// The cause, in words.
        cause: String,
    },
    /// Several of the target's types suit a CO-RE relocation, and they give different values.
    #[error("the target has several types named `{name}`, and {first} and {second} disagree")]
    Ambiguous {
        /// Their name.
        name: String,
        /// One of them.
        first: TypeId,
        /// Another.
        second: TypeId,
    },
    /// Information about code cannot be written.
    #[error("in section `{section}`, at slot {slot}: {cause}")]
    BadCode {
        /// The ELF section.
        section: String,
        /// The instruction.
        slot: u32,
        /// The cause, in words.
        cause: &'static str,
    },
    /// The whole is beyond a limit of the format.
    #[error("the BTF has too many {0}")]
    TooLarge(&'static str),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
