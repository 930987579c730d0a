//! Runs a finished module in the interpreter.

mod arena;
mod load;
mod path;
mod probe;
mod relocate;

use std::fmt;

use cranelift_bpf_btf::Btf;
use cranelift_bpf_interpreter::{
    self as interpreter, Cause, Fault, Host, Machine, MapId, Memory, Packet, ProgramId,
};
use cranelift_module::{DataId, FuncOrDataId};
use rustc_hash::FxHashMap;

use crate::object::Item;
use crate::symbols::Data;
use crate::{CompiledModule, DataKind, Error, Result};

/// A module in the interpreter. Its maps and data last from one run to the next.
///
/// An extern is missing until it is defined: a call to it faults,
/// its address is zero, and a `kconfig` variable holds zeros.
pub struct Instance<'a> {
    pub(crate) module: &'a CompiledModule,
    /// The types that CO-RE values come from, if not the module's own.
    pub(crate) kernel: Option<&'a Btf>,
    machine: Machine,
    /// The first slot of each function.
    starts: Vec<usize>,
    /// All of the code. None if there is none.
    code: Option<ProgramId>,
    entries: FxHashMap<usize, ProgramId>,
    maps: FxHashMap<DataId, MapId>,
    /// The address and size of each variable.
    variables: FxHashMap<DataId, (u64, usize)>,
    /// What is added to the address of a variable in the arena, to give the one that programs have.
    arena_bias: u64,
}

/// The interpreter's number for an extern, which takes the place of a BTF id.
fn extern_number(id: FuncOrDataId) -> i32 {
    match id {
        FuncOrDataId::Func(id) => 2 * id.as_u32() as i32 + 1,
        FuncOrDataId::Data(id) => 2 * id.as_u32() as i32 + 2,
    }
}

impl CompiledModule {
    /// Loads the module into a new interpreter, which needs no kernel and no privilege.
    ///
    /// CO-RE values are those of the module's own types.
    pub fn interpreter(&self) -> Result<Instance<'_>> {
        self.instantiate(None)
    }

    /// The same, with CO-RE applied for `kernel` as a loader does it. An instruction that needs
    /// what that kernel lacks faults if it is reached.
    pub fn interpreter_for<'a>(&'a self, kernel: &'a Btf) -> Result<Instance<'a>> {
        self.instantiate(Some(kernel))
    }

    /// Whether the module declares any value that depends on the kernel's types.
    pub fn has_core_relocations(&self) -> bool {
        (self.symbols.data.values()).any(|data| matches!(data, Data::Core { .. }))
    }

    fn instantiate<'a>(&'a self, kernel: Option<&'a Btf>) -> Result<Instance<'a>> {
        let mut instance = Instance {
            module: self,
            kernel,
            machine: Machine::new(self.target.endianness()),
            starts: Vec::new(),
            code: None,
            entries: FxHashMap::default(),
            maps: FxHashMap::default(),
            variables: FxHashMap::default(),
            arena_bias: 0,
        };
        instance.load()?;
        Ok(instance)
    }
}

impl Instance<'_> {
    /// Runs a function with up to five argument words, and gives r0.
    ///
    /// The function must have [the plain convention](crate::CompiledFunction::has_plain_convention).
    /// Only a program, or a result marked `uext` or `sext`, has defined bits above a narrow result.
    pub fn run(&mut self, function: &str, args: &[u64]) -> Result<u64> {
        let entry = self.entry(function)?;
        let expected = self.module.functions[self.module.index_of(function)?].argument_registers;
        if args.len() != usize::from(expected) {
            let cause = format!("it takes {expected} argument words, not {}", args.len());
            return Err(Error::invalid(function, cause));
        }
        (self.machine.run(entry, args)).map_err(|fault| self.explain(fault))
    }

    /// Runs an XDP program on a packet, and gives its verdict.
    pub fn run_xdp(&mut self, program: &str, packet: &mut Packet) -> Result<u32> {
        let entry = self.entry(program)?;
        (self.machine.run_xdp(entry, packet)).map_err(|fault| self.explain(fault))
    }

    /// Runs a program that takes a `struct __sk_buff` on a packet, and gives its verdict.
    pub fn run_skb(&mut self, program: &str, packet: &mut Packet) -> Result<u32> {
        let entry = self.entry(program)?;
        (self.machine.run_skb(entry, packet)).map_err(|fault| self.explain(fault))
    }

    /// Makes calls to an extern function run `host`, with the memory and r1 to r5.
    pub fn define_extern(
        &mut self,
        name: &str,
        mut host: impl FnMut(&mut Memory, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) -> Result<()> {
        self.define_extern_with_host(name, move |machine, args| host(machine.memory(), args))
    }

    /// Like [`define_extern`](Self::define_extern), for a function that needs maps or the
    /// environment.
    pub fn define_extern_with_host(
        &mut self,
        name: &str,
        function: impl FnMut(&mut Host, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) -> Result<()> {
        let id = self.module.symbols.declarations.get_name(name);
        let id = id.filter(|&id| matches!(self.module.item(id), Item::Import(_)));
        let number = extern_number(id.ok_or_else(|| Error::undefined(name))?);
        self.machine
            .define_kernel_function_with_host(number, function);
        // A program can only compare the address with zero.
        self.machine.define_variable(number, number as u64);
        Ok(())
    }

    /// The map with this name.
    pub fn map(&mut self, name: &str) -> Result<interpreter::Map<'_>> {
        Ok(self.machine.map(self.map_id(name)?))
    }

    /// The interpreter's id for the map with this name, as a [`Host`] and a redirect know it.
    pub fn map_id(&self, name: &str) -> Result<MapId> {
        let id = self.data_id(name).ok().and_then(|id| self.maps.get(&id));
        id.copied().ok_or_else(|| Error::undefined(name))
    }

    /// The bytes that a variable holds now. A per-CPU one is that of the latest run's CPU.
    pub fn data(&self, name: &str) -> Result<&[u8]> {
        let place = self.variables.get(&self.data_id(name)?);
        let &(address, size) = place.ok_or_else(|| Error::undefined(name))?;
        (self.machine.memory().read(address, size)).map_err(|cause| Error::invalid(name, cause))
    }

    /// Sets all of a variable that is not `Const`, or defines an extern one.
    pub fn set_data(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let id = self.data_id(name)?;
        match (&self.module.symbols.data[id], self.variables.get(&id)) {
            (Data::Variable(variable), _) if variable.kind == DataKind::Const => {
                Err(Error::invalid(name, "it is constant"))
            }
            (_, Some(&(address, size))) if size == bytes.len() => (self.machine.memory_mut())
                .initialize(address, bytes)
                .map_err(|cause| Error::invalid(name, cause)),
            (_, Some((_, size))) => {
                let cause = format!("it has {size} bytes, not {}", bytes.len());
                Err(Error::invalid(name, cause))
            }
            (Data::Extern { .. }, None) => {
                self.create_variable(id, bytes, true);
                Ok(())
            }
            _ => Err(Error::invalid(name, "it is not a variable")),
        }
    }

    /// The interpreter itself, for its memory, its settings and its helpers.
    pub fn machine(&mut self) -> &mut Machine {
        &mut self.machine
    }

    /// The interpreter's id for a function, to run it on [`machine`](Self::machine) or to put it
    /// into a program array.
    pub fn entry(&mut self, function: &str) -> Result<ProgramId> {
        let index = self.module.entry_point(function)?;
        if let Some(&entry) = self.entries.get(&index) {
            return Ok(entry);
        }
        let code = self.code.ok_or_else(|| Error::undefined(function))?;
        let entry = (self.machine.add_entry(code, self.starts[index]))
            .map_err(|fault| self.explain(fault))?;
        self.entries.insert(index, entry);
        Ok(entry)
    }

    fn data_id(&self, name: &str) -> Result<DataId> {
        match self.module.symbols.declarations.get_name(name) {
            Some(FuncOrDataId::Data(id)) => Ok(id),
            _ => Err(Error::undefined(name)),
        }
    }

    fn explain(&self, fault: Fault) -> Error {
        let index = (self.starts.partition_point(|&start| start <= fault.slot)).saturating_sub(1);
        let (function, slot) = (
            &self.module.functions[index],
            fault.slot - self.starts[index],
        );
        Error::Fault {
            function: function.name.clone(),
            slot,
            source_line: self.module.line_at(index, slot as u32).map(Box::new),
            cause: Box::new(fault.cause),
        }
    }
}

impl fmt::Debug for Instance<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Instance").finish_non_exhaustive()
    }
}
