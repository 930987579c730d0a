//! Puts a module's data, maps and code into the interpreter.

use cranelift_bpf_btf::{Btf, Type, TypeId};
use cranelift_bpf_interpreter::{Cause, MapKind, MapSpec, Memory};
use cranelift_module::{DataId, FuncOrDataId};

use super::{Instance, extern_number};
use crate::asm::{CallTarget, Inst, WideImm};
use crate::bpf_module::THROW;
use crate::flatten::{Patch, addend, loading};
use crate::object::{Item, SectionKind};
use crate::symbols::{Data, FunctionKind};
use crate::{Error, Result};

impl Instance<'_> {
    pub(super) fn load(&mut self) -> Result<()> {
        self.machine.settings_mut().frame_limit = self.module.target.most_frames();
        self.create_arena()?;
        self.create_sections()?;
        self.create_data()?;
        self.declare_extern_functions();
        self.define_arena_functions()?;
        self.load_code()?;
        self.write_pointers()?;
        self.fill_maps()
    }

    fn allocate(&mut self, bytes: Vec<u8>, is_writable: bool) -> u64 {
        match is_writable {
            true => self.machine.memory_mut().allocate(bytes),
            false => self.machine.memory_mut().allocate_read_only(bytes),
        }
    }

    /// Makes a variable that is in no section.
    pub(super) fn create_variable(&mut self, id: DataId, bytes: &[u8], is_writable: bool) {
        let address = self.allocate(bytes.to_vec(), is_writable);
        self.variables.insert(id, (address, bytes.len()));
        (self.machine).define_variable(extern_number(FuncOrDataId::Data(id)), address);
    }

    /// As in the kernel, each section is one piece of memory.
    fn create_sections(&mut self) -> Result<()> {
        let module = self.module;
        for section in &module.layout.sections {
            let Some((contents, is_frozen)) = module.data_contents(section) else {
                continue;
            };
            let start = match section.kind {
                SectionKind::Arena => self.place_in_arena(&section.name, contents)?,
                SectionKind::PerCpu => self.machine.allocate_per_cpu(contents),
                _ => self.allocate(contents, !is_frozen),
            };
            for symbol in module.layout.symbols_in(section) {
                if let Item::Data(id) = symbol.item {
                    (self.variables).insert(id, (start + symbol.offset as u64, symbol.size));
                }
            }
        }
        Ok(())
    }

    fn create_data(&mut self) -> Result<()> {
        let module = self.module;
        for (id, data) in &module.symbols.data {
            match data {
                _ if self.variables.contains_key(&id) => {}
                // A function that was left out of the object may still use it.
                Data::Variable(variable) => {
                    self.create_variable(id, &variable.bytes, variable.kind.is_writable());
                }
                Data::Map(map) => {
                    let map = &map.definition;
                    let kind = MapKind::from_number(map.map_type.number());
                    let mut spec =
                        MapSpec::new(kind, map.key_size, map.value_size, map.max_entries);
                    spec.spin_lock = map.value_type.and_then(|ty| spin_lock(&module.types, ty));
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
        // A program that calls `bpf_throw` itself may have an exception callback, which is not modelled.
        let has_throws = symbols.functions.values().any(|function| function.throws);
        for (id, function) in &symbols.functions {
            if let FunctionKind::Extern(_) = function.kind {
                let number = extern_number(FuncOrDataId::Func(id));
                let cause = format!("the extern `{}` is not defined", symbols.function_name(id));
                let is_throw = has_throws && symbols.function_name(id) == THROW;
                let call = move |_: &mut Memory, [cookie, ..]: [u64; 5]| match is_throw {
                    true => Err(Cause::Thrown(cookie)),
                    false => Err(Cause::Host(cause.clone())),
                };
                self.machine.define_kernel_function(number, call);
                self.machine.define_variable(number, 0);
            }
        }
    }

    fn load_code(&mut self) -> Result<()> {
        let module = self.module;
        let patch = |inst, item| match self.relocate(inst, item)? {
            Some(patch) => Ok(patch),
            None => Ok(Patch::Replace(self.bind(inst, item)?)),
        };
        let mut flat = module.flatten(0..module.functions.len(), patch)?;
        module.bind_jump_tables(&mut flat, |_, slots| {
            Ok(WideImm::Value(self.machine.create_jump_table(&slots)))
        })?;
        self.starts = flat.starts.iter().map(|&(_, start)| start).collect();
        if !flat.insts.is_empty() {
            let code = self.machine.load(&flat.insts, 0);
            let code = code.map_err(|fault| self.explain(fault))?;
            (self.machine.label_slots(code, self.line_labels()))
                .map_err(|fault| self.explain(fault))?;
            self.code = Some(code);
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
            (Item::Data(id), _) => {
                match (&self.module.symbols.data[id], self.address_in_code(id)) {
                    (Data::Core { .. }, _) => return Ok(inst),
                    (Data::Map(_), _) => WideImm::MapByIndex(self.maps[&id].index() as i32),
                    (_, Some(address)) => WideImm::Value(address.wrapping_add_signed(addend(inst))),
                    (_, None) => WideImm::Variable(extern_number(FuncOrDataId::Data(id))),
                }
            }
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
                    && let Some(target) = self.address_in_code(target)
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

/// The offset of the lock among the members of a map's value.
fn spin_lock(types: &Btf, value: TypeId) -> Option<u32> {
    let (_, Type::Struct(body)) = types.underlying(value).ok()? else {
        return None;
    };
    let is_lock = |ty| {
        types
            .underlying(ty)
            .is_ok_and(|(_, ty)| ty.name() == "bpf_spin_lock")
    };
    let lock = body.members.iter().find(|member| is_lock(member.ty))?;
    Some(lock.bit_offset / 8)
}
