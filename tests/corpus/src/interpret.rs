//! Running an object's packet programs in the interpreter.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::Endianness::Little;
use cranelift_bpf::asm::{self, CallTarget, Inst, Reg, SLOT_BYTES, WideImm};
use cranelift_bpf::btf::{Btf, Type, TypeId};
use cranelift_bpf::interpreter::{Machine, MapId, MapKind, MapSpec, Packet, ProgramId};
use cranelift_bpf::{Helper, MapType};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SectionKind};

use crate::elf::Elf;
use crate::inputs::{Round, packets};

const STEP_LIMIT: u64 = 1 << 20;

/// An object, linked and loaded.
struct Image {
    machine: Machine,
    /// Each packet program, and whether it is for XDP.
    programs: Vec<(String, ProgramId, bool)>,
    maps: HashMap<String, MapId>,
}

/// What one program did with one packet.
struct Outcome {
    label: String,
    /// The verdict and the packet, or the fault.
    result: Result<(u32, Vec<u8>), String>,
    executed: u64,
}

/// The states of the maps in which to run an object.
///
/// A program that looks a packet up in an empty map stops there. So it is first run with a lookup
/// that always succeeds, and the keys that it asks for are noted.
pub fn rounds(object: &[u8]) -> Vec<Round> {
    let seeded = [0, 1].map(|fill| {
        let mut round = Round {
            fill,
            keys: Vec::new(),
        };
        // The kernel can still run what the interpreter cannot link.
        round.keys = keys_looked_up(object, &round).unwrap_or_default();
        round
    });
    [Round::default()].into_iter().chain(seeded).collect()
}

fn keys_looked_up(object: &[u8], round: &Round) -> Result<Vec<(String, Vec<u8>)>> {
    let mut image = Image::load(object)?;
    let mut by_address = HashMap::new();
    for (name, &id) in &image.maps {
        let imm = WideImm::MapByIndex(id.index() as i32);
        let program = image
            .machine
            .load(&[Inst::LoadImm64 { dst: Reg::R0, imm }, Inst::Exit], 0)?;
        let address = image.machine.run(program, &[])?;
        let spec = image.machine.map(id).spec();
        by_address.insert(
            address,
            (name.clone(), spec.key_size, round.value(spec.value_size)),
        );
    }

    let keys = Arc::new(Mutex::new(BTreeSet::new()));
    let noted = keys.clone();
    image.machine.define_helper(
        Helper::MapLookupElem.number(),
        move |memory, [map, key, ..]| {
            let Some((name, key_size, value)) = by_address.get(&map) else {
                return Ok(0);
            };
            let key = memory.read(key, *key_size as _)?.to_vec();
            noted.lock().unwrap().insert((name.clone(), key));
            Ok(memory.allocate(value.clone()))
        },
    );
    image.run(&[Round::default()]);
    Ok(keys.lock().unwrap().iter().cloned().collect())
}

/// The instructions that each object executes, over the runs that llc's finishes.
///
/// It is an error if the two differ in such a run. With no such run, the result is `None`.
pub fn executed(ours: &[u8], llc: &[u8], rounds: &[Round]) -> Result<Option<(u64, u64)>> {
    let Ok(mut image) = Image::load(llc) else {
        return Ok(None);
    };
    let (expected, found) = (image.run(rounds), Image::load(ours)?.run(rounds));
    ensure!(
        expected.len() == found.len(),
        "the objects have different programs"
    );
    let mut counts = (0, 0);
    for (ours, llc) in found
        .iter()
        .zip(&expected)
        .filter(|(_, llc)| llc.result.is_ok())
    {
        let (label, found, expected) = (&llc.label, &ours.result, &llc.result);
        ensure!(
            found == expected,
            "in the interpreter, {label} gives {found:02x?}, not {expected:02x?}"
        );
        counts = (counts.0 + ours.executed, counts.1 + llc.executed);
    }
    Ok((counts.1 != 0).then_some(counts))
}

impl Image {
    fn load(object: &[u8]) -> Result<Self> {
        let elf = Elf::parse(object)?;
        let kind = |section: &str| match section.trim_start_matches('?').split(['/', '.']).next() {
            Some("xdp") => Some(true),
            Some("tc" | "tcx" | "classifier" | "action" | "socket" | "cgroup_skb") => Some(false),
            _ => None,
        };
        let entries: Vec<_> = elf
            .programs()
            .into_iter()
            .filter_map(|symbol| Some((kind(symbol.section)?, symbol)))
            .collect();
        ensure!(!entries.is_empty(), "it has no packet program");

        let mut machine = Machine::new(Little);
        machine.settings_mut().step_limit = STEP_LIMIT;
        let mut maps = HashMap::new();
        for (name, spec) in map_specs(&elf)? {
            maps.insert(name, machine.create_map(spec)?);
        }
        let (code, starts) = link(&elf, &mut machine, &maps)?;
        let first = machine.load(&code, 0)?;
        let mut programs = Vec::new();
        for (is_xdp, symbol) in entries {
            let section = elf
                .0
                .section_by_name(symbol.section)
                .context("no section")?;
            let slot = starts[&section.index()] + symbol.bytes.start / SLOT_BYTES;
            programs.push((symbol.name.into(), machine.add_entry(first, slot)?, is_xdp));
        }
        Ok(Self {
            machine,
            programs,
            maps,
        })
    }

    fn run(&mut self, rounds: &[Round]) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for (number, round) in rounds.iter().enumerate() {
            for (name, key) in &round.keys {
                let mut map = self.machine.map(self.maps[name]);
                let value = round.value(map.spec().value_size);
                // A key may be beyond an array, or the map may be full.
                map.set(key, &value).ok();
            }
            for &(ref name, program, is_xdp) in &self.programs {
                for (index, bytes) in packets().into_iter().enumerate() {
                    let mut packet = Packet::new(bytes);
                    let verdict = match is_xdp {
                        true => self.machine.run_xdp(program, &mut packet),
                        false => self.machine.run_skb(program, &mut packet),
                    };
                    outcomes.push(Outcome {
                        label: format!("`{name}` on packet {index} in round {number}"),
                        result: verdict
                            .map(|verdict| (verdict, packet.data))
                            .map_err(|fault| fault.to_string()),
                        executed: self.machine.executed(),
                    });
                }
            }
        }
        outcomes
    }
}

/// The maps that the BTF of `.maps` defines.
fn map_specs(elf: &Elf) -> Result<Vec<(String, MapSpec)>> {
    let btf = match elf.0.section_by_name(".BTF") {
        Some(section) => Btf::parse(section.data()?)?,
        None => Btf::new(),
    };
    let Some((_, Type::Section { vars, .. })) = btf.named(".maps").next() else {
        return Ok(Vec::new());
    };
    let mut specs = Vec::new();
    for entry in vars {
        let Type::Var { name, ty, .. } = btf.get(entry.var)? else {
            bail!("a map that is not a variable");
        };
        let pointee = |member| -> Option<TypeId> {
            match btf.underlying(btf.field(*ty, member).ok()?.ty).ok()?.1 {
                Type::Pointer(target) => Some(*target),
                _ => None,
            }
        };
        let number = |member| match btf.get(pointee(member)?) {
            Ok(Type::Array { len, .. }) => Some(*len),
            _ => None,
        };
        let size =
            |by_number, by_type| number(by_number).or_else(|| btf.size_of(pointee(by_type)?).ok());
        let kind = number("type").unwrap_or(0);
        let has_slots =
            btf.field(*ty, "values").is_ok() || kind == MapType::PerfEventArray.number();
        let default_size = if has_slots { 4 } else { 0 };
        let spec = MapSpec::new(
            MapKind::from_number(kind),
            size("key_size", "key").unwrap_or(default_size),
            size("value_size", "value").unwrap_or(default_size),
            number("max_entries").unwrap_or(1),
        );
        specs.push((
            name.clone(),
            spec.with_flags(number("map_flags").unwrap_or(0)),
        ));
    }
    Ok(specs)
}

/// All the code, relocated, and the slot at which each of its sections starts.
fn link(
    elf: &Elf,
    machine: &mut Machine,
    maps: &HashMap<String, MapId>,
) -> Result<(Vec<Inst>, HashMap<SectionIndex, usize>)> {
    let (mut bytes, mut starts, mut data) = (Vec::new(), HashMap::new(), HashMap::new());
    for section in elf.0.sections().filter(|section| section.size() != 0) {
        let size = section.size() as usize;
        if section.kind() == SectionKind::Text {
            starts.insert(section.index(), bytes.len() / SLOT_BYTES);
            bytes.extend_from_slice(section.data()?);
        } else if [".data", ".bss", ".rodata"]
            .iter()
            .any(|prefix| section.name().is_ok_and(|name| name.starts_with(prefix)))
        {
            let map = machine.create_map(MapSpec::new(MapKind::Array, 4, size as u32, 1))?;
            let mut contents = section.data()?.to_vec();
            contents.resize(size, 0);
            machine.map(map).set(&[0; 4], &contents)?;
            data.insert(section.index(), map.index() as i32);
        }
    }

    for section in elf.code() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                bail!("a relocation without a symbol");
            };
            let symbol = elf.0.symbol_by_index(index)?;
            let home = symbol.section_index().context("an extern")?;
            let slot = starts[&section.index()] + offset as usize / SLOT_BYTES;
            let place = &mut bytes[slot * SLOT_BYTES..];
            // The distance to a function's slot, given the byte offset in its section.
            let distance =
                |offset: i32| (starts[&home] as i32 + offset / SLOT_BYTES as i32) - slot as i32 - 1;
            let address = symbol.address() as i32;
            let old = asm::decode(&place[..SLOT_BYTES], Little)
                .or_else(|_| asm::decode(&place[..2 * SLOT_BYTES], Little))?;
            let new = match old[0] {
                Inst::Call(CallTarget::Local(addend)) => {
                    Inst::Call(CallTarget::Local(distance(address) + addend + 1))
                }
                Inst::LoadImm64 {
                    dst,
                    imm: WideImm::Value(addend),
                } => {
                    let offset = address + addend as i32;
                    let imm = match data.get(&home) {
                        Some(&index) => WideImm::MapValueByIndex { index, offset },
                        None if starts.contains_key(&home) => WideImm::Code(distance(offset)),
                        None => WideImm::MapByIndex(
                            maps.get(symbol.name()?).context("a static map")?.index() as i32,
                        ),
                    };
                    Inst::LoadImm64 { dst, imm }
                }
                other => bail!("a relocation of `{other}`"),
            };
            let new = asm::encode(&[new], Little);
            place[..new.len()].copy_from_slice(&new);
        }
    }
    Ok((asm::decode(&bytes, Little)?, starts))
}
