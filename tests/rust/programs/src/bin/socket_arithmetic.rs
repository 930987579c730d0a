//! Works out figures from the bytes of a packet, in integers of each width.

#![no_std]
#![no_main]

use aya_ebpf::{
    check_bounds_signed,
    macros::{map, socket_filter},
    maps::Array,
    programs::SkBuffContext,
};

const PRIMES: [u16; 8] = [2, 3, 5, 7, 11, 13, 17, 19];

#[map]
static FIGURES: Array<u64> = Array::with_max_entries(16, 0);

#[inline(never)]
fn mix(index: u32, value: u64) {
    if let Some(figure) = FIGURES.get_ptr_mut(index) {
        unsafe { *figure = (*figure).rotate_left(7) ^ value };
    }
}

#[socket_filter]
pub fn measure(ctx: SkBuffContext) -> i64 {
    let Ok(bytes) = ctx.load::<[u8; 16]>(10) else {
        return 0;
    };
    let wide = u128::from_be_bytes(bytes);
    let (high, low) = ((wide >> 64) as u64, wide as u64);
    mix(0, wide.count_ones().into());
    mix(1, (high.leading_zeros() + low.trailing_zeros()).into());
    mix(2, (wide.wrapping_add(u128::from(low) << 9) >> 61) as u64);
    mix(3, high.saturating_add(low << 8));
    mix(4, (low as i32).unsigned_abs().into());
    mix(5, (high as i16).clamp(-100, 1000) as u64);
    mix(6, (high as u32).reverse_bits().into());
    mix(7, high.cmp(&low) as u64);
    mix(
        8,
        (high as u32)
            .checked_add(ctx.len() << 26)
            .map_or(1, u64::from),
    );
    mix(
        9,
        bytes
            .iter()
            .zip(PRIMES)
            .map(|(&byte, prime)| u64::from(byte) * u64::from(prime))
            .sum(),
    );
    mix(10, PRIMES[usize::from(bytes[5] & 7)].into());
    mix(
        11,
        u64::from(ctx.len()).next_power_of_two() + high.abs_diff(low) / 1000,
    );
    mix(12, (bytes[2] as i8).saturating_sub(bytes[6] as i8) as u64);
    mix(
        13,
        bytes
            .iter()
            .rev()
            .fold(0u8, |sum, byte| sum.wrapping_mul(31) ^ byte)
            .into(),
    );
    mix(14, check_bounds_signed(i64::from(ctx.len()), 40, 60).into());
    ctx.len().min(48).into()
}

programs::license!();
