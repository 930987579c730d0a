//! Loading objects with libbpf.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use anyhow::{Context, Result};
use guest::protocol::LOG_SIZE;
use guest::{LoadOptions, Log, Refusal};
use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, MapHandle, ObjectBuilder, OpenProgramMut, PrintLevel, ProgramType,
    RingBufferBuilder, libbpf_sys,
};

/// libbpf begins the name of a data section's map with this.
const OBJECT_NAME: &str = "_";

static WARNINGS: Mutex<String> = Mutex::new(String::new());

pub struct Object {
    links: Vec<Link>,
    object: libbpf_rs::Object,
    logs: HashMap<String, String>,
}

pub fn load(elf: &[u8], options: &LoadOptions) -> Result<Object, Refusal> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, warning| {
        WARNINGS.lock().unwrap().push_str(&warning);
    })));
    attempt(elf, options, options.log).map_err(|refusal| match options.log {
        Log::Stats if !refusal.log.is_empty() => {
            attempt(elf, options, Log::Path).err().unwrap_or(refusal)
        }
        _ => refusal,
    })
}

fn attempt(elf: &[u8], options: &LoadOptions, log: Log) -> Result<Object, Refusal> {
    let mut buffers = Vec::new();
    let result = open_and_load(elf, options, log, &mut buffers);
    let warnings = std::mem::take(&mut *WARNINGS.lock().unwrap());
    let logs = buffers.into_iter().map(|(name, buffer)| {
        let log = CStr::from_bytes_until_nul(&buffer).unwrap_or_default();
        (name, log.to_string_lossy().into_owned())
    });
    match result {
        Ok(object) => Ok(Object {
            links: Vec::new(),
            object,
            logs: logs.collect(),
        }),
        Err(error) => Err(Refusal {
            message: format!("{error:#}\n{warnings}"),
            // Programs load in order, until one is refused.
            log: logs
                .map(|(_, log)| log)
                .rfind(|log| !log.is_empty())
                .unwrap_or_default(),
        }),
    }
}

fn open_and_load(
    elf: &[u8],
    options: &LoadOptions,
    log: Log,
    buffers: &mut Vec<(String, Vec<u8>)>,
) -> Result<libbpf_rs::Object> {
    let mut object = ObjectBuilder::default()
        .name(OBJECT_NAME)?
        .open_memory(elf)?;
    for (name, bytes) in &options.initial_values {
        let mut maps = object.maps_mut();
        let map = maps.find(|map| map_name(map.name()) == *name);
        map.with_context(|| format!("no section {name}"))?
            .set_initial_value(bytes)?;
    }
    for mut program in object.progs_mut() {
        let name = program.name().display().to_string();
        if options.only.is_some() {
            program.set_autoload(options.wants(&name));
        }
        // Above glibc's greatest threshold, this is a fresh mapping that nobody has to clear.
        let mut buffer = vec![0; 2 * LOG_SIZE + 1];
        program.set_log_level(log.level());
        set_log_buffer(&mut program, &mut buffer[..LOG_SIZE]);
        buffers.push((name, buffer));
    }
    Ok(object.load()?)
}

#[allow(unsafe_code, reason = "libbpf-rs lacks this call")]
fn set_log_buffer(program: &mut OpenProgramMut, buffer: &mut [u8]) {
    let program = program.as_libbpf_object().as_ptr();
    let (start, size) = (buffer.as_mut_ptr().cast(), buffer.len() as _);
    // SAFETY: libbpf writes to the buffer only while it loads, and `attempt` keeps it until then.
    unsafe { libbpf_sys::bpf_program__set_log_buf(program, start, size) };
}

fn map_name(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    let section = name.strip_prefix(OBJECT_NAME);
    let section = section.filter(|section| section.starts_with('.'));
    section.unwrap_or(&name).to_owned()
}

impl crate::Object for Object {
    fn programs(&self) -> Vec<(String, i32, String)> {
        let loaded = self.object.progs().filter(|program| program.autoload());
        loaded
            .map(|program| {
                let name = program.name().display().to_string();
                let log = self.logs[&name].clone();
                (name, program.as_fd().as_raw_fd(), log)
            })
            .collect()
    }

    fn maps(&self) -> Vec<(String, i32)> {
        let maps = self.object.maps();
        maps.map(|map| (map_name(map.name()), map.as_fd().as_raw_fd()))
            .collect()
    }

    fn attach(&mut self, name: &str) -> Result<()> {
        let mut programs = self.object.progs_mut();
        let program = programs.find(|program| program.name() == name);
        let program = program.with_context(|| format!("no program {name}"))?;
        let link = if program.prog_type() == ProgramType::Xdp {
            program.attach_xdp(crate::LOOPBACK)
        } else if program.section().to_string_lossy().starts_with("cgroup") {
            program.attach_cgroup(File::open(crate::ROOT_CGROUP)?.as_raw_fd())
        } else {
            program.attach()
        };
        let warnings = std::mem::take(&mut *WARNINGS.lock().unwrap());
        self.links.push(link.context(warnings)?);
        Ok(())
    }
}

/// Drains a ring buffer.
pub fn records(map_id: u32) -> Result<Vec<Vec<u8>>> {
    let map = MapHandle::from_map_id(map_id)?;
    let mut records = Vec::new();
    let mut reader = RingBufferBuilder::new();
    reader.add(&map, |record| {
        records.push(record.to_vec());
        0
    })?;
    reader.build()?.consume()?;
    Ok(records)
}
