//! Buffers of which each CPU has its own, at one address.

use std::collections::BTreeMap;

use crate::Machine;
use crate::memory::Kind;

pub(crate) struct PerCpuBuffer {
    address: u64,
    /// What a CPU starts with.
    initial: Vec<u8>,
    /// Whose bytes are at the address.
    cpu: u32,
    others: BTreeMap<u32, Vec<u8>>,
}

impl Machine {
    /// Makes a buffer of which each CPU has its own copy, and gives its address.
    ///
    /// The copy of the [current CPU](crate::Environment::cpu) is put there when a run starts, and
    /// stays until the next.
    pub fn allocate_per_cpu(&mut self, bytes: Vec<u8>) -> u64 {
        let address = self.memory.add(Kind::MapValue, bytes.clone(), true);
        self.per_cpu.push(PerCpuBuffer {
            address,
            initial: bytes,
            cpu: self.environment.cpu,
            others: BTreeMap::new(),
        });
        address
    }

    pub(crate) fn switch_cpu(&mut self) {
        let cpu = self.environment.cpu;
        for buffer in self.per_cpu.iter_mut().filter(|buffer| buffer.cpu != cpu) {
            let own = (buffer.others.remove(&cpu)).unwrap_or_else(|| buffer.initial.clone());
            let bytes = &mut self.memory.region_mut(buffer.address).bytes;
            (buffer.others).insert(buffer.cpu, std::mem::replace(bytes, own));
            buffer.cpu = cpu;
        }
    }
}
