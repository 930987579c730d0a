//! The helpers that read memory which may not be there, and those for strings.

use super::format::MAX_MESSAGE;
use super::{Args, EFAULT, EINVAL, Returned, length};
use crate::memory::{Space, to_number};
use crate::{Cause, Machine};

impl Machine {
    pub(super) fn probe_read(&mut self, space: Space, [to, len, from, ..]: Args) -> Returned {
        let bytes = self
            .probe(from, space)
            .and_then(|rest| Ok(rest.get(..length(len)).ok_or(EFAULT)?.to_vec()));
        let to = self.memory.slice_mut(to, length(len))?;
        match &bytes {
            Ok(bytes) => to.copy_from_slice(bytes),
            Err(_) => to.fill(0),
        }
        Ok(bytes.err().unwrap_or(0))
    }

    pub(super) fn probe_read_str(&mut self, space: Space, [to, len, from, ..]: Args) -> Returned {
        let len = length(len);
        let text = self.probe(from, space).and_then(|rest| {
            let text = until_zero(&rest[..len.min(rest.len())]);
            let ran_off_the_end = text.len() == rest.len() && text.len() < len;
            if ran_off_the_end {
                Err(EFAULT)
            } else {
                Ok(text.to_vec())
            }
        });
        let to = self.memory.slice_mut(to, len)?;
        Ok(match text {
            _ if len == 0 => 0,
            Ok(text) => copy_string(&text, to) as u64,
            Err(error) => {
                to.fill(0);
                error
            }
        })
    }

    /// What can be read at `address`, or x86-64's `errno` for an address in the wrong space.
    fn probe(&self, address: u64, space: Space) -> Result<&[u8], u64> {
        const ERANGE: u64 = -34i64 as u64;
        match (self.memory.probe(address, space), space) {
            (Some(rest), _) => Ok(rest),
            (None, Space::Kernel) => Err(ERANGE),
            (None, _) => Err(EFAULT),
        }
    }

    pub(super) fn get_current_comm(&mut self, [to, len, ..]: Args) -> Returned {
        let to = self.memory.slice_mut(to, length(len))?;
        to.fill(0);
        copy_string(self.environment.comm.as_bytes(), to);
        Ok(0)
    }

    pub(super) fn strncmp(&mut self, [left, len, right, ..]: Args) -> Returned {
        let len = length(len);
        let left = until_zero(self.memory.input(left, len)?);
        let right = self.memory.read_string(right)?;
        Ok(left.cmp(&right[..len.min(right.len())]) as i64 as u64)
    }

    pub(super) fn trace_printk(&mut self, [template, len, args @ ..]: Args) -> Returned {
        self.print(template, len, &args)
    }

    pub(super) fn trace_vprintk(&mut self, [template, len, args, args_len, _]: Args) -> Returned {
        match self.argument_list(args, args_len)? {
            Some(args) => self.print(template, len, &args),
            None => Ok(EINVAL),
        }
    }

    pub(super) fn snprintf(&mut self, [to, len, template, args, args_len]: Args) -> Returned {
        let template = self.memory.read_string(template)?;
        let args = self.argument_list(args, args_len)?;
        let text = match args
            .ok_or(EINVAL)
            .and_then(|args| self.format(template, &args))
        {
            Ok(text) => text,
            Err(error) => return Ok(error),
        };
        copy_string(&text, self.memory.slice_mut(to, length(len))?);
        Ok(text.len() as u64 + 1)
    }

    fn print(&mut self, template: u64, len: u64, args: &[u64]) -> Returned {
        let template = self.memory.input(template, length(len))?;
        match self.format(until_zero(template), args) {
            _ if !template.contains(&0) => Ok(EINVAL),
            Ok(text) => {
                let message = String::from_utf8_lossy(&text[..text.len().min(MAX_MESSAGE - 1)]);
                self.memory.charge(message.len());
                self.trace.push(message.into_owned());
                Ok(text.len() as u64)
            }
            Err(error) => Ok(error),
        }
    }

    fn argument_list(&self, address: u64, len: u64) -> Result<Option<Vec<u64>>, Cause> {
        const MAX_ARGUMENTS: u64 = 12;
        let words = self.memory.input(address, length(len))?.chunks(8);
        let args = words.map(|word| to_number(word, self.memory.endianness()));
        Ok((len.is_multiple_of(8) && len <= 8 * MAX_ARGUMENTS).then(|| args.collect()))
    }
}

fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Copies as much of `text` as fits with a zero after it. Gives the bytes written.
fn copy_string(text: &[u8], to: &mut [u8]) -> usize {
    let Some(room) = to.len().checked_sub(1) else {
        return 0;
    };
    let len = text.len().min(room);
    to[..len].copy_from_slice(&text[..len]);
    to[len] = 0;
    len + 1
}
