//! The helpers that describe the current task and the function that is traced.

use cranelift_bpf_asm::Size;

use super::{Args, E2BIG, EAGAIN, EINVAL, EOPNOTSUPP, Returned, length};
use crate::maps::index_key;
use crate::memory::{MAX_OBJECT_BYTES, to_number};
use crate::{Machine, MapKind};

impl Machine {
    pub(super) fn current_task(&mut self) -> u64 {
        let blank = || {
            self.memory
                .allocate_kernel(vec![0; MAX_OBJECT_BYTES as usize])
        };
        match self.environment.task {
            0 => *self.blank_task.get_or_insert_with(blank),
            task => task,
        }
    }

    pub(super) fn get_ns_current_pid_tgid(
        &mut self,
        [device, inode, to, len, _]: Args,
    ) -> Returned {
        self.memory.slice_mut(to, length(len))?.fill(0);
        if len != 8 || device > u32::MAX.into() || (device, inode) != self.environment.pid_namespace
        {
            return Ok(EINVAL);
        }
        let ids = self
            .environment
            .namespace_pid_tgid
            .unwrap_or(self.environment.pid_tgid);
        self.memory.store(to, Size::W, ids)?;
        self.memory.store(to + 4, Size::W, ids >> 32).map(|()| 0)
    }

    pub(super) fn get_current_ancestor_cgroup_id(&self, [level, ..]: Args) -> u64 {
        self.cgroups().nth(level as u32 as usize).unwrap_or(0)
    }

    pub(super) fn current_task_under_cgroup(&mut self, [map, index, ..]: Args) -> Returned {
        let id = self.map_argument(map, |kind| kind == MapKind::CGROUP_ARRAY)?;
        if index as u32 >= self.maps[id.0].spec.max_entries {
            return Ok(E2BIG);
        }
        let key = index_key(index as u32, &self.memory);
        let Some(value) = self.map(id).get(&key) else {
            return Ok(EAGAIN);
        };
        let wanted = to_number(&value, self.memory.endianness()) as u32;
        Ok(self.cgroups().any(|cgroup| cgroup as u32 == wanted).into())
    }

    /// The current task's cgroups, from the root down.
    fn cgroups(&self) -> impl Iterator<Item = u64> {
        (self.environment.cgroup_ancestors.iter().copied()).chain([self.environment.cgroup_id])
    }

    pub(super) fn get_func_arg(&mut self, [context, index, to, ..]: Args) -> Returned {
        if index as u32 >= self.environment.func_arg_count {
            return Ok(EINVAL);
        }
        let value = self.load_from(word(context, index as u32), Size::DW)?;
        self.memory.store(to, Size::DW, value).map(|()| 0)
    }

    /// A context that ends with the arguments is that of an fentry program.
    pub(super) fn get_func_ret(&mut self, [context, to, ..]: Args) -> Returned {
        match self.load_from(word(context, self.environment.func_arg_count), Size::DW) {
            Ok(value) => self.memory.store(to, Size::DW, value).map(|()| 0),
            Err(_) => Ok(EOPNOTSUPP),
        }
    }
}

fn word(context: u64, index: u32) -> u64 {
    context.wrapping_add(8 * u64::from(index))
}
