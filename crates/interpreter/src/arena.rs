//! An arena. As in Linux, a program's pointer into it is the lower half of user space's address.

use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_bpf_asm::{AddressSpace, Size};

use crate::memory::{Kind, put_number, to_number};
use crate::{Cause, MapError, Memory};

const PAGE: u64 = 4096;
const WINDOW: u64 = 1 << 32;
/// An instruction's offset reaches this far on each side of the window.
const GUARD: u64 = 1 << 15;
/// `BPF_F_NO_USER_CONV`: a cast to user space leaves the upper half zero.
const NO_USER_CONV: u32 = 1 << 18;

/// Places are offsets from `start`.
pub(crate) struct Pages {
    start: u64,
    size: u64,
    flags: u32,
    /// The end of each run of free pages, by its start.
    free: BTreeMap<u64, u64>,
    /// Where in memory each page is that has been written. Other allocated pages hold zeros.
    written: BTreeMap<u64, u64>,
    /// The pages below this are parts of one buffer, which holds the variables.
    variables_end: u64,
    faults: u64,
}

impl Pages {
    fn offset(&self, address: u64) -> u64 {
        (address as u32).wrapping_sub(self.start as u32).into()
    }

    /// The run of free pages that holds `offset`.
    fn free_run(&self, offset: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.free.range(..=offset).next_back()?;
        (offset < end).then_some(start..end)
    }

    /// The offset that a pointer leads to, if a page is there.
    fn locate(&self, pointer: u64) -> Option<u64> {
        let offset = pointer.checked_sub(self.start % WINDOW)?;
        (offset < self.size && self.free_run(offset).is_none()).then_some(offset)
    }
}

/// Access to a machine's arena. Only the lower half of an address counts.
pub struct Arena<'a> {
    memory: &'a mut Memory,
}

impl Memory {
    /// Creates the arena, with `pages` of 4,096 bytes at the address `start` in user space. If that
    /// is 0, an address is chosen. `flags` are those of its map.
    ///
    /// From now on a program's access at any 32-bit address is one to the arena.
    pub fn create_arena(&mut self, start: u64, pages: u32, flags: u32) -> Result<(), MapError> {
        let size = u64::from(pages) * PAGE;
        let start = match start {
            // A pointer to the window's first byte would be null.
            0 if size < WINDOW => (1 << 44) + PAGE,
            0 => 1 << 44,
            _ => start,
        };
        if self.arena.is_some() {
            return Err(MapError::Invalid("there can be only one arena"));
        }
        if pages == 0 || !start.is_multiple_of(PAGE) || start % WINDOW + size > WINDOW {
            let cause = "an arena must be whole pages, and not cross a multiple of 4 GiB";
            return Err(MapError::Invalid(cause));
        }
        self.arena = Some(Box::new(Pages {
            start,
            size,
            flags,
            free: BTreeMap::from([(0, size)]),
            written: BTreeMap::new(),
            variables_end: 0,
            faults: 0,
        }));
        Ok(())
    }

    /// The arena, if one was created.
    pub fn arena(&mut self) -> Result<Arena<'_>, Cause> {
        match self.arena {
            Some(_) => Ok(Arena { memory: self }),
            None => Err(Cause::NoArena),
        }
    }

    /// The arena, if a program's access at `address` is one to it.
    #[inline]
    pub(crate) fn arena_at(&mut self, address: u64) -> Option<Arena<'_>> {
        let is_near = address.wrapping_add(GUARD) < WINDOW + 2 * GUARD;
        (is_near && self.arena.is_some()).then_some(Arena { memory: self })
    }
}

impl Arena<'_> {
    fn pages(&self) -> &Pages {
        (self.memory.arena.as_ref()).expect("an `Arena` is made only if there is one")
    }

    fn pages_mut(&mut self) -> &mut Pages {
        (self.memory.arena.as_mut()).expect("an `Arena` is made only if there is one")
    }

    /// Its address in user space.
    pub fn start(&self) -> u64 {
        self.pages().start
    }

    /// How many of programs' loads and stores found no page. Such a load gives 0, and such a store
    /// does nothing. An atomic operation counts as both.
    pub fn faults(&self) -> u64 {
        self.pages().faults
    }

    /// Allocates the first pages for `bytes`, and gives a buffer's address at which the host finds
    /// them in one piece. Gives nothing if those pages are not free.
    pub fn place_variables(&mut self, mut bytes: Vec<u8>) -> Option<u64> {
        let end = (bytes.len() as u64).next_multiple_of(PAGE);
        self.allocate_pages(Some(self.start()), end / PAGE)?;
        bytes.resize(end as usize, 0);
        let buffer = self.memory.add(Kind::MapValue, bytes, true);
        let pages = self.pages_mut();
        let offsets = (0..end).step_by(PAGE as usize);
        pages.written.extend(offsets.map(|at| (at, buffer + at)));
        pages.variables_end = pages.variables_end.max(end);
        Some(buffer)
    }

    /// `bpf_arena_alloc_pages`: the address of `count` pages of zeros, at `address` or else at the
    /// lowest place that has room.
    pub fn allocate_pages(&mut self, address: Option<u64>, count: u64) -> Option<u64> {
        let pages = self.pages_mut();
        let size = count.checked_mul(PAGE).filter(|&size| size > 0)?;
        let has_room = |(&start, &end): (&u64, &u64)| (end - start >= size).then_some(start);
        let start = match address {
            Some(address) => Some(pages.offset(address)).filter(|at| at.is_multiple_of(PAGE))?,
            None => pages.free.iter().find_map(has_room)?,
        };
        let run = pages
            .free_run(start)
            .filter(|run| run.end - start >= size)?;
        pages.free.remove(&run.start);
        let rest = [(run.start, start), (start + size, run.end)].into_iter();
        pages.free.extend(rest.filter(|(start, end)| start < end));
        Some(pages.start + start)
    }

    /// `bpf_arena_free_pages`: takes back `count` pages, from the one that holds `address`.
    pub fn free_pages(&mut self, address: u64, count: u64) {
        let pages = self.pages_mut();
        let mut start = pages.offset(address) / PAGE * PAGE;
        let mut end = (start.saturating_add(count.saturating_mul(PAGE))).min(pages.size);
        if start >= end {
            return;
        }
        let written: Vec<_> = (pages.written.extract_if(start..end, |_, _| true)).collect();
        while let Some((&first, &last)) = pages.free.range(..=end).next_back()
            && last >= start
        {
            pages.free.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        pages.free.insert(start, end);
        for (offset, page) in written {
            if offset < self.pages().variables_end {
                // The page keeps its place in the variables' buffer.
                let _ = self.memory.write(page, &[0; PAGE as usize]);
                self.pages_mut().written.insert(offset, page);
            } else {
                self.memory.remove(page);
                self.memory.release(PAGE as usize);
            }
        }
    }

    /// Fills `bytes` from `address`, and tells whether all had a page. The others become zeros.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.read_at(address % WINDOW, bytes)
    }

    /// Puts `bytes` at `address`, and tells whether all had a page. The others are dropped.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.write_at(address % WINDOW, bytes)
    }

    fn read_at(&self, pointer: u64, bytes: &mut [u8]) -> bool {
        let (pages, mut is_whole) = (self.pages(), true);
        for (index, byte) in (0..).zip(bytes) {
            let offset = pages.locate(pointer.wrapping_add(index));
            is_whole &= offset.is_some();
            let place =
                offset.and_then(|at| Some(pages.written.get(&(at - at % PAGE))? + at % PAGE));
            *byte =
                (place.and_then(|place| self.memory.load(place, Size::B).ok())).unwrap_or(0) as u8;
        }
        is_whole
    }

    fn write_at(&mut self, pointer: u64, bytes: &[u8]) -> bool {
        let mut is_whole = true;
        for (index, &byte) in (0..).zip(bytes) {
            is_whole &= (self.pages().locate(pointer.wrapping_add(index))).is_some_and(|offset| {
                let place = self.backed(offset - offset % PAGE) + offset % PAGE;
                self.memory.write(place, &[byte]).is_ok()
            });
        }
        is_whole
    }

    /// Where in memory the page at `offset` is. It gets a place if it has none.
    fn backed(&mut self, offset: u64) -> u64 {
        if let Some(&page) = self.pages().written.get(&offset) {
            return page;
        }
        self.memory.charge(PAGE as usize);
        let page = (self.memory).add(Kind::MapValue, vec![0; PAGE as usize], true);
        self.pages_mut().written.insert(offset, page);
        page
    }

    /// Whether a program's access has its pages. It is counted if not.
    fn admits(&mut self, pointer: u64, size: Size) -> bool {
        let (pages, last) = (self.pages_mut(), u64::from(size.bytes()) - 1);
        let ends = [pointer, pointer.wrapping_add(last)];
        let is_whole = ends.iter().all(|&end| pages.locate(end).is_some());
        pages.faults += u64::from(!is_whole);
        is_whole
    }

    pub(crate) fn load(&mut self, pointer: u64, size: Size) -> u64 {
        let bytes = &mut [0; 8][..size.bytes() as usize];
        if self.admits(pointer, size) {
            self.read_at(pointer, bytes);
        }
        to_number(bytes, self.memory.endianness())
    }

    pub(crate) fn store(&mut self, pointer: u64, size: Size, value: u64) {
        let bytes = &mut [0; 8][..size.bytes() as usize];
        put_number(bytes, value, self.memory.endianness());
        if self.admits(pointer, size) {
            self.write_at(pointer, bytes);
        }
    }

    pub(crate) fn cast(&self, to: AddressSpace, value: u64) -> u64 {
        let (pages, pointer) = (self.pages(), value % WINDOW);
        match to {
            AddressSpace::User if pointer != 0 && pages.flags & NO_USER_CONV == 0 => {
                pages.start - pages.start % WINDOW + pointer
            }
            _ => pointer,
        }
    }
}
