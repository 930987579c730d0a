//! The constants of the format, as in the kernel's `uapi/linux/btf.h`.

pub(crate) const MAGIC: u16 = 0xeb9f;
pub(crate) const VERSION: u8 = 1;
pub(crate) const HEADER_SIZE: u32 = 24;
/// Where the headers of `.BTF` and `.BTF.ext` begin to give the offset and size of each part.
pub(crate) const PLACES_OFFSET: usize = 8;

pub(crate) const MAX_TYPES: usize = 0xf_ffff;
pub(crate) const MAX_STRING_BYTES: usize = 0xff_ffff;
/// Kernels before 7.2 take 16 of these bits.
pub(crate) const MAX_ITEMS: usize = 0xff_ffff;
/// Not the format's limit. Many types may share one string, and each gets a copy when it is read.
pub(crate) const MAX_NAME: usize = 4096;

pub(crate) const KIND_SHIFT: u32 = 24;
pub(crate) const KIND_FLAG: u32 = 1 << 31;
/// In a struct with the kind flag, a member's offset word has its bitfield size from this bit up.
pub(crate) const BITFIELD_SHIFT: u32 = 24;

pub(crate) const INT_SIGNED: u32 = 1;
pub(crate) const INT_CHAR: u32 = 2;
pub(crate) const INT_BOOL: u32 = 4;

pub(crate) mod kind {
    pub(crate) const INT: u32 = 1;
    pub(crate) const PTR: u32 = 2;
    pub(crate) const ARRAY: u32 = 3;
    pub(crate) const STRUCT: u32 = 4;
    pub(crate) const UNION: u32 = 5;
    pub(crate) const ENUM: u32 = 6;
    pub(crate) const FWD: u32 = 7;
    pub(crate) const TYPEDEF: u32 = 8;
    pub(crate) const VOLATILE: u32 = 9;
    pub(crate) const CONST: u32 = 10;
    pub(crate) const RESTRICT: u32 = 11;
    pub(crate) const FUNC: u32 = 12;
    pub(crate) const FUNC_PROTO: u32 = 13;
    pub(crate) const VAR: u32 = 14;
    pub(crate) const DATASEC: u32 = 15;
    pub(crate) const FLOAT: u32 = 16;
    pub(crate) const DECL_TAG: u32 = 17;
    pub(crate) const TYPE_TAG: u32 = 18;
    pub(crate) const ENUM64: u32 = 19;
}
