//! What the tests that load our compiler's output into Linux guests have in common.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clif_bpf::Config;
use cranelift_bpf::{
    Bindings, CompiledModule, Cpu, Endianness, KernelVersion, MapDefinition, Target,
};
use guest::{Guest, Map, MapSpec, Program, RawProgram};

/// A path in the repository.
pub fn in_repository(path: &str) -> PathBuf {
    let mut directories = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    directories.nth(2).unwrap_or(".".as_ref()).join(path)
}

/// The `.clif` files under a directory, in order.
pub fn clif_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(directory).sort_by_file_name() {
        paths.push(entry?.into_path());
    }
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "clif")
    });
    anyhow::ensure!(!paths.is_empty(), "{directory:?} has no .clif file");
    Ok(paths)
}

/// All that a guest's kernel has, optimised.
pub fn config(guest: &Guest) -> Config {
    let (major, minor) = guest.version();
    let mut config = Config::default();
    config.kernel = Some(KernelVersion::new(major, minor));
    if guest.kernel().is_big_endian() {
        config.endianness = Endianness::Big;
    }
    config
}

/// Each CPU level that a guest's kernel has, at both optimisation levels.
pub fn configs(guest: &Guest) -> Vec<Config> {
    let mut configs = Vec::new();
    let mut lower: Option<Target> = None;
    for cpu in [Cpu::V1, Cpu::V2, Cpu::V3, Cpu::V4] {
        let mut config = config(guest);
        config.cpu = Some(cpu);
        if lower.replace(config.target()) != Some(config.target()) {
            configs.push(config);
            config.optimise = false;
            configs.push(config);
        }
    }
    configs
}

/// Creates one of a module's maps, with its contents, but with no types and no entries.
pub fn create_map<'g>(guest: &'g Guest, map: &cranelift_bpf::Map) -> Result<Map<'g>> {
    let created = create_empty(guest, &map.definition)?;
    if map.definition.map_type == cranelift_bpf::MapType::Arena {
        created.fill_arena(map.contents.as_deref().unwrap_or_default())?;
    } else if let Some(contents) = &map.contents {
        created.set(&[0; 4], contents)?;
    }
    if map.frozen {
        created.freeze()?;
    }
    Ok(created)
}

fn create_empty<'g>(guest: &'g Guest, definition: &MapDefinition) -> Result<Map<'g>> {
    let inner = definition.inner.as_ref();
    let inner = inner.map(|inner| create_empty(guest, inner)).transpose()?;
    guest.create_map(&MapSpec {
        kind: definition.map_type.number(),
        key_size: definition.key_size,
        value_size: definition.value_size,
        max_entries: definition.max_entries,
        flags: definition.flags,
        inner: inner.as_ref().map(Map::fd),
        btf: None,
    })
}

/// A program that was loaded as a flat image, which every guest can do.
pub struct Flat<'g> {
    /// The program.
    pub program: Program<'g>,
    /// The maps and data sections, by name.
    pub maps: HashMap<String, Map<'g>>,
}

impl<'g> Flat<'g> {
    /// Creates the module's maps, and loads `entry` as a program of the type `kind`. Program arrays
    /// stay empty.
    pub fn load(guest: &'g Guest, module: &CompiledModule, entry: &str, kind: u32) -> Result<Self> {
        let (mut maps, mut bindings) = (HashMap::new(), Bindings::new());
        let declared = module.maps();
        for map in &declared {
            let created = create_map(guest, map)?;
            bindings = bindings.map(&map.name, created.fd());
            maps.insert(map.name.clone(), created);
        }
        let bytes = |number: u32| match guest.kernel().is_big_endian() {
            true => number.to_be_bytes(),
            false => number.to_le_bytes(),
        };
        for outer in declared.iter().filter(|map| map.definition.inner.is_some()) {
            for (index, inner) in &outer.entries {
                maps[&outer.name].set(&bytes(*index), &bytes(maps[inner].fd() as u32))?;
            }
        }

        let image = module.link(entry, &bindings)?;
        // Only subprograms need BTF.
        let has_subprograms = image.func_info.len() > cranelift_bpf::Image::FUNC_INFO_BYTES;
        let btf = has_subprograms.then(|| guest.load_btf(&image.btf));
        let btf = btf.transpose()?;
        let program = guest.load_raw(&RawProgram {
            kind,
            code: &image.bytes(),
            license: &image.license,
            btf: btf.as_ref().map(guest::Descriptor::fd),
            func_info: if has_subprograms {
                &image.func_info
            } else {
                &[]
            },
            ..RawProgram::default()
        })?;
        Ok(Flat { program, maps })
    }
}
