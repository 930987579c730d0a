//! Loads a module's XDP program `main` in each of five ways.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use cranelift_bpf::btf::{Btf, TypeId};
use cranelift_bpf::{Bindings, CompiledModule, MapDefinition, MapType};
use guest::{
    Guest, Input, Kernel, LoadOptions, Loader, Map, MapBtf, MapSpec, Object, Pinned, Program,
    RawProgram, program_type,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Libbpf,
    Aya,
    /// Debian's, which is built on libbpf 1.1.
    Bpftool,
    /// Debian's cilium/ebpf, 0.9.1.
    Cilium,
    /// A flat image, through `bpf(2)`.
    Flat,
}

pub const EVERY_WAY: &[Way] = &[Way::Libbpf, Way::Aya, Way::Bpftool, Way::Cilium, Way::Flat];
/// aya does not fill maps.
pub const BESIDES_AYA: &[Way] = &[Way::Libbpf, Way::Bpftool, Way::Cilium, Way::Flat];
pub const BESIDES_CILIUM: &[Way] = &[Way::Libbpf, Way::Aya, Way::Bpftool, Way::Flat];
pub const WITH_EXTERNS: &[Way] = &[Way::Libbpf, Way::Bpftool, Way::Flat];

pub const EVERY_KERNEL: &[Kernel] = &[Kernel::V5_10, Kernel::V6_1, Kernel::V6_12, Kernel::Newest];
pub const SINCE_6_1: &[Kernel] = &[Kernel::V6_1, Kernel::V6_12, Kernel::Newest];
pub const SINCE_6_12: &[Kernel] = &[Kernel::V6_12, Kernel::Newest];

const PACKET: [u8; 64] = [0; 64];

pub struct Loaded {
    pub guest: &'static Guest,
    pub way: Way,
    form: Form,
}

enum Form {
    Object(Object<'static>),
    /// The folder of its programs.
    Pinned(String),
    Raw {
        programs: HashMap<String, Program<'static>>,
        maps: HashMap<String, Map<'static>>,
    },
}

/// Loads `compiled` into each kernel in each way, and checks it.
pub fn each(
    compiled: &CompiledModule,
    kernels: &[Kernel],
    ways: &[Way],
    check: impl Fn(&Loaded) -> Result<()>,
) -> Result<()> {
    for kernel in kernels {
        for &way in ways {
            // A failed assertion shows the last of these lines.
            println!("Linux {kernel}, {way:?}");
            Loaded::new(compiled, kernel.guest(), way)
                .and_then(|loaded| check(&loaded))
                .with_context(|| format!("Linux {kernel}, {way:?}"))?;
        }
    }
    Ok(())
}

/// The same, where runs of `main` must give these results in turn.
pub fn expect(
    compiled: &CompiledModule,
    kernels: &[Kernel],
    ways: &[Way],
    results: &[u32],
) -> Result<()> {
    each(compiled, kernels, ways, |loaded| {
        let found: Vec<u32> = results
            .iter()
            .map(|_| loaded.run())
            .collect::<Result<_>>()?;
        assert_eq!(found, results);
        Ok(())
    })
}

fn index_of(kernel: Kernel) -> usize {
    (EVERY_KERNEL.iter().position(|&known| known == kernel)).expect("an x86 kernel")
}

pub fn kernel_types(kernel: Kernel) -> &'static Btf {
    static TYPES: [OnceLock<Btf>; 4] = [const { OnceLock::new() }; 4];
    TYPES[index_of(kernel)]
        .get_or_init(|| Btf::parse(&kernel.guest().vmlinux_btf().unwrap()).unwrap())
}

pub fn kernel_address(guest: &Guest, symbol: &str) -> Result<u64> {
    static SYMBOLS: [OnceLock<String>; 4] = [const { OnceLock::new() }; 4];
    let symbols = SYMBOLS[index_of(guest.kernel())]
        .get_or_init(|| String::from_utf8(guest.read_file("/proc/kallsyms").unwrap()).unwrap());
    let line = symbols
        .lines()
        .find(|line| line.split(' ').nth(2) == Some(symbol));
    Ok(u64::from_str_radix(
        &line.context("no such symbol")?[..16],
        16,
    )?)
}

impl Loaded {
    pub fn new(compiled: &CompiledModule, guest: &'static Guest, way: Way) -> Result<Self> {
        let with = |loader| -> Result<Form> {
            let options = LoadOptions {
                loader,
                ..LoadOptions::default()
            };
            Ok(Form::Object(guest.load_with(&compiled.emit()?, &options)?))
        };
        let form = match way {
            Way::Libbpf => with(Loader::Libbpf)?,
            Way::Aya => with(Loader::Aya)?,
            Way::Bpftool => pin(compiled, guest)?,
            Way::Cilium => {
                let Pinned { programs, maps } = guest.load_with_cilium(&compiled.emit()?)?;
                Form::Raw { programs, maps }
            }
            Way::Flat => load_flat(
                compiled,
                guest,
                Bindings::new().kernel_types(kernel_types(guest.kernel())),
            )?,
        };
        Ok(Self { guest, way, form })
    }

    /// Loads a flat image with bindings of the caller's, besides maps.
    pub fn flat(
        compiled: &CompiledModule,
        guest: &'static Guest,
        bindings: Bindings,
    ) -> Result<Self> {
        let (way, form) = (Way::Flat, load_flat(compiled, guest, bindings)?);
        Ok(Self { guest, way, form })
    }

    pub fn run(&self) -> Result<u32> {
        let input = Input::packet(&PACKET);
        Ok(match &self.form {
            Form::Object(object) => object.program("main")?.run(&input)?.value,
            Form::Raw { programs, .. } => programs["main"].run(&input)?.value,
            Form::Pinned(folder) => {
                let program = format!("{folder}/main");
                let command = [
                    "bpftool",
                    "prog",
                    "run",
                    "pinned",
                    &program,
                    "data_in",
                    "/tmp/packet",
                ];
                let output = self.guest.run(&command)?.success()?;
                let value = output
                    .strip_prefix("Return value: ")
                    .and_then(|rest| rest.split(',').next());
                value.with_context(|| output.clone())?.parse()?
            }
        })
    }

    /// Not under bpftool.
    pub fn map(&self, name: &str) -> Result<&Map<'static>> {
        match &self.form {
            Form::Object(object) => object.map(name),
            Form::Raw { maps, .. } => maps.get(name).context("no such map"),
            Form::Pinned(_) => anyhow::bail!("the maps are only pinned"),
        }
    }
}

fn pin(compiled: &CompiledModule, guest: &Guest) -> Result<Form> {
    static INSTALLED: [OnceLock<()>; 4] = [const { OnceLock::new() }; 4];
    static COUNT: AtomicU32 = AtomicU32::new(0);
    INSTALLED[index_of(guest.kernel())].get_or_init(|| {
        guest.install("bpftool").unwrap();
        guest.write_file("/tmp/packet", &PACKET).unwrap();
    });
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let (file, folder) = (
        format!("/tmp/object{number}"),
        format!("/sys/fs/bpf/object{number}"),
    );
    guest.write_file(&file, &compiled.emit()?)?;
    let maps = format!("{folder}_maps");
    let mut command = vec!["bpftool", "prog", "loadall", &file, &folder];
    // A program array is emptied once nothing in user space holds it.
    if compiled.maps().iter().any(|map| !map.entries.is_empty()) {
        command.extend(["pinmaps", &maps]);
    }
    guest.run(&command)?.success()?;
    Ok(Form::Pinned(folder))
}

fn create(guest: &'static Guest, map: &MapDefinition, btf: i32) -> Result<Map<'static>> {
    let inner = map
        .inner
        .as_ref()
        .map(|inner| create(guest, inner, btf))
        .transpose()?;
    guest.create_map(&MapSpec {
        kind: map.map_type.number(),
        key_size: map.key_size,
        value_size: map.value_size,
        max_entries: map.max_entries,
        flags: map.flags,
        inner: inner.as_ref().map(Map::fd),
        btf: map.value_type.map(|value| MapBtf {
            fd: btf,
            key_type: map.key_type.map_or(0, TypeId::get),
            value_type: value.get(),
        }),
    })
}

fn create_jump_table(guest: &'static Guest, slots: &[u32]) -> Result<Map<'static>> {
    const INSN_ARRAY: u32 = 34;
    let map = guest.create_map(&MapSpec {
        kind: INSN_ARRAY,
        key_size: 4,
        value_size: 16,
        max_entries: slots.len() as u32,
        flags: 0,
        inner: None,
        btf: None,
    })?;
    for (index, &slot) in (0u32..).zip(slots) {
        map.set(&index.to_le_bytes(), &u128::from(slot).to_le_bytes())?;
    }
    map.freeze()?;
    Ok(map)
}

fn load_flat(
    compiled: &CompiledModule,
    guest: &'static Guest,
    mut bindings: Bindings,
) -> Result<Form> {
    let types = guest.load_btf(&compiled.types()?)?;
    let mut maps = HashMap::new();
    for mut described in compiled.maps() {
        let map =
            create(guest, &described.definition, types.fd()).context(described.name.clone())?;
        if described.definition.map_type == MapType::Arena {
            map.fill_arena(described.contents.as_deref().unwrap_or_default())?;
        } else if let Some(contents) = &mut described.contents {
            for (name, place) in &described.variables {
                if name == "LINUX_KERNEL_VERSION" {
                    let (major, minor) = guest.version();
                    contents[place.clone()].copy_from_slice(&[0, minor as u8, major as u8, 0]);
                }
            }
            map.set(&[0; 4], contents)?;
        }
        if described.frozen {
            map.freeze()?;
        }
        bindings = bindings.map(&described.name, map.fd());
        maps.insert(described.name, map);
    }

    let mut programs = HashMap::new();
    for (name, _) in compiled.programs() {
        let (mut tables, mut bindings) = (Vec::new(), bindings.clone());
        for (table, slots) in compiled.jump_tables(name)? {
            let map = tables.push_mut(create_jump_table(guest, &slots)?);
            bindings = bindings.map(&table, map.fd());
        }
        let image = compiled.link(name, &bindings)?;
        let btf = guest.load_btf(&image.btf)?;
        let program = guest.load_raw(&RawProgram {
            kind: program_type::XDP,
            code: &image.bytes(),
            license: &image.license,
            btf: Some(btf.fd()),
            func_info: &image.func_info,
            line_info: &image.line_info,
            ..RawProgram::default()
        })?;
        programs.insert(name.to_owned(), program);
    }

    for described in compiled.maps() {
        for (index, entry) in &described.entries {
            let fd = programs
                .get(entry)
                .map_or_else(|| maps[entry].fd(), Program::fd);
            maps[&described.name].set(&index.to_le_bytes(), &fd.to_le_bytes())?;
        }
    }
    Ok(Form::Raw { programs, maps })
}
