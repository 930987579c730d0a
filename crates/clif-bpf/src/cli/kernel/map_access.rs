//! Maps whose sizes are known only at run time, which aya's typed maps cannot reach.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::{Map as AyaMap, MapData, RingBuf};
use cranelift_bpf::Map;

use crate::cli::run::maps::{self, Entry, Shape};

#[derive(Clone, Copy)]
enum Command {
    Lookup = 1,
    Update = 2,
    NextKey = 4,
    Pop = 21,
}

fn data<'a>(object: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    use AyaMap::*;
    match object.map(name) {
        Some(
            Array(data)
            | PerCpuArray(data)
            | HashMap(data)
            | LruHashMap(data)
            | PerCpuHashMap(data)
            | PerCpuLruHashMap(data)
            | LpmTrie(data)
            | Queue(data)
            | Stack(data)
            | RingBuf(data)
            | BloomFilter(data)
            | ProgramArray(data)
            | ArrayOfMaps(data)
            | HashOfMaps(data),
        ) => Ok(data),
        _ => bail!("the map `{name}` cannot be reached through aya"),
    }
}

pub fn descriptor<'a>(object: &'a Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    Ok(data(object, name)?.fd().as_fd())
}

/// The map must be a program array or a map of maps, with 4-byte keys.
pub fn set_entry(map: BorrowedFd, index: u32, entry: RawFd) -> io::Result<()> {
    element(
        Command::Update,
        map,
        &index.to_ne_bytes(),
        &mut entry.to_ne_bytes(),
    )
    .map(drop)
}

fn values_per_key(map: &Map) -> io::Result<usize> {
    match maps::shape(map) {
        Some(Shape::PerCpu) => aya::util::nr_cpus().map_err(|(_, error)| error),
        _ => Ok(1),
    }
}

pub fn set(object: &Ebpf, map: &Map, entry: &Entry) -> Result<()> {
    let info = data(object, &map.name)?.info()?;
    let fd = descriptor(object, &map.name)?;
    let (key_size, value_size) = (info.key_size() as usize, info.value_size() as usize);
    ensure!(
        value_size > 0 && (key_size, value_size) == (entry.key.len(), entry.value.len()),
        "the kernel's map has other sizes"
    );
    let (stride, cpus) = (value_size.next_multiple_of(8), values_per_key(map)?);
    let mut values = vec![0; stride * cpus];
    if let Some(cpu) = entry.cpu {
        ensure!(cpu < cpus, "this machine has no CPU {cpu}");
        element(Command::Lookup, fd, &entry.key, &mut values)?;
    }
    for (cpu, value) in values.chunks_mut(stride).enumerate() {
        if entry.cpu.is_none_or(|wanted| wanted == cpu) {
            value[..value_size].copy_from_slice(&entry.value);
        }
    }
    match element(Command::Update, fd, &entry.key, &mut values) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::E2BIG | libc::ENOSPC)) => {
            bail!("the map is full")
        }
        result => Ok(result.map(drop)?),
    }
}

pub fn entries(object: &mut Ebpf, map: &Map) -> Result<Option<Vec<Entry>>> {
    let Some(shape) = maps::shape(map) else {
        return Ok(None);
    };
    let record = |value: &[u8]| Entry {
        key: Vec::new(),
        cpu: None,
        value: value.to_vec(),
    };
    let mut entries = Vec::new();
    if shape == Shape::Ring {
        let mut ring =
            RingBuf::try_from(object.map_mut(&map.name).context("aya did not create it")?)?;
        while let Some(item) = ring.next() {
            entries.push(record(&item));
        }
        return Ok(Some(entries));
    }

    let info = data(object, &map.name)?.info()?;
    let fd = descriptor(object, &map.name)?;
    let (key_size, value_size) = (info.key_size() as usize, info.value_size() as usize);
    ensure!(value_size > 0, "its values are empty");
    let stride = value_size.next_multiple_of(8);
    let cpus = values_per_key(map)?;
    let mut values = vec![0; stride * cpus];
    if shape == Shape::Queue {
        while element(Command::Pop, fd, &[], &mut values)? {
            entries.push(record(&values[..value_size]));
        }
        return Ok(Some(entries));
    }
    let (mut key, mut next) = (Vec::new(), vec![0; key_size]);
    while element(Command::NextKey, fd, &key, &mut next)? {
        key.clone_from(&next);
        if element(Command::Lookup, fd, &key, &mut values)? {
            let found = values.chunks(stride).enumerate().map(|(cpu, value)| Entry {
                key: key.clone(),
                cpu: (cpus > 1).then_some(cpu),
                ..record(&value[..value_size])
            });
            entries.extend(found.filter(|entry| entry.is_used(map)));
        }
    }
    Ok(Some(entries))
}

/// Runs one of bpf(2)'s commands on an element. False if there is none. An empty key is null.
#[allow(unsafe_code, reason = "a system call")]
fn element(command: Command, map: BorrowedFd, key: &[u8], value: &mut [u8]) -> io::Result<bool> {
    #[repr(C)]
    struct Attributes {
        map: [RawFd; 2],
        key: u64,
        value: u64,
        flags: u64,
    }
    let attributes = Attributes {
        map: [map.as_raw_fd(), 0],
        key: if key.is_empty() {
            0
        } else {
            key.as_ptr() as u64
        },
        value: value.as_mut_ptr() as u64,
        flags: 0,
    };
    // SAFETY: the kernel writes only to `value`, which the callers size from its own description of the map.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as i32,
            &raw const attributes,
            size_of::<Attributes>(),
        )
    };
    match (result, io::Error::last_os_error()) {
        (0, _) => Ok(true),
        (_, error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        (_, error) => Err(error),
    }
}
