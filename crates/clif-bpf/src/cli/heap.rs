//! Asks for huge pages. Without them, a quarter of the time for a large file goes to page faults.

use libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, MADV_HUGEPAGE, c_int};

const HUGE_PAGE: usize = 2 << 20;

/// The most that glibc will serve from its heap at once.
const MOST_BYTES: usize = 32 << 20;

/// About how much memory a byte of CLIF text comes to need.
const BYTES_FOR_A_BYTE: u64 = 48;

/// Grows the heap for a file of this size, and keeps it. If the system declines, nothing is lost.
#[allow(unsafe_code, reason = "calls of the C library")]
pub fn prepare_for(file_bytes: u64) {
    let wanted = file_bytes.saturating_mul(BYTES_FOR_A_BYTE);
    let bytes = wanted.min((MOST_BYTES - HUGE_PAGE) as u64) as usize;
    if bytes < 2 * HUGE_PAGE {
        return;
    }
    // SAFETY: these only change when malloc maps and returns memory.
    unsafe {
        libc::mallopt(M_MMAP_THRESHOLD, MOST_BYTES as c_int);
        libc::mallopt(M_TRIM_THRESHOLD, c_int::MAX);
    }
    let mut room = Vec::<u8>::with_capacity(bytes);
    let skipped = room.as_ptr().align_offset(HUGE_PAGE);
    let pages = &mut room.spare_capacity_mut()[skipped..];
    // SAFETY: the range is ours, and the advice leaves its contents alone.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), MADV_HUGEPAGE) };
}
