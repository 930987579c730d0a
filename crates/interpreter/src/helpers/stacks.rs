//! The helpers that give the call stacks of the environment.

use super::{Args, EEXIST, EFAULT, EINVAL, EOPNOTSUPP, Returned, length};
use crate::maps::index_key;
use crate::memory::put_number;
use crate::random::Random;
use crate::{Machine, MapKind};

const SKIP_MASK: u64 = 0xff;
const BPF_F_USER_STACK: u64 = 1 << 8;
const BPF_F_FAST_STACK_CMP: u64 = 1 << 9;
const BPF_F_REUSE_STACKID: u64 = 1 << 10;
const BPF_F_USER_BUILD_ID: u64 = 1 << 11;
/// A flag of the map.
const BPF_F_STACK_BUILD_ID: u32 = 1 << 5;

/// The default of `kernel.perf_event_max_stack`.
const MAX_DEPTH: usize = 127;
/// A `struct bpf_stack_build_id`, which starts with a status and ends with the address.
const BUILD_ID_BYTES: usize = 32;
const BPF_STACK_BUILD_ID_IP: u64 = 2;

impl Machine {
    /// As in Linux an id comes from a hash, but two stacks collide only when the map is full.
    pub(super) fn get_stackid(&mut self, [_, map, flags, ..]: Args) -> Returned {
        let id = self.map_argument(map, |kind| kind == MapKind::STACK_TRACE)?;
        if flags & !(SKIP_MASK | BPF_F_USER_STACK | BPF_F_FAST_STACK_CMP | BPF_F_REUSE_STACKID) != 0
        {
            return Ok(EINVAL);
        }
        let spec = self.maps[id.0].spec;
        let mut value = vec![0; spec.value_size as usize];
        let Some(frames @ [_, ..]) = self.frames(flags) else {
            return Ok(EFAULT);
        };
        self.put_frames(frames, spec.flags & BPF_F_STACK_BUILD_ID != 0, &mut value);
        let hash = value
            .iter()
            .fold(0, |hash, &byte| Random(hash ^ u64::from(byte)).next());
        let count = u64::from(spec.max_entries);
        let mut ids = (0..count).map(|step| (hash % count + step) % count);
        let first = ids
            .clone()
            .next()
            .filter(|_| flags & BPF_F_REUSE_STACKID != 0);
        let is_suitable = |&candidate: &u64| {
            let key = index_key(candidate as u32, &self.memory);
            self.map(id).get(&key).is_none_or(|stored| stored == value)
        };
        let Some(chosen) = ids.find(is_suitable).or(first) else {
            return Ok(EEXIST);
        };
        let key = index_key(chosen as u32, &self.memory);
        Ok(self.map(id).set(&key, &value).map_or(EEXIST, |()| chosen))
    }

    pub(super) fn get_stack(&mut self, [_, to, len, flags, _]: Args) -> Returned {
        self.copy_stack(true, to, len, flags)
    }

    pub(super) fn get_task_stack(&mut self, [task, to, len, flags, _]: Args) -> Returned {
        let is_current = task == self.current_task();
        self.copy_stack(is_current, to, len, flags)
    }

    /// A task other than the current one has an empty kernel stack.
    fn copy_stack(&mut self, is_current: bool, to: u64, len: u64, flags: u64) -> Returned {
        let mut bytes = vec![0; self.memory.slice_mut(to, length(len))?.len()];
        let (is_user, has_build_ids) = (
            flags & BPF_F_USER_STACK != 0,
            flags & BPF_F_USER_BUILD_ID != 0,
        );
        let is_valid = flags & !(SKIP_MASK | BPF_F_USER_STACK | BPF_F_USER_BUILD_ID) == 0
            && (is_user || !has_build_ids)
            && bytes.len().is_multiple_of(frame_bytes(has_build_ids));
        let result = match self.frames(flags) {
            _ if !is_valid => EINVAL,
            _ if !is_current && is_user => EOPNOTSUPP,
            _ if !is_current => 0,
            Some(frames) => self.put_frames(frames, has_build_ids, &mut bytes) as u64,
            None => EFAULT,
        };
        self.memory.write(to, &bytes).map(|()| result)
    }

    /// The stack that `flags` choose, unless they skip more frames than it has.
    fn frames(&self, flags: u64) -> Option<&[u64]> {
        let stack = match flags & BPF_F_USER_STACK {
            0 => &self.environment.kernel_stack,
            _ => &self.environment.user_stack,
        };
        stack.get((flags & SKIP_MASK) as usize..stack.len().min(MAX_DEPTH))
    }

    /// Gives the bytes written. No build id is known, so a frame falls back to its address.
    fn put_frames(&self, frames: &[u64], has_build_ids: bool, to: &mut [u8]) -> usize {
        let (size, endianness) = (frame_bytes(has_build_ids), self.memory.endianness());
        for (place, &address) in to.chunks_exact_mut(size).zip(frames) {
            if has_build_ids {
                put_number(&mut place[..4], BPF_STACK_BUILD_ID_IP, endianness);
            }
            put_number(&mut place[size - 8..], address, endianness);
        }
        size * frames.len().min(to.len() / size)
    }
}

fn frame_bytes(has_build_ids: bool) -> usize {
    if has_build_ids { BUILD_ID_BYTES } else { 8 }
}
