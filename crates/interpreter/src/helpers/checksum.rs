//! The helpers for the Internet checksum. Sums are in the machine's byte order, as in Linux.

use super::packet::part;
use super::{Args, EFAULT, EINVAL, Returned, length};
use crate::Machine;
use crate::context::ContextKind::Skb;
use crate::memory::{put_number, to_number};

const FIELD_SIZE_MASK: u64 = 0xf;
const BPF_F_PSEUDO_HDR: u64 = 1 << 4;
const BPF_F_MARK_MANGLED_0: u64 = 1 << 5;
const BPF_F_MARK_ENFORCE: u64 = 1 << 6;
const BPF_F_IPV6: u64 = 1 << 7;
const L4_FLAGS: u64 =
    FIELD_SIZE_MASK | BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0 | BPF_F_MARK_ENFORCE | BPF_F_IPV6;
const MAX_DIFF_BYTES: u64 = 512;

impl Machine {
    pub(super) fn csum_diff(&mut self, [from, from_len, to, to_len, seed]: Args) -> Returned {
        let from = self.memory.input(from, length(from_len))?;
        let to = self.memory.input(to, length(to_len))?;
        if !(from_len | to_len).is_multiple_of(4) || from_len + to_len > MAX_DIFF_BYTES {
            return Ok(EINVAL);
        }
        let word = |bytes| to_number(bytes, self.memory.endianness()) as u32;
        let words = from
            .chunks(4)
            .map(|bytes| !word(bytes))
            .chain(to.chunks(4).map(word));
        Ok(words.fold(seed as u32, add).into())
    }

    pub(super) fn l3_csum_replace(&mut self, args @ [.., flags]: Args) -> Returned {
        if flags & !FIELD_SIZE_MASK != 0 {
            Ok(EINVAL)
        } else {
            self.l4_csum_replace(args)
        }
    }

    pub(super) fn l4_csum_replace(&mut self, [context, offset, from, to, flags]: Args) -> Returned {
        let endianness = self.memory.endianness();
        let field = part(self.packet_data(Skb, context)?, offset, 2);
        if flags & !L4_FLAGS != 0 {
            return Ok(EINVAL);
        }
        let Some(field) = field.filter(|_| offset.is_multiple_of(2) && offset as u32 <= 0xffff)
        else {
            return Ok(EFAULT);
        };
        let old = to_number(field, endianness) as u16;
        // To UDP, a checksum of zero means that there is none.
        let zero_is_special = flags & BPF_F_MARK_MANGLED_0 != 0;
        if zero_is_special && old == 0 && flags & BPF_F_MARK_ENFORCE == 0 {
            return Ok(0);
        }
        let difference = match flags & FIELD_SIZE_MASK {
            0 if from == 0 => to as u32,
            2 => add((!from as u16).into(), (to as u16).into()),
            4 => add(!from as u32, to as u32),
            _ => return Ok(EINVAL),
        };
        let new = match !fold(add((!old).into(), difference)) {
            0 if zero_is_special => 0xffff,
            new => new,
        };
        put_number(field, new.into(), endianness);
        Ok(0)
    }
}

/// Ones' complement addition.
fn add(a: u32, b: u32) -> u32 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u32::from(carry)
}

fn fold(sum: u32) -> u16 {
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}
