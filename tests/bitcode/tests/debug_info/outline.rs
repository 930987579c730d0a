//! An object's BTF, CO-RE relocations and lines as sets of text, which do not depend on ids.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cranelift_bpf::btf::{Btf, CoreKind, Type, TypeId};
use object::{Object, ObjectSection};

#[derive(Default)]
pub struct Outline {
    /// Functions and variables.
    pub declarations: BTreeSet<String>,
    /// Named structs, unions and enums that are complete, and typedefs.
    pub definitions: BTreeSet<String>,
    pub tags: BTreeSet<String>,
    pub relocations: BTreeSet<String>,
    /// `LINE:COLUMN TEXT`
    pub lines: BTreeSet<String>,
    pub files: BTreeSet<String>,
    pub btf: Btf,
}

impl Outline {
    pub fn of(elf: &[u8]) -> Result<Self> {
        let file = object::File::parse(elf)?;
        let section = |name| anyhow::Ok(file.section_by_name(name).context(name)?.data()?);
        let btf = Btf::parse(section(".BTF")?)?;
        let mut outline = Self::default();
        for (id, ty) in btf.iter() {
            let (set, text) = match ty {
                Type::Func { .. } | Type::Var { .. } => {
                    (&mut outline.declarations, definition(&btf, id))
                }
                Type::DeclTag { .. } => (&mut outline.tags, definition(&btf, id)),
                Type::Struct(_) | Type::Union(_) | Type::Enum(_) | Type::Typedef { .. }
                    if !ty.name().is_empty() =>
                {
                    (&mut outline.definitions, definition(&btf, id))
                }
                _ => continue,
            };
            set.insert(text);
        }
        outline.btf = btf;
        if let Ok(ext) = section(".BTF.ext") {
            outline.read_ext(section(".BTF")?, ext);
        }
        Ok(outline)
    }

    fn read_ext(&mut self, btf: &[u8], ext: &[u8]) {
        let strings = &btf[(word(btf, 1) + word(btf, 4)) as usize..];
        let text = |offset: u32| {
            let bytes = strings[offset as usize..].split(|&byte| byte == 0).next();
            String::from_utf8_lossy(bytes.unwrap()).into_owned()
        };
        for [_, file, source, place] in records(ext, 4) {
            if place >> 10 != 0 {
                let (line, column) = (place >> 10, place & 1023);
                self.lines
                    .insert(format!("{line}:{column} {}", text(source)));
                self.files.insert(text(file));
            }
        }
        for [_, root, access, kind] in records(ext, 6) {
            let kind = CoreKind::from_number(kind).unwrap();
            let root = mention(&self.btf, TypeId::new(root));
            (self.relocations).insert(format!("{kind:?} {root} {}", text(access)));
        }
    }

    /// The definition that starts so.
    pub fn find(&self, start: &str) -> Option<&str> {
        let mut all = self.definitions.iter().chain(&self.declarations);
        all.find(|text| text.starts_with(start)).map(String::as_str)
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

/// The records of four words in the part of `.BTF.ext` whose offset is at this word of the header.
fn records(ext: &[u8], place: usize) -> Vec<[u32; 4]> {
    let (header, mut records) = (word(ext, 1) as usize, Vec::new());
    if header <= 4 * place || word(ext, place + 1) == 0 {
        return records;
    }
    let part = &ext[header + word(ext, place) as usize..][..word(ext, place + 1) as usize];
    let mut rest = &part[4..];
    while !rest.is_empty() {
        let (own, next) = rest[8..].split_at(16 * word(rest, 1) as usize);
        records.extend(own.chunks(16).map(|it| [0, 1, 2, 3].map(|at| word(it, at))));
        rest = next;
    }
    records
}

/// A type as another refers to it: by its name if it has one.
fn mention(btf: &Btf, id: TypeId) -> String {
    match btf.get(id).unwrap() {
        Type::Forward { name, is_union } => {
            format!("{} {name}", if *is_union { "union" } else { "struct" })
        }
        ty @ (Type::Struct(_) | Type::Union(_) | Type::Enum(_)) if !ty.name().is_empty() => {
            format!("{} {}", ty.kind_name(), ty.name())
        }
        Type::Typedef { name, .. } | Type::Func { name, .. } | Type::Var { name, .. } => {
            name.clone()
        }
        _ => definition(btf, id),
    }
}

fn definition(btf: &Btf, id: TypeId) -> String {
    let (ty, of) = (btf.get(id).unwrap(), |id: &TypeId| mention(btf, *id));
    let (kind, name) = (ty.kind_name(), ty.name());
    let joined = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
    match ty {
        Type::Int(int) => format!("{name}/{:?}{}", int.encoding, int.bits),
        Type::Float { size, .. } => format!("{name}/Float{}", 8 * size),
        Type::Pointer(to) => format!("*{}", of(to)),
        Type::Array { element, len, .. } => format!("[{}; {len}]", of(element)),
        Type::Const(ty) | Type::Volatile(ty) | Type::Restrict(ty) => format!("{kind} {}", of(ty)),
        Type::TypeTag { ty, .. } => format!("#{name} {}", of(ty)),
        Type::Typedef { ty, .. } => format!("typedef {name} = {}", of(ty)),
        Type::Struct(body) | Type::Union(body) => {
            let members = joined(&mut body.members.iter().map(|it| {
                let width = match it.bitfield_size {
                    0 => String::new(),
                    width => format!("+{width}"),
                };
                format!("{}@{}{width}: {}", it.name, it.bit_offset, of(&it.ty))
            }));
            format!("{kind} {name}/{} {{{members}}}", body.size)
        }
        Type::Enum(body) => {
            let values = &mut (body.values.iter()).map(|it| format!("{}={}", it.name, it.value));
            let sign = if body.is_signed { "i" } else { "u" };
            format!("enum {name}/{sign}{} {{{}}}", body.size, joined(values))
        }
        Type::Prototype { result, params } => {
            let params = joined(&mut params.iter().map(|it| of(&it.ty)));
            format!("({params}) -> {}", of(result))
        }
        Type::Func {
            prototype, linkage, ..
        } => format!("fn {name} {linkage:?} {}", of(prototype)),
        Type::Var { ty, linkage, .. } => format!("var {name} {linkage:?} {}", of(ty)),
        Type::DeclTag {
            target, component, ..
        } => format!("{name} on {} {component:?}", of(target)),
        _ => kind.into(),
    }
}
