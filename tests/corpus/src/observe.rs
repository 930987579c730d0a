//! Loading an object into a guest, running its programs, and noting all that can be seen.

use std::collections::BTreeMap;

use anyhow::Result;
use cranelift_bpf::{Helper, MapType};
use guest::{Guest, Input, LoadOptions, Map, Object, Program, Refusal};
use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::inputs::{Round, packets};

/// Reading a map costs a round trip for each entry, so only this much of an array is read,
/// besides the keys that its programs are known to use.
const ARRAY_ENTRIES: u32 = 64;
const LARGEST_VALUE: u32 = 1 << 18;

/// An object that loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    /// The instructions that the verifier processed, over all programs.
    pub processed: u64,
    /// The stack depth that the verifier found, over all functions of all programs.
    pub stack: u64,
    /// How many of its programs ran.
    pub programs_run: usize,
    /// How many runs there were.
    pub runs: usize,
    /// The result of each run, and the maps and variables after each round.
    pub seen: BTreeMap<String, Vec<u8>>,
}

/// The programs to load, or `None` for those that libbpf chooses.
///
/// libbpf leaves out a program whose section starts with `?`, and some of those are meant to be
/// refused. This takes each one that loads.
pub fn choose_programs(guest: &Guest, bytes: &[u8]) -> Result<Option<Vec<String>>> {
    let programs = Elf::parse(bytes)?.programs();
    let names = |optional| {
        let chosen = programs
            .iter()
            .filter(move |program| program.section.starts_with('?') == optional);
        chosen
            .map(|program| program.name.to_string())
            .collect::<Vec<_>>()
    };
    let (mut chosen, optional) = (names(false), names(true));
    if optional.is_empty() {
        return Ok(None);
    }
    let all = [&chosen[..], &optional].concat();
    if load(guest, bytes, Some(&all))?.is_ok() {
        return Ok(Some(all));
    }
    for name in optional {
        if load(guest, bytes, Some(std::slice::from_ref(&name)))?.is_ok() {
            chosen.push(name);
        }
    }
    // An object does not count as loaded just because none of its programs was tried.
    Ok(Some(if chosen.is_empty() { all } else { chosen }))
}

fn load<'g>(
    guest: &'g Guest,
    bytes: &[u8],
    only: Option<&[String]>,
) -> Result<Result<Object<'g>, String>> {
    let options = LoadOptions {
        only: only.map(<[String]>::to_vec),
        ..LoadOptions::default()
    };
    match guest.load_with(bytes, &options) {
        Ok(object) => Ok(Ok(object)),
        Err(error) => {
            let refusal = error.downcast::<Refusal>()?;
            Ok(Err(refusal
                .reason()
                .trim()
                .lines()
                .take(2)
                .collect::<Vec<_>>()
                .join(": ")))
        }
    }
}

/// Loads and runs an object. The inner error is the reason for a refusal.
pub fn observe(
    guest: &Guest,
    bytes: &[u8],
    only: Option<&[String]>,
    rounds: &[Round],
) -> Result<Result<Loaded, String>> {
    let object = match load(guest, bytes, only)? {
        Ok(object) => object,
        Err(reason) => return Ok(Err(reason)),
    };
    let programs = object.programs();
    let mut loaded = Loaded {
        processed: programs.iter().filter_map(Program::processed).sum(),
        stack: programs
            .iter()
            .flat_map(Program::stack_depths)
            .map(u64::from)
            .sum(),
        ..Loaded::default()
    };
    let elf = Elf::parse(bytes)?;
    let is_random = elf.calls_helper(Helper::GetPrandomU32.number(), |_| true);
    // Older kernels lose count of the tail calls that subprograms make, and may run for hours.
    let may_not_end = guest.version() < (6, 12)
        && elf.calls_helper(Helper::TailCall.number(), |section| section == ".text");
    if !is_random && !may_not_end {
        run(&object, &elf, rounds, &mut loaded)?;
    }
    Ok(Ok(loaded))
}

/// What `BPF_PROG_TEST_RUN` takes for a program.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Packet,
    Context,
    /// The kernel calls its own test functions, to which the program is attached.
    Nothing,
}

fn takes(program: &Program, section: &str) -> Option<Takes> {
    // The numbers are those of `enum bpf_prog_type`.
    match program.kind() {
        // Socket filter, tc, XDP, cgroup socket buffer, lightweight tunnel, flow dissector.
        1 | 3 | 4 | 6 | 8 | 10 | 11 | 12 | 22 => Some(Takes::Packet),
        // Raw tracepoint, syscall.
        17 | 31 => Some(Takes::Context),
        26 if section.contains("/bpf_fentry_test")
            || section.contains("/bpf_modify_return_test") =>
        {
            Some(Takes::Nothing)
        }
        _ => None,
    }
}

fn run(object: &Object, elf: &Elf, rounds: &[Round], loaded: &mut Loaded) -> Result<()> {
    let mut programs = Vec::new();
    for symbol in elf.programs() {
        if let Ok(program) = object.program(symbol.name)
            && let Some(takes) = takes(program, symbol.section)
            && (takes != Takes::Nothing || object.attach(symbol.name).is_ok())
        {
            programs.push((program, takes, false));
        }
    }
    if programs.is_empty() {
        return Ok(());
    }

    let packets = packets();
    let contexts = [[0; 12], std::array::from_fn(|index| index as u64 + 1)]
        .map(|args| args.map(u64::to_le_bytes).concat());
    for (number, round) in rounds.iter().enumerate() {
        prepare(object, elf, round)?;
        for (program, takes, has_run) in &mut programs {
            let inputs: Vec<_> = match takes {
                Takes::Packet => packets.iter().map(|packet| Input::packet(packet)).collect(),
                Takes::Context => contexts
                    .iter()
                    .map(|context| Input::context(context))
                    .collect(),
                Takes::Nothing => vec![Input::default()],
            };
            for (index, input) in inputs.iter().enumerate() {
                // The kernel refuses some inputs, and must refuse them for both objects.
                let Ok(output) = program.run(input) else {
                    continue;
                };
                let label = format!("round {number}: `{}` on input {index}", program.name());
                loaded.seen.insert(
                    label,
                    [
                        &output.value.to_le_bytes()[..],
                        &output.packet,
                        &output.context,
                    ]
                    .concat(),
                );
                loaded.runs += 1;
                *has_run = true;
            }
        }
        for (label, bytes) in state(object, elf, rounds)? {
            loaded
                .seen
                .insert(format!("round {number}: {label}"), bytes);
        }
    }
    loaded.programs_run = programs.iter().filter(|(.., has_run)| *has_run).count();
    Ok(())
}

/// The map that holds a data section, and its contents.
fn section<'o, 'g>(object: &'o Object<'g>, name: &str) -> Result<Option<(&'o Map<'g>, Vec<u8>)>> {
    match object.map(name) {
        Ok(map) if map.spec().value_size <= LARGEST_VALUE => {
            Ok(map.get(&[0; 4])?.map(|value| (map, value)))
        }
        _ => Ok(None),
    }
}

fn prepare(object: &Object, elf: &Elf, round: &Round) -> Result<()> {
    for (name, key) in &round.keys {
        if let Ok(map) = object.map(name)
            && holds_plain_values(map)
        {
            // A key may be beyond an array, or the map may be full.
            map.set(key, &round.value(map.spec().value_size)).ok();
        }
    }
    // Many programs do nothing unless a variable holds the caller's pid, which in a guest is 1.
    let variables = elf.variables().into_iter();
    for variable in variables.filter(|variable| round.fill == 1 && variable.name.ends_with("pid")) {
        if let Some((map, mut value)) = section(object, variable.section)? {
            value[variable.bytes.clone()]
                .copy_from_slice(&round.value(variable.bytes.len() as u32));
            map.set(&[0; 4], &value)?;
        }
    }
    Ok(())
}

fn map_type(map: &Map) -> Option<MapType> {
    MapType::from_number(map.spec().kind)
}

fn holds_plain_values(map: &Map) -> bool {
    use MapType::*;
    let is_plain = matches!(
        map_type(map),
        Some(Array | PercpuArray | Hash | PercpuHash | LruHash | LruPercpuHash | LpmTrie)
    );
    is_plain && map.spec().value_size <= LARGEST_VALUE
}

/// The variables and maps. Variables go by name, since the two compilers may lay them out differently.
fn state(object: &Object, elf: &Elf, rounds: &[Round]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut state = Vec::new();
    let mut sections = BTreeMap::new();
    for variable in elf.variables() {
        if !sections.contains_key(variable.section) {
            sections.insert(variable.section, section(object, variable.section)?);
        }
        if let Some((_, value)) = &sections[variable.section] {
            state.push((
                format!("variable `{}`", variable.name),
                value[variable.bytes].to_vec(),
            ));
        }
    }
    for map in object.maps().iter().filter(|map| !map.name().contains('.')) {
        let entries = match map_type(map) {
            Some(MapType::Ringbuf) => (0u32..)
                .map(|index| index.to_le_bytes().to_vec())
                .zip(map.records()?)
                .collect(),
            _ if !holds_plain_values(map) => continue,
            Some(MapType::Array | MapType::PercpuArray) => {
                let first = (0..map.spec().max_entries.min(ARRAY_ENTRIES))
                    .map(|index| index.to_le_bytes().to_vec());
                let used = rounds
                    .iter()
                    .flat_map(|round| &round.keys)
                    .filter(|(name, _)| name == map.name());
                let keys = first.chain(used.map(|(_, key)| key.clone()));
                keys.map(|key| Ok((key.clone(), map.get(&key)?.unwrap_or_default())))
                    .collect::<Result<_>>()?
            }
            _ => map.entries()?,
        };
        let labelled = entries
            .into_iter()
            .map(|(key, value)| (format!("map `{}` at {key:02x?}", map.name()), value));
        state.extend(labelled);
    }
    Ok(state)
}
