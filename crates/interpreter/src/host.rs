//! Helpers and kernel functions that the host defines.

use crate::maps::MapState;
use crate::{Cause, Environment, Machine, Map, MapId, Memory};

pub(crate) type HostFunction = Box<dyn FnMut(&mut Host, [u64; 5]) -> Result<u64, Cause> + Send>;

/// What a host function can reach while a program waits for it.
pub struct Host<'a> {
    pub(crate) memory: &'a mut Memory,
    pub(crate) maps: &'a mut [MapState],
    pub(crate) environment: &'a mut Environment,
    pub(crate) programs: usize,
}

impl Host<'_> {
    /// The memory.
    pub fn memory(&mut self) -> &mut Memory {
        self.memory
    }

    /// What the helpers tell the program.
    pub fn environment(&mut self) -> &mut Environment {
        self.environment
    }

    /// The map `id`.
    ///
    /// # Panics
    ///
    /// If `id` is from another machine, which has more maps.
    pub fn map(&mut self, id: MapId) -> Map<'_> {
        Map::new(
            id,
            self.maps,
            self.memory,
            self.environment.cpu,
            self.programs,
        )
    }

    /// The map that the program passed as an argument.
    pub fn map_at(&mut self, address: u64) -> Result<Map<'_>, Cause> {
        Ok(self.map(self.memory.map_at(address)?))
    }
}

/// Which of the host's functions a call names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Callee {
    Helper(i32),
    Kernel(i32),
}

impl Machine {
    /// Makes `function` the helper with this number, in place of any built-in one.
    ///
    /// It is given r1 to r5, and gives r0.
    pub fn define_helper(
        &mut self,
        number: i32,
        mut function: impl FnMut(&mut Memory, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) {
        self.define_helper_with_host(number, move |host, args| function(host.memory, args));
    }

    /// Makes `function` the kernel function with this BTF id, whichever BTF a call names.
    pub fn define_kernel_function(
        &mut self,
        btf_id: i32,
        mut function: impl FnMut(&mut Memory, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) {
        self.define_kernel_function_with_host(btf_id, move |host, args| {
            function(host.memory, args)
        });
    }

    /// Like [`define_helper`](Self::define_helper), for a function that needs maps or the
    /// environment.
    pub fn define_helper_with_host(
        &mut self,
        number: i32,
        function: impl FnMut(&mut Host, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) {
        self.host_functions
            .insert(Callee::Helper(number), Box::new(function));
    }

    /// Like [`define_kernel_function`](Self::define_kernel_function), for a function that needs
    /// maps or the environment.
    pub fn define_kernel_function_with_host(
        &mut self,
        btf_id: i32,
        function: impl FnMut(&mut Host, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) {
        self.host_functions
            .insert(Callee::Kernel(btf_id), Box::new(function));
    }

    /// The result of `callee`, if the host has defined it.
    pub(crate) fn call_host(
        &mut self,
        callee: Callee,
        args: [u64; 5],
    ) -> Result<Option<u64>, Cause> {
        let mut host = Host {
            memory: &mut self.memory,
            maps: &mut self.maps,
            environment: &mut self.environment,
            programs: self.programs.len(),
        };
        let function = self.host_functions.get_mut(&callee);
        function
            .map(|function| function(&mut host, args))
            .transpose()
    }
}
