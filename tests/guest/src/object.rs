//! ELF objects in a guest.

use std::fmt;

use anyhow::{Context, Result};

use crate::protocol::{Loaded, Request};
use crate::{Descriptor, Guest, LoadOptions, Map, Program, Refusal};

/// An object that a loader has loaded. Dropping it detaches and unloads it.
pub struct Object<'g> {
    guest: &'g Guest,
    id: u64,
    programs: Vec<Program<'g>>,
    maps: Vec<Map<'g>>,
}

impl Guest {
    /// Loads every program of an object with libbpf. The error is a [`Refusal`] if libbpf or the
    /// kernel refuses it.
    pub fn load(&self, elf: &[u8]) -> Result<Object<'_>> {
        self.load_with(elf, &LoadOptions::default())
    }

    /// Loads an object. The error is a [`Refusal`] if the loader or the kernel refuses it.
    pub fn load_with(&self, elf: &[u8], options: &LoadOptions) -> Result<Object<'_>> {
        let options = options.clone();
        let loaded = self.request::<Result<Loaded, Refusal>>(Request::Load { elf, options })??;
        let borrowed = |fd| Descriptor {
            guest: self,
            fd,
            owned: false,
        };
        let programs = loaded.programs.into_iter();
        let maps = loaded.maps.into_iter();
        Ok(Object {
            guest: self,
            id: loaded.id,
            programs: programs
                .map(|(name, fd, log)| Program::open(name, borrowed(fd), log))
                .collect::<Result<_>>()?,
            maps: maps
                .map(|(name, fd)| Map::open(name, borrowed(fd)))
                .collect::<Result<_>>()?,
        })
    }
}

impl<'g> Object<'g> {
    /// The programs that were loaded.
    pub fn programs(&self) -> &[Program<'g>] {
        &self.programs
    }

    /// The maps. Those that hold global data are named for their sections.
    pub fn maps(&self) -> &[Map<'g>] {
        &self.maps
    }

    /// The program of that name.
    pub fn program(&self, name: &str) -> Result<&Program<'g>> {
        let found = self.programs.iter().find(|program| program.name() == name);
        found.with_context(|| format!("no program `{name}` in {self:?}"))
    }

    /// The map of that name.
    pub fn map(&self, name: &str) -> Result<&Map<'g>> {
        let found = self.maps.iter().find(|map| map.name() == name);
        found.with_context(|| format!("no map `{name}` in {self:?}"))
    }

    /// Attaches a program where its section says. An XDP program goes to the loopback interface,
    /// and a cgroup program to the root cgroup.
    pub fn attach(&self, program: &str) -> Result<()> {
        let object = self.id;
        self.guest.request(Request::Attach { object, program })
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let programs: Vec<_> = self.programs.iter().map(Program::name).collect();
        let maps: Vec<_> = self.maps.iter().map(Map::name).collect();
        write!(f, "an object with programs {programs:?} and maps {maps:?}")
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        let unload = Request::Unload { object: self.id };
        self.guest.request::<()>(unload).ok();
    }
}
