//! Values of BTF types.

mod codec;

use std::fmt;

/// A value of a BTF type, as [`Btf::decode`](crate::Btf::decode) gives it and
/// [`Btf::encode`](crate::Btf::encode) takes it.
///
/// ```
/// use cranelift_bpf_btf::{Btf, Datum, Endianness, Int, IntEncoding, Type};
///
/// let mut btf = Btf::new();
/// let char = btf.add(Type::Int(Int::new("char", 1, IntEncoding::Signed)));
/// let (int, comm) = (btf.signed(4), btf.array(char, 16));
/// let event = btf.structure("event", &[("pid", int), ("comm", comm)])?;
///
/// let datum = Datum::fields([("pid", 5.into()), ("comm", "bash".into())]);
/// let bytes = btf.encode(event, &datum, Endianness::Little)?;
/// let decoded = btf.decode(event, &bytes, Endianness::Little)?;
/// assert_eq!(decoded.to_string(), r#"{pid: 5, comm: "bash"}"#);
/// # Ok::<(), cranelift_bpf_btf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Datum {
    /// An integer, a `bool`, a pointer, or an enum's value that has no name.
    Int(i128),
    /// An unsigned integer of 2^127 or more.
    Wide(u128),
    /// A floating-point number.
    Float(f64),
    /// An enum's value, with its name.
    Enumerator(String, i128),
    /// An array of `char` that holds UTF-8, less the zeros at its end. To `encode`, it may also
    /// be an enumerator's name.
    Text(String),
    /// Any other array of bytes. To `encode`, it may also be the bytes of any type of its size.
    Bytes(Vec<u8>),
    /// Any other array.
    List(Vec<Datum>),
    /// A struct or union. The members of an anonymous member count as its parent's.
    Fields(Vec<(String, Datum)>),
}

impl Datum {
    /// A struct with these fields.
    pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Datum)>) -> Self {
        let owned = |(name, value): (&str, _)| (name.to_owned(), value);
        Self::Fields(fields.into_iter().map(owned).collect())
    }

    /// The field with this name.
    pub fn get(&self, name: &str) -> Option<&Datum> {
        let Self::Fields(fields) = self else {
            return None;
        };
        let field = fields.iter().find(|field| field.0 == name);
        field.map(|field| &field.1)
    }

    /// The value of an integer or an enumerator.
    pub fn as_int(&self) -> Option<i128> {
        match *self {
            Self::Int(value) | Self::Enumerator(_, value) => Some(value),
            _ => None,
        }
    }

    /// An enumerator's name, or an array of bytes up to its first zero if that much is UTF-8.
    pub fn as_text(&self) -> Option<&str> {
        let bytes = match self {
            Self::Text(text) | Self::Enumerator(text, _) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            _ => return None,
        };
        str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()
    }
}

macro_rules! from_integers {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Datum {
            fn from(value: $ty) -> Self {
                Self::Int(value as i128)
            }
        }
    )*};
}
from_integers!(
    bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, i128, isize
);

impl From<u128> for Datum {
    fn from(value: u128) -> Self {
        i128::try_from(value).map_or(Self::Wide(value), Self::Int)
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Datum {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Wide(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Enumerator(name, _) => f.write_str(name),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Bytes(bytes) => write!(f, "{bytes:?}"),
            Self::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Fields(fields) => {
                f.write_str("{")?;
                for (index, (name, value)) in fields.iter().enumerate() {
                    write!(f, "{}{name}: {value}", comma(index))?;
                }
                f.write_str("}")
            }
        }
    }
}
