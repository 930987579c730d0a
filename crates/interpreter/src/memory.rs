//! Memory as separate regions. An address is a region's number above a signed 32-bit offset.

use std::ops::Range;

use cranelift_bpf_asm::{Endianness, Size};

use crate::arena::Pages;
use crate::{Access, Cause, MapId};

pub(crate) const FRAME_BYTES: usize = 512;
pub(crate) const MAX_FRAMES: usize = 16;
/// Offsets are signed, so that a pointer just before a region still belongs to it.
pub(crate) const MAX_REGION_BYTES: usize = i32::MAX as usize;
/// No field of a kernel struct is taken to lie further from its start.
pub(crate) const MAX_OBJECT_BYTES: u64 = 1 << 16;
/// About what it costs to keep a key, a value or a record, besides its bytes.
const ITEM_BYTES: u64 = 128;

// Region 0 is never used: null and every 32-bit number point to nothing.
pub(crate) const CODE: u64 = 1 << 32;
pub(crate) const CONTEXT: u64 = 2 << 32;
pub(crate) const PACKET: u64 = 3 << 32;
const FIRST_FRAME: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A pointer that cannot be followed, or none at all.
    #[default]
    Opaque,
    Map(MapId),
    Stack,
    Packet,
    Buffer,
    Kernel,
    User,
    MapKey,
    MapValue,
    Record,
}

/// Where a probe looks. A plain buffer is in both spaces.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    Any,
    Kernel,
    User,
}

#[derive(Default)]
pub(crate) struct Region {
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// The accessible part of `bytes` starts here. Only a packet has room before it.
    pub start: usize,
    pub writable: bool,
}

impl Region {
    fn name(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Opaque | Kind::Map(_) => None,
            Kind::Stack => Some("the stack"),
            Kind::Packet => Some("the packet"),
            Kind::Buffer => Some("a buffer"),
            Kind::Kernel => Some("a kernel object"),
            Kind::User => Some("user memory"),
            Kind::MapKey => Some("a map key"),
            Kind::MapValue => Some("a map value"),
            Kind::Record => Some("a ring-buffer record"),
        }
    }

    /// Where a programmer counts offsets from.
    fn origin(&self) -> i64 {
        match self.kind {
            Kind::Stack => FRAME_BYTES as i64,
            _ => self.start as i64,
        }
    }
}

/// A region's number and an offset in it.
#[inline]
pub(crate) fn split(address: u64) -> (usize, i64) {
    let offset = i64::from(address as i32);
    ((address.wrapping_sub(offset as u64) >> 32) as usize, offset)
}

/// All that a program can point to: stacks, the packet, map values and the host's buffers.
pub struct Memory {
    endianness: Endianness,
    regions: Vec<Region>,
    unused: Vec<usize>,
    /// The bytes that count towards the limit in the settings.
    pub(crate) charged: u64,
    pub(crate) arena: Option<Box<Pages>>,
}

impl Memory {
    pub(crate) fn new(endianness: Endianness) -> Self {
        let mut regions = Vec::with_capacity(32);
        regions.resize_with(FIRST_FRAME + MAX_FRAMES, Region::default);
        Self {
            endianness,
            regions,
            unused: Vec::new(),
            charged: 0,
            arena: None,
        }
    }

    /// The machine's byte order.
    pub fn endianness(&self) -> Endianness {
        self.endianness
    }

    /// Makes a buffer that programs can read and write, and gives its address.
    ///
    /// Only the first 2 GiB of a buffer have addresses.
    pub fn allocate(&mut self, bytes: Vec<u8>) -> u64 {
        self.add(Kind::Buffer, bytes, true)
    }

    /// Makes a buffer that can only be read, and gives its address.
    pub fn allocate_read_only(&mut self, bytes: Vec<u8>) -> u64 {
        self.add(Kind::Buffer, bytes, false)
    }

    /// Makes an object of the kernel's, and gives its address. Programs can load from it and
    /// probe it as kernel memory. Only [`initialize`](Self::initialize) changes it.
    pub fn allocate_kernel(&mut self, bytes: Vec<u8>) -> u64 {
        self.add(Kind::Kernel, bytes, false)
    }

    /// Makes memory of the current process, and gives its address. Programs reach it only through
    /// the helpers that read user memory. Only [`initialize`](Self::initialize) changes it.
    pub fn allocate_user(&mut self, bytes: Vec<u8>) -> u64 {
        self.add(Kind::User, bytes, false)
    }

    /// Takes back the buffer that `address` points into, if there is one, and gives its bytes.
    pub fn free(&mut self, address: u64) -> Option<Vec<u8>> {
        matches!(self.kind(address), Kind::Buffer | Kind::Kernel | Kind::User)
            .then(|| self.remove(address))
    }

    /// The `len` bytes at `address`.
    #[inline]
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8], Cause> {
        match self.locate(address, len, Access::Read) {
            Some((number, range)) => Ok(&self.regions[number].bytes[range]),
            None if len == 0 => Ok(&[]),
            None => Err(self.refusal(address, len, Access::Read)),
        }
    }

    /// The bytes from `address` up to the next zero.
    pub fn read_string(&self, address: u64) -> Result<&[u8], Cause> {
        let rest = self.rest(address);
        match rest.iter().position(|&byte| byte == 0) {
            Some(len) => Ok(&rest[..len]),
            None => Err(self.refusal(address, rest.len() + 1, Access::Read)),
        }
    }

    /// Puts `bytes` at `address`.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Cause> {
        self.slice_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Puts `bytes` at `address`, even if the memory there is read-only.
    pub fn initialize(&mut self, address: u64, bytes: &[u8]) -> Result<(), Cause> {
        self.read(address, bytes.len())?;
        if let Some((number, range)) = self.locate(address, bytes.len(), Access::Read) {
            self.regions[number].bytes[range].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// The number at `address`, in the machine's byte order, zero-extended.
    #[inline]
    pub fn load(&self, address: u64, size: Size) -> Result<u64, Cause> {
        let bytes = self.read(address, size.bytes() as usize)?;
        Ok(to_number(bytes, self.endianness))
    }

    /// Puts the low bytes of `value` at `address`, in the machine's byte order.
    #[inline]
    pub fn store(&mut self, address: u64, size: Size, value: u64) -> Result<(), Cause> {
        let endianness = self.endianness;
        put_number(
            self.slice_mut(address, size.bytes() as usize)?,
            value,
            endianness,
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn slice_mut(&mut self, address: u64, len: usize) -> Result<&mut [u8], Cause> {
        match self.locate(address, len, Access::Write) {
            Some((number, range)) => Ok(&mut self.regions[number].bytes[range]),
            None if len == 0 => Ok(&mut []),
            None => Err(self.refusal(address, len, Access::Write)),
        }
    }

    /// The bytes that a program passes to a helper.
    pub(crate) fn input(&self, address: u64, len: usize) -> Result<&[u8], Cause> {
        match self.kind(address) {
            Kind::User => Err(Cause::UserMemory(address)),
            _ => self.read(address, len),
        }
    }

    /// All that can be read from `address` on, unless it lies outside `space`.
    pub(crate) fn probe(&self, address: u64, space: Space) -> Option<&[u8]> {
        let kind = self.kind(address);
        let is_inside = match space {
            Space::Any => true,
            Space::Kernel => kind != Kind::User && address > u32::MAX.into(),
            Space::User => matches!(kind, Kind::User | Kind::Buffer | Kind::Opaque),
        };
        is_inside.then(|| self.rest(address))
    }

    /// All that can be read from `address` on.
    fn rest(&self, address: u64) -> &[u8] {
        self.locate(address, 0, Access::Read)
            .map_or(&[], |(number, range)| {
                &self.regions[number].bytes[range.start..]
            })
    }

    #[inline]
    fn locate(&self, address: u64, len: usize, access: Access) -> Option<(usize, Range<usize>)> {
        let (number, offset) = split(address);
        let region = self.regions.get(number)?;
        let start = usize::try_from(offset).ok()?;
        let end = start.checked_add(len)?;
        let allowed = access == Access::Read || region.writable;
        (allowed && start >= region.start && end <= region.bytes.len())
            .then_some((number, start..end))
    }

    #[cold]
    fn refusal(&self, address: u64, len: usize, access: Access) -> Cause {
        let (number, offset) = split(address);
        let len = len as u64;
        let named = self
            .regions
            .get(number)
            .and_then(|region| Some((region, region.name()?)));
        let Some((region, name)) = named else {
            return Cause::NotAPointer {
                access,
                address,
                len,
            };
        };
        if access == Access::Write && !region.writable {
            return Cause::ReadOnly { region: name };
        }
        let origin = region.origin();
        let bounds = region.start as i64 - origin..region.bytes.len() as i64 - origin;
        Cause::OutOfBounds {
            access,
            region: name,
            offset: offset - origin,
            len,
            bounds,
        }
    }

    /// Counts an item of `len` bytes towards the limit.
    pub(crate) fn charge(&mut self, len: usize) {
        self.charged += len as u64 + ITEM_BYTES;
    }

    pub(crate) fn release(&mut self, len: usize) {
        self.charged -= len as u64 + ITEM_BYTES;
    }

    pub(crate) fn map_at(&self, address: u64) -> Result<MapId, Cause> {
        match (self.kind(address), split(address)) {
            (Kind::Map(id), (_, 0)) => Ok(id),
            _ => Err(Cause::BadArgument {
                expected: "a map",
                found: address,
            }),
        }
    }

    pub(crate) fn add(&mut self, kind: Kind, bytes: Vec<u8>, writable: bool) -> u64 {
        let number = self.unused.pop().unwrap_or_else(|| {
            self.regions.push(Region::default());
            self.regions.len() - 1
        });
        self.regions[number] = Region {
            kind,
            bytes,
            start: 0,
            writable,
        };
        (number as u64) << 32
    }

    pub(crate) fn remove(&mut self, address: u64) -> Vec<u8> {
        self.unused.push(split(address).0);
        std::mem::take(self.region_mut(address)).bytes
    }

    #[inline]
    pub(crate) fn kind(&self, address: u64) -> Kind {
        self.regions
            .get(split(address).0)
            .map_or(Kind::Opaque, |region| region.kind)
    }

    /// The region of an address that the interpreter itself made.
    pub(crate) fn region(&self, address: u64) -> &Region {
        &self.regions[split(address).0]
    }

    pub(crate) fn region_mut(&mut self, address: u64) -> &mut Region {
        &mut self.regions[split(address).0]
    }

    /// Opens the stack of the frame at `depth`. Gives the frame pointer and the stack's bytes.
    pub(crate) fn open_frame(&mut self, depth: usize) -> (u64, &mut [u8]) {
        let number = FIRST_FRAME + depth;
        let region = &mut self.regions[number];
        region.kind = Kind::Stack;
        region.writable = true;
        region.bytes.resize(FRAME_BYTES, 0);
        (
            (number as u64) << 32 | FRAME_BYTES as u64,
            &mut region.bytes,
        )
    }

    pub(crate) fn close_frame(&mut self, depth: usize) {
        let region = &mut self.regions[FIRST_FRAME + depth];
        region.kind = Kind::Opaque;
        region.bytes.clear();
    }
}

/// The number in up to eight bytes.
#[inline]
pub(crate) fn to_number(bytes: &[u8], endianness: Endianness) -> u64 {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    match endianness {
        Endianness::Little => bytes.iter().rfold(0, append),
        Endianness::Big => bytes.iter().fold(0, append),
    }
}

/// `len` bytes that start with `value`, or with its low bytes if they are fewer than eight.
pub(crate) fn number_bytes(value: u64, len: usize, endianness: Endianness) -> Vec<u8> {
    let mut bytes = vec![0; len];
    put_number(&mut bytes[..len.min(8)], value, endianness);
    bytes
}

/// Fills up to eight bytes with the low bytes of `value`.
#[inline]
pub(crate) fn put_number(bytes: &mut [u8], value: u64, endianness: Endianness) {
    let len = bytes.len();
    match endianness {
        Endianness::Little => bytes.copy_from_slice(&value.to_le_bytes()[..len]),
        Endianness::Big => bytes.copy_from_slice(&value.to_be_bytes()[8 - len..]),
    }
}
