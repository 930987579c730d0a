//! Runs a finished module in the interpreter.

use std::fmt;

use cranelift_bpf_interpreter::{
    self as interpreter, Cause, Fault, Machine, MapId, MapKind, MapSpec, Memory, Packet, ProgramId,
};
use cranelift_module::{DataId, FuncOrDataId};
use rustc_hash::FxHashMap;

use crate::asm::{CallTarget, Inst, WideImm};
use crate::flatten::{Patch, addend, loading};
use crate::object::Item;
use crate::symbols::{Data, FunctionKind};
use crate::{CompiledModule, DataKind, Error, Result};

/// A module in the interpreter. Its maps and data last from one run to the next.
///
/// CO-RE values are those of the module's own types. An extern is missing until it is defined:
/// a call to it faults, its address is zero, and a `kconfig` variable holds zeros.
pub struct Instance<'a> {
    module: &'a CompiledModule,
    machine: Machine,
    /// The first slot of each function.
    starts: Vec<usize>,
    /// All of the code. None if there is none.
    code: Option<ProgramId>,
    entries: FxHashMap<usize, ProgramId>,
    maps: FxHashMap<DataId, MapId>,
    /// The address and size of each variable.
    variables: FxHashMap<DataId, (u64, usize)>,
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
    pub fn interpreter(&self) -> Result<Instance<'_>> {
        let mut instance = Instance {
            module: self,
            machine: Machine::new(self.target.endianness()),
            starts: Vec::new(),
            code: None,
            entries: FxHashMap::default(),
            maps: FxHashMap::default(),
            variables: FxHashMap::default(),
        };
        instance.create_sections();
        instance.create_data()?;
        instance.declare_extern_functions();
        instance.load_code()?;
        instance.write_pointers()?;
        instance.fill_maps()?;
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
        host: impl FnMut(&mut Memory, [u64; 5]) -> Result<u64, Cause> + Send + 'static,
    ) -> Result<()> {
        let id = self.module.symbols.declarations.get_name(name);
        let id = id.filter(|&id| matches!(self.module.item(id), Item::Import(_)));
        let number = extern_number(id.ok_or_else(|| Error::undefined(name))?);
        self.machine.define_kernel_function(number, host);
        // A program can only compare the address with zero.
        self.machine.define_variable(number, number as u64);
        Ok(())
    }

    /// The map with this name.
    pub fn map(&mut self, name: &str) -> Result<interpreter::Map<'_>> {
        let id = self.data_id(name).ok().and_then(|id| self.maps.get(&id));
        Ok(self.machine.map(*id.ok_or_else(|| Error::undefined(name))?))
    }

    /// The bytes that a variable holds now.
    pub fn data(&self, name: &str) -> Result<&[u8]> {
        let place = self.variables.get(&self.data_id(name)?);
        let &(address, size) = place.ok_or_else(|| Error::undefined(name))?;
        (self.machine.memory().read(address, size)).map_err(|cause| Error::invalid(name, cause))
    }

    /// Sets all of a `Config` or `Mutable` variable, or defines an extern one.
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

    fn allocate(&mut self, bytes: Vec<u8>, is_writable: bool) -> u64 {
        match is_writable {
            true => self.machine.memory_mut().allocate(bytes),
            false => self.machine.memory_mut().allocate_read_only(bytes),
        }
    }

    /// Makes a variable that is in no section.
    fn create_variable(&mut self, id: DataId, bytes: &[u8], is_writable: bool) {
        let address = self.allocate(bytes.to_vec(), is_writable);
        self.variables.insert(id, (address, bytes.len()));
        (self.machine).define_variable(extern_number(FuncOrDataId::Data(id)), address);
    }

    /// As in the kernel, each section is one piece of memory.
    fn create_sections(&mut self) {
        let module = self.module;
        for section in &module.layout.sections {
            let Some((contents, is_frozen)) = module.data_contents(section) else {
                continue;
            };
            let start = self.allocate(contents, !is_frozen);
            for symbol in module.layout.symbols_in(section) {
                if let Item::Data(id) = symbol.item {
                    (self.variables).insert(id, (start + symbol.offset as u64, symbol.size));
                }
            }
        }
    }

    fn create_data(&mut self) -> Result<()> {
        let module = self.module;
        for (id, data) in &module.symbols.data {
            match data {
                _ if self.variables.contains_key(&id) => {}
                // A function that was left out of the object may still use it.
                Data::Variable(variable) => {
                    self.create_variable(id, &variable.bytes, variable.kind == DataKind::Mutable);
                }
                Data::Map(map) => {
                    let map = &map.definition;
                    let kind = MapKind::from_number(map.map_type.number());
                    let spec = MapSpec::new(kind, map.key_size, map.value_size, map.max_entries);
                    let created = (self.machine.create_map(spec.with_flags(map.flags)))
                        .map_err(|error| Error::invalid(module.symbols.data_name(id), error))?;
                    self.maps.insert(id, created);
                }
                Data::Extern { .. } => {
                    (self.machine).define_variable(extern_number(FuncOrDataId::Data(id)), 0);
                }
                Data::Core { .. } => {}
            }
        }
        Ok(())
    }

    fn declare_extern_functions(&mut self) {
        let symbols = &self.module.symbols;
        for (id, function) in &symbols.functions {
            if let FunctionKind::Extern(_) = function.kind {
                let number = extern_number(FuncOrDataId::Func(id));
                let cause = format!("the extern `{}` is not defined", symbols.function_name(id));
                let fail = move |_: &mut Memory, _| Err(Cause::Host(cause.clone()));
                self.machine.define_kernel_function(number, fail);
                self.machine.define_variable(number, 0);
            }
        }
    }

    fn load_code(&mut self) -> Result<()> {
        let module = self.module;
        let patch = |inst, item| Ok(Patch::Replace(self.bind(inst, item)?));
        let flat = module.flatten(0..module.functions.len(), patch)?;
        self.starts = flat.starts.iter().map(|&(_, start)| start).collect();
        if !flat.insts.is_empty() {
            let code = self.machine.load(&flat.insts, 0);
            self.code = Some(code.map_err(|fault| self.explain(fault))?);
        }
        Ok(())
    }

    fn bind(&self, inst: Inst, item: Item) -> Result<Inst> {
        let imm = match (item, inst) {
            (Item::Import(id), Inst::Call(_)) => {
                return Ok(Inst::Call(CallTarget::Kernel {
                    btf_id: extern_number(FuncOrDataId::Func(id)),
                    btf_index: 0,
                }));
            }
            (Item::Import(id), _) => WideImm::Variable(extern_number(FuncOrDataId::Func(id))),
            (Item::Data(id), _) => match (&self.module.symbols.data[id], self.variables.get(&id)) {
                (Data::Core { .. }, _) => return Ok(inst),
                (Data::Map(_), _) => WideImm::MapByIndex(self.maps[&id].index() as i32),
                (_, Some(&(address, _))) => {
                    WideImm::Value(address.wrapping_add_signed(addend(inst)))
                }
                (_, None) => WideImm::Variable(extern_number(FuncOrDataId::Data(id))),
            },
            (Item::Code(_), _) => return Ok(inst),
        };
        Ok(loading(inst, imm))
    }

    /// Pointers to anything but the module's variables stay as they were written.
    fn write_pointers(&mut self) -> Result<()> {
        let module = self.module;
        for (id, data) in &module.symbols.data {
            let Data::Variable(variable) = data else {
                continue;
            };
            for pointer in &variable.pointers {
                if let FuncOrDataId::Data(target) = pointer.target
                    && let Some(&(target, _)) = self.variables.get(&target)
                {
                    let bytes = module.word_bytes(target.wrapping_add_signed(pointer.addend));
                    let address = self.variables[&id].0 + pointer.offset as u64;
                    (self.machine.memory_mut().initialize(address, &bytes))
                        .map_err(|cause| Error::link(module.symbols.data_name(id), cause))?;
                }
            }
        }
        Ok(())
    }

    fn fill_maps(&mut self) -> Result<()> {
        let symbols = &self.module.symbols;
        for (id, data) in &symbols.data {
            let Data::Map(map) = data else { continue };
            for (&index, &entry) in &map.entries {
                let outer = self.maps[&id];
                let outcome = match entry {
                    FuncOrDataId::Func(program) => {
                        let program = self.entry(&symbols.function_name(program))?;
                        self.machine.map(outer).set_program(index, program)
                    }
                    FuncOrDataId::Data(inner) => {
                        let key = match self.module.target.endianness() {
                            crate::Endianness::Little => index.to_le_bytes(),
                            crate::Endianness::Big => index.to_be_bytes(),
                        };
                        self.machine.map(outer).set_map(&key, self.maps[&inner])
                    }
                };
                outcome.map_err(|error| Error::link(symbols.data_name(id), error))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Instance<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Instance").finish_non_exhaustive()
    }
}
