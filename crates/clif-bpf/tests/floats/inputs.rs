//! Operands that are random, and often at or near a boundary.

use fastrand::Rng;

/// Some low bits: random ones, or the runs and lone bits that make ties and long carries.
fn pattern(rng: &mut Rng, bits: u32) -> u128 {
    let run = |rng: &mut Rng| u128::MAX << rng.u32(..bits);
    let pattern = match rng.u8(..9) {
        0 => 0,
        1 => run(rng),
        2 => run(rng) ^ run(rng),
        3 => 1 << rng.u32(..bits) | 1 << rng.u32(..bits),
        4 => rng.u128(..) & run(rng),
        5 => rng.u128(..) & !run(rng),
        _ => rng.u128(..),
    };
    let pattern = if rng.u8(..4) == 0 { !pattern } else { pattern };
    pattern & mask(bits)
}

pub fn mask(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

fn nudged(rng: &mut Rng, value: u128) -> u128 {
    value.wrapping_add_signed(rng.i128(-2..=2))
}

pub fn integer(rng: &mut Rng, bits: u32) -> u128 {
    let value = pattern(rng, bits) >> (rng.u32(..bits) * rng.u32(..2));
    let value = if rng.bool() { !value } else { value };
    nudged(rng, value) & mask(bits)
}

/// Half of the time it is related to `other`, so that the two cancel or overlap.
pub fn float(rng: &mut Rng, bits: u32, other: Option<u128>) -> u128 {
    let places = if bits == 32 { 23 } else { 52 };
    let top = (1 << (bits - 1 - places)) - 1;
    let (bias, reach) = (top / 2, i128::from(places) + 4);
    let sign = rng.u128(..2) << (bits - 1);
    let exponent = match (rng.u8(..16), other) {
        (0..2, Some(other)) => return (nudged(rng, other) ^ sign) & mask(bits),
        (2..5, Some(other)) => (other >> places) as i128 % (top + 1) + rng.i128(-2..=2),
        (5..8, Some(other)) => {
            (other >> places) as i128 % (top + 1) + rng.i128(-2 * reach..=2 * reach)
        }
        _ => match rng.u8(..12) {
            0 => [0, 0, 1, top - 1, top][rng.usize(..5)],
            1 => rng.i128(0..reach),
            2 => top - rng.i128(0..reach),
            3 | 4 => bias + rng.i128(-3..reach),
            5 => bias + [0, 8, 16, 32, 64, 128][rng.usize(..6)] - rng.i128(0..=2),
            // Where an `f32` underflows, and where a square does either that or overflows.
            6 => bias - rng.i128(124..153),
            7 => bias + [-bias, bias][rng.usize(..2)] / 2 - rng.i128(-2..reach / 2),
            _ => rng.i128(0..=top),
        },
    };
    sign | (exponent.clamp(0, top) as u128) << places | pattern(rng, places)
}
